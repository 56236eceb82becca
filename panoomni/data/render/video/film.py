"""What happens in a video: the camera's path, and the things that move. The world's z is up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array, yaw_matrix
from panoomni.data.render.people import striding
from panoomni.data.render.scene import Item, Scene

STEP_S = 0.1
STRIDE_M = 0.3  # the farthest that a foot gets ahead of the body
_GAIT_M = 1.4  # two paces


def clock(duration_s: float) -> Array:
    """The times (T,) at which tracks are sampled. They reach past `duration_s`."""
    return np.arange(math.ceil(duration_s / STEP_S) + 2) * STEP_S


def distances_m(points_m: Array) -> Array:
    """How far (N,) along a line each of its points (N, 2) is."""
    return np.append(0, np.linalg.norm(np.diff(points_m, axis=0), axis=1).cumsum())


def along_line(points_m: Array, gone_m: Array) -> Array:
    """The x, y and unwrapped direction (T, 3) at `gone_m` (T,) along a smooth line of points (N, 2)."""
    marks_m, (east, north) = distances_m(points_m), np.gradient(points_m, axis=0).T
    return np.stack([np.interp(gone_m, marks_m, one) for one in (*points_m.T, np.unwrap(np.arctan2(north, east)))], -1)


def at_time(samples: Array, time_s: float) -> Array:
    """The row (C,) at `time_s` of samples (T, C) that are taken at the times of `clock`."""
    index, share = divmod(time_s / STEP_S, 1)
    return (1 - share) * samples[int(index)] + share * samples[int(index) + 1]


@dataclass(frozen=True)
class Mover:
    """An object with a `track` (T, 4) of x, y, z above the ground and yaw. It is there while `present` (T,)."""

    prop: Prop
    track: Array
    present: Array

    def speed_m_s(self, time_s: float) -> float:
        """Its speed over the ground."""
        index = int(time_s / STEP_S)
        return math.dist(*self.track[index : index + 2, :2]) / STEP_S

    def item(self, time_s: float) -> Item:
        """It at `time_s`, on level ground."""
        mesh, (*at_m, yaw_rad) = self.prop.mesh, at_time(self.track, time_s)
        if self.prop.kind == "pedestrian":
            mesh = striding(mesh, STRIDE_M * math.sin(math.tau * math.dist(at_m[:2], self.track[0, :2]) / _GAIT_M))
        return Item(mesh.moved(yaw_matrix(yaw_rad), at_m), self.prop.kind, yaw_rad, self.prop.name)


@dataclass(frozen=True)
class Film:
    """All that changes in a scene.

    Attributes:
        path: (T, 4) the camera's x, y, z and unwrapped heading at the times of `clock`.
        movers: The objects that move. The scene's own items are still.
        rise_m: The ground's height at x and y.
    """

    path: Array
    movers: Sequence[Mover] = ()
    rise_m: Callable[[Array, Array], Array] = lambda x, _: 0 * x


# Fills an empty scene, given the camera's height in metres and the duration in seconds.
Director = Callable[[Scene, float, float], Film]
