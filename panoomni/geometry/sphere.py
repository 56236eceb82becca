"""Angles and directions in the panorama frame: x at the image centre, y left, z up."""

import math

import torch
from torch import Tensor


def wrap_angle(angle_rad: Tensor) -> Tensor:
    """The same angles in [-pi, pi)."""
    return (angle_rad + math.pi) % math.tau - math.pi


def angles_to_rays(lon_rad: Tensor, lat_rad: Tensor) -> Tensor:
    """Unit rays (..., 3) for longitudes (...), which grow to the left, and latitudes (...), which grow upward."""
    lon_rad, lat_rad = torch.broadcast_tensors(lon_rad, lat_rad)
    return torch.stack([lat_rad.cos() * lon_rad.cos(), lat_rad.cos() * lon_rad.sin(), lat_rad.sin()], -1)


def horizontal_range(points: Tensor) -> Tensor:
    """Distance (...) of points (..., 2 or more) from the vertical axis; never zero, so gradients stay finite."""
    return points[..., :2].square().sum(-1).clamp(min=1e-12).sqrt()


def points_to_angles(points: Tensor) -> tuple[Tensor, Tensor]:
    """Longitude (...) and latitude (...) in radians of points or rays (..., 3)."""
    x, y, z = points.unbind(-1)
    on_axis = (x == 0) & (y == 0)
    return torch.atan2(y, torch.where(on_axis, 1.0, x)), torch.atan2(z, horizontal_range(points))


def rotate_z(points: Tensor, angle_rad: Tensor) -> Tensor:
    """Turn points (..., 2 or more) counter-clockwise, seen from above. `angle_rad` broadcasts with (...)."""
    cos, sin = angle_rad.cos(), angle_rad.sin()
    x, y, *rest = points.unbind(-1)
    return torch.stack(torch.broadcast_tensors(x * cos - y * sin, x * sin + y * cos, *rest), -1)
