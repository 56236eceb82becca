"""The surface that a range map shows: its points and normals, the floor, and the direction of the walls."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sphere import rotate_z
from panoomni.models.panogsdet.range_maps import is_known


@dataclass(frozen=True)
class Surface:
    """Maps over the whole sphere, in each panorama's frame turned clockwise by its `turns_rad`.

    Attributes:
        range_m: (B, H, W), and 1 where it is not `known`.
        known: (B, H, W) where there is a surface.
        rays: (B, H, W, 3) of unit length.
        normals: (B, H, W, 3) of unit length toward the camera, or 0 with no known neighbour.
        floor_z_m: (B,) the height of the floor, which is below 0.
        turns_rad: (B,).
    """

    range_m: Tensor
    known: Tensor
    rays: Tensor
    normals: Tensor
    floor_z_m: Tensor
    turns_rad: Tensor

    @cached_property
    def _known_rows(self) -> Tensor:
        return self.known.flatten().nonzero()[:, 0]

    def at_known(self, maps: Tensor) -> Tensor:
        """Gather the values at the known pixels.

        Args:
            maps: (B, H, W, C), or (B, H, W) for one channel.

        Returns:
            (N, C), in the order of the samples and then their pixels.
        """
        return maps.reshape(self.known.numel(), -1).index_select(0, self._known_rows)


def floor_heights(range_m: Tensor) -> Tensor:
    """Find the floor, which is the lowest large surface.

    Args:
        range_m: (B, H, W) over the sphere, in metres.

    Returns:
        Its z (B,) in metres, or NaN where no range below the horizon is known.
    """
    below = range_m.shape[1] // 2
    rays = ERPCamera().pixel_rays(range_m.shape[1], range_m.shape[2], range_m.device)
    z = torch.where(is_known(range_m), range_m * rays[..., 2], math.nan)[:, below:].flatten(1)
    low = z.nanquantile(0.1, 1, keepdim=True)
    return torch.where((z - low).abs() <= 0.12 * low.abs(), z, math.nan).nanmedian(1).values


def _tangents(points: Tensor, known: Tensor, axis: int) -> Tensor:
    """The step to whichever neighbour along `axis` is nearer, so that it does not jump an object's edge."""
    steps = points.roll(-1, axis) - points
    lengths = torch.where(known & known.roll(-1, axis), steps.norm(dim=-1), math.inf)
    if axis == 1:
        lengths[:, -1] = math.inf
    before = lengths.roll(1, axis)
    # Both count unless one is much the longer, so that a mirror image has mirrored normals.
    ahead, behind = (lengths < 2 * before)[..., None], (before < 2 * lengths)[..., None]
    return steps * ahead + steps.roll(1, axis) * behind


def wall_directions(normals: Tensor, range_m: Tensor) -> Tensor:
    """Find the direction that upright surfaces mostly face, up to a quarter turn.

    Args:
        normals: (B, H, W, 3) in the panorama frame.
        range_m: (B, H, W) in metres. Farther pixels weigh more.

    Returns:
        Angles (B,) in radians, counter-clockwise from x and within 45 degrees of it.
    """
    level = torch.view_as_complex(normals[..., :2].contiguous())
    return ((level * level).square() * range_m).sum((1, 2)).angle() / 4


def find_surface(range_m: Tensor, align_to_walls: bool, jitter_rad: float = 0.0) -> Surface:
    """Work out the surface that range maps show.

    Args:
        range_m: (B, H, W) over the sphere, in metres, and 0 where unknown.
        align_to_walls: Turn each panorama's frame so that its x axis faces a wall.
        jitter_rad: The standard deviation of a random error in that turn.

    Returns:
        The surface, on the same grid.
    """
    known, floors = is_known(range_m), floor_heights(range_m).nan_to_num(-1.5)
    range_m = torch.where(known, range_m, 1)
    rays = ERPCamera().pixel_rays(range_m.shape[1], range_m.shape[2], range_m.device)
    points = rays * range_m[..., None]
    normals = F.normalize(torch.linalg.cross(_tangents(points, known, 1), _tangents(points, known, 2)), dim=-1)
    turns = torch.zeros_like(floors)
    if align_to_walls:
        turns = wall_directions(normals, range_m) + (jitter_rad * torch.randn_like(turns) if jitter_rad else 0)
    rays, normals = (rotate_z(vectors, -turns[:, None, None]) for vectors in (rays, normals))
    return Surface(range_m, known, rays, normals, floors, turns)
