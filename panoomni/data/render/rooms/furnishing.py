"""The furniture of each kind of room. Each function fills the room's present zone."""

import math

import numpy as np

from panoomni.data.render import fittings
from panoomni.data.render.rooms import groups, things
from panoomni.data.render.rooms.room import Room

_MOST_TABLES = 16


def bedroom(room: Room) -> None:
    """A bedroom, or a hotel room."""
    bed = groups.sleeping(room, twin=np.ptp(room.zone_m, axis=0).max() > 4 and room.chance(0.2))
    if room.chance(0.45):
        groups.television(room, bed)
    if room.wants(0.5):
        groups.workplace(room, 0.3)
    groups.storage(room, cabinet=0.9, dresser=0.65)
    if room.wants(0.5):
        groups.reading_corner(room)
    groups.storage(room, shelves=0.2, sofa=0.3 * (room.area_m2 > 18), chair=0.15, fridge=0.04, large_prop=0.08)


def living_room(room: Room) -> None:
    """Seats round a low table, most often before a television."""
    sofa = groups.sitting(room)
    if room.chance(0.7):
        groups.television(room, sofa)
    if room.chance(0.2):
        room.against_wall(things.fireplace(room.rng), "side", 0.6, 0.5)
    if np.ptp(room.zone_m, axis=0).prod() > 20 and room.chance(0.35):
        groups.dining(room)
    groups.storage(room, shelves=0.5, cabinet=0.5, dresser=0.3, large_prop=0.2)
    if room.wants(0.35):
        groups.reading_corner(room)
    if room.wants(0.15):
        groups.workplace(room)


def dining_room(room: Room) -> None:
    """A table and a sideboard."""
    groups.dining(room)
    groups.storage(room, cabinet=0.5, dresser=0.25, shelves=0.2)


def kitchen(room: Room) -> None:
    """Units, with a table if one fits."""
    (groups.fitted_kitchen if room.chance(0.8) else groups.loose_kitchen)(room)
    if np.ptp(room.zone_m, axis=0).prod() > 9 and room.chance(0.7 if len(room.plan.zones_m) < 3 else 0.1):
        groups.dining(room)
    groups.storage(room, appliance=0.15, shelves=0.15, cabinet=0.15)


def bathroom(room: Room) -> None:
    """A bath or a shower or both, a basin and a toilet."""
    rng = room.rng
    bath = room.chance(0.75) and any(room.against_wall(room.draw("bathtub"), clear_m=0.3) for _ in range(2))
    width_m = rng.uniform(0.55, 1.6 if room.area_m2 > 5 else 0.9)
    if room.chance(0.5) and (place := room.free_wall((0.58, width_m, 2.05), clear_m=0.5)):
        room.fit(fittings.vanity(room.scene, width_m), place)
    elif sink := room.against_wall(room.draw("sink", "basin|vanity|lavatory"), "bath", 0.5):
        low_m, width_m = max(sink.top_m + 0.05, 1.1), sink.size_m[1] * rng.uniform(0.7, 1)
        glass = fittings.mirror(rng, width_m, 0, rng.uniform(0.5, 0.85))[0]
        if room.chance(0.15):
            room.hang(room.draw("wall_cabinet"), low_m + 0.2, sink)
        elif mirror := room.hang(things.as_prop(glass), low_m, sink):
            for hand in room.pick(((), (), (0,), (1, -1))):
                z_m = mirror.z_m + 0.35 if hand else mirror.top_m + 0.03
                room.hang(room.draw("wall_lamp"), z_m, sink, hand * (width_m / 2 + 0.2))
    if room.chance(0.9):
        room.against_wall(room.draw("toilet"), margin_m=0.15)
    width_m = rng.uniform(0.8, 1.3)
    if room.chance(0.3 if bath else 0.9) and (place := room.free_wall((0.88, width_m, 2.1), cornered=0.9)):
        room.fit(fittings.shower(room.scene, width_m), place)
    groups.storage(room, appliance=0.25, cabinet=0.25)
    for width_m in rng.uniform(0.4, 0.9, rng.integers(0, 3)).tolist():
        if place := room.free_wall((0.12, width_m, 1.1), 0.3):
            room.fit(fittings.towels(rng, width_m), place)
    if room.chance(0.6) and room.has("towel_prop"):
        room.hang(room.draw("towel_prop"), rng.uniform(0.6, 1))
    if room.chance(0.4):
        groups.lay_rug(room, *next(room.floor_places()), np.array([0.5, 0.8]))


def study(room: Room) -> None:
    """A few desks, and shelves."""
    for _ in range(room.rng.integers(1, 2 + min(int(room.area_m2 / 8), 3))):
        groups.workplace(room, 0.75)
    groups.storage(room, shelves=0.8, cabinet=0.7, dresser=0.25, sofa=0.25, chair=0.3, fridge=0.08, large_prop=0.15)
    if room.wants(0.3):
        groups.reading_corner(room)
    if room.chance(0.3):
        room.hang(things.board(room.rng), 1)


def _rows_of_desks(room: Room, back_to_back: bool, monitors: float) -> None:
    rng, desk = room.rng, room.draw("desk", fits=lambda size_m: size_m[2] < 0.9)
    chair = groups.side_chair(room, "office|desk" if monitors else "", many=True)
    yaw_rad, (length_m, width_m, _) = rng.integers(4) * math.pi / 2, desk.mesh.size_m
    pitch_m = [(1 + back_to_back) * (length_m + rng.uniform(0.9, 1.3)), width_m + room.pick((0.02, 0.6, 0.9))]
    ahead = np.array([math.cos(yaw_rad), math.sin(yaw_rad)]) * (length_m / 2 + 0.005)
    for at_m in groups.grid(room, np.array(pitch_m), yaw_rad)[: _MOST_TABLES // (1 + back_to_back)]:
        for turn in range(1 + back_to_back):
            if spot := room.put(desk, at_m + (-1) ** turn * ahead, yaw_rad + turn * math.pi, use="desk"):
                groups.equip_desk(room, spot, chair, monitors)


def office(room: Room) -> None:
    """Rows of desks with monitors."""
    groups.storage(room, cabinet=0.9, shelves=0.6, large_prop=0.4, fridge=0.1, sofa=0.2)
    _rows_of_desks(room, room.chance(0.65), 0.85)
    room.hang(things.board(room.rng), 1)


def classroom(room: Room) -> None:
    """Rows of bare desks, and boards."""
    for _ in range(2):
        room.hang(things.board(room.rng), 0.95)
    groups.storage(room, cabinet=0.7, shelves=0.5)
    _rows_of_desks(room, False, 0)


def meeting_room(room: Room) -> None:
    """One long table."""
    span_m, prop = np.ptp(room.zone_m, axis=0), room.draw("table", fits=lambda size_m: size_m[1] > 1.3 * size_m[0])
    width_m = np.clip(span_m.max() - 2.6, prop.mesh.size_m[1], 2.2 * prop.mesh.size_m[1])
    if table := room.free_standing(groups.widened(prop, width_m), "desk", 0.7, 0):
        groups.seat_round(room, table, groups.side_chair(room, room.pick(("office", "")), many=True), 0.95)
        groups.pendants(room, table, 0.3)
    room.hang(things.board(room.rng), 1)
    groups.television(room, None)
    groups.storage(room, cabinet=0.5, chair=0.4, large_prop=0.3)


def cafe(room: Room) -> None:
    """Many small tables, and perhaps a counter."""
    if room.chance(0.4):
        groups.fitted_kitchen(room)
    groups.storage(room, sofa=0.4, fridge=0.3, shelves=0.4, cabinet=0.3)
    table, chair = room.draw("table", fits=lambda size_m: size_m[1] < 1.5), groups.side_chair(room, many=True)
    yaw_rad, lit = room.rng.integers(2) * math.pi / 2, room.pick((0, 0, 1))
    for at_m in groups.grid(room, table.mesh.size_m[:2] + room.rng.uniform(1.5, 2.2), yaw_rad)[: _MOST_TABLES - 4]:
        if spot := room.put(table, at_m + room.rng.normal(0, 0.1, 2), yaw_rad, use="dining"):
            groups.seat_round(room, spot, chair, 0.85)
            groups.pendants(room, spot, lit)


def lobby(room: Room) -> None:
    """A hall with a few groups of seats, or with next to nothing."""
    if room.chance(0.4):
        staircase(room)
    for _ in range(room.rng.integers(0, 4)):
        groups.sitting(room)
    chair = groups.side_chair(room, many=True)
    last = room.against_wall(chair)
    for _ in range(room.rng.integers(0, 7)):
        last = last and room.beside(last, chair, 1)
    if room.chance(0.5):
        groups.workplace(room)
    groups.storage(room, table=0.4, cabinet=0.3, large_prop=0.6)


def staircase(room: Room) -> None:
    """A flight of stairs along a wall, up to the ceiling."""
    height_m = min(min(room.space.ceiling.z_m), 3.2)
    width_m = height_m * room.rng.uniform(1.1, 1.4)
    if place := room.free_wall((0.92, width_m, height_m), clear_m=0.8):
        room.fit(fittings.stairs(room.rng, width_m, height_m), place)


def hallway(room: Room) -> None:
    """A corridor or an entrance hall, with coats and a little furniture."""
    if room.chance(0.5):
        staircase(room)
    if room.wants(0.6):
        room.hang(things.hanging_cloth(room.rng), 0.75)
    if np.ptp(room.zone_m, axis=0).min() > 1.4:
        groups.storage(room, dresser=0.4, cabinet=0.4, chair=0.3, shelves=0.2, table=0.1)
    if room.chance(0.3):
        span_m = np.ptp(room.zone_m, axis=0)
        groups.lay_rug(room, room.zone_m.mean(0), 0, np.minimum(0.65 * span_m, 4))


def glimpsed_room(room: Room) -> None:
    """What little shows of a neighbour through a doorway."""
    if np.ptp(room.zone_m, axis=0).min() > 2.2:
        role = room.pick(("bed", "sofa", "table", "sink"))
        if role == "table":
            groups.dining(room)
        else:
            room.against_wall(room.draw(role))
    groups.storage(room, cabinet=0.35, dresser=0.2, chair=0.2, shelves=0.2)
    if room.chance(0.6):
        room.hang(things.picture(room.rng, *room.rng.uniform(0.4, 0.9, 2)), 1.2)
