"""Floor plans and ceilings. A plan is a row of rectangular zones along x, with irregularities added to its outline."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from panoomni.data.render.mesh import Array, unit
from panoomni.data.render.rooms.space import Ceiling

_PIER_DEPTH_M, _PIER_MARGIN_M = 0.45, 0.6  # so that the piers of two walls never meet at a corner


@dataclass(frozen=True)
class Plan:
    """A counter-clockwise `outline_m` (K, 2), and the least and the greatest x and y (2, 2) of each of its zones."""

    outline_m: Array
    zones_m: list[Array]


def row_of_zones(rng: Generator, sizes_m: list[tuple[float, float]]) -> list[Array]:
    """Zones with these lengths and widths. They share a wall, as in an L or a U, or else each is set off, as in a T."""
    zones, x_m, (low_m, high_m), side = [], 0.0, (0.0, sizes_m[0][1]), rng.integers(2)
    for length_m, width_m in sizes_m:
        spare_m = high_m - low_m - width_m
        if abs(spare_m) > 0.2:
            low_m += spare_m * (rng.uniform(0.3, 0.7) if abs(spare_m) > 1 and rng.random() < 0.25 else side)
            high_m = low_m + width_m
        zones.append(np.array([[x_m, low_m], [x_m + length_m, high_m]]))
        x_m += length_m
    return zones


def _outline(zones_m: list[Array]) -> Array:
    lower = [(x, zone[0, 1]) for zone in zones_m for x in zone[:, 0]]
    upper = [(x, zone[1, 1]) for zone in zones_m for x in zone[:, 0]]
    points = np.array(lower + upper[::-1])
    points = points[np.abs(points - np.roll(points, 1, 0)).sum(1) > 1e-6]
    arriving, leaving = unit(points - np.roll(points, 1, 0)), unit(np.roll(points, -1, 0) - points)
    return points[(arriving * leaving).sum(1) < 0.5]


def _cut_corner(rng: Generator, outline_m: Array, narrowest_m: float) -> Array:
    """A boxed-in pipe or a wall across one corner."""
    index = int(rng.integers(len(outline_m)))
    corner = outline_m[index]
    back, on = outline_m[index - 1] - corner, outline_m[(index + 1) % len(outline_m)] - corner
    is_boxed = rng.random() < 0.7
    cut_m = np.minimum(rng.uniform(0.2, 0.7, 2) if is_boxed else rng.uniform(0.6, 1.3), [0.28 * narrowest_m] * 2)
    if on[0] * back[1] <= on[1] * back[0] or min(np.hypot(*back), np.hypot(*on)) < cut_m.max() + 0.9:
        return outline_m
    back, on = unit(back) * cut_m[0], unit(on) * cut_m[1]
    points = corner + np.array([back, back + on, on] if is_boxed else [back, on])
    return np.vstack([outline_m[:index], points, outline_m[index + 1 :]])


def _break_walls(rng: Generator, outline_m: Array, narrowest_m: float, rate: float) -> Array:
    """Piers, chimney breasts and stubs of wall that jut in; and in the outermost walls, recesses and bays."""
    points, bounds_m = [], np.array([outline_m.min(0), outline_m.max(0)])
    for start, end in zip(outline_m, np.roll(outline_m, -1, 0), strict=True):
        points.append(start)
        free_m, along = np.hypot(*(end - start)) - 2 * _PIER_MARGIN_M, unit(end - start)
        if free_m < 1.4 or rng.random() > rate:
            continue
        is_outermost = ((start == bounds_m) & (end == bounds_m)).any()
        count, slant_m = 1, 0.0
        if is_outermost and rng.random() < 0.45:
            width_m, depth_m = rng.uniform(1, min(free_m, 3)), -rng.uniform(0.25, 0.9)
            slant_m = min(-depth_m, width_m / 4) * (width_m > 1.7 and rng.random() < 0.5)
        else:
            depth_m = min(rng.uniform(0.1, _PIER_DEPTH_M), 0.12 * narrowest_m)
            count = int(free_m // 2.5) if free_m > 5 else 1
            width_m = rng.uniform(0.12, 0.6) if count > 1 or rng.random() < 0.5 else rng.uniform(0.8, 1.4)
        first_m = _PIER_MARGIN_M + rng.uniform(0, free_m / count - width_m)
        shape_m = np.array([[0, 0], [slant_m, depth_m], [width_m - slant_m, depth_m], [width_m, 0]])
        for index in range(count):
            origin = start + (first_m + index * free_m / count) * along
            points += list(origin + shape_m @ [along, (-along[1], along[0])])
    return np.array(points)


def draw_plan(rng: Generator, zones_m: list[Array]) -> Plan:
    """The outline round a `row_of_zones`, which is seldom quite plain."""
    outline_m, narrowest_m = _outline(zones_m), min(np.ptp(zone, axis=0).min() for zone in zones_m)
    if rng.random() < 0.06:  # a slanted end wall
        outline_m[0, 0] -= rng.uniform(0.08, 0.21) * np.ptp(zones_m[0][:, 1])
    for _ in range(rng.choice(3, p=[0.6, 0.3, 0.1])):
        outline_m = _cut_corner(rng, outline_m, narrowest_m)
    return Plan(_break_walls(rng, outline_m, narrowest_m, rng.choice([0, 0.12, 0.33])), zones_m)


def draw_ceiling(rng: Generator, plan: Plan, height_m: float, sloped: bool) -> Ceiling:
    """A ceiling that is `height_m` high. If it slopes, it is an attic's, a lean-to's or a gable's."""
    first_m, last_m = plan.outline_m[:, 0].min(), plan.outline_m[:, 0].max()
    length_m, style = last_m - first_m, rng.random()
    if not sloped:
        return Ceiling((first_m,), (height_m,))
    if style < 0.45:
        knee_m, run_m = rng.uniform(1.1, 1.9), min(rng.uniform(0.9, 2), 0.4 * length_m)
        far_m = knee_m if rng.random() < 0.3 else height_m
        return Ceiling((first_m, first_m + run_m, last_m - run_m, last_m), (knee_m, height_m, height_m, far_m))
    eaves_m, ridge_m = height_m - rng.uniform(0.1, 0.6), height_m + min(rng.uniform(0.1, 0.25) * length_m, 1.3)
    if style < 0.7:
        return Ceiling((first_m, last_m), (eaves_m, ridge_m))
    return Ceiling((first_m, first_m + length_m / 2, last_m), (eaves_m, ridge_m, eaves_m))
