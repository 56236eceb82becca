"""The report of one evaluation. docs/formats.md describes it."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.metrics.verdicts import Verdicts
from panoomni.paths import atomic_write

FORMAT_VERSION = 1


@dataclass(frozen=True)
class Report:
    """Scores, what they were measured on, and perhaps the verdicts behind them: the main ones, and by mAP key."""

    metrics: Mapping[str, float]
    data: Mapping[str, Any]
    depth_source: str | None
    verdicts: Verdicts | None
    subsets: Mapping[str, Verdicts] = field(default_factory=dict)


def write_report(path: Path, report: Report) -> None:
    """Write `report` as JSON."""
    stored = {
        "format_version": FORMAT_VERSION,
        **vars(report),
        "verdicts": report.verdicts and report.verdicts.as_json(),
        "subsets": {key: verdicts.as_json() for key, verdicts in report.subsets.items()},
    }
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(stored, default=float) + "\n", encoding="utf-8")


def read_report(path: Path) -> Report:
    """The report at `path`."""
    try:
        stored = json.loads(path.read_bytes())
        if stored["format_version"] > FORMAT_VERSION:
            raise PanoOmniError(f"{path} has format version {stored['format_version']}. Upgrade panoomni.")
        verdicts = stored["verdicts"] and Verdicts.from_json(stored["verdicts"])
        subsets = {key: Verdicts.from_json(one) for key, one in dict(stored["subsets"]).items()}
        return Report(dict(stored["metrics"]), dict(stored["data"]), stored["depth_source"], verdicts, subsets)
    except FileNotFoundError as error:
        raise PanoOmniError(f"There is no {path}. Run tools/test.py with that work directory.") from error
    except (KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"{path} is not a whole report ({error!r}). Run tools/test.py again.") from error
