"""Range maps, and resampling them between a panorama's own pixels and the whole sphere.

A range is the distance along a pixel's ray in metres. The maps that these functions return hold 0 where it is unknown.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import resize_wrapped, sample_nearest, sample_wrapped
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.sphere_range import MIN_RANGE_M

MAX_RANGE_M = 65.0  # the most that a 16-bit map holds in millimetres


def is_known(range_m: Tensor) -> Tensor:
    """Tell which ranges are those of a surface, and are not 0, NaN, infinite or negative.

    Args:
        range_m: (...) in metres.

    Returns:
        A mask (...).
    """
    return (range_m >= MIN_RANGE_M) & (range_m <= MAX_RANGE_M)


def range_on_sphere(range_m: Tensor, camera: ERPCamera, rows: int) -> Tensor:
    """Resample a camera's range map to the whole sphere, by the nearest pixel.

    Args:
        range_m: (h, w) in metres, over the camera's latitudes.
        camera: The camera that the map belongs to.
        rows: The rows from pole to pole.

    Returns:
        (rows, 2 * rows) in metres.
    """
    sampled = sample_nearest(range_m, camera, ERPCamera().pixel_rays(rows, 2 * rows, range_m.device), 0)
    return torch.where(is_known(sampled), sampled, 0)


def range_on_panorama(range_m: Tensor, panorama: Panorama) -> Tensor:
    """Resample a range map of the whole sphere to a panorama's own pixels, bilinearly.

    Args:
        range_m: (h, 2 * h) in metres.
        panorama: Its image is (3, H, W).

    Returns:
        (H, W) in metres.
    """
    _, height, width = panorama.image.shape
    uv = ERPCamera().angles_to_uv(*panorama.camera.pixel_angles(height, width, range_m.device))
    range_m = sample_wrapped(range_m[None], uv)[..., 0]
    return torch.where(is_known(range_m), range_m, 0)


def resize_range(range_m: Tensor, panorama: Panorama) -> Tensor:
    """Resize a panorama's range map to its image, by the nearest pixel.

    Args:
        range_m: (h, w) in metres, over the panorama's latitudes.
        panorama: Its image is (3, H, W).

    Returns:
        (H, W) in metres.
    """
    range_m = F.interpolate(range_m[None, None], panorama.image.shape[1:], mode="nearest-exact")[0, 0]
    return torch.where(is_known(range_m), range_m, 0)


def with_errors(range_m: Tensor, error: float) -> Tensor:
    """Spoil range maps as a depth network does in a room unlike those that it learnt from.

    Args:
        range_m: (B, H, 2 * H) over the sphere, in metres.
        error: The largest standard deviation of the log range's error over a wall. Over an object it is half as large.

    Returns:
        (B, H, 2 * H) in metres. Each map has its own share of the error, from none to all.
    """
    fields = (share * torch.randn_like(range_m[:, None, :rows, : 2 * rows]) for rows, share in ((4, 1), (16, 0.5)))
    errors = sum(resize_wrapped(field, *range_m.shape[1:])[:, 0] for field in fields)
    return range_m * (error * torch.rand_like(range_m[:, :1, :1]) * errors).exp()
