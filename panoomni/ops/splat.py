"""Rendering 3D Gaussians to a cube map."""

from functools import cache

import torch
from torch import Tensor

from panoomni.geometry.cube import face_rotations
from panoomni.ops import torch_splat
from panoomni.ops.backends import Operator, choose
from panoomni.ops.gsplat_build import load_gsplat


def gsplat_splat(centres: Tensor, covariances: Tensor, opacities: Tensor, values: Tensor, face_px: int) -> Tensor:
    """Splat with gsplat, which compiles itself on first use.

    Args:
        centres, covariances, opacities, values, face_px: As for `splat_cube`.

    Returns:
        The faces (6, face_px, face_px, C).
    """
    load_gsplat()
    from gsplat import rasterization

    views = torch.eye(4, device=centres.device).repeat(6, 1, 1)
    views[:, :3, :3] = face_rotations(centres.device)
    half = face_px / 2
    intrinsics = centres.new_tensor([[half, 0, half], [0, half, half], [0, 0, 1]]).repeat(6, 1, 1)
    faces, _, _ = rasterization(
        *(centres, None, None, opacities, values, views, intrinsics, face_px, face_px),
        near_plane=torch_splat.NEAR_M,
        eps2d=torch_splat.BLUR_PX2,
        covars=covariances,
        packed=False,
    )
    return faces


@cache
def splat_backend(device: torch.device) -> tuple[str, Operator]:
    """The name and the function that splat on `device`."""

    def symmetric(operator: Operator) -> Operator:
        # gsplat reads the upper triangle alone, so only the gradients of a symmetric matrix compare.
        return lambda centres, factors, *rest: operator(centres, factors @ factors.mT, *rest)

    def example() -> tuple[Tensor | int, ...]:
        noise = torch.randn(200, 17, generator=torch.Generator().manual_seed(0)).to(device)
        directions, factors, opacities, values = noise.split([3, 9, 1, 4], 1)
        return 2 * directions, 0.05 * factors.reshape(-1, 3, 3), opacities[:, 0].sigmoid(), values.contiguous(), 32

    name, _ = choose("splatting", device, {"gsplat": symmetric(gsplat_splat)}, symmetric(torch_splat.splat), example)
    return name, gsplat_splat if name == "gsplat" else torch_splat.splat


def splat_cube(centres: Tensor, covariances: Tensor, opacities: Tensor, values: Tensor, face_px: int) -> Tensor:
    """Render Gaussians, composited front to back over zeros. Gradients reach all four tensors.

    Args:
        centres: (N, 3) metres in the panorama frame.
        covariances: (N, 3, 3) square metres.
        opacities: (N,) from 0 to 1.
        values: (N, C) what each Gaussian carries.
        face_px: The side of a face.

    Returns:
        The faces (6, face_px, face_px, C), in the order and orientation of `panoomni.geometry.cube`.
    """
    with torch.autocast(centres.device.type, enabled=False):
        _, splat = splat_backend(centres.device)
        return (splat if len(centres) else torch_splat.splat)(centres, covariances, opacities, values, face_px)
