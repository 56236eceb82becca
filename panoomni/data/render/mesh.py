"""Triangles with materials. An object's mesh is in metres, stands on its origin and faces +x, with z up."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[Any]
TEXTURE_PX = 256
LINEAR = ((np.arange(256) / 255) ** 2.2).astype(np.float32)  # light for each 8-bit value


def unit(vectors: Array) -> Array:
    """Vectors (..., 3) at length one."""
    return vectors / np.sqrt(np.einsum("...i,...i", vectors, vectors) + 1e-20)[..., None]


@dataclass(frozen=True, eq=False)
class Texture:
    """An image (256, 256, 3) of 8-bit RGB that tiles."""

    pixels: Array

    @cached_property
    def levels(self) -> Array:
        """The texels (87381, 3) of the image and of each halving of it, one after another."""
        levels = [self.pixels.astype(np.uint16)]
        while len(last := levels[-1]) > 1:
            levels.append((last[::2, ::2] + last[1::2, ::2] + last[::2, 1::2] + last[1::2, 1::2] + 2) >> 2)
        return np.concatenate([level.reshape(-1, 3) for level in levels]).astype(np.uint8)


@dataclass(frozen=True)
class Material:
    """A surface: linear RGB `colour` times its `texture`; `gloss` from 0 to 1; `glow`, the light that it gives.

    `mirror` is the share of its light that is the scene reflected in it, and `clear` the share that is the scene
    behind it. A surface has one of the two at most.
    """

    colour: ArrayLike = (1.0, 1.0, 1.0)
    texture: Texture | None = None
    gloss: float = 0.0
    glow: float = 0.0
    mirror: float = 0.0
    clear: float = 0.0

    @property
    def mean_colour(self) -> Array:
        """Its linear RGB (3,) from afar."""
        return np.asarray(self.colour) * (LINEAR[self.texture.levels[-1]] if self.texture else 1)


@dataclass(frozen=True)
class Mesh:
    """F triangles: `corners` and `normals` (F, 3, 3), `uv` (F, 3, 2), and `paint` (F,), which indexes `materials`."""

    corners: Array
    normals: Array
    uv: Array
    paint: Array
    materials: Sequence[Material]

    @classmethod
    def flat(cls, corners: ArrayLike, material: Material, uv: ArrayLike | None = None) -> "Mesh":
        """Flat triangles (F, 3, 3) of one material."""
        points = np.asarray(corners, np.float32)
        normals = unit(np.cross(points[:, 1] - points[:, 0], points[:, 2] - points[:, 0]))[:, None].repeat(3, 1)
        uv = np.zeros((len(points), 3, 2), np.float32) if uv is None else np.asarray(uv, np.float32)
        return cls(points, normals, uv, np.zeros(len(points), np.int32), [material])

    @classmethod
    def join(cls, meshes: Sequence["Mesh"]) -> "Mesh":
        """One mesh of them all."""
        offsets = np.cumsum([0, *(len(mesh.materials) for mesh in meshes)])
        corners, normals, uv = (
            np.concatenate([getattr(mesh, name) for mesh in meshes]) for name in ("corners", "normals", "uv")
        )
        paint = np.concatenate([mesh.paint + offset for mesh, offset in zip(meshes, offsets[:-1], strict=True)])
        return cls(corners, normals, uv, paint, [material for mesh in meshes for material in mesh.materials])

    @cached_property
    def bounds_m(self) -> Array:
        """The least and the greatest x, y and z, as (2, 3)."""
        columns = np.ascontiguousarray(self.corners.reshape(-1, 3).T)
        return np.stack([columns.min(1), columns.max(1)])

    @property
    def size_m(self) -> Array:
        """Length, width and height (3,)."""
        return self.bounds_m[1] - self.bounds_m[0]

    def moved(self, matrix: ArrayLike | None = None, shift_m: ArrayLike = (0, 0, 0)) -> "Mesh":
        """The mesh through a (3, 3) matrix, and then shifted."""
        matrix = np.eye(3, dtype=np.float32) if matrix is None else np.asarray(matrix, np.float32)
        corners = (self.corners.reshape(-1, 3) @ matrix.T).reshape(-1, 3, 3) + np.asarray(shift_m, np.float32)
        return replace(
            self, corners=corners, normals=(self.normals.reshape(-1, 3) @ np.linalg.inv(matrix)).reshape(-1, 3, 3)
        )

    def standing(self, size_m: ArrayLike | None = None) -> "Mesh":
        """The mesh with its bottom centre at the origin, stretched to `size_m` (3,) if that is given."""
        scale = np.ones(3) if size_m is None else np.asarray(size_m) / np.maximum(self.size_m, 1e-6)
        return self.moved(np.diag(scale), -scale * (self.bounds_m[0] + self.size_m * [0.5, 0.5, 0]))


def yaw_matrix(yaw_rad: float) -> Array:
    """The (3, 3) turn counter-clockwise about z."""
    cos, sin = np.cos(yaw_rad), np.sin(yaw_rad)
    return np.array([[cos, -sin, 0], [sin, cos, 0], [0, 0, 1]], np.float32)


def panel(
    origin_m: ArrayLike, across_m: ArrayLike, up_m: ArrayLike, material: Material, tile_m: Sequence[float] | None = None
) -> Mesh:
    """A parallelogram, in cells of at most 10 m so that it can bend. Its texture fills it, or each `tile_m`."""
    edges = np.array([across_m, up_m], float)
    lengths_m = np.linalg.norm(edges, axis=1)
    counts = np.ceil(lengths_m / 10).clip(1).astype(int)
    cell = np.array([[[0, 0], [1, 0], [1, 1]], [[0, 0], [1, 1], [0, 1]]])
    fractions = (np.indices(counts).reshape(2, -1).T[:, None, None] + cell).reshape(-1, 3, 2) / counts
    return Mesh.flat(
        np.asarray(origin_m) + fractions @ edges, material, fractions * (lengths_m / tile_m if tile_m else 1)
    )
