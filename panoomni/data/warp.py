"""Pinhole pictures onto the sphere."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from torch import Tensor

from panoomni.geometry.camera import ERPCamera


@dataclass(frozen=True)
class PinholeImage:
    """A picture taken from the panorama's centre.

    Attributes:
        rgb: (H, W, 3) pixels.
        intrinsics: (3, 3), with pixel centres at whole numbers.
        pano_from_cam: (3, 3) rotation from its frame (x right, y down, z ahead) into the panorama frame.
    """

    rgb: NDArray[np.uint8]
    intrinsics: Tensor
    pano_from_cam: Tensor


def warp_to_sphere(
    pictures: Sequence[PinholeImage], camera: ERPCamera, size_px: tuple[int, int]
) -> tuple[NDArray[np.uint8], NDArray[np.bool_]]:
    """A panorama (height, width, 3) and where it is covered (height, width). The most central picture wins."""
    rays = camera.pixel_rays(*size_px)
    canvas, best = torch.zeros(*size_px, 3), torch.zeros(size_px)
    for picture in pictures:
        local = rays @ picture.pano_from_cam.float()
        uv = (local @ picture.intrinsics.float().T)[..., :2] / local[..., 2:].clamp(min=1e-6)
        grid = uv / torch.tensor([picture.rgb.shape[1] - 1, picture.rgb.shape[0] - 1]) * 2 - 1
        seen = (local[..., 2] > best) & (grid.abs() <= 1).all(-1)
        source = torch.from_numpy(picture.rgb).permute(2, 0, 1)[None].float()
        canvas[seen] = F.grid_sample(source, grid[seen][None, None], align_corners=True)[0, :, 0].T
        best[seen] = local[..., 2][seen]
    return canvas.round().byte().numpy(), (best > 0).numpy()
