"""Test-time augmentation by mirror and roll, for any detector whose test pipeline starts with `LoadERPImage`."""

import copy
import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from mmcv.transforms import BaseTransform
from mmdet3d.registry import LOOPS, TRANSFORMS
from mmdet3d.structures import Det3DDataSample
from mmengine.dataset import Compose
from mmengine.runner import TestLoop, autocast
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import mirror_boxes, turn_boxes
from panoomni.geometry.fusion import fuse_detections
from panoomni.geometry.structures import Detections
from panoomni.plugin.samples import from_boxes_3d, to_instances
from panoomni.plugin.transforms import Sample

_INPUT_MAPS = ("img", "depth_map")  # a model may be given the range
_MAX_BOXES = 500  # nuScenes' limit for a frame


@TRANSFORMS.register_module()
class ERPTestViews(BaseTransform):
    """Runs `transforms` on the panorama, and on mirrored and rolled copies, which it packs under `views`.

    `ERPTTALoop` puts it into the pipeline. A copy's labels are not moved, since only its predictions are read.

    Args:
        views: For each copy, whether it is mirrored, and the degrees by which it then rolls to the right.
        transforms: The rest of the pipeline, up to its packing.
    """

    def __init__(self, views: Sequence[tuple[bool, float]], transforms: Sequence[Any]) -> None:
        self.views, self.rest = views, Compose(transforms)

    def transform(self, results: Sample) -> Sample:
        copies = [self._view(copy.deepcopy(results), *view) for view in self.views]
        return {**self.rest(results), "views": copies}

    def _view(self, results: Sample, mirrored: bool, roll_deg: float) -> Sample:
        width = results["img"].shape[1]
        shift_px = round(width * roll_deg / 360)
        for key in filter(results.__contains__, _INPUT_MAPS):
            results[key] = np.roll(results[key][:, :: -1 if mirrored else 1], shift_px, 1)
        # To the model it is another panorama. Given `roll_px`, a cache would hand back the plain one's features.
        results["shows_stored_scene"] = False
        packed = self.rest(results)
        packed["data_samples"].set_metainfo({"tta_view": (mirrored, math.tau * shift_px / width)})
        return packed


def _add_views(dataset: Any, views: Sequence[tuple[bool, float]]) -> None:
    if wrapped := [one for one in dataset.get("datasets", [dataset.get("dataset")]) if isinstance(one, Mapping)]:
        for one in wrapped:
            _add_views(one, views)
        return
    steps = list(dataset.get("pipeline", ()))
    names = [getattr(step["type"], "__name__", step["type"]) for step in steps]
    if "LoadERPImage" not in names:
        raise PanoOmniError("--tta mirrors and rolls panoramas, so the test pipeline must start with LoadERPImage.")
    loaded = 1 + max(index for index, name in enumerate(names) if name.startswith("Load"))
    dataset["pipeline"] = [*steps[:loaded], {"type": "ERPTestViews", "views": views, "transforms": steps[loaded:]}]


def _restored(boxes: Tensor, sample: Det3DDataSample) -> Tensor:
    """Boxes (N, 7) of a view, in the frame of the plain panorama."""
    mirrored, roll_rad = sample.get("tta_view", (False, 0.0))
    boxes = turn_boxes(boxes.cpu().float(), roll_rad)
    return mirror_boxes(boxes) if mirrored else boxes


def _found(sample: Det3DDataSample) -> Detections:
    pred = sample.pred_instances_3d.cpu()
    boxes = _restored(from_boxes_3d(pred.bboxes_3d), sample)
    return Detections(boxes, pred.scores_3d.float(), pred.labels_3d, pred.get("range_stds_m"))


def _merged(*views: Det3DDataSample) -> Det3DDataSample:
    plain = views[0]
    if "pred_instances_3d" not in plain:
        raise PanoOmniError("--tta merges boxes, and this model predicts none. Leave the flag out.")
    found, rows = fuse_detections([_found(one) for one in views], plain.get("has_fronts", True))
    if "unrefined_boxes" in plain:
        plain.unrefined_boxes = torch.cat([_restored(one.unrefined_boxes, one) for one in views])[rows[:_MAX_BOXES]]
    plain.pred_instances_3d = to_instances(found[:_MAX_BOXES])
    return plain


@LOOPS.register_module()
class ERPTTALoop(TestLoop):
    """Tests each panorama in several views and scores the merged boxes. Other outputs are the plain panorama's.

    Args:
        rolls_deg: The rolls to test beside none. Half a turn is a whole number of most networks' strides, and so
            would repeat their result.
        mirror: Whether to test each of them mirrored too.
    """

    def __init__(
        self,
        runner: Any,
        dataloader: Any,
        evaluator: Any,
        fp16: bool = False,
        rolls_deg: Sequence[float] = (170,),
        mirror: bool = True,
    ) -> None:
        _, *views = ((mirrored, roll) for roll in (0, *rolls_deg) for mirrored in (False, True)[: 1 + mirror])
        dataloader = copy.deepcopy(dataloader)
        _add_views(dataloader["dataset"], views)
        super().__init__(runner, dataloader, evaluator, fp16)
        runner.logger.info(f"Test-time augmentation: {1 + len(views)} views of each panorama.")

    @torch.no_grad()
    def run_iter(self, idx: int, data_batch: Any) -> None:
        """Predict, merge and score one batch."""
        views = data_batch.pop("views")
        self.runner.call_hook("before_test_iter", batch_idx=idx, data_batch=data_batch)
        with autocast(enabled=self.fp16):
            predictions = [self.runner.model.test_step(batch) for batch in (data_batch, *views)]
        outputs = list(map(_merged, *predictions))
        self.evaluator.process(data_samples=outputs, data_batch=data_batch)
        self.runner.call_hook("after_test_iter", batch_idx=idx, data_batch=data_batch, outputs=outputs)
