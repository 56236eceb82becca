"""The small things that stand on furniture and lie on the floor."""

import math

import numpy as np

from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array, Mesh
from panoomni.data.render.rooms import things
from panoomni.data.render.rooms.room import Room, Top
from panoomni.data.render.rooms.space import Spot
from panoomni.data.render.rooms.things import Maker, books, laundry, packet, pile, pillow, plant, vessel

# For each use of a top: the most things on a square metre of it, and their makers or roles.
_USES: dict[str, tuple[float, tuple[Maker | str, ...]]] = {
    "side": (12, (pile, books, vessel, vessel, packet, plant, "table_prop", "shelf_prop", "plant_prop")),
    "desk": (10, (pile, pile, books, vessel, packet, plant, "desk_prop", "desk_prop", "table_prop")),
    "dining": (7, (vessel, vessel, pile, plant, "dining_prop", "dining_prop", "table_prop", "plant_prop")),
    "kitchen": (6, (vessel, vessel, vessel, packet, plant, "kitchen_prop", "kitchen_prop", "table_prop")),
    "bath": (7, (vessel, vessel, packet, laundry)),
    "shelves": (30, (books, books, books, pile, vessel, packet, "shelf_prop")),
    "soft": (1.2, (pillow, pillow, laundry, pile)),
}
_ON_FLOOR: tuple[Maker | str, ...] = (
    things.boxes, things.bin_, things.bin_, things.suitcase, laundry, pile, "floor_prop", "floor_prop", "loose_prop",
    "loose_prop", "plant_prop",
)  # fmt: skip
_MESH_SHARE = 0.55  # of a scene's triangles, after which clutter is only generated, since that takes few
_NO_STOOL = "(?i)^(?!.*stool)"  # it has no label, and would teach the detector to pass over chairs
_MOST_THINGS, _MOST_FACES = 70, 400


class _Ledges:
    """The largest triangles of a mesh that are about level."""

    def __init__(self, mesh: Mesh) -> None:
        edges = mesh.corners[:, 1:] - mesh.corners[:, :1]
        normals = np.cross(edges[:, 0], edges[:, 1])
        areas = np.abs(normals[:, 2]) * (normals[:, 2] ** 2 > 0.8 * (normals**2).sum(1))
        kept = np.argsort(-areas)[: min(_MOST_FACES, np.count_nonzero(areas > 1e-5))]
        self.origins, self.edges, self.areas = mesh.corners[kept, 0], edges[kept], areas[kept].astype(float)
        self._inverses = np.linalg.inv(self.edges[..., :2])

    def heights_m(self, points_m: Array) -> Array:
        """The height (P, F) of each triangle at points (P, 2), or minus infinity where it is not there."""
        weights = np.einsum("pfi,fij->pfj", points_m[:, None] - self.origins[:, :2], self._inverses)
        inside = (weights.min(-1) >= -1e-4) & (weights.sum(-1) <= 1 + 1e-4)
        return np.where(inside, self.origins[:, 2] + (weights * self.edges[..., 2]).sum(-1), -math.inf)


def _stand_on(room: Room, top: Top, ledges: _Ledges, prop: Prop, askew_rad: float) -> Spot | None:
    """Stand `prop` where all its corners are borne and nothing is over it."""
    rng, size_m = room.rng, prop.mesh.size_m
    for face in rng.choice(len(ledges.areas), 6, p=ledges.areas / ledges.areas.sum()) if len(ledges.areas) else ():
        point_m = ledges.origins[face] + rng.dirichlet((1, 1, 1))[:2] @ ledges.edges[face]
        slack_m = np.maximum(top.spot.size_m[:2] - size_m[:2], 0) / 2
        at_m = top.spot.offset(*np.clip(top.spot.local(point_m[:2]), -slack_m, slack_m))
        base = Spot(at_m, top.spot.yaw_rad + rng.normal(0, askew_rad), 0.6 * size_m)
        heights_m = ledges.heights_m(np.vstack([at_m, base.corners_m()]))
        limit_m = point_m[2] + size_m[2] if top.use == "shelves" else math.inf
        borne_m = np.where(heights_m < limit_m, heights_m, -math.inf).max(1)
        if np.abs(borne_m - point_m[2]).max() < (0.08 if top.use == "soft" else 0.04) and (
            spot := room.put(prop, at_m, base.yaw_rad, borne_m.max() - 0.02 * (top.use == "soft"), on=top.spot)
        ):
            return spot
    return None


def stand_on(room: Room, under: Spot | None, prop: Prop, askew_rad: float = 0.0) -> Spot | None:
    """Stand `prop` somewhere on a piece of furniture that was placed with a use."""
    top = next((top for top in room.tops if top.spot is under), None)
    return _stand_on(room, top, _Ledges(top.mesh), prop, askew_rad) if top else None


def _make(room: Room, sources: tuple[Maker | str, ...]) -> Prop:
    source = room.pick(sources)
    if isinstance(source, str) and room.has(source) and room.affords(prop := room.draw(source, _NO_STOOL), _MESH_SHARE):
        return prop
    return room.pick([one for one in sources if not isinstance(one, str)])(room.rng)


def add_clutter(room: Room) -> None:
    """Put things on each top and on the floor, as many as suit the room's fullness."""
    wanted = np.array([_USES[top.use][0] * top.spot.size_m[:2].prod() * room.fullness for top in room.tops])
    counts = room.rng.poisson(wanted * _MOST_THINGS / max(wanted.sum(), _MOST_THINGS))
    for top, count in zip(room.tops, counts, strict=True):
        if count:
            ledges = _Ledges(top.mesh)
            for _ in range(count):
                _stand_on(room, top, ledges, _make(room, _USES[top.use][1]), 0.03 if top.use == "shelves" else 0.5)
    for _ in range(room.rng.poisson(room.fullness * min(0.5 + 0.25 * room.area_m2, 10))):
        prop = _make(room, _ON_FLOOR)
        if room.chance(0.3) or not room.against_wall(prop, clear_m=0, z_m=0):
            room.scatter(prop)
