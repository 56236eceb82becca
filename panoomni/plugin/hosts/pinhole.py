"""Any perspective or multi-view mmdet3d detector, unchanged, on the views that `PackPinholeViews` cuts."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample, LiDARInstance3DBoxes, get_box_type
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import from_bottom_centre, to_bottom_centre, turn_boxes
from panoomni.geometry.iou import suppress
from panoomni.geometry.regions import box_regions, region_iou
from panoomni.geometry.sphere import rotate_z, wrap_angle
from panoomni.models.network import Spec
from panoomni.plugin.hosts.weights import move_keys
from panoomni.plugin.pinhole_views import CAMERA_FROM_VIEW
from panoomni.plugin.samples import from_boxes_3d

Samples = Sequence[Det3DDataSample]
_CAMERA_FROM_DEPTH = np.array([[1, 0, 0, 0], [0, 0, -1, 0], [0, 1, 0, 0], [0, 0, 0, 1]], np.float32)
_SMOKE_STRIDE = 4  # its `trans_mat` takes pixels to the cells of its heat map
_UNLABELLED_LOSSES = ("loss_velo", "loss_attr")


def _to_panorama(found: InstanceData, axis_rad: float) -> InstanceData:
    """A view's predictions in the panorama frame. Its `bboxes_3d` are the rows of LiDAR boxes."""
    boxes, extras = found.bboxes_3d, found.bboxes_3d.tensor[:, 7:].clone()
    if extras.shape[1] >= 2:  # a velocity, which camera and depth boxes give as right and ahead
        turn_rad = axis_rad - math.pi / 2 * (not isinstance(boxes, LiDARInstance3DBoxes))
        extras[:, :2] = rotate_z(extras[:, :2], extras.new_tensor(turn_rad))
    rows = torch.cat([to_bottom_centre(turn_boxes(from_boxes_3d(boxes), axis_rad)), extras], -1)
    return InstanceData(**{**dict(found.items()), "bboxes_3d": rows, "labels_3d": found.labels_3d.long()})


@MODELS.register_module()
class PinholeViews(Base3DDetector):
    """Runs a host on a panorama's pinhole views, and gives LiDAR boxes in the panorama frame.

    The host's own checkpoints load into it. A monocular host sees each view as an image of its own. Each view answers
    for the boxes that reach into its equal share of the circle, and of two views' boxes that are of one class and
    cover the same part of the panorama, the better is kept.

    Args:
        detector: The host's config.
        multi_view: Whether the host takes all the views at once, as (B, views, 3, H, W), and gives one set of boxes.
        box_type_3d: The frame of a monocular host's boxes: `Camera`, or `LiDAR` or `Depth` with the view ahead.
        box_dim: How many values the host wants in a label's box, of which those past the seventh are zero. By default
            its head's `bbox_code_size`, or 7.
        classes: For each of the host's classes, the dataset's name for it, or None to drop its boxes. By default the
            host has the dataset's classes.
        merge_iou: The IoU on the panorama above which the boxes of two views are one object.
        max_per_img: The most boxes that are merged into one panorama's predictions.
        metainfo: More for the host's samples, such as a `trans_mat` for another stride than 4.
        train_cfg: Not read. mmdet3d's `init_model` sets it.
        init_cfg: mmengine's.
    """

    def __init__(
        self,
        detector: Spec,
        multi_view: bool = False,
        box_type_3d: str = "Camera",
        box_dim: int | None = None,
        classes: Sequence[str | None] | None = None,
        merge_iou: float = 0.3,
        max_per_img: int = 500,
        metainfo: Mapping[str, Any] | None = None,
        train_cfg: Spec | None = None,
        init_cfg: Spec | None = None,
    ) -> None:
        super().__init__(None, init_cfg)
        self.detector = MODELS.build(detector)
        self.data_preprocessor = self.detector.data_preprocessor
        self.multi_view, self.classes, self.metainfo = multi_view, classes, dict(metainfo or {})
        self.box_type, self.box_mode = get_box_type("LiDAR" if multi_view else box_type_3d)
        self.box_dim = box_dim or getattr(getattr(self.detector, "bbox_head", None), "bbox_code_size", 7)
        self.merge_iou, self.max_per_img = merge_iou, max_per_img

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        if not any(key.startswith(f"{prefix}detector.") for key in state_dict):
            move_keys(state_dict, prefix, f"{prefix}detector.")
        super()._load_from_state_dict(state_dict, prefix, *args)

    def _dataset_labels(self, sample: Det3DDataSample) -> list[int]:
        """For each of the host's labels the dataset's, or -1."""
        names = list(sample.classes)
        if unknown := [name for name in self.classes or () if name is not None and name not in names]:
            raise PanoOmniError(f"model.classes names '{unknown[0]}', but the dataset has only {', '.join(names)}.")
        return [-1 if name is None else names.index(name) for name in self.classes or names]

    def _truth(self, sample: Det3DDataSample, rows: Tensor, axis_rad: float) -> InstanceData:
        """Some of the labels in a view's frame. A class that the host lacks has the label -1."""
        truth, ours = sample.gt_instances_3d, self._dataset_labels(sample)
        boxes = LiDARInstance3DBoxes(turn_boxes(truth.bboxes_3d.tensor[rows, :7], -axis_rad)).convert_to(self.box_mode)
        theirs = rows.new_tensor([ours.index(label) if label in ours else -1 for label in range(len(sample.classes))])
        return InstanceData(
            bboxes_3d=self.box_type(F.pad(boxes.tensor, (0, self.box_dim - 7)), box_dim=self.box_dim),
            labels_3d=theirs[truth.labels_3d[rows]],
        )

    def _host_sample(self, sample: Det3DDataSample, **metainfo: Any) -> Det3DDataSample:
        kept = ("token", "sample_idx", "img_path", "pad_shape", "batch_input_shape")
        shared = {key: sample.get(key) for key in kept} | {"box_type_3d": self.box_type, "box_mode_3d": self.box_mode}
        return Det3DDataSample(metainfo=shared | {"ori_shape": sample.img_shape} | metainfo | self.metainfo)

    def _one_view(self, sample: Det3DDataSample, view: int, labelled: bool) -> Det3DDataSample:
        cam2img = sample.cam2img[view]
        one = self._host_sample(
            sample,
            img_shape=sample.img_shape,
            scale_factor=(1.0, 1.0),
            cam2img=cam2img,
            lidar2cam=CAMERA_FROM_VIEW,
            lidar2img=cam2img @ CAMERA_FROM_VIEW,
            depth2img=(cam2img @ _CAMERA_FROM_DEPTH)[:3, :3],
            trans_mat=np.diag(np.array([1 / _SMOKE_STRIDE, 1 / _SMOKE_STRIDE, 1], np.float32)),
            affine_aug=False,
        )
        if labelled:
            seen = sample.gt_view_instances[sample.gt_view_instances.views == view]
            truth = self._truth(sample, seen.rows, math.tau * view / sample.num_views)
            truth.centers_2d, truth.depths, truth.attr_labels = seen.centers_2d, seen.depths, 0 * seen.rows
            one.gt_instances_3d = truth[known := truth.labels_3d >= 0]
            one.gt_instances = InstanceData(bboxes=seen.bboxes[known], labels=truth.labels_3d[known])
        return one

    def _all_views(self, sample: Det3DDataSample, labelled: bool) -> Det3DDataSample:
        matrices = {key: list(sample.get(key)) for key in ("cam2img", "lidar2cam", "lidar2img")}
        one = self._host_sample(
            sample,
            img_shape=[sample.img_shape] * sample.num_views,
            num_views=sample.num_views,
            num_ref_frames=0,
            ori_cam2img=matrices["cam2img"],
            cam2lidar=list(np.linalg.inv(sample.lidar2cam)),
            **matrices,
        )
        if labelled:
            labels = sample.gt_instances_3d.labels_3d
            truth = self._truth(sample, torch.arange(len(labels), device=labels.device), 0)
            one.gt_instances_3d = truth[truth.labels_3d >= 0]
        return one

    def _host_batch(self, inputs: Any, samples: Samples | None, labelled: bool = False) -> tuple[Any, Samples | None]:
        if inputs["imgs"].ndim != 5 or any("gt_view_instances" not in sample for sample in samples or ()):
            raise PanoOmniError("PinholeViews reads pinhole views. End the dataset's pipelines with PackPinholeViews.")
        if self.multi_view:
            return inputs, samples and [self._all_views(sample, labelled) for sample in samples]
        views = [self._one_view(one, view, labelled) for one in samples or () for view in range(one.num_views)]
        return {**inputs, "imgs": inputs["imgs"].flatten(0, 1)}, views or None

    def _relabelled(self, found: InstanceData, sample: Det3DDataSample) -> InstanceData:
        if not sample.classes:  # an image from no dataset keeps the host's labels
            return found
        ours = found.labels_3d.new_tensor(self._dataset_labels(sample))
        if (found.labels_3d >= len(ours)).any():
            raise PanoOmniError(
                f"The host has more than {len(ours)} classes. Give its head the dataset's num_classes, or set "
                "model.classes to the dataset's name, or None, for each of the host's classes."
            )
        found.labels_3d = ours[found.labels_3d]
        return found[found.labels_3d >= 0]

    def _merged(self, each: Sequence[InstanceData], sample: Det3DDataSample) -> InstanceData:
        """One panorama's predictions, from those of its views in their own frames."""
        step_rad = math.tau / len(each)
        each = [self._relabelled(_to_panorama(one, view * step_rad), sample) for view, one in enumerate(each)]
        found = InstanceData.cat(each)
        if not self.multi_view:
            views = torch.cat([torch.full_like(one.labels_3d, view) for view, one in enumerate(each)])
            regions = box_regions(from_bottom_centre(found.bboxes_3d[:, :7]))
            own = wrap_angle(regions[:, 0] - views * step_rad).abs() <= step_rad / 2 + regions[:, 1]
            found, views, regions = found[own], views[own], regions[own]
            # Two views agree on where an object is in the picture, but their ranges may differ by more than its size.
            rivals = (views[:, None] != views) & (found.labels_3d[:, None] == found.labels_3d)
            kept = suppress(rivals & (region_iou(regions, regions) > self.merge_iou), found.scores_3d)
            found = found[kept[: self.max_per_img]]
        found.bboxes_3d = LiDARInstance3DBoxes(found.bboxes_3d, box_dim=found.bboxes_3d.shape[1])
        return found

    def predict(self, inputs: Any, samples: Samples) -> Samples:
        """The samples, each with the `pred_instances_3d` of its whole panorama."""
        found = [one.pred_instances_3d for one in self.detector(*self._host_batch(inputs, samples), mode="predict")]
        count = len(found) // len(samples)
        for index, sample in enumerate(samples):
            sample.pred_instances_3d = self._merged(found[index * count : (index + 1) * count], sample)
        return samples

    def loss(self, inputs: Any, samples: Samples) -> dict[str, Any]:
        """The host's losses. Those of velocity and attributes are zero, because the labels have neither."""
        losses = self.detector(*self._host_batch(inputs, samples, labelled=True), mode="loss")
        return {name: value * 0 if name in _UNLABELLED_LOSSES else value for name, value in losses.items()}

    def extract_feat(self, *args: Any, **kwargs: Any) -> Any:
        """The host's."""
        return self.detector.extract_feat(*args, **kwargs)

    def _forward(self, inputs: Any, samples: Samples | None = None) -> Any:
        return self.detector(*self._host_batch(inputs, samples), mode="tensor")
