"""What any room may have besides its furniture: things on its walls, plants and people."""

from dataclasses import replace

from panoomni.data.render import fittings
from panoomni.data.render.people import walker
from panoomni.data.render.rooms import things
from panoomni.data.render.rooms.room import Room


def add_services(room: Room) -> None:
    """Sockets, switches and perhaps a radiator. Their sizes and heights are standard, and so tell a room's scale."""
    rng = room.rng
    for z_m, most in ((rng.uniform(0.2, 0.4), 6), (rng.uniform(1, 1.25), 4)):
        for _ in range(rng.integers(1, most)):
            room.hang(things.plate(rng), z_m)
    width_m = rng.uniform(0.5, 1.4)
    if room.chance(0.25) and (place := room.free_wall((0.14, width_m, 0.78))):
        room.fit(fittings.radiator(rng, width_m), place)
    elif room.chance(0.1) and room.has("radiator_prop"):
        room.hang(room.draw("radiator_prop"), 0.1)
    if room.chance(0.2) and room.has("high_wall_prop"):
        prop = room.draw("high_wall_prop")
        room.hang(prop, prop.elevation_m)


def decorate(room: Room) -> None:
    """Pictures, mirrors, shelves, clocks and plants."""
    rng, size = room.rng, min(room.area_m2 / 16, 2.5) ** 0.5
    width_m, low_m = rng.uniform(0.4, 1.1), room.pick((0.25, 1.0))
    if room.chance(0.3) and (place := room.free_wall((0.05, width_m, 1.95 - low_m), low_m, cornered=0)):
        room.fit(fittings.mirror(rng, width_m, low_m, rng.uniform(1.7, 1.95)), place)
    width_m = rng.uniform(0.6, 1.6)
    if room.wants(0.3) and (place := room.free_wall((0.28, width_m, 1.2), 1)):
        room.fit(fittings.wall_shelves(room.scene, width_m), place)
    for _ in range(rng.poisson(size * (0.3 + 3.5 * room.fullness))):
        height_m = rng.uniform(0.25, 1)
        room.hang(things.picture(rng, height_m * rng.uniform(0.65, 1.5), height_m), rng.normal(1.6, 0.1) - height_m / 2)
    if room.chance(0.15):
        room.hang(things.clock(rng), rng.uniform(1.7, 2))
    if room.wants(0.12):
        room.hang(things.hanging_cloth(rng), 0.8)
    if room.wants(0.1) and room.has("wall_prop"):
        prop = room.draw("wall_prop")
        room.hang(prop, prop.elevation_m + 0.4)
    for _ in range(rng.poisson(size * room.fullness)):
        room.against_wall(things.plant(rng, rng.uniform(0.6, 1.9)), clear_m=0)


def add_people(room: Room) -> None:
    """A few people who stand about."""
    for _ in range(room.rng.integers(1, 2 + min(int(room.area_m2 / 15), 3))):
        room.scatter(replace(walker(room.scene), kind="person"))
