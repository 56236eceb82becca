"""The cube map: six 90-degree views that look ahead, left, back, right, up and down."""

import math
from functools import cache

import torch
from torch import Tensor

from panoomni.geometry.views import grid_fractions, view_basis

_QUARTER_TURNS = ((0, 0), (1, 0), (2, 0), (-1, 0), (0, 1), (0, -1))


@cache
def face_rotations(device: torch.device | None = None) -> Tensor:
    """Rotations (6, 3, 3) from the panorama frame to each face's: x right, y down, z ahead."""
    ahead, left, up = view_basis(torch.tensor(_QUARTER_TURNS, device=device) * (math.pi / 2)).round().unbind(1)
    return torch.stack([-left, -up, ahead], 1)


def cube_rays(face_px: int, device: torch.device | None = None) -> Tensor:
    """Rays (6, face_px, face_px, 3) in the panorama frame through the pixel centres, not of unit length."""
    across, down = (2 * grid_fractions(face_px, face_px, device) - 1)[..., None].unbind(1)
    right, downward, ahead = face_rotations(device)[:, None].unbind(2)
    return (ahead + across * right + down * downward).view(6, face_px, face_px, 3)
