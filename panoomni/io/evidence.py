"""What an image's own pixels say about its layout."""

import math

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

Thumbnail = NDArray[np.float32]
_THUMBNAIL_PX, _SEAM_COLUMNS = 512, 4
_BLACK = 6  # of 255: compression lifts black a little
_EYE_PX, _PATCH_PX, _PARALLAX_PX = (48, 192), (6, 24), 6


def thumbnail(rgb: NDArray[np.uint8]) -> Thumbnail:
    """An image (H, W, 3) averaged down to about 512 pixels across, as floats from 0 to 255."""
    height, width = rgb.shape[:2]
    step = max(round(max(width, height) / _THUMBNAIL_PX), 1)
    rows = np.ascontiguousarray(rgb[:: max(step // 2, 1)])  # fewer rows alias a little, and save most of the time
    size = (max(width // step, 8), max(height // step, 8))
    return np.array(Image.fromarray(rows).resize(size, Image.Resampling.BOX), np.float32)


def seam_jumps(rgb: NDArray[np.uint8]) -> tuple[float, float]:
    """How much the left and right edges of an image (H, W, 3) differ, in units of how much the columns beside them do.

    Returns the jump in detail, which a step in exposure does not raise, and the jump in colour. Both are about 1 where
    the image goes all the way round, and 0 where an edge is black.
    """
    margin = min(_SEAM_COLUMNS * max(round(rgb.shape[1] / _THUMBNAIL_PX), 1), rgb.shape[1])
    joined = Image.fromarray(np.hstack([rgb[:, -margin:], rgb[:, :margin]]))
    colours = np.asarray(joined.resize((2 * _SEAM_COLUMNS, min(len(rgb), 256)), Image.Resampling.BOX), np.float32)
    lit = ndimage.minimum_filter1d(colours.max(-1).min(-1), 9) > _BLACK

    def jump(values: NDArray[np.float32], noise: float) -> float:
        steps = np.abs(np.diff(values[lit], axis=1)).sum(0).mean(-1) / max(lit.sum(), 1)
        return float(steps[_SEAM_COLUMNS - 1] / (np.median(np.delete(steps, _SEAM_COLUMNS - 1)) + noise))

    return jump(ndimage.gaussian_filter1d(colours, 1.5, axis=0, order=1), 0.08), jump(colours, 0.5)


def pole_spreads(rgb: NDArray[np.uint8]) -> tuple[float, float]:
    """How much the top row and the bottom row of an image (H, W, 3) vary, as shares of how rows further in do.

    A pole is one point, so a whole sphere has nearly 0, and other images about 1.
    """
    rows = np.array([0, 0.06, 0.09, 0.12]) * (len(rgb) - 1)
    lines = Image.fromarray(rgb[np.concatenate([rows, len(rgb) - 1 - rows]).round().astype(int)])
    colours = np.asarray(lines.resize((64, 8), Image.Resampling.BOX), np.float32)
    top, bottom = np.abs(colours - colours.mean(1, keepdims=True)).mean((1, 2)).reshape(2, 4)
    return float(top[0] / (top[1:].mean() + 1)), float(bottom[0] / (bottom[1:].mean() + 1))


def eye_difference(left: Thumbnail, right: Thumbnail) -> float:
    """How much two images differ beyond a little parallax, as a share of how unrelated parts of them do.

    Two eyes of one scene give nearly 0, and the halves of one panorama about 1.
    """
    greens = (Image.fromarray(eye[..., 1]).resize(_EYE_PX[::-1], Image.Resampling.BILINEAR) for eye in (left, right))
    eyes = np.stack([np.asarray(green) for green in greens])
    # Any two parts of a panorama share their sky and ground, and a rig's blind spots repeat, so only the details along
    # a row count, and only away from black.
    lit = ndimage.minimum_filter(eyes.max(0), (3, 17)) > _BLACK
    first, second = lit * ndimage.gaussian_filter1d(eyes, 2.5, order=2, mode="nearest")

    def difference(offset_px: int) -> float:
        shifts = range(offset_px - _PARALLAX_PX, offset_px + _PARALLAX_PX + 1)
        gaps = np.stack([np.abs(first - np.roll(second, shift, 1)) for shift in shifts])
        patches = gaps.reshape(len(shifts), _EYE_PX[0] // _PATCH_PX[0], _PATCH_PX[0], -1, _PATCH_PX[1]).sum(2).sum(-1)
        return float(patches.min(0).mean()) / math.prod(_PATCH_PX)

    return (difference(0) + 0.01) / (difference(_EYE_PX[1] // 4) + 0.01)


def lit_extent(rgb: NDArray[np.uint8]) -> tuple[int, int, int]:
    """The first row of an image (H, W, 3) that is not black, and the row and the column after the last that is not."""

    def span(lines: NDArray[np.uint8]) -> tuple[int, int]:
        brightness = lines[:, :: max(lines.shape[1] // 64, 1)].mean(1, dtype=np.float32).max(-1)
        lit = np.flatnonzero(brightness > _BLACK)
        if not len(lit):
            return 0, len(lines)
        # Compression and scaling smear the edge over a few pixels. It lies where they are half as bright.
        inside = np.median(brightness[lit[-24:]])
        return int(lit[0]), int(lit[brightness[lit] >= inside / 2][-1]) + 1

    return (*span(rgb), span(rgb.swapaxes(0, 1))[1])
