"""BEVDet whole: image features, lift-splat, the encoder and CenterPoint's head."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from mmdet3d.models import CenterHead
from mmdet3d.registry import MODELS
from mmdet3d.structures import LiDARInstance3DBoxes
from mmengine.structures import InstanceData
from torch import Tensor, nn

from panoomni.geometry.camera import ERPCamera
from panoomni.plugin.hosts.image_detector import ERPImageDetector


@MODELS.register_module()
class StillCenterHead(CenterHead):
    """mmdet3d's `CenterHead` for labels with no velocity. Its `vel` branch must exist, and is dropped."""

    def init_weights(self) -> None:
        """Start the heatmaps at `init_bias`. The stock head never passes this call on to its tasks."""
        super().init_weights()
        for task in self.task_heads:
            for branch in task.children():
                nn.init.normal_(branch[-1].weight, std=0.01)
            nn.init.constant_(task.heatmap[-1].bias, task.init_bias)

    def get_targets_single(self, gt_instances_3d: InstanceData) -> Any:
        """`CenterHead`'s targets, with every velocity 0."""
        boxes = LiDARInstance3DBoxes(F.pad(gt_instances_3d.bboxes_3d.tensor, (0, 2)), box_dim=9)
        return super().get_targets_single(InstanceData(bboxes_3d=boxes, labels_3d=gt_instances_3d.labels_3d))

    def predict_by_feat(self, *args: Any, **kwargs: Any) -> list[InstanceData]:
        """Each image's predictions, best first, with boxes of 7 values."""
        results = []
        for found in super().predict_by_feat(*args, **kwargs):
            found.bboxes_3d = LiDARInstance3DBoxes(found.bboxes_3d.tensor[:, :7])
            found.labels_3d = found.labels_3d.long()
            results.append(found[found.scores_3d.argsort(descending=True)])
        return results


@MODELS.register_module()
class ERPBEVDet(ERPImageDetector):
    """Detects in a bird's-eye view that is lifted from the neck's finest level.

    Args:
        view_transformer: The config of `ERPLiftSplat`. The head's settings get their grid from it.
        bev_encoder: The config of `BEVEncoder`.
        bbox_head, train_cfg: Those of `CenterHead`, without the keys that describe the grid.
        **kwargs: Those of `ERPImageDetector`.
    """

    def __init__(
        self,
        view_transformer: Mapping[str, Any],
        bev_encoder: Mapping[str, Any],
        bbox_head: Mapping[str, Any],
        train_cfg: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        cell_m, cells, (bottom_m, top_m) = (view_transformer[key] for key in ("cell_m", "cells", "z_range_m"))
        half_m = cell_m * cells / 2
        limits_m = [-half_m, -half_m, bottom_m, half_m, half_m, top_m]
        grid = {"voxel_size": [cell_m, cell_m], "out_size_factor": 1}
        coder = {"pc_range": limits_m, "post_center_range": [2 * one for one in limits_m], **grid}
        super().__init__(
            bbox_head={**bbox_head, "bbox_coder": {**bbox_head["bbox_coder"], **coder}},
            train_cfg={**(train_cfg or {}), "point_cloud_range": limits_m, "grid_size": [cells, cells], **grid},
            **kwargs,
        )
        self.view_transformer, self.bev_encoder = MODELS.build(view_transformer), MODELS.build(bev_encoder)

    def lift(self, levels: Sequence[Tensor], cameras: Sequence[ERPCamera]) -> list[Tensor]:
        """Make the encoded bird's-eye view.

        Args:
            levels: The neck's maps, each (B, C, h, w).
            cameras: Each image's camera.

        Returns:
            One map (B, C, Y, X) in the panorama frame.
        """
        return [self.bev_encoder(self.view_transformer(levels[0], cameras))]
