"""The cupboards, worktops and basins that kitchens and bathrooms are fitted with."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.fittings.parts import (
    BLACK,
    BRASS,
    CHROME,
    STEEL,
    WHITE,
    Parts,
    Span,
    divide,
    inset,
    pick,
    shaded,
)
from panoomni.data.render.mesh import Material, Mesh, unit

_GLAZING = Material((0.12, 0.14, 0.14), gloss=1)


@dataclass(frozen=True)
class UnitStyle:
    """What the units of one kitchen share: materials, the relief of their fronts, their handles and their heights."""

    base: Material
    upper: Material
    worktop: Material
    splashback: Material
    metal: Material
    appliance: Material
    relief: str
    handle: str
    top_m: float
    slab_m: float
    upper_m: Span


def unit_style(rng: Generator) -> UnitStyle:
    """A random style. Give it to each run of an L- or U-shaped kitchen, and to its island."""
    gloss = pick(rng, 0, 0.2, 0.8)
    white, wood = Material(textures.whitish(rng), gloss=gloss), textures.wood(rng)
    grey, bright = (Material(textures.colour(rng, one, (0.18, 0.75)), gloss=gloss) for one in ((0, 0.12), (0.15, 0.7)))
    base, low_m = pick(rng, white, white, white, wood, wood, wood, grey, bright), rng.uniform(1.36, 1.52)
    return UnitStyle(
        base,
        pick(rng, base, base, base, white),
        pick(rng, textures.stone(rng), textures.stone(rng), textures.wood(rng)),
        textures.wall(rng, pick(rng, "tiles", "tiles", "tiles", "mosaic", "paint")),
        pick(rng, CHROME, CHROME, STEEL, BLACK, BRASS),
        pick(rng, STEEL, STEEL, WHITE, BLACK),
        pick(rng, "flat", "flat", "shaker", "raised"),
        pick(rng, "upright", "level", "knob", "upright", "level", "none"),
        rng.uniform(0.86, 0.93),
        rng.uniform(0.02, 0.05),
        (low_m, low_m + rng.uniform(0.6, 1.0)),
    )


def _handle(parts: Parts, style: UnitStyle, x_m: float, y_m: float, z_m: float, upright: bool) -> None:
    if style.handle == "knob":
        parts.turned(style.metal, (x_m, y_m, z_m), [(0.008, 0), (0.019, 0.022), (0, 0.03)], 0)
    elif style.handle != "none":
        across_m, up_m = (0.008, 0.08) if upright else (0.08, 0.008)
        parts.box(style.metal, (x_m, x_m + 0.028), (y_m - across_m, y_m + across_m), (z_m - up_m, z_m + up_m))


def cupboard(
    rng: Generator, parts: Parts, style: UnitStyle, depth_m: float, y: Span, z: Span, drawers: int = 0
) -> None:
    """A carcass with doors, under one drawer if `drawers` is 1; or with `drawers` drawers alone."""
    high = z[0] > 1.1
    paint, x_m = style.upper if high else style.base, depth_m - 0.02
    gap, groove, glazed = shaded(paint, 0.15), shaded(paint, 0.6), high and rng.random() < 0.15
    parts.box(paint, (0, x_m - 0.002), y, z)
    parts.box(gap, (x_m - 0.002, x_m), inset(y, 0.001), inset(z, 0.001))
    doors = divide(y, 1 + (y[1] - y[0] > 0.62))
    levels = divide(z, drawers if drawers > 1 else [3.5, 1] if drawers else [2, 1] if z[1] - z[0] > 1.5 else 1)
    for row, level in enumerate(levels):
        drawer = drawers > 1 or (drawers == 1 and row == 1)
        for column, side in enumerate([y] if drawers > 1 else doors):
            across, up = inset(side, 0.004), inset(level, 0.004)
            if glazed or (style.relief != "flat" and min(up[1] - up[0], across[1] - across[0]) > 0.2):
                parts.frame(paint, (x_m, depth_m), across, up, 0.055)
                parts.box(groove, (x_m, x_m + 0.004), across, up)
                out_m, bevel_m = (0.018, 0.025) if style.relief == "raised" else (0.007, 0)
                middle = inset(across, 0.066), inset(up, 0.066)
                parts.box(_GLAZING if glazed else paint, (x_m, x_m + out_m), *middle, bevel_m)
            else:
                parts.box(paint, (x_m, depth_m), across, up)
            upright = not drawer and style.handle != "level"
            y_m = (side[0] + 0.04 if column else side[1] - 0.04) if upright else (side[0] + side[1]) / 2
            reach_m = 0.12 if upright else 0.06
            z_m = level[0] + reach_m if level[0] > 1.1 else min(level[1] - reach_m, 1.1)
            _handle(parts, style, depth_m, y_m, z_m, upright)


def slab(parts: Parts, material: Material, x: Span, y: Span, z: Span, hole: tuple[Span, Span] | None = None) -> None:
    """A level slab, perhaps with a hole at these spans of x and y."""
    if hole is None:
        parts.box(material, x, y, z)
        return
    for across in ((x[0], hole[0][0]), (hole[0][1], x[1])):
        parts.box(material, across, y, z)
    for along in ((y[0], hole[1][0]), (hole[1][1], y[1])):
        parts.box(material, hole[0], along, z)


def basin(material: Material, x: Span, y: Span, z: Span, roundness: float, vessel: bool = False) -> Mesh:
    """A bowl that is square at a `roundness` near 0 and oval at 1: a `vessel` to stand, or one with a rim to sink."""
    turn = np.arange(24) * np.pi / 12
    circle = np.stack([np.cos(turn), np.sin(turn)], -1)
    outline = np.sign(circle) * np.abs(circle) ** roundness
    outside = [(0.9 - 0.4 * roundness) * outline, outline] if vessel else [circle / np.abs(circle).max(1)[:, None]] * 2
    rings = np.stack([*outside, *(scale * outline for scale in (0.9, 0.86 - 0.15 * roundness, 0.5, 0.1, 0))])
    levels = np.array([0 if vessel else 0.93, 1, 1, 0.35, 0.15, 0.12, 0.12])[:, None, None].repeat(24, 1)
    low, high = np.array([x, y, z]).T
    points = (low + (high - low) * np.concatenate([(rings + 1) / 2, levels], -1)).reshape(-1, 3)
    ring, step = np.indices((6, 24)).reshape(2, -1, 1, 1)
    up, round_ = np.array([[0, 0, 1], [0, 1, 1]]), np.array([[0, 1, 1], [0, 1, 0]])
    faces = ((ring + up) * 24 + (step + round_) % 24).reshape(-1, 3)
    mesh, paint = Mesh.flat(points[faces], material), np.repeat(np.array([0, 0, 1, 1, 1, 2], np.int32), 48)
    return Mesh(mesh.corners, unit(mesh.normals), mesh.uv, paint, [material, shaded(material, 0.8), BLACK])


def tap(rng: Generator, parts: Parts, metal: Material, at: tuple[float, float, float], height_m: float) -> None:
    """A tap that stands at `at`, with its spout toward +x."""
    x, y, z = at
    swan, square = ((0, 0), (0, 0.75), (0.04, 0.96), (0.1, 1), (0.15, 0.9), (0.17, 0.7)), ((0, 0), (0, 0.9), (0.16, 1))
    parts.rod(metal, [(x + out, y, z + up * height_m) for out, up in pick(rng, swan, square)], 0.014)
    for side_m in pick(rng, (0,), (-0.08, 0.08)):
        parts.turned(metal, (x, y + side_m, z), [(0.026, 0), (0.024, 0.06), (0, 0.07)])


def base_unit(
    rng: Generator,
    style: UnitStyle,
    x: Span,
    y: Span,
    low_m: float,
    top_m: float,
    hole: tuple[Span, Span] | None = None,
) -> Parts:
    """A cupboard from the wall to the second x, under its worktop. Under a `hole` it is hollow, to take a basin."""
    parts, under_m = Parts(), top_m - style.slab_m
    front = Parts() if hole else parts
    depth_m = 0.03 if hole else x[1] - 0.02
    cupboard(rng, front, style, depth_m, y, (low_m, under_m), pick(rng, 0, 1) if hole else pick(rng, 0, 1, 1, 2, 3, 4))
    if hole:
        parts.meshes.append(front.mesh().moved(shift_m=(x[1] - 0.05, 0, 0)))
        slab(parts, style.base, (0, x[1] - 0.05), y, (low_m, under_m), ((0.02, x[1] - 0.055), inset(y, 0.015)))
        parts.box(style.base, (0.01, x[1] - 0.06), inset(y, 0.01), (low_m, low_m + 0.02))
    if low_m < 0.2:
        parts.box(shaded(style.base, 0.5), (0, x[1] - 0.09), y, (0, low_m))
    slab(parts, style.worktop, x, y, (under_m, top_m), hole)
    return parts
