"""DETR3D's head: queries that refine their boxes layer by layer, and their set loss."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.models.layers import coordinate_to_encoding
from mmdet.models.losses import FocalLoss
from mmdet.models.task_modules import FocalLossCost
from mmdet.utils import reduce_mean
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from mmengine.structures import InstanceData
from scipy.optimize import linear_sum_assignment
from torch import Tensor, nn

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sphere import horizontal_range, points_to_angles, rotate_z, wrap_angle
from panoomni.geometry.structures import Detections
from panoomni.models.layers import mlp, zero_linear
from panoomni.plugin.samples import from_boxes_3d, to_instances
from panoomni_detr3d.decoder import DecoderLayer, sample_points

Features = tuple[Sequence[Tensor], Sequence[ERPCamera]]
_CODE, _PRIOR = 8, 0.01
_STEP_M = (4.0, 1.0, 0.5)  # what an output of 1 moves a point along its ray, across it and up
_GOLDEN_ANGLE_RAD = math.pi * (3 - math.sqrt(5))


def encode_boxes(boxes: Tensor) -> Tensor:
    """The codes that the loss compares.

    Args:
        boxes: (..., 7) by their centres in the panorama frame, in metres and radians.

    Returns:
        (..., 8): the centre in metres, the log sizes, and the sine and cosine of the yaw less the centre's longitude.
    """
    angle = (boxes[..., 6] - points_to_angles(boxes[..., :3])[0])[..., None]
    return torch.cat([boxes[..., :3], boxes[..., 3:6].clamp(min=0.01).log(), angle.sin(), angle.cos()], -1)


def decode_boxes(codes: Tensor) -> Tensor:
    """The inverse of `encode_boxes`.

    Args:
        codes: (..., 8).

    Returns:
        (..., 7) boxes by their centres in the panorama frame, in metres and radians.
    """
    yaw = wrap_angle(codes[..., 6].atan2(codes[..., 7]) + points_to_angles(codes[..., :3])[0])
    return torch.cat([codes[..., :3], codes[..., 3:6].exp(), yaw[..., None]], -1)


@MODELS.register_module()
class ERPDETR3DHead(nn.Module):
    """Each layer reads the image at the queries' points, predicts a box for each, and moves the points to its centre.

    Args:
        num_classes: The number of classes.
        max_range_m: The points start within this horizontal range, and farther objects are not learnt.
        start_z_m: The height at which they start, from the camera.
        queries, layers, dim, heads, ffn_dim, dropout: The decoder's sizes. `dim` is also the neck's channels.
        levels: The number of the neck's levels.
        train_cfg: `class_weight` and `box_weight`, for both the matching and the loss.
        test_cfg: `max_boxes` for one panorama. There is no NMS.
    """

    def __init__(
        self,
        num_classes: int,
        max_range_m: float,
        start_z_m: float,
        train_cfg: Mapping[str, float] | None,
        test_cfg: Mapping[str, Any],
        queries: int = 900,
        layers: int = 6,
        dim: int = 256,
        heads: int = 8,
        ffn_dim: int = 512,
        dropout: float = 0.1,
        levels: int = 4,
    ) -> None:
        super().__init__()
        self.num_classes, self.max_range_m, self.max_boxes = num_classes, max_range_m, test_cfg["max_boxes"]
        self.weights = {"class_weight": 2.0, "box_weight": 0.25, **(train_cfg or {})}
        steps = torch.arange(queries) + 0.5  # a spiral that is even in range and in longitude
        ranges, lon = max_range_m * steps / queries, _GOLDEN_ANGLE_RAD * steps
        self.points = nn.Parameter(torch.stack([ranges * lon.cos(), ranges * lon.sin(), 0 * steps + start_z_m], -1))
        self.queries = nn.Parameter(0.02 * torch.randn(queries, dim))
        self.position = mlp(dim + 3, dim, dim)
        self.layers = nn.ModuleList(DecoderLayer(dim, heads, ffn_dim, levels, dropout) for _ in range(layers))
        self.classes = nn.ModuleList(mlp(dim, dim, num_classes) for _ in range(layers))
        self.boxes = nn.ModuleList(
            nn.Sequential(mlp(dim, dim, dim), nn.GELU(), zero_linear(dim, _CODE)) for _ in range(layers)
        )
        for branch in self.classes:
            nn.init.constant_(branch.get_parameter("2.bias"), math.log(_PRIOR / (1 - _PRIOR)))

    def _encode_points(self, points: Tensor) -> Tensor:
        waves = coordinate_to_encoding(points[..., :2] / 8, self.queries.shape[1] // 2, temperature=30)
        ranges, z = horizontal_range(points), points[..., 2]
        return self.position(torch.cat([waves, torch.stack([ranges / 10, ranges.log1p(), z], -1)], -1))

    def forward(self, features: Features) -> tuple[Tensor, Tensor]:
        """Run the decoder.

        Args:
            features: The neck's maps, each (B, dim, h, w), and each image's camera.

        Returns:
            Each layer's class logits (layers, B, Q, classes), and its codes (layers, B, Q, 8) as from `encode_boxes`.
        """
        levels, cameras = features
        queries, points = (one.repeat(len(cameras), 1, 1) for one in (self.queries, self.points))
        logits, codes = [], []
        for layer, classes, boxes in zip(self.layers, self.classes, self.boxes, strict=True):
            queries = layer(
                queries, value=sample_points(levels, cameras, points), query_pos=self._encode_points(points)
            )
            out = boxes(queries).float()
            # An object looks the same at every longitude, so its step is predicted along and across the ray.
            centres = points + rotate_z(out[..., :3] * out.new_tensor(_STEP_M), points_to_angles(points.detach())[0])
            logits.append(classes(queries).float())
            codes.append(torch.cat([centres, out[..., 3:]], -1))
            points = centres.detach()
        return torch.stack(logits), torch.stack(codes)

    @torch.no_grad()
    def _match(self, logits: Tensor, codes: Tensor, gt: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """The rows of the queries and of the ground truth that are paired at the least cost."""
        class_cost = FocalLossCost(weight=self.weights["class_weight"])
        cost = class_cost(InstanceData(scores=logits), InstanceData(labels=labels))
        cost = cost + self.weights["box_weight"] * (codes[:, None] - gt).abs().sum(-1)
        # A diverged model must reach the runner's check on the loss, which says what to do.
        rows, columns = linear_sum_assignment(cost.nan_to_num(1e6, 1e6, -1e6).cpu().numpy())
        return labels.new_tensor(rows), labels.new_tensor(columns)

    def loss(self, features: Features, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]:
        """Match each layer's predictions one to one with the ground truth.

        Args:
            features: As for `forward`.
            samples: One for each image, with its ground truth.

        Returns:
            The focal `loss_class` and the L1 `loss_box`, summed over the layers.
        """
        logits, codes = self(features)
        classes = torch.full(logits.shape[:3], self.num_classes, device=logits.device)
        errors, count = [], 0
        for index, sample in enumerate(samples):
            boxes = from_boxes_3d(sample.gt_instances_3d.bboxes_3d)
            near = horizontal_range(boxes[:, :3]) <= self.max_range_m
            gt, labels = encode_boxes(boxes[near]), sample.gt_instances_3d.labels_3d[near]
            count += len(gt)
            for layer in range(len(logits)):
                rows, columns = self._match(logits[layer, index], codes[layer, index], gt, labels)
                classes[layer, index, rows] = labels[columns]
                errors.append((codes[layer, index, rows] - gt[columns]).abs().sum())
        objects = reduce_mean(logits.new_tensor(count)).clamp(min=1)
        focal = FocalLoss(reduction="sum")(logits.flatten(0, 2), classes.flatten())
        return {
            "loss_class": self.weights["class_weight"] * focal / objects,
            "loss_box": self.weights["box_weight"] * torch.stack(errors).sum() / objects,
        }

    def predict(self, features: Features, _: Sequence[Det3DDataSample]) -> list[InstanceData]:
        """Take the best pairs of query and class from the last layer.

        Args:
            features: As for `forward`.

        Returns:
            Each image's `pred_instances_3d`, best first.
        """
        logits, codes = self(features)
        scores, best = logits[-1].flatten(1).sigmoid().topk(min(self.max_boxes, logits[0, 0].numel()))
        return [
            to_instances(Detections(boxes[pairs // self.num_classes], its_scores, pairs % self.num_classes))
            for boxes, its_scores, pairs in zip(decode_boxes(codes[-1]), scores, best, strict=True)
        ]
