"""A map from above, with the world's x to the right and its y up."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from panoomni.geometry.boxes import box_corners
from panoomni.io.maps import MapObject, ObjectMap
from panoomni.io.tables import printable
from panoomni.viz.style import INK, ROOM_COLOUR, TEXT, Colour, label_font, name_colours

_GRID, _FAINT = (44, 47, 56), (150, 155, 166)
_SUPERSAMPLING = 2
_SHEET_PX, _TEXT_PX, _BORDER_PX = 900, 14, 50
_LEAST_OBJECT_PX = 32  # the length of the median object, below which its id would not be read with it
_MAX_SHEETS = 36
_ARROW_STEP_PX = 120

Array = NDArray[np.float64]


def _round_step(most: float) -> float:
    """The largest of 1, 2 or 5 times a power of ten that is no more than `most`."""
    power = 10.0 ** math.floor(math.log10(most))
    return max(step * power for step in (1, 2, 5) if step == 1 or step * power <= most)


class _Sheet:
    """One picture of the rectangle of the world about `centre_m`."""

    def __init__(self, centre_m: Array, px_per_m: float, size_px: tuple[int, int]) -> None:
        self.size = _SUPERSAMPLING * np.array(size_px)
        self.centre_m, self.scale, self.text = centre_m, _SUPERSAMPLING * px_per_m, _SUPERSAMPLING * _TEXT_PX
        self.image = Image.new("RGB", tuple(self.size.tolist()), INK)
        self.draw, self.font = ImageDraw.Draw(self.image, "RGBA"), label_font(self.text)
        self._taken = np.zeros((0, 4))

    def pixels(self, points_m: Array) -> Array:
        return self.size / 2 + (points_m - self.centre_m) * (self.scale, -self.scale)

    def shows(self, points: Array) -> NDArray[np.bool_]:
        return np.asarray(((points >= 0) & (points <= self.size)).all(-1))

    def line(self, points: Array, colour: tuple[int, ...], width: int) -> None:
        self.draw.line(points.ravel().tolist(), colour, width)

    def circle(self, at: Array, radius: float, fill: tuple[int, ...] | None, outline: tuple[int, ...]) -> None:
        self.draw.ellipse([*(at - radius), *(at + radius)], fill, outline, 2)

    def arrowhead(self, at: Array, direction: Array, colour: Colour, size: float = 12) -> None:
        ahead = size * direction / max(float(np.hypot(*direction)), 1e-9)
        aside = 0.7 * ahead[::-1] * (1, -1)
        self.draw.polygon([*(at + ahead), *(at - ahead + aside), *(at - ahead - aside)], colour)

    def write(self, text: str, at: Array, colour: Colour, clear: Array | float = 0.0) -> bool:
        """Write `text` at the first free place about `at`, `clear` pixels from it. There may be none."""
        half = np.array([self.font.getlength(text) + 6, self.text + 2]) / 2
        for side in ((0, -1), (0, 1), (1, 0), (-1, 0), *product((1, -1), (-1, 1))):
            centre = at + side * (half + clear)
            low, high = centre - half, centre + half
            is_free = not ((low < self._taken[:, 2:]) & (high > self._taken[:, :2])).all(1).any()
            if is_free and self.shows(np.stack([low, high])).all():
                self.reserve(low, high)
                self.draw.rectangle([*low, *high], (*INK, 150))
                self.draw.text(tuple(centre), text, colour, self.font, anchor="mm")
                return True
        return False

    def reserve(self, low: Array, high: Array) -> None:
        self._taken = np.vstack([self._taken, [*low, *high]])

    def draw_axes(self) -> None:
        """A grid with the world's coordinates, and a bar one square long."""
        step_m, (width, height) = _round_step(360 / self.scale), self.size
        low_m, high_m = (self.centre_m + side * self.size / 2 / self.scale for side in (-1, 1))
        for axis, name in enumerate("xy"):
            for value_m in step_m * np.arange(math.ceil(low_m[axis] / step_m), high_m[axis] / step_m):
                x, y = self.pixels(np.array([value_m, value_m]))
                self.draw.line([(x, 0, x, height), (0, y, width, y)][axis], _GRID, 2)
                at, anchor = [((x + 6, height - 6), "ld"), ((6, y - 4), "ld")][axis]
                if not axis or y < height - 4 * self.text:
                    self.draw.text(at, f"{name} {value_m + 0:.10g}", _FAINT, self.font, anchor=anchor)
        right, y = width - self.text, height - 2.5 * self.text
        left = right - step_m * self.scale
        self.draw.line([left, y - 10, left, y, right, y, right, y - 10], TEXT, 4)
        self.draw.text(((left + right) / 2, y - 6), f"{step_m:g} m", TEXT, self.font, anchor="md")
        self.reserve(np.array([left, y - 1.5 * self.text]), np.array([right, y]))

    def draw_path(self, path_m: Array) -> None:
        path = self.pixels(path_m)
        self.line(path, ROOM_COLOUR, 3)
        steps = np.diff(path, axis=0)
        laps = np.hypot(*steps.T).cumsum() // (_SUPERSAMPLING * _ARROW_STEP_PX)
        for index in np.flatnonzero((np.diff(laps, prepend=0) > 0) & self.shows(path[1:])):
            self.arrowhead(path[index] + steps[index] / 2, steps[index], ROOM_COLOUR)
        for name, at, fill in (("start", path[0], ROOM_COLOUR), ("end", path[-1], INK))[: len(path)]:
            self.circle(at, 10, fill, ROOM_COLOUR)
            self.write(name, at, ROOM_COLOUR, 12)

    def draw_objects(self, objects: Sequence[MapObject], colours: Mapping[str, Colour], detailed: bool) -> None:
        boxes = torch.tensor([one.box for one in objects], dtype=torch.float64).reshape(-1, 7)
        footprints = self.pixels(box_corners(boxes)[:, :4, :2].numpy())
        shown = []
        for one, corners in zip(objects, footprints, strict=True):
            colour, centre = colours[one.name], corners.mean(0)
            if len(one.trail) > 1:
                trail = self.pixels(np.array(one.trail)[:, 1:3])
                self.line(trail, (*colour, 130), 2)
                if detailed:
                    self.arrowhead(trail[-1], trail[-1] - trail[-2], colour, 7)
            if not self.shows(corners).any():
                continue
            shown.append((one, corners))
            self.draw.polygon(corners.ravel().tolist(), (*colour, 60))
            self.line(corners[[0, 1, 2, 3, 0]], colour, 3)
            if np.ptp(corners, axis=0).max() < 6:
                self.circle(centre, 3, colour, colour)
            if detailed and one.has_front:
                self.line(np.stack([centre, corners[[0, 3]].mean(0)]), colour, 3)
            if detailed and one.position_std_m:
                self.circle(centre, min(one.position_std_m * self.scale, self.size.max()), None, (*colour, 150))
        for one, corners in sorted(shown, key=lambda pair: -pair[0].score) if detailed else ():
            std_m = one.position_std_m
            doubt = "" if std_m is None else f" ±{max(std_m, 0.01):.{2 if std_m < 0.095 else 1}f}"
            half = np.ptp(corners, axis=0) / 2
            clear = 4.0 if half.min() > 2 * self.text else half + 2  # a large box holds its own text
            if not self.write(f"{one.id}{doubt}", corners.mean(0), colours[one.name], clear):
                self.write(str(one.id), corners.mean(0), colours[one.name], clear)

    def finished(self) -> Image.Image:
        self.draw.rectangle([0, 0, *(self.size - 1)], outline=_FAINT, width=2)
        return self.image.reduce(_SUPERSAMPLING)


def _cover(points_m: Array, side_m: float) -> list[Array]:
    """The centres of squares that hold all the points (N, 2), which are in their order along the path."""
    centres_m = []
    while len(points_m):
        lows, highs = np.minimum.accumulate(points_m), np.maximum.accumulate(points_m)
        last = ((highs - lows).max(1) < side_m).sum() - 1
        centres_m.append((lows[last] + highs[last]) / 2)
        points_m = points_m[np.abs(points_m - centres_m[-1]).max(1) > side_m / 2]
    return centres_m


def _details(objects: Sequence[MapObject], px_per_m: float) -> tuple[list[Array], float]:
    """The centres and the scale of the sheets that show every object, or none if `px_per_m` is already enough."""
    if not objects:
        return [], px_per_m
    boxes = np.array([one.box for one in sorted(objects, key=lambda one: one.best_stop or 0)])
    wanted = _LEAST_OBJECT_PX / float(np.median(boxes[:, 3:5].max(1)))
    while wanted > 1.5 * px_per_m:
        if len(centres_m := _cover(boxes[:, :2], (_SHEET_PX - 2 * _BORDER_PX) / wanted)) <= _MAX_SHEETS:
            return centres_m, wanted
        wanted /= 1.2
    return [], px_per_m


def _legend(object_map: ObjectMap, colours: Mapping[str, Colour], length_m: float, width_px: int) -> Image.Image:
    font, counts, step = label_font(18), Counter(one.name for one in object_map.objects), 28
    places, x, y = [], step // 2, 2 * step
    for name, count in counts.most_common():
        text = f"{printable(name)[:60]}: {count}"
        length = round(font.getlength(text)) + 2 * step
        x, y = (x, y) if x + length < width_px else (step // 2, y + step)
        places.append((x, y, text, colours[name]))
        x += length
    legend = Image.new("RGB", (width_px, y + step), INK)
    draw, estimated = ImageDraw.Draw(legend), ", which is estimated and may drift" * object_map.path_estimated
    total = len(object_map.objects)
    title = f"{total} object{'s' * (total != 1)} along a path of {length_m:.1f} m{estimated}. "
    key = "Each has its id, and the standard deviation of its position in metres, which is also its circle."
    draw.text((step // 2, 0.8 * step), title + key, TEXT, font, anchor="lm")
    for x, y, text, colour in places:
        draw.rectangle((x, y - 8, x + 16, y + 8), colour)
        draw.text((x + 24, y), text, TEXT, font, anchor="lm")
    return legend


def draw_plan(object_map: ObjectMap) -> Image.Image:
    """The path and the objects' footprints. Thin lines are the trails of those that move.

    If the whole map is too large for its objects to be read, numbered sheets below it show them closer up.
    """
    objects, width_px = object_map.objects, 2 * _SHEET_PX
    path_m = np.array([stop.pose[:2] for stop in object_map.path], float).reshape(-1, 2)
    corners_m = box_corners(torch.tensor([one.box for one in objects], dtype=torch.float64).reshape(-1, 7))
    trails_m = [np.array(one.trail)[:, 1:3] for one in objects if one.trail]
    points_m = np.concatenate([path_m, corners_m[..., :2].reshape(-1, 2).numpy(), *trails_m])
    low_m, high_m = (points_m.min(0), points_m.max(0)) if len(points_m) else (np.zeros(2), np.zeros(2))
    extent_m = np.maximum(high_m - low_m, 4.0)
    px_per_m = float(((np.array([width_px, 1400]) - 4 * _BORDER_PX) / extent_m).min())
    whole = _Sheet((low_m + high_m) / 2, px_per_m, (width_px, round(extent_m[1] * px_per_m) + 4 * _BORDER_PX))
    centres_m, close_px_per_m = _details(objects, px_per_m)
    colours = name_colours(one.name for one in objects)

    def drawn(sheet: _Sheet, detailed: bool) -> _Sheet:
        sheet.draw_axes()
        if len(path_m):
            sheet.draw_path(path_m)
        sheet.draw_objects(objects, colours, detailed)
        return sheet

    drawn(whole, detailed=not centres_m)
    legend = _legend(object_map, colours, float(np.hypot(*np.diff(path_m, axis=0).T).sum()), width_px)
    top_px = legend.height + whole.image.height // _SUPERSAMPLING
    plan = Image.new("RGB", (width_px, top_px + math.ceil(len(centres_m) / 2) * _SHEET_PX), INK)
    for index, centre_m in enumerate(centres_m):
        at, half = whole.pixels(centre_m), _SHEET_PX / 2 / close_px_per_m * whole.scale
        whole.draw.rectangle([*(at - half), *(at + half)], outline=_FAINT, width=2)
        whole.write(str(index + 1), at, TEXT, half)
        sheet = _Sheet(centre_m, close_px_per_m, (_SHEET_PX, _SHEET_PX))
        sheet.write(f"Sheet {index + 1}", np.array([_SHEET_PX, 2.0 * sheet.text]), TEXT)
        plan.paste(drawn(sheet, detailed=True).finished(), (index % 2 * _SHEET_PX, top_px + index // 2 * _SHEET_PX))
    plan.paste(legend)
    plan.paste(whole.finished(), (0, legend.height))
    return plan
