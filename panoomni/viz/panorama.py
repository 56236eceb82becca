"""Boxes on the panorama, where straight edges are curves."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageDraw
from torch import Tensor

from panoomni.geometry.boxes import box_outlines, box_points
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import box_regions
from panoomni.viz.style import INK, Mark, label_font

_POINTS_PER_EDGE = 64


def _draw_curve(draw: ImageDraw.ImageDraw, uv: Tensor, size_px: tuple[int, int], mark: Mark, width_px: int) -> None:
    # Unwrapped, then drawn once for each turn that it may reach, so a curve leaves at one side and enters at the other.
    turns = torch.cat([uv.new_zeros(1), uv[:, 0].diff().round().cumsum(0)])
    for turn in (-1, 0, 1):
        points = torch.stack([uv[:, 0] - turns + turn, uv[:, 1]], -1) * uv.new_tensor(size_px) - 0.5
        draw.line(points.flatten().tolist(), mark.colour, width_px, joint="curve")


def _draw_tag(
    draw: ImageDraw.ImageDraw,
    foot_px: tuple[float, float],
    mark: Mark,
    size_px: int,
    taken: list[tuple[float, float, float]],
) -> None:
    """Write a caption on `foot_px`, moved into the picture and up over the tags (x, y, half width) so far."""
    font, (x, y) = label_font(size_px), foot_px
    half, height = draw.textlength(mark.caption, font) / 2 + size_px / 4, size_px * 1.3
    x = min(max(x, half), draw.im.size[0] - half)
    for other_x, other_y, other_half in sorted(taken, key=lambda tag: -tag[1]):
        if abs(x - other_x) < half + other_half and abs(y - other_y) < height:
            y = other_y - height - 1
    y = max(y, height)
    taken.append((x, y, half))
    draw.rectangle((x - half, y - height, x + half, y), mark.colour)
    draw.text((x, y - height / 2), mark.caption, INK, font, anchor="mm")


def draw_on_panorama(image: Image.Image, camera: ERPCamera, marks: Sequence[Mark]) -> Image.Image:
    """A copy of the RGB `image` with each box's edges and caption. A cross marks any front face."""
    image = image.copy()
    draw = ImageDraw.Draw(image)
    line_px = max(2, min(image.width // 600, image.height // 200))
    steps = torch.linspace(-1, 1, _POINTS_PER_EDGE)
    cross = torch.stack([torch.stack([torch.ones_like(steps), steps, sign * steps], -1) for sign in (1, -1)])
    for mark in marks:
        for edge in camera.project(box_outlines(mark.box, _POINTS_PER_EDGE)):
            _draw_curve(draw, edge, image.size, mark, line_px)
        for diagonal in camera.project(box_points(mark.box, cross)) if mark.has_front else ():
            _draw_curve(draw, diagonal, image.size, mark, line_px // 2)
    taken: list[tuple[float, float, float]] = []
    for mark in reversed(marks):  # near objects have the first choice of place
        if mark.caption:
            region = box_regions(mark.box[None])[0]
            u, v = camera.angles_to_uv(region[0], region[3]).tolist()
            _draw_tag(draw, (u * image.width, v * image.height - line_px), mark, 7 * line_px, taken)
    return image
