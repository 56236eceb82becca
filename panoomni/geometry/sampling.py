"""Reading ERP images and feature maps, which wrap sideways and never vertically."""

import math
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.camera import ERPCamera, in_view

_CHUNK_PIXELS = 2**20


def wrap_columns(maps: Tensor, columns: int) -> Tensor:
    """Pad maps circularly: each side is extended with columns from the other side.

    Args:
        maps: (..., H, W) images or feature maps.
        columns: How many columns each side gains.

    Returns:
        (..., H, W + 2 * columns) the padded maps.
    """
    turns = maps if columns <= maps.shape[-1] else maps.tile(math.ceil(columns / maps.shape[-1]))
    if not columns:
        return maps
    parts = [turns[..., -columns:], maps, turns[..., :columns]]
    if maps.ndim == 4 and maps.stride(1) == 1 < maps.shape[1]:  # the channels stay last, and whole rows are copied
        return torch.cat([part.permute(0, 2, 3, 1) for part in parts], 2).permute(0, 3, 1, 2)
    return torch.cat(parts, -1)


def sample_wrapped(image: Tensor, uv: Tensor) -> Tensor:
    """Sample a map bilinearly. Positions wrap across the seam, and are clamped at the top and bottom.

    Args:
        image: (C, H, W) a float image or feature map.
        uv: (..., 2) image positions, as fractions of the width and height.

    Returns:
        (..., C) samples. Gradients reach both the map and the positions.
    """
    return _sample_padded(wrap_columns(image, 1), uv)


def _sample_padded(padded: Tensor, uv: Tensor) -> Tensor:
    channels, width = len(padded), padded.shape[2] - 2
    x = ((uv[..., 0] % 1) * width + 1) / (width + 2)
    grid = (torch.stack([x, uv[..., 1]], -1) * 2 - 1).reshape(1, 1, -1, 2)
    samples = F.grid_sample(padded[None].to(grid.dtype), grid, padding_mode="border", align_corners=False)
    return samples[0, :, 0].T.reshape(*uv.shape[:-1], channels)


def resize(image: Tensor, height: int, width: int) -> Tensor:
    """Resize an image bilinearly, with antialiasing.

    Args:
        image: (C, H, W) floats.
        height: The new height in pixels.
        width: The new width in pixels.

    Returns:
        (C, height, width) floats.
    """
    if image.shape[1:] == (height, width):
        return image
    return F.interpolate(image[None], (height, width), mode="bilinear", antialias=True)[0]


def resize_wrapped(maps: Tensor, height: int, width: int) -> Tensor:
    """Enlarge maps bilinearly, with no break at the seam. There is no antialiasing.

    Args:
        maps: (B, C, H, W) floats.
        height: The new height in pixels.
        width: The new width in pixels.

    Returns:
        (B, C, height, width) floats.
    """
    if maps.shape[2:] == (height, width):
        return maps
    margin = maps.shape[3] // math.gcd(maps.shape[3], width)  # the fewest columns that stay whole at the new size
    first = margin * width // maps.shape[3]
    wide = F.interpolate(wrap_columns(maps, margin), (height, width + 2 * first), mode="bilinear")
    return wide[..., first : first + width]


def sample_nearest(values: Tensor, camera: ERPCamera, rays: Tensor, outside: float) -> Tensor:
    """Read the pixel of a map that each ray passes through.

    Args:
        values: (H, W) a map on the grid of `camera`.
        camera: The map's camera.
        rays: (..., 3) directions in the panorama frame.
        outside: The value for rays beyond the camera's latitude limits.

    Returns:
        (...) values.
    """
    uv, (height, width) = camera.project(rays), values.shape
    # Rays of a coarser grid run between pixels, where rounding errors must not decide.
    columns, rows = (uv[..., 0] * width + 0.01).long() % width, (uv[..., 1] * height + 0.01).long()
    return values[rows.clamp(0, height - 1), columns].masked_fill(~in_view(uv), outside)


def to_sphere(image: Tensor, camera: ERPCamera, rows: int) -> Tensor:
    """Resample a panorama as a whole sphere.

    Args:
        image: (C, H, W) floats on the grid of `camera`.
        camera: The panorama's camera.
        rows: The result's height in pixels.

    Returns:
        (C, rows, 2 * rows) floats, which are 0 beyond the camera's latitude limits.
    """
    image = resize(image, max(round(2 * rows / camera.aspect), 1), 2 * rows)
    if camera.aspect == 2:
        return image
    uv = camera.project(ERPCamera().pixel_rays(rows, 2 * rows, image.device))
    return (sample_wrapped(image, uv) * in_view(uv)[..., None]).permute(2, 0, 1)


def warp(source: Tensor, size_px: tuple[int, int], locate: Callable[[Tensor], Tensor], blend: bool) -> Tensor:
    """Resample an image or map.

    Args:
        source: (C, H, W).
        size_px: The result's height and width.
        locate: Takes image positions (N, 2) in the result to those (N, 2) in `source`.
        blend: Whether to interpolate. If not, each value is one of the source's own, as a range map needs.

    Returns:
        (C, *size_px), of the type of `source`, and 0 where `locate` points outside it.
    """
    (height, width), values = size_px, wrap_columns(source, int(blend)).float()
    result = source.new_empty(len(source), height, width)
    across, down = ((torch.arange(side, device=source.device) + 0.5) / side for side in (width, height))
    for start in range(0, height, step := max(_CHUNK_PIXELS // width, 1)):
        rows = min(step, height - start)
        uv = locate(torch.stack(torch.meshgrid(across, down[start : start + rows], indexing="xy"), -1).flatten(0, 1))
        if blend:
            samples = _sample_padded(values, uv).T
        else:
            column, row = ((uv[:, i] * side).long().clamp(0, side - 1) for i, side in enumerate(source.shape[:0:-1]))
            samples = values[:, row, column]
        samples = samples * (in_view(uv) & in_view(uv.flip(-1)))
        samples = samples if source.is_floating_point() else samples.round()
        result[:, start : start + rows] = samples.unflatten(1, (rows, -1))
    return result


def cylinder_to_erp(image: Tensor, camera: ERPCamera, height_px: int, *, blend: bool = True) -> Tensor:
    """Make the rows of a cylindrical panorama, which are linear in the tangent of latitude, linear in latitude.

    Args:
        image: (C, H, W).
        camera: The latitudes of its bottom and top edges.
        height_px: The result's height.
        blend: See `warp`.

    Returns:
        (C, height_px, W), of the type of `image`.
    """
    low, high = map(math.tan, camera.lat_limits_rad)

    def locate(uv: Tensor) -> Tensor:
        return torch.stack([uv[:, 0], (high - camera.uv_to_angles(uv)[1].tan()) / (high - low)], -1)

    return warp(image, (height_px, image.shape[2]), locate, blend)
