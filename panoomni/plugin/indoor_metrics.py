"""The indoor metrics as mmengine evaluators."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

from mmdet3d.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from panoomni.errors import PanoOmniError
from panoomni.metrics import depth, indoor, layout
from panoomni.metrics.frames import Frame, make_frame
from panoomni.metrics.matches import Matches, MatchResults
from panoomni.metrics.scored import ScoredBoxes
from panoomni.plugin.metrics import unpack_sample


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
        self._matches: Sequence[Matches] = ()
        self._frames: Sequence[Frame] = ()

    def process(self, data_batch: object, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Judge each sample's predictions."""
        for sample in data_samples:
            found, targets, ignored, info = unpack_sample(sample)
            matches = indoor.match_frame(found, targets, ignored, self.iou_thrs)
            self.results.append((matches, make_frame(found, targets, ignored, info)))

    def compute_metrics(self, results: Sequence[tuple[Matches, Frame]]) -> dict[str, float]:
        """Score what `process` kept on every rank."""
        classes = self.dataset_meta["classes"]
        self._matches, self._frames = [one[0] for one in results], [one[1] for one in results]
        scores = indoor.evaluate(self._matches, classes, self.iou_thrs)
        kind = "rendered panoramas" if self.dataset_meta.get("rendered") else "panoramas"
        print_log(f"On {len(results)} {kind}:\n{indoor.format_table(scores, classes, self.iou_thrs)}", "current")
        return scores

    def matches(self) -> MatchResults:
        """Those of the latest evaluation."""
        return MatchResults("iou", self.iou_thrs, self.dataset_meta["classes"], self._matches)

    def scored_boxes(self) -> ScoredBoxes:
        """The boxes of the latest evaluation."""
        return ScoredBoxes(self.dataset_meta["classes"], self._frames, iou_thrs=self.iou_thrs)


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
