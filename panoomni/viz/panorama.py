"""Boxes and the room on the panorama, where straight edges are curves."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from panoomni.geometry.boxes import box_outlines, box_points
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.viz.style import INK, MAX_CAPTIONS, ROOM_COLOUR, Mark

_POINTS_PER_EDGE, _POINTS_PER_WALL = 64, 256
_SMALL_RAD, _TINY_RAD = 0.45, 0.08  # of a box's diagonal, as the camera sees it


def _draw_curves(draw: ImageDraw.ImageDraw, uv: Tensor, colour: tuple[int, ...], width_px: int) -> None:
    # Unwrapped, then drawn once for each turn that it reaches, so a curve leaves at one side and enters at the other.
    curves = uv.numpy().copy()
    curves[..., 0] = np.unwrap(curves[..., 0], period=1)
    for curve, low, high in zip(curves, curves[..., 0].min(1), curves[..., 0].max(1), strict=True):
        for turn in range(math.floor(low), math.floor(high) + 1):
            draw.line(((curve - (turn, 0)) * draw.im.size - 0.5).ravel().tolist(), colour, width_px, joint="curve")


def _draw_room(image: Image.Image, camera: ERPCamera, room: RoomLayout, width_px: int) -> None:
    draw, ends = ImageDraw.Draw(image, "RGBA"), room.edges_m().flatten(0, 1)
    uv = camera.project(torch.lerp(ends[:, :1], ends[:, 1:], torch.linspace(0, 1, _POINTS_PER_WALL)[:, None]))
    # A dark line beside the light one shows on white walls.
    _draw_curves(draw, uv + width_px / torch.tensor(image.size), (*INK, 90), width_px)
    _draw_curves(draw, uv, (*ROOM_COLOUR, 150), width_px)


def draw_on_panorama(
    image: Image.Image, camera: ERPCamera, marks: Sequence[Mark], room: RoomLayout | None = None
) -> Image.Image:
    """A copy of the RGB `image` with each box's edges, over the room's faint ones. A cross marks any front face."""
    image = image.copy()
    draw, full_px = ImageDraw.Draw(image), max(2, min(image.width // 600, image.height // 200))
    if room is not None:
        _draw_room(image, camera, room, math.ceil(full_px / 2))
    for mark in marks:
        size_rad = float(mark.box[3:6].norm() / mark.box[:3].norm())
        line_px, points = full_px, _POINTS_PER_EDGE
        if size_rad < _SMALL_RAD or len(marks) > MAX_CAPTIONS:
            line_px = full_px // 2 if size_rad < _TINY_RAD else math.ceil(0.6 * full_px)
        if size_rad < _SMALL_RAD and mark.box[:2].norm() > mark.box[2].abs():  # far from the poles, edges hardly bend
            points = 9
        _draw_curves(draw, camera.project(box_outlines(mark.box, points)), mark.colour, line_px)
        if mark.has_front:
            steps = torch.linspace(-1, 1, points)
            cross = torch.stack([torch.stack([torch.ones_like(steps), steps, sign * steps], -1) for sign in (1, -1)])
            _draw_curves(draw, camera.project(box_points(mark.box, cross)), mark.colour, max(line_px // 2, 1))
    return image
