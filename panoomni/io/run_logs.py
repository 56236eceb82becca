"""Finding the latest scores in a work directory, also in one that holds only mmengine's logs."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.io.reports import Report, read_report

_STAMP = "[0-9]" * 8 + "_" + "[0-9]" * 6  # the folder of one run's logs
_NOT_SCORES = ("time", "data_time", "step", "epoch", "iter", "memory")


def numbers_among(metrics: Mapping[str, Any]) -> dict[str, float]:
    """The metrics that are single numbers. A stock evaluator may also give text or arrays."""
    numbers = {}
    for key, value in metrics.items():
        if not isinstance(value, str):
            with suppress(TypeError, ValueError, RuntimeError):
                numbers[key] = float(value)
    return numbers


def _last_scores(log: Path) -> dict[str, float]:
    """Those of the last evaluation in a log of JSON lines. A killed run may have left half a line."""
    for line in reversed(log.read_bytes().splitlines()):
        with suppress(ValueError):
            if isinstance(logged := json.loads(line), dict) and "loss" not in logged and "lr" not in logged:
                return {key: value for key, value in numbers_among(logged).items() if key not in _NOT_SCORES}
    return {}


def find_report(work_dir: Path) -> tuple[Path, Report]:
    """The scores of a run and their file: its test report, or else those of whatever it logged last.

    A report that is made from a log has only `metrics`.
    """
    if work_dir.is_file():
        return work_dir, read_report(work_dir)
    if not work_dir.is_dir():
        raise PanoOmniError(f"There is no folder {work_dir}. Give the work directory of a run.")
    if (path := work_dir / "report_test.json").exists():
        return path, read_report(path)
    # The latest alone, since a test from before the last training scored other weights.
    logs = [(log.parent, log) for log in work_dir.glob(f"{_STAMP}/{_STAMP}.json")]
    for pattern in (f"{_STAMP}/vis_data/scalars.json", f"*/{_STAMP}/vis_data/scalars.json"):
        logs += [(log.parents[1], log) for log in work_dir.glob(pattern)]
    # Subfolders are the stages of one run only if its config lies beside them.
    staged = any(work_dir.glob("*.py"))
    logs = [one for one in logs if staged or one[0].parent == work_dir]
    _, log = max(logs, key=lambda one: one[0].name, default=(None, None))
    if log is None or log.name == "scalars.json":
        reports = [*work_dir.glob("report_val.json"), *(work_dir.glob("*/report_val.json") if staged else ())]
        # An earlier stage's validation scored other weights than the last stage ended with.
        if reports := [one for one in reports if log is None or one.parent == log.parents[2]]:
            path = max(reports, key=lambda one: max(one.parent.glob(_STAMP), default=Path()).name)
            return path, read_report(path)
    if log and (scores := _last_scores(log)):
        return log, Report(scores, {}, None, None)
    raise PanoOmniError(f"{work_dir} holds no scores. Run `panoomni test` with that work directory.")
