"""A small perspective picture of one object."""

import torch
from PIL import Image
from torch import Tensor

from panoomni.geometry.boxes import box_corners
from panoomni.geometry.sphere import points_to_angles
from panoomni.geometry.structures import Panorama
from panoomni.geometry.views import MAX_WINDOW_RAD, enclosing_window, render_views

_SIDE_PX, _MARGIN = 256, 1.15


def crop_of(panorama: Panorama, box: Tensor) -> Image.Image:
    """Aim a view at a box. It is whole across the seam, and has no panorama's bend.

    Args:
        panorama: The level panorama.
        box: (7,) in its frame, in metres and radians.

    Returns:
        The view, whose longer side is 256 pixels.
    """
    axes = torch.stack(points_to_angles(box[None, :3]), -1)
    tangents = _MARGIN * enclosing_window(axes, box_corners(box[None])).clamp(-MAX_WINDOW_RAD, MAX_WINDOW_RAD).tan()
    spans = (tangents[0, ::2] - tangents[0, 1::2]).clamp(min=1e-3)
    width, height = (_SIDE_PX * spans / spans.max()).round().clamp(min=16).int().tolist()
    view = render_views(panorama.pixels, panorama.camera, axes, tangents.atan(), (height, width))[0]
    return Image.fromarray((255 * view).round().byte().permute(1, 2, 0).numpy())
