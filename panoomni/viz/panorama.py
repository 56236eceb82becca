"""Boxes and the room on the panorama, where straight edges are curves."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import torch
from PIL import Image, ImageDraw
from torch import Tensor

from panoomni.geometry.boxes import box_outlines, box_points
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.viz.style import INK, MAX_CAPTIONS, ROOM_COLOUR, Mark

_BoxStrokes = tuple[list[list[float]], list[list[float]]]
_POINTS_PER_EDGE, _POINTS_PER_WALL = 64, 256
_SMALL_RAD, _TINY_RAD = 0.45, 0.08  # of a box's diagonal, as the camera sees it


def _strokes(uv: Tensor, size_px: tuple[int, int]) -> list[list[list[float]]]:
    """For each of N sets of curves (N, K, P, 2) on an image of this width and height, the lines that draw them."""
    # Unwrapped, then drawn once for each turn that it reaches, so a curve leaves at one side and enters at the other.
    curves = uv.numpy().copy()
    curves[..., 0] = np.unwrap(curves[..., 0], period=1)
    lows, highs = np.floor([curves[..., 0].min(-1), curves[..., 0].max(-1)]).astype(int)
    strokes: list[list[list[float]]] = [[] for _ in curves]
    for turn in range(lows.min(), highs.max() + 1):
        reaches = (lows <= turn) & (turn <= highs)
        lines = ((curves[reaches] - (turn, 0)) * size_px - 0.5).reshape(-1, 2 * curves.shape[2])
        for index, line in zip(reaches.nonzero()[0], lines.tolist(), strict=True):
            strokes[index].append(line)
    return strokes


def _draw_room(image: Image.Image, camera: ERPCamera, room: RoomLayout, width_px: int) -> None:
    draw, ends = ImageDraw.Draw(image, "RGBA"), room.edges_m().flatten(0, 1)
    uv = camera.project(torch.lerp(ends[:, :1], ends[:, 1:], torch.linspace(0, 1, _POINTS_PER_WALL)[:, None]))
    # A dark line beside the light one shows on white walls.
    strokes = _strokes(torch.stack([uv + width_px / torch.tensor(image.size), uv]), image.size)
    for lines, colour in zip(strokes, ((*INK, 90), (*ROOM_COLOUR, 150)), strict=True):
        for line in lines:
            draw.line(line, colour, width_px, joint="curve")


def _box_strokes(boxes: Tensor, points: int, camera: ERPCamera, size_px: tuple[int, int]) -> Iterator[_BoxStrokes]:
    """For each box (N, 7), the lines of its edges and those of the cross on its front, of this many points each."""
    steps = torch.linspace(-1, 1, points)
    cross = torch.cat([torch.stack([torch.ones_like(steps), steps, sign * steps], -1) for sign in (1, -1)])
    edges, crosses = box_outlines(boxes, points), box_points(boxes, cross).unflatten(1, (2, points))
    return zip(_strokes(camera.project(edges), size_px), _strokes(camera.project(crosses), size_px), strict=True)


def draw_on_panorama(
    image: Image.Image, camera: ERPCamera, marks: Sequence[Mark], room: RoomLayout | None = None
) -> Image.Image:
    """A copy of the RGB `image` with each box's edges, over the room's faint ones. A cross marks any front face."""
    image = image.copy()
    draw, full_px = ImageDraw.Draw(image), max(2, min(image.width // 600, image.height // 200))
    if room is not None:
        _draw_room(image, camera, room, math.ceil(full_px / 2))
    if not marks:
        return image
    boxes = torch.stack([mark.box for mark in marks])
    sizes_rad = boxes[:, 3:6].norm(dim=1) / boxes[:, :3].norm(dim=1)
    # Far from the poles, a small box's edges hardly bend.
    points = torch.where((sizes_rad < _SMALL_RAD) & (boxes[:, :2].norm(dim=1) > boxes[:, 2].abs()), 9, _POINTS_PER_EDGE)
    strokes = {count: _box_strokes(boxes[points == count], count, camera, image.size) for count in set(points.tolist())}
    for mark, size_rad, count in zip(marks, sizes_rad.tolist(), points.tolist(), strict=True):
        line_px, (edges, cross) = full_px, next(strokes[count])
        if size_rad < _SMALL_RAD or len(marks) > MAX_CAPTIONS:
            line_px = full_px // 2 if size_rad < _TINY_RAD else math.ceil(0.6 * full_px)
        for line in edges:
            draw.line(line, mark.colour, line_px, joint="curve")
        for line in cross if mark.has_front else ():
            draw.line(line, mark.colour, max(line_px // 2, 1), joint="curve")
    return image
