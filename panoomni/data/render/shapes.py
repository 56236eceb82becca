"""Simple scenes of built-in shapes on a chequered floor, for the quick config and the tests."""

import math

import torch
from torch import Tensor

from panoomni.geometry.boxes import box_points
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sphere import rotate_z

# Each class's usual size in metres, colour, and cuboids as (middle, half size) in the half sizes of its box.
SHAPES = {
    "cart": ((2.4, 1.3, 1.3), (0.8, 0.25, 0.2), [((0, 0, -0.4), (1, 1, 0.6)), ((-0.5, 0, 0.6), (0.5, 1, 0.4))]),
    "kiosk": ((1.0, 1.0, 2.1), (0.2, 0.35, 0.85), [((0, 0, -0.1), (0.8, 0.8, 0.9)), ((0, 0, 0.9), (1, 1, 0.1))]),
    "bench": ((0.8, 1.8, 1.0), (0.2, 0.65, 0.3), [((0, 0, -0.5), (1, 1, 0.5)), ((-0.75, 0, 0.5), (0.25, 1, 0.5))]),
}
_FRONT_COLOUR, _BACK_SHADE = (1.0, 0.9, 0.35), 0.4
_RANGES_M = (3.5, 9.0)
_SECTORS = 8


def _layout(count: int, height_m: float, rng: torch.Generator) -> tuple[Tensor, Tensor]:
    """Boxes (count, 7) and classes. Each has a sector of the circle, so that none hides or touches another."""
    labels = torch.randint(len(SHAPES), (count,), generator=rng)
    sector = torch.randperm(_SECTORS, generator=rng)[:count] + torch.rand((), generator=rng)
    spin, far, yaw = torch.rand(3, count, generator=rng)
    lon, rho = (sector + 0.1 * spin) * math.tau / _SECTORS, _RANGES_M[0] + (_RANGES_M[1] - _RANGES_M[0]) * far
    sizes = torch.tensor([size for size, _, _ in SHAPES.values()])[labels]
    sizes = sizes * (0.06 * torch.randn(count, 3, generator=rng)).exp()
    centres = torch.stack([rho * lon.cos(), rho * lon.sin(), sizes[:, 2] / 2 - height_m], -1)
    return torch.cat([centres, sizes, (math.tau * yaw - math.pi)[:, None]], -1), labels


def _backdrop(rays: Tensor, height_m: float, rng: torch.Generator) -> Tensor:
    floor, sky = 0.45 + 0.15 * torch.rand(3, generator=rng), 0.75 + 0.2 * torch.rand(3, generator=rng)
    reach_m = height_m / (-rays[..., 2:]).clamp(min=1e-4)
    chequer = (rays[..., :2] * reach_m).floor().sum(-1, keepdim=True) % 2 - 0.5
    return torch.where(rays[..., 2:] < 0, floor * (1 + 0.25 * chequer * (-reach_m / 8).exp()), sky)


def render_scene(seed: int, count: int, camera: ERPCamera, size_px: tuple[int, int]) -> tuple[Tensor, Tensor, Tensor]:
    """A scene of `count` shapes, at most eight, whose fronts are yellow and whose backs are dark.

    Returns:
        The panorama (height, width, 3) as uint8 RGB, the boxes (count, 7) by their middle, and their classes (count,).
    """
    rng, height_m = torch.Generator().manual_seed(seed), camera.height_m or 1.5
    rays = camera.pixel_rays(*size_px).flatten(0, 1)
    boxes, labels = _layout(count, height_m, rng)
    image, nearest_m = _backdrop(rays, height_m, rng), torch.full((len(rays),), math.inf)
    for box, label in zip(boxes, labels.tolist(), strict=True):
        _, colour, cuboids = list(SHAPES.values())[label]
        paint = torch.tensor(colour) + 0.15 * (torch.rand(3, generator=rng) - 0.5)
        # The colours of the faces that look along -x, -y, -z, +x, +y and +z.
        faces = torch.stack([_BACK_SHADE * paint, 0.8 * paint, paint, torch.tensor(_FRONT_COLOUR), 0.8 * paint, paint])
        near = (rays.cross(box[None, :3], -1).norm(dim=-1) < box[3:6].norm() / 2).nonzero()[:, 0]
        local = rotate_z(rays[near], -box[6])
        for middle, half in torch.tensor(cuboids, dtype=torch.float32):
            centre = rotate_z(box_points(box, middle[None])[0], -box[6])
            planes = torch.stack([centre - half * box[3:6] / 2, centre + half * box[3:6] / 2])[:, None] / local
            (enter_m, axis), leave_m = planes.amin(0).max(-1), planes.amax(0).amin(-1)
            hit = (enter_m > 0) & (enter_m < leave_m) & (enter_m < nearest_m[near])
            face = axis + 3 * (local.gather(1, axis[:, None])[:, 0] < 0)
            image[near[hit]], nearest_m[near[hit]] = faces[face[hit]], enter_m[hit]
    return (255 * image.clamp(0.02, 1)).round().byte().unflatten(0, size_px), boxes, labels
