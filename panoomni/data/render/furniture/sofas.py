"""Sofas, and the upholstered armchairs that are built in the same way."""

import numpy as np
from numpy.random import Generator

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import pick
from panoomni.data.render.furniture.parts import SIDES, about, box, legs, pad, pillow, posed, ripples, smoothed, style
from panoomni.data.render.mesh import Material, Mesh
from panoomni.data.render.solids import sheet


def _arm(
    shape: str, depth_m: float, y_m: float, thick_m: float, z_m: tuple[float, float], cover: Material
) -> list[Mesh]:
    """An arm whose inner face is at `y_m`."""
    side = np.sign(y_m)
    across = (y_m, y_m + side * thick_m)
    if shape == "wooden":
        posts = [
            box(about(0.04, x), about(0.04, y_m + side * 0.025), (0, z_m[1]), cover) for x in (0.05, depth_m - 0.05)
        ]
        return [*posts, box((0, depth_m), (y_m, y_m + side * 0.065), about(0.03, z_m[1]), cover)]
    parts = [pad((0, depth_m), across, z_m, cover, 0.9 if shape == "soft" else 0.35)]
    if shape == "rolled":
        roll = about(thick_m + 0.07, y_m + side * (thick_m / 2 + 0.025))
        parts.append(pad((0, depth_m + 0.02), roll, (z_m[1] - thick_m, z_m[1] + 0.04), cover, 1))
    return parts


def upholstered(rng: Generator, seats: int, name: str) -> list[Mesh]:
    """A seat for this many, with its back at x = 0. `name` may hold "chesterfield", "wing", "chaise" or "corner"."""
    cover, feet = finishes.upholstery(rng), pick(rng, [finishes.wood, finishes.wood, finishes.metal])(rng)
    chesterfield, wing = "chesterfield" in name, "wing" in name
    arms = pick(rng, ["square"] * 4 + ["soft", "soft", "rolled", "rolled", "wooden"] + ["none"] * (seats > 1))
    arms = "rolled" if chesterfield or wing else arms
    each_m, depth_m = rng.uniform(0.5, 0.72 if seats > 1 else 0.6), rng.uniform(0.82, 1) - 0.1 * (seats == 1)
    width_m, seat_m, soft = seats * each_m, rng.uniform(0.4, 0.48), rng.uniform(0.4, 0.95)
    clear_m = 0.2 if arms == "wooden" or wing else pick(rng, [0.03, 0.05, 0.1, 0.16])
    thick_m, back_m = rng.uniform(0.08, 0.12 if wing else 0.24 if seats > 1 else 0.17), rng.uniform(0.68, 0.85)
    back_m += 0.3 * wing
    arm_m, base_m = back_m - 0.04 if chesterfield else rng.uniform(0.54, 0.67), seat_m - rng.uniform(0.11, 0.16)
    tight = chesterfield or wing or rng.random() < 0.2
    facing = finishes.tufted(rng, cover) if chesterfield or (tight and rng.random() < 0.5) else cover
    outer = about(width_m + (0 if arms in ("none", "wooden") else 2 * thick_m - 0.04))
    parts = [pad((0.02, depth_m - 0.02), about(width_m + 0.02), (clear_m, base_m + 0.01), cover, 0.2)]
    parts += legs(rng, (0.04, depth_m - 0.05), about(2 * outer[1] - 0.06), clear_m + 0.02, 0.05, feet)
    back = pad((0, 0.24 if tight else 0.17), about(width_m + 0.08), (0, back_m - clear_m), facing, soft)
    parts.append(posed(back, (0.04, 0, clear_m), 0.1))

    hand, long_m = pick(rng, SIDES), depth_m + rng.uniform(0.55, 0.75) + 0.5 * ("corner" in name)
    extended = "chaise" in name or "corner" in name
    count = 1 if rng.random() < 0.15 and not extended else seats
    rise_m, lean_rad = back_m - seat_m + rng.uniform(0.05, 0.18), rng.uniform(0.15, 0.3)
    backrest = pad(about(0.2), about(width_m / count), (0, rise_m), cover, soft, rng.uniform(0.15, 0.5))
    bulge = rng.uniform(0.1, 0.35)
    for index in range(count):
        y = hand * (width_m / 2 - (index + 0.5) * width_m / count)
        front_m, across = long_m if extended and index == 0 else depth_m, about(width_m / count - 0.006, y)
        parts.append(pad((0.18, front_m + 0.01), across, (base_m - 0.02, seat_m + 0.02), cover, soft, bulge))
        if front_m > depth_m:
            parts.append(pad((depth_m - 0.1, front_m - 0.01), across, (clear_m, base_m + 0.01), cover, 0.2))
            parts += legs(rng, (depth_m - 0.2, front_m - 0.05), about(each_m - 0.08, y), clear_m + 0.02, 0.05, feet)
        if not tight:
            parts.append(posed(backrest, (0.28, y, seat_m - 0.02), lean_rad + rng.normal(0, 0.03), rng.normal(0, 0.02)))
    for side in SIDES:
        y = side * width_m / 2
        if "corner" in name and side == hand:
            parts.append(pad((0, long_m), (y, y + side * 0.2), (clear_m, back_m), facing, soft))
            for x in [] if tight else np.arange(long_m - each_m / 2, 0.55, -each_m).tolist():
                parts.append(posed(backrest, (x, y - side * 0.08, seat_m - 0.02), lean_rad, -side * np.pi / 2))
        elif arms != "none":
            parts += _arm(arms, depth_m, y, thick_m, (clear_m, arm_m), feet if arms == "wooden" else cover)
        if wing:
            flap = pad((0, 0.34), about(0.08), (0, back_m - arm_m), cover, 1)
            parts.append(posed(flap, (0.05, y + side * 0.02, arm_m - 0.05), 0.1, side * 0.15))

    accents = [finishes.cloth(rng, 0.4), pick(rng, [cover, finishes.cloth(rng)])]
    for index in range(pick(rng, [0, 0, 1] if seats == 1 else [0, 1, 2, 2, 3, 4])):
        side, size_m = SIDES[index % 2], rng.uniform(0.36, 0.48)
        at_m = (
            0.54 - 0.12 * tight + 0.03 * (index > 1),
            side * max(width_m / 2 - 0.24 - 0.32 * (index > 1), 0),
            seat_m,
        )
        yaw_rad = -side * rng.uniform(0, 0.6) * (seats > 1)
        parts.append(pillow((size_m, size_m), at_m, rng.uniform(0.25, 0.5), yaw_rad, accents[index // 2]))
    if seats > 1 and rng.random() < 0.2:
        top_m, front_m = (back_m if tight else seat_m + rise_m) + 0.05, 0.3 if tight else 0.44
        path = [
            (-0.06, 0.4),
            (-0.08, top_m),
            (front_m - 0.12, top_m),
            (front_m, seat_m + 0.03),
            (depth_m + 0.07, seat_m + 0.08),
            (depth_m + 0.04, 0.2),
        ]
        x, z = smoothed(path, 0.15).T[..., None]
        grid = np.stack(
            np.broadcast_arrays(x, np.linspace(*about(0.5, -hand * rng.uniform(0, width_m / 2 - 0.28)), 8), z), -1
        )
        grid += 0.008 * ripples(rng, grid[..., :2] * [0.4, 1], 0.2)[..., None]
        parts.append(sheet(grid, finishes.cloth(rng)))
    return parts


def sofa(rng: Generator, like: str) -> list[Mesh]:
    """A sofa of two to four seats, which may be L-shaped."""
    name = style(rng, like, {"straight": 7, "chesterfield": 1, "chaise": 1.3, "corner": 0.9})
    return upholstered(rng, pick(rng, [3, 3, 4] if name in ("chaise", "corner") else [2, 2, 3, 3, 3]), name)
