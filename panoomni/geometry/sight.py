"""Which points lie in boxes, and which the boxes hide from the camera."""

import torch
from torch import Tensor

from panoomni.geometry.sphere import rotate_z


def _in_half_sizes(points: Tensor, boxes: Tensor) -> Tensor:
    """Points (..., 3) in the own frame of each of the boxes (N, 7), as (..., N, 3)."""
    return rotate_z(points[..., None, :] - boxes[:, :3], -boxes[:, 6]) / (boxes[:, 3:6] / 2)


def points_in_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """Test every point against every box.

    Args:
        points: (..., 3) in the boxes' frame, in metres.
        boxes: (N, 7) by their centre, in metres and radians.

    Returns:
        (..., N) whether the box holds the point.
    """
    return (_in_half_sizes(points, boxes).abs() <= 1).all(-1)


def hidden_by_boxes(points: Tensor, boxes: Tensor) -> Tensor:
    """Find the points whose ray from the camera goes right through a box on its way.

    A box that holds the camera hides nothing. Nor does it hide a point within itself, such as a book on a shelf.

    Args:
        points: (..., 3) in the panorama frame, in metres.
        boxes: (N, 7) in the panorama frame, in metres and radians.

    Returns:
        (...) booleans.
    """
    start = _in_half_sizes(points.new_zeros(3), boxes)
    step = _in_half_sizes(points, boxes) - start
    first, second = (-1 - start) / step, (1 - start) / step
    enters, leaves = torch.minimum(first, second).amax(-1), torch.maximum(first, second).amin(-1)
    return ((enters > 0) & (enters < leaves) & (leaves < 1)).any(-1)
