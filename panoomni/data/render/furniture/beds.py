"""Beds: divans, frames and bunks, with their bedding."""

import numpy as np
from numpy.random import Generator

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import pick
from panoomni.data.render.furniture.parts import SIDES, about, ball, box, draped, legs, pad, pillow, style
from panoomni.data.render.mesh import Material, Mesh
from panoomni.data.render.solids import tube


def _bedding(rng: Generator, length_m: float, width_m: float, base_m: float, top_m: float, hang_m: float) -> list[Mesh]:
    """A mattress, a duvet that hangs `hang_m` over it, pillows and perhaps a throw."""
    linen = finishes.textured(rng, "creases", finishes.white(rng)) if rng.random() < 0.8 else finishes.cloth(rng)
    cover, accent = linen if rng.random() < 0.35 else finishes.cloth(rng, 0.45), finishes.cloth(rng, 0.35)
    if rng.random() < 0.12:
        cover = finishes.textured(rng, "quilt", cover.mean_colour)
    parts = [pad((0, length_m), about(width_m), (base_m, top_m), linen, 0.5)]
    rumple_m, start_m = pick(rng, [0.004, 0.008, 0.014, 0.02, 0.03]), rng.uniform(0.3, 0.7)

    def layer(x_m: tuple[float, float], rise_m: float, drop_m: float, material: Material) -> None:
        inset_m = 3 * rumple_m + 0.03 - rise_m * 0.7
        top = ((-1.0, length_m - inset_m), about(width_m - 2 * inset_m), top_m + rise_m + rumple_m)
        parts.append(draped(rng, top, (x_m, about(width_m + 2 * drop_m)), rumple_m, material))

    layer((start_m, length_m + hang_m * pick(rng, [0.4, 1])), 0.05, hang_m, cover)
    if rng.random() < 0.55:
        layer(
            (start_m - 0.03, start_m + rng.uniform(0.2, 0.4)), 0.07 + rumple_m, 0.9 * hang_m, pick(rng, [linen, cover])
        )
    if rng.random() < 0.45:
        end_m = length_m - rng.uniform(0.08, 0.25)
        layer((end_m - rng.uniform(0.35, 0.7), end_m), 0.07 + 1.5 * rumple_m, hang_m * rng.uniform(0.8, 1.2), accent)
    places_m, lean_rad = [0.0] if width_m < 1.25 else [-width_m / 4, width_m / 4], rng.uniform(0.3, 1.4)
    rows = [(min(0.75, width_m / len(places_m) - 0.03), 0.5, pick(rng, [linen, linen, cover]))]
    rows += [(0.66, 0.44, pick(rng, [linen, cover])), (0.42, 0.4, accent)][rng.integers(3) :]
    for row, (across_m, up_m, material) in enumerate(rows):
        for y in places_m:
            at_m = (0.08 + 0.48 * np.sin(lean_rad) + 0.13 * row, y + rng.normal(0, 0.015), top_m + 0.03 + 0.03 * row)
            lean = min(lean_rad, 1.4 - 0.3 * row) + rng.normal(0, 0.05)
            parts.append(pillow((across_m, up_m), at_m, lean, rng.normal(0, 0.06), material))
    return parts


def _end(rng: Generator, shape: str, x_m: float, width_m: float, height_m: float, frame: Material) -> list[Mesh]:
    """A headboard or a footboard."""
    if shape == "padded":
        return [pad(about(0.1, x_m), about(width_m), (0.05, height_m), frame, 0.7)]
    if shape == "panel":
        cap = box(about(0.06, x_m), about(width_m + 0.02), (height_m, height_m + 0.03), frame)
        return [box(about(0.04, x_m), about(width_m), (0, height_m), frame), cap]
    posts_m = np.linspace(*about(width_m - 0.05), int(width_m / 0.13))
    if shape == "iron":
        tops_m = height_m - 0.08 + pick(rng, [0, 0.18]) * np.cos(posts_m / width_m * np.pi)
        parts = [tube([(x_m, y, 0.3), (x_m, y, z)], 0.009, frame, 4) for y, z in zip(posts_m, tops_m, strict=True)]
        parts.append(tube(np.stack([np.full_like(posts_m, x_m), posts_m, tops_m], -1), 0.015, frame))
        for y in posts_m[[0, -1]]:
            parts += [tube([(x_m, y, 0), (x_m, y, height_m)], 0.02, frame), ball(0.035, (x_m, y, height_m), frame, 6)]
        return parts
    parts = [box(about(0.06, x_m), about(0.06, y), (0, height_m + 0.03), frame) for y in posts_m[[0, -1]]]
    rails_m = [height_m - 0.05, 0.3] if shape == "slats" else np.arange(height_m - 0.05, 0.2, -0.16).tolist()
    parts += [box(about(0.03, x_m), about(width_m - 0.05), about(0.1, z), frame) for z in rails_m]
    if shape == "slats":
        parts += [box(about(0.02, x_m), about(0.055, y), (0.3, height_m - 0.05), frame) for y in posts_m[1:-1]]
    return parts


def _bunk(rng: Generator, length_m: float) -> list[Mesh]:
    frame, width_m, upper_m = pick(rng, [finishes.board, finishes.metal])(rng), 0.9, rng.uniform(1.15, 1.35)
    parts, ladder_m, side = [], length_m - 0.55, pick(rng, SIDES)
    for y in about(width_m + 0.08):
        parts += [box(about(0.055, x), about(0.055, y), (0, upper_m + 0.42), frame) for x in (0, length_m)]
        rails = [(0.12, 0.25), (0.12, upper_m), (0.05, upper_m + 0.24), (0.05, upper_m + 0.38)]
        parts += [box((0, length_m), about(0.03, y), about(*rail), frame) for rail in rails]
    for z in (0.27, upper_m):
        parts += _bedding(rng, length_m, width_m - 0.05, z, z + 0.17, 0.08)
        parts += [
            box(about(0.03, x), about(width_m), about(0.08, z + up), frame)
            for x in (0, length_m)
            for up in (0, 0.2, 0.38)
        ]
    across = about(0.03, side * (width_m / 2 + 0.075))
    parts += [box(about(0.045, x), across, (0, upper_m + 0.4), frame) for x in (ladder_m, ladder_m + 0.38)]
    return parts + [
        box((ladder_m, ladder_m + 0.38), across, about(0.04, z), frame) for z in np.arange(0.3, upper_m, 0.27)
    ]


def bed(rng: Generator, like: str) -> list[Mesh]:
    """A single, double, king-size or bunk bed, with its head at -x."""
    name, length_m = (
        style(rng, like, {"single": 2.5, "double": 4, "double king": 3, "bunk": 0.6}),
        rng.uniform(1.9, 2.05),
    )
    if name == "bunk":
        return _bunk(rng, length_m)
    width_m = rng.uniform(*{"single": (0.85, 1.15), "double": (1.35, 1.6), "double king": (1.6, 1.95)}[name])
    shape = pick(rng, ["padded"] * 4 + ["panel"] * 3 + ["slats", "rails", "iron", "none"])
    frame = {"padded": finishes.upholstery, "none": finishes.upholstery, "iron": finishes.metal}.get(
        shape, finishes.board
    )(rng)
    base_m, clear_m = rng.uniform(0.26, 0.4), 0.22 if shape == "iron" else pick(rng, [0.03, 0.06, 0.12, 0.18])
    top_m, rim_m = base_m + rng.uniform(0.16, 0.27), pick(rng, [0.0, 0.02, 0.04])
    footboard = shape not in ("padded", "none") and rng.random() < 0.55
    x_m, y_m = (0, length_m + rim_m), about(width_m + 2 * rim_m)
    parts = [pad(x_m, y_m, (clear_m, base_m), frame, 0.15), *legs(rng, x_m, y_m, clear_m + 0.02, 0.06, frame)]
    parts += _bedding(rng, length_m, width_m, base_m - 0.03, top_m, rng.uniform(0.15, top_m - 0.08))
    if shape != "none":
        head = finishes.tufted(rng, frame) if shape == "padded" and rng.random() < 0.6 else frame
        parts += _end(rng, shape, -0.04, width_m + rng.uniform(0.08, 0.2), top_m + rng.uniform(0.3, 0.8), head)
    if footboard:
        parts += _end(rng, shape, length_m + 0.08, width_m + 0.12, top_m + rng.uniform(-0.05, 0.25), frame)
    return parts
