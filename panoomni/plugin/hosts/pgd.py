"""PGD's head, with the panorama's rays in place of a pinhole's."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet.structures.bbox import distance2bbox
from mmdet3d.models import PGDHead
from mmdet3d.registry import MODELS
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.geometry.boxes import box_outlines, box_points
from panoomni.geometry.sphere import angles_to_rays, points_to_angles
from panoomni.plugin.hosts.fcos3d import SWAP_WIDTH_AND_HEIGHT, ERPHeadBase, flat_levels
from panoomni.plugin.hosts.inputs import panorama_camera

# The corners in the order of mmdet3d's camera boxes, which PGD's keypoints have: ahead, left and up, in half sizes.
_KEYPOINTS = tuple((x, y, z) for x in (-1, 1) for y, z in ((-1, 1), (1, 1), (1, -1), (-1, -1)))


def _boxes_ahead(codes: Tensor, centres_px: Tensor, grids: Tensor) -> Tensor:
    """The boxes (N, 7) of codes, each turned to longitude 0, where the seam cannot cut it."""
    lat = grids[:, 2] - centres_px[:, 1] / grids[:, 1]
    centres = angles_to_rays(torch.zeros_like(lat), lat) * codes[:, 2:3]
    return torch.cat([centres, codes[:, SWAP_WIDTH_AND_HEIGHT], -codes[:, 6:7] - math.pi / 2], -1)


def _pixels(points: Tensor, centres_px: Tensor, grids: Tensor) -> Tensor:
    """The pixels (N, P, 2) of points (N, P, 3) on `_boxes_ahead`. They run on past the seam."""
    lon, lat = points_to_angles(points)
    return torch.stack([centres_px[:, :1] - lon * grids[:, :1], (grids[:, 2:3] - lat) * grids[:, 1:2]], -1)


def _grid(meta: Mapping[str, Any]) -> list[float]:
    """Pixels per radian across and down, the latitude of the top edge in radians, and the height in pixels."""
    (low, high), (height, width) = panorama_camera(meta).lat_limits_rad, meta["img_shape"][:2]
    return [width / math.tau, height / (high - low), high, height]


@MODELS.register_module()
class ERPPGDHead(ERPHeadBase, PGDHead):
    """`ERPFCOSMono3DHead`'s changes, for PGD. Its depth bins are bins of range.

    Keypoints and the consistency between 2D and 3D boxes are measured on the panorama. It predicts no 2D boxes.
    """

    def get_proj_bbox2d(
        self,
        bbox_preds: Sequence[Tensor],
        pos_dir_cls_preds: Tensor,
        labels_3d: Sequence[Tensor],
        bbox_targets_3d: Sequence[Tensor],
        pos_points: Tensor,
        pos_inds: Tensor,
        batch_img_metas: Sequence[Mapping[str, Any]],
        *_: Any,
        with_kpts: bool = False,
    ) -> tuple[Tensor, ...]:
        """Project the boxes of the N positive locations. As in the stock head, each is put at its true depth.

        Args:
            bbox_preds: The codes (B, C, rows, columns) of each level, with offsets in strides.
            pos_dir_cls_preds: Not read, because half a turn leaves a box's outline as it is.
            labels_3d: The class (B * rows * columns,) of each level's locations.
            bbox_targets_3d: Their target codes.
            pos_points: (N, 2) the positive locations, in pixels.
            pos_inds: (N,) their places among the locations of all levels.
            batch_img_metas: Each image's metainfo.
            with_kpts: Whether to give the keypoints' targets.

        Returns:
            The rectangles (N, 4) round the predicted 3D boxes and the predicted 2D boxes (N, 4), in pixels. With
            `with_kpts`, also the offsets (N, 16) of the true corners, in units of the level's reach.
        """
        counts, grids = [len(level) for level in labels_3d], pos_points.new_tensor(list(map(_grid, batch_img_metas)))
        grids = torch.cat([grids.repeat_interleave(count // len(grids), 0) for count in counts])[pos_inds]
        strides = torch.cat([pos_points.new_full((n, 1), one) for n, one in zip(counts, self.strides, strict=True)])
        codes = torch.cat([level.permute(0, 2, 3, 1).flatten(0, 2) for level in bbox_preds])[pos_inds]
        strides, truth = strides[pos_inds], torch.cat(list(bbox_targets_3d))[pos_inds]

        centres_px = pos_points - codes[:, :2] * strides
        boxes = _boxes_ahead(torch.cat([codes[:, :2], truth[:, 2:3], codes[:, 3:7]], -1), centres_px, grids)
        x, y = _pixels(box_outlines(boxes, 9).flatten(1, 2), centres_px, grids).unbind(-1)
        y = y.clamp(min=0).minimum(grids[:, 3:])
        projected = torch.stack([x.amin(-1), y.amin(-1), x.amax(-1), y.amax(-1)], -1)
        rectangles = (projected, distance2bbox(pos_points, codes[:, -4:] * strides))
        if not with_kpts:
            return rectangles
        centres_px = pos_points - truth[:, :2] * strides
        corners = box_points(_boxes_ahead(truth, centres_px, grids), truth.new_tensor(_KEYPOINTS))
        offsets_px = (_pixels(corners, centres_px, grids) - pos_points[:, None]).flatten(1)
        return (*rectangles, offsets_px / (strides * self.regress_ranges[0][1] / self.strides[0]))

    def _predict_by_feat_single(
        self,
        cls_score_list: Sequence[Tensor],
        bbox_pred_list: Sequence[Tensor],
        dir_cls_pred_list: Sequence[Tensor],
        depth_cls_pred_list: Sequence[Tensor],
        weight_list: Sequence[Tensor],
        attr_pred_list: Sequence[Tensor],
        centerness_pred_list: Sequence[Tensor],
        mlvl_points: Sequence[Tensor],
        img_meta: Mapping[str, Any],
        cfg: Any,
        rescale: bool = False,
    ) -> tuple[InstanceData, InstanceData]:
        maps = (cls_score_list, bbox_pred_list, dir_cls_pred_list, attr_pred_list, centerness_pred_list)
        logits, codes, sides, attributes, centred = map(flat_levels, maps)
        scores = logits.sigmoid() * centred.sigmoid()
        if self.use_depth_classifier:
            bins, settings = flat_levels(depth_cls_pred_list), (self.depth_range, self.depth_unit, self.division)
            expected_m = self.bbox_coder.decode_prob_depth(bins, *settings, self.num_depth_cls)
            codes[:, 2] = expected_m.lerp(codes[:, 2], self.fuse_lambda.detach().sigmoid())
            scores = scores * bins.softmax(-1).topk(2).values.mean(-1, keepdim=True)
            scores = scores * (-flat_levels(weight_list)[:, -1:]).exp()  # zeros, if the head has no uncertainty
        found = self._decode(scores, codes, sides, attributes, torch.cat(list(mlvl_points)), img_meta, cfg)
        if self.weight_dim != -1:  # a small uncertainty lifts a score past 1; this keeps the order
            found.scores_3d = found.scores_3d / (1 + found.scores_3d)
        return found, InstanceData()
