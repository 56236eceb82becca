"""Generated things that are none of the labelled classes: books, boxes, plants, screens, pictures and the like."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Material, Mesh, panel, yaw_matrix
from panoomni.data.render.scene import Item
from panoomni.data.render.solids import block, cushion, lathe, tube

BLACK, WHITE = Material((0.012, 0.012, 0.014), gloss=0.2), Material((0.8, 0.8, 0.78))
STEEL = Material((0.35, 0.35, 0.36), gloss=0.5)


def _prop(parts: Sequence[Mesh], kind: str = "prop") -> Prop:
    return Prop(Mesh.join(parts).standing(), kind, "")


def as_prop(item: Item) -> Prop:
    """A fitting as a prop that stands on its origin."""
    return _prop([item.mesh], item.kind)


def any_paint(rng: Generator, gloss: float = 0.0) -> Material:
    """A plain colour, which is as often a grey as not."""
    return Material(textures.colour(rng, (0.2, 0.8) if rng.random() < 0.5 else (0, 0.12), (0.15, 0.92)), gloss=gloss)


def _face(x_m: float, width_m: float, low_m: float, height_m: float, material: Material) -> Mesh:
    return panel((x_m, -width_m / 2, low_m), (0, width_m, 0), (0, 0, height_m), material)


def pile(rng: Generator) -> Prop:
    """Books or papers that lie on each other."""
    is_paper = rng.random() < 0.35
    thickness_m, books = 0.004 if is_paper else rng.uniform(0.015, 0.04), []
    for index in range(rng.integers(1, 6)):
        size_m = (*((0.21, 0.297) if is_paper else rng.uniform((0.14, 0.2), (0.2, 0.28))), thickness_m)
        book = block(size_m, (0, 0, index * thickness_m), WHITE if is_paper else any_paint(rng))
        books.append(book.moved(yaw_matrix(rng.normal(0, 0.2))))
    return _prop(books, "books")


def books(rng: Generator) -> Prop:
    """Books or binders that stand in a row."""
    widths_m, tall_m = rng.uniform(0.02, 0.05, rng.integers(3, 12)), rng.uniform(0.2, 0.28)
    sizes_m = [(0.16, width_m, tall_m * rng.uniform(0.8, 1)) for width_m in widths_m]
    places = zip(sizes_m, widths_m.cumsum() - widths_m / 2, strict=True)
    return _prop([block(size_m, (0, y_m, size_m[2] / 2), any_paint(rng)) for size_m, y_m in places], "books")


def vessel(rng: Generator) -> Prop:
    """A bottle, a jar, a cup, a bowl or a vase."""
    radius_m, height_m, widths = (
        (0.035, 0.26, (1, 1, 1, 0.4, 0.35)), (0.03, 0.16, (1, 1, 1, 1, 0.4)), (0.042, 0.1, (0.8, 0.9, 1, 1, 1)),
        (0.12, 0.08, (0.4, 0.7, 0.87, 0.96, 1)), (0.08, 0.28, rng.uniform(0.4, 1, 5)), (0.055, 0.17, (1, 1, 1, 1, 0.9)),
    )[rng.integers(6)]  # fmt: skip
    profile = np.stack([radius_m * np.array(widths), np.linspace(0, height_m, 5)], -1) * rng.uniform(0.8, 1.25)
    return _prop([lathe(profile, any_paint(rng, 0.4), sides=10)])


def packet(rng: Generator) -> Prop:
    """A small box with a band round it."""
    size_m = rng.uniform(0.04, 0.24, 3)
    band_m = size_m * (1.02, 1.02, rng.uniform(0.2, 0.6))
    return _prop([block(size_m, (0, 0, 0), any_paint(rng)), block(band_m, (0, 0, 0), any_paint(rng))], "box")


def boxes(rng: Generator) -> Prop:
    """Cardboard boxes with tape, or storage boxes, perhaps stacked."""
    size_m, z_m, parts = rng.uniform((0.3, 0.35, 0.2), (0.5, 0.65, 0.45)), 0.0, []
    card = Material(textures.colour(rng, (0.35, 0.5), (0.55, 0.75), (0.07, 0.1)))
    for _ in range(rng.integers(1, 4)):
        paint, centre_m = card if rng.random() < 0.75 else any_paint(rng), (0, 0, z_m + size_m[2] / 2)
        tape = block(size_m * (1.01, 0.1, 1.01), centre_m, Material(0.7 * paint.mean_colour, gloss=0.3))
        parts.append(Mesh.join([block(size_m, centre_m, paint), tape]).moved(yaw_matrix(rng.normal(0, 0.2))))
        z_m, size_m = z_m + size_m[2], size_m * rng.uniform(0.7, 1, 3)
    return _prop(parts, "box")


def bin_(rng: Generator) -> Prop:
    """A waste bin or a laundry basket."""
    radius_m = rng.uniform(0.11, 0.2)
    profile = [(rng.uniform(0.75, 1) * radius_m, 0), (radius_m, radius_m * rng.uniform(2.2, 3.4))]
    return _prop([lathe(profile, STEEL if rng.random() < 0.3 else any_paint(rng), squareness=rng.choice([0, 0.7]))])


def suitcase(rng: Generator) -> Prop:
    """An upright suitcase with its handle."""
    size_m = np.array([0.24, 0.4, 0.6]) * rng.uniform(0.8, 1.2)
    top_m = size_m[2] + rng.choice([0.05, 0.35])
    handle = tube([(-0.08, -0.08, 0.3), (-0.08, -0.08, top_m), (-0.08, 0.08, top_m), (-0.08, 0.08, 0.3)], 0.012, BLACK)
    return _prop([cushion(size_m, (0, 0, size_m[2] / 2), any_paint(rng, 0.2), 0.4), handle])


def pillow(rng: Generator) -> Prop:
    """A loose cushion that lies flat."""
    side_m = rng.uniform(0.3, 0.45)
    return _prop([cushion((side_m, side_m, 0.14), (0, 0, 0), any_paint(rng), 1, 0.7)], "pillow")


def laundry(rng: Generator) -> Prop:
    """Folded towels, or a heap of clothes."""
    mess, paint = rng.choice([0.03, 1.0]), WHITE if rng.random() < 0.4 else any_paint(rng)
    layers = [
        cushion((0.24, 0.34, 0.05), (*rng.normal(0, 0.05 * mess, 2), 0.04 * index), paint, 1, 0.5 * mess)
        for index in range(rng.integers(1, 4))
    ]
    return _prop([layer.moved(yaw_matrix(rng.normal(0, mess))) for layer in layers], "clothes")


def hanging_cloth(rng: Generator) -> Prop:
    """A towel on its rail, or coats on their hooks."""
    count, is_towel = rng.integers(1, 4), rng.random() < 0.5
    parts = [block((0.04, 0.36 * count + 0.1, 0.025), (0, 0.18 * (count - 1), 0), STEEL)]
    for index in range(count):
        size_m = (0.06, 0.32, rng.uniform(0.4, 0.7)) if is_towel else (0.15, 0.42, rng.uniform(0.7, 1))
        paint = WHITE if is_towel and rng.random() < 0.6 else any_paint(rng)
        parts.append(
            cushion(size_m, (size_m[0] / 2, 0.36 * index, 0.03 - size_m[2] / 2), paint, 1, 0.5 * (not is_towel))
        )
    return _prop(parts, "towel" if is_towel else "clothes")


def plant(rng: Generator, height_m: float = 0.0) -> Prop:
    """A plant in a pot. With no `height_m` it is small enough for a table."""
    height_m = height_m or rng.uniform(0.2, 0.55)
    pot_m, count = min(0.3 * height_m, 0.4), int(rng.integers(25, 160))
    pot = lathe([(0.4 * pot_m, 0), (0.55 * pot_m, pot_m), (0, 0.9 * pot_m)], any_paint(rng, 0.2), sides=10)
    turn, rise = rng.uniform(0, math.tau, count), rng.uniform(-0.5, 1.3, count)
    out = np.stack([np.cos(turn) * np.cos(rise), np.sin(turn) * np.cos(rise), np.sin(rise)], -1)
    leaf_m = min(1.6 * height_m / count**0.5, 0.4)
    across = np.cross(out, rng.normal((0, 0, 1), 0.3, (count, 3))) * leaf_m * rng.uniform(0.1, 0.35)
    roots = out * (1, 1, 0) * rng.uniform(0, 0.14 * height_m, (count, 1))
    roots[:, 2] = rng.uniform(1.3 * pot_m, max(height_m - 0.7 * leaf_m, 1.4 * pot_m), count)
    middles, tips = roots + out * leaf_m / 2, roots + (out - (0, 0, 0.2)) * leaf_m
    green = textures.colour(rng, (0.45, 0.85), (0.25, 0.55), (0.2, 0.36))
    halves = [
        Mesh.flat(np.stack([roots, middles + side * across, tips], 1), Material(green * (1 + 0.25 * side)))
        for side in (1, -1)
    ]
    stems = [tube([(0, 0, 0.8 * pot_m), root], 0.006 * height_m, Material(green / 2), 3) for root in roots[:5]]
    return _prop([pot, *halves, *stems])


def screen(rng: Generator, width_m: float, on_stand: bool) -> Prop:
    """A television or a monitor, which may be on."""
    height_m, low_m = 0.57 * width_m, rng.uniform(0.05, 0.14) * on_stand
    shown = Material((0.008, 0.008, 0.01), gloss=rng.uniform(0.3, 0.9))
    if rng.random() < 0.2:
        shown = Material(texture=textures.picture(rng).texture, glow=rng.uniform(0.3, 1.2))
    case = BLACK if rng.random() < 0.85 else STEEL
    parts = [
        block((0.04, width_m, height_m), (0, 0, low_m + height_m / 2), case),
        _face(0.022, width_m - 0.03, low_m + 0.015, height_m - 0.03, shown),
    ]
    if on_stand:
        parts.append(block((0.18, 0.4 * width_m, 0.015), (0, 0, 0.008), case))
        parts.append(block((0.03, 0.07, 0.25), (-0.03, 0, 0.125), case))
    return _prop(parts, "tv")


def keyboard(rng: Generator) -> Prop:
    """A keyboard and a mouse."""
    paint = BLACK if rng.random() < 0.7 else WHITE
    return _prop([block((0.14, 0.42, 0.02), (0, 0, 0), paint), block((0.1, 0.06, 0.03), (0, 0.3, 0.005), paint)])


def picture(rng: Generator, width_m: float, height_m: float) -> Prop:
    """A picture with some depth to it."""
    depth_m = rng.uniform(0.015, 0.04)
    canvas = _face(depth_m / 2 + 0.002, width_m, -height_m / 2, height_m, textures.picture(rng))
    return _prop([block((depth_m, width_m + 0.02, height_m + 0.02), (0, 0, 0), any_paint(rng)), canvas], "picture")


def board(rng: Generator) -> Prop:
    """A whiteboard, a blackboard or a pinboard, with sheets of paper on it."""
    width_m, height_m = rng.uniform(0.9, 2.6), rng.uniform(0.8, 1.2)
    colour = ((0.85, 0.85, 0.85), (0.85, 0.85, 0.85), (0.02, 0.05, 0.035), (0.4, 0.24, 0.1))[rng.integers(4)]
    parts = [
        block((0.02, width_m + 0.04, height_m + 0.04), (0, 0, height_m / 2), STEEL),
        _face(0.012, width_m, 0, height_m, Material(colour, gloss=0.15)),
    ]
    for index in range(rng.integers(0, 7)):
        sheet = _face(0.013 + 2e-4 * index, 0.21, rng.uniform(0, height_m - 0.3), 0.3, any_paint(rng))
        parts.append(sheet.moved(shift_m=(0, rng.uniform(-0.5, 0.5) * (width_m - 0.25), 0)))
    return _prop(parts, "whiteboard")


def plate(rng: Generator) -> Prop:
    """A row of switches or sockets."""
    count, inner = rng.choice([1, 1, 2, 3]), Material(np.full(3, rng.uniform(0.25, 0.7)))
    middles = [block((0.014, 0.04, 0.04), (0, 0.072 * (index - (count - 1) / 2), 0), inner) for index in range(count)]
    return _prop([block((0.01, 0.01 + 0.072 * count, 0.082), (0, 0, 0), WHITE), *middles])


def clock(rng: Generator) -> Prop:
    """A round wall clock."""
    radius_m = rng.uniform(0.12, 0.2)
    rim = lathe([(radius_m, 0), (radius_m, 0.03), (0.9 * radius_m, 0.03)], any_paint(rng))
    hands = [
        block((length_m, 0.012, 0.004), (length_m / 2, 0, 0.028), BLACK).moved(yaw_matrix(rng.uniform(0, math.tau)))
        for length_m in (0.5 * radius_m, 0.8 * radius_m)
    ]
    lying = Mesh.join([rim, lathe([(radius_m, 0.025), (0, 0.025)], WHITE), *hands])
    return _prop([lying.moved([[0, 0, 1], [0, 1, 0], [-1, 0, 0]])])


def fireplace(rng: Generator) -> Prop:
    """A fireplace with its mantelpiece."""
    depth_m, width_m, height_m = rng.uniform((0.18, 1.1, 1), (0.35, 1.6, 1.25))
    stone, side_m = textures.tiles(rng) if rng.random() < 0.4 else WHITE, rng.uniform(0.18, 0.32)
    parts = [
        block((0.02, width_m - 0.02, height_m), (0.01, 0, height_m / 2), Material((0.01, 0.01, 0.01))),
        block((depth_m, width_m, 0.3), (depth_m / 2, 0, height_m - 0.15), stone),
        block((depth_m + 0.05, width_m + 0.12, 0.05), (depth_m / 2 + 0.025, 0, height_m + 0.025), stone),
        block((depth_m + 0.25, width_m, 0.03), (depth_m / 2 + 0.125, 0, 0.015), any_paint(rng)),
    ]
    for hand in (1, -1):
        centre_m = (depth_m / 2, hand * (width_m - side_m) / 2, height_m / 2 - 0.15)
        parts.append(block((depth_m, side_m, height_m - 0.3), centre_m, stone))
        parts.append(tube([(0.1, -0.2, 0.1 + 0.04 * hand), (0.12, 0.2, 0.1)], 0.045, Material((0.1, 0.05, 0.02))))
    return _prop(parts)


Maker = Callable[[Generator], Prop]
