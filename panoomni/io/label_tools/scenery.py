"""What a labelling tool is given to show of a panorama: coloured points, and perspective views."""

import math
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from panoomni.geometry.boxes import box_points
from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sampling import resize, sample_wrapped
from panoomni.geometry.sight import hidden_by_boxes
from panoomni.geometry.sphere import angles_to_rays, horizontal_range, points_to_angles, wrap_angle
from panoomni.geometry.structures import Panorama
from panoomni.geometry.views import halvings, read_views, view_basis, view_positions
from panoomni.io.label_tools.cuboids import View

_MAX_POINTS = 200_000  # about as many as a LiDAR gives, which the tools are made for
_STEP_RAD, _CHUNK = math.radians(0.25), 4096
_GROUND_STEPS = 240  # across the disc of ground
_LEAST_REACH_M, _MARGIN = 5.0, 1.3
_USUAL_HEIGHT_M = 1.5
_CEILING_M = 0.2
_UNSEEN_GREY = 128.0
_VIEWS_DEG = {"front": 0, "left": 90, "back": 180, "right": -90}
_HALF_VIEW_RAD = math.radians(55)  # so that an object between two views is whole in one
_VIEW_PX = 1024
_AXES = torch.tensor([[math.radians(lon_deg), 0.0] for lon_deg in _VIEWS_DEG.values()])
_WINDOWS = _HALF_VIEW_RAD * torch.tensor([1.0, -1, 1, -1]).expand(len(_AXES), 4)


def _on_sides(box: Tensor) -> Tensor:
    """Points (P, 3) on a box's six sides, which are fewer the smaller it looks."""
    span_rad = float(box[3:6].max() / box[:3].norm().clamp(min=0.1))
    steps = torch.linspace(-1, 1, min(max(round(span_rad / _STEP_RAD), 12), 64))
    side = torch.cartesian_prod(torch.tensor([-1.0, 1.0]), steps, steps)
    return box_points(box, torch.cat([side.roll(axis, 1) for axis in range(3)]))


def _on_walls(room: RoomLayout) -> Tensor:
    lon_rad = torch.arange(-math.pi, math.pi, 2 * _STEP_RAD)
    places_m = (angles_to_rays(lon_rad, 0 * lon_rad) * room.distances_m(lon_rad)[:, None])[:, None]
    heights_m = torch.linspace(room.floor_z_m, room.ceiling_z_m, 64)[:, None] * torch.tensor([0, 0, 1])
    return (places_m + heights_m).flatten(0, 1)


def _hidden(points_m: Tensor, boxes: Tensor) -> Tensor:
    """`hidden_by_boxes`, a sector at a time. Both counts grow with the boxes, and most pairs lie different ways."""
    lon_rad, box_rad = points_to_angles(points_m)[0], points_to_angles(boxes[:, :3])[0]
    sines = boxes[:, 3:5].norm(dim=1) / 2 / horizontal_range(boxes)
    half_rad, hidden = torch.where(sines < 1, sines.asin(), math.pi), torch.zeros(len(points_m), dtype=torch.bool)
    for part in lon_rad.argsort().split(_CHUNK) if len(points_m) else ():
        low_rad, high_rad = lon_rad[part[[0, -1]]]
        in_sector = wrap_angle(box_rad - (low_rad + high_rad) / 2).abs() <= half_rad + (high_rad - low_rad) / 2
        hidden[part] = hidden_by_boxes(points_m[part], boxes[in_sector])
    return hidden


def made_points(camera: ERPCamera, boxes: Tensor, room: RoomLayout | None = None) -> Tensor:
    """Points where nothing was measured: on the sides of the boxes, the walls and the flat ground that the camera sees.

    Args:
        camera: The level panorama's. With no height, the ground is where most boxes stand.
        boxes: (N, 7) by their centre in the panorama frame, in metres and radians.
        room: Its walls, if they are known.

    Returns:
        (P, 3) in the panorama frame, in metres.
    """
    bottoms_m = boxes[:, 2] - boxes[:, 5] / 2
    usual_m = -float(bottoms_m[bottoms_m < 0].median()) if (bottoms_m < 0).any() else _USUAL_HEIGHT_M
    ground_m = room.floor_z_m if room else -(camera.height_m or usual_m)
    ends_m = room.outline_m.norm(dim=1) if room else _MARGIN * (horizontal_range(boxes) + boxes[:, 3] / 2)
    reach_m = max([_LEAST_REACH_M, *ends_m.tolist()])
    steps_m = torch.linspace(-reach_m, reach_m, _GROUND_STEPS)
    ground = torch.cartesian_prod(steps_m, steps_m, steps_m.new_tensor([ground_m]))
    ends_m = room.distances_m(points_to_angles(ground)[0]) if room else torch.tensor(reach_m)
    parts = [ground[horizontal_range(ground) < ends_m], *map(_on_sides, boxes), *([_on_walls(room)] if room else [])]
    points_m = torch.cat(parts)
    points_m = points_m[points_m.isfinite().all(1) & in_view(camera.project(points_m))]
    cores = boxes * torch.tensor([1, 1, 1, 0.98, 0.98, 0.98, 1])  # so that a box hides its own far sides
    return points_m[~_hidden(points_m, cores)]


def depth_points(camera: ERPCamera, range_m: Tensor) -> Tensor:
    """Lift a range map.

    Args:
        camera: The level panorama's.
        range_m: (H, W) along each ray, with 0 in holes.

    Returns:
        (P, 3) in the panorama frame, in metres.
    """
    step = math.ceil(math.sqrt(range_m.numel() / _MAX_POINTS))
    rays, range_m = camera.pixel_rays(*range_m.shape)[::step, ::step], range_m[::step, ::step]
    return (rays * range_m[..., None])[range_m > 0]


def without_ceiling(points_m: Tensor, room: RoomLayout | None) -> Tensor:
    """Leave out the ceiling, which would hide a room from above.

    Args:
        points_m: (P, 3) in the panorama frame.
        room: Its layout, if it is known.

    Returns:
        (Q, 3) those that are left.
    """
    return points_m if room is None else points_m[points_m[:, 2] < room.ceiling_z_m - _CEILING_M]


def point_colours(panorama: Panorama, points_m: Tensor) -> Tensor:
    """Colour points from the panorama, or grey beyond its latitudes.

    Args:
        panorama: A level one.
        points_m: (P, 3) in its frame.

    Returns:
        (P, 3) RGB bytes.
    """
    uv, (height, width) = panorama.camera.project(points_m), panorama.image.shape[1:]
    shrink = max(width // 2048, 1)
    colours = sample_wrapped(resize(panorama.image.float(), max(height // shrink, 1), width // shrink), uv)
    return colours.masked_fill(~in_view(uv)[:, None], _UNSEEN_GREY).round().clamp(0, 255).byte()


@lru_cache(1)
def _side_positions(lat_min_deg: float, lat_max_deg: float, size_px: int) -> Tensor:
    return view_positions(ERPCamera(lat_min_deg, lat_max_deg), _AXES, _WINDOWS, (size_px, size_px))


def side_views(panorama: Panorama) -> list[View]:
    """Four level, square views that go round it. All have one size, since SUSTechPOINTS has one calibration a scene."""
    camera, level = panorama.camera, int(halvings(_WINDOWS, _VIEW_PX, panorama.image.shape[2])[0])
    images = read_views(
        panorama.image.float(), _side_positions(camera.lat_min_deg, camera.lat_max_deg, _VIEW_PX), level
    )
    focal_px, middle_px = _VIEW_PX / 2 / math.tan(_HALF_VIEW_RAD), (_VIEW_PX - 1) / 2
    intrinsics = np.array([[focal_px, 0, middle_px], [0, focal_px, middle_px], [0, 0, 1]])
    views = []
    for name, image, (ahead, left, up) in zip(_VIEWS_DEG, images, view_basis(_AXES).numpy(), strict=True):
        camera_from_cloud = np.eye(4)
        camera_from_cloud[:3, :3] = np.round([-left, -up, ahead], 6)
        rgb = image.round().clamp(0, 255).byte().permute(1, 2, 0).numpy()
        views.append(View(name, rgb, intrinsics, camera_from_cloud))
    return views
