"""A level camera's place in a world whose z is up."""

from typing import NamedTuple

import torch
from torch import Tensor

from panoomni.geometry.boxes import turn_boxes


class Pose(NamedTuple):
    """The origin of a panorama frame in the world, and the heading of its x, counter-clockwise from the world's."""

    x_m: float = 0.0
    y_m: float = 0.0
    z_m: float = 0.0
    heading_rad: float = 0.0

    def _shift(self, boxes: Tensor) -> Tensor:
        return torch.tensor([*self[:3], 0, 0, 0, 0], dtype=torch.float64, device=boxes.device)

    def to_world(self, boxes: Tensor) -> Tensor:
        """Move boxes from the panorama frame into the world.

        Args:
            boxes: (..., 7) by their centre, in metres and radians.

        Returns:
            (..., 7) in float64, since a surveyor's coordinates run to millions of metres.
        """
        return turn_boxes(boxes.double(), self.heading_rad) + self._shift(boxes)

    def from_world(self, boxes: Tensor) -> Tensor:
        """The inverse of `to_world`.

        Args:
            boxes: (..., 7) in the world, in metres and radians.

        Returns:
            (..., 7) in the panorama frame, in float32.
        """
        return turn_boxes(boxes.double() - self._shift(boxes), -self.heading_rad).float()
