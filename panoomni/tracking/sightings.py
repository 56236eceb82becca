"""A prediction as a measurement: a good bearing, and a rough range whose error stays with the object."""

import math
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.special import expit, logit

from panoomni.geometry.range_error import match_probability
from panoomni.geometry.sphere import wrap_angle
from panoomni.io.results import Objects

Array = NDArray[Any]

# `box` is in the panorama frame. `view` is its bearing and log range, and `stds` their noise from one view to the next.
# `presence` is what its score would be if its range were sure.
SIGHTING = np.dtype(
    [
        ("stop", int), ("track", int), ("label", int), ("has_front", bool), ("usual_speed_m_s", float),
        ("score", float), ("presence", float), ("box", float, 7), ("view", float, 2), ("stds", float, 2),
    ]
)  # fmt: skip
# `pose` is x, y and heading, and `correction` what the objects added to one that was given. `scale_std` is of a log
# factor that all of the stop's ranges share.
STOP = np.dtype(
    [
        ("time_s", float), ("pose", float, 3), ("correction", float, 3), ("z_m", float), ("is_still", bool),
        ("scale_std", float),
    ]
)  # fmt: skip

# An object of unusual size seems too near or too far in every frame, by this standard deviation of log range.
OWN_SCALE_STD = 0.06
_USUAL_RANGE_STD, _LEAST_RANGE_STD, _NOISE_SHARE = 0.08, 0.04, 0.8
_BEARING_STD_RAD, _CENTRE_STD_SHARE = 0.003, 0.05  # the share is of the object's diagonal
# A weak box is often of a half-hidden object. At a score of 0 its noise is greater by a factor, and it seems too far.
_DOUBT, _WEAK_SCALE_STD, _WEAK_LOG_RANGE = 3.0, 0.3, 0.05
TAIL = 4.0  # the degrees of freedom of the errors' Student distribution
_NEW_OBJECTS = 0.15  # in each frame, for each radian and each unit of log range
_OTHER_CLASS, _SIZE_STD = 2.0, 0.25
_TWIN_SHARE, _RANGE_POWER = 0.25, 1.5
# A range's error lasts some seconds, and a bearing's less long. So a new view tells only this much of them.
FRESH_SHARES = np.array([1.0, 0.3])

_FURNITURE = "bed chair sofa table desk dresser cabinet fridge sink lamp bathtub toilet tv".split()  # noqa: SIM905
_USUAL_SPEEDS_M_S = {
    **dict.fromkeys(("car", "truck", "bus", "motorcycle", "vehicle", "van"), 9.0),
    **dict.fromkeys(("cyclist", "bicycle"), 4.0),
    **dict.fromkeys(("pedestrian", "person"), 1.2),
    **dict.fromkeys(_FURNITURE, 0.0),
}
_ANY_SPEED_M_S = 2.0


def blank(count: int, kind: np.dtype[np.void]) -> Array:
    """`count` records of zeros."""
    return np.zeros(count, kind)


def turned(vectors: Array, angles_rad: Any) -> Array:
    """Vectors (..., 2) turned counter-clockwise."""
    x, y, cos, sin = vectors[..., 0], vectors[..., 1], np.cos(angles_rad), np.sin(angles_rad)
    return np.stack([cos * x - sin * y, sin * x + cos * y], -1)


def views_of(offsets_m: Array) -> tuple[Array, Array]:
    """The bearing and log range (..., 2) of offsets (..., 2) from a camera, and their Jacobian (..., 2, 2)."""
    x, y = offsets_m[..., 0], offsets_m[..., 1]
    squares = np.maximum(x * x + y * y, 0.01)
    jacobian = np.stack([-y, x, x, y], -1).reshape(*x.shape, 2, 2) / squares[..., None, None]
    return np.stack([np.arctan2(y, x), np.log(squares) / 2], -1), jacobian


def view_errors(seen: Array, expected: Array) -> Array:
    """The differences (..., 2) of views."""
    errors = seen - expected
    errors[..., 0] = wrap_angle(errors[..., 0])
    return errors


def diagonal(values: Array) -> Array:
    """Matrices (..., K, K) with these values (..., K) on their diagonals."""
    return values[..., None] * np.eye(values.shape[-1])


def log_odds(errors: Array, covariances: Array) -> Array:
    """How much likelier (...) views with these errors (..., 2) are of the expected object than of a new one."""
    a, b, c, (u, v) = covariances[..., 0, 0], covariances[..., 0, 1], covariances[..., 1, 1], np.moveaxis(errors, -1, 0)
    determinants = a * c - b * b
    misfits = (c * u * u - 2 * b * u * v + a * v * v) / determinants
    return -np.log(math.tau * _NEW_OBJECTS * np.sqrt(determinants)) - (TAIL / 2 + 1) * np.log1p(misfits / TAIL)


def unlikeness(labels: Array, sizes_m: Array, sightings: Array) -> Array:
    """What (T, N) to take from the log odds of T objects, with labels (T,) and sizes (T, 3), for looking different."""
    own, seen = (np.log([np.hypot(*one.T[:2]), one[:, 2]]).T for one in (sizes_m, sightings["box"][:, 3:6]))
    misfits = np.square((own[:, None] - seen) / _SIZE_STD).sum(-1)
    return misfits / 2 + _OTHER_CLASS * (labels[:, None] != sightings["label"])


def heading_votes(sightings: Array, camera_headings_rad: Any) -> Array:
    """Complex votes (N, 2) for the direction of each front and for the axis of each box, in the world. They add up."""
    turns = np.exp(1j * (sightings["box"][:, 6] + camera_headings_rad))
    return np.stack([turns, turns**2], -1)


def voted_headings(votes: Array) -> Array:
    """The headings (...) in radians that sums (..., 2) of `heading_votes` give. A box seen backwards does no harm."""
    axes_rad = np.angle(votes[..., 1]) / 2
    return wrap_angle(axes_rad + math.pi * ((votes[..., 0] * np.exp(-1j * axes_rad)).real < 0))


def scale_stds(scores: Array) -> Array:
    """The standard deviation of the own error of scale of objects whose best boxes have these scores."""
    return OWN_SCALE_STD + _WEAK_SCALE_STD * (1 - scores) ** 2


def rescored(scores: Array, range_stds_m: Array, sign: int = 1) -> Array:
    """Scores (N,) lowered for doubt of the range, as the detector lowers its own. With `sign` -1 that is undone."""
    near_enough = match_probability(torch.from_numpy(range_stds_m)).numpy()
    return expit(logit(scores) + sign * _RANGE_POWER * np.log(near_enough))


def _twins(rows: Array) -> Array:
    """Which (N,) are a better box under another name, such as a van that is both a car and a lorry."""
    extents = rows["box"][:, [5, 2]] * np.exp(-rows["view"][:, 1:])  # in the image
    gaps = np.stack(
        [wrap_angle(rows["view"][:, None, 0] - rows["view"][:, 0]), *(one[:, None] - one for one in extents.T)]
    )
    is_twin = (abs(gaps) < _TWIN_SHARE * extents[:, 0]).all(0) & (rows["label"][:, None] != rows["label"])
    return np.triu(is_twin, 1).any(0)


def sightings_of(objects: Objects, stop: int, labels: dict[str, int]) -> Array:
    """One frame's predictions as `SIGHTING`s. `labels` numbers the class names, and gains those that are new."""
    found, names = objects.found, [objects.classes[label] for label in objects.found.labels.tolist()]
    rows = blank(len(found), SIGHTING)
    rows["stop"], rows["score"], rows["box"] = stop, found.scores.numpy(), found.boxes.numpy()
    rows["label"] = [labels.setdefault(name, len(labels)) for name in names]
    rows["has_front"] = [objects.has_front(name) for name in names]
    rows["usual_speed_m_s"] = [_USUAL_SPEEDS_M_S.get(name, _ANY_SPEED_M_S) for name in names]
    rows["view"] = views_of(rows["box"][:, :2])[0]
    ranges_m, doubt = np.exp(rows["view"][:, 1]), 1 + _DOUBT * (1 - rows["score"]) ** 2
    rows["view"][:, 1] -= _WEAK_LOG_RANGE * (1 - rows["score"]) ** 2
    centre_stds = _CENTRE_STD_SHARE * np.hypot(*rows["box"][:, 3:5].T) / ranges_m * doubt
    range_stds = _USUAL_RANGE_STD if found.range_stds_m is None else found.range_stds_m.numpy() / ranges_m
    rows["presence"] = rescored(rows["score"], range_stds * ranges_m, -1)
    range_stds = np.maximum(_NOISE_SHARE * range_stds, _LEAST_RANGE_STD)
    rows["stds"] = np.stack([np.hypot(_BEARING_STD_RAD, centre_stds), np.hypot(range_stds, centre_stds)], -1)
    return rows[~_twins(rows)]
