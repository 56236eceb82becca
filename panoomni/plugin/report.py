"""The hook that writes a report of each evaluation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet3d.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.logging import print_log

from panoomni.io.reports import REPORTED, Report, describe_weights, write_report
from panoomni.io.run_logs import numbers_among
from panoomni.models.model_file import SHIPPED


@HOOKS.register_module()
class ReportHook(Hook):
    """Writes the latest scores, with what they depend on, to `report_val.json` or `report_test.json`.

    `PanoRunner` adds it to every run.
    """

    _has_trained = False
    _weights: Mapping[str, Any] | None = None

    def before_train(self, runner: Any) -> None:
        self._has_trained = True

    @master_only
    def before_val(self, runner: Any) -> None:
        """Note the weights now, since their file may be replaced while they are scored."""
        if self._has_trained:
            stage = getattr(getattr(runner.model, "module", runner.model), "stage", None)
            self._weights = {"file": None, "sha256": None, "stage": stage, "epoch": runner.epoch, "step": runner.iter}
        elif name := getattr(runner, "weights_file", None) or runner._load_from:
            self._weights = describe_weights(str(name), SHIPPED.get(name, Path(name)), Path(runner.work_dir))

    def before_test(self, runner: Any) -> None:
        self.before_val(runner)

    def after_val_epoch(self, runner: Any, metrics: Mapping[str, float] | None = None) -> None:
        self._write(runner, "val", metrics)

    def after_test_epoch(self, runner: Any, metrics: Mapping[str, float] | None = None) -> None:
        self._write(runner, "test", metrics)

    @master_only
    def _write(self, runner: Any, loop: str, metrics: Mapping[str, float] | None) -> None:
        if not metrics:
            return
        dataset, model = getattr(runner, f"{loop}_dataloader").dataset, getattr(runner.model, "module", runner.model)
        metainfo = getattr(dataset, "metainfo", {})
        data = {"panoramas": len(dataset), **{key: metainfo.get(key) for key in REPORTED}}
        if not data["info_file"] and getattr(dataset, "ann_file", None):  # a stock dataset
            data["info_file"] = Path(dataset.ann_file).name
        evaluators = runner.test_evaluator.metrics if loop == "test" else []
        matchers = [one for one in evaluators if hasattr(one, "matches") and not getattr(one, "format_only", False)]
        path = Path(runner.work_dir, f"report_{loop}.json")
        matches = matchers[0].matches() if matchers else None
        subsets = matchers[0].subset_matches() if matchers and hasattr(matchers[0], "subset_matches") else {}
        boxes = matchers[0].scored_boxes() if matchers and hasattr(matchers[0], "scored_boxes") else None
        depth_source = getattr(model, "depth_source", None)
        write_report(path, Report(numbers_among(metrics), data, depth_source, matches, subsets, self._weights, boxes))
        print_log(f"The report is {path}", "current")
