"""Groups of furniture that belong together, such as a table with its chairs."""

import math
from dataclasses import replace

import numpy as np

from panoomni.data.render import fittings, textures
from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array, panel, yaw_matrix
from panoomni.data.render.rooms import things
from panoomni.data.render.rooms.clutter import stand_on
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.rooms.space import Spot


def _is_slim(size_m: Array) -> bool:
    return bool(size_m[:2].max() < 0.7)


def _is_low(size_m: Array) -> bool:
    return bool(size_m[2] < 1.1)


def widened(prop: Prop, width_m: float) -> Prop:
    """`prop`, stretched to that width."""
    return replace(prop, mesh=prop.mesh.moved(np.diag([1, width_m / prop.mesh.size_m[1], 1])))


def side_chair(room: Room, like: str = "", many: bool = False) -> Prop:
    """A chair for a table. If there are to be `many`, it has few triangles."""
    chairs = [room.draw("chair", like, _is_slim) for _ in range(3 if many else 1)]
    return min(chairs, key=lambda chair: len(chair.mesh.corners))


def armchair(room: Room) -> Prop:
    """A chair to lounge in."""
    return room.draw("chair", "arm", lambda size_m: size_m[1] > 0.6)


def lay_rug(room: Room, at_m: Array, yaw_rad: float, size_m: Array) -> None:
    """A rug of `size_m` (2,), or a smaller one if the walls require that."""
    for scale in (1, 0.7):
        spot = Spot(at_m, yaw_rad, np.array([*scale * size_m, 0]))
        if all(map(room.space.holds, spot.corners_m())):
            (along, across, _), z_m = np.diag(spot.size_m), room.rng.uniform(0.003, 0.012)
            mesh = panel(-spot.size_m / 2, along, across, textures.rug(room.rng))
            return room.scene.add_surface(mesh.moved(yaw_matrix(yaw_rad), (*at_m, z_m)), "rug")
    return None


def _note_lamp(room: Room, lamp: Spot | None) -> None:
    if lamp:
        room.lamps_m.append(np.array([*lamp.at_m, lamp.top_m + 0.12]))


def table_lamp(room: Room, under: Spot | None, probability: float, lamp: Prop | None = None) -> None:
    """With that probability, a lamp on a low piece of furniture."""
    if under and under.top_m < 1.25 and room.chance(probability):
        _note_lamp(room, stand_on(room, under, lamp or room.draw("table_lamp"), 0.5))


def floor_lamp(room: Room, near: Spot | None, probability: float) -> None:
    """With that probability, a lamp beside a seat or else by a wall."""
    if room.chance(probability):
        lamp = room.draw("floor_lamp")
        beside = near and room.beside(near, lamp, room.pick((1, -1)), 0.1)
        _note_lamp(room, beside or room.against_wall(lamp, clear_m=0))


def pendants(room: Room, over: Spot, probability: float) -> None:
    """With that probability, a lamp or a row of small ones over a table or an island."""
    if room.chance(probability):
        lamp = room.draw("hanging_lamp")
        count = min(int(over.size_m[1] / (lamp.mesh.size_m[1] + 0.35)), room.pick((1, 2, 3))) or 1
        for share in (np.arange(count) + 0.5) / count - 0.5:
            if spot := room.from_ceiling(lamp, over.offset(0, share * over.size_m[1]), over.yaw_rad, 1.4):
                room.lamps_m.append(np.array([*spot.at_m, spot.z_m - 0.15]))


def television(room: Room, facing: Spot | None) -> None:
    """A screen across from a bed or a sofa: on a low piece of furniture, on the wall over one, or on the wall alone."""
    rng = room.rng
    stand, width_m = (
        room.draw(room.pick(("dresser", "cabinet")), "tv|television|sideboard", _is_low),
        rng.uniform(0.7, 1.5),
    )
    under = room.against_wall(stand, "side", facing=facing) if room.chance(0.85) else None
    if under and under.top_m < 1.2 and room.chance(0.55):
        screen = room.draw("tv") if room.chance(0.2) else things.screen(rng, min(width_m, under.size_m[1]), True)
        stand_on(room, under, screen)
    elif under:
        room.hang(things.screen(rng, width_m, False), max(under.top_m + rng.uniform(0.15, 0.5), 0.9), under)
    else:
        room.against_wall(things.screen(rng, width_m, False), clear_m=0, facing=facing, z_m=rng.uniform(1, 1.4))


def sleeping(room: Room, twin: bool) -> Spot | None:
    """A bed or two, with bedside tables and their lamps."""
    rng, span_m = room.rng, np.ptp(room.zone_m, axis=0)
    widest_m = 1.45 if twin else max(span_m.min() - 1.1, 1.1)
    for _ in range(3):
        prop = room.draw("bed", fits=lambda size_m: size_m[1] < widest_m)
        margin_m = (prop.mesh.size_m[1] + 0.9 if twin else 0.6) * room.chance(0.85)
        if bed := room.against_wall(prop, "soft", 0, margin_m):
            break
    else:
        return None
    if twin and not room.beside(bed, prop, 1, 0.75, "soft"):
        room.beside(bed, prop, -1, 0.75, "soft")
    stand, on_wall, z_m = room.draw("nightstand"), room.chance(0.3), rng.uniform(1.05, 1.5)
    lamp = room.draw("wall_lamp" if on_wall else "table_lamp")
    for hand in (1, -1):
        table = room.beside(bed, stand, hand, rng.uniform(0.02, 0.1), "side") if room.chance(0.8) else None
        if on_wall:
            room.hang(lamp, z_m, bed, hand * (bed.size_m[1] / 2 + 0.3))
        else:
            table_lamp(room, table, 0.75, lamp)
    if room.chance(0.5):
        art = things.picture(rng, rng.uniform(0.5, 1.4), rng.uniform(0.4, 0.8))
        room.hang(art, max(bed.top_m + 0.1, rng.uniform(1.2, 1.5)), bed)
    if room.chance(0.3):
        lay_rug(room, bed.offset(0.55), bed.yaw_rad, bed.grown(0, 1).size_m[:2])
    return bed


def equip_desk(room: Room, desk: Spot, chair: Prop, monitors: float) -> None:
    """A desk's chair, and at that probability its monitors."""
    rng = room.rng
    if room.chance(0.92):
        room.seat(chair, desk, 0, rng.uniform(-0.2, 0.2) * desk.size_m[1])
    if desk.top_m < 0.9 and room.chance(monitors):
        screen, count = things.screen(rng, rng.uniform(0.45, 0.65), True), 1 + room.chance(0.3)
        for left_m in (np.arange(count) - (count - 1) / 2) * 0.68:
            room.put(screen, desk.offset(0.15 - desk.size_m[0] / 2, left_m), desk.yaw_rad, desk.top_m)
        room.put(things.keyboard(rng), desk.offset(0.2 * desk.size_m[0]), desk.yaw_rad, desk.top_m)


def workplace(room: Room, monitors: float = 0.55) -> None:
    """A desk with its chair, by a wall or out in the room."""
    prop = room.draw("desk", fits=lambda size_m: size_m[:2].prod() < 0.08 * room.area_m2)
    if room.chance(0.3):
        prop = widened(prop, min(1.3 * prop.mesh.size_m[1], max(prop.mesh.size_m[1], 2)))
    desk = room.free_standing(prop, "desk", 0.6) if room.chance(0.2) else None
    if desk := desk or room.against_wall(prop, "desk", 0):
        equip_desk(room, desk, side_chair(room, room.pick(("office|desk", ""))), monitors)
        table_lamp(room, desk, 0.5)


def seat_round(room: Room, table: Spot, chair: Prop, share: float = 0.9) -> None:
    """Chairs at that share of a table's places."""
    pitch_m = chair.mesh.size_m[1] + room.rng.uniform(0.1, 0.25)
    for quarter, is_used in zip((0, 2, 1, 3), (True, True, *[room.chance(0.5)] * 2), strict=True):
        side_m = table.size_m[1 - quarter % 2]
        count = max(int(side_m / pitch_m), 1)
        for along_m in ((np.arange(count) + 0.5) / count - 0.5) * side_m if is_used else ():
            if room.chance(share):
                room.seat(chair, table, quarter, along_m)


def dining(room: Room) -> None:
    """A table with chairs, out in the room if there is space."""
    longest_m = max(np.ptp(room.zone_m, axis=0).min() - 1.5, 1.3)
    prop = room.draw("table", fits=lambda size_m: size_m[:2].max() < longest_m)
    if table := room.free_standing(prop, "dining", 0.6, 0.06) or room.against_wall(prop, "dining", 0):
        seat_round(room, table, side_chair(room, many=room.area_m2 > 30))
        pendants(room, table, 0.5)
        if room.chance(0.15):
            lay_rug(room, table.at_m, table.yaw_rad, table.size_m[:2] + 1.2)


def sitting(room: Room) -> Spot | None:
    """A sofa, by a wall or out in the room, with a low table, more seats and lamps."""
    rng, span_m = room.rng, np.ptp(room.zone_m, axis=0)
    prop = room.draw("sofa", fits=lambda size_m: size_m[1] < span_m.max() - 1)
    sofa = None
    for at_m, yaw_rad in room.floor_places(askew=0.08) if span_m.min() > 3.8 and room.chance(0.45) else ():
        group = Spot(at_m, yaw_rad, prop.mesh.size_m).grown(2.2, 0.4)
        if room.space.is_free(group, walkway=True) and (
            sofa := room.put(prop, group.offset(-0.8), yaw_rad, use="soft")
        ):
            break
    if not (sofa := sofa or room.against_wall(prop, "soft", 0.25, 0.5)):
        return None
    low = room.draw("coffee_table")
    middle = sofa.before(low.mesh.size_m, rng.normal(0, 0.12), gap_m=rng.uniform(0.3, 0.55))
    if room.chance(0.88):
        room.put(low, middle.at_m, sofa.yaw_rad, use="side")
    if room.chance(0.6):
        lay_rug(room, middle.at_m, sofa.yaw_rad, rng.uniform((1.4, 2), (2.4, 3.2)))
    chair = armchair(room)
    for quarter in (1, 3, 0):
        if room.wants(0.5 if quarter else 0.2):
            is_sofa = room.chance(0.25)
            seat = room.pick((prop, room.draw("sofa"))) if is_sofa else chair
            out_rad = sofa.yaw_rad + quarter * math.pi / 2
            out_m = (middle.size_m[quarter % 2] + seat.mesh.size_m[0]) / 2 + rng.uniform(0.4, 0.9)
            at_m = replace(middle, at_m=middle.offset(0.1 + 0.4 * is_sofa), yaw_rad=out_rad).offset(out_m)
            room.put(seat, at_m, out_rad + math.pi + rng.normal(0, 0.02 if is_sofa else 0.35), use="soft")
    if room.wants(0.4):
        end = room.draw("coffee_table", "side", lambda size_m: size_m[:2].max() < 0.7)
        table_lamp(room, room.beside(sofa, end, room.pick((1, -1)), 0.08, "side"), 0.7)
    floor_lamp(room, sofa, 0.45)
    if room.chance(0.55):
        art = things.picture(rng, rng.uniform(0.6, 1.6), rng.uniform(0.5, 0.9))
        room.hang(art, rng.uniform(1.15, 1.4), sofa)
    return sofa


def reading_corner(room: Room) -> None:
    """An armchair, perhaps with a small table and a lamp."""
    prop = armchair(room)
    chair = room.against_wall(prop, "soft", 0.3) if room.chance(0.6) else room.scatter(prop)
    if chair and room.chance(0.5):
        small = room.draw("coffee_table", "side", lambda size_m: size_m[:2].max() < 0.8)
        room.beside(chair, small, room.pick((1, -1)), 0.1, "side")
    floor_lamp(room, chair, 0.3)


def storage(room: Room, **probabilities: float) -> None:
    """A piece of each role by a wall, at about its probability."""
    for role, probability in probabilities.items():
        if room.wants(probability) and room.has(role):
            prop = room.draw(role, fits=lambda size_m: size_m[:2].prod() < 0.1 * room.area_m2)
            use = "shelves" if role == "shelves" else "" if role in ("large_prop", "chair", "floor_lamp") else "side"
            spot = room.against_wall(prop, use)
            if spot and role in ("shelves", "cabinet") and room.chance(0.25):
                room.beside(spot, prop, room.pick((1, -1)), 0.005, use)
            table_lamp(room, spot, 0.3 * (role in ("dresser", "cabinet")))


def fill_walls(room: Room, *roles: str) -> None:
    """More pieces of these roles by the walls, as many as suit the room's size and fullness."""
    for _ in range(room.rng.poisson(room.fullness**2 * min(room.area_m2 / 4, 9))):
        storage(room, **{room.pick(roles): 2.5})


def _kitchen_run(room: Room, style: fittings.UnitStyle, sink: bool, fridge: bool, cooker: bool) -> bool:
    longest_m = min(np.ptp(room.zone_m, axis=0).max() - 0.02, room.rng.uniform(3, 5))
    for width_m in np.arange(longest_m, 1.2, -0.35).tolist():
        if place := room.free_wall((0.7, width_m, 2.2), clear_m=0.7, cornered=0.8):
            ceiling_m = room.space.headroom_m(place.before((0.7, width_m, 0)))
            run = fittings.kitchen_run(
                room.scene, width_m, ceiling_m, sink=sink, fridge=fridge, cooker=cooker, style=style
            )
            room.fit(run, place)
            return any(item.kind == "fridge" for item in run)
    return False


def fitted_kitchen(room: Room) -> None:
    """One or two runs of units, a fridge, and an island if there is space."""
    style, is_double, cooker_first = fittings.unit_style(room.rng), room.chance(0.7), room.chance(0.5)
    has_fridge = _kitchen_run(room, style, True, not is_double and room.chance(0.7), cooker_first or not is_double)
    if is_double:
        has_fridge = _kitchen_run(room, style, False, room.chance(0.7), not cooker_first)
    if not has_fridge and room.chance(0.9):
        room.against_wall(room.draw("fridge"), "kitchen")
    size_m = np.array([1, room.rng.uniform(1.2, 2.4), 1.2])
    for at_m, yaw_rad in room.floor_places(askew=0) if room.chance(0.5) else ():
        island = Spot(at_m, yaw_rad, size_m)
        if room.space.is_free(island.grown(1.4, 0.8), walkway=True):
            room.scene.fit(fittings.island(room.scene, size_m[1], style), at_m, yaw_rad)
            room.space.take(island)
            return pendants(room, island, 0.6)
    return None


def loose_kitchen(room: Room) -> None:
    """A row of separate units on each side of a sink, and a fridge."""
    counter, upper = room.draw("counter"), room.draw("wall_cabinet")
    first = room.against_wall(room.draw("sink", "sink"), margin_m=0.8)
    for hand in (1, -1):
        last = first
        for _ in range(room.rng.integers(1, 4)):
            prop = room.draw("appliance") if room.chance(0.25) else counter
            if (last := last and room.beside(last, prop, hand, 0.005, "kitchen")) and room.chance(0.75):
                room.hang(upper, 1.45, last)
    room.against_wall(room.draw("fridge"), "kitchen")


def grid(room: Room, pitch_m: Array, yaw_rad: float) -> list[Array]:
    """The centres of cells that are `pitch_m` (2,) along and across a heading, which is square to the zone."""
    span_m, pitch_m = np.ptp(room.zone_m, axis=0) - 0.8, pitch_m[:: 1 if abs(math.cos(yaw_rad)) > 0.5 else -1]
    counts = (span_m / pitch_m).astype(int).clip(1)
    cells = [room.zone_m.mean(0) + (np.array(cell) - (counts - 1) / 2) * pitch_m for cell in np.ndindex(*counts)]
    return [cells[index] for index in room.rng.permutation(len(cells))]
