"""Doors with their architraves: flush, panelled, glazed, boarded and louvred; single, double, sliding and bifold."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.fittings.parts import BLACK, BRASS, CHROME, STEEL, Parts, divide, inset, pick, shaded
from panoomni.data.render.mesh import Material, Mesh, yaw_matrix
from panoomni.data.render.scene import Item

_FACE_M = 0.02  # from the middle of a leaf to its face
_EXIT_SIGN = Material((0.05, 0.6, 0.2), glow=1)


@dataclass(frozen=True)
class _Design:
    paint: Material
    metal: Material
    glass: Material
    style: str
    rows: tuple[float, ...]
    columns: int
    bevel_m: float


def _relief(parts: Parts, design: _Design, width_m: float, height_m: float) -> None:
    """One face of a leaf that runs from y = 0."""
    paint, y, z = design.paint, (0.005, width_m - 0.005), (0.012, height_m - 0.006)
    groove, face, stile_m = shaded(paint, 0.55), (0, _FACE_M), min(0.07, width_m / 8)
    if design.style in ("flush", "steel", "slot"):
        parts.box(paint, face, y, z)
        if design.style == "slot":
            slot = (0.55 * width_m, 0.75 * width_m), (0.45 * height_m, 0.85 * height_m)
            parts.box(design.glass, (0, _FACE_M + 0.002), *slot)
            parts.frame(groove, (0, _FACE_M + 0.006), *slot, 0.015)
        if design.style != "flush":  # a kick plate and a closer
            parts.box(STEEL, (0, _FACE_M + 0.002), inset(y, 0.02), (0.03, 0.24))
            parts.box(STEEL, (0, 0.07), (0.1 * width_m, 0.4 * width_m), (height_m - 0.1, height_m - 0.04))
        return
    parts.box(groove, (0, 0.005), y, z)
    if design.style in ("boards", "grooved"):
        for side in divide(y, 6 if design.style == "boards" else 1):
            for level in divide(z, 1 if design.style == "boards" else 5):
                parts.box(paint, face, inset(side, 0.004), inset(level, 0.005))
        return
    parts.frame(paint, face, y, z, stile_m)
    parts.box(paint, face, inset(y, stile_m), (z[0] + stile_m, 0.17))
    for row, level in enumerate(divide((0.17, z[1] - stile_m), design.rows)):
        glazed = design.style == "french" or (design.style == "glazed" and row == len(design.rows) - 1)
        for side in divide(inset(y, stile_m), design.columns if width_m > 0.6 and design.style != "louvred" else 1):
            rail_m = 0.014 if design.style == "french" else 0.6 * stile_m
            parts.frame(paint, face, side, level, rail_m)
            across, up = inset(side, rail_m + 0.014 * (not glazed)), inset(level, rail_m + 0.014 * (not glazed))
            if design.style == "louvred":
                for slat in divide(up, max(int((up[1] - up[0]) / 0.055), 1)):
                    parts.box(paint, (0, 0.017), across, inset(slat, 0.007), 0.008)
            else:
                parts.box(design.glass if glazed else paint, (0.005, 0.015), across, up, design.bevel_m * (not glazed))


def _handle(parts: Parts, metal: Material, kind: str, y_m: float, z_m: float) -> None:
    if kind == "knob":
        parts.turned(metal, (_FACE_M, y_m, z_m), [(0.033, 0), (0.012, 0.012), (0.03, 0.045), (0, 0.065)], 0)
    elif kind == "pull":
        parts.rod(metal, [(x, y_m, z_m + up) for x, up in ((0, -0.15), (0.06, -0.15), (0.06, 0.2), (0, 0.2))], 0.012)
    elif kind == "bar":
        parts.box(metal, (_FACE_M, 0.07), (0.08, y_m), (z_m - 0.03, z_m + 0.03))
    elif kind != "none":
        plate = (z_m - 0.15, z_m + 0.07) if kind == "plate" else (z_m - 0.027, z_m + 0.027)
        parts.box(metal, (_FACE_M, 0.028), (y_m - 0.025, y_m + 0.025), plate)
        parts.box(metal, (_FACE_M, 0.026), (y_m - 0.02, y_m + 0.02), (z_m - 0.11, z_m - 0.07))
        parts.rod(metal, [(_FACE_M, y_m, z_m), (0.065, y_m, z_m), (0.065, y_m - 0.13, z_m)], 0.012)


def _leaf(design: _Design, handle: str, width_m: float, height_m: float, both_faces: bool) -> Mesh:
    """A leaf about x = 0 with its hinges at y = 0."""
    _relief(parts := Parts(), design, width_m, height_m)
    _handle(parts, design.metal, handle, width_m - 0.07, min(1.02, height_m / 2))
    for z_m in (0.12 * height_m, 0.5 * height_m, 0.86 * height_m) if handle not in ("none", "pull") else ():
        parts.box(design.metal, (0, 0.03), (-0.008, 0.012), (z_m, z_m + 0.1))
    mesh = parts.mesh()
    return Mesh.join([mesh, mesh.moved(np.diag([-1, 1, 1]))]) if both_faces else mesh


def _design(rng: Generator) -> _Design:
    white, wood = Material(textures.whitish(rng), gloss=rng.uniform(0, 0.4)), textures.wood(rng)
    grey, bright = (Material(textures.colour(rng, one, (0.2, 0.75)), gloss=0.2) for one in ((0, 0.08), (0.15, 0.55)))
    style = pick(
        rng, *["panelled"] * 6, *["flush"] * 4, "glazed", "french", "louvred", "boards", "grooved", "steel", "slot"
    )
    rows = pick(rng, (1,), (2, 3), (2, 3), (3, 4, 1.5), (1, 1, 1), (1, 1, 1, 1, 1))
    frosted = Material((0.6, 0.68, 0.68), gloss=0.6, glow=rng.uniform(0, 0.8))
    daylit = Material(texture=textures.view(int(rng.integers(12))), glow=rng.uniform(1, 4))
    return _Design(
        pick(rng, grey, grey, STEEL, bright)
        if style == "steel"
        else pick(rng, *[white] * 5, *[wood] * 4, grey, bright),
        pick(rng, CHROME, STEEL, BRASS, BLACK),
        pick(rng, frosted, frosted, daylit, Material((0.03, 0.035, 0.04), mirror=0.2)),
        style,
        (1,) * pick(rng, 1, 4, 5) if style == "french" else rows,
        pick(rng, 1, 2),
        pick(rng, 0, 0.025),
    )


def door(rng: Generator, width_m: float, height_m: float, open_rad: float | None = 0.0) -> list[Item]:
    """A door for an opening of `width_m` by `height_m`, with an architrave up to 0.1 m wide round that.

    At an `open_rad` of 0 it is shut and needs no hole in the wall. It opens into the room at a positive angle and away
    from it at a negative one, and None leaves the frame empty. Above 1.25 m it has two leaves or more.
    """
    design, parts, half_m, trim_m = _design(rng), Parts(), width_m / 2, rng.uniform(0.05, 0.1)
    trim = pick(rng, design.paint, design.paint, Material(textures.whitish(rng)))
    edge, shut = shaded(trim, 0.7), open_rad == 0
    for paint, x, grow_m in ((trim, (0 if shut else -0.14, 0.032), 0), (edge, (0, 0.012), 0.01)):
        for side in (-1, 1):
            ends = sorted((side * (half_m - 0.002 + grow_m), side * (half_m + trim_m - 0.01 + grow_m)))
            parts.box(paint, x, (ends[0], ends[1]), (0, height_m))
        reach_m = half_m + trim_m - 0.01 + grow_m
        parts.box(paint, x, (-reach_m, reach_m), (height_m - 0.002 + grow_m, height_m + trim_m - 0.01 + grow_m))
    if shut:
        parts.box(shaded(trim, 0.08), (0, 0.007), (-half_m, half_m), (0, height_m))
    if design.style == "steel" and rng.random() < 0.4:
        parts.box(_EXIT_SIGN, (0, 0.05), (-0.15, 0.15), (height_m + 0.12, height_m + 0.25))
    if open_rad is not None:
        handle = pick(rng, "bar", "lever", "pull") if design.style == "steel" else pick(rng, "lever", "plate", "knob")
        count = 1 if width_m <= 1.25 else 2
        closet = (
            pick(rng, "", "sliding", "bifold") if shut and count == 2 and design.style not in ("steel", "slot") else ""
        )
        if closet:
            count = 4 if closet == "bifold" else max(round(width_m / 0.9), 2)
            handle = "knob" if closet == "bifold" else pick(rng, "none", "pull")
        leaf, first = _leaf(design, handle, width_m / count, height_m, not shut), pick(rng, 1, -1)
        plain = _leaf(design, "none", width_m / count, height_m, False) if closet == "bifold" else leaf
        for index in range(count):
            hand, step = first * (-1) ** index, index // 2
            x_m = 0.008 + 0.022 * (closet == "sliding") * ((index + step) % 2)
            turn = np.diag([1, hand, 1]) @ yaw_matrix(-open_rad)
            parts.meshes.append(
                (leaf if step else plain).moved(turn, (x_m, hand * (step * width_m / count - half_m), 0))
            )
    return [parts.item("door")]
