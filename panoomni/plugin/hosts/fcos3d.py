"""FCOS3D's head, with the panorama's rays in place of a pinhole's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmdet3d.models import FCOSMono3DHead, box3d_multiclass_nms
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, limit_period, xywhr2xyxyr
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.geometry.boxes import boxes_to_states, to_bottom_centre
from panoomni.geometry.regions import box_regions
from panoomni.geometry.sphere import points_to_angles, rotate_z, wrap_angle
from panoomni.plugin.hosts.inputs import panorama_camera
from panoomni.plugin.samples import from_boxes_3d

SWAP_WIDTH_AND_HEIGHT = [3, 5, 4]


def flat_levels(levels: Sequence[Tensor]) -> Tensor:
    """One image's maps as a table.

    Args:
        levels: The maps (C, rows, columns) of each feature level.

    Returns:
        (locations, C) in the order of the head's `get_points`.
    """
    return torch.cat([level.flatten(1).T for level in levels]).float()


class ERPHeadBase(FCOSMono3DHead):
    """The targets and the decoding that FCOS3D and the heads derived from it share on a panorama."""

    def _float_maps(self, x: Sequence[Tensor]) -> list[list[Tensor | None]]:
        """The stock code gives pixel positions the type of the maps, and half precision cannot count that far."""
        return [[level if level is None else level.float() for level in levels] for levels in self(x)]

    def _view_targets(self, sample: Det3DDataSample) -> tuple[InstanceData, InstanceData]:
        camera, truth, (height, width) = panorama_camera(sample.metainfo), sample.gt_instances_3d, sample.img_shape[:2]
        boxes = from_boxes_3d(truth.bboxes_3d)
        states, size_px = boxes_to_states(boxes), boxes.new_tensor([width, height])
        centres = camera.project(boxes[:, :3]) * size_px
        centre_lon, half_width, bottom, top = box_regions(boxes).unbind(-1)
        x = centres[:, 0] - wrap_angle(centre_lon - states[:, 1]) * width / math.tau
        top, bottom = (camera.angles_to_uv(centre_lon, lat)[:, 1].clamp(0, 1) * height for lat in (top, bottom))
        half_px = half_width * width / math.tau
        rectangles = torch.stack([x - half_px, top, x + half_px, bottom], -1)
        ahead, left = rotate_z(F.pad(truth.bboxes_3d.tensor, (0, 2))[:, 7:9], -states[:, 1]).unbind(-1)
        yaws = wrap_angle(-states[:, 6] - math.pi / 2)
        views = torch.cat(
            [
                boxes.new_tensor([0, 0, 1]).expand(len(boxes), 3),  # straight ahead, so the yaw is the observed one
                boxes[:, SWAP_WIDTH_AND_HEIGHT],
                torch.stack([yaws, -left, ahead], -1),
            ],
            -1,
        )
        # Each object is listed three times, a turn apart, so that locations on both sides of the seam can claim it.
        rows = torch.arange(len(boxes), device=boxes.device).repeat(3)
        shifts = boxes.new_tensor([[-width, 0], [0, 0], [width, 0]]).repeat_interleave(len(boxes), 0)
        labels = truth.labels_3d[rows]
        in_3d = InstanceData(
            bboxes_3d=views[rows, : self.bbox_code_size],
            labels_3d=labels,
            centers_2d=centres[rows] + shifts,
            depths=boxes[rows, :3].norm(dim=-1),
            attr_labels=truth.get("attr_labels", torch.zeros_like(truth.labels_3d))[rows],
        )
        return in_3d, InstanceData(bboxes=rectangles[rows] + shifts.repeat(1, 2), labels=labels)

    def loss(self, x: Sequence[Tensor], batch_data_samples: Sequence[Det3DDataSample], **_: Any) -> dict[str, Tensor]:
        """The stock head's losses.

        Args:
            x: The feature levels, each (B, C, rows, columns) on the panorama's grid.
            batch_data_samples: One for each image, with its `erp_camera` and its ground truth in LiDAR boxes.

        Returns:
            Scalars, by the stock head's names.
        """
        in_3d, in_2d = zip(*map(self._view_targets, batch_data_samples), strict=True)
        maps = self._float_maps(x)
        with torch.autocast(x[0].device.type, enabled=False):
            losses = self.loss_by_feat(*maps, in_3d, in_2d, [sample.metainfo for sample in batch_data_samples])
        truth = batch_data_samples[0].gt_instances_3d
        known = {"loss_velo": truth.bboxes_3d.box_dim >= 9, "loss_attr": "attr_labels" in truth}
        return {name: value * known.get(name, True) for name, value in losses.items()}

    def predict(self, x: Sequence[Tensor], batch_data_samples: Sequence[Det3DDataSample], rescale: bool = False) -> Any:
        """Find the boxes.

        Args:
            x: The feature levels, each (B, C, rows, columns) on the panorama's grid.
            batch_data_samples: One for each image, with its `erp_camera`.
            rescale: Has no effect, because the camera serves every resolution.

        Returns:
            For each image its predictions in LiDAR boxes, and then the stock head's slot for 2D predictions.
        """
        maps, metas = self._float_maps(x), [sample.metainfo for sample in batch_data_samples]
        with torch.autocast(x[0].device.type, enabled=False):
            return self.predict_by_feat(*maps, batch_img_metas=metas)

    def _decode(
        self,
        scores: Tensor,
        codes: Tensor,
        sides: Tensor,
        attributes: Tensor,
        points: Tensor,
        img_meta: Mapping[str, Any],
        cfg: Any,
    ) -> InstanceData:
        """The boxes that survive NMS, from tables with a row for each location."""
        cfg, camera, (height, width) = cfg or self.test_cfg, panorama_camera(img_meta), img_meta["img_shape"][:2]
        best = scores.amax(-1).argsort(descending=True)[: cfg.nms_pre if cfg.get("nms_pre", -1) > 0 else None]
        codes, points = codes[best], points[best].float()
        centres = camera.unproject((points - codes[:, :2]) / codes.new_tensor([width, height]), codes[:, 2])
        lon = points_to_angles(centres)[0]
        seen = limit_period(codes[:, 6] - self.dir_offset, 0, math.pi) + self.dir_offset
        yaws = wrap_angle(lon - seen - math.pi * sides[best].argmax(-1) - math.pi / 2)
        boxes = to_bottom_centre(torch.cat([centres, codes[:, SWAP_WIDTH_AND_HEIGHT], yaws[:, None]], -1))
        if self.pred_velo:
            boxes = torch.cat([boxes, rotate_z(torch.stack([codes[:, 8], -codes[:, 7]], -1), lon)], -1)
        footprints, with_background = xywhr2xyxyr(boxes[:, [0, 1, 3, 4, 6]]), F.pad(scores[best], (0, 1))
        kinds = attributes[best].argmax(-1) if self.pred_attrs else torch.zeros_like(best)
        on_cpu = (one.cpu() for one in (boxes, footprints, with_background))  # mmcv may have no CUDA ops
        kept = box3d_multiclass_nms(*on_cpu, cfg.score_thr, cfg.max_per_img, cfg, mlvl_attr_scores=kinds.cpu())
        boxes, scores, labels, kinds = (one.to(codes.device) for one in kept)
        found = InstanceData(bboxes_3d=LiDARInstance3DBoxes(boxes, boxes.shape[1]), scores_3d=scores, labels_3d=labels)
        if self.pred_attrs:
            found.attr_labels = kinds.long()
        return found


@MODELS.register_module()
class ERPFCOSMono3DHead(ERPHeadBase):
    """Takes and gives LiDAR boxes. Its depth is the range along the ray, and an object on the seam is one object.

    Each location regresses what a pinhole camera aimed along its ray would see, so stock weights keep their meaning.
    Velocity and attributes get no training from labels that lack them.
    """

    def _predict_by_feat_single(
        self,
        cls_score_list: Sequence[Tensor],
        bbox_pred_list: Sequence[Tensor],
        dir_cls_pred_list: Sequence[Tensor],
        attr_pred_list: Sequence[Tensor],
        centerness_pred_list: Sequence[Tensor],
        mlvl_points: Sequence[Tensor],
        img_meta: Mapping[str, Any],
        cfg: Any,
        rescale: bool = False,
    ) -> InstanceData:
        maps = (cls_score_list, bbox_pred_list, dir_cls_pred_list, attr_pred_list, centerness_pred_list)
        logits, codes, sides, attributes, centred = map(flat_levels, maps)
        scores = logits.sigmoid() * centred.sigmoid()
        return self._decode(scores, codes, sides, attributes, torch.cat(list(mlvl_points)), img_meta, cfg)
