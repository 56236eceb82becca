"""The metrics as mmengine evaluators."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from mmdet3d.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log

from panoomni.errors import PanoOmniError
from panoomni.geometry.regions import regions_contain
from panoomni.geometry.sphere import points_to_angles
from panoomni.io.submission import write_submission
from panoomni.metrics.nuscenes import Frame, Protocol, evaluate, format_table
from panoomni.plugin.samples import from_lidar_boxes


@METRICS.register_module()
class PanoNuScenesMetric(BaseMetric):
    """`panoomni.metrics.nuscenes.evaluate`, with its keys under `pano/`.

    Args:
        jsonfile_prefix: A folder for the predictions, as `results_nusc.json` in nuScenes' submission layout.
        format_only: Write that file and score nothing, for a split with no labels.
        **protocol: The fields of `Protocol`, such as `max_range_m` and `range_bands_m`.
    """

    default_prefix = "pano"

    def __init__(
        self,
        jsonfile_prefix: str | None = None,
        format_only: bool = False,
        collect_device: str = "cpu",
        prefix: str | None = None,
        **protocol: Any,
    ) -> None:
        super().__init__(collect_device, prefix)
        if format_only and not jsonfile_prefix:
            raise PanoOmniError("With format_only, give the evaluator a jsonfile_prefix to write to.")
        self.jsonfile_prefix, self.format_only, self.protocol = jsonfile_prefix, format_only, Protocol(**protocol)

    def process(self, data_batch: object, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Keep each sample's predictions and labels."""
        for sample in data_samples:
            found, truth = sample["pred_instances_3d"], sample["gt_instances_3d"]
            boxes, true_boxes, ignored_boxes = (
                from_lidar_boxes(part["bboxes_3d"]).cpu().double()
                for part in (found, truth, sample["ignored_instances"])
            )
            excused = regions_contain(sample["unlabelled_regions"].cpu(), *points_to_angles(boxes[:, :3])).any(-1)
            columns = (boxes, found["scores_3d"].double(), found["labels_3d"], true_boxes, truth["labels_3d"])
            frame = Frame(*(column.cpu().numpy() for column in (*columns, ignored_boxes, excused)))
            self.results.append({"token": sample["token"], "frame": frame})

    def compute_metrics(self, results: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Score what `process` kept on every rank."""
        classes, frames = self.dataset_meta["classes"], [result["frame"] for result in results]
        if self.jsonfile_prefix:
            path = Path(self.jsonfile_prefix, "results_nusc.json")
            write_submission(path, [result["token"] for result in results], frames, classes)
            print_log(f"Predictions are in {path}", "current")
        if self.format_only:
            return {}
        scores = evaluate(frames, classes, self.protocol)
        kind = "rendered panoramas" if self.dataset_meta.get("rendered") else "panoramas"
        print_log(f"On {len(frames)} {kind}:\n{format_table(scores, classes)}", "current")
        return scores
