"""Fitted kitchens: a run of units along a wall, and an island."""

from numpy.random import Generator

from panoomni.data.render.fittings.parts import BLACK, STEEL, WHITE, Parts, Span, divide, inset, oddments, pick
from panoomni.data.render.fittings.units import UnitStyle, base_unit, basin, cupboard, tap, unit_style
from panoomni.data.render.mesh import Material, panel
from panoomni.data.render.scene import Item, Scene

_DEPTH_M, _PLINTH_M = 0.62, 0.1
_RING = Material((0.06, 0.06, 0.06))


def _oven(parts: Parts, paint: Material, x_m: float, y: Span, z: Span) -> None:
    """The front of an oven or a microwave."""
    parts.box(paint, (x_m - 0.03, x_m), y, z)
    parts.box(BLACK, (x_m, x_m + 0.004), inset(y, 0.05), (z[0] + 0.05, z[0] + 0.68 * (z[1] - z[0])))
    bar_m = z[0] + 0.75 * (z[1] - z[0])
    parts.rod(STEEL, [(x_m + 0.03, end_m, bar_m) for end_m in inset(y, 0.05)], 0.011)
    for y_m, _ in divide(y, 6)[1:]:
        parts.turned(BLACK if paint is not BLACK else STEEL, (x_m, y_m, z[1] - 0.045), [(0.018, 0), (0, 0.02)], 0)


def _cooker(rng: Generator, style: UnitStyle, y: Span, ceiling_m: float) -> list[Item]:
    """A hob above an oven or a cupboard, and most often a hood."""
    parts, top_m, items = Parts(), style.top_m, []
    if rng.random() < 0.3:
        items.append(base_unit(rng, style, (0, _DEPTH_M), y, _PLINTH_M, top_m).item("cabinet"))
    else:
        parts.box(style.appliance, (0, 0.57), inset(y, 0.004), (0, top_m - 0.03))
        parts.box(pick(rng, style.worktop, style.appliance), (0, _DEPTH_M), y, (top_m - 0.03, top_m))
        _oven(parts, style.appliance, 0.6, inset(y, 0.004), (0.2, top_m - 0.04))
    parts.box(pick(rng, BLACK, BLACK, style.appliance), (0.07, 0.57), inset(y, 0.02), (top_m, top_m + 0.008))
    for x_m in (0.2, 0.44):
        for y_m in inset(y, 0.16):
            parts.turned(_RING, (x_m, y_m, top_m), [(0.09, 0.008), (0.08, 0.025), (0, 0.026)])
    if rng.random() < 0.4:
        parts.turned(pick(rng, STEEL, BLACK), (0.44, y[0] + 0.16, top_m), [(0.1, 0.02), (0.11, 0.14), (0, 0.17)])
    if rng.random() < 0.8 and ceiling_m > 2.1:
        parts.box(style.appliance, (0, 0.48), y, (1.56, 1.63))
        if rng.random() < 0.55 or style.upper_m[1] < 2.05:
            parts.box(style.appliance, (0, 0.27), inset(y, 0.18), (1.63, min(ceiling_m, 2.7)))
        else:
            cupboard(rng, above := Parts(), style, 0.34, y, (1.63, min(style.upper_m[1], ceiling_m)))
            items.append(above.item("cabinet"))
    return [*items, parts.item("appliance")]


def _sink(rng: Generator, style: UnitStyle, y: Span) -> list[Item]:
    """A unit with a hole in its worktop, and the basin and the tap."""
    parts, top_m, paint = Parts(), style.top_m, pick(rng, STEEL, STEEL, STEEL, STEEL, WHITE, _RING)
    x, along = (0.12, 0.54), inset(y, rng.uniform(0.05, 0.14))
    for bowl in divide(along, pick(rng, 1, 2) if along[1] - along[0] > 0.65 else 1):
        parts.meshes.append(basin(paint, x, bowl, (top_m - 0.18, top_m + 0.008), rng.uniform(0.15, 0.35)))
    tap(rng, parts, style.metal, (0.085, (y[0] + y[1]) / 2, top_m), rng.uniform(0.18, 0.36))
    unit = base_unit(rng, style, (0, _DEPTH_M), y, _PLINTH_M, top_m, (inset(x, 0.005), inset(along, 0.005)))
    return [unit.item("cabinet"), parts.item("sink")]


def _dishwasher(style: UnitStyle, y: Span) -> list[Item]:
    parts, under_m = Parts(), style.top_m - style.slab_m
    parts.box(_RING, (0, 0.55), y, (0, under_m))
    for level in ((_PLINTH_M, under_m - 0.13), (under_m - 0.12, under_m - 0.005)):
        parts.box(style.appliance, (0.55, 0.6), inset(y, 0.005), level)
    parts.box(BLACK, (0.6, 0.604), inset(y, 0.2), (under_m - 0.09, under_m - 0.05))
    parts.box(style.worktop, (0, _DEPTH_M), y, (under_m, style.top_m))
    return [parts.item("appliance")]


def _tall_unit(rng: Generator, style: UnitStyle, y: Span, top_m: float) -> list[Item]:
    cupboard(rng, parts := Parts(), style, 0.6, y, (_PLINTH_M, top_m))
    parts.box(style.base, (0, 0.53), y, (0, _PLINTH_M))
    if rng.random() < 0.45:
        _oven(parts, style.appliance, 0.632, inset(y, 0.01), (0.85, 1.45))
    return [parts.item("cabinet")]


def _plan(rng: Generator, width_m: float, sink: bool, cooker: bool) -> list[tuple[str, float]]:
    """What fills a run, in order, with widths."""
    plan: list[tuple[str, float]] = []
    wanted = (
        ("sink", max(min(rng.uniform(0.6, 1.1), width_m - 0.6 * cooker), 0.55), sink),
        ("cooker", pick(rng, 0.6, 0.6, 0.76), cooker),
        ("unit", rng.uniform(0.4, 0.9), True),
        ("dishwasher", 0.6, sink and rng.random() < 0.4),
        ("tall", 0.6, width_m > 2.4 and rng.random() < 0.35),
    )
    for name, size_m, present in wanted:
        if present and size_m <= width_m:
            plan.append((name, size_m))
            width_m -= size_m
    if width_m >= 0.4 or not plan:
        count = max(round(width_m / rng.uniform(0.55, 0.8)), 1)
        plan += [("unit", width_m / count)] * count
    return sorted(plan, key=lambda one: -1 if one[0] == "tall" else rng.random())


def kitchen_run(
    scene: Scene,
    width_m: float,
    ceiling_m: float,
    *,
    sink: bool = True,
    fridge: bool = True,
    cooker: bool = True,
    style: UnitStyle | None = None,
) -> list[Item]:
    """Base and wall units along `width_m` of a wall, 0.65 m deep, with a sink, a cooker and a fridge where they fit.

    The fridge, which may be deeper, and any tall unit stand at the -y end. Runs with one `style` match.
    """
    rng, y, items = scene.rng, (-width_m / 2, width_m / 2), []
    style = style or unit_style(rng)
    top_m, upper = style.top_m, (style.upper_m[0], min(style.upper_m[1], ceiling_m - 0.01))
    if fridge:
        prop = scene.draw("fridge")
        length_m, across_m, height_m = prop.mesh.size_m.tolist()
        if across_m + 0.65 < width_m and height_m < ceiling_m:
            mesh = prop.mesh.moved(shift_m=(length_m / 2 + 0.03, y[0] + across_m / 2 + 0.01, 0))
            items.append(Item(mesh, prop.kind, 0.0, prop.name))
            if 1.4 < height_m < upper[1] - 0.3 and rng.random() < 0.6:
                cupboard(rng, parts := Parts(), style, 0.58, (y[0], y[0] + across_m), (height_m + 0.04, upper[1]))
                items.append(parts.item("cabinet"))
            y = (y[0] + across_m + 0.03, y[1])
    plan, things = _plan(rng, y[1] - y[0], sink, cooker), Parts()
    above, mess = pick(rng, *["units"] * 6, "shelves", "bare"), rng.uniform(0.5, 5)
    for (name, _), span in zip(plan, divide(y, [size_m for _, size_m in plan]), strict=True):
        if name == "tall":
            items += _tall_unit(rng, style, span, min(max(upper[1], 2), ceiling_m))
            continue
        if name == "cooker":
            items += _cooker(rng, style, span, ceiling_m)
            continue
        if name == "sink":
            items += _sink(rng, style, span)
        elif name == "dishwasher":
            items += _dishwasher(style, span)
        else:
            items.append(base_unit(rng, style, (0, _DEPTH_M), span, _PLINTH_M, top_m).item("cabinet"))
        if name != "sink" and span[1] - span[0] > 0.55 and rng.random() < 0.15:
            microwave, side = Parts(), (span[0] + 0.03, span[0] + 0.52)
            microwave.box(style.appliance, (0.04, 0.37), side, (top_m, top_m + 0.29))
            _oven(microwave, style.appliance, 0.4, side, (top_m, top_m + 0.29))
            items.append(microwave.item("appliance"))
        elif name != "sink":
            oddments(rng, things, rng.uniform(0.12, 0.3), span, top_m, mess)
        if upper[1] - upper[0] > 0.3 and above == "units" and rng.random() < (0.6 if name == "sink" else 0.93):
            cupboard(rng, parts := Parts(), style, 0.34, span, upper)
            items.append(parts.item("cabinet"))
        elif above == "shelves" and ceiling_m > 2.2:
            shelves = Parts()
            for z_m in (upper[0], upper[0] + 0.35):
                shelves.box(style.worktop, (0, 0.25), span, (z_m, z_m + 0.03))
                oddments(rng, shelves, 0.13, span, z_m + 0.03, 9)
            items.append(shelves.item("shelves"))
    rise_m = min(upper[0], ceiling_m) - top_m
    back = panel((0.008, y[0], top_m), (0, y[1] - y[0], 0), (0, 0, rise_m), style.splashback, (1.5, 1.5))
    return [*items, Item(back, "wall"), *([things.item("prop")] if things else [])]


def island(scene: Scene, width_m: float, style: UnitStyle | None = None) -> list[Item]:
    """A kitchen island about the origin: one cabinet, `width_m` along y and up to 1 m along x, with doors at +x."""
    rng, y, things, parts = scene.rng, (-width_m / 2, width_m / 2), Parts(), Parts()
    style, x = style or unit_style(rng), (-pick(rng, 0.02, 0.25), rng.uniform(0.6, 0.72))
    for span in divide(y, max(round(width_m / 0.65), 1)):
        parts.meshes.append(base_unit(rng, style, x, span, _PLINTH_M, style.top_m).mesh())
    oddments(rng, things, 0.3, y, style.top_m, 1.5)
    shift_m = (-(x[0] + x[1]) / 2, 0, 0)
    props = [Item(things.mesh().moved(shift_m=shift_m), "prop")] if things else []
    return [Item(parts.mesh().moved(shift_m=shift_m), "cabinet", 0.0), *props]
