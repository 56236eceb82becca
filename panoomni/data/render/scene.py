"""A scene as it is put together: surfaces, objects, lights and the camera's place. Metres, with z up."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike

from panoomni.data.render.library import Library, Prop
from panoomni.data.render.mesh import Array, Mesh, yaw_matrix
from panoomni.geometry.room_layout import RoomLayout


@dataclass(frozen=True)
class Light:
    """A round lamp. Its linear RGB `power` is what a surface receives from it at `reach_m`."""

    position_m: ArrayLike
    power: ArrayLike
    radius_m: float
    reach_m: float


@dataclass(frozen=True)
class Item:
    """A placed mesh. An object, unlike a wall or a road, has a heading and the name of its source."""

    mesh: Mesh
    kind: str
    yaw_rad: float | None = None
    source: str = ""

    def bent(self, rise_m: Callable[[Array, Array], Array]) -> "Item":
        """The item, raised by a function of x and y."""
        corners = self.mesh.corners.copy()
        corners[..., 2] += rise_m(corners[..., 0], corners[..., 1])
        return replace(self, mesh=replace(self.mesh, corners=corners))

    def box(self) -> Array:
        """The upright box (7,) round an object, by its centre."""
        assert self.yaw_rad is not None
        turn = yaw_matrix(self.yaw_rad)
        local = turn.T @ self.mesh.corners.reshape(-1, 3).T
        low, high = local.min(1), local.max(1)
        return np.array([*(turn @ (low + high) / 2), *(high - low), self.yaw_rad], float)


@dataclass
class Scene:
    """What the tracer needs, and the floor plan that keeps objects apart.

    Attributes:
        library, rng: Where its objects and its random numbers come from.
        camera_m: The camera's place.
        ambient: The linear RGB that an open surface receives from above and from below, as (2, 3).
        sky: The light (N, 3) along rays (N, 3) that hit nothing.
        limits_m: The least and the greatest x and y that objects may reach, as (2, 2).
        direct: The linear RGB (3,) that an ordinary surface receives from the lights. By default it is estimated from
            all the lights or from the view, which would not hold from room to room.
        lenses: The number of cameras that the image is stitched from. With more than one, their seams show.
        layout: The room that the camera is in, about the camera and with the scene's own axes.
        retouch: Paints over the finished image (H, W, 3), given its rays (H, W, 3). The maps do not show that.
    """

    library: Library
    rng: Generator
    camera_m: Array = field(default_factory=lambda: np.zeros(3))
    ambient: Array = field(default_factory=lambda: np.ones((2, 3)))
    sky: Callable[[Array], Array] = np.zeros_like
    limits_m: Array = field(default_factory=lambda: np.array([[-math.inf] * 2, [math.inf] * 2]))
    direct: Array | None = None
    lenses: int = 1
    layout: RoomLayout | None = None
    retouch: Callable[[Array, Array], Array] | None = None
    items: list[Item] = field(default_factory=list)
    lights: list[Light] = field(default_factory=list)
    taken_m: list[Array] = field(default_factory=list)

    @property
    def indoors(self) -> bool:
        """Whether it has a ceiling."""
        return any(item.kind == "ceiling" for item in self.items)

    def usual_direct(self) -> Array:
        """The linear RGB (3,) that an ordinary surface receives from the lights, if all are near it."""
        return 0.3 * sum((np.asarray(one.power) for one in self.lights), np.zeros(3))

    def draw(self, role: str, like: str = "") -> Prop:
        """A random mesh for `role`: see `Library.draw`."""
        return self.library.draw(role, self.rng, like)

    def add_surface(self, mesh: Mesh, kind: str) -> None:
        """Add something that is not an object."""
        self.items.append(Item(mesh, kind))

    def claim(self, centre_m: ArrayLike, half_sizes_m: ArrayLike) -> bool:
        """Take a block (3,) of space, if it is free and within the limits."""
        low, high = np.subtract(centre_m, half_sizes_m), np.add(centre_m, half_sizes_m)
        if (low[:2] < self.limits_m[0] - 1e-3).any() or (high[:2] > self.limits_m[1] + 1e-3).any():
            return False
        taken = np.reshape(self.taken_m, (-1, 2, 3))
        if ((low < taken[:, 1] - 1e-3) & (high > taken[:, 0] + 1e-3)).all(-1).any():
            return False
        self.taken_m.append(np.array([low, high]))
        return True

    def place(self, prop: Prop, at_m: ArrayLike, yaw_rad: float, z_m: float = 0.0, footprint: float = 1.0) -> bool:
        """Stand `prop` at (x, y) and the height `z_m`, if there is room. Only `footprint` of its extent needs any."""
        turn, (x, y) = yaw_matrix(yaw_rad), np.asarray(at_m)
        half_m, z_m = np.abs(turn) @ prop.mesh.size_m / 2 * [footprint, footprint, 1], z_m + prop.elevation_m
        if not self.claim((x, y, z_m + half_m[2]), half_m):
            return False
        self.stand(prop, at_m, yaw_rad, z_m)
        return True

    def stand(self, prop: Prop, at_m: ArrayLike, yaw_rad: float, z_m: float = 0.0) -> None:
        """Put the bottom of `prop` at (x, y) and the height `z_m`, whatever is there."""
        mesh = prop.mesh.moved(yaw_matrix(yaw_rad), (*np.asarray(at_m), z_m))
        self.items.append(Item(mesh, prop.kind, yaw_rad, prop.name))

    def fit(self, items: Sequence[Item], at_m: ArrayLike, yaw_rad: float) -> None:
        """Add `items`, turned by `yaw_rad` and with their origin moved to (x, y), whatever is there."""
        for item in items:
            mesh = item.mesh.moved(yaw_matrix(yaw_rad), (*np.asarray(at_m), 0))
            self.items.append(
                replace(item, mesh=mesh, yaw_rad=None if item.yaw_rad is None else item.yaw_rad + yaw_rad)
            )

    def scatter(self, prop: Prop, low_m: ArrayLike, high_m: ArrayLike, z_m: float = 0.0) -> bool:
        """Stand `prop` anywhere in a rectangle, facing any way."""
        tries = (
            (
                self.rng.uniform(np.minimum(low_m, high_m), np.maximum(low_m, high_m)),
                self.rng.uniform(-math.pi, math.pi),
            )
            for _ in range(10)
        )
        return any(self.place(prop, at_m, yaw_rad, z_m) for at_m, yaw_rad in tries)

    def bend(self, rise_m: Callable[[Array, Array], Array]) -> None:
        """Raise everything by a function of x and y, which makes the ground slope."""
        self.items[:] = [item.bent(rise_m) for item in self.items]
        self.camera_m[2] += rise_m(self.camera_m[0], self.camera_m[1])


def heading(yaw_rad: float) -> Array:
    """Rows (2, 2): the directions ahead and to the left, on the ground."""
    return yaw_matrix(yaw_rad).T[:2, :2]
