"""Where the camera stands in a room, and what shows of its own support."""

import math
from functools import partial

import numpy as np
from numpy.random import Generator

from panoomni.data.render.mesh import Array
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.rooms.space import Spot

CLEARANCE_M = 0.35


def find_standpoint(room: Room, height_m: float) -> Array | None:
    """A random place (3,) over bare floor with nothing near it, if there is one. Half are near a zone's middle."""
    wanted_m = CLEARANCE_M + room.rng.uniform(0, 0.55) * room.chance(0.6)
    aim_m = (room.plan.zones_m[0] if room.chance(0.5) else room.pick(room.plan.zones_m)).mean(0)
    places_m = room.rng.uniform(room.bounds_m[0], room.bounds_m[1], (40, 2))
    if room.chance(0.5):
        places_m = places_m[np.hypot(*(places_m - aim_m).T).argsort()]
    for clearance_m in (wanted_m, (wanted_m + CLEARANCE_M) / 2, CLEARANCE_M):
        for at_m in places_m:
            size_m = np.array([2 * clearance_m, 2 * clearance_m, 2 * CLEARANCE_M])
            head, legs = Spot(at_m, 0, size_m, height_m - CLEARANCE_M), Spot(at_m, 0, np.array([0.3, 0.3, height_m]))
            if room.space.is_free(head, walkway=True) and room.space.is_free(legs, walkway=True):
                return np.array([*at_m, height_m])
    return None


def keep_clear(room: Room) -> None:
    """Take the space round the camera and below it."""
    at_m, height_m = room.scene.camera_m[:2], room.scene.camera_m[2]
    room.space.take(Spot(at_m, 0, np.array([2 * CLEARANCE_M, 2 * CLEARANCE_M, height_m + CLEARANCE_M])))


def _paint_nadir(rng: Generator, style: str, rgb: Array, rays: Array) -> Array:
    low = rays[..., 2] < -0.8
    x, y = (rays[low][:, :2] / -rays[low][:, 2:]).T  # on a floor that is one unit below
    radius, pixels = np.hypot(x, y), rgb[low].astype(np.float32)
    if style == "tripod":
        turn = (np.arctan2(y, x) + rng.uniform(0, math.tau)) % (math.tau / 3) - math.pi / 3
        legs = (radius * np.abs(np.sin(turn)) < rng.uniform(0.012, 0.03)) & (radius < rng.uniform(0.2, 0.5))
        cover, colour = legs | (radius < rng.uniform(0.04, 0.12)), np.full(3, rng.uniform(15, 60))
    else:
        outside = radius - rng.uniform(0.12, 0.45)
        cover = (-outside / (0.08 if style == "blur" else 0.004)).clip(0, 1)
        colour = pixels.mean(0) if style == "blur" and len(pixels) else rng.uniform(0, 240) + rng.uniform(0, 15, 3)
    painted = rgb.copy()
    painted[low] = pixels + cover[:, None] * (colour - pixels)
    return painted


def cover_nadir(room: Room) -> None:
    """At times, have the image show a tripod, or the patch that hides one. The maps keep the floor there."""
    if room.chance(0.35):
        room.scene.retouch = partial(_paint_nadir, room.rng, room.pick(("tripod", "tripod", "blur", "blur", "disc")))
