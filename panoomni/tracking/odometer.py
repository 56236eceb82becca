"""How far the camera has really gone, from the ground that passes under it.

Objects give a path only the scale of their predicted ranges. The camera's height gives the true one: the ground in one
frame matches that in a later frame only if the step between them has the right length.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy import fft, ndimage
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.tracking.sightings import Array, turned

# Lengths are in camera heights. A patch of ground from `_NEAR` to `_PATCH_END` is sought as far off as `_FAR`.
_NEAR, _PATCH_END, _FAR, _HALF_WIDTH, _CELL = 2.5, 5.0, 8.0, 1.2, 0.05
_LEAST_STEP, _MOST_STEP, _MOST_ERROR, _SIDEWAYS = 0.6, 2.2, 0.35, 0.25  # the error is a share of the step
_ROWS, _COLUMNS = 96, 1536
_LEAST_MATCH, _LEAST_VOTES, _MOST_SPREAD, _PAIRS, _SMOOTH_S = 0.4, 6, 0.05, 50, 1.5
_LOW_RAD, _HIGH_RAD = -math.atan(1 / _NEAR), -math.atan(1 / _FAR)


@dataclass(frozen=True)
class Ground:
    """The band (rows, columns) of a level panorama that shows the ground nearby, and the camera's height above that."""

    band: Array
    height_m: float

    @staticmethod
    def of(image: Tensor, camera: ERPCamera) -> "Ground | None":
        """Cut out the band.

        Args:
            image: (3, H, W) a level panorama.
            camera: Its camera.

        Returns:
            The band, or None if the camera's height is not known or the image does not reach down to it.
        """
        low, high = camera.lat_limits_rad
        if camera.height_m is None or low > (_LOW_RAD + _HIGH_RAD) / 2 or high < _HIGH_RAD:
            return None
        rows = ((high - np.linspace(_HIGH_RAD, _LOW_RAD, _ROWS)) / (high - low) * image.shape[1] - 0.5).clip(0)
        first = int(rows[0])
        band = F.adaptive_avg_pool1d(image[1, first : int(rows[-1]) + 2].float(), _COLUMNS)
        rows = rows - first
        shares = (1 - abs(rows[:, None] - np.arange(len(band)))).clip(0) * (rows <= len(band) - 1)[:, None]
        return Ground((torch.from_numpy(shares).float() @ band).round().byte().numpy(), camera.height_m)

    def at(self, offsets_m: Array) -> Array:
        """Its brightness (...) at places (..., 2) in its panorama frame. It is 0 or less where nothing was seen."""
        lat = -np.arctan2(self.height_m, np.hypot(offsets_m[..., 0], offsets_m[..., 1]))
        rows = (_HIGH_RAD - lat) / (_HIGH_RAD - _LOW_RAD) * (_ROWS - 1)
        columns = (0.5 - np.arctan2(offsets_m[..., 1], offsets_m[..., 0]) / math.tau) * _COLUMNS - 0.5
        return ndimage.map_coordinates(self.band, [rows, columns.clip(0, _COLUMNS - 1)], np.float32, order=1)


def _edges(ground: Ground, origin_m: Array, heading_rad: float, way_rad: float, slack: Array) -> Array:
    """The patch that lies the way `way_rad` from `origin_m`, with `slack` (2,) more cells each side, seen from above.

    Only changes along the way tell a step's length. Strong ones are damped, as they are often a car's.
    """
    near, far, side = np.round(np.array([_NEAR, _PATCH_END, _HALF_WIDTH]) / _CELL)
    along, across = np.arange(near - slack[0], far + slack[0]), np.arange(-side - slack[1], side + slack[1])
    cells_m = _CELL * ground.height_m * np.stack(np.meshgrid(along, across, indexing="ij"), -1)
    view = ground.at(turned(origin_m + turned(cells_m, way_rad), -heading_rad))
    edges = np.tanh((view[2:] - view[:-2]) / 8) * (view[2:] > 0) * (view[:-2] > 0)
    return edges - edges.mean(0)


def _correlation(area: Array, patch: Array) -> Array:
    """The sum of their products at each place where `patch` lies wholly in `area`. scipy.signal is slow to import."""
    size, (rows, columns) = [fft.next_fast_len(side, True) for side in area.shape], np.subtract(area.shape, patch.shape)
    return fft.irfft2(fft.rfft2(area, size) * fft.rfft2(patch, size).conj(), size)[: rows + 1, : columns + 1]


def _shortfall(near: Ground, far: Ground, poses: Array) -> float:
    """The log factor by which the step between their poses (2, 3) is too short, or NaN, by the ground beyond `near`."""
    step_m, cell_m = poses[0, :2] - poses[1, :2], _CELL * near.height_m
    slack = np.ceil([_MOST_ERROR * np.hypot(*step_m) / cell_m, _SIDEWAYS / _CELL]).astype(int)
    way_rad = math.atan2(step_m[1], step_m[0])
    patch = _edges(near, 0 * step_m, poses[0, 2], way_rad, 0 * slack)
    area = _edges(replace(far, height_m=near.height_m), step_m, poses[1, 2], way_rad, slack)
    energies = _correlation(area**2, np.ones_like(patch)).clip(0) * np.square(patch).sum()
    matches = (_correlation(area, patch) / np.sqrt(energies + 1)).max(1)
    best = int(matches.argmax())
    if matches[best] < _LEAST_MATCH or best in (0, len(matches) - 1):
        return math.nan
    before, peak, after = matches[best - 1 : best + 2]
    shift = best - slack[0] + (after - before) / (2 * (2 * peak - before - after) + 1e-9)
    return math.log1p(shift * cell_m / np.hypot(*step_m))


def true_scales(grounds: Sequence[Ground | None], poses: Array, times_s: Array) -> Array | None:
    """The factor (S,) by which each step of a path (S, 3) is too short, or None if the ground does not tell."""
    gone_m, votes = np.cumsum(np.hypot(*np.diff(poses[:, :2], axis=0, prepend=poses[:1, :2]).T)), []
    for first in range(0, len(poses), len(poses) // (_PAIRS + 1) + 1):
        if (before := grounds[first]) is None:
            continue
        last = int(np.searchsorted(gone_m, gone_m[first] + _LEAST_STEP * before.height_m))
        if (
            last < len(poses)
            and gone_m[last] - gone_m[first] < _MOST_STEP * before.height_m
            and (after := grounds[last])
        ):
            # A camera that looks a little down lengthens the step behind as much as it shortens that ahead.
            sides = _shortfall(before, after, poses[[first, last]]), _shortfall(after, before, poses[[last, first]])
            votes.append((sum(sides) / 2, times_s[[first, last]].mean()))
    values, at_s = np.reshape(sorted(vote for vote in votes if not math.isnan(vote[0])), (-1, 2)).T
    if len(values) < max(_LEAST_VOTES, len(votes) / 4):
        return None
    weights = np.cumsum(np.exp(-np.square((times_s[:, None] - at_s) / _SMOOTH_S) / 2) + 0.02, 1)
    medians = values[(weights < weights[:, -1:] / 2).sum(1)]
    if np.median(abs(values - np.interp(at_s, times_s, medians))) > _MOST_SPREAD:
        return None
    return np.exp(ndimage.uniform_filter1d(medians, 5, mode="nearest"))
