"""Perspective views from the centre of the sphere.

A view is named by its `axis`: the longitude and latitude in radians that it looks along, with no roll. Its own frame
is x ahead, y left, z up. A `window` in a view is four angles in radians from the axis, (left, right, top, bottom):
the planes through the camera that bound a rectangle of the view's image. Left and up are positive.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.sampling import resize, wrap_columns
from panoomni.geometry.sphere import angles_to_rays

MAX_WINDOW_RAD = math.radians(80)  # an image plane ends at 90 degrees


def view_basis(axes: Tensor) -> Tensor:
    """The rotations from the panorama frame to the frames of views.

    Args:
        axes: (..., 2) the longitude and latitude that each view looks along, in radians.

    Returns:
        (..., 3, 3) matrices whose rows are ahead, left and up in the panorama frame.
    """
    lon, lat = axes.unbind(-1)
    ahead, up = angles_to_rays(lon, lat), angles_to_rays(lon, lat + math.pi / 2)
    return torch.stack([ahead, torch.linalg.cross(up, ahead), up], -2)


def window_rays(axes: Tensor, windows: Tensor, fractions: Tensor) -> Tensor:
    """The rays through points of N windows.

    Args:
        axes: (N, 2) the longitude and latitude that each view looks along, in radians.
        windows: (N, 4) the left, right, top and bottom of each window, in radians from its axis.
        fractions: (P, 2) or (N, P, 2) positions across and down each window, from 0 to 1 inside it.

    Returns:
        (N, P, 3) rays in the panorama frame, not of unit length.
    """
    left, right, top, bottom = windows.clamp(-MAX_WINDOW_RAD, MAX_WINDOW_RAD).tan()[:, None].unbind(-1)
    y, z = left + (right - left) * fractions[..., 0], top + (bottom - top) * fractions[..., 1]
    ahead, leftward, upward = view_basis(axes)[:, None].unbind(-2)
    # Sums rather than a matrix product, which autocast would round to a fraction of a degree.
    return ahead + y[..., None] * leftward + z[..., None] * upward


def to_view_frame(axes: Tensor, points: Tensor) -> Tensor:
    """Express points in the frames of views.

    Args:
        axes: (..., 2) the longitude and latitude that each view looks along, in radians.
        points: (..., P, 3) points in the panorama frame.

    Returns:
        (..., P, 3) the same points, with x ahead, y left and z up in each view.
    """
    with torch.autocast(points.device.type, enabled=False):
        return torch.einsum("...pi,...ji->...pj", points, view_basis(axes))


def enclosing_window(axes: Tensor, points: Tensor) -> Tensor:
    """The smallest window of each view that holds a set of points.

    Args:
        axes: (..., 2) the longitude and latitude that each view looks along, in radians.
        points: (..., P, 3) points in the panorama frame.

    Returns:
        (..., 4) the left, right, top and bottom of each window, in radians from its axis.
    """
    x, y, z = to_view_frame(axes, points).unbind(-1)
    across, up = torch.atan2(y, x), torch.atan2(z, x)
    return torch.stack([across.amax(-1), across.amin(-1), up.amax(-1), up.amin(-1)], -1)


def grid_fractions(height: int, width: int, device: torch.device | None = None) -> Tensor:
    """Row-major pixel centres (height * width, 2) of an image, as fractions across and down."""
    across, down = ((torch.arange(n, device=device) + 0.5) / n for n in (width, height))
    return torch.stack(torch.meshgrid(across, down, indexing="xy"), -1).reshape(-1, 2)


def read_views(image: Tensor, uv: Tensor, level: int) -> Tensor:
    """Sample a batch of views from a panorama, bilinearly.

    Args:
        image: (C, H, W) a float panorama.
        uv: (N, height, width, 2) the image position of each view's pixels, with u in [0, 1].
        level: How many times the panorama is halved first, as `halvings` gives it.

    Returns:
        (N, C, height, width) images, which are black beyond the panorama's latitude limits.
    """
    source = resize(image, max(image.shape[1] >> level, 1), max(image.shape[2] >> level, 1))
    width = source.shape[2]
    grid = (2 * uv).sub_(1)
    grid[..., 0] *= width / (width + 2)
    padded = wrap_columns(source, 1).expand(len(uv), -1, -1, -1)  # a batch, because threads share that out
    return F.grid_sample(padded, grid, padding_mode="border", align_corners=False).mul_(in_view(uv)[:, None])


def halvings(windows: Tensor, view_width_px: int, panorama_width_px: int) -> Tensor:
    """How many times a panorama must be halved so that the images of windows do not alias.

    Args:
        windows: (N, 4) the left, right, top and bottom of each window, in radians from its axis.
        view_width_px: The width of their images.
        panorama_width_px: The width of the panorama.

    Returns:
        (N,) whole numbers from 0.
    """
    pixel_rad = (windows[:, 0] - windows[:, 1]) / view_width_px
    return (pixel_rad * panorama_width_px / math.tau).log2().add(0.25).floor().clamp(min=0).long()


def view_positions(camera: ERPCamera, axes: Tensor, windows: Tensor, size: tuple[int, int]) -> Tensor:
    """Where each pixel of N windows lies on the panorama.

    Args:
        camera: The panorama's camera.
        axes: (N, 2) the longitude and latitude that each view looks along, in radians.
        windows: (N, 4) the left, right, top and bottom of each window, in radians from its axis.
        size: The height and width of each window's image, in pixels.

    Returns:
        (N, height, width, 2) image positions, as fractions of the panorama's width and height.
    """
    return camera.project(window_rays(axes, windows, grid_fractions(*size, axes.device))).unflatten(1, size)


def render_views(image: Tensor, camera: ERPCamera, axes: Tensor, windows: Tensor, size: tuple[int, int]) -> Tensor:
    """Render perspective images of N windows from a panorama. A window across the seam comes out whole.

    Args:
        image: (C, H, W) a float panorama.
        camera: Its camera.
        axes: (N, 2) the longitude and latitude that each view looks along, in radians.
        windows: (N, 4) the left, right, top and bottom of each window, in radians from its axis.
        size: The height and width of each image, in pixels.

    Returns:
        (N, C, height, width) images, which are black beyond the panorama's latitude limits.
    """
    levels, images = halvings(windows, size[1], image.shape[2]), image.new_empty(len(axes), len(image), *size)
    for level in levels.unique().tolist():
        chosen = (levels == level).nonzero()[:, 0]
        images[chosen] = read_views(image, view_positions(camera, axes[chosen], windows[chosen], size), level)
    return images
