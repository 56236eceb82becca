"""Rings of perspective views that cover a panorama."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.views import render_views
from panoomni.models.structures import Panorama


@dataclass(frozen=True)
class Ring:
    """`count` evenly spaced pinhole views of `size_px` (height, width), the first at longitude `start_rad`."""

    count: int
    pitch_deg: float
    focal_px: float
    size_px: tuple[int, int]
    start_rad: float = 0.0

    def views(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Their axes (count, 2) and windows (count, 4)."""
        lon = self.start_rad + torch.arange(self.count, device=device) * math.tau / self.count
        up, left = (math.atan(side / 2 / self.focal_px) for side in self.size_px)
        axes = torch.stack([lon, torch.full_like(lon, math.radians(self.pitch_deg))], -1)
        return axes, lon.new_tensor([left, -left, up, -up]).expand(self.count, 4)

    def render(self, pixels: Tensor, camera: ERPCamera) -> Tensor:
        """Their pictures (count, 3, height, width) of a float panorama (3, H, W)."""
        return render_views(pixels, camera, *self.views(pixels.device), self.size_px)


HORIZON_RING = Ring(8, 0.0, 650.0, (384, 800))
WIDE_RING = Ring(6, -30.0, 230.0, (640, 800))


def detection_rings(panorama: Panorama) -> tuple[Ring, ...]:
    """The views that the 2D detector sees: narrow ones for far objects, and wide ones for near objects.

    A strip about the horizon needs no wide views. They start from the scene's own anchor, and are the same at every
    resolution, so that neither a roll nor a resize changes what the detector is shown.
    """
    is_strip = panorama.camera.lat_min_deg >= -25 and panorama.camera.lat_max_deg <= 25
    rings = (HORIZON_RING,) if is_strip else (HORIZON_RING, WIDE_RING)
    return tuple(replace(ring, start_rad=round(panorama.anchor_rad, 5)) for ring in rings)
