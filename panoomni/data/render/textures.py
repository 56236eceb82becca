"""Procedural materials for floors, walls, roads and buildings, and new colours for objects."""

import colorsys
from dataclasses import replace
from functools import cache

import numpy as np
from numpy.random import Generator
from scipy import fft

from panoomni.data.render.mesh import TEXTURE_PX, Array, Material, Mesh, Texture

_V, _U = (np.indices((TEXTURE_PX, TEXTURE_PX), np.float32) + 0.5) / TEXTURE_PX


def noise(rng: Generator, roughness: float = 1.0, stretch: float = 1.0) -> Array:
    """Tiling noise (256, 256) of unit spread. Rougher noise has more fine grain; `stretch` draws it sideways."""
    frequency = np.hypot(fft.fftfreq(TEXTURE_PX)[:, None], stretch * fft.rfftfreq(TEXTURE_PX)) + 0.004
    spectrum = rng.standard_normal(frequency.shape) * np.exp(2j * np.pi * rng.random(frequency.shape))
    field = fft.irfft2(spectrum * frequency ** (roughness - 2))
    return ((field - field.mean()) / field.std()).astype(np.float32)


def colour(
    rng: Generator, saturation: tuple[float, float], value: tuple[float, float], hue: tuple[float, float] = (0, 1)
) -> Array:
    """A linear RGB (3,) from ranges of hue, saturation and value as a screen shows them."""
    return np.array(colorsys.hsv_to_rgb(rng.uniform(*hue) % 1, rng.uniform(*saturation), rng.uniform(*value))) ** 2.2


def _textured(light: Array, gloss: float = 0.0, glow: float = 0.0) -> Material:
    return Material(
        texture=Texture((255 * light.clip(0, 1).astype(np.float32) ** np.float32(1 / 2.2)).astype(np.uint8)),
        gloss=gloss,
        glow=glow,
    )


def _wood_colour(rng: Generator) -> Array:
    return colour(rng, (0.2, 0.6), (0.3, 0.8), (0.05, 0.11))


def _blocks(rng: Generator, rows: int, columns: int, joint: float, stagger: bool) -> tuple[Array, Array]:
    """For a pattern of tiles, planks or bricks: each texel's random block shade, and whether it is in a joint."""
    row = (_V * rows).astype(int)
    along = _U * columns + stagger * rng.random(rows)[row]
    shade = rng.standard_normal((rows, columns))[row, along.astype(int) % columns]
    return shade, ((_V * rows) % 1 < joint * rows) | (along % 1 < joint * columns)


def plaster(rng: Generator, base: Array, grain: float = 0.03, roughness: float = 1.0) -> Material:
    """A mottled matt surface of the linear RGB `base`."""
    return _textured(base * np.exp(grain * noise(rng, roughness))[..., None])


def tiles(rng: Generator, gloss: float = 0.0) -> Material:
    """Square tiles or paving."""
    count = rng.integers(3, 9)
    shade, joint = _blocks(rng, count, count, 0.005, False)
    light = np.exp(rng.uniform(0.01, 0.12) * shade + rng.uniform(0.02, 0.12) * noise(rng)) * np.where(joint, 0.55, 1)
    return _textured(
        colour(rng, (0, 0.2), (0.45, 0.85), (0.02, 0.15) if rng.random() < 0.7 else (0, 1)) * light[..., None], gloss
    )


@cache
def _stored_noise(roughness: float, stretch: float) -> Array:
    return noise(np.random.default_rng(0), roughness, stretch)


def _mottle(rng: Generator, roughness: float = 1.0, stretch: float = 1.0) -> Array:
    """Like `noise`, and ten times as quick: a stored field, added to itself at random shifts."""
    first, second = (np.roll(_stored_noise(roughness, stretch), at, (0, 1)) for at in rng.integers(0, 256, (2, 2)))
    return np.float32(0.7) * (first + second[::-1])


def _tinted(shade: Array, tint: Array, gloss: float = 0.0) -> Material:
    """The linear RGB `tint` times `shade` (256, 256), which is about one."""
    grey = (255 * (np.float32(0.5) * shade.astype(np.float32)).clip(0, 1) ** np.float32(1 / 2.2)).astype(np.uint8)
    return Material(2 * tint, Texture(np.stack([grey] * 3, -1)), gloss)


def _paints(rng: Generator, count: int, saturation: float) -> Array:
    """Colours (count, 3) that go together."""
    hue = rng.random()
    return np.array([colour(rng, (0, saturation), (0.2, 0.9), (hue, hue + 0.3)) for _ in range(count)], np.float32)


def whitish(rng: Generator) -> Array:
    """The linear RGB (3,) of white, cream or pale grey paint."""
    return colour(rng, (0, 0.14 if rng.random() < 0.4 else 0.04), (0.82, 0.94), (0.07, 0.16))


@cache
def _stock(name: str, index: int) -> Material:
    """One of a few white materials that many things share, each in its own colour."""
    rng = np.random.default_rng(index)
    if name == "wood":
        shade = np.exp(0.13 * _mottle(rng, 1.2, 12) + 0.08 * np.sin(5 * _mottle(rng, 0.2, 8)))
    elif name == "marble":
        shade = np.exp(0.05 * _mottle(rng, 0.6)) - 0.4 * np.exp(-9 * np.abs(_mottle(rng, 0.4, 2)))
    else:
        shade = np.exp(0.2 * _mottle(rng, 1.6))
    return _tinted(shade, np.ones(3))


def _stocked(rng: Generator, name: str, tint: Array, gloss: float) -> Material:
    return Material(2 * tint, _stock(name, int(rng.integers(3))).texture, gloss)


def wood(rng: Generator) -> Material:
    """Wood, for a tile of 1 m. Its grain runs across the texture."""
    return _stocked(rng, "wood", colour(rng, (0.25, 0.6), (0.25, 0.8), (0.05, 0.1)), rng.uniform(0, 0.4))


def stone(rng: Generator) -> Material:
    """Polished marble or granite, for a tile of 1 m."""
    tint = whitish(rng) if rng.random() < 0.5 else colour(rng, (0, 0.3), (0.12, 0.7), (0.05, 0.12))
    return _stocked(rng, "marble" if rng.random() < 0.5 else "speckle", tint, rng.uniform(0.2, 0.8))


def _boards(rng: Generator, rows: int, columns: int) -> Array:
    shade, joint = _blocks(rng, rows, columns, 0.003, True)
    light = np.exp(rng.uniform(0.03, 0.22) * shade + rng.uniform(0.06, 0.2) * _mottle(rng, 1.2, 12))
    return np.where(joint, rng.uniform(0.45, 0.9) * light, light)


def _tiling(rng: Generator, rows: int, columns: int, spread: float, grout: float, bond: bool = False) -> Array:
    """The shade (256, 256) of tiles or, with `bond`, bricks."""
    row = (_V * rows).astype(np.int32)
    along = _U * columns + np.float32(0.5 * bond) * (row % 2).astype(np.float32)
    shade = (spread * rng.standard_normal((rows, columns), np.float32))[row, along.astype(np.int32) % columns]
    joint = (_V * rows - row < rows / 250) | (along - np.floor(along) < columns / 250)
    return np.where(joint, np.float32(grout), np.exp(shade + rng.uniform(0.01, 0.09) * _mottle(rng, 0.8)))


FLOORS = {
    "laminate": 0.34,
    "parquet": 0.12,
    "carpet": 0.17,
    "tiles": 0.2,
    "marble": 0.06,
    "concrete": 0.06,
    "lino": 0.05,
}
WALLS = {"paint": 0.76, "wallpaper": 0.1, "brick": 0.05, "panelling": 0.06, "tiles": 0.025, "mosaic": 0.005}


def _kind(rng: Generator, kind: str | None, shares: dict[str, float]) -> str:
    """`kind` if it names a finish; a finish that suits it if it names a kitchen or a bathroom; or else any."""
    if kind in shares:
        return kind
    if kind in ("bathroom", "kitchen") and rng.random() < (0.8 if kind == "bathroom" else 0.5 * (shares is FLOORS)):
        return "tiles" if rng.random() < 0.85 else "marble" if shares is FLOORS else "mosaic"
    return str(rng.choice(list(shares), p=list(shares.values())))


def floor(rng: Generator, kind: str | None = None) -> Material:
    """A floor, for a tile of 2 m. `kind` is a key of `FLOORS`, or the kind of room."""
    wet = kind in ("bathroom", "kitchen")
    kind, gloss = _kind(rng, kind, FLOORS), rng.uniform(0, 0.7) * (rng.random() < 0.6)
    kind = "lino" if wet and kind == "carpet" else kind
    timber = colour(rng, (0.1, 0.65), (0.3, 0.82), (0.05, 0.11))
    neutral = colour(rng, (0, 0.25), (0.3, 0.88), (0.04, 0.14))
    if kind == "laminate":
        return _tinted(_boards(rng, int(rng.integers(8, 24)), int(rng.integers(1, 4))), timber, gloss)
    if kind == "parquet":
        strips, (row, column) = _boards(rng, 32, 4), np.indices(_U.shape) // int(rng.choice([32, 64]))
        if rng.random() < 0.5:
            return _tinted(np.where((row + column) % 2, strips, strips.T), timber, gloss)
        rows, columns = np.indices(_U.shape)  # chevrons
        return _tinted(strips[(rows + np.abs(columns % 64 - 32)) % TEXTURE_PX, columns], timber, gloss)
    if kind == "carpet":
        tint = colour(rng, (0.1, 0.5), (0.25, 0.55), (-0.04, 0.66)) if rng.random() < 0.3 else 0.7 * neutral
        weave = rng.choice([0, 0, 0.25]) * np.sin(_U * 16 * np.pi) * np.sin(_V * 16 * np.pi)
        return _tinted(np.exp(rng.uniform(0.08, 0.25) * _mottle(rng, 1.6) + weave), tint)
    if kind == "tiles":
        count = int(rng.choice([4, 4, 6, 8, 10]))
        shade = _tiling(rng, count, count // int(rng.choice([1, 1, 2])), rng.uniform(0, 0.12), rng.uniform(0.35, 0.8))
        if rng.random() < 0.08:
            shade = np.where(((_U * count).astype(int) + (_V * count).astype(int)) % 2, 0.08, 1)
        return _tinted(
            shade, colour(rng, (0.4, 0.6), (0.5, 0.7), (0.03, 0.07)) if rng.random() < 0.1 else neutral, gloss
        )
    if kind == "marble":
        veins = 1 - 0.4 * np.exp(-7 * np.abs(_mottle(rng, 0.4, 2)))
        return _tinted(veins * _tiling(rng, 3, 3, 0.05, 0.7), whitish(rng) * rng.uniform(0.5, 1), 0.8)
    if kind == "concrete":
        return _tinted(np.exp(0.16 * _mottle(rng, 0.8)), colour(rng, (0, 0.1), (0.4, 0.7), (0.05, 0.15)), gloss / 2)
    return _tinted(np.exp(0.07 * _mottle(rng, 1.6)), colour(rng, (0, 0.35), (0.45, 0.8)), gloss)


def wall(rng: Generator, kind: str | None = None) -> Material:
    """A wall, for a tile of 1.5 m with the texture upright. `kind` is a key of `WALLS`, or the kind of room."""
    kind = _kind(rng, kind, WALLS)
    pale = colour(rng, (0.05, 0.25), (0.65, 0.9), (0.05, 0.15) if rng.random() < 0.55 else (0, 0.65))
    tint = [whitish(rng), pale, colour(rng, (0.2, 0.65), (0.25, 0.75), (-0.04, 0.66))][
        rng.choice(3, p=[0.62, 0.28, 0.1])
    ]
    if kind == "paint":
        return _tinted(np.exp(rng.uniform(0.005, 0.03) * _mottle(rng, 0.8)), tint)
    if kind == "wallpaper":
        turns = 2 * np.pi * int(rng.integers(3, 12))
        across, down = np.cos(turns * _U), np.cos(turns * _V)
        figure = [across, across * down + 0.5 * np.cos(3 * turns * _U) * down, _mottle(rng, 1.2)][rng.integers(3)]
        return _tinted(np.where(figure > rng.uniform(0, 0.6), rng.uniform(0.4, 0.9), 1), pale)
    if kind == "brick":
        if rng.random() < 0.35:
            return _tinted(_tiling(rng, 20, 7, 0.04, 0.65, True), whitish(rng))
        return _tinted(_tiling(rng, 20, 7, 0.25, 1.9, True), colour(rng, (0.3, 0.6), (0.4, 0.65), (0.02, 0.08)))
    if kind == "panelling":
        boards = _boards(rng, int(rng.integers(4, 16)), 1)
        return _tinted(boards.T if rng.random() < 0.7 else boards, _wood_colour(rng), 0.15)
    if kind == "mosaic":
        return _tinted(_tiling(rng, 32, 32, 0.3, 1.3), colour(rng, (0, 0.35), (0.4, 0.8), (0.03, 0.62)), 0.4)
    rows, columns = [(10, 10), (6, 6), (16, 8), (4, 2), (4, 6)][rng.integers(5)]
    return _tinted(_tiling(rng, rows, columns, rng.uniform(0, 0.08), rng.uniform(0.45, 0.8), rows == 16), tint, 0.4)


def ceiling(rng: Generator, kind: str | None = None) -> Material:
    """A ceiling, for a tile of 2.4 m. `kind` is "plain", "wood" or "grid", as in an office; by default it is any."""
    kind = _kind(rng, kind, {"plain": 0.82, "wood": 0.08, "grid": 0.1})
    if kind == "wood":
        return _tinted(_boards(rng, int(rng.integers(10, 24)), 1), _wood_colour(rng))
    return _tinted(_tiling(rng, 4, 4, 0.03, 0.4), whitish(rng)) if kind == "grid" else Material(whitish(rng))


def rug(rng: Generator) -> Material:
    """One whole rug: oriental, geometric or plain, with a border."""
    across, down = np.abs(_U - 0.5), np.abs(_V - 0.5)
    turns, style = rng.uniform(20, 70), rng.integers(4)
    motif = np.cos(turns * across) * np.cos(turns * down) + np.cos(0.6 * turns * np.hypot(across, down))
    field = [1.3 * motif + 2, (across + down) * turns / 3, _mottle(rng, 0.8) + 2, 0 * _U][style].astype(np.int32) % 4
    band = ((0.5 - np.maximum(across, down)) * rng.uniform(25, 50)).astype(np.int32)
    paints = _paints(rng, 4, 0.75 if style == 0 else 0.3)
    index = np.where(band < (4 if style == 0 else rng.integers(2)), (band + (motif > 0.7)) % 4, field)
    return _textured(paints.take(index, 0) * np.exp(0.13 * _mottle(rng, 1.6))[..., None])


def picture(rng: Generator) -> Material:
    """A painting, a landscape or a print, in a frame and perhaps a mount."""
    paints, style = _paints(rng, 5, 0.75 * (rng.random() < 0.8)), rng.integers(3)
    cloud, blocks = _mottle(rng, 0.2), rng.integers(0, 5, (4, 4)).repeat(64, 0).repeat(64, 1)
    index = [cloud * 1.3 + 2.5, 5 * _V + 0.5 * cloud, blocks][style].clip(0, 4).astype(np.int32)
    inset = np.minimum(np.minimum(_U, 1 - _U), np.minimum(_V, 1 - _V))
    index[inset < rng.uniform(-0.05, 0.2)] = 5
    index[inset < rng.uniform(0, 0.06)] = 6
    frame = [_wood_colour(rng), np.full(3, 0.015), whitish(rng)][rng.integers(3)]
    shade = np.where(index < 5, np.exp(0.25 * _mottle(rng, 0.8)), np.float32(1))
    return _textured(np.vstack([paints, [0.8] * 3, frame]).astype(np.float32).take(index, 0) * shade[..., None])


@cache
def view(index: int) -> Texture:
    """One of a series of views from a window: sky above trees or buildings."""
    rng = np.random.default_rng(index)
    sky = np.array([0.45, 0.65, 1]) ** (rng.random() * (1 - _V + 0.2 * _mottle(rng, 0.4, 2)).clip(0))[..., None]
    count = int(rng.integers(3, 8))
    house = (_U * count).astype(int)
    panes = np.where((np.sin(_U * 48 * np.pi) > 0.2) & (np.sin(_V * 36 * np.pi) > 0), 0.35, 1)[..., None]
    fronts = np.array([colour(rng, (0, 0.35), (0.5, 0.85), (0.02, 0.14)) for _ in range(count)])[house] * panes
    light = np.where((rng.uniform(0.15, 0.7, count)[house] + index % 2 < _V)[..., None], fronts, sky)
    leaves = colour(rng, (0.3, 0.6), (0.35, 0.6), (0.15, 0.33)) * np.exp(0.7 * _mottle(rng, 1.2))[..., None]
    trees = _V + 0.15 * _mottle(rng, 0.8) > rng.uniform(0.3, 0.7) + 0.3 * (1 - index % 2)
    texture = _textured(np.where(trees[..., None], leaves, light)).texture
    assert texture
    return texture


def facade(rng: Generator) -> Material:
    """Two bays and two storeys of a building."""
    shade, joint = _blocks(rng, 40, 16, 0.003, True)
    brick = rng.random() < 0.4
    base = (
        colour(rng, (0.3, 0.6), (0.35, 0.65), (0, 0.08))
        if brick
        else colour(rng, (0, 0.3), (0.5, 0.9), (0, 0.18 if rng.random() < 0.7 else 1))
    )
    wall = base * np.exp(0.08 * noise(rng) + brick * (0.15 * shade + 0.3 * joint))[..., None]
    reach = np.maximum(
        np.abs((_U * 2) % 1 - 0.5) / rng.uniform(0.15, 0.42), np.abs((_V * 2) % 1 - 0.5) / rng.uniform(0.18, 0.33)
    )[..., None]
    glass = colour(rng, (0.1, 0.4), (0.15, 0.45), (0.52, 0.62)) * np.exp(0.6 * noise(rng, 0.2))[..., None]
    frame = (reach > 0.88) | (np.abs((_U * 2) % 1 - 0.5) < 0.01)[..., None]
    return _textured(np.where(reach > 1, wall, np.where(frame, rng.choice([0.05, 0.7]), glass)))


def _main_paint(mesh: Mesh) -> int:
    """The material that shows most: large, facing outward, off the ground, and neither glass nor black."""
    centres, edges = mesh.corners.mean(1), mesh.corners[:, 1:] - mesh.corners[:, :1]
    outward = np.abs((np.cross(edges[:, 0], edges[:, 1]) * (centres - mesh.bounds_m.mean(0))).sum(-1))
    shares = np.bincount(mesh.paint, outward * (centres[:, 2] > 0.22 * mesh.size_m[2]), len(mesh.materials))
    return int(
        np.argmax(shares * [1 if one.gloss < 1 and one.mean_colour.max() > 0.004 else 0.05 for one in mesh.materials])
    )


def _in_colour(material: Material, wanted: Array, gloss: float) -> Material:
    texture_mean = replace(material, colour=(1, 1, 1)).mean_colour
    return replace(material, colour=wanted / np.maximum(texture_mean, 0.03), gloss=gloss)


def repainted(mesh: Mesh, finish: str, rng: Generator) -> Mesh:
    """`mesh` in new colours that suit its `finish`: "lacquer", "cloth", "wood", "clothes", or "" for its own."""
    materials = list(mesh.materials)
    if finish == "clothes":
        for index, material in enumerate(materials):
            red, green, blue = material.mean_colour
            if not (1.2 * green < red < 4 * green and green > blue) and rng.random() < 0.6:  # skin keeps its colour
                materials[index] = _in_colour(material, colour(rng, (0, 0.7), (0.1, 0.75)), 0)
    elif finish == "lacquer" or (finish and rng.random() < 0.7):
        index, plain = _main_paint(mesh), colour(rng, (0, 0.1), (0.1, 0.9))
        coloured = {
            "lacquer": colour(rng, (0.4, 0.9), (0.2, 0.7), (-0.03, 0.03) if rng.random() < 0.4 else (0.3, 0.68)),
            "cloth": colour(rng, (0.1, 0.6), (0.25, 0.8)),
            "wood": _wood_colour(rng),
        }
        materials[index] = _in_colour(
            materials[index], plain if rng.random() < 0.5 else coloured[finish], 0.8 * (finish == "lacquer")
        )
    return replace(mesh, materials=materials)
