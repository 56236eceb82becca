"""Windows with a view, blinds and curtains."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.fittings.parts import BLACK, STEEL, Parts, divide, folds, inset, pick, shaded
from panoomni.data.render.mesh import Material, panel
from panoomni.data.render.scene import Item

_NIGHT = 0.1


def window(rng: Generator, width_m: float, low_m: float, high_m: float, daylight: float) -> list[Item]:
    """A window that needs no hole in the wall. `daylight` is about 1 by day, and under 0.1 at night. It casts none."""
    parts, y, z = Parts(), (-width_m / 2, width_m / 2), (low_m, high_m)
    white = Material(textures.whitish(rng), glow=0.15 * daylight)
    paint = pick(rng, white, white, white, white, textures.wood(rng), Material((0.03, 0.03, 0.035)))
    view = Material(texture=textures.view(int(rng.integers(12))), glow=daylight * pick(rng, 2, 3, 5, 8, 25))
    if daylight < _NIGHT:
        view = replace(view, colour=(0.02, 0.025, 0.05), mirror=0.12)
    pane = panel((0.012, y[0], low_m), (0, width_m, 0), (0, 0, high_m - low_m), view)
    stretch = np.array([width_m / (high_m - low_m) * 0.7, 0.98], np.float32)
    parts.meshes.append(replace(pane, uv=pane.uv * stretch + np.array([rng.random(), 0.01], np.float32)))
    parts.frame(paint, (0, 0.045), y, z, rng.uniform(0.03, 0.07))
    bars, rows = pick(rng, (1, 1), (1, 1), (1, 1), (2, 2), (2, 3)), pick(rng, [1], [1], [1, 1], [3, 1])
    for side in divide(inset(y, 0.03), max(round(width_m / rng.uniform(0.55, 1.2)), 1)):
        for level in divide(inset(z, 0.03), rows):
            parts.frame(paint, (0, 0.035), side, level, 0.035)
            for y_m, _ in divide(side, bars[0])[1:]:
                parts.box(paint, (0, 0.025), (y_m - 0.012, y_m + 0.012), level)
            for z_m, _ in divide(level, bars[1])[1:]:
                parts.box(paint, (0, 0.026), side, (z_m - 0.012, z_m + 0.012))
        parts.box(STEEL, (0.035, 0.06), (side[1] - 0.03, side[1] - 0.01), inset(z, (high_m - low_m) / 2 - 0.06))
    if low_m > 0.3:
        parts.box(paint, (0, rng.uniform(0.06, 0.14)), y, (low_m - 0.035, low_m))
    blind, drop = (
        pick(rng, "", "", "", "", "roller", "slats", "upright"),
        (high_m - rng.uniform(0.2, 1) * (high_m - low_m), high_m),
    )
    cloth = Material(textures.colour(rng, (0, 0.2), (0.6, 0.92), (0.05, 0.15)), glow=daylight * rng.uniform(0.2, 1))
    if blind:
        parts.box(shaded(white, 0.9), (0.045, 0.09), y, (high_m - 0.05, high_m))
    if blind == "roller":
        parts.box(cloth, (0.062, 0.066), inset(y, 0.02), drop)
    elif blind == "slats":
        for slat in divide(drop, max(int((drop[1] - drop[0]) / 0.06), 1)):
            parts.box(cloth, (0.06, 0.075), inset(y, 0.02), inset(slat, 0.011))
    elif blind == "upright":
        for slat in divide(y, max(int(width_m / 0.12), 1)):
            parts.box(cloth, (0.06, 0.075), inset(slat, 0.016), z)
    return [parts.item("window")]


def curtains(rng: Generator, width_m: float, low_m: float, high_m: float) -> list[Item]:
    """Two curtains on a pole, up to 0.25 m from the wall: open, tied back or drawn, at times with nets between."""
    parts, half_m, z = Parts(), width_m / 2, (low_m, high_m - 0.02)
    neutral, strong = (
        textures.colour(rng, (0, 0.3), (0.4, 0.9), (0.04, 0.14)),
        textures.colour(rng, (0.2, 0.7), (0.2, 0.7)),
    )
    cloth = Material(pick(rng, neutral, neutral, strong), glow=pick(rng, 0, 0, 0.2))
    cloth = replace(textures.wall(rng, "wallpaper"), glow=cloth.glow) if rng.random() < 0.15 else cloth
    parts.rod(pick(rng, BLACK, STEEL), [(0.18, -half_m, high_m - 0.015), (0.18, half_m, high_m - 0.015)], 0.014)
    drawn, pitch_m = rng.random() < 0.2, rng.uniform(0.09, 0.17)
    waist = 0 if drawn else pick(rng, 0, 0, 0.55)
    for side in (-1, 1):
        reach_m = half_m * (rng.uniform(0.9, 1) if drawn else rng.uniform(0.22, 0.55))
        parts.meshes.append(
            folds(rng, cloth, (0.16, 0.25), (side * half_m, side * (half_m - reach_m)), z, pitch_m, waist)
        )
    if not drawn and rng.random() < 0.3:
        net = Material((0.85, 0.85, 0.82), glow=0.5, clear=rng.uniform(0.2, 0.5))
        parts.meshes.append(folds(rng, net, (0.145, 0.175), (-half_m, half_m), z, pitch_m))
    return [parts.item("curtain")]
