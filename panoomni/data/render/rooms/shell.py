"""What a room is built of: floor, walls, ceiling, beams and columns."""

from itertools import pairwise

import numpy as np

from panoomni.data.render import textures
from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Material, Mesh, panel, yaw_matrix
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.rooms.space import Spot
from panoomni.data.render.solids import block, lathe

_LAP_M = 5e-4  # surfaces overlap by this much where they meet, so that no ray slips between them
_BEYOND_M = 7.0  # the floor and the ceiling reach over every neighbour


def _stretch(room: Room) -> float:
    """A factor on a texture's size. Tiles of one size would give the scale away, which real ones do not."""
    return float(np.exp(room.rng.uniform(-0.3, 0.3)))


def _sheet(
    wall: Spot, holes: list[Spot], out_m: float, z_m: tuple[float, float], material: Material, tile_m: float
) -> Mesh:
    """A band of a wall, `out_m` before it, without its holes."""
    half_m = wall.size_m[1] / 2 + out_m + _LAP_M
    cuts = [(wall.local(hole.at_m)[1], hole.size_m[1] / 2, hole.z_m, hole.top_m) for hole in holes]
    ys = np.unique([-half_m, half_m, *(y + side * reach for y, reach, *_ in cuts for side in (-1, 1))])
    zs = np.unique(np.clip([*z_m, *(z for cut in cuts for z in cut[2:])], *z_m))
    cells = [
        [[(y0, z0), (y1, z0), (y1, z1)], [(y0, z0), (y1, z1), (y0, z1)]]
        for y0, y1 in pairwise(ys)
        for z0, z1 in pairwise(zs)
        if not any(abs((y0 + y1) / 2 - y) < reach and low < (z0 + z1) / 2 < high for y, reach, low, high in cuts)
    ]
    points = np.reshape(cells, (-1, 3, 2))
    mesh = Mesh.flat(np.insert(points, 0, out_m, -1), material, points / tile_m)
    return mesh.moved(yaw_matrix(wall.yaw_rad), (*wall.at_m, 0))


def _reveal(hole: Spot, material: Material) -> Mesh:
    """The sides, the top and the sill of a hole, which show how thick its wall is."""
    depth_m, width_m, height_m = hole.size_m + 2 * _LAP_M
    corner, through = np.array([-depth_m / 2, -width_m / 2, 0]), (depth_m, 0, 0)
    across, up = np.array([0, width_m, 0]), np.array([0, 0, height_m])
    sides = [(corner, up), (corner + across, up), (corner + up, across), *[(corner, across)] * int(hole.z_m > 0)]
    mesh = Mesh.join([panel(origin, through, edge, material, (1.5, 1.5)) for origin, edge in sides])
    return mesh.moved(yaw_matrix(hole.yaw_rad), (*hole.at_m, hole.z_m - _LAP_M))


def build_walls(room: Room, finish: Material) -> None:
    """The walls with their holes and skirting boards, and at times a feature wall, a dado or a cornice."""
    rng, top_m, meshes = room.rng, max(room.space.ceiling.z_m), []
    white, tile_m = Material(textures.whitish(rng)), 1.5 * _stretch(room)
    trim = white if room.chance(0.65) else textures.wood(rng)
    bands = [(0.004, (0.0, rng.uniform(0.05, 0.15)), trim)] * room.chance(0.85)
    if room.chance(0.13):
        dado_m = rng.uniform(0.8, 1.3)
        lower = textures.wall(rng, room.pick(("paint", "panelling", "tiles")))
        bands += [(0.002, (0, dado_m), lower), (0.004, (dado_m, dado_m + 0.04), trim)]
    if room.chance(0.25) and room.space.ceiling.is_level:
        bands.append((0.004, (top_m - rng.uniform(0.05, 0.15), top_m), white))
    feature = room.pick(room.walls) if room.chance(0.3) else None
    for wall, holes in room.holes.items():
        own = textures.wall(rng, room.pick(("paint", "wallpaper", None))) if wall is feature else finish
        meshes += [_sheet(wall, holes, *band, tile_m) for band in [(0.0, (0.0, top_m + 0.01), own), *bands]]
        meshes += [_reveal(hole, finish) for hole in holes if hole.size_m[0]]
    room.scene.add_surface(Mesh.join(meshes), "wall")


def lay_floor(room: Room, material: Material, is_neighbour: bool) -> None:
    """The floor. A neighbour's lies on that of the camera's room."""
    low_m, high_m = room.bounds_m + np.array([[-1], [1]]) * (0 if is_neighbour else _BEYOND_M)
    edges, z_m = np.diag([*(high_m - low_m), 0])[:2], _LAP_M * is_neighbour
    along, across = edges[:: room.pick((1, -1))]
    room.scene.add_surface(panel((*low_m, z_m), along, across, material, [2 * _stretch(room)] * 2), "floor")


def build_ceiling(room: Room, material: Material) -> None:
    """One ceiling over the room and its neighbours."""
    ceiling = room.space.ceiling
    (x0, y0), (x1, y1) = room.bounds_m + np.array([[-_BEYOND_M], [_BEYOND_M]])
    ridges = [np.array([x_m, y0, ceiling.height_m(x_m)]) for x_m in (x0, *ceiling.x_m[ceiling.is_level :], x1)]
    slopes = [panel(a, (b - a) * 1.0001, (0, y1 - y0, 0), material, (2.4, 2.4)) for a, b in pairwise(ridges)]
    room.scene.add_surface(Mesh.join(slopes), "ceiling")


def add_columns(room: Room, finish: Material) -> None:
    """A row or two of free-standing columns."""
    side_m, height_m = room.rng.uniform(0.25, 0.55), max(room.space.ceiling.z_m)
    shaft = lathe([(side_m / 2, 0), (side_m / 2, height_m)], finish)
    mesh = shaft if room.chance(0.4) else block((side_m, side_m, height_m), (0, 0, height_m / 2), finish)
    size_m = np.ptp(room.bounds_m, axis=0)
    counts = (size_m / room.rng.uniform(3.5, 5.5)).astype(int).clip(2) - 1
    for cell in np.ndindex(*counts):
        at_m = room.bounds_m[0] + size_m * (np.array(cell) + 1) / (counts + 1)
        if room.space.is_free(Spot(at_m, 0, np.array([side_m + 1.4, side_m + 1.4, 1])), walkway=True):
            room.put(Prop(mesh, "wall", ""), at_m, 0)


def add_beams(room: Room, paint: Material) -> None:
    """Beams across the ceiling, or else a bulkhead along some of the walls."""
    rng, ceiling, blocks = room.rng, room.space.ceiling, []
    drop_m = min(rng.uniform(0.12, 0.45), max(ceiling.z_m) - 2.25)
    if drop_m < 0.08:
        return
    if ceiling.is_level and room.chance(0.55):
        depth_m, share = rng.uniform(0.3, 0.7), room.pick((0.4, 1))
        blocks = [
            wall.before((depth_m, wall.size_m[1], drop_m), z_m=ceiling.z_m[0] - drop_m)
            for wall in room.walls
            if wall.size_m[1] > 1.5 and room.chance(share)
        ]
    else:
        paint, width_m = textures.wood(rng) if room.chance(0.5) else paint, rng.uniform(0.1, 0.3)
        pitch_m = rng.uniform(3, 12) * width_m + 0.4
        for low_m, high_m in room.plan.zones_m:
            for x_m in np.arange(low_m[0] + pitch_m / 2, high_m[0] - width_m, pitch_m):
                size_m = np.array([width_m, high_m[1] - low_m[1], min(drop_m, 1.5 * width_m) + 0.1])
                z_m = ceiling.height_m(x_m) + 0.1 - size_m[2]
                blocks.append(Spot(np.array([x_m, (low_m[1] + high_m[1]) / 2]), 0, size_m, z_m))
    for spot in blocks:
        room.space.take(spot)
        mesh = block(spot.size_m, (0, 0, spot.size_m[2] / 2), paint)
        room.scene.add_surface(mesh.moved(yaw_matrix(spot.yaw_rad), (*spot.at_m, spot.z_m)), "ceiling")
