"""Labels for every stop of a map, from the objects that it sees. docs/labels.md gives the rules."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import box_points
from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.placement import Placement
from panoomni.geometry.sight import hidden_by_boxes
from panoomni.geometry.sphere import horizontal_range, points_to_angles, wrap_angle
from panoomni.io.box_table import LabelledImage, labelled_image
from panoomni.io.maps import ObjectMap
from panoomni.io.results import Objects, read_results

_SAMPLES = torch.cartesian_prod(*[torch.tensor([-0.8, 0.0, 0.8])] * 3)  # within a box, in half sizes
_LEAST_DEG, _SURE_DEG = 0.5, 2.0  # the angle that a box spans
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
    members, open_m = object_map.objects, _usual_range_m(object_map)
    world = torch.tensor([one.box for one in members], dtype=torch.float64).reshape(-1, 7)
    moving = [index for index, one in enumerate(members) if one.trail]
    stretches = torch.tensor([(at, *ends) for at, one in enumerate(members) for ends in one.seen]).long().reshape(-1, 3)
    for stop, image, objects in _stops(object_map, folder):
        there, followed = torch.ones(len(members), dtype=torch.bool), torch.zeros(len(members), dtype=torch.bool)
        followed[stretches[(stretches[:, 1] <= stop) & (stop <= stretches[:, 2]), 0]] = True
        for index in moving:
            if members[index].trail[0][0] <= stop <= members[index].trail[-1][0]:
                world[index] = world.new_tensor(members[index].box_at(stop))
            else:
                there[index] = False
        boxes = object_map.path[stop].pose.from_world(world)
        near = (there & (followed | (_spans_deg(boxes) >= _LEAST_DEG))).nonzero()[:, 0]
        may_show, sure = _sight(boxes[near], followed[near], objects, open_m)
        kept = [members[index] for index in near[may_show].tolist()]
        yield replace(
            image,
            names=[one.name for one in kept],
            boxes=boxes[near[may_show]].double().numpy(),
            ignored=(~sure[may_show]).tolist(),
            ids=[one.id for one in kept],
        )
