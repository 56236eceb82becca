"""ImVoxelNet with the panorama's rays in place of a pinhole's, and without its CUDA-only ops."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.losses import weight_reduce_loss
from mmdet3d.models import ImVoxelHead, ImVoxelNet
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from torch import Tensor, nn

from panoomni.geometry.camera import in_view
from panoomni.geometry.iou import nms_3d, rotated_iou_3d
from panoomni.geometry.sampling import sample_wrapped
from panoomni.plugin.hosts.image_detector import sample_cameras


@MODELS.register_module()
class ERPImVoxelNet(ImVoxelNet):
    """Its voxels, which `prior_generator` places in the panorama frame, read the features along their rays."""

    def extract_feat(
        self, batch_inputs_dict: Mapping[str, Tensor], batch_data_samples: Sequence[Det3DDataSample] | None
    ) -> tuple[Any, Tensor]:
        """Lift the image features into the voxels.

        Args:
            batch_inputs_dict: `imgs` (B, 3, H, W), as the data preprocessor gives them.
            batch_data_samples: One for each image, with its `erp_camera`. With None, the images are whole spheres.

        Returns:
            The 3D neck's levels, and which voxels (B, 1, X, Y, Z) are in view.
        """
        maps = self.neck(self.backbone(batch_inputs_dict["imgs"]))[0]
        cameras = sample_cameras(batch_data_samples, len(maps))
        zyx = list(self.n_voxels[::-1])
        points = self.prior_generator.grid_anchors([zyx], device=maps.device)[0][:, :3].reshape(*zyx, 3)
        uv = torch.stack([camera.project(points.transpose(0, 2)) for camera in cameras])
        volumes = torch.stack([sample_wrapped(*pair) for pair in zip(maps, uv, strict=True)]).movedim(-1, 1)
        seen = in_view(uv)[:, None].float()
        return self.neck_3d(volumes * seen), seen

    def predict(self, inputs: Any, samples: Sequence[Det3DDataSample], **kwargs: Any) -> Sequence[Det3DDataSample]:
        """The samples with `pred_instances_3d`."""
        for sample in samples:
            sample.set_metainfo({"has_fronts": not isinstance(self.bbox_head, ImVoxelHead)})  # IoU teaches none
        return super().predict(inputs, samples, **kwargs)


@MODELS.register_module()
class PanoIoU3DLoss(nn.Module):
    """One minus the IoU of rotated boxes, like `RotatedIoU3DLoss`, but on any device."""

    def __init__(self, loss_weight: float = 1.0) -> None:
        super().__init__()
        self.loss_weight = loss_weight

    def forward(self, pred: Tensor, target: Tensor, weight: Tensor | None = None, avg_factor: Any = None) -> Tensor:
        """The loss.

        Args:
            pred: (N, 7) boxes by their centres, in metres and radians.
            target: (N, 7) the ground truth of each, in the same frame.
            weight: (N,) a weight for each pair.
            avg_factor: What the sum is divided by. By default it is N.

        Returns:
            A scalar.
        """
        return self.loss_weight * weight_reduce_loss(1 - rotated_iou_3d(pred, target), weight, avg_factor=avg_factor)


def _background_last(_: nn.Module, args: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
    """The head marks background with -1, which only the focal loss's CUDA kernel accepts."""
    logits, labels = args
    return logits, labels.masked_fill(labels < 0, logits.shape[1])


@MODELS.register_module()
class ERPImVoxelHead(ImVoxelHead):
    """The indoor head for rotated boxes, on any device and with frames that have no object. Its NMS is in 3D."""

    def __init__(self, bbox_loss: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        super().__init__(bbox_loss=bbox_loss or {"type": "PanoIoU3DLoss"}, **kwargs)
        self.cls_loss.register_forward_pre_hook(_background_last)

    def _get_targets(self, points: Sequence[Tensor], gt_bboxes: Any, gt_labels: Tensor) -> tuple[Tensor, ...]:
        if len(gt_labels):
            return super()._get_targets(points, gt_bboxes, gt_labels)
        count = sum(map(len, points))
        return points[0].new_zeros(count), points[0].new_zeros(count, 7), gt_labels.new_full((count,), -1)

    def _single_scene_multiclass_nms(self, bboxes: Tensor, scores: Tensor, input_meta: Any) -> tuple[Tensor, ...]:
        rows, labels = (scores > self.test_cfg.score_thr).nonzero().unbind(-1)
        best = scores[rows, labels].argsort(descending=True)[: self.test_cfg.nms_pre]
        boxes, scores, labels = bboxes[rows[best]], scores[rows, labels][best], labels[best]
        kept = nms_3d(boxes, scores, self.test_cfg.iou_thr, labels)
        return boxes[kept], scores[kept], labels[kept]
