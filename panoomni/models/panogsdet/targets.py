"""What each pixel of a labelled panorama should become."""

import math
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import regions_contain
from panoomni.geometry.sampling import sample_nearest
from panoomni.geometry.sphere import rotate_z
from panoomni.geometry.structures import UNLABELLED, Targets
from panoomni.models.panogsdet.range_maps import is_known

BACKGROUND, UNSURE = -1, -2
_MARGIN_M = 0.05
_RANGE_ERROR = 0.15  # the share by which a predicted range may miss a box and still be on it


@dataclass(frozen=True)
class RoomTargets(Targets):
    """`Targets`, with the semantic map that a dataset may have. Both maps span the panorama's own latitudes.

    Attributes:
        semantic: (H, W) class indices, then the number of classes for the background, and `UNLABELLED`.
    """

    semantic: Tensor | None = None

    def scaled(self, factor: float) -> "RoomTargets":
        """The same room, `factor` times as large."""
        boxes = torch.cat([factor * self.boxes[:, :6], self.boxes[:, 6:]], -1)
        return replace(self, boxes=boxes, range_m=None if self.range_m is None else factor * self.range_m)


def _on_boxes(rays: Tensor, range_m: Tensor, slack: Tensor, boxes: Tensor) -> Tensor:
    """Whether each ray (N, 3) is in each box (M, 7) at its range (N,), give or take the share `slack` (N,): (N, M)."""
    origins, steps = rotate_z(-boxes[:, :3], -boxes[:, 6]), rotate_z(rays[:, None], -boxes[:, 6])
    half, steps = boxes[:, 3:6] / 2 + _MARGIN_M, torch.where(steps == 0, 1e-9, steps)
    first, second = (-half - origins) / steps, (half - origins) / steps
    entry = torch.maximum(torch.minimum(first, second).amax(-1), (range_m * (1 - slack))[:, None])
    return entry <= torch.minimum(torch.maximum(first, second).amin(-1), (range_m * (1 + slack))[:, None])


def range_loss(centres: Tensor, rays: Tensor, gt_m: Tensor, classes: Tensor, num_classes: int) -> Tensor:
    """How far Gaussians are from the true surface. The cube map cannot tell, since it is drawn from the camera.

    Args:
        centres: (N, 3) in metres.
        rays: (N, 3) of their pixels, in the same frame.
        gt_m: (N,) the true range of those pixels, and 0 where unknown.
        classes: (N,) their classes. Objects weigh five times as much as the background.
        num_classes: The number of classes.

    Returns:
        A scalar: the mean distance as a share of the range, in which a Gaussian on another surface counts for less.
    """
    errors = (centres - rays * gt_m[:, None]).abs().sum(-1) / gt_m.clamp(min=0.5)
    weights = (gt_m > 0) * (1 + 4 * (classes < num_classes))
    return (weights * 0.1 * (errors / 0.1).log1p()).sum() / weights.sum().clamp(min=1)


@torch.no_grad()
def label_pixels(targets: RoomTargets, camera: ERPCamera, range_m: Tensor, num_classes: int) -> tuple[Tensor, Tensor]:
    """Give each pixel of a range map its ground-truth box and class.

    The ground-truth range places a pixel's point wherever it is known, so errors of depth do not change the labels.

    Args:
        targets: The panorama's ground truth, in the panorama frame.
        camera: Its camera, whose latitudes the maps in `targets` span.
        range_m: (H, W) over the sphere, in metres, and 0 where unknown.
        num_classes: The number of classes, which is also the index of the background.

    Returns:
        Owners (H, W) and classes (H, W). An owner is the row of the smallest box that holds the pixel's point and has
        its class, or `BACKGROUND`, or `UNSURE` in an unlabelled region. With no semantic map, a pixel has the class of
        its owner.
    """
    sphere, shape = ERPCamera(), (range_m.shape[0], range_m.shape[1])
    rays, range_m = sphere.pixel_rays(*shape, range_m.device).flatten(0, 1), range_m.flatten()
    seen, gt_m = is_known(range_m), torch.zeros_like(range_m)
    if targets.range_m is not None:
        gt_m = sample_nearest(targets.range_m, camera, rays, 0)
    range_m = torch.where(gt_m > 0, gt_m, range_m)
    on = _on_boxes(rays, range_m, _RANGE_ERROR * (gt_m <= 0), targets.boxes)
    if targets.semantic is None:
        bottoms = targets.boxes[:, 2] - targets.boxes[:, 5] / 2
        on &= (rays[:, 2] * range_m)[:, None] > bottoms + _MARGIN_M  # the floor under a table is not the table
    else:
        classes = sample_nearest(targets.semantic, camera, rays, UNLABELLED).long()
        on &= classes[:, None] == targets.labels
    volumes = torch.where(on, targets.boxes[:, 3:6].prod(-1), math.inf)
    owners = F.pad(volumes, (1, 0), value=torch.finfo(volumes.dtype).max).argmin(1) - 1
    unsure = regions_contain(targets.unlabelled, *sphere.pixel_angles(*shape, rays.device)).any(-1).flatten()
    unsure &= owners == BACKGROUND
    if targets.semantic is None:
        classes = F.pad(targets.labels, (0, 1), value=num_classes)[owners].masked_fill(unsure, UNLABELLED)
    return owners.masked_fill(unsure, UNSURE).view(shape), classes.masked_fill(~seen, UNLABELLED).view(shape)
