"""A room as it is furnished, and the ways of putting a thing into it."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from panoomni.data.render.library import Prop
from panoomni.data.render.mesh import Array, Mesh
from panoomni.data.render.rooms.plans import Plan
from panoomni.data.render.rooms.space import Ceiling, Space, Spot, wall_spots
from panoomni.data.render.scene import Item, Scene

MAX_TRIANGLES = 240_000  # of a scene; beyond it a room gets no more furniture, since each triangle costs time
_WALL_GAP_M = 0.02

Choice = TypeVar("Choice")


@dataclass(frozen=True)
class Top:
    """A placed mesh that things can stand on, and the `use` that decides which things."""

    spot: Spot
    mesh: Mesh
    use: str


class Room:
    """One room of a scene: the camera's own, or a neighbour.

    Attributes:
        walls: Its walls, facing inward.
        holes: For each wall, the blocks that are cut out of it.
        zone_m: The least and the greatest x and y (2, 2) of the part that is being furnished.
        fullness: From 0 in a bare room to 1 in a crowded one.
        tops: What clutter may stand on.
        lamps_m, windows: Where light may come from.
    """

    def __init__(self, scene: Scene, plan: Plan, ceiling: Ceiling, fullness: float) -> None:
        self.scene, self.rng, self.plan, self.fullness = scene, scene.rng, plan, fullness
        self.space, self.walls = Space(plan.outline_m, ceiling), wall_spots(plan.outline_m, max(ceiling.z_m))
        self.holes: dict[Spot, list[Spot]] = {wall: [] for wall in self.walls}
        self.zone_m = self.bounds_m = np.array([plan.outline_m.min(0), plan.outline_m.max(0)])
        self.area_m2 = float(sum(np.ptp(zone, axis=0).prod() for zone in plan.zones_m))
        self.tops: list[Top] = []
        self.lamps_m: list[Array] = []
        self.windows: list[Spot] = []

    def chance(self, probability: float) -> bool:
        """True with that probability."""
        return bool(self.rng.random() < probability)

    def wants(self, probability: float) -> bool:
        """Like `chance`, but less often in a bare room and more often in a crowded one."""
        return self.chance(probability * (0.4 + 1.2 * self.fullness))

    def pick(self, choices: Sequence[Choice]) -> Choice:
        """One of `choices`."""
        return choices[self.rng.integers(len(choices))]

    def has(self, role: str) -> bool:
        """Whether there is a mesh or a shape for `role`."""
        return bool(self.scene.library.choices(role))

    def draw(self, role: str, like: str = "", fits: Callable[[Array], bool] = lambda size_m: True) -> Prop:
        """A prop, whose size `fits` if one of a few does."""
        for _ in range(4):
            prop = self.scene.draw(role, like)
            if fits(prop.mesh.size_m):
                break
        return prop

    def affords(self, prop: Prop, share: float = 1.0) -> bool:
        """Whether the scene stays within that share of its triangles with `prop`."""
        used = sum(len(item.mesh.corners) for item in self.scene.items)
        return used + len(prop.mesh.corners) <= share * MAX_TRIANGLES

    def put(
        self, prop: Prop, at_m: Array, yaw_rad: float, z_m: float = 0.0, use: str = "", on: Spot | None = None
    ) -> Spot | None:
        """Stand `prop` there if there is room. It may enter the block that it is `on`. A `use` gives it clutter."""
        spot = Spot(at_m, yaw_rad, prop.mesh.size_m, z_m)
        if not (self.space.is_free(spot, but=on) and self.affords(prop)):
            return None
        self.space.take(spot)
        self.scene.stand(prop, at_m, yaw_rad, z_m)
        if use:
            self.tops.append(Top(spot, self.scene.items[-1].mesh, use))
        return spot

    def fit(self, items: Sequence[Item], frame: Spot) -> None:
        """Add fittings that are given in the frame of a wall, and take the space that they need before it."""
        self.scene.fit(items, frame.at_m, frame.yaw_rad)
        for item in items:
            low_m, high_m = item.mesh.bounds_m.copy()
            if high_m[0] > 0:
                low_m[0] = max(low_m[0], 0)
                spot = Spot(frame.offset(*(low_m + high_m)[:2] / 2), frame.yaw_rad, high_m - low_m, low_m[2])
                self.space.take(spot)

    def in_zone(self, point_m: Array) -> bool:
        """Whether a point (2,) is in the zone, or in a recess of it."""
        return bool(self.zone_m[0, 0] - 0.3 < point_m[0] < self.zone_m[1, 0] + 0.3)

    def wall_places(
        self, width_m: float, tries: int = 30, facing: Spot | None = None, cornered: float = 0.35
    ) -> Iterator[tuple[Spot, Spot]]:
        """Walls of the zone, each with a stretch of it that is `width_m` wide. The first are `facing` that block."""
        walls = [wall for wall in self.walls if wall.size_m[1] >= width_m]
        opposite = [wall for wall in walls if facing and math.cos(wall.yaw_rad - facing.yaw_rad) < -0.9]
        lengths_m = np.cumsum([wall.size_m[1] for wall in walls])
        for attempt in range(tries if walls else 0):
            if facing and opposite and attempt < tries // 3:
                wall = self.pick(opposite)
                along_m = wall.local(facing.at_m)[1] + self.rng.normal(0, 0.05 + 0.08 * attempt)
            else:
                wall = walls[np.searchsorted(lengths_m, self.rng.uniform(0, lengths_m[-1]))]
                along_m = self.rng.uniform(-0.5, 0.5) * (1e3 if self.chance(cornered) else wall.size_m[1] - width_m)
            slack_m = max((wall.size_m[1] - width_m) / 2 - 0.005, 0)
            at_m = wall.offset(0, min(max(along_m, -slack_m), slack_m))
            if self.in_zone(at_m):
                yield wall, Spot(at_m, wall.yaw_rad, np.array([0, width_m, 0]))

    def free_wall(
        self, size_m: Sequence[float], z_m: float = 0.0, clear_m: float = 0.0, cornered: float = 0.35
    ) -> Spot | None:
        """A stretch of wall with a free block of `size_m` (3,) before it, and a walkway of `clear_m` before that."""
        for _, place in self.wall_places(size_m[1], cornered=cornered):
            block = place.before(size_m, z_m=z_m)
            if self.space.is_free(block) and self._keep_clear(block, clear_m):
                return place
        return None

    def _keep_clear(self, spot: Spot, depth_m: float) -> bool:
        return not depth_m or self.space.claim(spot.before((depth_m, 0.6 * spot.size_m[1], 0.9)), walkway=True)

    def against_wall(
        self,
        prop: Prop,
        use: str = "",
        clear_m: float = 0.4,
        margin_m: float = 0.0,
        facing: Spot | None = None,
        z_m: float | None = None,
    ) -> Spot | None:
        """With its back to a wall, `clear_m` to walk before it, and if possible `margin_m` to each side."""
        size_m, z_m = prop.mesh.size_m, prop.elevation_m if z_m is None else z_m
        for aside_m in dict.fromkeys((margin_m, 0)):
            for _, place in self.wall_places(size_m[1] + 2 * aside_m, facing=facing):
                for gap_m in (_WALL_GAP_M, 0.22) if size_m[2] < 1.3 and not z_m else (_WALL_GAP_M,):  # for a curtain
                    spot = place.before(size_m, z_m=z_m, gap_m=gap_m)
                    if self.space.is_free(spot) and self._keep_clear(spot, clear_m):
                        return self.put(prop, spot.at_m, spot.yaw_rad, z_m, use)
        return None

    def hang(self, prop: Prop, z_m: float, over: Spot | None = None, left_m: float = 0.0) -> Spot | None:
        """On a wall with its bottom at `z_m`: anywhere, or behind the block `over` and `left_m` from its middle."""
        size_m = prop.mesh.size_m
        places = self._wall_behind(over, left_m, size_m[1]) if over else self.wall_places(size_m[1] + 0.2, 10, None, 0)
        for _, place in places:
            if spot := self.put(prop, place.offset(size_m[0] / 2 + 0.002), place.yaw_rad, z_m):
                return spot
        return None

    def _wall_behind(self, spot: Spot, left_m: float, width_m: float) -> Iterator[tuple[Spot, Spot]]:
        for wall in self.walls:
            gap_m, along_m = wall.local(spot.offset(-spot.size_m[0] / 2, left_m))
            is_behind = math.cos(wall.yaw_rad - spot.yaw_rad) > 0.999 and -0.01 < gap_m < 0.3
            if is_behind and abs(along_m) + width_m / 2 <= wall.size_m[1] / 2 + 1e-3:
                yield wall, Spot(wall.offset(0, along_m), wall.yaw_rad, np.array([0, width_m, 0]))

    def floor_places(self, tries: int = 20, askew: float = 0.15) -> Iterator[tuple[Array, float]]:
        """Points of the zone, first near its middle, each with a heading that is mostly square to the walls."""
        for attempt in range(tries):
            spread = min(0.15 + 0.04 * attempt, 0.5)
            at_m = self.zone_m.mean(0) + self.rng.uniform(-spread, spread, 2) * np.ptp(self.zone_m, axis=0)
            yield at_m, math.pi / 2 * (self.rng.uniform(0, 4) if self.chance(askew) else int(self.rng.integers(4)))

    def free_standing(self, prop: Prop, use: str = "", around_m: float = 0.0, askew: float = 0.15) -> Spot | None:
        """Out in the zone, with `around_m` free on all sides."""
        for at_m, yaw_rad in self.floor_places(askew=askew):
            needed = Spot(at_m, yaw_rad, prop.mesh.size_m).grown(2 * around_m, 2 * around_m)
            if self.space.is_free(needed, walkway=True) and (spot := self.put(prop, at_m, yaw_rad, use=use)):
                return spot
        return None

    def scatter(self, prop: Prop) -> Spot | None:
        """Anywhere on the floor, facing any way."""
        places = ((self.rng.uniform(*self.zone_m), self.rng.uniform(-math.pi, math.pi)) for _ in range(15))
        return next(filter(None, (self.put(prop, *place) for place in places)), None)

    def beside(self, other: Spot, prop: Prop, hand: int, gap_m: float = 0.05, use: str = "") -> Spot | None:
        """To the left of `other`, or with a `hand` of -1 to its right, with their backs in line."""
        length_m, width_m, _ = prop.mesh.size_m
        at_m = other.offset((length_m - other.size_m[0]) / 2, hand * ((other.size_m[1] + width_m) / 2 + gap_m))
        return self.put(prop, at_m, other.yaw_rad, use=use)

    def seat(self, chair: Prop, table: Spot, quarter: int, along_m: float = 0.0) -> Spot | None:
        """A chair that faces the side of a table that is `quarter` turns from its front. A slim one may be under it."""
        edge, (length_m, width_m, _) = replace(table, yaw_rad=table.yaw_rad + quarter * math.pi / 2), chair.mesh.size_m
        for share in (self.rng.uniform(-0.05, 0.85), 0.05) if width_m < 0.66 else (self.rng.uniform(0.45, 0.8),):
            at_m = edge.offset(table.size_m[quarter % 2] / 2 + share * length_m, along_m)
            askew_rad = self.rng.normal(0, 0.04 + 0.35 * max(share, 0))
            if spot := self.put(chair, at_m, edge.yaw_rad + math.pi + askew_rad, on=table):
                return spot
        return None

    def from_ceiling(self, prop: Prop, at_m: Array, yaw_rad: float = 0.0, least_m: float = 1.85) -> Spot | None:
        """Hanging from the ceiling, and reaching no lower than `least_m`."""
        z_m = self.space.headroom_m(Spot(at_m, yaw_rad, prop.mesh.size_m)) - prop.mesh.size_m[2]
        return self.put(prop, at_m, yaw_rad, z_m) if z_m >= least_m else None
