"""Angles and directions in the panorama frame: x at the image centre, y left, z up."""

import math
from typing import Any, TypeVar

import torch
from torch import Tensor

Angles = TypeVar("Angles", bound=Any)  # a tensor, an array or a number


def wrap_angle(angle_rad: Angles) -> Angles:
    """Wrap angles into one turn.

    Args:
        angle_rad: (...) angles.

    Returns:
        (...) the same angles in [-pi, pi).
    """
    return (angle_rad + math.pi) % math.tau - math.pi


def angles_to_rays(lon_rad: Tensor, lat_rad: Tensor) -> Tensor:
    """The unit rays of longitudes and latitudes, which broadcast with each other.

    Args:
        lon_rad: (...) longitudes, which grow to the left.
        lat_rad: (...) latitudes, which grow upward.

    Returns:
        (..., 3) unit rays in the panorama frame.
    """
    lon_rad, lat_rad = torch.broadcast_tensors(lon_rad, lat_rad)
    return torch.stack([lat_rad.cos() * lon_rad.cos(), lat_rad.cos() * lon_rad.sin(), lat_rad.sin()], -1)


def horizontal_range(points: Tensor) -> Tensor:
    """The distance of points from the vertical axis, which is rho in OmniAct3D's paper.

    Args:
        points: (..., 2 or more) points or boxes in the panorama frame, in metres.

    Returns:
        (...) distances in metres. They are never zero, so that gradients stay finite.
    """
    return points[..., :2].square().sum(-1).clamp(min=1e-12).sqrt()


def points_to_angles(points: Tensor) -> tuple[Tensor, Tensor]:
    """The inverse of `angles_to_rays`.

    Args:
        points: (..., 3) points or rays in the panorama frame.

    Returns:
        Longitudes (...) and latitudes (...) in radians.
    """
    x, y, z = points.movedim(-1, 0).contiguous()  # on which a CPU's atan2 is several times as fast
    on_axis = (x == 0) & (y == 0)
    return torch.atan2(y, torch.where(on_axis, 1.0, x)), torch.atan2(z, horizontal_range(points))


def rotate_z(points: Tensor, angle_rad: Tensor) -> Tensor:
    """Turn points about the vertical axis.

    Args:
        points: (..., 2 or more) x and y, followed by any values that stay as they are.
        angle_rad: The turn, counter-clockwise when seen from above. It broadcasts with (...).

    Returns:
        (..., 2 or more) the turned points.
    """
    cos, sin = angle_rad.cos(), angle_rad.sin()
    x, y, *rest = points.unbind(-1)
    return torch.stack(torch.broadcast_tensors(x * cos - y * sin, x * sin + y * cos, *rest), -1)
