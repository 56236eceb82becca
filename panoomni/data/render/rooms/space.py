"""The space in a room, and what has been taken of it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import ArrayLike

from panoomni.data.render.mesh import Array

_TOUCH_M = 1e-3  # blocks that overlap by less than this only touch


@dataclass(frozen=True, eq=False)
class Spot:
    """An upright block: the x and y of its centre, its heading, its size (3,), and the height of its bottom."""

    at_m: Array
    yaw_rad: float
    size_m: Array
    z_m: float = 0.0

    @property
    def top_m(self) -> float:
        """The height of its top."""
        return float(self.z_m + self.size_m[2])

    def offset(self, ahead_m: float, left_m: float = 0.0) -> Array:
        """The x and y of a point in its own frame."""
        cos, sin = math.cos(self.yaw_rad), math.sin(self.yaw_rad)
        return self.at_m + np.array([ahead_m * cos - left_m * sin, ahead_m * sin + left_m * cos])

    def local(self, point_m: Array) -> tuple[float, float]:
        """The inverse of `offset`."""
        cos, sin, (x, y) = math.cos(self.yaw_rad), math.sin(self.yaw_rad), point_m - self.at_m
        return x * cos + y * sin, y * cos - x * sin

    def before(self, size_m: ArrayLike, left_m: float = 0.0, z_m: float = 0.0, gap_m: float = 0.0) -> "Spot":
        """A block of `size_m` (3,) in front of this one, with the same heading."""
        size_m = np.asarray(size_m, float)
        return Spot(self.offset((self.size_m[0] + size_m[0]) / 2 + gap_m, left_m), self.yaw_rad, size_m, z_m)

    def grown(self, longer_m: float, wider_m: float) -> "Spot":
        """The block with a larger footprint about the same centre."""
        return replace(self, size_m=self.size_m + np.array([longer_m, wider_m, 0]))

    def corners_m(self) -> Array:
        """Its footprint (4, 2), counter-clockwise from the left of its back."""
        return np.array([self.offset(*self.size_m[:2] * signs / 2) for signs in ((-1, 1), (-1, -1), (1, -1), (1, 1))])


@dataclass(frozen=True)
class Ceiling:
    """A ceiling that runs straight between the heights `z_m` at the places `x_m`, and is level beyond them."""

    x_m: tuple[float, ...]
    z_m: tuple[float, ...]

    @property
    def is_level(self) -> bool:
        """Whether it has one height everywhere."""
        return bool(min(self.z_m) == max(self.z_m))

    def height_m(self, x_m: float, reach_m: float = 0.0) -> float:
        """Its least height within `reach_m` of `x_m`."""
        return self.z_m[0] if self.is_level else np.interp([x_m - reach_m, x_m + reach_m], self.x_m, self.z_m).min()


def wall_spots(outline_m: Array, height_m: float) -> list[Spot]:
    """The walls of a counter-clockwise outline (K, 2), as blocks of no depth that face inward."""
    return [
        Spot(start + step / 2, math.atan2(step[0], -step[1]), np.array([0, math.hypot(*step), height_m]))
        for start, step in zip(outline_m, np.roll(outline_m, -1, 0) - outline_m, strict=True)
    ]


class Blocks:
    """Blocks that others must keep out of. A walkway is one that only other walkways, and the camera, may enter."""

    def __init__(self) -> None:
        self._spots: list[Spot] = []
        self._rows = np.zeros((0, 9))

    def take(self, spot: Spot, walkway: bool = False) -> None:
        """Add a block, whatever is there."""
        turn = math.cos(spot.yaw_rad), math.sin(spot.yaw_rad)
        self._rows = np.vstack([self._rows, (*spot.at_m, *turn, *spot.size_m[:2] / 2, spot.z_m, spot.top_m, walkway)])
        self._spots.append(spot)

    def obstacles(self, height_m: float) -> list[Spot]:
        """The blocks that are in the way of a walker of that height."""
        return [spot for spot, row in zip(self._spots, self._rows, strict=True) if not row[-1] and spot.z_m < height_m]

    def is_free(self, spot: Spot, walkway: bool = False, but: Spot | None = None) -> bool:
        """Whether `spot` overlaps no block `but` that one."""
        x, y, cos, sin, half_x, half_y, low, high, is_walkway = self._rows.T
        own_cos, own_sin, (own_x, own_y) = math.cos(spot.yaw_rad), math.sin(spot.yaw_rad), spot.size_m[:2] / 2
        x, y = x - spot.at_m[0], y - spot.at_m[1]
        along, across = np.abs(cos * own_cos + sin * own_sin), np.abs(sin * own_cos - cos * own_sin)
        gaps = (  # along each axis that could separate two blocks
            np.abs(x * cos + y * sin) - half_x - own_x * along - own_y * across,
            np.abs(y * cos - x * sin) - half_y - own_x * across - own_y * along,
            np.abs(x * own_cos + y * own_sin) - own_x - half_x * along - half_y * across,
            np.abs(y * own_cos - x * own_sin) - own_y - half_x * across - half_y * along,
            low - spot.top_m,
            spot.z_m - high,
        )
        overlaps = (np.max(gaps, 0) < -_TOUCH_M) & (is_walkway * walkway == 0)
        return all(self._spots[index] is but for index in overlaps.nonzero()[0])


class Space(Blocks):
    """The inside of a counter-clockwise outline (K, 2), under a ceiling."""

    def __init__(self, outline_m: Array, ceiling: Ceiling) -> None:
        super().__init__()
        self.outline_m, self.ceiling = outline_m, ceiling
        self._edges = np.hstack([outline_m, np.roll(outline_m, -1, 0)]).tolist()
        for wall in wall_spots(outline_m, max(ceiling.z_m)):
            self.take(wall.before((0.02, *wall.size_m[1:]), gap_m=-0.02))

    def holds(self, point_m: Array) -> bool:
        """Whether a point (2,) is inside the outline."""
        x, y = point_m.tolist()
        crossed = (x < x0 + (y - y0) * (x1 - x0) / (y1 - y0) for x0, y0, x1, y1 in self._edges if (y0 > y) != (y1 > y))
        return sum(crossed) % 2 == 1

    def headroom_m(self, spot: Spot) -> float:
        """The least height of the ceiling over `spot`."""
        reach_m = abs(math.cos(spot.yaw_rad)) * spot.size_m[0] + abs(math.sin(spot.yaw_rad)) * spot.size_m[1]
        return self.ceiling.height_m(spot.at_m[0], reach_m / 2)

    def is_free(self, spot: Spot, walkway: bool = False, but: Spot | None = None) -> bool:
        """Whether `spot` is in the room and overlaps no block `but` that one."""
        fits = spot.top_m <= self.headroom_m(spot) + _TOUCH_M and self.holds(spot.at_m)
        return fits and super().is_free(spot, walkway, but)

    def claim(self, spot: Spot, walkway: bool = False) -> bool:
        """Take `spot` if it is free."""
        if free := self.is_free(spot, walkway):
            self.take(spot, walkway)
        return free
