"""What a bathroom is fitted with: a vanity, a shower and towels."""

from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.fittings.parts import BLACK, CHROME, WHITE, Parts, divide, folds, inset, oddments, pick
from panoomni.data.render.fittings.units import base_unit, basin, tap, unit_style
from panoomni.data.render.fittings.walls import mirror
from panoomni.data.render.mesh import Material, Mesh, panel
from panoomni.data.render.scene import Item, Scene


def vanity(scene: Scene, width_m: float) -> list[Item]:
    """A cabinet up to 0.56 m deep with one basin or two, and most often a mirror above it, up to 2.05 m."""
    rng, y, things, items, units = scene.rng, (-width_m / 2, width_m / 2), Parts(), [], []
    style, vessel, depth_m = unit_style(rng), rng.random() < 0.35, rng.uniform(0.47, 0.56)
    top_m, low_m = rng.uniform(0.8, 0.88) - 0.08 * vessel, pick(rng, 0.1, rng.uniform(0.25, 0.42))
    roundness, half_m = pick(rng, 0.25, 0.5, 1, 1), rng.uniform(0.2, 0.3)
    for span in divide(y, 2 if width_m > 1.25 and rng.random() < 0.7 else 1):
        parts, middle_m = Parts(), (span[0] + span[1]) / 2
        x, along = (0.1, depth_m - 0.06), inset(span, max((span[1] - span[0]) / 2 - half_m, 0.03))
        z = (top_m, top_m + 0.13) if vessel else (top_m - 0.13, top_m + 0.012)
        parts.meshes.append(basin(WHITE, x, along, z, roundness, vessel))
        tap(rng, parts, style.metal, (0.06, middle_m, top_m), 0.15 + 0.12 * vessel)
        hole = None if vessel else (inset(x, 0.005), inset(along, 0.005))
        units.append(base_unit(rng, style, (0, depth_m), span, low_m, top_m, hole).mesh())
        items.append(parts.item("sink"))
        for side in ((span[0], along[0] + 0.05), (along[1], span[1] + 0.03)):
            oddments(rng, things, 0.09, side, top_m, 12, books=0)
    items += [Item(Mesh.join(units), "cabinet", 0.0), *([things.item("prop")] if things else [])]
    if rng.random() < 0.88:
        items += mirror(rng, width_m * rng.uniform(0.65, 1), top_m + rng.uniform(0.22, 0.35), rng.uniform(1.8, 2.05))
    return items


def shower(scene: Scene, width_m: float) -> list[Item]:
    """A shower 0.85 m deep and 2.1 m high: a tray, tiles, a head, and glass or a curtain."""
    rng, y, parts, depth_m = scene.rng, (-width_m / 2, width_m / 2), Parts(), 0.85
    metal = pick(rng, CHROME, CHROME, BLACK, WHITE)
    parts.box(WHITE, (0, depth_m), y, (0, rng.uniform(0.03, 0.12)))
    tiles = textures.wall(rng, pick(rng, "tiles", "tiles", "mosaic"))
    parts.meshes.append(panel((0.008, y[0], 0), (0, width_m, 0), (0, 0, 2.1), tiles, (1.5, 1.5)))
    parts.rod(metal, [(0.05, 0, 1.05), (0.05, 0, 2.02), (0.12, 0, 2.08), (0.35, 0, 2.06)], 0.013)
    parts.turned(metal, (0.35, 0, 2.02), [(0, 0), (rng.uniform(0.05, 0.13), 0.005), (0.015, 0.04)])
    parts.rod(metal, [(0.06, -0.13, 1.05), (0.06, 0.13, 1.05)], 0.025)
    parts.rod(metal, [(0.06, 0.05, 1.05), (0.08, 0.09, 0.7), (0.08, 0.16, 0.8), (0.06, 0.13, 1.6)], 0.008)
    if rng.random() < 0.3:
        parts.rod(metal, [(0, y[0], 2), (0.8, y[0], 2), (0.8, y[1], 2), (0, y[1], 2)], 0.012)
        cloth = Material(textures.colour(rng, (0, 0.3), (0.6, 0.92)))
        parts.meshes.append(
            folds(rng, cloth, (0.76, 0.84), (y[0], rng.uniform(-0.2, 0.5) * width_m), (0.15, 1.98), 0.12)
        )
        return [parts.item("shower")]
    glass, rail_m = Material((0.55, 0.68, 0.65), gloss=1, clear=pick(rng, 0.9, 0.85, 0.5)), rng.uniform(0.008, 0.03)
    for side in divide(y, pick(rng, 1, 2)):
        parts.frame(metal, (depth_m - 0.03, depth_m), side, (0.03, 2), rail_m)
    parts.rod(metal, [(depth_m + 0.02, 0.07, 0.9), (depth_m + 0.02, 0.07, 1.25)], 0.011)
    parts.meshes.append(panel((depth_m - 0.015, y[0], 0.03), (0, width_m, 0), (0, 0, 1.97), glass))
    for y_m in inset(y, 0.012):
        parts.meshes.append(panel((0, y_m, 0.03), (depth_m - 0.02, 0, 0), (0, 0, 1.97), glass))
        parts.rod(metal, [(0.012, y_m, 0), (0.012, y_m, 2), (depth_m, y_m, 2)], rail_m / 2)
    return [parts.item("shower")]


def towels(rng: Generator, width_m: float) -> list[Item]:
    """Towels over a rail, 0.12 m deep and between 0.3 and 1.4 m up."""
    parts, y, z_m = Parts(), (-width_m / 2, width_m / 2), rng.uniform(1, 1.35)
    parts.rod(CHROME, [(0, y[0], z_m), (0.07, y[0], z_m), (0.07, y[1], z_m), (0, y[1], z_m)], 0.01)
    cloth = Material(pick(rng, textures.whitish(rng), textures.colour(rng, (0.1, 0.6), (0.3, 0.85))))
    for span in divide(y, max(round(width_m / 0.4), 1)):
        drop = (z_m - rng.uniform(0.35, 0.7), z_m + 0.015)
        parts.meshes.append(folds(rng, cloth, (0.08, 0.11), inset(span, rng.uniform(0.02, 0.06)), drop, 0.18))
    return [parts.item("prop")]
