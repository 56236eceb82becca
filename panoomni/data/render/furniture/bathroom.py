"""Bathtubs and washbasins, with their taps."""

from collections.abc import Sequence

import numpy as np
from numpy.random import Generator

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import CERAMIC, CHROME, DARK, pick
from panoomni.data.render.furniture.parts import about, ball, box, disc, posed, smoothed, style
from panoomni.data.render.furniture.storage import Joinery
from panoomni.data.render.mesh import Array, Material, Mesh
from panoomni.data.render.solids import lathe, sheet, tube


def _tap(rng: Generator, rise_m: float) -> Mesh:
    """A tap that stands on the origin, with its spout towards +x."""
    finish = pick(rng, [CHROME] * 3 + [finishes.metal(rng)])
    if rng.random() < 0.5:
        spout = smoothed([(0, 0, 0), (0, 0, rise_m + 0.07), (0.13, 0, rise_m + 0.07), (0.13, 0, rise_m - 0.02)])
        knobs = [lathe([(0.02, 0), (0.012, 0.04), (0.03, 0.05), (0, 0.07)], finish, (0, y, 0), 6) for y in about(0.18)]
        return Mesh.join([tube(spout, 0.013, finish), *knobs])
    lever = box((-0.015, 0.09), about(0.022), about(0.012, rise_m + 0.015), finish)
    spout_m = [(0, 0, rise_m - 0.05), (0.12, 0, rise_m - 0.03), (0.13, 0, rise_m - 0.055)]
    return Mesh.join([disc(0.024, (0, rise_m), finish, sides=8), lever, tube(spout_m, 0.015, finish)])


def _vessel(rings: Sequence[tuple[float, float, float, float, float]], material: Material) -> Mesh:
    """A surface through rings of half depth, half width, height, centre's x, and squareness from 0 to 1."""
    turn = np.linspace(0, 2 * np.pi, 33)
    half_x, half_y, z, x, squareness = smoothed(rings, 0.15, 1).T[..., None]
    cos, sin = (np.sign(wave) * np.abs(wave.round(9)) ** (1 - squareness) for wave in (np.cos(turn), np.sin(turn)))
    points: Array = np.stack(np.broadcast_arrays(x + half_x * cos, half_y * sin, z), -1)
    return sheet(points, material, np.stack([points[..., 0] + points[..., 1], points[..., 2]], -1))


def bathtub(rng: Generator, like: str) -> list[Mesh]:
    """A built-in or free-standing bath, with its long side facing +x."""
    name = style(rng, like, {"built-in": 3, "free-standing": 1.2, "free-standing claw": 0.7})
    x, y, top_m = rng.uniform([0.35, 0.75, 0.52], [0.41, 0.9, 0.62])
    square, floor_m = rng.uniform(0.3, 0.7), 0.13 * ("claw" in name)
    rim_m = 0.065 if name == "built-in" else 0.04
    hollow = [
        (x - rim_m, y - 1.6 * rim_m, top_m, 0, square),
        (x - 0.12, y - 0.25, floor_m + 0.08, 0, square),
        (0.01, 0.01, floor_m + 0.07, 0, square),
    ]
    if name == "built-in":
        rim = [(x, y, top_m - 0.04, 0, 0.95), (x, y, top_m, 0, 0.95)]
        apron = pick(
            rng,
            [CERAMIC] * 3
            + [
                finishes.textured(rng, "marble", finishes.home_colour(rng), 0.5),
                finishes.textured(rng, "quilt", finishes.white(rng), 0.4),
                finishes.board(rng),
            ],
        )
        parts = [box(about(2 * x - 0.03), about(0.02, side), (0, top_m - 0.03), apron) for side in about(2 * y - 0.05)]
        parts += [box(about(0.02, side), about(2 * y - 0.03), (0, top_m - 0.03), apron) for side in about(2 * x - 0.05)]
        end = pick(rng, [-1, 1])
        tap = posed(_tap(rng, 0.12), (0, end * (y - 0.06), top_m), 0, -end * np.pi / 2)
        return [
            *parts,
            _vessel([*rim, *hollow], CERAMIC),
            tap,
            ball(0.03, (0, end * (y - 0.135), top_m - 0.12), CHROME, 6),
        ]
    outside = CERAMIC if rng.random() < 0.8 else finishes.plastic(rng)
    shell = [
        (0.01, 0.01, floor_m, 0, square),
        (x - 0.07, y - 0.17, floor_m, 0, square),
        (x - 0.02, y - 0.03, top_m - 0.04, 0, square),
    ]
    parts = [
        _vessel(shell, outside),
        _vessel([shell[-1], (x, y, top_m - 0.03, 0, square), (x, y, top_m, 0, square), *hollow], CERAMIC),
    ]
    for along in about(2 * x - 0.3) if floor_m else ():
        for across in about(2 * y - 0.7):
            parts.append(
                tube(
                    [(1.25 * along, 1.1 * across, 0), (1.1 * along, across, 0.07), (along, across, 0.17)],
                    [0.03, 0.022, 0.055],
                    CHROME,
                )
            )
    return [
        *parts,
        disc(0.018, (0, top_m + 0.03), CHROME, (-x - 0.01, 0), 6),
        posed(_tap(rng, 0.14), (-x - 0.01, 0, top_m + 0.02)),
    ]


def _kitchen_sink(rng: Generator) -> list[Mesh]:
    """A deep bowl of steel or ceramic on a cupboard."""
    y, bowl = rng.uniform(0.3, 0.45), pick(rng, [CERAMIC, Material((0.4, 0.4, 0.42), gloss=0.9)])
    cupboard = Mesh.join(Joinery(rng).piece((0.55, 2 * y, 0.7), [[("door", 1)]] * 2)).moved(shift_m=(-0.29, 0, 0))
    outside = [(0.29, y, z, 0, 0.95) for z in (0.7, 0.88)]
    inside = [(0.21, y - 0.05, 0.88, 0.04, 0.8), (0.19, y - 0.07, 0.72, 0.04, 0.8), (0.01, 0.01, 0.71, 0.04, 0.8)]
    return [cupboard, _vessel([*outside, *inside], bowl), posed(_tap(rng, 0.2), (-0.23, 0, 0.88))]


def sink(rng: Generator, like: str) -> list[Mesh]:
    """A kitchen sink, or a basin on a pedestal or for a wall. The floor is at z = 0, even if the basin hangs."""
    name = style(rng, like, {"basin pedestal": 1.3, "basin wall": 1, "kitchen sink": 0.2})
    if name == "kitchen sink":
        return _kitchen_sink(rng)
    x, y, deep_m, square = rng.uniform([0.19, 0.23, 0.12, 0.15], [0.25, 0.34, 0.19, 0.9])
    taper, inner = 0.55 + 0.45 * square, min(square, 0.7)
    rings = [
        (0.03, 0.03, 0.85 - deep_m, -0.03, square), (taper * x, taper * y, 0.85 - deep_m, -0.02, square),
        (x, y, 0.81, 0, square), (x, y, 0.85, 0, max(square, 0.4)), (x - 0.06, y - 0.035, 0.85, 0.035, inner),
        (x - 0.1, y - 0.1, 0.88 - deep_m, 0.03, inner), (0.01, 0.01, 0.87 - deep_m, 0.02, inner),
    ]  # fmt: skip
    parts = [_vessel(rings, CERAMIC), posed(_tap(rng, rng.uniform(0.1, 0.16)), (0.05 - x, 0, 0.85))]
    parts.append(disc(0.025, (0.87 - deep_m, 0.877 - deep_m), DARK, (0.02, 0), 8))
    if name == "basin pedestal":
        stem = smoothed([(0.125, 0), (0.08, 0.1), (0.075, 0.55), (0.12, 0.86 - deep_m)])
        return [*parts, lathe(stem, CERAMIC, (-0.06, 0, 0), 12, squareness=0.7 * square)]
    trap = smoothed([(0, 0, 0.86 - deep_m), (0, 0, 0.45), (-0.09, 0, 0.45), (-0.09, 0, 0.57), (-x, 0, 0.57)])
    return [*parts, tube(trap, 0.02, pick(rng, [CHROME, CERAMIC]))]
