"""Simple solids to build things from. Textures tile once a metre, and run along a solid's longest side."""

from functools import cache

import numpy as np
from numpy.typing import ArrayLike

from panoomni.data.render.mesh import Array, Material, Mesh, unit


@cache
def _grid(rows: int, columns: int) -> Array:
    """The triangles (F, 3) of a grid of points, as indices."""
    first = (np.arange(rows - 1)[:, None] * columns + np.arange(columns - 1)).reshape(-1, 1, 1)
    return (first + np.array([[0, 1, columns + 1], [0, columns + 1, columns]])).reshape(-1, 3)


def _mesh(corners: Array, normals: Array, uv: Array, material: Material) -> Mesh:
    corners, normals, uv = (np.asarray(values, np.float32) for values in (corners, normals, uv))
    return Mesh(corners, normals, uv, np.zeros(len(corners), np.int32), [material])


def _gridded(points_m: Array, normals: Array, uv: Array, material: Material) -> Mesh:
    faces = _grid(*points_m.shape[:2])
    points_m, normals, uv = (values.reshape(-1, values.shape[-1]).take(faces, 0) for values in (points_m, normals, uv))
    return _mesh(points_m, normals, uv, material)


def _cube(steps: list[float]) -> tuple[Array, Array]:
    """The triangles (6, F, 3, 3) of each face of a cube from -1 to 1 that is cut at `steps`, and their normals."""
    face = np.stack([np.ones((len(steps),) * 2), *np.meshgrid(steps, steps)], -1).reshape(-1, 3)
    face = face[_grid(len(steps), len(steps))]
    normal = np.broadcast_to([1, 0, 0], face.shape)
    corners, normals = (
        np.array([np.roll(sign * values, axis, -1) for axis in range(3) for sign in (1, -1)], np.float32)
        for values in (face, normal)
    )
    return corners, normals


_BOX, _BOX_NORMALS = _cube([-1, 1])
# Beyond 0.5 a cushion's face curves round the edge. Each is a core, and the direction outward from it.
_COARSE, _FINE = (
    ((2 * corners).clip(-1, 1), unit(corners - corners.clip(-0.5, 0.5)))
    for corners, _ in (_cube([-1, -0.5, 0, 0.5, 1]), _cube([-1, -0.5, -0.3, 0.3, 0.5, 1]))
)


@cache
def _projection(order: tuple[int, ...]) -> Array:
    """For each face of a box whose axes have this `order` of length, the (3, 2) map from a point to its uv."""
    return np.array([np.eye(3)[:, [other for other in order if other != face // 2]] for face in range(6)], np.float32)


def _boxed(corners: Array, normals: Array, size_m: Array, material: Material) -> Mesh:
    uv = corners.reshape(6, -1, 3) @ _projection(tuple((-size_m).argsort().tolist()))
    return _mesh(corners.reshape(-1, 3, 3), normals.reshape(-1, 3, 3), uv.reshape(-1, 3, 2), material)


def block(size_m: ArrayLike, centre_m: ArrayLike, material: Material) -> Mesh:
    """A box of 12 triangles, with its size (3,) along x, y and z."""
    size_m = np.asarray(size_m, np.float32)
    return _boxed(_BOX * (size_m / 2) + np.asarray(centre_m, np.float32), _BOX_NORMALS, size_m, material)


def cushion(
    size_m: ArrayLike, centre_m: ArrayLike, material: Material, roundness: float = 0.5, bulge: float = 0.0
) -> Mesh:
    """A box with rounded edges and smooth normals.

    At a `roundness` of 1 the thinnest side is a half circle. A `bulge` from 0 to 1 thins it towards its rim.
    """
    size_m = np.asarray(size_m, np.float32)
    thin = int(size_m.argmin())
    radius_m = roundness * size_m[thin] / 2
    core, normals = _FINE if bulge else _COARSE
    corners = core * (size_m / 2 - radius_m) + radius_m * normals
    if bulge:
        across = corners * (2 / size_m * (np.arange(3) != thin))
        normals = normals + across * np.abs(normals[..., thin, None]) * (bulge * size_m[thin] / size_m * 1.5)
        corners[..., thin] *= 1 - bulge + bulge * np.prod(1 - across**2, -1)
    return _boxed(corners + np.asarray(centre_m, np.float32), normals, size_m, material)


@cache
def _circle(sides: int) -> Array:
    turn = 2 * np.pi * (np.arange(sides + 1) + 0.5) / sides
    return np.stack([np.cos(turn), np.sin(turn)], -1)


def lathe(
    profile_m: ArrayLike,
    material: Material,
    centre_m: ArrayLike = (0, 0, 0),
    sides: int = 16,
    stretch: tuple[float, float] = (1, 1),
    squareness: float = 0.0,
) -> Mesh:
    """A profile (N, 2) of radius and z, turned about a vertical axis through `centre_m`. Sharp bends stay sharp.

    `stretch` scales x and y. As `squareness` goes from 0 to 1, the circle becomes the square round it.
    """
    profile = np.asarray(profile_m, float)
    along = unit(profile[1:] - profile[:-1])
    tangents, smooth = np.stack([along, along], 1), np.flatnonzero((along[1:] * along[:-1]).sum(-1) > 0.6)
    tangents[smooth, 1] = tangents[smooth + 1, 0] = along[smooth] + along[smooth + 1]
    circle, power = _circle(sides), 1 - 0.95 * squareness
    ring, out = (np.sign(circle) * np.abs(circle) ** exponent for exponent in (power, 2 - power))
    rows, tangents = np.stack([profile[:-1], profile[1:]], 1).reshape(-1, 1, 2), tangents.reshape(-1, 1, 2)
    points, normals = np.empty((2, len(rows), sides + 1, 3))
    points[..., :2], points[..., 2] = rows[..., :1] * ring * stretch, rows[..., 1]
    normals[..., :2], normals[..., 2] = tangents[..., 1:] * unit(out) / stretch, -tangents[..., 0]
    uv = points[..., [1, 0]] + points[..., 2:] * [0.6, 0.8]
    faces = _grid(len(rows), sides + 1).reshape(len(rows) - 1, -1, 3)[::2].reshape(-1, 3)
    points, normals, uv = (
        values.reshape(-1, values.shape[-1]).take(faces, 0) for values in (points + centre_m, unit(normals), uv)
    )
    return _mesh(points, normals, uv, material)


def tube(points_m: ArrayLike, radius_m: ArrayLike, material: Material, sides: int = 6) -> Mesh:
    """An open pipe through points (N, 3), with one radius or one (N,) at each. Four sides make a square bar."""
    points = np.asarray(points_m, float)
    steps = unit(points[1:] - points[:-1])
    along = unit(np.concatenate([steps[:1], steps[1:] + steps[:-1], steps[-1:]]))
    aside = np.abs(along).max(0).argmin()
    first = unit(np.eye(3)[aside] - along * along[:, aside, None])
    second = along[:, [1, 2, 0]] * first[:, [2, 0, 1]] - along[:, [2, 0, 1]] * first[:, [1, 2, 0]]
    normals = _circle(sides) @ np.stack([first, second], 1)
    surface = points[:, None] + np.reshape(radius_m, (-1, 1, 1)) * normals
    mesh = _gridded(surface, normals, surface @ np.array([[0.3, 1], [0.3, 0.7], [1, 0]]), material)
    return Mesh.flat(mesh.corners, material, mesh.uv) if sides == 4 else mesh


def sheet(points_m: Array, material: Material, uv: Array | None = None) -> Mesh:
    """A smooth surface through a grid of points (R, C, 3), with `uv` (R, C, 2) or else in metres along it."""
    down, across = np.gradient(points_m, axis=(0, 1))
    if uv is None:
        uv = np.stack([np.linalg.norm(across, axis=-1).cumsum(1), np.linalg.norm(down, axis=-1).cumsum(0)], -1)
    return _gridded(points_m, unit(np.cross(down, across)), uv, material)
