"""A drive along a street, perhaps with a turn at its crossing. It starts at x = 0 and goes along x."""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator
from scipy import ndimage

from panoomni.data.render import textures
from panoomni.data.render.cars import draw_car
from panoomni.data.render.mesh import Array, Material
from panoomni.data.render.scene import Item, Scene, heading
from panoomni.data.render.streets import (
    LANE_M,
    Road,
    Traffic,
    fill_block,
    lay_asphalt,
    light_outdoors,
    mark_lanes,
    parking_row,
)
from panoomni.data.render.video.film import STEP_S, Film, along_line, clock, distances_m
from panoomni.data.render.video.traffic import CARRIER_M, SIGHT_M, footprints, set_moving

_TOP_M_S, _TURN_M_S, _ACCELERATION_M_S2 = 14.0, 3.5, 2.5
_TURN_M = 5.0  # the scale over which a corner is rounded
_BLOCK_M, _EDGE_M = 50.0, 42.0  # a block's length, and how far its back is from the road's axis
_HEADROOM_M = 3.5
_SUN_RANGE_M = 1e5  # so far that its light is the same all along the way
_PARKED_M = 60.0  # cars are parked this far beyond the ends of the drive


def _distances(wanted_m_s: Array, turn_m: float = math.inf) -> Array:
    """How far (T,) a driver gets who wants these speeds (T,), and slows for a turn that is `turn_m` along."""
    gone_m, speed_m_s, most = [0.0], None, _ACCELERATION_M_S2 * STEP_S
    for wanted in wanted_m_s[:-1]:
        wanted = min(wanted, math.sqrt(_TURN_M_S**2 + 4 * max(abs(gone_m[-1] - turn_m) - _TURN_M, 0)))
        speed_m_s = wanted if speed_m_s is None else np.clip(wanted, speed_m_s - most, speed_m_s + most)
        gone_m.append(gone_m[-1] + speed_m_s * STEP_S)
    return np.array(gone_m)


def _wanted_speeds(rng: Generator, times_s: Array) -> Array:
    """Speeds (T,) that change every few seconds. Some drives start from rest, and some stop on the way."""
    count = math.ceil(times_s[-1] / 2) + 1
    speeds_m_s = rng.uniform(3, _TOP_M_S, count) * (rng.random(count) > 0.1)
    speeds_m_s[:2] = rng.uniform(3, _TOP_M_S, 2) * [rng.random() > 0.25, 1]
    spans_s = rng.uniform(3, 6, count)
    spans_s[0] = rng.uniform(1, 3)
    return speeds_m_s[np.searchsorted(spans_s.cumsum(), times_s)]


def _route(rng: Generator, main: Road, crossing: Road, hand: int, turn: int, length_m: float) -> Array:
    """A smooth line (N, 2) in the lanes. `turn` is 1 to go left at the crossing, -1 to go right, or 0."""
    lanes_m = [main.lane_m(lane) for lane in range(main.lanes) if main.lane_m(lane) * hand <= 0]
    corner_m = crossing.point(0, crossing.lane_m(int(turn * hand < 0)))[0] if turn else length_m + 30
    corners = [(-30.0, rng.choice(lanes_m))]
    x_m = rng.uniform(0, 20)
    while x_m + 30 < corner_m:
        corners += [(x_m, corners[-1][1]), (x_m + 20, rng.choice(lanes_m))]
        x_m += rng.uniform(40, 80)
    corners.append((corner_m, corners[-1][1]))
    corners += [(corner_m, turn * (length_m + 30))] * abs(turn)
    marks_m = distances_m(np.array(corners))
    steps_m = np.arange(0, marks_m[-1], 0.25)
    line_m = np.stack([np.interp(steps_m, marks_m, one) for one in np.transpose(corners)], -1)
    line_m += rng.uniform(0.05, 0.25) * np.sin(steps_m[:, None] / rng.uniform(7, 14, 2) + rng.uniform(0, math.tau, 2))
    return ndimage.gaussian_filter1d(line_m, _TURN_M / 0.25, 0, mode="nearest")[120:]


def _line_with_blocks(scene: Scene, road: Road, ends_m: Array, paving: Material, traffic: Traffic) -> None:
    """Pavements and all that stands on and behind them, on both sides of a stretch of `road`."""
    cuts_m = np.linspace(ends_m[0], ends_m[1], max(round((ends_m[1] - ends_m[0]) / _BLOCK_M), 1) + 1)
    for start_m, end_m in pairwise(cuts_m):
        block, half_m = Scene(scene.library, scene.rng), (end_m - start_m) / 2
        for side in (1, -1):
            fill_block(block, -half_m, half_m, side * road.half_m, paving, traffic, _EDGE_M)
        at_m = road.point(start_m + half_m, 0)
        scene.fit(block.items, at_m, road.yaw_rad)
        for taken_m in block.taken_m:
            taken_m[:, :2] = np.sort(taken_m[:, :2] @ heading(road.yaw_rad) + at_m, 0)
        scene.taken_m += block.taken_m


def _park(scene: Scene, road: Road, ends_m: Array, traffic: Traffic) -> None:
    """Rows of cars along both kerbs of a stretch of `road`, wherever there is room."""
    rng = scene.rng
    for side in (1, -1) if road.parking else ():
        for start_m in np.arange(ends_m[0], ends_m[1], _BLOCK_M):
            row_m = np.array([start_m, min(start_m + _BLOCK_M, ends_m[1])])
            for along_m in parking_row(rng, row_m, 5.2 + 1.2 * traffic.fleet):
                yaw_rad = road.yaw_rad + math.pi * ((side * traffic.hand > 0) != (rng.random() < 0.1))
                at_m = road.point(along_m, side * (road.half_m - 1.25) + rng.normal(0, 0.1))
                scene.place(draw_car(scene, traffic.fleet), at_m, yaw_rad + rng.normal(0, 0.03))


def _overhangs(item: Item, road: Road) -> bool:
    """Whether traffic would drive through it."""
    points_m = item.mesh.corners.reshape(-1, 3)
    left_m = (points_m[points_m[:, 2] < _HEADROOM_M, :2] - road.at_m) @ heading(road.yaw_rad)[1]
    return bool((np.abs(left_m) < road.lanes * LANE_M / 2).any())


def _build(scene: Scene, main: Road, crossing: Road, carrier: Array, traffic: Traffic) -> None:
    """All that is still, as far as it can be seen from the track `carrier` (T, 4)."""
    low_m, high_m = carrier[:, :2].min(0), carrier[:, :2].max(0)
    (west_m, south_m), (east_m, north_m) = low_m - SIGHT_M - 10, high_m + SIGHT_M + 10
    lay_asphalt(scene, (west_m - 50, south_m - 50), (east_m + 50, north_m + 50))
    mark_lanes(scene, main, west_m, east_m)
    mark_lanes(scene, crossing, south_m, north_m)
    paving, (before_m, after_m) = textures.tiles(scene.rng), crossing.at_m[0] + np.array([-1, 1]) * crossing.half_m
    for road, *ends_m in (
        (main, west_m, before_m),
        (main, after_m, east_m),
        (crossing, south_m, -_EDGE_M),
        (crossing, _EDGE_M, north_m),
    ):
        _line_with_blocks(scene, road, np.array(ends_m), paving, replace(traffic, busy=traffic.busy / 2))
    for road in (main, crossing):
        scene.items[:] = [item for item in scene.items if not (item.kind == "vegetation" and _overhangs(item, road))]
    first = len(scene.taken_m)
    swept = np.pad(footprints(carrier, CARRIER_M), ((0, 0), (0, 0), (0, 1))) + np.array([[0, 0, 0], [0, 0, 10]])
    scene.taken_m += list(swept)
    for road, *ends_m in (
        (main, low_m[0] - _PARKED_M, before_m - 6),
        (main, after_m + 6, high_m[0] + _PARKED_M),
        (crossing, low_m[1] - _PARKED_M / 2, -main.half_m - 6),
        (crossing, main.half_m + 6, high_m[1] + _PARKED_M / 2),
    ):
        _park(scene, road, np.array(ends_m), traffic)
    del scene.taken_m[first : first + len(swept)]  # traffic may go where the camera has been


def drive_street(scene: Scene, camera_height_m: float, duration_s: float) -> Film:
    """Fill an empty `scene` with a random street, and drive along it."""
    rng, traffic = scene.rng, Traffic.random(scene.rng)
    main = Road(np.zeros(2), 0.0, int(rng.choice([2, 2, 3, 4])), rng.random() < 0.85)
    turn, share = int(rng.choice([0, 1, -1], p=[0.5, 0.25, 0.25])), rng.uniform(0.25, 0.5)
    mount_rad = rng.uniform(-math.pi, math.pi) * (rng.random() < 0.6)
    wanted_m_s = _wanted_speeds(rng, clock(duration_s))
    length_m = _distances(wanted_m_s)[-1]
    crossing = Road(np.array([max(share * length_m, 12), 0]), math.pi / 2, 2, True)
    route_m = _route(rng, main, crossing, traffic.hand, turn, length_m)
    carrier = np.insert(along_line(route_m, _distances(wanted_m_s, crossing.at_m[0] if turn else math.inf)), 2, 0, 1)
    _build(scene, main, crossing, carrier, traffic)
    movers = set_moving(scene, (main, crossing), carrier, traffic)

    along, across, wave_m, phase = rng.normal(0, 0.012), rng.normal(0, 0.008), rng.normal(0, 1.2), rng.uniform(0, 7)

    def rise_m(x: Array, y: Array) -> Array:
        return along * x + across * y + wave_m * (np.sin(x / 90 + phase) - math.sin(phase))

    scene.bend(rise_m)
    light_outdoors(scene, sunny=rng.random() < 0.6, range_m=_SUN_RANGE_M)
    scene.lenses = int(rng.choice([1, 2, 4, 6]))
    path = carrier + np.array([0, 0, camera_height_m, mount_rad])
    path[:, 2] += rise_m(path[:, 0], path[:, 1])
    return Film(path, movers, rise_m)
