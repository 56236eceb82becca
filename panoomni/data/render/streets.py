"""Streets with traffic, parked cars, people, trees and buildings, on sloping ground. The main road runs along x."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from panoomni.data.render import textures
from panoomni.data.render.cars import draw_car
from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array, Material, Mesh, panel, unit
from panoomni.data.render.people import cyclist, walker
from panoomni.data.render.roles import ROLES
from panoomni.data.render.rooms import ROOM_ROLES
from panoomni.data.render.scene import Light, Scene, heading

STREET_ROLES = tuple(name for name in ROLES if name not in ROOM_ROLES)
_END_M, _BUSY_M = 120.0, 50.0
LANE_M, _PARKING_M, KERB_M = 3.3, 2.3, 0.12
_CAR_ROOF_M = 1.3


@dataclass(frozen=True)
class Road:
    """A straight road through `at_m`. Places on it are metres along it and to its left."""

    at_m: Array
    yaw_rad: float
    lanes: int
    parking: bool

    @property
    def half_m(self) -> float:
        """From its axis to a kerb."""
        return self.lanes * LANE_M / 2 + self.parking * _PARKING_M + 0.3

    def lane_m(self, lane: int) -> float:
        """How far left of its axis the middle of a lane is. Lane 0 is on the right."""
        return (lane + 0.5 - self.lanes / 2) * LANE_M

    def point(self, along_m: float, left_m: float) -> Array:
        """The x and y (2,) of a place on it."""
        return self.at_m + np.array([along_m, left_m]) @ heading(self.yaw_rad)


@dataclass(frozen=True)
class Traffic:
    """How busy a street is, its `fleet` as `draw_car` takes it, and its `hand`, 1 where traffic keeps to the right."""

    busy: float
    fleet: float
    hand: int

    @classmethod
    def random(cls, rng: np.random.Generator) -> "Traffic":
        """That of any street."""
        return cls(rng.uniform(0.4, 1.4), rng.beta(0.6, 0.6), rng.choice([1, -1], p=[0.75, 0.25]))


def _slab(low_m: Array, high_m: Array, top: Material, sides: Material, tile_m: tuple[float, float]) -> Mesh:
    """An upright block with no bottom."""
    (x, y, z), (length, width, height) = np.minimum(low_m, high_m), np.abs(high_m - low_m)
    faces = [panel((x, y, z + height), (length, 0, 0), (0, width, 0), top, (3, 3))]
    faces += [panel((x, y + far * width, z), (length, 0, 0), (0, 0, height), sides, tile_m) for far in (0, 1)]
    faces += [panel((x + far * length, y, z), (0, width, 0), (0, 0, height), sides, tile_m) for far in (0, 1)]
    return Mesh.join(faces)


def light_outdoors(scene: Scene, sunny: bool, range_m: float = 2000.0) -> None:
    """Give `scene` a sky with clouds, and a sun at a random place that is `range_m` away."""
    rng, clouds = scene.rng, textures.noise(scene.rng, 0.45)
    cover = rng.uniform(-1.8, 0.2) if sunny else rng.uniform(1, 2.5)
    blue = np.array([0.16, 0.34, 0.8]) ** rng.uniform(0.6, 1.2)

    def sky(rays: Array) -> Array:
        up = rays[:, 2:].clip(0)
        row, column = (rays[:, :2] / (up + 0.15) * 30).T
        cloud = (ndimage.map_coordinates(clouds, [row, column], order=1, mode="grid-wrap") + cover).clip(0, 1)[:, None]
        return (blue + (1 - blue) * np.maximum(0.75 * np.exp(-5 * up), cloud)) * 1.1

    lon, lat = rng.uniform(-math.pi, math.pi), rng.uniform(0.25, 1.15)
    towards = unit(np.array([math.cos(lon), math.sin(lon), math.tan(lat)]))
    power = np.array([1, 0.92, 0.78]) * (rng.uniform(1.2, 2.8) if sunny else rng.uniform(0.2, 0.6))
    scene.lights.append(Light(towards * range_m, power, range_m * (0.015 if sunny else 0.25), range_m))
    scene.sky, scene.ambient = (
        sky,
        np.array([[0.7, 0.8, 1], [0.35, 0.33, 0.3]] if sunny else [[1.1, 1.1, 1.15], [0.35] * 3]),
    )


def draw_vehicle(scene: Scene, fleet: float) -> Prop:
    """A car, or now and then a truck, a bus or a motorcycle. `fleet` is as `draw_car` takes it."""
    role = scene.rng.choice(["car", "truck", "bus", "motorcycle"], p=[0.82, 0.1, 0.04, 0.04])
    return draw_car(scene, fleet) if role == "car" else scene.draw(role)


def parking_row(rng: np.random.Generator, ends_m: Array, pitch_m: float) -> Array:
    """Places (N,) along a row of parking bays between its two ends, of which most are taken."""
    bays_m = np.arange(ends_m[0] + rng.uniform(0, pitch_m), ends_m[1], pitch_m)
    return (bays_m + rng.normal(0, 0.04 * pitch_m, len(bays_m)))[rng.random(len(bays_m)) < rng.uniform(0.4, 1)]


def lay_asphalt(scene: Scene, low_m: ArrayLike, high_m: ArrayLike) -> None:
    """The road's surface, over the whole rectangle between two corners (2,)."""
    rng, (length_m, width_m) = scene.rng, np.subtract(high_m, low_m)
    asphalt = textures.plaster(rng, textures.colour(rng, (0, 0.08), (0.28, 0.5)), *rng.uniform([0.06, 0.5], [0.3, 1.4]))
    asphalt = textures.tiles(rng) if rng.random() < 0.1 else asphalt
    scene.add_surface(panel(np.append(low_m, 0), (length_m, 0, 0), (0, width_m, 0), asphalt, (7, 7)), "ground")


def mark_lanes(scene: Scene, road: Road, from_m: float, to_m: float) -> None:
    """Dashes between the lanes of a stretch of `road`."""
    rng, paint = scene.rng, Material((0.6, 0.6, 0.58))
    along, left = ((*row, 0) for row in heading(road.yaw_rad))
    dashes = [
        panel(
            (*road.point(start_m, road.lane_m(lane) + LANE_M / 2), 0.01),
            np.multiply(along, 3),
            np.multiply(left, 0.13),
            paint,
        )
        for lane in range(road.lanes - 1)
        for start_m in np.arange(from_m, to_m, 8) + rng.uniform(0, 8)
    ]
    scene.add_surface(Mesh.join(dashes), "ground")


def _fill_road(scene: Scene, road: Road, traffic: Traffic) -> None:
    """Markings, traffic, and rows of cars along the kerbs."""
    rng, busy = scene.rng, traffic.busy
    mark_lanes(scene, road, -80, 80)

    def drive(prop: Prop, left_m: float, wobble_rad: float, along_m: float | None = None, turned: bool = False) -> None:
        yaw_rad = road.yaw_rad + math.pi * ((left_m * traffic.hand > 0) != turned) + rng.normal(0, wobble_rad)
        along_m = rng.triangular(-_BUSY_M, 0, _BUSY_M) if along_m is None else along_m
        scene.place(prop, road.point(along_m, left_m + rng.normal(0, 0.15)), yaw_rad)

    for _ in range(rng.poisson(2 * busy * road.lanes)):
        drive(draw_vehicle(scene, traffic.fleet), road.lane_m(int(rng.integers(road.lanes))), 0.03)
    for _ in range(rng.poisson(3 * busy)):
        drive(cyclist(scene), rng.choice([-1, 1]) * (road.lanes * LANE_M / 2 - rng.uniform(0.2, 1)), 0.12)
    for side in (1, -1) if road.parking else ():
        for along_m in parking_row(
            rng, np.sort(rng.uniform([-_BUSY_M, -10], [10, _BUSY_M])), 5.2 + 1.2 * traffic.fleet
        ):
            drive(draw_car(scene, traffic.fleet), side * (road.half_m - 1.3), 0.03, along_m, rng.random() < 0.1)


def fill_block(
    scene: Scene,
    start_m: float,
    end_m: float,
    kerb_m: float,
    paving: Material,
    traffic: Traffic,
    edge_m: float = _END_M,
) -> None:
    """The land from `start_m` to `end_m` along x, from the kerb at y = `kerb_m` out to `edge_m` from y = 0."""
    rng, side, busy = scene.rng, math.copysign(1, kerb_m), traffic.busy
    front_m, use = (
        kerb_m + side * rng.uniform(2, 5),
        rng.choice(["buildings", "gardens", "parking"], p=[0.55, 0.25, 0.2]),
    )
    line_m = front_m + side * {"buildings": 0, "gardens": rng.uniform(3, 20), "parking": 19}[use]
    land = (
        paving
        if use != "gardens"
        else textures.plaster(rng, textures.colour(rng, (0.4, 0.7), (0.25, 0.45), (0.16, 0.3)), 0.3, 1.3)
    )
    for near_m, far_m, top in ((kerb_m, front_m, paving), (front_m, side * edge_m, land)):
        slab = _slab(
            np.array([start_m, near_m, -0.1]),
            np.array([end_m, far_m, KERB_M]),
            top,
            Material((0.3, 0.3, 0.29)),
            (1, 1),
        )
        scene.add_surface(slab, "ground")
    styles, x_m = [textures.facade(rng) for _ in range(2)], start_m + 3
    while (width_m := min(rng.uniform(8, 24), end_m - 3 - x_m)) > 4:
        storey_m, near_m = rng.uniform(2.8, 3.6), line_m + side * rng.uniform(0, 1.5)
        low_m, high_m = (
            np.array([x_m, near_m, 0]),
            np.array([x_m + width_m, near_m + side * rng.uniform(12, 40), storey_m * rng.integers(2, 7)]),
        )
        high_m[1] = high_m[1].clip(-edge_m, edge_m)
        style = replace(styles[rng.integers(2)], colour=np.exp(rng.normal(-0.1, 0.12, 3) / 2 + rng.normal(0, 0.15)))
        if scene.claim((low_m + high_m) / 2, np.abs(high_m - low_m) / 2):
            scene.add_surface(
                _slab(low_m, high_m, style, style, (2 * width_m / round(width_m / 3), 2 * storey_m)), "building"
            )
        x_m += width_m + rng.uniform(2, 10) * (rng.random() < 0.3)

    start_m, end_m = max(start_m, -_BUSY_M), min(end_m, _BUSY_M)
    share = (end_m - start_m) / (2 * _BUSY_M)

    def spot(near_m: float, far_m: float) -> tuple[float, float]:
        return float(rng.triangular(start_m, np.clip(0, start_m, end_m), end_m)), near_m + (
            far_m - near_m
        ) * rng.random()

    def count(mean: float) -> range:
        return range(rng.poisson(mean * share))

    slant_rad = rng.choice([0, 0, 0.6, -0.6])
    for row_m in (3, 14) if use == "parking" else ():
        ends_m = np.clip(spot(0, 0)[0] + np.array([-9, 9]) * busy, start_m + 2, end_m - 2)
        for x_m in parking_row(rng, ends_m, 2.7 + 3 * abs(slant_rad)):
            at_m = (x_m, front_m + side * (row_m + rng.uniform(0, 0.5)))
            yaw_rad = rng.choice([-1, 1]) * math.pi / 2 + slant_rad + rng.normal(0, 0.04)
            scene.place(draw_car(scene, traffic.fleet), at_m, yaw_rad, KERB_M)
    for role, mean, near_m, far_m in (
        ("pole", 3, kerb_m + side * 0.4, kerb_m + side * 0.6),
        ("tree", rng.uniform(0, 6), kerb_m + side * 0.8, kerb_m + side),
        ("tree", 6 * (use == "gardens"), front_m, line_m),
        ("bush", 8 * (use != "buildings"), front_m, front_m + side),
    ):
        for _ in count(mean):
            scene.place(
                scene.draw(role), spot(near_m, far_m), -side * math.pi / 2, KERB_M, 1 if role == "bush" else 0.15
            )
    pavement = (kerb_m + side * 0.5, front_m - side * 0.5)
    for role in ("street_prop", "street_prop", "bicycle", "motorcycle", *scene.library.own_classes * 2):
        for _ in count(1.2):
            scene.place(
                replace(scene.draw(role), elevation_m=0), spot(*pavement), rng.uniform(-math.pi, math.pi), KERB_M
            )
    for _ in count(6 * busy):
        yaw_rad = (
            math.pi * rng.integers(2) + rng.normal(0, 0.2) if rng.random() < 0.65 else rng.uniform(-math.pi, math.pi)
        )
        at_m = spot(*pavement)
        for company in range(rng.choice([1, 1, 1, 2, 3])):
            scene.place(walker(scene), at_m + company * rng.normal(0, 0.5, 2), yaw_rad, KERB_M)


def build_street(scene: Scene, camera_height_m: float) -> None:
    """Fill an empty `scene` with a random street. The camera is in a lane, or if it is low perhaps on a pavement."""
    rng = scene.rng
    main = Road(np.zeros(2), 0.0, int(rng.choice([2, 2, 3, 4])), rng.random() < 0.6)
    crossing = Road(np.array([rng.uniform(-30, 30), 0]), math.pi / 2, 2, False) if rng.random() < 0.6 else None
    traffic = Traffic.random(rng)
    scene.camera_m = np.array([0, main.lane_m(int(rng.integers(main.lanes))) + rng.normal(0, 0.3), camera_height_m])
    on_foot = camera_height_m < _CAR_ROOF_M
    if on_foot and rng.random() < 0.5 and not (crossing and abs(crossing.at_m[0]) < crossing.half_m + 1):
        scene.camera_m = np.array([0, rng.choice([-1, 1]) * (main.half_m + 1.3), camera_height_m + KERB_M])
    scene.claim(scene.camera_m * [1, 1, 0], (0.7, 0.7, 10) if on_foot else (2.5, 1.1, 10))
    lay_asphalt(scene, (-_END_M, -_END_M), (_END_M, _END_M))
    breaks = (crossing.at_m[0] - crossing.half_m, crossing.at_m[0] + crossing.half_m) if crossing else ()
    ends, paving = (-_END_M, *breaks, _END_M), textures.tiles(rng)
    for start_m, end_m in zip(ends[::2], ends[1::2], strict=True):
        for side in (1, -1):
            fill_block(scene, start_m, end_m, side * main.half_m, paving, traffic)
    for road in filter(None, (main, crossing)):
        _fill_road(scene, road, traffic if road is main else replace(traffic, busy=traffic.busy / 2))
    for _ in range(rng.poisson(1.5)):
        scene.scatter(
            walker(scene) if rng.random() < 0.6 else cyclist(scene), (-20, -main.half_m + 1), (20, main.half_m - 1)
        )
    along, across, crest = rng.normal(0, 0.018), rng.normal(0, 0.008), rng.normal(0, 1e-4)
    scene.bend(lambda x, y: along * x + across * y + crest * x**2)
    light_outdoors(scene, sunny=rng.random() < 0.6)
    scene.lenses = int(rng.choice([1, 2, 4, 6]))
