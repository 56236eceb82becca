"""Labels for every stop of a map, from the objects that it sees. docs/labels.md gives the rules."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import box_points
from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.placement import Placement
from panoomni.geometry.sight import hidden_by_boxes
from panoomni.geometry.sphere import horizontal_range, points_to_angles, wrap_angle
from panoomni.io.box_table import LabelledImage, labelled_image
from panoomni.io.maps import MapObject, ObjectMap
from panoomni.io.results import Objects, read_results

_SAMPLES = torch.cartesian_prod(*[torch.tensor([-0.8, 0.0, 0.8])] * 3)  # within a box, in half sizes
_LEAST_DEG, _SURE_DEG = 0.5, 2.0  # the angle that a box spans
_REACH_M = 100.0  # beyond it, a long drive would give every frame hundreds of ignored boxes
_SURE_SHARE = 0.5  # of its samples, in plain view
_WALL_SLACK_M = 0.2  # an outline is an estimate, and pictures hang on it
_NEXT_ROOM_M = 6.0  # an outline ends at open doors too
_SAME_WAY_RAD = math.radians(10)
_OPEN_M, _ENOUGH_FOLLOWED = 10.0, 5  # with fewer objects, the model does not know the scene, and shows no limit


def _in_image(points: Tensor, objects: Objects) -> Tensor:
    """Whether points (..., 3) lie in the part of the sphere that the image, before it was levelled, covers."""
    placement = objects.placement or Placement(objects.camera.lat_min_deg, objects.camera.lat_max_deg)
    points = points @ placement.level_from_camera.float()
    aside_rad = wrap_angle(points_to_angles(points)[0] - math.radians(placement.centre_deg)).abs()
    uv = ERPCamera(placement.lat_min_deg, placement.lat_max_deg).project(points)
    return in_view(uv) & (aside_rad.rad2deg() <= placement.hfov_deg / 2 + 1e-3)


def _beyond_open_space_m(points: Tensor, followed: Tensor, objects: Objects, open_m: float) -> Tensor:
    """How far points (N, P, 3) lie beyond the space that is known to be free of walls. `followed` are boxes (M, 7)."""
    lon_rad = points_to_angles(points)[0]
    if objects.room_layout is not None:
        free_m = objects.room_layout.distances_m(lon_rad.flatten()).view_as(lon_rad)
    else:  # the view is open as far as anything that is seen that way
        same_way = wrap_angle(lon_rad[..., None] - points_to_angles(followed[:, :3])[0]).abs() < _SAME_WAY_RAD
        free_m = torch.nn.functional.pad(same_way * horizontal_range(followed), (0, 1), value=open_m).amax(-1)
    return horizontal_range(points) - free_m


def _sight(boxes: Tensor, followed: Tensor, objects: Objects, open_m: float) -> tuple[Tensor, Tensor]:
    """Of boxes (N, 7) in a stop's frame: which may show there, and which surely do."""
    points = box_points(boxes, _SAMPLES)
    shown, beyond_m = _in_image(points, objects), _beyond_open_space_m(points, boxes[followed], objects, open_m)
    may_show = (shown & (beyond_m < (math.inf if objects.room_layout is None else _NEXT_ROOM_M))).any(1)
    clear = shown & (beyond_m <= 0) & (_spans_deg(boxes) >= _SURE_DEG)[:, None]
    unproven = ~followed & clear.any(1)
    clear[unproven] &= ~hidden_by_boxes(points[unproven], boxes)
    # A track outlasts its sightings, so one in another room may have gone behind the wall.
    tracked = followed & (shown if objects.room_layout is None else shown & (beyond_m < _WALL_SLACK_M)).any(1)
    return may_show | followed, tracked | (clear.float().mean(1) >= _SURE_SHARE)


def _spans_deg(boxes: Tensor) -> Tensor:
    """The angle of a square that is as large as each box's largest face."""
    side_m = boxes[:, 3:6].topk(2).values.prod(1).sqrt()
    return 2 * torch.atan2(side_m / 2, boxes[:, :3].norm(dim=1)).rad2deg()


def _usual_range_m(object_map: ObjectMap) -> float:
    """The median range at which the map's still objects were followed, which tells a flat from a street."""
    places = np.array([stop.pose[:2] for stop in object_map.path])
    still = [one for one in object_map.objects if one.seen and not one.trail]
    ranges_m = [np.hypot(*(places[first : last + 1] - one.box[:2]).T) for one in still for first, last in one.seen]
    usual_m = float(np.median(np.concatenate(ranges_m))) if still else 0.0
    return usual_m if len(still) >= _ENOUGH_FOLLOWED else max(usual_m, _OPEN_M)


def _holding(stretches: NDArray[np.int64], stop: int) -> NDArray[np.int64]:
    """Of rows (N, 3) of an object's index, a first stop and a last one, the indices of those that hold `stop`."""
    return stretches[(stretches[:, 1] <= stop) & (stop <= stretches[:, 2]), 0]


class MapSight:
    """What can be seen from the stops of `object_map`."""

    def __init__(self, object_map: ObjectMap) -> None:
        self.object_map, self._open_m, members = object_map, _usual_range_m(object_map), object_map.objects
        self._boxes = np.reshape([one.box for one in members], (-1, 7)).astype(float)
        self._stretches = np.array([(at, *ends) for at, one in enumerate(members) for ends in one.seen], int).reshape(
            -1, 3
        )
        trails = [(at, one.trail[0][0], one.trail[-1][0]) for at, one in enumerate(members) if one.trail]
        self._trails = np.array(trails, int).reshape(-1, 3)

    def _within_reach(self, stop: int) -> tuple[NDArray[np.int64], NDArray[np.bool_]]:
        """The indices of the objects that are there and near enough to matter, and whether each is followed."""
        followed, there = np.zeros(len(self._boxes), bool), np.ones(len(self._boxes), bool)
        followed[_holding(self._stretches, stop)], there[self._trails[:, 0]] = True, False
        for index in _holding(self._trails, stop):
            self._boxes[index], there[index] = self.object_map.objects[index].box_at(stop), True
        ranges_m = np.linalg.norm(self._boxes[:, :2] - self.object_map.path[stop].pose[:2], axis=1)
        reach_m = ranges_m[there & followed].max(initial=max(_REACH_M, self._open_m))
        near = np.flatnonzero(there & (ranges_m - self._boxes[:, 3:5].max(1) <= reach_m))
        return near, followed[near]

    def at(self, stop: int, objects: Objects) -> tuple[list[MapObject], Tensor, list[bool]]:
        """Find the objects that may show at a stop.

        Args:
            stop: Its index in the path.
            objects: What its record holds.

        Returns:
            Those objects, their boxes (N, 7) in its panorama frame in metres and radians, and whether each is sure.
        """
        near, followed = map(torch.from_numpy, self._within_reach(stop))
        boxes = self.object_map.path[stop].pose.from_world(torch.from_numpy(self._boxes)[near])
        large = followed | (_spans_deg(boxes) >= _LEAST_DEG)
        may_show, sure = _sight(boxes[large], followed[large], objects, self._open_m)
        members = [self.object_map.objects[index] for index in near[large][may_show].tolist()]
        return members, boxes[large][may_show], sure[may_show].tolist()


def _stops(object_map: ObjectMap, folder: Path) -> Iterator[tuple[int, LabelledImage, Objects]]:
    """Each stop's index, with what its record holds."""
    wanted = defaultdict[int, dict[int | None, int]](dict)
    for index, stop in enumerate(object_map.path):
        wanted[stop.result][stop.frame] = index
    for result, indices in wanted.items():
        remedy = "Keep the map in the folder where `panoomni detect` wrote it, and that run's preds/."
        if not (path := folder / object_map.results[result]).is_file():
            raise PanoOmniError(f"The map in {folder} needs {path}, which does not exist. {remedy}")
        for record, objects in read_results(path):
            if (at := indices.pop(record.get("frame"), None)) is not None:
                yield at, labelled_image(record, objects, path.parent), objects
        if indices:
            raise PanoOmniError(f"{path} lacks frame {next(iter(indices))} of the map in {folder}. {remedy}")


def map_labels(object_map: ObjectMap, folder: Path) -> Iterator[LabelledImage]:
    """Each stop of the map in `folder`, with the objects that it sees. Those that it only may see are ignored."""
    sight = MapSight(object_map)
    for stop, image, objects in _stops(object_map, folder):
        members, boxes, sure = sight.at(stop, objects)
        names, ids = [one.name for one in members], [one.id for one in members]
        yield replace(image, names=names, boxes=boxes.double().numpy(), ignored=[not one for one in sure], ids=ids)
