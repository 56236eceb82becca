"""The vehicles, cyclists and pedestrians that move in a drive. Each is tried on a few tracks until one is free."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import ArrayLike

from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array
from panoomni.data.render.people import cyclist
from panoomni.data.render.scene import Scene, heading
from panoomni.data.render.streets import KERB_M, LANE_M, Road, Traffic, draw_vehicle
from panoomni.data.render.video.film import STEP_S, STRIDE_M, Mover, distances_m

SIGHT_M = 90.0  # a vehicle that is farther from the camera is left out
CARRIER_M = (5.0, 2.0)  # the length and width of the camera's own vehicle
_SIGHT_ON_FOOT_M = 60.0
_TRIES = 12


def footprints(track: Array, size_m: ArrayLike) -> Array:
    """The least and the greatest x and y (T, 2, 2) of a length and width `size_m` on a track (T, 4)."""
    cos, sin, (length_m, width_m) = np.abs(np.cos(track[:, 3])), np.abs(np.sin(track[:, 3])), np.asarray(size_m)
    half_m = np.stack([cos * length_m + sin * width_m, sin * length_m + cos * width_m], -1) / 2
    return np.stack([track[:, :2] - half_m, track[:, :2] + half_m], 1)


def _meet(first: Array, second: Array) -> bool:
    return bool(((first[..., 0, :] < second[..., 1, :]) & (second[..., 0, :] < first[..., 1, :])).all(-1).any())


class _Flow:
    """The movers so far, and the ground that they and the camera's vehicle take at each time."""

    def __init__(self, scene: Scene, roads: Sequence[Road], carrier: Array, hand: int) -> None:
        self.rng, self.roads, self.carrier, self.hand = scene.rng, roads, carrier, hand
        self.times_s = np.arange(len(carrier)) * STEP_S
        self.still = np.reshape(scene.taken_m, (-1, 2, 3))[..., :2]
        self.taken, self.movers = [footprints(carrier, np.add(CARRIER_M, (4, 0.2)))], list[Mover]()

    def add(self, prop: Prop, propose: Callable[[], Array], margin_m: tuple[float, float], sight_m: float) -> None:
        for _ in range(_TRIES):
            track = propose()
            present = np.linalg.norm(track[:, :2] - self.carrier[:, :2], axis=1) < sight_m
            ground = footprints(track, prop.mesh.size_m[:2] + margin_m)
            ground[~(present | np.roll(present, 1))] = np.nan
            if present.any() and not _meet(ground, np.array(self.taken)) and not _meet(ground[:, None], self.still):
                self.taken.append(ground)
                self.movers.append(Mover(prop, track, present))
                return

    def _meeting(self, reach_m: float) -> tuple[Road, float, Array]:
        """A road, a place along it within `reach_m` of the camera at some time, and the times (T,) since then."""
        index = self.rng.integers(len(self.times_s))
        offsets = np.array([heading(road.yaw_rad) @ (self.carrier[index, :2] - road.at_m) for road in self.roads])
        weights = 1 / (1 + (offsets[:, 1] / 15) ** 2)
        which = self.rng.choice(len(weights), p=weights / weights.sum())
        along_m = offsets[which, 0] + self.rng.uniform(-reach_m, reach_m)
        return self.roads[which], along_m, self.times_s - self.times_s[index]

    def _track(self, road: Road, start_m: tuple[float, float], yaw_rad: float, gone_m: Array) -> Array:
        """A straight track from a place on `road`, at `yaw_rad` to it. It steps up on to the pavement."""
        yaw_rad += road.yaw_rad
        at_m = road.point(*start_m) + gone_m[:, None] * heading(yaw_rad)[0]
        off_m = np.min([np.abs((at_m - one.at_m) @ heading(one.yaw_rad)[1]) - one.half_m for one in self.roads], 0)
        return np.column_stack([at_m, np.interp(off_m, [-0.3, 0], [0, KERB_M]), np.full(len(at_m), yaw_rad)])

    def riding(self, speeds_m_s: tuple[float, float], by_kerb: bool) -> Array:
        rng, (road, along_m, since_s) = self.rng, self._meeting(50)
        left_m = road.lane_m(int(rng.integers(road.lanes)))
        left_m = rng.choice([-1, 1]) * (road.lanes * LANE_M / 2 - 0.3) if by_kerb else left_m
        swing, period_s, phase = rng.uniform([0, 3, 0], [0.35, 6, math.tau])
        gone_m = rng.uniform(*speeds_m_s) * (since_s + swing * period_s * np.sin(since_s / period_s + phase))
        start_m = (along_m, left_m + rng.uniform(-0.2, 0.2))
        return self._track(road, start_m, math.pi * (left_m * self.hand > 0), gone_m)

    def walking(self) -> Array:
        rng, (road, along_m, since_s) = self.rng, self._meeting(30)
        speed_m_s, side = rng.uniform(0.9, 1.7), rng.choice([-1, 1])
        start_m = (along_m, side * (road.half_m + rng.uniform(0.5, 1.9)))
        if rng.random() < 0.08:
            gone_m = (speed_m_s * (since_s + rng.uniform(0, 8))).clip(0, 2 * abs(start_m[1]))
            return self._track(road, start_m, -side * math.pi / 2, gone_m)
        gone_m = speed_m_s * since_s.clip(-rng.uniform(5, 15), rng.uniform(5, 15))
        return self._track(road, start_m, math.pi * rng.integers(2), gone_m)


def set_moving(scene: Scene, roads: Sequence[Road], carrier: Array, traffic: Traffic) -> list[Mover]:
    """Movers on `roads` that meet neither each other, nor what `scene` has taken, nor the track `carrier` (T, 4)."""
    flow, rng = _Flow(scene, roads, carrier, traffic.hand), scene.rng
    way_m, duration_s = distances_m(carrier[:, :2])[-1], len(carrier) * STEP_S
    for _ in range(1 + rng.poisson(traffic.busy * roads[0].lanes * (1.5 + duration_s / 8))):
        flow.add(draw_vehicle(scene, traffic.fleet), partial(flow.riding, (4, 12), False), (3, 0.1), SIGHT_M)
    for _ in range(1 + rng.poisson(traffic.busy * (0.5 + duration_s / 10))):
        flow.add(cyclist(scene), partial(flow.riding, (3, 6), True), (1, 0.1), _SIGHT_ON_FOOT_M)
    for _ in range(2 + rng.poisson(traffic.busy * (5 + way_m / 12))):
        flow.add(scene.draw("pedestrian"), flow.walking, (2 * STRIDE_M + 0.2, 0.05), _SIGHT_ON_FOOT_M)
    return flow.movers
