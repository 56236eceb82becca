"""Dining tables, low tables and desks."""

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import pick
from panoomni.data.render.furniture.parts import SIDES, about, box, draped, legs, ripples, smoothed, style
from panoomni.data.render.furniture.storage import Joinery, drawers
from panoomni.data.render.mesh import Array, Material, Mesh
from panoomni.data.render.solids import lathe, sheet, tube


def _supports(
    rng: Generator, name: str, depth_m: float, width_m: float, height_m: float, frame: Material
) -> list[Mesh]:
    """What holds up a top that is centred on the origin."""
    x_m, y_m, half_m, parts = about(depth_m), about(width_m), depth_m / 2, list[Mesh]()
    if name == "legs":
        thick_m = rng.uniform(0.04, 0.085) * min(1, depth_m + 0.3)
        apron_m = (height_m - pick(rng, [0.03, 0.07, 0.1]), height_m)
        parts += [box(about(0.02, x), about(width_m - 0.03), apron_m, frame) for x in about(depth_m - 0.05)]
        parts += [box(about(depth_m - 0.03), about(0.02, y), apron_m, frame) for y in about(width_m - 0.05)]
        return parts + legs(rng, x_m, y_m, height_m, thick_m, frame)
    if name == "pedestal":
        shape, foot_m = rng.integers(3), 0.75 * half_m
        profiles: list[ArrayLike] = [
            smoothed([(foot_m, 0), (0.03, 0.04), (0.03, 0.9), (0.15, 1)]),
            [(foot_m, 0), (foot_m, 0.03), (0.035, 0.035), (0.035, 1)],
            smoothed([(0.03, 0.2), (0.09, 0.3), (0.03, 0.45), (0.09, 0.6), (0.03, 0.85), (0.08, 1)], times=1),
        ]
        for y in about(width_m - depth_m) if width_m > 1.6 * depth_m else [0.0]:
            parts.append(lathe(np.multiply(profiles[shape], [1, height_m]), frame, (0, y, 0)))
            for turn in np.arange(4) * np.pi / 2 + 0.8 if shape == 2 else ():
                reach, z = np.array([(0, 0.3), (0.5, 0.26), (0.8, 0.08), (1.15, 0.02)]).T * [[foot_m], [height_m]]
                parts.append(tube(np.stack([reach * np.cos(turn), y + reach * np.sin(turn), z], -1), 0.025, frame))
        return parts
    bar_m, crossed = rng.uniform(0.025, 0.06), rng.random() < 0.5
    for y in about(width_m - bar_m):
        across = about(bar_m, y)
        if name == "panels":
            parts.append(box(x_m, about(0.03, y), (0, height_m), frame))
        elif name == "trestle":
            ends = [
                [(side * half_m, y, 0), (side * half_m * (-0.9 if crossed else 0.3), y, height_m - 0.02)]
                for side in SIDES
            ]
            parts += [tube(end, 0.8 * bar_m, frame, 4) for end in ends]
        else:
            places_m = [0.0] if name == "columns" else about(depth_m - bar_m)
            parts += [box(about(bar_m + 0.04 * (name == "columns"), x), across, (0, height_m), frame) for x in places_m]
            rails_m = [height_m - 0.015, 0.015][: 1 + (name == "columns" or crossed)]
            parts += [box(x_m, across, about(0.03, z), frame) for z in rails_m]
    beam_m = height_m * (0.5 if name == "trestle" and crossed else 0.94)
    return [*parts, box(about(0.04), y_m, about(0.04, beam_m), frame)]


def _table(
    rng: Generator, size_m: Array, rounded: bool, shelf: bool = False, bases: tuple[str, ...] = ()
) -> list[Mesh]:
    (depth_m, width_m, height_m), top, chance = size_m, finishes.board(rng), rng.random()
    frame, thick_m = pick(rng, [top, top, finishes.board(rng), finishes.metal(rng)]), rng.uniform(0.02, 0.05)
    if chance < 0.08:
        top, thick_m = pick(rng, [finishes.GLASS, Material((0.015, 0.02, 0.02), gloss=1)]), 0.012
    elif chance < 0.16:
        top = finishes.textured(rng, "marble", finishes.white(rng), 0.6)
    base = pick(
        rng,
        bases
        or (("legs", "pedestal") if rounded else ("legs",) * 5 + ("frame", "trestle", "panels" if shelf else "frame")),
    )
    under_m, inset_m = height_m - thick_m, 0.0 if base == "panels" else depth_m * pick(rng, [0.01, 0.08, 0.14])
    inner_m = (
        size_m[:2] * 0.7
        if rounded and base != "pedestal"
        else size_m[:2] - [inset_m, inset_m * (4 if base == "trestle" else 1)]
    )
    if base == "pedestal":
        inner_m = size_m[:2] * 0.8
    parts = _supports(rng, base, inner_m[0], inner_m[1], under_m - 0.001, frame)
    if shelf and base in ("legs", "frame", "panels"):
        parts.append(box(about(inner_m[0] - 0.04), about(inner_m[1] - 0.04), about(0.02, 0.3 * height_m), top))
    if rounded:
        profile = [(0, under_m), (0.99, under_m), (1, height_m), (0, height_m)]
        return [*parts, lathe(profile, top, sides=28, stretch=(depth_m / 2, width_m / 2))]
    return [*parts, box(about(depth_m), about(width_m), (under_m, height_m), top)]


def table(rng: Generator, like: str) -> list[Mesh]:
    """A dining or meeting table, which may have a cloth."""
    name = style(rng, like, {"dining": 5, "dining square": 1.3, "dining round": 2, "dining oval": 0.8, "meeting": 0.7})
    size_m, rounded = rng.uniform([0.75, 1.15, 0.72], [1, 2.1, 0.78]), name.endswith(("round", "oval"))
    if name == "meeting":
        return _table(
            rng, size_m * [1.25, 0, 1] + [0, rng.uniform(2, 3.2), 0], False, bases=("frame", "columns", "panels")
        )
    if name.endswith(("round", "square")):
        size_m[:2] = rng.uniform(0.7, 1.3 if rounded else 1)
    parts, (depth_m, width_m, height_m) = _table(rng, size_m, rounded), size_m
    chance, hang_m = rng.random(), rng.uniform(0.2, 0.4)
    linen = finishes.cloth(rng, 0.6) if rng.random() < 0.5 else finishes.textured(rng, "creases", finishes.white(rng))
    if chance < 0.18 and rounded:
        turn = np.linspace(0, 2 * np.pi, 65)
        ring, (reach, drop) = (
            np.stack([np.cos(turn), np.sin(turn)], -1),
            np.array([(0.01, 0), (0.97, 0), (1.01, 0), (1.03, 0.1), (1.03, 1)]).T[..., None],
        )
        flat = ring * size_m[:2] / 2 * (reach + 0.04 * drop * ripples(rng, ring, 0.5).clip(0))[..., None]
        z = np.broadcast_to(height_m + 0.005 - hang_m * drop, flat.shape[:2])
        parts.append(sheet(np.dstack([flat, z]), linen, flat + ring * (hang_m * drop)[..., None]))
    elif chance < 0.28 and not rounded:
        cloth_m = about(depth_m + 2 * hang_m if chance < 0.18 else 0.35), about(width_m + 2 * hang_m)
        parts.append(draped(rng, (about(depth_m), about(width_m), height_m + 0.005), cloth_m, 0, linen))
    return parts


def coffee_table(rng: Generator, like: str) -> list[Mesh]:
    """A coffee table, or a side or console table."""
    name = style(rng, like, {"coffee": 5, "coffee round": 2, "side": 1, "side round": 1, "console": 0.5})
    ranges_m = {
        "coffee": ([0.5, 0.8, 0.34], [0.75, 1.3, 0.48]),
        "side": ([0.38, 0.38, 0.45], [0.55, 0.6, 0.6]),
        "console": ([0.3, 0.9, 0.74], [0.4, 1.4, 0.84]),
    }
    size_m = rng.uniform(*ranges_m[name.split()[0]])
    if "round" in name and rng.random() < 0.75:
        size_m[:2] = size_m[:2].mean()
    return _table(rng, size_m, "round" in name, rng.random() < 0.45)


def desk(rng: Generator, like: str) -> list[Mesh]:
    """A desk, with the sitter's side at +x."""
    name, joinery = style(rng, like, {"office": 3, "pedestal": 3, "writing": 2}), Joinery(rng)
    depth_m, width_m, height_m = rng.uniform([0.55, 1, 0.72], [0.8, 1.75, 0.77])
    under_m, hand, back_m = height_m - 0.03, pick(rng, SIDES), -depth_m / 2
    parts, cases = [box(about(depth_m), about(width_m), (under_m, height_m), joinery.top)], []
    base = pick(
        rng, {"office": ["frame", "columns"], "pedestal": ["panels"], "writing": ["legs", "legs", "frame"]}[name]
    )
    frame = joinery.metal if base in ("frame", "columns") else joinery.body
    parts += _supports(rng, base, depth_m - 0.04, width_m - 0.04, under_m, frame)
    if name == "writing":
        cases += joinery.case(
            depth_m - 0.07, about(width_m - 0.1), (under_m - 0.14, under_m), [drawers(1)] * rng.integers(2, 4)
        )
    elif name == "pedestal" or rng.random() < 0.45:
        column = pick(rng, [drawers(3), drawers(4), [("door", 3), ("drawer", 1)]])
        for side in SIDES if name == "pedestal" and width_m > 1.35 and rng.random() < 0.5 else [hand]:
            top_m = under_m if name == "pedestal" else 0.6
            cases += joinery.case(depth_m - 0.07, about(0.4, side * (width_m / 2 - 0.255)), (0.02, top_m), [column])
    if name != "writing" and rng.random() < 0.55:
        parts.append(
            box(about(0.018, back_m + 0.06), about(width_m - 0.08), (rng.uniform(0.1, 0.45), under_m), joinery.body)
        )
    return parts + ([Mesh.join(cases).moved(shift_m=(back_m + 0.02, 0, 0))] if cases else [])
