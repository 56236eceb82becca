"""The metrics as mmengine evaluators."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from mmdet3d.registry import METRICS
from mmengine.evaluator import BaseMetric
from mmengine.logging import print_log
from numpy.typing import NDArray
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Detections, Targets
from panoomni.io.submission import Submitted, write_submission
from panoomni.metrics.diagnostics import diagnose
from panoomni.metrics.frames import Frame, FrameInfo, make_frame
from panoomni.metrics.matches import MatchResults
from panoomni.metrics.nuscenes import Protocol, format_table, proposal_recall, score_frames
from panoomni.metrics.scored import ScoredBoxes
from panoomni.models.omniact3d.matching import match
from panoomni.plugin.samples import from_boxes_3d


def unpack_sample(sample: Mapping[str, Any]) -> tuple[Detections, Targets, Tensor, FrameInfo]:
    """A tested sample's predictions, ground truth and ignored boxes, on the CPU, as `make_frame` takes them."""
    found, truth = sample["pred_instances_3d"], sample["gt_instances_3d"]
    boxes, true_boxes, ignored = (
        from_boxes_3d(part["bboxes_3d"]).cpu() for part in (found, truth, sample["ignored_instances"])
    )
    camera, image = sample.get("erp_camera"), sample.get("img_path")
    info = FrameInfo(
        sample.get("token", ""),
        sample.get("scene_group"),
        os.path.abspath(image) if isinstance(image, str) else None,
        (camera.lat_min_deg, camera.lat_max_deg) if camera else FrameInfo.lat_range_deg,
        tuple(map(float, sample.get("ego_origin_m", FrameInfo.ego_origin_m))),
        getattr(sample.get("stored_panorama"), "level_from_camera", None),
    )
    targets = Targets(true_boxes, truth["labels_3d"].cpu(), sample["unlabelled_regions"].cpu())
    return Detections(boxes, found["scores_3d"].cpu().float(), found["labels_3d"].cpu()), targets, ignored, info


def _proposed(sample: Mapping[str, Any]) -> NDArray[np.bool_] | None:
    """For each label, whether a 2D proposal matches it. None for a detector that gives no proposals."""
    if "proposals" not in sample:
        return None
    proposals, truth = sample["proposals"], sample["gt_instances_3d"]
    targets = Targets(from_boxes_3d(truth["bboxes_3d"]), truth["labels_3d"], sample["unlabelled_regions"])
    _, matched = match(proposals["regions"], proposals["scores"], proposals["labels"], targets)
    return np.isin(np.arange(len(targets.labels)), matched.cpu().numpy())


@METRICS.register_module()
class PanoNuScenesMetric(BaseMetric):
    """`panoomni.metrics.nuscenes.evaluate`, and each class's proposal recall, with keys under `pano/`.

    Args:
        jsonfile_prefix: A folder for the predictions, as `results_nusc.json` in nuScenes' submission layout.
        format_only: Write that file and score nothing, for a split with no labels.
        diagnostics: Add the scores of `panoomni.metrics.diagnostics`.
        **protocol: The fields of `Protocol`, such as `min_range_m`, `max_range_m` and `range_bands_m`.
    """

    default_prefix = "pano"

    def __init__(
        self,
        jsonfile_prefix: str | None = None,
        format_only: bool = False,
        collect_device: str = "cpu",
        prefix: str | None = None,
        diagnostics: bool = False,
        **protocol: Any,
    ) -> None:
        super().__init__(collect_device, prefix)
        if format_only and not jsonfile_prefix:
            raise PanoOmniError("With format_only, give the evaluator a jsonfile_prefix to write to.")
        self.jsonfile_prefix, self.format_only, self.protocol = jsonfile_prefix, format_only, Protocol(**protocol)
        self.diagnostics = diagnostics
        self._frames: Sequence[Frame] = ()
        self._matches: dict[str, MatchResults] = {}

    def process(self, data_batch: object, data_samples: Sequence[Mapping[str, Any]]) -> None:
        """Keep each sample's predictions and labels."""
        for sample in data_samples:
            found, targets, ignored, info = unpack_sample(sample)
            frame, boxes = make_frame(found, targets, ignored, info), found.boxes.double()
            submitted = Submitted(info.token, boxes.numpy(), frame.scores, frame.labels, sample.get("global_from_pano"))
            unrefined = sample.get("unrefined_boxes", boxes).cpu().numpy() - info.box_offset_m
            self.results.append(
                {"frame": frame, "submitted": submitted, "proposed": _proposed(sample), "unrefined": unrefined}
            )

    def compute_metrics(self, results: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """Score what `process` kept on every rank."""
        classes, frames = self.dataset_meta["classes"], [result["frame"] for result in results]
        self._frames = frames
        if self.jsonfile_prefix:
            path = Path(self.jsonfile_prefix, "results_nusc.json")
            write_submission(path, [result["submitted"] for result in results], classes)
            print_log(f"Predictions are in {path}", "current")
        if self.format_only:
            return {}
        scores, self._matches = score_frames(frames, classes, self.protocol)
        if all(result["proposed"] is not None for result in results):
            scores |= proposal_recall(frames, [result["proposed"] for result in results], classes, self.protocol)
        if self.diagnostics:
            more, matches = diagnose(frames, [one["unrefined"] for one in results], classes, self.protocol)
            scores |= more
            self._matches |= matches
        kind = "rendered panoramas" if self.dataset_meta.get("rendered") else "panoramas"
        print_log(f"On {len(frames)} {kind}:\n{format_table(scores, classes)}", "current")
        return scores

    def matches(self) -> MatchResults:
        """Those of the latest evaluation."""
        return self._matches["mAP"]

    def subset_matches(self) -> dict[str, MatchResults]:
        """Those behind its other mAPs, by their keys."""
        return {f"{self.prefix}/{key}": matches for key, matches in self._matches.items() if key != "mAP"}

    def scored_boxes(self) -> ScoredBoxes:
        """The boxes of the latest evaluation."""
        return ScoredBoxes(self.dataset_meta["classes"], self._frames, self.protocol)
