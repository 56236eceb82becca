"""A flat: a living room with three more rooms round it, each through its own doorway, and a tour of them all."""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from numpy.random import Generator

from panoomni.data.render import fittings, textures
from panoomni.data.render.mesh import Array
from panoomni.data.render.rooms import decor, furnishing, lighting, shell
from panoomni.data.render.rooms.build import furnish
from panoomni.data.render.rooms.clutter import add_clutter
from panoomni.data.render.rooms.floor_map import FloorMap
from panoomni.data.render.rooms.kinds import KINDS
from panoomni.data.render.rooms.openings import TRIM_M, Openings
from panoomni.data.render.rooms.plans import Plan
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.rooms.space import Blocks, Ceiling, Spot, wall_spots
from panoomni.data.render.scene import Scene
from panoomni.errors import PanoOmniError

_HUB = "living room"
# What fills each room, and the least and the greatest of its two sides.
_ROOMS = {
    _HUB: (furnishing.living_room, (5.0, 4.0), (6.4, 5.0)),
    "bedroom": (furnishing.bedroom, (3.6, 3.3), (4.6, 4.2)),
    "kitchen": (furnishing.kitchen, (3.2, 2.8), (4.4, 3.8)),
    "bathroom": (furnishing.bathroom, (2.5, 2.2), (3.2, 2.9)),
    "study": (furnishing.study, (3.0, 2.7), (4.0, 3.5)),
}
_WALL_M, _DOOR_M = 0.12, 0.9  # a door's frame stands proud of so thin a wall on both sides
_THRESHOLD_M = 0.5  # a walker is square to a doorway this far before it
_LEAST_VISIT_M = 0.6  # how far a walker goes on from there
_TRIES = 40


@dataclass(frozen=True)
class _Site:
    """A room's kind, its floor, and its doorways, which are places on its walls that face inward."""

    name: str
    floor: Spot
    doors: list[Spot]


def _lay_out(rng: Generator, door_height_m: float) -> list[_Site]:
    """The living room, and then the others counter-clockwise. All overhang the same way, so that none meet."""

    def size_m(name: str) -> Array:
        return np.append(rng.uniform(*_ROOMS[name][1:]), 1)

    sites = [hub := _Site(_HUB, Spot(np.zeros(2), 0, size_m(_HUB)), [])]
    names = rng.permutation(["bedroom", "kitchen", "bathroom" if rng.random() < 0.7 else "study", ""]).tolist()
    for wall, name in zip(wall_spots(hub.floor.corners_m(), 1), names, strict=True):
        if name:
            own_m, end_m = size_m(name), wall.size_m[1] / 2
            floor = wall.before(own_m, end_m - own_m[1] / 2, gap_m=-_WALL_M - own_m[0])
            margin_m = _DOOR_M / 2 + TRIM_M + 0.1
            at_m = wall.offset(0, end_m - rng.uniform(margin_m, min(own_m[1], 2 * end_m) - margin_m))
            hub.doors.append(door := Spot(at_m, wall.yaw_rad, np.array([0, _DOOR_M, door_height_m])))
            behind = replace(door, at_m=door.offset(-_WALL_M), yaw_rad=door.yaw_rad + math.pi)
            sites.append(_Site(name, floor, [behind]))
    return sites


def _cut_doorways(room: Room, site: _Site) -> None:
    for door in site.doors:
        wall = max(room.walls, key=lambda one: math.cos(one.yaw_rad - door.yaw_rad))
        # The living room's side of a doorway shows the wall's thickness.
        depth_m = _WALL_M * (site.name == _HUB)
        room.holes[wall].append(door.before((depth_m, *door.size_m[1:]), gap_m=-depth_m))
        room.space.take(door.before((0.06, _DOOR_M + 2 * TRIM_M, door.top_m + TRIM_M)))
        room.space.take(door.before((1.1, _DOOR_M, door.top_m)), walkway=True)
        if depth_m:
            room.scene.fit(fittings.door(room.rng, _DOOR_M, door.top_m, None), door.at_m, door.yaw_rad)


def _ways(room: Room, site: _Site, height_m: float) -> list[Array] | None:
    """Lines (N, 2) from a place well inside the room to each doorway in turn and back, if there are such."""
    floor, stops_m = FloorMap(room, height_m), [door.offset(_THRESHOLD_M) for door in site.doors]
    aim_m = site.floor.at_m if site.name == _HUB else site.floor.at_m + 0.3 * (site.floor.at_m - stops_m[0])
    inside_m = floor.standpoint(stops_m[0], aim_m)
    ways = [way for ends in pairwise([inside_m, *stops_m, inside_m]) if (way := floor.way(*ends)) is not None]
    return ways if len(ways) > len(stops_m) and math.dist(inside_m, stops_m[0]) > _LEAST_VISIT_M else None


def _build_room(
    flat: Scene, site: _Site, others: Blocks, ceiling: Ceiling, daylight: float, height_m: float
) -> tuple[Room, list[Array]]:
    """A room in a scene of its own, so that it has its own budget of triangles, and its `_ways`."""
    rng, corners_m = flat.rng, site.floor.corners_m()
    plan = Plan(corners_m, [np.array([corners_m.min(0), corners_m.max(0)])])
    for attempt in range(_TRIES):
        scene = Scene(flat.library, rng, np.append(site.floor.at_m, height_m))
        room = Room(scene, plan, ceiling, rng.uniform(0.5, 0.9) * (1 - attempt / _TRIES))
        inner = [wall for wall in room.walls if not others.is_free(wall.before((0.5, wall.size_m[1], 1), gap_m=-0.51))]
        _cut_doorways(room, site)
        # A user's own beds may be too large for any bedroom, so in the end one without will do.
        needs = set(KINDS[site.name].needs if attempt < _TRIES / 2 else ())
        if furnish(Openings(room, inner), site.name, [_ROOMS[site.name][0]], daylight, needs):
            if site.name != "bathroom":
                decor.decorate(room)
            add_clutter(room)
            if ways := _ways(room, site, height_m):
                return room, ways
    raise PanoOmniError(f"The furniture leaves no way through the {site.name}. Check that --meshes are in metres.")


def furnish_flat(scene: Scene, camera_height_m: float) -> Array:
    """Fill an empty `scene` with a random flat.

    Returns a closed line (N, 2) from the living room's middle into each other room and back.
    """
    rng, height_m = scene.rng, camera_height_m + 0.15
    door_m, daylight = max(rng.uniform(2, 2.15), height_m + 0.1), rng.uniform(0.4, 1.3)
    sites, ceiling = _lay_out(rng, door_m), Ceiling((0.0,), (door_m + rng.uniform(0.4, 0.8),))
    floors, ways, parts = Blocks(), [], []
    for site in sites:
        floors.take(site.floor)
    for site in sites:
        room, own_ways = _build_room(scene, site, floors, ceiling, daylight, height_m)
        floor, finish = textures.floor(rng, site.name), textures.wall(rng, site.name)
        shell.lay_floor(room, floor, is_neighbour=site.name != _HUB)
        shell.build_walls(room, finish)
        if site.name == _HUB:
            shell.build_ceiling(room, textures.ceiling(rng, "plain"))
        lighting.light_up(room, daylight, finish.mean_colour + 2 * floor.mean_colour)
        scene.items += room.scene.items
        scene.lights += room.scene.lights
        ways.append(own_ways)
        parts.append(room.scene)
    scene.ambient, scene.direct = np.mean([part.ambient for part in parts], 0), scene.usual_direct() / len(parts)
    (*to_doors, home), *visits = ways
    legs = [leg for to_door, (out, into) in zip(to_doors, visits, strict=True) for leg in (to_door, into, out)]
    return np.concatenate([*legs, home])
