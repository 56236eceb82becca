"""Fridges and screens."""

import numpy as np
from numpy.random import Generator

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import CHROME, DARK, pick
from panoomni.data.render.furniture.parts import SIDES, Span, about, box, disc, pad, smoothed, style
from panoomni.data.render.mesh import Material, Mesh, panel
from panoomni.data.render.solids import tube

# The least and the greatest depth, width and height, and how often each is seen.
_FRIDGES = {
    "single": ([0.55, 0.55, 1.3], [0.62, 0.62, 1.85], 1.2),
    "top freezer": ([0.55, 0.55, 1.42], [0.7, 0.76, 1.8], 2.5),
    "bottom freezer": ([0.55, 0.56, 1.65], [0.64, 0.7, 2.02], 3),
    "side by side": ([0.62, 0.84, 1.74], [0.72, 0.92, 1.82], 1.5),
    "french door": ([0.62, 0.78, 1.74], [0.74, 0.92, 1.85], 1.5),
    "under counter": ([0.45, 0.48, 0.8], [0.56, 0.6, 0.86], 0.9),
    "chest": ([0.55, 0.8, 0.82], [0.68, 1.3, 0.9], 0.25),
}


def fridge(rng: Generator, like: str) -> list[Mesh]:
    """A fridge or freezer in white, steel, black or a colour, which may carry notes and magnets."""
    name = style(rng, like, {name: weight for name, (*_, weight) in _FRIDGES.items()})
    depth_m, width_m, height_m = rng.uniform(*_FRIDGES[name][:2])
    steel = finishes.textured(rng, "brushed", np.array([1, 1, 1.02]) * rng.uniform(0.22, 0.48), 0.9)
    enamel, black = Material(finishes.white(rng), gloss=0.5), Material((0.02, 0.02, 0.022), gloss=0.8)
    skin = pick(rng, [enamel] * (2 if width_m > 0.77 else 6) + [steel] * 5 + [black, finishes.plastic(rng)])
    skin = enamel if name == "chest" else skin
    body = Material(skin.mean_colour * rng.uniform(0.4, 1), gloss=0.3) if skin is steel else skin
    grip, (left, right), front_m = pick(rng, [CHROME, CHROME, body, DARK]), about(width_m), depth_m + 0.07
    parts = [box((0.03, depth_m), about(width_m - 0.03), (0, 0.05), DARK)]
    if name == "chest":
        parts += [
            pad((0, depth_m), (left, right), z_m, skin, 0.06)
            for z_m in [(0.03, height_m - 0.08), (height_m - 0.07, height_m)]
        ]
        return [*parts, box((depth_m, depth_m + 0.03), about(0.25), about(0.035, height_m - 0.05), CHROME)]
    parts.append(box((0, depth_m), (left, right), (0.03, height_m - 0.005), body))
    parts.append(box((depth_m, depth_m + 0.02), about(width_m - 0.02), (0.06, height_m - 0.02), DARK))
    split_m = height_m * rng.uniform(*(0.66, 0.74) if name == "top freezer" else (0.33, 0.43))
    edge_m, low, high = pick(rng, SIDES) * (right - 0.055), (0.06, split_m), (split_m, height_m)
    # Each door's spans, and where its upright handle is. A drawer has None.
    doors: list[tuple[Span, Span, float | None]] = [((left, right), (0.06, height_m), edge_m)]
    if "freezer" in name:
        doors = [((left, right), low, edge_m), ((left, right), high, edge_m)]
    elif name == "side by side":
        middle_m = pick(rng, [0, -0.06])
        doors = [
            ((left, middle_m), (0.06, height_m), middle_m - 0.045),
            ((middle_m, right), (0.06, height_m), middle_m + 0.045),
        ]
    elif name == "french door":
        doors = [((left, 0), high, -0.045), ((0, right), high, 0.045), ((left, right), low, None)]
    roundness, length_m, recessed = (
        rng.uniform(0.3, 1),
        rng.uniform(0.25, 0.55) * (1 + (width_m > 0.77)),
        rng.random() < 0.22,
    )
    for (start, end), (bottom, top), y in doors:
        parts.append(
            pad(
                (depth_m + 0.008, front_m), (start + 0.003, end - 0.003), (bottom + 0.006, top - 0.006), skin, roundness
            )
        )
        reach_m = min(length_m, 0.65 * (top - bottom))
        z = float(
            np.clip(
                split_m if len(doors) > 1 and name != "side by side" else 1.1,
                bottom + reach_m / 2 + 0.06,
                top - reach_m / 2 - 0.06,
            )
        )
        if recessed and y is not None:
            parts.append(
                box(about(0.004, front_m), about(0.022, y), about(reach_m, z), Material(0.25 * skin.mean_colour))
            )
            continue
        ends = (
            [(left + 0.08, top - 0.08), (right - 0.08, top - 0.08)]
            if y is None
            else [(y, z - reach_m / 2), (y, z + reach_m / 2)]
        )
        path = [(front_m, *ends[0]), (front_m + 0.05, *ends[0]), (front_m + 0.05, *ends[1]), (front_m, *ends[1])]
        parts.append(tube(smoothed(path, 0.1, 1), 0.013, grip))
    face = about(0.006, front_m)
    parts.append(box(face, about(0.07, pick(rng, [0.1, right - 0.12])), about(0.015, height_m - 0.09), CHROME))
    if width_m > 0.77 and rng.random() < 0.7:
        parts.append(box(face, about(0.2, left + 0.19), (0.98, 1.34), pick(rng, [black, black, CHROME])))
        parts.append(box(about(0.01, front_m), about(0.15, left + 0.19), (1.01, 1.22), DARK))
    elif rng.random() < 0.25:
        parts.append(box(face, about(0.09, -0.1), about(0.12, 0.83 * height_m), black))
    paints = [enamel, *(Material(finishes.colour(rng, (0.2, 0.9), (0.3, 0.9))) for _ in range(4))]
    for index in range(rng.integers(3, 16) * (rng.random() < 0.35)):
        size_m, y, z = (
            pick(rng, [0.04, 0.05, 0.1, 0.14]),
            rng.uniform(left + 0.13, right - 0.13),
            rng.uniform(0.55, 0.88) * height_m,
        )
        parts.append(
            box(
                (front_m, front_m + 0.002 + 0.0004 * index), about(size_m, y), about(1.3 * size_m, z), pick(rng, paints)
            )
        )
    return parts


def tv(rng: Generator, like: str) -> list[Mesh]:
    """A flat television or a monitor, off or showing a picture. One for a wall has no foot."""
    name = style(rng, like, {"tv": 3, "monitor screen": 1, "wall": 1e-6})
    width_m, foot_m = (
        (rng.uniform(0.48, 0.7), rng.uniform(0.09, 0.16)) if "monitor" in name else (rng.uniform(0.75, 1.5), 0.06)
    )
    height_m, rim_m, case = width_m * 9 / 16, rng.uniform(0.008, 0.03), pick(rng, [DARK] * 5 + [CHROME])
    off = Material(np.full(3, rng.uniform(0.004, 0.02)), gloss=0.8)
    screen = finishes.textured(rng, "picture", glow=rng.uniform(0.6, 2)) if rng.random() < 0.3 else off
    parts = [
        box((-0.03, 0), about(width_m + 2 * rim_m), (foot_m, foot_m + height_m + 2.4 * rim_m), case),
        box((-0.06, -0.03), about(0.6 * width_m), (foot_m + 0.03, foot_m + 0.65 * height_m), DARK),
        panel((0.002, -width_m / 2, foot_m + 1.4 * rim_m), (0, width_m, 0), (0, 0, height_m), screen),
    ]
    if name == "wall":
        return parts
    if name == "tv" and rng.random() < 0.5:
        return parts + [
            tube([(-0.12, y, 0), (-0.015, 0.95 * y, foot_m), (0.1, y, 0)], 0.01, case) for y in about(0.75 * width_m)
        ]
    plate = disc(0.11, (0, 0.014), case, (-0.02, 0)).moved(np.diag([1, 0.6 + width_m, 1]))
    return [*parts, plate, box((-0.07, -0.035), about(0.07), (0, foot_m + 0.1), case)]
