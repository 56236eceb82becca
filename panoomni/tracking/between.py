"""The frames between two that were searched. Frames that close together would repeat each other's errors."""

from dataclasses import dataclass

import numpy as np

from panoomni.geometry.sphere import wrap_angle
from panoomni.tracking.sightings import Array

SEARCH_STEP_S = 0.19
_SAME_TURN_RAD = 0.05


@dataclass(frozen=True, slots=True)
class Moment:
    """One frame.

    Attributes:
        stop: The last searched frame, counted among those. It is this frame itself if that `is_searched`.
        pose: x, y, z and heading, if they were given. Otherwise only the heading is known, as the images' turns add up.
    """

    stop: int
    is_searched: bool
    time_s: float
    pose: tuple[float, float, float, float]


def pose_between(moment: Moment, ends: tuple[Moment, Moment], fitted: Array, has_poses: bool) -> Array:
    """The pose (4,) of a moment between the searched `ends`, which were fitted at the poses (2, 4)."""
    share, known = share_between(moment, ends), np.array([one.pose for one in ends])
    steps = np.array([moment.pose - known[0], known[1] - known[0], fitted[1] - fitted[0]])
    steps[:, 3] = wrap_angle(steps[:, 3])
    # The path is straight, but for how it is known to bend. A hand shakes, and the images show that.
    is_known = has_poses or abs(wrap_angle(steps[2, 3] - steps[1, 3])) < _SAME_TURN_RAD
    return fitted[0] + share * steps[2] + is_known * (steps[0] - share * steps[1])


def share_between(moment: Moment, ends: tuple[Moment, Moment]) -> float:
    """How far it is in time from the first to the second."""
    return (moment.time_s - ends[0].time_s) / max(ends[1].time_s - ends[0].time_s, 1e-6)


def reports_between(before: Array, after: Array, share: float, step_s: float) -> Array:
    """The `REPORT`s at `share` of the way between two stops that are `step_s` apart. The nearer gives the objects."""
    if share > 0.5:
        return reports_between(after, before, 1 - share, -step_s)
    reports = before.copy()
    reports["box"][:, :2] += share * step_s * before["velocity_m_s"]
    _, own, other = np.intersect1d(before["id"], after["id"], return_indices=True)
    changes = after["box"][other] - before["box"][own]
    changes[:, 6] = wrap_angle(2 * changes[:, 6]) / 2
    reports["box"][own] = before["box"][own] + share * changes
    reports["score"][own] += share * (after["score"][other] - before["score"][own])
    return reports
