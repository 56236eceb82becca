"""Between mmdet3d's structures and panoomni's."""

import torch
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.geometry.boxes import from_bottom_centre, to_bottom_centre
from panoomni.geometry.regions import box_regions
from panoomni.models.structures import Detections, Targets


def to_lidar_boxes(boxes: Tensor) -> LiDARInstance3DBoxes:
    """mmdet3d's boxes for boxes (N, 7) given by their middle."""
    return LiDARInstance3DBoxes(to_bottom_centre(boxes))


def from_lidar_boxes(boxes: LiDARInstance3DBoxes) -> Tensor:
    """Boxes (N, 7) by their middle."""
    return from_bottom_centre(boxes.tensor[:, :7])


def sample_targets(sample: Det3DDataSample) -> Targets:
    """The labels of a sample. The place of an ignored object counts as unlabelled."""
    truth, ignored = sample.gt_instances_3d, from_lidar_boxes(sample.ignored_instances.bboxes_3d)
    unlabelled = torch.cat([sample.unlabelled_regions, box_regions(ignored)])
    return Targets(from_lidar_boxes(truth.bboxes_3d), truth.labels_3d, unlabelled)


def to_instances(found: Detections) -> InstanceData:
    """mmdet3d's `pred_instances_3d`."""
    return InstanceData(bboxes_3d=to_lidar_boxes(found.boxes), scores_3d=found.scores, labels_3d=found.labels)
