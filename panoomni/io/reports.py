"""The report of one evaluation. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.metrics.matches import MatchResults
from panoomni.metrics.scored import ScoredBoxes
from panoomni.paths import atomic_write, file_digest

FORMAT_VERSION = 1
REPORTED = ("dataset", "info_file", "split", "rendered", "lighting", "min_pixels")


@dataclass(frozen=True)
class Report:
    """One evaluation.

    Attributes:
        metrics: The scores, by key.
        data: What they were measured on.
        depth_source: Where PanoGSDet's range came from, or None.
        matches: The match results behind the main mAP, if there are any. The file stores them as `verdicts`.
        subsets: The match results behind each other mAP, by its key.
        weights: The file that was scored and its hash, or None if the report does not say.
        boxes: The boxes behind `matches`, for the error analysis, or None if the report does not hold them.
    """

    metrics: Mapping[str, float]
    data: Mapping[str, Any]
    depth_source: str | None
    matches: MatchResults | None
    subsets: Mapping[str, MatchResults] = field(default_factory=dict)
    weights: Mapping[str, Any] | None = None
    boxes: ScoredBoxes | None = None


def describe_data(metainfo: Mapping[str, Any], info_file: Path) -> dict[str, Any]:
    """What a report says of an info file with this `metainfo`: a value for each of `REPORTED`."""
    known = {**metainfo, "info_file": info_file.name, "split": info_file.stem.rpartition("_infos_")[2]}
    return {key: known.get(key) for key in REPORTED}


def describe_weights(name: str, path: Path, folder: Path) -> dict[str, Any]:
    """`Report.weights` for a report in `folder` on the weights `name`, which are at `path` if they are a file."""
    if Path(name) == path and path.is_file():
        whole, folder = path.parent.resolve() / path.name, folder.resolve()
        name = (whole.relative_to(folder) if whole.is_relative_to(folder) else whole).as_posix()
    return {"file": name, "sha256": file_digest(path) if path.is_file() else None}


def check_current(report: Report, path: Path) -> None:
    """Refuse the report at `path` if the file that it scored now holds other weights."""
    if report.weights and report.weights.get("sha256"):
        file = path.parent / report.weights["file"]
        if file.is_file() and file_digest(file) != report.weights["sha256"]:
            command = "`panoomni evaluate`" if report.weights.get("kind") == "results" else "`panoomni test`"
            raise PanoOmniError(
                f"{path} has the scores of an earlier model: {file} has changed since. Run {command} again."
            )


def write_report(path: Path, report: Report) -> None:
    """Write `report` as JSON."""
    stored = {
        "format_version": FORMAT_VERSION,
        "metrics": report.metrics,
        "data": report.data,
        "depth_source": report.depth_source,
        "verdicts": report.matches and report.matches.as_json(),
        "subsets": {key: matches.as_json() for key, matches in report.subsets.items()},
        "weights": report.weights,
        "boxes": report.boxes and report.boxes.as_json(),
    }
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(stored, default=float, separators=(",", ":")) + "\n", encoding="utf-8")


def read_report(path: Path) -> Report:
    """The report at `path`."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise PanoOmniError(f"{path} has format version {stored['format_version']}. Upgrade panoomni.")
        matches = stored["verdicts"] and MatchResults.from_json(stored["verdicts"])
        subsets = {key: MatchResults.from_json(one) for key, one in dict(stored["subsets"]).items()}
        weights = stored.get("weights") and dict(stored["weights"])
        boxes = ScoredBoxes.from_json(stored["boxes"]) if stored.get("boxes") else None
        metrics, data = dict(stored["metrics"]), dict(stored["data"])
        return Report(metrics, data, stored["depth_source"], matches, subsets, weights, boxes)
    except FileNotFoundError as error:
        raise PanoOmniError(f"There is no {path}. Run `panoomni test` with that work directory.") from error
    except (IndexError, KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"{path} is not a whole report ({error!r}). Run `panoomni test` again.") from error
