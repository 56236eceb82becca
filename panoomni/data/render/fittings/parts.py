"""Many boxes and rods made into one mesh in a single step, and the materials that fittings share."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import TypeVar

import numpy as np
from numpy.random import Generator

from panoomni.data.render import textures
from panoomni.data.render.mesh import Array, Material, Mesh, unit
from panoomni.data.render.scene import Item

Span = tuple[float, float]
Point = tuple[float, float, float]
_Choice = TypeVar("_Choice")

CHROME = Material((0.5, 0.5, 0.52), gloss=1)
STEEL = Material((0.36, 0.37, 0.38), gloss=0.8)
BLACK = Material((0.012, 0.012, 0.014), gloss=0.8)
BRASS = Material((0.5, 0.33, 0.1), gloss=0.8)
WHITE = Material((0.82, 0.82, 0.8), gloss=0.5)

_CUBE = np.indices((2, 2, 2)).reshape(3, 8).T
_QUADS = np.array([[0, 1, 3, 2], [4, 6, 7, 5], [0, 4, 5, 1], [2, 3, 7, 6], [0, 2, 6, 4], [1, 5, 7, 3]])
_FACES = _QUADS[:, [[0, 1, 2], [0, 2, 3]]].reshape(12, 3)
_UV_AXES = np.repeat([[2, 1], [2, 0], [1, 0]], 4, 0)  # so that wood grain is upright, or runs along the wall
_SIDES = 12
_ROD_END = np.tile([[0, 0, 1], [0, 1, 1]], (_SIDES, 1))
_ROD_TURN = (np.arange(_SIDES)[:, None, None] + [[0, 1, 1], [0, 1, 0]]).reshape(-1, 3) * 2 * np.pi / _SIDES


def pick(rng: Generator, *choices: _Choice) -> _Choice:
    """One of `choices`, each as likely as the next."""
    return choices[rng.integers(len(choices))]


def shaded(material: Material, shade: float) -> Material:
    """`material`, darker. It stands for the shadow in a gap that is too narrow for the tracer to find."""
    return replace(material, colour=np.multiply(material.colour, shade), gloss=0)


def inset(span: Span, margin_m: float) -> Span:
    """`span` less a margin at each end."""
    return span[0] + margin_m, span[1] - margin_m


def divide(span: Span, shares: int | Sequence[float]) -> list[Span]:
    """`span` in that many equal pieces, or in pieces of those proportions."""
    ends = np.cumsum([0, *([1] * shares if isinstance(shares, int) else shares)])
    return list(pairwise((span[0] + (span[1] - span[0]) * ends / ends[-1]).tolist()))


class Parts:
    """The pieces of one thing, in metres. Textures on boxes have a tile of 1 m."""

    def __init__(self) -> None:
        self.meshes: list[Mesh] = []
        self._boxes: list[tuple[float, ...]] = []
        self._rods: list[tuple[float, ...]] = []
        self._materials: dict[int, tuple[int, Material]] = {}

    def __bool__(self) -> bool:
        return bool(self._materials or self.meshes)

    def _paint(self, material: Material) -> int:
        return self._materials.setdefault(id(material), (len(self._materials), material))[0]

    def box(self, material: Material, x: Span, y: Span, z: Span, bevel_m: float = 0.0) -> None:
        """A box, whose face at the second x is smaller by `bevel_m` all round."""
        self._boxes.append((*x, *y, *z, bevel_m, self._paint(material)))

    def frame(self, material: Material, x: Span, y: Span, z: Span, rail_m: float) -> None:
        """Four bars inside the edges of a rectangle that faces +x."""
        for side in ((y[0], y[0] + rail_m), (y[1] - rail_m, y[1])):
            self.box(material, x, side, z)
        for level in ((z[0], z[0] + rail_m), (z[1] - rail_m, z[1])):
            self.box(material, x, inset(y, rail_m), level)

    def rod(self, material: Material, points: Sequence[Point], radius_m: float) -> None:
        """A round bar through `points`."""
        self._rods += [(*a, *b, radius_m, radius_m, self._paint(material)) for a, b in pairwise(points)]

    def turned(self, material: Material, at: Point, profile: Sequence[Span], axis: int = 2) -> None:
        """A round thing at `at`, from pairs of a radius and a distance along `axis`. No two distances are equal."""
        rings = [([one + along * (index == axis) for index, one in enumerate(at)], radius) for radius, along in profile]
        self._rods += [(*a, *b, first, second, self._paint(material)) for (a, first), (b, second) in pairwise(rings)]

    def _box_mesh(self) -> tuple[Array, ...]:
        rows = np.array(self._boxes, np.float32).reshape(-1, 8)
        points = rows[:, 2 * np.arange(3) + _CUBE]
        points[:, 4:, 1:] += rows[:, 6, None, None] * (1 - 2 * _CUBE[4:, 1:])
        corners = points[:, _FACES]
        uv = points[:, _FACES[:, :, None], _UV_AXES[:, None]]
        normals = unit(np.cross(corners[:, :, 1] - corners[:, :, 0], corners[:, :, 2] - corners[:, :, 0]))
        return corners, normals[:, :, None].repeat(3, 2), uv, rows[:, 7].repeat(12)

    def _rod_mesh(self) -> tuple[Array, ...]:
        rows = np.array(self._rods, np.float32).reshape(-1, 9)
        ends, radii = rows[:, :6].reshape(-1, 2, 3), rows[:, 6:8]
        along = ends[:, 1] - ends[:, 0]
        first = unit(np.cross(along, [0.31, 0.53, 0.79]))
        second = np.cross(unit(along), first)
        out = np.cos(_ROD_TURN)[..., None] * first[:, None, None] + np.sin(_ROD_TURN)[..., None] * second[:, None, None]
        corners = ends[:, _ROD_END] + radii[:, _ROD_END, None] * out
        slope = along * ((radii[:, 0] - radii[:, 1]) / ((along**2).sum(1) + 1e-12))[:, None]
        return corners, unit(out + slope[:, None, None]), corners[..., 1:], rows[:, 8].repeat(2 * _SIDES)

    def mesh(self) -> Mesh:
        """All the pieces."""
        groups = [make() for make, rows in ((self._box_mesh, self._boxes), (self._rod_mesh, self._rods)) if rows]
        if not groups:
            return Mesh.join(self.meshes)
        corners, normals, uv = (
            np.concatenate([group[index].reshape(-1, 3, size) for group in groups], dtype=np.float32)
            for index, size in enumerate((3, 3, 2))
        )
        paint = np.concatenate([group[3] for group in groups]).astype(np.int32)
        own = Mesh(corners, normals, uv, paint, [material for _, material in self._materials.values()])
        return Mesh.join([own, *self.meshes]) if self.meshes else own

    def item(self, kind: str) -> Item:
        """The thing, with a heading if it is of a class that gets a box."""
        return Item(self.mesh(), kind, 0.0 if kind in ("cabinet", "sink") else None)


def folds(rng: Generator, material: Material, x: Span, y: Span, z: Span, pitch_m: float, waist: float = 0.0) -> Mesh:
    """Hanging cloth with a fold about every `pitch_m`. A `waist` near 1 ties it back toward the first y."""
    count = 6 * max(round(abs(y[1] - y[0]) / pitch_m), 1) + 1
    across, up = np.linspace(0, 1, count), np.array([0, 0.38, 0.6, 1])[:, None]
    phase = np.cumsum(rng.uniform(0.5, 1.6, count)) + (1 - up) * np.sin(across * count / 5 + rng.uniform(0, 6))
    width = (y[1] - y[0]) * (1 - waist * np.array([0.85, 1, 0.45, 0])[:, None])
    depth = (x[0] + x[1]) / 2 + (x[1] - x[0]) / 2 * np.sin(phase) * (1 - 0.4 * up)
    points = np.stack(np.broadcast_arrays(depth, y[0] + width * across, z[0] + (z[1] - z[0]) * up), -1)
    normals = unit(np.cross(np.gradient(points, axis=1), np.gradient(points, axis=0)))
    first = (np.arange(3)[:, None] * count + np.arange(count - 1)).reshape(-1, 1, 1)
    faces = (first + np.array([[0, 1, count + 1], [0, count + 1, count]])).reshape(-1, 3)
    corners, normals = (values.reshape(-1, 3).astype(np.float32)[faces] for values in (points, normals))
    hollow = (np.sin(phase).ravel()[faces].mean(1) < -0.45).astype(np.int32)
    return Mesh(corners, normals, corners[..., 1:], hollow, [material, shaded(material, 0.7)])


def oddments(rng: Generator, parts: Parts, x_m: float, y: Span, z_m: float, per_m: float, books: float = 0.1) -> None:
    """Bottles, jars, bowls, packets and books, standing in a loose row on a shelf or a worktop."""
    at_m = y[0] + rng.exponential(1 / per_m)
    while at_m < y[1] - 0.16:
        paint = Material(textures.colour(rng, (0, 0.8), (0.15, 0.9)), gloss=0.3)
        paint, radius_m, high_m = pick(rng, paint, paint, WHITE, STEEL), rng.uniform(0.03, 0.07), rng.uniform(0.1, 0.26)
        if rng.random() < books:
            for spine in divide((at_m, at_m + 2 * radius_m), 4):
                cover = Material(textures.colour(rng, (0, 0.7), (0.15, 0.9)))
                parts.box(cover, (x_m - 0.07, x_m + 0.07), spine, (z_m, z_m + rng.uniform(0.17, 0.25)))
        elif rng.random() < 0.2:
            parts.box(paint, (x_m - 0.04, x_m + 0.04), (at_m, at_m + 2 * radius_m), (z_m, z_m + high_m))
        else:
            bottle, jar = ((0.6, 0), (0.6, 0.6), (0.22, 0.75), (0.22, 1)), ((1, 0), (1, 0.7), (0, 0.75))
            shape = pick(rng, bottle, jar, ((0.5, 0), (1.3, 0.35)), ((0.6, 0), (1, 0.4), (0.4, 0.8), (0.6, 1)))
            parts.turned(paint, (x_m, at_m + radius_m, z_m), [(radius_m * r, high_m * h) for r, h in shape])
        at_m += 2 * radius_m + rng.exponential(1 / per_m)
