"""Reading ERP images and feature maps, which wrap sideways and never vertically."""

import torch
import torch.nn.functional as F
from torch import Tensor


def wrap_columns(maps: Tensor, columns: int) -> Tensor:
    """Extend maps (..., H, W) on each side with `columns` columns from the other side."""
    return torch.cat([maps[..., -columns:], maps, maps[..., :columns]], -1) if columns else maps


def sample_wrapped(image: Tensor, uv: Tensor) -> Tensor:
    """Bilinear samples (..., C) of a float map (C, H, W) at image positions (..., 2).

    Positions wrap across the seam and clamp at the top and bottom. Gradients reach both the map and the positions.
    """
    channels, _, width = image.shape
    x = ((uv[..., 0] % 1) * width + 1) / (width + 2)
    grid = (torch.stack([x, uv[..., 1]], -1) * 2 - 1).reshape(1, 1, -1, 2)
    padded = wrap_columns(image, 1)[None].to(grid.dtype)
    samples = F.grid_sample(padded, grid, padding_mode="border", align_corners=False)
    return samples[0, :, 0].T.reshape(*uv.shape[:-1], channels)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """A float image (C, H, W) at another size, antialiased."""
    if image.shape[1:] == (height, width):
        return image
    return F.interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]
