"""Furniture with doors, drawers and shelves."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from panoomni.data.render.furniture import finishes
from panoomni.data.render.furniture.finishes import DARK, pick
from panoomni.data.render.furniture.parts import Span, about, ball, box, legs, style, things
from panoomni.data.render.mesh import Array, Material, Mesh, panel

# A column's cells from the bottom up: "drawer", "door", "glass", "sliding", "mirror" or "open", and a relative height.
Column = Sequence[tuple[str, float]]


class Joinery:
    """The wood, the fronts and the handles that the whole of one piece shares."""

    def __init__(self, rng: Generator, body: Material | None = None) -> None:
        self.rng, self.body, self.metal = rng, body or finishes.board(rng), finishes.metal(rng)
        self.front = finishes.board(rng) if body is None and rng.random() < 0.15 else self.body
        self.top = finishes.wood(rng) if body is None and rng.random() < 0.15 else self.body
        self.framed, self.gap_m = body is None and rng.random() < 0.45, rng.uniform(0.004, 0.008)
        self.handle = pick(rng, ["knob", "knob", "bar"] if self.framed else ["bar", "bar", "bar", "knob", "groove"])
        self.handle_m, self.books = rng.uniform(0.1, 0.25), rng.uniform(0.1, 0.6)
        self.shadow = Material(rng.uniform(0.15, 0.4) * self.front.mean_colour)
        self.moulding = Material(rng.uniform(0.45, 0.7) * self.front.mean_colour)
        self.paints = [Material(finishes.home_colour(rng)) for _ in range(7)]

    def _pull(self, x_m: float, y_m: float, z_m: float, upright: bool, length_m: float) -> Mesh:
        if self.handle == "knob":
            return ball(0.018, (x_m + 0.018, y_m, z_m), self.metal, 6)
        across_m, up_m = (0.016, length_m) if upright else (length_m, 0.016)
        proud_m, material = (0.006, self.shadow) if self.handle == "groove" else (0.028, self.metal)
        return box((x_m + proud_m / 2, x_m + proud_m), about(across_m, y_m), about(up_m, z_m), material)

    def cell(self, name: str, depth_m: float, y_m: Span, z_m: Span, hinge: int) -> list[Mesh]:
        """One cell of a column, with its front at `depth_m`. A door's handle is on the side of `hinge`, 0 or 1."""
        (left, right), (low, high) = ((start + self.gap_m, end - self.gap_m) for start, end in (y_m, z_m))
        parts, middle_m, face = [], (left + right) / 2, (depth_m, depth_m + 0.018)
        if name in ("open", "glass"):
            for floor, ceiling in pairwise(np.linspace(*z_m, max(round((high - low) / 0.34), 1) + 1).tolist()):
                parts.append(box((0, depth_m - 0.005), y_m, about(0.02, floor), self.body))
                inside = (max(0, depth_m - 0.3), depth_m), (left + 0.01, right - 0.01), (floor + 0.01, ceiling)
                parts += things(self.rng, *inside, self.paints, self.books)
            if name == "open":
                return parts
            parts.append(panel((depth_m + 0.01, left, low), (0, right - left, 0), (0, 0, high - low), finishes.GLASS))
        else:
            front = finishes.MIRROR if name == "mirror" else self.front
            # Gaps are painted almost flush, as deep ones are too thin to show and blotch the shadows.
            parts += [
                box((depth_m, depth_m + 0.017), y_m, z_m, self.shadow),
                box(face, (left, right), (low, high), front),
            ]
        sliding = name in ("sliding", "mirror")
        if self.framed or sliding or name == "glass":
            rim_m, rim = (0.02, self.metal) if sliding else (min(0.06, (high - low) / 7), self.front)
            proud, rails_m = (depth_m, depth_m + 0.021), [low + rim_m / 2, high - rim_m / 2]
            rails_m += [low + 0.38 * (high - low)] * (high - low > 1.1 and name != "mirror")
            if not sliding and name != "glass":
                for bottom, top in pairwise(sorted(rails_m)):
                    for inset_m, material in [(0, self.moulding), (0.014, self.front)]:
                        across = (left + rim_m + inset_m, right - rim_m - inset_m)
                        up = (bottom + rim_m / 2 + inset_m, top - rim_m / 2 - inset_m)
                        parts.append(box((depth_m, depth_m + 0.019 + inset_m / 14), across, up, material))
            parts += [box(proud, (left + rim_m, right - rim_m), about(rim_m, z), rim) for z in rails_m]
            parts += [box(proud, about(rim_m, y), (low, high), rim) for y in about(right - left - rim_m, middle_m)]
        if name == "drawer":
            places_m = about((right - left) * 0.55, middle_m) if right - left > 0.65 else [middle_m]
            z = high - 0.01 if self.handle == "groove" else max((low + high) / 2, high - 0.11)
            parts += [self._pull(face[1], y, z, False, min(self.handle_m, 0.5 * (right - left))) for y in places_m]
        elif not sliding:
            z, length_m = (
                float(np.clip(1.05, low + 0.3 * (high - low), low + 0.72 * (high - low))),
                self.handle_m * (high - low) ** 0.5,
            )
            parts.append(self._pull(face[1] + 0.006, (left + 0.04, right - 0.04)[hinge], z, True, length_m))
        return parts

    def case(self, depth_m: float, y_m: Span, z_m: Span, columns: Sequence[Column]) -> list[Mesh]:
        """A carcass with its back at x = 0, filled with equally wide columns."""
        edges_m, x_m = np.linspace(y_m[0] + 0.018, y_m[1] - 0.018, len(columns) + 1).tolist(), (0, depth_m + 0.016)
        parts = [box((0, 0.012), about(edges_m[-1] - edges_m[0], sum(y_m) / 2), z_m, self.body)]
        parts += [box(x_m, (y, y + 0.02), z_m, self.body) for y in (y_m[0], y_m[1] - 0.02)]
        parts += [box((0, depth_m - 0.002), about(0.02, y), z_m, self.body) for y in edges_m[1:-1]]
        parts += [box(x_m, (edges_m[0], edges_m[-1]), (z, z + 0.02), self.body) for z in (z_m[0], z_m[1] - 0.02)]
        for index, column in enumerate(columns):
            shares = np.cumsum([0, *(height for _, height in column)])
            levels_m = (z_m[0] + 0.02 + shares / shares[-1] * (z_m[1] - z_m[0] - 0.04)).tolist()
            for (name, _), span_m in zip(column, pairwise(levels_m), strict=True):
                parts += self.cell(name, depth_m, (edges_m[index], edges_m[index + 1]), span_m, 1 - index % 2)
        return parts

    def piece(self, size_m: Sequence[float] | Array, columns: Sequence[Column], leg_m: float = 0.0) -> list[Mesh]:
        """A carcass of this depth, width and height with a top, on legs of this height or else on a plinth."""
        depth_m, width_m, height_m = size_m
        lip_m = 0.025 if self.framed else 0.002
        parts = self.case(depth_m, about(width_m), (leg_m or 0.06, height_m - 0.022), columns)
        parts.append(
            box((0, depth_m + 0.02 + lip_m), about(width_m + 2 * lip_m), (height_m - 0.024, height_m), self.top)
        )
        if not leg_m:
            return [*parts, box((0, depth_m - 0.02 + 2 * lip_m), about(width_m + lip_m), (0, 0.06), self.body)]
        feet = pick(self.rng, [self.body, self.body, self.top, self.metal])
        return parts + legs(self.rng, (0.01, depth_m), about(width_m - 0.01), leg_m, 0.045, feet)


def drawers(count: int) -> Column:
    """A column of equal drawers."""
    return [("drawer", 1.0)] * count


def dresser(rng: Generator, like: str) -> list[Mesh]:
    """A chest of drawers."""
    wide = style(rng, like, {"wide": 1, "tall": 1.2}) == "wide"
    size_m = rng.uniform([0.4, 1.1, 0.72], [0.5, 1.7, 0.98]) if wide else rng.uniform([0.38, 0.55, 0.75], [0.5, 1, 1.3])
    leg_m = pick(rng, [0, 0, 0.08, 0.16])
    column = drawers(round((size_m[2] - leg_m) / rng.uniform(0.2, 0.27)))
    return Joinery(rng).piece(size_m, [column] * (pick(rng, [2, 2, 3]) if wide else 1), leg_m)


def nightstand(rng: Generator, like: str) -> list[Mesh]:
    """A bedside cabinet."""
    size_m, leg_m = rng.uniform([0.32, 0.36, 0.45], [0.43, 0.58, 0.68]), pick(rng, [0, 0, 0.07, 0.16, 0.28])
    columns = [drawers(2), drawers(2), drawers(3), [("open", 1.8), ("drawer", 1)], [("door", 2.5), ("drawer", 1)]]
    return Joinery(rng).piece(size_m, [drawers(1) if size_m[2] - leg_m < 0.33 else pick(rng, columns)], leg_m)


def cabinet(rng: Generator, like: str) -> list[Mesh]:
    """A wardrobe, sideboard, TV unit, display cabinet, cupboard, row of lockers or filing cabinet."""
    weights = {
        "wardrobe": 3, "wardrobe sliding": 1.2, "sideboard low": 2, "television tv low": 1.6, "glass display": 1.2,
        "cupboard": 1, "office locker": 0.4, "office filing": 0.7,
    }  # fmt: skip
    name = style(rng, like, weights)
    steel = Material(pick(rng, [np.full(3, rng.uniform(0.2, 0.7)), finishes.home_colour(rng)]), gloss=0.3)
    joinery, count, leg_m = Joinery(rng, steel if "office" in name else None), int(rng.integers(2, 5)), 0.0
    door: Column = [("door", 1)]
    columns: list[Column]
    if name == "wardrobe":
        size_m = rng.uniform([0.52, 0.4 * count, 1.8], [0.62, 0.52 * count, 2.25])
        other = pick(rng, [door, [*drawers(2), ("door", 7)], [*drawers(1), ("door", 7)], [("door", 4), ("door", 1)]])
        columns = [other if 0 < index < count - 1 or count % 2 == 0 else door for index in range(count)]
    elif "sliding" in name:
        count = min(count, 3)
        size_m = rng.uniform([0.58, 0.7 * count, 2], [0.66, 0.9 * count, 2.3])
        columns = [[("mirror" if index == 1 and rng.random() < 0.5 else "sliding", 1)] for index in range(count)]
    elif "low" in name:
        low, leg_m = "tv" in name, pick(rng, [0, 0.06, 0.12, 0.18])
        size_m = rng.uniform([0.36, 0.42 * count, 0.42 if low else 0.7], [0.46, 0.52 * count, 0.6 if low else 0.95])
        outer = pick(
            rng, [door, drawers(1), [("drawer", 1), ("open", 1)]] if low else [door, [("door", 3), ("drawer", 1)]]
        )
        inner = pick(rng, [outer, [("open", 1), ("open", 1)]] if low else [outer, drawers(3)])
        columns = [inner if 0 < index < count - 1 else outer for index in range(count)]
    elif "glass" in name:
        size_m = rng.uniform([0.34, 0.38 * (count - 1), 1.5], [0.45, 0.5 * (count - 1), 2.1])
        columns = [
            pick(rng, [[("glass", 1)], [("door", 3), ("drawer", 0.8), ("glass", 6)], [*drawers(3), ("glass", 6)]])
        ] * (count - 1)
    elif "filing" in name:
        size_m, columns = (
            np.array([rng.uniform(0.5, 0.62), pick(rng, [0.42, 0.47, 0.8]), 0.33 * count]),
            [drawers(count)],
        )
    elif "locker" in name:
        size_m, columns = np.array([0.48, 0.33 * count, 1.8]), [[*door] * rng.integers(1, 4)] * count
    else:
        size_m, leg_m = rng.uniform([0.35, 0.7, 0.8], [0.5, 1.1, 1.9]), pick(rng, [0, 0.1])
        columns = [pick(rng, [door, [("door", 4), ("drawer", 1)], [("door", 2), ("open", 1)]])] * 2
    return joinery.piece(size_m, columns, leg_m)


def shelves(rng: Generator, like: str) -> list[Mesh]:
    """A bookcase, a grid of cubes or an open rack, with books and other things."""
    name, joinery = style(rng, like, {"bookcase": 3, "cubes": 1, "rack": 1.3}), Joinery(rng)
    joinery.books, rows, count = rng.uniform(0.25, 0.95), pick(rng, [2, 3, 4, 5, 5, 6]), pick(rng, [1, 1, 2])
    depth_m, width_m, height_m = rng.uniform(0.26, 0.38), rng.uniform(0.6, 0.9) * count, 0.34 * rows + 0.1
    if name == "cubes":
        count = int(rng.integers(2, 5))
        return joinery.piece((0.38, 0.36 * count, 0.36 * min(rows, 4) + 0.1), [[("open", 1)]] * count)
    if name == "bookcase":
        return joinery.piece((depth_m, width_m, height_m), [[("open", 1)]] * count)
    posts, x_m, y_m = pick(rng, [joinery.metal, joinery.body, DARK]), (0, depth_m), about(width_m)
    parts = [box(about(0.03, x), about(0.03, y), (0, height_m), posts) for x in x_m for y in y_m]
    parts.append(box(x_m, y_m, about(0.025, height_m - 0.02), joinery.body))
    return parts + joinery.cell("open", depth_m, y_m, (0.1, height_m - 0.03), 0)
