"""A room's fixed lamps, and the light that comes from lamps and windows."""

import math

import numpy as np

from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array, Material, Mesh
from panoomni.data.render.rooms import groups
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.rooms.things import WHITE
from panoomni.data.render.scene import Light
from panoomni.data.render.solids import block, lathe

NIGHT = 0.02  # the daylight after dark, which is about 1 by day
_MOST_FIXTURES = 24


def _flush_light(room: Room, is_panel: bool) -> Prop:
    """A downlight or a panel that is let into the ceiling. It is part of the ceiling, and no lamp."""
    lit = Material((1, 0.97, 0.9), glow=room.pick((0, 6, 6)))
    if is_panel:
        size_m = np.array(room.pick(((0.6, 0.6), (0.3, 1.2), (0.6, 1.2))))
        parts = [block((*size_m, 0.006), (0, 0, 0.005), WHITE), block((*size_m - 0.04, 0.004), (0, 0, 0.002), lit)]
    else:
        radius_m = room.rng.uniform(0.035, 0.08)
        rim = lathe([(radius_m, 0), (radius_m + 0.015, 0.006)], Material((0.5, 0.5, 0.5)), sides=10)
        parts = [rim, lathe([(0, 0), (radius_m, 0)], lit, sides=10)]
    return Prop(Mesh.join(parts), "ceiling", "")


def _over_zone(room: Room, prop: Prop, pitch_m: float, most: int) -> None:
    pitch_m = max(pitch_m, (np.ptp(room.zone_m, axis=0).prod() / most) ** 0.5)
    for at_m in groups.grid(room, np.full(2, pitch_m), 0)[:most]:
        tries_m = (at_m, at_m + np.array([0.45, 0]))  # beside a beam
        if spot := next(filter(None, (room.from_ceiling(prop, one) for one in tries_m)), None):
            room.lamps_m.append(np.array([*spot.at_m, spot.z_m - 0.35]))


def add_fixed_lamps(room: Room, is_public: bool) -> None:
    """Lamps on the ceiling of each zone, and at times on the walls."""
    rng = room.rng
    flush = _flush_light(room, is_public and room.chance(0.6)) if room.chance(0.65 if is_public else 0.35) else None
    for zone_m in room.plan.zones_m:
        room.zone_m = zone_m
        if room.chance(0.3 if flush else 0.85):
            lamp = room.draw(room.pick(("ceiling_lamp", "hanging_lamp")))
            if max(room.space.ceiling.z_m) - lamp.mesh.size_m[2] < 1.85:
                lamp = room.draw("ceiling_lamp")
            _over_zone(room, lamp, rng.uniform(2.4, 3.5), 6)
        if flush and room.space.ceiling.is_level:
            _over_zone(room, flush, rng.uniform(1, 1.6) + flush.mesh.size_m[1], _MOST_FIXTURES)
    room.zone_m = room.bounds_m
    if room.chance(0.22):
        lamp, z_m = room.draw("wall_lamp"), rng.uniform(1.55, 1.9)
        for _ in range(rng.integers(1, 5)):
            if spot := room.hang(lamp, z_m):
                room.lamps_m.append(np.array([*spot.offset(0.15), spot.top_m + 0.1]))


def _spread(room: Room, places_m: list[Array], count: int) -> list[Array]:
    """Up to `count` of the places, far from each other."""
    chosen = [room.pick(places_m)] if places_m and count else []
    while 0 < len(chosen) < min(count, len(places_m)):
        chosen.append(max(places_m, key=lambda place_m: min(math.dist(place_m, one) for one in chosen)))
    return chosen


def light_up(room: Room, daylight: float, bounce: Array) -> None:
    """Give the scene its lights, which are few since each costs rays. `bounce` (3,) is the colour of the room."""
    rng, scene, size = room.rng, room.scene, (room.area_m2 / 16) ** 0.3
    most = 2 if room.area_m2 < 22 and daylight > NIGHT else 3
    panes_m = [np.array([*pane.offset(0.5), pane.z_m + 0.6 * pane.size_m[2]]) for pane in room.windows]
    sky = np.array([0.85, 0.95, 1]) ** rng.uniform(-0.3, 1.5)
    for place_m in _spread(room, panes_m, (most - 1) * (daylight > NIGHT)):
        scene.lights.append(Light(place_m, daylight * sky, 0.4, 2 * size))
    if not scene.lights or room.chance(0.6):
        warmth = np.array([1, 0.85, 0.65]) ** rng.uniform(-0.1, 1.4)
        overhead_m = np.array([*scene.camera_m[:2], room.space.ceiling.height_m(scene.camera_m[0]) - 0.4])
        for place_m in _spread(room, room.lamps_m or [overhead_m], most - len(scene.lights)):
            reach_m = 2 * size if place_m[2] > 1.8 else 1.2
            scene.lights.append(Light(place_m, rng.uniform(0.3, 1) * warmth, 0.15, reach_m))
    tint = bounce**0.15 / (bounce**0.15).max()
    scene.ambient = rng.uniform(0.2 if daylight > NIGHT else 0.12, 0.7) * np.stack([np.ones(3), tint])
