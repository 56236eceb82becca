"""The layout of a room: the outline of its floor, and the heights of its floor and ceiling."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.camera import ERPCamera


@dataclass(frozen=True)
class RoomLayout:
    """The room that the camera stands in, in the panorama frame. It ends at its doors, open or shut.

    Attributes:
        outline_m: (K, 2) the x and y of the floor's corners, counter-clockwise, with the camera inside.
        floor_z_m: The height of the floor, which is below 0.
        ceiling_z_m: The height of the ceiling over the camera.
    """

    outline_m: Tensor
    floor_z_m: float
    ceiling_z_m: float

    @property
    def height_m(self) -> float:
        """From the floor to the ceiling."""
        return self.ceiling_z_m - self.floor_z_m

    @property
    def area_m2(self) -> float:
        """The area of the floor."""
        x, y = self.outline_m.T
        return float((x * y.roll(-1) - y * x.roll(-1)).sum()) / 2

    def edges_m(self) -> Tensor:
        """The ends (3, K, 2, 3) of the room's edges: along the floor, along the ceiling, and up each corner."""
        low, high = (F.pad(self.outline_m.cpu(), (0, 1), value=z_m) for z_m in (self.floor_z_m, self.ceiling_z_m))
        return torch.stack([torch.stack([low, high, low]), torch.stack([low.roll(-1, 0), high.roll(-1, 0), high])], 2)

    def turned(self, angle_rad: float) -> "RoomLayout":
        """The same room, turned counter-clockwise about the camera."""
        cos, sin = math.cos(angle_rad), math.sin(angle_rad)
        return replace(self, outline_m=self.outline_m @ self.outline_m.new_tensor([[cos, sin], [-sin, cos]]))

    def mirrored(self) -> "RoomLayout":
        """The room with left and right exchanged."""
        return replace(self, outline_m=(self.outline_m * self.outline_m.new_tensor([1, -1])).flip(0))

    def scaled(self, factor: float) -> "RoomLayout":
        """The same room, `factor` times as large."""
        return RoomLayout(factor * self.outline_m, factor * self.floor_z_m, factor * self.ceiling_z_m)

    def distances_m(self, lon_rad: Tensor) -> Tensor:
        """Measure how far the nearest wall is, along the floor.

        Args:
            lon_rad: (N,) directions, counter-clockwise from x.

        Returns:
            (N,) in metres, and infinity where no wall lies that way.
        """
        starts = self.outline_m.to(lon_rad)
        (x, y), (along_x, along_y) = starts.T, (starts.roll(-1, 0) - starts).T
        cos, sin = lon_rad.cos()[:, None], lon_rad.sin()[:, None]
        across = cos * along_y - sin * along_x
        reach_m, share = (x * along_y - y * along_x) / across, (x * sin - y * cos) / across
        return torch.where((reach_m > 0) & ((share - 0.5).abs() <= 0.5 + 1e-5), reach_m, math.inf).amin(1)

    def column_distances_m(self, columns: int) -> Tensor:
        """`distances_m` (columns,) for the columns of a panorama, from its left edge to its right."""
        return self.distances_m(ERPCamera().pixel_angles(1, columns, self.outline_m.device)[0].flatten())

    def to_json(self) -> dict[str, Any]:
        """The record that a result or an info file holds under `room`."""
        return {"outline_m": self.outline_m.tolist(), "floor_z_m": self.floor_z_m, "ceiling_z_m": self.ceiling_z_m}

    @staticmethod
    def from_json(record: Mapping[str, Any]) -> "RoomLayout":
        """The inverse of `to_json`."""
        outline_m = torch.tensor(record["outline_m"], dtype=torch.float32).reshape(-1, 2)
        return RoomLayout(outline_m, float(record["floor_z_m"]), float(record["ceiling_z_m"]))
