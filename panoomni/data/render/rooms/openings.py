"""Doors, windows, and the neighbouring rooms that show through doorways."""

from collections.abc import Collection
from dataclasses import replace

import numpy as np

from panoomni.data.render import fittings
from panoomni.data.render.rooms.plans import Plan
from panoomni.data.render.rooms.room import Room
from panoomni.data.render.rooms.space import Blocks, Spot

TRIM_M = 0.11  # the room for an architrave
_MOST_NEIGHBOURS = 3


class Openings:
    """Makes the openings of one room, and keeps its `neighbours` out of it and of each other.

    The `inner` walls have other rooms of a flat behind them, and get no windows.
    """

    def __init__(self, room: Room, inner: Collection[Spot] = ()) -> None:
        self.room, self.rng, self.neighbours, self._inner = room, room.rng, list[Room](), inner
        self._door_m = self.rng.uniform(1.95, 2.15)
        self._outside = Blocks()
        for wall in room.walls:
            self._outside.take(wall.before((0.08, *wall.size_m[1:]), gap_m=-0.08))

    def _place(self, width_m: float, height_m: float, depth_m: float) -> tuple[Spot, Spot] | None:
        """A wall and a stretch of it for a door, with a walkway of `depth_m` taken before it."""
        for wall, place in self.room.wall_places(width_m + 2 * TRIM_M, cornered=0.45):
            frame = place.before((0.06, place.size_m[1], height_m + TRIM_M))
            walkway = frame.before((depth_m, width_m, height_m))
            if self.room.space.is_free(frame) and self.room.space.claim(walkway, walkway=True):
                self.room.space.take(frame)
                return wall, place
        return None

    def _open_up(self, wall: Spot, place: Spot, width_m: float, height_m: float) -> bool:
        """Cut a doorway, if a room fits behind it."""
        rng, thickness_m = (
            self.rng,
            self.rng.uniform(0.1, 0.16) if self.room.chance(0.7) else self.rng.uniform(0.2, 0.4),
        )
        for shrink in (1, 1, 0.5, 0.1) if len(self.neighbours) < _MOST_NEIGHBOURS else ():
            left_m, right_m = width_m / 2 + 0.15 + shrink * rng.uniform(0, 2.2, 2)
            size_m = np.array([1.1 + shrink * rng.uniform(0, 3.6), left_m + right_m, height_m])
            behind = place.before(size_m, (left_m - right_m) / 2, gap_m=-thickness_m - size_m[0])
            if self._outside.is_free(behind):
                self._outside.take(behind.grown(0.1, 0.1))
                corners_m = behind.corners_m()
                plan = Plan(corners_m, [np.array([corners_m.min(0), corners_m.max(0)])])
                other = Room(self.room.scene, plan, self.room.space.ceiling, self.room.fullness)
                hole = place.before((thickness_m, width_m, height_m), gap_m=-thickness_m)
                self.room.holes[wall].append(hole)
                other.holes[other.walls[2]].append(replace(hole, size_m=hole.size_m * (0, 1, 1)))
                other.space.take(place.before((1, width_m, height_m), gap_m=-1 - thickness_m))
                self.neighbours.append(other)
                return True
        return False

    def add_door(self, open_share: float, widest_m: float = 0.95) -> None:
        """A door, which stands open with that probability."""
        room, rng = self.room, self.rng
        width_m = rng.uniform(0.7, 0.95) if room.chance(0.7) else rng.uniform(0.7, widest_m)
        if room.chance(0.12) and room.has("door_prop"):
            prop = room.draw("door_prop")
            _, width_m, height_m = prop.mesh.size_m
            if found := self._place(width_m, height_m, 0.7):
                flat = replace(prop, mesh=prop.mesh.standing((0.08, width_m, height_m)))
                room.scene.stand(flat, found[1].offset(0.03), found[1].yaw_rad)
        elif found := self._place(width_m, self._door_m, 0.8):
            open_rad: float | None = 0.0
            if room.chance(open_share) and self._open_up(*found, width_m, self._door_m):
                open_rad = room.pick((None, rng.uniform(0.5, 1.6), rng.uniform(1.3, 1.6), -rng.uniform(0.8, 1.55)))
                swing = found[1].before((min(width_m, 1.25), width_m, self._door_m), gap_m=0.06)
                if open_rad and not room.space.is_free(swing, walkway=True):
                    open_rad = -abs(open_rad)
            room.fit(fittings.door(rng, width_m, self._door_m, open_rad), found[1])

    def add_archway(self) -> None:
        """A wide opening into the next room, with no door."""
        width_m, height_m = self.rng.uniform(1.1, 2.8), self._door_m + self.rng.uniform(0, 0.2)
        found = self._place(width_m, height_m, 0.7)
        if found and self._open_up(*found, width_m, height_m) and self.room.chance(0.4):
            self.room.fit(fittings.door(self.rng, width_m, height_m, None), found[1])

    def add_closet(self) -> None:
        """The doors of a closet that is built into the wall."""
        width_m = self.rng.uniform(1.3, 2.6)
        if found := self._place(width_m, self._door_m, 0.5):
            self.room.fit(fittings.door(self.rng, width_m, self._door_m, 0), found[1])

    def add_windows(self, count: int, daylight: float, curtained: float, small: bool = False) -> None:
        """Up to `count` windows of one design in one or two walls, with curtains at that probability."""
        room, rng, height_m = self.room, self.rng, max(self.room.space.ceiling.z_m)
        low_m, width_m = rng.uniform(0.65, 1.05), rng.uniform(0.8, 2.2)
        high_m = height_m - rng.uniform(0.2, 0.5) if room.chance(0.5) else min(rng.uniform(2.05, 2.4), height_m - 0.15)
        if small:
            low_m, width_m = rng.uniform(1.05, 1.4), rng.uniform(0.5, 1.2)
        elif room.chance(0.25):
            low_m, width_m = rng.uniform(0.02, 0.15), rng.uniform(1.4, 3.6)
        set_back_m = rng.uniform(0.1, 0.28) * room.chance(0.65)
        has_curtains, is_heated = room.chance(curtained), low_m > 0.78 and room.chance(0.45)
        walls: set[Spot] = set()
        for shrink in (1, 0.75, 0.55):
            across_m, top_m = max(shrink * width_m, 0.5), high_m if shrink == 1 else min(high_m, 2.1)
            for wall, place in room.wall_places(across_m + 0.5, 6 + 3 * count, cornered=0):
                pane = place.before((0.14, across_m + 0.1, top_m - low_m), z_m=low_m)
                is_full = len(room.windows) == count or len(walls | {wall}) > 2
                if is_full or wall in self._inner or not room.space.is_free(pane):
                    continue
                walls.add(wall)
                room.windows.append(pane)
                self._glaze(wall, replace(pane, at_m=place.at_m), set_back_m, daylight, has_curtains, is_heated)
            if room.windows:
                return

    def _glaze(
        self, wall: Spot, pane: Spot, set_back_m: float, daylight: float, has_curtains: bool, is_heated: bool
    ) -> None:
        room, rng, width_m = self.room, self.rng, pane.size_m[1] - 0.1
        place = Spot(pane.at_m, pane.yaw_rad, np.zeros(3))
        drop_m = 0.03 if room.chance(0.75) else max(pane.z_m - 0.15, 0.03)
        drapes = place.before((0.24, width_m + 0.48, pane.top_m + 0.1 - drop_m), z_m=drop_m)
        heater = place.before((0.13, min(0.8 * width_m, 1.4), 0.75))
        has_curtains, is_heated = has_curtains and room.space.is_free(drapes), is_heated and room.space.is_free(heater)
        if has_curtains:
            room.fit(fittings.curtains(rng, drapes.size_m[1], drop_m, drapes.top_m), place)
        if is_heated:
            room.fit(fittings.radiator(rng, heater.size_m[1]), place)
        room.space.take(place.before(pane.size_m, z_m=pane.z_m))
        # What lies beyond the wall's own thickness must be free too.
        beyond = place.before((set_back_m, width_m, pane.size_m[2]), z_m=pane.z_m, gap_m=-set_back_m - 0.09)
        if set_back_m and self._outside.is_free(beyond):
            room.holes[wall].append(replace(beyond, at_m=place.offset(-set_back_m / 2)))
            place = replace(place, at_m=place.offset(-set_back_m))
        window = fittings.window(rng, width_m, pane.z_m, pane.top_m, daylight)
        room.scene.fit(window, place.at_m, place.yaw_rad)
