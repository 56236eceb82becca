"""The direction of gravity, from the vanishing points of an image's straight edges.

A frame is a rotation (3, 3) whose rows are two horizontal directions at a right angle and then up, in the camera's
frame. Each line votes for the row that it points at, and the frame with most votes wins.
"""

import math

import numpy as np
import torch
from torch import Tensor

from panoomni.geometry.lines import Array, Lines, find_lines
from panoomni.geometry.placement import Placement

_MAX_TILT_DEG = 30.0
_COARSE_LINES = 500
_FINE_LINES = 1200
_FINE_ZOOM = 1.6  # shows far poles and window frames
_GRID_DEG = 2.0
_CANDIDATES = 6
_APART_DEG = 4.0  # nearer than this, two directions are the same answer
_ROW_WEIGHTS = np.array([[0.7], [0.7], [1.0]])  # roads slope, and walls meet at other angles
_TOLERANCE_DEG = 1.5
_RANK_TOLERANCE_DEG = 3.0
_FIT_TOLERANCES_DEG = (5.0, 5.0, 4.5, 4.5, 4.5, 4.5)  # wide, so that poles and trees that lean are averaged

# What clear evidence is. A line that fits is worth one or two votes, and a lead is in standard deviations.
_DEAD_BAND_DEG = 2.0
_STRIP_DEAD_BAND_DEG = 3.0  # strips come from vehicles, which roads put a degree or two off level
_MAX_STRIP_LAT_DEG = 15.0  # of its lines, on average
_MIN_COARSE_LEAD = 2.5
_MIN_LEAD_OVER_LEVEL = 4.0
_MIN_UPRIGHT_LEAD = 2.0
_MIN_LEAD_OVER_RIVAL = 1.5
_MIN_UPRIGHT_VOTES = 15.0
_MIN_TILT_OVER_LEAN = 2.75  # a wood whose trees lean every way may also lean one way as a whole
_MAX_ERROR_DEG = 0.8


def estimate_tilt(image: Tensor, placement: Placement) -> tuple[float, float] | None:
    """The tilt of a camera that is clearly not level, from the upright and horizontal edges in its image.

    Args:
        image: (3, H, W) uint8, equirectangular. Pure black is unseen.
        placement: Its latitudes and longitudes. The tilt is not used.

    Returns:
        `Placement`'s (pitch_deg, roll_deg). None if the camera is within 2 degrees of level (3 if the edges lie in a
        strip round the horizon), or if the edges do not settle on one direction within 30 degrees of the zenith.
    """
    # Most images are level, and a coarse look is enough to tell.
    lines = find_lines(image, placement).longest(_COARSE_LINES)
    frame = _fit(lines)[0]
    votes, level_votes = _votes_beside_level(lines, frame)
    if _tilt_deg(frame) < _DEAD_BAND_DEG or _lead(votes.sum(0), level_votes.sum(0)) < _MIN_COARSE_LEAD:
        return None

    lines = find_lines(image, placement, _FINE_ZOOM).longest(_FINE_LINES)
    frame, error_deg, lead_over_rival = _fit(lines)
    votes, level_votes = _votes_beside_level(lines, frame)
    clear = (
        votes[2].sum() > _MIN_UPRIGHT_VOTES
        and _dead_band_deg(lines, frame) < _tilt_deg(frame) < _MAX_TILT_DEG
        and _lead(votes.sum(0), level_votes.sum(0)) > _MIN_LEAD_OVER_LEVEL
        # Stairs, roofs and hillsides can outvote the floor, but the upright lines near them stay upright.
        and _lead(votes[2], level_votes[2]) > _MIN_UPRIGHT_LEAD
        and lead_over_rival > _MIN_LEAD_OVER_RIVAL
        and error_deg < _MAX_ERROR_DEG
    )
    up = frame[2]
    return (math.degrees(math.asin(up[0])), math.degrees(math.atan2(up[1], up[2]))) if clear else None


def _fit(lines: Lines) -> tuple[Array, float, float]:
    """The frame (3, 3) with most votes, its tilt's standard error in degrees, and its least lead over another tilt."""
    frames = _with_walls(lines, _candidates(lines))
    for tolerance_deg in _FIT_TOLERANCES_DEG:
        frames, covariances = _refine(lines, frames, tolerance_deg)
    votes = _votes(lines, frames, _RANK_TOLERANCE_DEG)[0].sum(1)
    best = votes.sum(1).argmax()
    horizontal, up = frames[best, :2], frames[best, 2]
    # Lines on one side of the sphere leave the tilt towards that side open.
    error_rad = math.sqrt(np.linalg.eigvalsh(horizontal @ covariances[best] @ horizontal.T)[-1])
    rivals = votes[frames[:, 2] @ up < math.cos(math.radians(_APART_DEG))]
    return frames[best], math.degrees(error_rad), min((_lead(votes[best], rival) for rival in rivals), default=math.inf)


def _lead(votes: Array, other_votes: Array) -> float:
    """By how many standard deviations the lines' votes (N,) for one frame exceed their votes (N,) for another.

    Lines that suit both, such as those along a street when the frames differ by a turn about it, count for nothing.
    """
    gains = votes - other_votes
    return gains.sum() / math.sqrt(gains @ gains + 1)


def _votes_beside_level(lines: Lines, frame: Array) -> Array:
    """Each line's votes (2, 3, N) for the rows of a frame (3, 3), and for those of the best level frame."""
    return _votes(lines, np.stack([frame, _with_walls(lines, np.eye(3)[2:])[0]]), _TOLERANCE_DEG)[0]


def _tilt_deg(frame: Array) -> float:
    """The angle from the zenith to a frame's (3, 3) up direction."""
    return math.degrees(math.acos(min(frame[2, 2], 1)))


def _dead_band_deg(lines: Lines, frame: Array) -> float:
    """The largest tilt that a level camera might show with these lines. Some must vote for the frame's (3, 3) up."""
    strip = np.abs(lines.centres[:, 2]).mean() < math.sin(math.radians(_MAX_STRIP_LAT_DEG))
    return max(_STRIP_DEAD_BAND_DEG if strip else _DEAD_BAND_DEG, _MIN_TILT_OVER_LEAN * _lean_deg(lines, frame))


def _spreads_rad(lines: Lines, tolerance_deg: float) -> Array:
    """How far (N,) each line may turn from its vanishing point. Short lines are measured less well."""
    return np.radians(np.hypot(tolerance_deg, 100 / lines.lengths_px**1.5))


def _weights(lines: Lines) -> Array:
    """Each line's whole vote (N,). It grows slowly with length, so that no few lines decide."""
    return (lines.lengths_px / 20) ** 0.25 * np.log1p(0.05 / _spreads_rad(lines, _TOLERANCE_DEG))


def _agreement(lines: Lines, directions: Array, tolerance_deg: float) -> tuple[Array, Array]:
    """How well (..., N), from 0 to 1, lines point at directions (..., 3), and the variances (..., N) of their misses.

    A miss is the sine of the angle from the direction to the line's great circle, so it grows with their distance.
    """
    variances = np.maximum(1 - (directions @ lines.centres.T) ** 2, 0.2) * _spreads_rad(lines, tolerance_deg) ** 2
    return np.maximum(1 - (directions @ lines.normals.T) ** 2 / (2 * variances), 0) ** 2, variances


def _votes(lines: Lines, frames: Array, tolerance_deg: float) -> tuple[Array, Array]:
    """Each line's vote (K, 3, N) for the one row of each frame (K, 3, 3) that it fits best, and the variances."""
    agreement, variances = _agreement(lines, frames, tolerance_deg)
    votes = agreement * _ROW_WEIGHTS
    return votes * (votes == votes.max(1, keepdims=True)) * _weights(lines), variances


def _candidates(lines: Lines) -> Array:
    """The directions (K, 3) near the zenith that most lines point at, apart from each other, and the zenith itself."""
    limit, step = math.sin(math.radians(_MAX_TILT_DEG + _GRID_DEG)), math.radians(_GRID_DEG)
    ticks = np.arange(-int(limit / step), int(limit / step) + 1) * step
    x, y = np.meshgrid(ticks, ticks)
    grid = np.stack([x, y, np.sqrt(1 - x * x - y * y)], -1)[np.hypot(x, y) <= limit]
    upright = lines[np.abs(lines.normals[:, 2]) < limit]
    scores, chosen = _agreement(upright, grid, _TOLERANCE_DEG + _GRID_DEG / 2)[0] @ _weights(upright), []
    for _ in range(_CANDIDATES):
        chosen.append(grid[scores.argmax()])
        scores[grid @ chosen[-1] > math.cos(math.radians(1.5 * _APART_DEG))] = -1
    return np.stack([*chosen, np.eye(3)[2]])


def _with_walls(lines: Lines, ups: Array) -> Array:
    """Frames (K, 3, 3) from `ups` (K, 3) and the two directions across each that most lines point at."""
    forward = np.cross([0, 1, 0], ups)
    forward /= np.linalg.norm(forward, axis=1, keepdims=True)
    left = np.cross(ups, forward)
    x, y, z = np.stack([forward, left, ups]) @ lines.normals.T
    # A line meets the horizon at a right angle to its normal. Upright lines, and those along the horizon, say nothing.
    weights = _weights(lines) * (np.abs(z) > 0.08) * np.hypot(x, y)
    bins = np.floor(np.degrees(np.arctan2(y, x))).astype(int) % 90 + 90 * np.arange(len(ups))[:, None]
    counts = np.bincount(bins.ravel(), weights.ravel(), 90 * len(ups)).reshape(-1, 90)
    smoothed = np.sum([(4 - abs(shift)) * np.roll(counts, shift, 1) for shift in range(-3, 4)], 0)
    yaws_rad = np.radians(smoothed.argmax(1) + 0.5)[:, None]
    first = np.cos(yaws_rad) * forward + np.sin(yaws_rad) * left
    return np.stack([first, np.cross(ups, first), ups], 1)


def _refine(lines: Lines, frames: Array, tolerance_deg: float) -> tuple[Array, Array]:
    """One reweighted Gauss-Newton step on frames (K, 3, 3), and the covariances (K, 3, 3) of their rotations."""
    votes, variances = _votes(lines, frames, tolerance_deg)
    shape = len(frames), 3 * len(lines.normals)
    misses = (frames @ lines.normals.T).reshape(*shape, 1)
    slopes = np.cross(frames[:, :, None], lines.normals).reshape(*shape, 3)
    weighted = (slopes * (votes / variances).reshape(*shape, 1)).transpose(0, 2, 1)
    # In torch, since OpenBLAS would wake its threads for each small matrix. The prior is for frames with no lines.
    covariances = torch.from_numpy(weighted @ slopes + np.eye(3)).inverse().numpy()
    steps = np.cross((covariances @ weighted @ misses).transpose(0, 2, 1), np.eye(3))  # by the step's opposite
    return frames @ torch.from_numpy(steps).contiguous().matrix_exp().mT.numpy(), covariances


def _lean_deg(lines: Lines, frame: Array) -> float:
    """The mean angle by which the lines that vote for a frame's (3, 3) up direction turn from it. Some must."""
    votes, variances = _votes(lines, frame[None], _FIT_TOLERANCES_DEG[-1])
    distances = np.sqrt(variances[0, 2]) / _spreads_rad(lines, _FIT_TOLERANCES_DEG[-1])
    leans_rad = np.abs(lines.normals @ frame[2]) / distances
    return math.degrees(np.average(leans_rad, weights=votes[0, 2] / _spreads_rad(lines, _TOLERANCE_DEG) ** 2))
