"""Resampling pinhole and cylindrical images into level panoramas."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import cylinder_to_erp, resize

Warped = tuple[NDArray[np.uint8], NDArray[np.bool_]]
_STITCH_RANGE_M = 15.0


@dataclass(frozen=True)
class PinholeImage:
    """A perspective image.

    Attributes:
        rgb: (H, W, 3) pixels.
        intrinsics: (3, 3), with pixel centres at whole numbers.
        pano_from_cam: (3, 3) rotation from its frame (x right, y down, z ahead) into the panorama frame.
        position_m: Where it was taken from, in the panorama frame.
    """

    rgb: NDArray[np.uint8]
    intrinsics: Tensor
    pano_from_cam: Tensor
    position_m: Sequence[float] = (0.0, 0.0, 0.0)


def warp_to_sphere(images: Sequence[PinholeImage], camera: ERPCamera, size_px: tuple[int, int]) -> Warped:
    """A panorama (height, width, 3) of `images`, of which the most central wins.

    Images taken from the panorama's centre are exact. Others are exact for what lies 15 m away.
    """
    points = _STITCH_RANGE_M * camera.pixel_rays(*size_px)
    canvas, best = torch.zeros(*size_px, 3), torch.zeros(size_px)
    for image in images:
        height, width = image.rgb.shape[:2]
        local = F.normalize(points - points.new_tensor(image.position_m), dim=-1) @ image.pano_from_cam.float()
        uv = (local @ image.intrinsics.float().T)[..., :2] / local[..., 2:].clamp(min=1e-6)
        grid = (uv + 0.5) / torch.tensor([width, height]) * 2 - 1
        seen = (local[..., 2] > best) & (grid.abs() <= 1).all(-1)
        source = torch.from_numpy(image.rgb).permute(2, 0, 1).float()
        if (scale := size_px[1] / math.tau / float(image.intrinsics[0, 0])) < 0.7:  # it would alias
            source = resize(source, round(1.3 * scale * height), round(1.3 * scale * width))
        samples = F.grid_sample(source[None], grid[seen][None, None], padding_mode="border", align_corners=False)
        canvas[seen], best[seen] = samples[0, :, 0].T, local[..., 2][seen]
    return canvas.round().byte().numpy(), (best > 0).numpy()


def unroll_cylinder(rgb: NDArray[np.uint8], focal_px: float, horizon_px: float) -> tuple[NDArray[np.uint8], ERPCamera]:
    """The equirectangular form of a panorama (H, W, 3) whose row is `horizon_px - focal_px * tan(latitude)`."""
    height, width = rgb.shape[:2]
    camera = ERPCamera(*(math.degrees(math.atan((horizon_px - row) / focal_px)) for row in (height - 0.5, -0.5)))
    unrolled = cylinder_to_erp(torch.from_numpy(rgb).permute(2, 0, 1), camera, round(width / camera.aspect))
    return unrolled.permute(1, 2, 0).numpy(), camera
