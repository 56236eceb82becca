"""Boxes and the room from above."""

from collections.abc import Sequence
from typing import Any

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from panoomni.geometry.boxes import box_corners
from panoomni.geometry.room_layout import RoomLayout
from panoomni.viz.captions import Tag
from panoomni.viz.style import INK, MAX_CAPTIONS, ROOM_COLOUR, Mark, label_font

_GRID, _FLOOR, _TEXT = (62, 66, 76), (40, 43, 51), (170, 175, 185)
_SUPERSAMPLING = 2
_MARGIN = 1.1


def _framed(corners_m: Tensor, room: RoomLayout | None, reach_m: float) -> tuple[Tensor, float]:
    """The centre (2,) and half the side of the square that shows the room and the footprints (N, 4, 2)."""
    if room is None:
        return torch.zeros(2), _MARGIN * max([2.0, reach_m, *corners_m.abs().flatten().tolist()])
    low, high = room.outline_m.cpu().aminmax(dim=0)
    # What a window shows from afar would shrink the room to a dot.
    is_near = ((corners_m - (low + high) / 2).abs() < (high - low).max()).flatten(1).all(1)
    shown_m = torch.cat([corners_m[is_near].flatten(0, 1), torch.stack([low, high])])
    if reach_m:
        return torch.zeros(2), _MARGIN * max(reach_m, float(shown_m.abs().max()))
    low, high = shown_m.aminmax(dim=0)
    return (low + high) / 2, _MARGIN * float((high - low).max()) / 2


def draw_birds_eye(
    marks: Sequence[Mark], size_px: int, reach_m: float = 0.0, room: RoomLayout | None = None, tags: Sequence[Tag] = ()
) -> Image.Image:
    """A square bird's-eye view with the panorama's centre straight up. Lines show headings.

    A `room` fills it. With none, or with a `reach_m` to show at least, the camera is at its centre. A box that has a
    number among `tags` shows it if there is space.
    """
    side = size_px * _SUPERSAMPLING
    image = Image.new("RGB", (side, side), INK)
    draw, font = ImageDraw.Draw(image), label_font(side // 38)
    boxes = torch.cat([torch.zeros(0, 7), *(mark.box[None] for mark in marks)])
    footprints = box_corners(boxes)[:, :4, :2]
    centre_m, half_m = _framed(footprints, room, reach_m)
    scale, line_px = side / 2 / half_m, side // (220 if len(marks) <= MAX_CAPTIONS else 340)

    def pixels(points_m: Tensor) -> list[Any]:
        """Each set of points (..., P, 2) as a flat list."""
        return (side / 2 - scale * (points_m - centre_m).flip(-1)).flatten(-2).tolist()

    def draw_outline(corners: list[float], colour: tuple[int, ...], width_px: int) -> None:
        # Not `polygon`, which makes a mask as large as the image for a wide outline.
        draw.line(corners + corners[:4], colour, width_px, joint="curve")

    if room is not None:
        draw.polygon(pixels(room.outline_m.cpu()), _FLOOR)
    x, y = pixels(torch.zeros(1, 2))
    step_m = next((step for step in (0.5, 1, 2, 5, 10, 20, 50) if half_m / step <= (2.5 if step < 1 else 5)), None)
    step_m = step_m or int(half_m / 5)
    for ring in range(1, int((1.42 * half_m + centre_m.norm()) / step_m) + 1):
        radius = ring * step_m * scale
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), outline=_GRID, width=2)
        draw.text((x + 6, (y - radius if y >= side / 2 else y + radius) + 2), f"{ring * step_m:g} m", _TEXT, font)
    if room is not None:
        draw_outline(pixels(room.outline_m.cpu()), ROOM_COLOUR, side // 220)
    headings = pixels(torch.stack([boxes[:, :2], footprints[:, [0, 3]].mean(1)], 1))
    for mark, corners, heading in zip(marks, pixels(footprints), headings, strict=True):
        draw_outline(corners, mark.colour, line_px)
        if mark.has_front:
            draw.line(heading, mark.colour, line_px)
    text_px, written = side // 56, list[complex]()
    for tag in tags:
        at = complex(*pixels(tag.mark.box[None, :2]))
        has_space = scale * tag.mark.box[3:5].min() > text_px and all(abs(at - one) > 1.3 * text_px for one in written)
        if tag.is_number and has_space:
            written.append(at)
            draw.text((at.real, at.imag), tag.text, tag.mark.colour, label_font(text_px), anchor="mm")
    tip = side / 70
    draw.polygon([x, y - tip, x - 0.7 * tip, y + tip, x + 0.7 * tip, y + tip], _TEXT)
    return image.reduce(_SUPERSAMPLING)
