"""The hook that writes a report of each evaluation."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mmdet3d.registry import HOOKS
from mmengine.dist import master_only
from mmengine.hooks import Hook
from mmengine.logging import print_log

from panoomni.io.reports import Report, write_report
from panoomni.plugin.datasets import REPORTED


@HOOKS.register_module()
class ReportHook(Hook):
    """Writes the latest scores, with what they depend on, to `report_val.json` or `report_test.json`."""

    def after_val_epoch(self, runner: Any, metrics: Mapping[str, float] | None = None) -> None:
        self._write(runner, "val", metrics)

    def after_test_epoch(self, runner: Any, metrics: Mapping[str, float] | None = None) -> None:
        self._write(runner, "test", metrics)

    @master_only
    def _write(self, runner: Any, loop: str, metrics: Mapping[str, float] | None) -> None:
        if not metrics:
            return
        dataset, model = getattr(runner, f"{loop}_dataloader").dataset, getattr(runner.model, "module", runner.model)
        data = {"panoramas": len(dataset), **{key: dataset.metainfo.get(key) for key in REPORTED}}
        judges = [one for one in runner.test_evaluator.metrics if hasattr(one, "verdicts")] if loop == "test" else []
        path = Path(runner.work_dir, f"report_{loop}.json")
        verdicts = judges[0].verdicts() if judges else None
        subsets = judges[0].subset_verdicts() if judges and hasattr(judges[0], "subset_verdicts") else {}
        write_report(path, Report(dict(metrics), data, getattr(model, "depth_source", None), verdicts, subsets))
        print_log(f"The report is {path}", "current")
