"""Captions that hide neither each other nor the scene. In a crowd they are numbers, and a legend spells them out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from panoomni.geometry.boxes import box_outlines
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import box_regions
from panoomni.viz.style import INK, MAX_CAPTIONS, TEXT, Mark, label_font

MAX_COVER = 0.05  # of the image
_LINE_HEIGHT, _PADDING = 1.25, 0.5  # in font sizes
# The places that a tag tries, nearest first: sideways in half its width, and downward in its height.
_STEPS = np.array(sorted(((x, y) for x in range(-5, 6) for y in range(-6, 5)), key=lambda at: math.hypot(*at)))
_HIDING_COST = 8  # a tag moves this many of its heights sooner than hide the whole of a box
_CAPTION_STEPS = 29  # a caption that finds no place among this many is too far from its box to be read with it


@dataclass(frozen=True)
class Tag:
    """A mark's `text` in `bounds_px` (left, top, right, bottom), which belongs to the point `anchor_px` of its box."""

    mark: Mark
    text: str
    bounds_px: tuple[int, int, int, int]
    anchor_px: tuple[float, float]

    @property
    def is_number(self) -> bool:
        """Whether it needs a legend."""
        return self.text != self.mark.caption


def font_px(size_px: tuple[int, int]) -> int:
    """The size of captions on a panorama of this width and height."""
    return max(14, min(size_px[0] // 120, size_px[1] // 30))


def _spots_px(marks: Sequence[Mark], camera: ERPCamera, size_px: tuple[int, int]) -> NDArray[np.float32]:
    """Each box's (N, 3, 2) anchor, which is on an edge near its top centre, and its 2D bounding box's two corners."""
    boxes, size = torch.stack([mark.box for mark in marks]), torch.tensor(size_px)
    lon, half_width, bottom, top = box_regions(boxes).T
    tops, sideways = camera.angles_to_uv(lon, top), half_width[:, None] / math.tau * torch.tensor([1, 0])
    edges = camera.project(box_outlines(boxes, 9).flatten(1, 2))
    anchors = edges[torch.arange(len(boxes)), ((edges - tops[:, None]) * size).norm(dim=-1).argmin(1)].clamp(0, 1)
    return (torch.stack([anchors, tops - sideways, camera.angles_to_uv(lon, bottom) + sideways], 1) * size).numpy()


def _shared_px(starts: NDArray[Any], ends: NDArray[Any], others: NDArray[Any]) -> NDArray[Any]:
    """The area (M, N) that rectangles from `starts` (M, 2) to `ends` share with `others` (N, 4)."""
    width, height = (
        np.minimum(ends[:, axis, None], others[:, axis + 2]) - np.maximum(starts[:, axis, None], others[:, axis])
        for axis in (0, 1)
    )
    return np.maximum(width, 0) * np.maximum(height, 0)


def _placed(
    marks: Sequence[Mark], texts: Sequence[str], spots_px: NDArray[np.float32], size_px: tuple[int, int], steps: int
) -> list[Tag]:
    """A tag for each mark that finds a free place, for as long as they cover no more than `MAX_COVER`."""
    text_px, tags, taken = font_px(size_px), [], np.zeros((0, 4), int)
    height, spare_px = round(_LINE_HEIGHT * text_px), MAX_COVER * math.prod(size_px)
    boxes_px, areas_px = spots_px[:, 1:].reshape(-1, 4), (spots_px[:, 2] - spots_px[:, 1]).prod(1) + 1
    for mark, text, anchor_px in zip(marks, texts, spots_px[:, 0], strict=True):
        width = round(label_font(text_px).getlength(text) + _PADDING * text_px)
        if width * height > spare_px or width > size_px[0] or height > size_px[1]:
            continue
        ideal = anchor_px - (width / 2, height + 1)
        starts = ideal + _STEPS[:steps] * (width / 2 + 2, height + 2)
        starts = starts.clip(0, np.subtract(size_px, (width, height))).astype(int)
        starts = starts[~_shared_px(starts - 1, np.add(starts, (width + 1, height + 1)), taken).any(1)]
        if len(starts):
            ends = np.add(starts, (width, height))
            hidden = (_shared_px(starts, ends, boxes_px) / areas_px).sum(1)
            best = (np.hypot(*(starts - ideal).T) / height + _HIDING_COST * hidden).argmin()
            taken, spare_px = np.vstack([taken, [*starts[best], *ends[best]]]), spare_px - width * height
            tags.append(Tag(mark, text, tuple(taken[-1].tolist()), tuple(anchor_px.tolist())))
    return tags


def place_tags(marks: Sequence[Mark], camera: ERPCamera, size_px: tuple[int, int]) -> list[Tag]:
    """Lay out the marks' captions on a panorama of this width and height, or their numbers if those do not all fit.

    The best scores choose their places first. Among hundreds, the worst may get no tag.
    """
    marks = sorted((mark for mark in marks if mark.caption), key=lambda mark: -mark.score)
    if not marks:
        return []
    spots_px = _spots_px(marks, camera, size_px)
    if len(marks) <= MAX_CAPTIONS:
        tags = _placed(marks, [mark.caption for mark in marks], spots_px, size_px, _CAPTION_STEPS)
        if len(tags) == len(marks):
            return tags
    numbers = [str(index if mark.number is None else mark.number) for index, mark in enumerate(marks, 1)]
    return _placed(marks, numbers, spots_px, size_px, len(_STEPS))


def draw_tags(image: Image.Image, tags: Sequence[Tag]) -> None:
    """Write `tags` on the panorama that they were placed for, each with a line to its box."""
    draw, font = ImageDraw.Draw(image), label_font(font_px(image.size))
    for tag in tags:
        foot_px = np.clip(tag.anchor_px, tag.bounds_px[:2], tag.bounds_px[2:]).tolist()
        draw.line([*tag.anchor_px, *foot_px], tag.mark.colour, max(1, image.width // 2048))
    for tag in tags:
        left, top, right, bottom = tag.bounds_px
        draw.rectangle((left, top, right - 1, bottom - 1), tag.mark.colour)
        draw.text(((left + right) / 2, (top + bottom) / 2), tag.text, INK, font, anchor="mm")


def draw_legend(tags: Sequence[Tag], width_px: int, text_px: int, classes_only: bool = False) -> Image.Image:
    """A strip of columns with the caption of each numbered tag, or with only the colour of each class."""
    rows = [(tag.text, tag.mark.caption, tag.mark.colour) for tag in sorted(tags, key=lambda tag: int(tag.text))]
    if classes_only:
        rows = sorted({("", tag.mark.name, tag.mark.colour) for tag in tags})
    font, step_px = label_font(text_px), round(1.5 * text_px)
    chip_px = font.getlength(rows[-1][0] or "0") + _PADDING * text_px
    column_px = chip_px + max(font.getlength(caption) for _, caption, _ in rows) + 2 * text_px
    lines = math.ceil(len(rows) / max((width_px - text_px) // column_px, 1))
    legend = Image.new("RGB", (width_px, lines * step_px + text_px), INK)
    draw, half_px = ImageDraw.Draw(legend), _LINE_HEIGHT * text_px / 2
    for index, (number, caption, colour) in enumerate(rows):
        x, y = text_px + index // lines * column_px, (text_px + step_px) / 2 + index % lines * step_px
        draw.rectangle((x, y - half_px, x + chip_px, y + half_px), colour)
        draw.text((x + chip_px / 2, y), number, INK, font, anchor="mm")
        draw.text((x + chip_px + text_px / 2, y), caption, TEXT, font, anchor="lm")
    return legend
