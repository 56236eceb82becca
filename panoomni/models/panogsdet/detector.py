"""The part of PanoGSDet after its depth network (the paper's sections II-A to II-D)."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

import torch
from mmengine.registry import MODELS
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Detections
from panoomni.models.layers import Trainable
from panoomni.models.network import Spec
from panoomni.models.panogsdet.blocks import Optimisation
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.head import DetectionHead, assign, head_losses
from panoomni.models.panogsdet.lifting import Lifting
from panoomni.models.panogsdet.pyramid import Pyramid
from panoomni.models.panogsdet.range_maps import range_on_sphere
from panoomni.models.panogsdet.selection import merge_cells, suppress_cells
from panoomni.models.panogsdet.splat_loss import SplatLoss
from panoomni.models.panogsdet.surface import Surface, find_surface
from panoomni.models.panogsdet.targets import RoomTargets, label_pixels, range_loss
from panoomni.profiling import stage

_TURN_JITTER_RAD = math.radians(4)
_MIN_FOUND_SHARE = 0.25  # in training, a box with less of its Gaussians in the foreground has them all put there


@MODELS.register_module()
class GaussianDetector(Trainable):
    """Lifts a range map to semantic Gaussians, optimises them, and finds boxes. docs/panogsdet.md explains the method.

    Each sub-config holds the keyword-only arguments of its module. The arguments after them are the departures from the
    paper that a config can turn off.

    Args:
        classes: The class names.
        lifting: The config of `Lifting`.
        blocks: The config of `Optimisation`.
        splat_loss: The config of `SplatLoss`.
        head: The config of `DetectionHead`.
        halve_covariance: Halve the radii and angles in each block, as equation 5 is printed.
        class_balance: From 0, where all pixels of the cube faces weigh the same, to 1, where all classes do.
        box_weight: The weight of the DIoU loss.
        confidence_weight: The weight of the confidence loss.
        code_weight: The weight of the L1 loss on the box code.
        iou_aware: Confidence learns the box's IoU. Otherwise it has the plain focal loss.
        merge_boxes: Overlapping boxes vote on one box and its class. Otherwise NMS works within each class.
        align_to_walls: Turn the voxel grid to the walls, so that a roll of the panorama hardly changes what it holds.
        dropout: The share of image features that are dropped in training.

    Attributes:
        lifting_type: The class that `lifting` configures.
        uses_features: Whether that reads the depth network's features.
    """

    lifting_type: ClassVar[type[Lifting]] = Lifting
    uses_features: ClassVar[bool] = True

    def __init__(
        self,
        classes: Sequence[str],
        lifting: Spec,
        blocks: Spec | None = None,
        splat_loss: Spec | None = None,
        head: Spec | None = None,
        halve_covariance: bool = False,
        class_balance: float = 0.5,
        box_weight: float = 2.0,
        confidence_weight: float = 4.0,
        code_weight: float = 1.0,
        iou_aware: bool = True,
        merge_boxes: bool = True,
        align_to_walls: bool = True,
        dropout: float = 0.2,
    ) -> None:
        super().__init__()
        if not classes:
            raise PanoOmniError("GaussianDetector needs at least one class. Set model.detector.classes.")
        self.classes, count = tuple(classes), len(classes)
        self.iou_aware, self.merge_boxes, self.align_to_walls = iou_aware, merge_boxes, align_to_walls
        self.loss_weights = {"loss_box": box_weight, "loss_confidence": confidence_weight, "loss_code": code_weight}
        self.lifting = self.lifting_type(count, dropout, **lifting)
        dim, max_radius_m = self.lifting.dim, self.lifting.max_radius_m
        self.blocks = Optimisation(dim, count, max_radius_m, halve_covariance, **(blocks or {}))
        self.splat_loss = SplatLoss(class_balance, **(splat_loss or {}))
        self.head = DetectionHead(dim, count, **(head or {}))
        sizes = self.blocks.voxel_m, self.splat_loss.face_px, self.head.cell_m, len(self.head.down), self.head.positives
        if not (2 <= self.lifting.grid_rows <= 1024 and min(sizes) > 0):
            raise PanoOmniError("GaussianDetector needs lifting.grid_rows from 2 to 1024, and every size above 0.")

    def _gaussians(self, range_m: Tensor, colours: Tensor, features: Tensor | Pyramid) -> tuple[Surface, Gaussians]:
        with stage("lifting"):
            surface = find_surface(range_m, self.align_to_walls, _TURN_JITTER_RAD * self.training)
            gaussians = self.lifting(surface, colours, features)
        with stage("optimisation"):
            return surface, self.blocks(gaussians)

    def _foreground(self, gaussians: Gaussians) -> Tensor:
        return 1 - gaussians.probs[:, -1] >= self.head.foreground_thr

    def _semantic_losses(self, gaussians: Gaussians, classes: Tensor) -> dict[str, Tensor]:
        return {"loss_semantic": self.splat_loss(gaussians, classes)}

    @torch.no_grad()
    @stage("head")
    def forward(
        self, range_m: Tensor, colours: Tensor, features: Tensor | Pyramid, score_thr: float, nms_iou_thr: float
    ) -> tuple[list[Detections], Gaussians]:
        """Detect the objects in a batch.

        Args:
            range_m: (B, grid_rows, 2 * grid_rows) over the sphere, in metres along the ray, and 0 where unknown.
            colours: RGB (B, 3, grid_rows, 2 * grid_rows) from 0 to 1.
            features: The depth network's (B, feature_dim, h, w), over the sphere.
            score_thr: The least score to keep.
            nms_iou_thr: The 3D IoU above which two boxes are one object.

        Returns:
            Each panorama's detections, and the batch's Gaussians. Both are in the panorama frame.
        """
        surface, gaussians = self._gaussians(range_m, colours, features)
        cells, _ = self.head(gaussians[self._foreground(gaussians)])
        select, results = merge_cells if self.merge_boxes else suppress_cells, []
        for sample, turn_rad in enumerate(surface.turns_rad.tolist()):
            found = select(cells[cells.samples == sample], score_thr, nms_iou_thr)
            results.append(replace(found, boxes=turn_boxes(found.boxes, turn_rad)))
        return results, gaussians.turned(surface.turns_rad)

    @stage("head")
    def loss(
        self,
        range_m: Tensor,
        colours: Tensor,
        features: Tensor | Pyramid,
        cameras: Sequence[ERPCamera],
        targets: Sequence[RoomTargets],
    ) -> dict[str, Tensor]:
        """Compute the terms of equation 7 for a batch.

        Args:
            range_m, colours, features: As for `forward`.
            cameras: Each panorama's camera.
            targets: Each panorama's ground truth, in the panorama frame.

        Returns:
            The weighted scalar losses. They have the same keys whatever the labels.
        """
        surface, gaussians = self._gaussians(range_m, colours, features)
        owner_maps, class_maps, turned, first = [], [], [], 0
        for one, camera, its_range, turn_rad in zip(targets, cameras, range_m, surface.turns_rad.tolist(), strict=True):
            owners, classes = label_pixels(one, camera, its_range, len(self.classes))
            owner_maps.append(owners + first * (owners >= 0))
            class_maps.append(classes)
            turned.append(turn_boxes(one.boxes, -turn_rad))
            first += len(one.boxes)
        owners, boxes = torch.stack(owner_maps)[surface.known], torch.cat(turned)
        # Early on nothing is foreground, and the head would have nothing to learn from.
        rows, foreground = (owners + 1).clamp(min=0), self._foreground(gaussians)
        missed = torch.bincount(rows, foreground.float(), 1) < _MIN_FOUND_SHARE * torch.bincount(rows, minlength=1)
        chosen = (foreground | (missed[rows] & (owners >= 0))).nonzero()[:, 0]
        cells, cell_rows = self.head(gaussians[chosen])
        owners, positive = assign(cells.places, cell_rows, owners[chosen], boxes, self.head.positives)
        self.count_examples(int(positive.sum()))
        labels = torch.cat([one.labels for one in targets])
        losses = head_losses(cells, owners, positive, boxes, labels, self.iou_aware, self.head.image_share)
        classes = torch.stack(class_maps)
        losses |= self._semantic_losses(gaussians.turned(surface.turns_rad), classes)
        if self.blocks.range_weight and len(self.blocks):
            gt_m = [
                0 * range_m[0] if one.range_m is None else range_on_sphere(one.range_m, camera, range_m.shape[1])
                for one, camera in zip(targets, cameras, strict=True)
            ]
            rays, gt, classes = map(surface.at_known, (surface.rays, torch.stack(gt_m), classes))
            error = range_loss(gaussians.centres, rays, gt[:, 0], classes[:, 0], len(self.classes))
            losses["loss_range"] = self.blocks.range_weight * error
        return {name: self.loss_weights.get(name, 1) * loss for name, loss in losses.items()}
