"""Walks with a camera in the hand: through a flat, or round the plain shapes."""

import math

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from panoomni.data.render.mesh import Array
from panoomni.data.render.roles import SHAPE_CLASSES
from panoomni.data.render.rooms.flat import furnish_flat
from panoomni.data.render.scene import Scene
from panoomni.data.render.shapes import scatter_shapes
from panoomni.data.render.video.film import STEP_S, Film, clock, distances_m

_SPEED_M_S, _HURRIED_M_S = 0.8, 1.2
_PACE_M, _SWAY_M, _BOB_M = 0.55, 0.02, 0.012
_CORNER_M, _TURN_S = 0.2, 0.7  # the scales over which the path and the heading are smoothed
_CIRCLE_M, _RING_M = 3.3, (6.5, 8.5)


def _walk(rng: Generator, loop_m: Array, height_m: float, duration_s: float, speed_m_s: float) -> Film:
    """Round and round a closed line (N, 2)."""
    marks_m, gone_m = distances_m(loop_m), speed_m_s * clock(duration_s)
    at_m = np.stack([np.interp(gone_m % marks_m[-1], marks_m, one) for one in loop_m.T], -1)
    at_m = ndimage.gaussian_filter1d(at_m, _CORNER_M / speed_m_s / STEP_S, 0, mode="nearest")
    east, north = np.gradient(at_m, axis=0).T
    yaw_rad = ndimage.gaussian_filter1d(np.unwrap(np.arctan2(north, east)), _TURN_S / STEP_S, mode="nearest")
    swing = math.pi * gone_m / _PACE_M
    at_m += _SWAY_M * np.sin(swing)[:, None] * np.stack([-np.sin(yaw_rad), np.cos(yaw_rad)], -1)
    yaw_rad += 0.02 * np.cos(swing) + rng.uniform(-math.pi, math.pi) * (rng.random() < 0.5)
    return Film(np.column_stack([at_m, height_m + _BOB_M * np.sin(2 * swing), yaw_rad]))


def walk_flat(scene: Scene, camera_height_m: float, duration_s: float) -> Film:
    """Fill an empty `scene` with a random flat, and tour it. The walker hurries if time is short."""
    tour_m = furnish_flat(scene, camera_height_m)
    speed_m_s = float(np.clip(distances_m(tour_m)[-1] / duration_s, _SPEED_M_S, _HURRIED_M_S))
    return _walk(scene.rng, tour_m, camera_height_m, duration_s, speed_m_s)


def walk_shapes(scene: Scene, camera_height_m: float, duration_s: float) -> Film:
    """Fill an empty `scene` with one shape and a ring of eight more, and walk round between them."""
    rng = scene.rng
    scatter_shapes(scene, camera_height_m, 8, _RING_M)
    scene.stand(scene.draw(str(rng.choice(SHAPE_CLASSES))), (0, 0), rng.uniform(-math.pi, math.pi))
    turn_rad = rng.uniform(0, math.tau) + rng.choice([-1, 1]) * np.linspace(0, math.tau, 200)
    radius_m = _CIRCLE_M + 0.25 * np.sin(3 * turn_rad + rng.uniform(0, math.tau))
    loop_m = radius_m[:, None] * np.stack([np.cos(turn_rad), np.sin(turn_rad)], -1)
    return _walk(rng, loop_m, camera_height_m, duration_s, _SPEED_M_S)
