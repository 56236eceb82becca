"""PanoGSDet's result for one panorama."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from torch import Tensor

from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.structures import Detections
from panoomni.models.panogsdet.gaussians import Gaussians


@dataclass(frozen=True)
class Room:
    """What PanoGSDet makes of one panorama, in the panorama frame.

    Attributes:
        found: Its objects.
        gaussians: Its Gaussians, or None from a model that only estimates range.
        range_map: Gives the range (H, W) in metres that it used, on the panorama's own pixels, and 0 where unknown.
        range_given: Whether that range came from the caller.
        sphere_range_m: (h, 2 * h) the same over the whole sphere, on the grid of the Gaussians.
        camera_height_m: How far its floor is below the camera, or None if no floor shows.
        layout: The room itself, if the depth network finds it and the panorama goes all the way round.
        nyu40: (41, h, 2 * h) the probability of each NYU40 id over the sphere, if the depth network gives it.
    """

    found: Detections
    gaussians: Gaussians | None
    range_map: Callable[[], Tensor]
    range_given: bool
    sphere_range_m: Tensor
    camera_height_m: float | None = None
    layout: RoomLayout | None = None
    nyu40: Tensor | None = None

    def unrolled(self, shift_px: int, width_px: int) -> "Room":
        """The room of a panorama that was `width_px` wide, before it was rolled to the right by `shift_px`."""
        if not shift_px:
            return self
        angle_rad = math.tau * shift_px / width_px
        found = replace(self.found, boxes=turn_boxes(self.found.boxes, angle_rad))
        gaussians = None if self.gaussians is None else self.gaussians.turned(found.boxes.new_tensor([angle_rad]))
        maps: dict[str, Any] = {"sphere_range_m": self.sphere_range_m, "nyu40": self.nyu40}
        maps = {
            name: one.roll(-round(shift_px / width_px * one.shape[-1]), -1)
            for name, one in maps.items()
            if one is not None
        }
        turned = replace(self, found=found, gaussians=gaussians, layout=self.layout and self.layout.turned(angle_rad))
        return replace(turned, **maps, range_map=lambda: self.range_map().roll(-shift_px, 1))
