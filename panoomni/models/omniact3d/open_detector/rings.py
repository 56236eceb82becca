"""Rings of views that cover a panorama."""

import math
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.geometry.views import halvings, read_views, view_positions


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
        """Render the views.

        Args:
            pixels: (3, H, W) the panorama as floats.
            camera: The panorama's.

        Returns:
            (count, 3, height, width).
        """
        ahead, (axes, windows) = replace(self, start_rad=0.0), self.views(torch.device("cpu"))
        uv = _first_view(ahead, replace(camera, height_m=None), pixels.device).repeat(self.count, 1, 1, 1)
        uv[..., 0].add_((-axes[:, :1, None] / math.tau % 1).to(uv.device)).frac_()
        return read_views(pixels, uv, int(halvings(windows, self.size_px[1], pixels.shape[2])[0]))

    def windows(self, boxes: Tensor) -> Tensor:
        """Give rectangles in one of its views as windows.

        Args:
            boxes: (N, 4) left, top, right and bottom in fractions of the view's sides.

        Returns:
            (N, 4) in radians from the view's axis.
        """
        return _offsets(boxes, self.size_px, self.focal_px).atan()


def _offsets(boxes: Tensor, size_px: tuple[int, int], focal_px: float) -> Tensor:
    """The edges (N, 4) of `Ring.windows` in focal lengths from the image's centre."""
    return (0.5 - boxes[:, [0, 2, 1, 3]]) * boxes.new_tensor(size_px)[[1, 1, 0, 0]] / focal_px


@dataclass(frozen=True)
class Band:
    """A cylinder about the horizon, and views of `size_px` that are cut from its image at every `step_px`.

    Unlike pinhole views, they have the same pixels where they overlap. The first looks along `start_rad`.
    """

    start_rad: float
    width_px: int = 4096
    step_px: int = 512
    size_px: tuple[int, int] = (384, 704)

    @property
    def focal_px(self) -> float:
        """The cylinder's radius."""
        return self.width_px / math.tau

    def axes(self, device: torch.device) -> Tensor:
        """The views' axes (count, 2), from left to right."""
        lon = self.start_rad - torch.arange(0, self.width_px, self.step_px, device=device) / self.focal_px
        return torch.stack([lon, torch.zeros_like(lon)], -1)

    def render(self, pixels: Tensor, camera: ERPCamera) -> Tensor:
        """Render the whole cylinder.

        Args:
            pixels: (3, H, W) the panorama as floats.
            camera: The panorama's.

        Returns:
            (3, height, width_px), which starts at the first view's left edge.
        """
        height, width = self.size_px
        left, up = (
            (side / 2 - 0.5 - torch.arange(count, device=pixels.device)) / self.focal_px
            for side, count in ((width, self.width_px), (height, height))
        )
        uv = camera.angles_to_uv(*torch.meshgrid(self.start_rad + left, up.atan(), indexing="xy"))
        circle = torch.tensor([[math.pi, -math.pi]])
        return read_views(pixels, uv[None], int(halvings(circle, self.width_px, pixels.shape[2])))[0]

    def cut(self, image: Tensor) -> Tensor:
        """Cut the views.

        Args:
            image: What `render` gave.

        Returns:
            (count, 3, height, width).
        """
        overlap = image[..., : self.size_px[1] - self.step_px]
        return torch.cat([image, overlap], -1).unfold(2, self.size_px[1], self.step_px).movedim(2, 0)

    def windows(self, boxes: Tensor) -> Tensor:
        """Give rectangles in one of its views as windows.

        Args:
            boxes: (N, 4) left, top, right and bottom in fractions of the view's sides.

        Returns:
            (N, 4) in radians from the view's axis. A top or bottom edge is curved, and its middle is taken.
        """
        across_rad, up = _offsets(boxes, self.size_px, self.focal_px).chunk(2, -1)
        return torch.cat([across_rad, (up / across_rad.mean(-1, keepdim=True).cos()).atan()], -1)


@lru_cache(8)
def _first_view(ring: Ring, camera: ERPCamera, device: torch.device) -> Tensor:
    """Its positions (1, height, width, 2) on the panorama. Those of the other views differ only by a shift."""
    axes, windows = ring.views(device)
    return view_positions(camera, axes[:1], windows[:1], ring.size_px)


HORIZON_RING = Ring(8, 0.0, 650.0, (384, 800))
WIDE_RING = Ring(6, -30.0, 230.0, (640, 800))
ROOM_RING = Ring(4, -15.0, 230.0, (416, 576))
SQUARE_ROOM_RING = Ring(4, -15.0, 300.0, (768, 768))  # OWL-ViT reads that many pixels, whatever it is given
_ANCHOR_LAT_MIN_DEG = -25.0  # lower down are the tripod, the logo and whatever else moves with the camera


def anchor_shift_px(panorama: Panorama) -> int:
    """The roll that brings the scene's anchor to the image's centre. Every roll of one scene ends at the same image."""
    return round(panorama.anchor_rad(_ANCHOR_LAT_MIN_DEG) / math.tau * panorama.image.shape[2])


def detection_rings(panorama: Panorama) -> tuple[Ring, ...]:
    """The views that the 2D detector sees: narrow ones for far objects, and wide ones for near objects.

    A strip about the horizon needs no wide views. They start from the scene's own anchor, and are the same at every
    resolution, so that neither a roll nor a resize changes what the detector is shown.
    """
    is_strip = panorama.camera.lat_min_deg >= -25 and panorama.camera.lat_max_deg <= 25
    return _anchored((HORIZON_RING,) if is_strip else (HORIZON_RING, WIDE_RING), panorama)


def band_for(ring: Ring) -> Band | None:
    """The band that shows what `ring` does, if there is one."""
    return Band(ring.start_rad) if replace(ring, start_rad=0.0) == HORIZON_RING else None


def room_rings(panorama: Panorama, is_square: bool = False) -> tuple[Ring, ...]:
    """`detection_rings` for a room, where nothing is far. They have far fewer pixels."""
    return _anchored((SQUARE_ROOM_RING if is_square else ROOM_RING,), panorama)


def _anchored(rings: tuple[Ring, ...], panorama: Panorama) -> tuple[Ring, ...]:
    start_rad = round(panorama.anchor_rad(_ANCHOR_LAT_MIN_DEG), 5)
    return tuple(replace(ring, start_rad=start_rad) for ring in rings)
