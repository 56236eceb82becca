"""Wood, cloth, metal and stone in the colours of real homes. They tint a pool of textures that is made once."""

from collections.abc import Sequence
from functools import cache
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from panoomni.data.render.mesh import TEXTURE_PX, Array, Material, Texture
from panoomni.data.render.textures import colour, noise

_T = TypeVar("_T")
_V, _U = (np.indices((TEXTURE_PX, TEXTURE_PX), np.float32) + 0.5) / TEXTURE_PX
_VARIANTS, _PRINT_VARIANTS = 12, 36
DARK, CHROME = Material((0.012, 0.012, 0.012)), Material((0.3, 0.31, 0.33), gloss=1, mirror=0.4)
GLASS, MIRROR = Material((0.3, 0.42, 0.39), gloss=1, clear=0.75), Material((0.35, 0.38, 0.38), mirror=0.9)
CERAMIC = Material((0.85, 0.85, 0.83), gloss=0.7)


def pick(rng: Generator, options: Sequence[_T]) -> _T:
    """One of `options`."""
    return options[rng.integers(len(options))]


def _wave(along: Array, count: float) -> Array:
    """Humps from 0 to 1, `count` to a tile."""
    return np.abs(np.sin(np.pi * count * along))


def _creases(rng: Generator) -> Array:
    ridges = noise(rng, -0.6, 3) * 0.6 + noise(rng, -0.6, 0.4) * 0.6
    return np.exp(0.06 * np.tanh(np.diff(np.abs(ridges), axis=0, append=np.abs(ridges[:1])) * 14))


def _print(rng: Generator, variant: int) -> Array:
    """Stripes, checks, flowers, dots, zigzags or a trellis, from 0 to 1."""
    count = rng.integers(5, 16)
    across, down = _wave(_U, count), _wave(_V, count)
    if variant % 6 == 2:
        wobble = noise(rng, 0.6)
        return ((_wave(_U + 0.02 * wobble, 6) * _wave(_V + 0.02 * wobble.T, 6) + 0.25 * wobble) * 2.5 - 1).clip(0, 1)
    return (
        1.0
        * {
            0: across > rng.uniform(0.4, 0.9),
            1: 0.5 * (across > 0.7) + 0.5 * (down > 0.7),
            3: across * down > 0.7,
            4: _wave(_V + 0.5 * across / count, count) > 0.7,
            5: np.abs(across - down) < 0.2,
        }[variant % 6]
    )


def _light(name: str, rng: Generator, variant: int) -> Array:
    """A texture's linear light, grey (256, 256) or coloured (256, 256, 3)."""
    match name:
        case "grain":
            rings = np.sin(2 * np.pi * _V * rng.integers(8, 24) + 4 * noise(rng, -0.3, 5))
            return np.exp(rng.uniform(0.3, 1.1) * (0.08 * rings + 0.17 * noise(rng, 1, 14)))
        case "weave":
            return np.exp(rng.uniform(0.03, 0.16) * noise(rng, 1.8) + 0.04 * noise(rng, 0.3))
        case "creases":
            return _creases(rng) ** rng.uniform(0.8, 2.2) * np.exp(0.02 * noise(rng, 1.6))
        case "leather":
            return np.exp(0.14 * noise(rng, 0.5)) * _creases(rng) ** 2
        case "buttons":
            first, second = _wave(_U + _V, 5 + variant % 2), _wave(_U - _V, 5 + variant % 2)
            return (0.4 + 0.6 * (first * second) ** 0.4) * (np.hypot(first, second) * 2.5).clip(0.25, 1)
        case "quilt":
            return 0.55 + 0.45 * (_wave(_U, 4 + variant) * (_wave(_V, 4 + variant) if variant % 2 else 1)) ** 0.35
        case "print":
            return (1 - rng.uniform(0.35, 0.85) * _print(rng, variant)) * _creases(rng)
        case "colour print":
            mix, ink = _print(rng, variant)[..., None], colour(rng, (0.2, 0.8), (0.25, 0.7))
            return (mix * ink + (1 - mix) * colour(rng, (0, 0.2), (0.75, 0.95))) * _creases(rng)[..., None]
        case "marble":
            return (1 - 0.4 * np.exp(-9 * np.abs(noise(rng, 0.2)))) * np.exp(0.06 * noise(rng, 0.8))
        case "brushed":
            return np.exp(0.22 * noise(rng, -0.6, 30) + 0.03 * noise(rng, 1.5, 30))
        case "halo":  # brightest in the middle
            return 0.3 + 0.7 * np.exp(-(((_V - rng.uniform(0.35, 0.55)) / rng.uniform(0.25, 0.5)) ** 2))
        case _:  # a picture on a screen, bluish above and earthy below
            hues = [(0.53, 0.62)] * 2 + [(0, 1)] + [(0.03, 0.3)] * 3
            paints = np.stack([colour(rng, (0.05, 0.6), (0.25, 1), hue) for hue in hues])
            bands = (5 * _V + rng.uniform(0.3, 1.5) * noise(rng, 0.1, 2) + 0.5).clip(0, 5).astype(int)
            return paints[bands] * np.exp(0.25 * noise(rng, 0.7))[..., None]


@cache
def _texture(name: str, variant: int) -> Texture:
    light = _light(name, np.random.default_rng([variant, *name.encode()]), variant)
    light = np.broadcast_to(np.atleast_3d(light / light.max()), (TEXTURE_PX, TEXTURE_PX, 3))
    return Texture((255 * light ** (1 / 2.2)).astype(np.uint8))


def textured(rng: Generator, name: str, tint: Array | None = None, gloss: float = 0.0, glow: float = 0.0) -> Material:
    """A texture of the pool, such as "grain", "weave" or "marble", with the mean linear RGB `tint` if that is given."""
    texture = _texture(name, int(rng.integers(_PRINT_VARIANTS if "print" in name else _VARIANTS)))
    gain = np.ones(3) if tint is None else tint / Material(texture=texture).mean_colour
    return Material(gain, texture, gloss, glow)


def white(rng: Generator) -> Array:
    """An off-white, as linear RGB (3,)."""
    return colour(rng, (0, 0.07), (0.84, 0.95), (0.07, 0.15))


def home_colour(rng: Generator) -> Array:
    """A linear RGB (3,): mostly white, grey, beige, black or brown, and now and then a strong colour."""
    ranges = [
        ((0, 0.08), (0.8, 0.93), (0.07, 0.15)),
        ((0, 0.06), (0.3, 0.72), (0, 0.7)),
        ((0.1, 0.28), (0.55, 0.85), (0.07, 0.12)),
        ((0, 0.15), (0.12, 0.28), (0.5, 0.7)),
        ((0.3, 0.6), (0.22, 0.55), (0.04, 0.09)),
        ((0.2, 0.6), (0.25, 0.6), (0.5, 0.64)),
        ((0.5, 0.85), (0.35, 0.75), (-0.04, 0.14)),
        ((0.15, 0.65), (0.3, 0.75), (0, 1)),
    ]
    return colour(rng, *ranges[rng.choice(8, p=[0.14, 0.2, 0.18, 0.13, 0.11, 0.08, 0.08, 0.08])])


def wood(rng: Generator) -> Material:
    """Pale, honey-coloured, reddish or dark wood."""
    ranges = [
        ((0.22, 0.42), (0.68, 0.86), (0.08, 0.105)),
        ((0.45, 0.68), (0.5, 0.76), (0.065, 0.09)),
        ((0.45, 0.68), (0.28, 0.5), (0.035, 0.07)),
        ((0.2, 0.5), (0.16, 0.42), (0.05, 0.09)),
    ]
    return textured(rng, "grain", colour(rng, *pick(rng, ranges)), pick(rng, [0, 0.2, 0.5]))


def board(rng: Generator) -> Material:
    """What furniture is built of: wood, or else white or coloured paint."""
    if rng.random() < 0.55:
        return wood(rng)
    return Material(white(rng) if rng.random() < 0.6 else home_colour(rng), gloss=pick(rng, [0, 0.2, 0.6]))


def metal(rng: Generator) -> Material:
    """Chrome, black, white, grey or brass."""
    tints = [(0.42, 0.43, 0.45)] * 3 + [(0.015, 0.015, 0.017)] * 3 + [(0.75,) * 3, (0.15,) * 3, (0.45, 0.29, 0.09)]
    return Material(pick(rng, tints), gloss=0.8)


def plastic(rng: Generator) -> Material:
    """A smooth surface of any colour."""
    return Material(home_colour(rng), gloss=0.4)


def cloth(rng: Generator, printed: float = 0.3) -> Material:
    """Loose fabric, which has a pattern with the probability `printed`."""
    if rng.random() >= printed:
        return textured(rng, pick(rng, ["creases", "creases", "weave"]), home_colour(rng))
    return textured(rng, "colour print") if rng.random() < 0.4 else textured(rng, "print", home_colour(rng))


def upholstery(rng: Generator) -> Material:
    """Fabric or leather."""
    if rng.random() < 0.25:
        hide = pick(rng, [colour(rng, (0.4, 0.7), (0.2, 0.6), (0.02, 0.08)), np.full(3, 0.018), home_colour(rng)])
        return textured(rng, "leather", hide, 0.45)
    return cloth(rng, 1) if rng.random() < 0.1 else textured(rng, "weave", home_colour(rng))


def tufted(rng: Generator, cover: Material) -> Material:
    """`cover` with deep buttons or with seams."""
    return textured(rng, pick(rng, ["buttons", "quilt"]), cover.mean_colour, cover.gloss)


def shade(rng: Generator, lit: bool, pale: bool = False) -> Material:
    """A lamp's shade of fabric or glass. When it is `lit` it glows."""
    if pale or rng.random() < 0.75:
        tint = colour(rng, (0.03, 0.33) if lit else (0, 0.15), (0.85, 0.97), (0.08, 0.13))
    else:
        tint = home_colour(rng)
    return textured(rng, "halo", 0.8 * tint, glow=rng.uniform(0.7, 4)) if lit else Material(tint)
