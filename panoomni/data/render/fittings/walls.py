"""Things against a wall that are no furniture: mirrors, radiators, shelves and stairs."""

import numpy as np
from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.fittings.parts import BLACK, BRASS, STEEL, WHITE, Parts, divide, inset, oddments, pick, shaded
from panoomni.data.render.mesh import Material, Mesh, panel
from panoomni.data.render.scene import Item, Scene


def mirror(rng: Generator, width_m: float, low_m: float, high_m: float) -> list[Item]:
    """A mirror within these bounds, square or round, with a frame or without."""
    parts, y, z = Parts(), (-width_m / 2, width_m / 2), (low_m, high_m)
    glass = Material((0.02, 0.03, 0.03), mirror=rng.uniform(0.78, 0.95))
    paint, rail_m = pick(rng, BLACK, BRASS, STEEL, WHITE, textures.wood(rng)), pick(rng, 0.006, 0.02, 0.04, 0.07)
    if 0.6 < width_m / (high_m - low_m) < 1.5 and rng.random() < 0.3:
        turn, radius_m = np.arange(33) * np.pi / 16, min(width_m, high_m - low_m) / 2 - rail_m / 3
        centre = np.array([0.025, 0, (low_m + high_m) / 2])
        rim = centre + radius_m * np.stack([0 * turn, np.cos(turn), np.sin(turn)], -1)
        parts.meshes.append(Mesh.flat(np.stack([np.tile(centre, (32, 1)), rim[:-1], rim[1:]], 1), glass))
        parts.rod(paint, rim.tolist(), rail_m / 3)
    else:
        parts.meshes.append(panel((0.02, y[0], low_m), (0, width_m, 0), (0, 0, high_m - low_m), glass))
        parts.frame(paint, (0, 0.021 + rail_m / 4), y, z, rail_m)
    return [parts.item("mirror")]


def radiator(rng: Generator, width_m: float) -> list[Item]:
    """A panel or column radiator with its pipes, 0.13 m deep and up to 0.75 m high."""
    parts, y, z = Parts(), (-width_m / 2, width_m / 2 - 0.06), (rng.uniform(0.1, 0.18), rng.uniform(0.55, 0.75))
    paint = Material(textures.whitish(rng) * pick(rng, 1, 1, 1, 1, 0.1), gloss=0.3)
    columns = rng.random() < 0.4
    parts.box(shaded(paint, 0.2 if columns else 0.65), (0.03, 0.09), inset(y, 0.005), inset(z, 0.005))
    for rib in divide(y, max(round(width_m / (0.07 if columns else 0.05)), 1)):
        parts.box(paint, (0.04, 0.13) if columns else (0.09, 0.105), inset(rib, 0.008), z, 0.007)
    if not columns:
        parts.frame(paint, (0.03, 0.107), y, z, 0.025)
    parts.rod(paint, [(0.07, y[1] + 0.03, 0), (0.07, y[1] + 0.03, z[1] - 0.06), (0.07, y[1], z[1] - 0.06)], 0.01)
    parts.turned(WHITE, (0.07, y[1] + 0.03, z[1] - 0.06), [(0.022, 0), (0.022, 0.05), (0, 0.06)], 0)
    return [parts.item("radiator")]


def wall_shelves(scene: Scene, width_m: float) -> list[Item]:
    """One to three boards with books and ornaments, up to 0.28 m deep and between 1 and 2.2 m up."""
    rng, parts, y = scene.rng, Parts(), (-width_m / 2, width_m / 2)
    paint, depth_m = pick(rng, WHITE, textures.wood(rng), textures.wood(rng), BLACK), rng.uniform(0.2, 0.28)
    low_m, bracket, books = rng.uniform(1.12, 1.25), pick(rng, None, BLACK, WHITE), pick(rng, 0.1, 0.5, 0.9)
    for row in range(rng.integers(1, 4)):
        z_m = low_m + 0.34 * row
        parts.box(paint, (0, depth_m), y, (z_m - 0.03, z_m))
        oddments(rng, parts, depth_m / 2, y, z_m, 5 + 30 * books, books)
        for y_m in inset(y, width_m / 6):
            if bracket:
                parts.rod(bracket, [(0, y_m, z_m - 0.12), (depth_m - 0.04, y_m, z_m - 0.03)], 0.009)
    return [parts.item("shelves")]


def stairs(rng: Generator, width_m: float, height_m: float) -> list[Item]:
    """A flight 0.9 m deep that rises by `height_m` over `width_m` toward +y. Its banister is 0.9 m higher."""
    parts, count, closed = Parts(), max(round(height_m / 0.185), 2), rng.random() < 0.7
    white, wood = Material(textures.whitish(rng)), textures.wood(rng)
    tread, rail = pick(rng, wood, wood, textures.stone(rng)), pick(rng, wood, white, BLACK, STEEL)
    post, rise_m = pick(rng, white, rail), height_m / count
    steps = divide((-width_m / 2, width_m / 2), count)
    for index, step in enumerate(steps):
        z_m = rise_m * (index + 1)
        parts.box(tread, (0, 0.9), (step[0] - 0.02 * bool(index), step[1]), (z_m - 0.04, z_m))
        if closed:
            parts.box(white, (0, 0.88), step, (0, z_m - 0.04))
        for share in (0.25, 0.75):
            y_m = step[0] + share * (step[1] - step[0])
            parts.box(post, (0.83, 0.855), (y_m - 0.012, y_m + 0.012), (z_m, z_m + 0.8 + rise_m * (share - 0.5)))
    first, last = (0.84, -width_m / 2 + 0.04, rise_m / 2), (0.84, width_m / 2 - 0.04, height_m + rise_m / 2)
    parts.rod(rail, [(x, y, z + 0.8) for x, y, z in (first, last)], 0.028)
    parts.box(rail, (0.8, 0.88), (-width_m / 2, 0.08 - width_m / 2), (0, 1.05))
    for x_m in () if closed else (0.1, 0.78):
        parts.rod(rail, [(x_m, first[1], 0.04), (x_m, last[1], height_m - 0.08)], 0.05)
    return [parts.item("stairs")]
