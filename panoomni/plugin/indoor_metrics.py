"""The indoor metrics as mmengine evaluators."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from mmdet3d.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Detections, Targets
from panoomni.metrics import depth, indoor, layout
from panoomni.metrics.matches import Matches, MatchResults
from panoomni.plugin.samples import from_boxes_3d


def _means(results: Sequence[Mapping[str, float] | None]) -> dict[str, float]:
    measured = [errors for errors in results if errors is not None]
    return {key: fmean(errors[key] for errors in measured) for key in measured[0]} if measured else {}


@METRICS.register_module()
class PanoIndoorMetric(BaseMetric):
    """`panoomni.metrics.indoor.evaluate` at each 3D IoU in `iou_thr`. It has the keys of mmdet3d's `IndoorMetric`."""

    default_prefix = ""

    def __init__(
        self, iou_thr: float | Sequence[float] = (0.25, 0.5), collect_device: str = "cpu", prefix: str | None = None
    ) -> None:
        super().__init__(collect_device, prefix)
        self.iou_thrs = list(iou_thr) if isinstance(iou_thr, Sequence) else [iou_thr]
        self._frames: Sequence[Matches] = ()

    def process(self, data_batch: object, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Judge each sample's predictions."""
        for sample in data_samples:
            found, truth = sample["pred_instances_3d"], sample["gt_instances_3d"]
            boxes, true_boxes, ignored = (
                from_boxes_3d(part["bboxes_3d"]).cpu() for part in (found, truth, sample["ignored_instances"])
            )
            detections = Detections(boxes, found["scores_3d"].cpu().float(), found["labels_3d"].cpu())
            targets = Targets(true_boxes, truth["labels_3d"].cpu(), sample["unlabelled_regions"].cpu())
            self.results.append(indoor.match_frame(detections, targets, ignored, self.iou_thrs))

    def compute_metrics(self, results: Sequence[Matches]) -> dict[str, float]:
        """Score what `process` kept on every rank."""
        classes, self._frames = self.dataset_meta["classes"], results
        scores = indoor.evaluate(results, classes, self.iou_thrs)
        kind = "rendered panoramas" if self.dataset_meta.get("rendered") else "panoramas"
        print_log(f"On {len(results)} {kind}:\n{indoor.format_table(scores, classes, self.iou_thrs)}", "current")
        return scores

    def matches(self) -> MatchResults:
        """Those of the latest evaluation."""
        return MatchResults("iou", self.iou_thrs, self.dataset_meta["classes"], self._frames)


@METRICS.register_module()
class PanoDepthMetric(BaseMetric):
    """`depth/AbsRel`, `depth/RMSE` and `depth/delta1`, as means over the panoramas that have any true range."""

    default_prefix = "depth"

    def process(self, data_batch: object, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Measure each sample's errors."""
        for sample in data_samples:
            if "gt_depth_map" not in sample:
                raise PanoOmniError("PanoDepthMetric needs true depth. Put LoadERPMaps in the test pipeline.")
            predicted = sample.get("pred_depth_map")
            self.results.append(None if predicted is None else depth.depth_errors(predicted, sample["gt_depth_map"]))

    def compute_metrics(self, results: Sequence[Mapping[str, float] | None]) -> dict[str, float]:
        """The means, or nothing if no range was predicted or none is known."""
        return _means(results)


@METRICS.register_module()
class PanoLayoutMetric(BaseMetric):
    """`layout/IoU` of the floor's whole outline, and the errors of the room's and the camera's heights in metres.

    Each is a mean over the panoramas that have both a predicted and a true layout.
    """

    default_prefix = "layout"

    def process(self, data_batch: object, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Measure each sample's errors."""
        for sample in data_samples:
            pred, gt, errors = sample.get("pred_room_layout"), sample.get("room_layout"), None
            if pred and gt:
                errors = {"IoU": layout.outline_iou(pred, gt), "height_error_m": layout.height_error_m(pred, gt)}
                errors["camera_height_error_m"] = abs(pred.floor_z_m - gt.floor_z_m)
            self.results.append(errors)

    def compute_metrics(self, results: Sequence[Mapping[str, float] | None]) -> dict[str, float]:
        """The means, or nothing if no panorama has both layouts."""
        return _means(results)
