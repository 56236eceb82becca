"""What many pieces of furniture share: boards, legs, pillows, draped cloth and the things on shelves."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from panoomni.data.render.furniture.finishes import pick
from panoomni.data.render.mesh import Array, Material, Mesh, yaw_matrix
from panoomni.data.render.solids import block, cushion, lathe, sheet, tube

Span = tuple[float, float]
SIDES = (-1, 1)


def style(rng: Generator, like: str, weights: Mapping[str, float]) -> str:
    """One of the names in `weights`. Any that match the pattern `like` come first."""
    names = [name for name in weights if re.search(like, name)] or list(weights)
    shares = np.array([weights[name] for name in names], float)
    return names[rng.choice(len(names), p=shares / shares.sum())]


def about(size_m: float, centre_m: float = 0.0) -> Span:
    """The span of this size round a centre."""
    return centre_m - size_m / 2, centre_m + size_m / 2


def _size_and_centre(*spans_m: Span) -> tuple[list[float], list[float]]:
    return [max(abs(high - low), 1e-3) for low, high in spans_m], [(low + high) / 2 for low, high in spans_m]


def box(x_m: Span, y_m: Span, z_m: Span, material: Material) -> Mesh:
    """A block by its extents."""
    return block(*_size_and_centre(x_m, y_m, z_m), material)


def pad(x_m: Span, y_m: Span, z_m: Span, material: Material, roundness: float = 0.5, bulge: float = 0.0) -> Mesh:
    """A cushion by its extents."""
    return cushion(*_size_and_centre(x_m, y_m, z_m), material, roundness, bulge)


def disc(radius_m: float, z_m: Span, material: Material, at_m: Span = (0, 0), sides: int = 16) -> Mesh:
    """An upright cylinder."""
    return lathe([(0, z_m[0]), (radius_m, z_m[0]), (radius_m, z_m[1]), (0, z_m[1])], material, (*at_m, 0), sides)


def ball(radius_m: float, centre_m: ArrayLike, material: Material, sides: int = 10, squash: float = 1.0) -> Mesh:
    """A sphere, with its height times `squash`."""
    turn = np.linspace(0, np.pi, sides // 2 + 2)
    return lathe(radius_m * np.stack([np.sin(turn), -squash * np.cos(turn)], -1), material, centre_m, sides)


def posed(mesh: Mesh, at_m: ArrayLike, lean_rad: float = 0.0, yaw_rad: float = 0.0) -> Mesh:
    """`mesh` leant back, so that its top goes towards -x, then turned about z and shifted."""
    cos, sin = np.cos(lean_rad), np.sin(lean_rad)
    return mesh.moved(yaw_matrix(yaw_rad) @ np.array([[cos, 0, -sin], [0, 1, 0], [sin, 0, cos]]), at_m)


def cupped(mesh: Mesh, curvature_per_m: float) -> Mesh:
    """`mesh` with its sides bent forward, as a chair's back is."""
    corners, normals = mesh.corners.copy(), mesh.normals.copy()
    corners[..., 0] += curvature_per_m * corners[..., 1] ** 2
    normals[..., 1] -= 2 * curvature_per_m * corners[..., 1] * normals[..., 0]
    return replace(mesh, corners=corners, normals=normals)


def smoothed(points_m: ArrayLike, cut: float = 0.25, times: int = 2) -> Array:
    """A path (N, D) with the share `cut` taken off each of its corners, several `times`."""
    points = np.asarray(points_m, float)
    for _ in range(times):
        steps = cut * (points[1:] - points[:-1])
        inner = np.stack([points[:-1] + steps, points[1:] - steps], 1).reshape(-1, points.shape[1])
        points = np.concatenate([points[:1], inner[1:-1], points[-1:]])
    return points


def legs(rng: Generator, x_m: Span, y_m: Span, height_m: float, thick_m: float, material: Material) -> list[Mesh]:
    """Four square, tapered, splayed or turned legs just inside a rectangle."""
    shape, parts = pick(rng, ["square", "square", "tapered", "splayed", "turned", "round"]), []
    splay_m = min(0.12 * height_m + 0.01, 0.15 * (x_m[1] - x_m[0])) * (shape == "splayed")
    for x, along in zip(x_m, (1, -1), strict=True):
        for y, across in zip(y_m, (1, -1), strict=True):
            foot, up = np.array([x + along * thick_m / 2, y + across * thick_m / 2, 0]), np.array([0, 0, height_m])
            if shape == "square":
                parts.append(block((thick_m, thick_m, height_m), foot + up / 2, material))
            elif shape == "turned":
                radii = thick_m * np.array([0.25, 0.4, 0.28, 0.58, 0.3, 0.55, 0.55])
                heights = height_m * np.array([0, 0.08, 0.14, 0.62, 0.74, 0.8, 1])
                parts.append(lathe(np.stack([radii, heights], -1), material, foot, 6))
            else:
                radii = thick_m * np.array([0.45, 0.45] if shape == "round" else [0.3, 0.58])
                top = foot + up + splay_m * np.array([along, across, 0])
                parts.append(tube([foot, top], radii, material, 4 if shape == "tapered" else 6))
    return parts


def pillow(size_m: Span, at_m: ArrayLike, lean_rad: float, yaw_rad: float, material: Material) -> Mesh:
    """A plump pillow of this width and height, with the middle of its lower edge `at_m`."""
    across, up = np.meshgrid(*[np.sin(np.linspace(-np.pi / 2, np.pi / 2, 7))] * 2)
    thick = 0.2 * min(size_m) * ((1 - across**2) * (1 - up**2)).clip(0) ** 0.45
    y, z = across * (0.92 + 0.08 * up**2) * size_m[0] / 2, (1 + up * (0.92 + 0.08 * across**2)) * size_m[1] / 2
    halves = [sheet(np.stack([side * thick, y, z], -1), material) for side in SIDES]
    return posed(Mesh.join(halves), at_m, lean_rad, yaw_rad)


def ripples(rng: Generator, points_m: Array, wavelength_m: float) -> Array:
    """Smooth random folds (...), of about unit spread, at points (..., 2)."""
    waves = rng.normal(0, 4.5 / wavelength_m, (2, 6))
    phases = points_m @ waves + rng.uniform(0, 7, 6)
    return (1 - 2 * np.abs(np.sin(phases / 2 + 0.5 * np.sin(phases[..., ::-1])))).sum(-1) / 1.5 + 1


def draped(
    rng: Generator, top_m: tuple[Span, Span, float], cloth_m: tuple[Span, Span], rumple_m: float, material: Material
) -> Mesh:
    """Cloth that spans `cloth_m` in x and y when flat, on a top with these spans and this height. The rest hangs."""
    (x_m, y_m, height_m), radius_m = top_m, 0.015 + 3 * rumple_m
    axes = []
    for (low, high), (start, end) in zip((x_m, y_m), cloth_m, strict=True):
        # Extra rows where it turns over the edge.
        edges = np.array(
            [low - 1.5 * radius_m, low - 0.7 * radius_m, low, high, high + 0.7 * radius_m, high + 1.5 * radius_m]
        )
        evenly = np.linspace(start, end, int((end - start) / 0.11) + 3)
        axes.append(np.unique([*evenly, *edges[(edges > start) & (edges < end)]]))
    flat = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
    pattern_m, flat = (
        flat,
        flat + 1.5 * rumple_m * np.sin(flat[..., ::-1] * rng.uniform(1, 5, 2) + rng.uniform(0, 7, 2)),
    )
    held = flat.clip([x_m[0], y_m[0]], [x_m[1], y_m[1]])
    over_m = np.linalg.norm(flat - held, axis=-1)
    outward, turn = (flat - held) / (over_m[..., None] + 1e-9), np.minimum(over_m / radius_m, np.pi / 2)
    hanging_m, bumps_m = over_m - radius_m * turn, rumple_m * ripples(rng, flat, 0.55).clip(-0.5)
    folds = (0.05 + 0.15 * np.abs(outward.prod(-1))) * (0.5 + ripples(rng, held + 0.2 * outward, 0.35)).clip(0)
    reach_m = (radius_m + bumps_m.clip(0)) * np.sin(turn) + hanging_m * folds
    z = height_m + (radius_m + bumps_m) * np.cos(turn) - radius_m - hanging_m
    return sheet(np.dstack([held + outward * reach_m[..., None], z.clip(0.01)]), material, pattern_m)


def things(rng: Generator, x_m: Span, y_m: Span, z_m: Span, paints: Sequence[Material], books: float) -> list[Mesh]:
    """What stands on a shelf: rows of books with the probability `books`, else boxes, piles, vases and gaps."""
    parts, y, tall_m = [], y_m[0] + 0.01, min(z_m[1] - z_m[0] - 0.02, 0.32)
    back, front, floor = x_m[0] + 0.02, x_m[1] - 0.03, z_m[0]
    while (room_m := y_m[1] - y) > 0.1:
        width_m, chance = min(room_m, rng.uniform(0.15, 0.4)), rng.random()
        if rng.random() < books:
            count, row_m = int(width_m / 0.04), tall_m * rng.uniform(0.7, 1)
            for index, (short, deep) in enumerate(rng.random((count, 2)).tolist()):
                across = (y + index * width_m / count, y + (index + 0.92) * width_m / count)
                up = (floor, floor + row_m * (1 - 0.25 * short))
                parts.append(box((back, front - 0.03 * deep), across, up, pick(rng, paints)))
        elif chance < 0.25:
            up = (floor, floor + tall_m * rng.uniform(0.4, 0.9))
            parts.append(box((back, front), (y, y + 0.9 * width_m), up, pick(rng, paints)))
        elif chance < 0.42:
            for level in range(rng.integers(1, int(tall_m / 0.05) + 2)):
                up, across = (
                    about(0.028, floor + 0.015 + 0.03 * level),
                    about(width_m * rng.uniform(0.7, 0.95), y + width_m / 2),
                )
                parts.append(box((back, front), across, up, pick(rng, paints)))
        elif chance < 0.7:
            radii = min(width_m / 2, 0.08, (front - back) / 2) * rng.uniform([0.4, 0.7, 0.3, 0.2], 1)
            profile = np.stack([radii, tall_m * rng.uniform(0.4, 0.95) * np.array([0, 0.35, 0.75, 1])], -1)
            parts.append(lathe(profile, pick(rng, paints), ((back + front) / 2, y + width_m / 2, floor), 8))
        y += width_m
    return parts


def assembled(parts: Sequence[Mesh]) -> Mesh:
    """One mesh that stands on the origin, with each material listed once."""
    mesh = Mesh.join(parts)
    materials = {id(material): material for material in mesh.materials}
    slots = {key: slot for slot, key in enumerate(materials)}
    paint = np.array([slots[id(material)] for material in mesh.materials], np.int32)[mesh.paint]
    return replace(mesh, paint=paint, materials=list(materials.values())).standing()
