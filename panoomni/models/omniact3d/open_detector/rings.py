"""Rings of perspective views that cover a panorama."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.views import render_views


@dataclass(frozen=True)
class Ring:
    """`count` evenly spaced pinhole views of `size_px` (height, width), the first at the image centre."""

    count: int
    pitch_deg: float
    focal_px: float
    size_px: tuple[int, int]

    def views(self, device: torch.device) -> tuple[Tensor, Tensor]:
        """Their axes (count, 2) and windows (count, 4)."""
        lon = torch.arange(self.count, device=device) * math.tau / self.count
        up, left = (math.atan(side / 2 / self.focal_px) for side in self.size_px)
        axes = torch.stack([lon, torch.full_like(lon, math.radians(self.pitch_deg))], -1)
        return axes, lon.new_tensor([left, -left, up, -up]).expand(self.count, 4)

    def render(self, pixels: Tensor, camera: ERPCamera) -> Tensor:
        """Their pictures (count, 3, height, width) of a float panorama (3, H, W)."""
        return render_views(pixels, camera, *self.views(pixels.device), self.size_px)


HORIZON_RING = Ring(8, 0.0, 650.0, (384, 800))
WIDE_RING = Ring(6, -30.0, 230.0, (640, 800))


def detection_rings(camera: ERPCamera, width_px: int) -> tuple[Ring, ...]:
    """The views that the 2D detector sees: narrow ones for far objects, and wide ones for near objects.

    A strip about the horizon needs no wide views, and a small full sphere has no detail for narrow ones.
    """
    if camera.lat_min_deg >= -25 and camera.lat_max_deg <= 25:
        return (HORIZON_RING,)
    return (WIDE_RING,) if width_px < 1536 else (HORIZON_RING, WIDE_RING)
