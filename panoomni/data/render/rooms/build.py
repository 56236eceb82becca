"""One room from start to finish: its plan, openings, furniture, camera and light."""

from collections.abc import Sequence
from itertools import count

import numpy as np
import torch

from panoomni.data.render import textures
from panoomni.data.render.rooms import camera, decor, lighting, shell
from panoomni.data.render.rooms.clutter import add_clutter
from panoomni.data.render.rooms.furnishing import glimpsed_room
from panoomni.data.render.rooms.groups import fill_walls
from panoomni.data.render.rooms.kinds import KINDS, Furnisher, Kind
from panoomni.data.render.rooms.openings import Openings
from panoomni.data.render.rooms.plans import draw_ceiling, draw_plan, row_of_zones
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.scene import Scene
from panoomni.geometry.room_layout import RoomLayout

_LONGEST_M = 15.0


def _bare_room(scene: Scene, kind: Kind, camera_height_m: float) -> tuple[Room, list[Furnisher | None]]:
    rng = scene.rng
    zones = kind.zones(rng)
    shrink = min(_LONGEST_M / sum(zone[0] for zone in zones), 1)
    sizes_m = [(shrink * length_m, min(width_m, _LONGEST_M)) for length_m, width_m, _ in zones]
    plan = draw_plan(rng, row_of_zones(rng, sizes_m))
    if kind.is_public:
        height_m = rng.uniform(2.6, kind.highest_m)
    else:
        height_m = rng.triangular(2.3, 2.45, 2.9) if rng.random() < 0.72 else rng.uniform(2.7, kind.highest_m)
    ceiling = draw_ceiling(rng, plan, max(height_m, camera_height_m + 0.4), rng.random() < 0.12)
    return Room(scene, plan, ceiling, rng.beta(2.4, 1.4)), [zone[2] for zone in zones]


def _add_doors(openings: Openings, kind: Kind) -> None:
    room = openings.room
    if len(room.plan.zones_m) > 1 and room.chance(0.5):  # a room is often entered through its wing
        room.zone_m = room.plan.zones_m[-1]
    least, most = kind.doors
    for _ in range(room.rng.integers(least, most + 1) if room.area_m2 > 12 else least):
        openings.add_door(0.45, 1.8 if room.area_m2 > 22 else 0.95)
        room.zone_m = room.bounds_m
    if room.area_m2 > 14 and room.chance(0.2):
        openings.add_archway()
    if room.chance(kind.closet):
        openings.add_closet()


def furnish(
    openings: Openings, name: str, furnishers: Sequence[Furnisher | None], daylight: float, needs: set[str]
) -> bool:
    """Give a room of the kind `name` its windows, furniture and lamps, unless it has no place for what it `needs`."""
    room, kind = openings.room, KINDS[name]
    rng, scene = room.rng, room.scene
    windows = (1 + rng.poisson(room.area_m2 / 22)) * room.chance(0.5 if name in ("bathroom", "corridor") else 0.93)
    if not kind.is_fitted:
        openings.add_windows(windows, daylight, 0.15 if kind.is_public or name == "empty" else 0.6)
    for zone_m, furnisher in zip(room.plan.zones_m, furnishers, strict=True):
        room.zone_m = zone_m
        if furnisher:
            furnisher(room)
    room.zone_m = room.bounds_m
    if needs - {item.kind for item in scene.items}:
        return False
    if kind.is_fitted:
        openings.add_windows(windows, daylight, 0.15, small=name == "bathroom" or room.chance(0.4))
    for role in scene.library.own_classes:
        for _ in range(rng.integers(0, 3)):
            room.scatter(room.draw(role))
    if kind.extras:
        fill_walls(room, *kind.extras)
    lighting.add_fixed_lamps(room, kind.is_public)
    decor.add_services(room)
    return True


def _try_room(scene: Scene, name: str, camera_height_m: float, needs: set[str]) -> bool:
    """Build a room of that kind, unless it turns out to have no place for the camera or for what it `needs`."""
    rng, kind = scene.rng, KINDS[name]
    room, furnishers = _bare_room(scene, kind, camera_height_m)
    floor, finish = textures.floor(rng, name), textures.wall(rng, name)
    overhead = textures.ceiling(rng, "grid" if kind.is_public and room.chance(0.5) else None)
    daylight, openings = lighting.NIGHT if room.chance(0.18) else rng.uniform(0.3, 1.5), Openings(room)
    if room.area_m2 > 35 and room.space.ceiling.is_level and room.chance(0.35):
        shell.add_columns(room, finish)
    if room.chance(0.2):
        shell.add_beams(room, overhead)
    _add_doors(openings, kind)
    if not furnish(openings, name, furnishers, daylight, needs):
        return False
    if (standpoint_m := camera.find_standpoint(room, camera_height_m)) is None:
        return False
    scene.camera_m = standpoint_m
    camera.keep_clear(room)
    camera.cover_nadir(room)
    if room.chance(0.4 if kind.is_public else 0.07):
        decor.add_people(room)
    if name != "empty":
        if name != "bathroom":
            decor.decorate(room)
        add_clutter(room)
    shell.lay_floor(room, floor, is_neighbour=False)
    shell.build_walls(room, finish)
    shell.build_ceiling(room, overhead)
    for other in openings.neighbours:
        if name != "empty":
            glimpsed_room(other)
        if room.chance(0.5):
            shell.lay_floor(other, textures.floor(rng), is_neighbour=True)
        shell.build_walls(other, finish if room.chance(0.5) else textures.wall(rng))
    lighting.light_up(room, daylight, finish.mean_colour + 2 * floor.mean_colour)
    outline_m = torch.from_numpy(room.plan.outline_m - standpoint_m[:2]).float()
    ceiling_z_m = float(room.space.ceiling.height_m(standpoint_m[0])) - camera_height_m
    scene.layout = RoomLayout(outline_m, -camera_height_m, ceiling_z_m)
    return True


def furnish_room(scene: Scene, camera_height_m: float) -> None:
    """Fill an empty `scene` with a random room, stand the camera in it, and note the room's layout."""
    shares = np.array([kind.share for kind in KINDS.values()])
    name = list(KINDS)[scene.rng.choice(len(KINDS), p=shares)]
    for attempt in count():
        # A user's own beds may be too large for any bedroom, so in the end one without will do.
        if _try_room(scene, name, camera_height_m, set(KINDS[name].needs if attempt < 4 else ())):
            return
        scene.items.clear()
