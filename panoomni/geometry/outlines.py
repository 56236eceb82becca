"""A room's outline from the distances to its walls, and boxes kept inside it.

A straight wall is a vector `w` with `w . p = 1` for each of its points `p`. So `w . p - 1` is a point's relative error
in range, which is linear in `w`, and running sums give the best wall for every run of columns at once.
"""

import math

import numpy as np
import shapely  # type: ignore[import-untyped]
import torch
from numpy.typing import NDArray
from torch import Tensor

from panoomni.geometry.boxes import box_corners
from panoomni.geometry.room_layout import RoomLayout

Array = NDArray[np.float64]

_LIMITS_M = (0.05, 200.0)
_MAX_COLUMNS, _MIN_RUN = 256, 3
# What a wall must save to be worth having, and a slant on top of that, in squared relative error times radians.
_WALL_COST, _SLANT_COST = 0.002, 0.002
_NEARLY_SQUARE_RAD, _SLIGHT_SLANT_COST = math.radians(10), 0.006  # a slight slant is more often noise
_RANGE_ERROR = 0.06  # a column that differs by this share from its neighbours counts half: it may be a smeared jump
_CORNER_GAP = 0.2  # two walls whose ranges differ by less than this share where they end meet in a corner
_LEAST_AGREEMENT = 0.8
_PUSH_SHARE, _PUSH_M = 0.4, 0.2  # of a box's size, and for thin things such as pictures
_SHRINKS = ((1, 1), (0.9, 1), (1, 0.9), (0.9, 0.9), (0.8, 1), (1, 0.8))


def _rays(lon_rad: Array) -> Array:
    return np.stack([np.cos(lon_rad), np.sin(lon_rad)], -1)


def _fits(sums: Array, main_rad: float | None) -> tuple[Array, Array, Array]:
    """The cost and the wall's x and y for runs with the weighted sums (6, ...) of 1, x, y, xx, xy and yy."""
    count, x, y, xx, xy, yy = sums
    determinant = xx * yy - xy * xy + 1e-12
    wall_x, wall_y = (x * yy - y * xy) / determinant, (y * xx - x * xy) / determinant
    cost = count - wall_x * x - wall_y * y + _SLANT_COST
    for angle_rad in () if main_rad is None else (main_rad, main_rad + math.pi / 2):
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        along = cos * x + sin * y
        inverse = along / (cos * cos * xx + 2 * cos * sin * xy + sin * sin * yy + 1e-12)
        is_near = (cos * wall_y - sin * wall_x) ** 2 < math.sin(_NEARLY_SQUARE_RAD) ** 2 * (wall_x**2 + wall_y**2)
        squared, cost = count - inverse * along, cost + _SLIGHT_SLANT_COST * is_near
        better = squared < cost
        cost = np.minimum(squared, cost)
        wall_x, wall_y = np.where(better, inverse * cos, wall_x), np.where(better, inverse * sin, wall_y)
    return cost, wall_x, wall_y


def _runs(terms: Array, main_rad: float | None) -> tuple[NDArray[np.intp], Array]:
    """The cheapest split of the columns' `terms` (6, W) into runs: the first column of each, and its sums (6, K)."""
    columns = terms.shape[1]
    totals, longest = np.pad(terms.cumsum(1), ((0, 0), (1, 0))), columns // 2  # no wall fills half the view
    ends, lengths = np.arange(columns + 1)[:, None], np.arange(longest, _MIN_RUN - 1, -1)
    costs = _fits(totals[..., None] - totals[:, np.maximum(ends - lengths, 0)], main_rad)[0] + _WALL_COST
    best, previous = np.full(longest + columns + 1, np.inf), [0] * (columns + 1)
    best[longest] = 0
    for end in range(_MIN_RUN, columns + 1):
        trials = best[end : end + len(lengths)] + costs[end]
        choice = int(trials.argmin())
        best[longest + end], previous[end] = trials[choice], end - longest + choice
    cuts = [columns]
    while cuts[0] > 0:
        cuts.insert(0, previous[cuts[0]])
    return np.array(cuts[:-1]), np.diff(totals[:, cuts])


def _main_direction_rad(sums: Array) -> float:
    """The direction at which, or square to which, the most runs (6, K) lie."""
    angles_rad = np.radians(np.arange(0, 180, 0.25))
    cos, sin = _rays(angles_rad).T[..., None]
    count, x, y, xx, xy, yy = sums
    costs = count - (cos * x + sin * y) ** 2 / (cos * cos * xx + 2 * cos * sin * xy + sin * sin * yy + 1e-12)
    costs = np.minimum(costs.reshape(2, -1, len(count)).min(0), _fits(sums, None)[0])
    return float(angles_rad[costs.sum(1).argmin()])


def _corners(walls: Array, starts_rad: Array, farthest_m: float) -> Array:
    """Where the walls (K, 2), which begin at the rising `starts_rad` (K,), meet or hide each other."""
    spans_rad, corners = np.diff(starts_rad, append=starts_rad[0] + math.tau), []
    for index, (start_rad, ray) in enumerate(zip(starts_rad, _rays(starts_rad), strict=True)):
        pair = walls[[index - 1, index]]
        ends_m = 1 / np.maximum(pair @ ray, 1 / farthest_m)
        gap = abs(math.log(ends_m[0] / ends_m[1]))
        if abs(np.linalg.det(pair)) > 0.1 * np.linalg.norm(pair, axis=1).prod():
            meeting = np.linalg.solve(pair, np.ones(2))
            off_rad = math.remainder(math.atan2(meeting[1], meeting[0]) - start_rad, math.tau)
            is_near = abs(off_rad) < (0.3 if gap < _CORNER_GAP else 0.06) and np.hypot(*meeting) < farthest_m
            if is_near and -spans_rad[index - 1] < 2 * off_rad < spans_rad[index]:
                corners.append(meeting)
                continue
        corners.extend(ends_m[:, None] * ray if gap > _CORNER_GAP / 2 else [ends_m.mean() * ray])
    return np.array(corners)


def _straightened(distances_m: Array, lon_rad: Array) -> Array:
    """The corners of the few straight walls that best explain distances at evenly rising longitudes."""
    # All is laid out from the farthest point, which is near a corner, and turns with the scene.
    farthest = int(distances_m.argmax())
    (cos, sin), distances_m, lon_rad = _rays(lon_rad[farthest]), np.roll(distances_m, -farthest), lon_rad - lon_rad[0]
    step_rad, logs = math.tau / len(lon_rad), np.log(distances_m)
    slopes = (np.roll(logs, -1) - np.roll(logs, 1)) / 2
    # A far column covers more of the floor than a near one.
    weights = step_rad * distances_m / distances_m.mean() / (1 + (slopes / _RANGE_ERROR) ** 2)
    x, y = distances_m * _rays(lon_rad).T
    terms = weights * np.stack([np.ones_like(x), x, y, x * x, x * y, y * y])
    starts, sums = _runs(terms, None)
    first = starts[1:][distances_m[starts[1:]].argmax()]  # a cut that the first pass was free to place
    starts, sums = _runs(np.roll(terms, -first, 1), _main_direction_rad(sums))
    walls = np.stack(_fits(sums, _main_direction_rad(sums))[1:], -1)
    corners = _corners(walls, (first + starts - 0.5) * step_rad, 1.25 * distances_m.max())
    return corners @ np.array([[cos, sin], [-sin, cos]])


def fit_outline(distances_m: Tensor) -> Tensor:
    """Fit straight walls to noisy distances, and square those that are nearly square to the room's main direction.

    It outlines the floor that the camera can see: behind a corner that hides something, an edge follows the ray.

    Args:
        distances_m: (W,) along the floor to the wall, in the order of `RoomLayout.column_distances_m`. Those that are
            not positive and finite are filled in from their neighbours.

    Returns:
        (K, 2) the x and y in metres of a simple counter-clockwise polygon with the camera inside, on the CPU.
    """
    given_m = distances_m.detach().cpu().double().numpy()[::-1]
    given_rad, known = math.tau * ((np.arange(len(given_m)) + 0.5) / len(given_m) - 0.5), np.isfinite(given_m)
    known &= given_m > 0
    columns = min(max(len(given_m), 32), _MAX_COLUMNS)
    lon_rad = math.tau * ((np.arange(columns) + 0.5) / columns - 0.5)
    filled_m = np.interp(lon_rad, given_rad[known], given_m[known], period=math.tau) if known.any() else 0 * lon_rad
    filled_m = filled_m.clip(*_LIMITS_M)
    raw, camera = shapely.Polygon(filled_m[:, None] * _rays(lon_rad)), shapely.Point(0, 0)

    def is_sound(room: shapely.Polygon) -> bool:
        if not (room.is_valid and room.exterior.is_ccw and room.contains(camera)):
            return False
        return bool((room & raw).area > _LEAST_AGREEMENT * (room | raw).area)

    corners = _straightened(filled_m, lon_rad)
    room = shapely.Polygon(corners if len(corners) > 2 else None).simplify(0.01 * filled_m.min())
    if not is_sound(room):
        room = next(filter(is_sound, (raw.simplify(share * filled_m.mean()) for share in (0.05, 0.01))), raw)
    return torch.tensor(shapely.get_coordinates(room)[:-1], dtype=torch.float32)


def floor_polygon(layout: RoomLayout) -> shapely.Geometry:
    """The floor, in metres, mended if its outline touches or crosses itself."""
    return shapely.make_valid(shapely.Polygon(layout.outline_m.tolist()))


def _pushed(box: Tensor, floor: shapely.Geometry, walls_m: Array) -> Tensor:
    """`box` (7,) at the nearest place that is clear of the walls (K, 2, 2), or where it is if that is too far."""
    along = _rays(float(box[6]) + np.array([0, math.pi / 2]))
    for shrink in _SHRINKS:
        moved = box * box.new_tensor([1, 1, 1, *shrink, 1, 1])
        offsets_m = (box_corners(moved)[:4, :2] - box[:2]).numpy()
        swept = shapely.convex_hull(shapely.multipoints((walls_m[:, :, None] + offsets_m).reshape(-1, 8, 2)))
        free = floor - shapely.union_all(swept)
        if not free.is_empty:
            start, end = shapely.get_coordinates(shapely.shortest_line(shapely.Point(box[:2].tolist()), free))
            if (np.abs(along @ (end - start)) <= np.maximum(_PUSH_SHARE * box[3:5].numpy(), _PUSH_M)).all():
                return torch.cat([box.new_tensor(end), moved[2:]])
    return box


def keep_inside(boxes: Tensor, layout: RoomLayout) -> tuple[Tensor, Tensor]:
    """Push the boxes that poke through a wall, the floor or the ceiling back into the room.

    A box moves sideways by at most 40% of its size, or 0.2 m if that is more, and loses up to 20% of a side if it
    would not fit otherwise. One that lies farther out, as what a door or a mirror shows does, stays where it is. An
    edge that follows a ray is only where the view ends, and pushes nothing.

    Args:
        boxes: (N, 7) boxes by their centre in the panorama frame, in metres and radians.
        layout: The room.

    Returns:
        (N, 7) the boxes, and (N,) the share of each returned box's footprint that lies within the outline.
    """
    floor, corners_m = floor_polygon(layout), layout.outline_m.cpu().double().numpy()
    edges_m = np.stack([corners_m, np.roll(corners_m, -1, 0)], 1)
    walls_m = edges_m[np.abs(np.linalg.det(edges_m)) > 1e-3 * np.linalg.norm(edges_m, axis=-1).prod(-1)]
    kept = boxes.detach().to("cpu", torch.float64, copy=True)

    def footprints() -> tuple[NDArray[np.object_], Tensor]:
        shapes = shapely.polygons(box_corners(kept)[:, :4, :2].numpy())
        inside = shapely.area(shapely.intersection(shapes, floor)) / np.maximum(shapely.area(shapes), 1e-12)
        return shapes, torch.from_numpy(inside).clamp(max=1)

    shapes, shares = footprints()
    is_hit = shapely.intersects(shapes, shapely.multilinestrings(walls_m)) | (shares.numpy() == 0)
    for index in np.flatnonzero(is_hit & shapely.dwithin(shapes, floor, _PUSH_M)):
        kept[index] = _pushed(kept[index], floor, walls_m)
    shares = footprints()[1]
    heights_m = kept[:, 5].clamp(max=layout.height_m)
    z_m = kept[:, 2].clamp(layout.floor_z_m + heights_m / 2, layout.ceiling_z_m - heights_m / 2)
    kept[:, [2, 5]] = torch.where(shares[:, None] >= 0.5, torch.stack([z_m, heights_m], -1), kept[:, [2, 5]])
    return kept.to(boxes), shares.to(boxes)
