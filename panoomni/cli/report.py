"""`panoomni report`: work directories side by side."""

import argparse
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import TYPE_CHECKING, Any

from panoomni.errors import PanoOmniError
from panoomni.io.tables import as_csv, as_latex, as_markdown, printable
from panoomni.paths import atomic_write, exclusive

if TYPE_CHECKING:
    from panoomni.io.reports import Report
    from panoomni.metrics.frames import FrameInfo
    from panoomni.metrics.matches import MatchResults

_RESAMPLES = 1000
_COMPARED = ("data", "matches", "boxes")
# Ours, and those of mmdet3d's nuScenes, Lyft and KITTI metrics.
_HEADLINE = re.compile(
    r"mAP_[\d.]+|pano/(mAP|NDS|NDS3|mATE|mASE|mAOE|scene/.*/mAP)|depth/.*|.*_(NuScenes|Lyft)/(mAP|NDS)"
    r"|.*/Overall_3D_AP40_\w+"
)


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the report command."""
    add = parser.add_argument
    add("work_dirs", nargs="+", type=Path, metavar="DIR", help="tested runs, the baseline first; X_seed1 joins X's row")
    add("--metrics", nargs="+", metavar="KEY", help="the columns (default: the headline metrics)")
    text = "the one or two rows on the page of errors (default: the first and the last); with no name, there is no page"
    add("--errors", nargs="*", metavar="RUN", help=text)
    add("--out-dir", type=Path, default=Path("outputs/report"), metavar="DIR", help="default: outputs/report")
    parser.set_defaults(run=_run)


def _progress(items: Iterable[Any] | None, title: str, **more: Any) -> Any:
    from tqdm import tqdm

    return tqdm(items, printable(title), leave=False, disable=None, **more)


def _difference(first: "Report", second: "Report") -> str | None:
    """How the two differ in what they were scored on, as far as both say."""
    for key, value in first.data.items():
        if second.data.get(key, value) != value:
            return f"its {key} is {second.data[key]}, not {value}"
    if first.matches and second.matches:
        for key in ("rule", "thresholds", "classes"):
            if (own := getattr(second.matches, key)) != (value := getattr(first.matches, key)):
                return f"its {key} are {own}, not {value}" if key != "rule" else f"it matches by {own}, not {value}"
    if first.boxes and second.boxes:
        if first.boxes.protocol and second.boxes.protocol:
            for name in first.boxes.classes:
                if (own := second.boxes.protocol.limits_m(name)) != (value := first.boxes.protocol.limits_m(name)):
                    return "it scores {} from {:g} to {:g} m, not from {:g} to {:g} m".format(name, *own, *value)
        for one, other in zip(first.boxes.frames, second.boxes.frames, strict=False):
            if one.info.token != other.info.token:
                return f"it has the frame {other.info.token!r} in place of {one.info.token!r}"
    if first.matches and second.matches and first.matches.counts.tolist() != second.matches.counts.tolist():
        return "its frames have other numbers of objects, so the labels or the range limits differ"
    return None


def _with_nds(report: "Report") -> "Report":
    """A report from before `pano/NDS` has all that it is computed from."""
    from panoomni.metrics.nuscenes import detection_scores

    means = {key.removeprefix("pano/"): value for key, value in report.metrics.items()}
    if "NDS3" not in means or "NDS" in means or "mAP" not in means:
        return report
    items = list(report.metrics.items())
    items.insert(list(means).index("NDS3"), ("pano/NDS", detection_scores(means)["NDS"]))
    return replace(report, metrics=dict(items))


def _read_rows(work_dirs: Sequence[Path]) -> tuple[dict[str, list["Report"]], list[str]]:
    """The reports of each row, and a note on each run that has no test report."""
    from panoomni.io.reports import check_current
    from panoomni.io.run_logs import find_report

    folders = list(dict.fromkeys(folder.resolve() for folder in work_dirs))
    places = [one.parent if one.is_file() and one.name.startswith("report_test.") else one for one in folders]
    root = os.path.commonpath([place.parent for place in places])
    rows, notes, known = defaultdict(list), [], dict[Path, "Report"]()
    for folder, place in zip(_progress(folders, "reading", unit="run"), places, strict=True):
        path, report = find_report(folder)
        check_current(report, path)
        # Each is compared with the first report, and the first that has match results, and the first that has boxes.
        for other, reference in known.items():
            if cause := _difference(reference, report):
                raise PanoOmniError(f"{folder} was tested on other frames or by another metric than {other}: {cause}.")
        if any(getattr(report, key) and not any(getattr(one, key) for one in known.values()) for key in _COMPARED):
            known[folder] = report
        name = place.relative_to(root).as_posix()
        if not report.data:
            kind = "validation scores" if path.name == "scalars.json" else "scores"
            notes.append(f"{name} has only the {kind} in {path}. Nothing shows that they are of the same frames.")
        elif path.name == "report_val.json":
            notes.append(f"{name} has not been tested. Its scores are those of its last validation, in {path}.")
        rows[re.sub(r"[-_/]seed\d+$", "", name)].append(_with_nds(report))
    return rows, notes


def _paired(
    reports: Sequence["Report"], baselines: Sequence["Report"], keys: Sequence[str]
) -> dict[str | None, list["MatchResults"]]:
    """The match results that each interval needs: those of `reports`, then the baselines'. The main mAP's is None."""
    both, paired = [*reports, *baselines], dict[str | None, list["MatchResults"]]()
    if len(main := [one.matches for one in both if one.matches]) == len(both):
        paired[None] = main
    for key in keys:
        if all(key in one.subsets and key in one.metrics for one in both):
            paired[key] = [one.subsets[key] for one in both]
    return paired


def _intervals(
    rows: Mapping[str, Sequence["Report"]], keys: Sequence[str]
) -> dict[str, dict[str, tuple[float, float]]]:
    """For each row but the first, the interval of its gain in each mAP."""
    from panoomni.metrics.matches import paired_intervals

    (_, first), *others = rows.items()
    paired = {name: _paired(reports, first, keys) for name, reports in others}
    every = {id(one): one for row in paired.values() for group in row.values() for one in group}
    with _progress(None, "resampling", total=_RESAMPLES * len(every), unit="sample") as bar:
        for matches in every.values():
            matches.resampled_aps(_RESAMPLES, bar.update)
    intervals = defaultdict[str, dict[str, tuple[float, float]]](dict)
    for name, row in paired.items():
        for key, group in row.items():
            found = paired_intervals(group[: -len(first)], group[-len(first) :], _RESAMPLES)
            intervals[name] |= found if key is None else {key: next(iter(found.values()))}
    return intervals


def _tabulate(rows: Mapping[str, Sequence["Report"]], keys: Sequence[str]) -> tuple[list[list[str]], list[list[Any]]]:
    """The table as text, and as numbers."""
    first, every_interval = next(iter(rows.values())), _intervals(rows, keys)
    text = [["Run", "Seeds", *keys]]
    numbers: list[list[Any]] = [["run", "seeds", "metric", "mean", "std", "gain", "gain_low", "gain_high"]]
    for name, reports in rows.items():
        intervals = every_interval[name]
        text.append([name, str(len(reports))])
        for key in keys:
            values = [one.metrics[key] for one in reports if key in one.metrics]
            if len(values) < len(reports):
                text[-1].append("-")
                continue
            mean, spread = fmean(values), stdev(values) if len(values) > 1 else None
            cell = f"{mean:.3f}" + ("" if spread is None else f" ± {spread:.3f}")
            gain: list[Any] = [None] * 3
            if key in intervals:
                gain = [mean - fmean(one.metrics[key] for one in first), *intervals[key]]
                cell += " ({:+.3f}; {:+.3f} to {:+.3f})".format(*gain)
            text[-1].append(cell)
            numbers.append([name, len(reports), key, mean, spread, *gain])
    return text, numbers


def _scored(report: "Report") -> str:
    if not report.weights:
        return "weights that its report does not name, so test again if they may have changed"
    file, digest = report.weights.get("file"), report.weights.get("sha256")
    return (file or "the weights that its training ended with") + (f" (SHA-256 {digest[:12]})" if digest else "")


def _describe_data(reports: Iterable["Report"]) -> str:
    data = next((one.data for one in reports if one.data), None)
    if not data:
        return "On frames that the logs do not name"
    source = f" of {data['info_file']}" if data.get("info_file") else ""
    return f"On {data['panoramas']} {'rendered ' if data.get('rendered') else ''}panoramas{source}"


def _choose_analysed(rows: Mapping[str, Sequence["Report"]], asked: Sequence[str] | None) -> list[str]:
    able = [name for name, reports in rows.items() if reports[0].matches]
    if asked is None:
        return list(dict.fromkeys(able[:1] + able[-1:]))
    if len(asked) > 2 or not set(asked) <= set(able):
        raise PanoOmniError(f"--errors takes one or two of the tested rows: {', '.join(able) or 'there is none'}.")
    return list(dict.fromkeys(asked))


def _read_image(info: "FrameInfo") -> Any:
    from panoomni.data.stored_panorama import StoredPanorama
    from panoomni.geometry.camera import ERPCamera

    if not info.img_path:
        return None
    try:
        return StoredPanorama(info.img_path, None, ERPCamera(*info.lat_range_deg), None, info.level_from_camera).read()
    except (OSError, PanoOmniError):  # a report is often read on another machine than its dataset's
        return None


def _write_errors(reports: Mapping[str, "Report"], path: Path) -> None:
    from panoomni.metrics.breakdown import Breakdown, coarse_losses
    from panoomni.viz.error_page import Analysed, write_error_page

    runs = []
    for name, report in reports.items():
        if report.boxes:
            breakdown = Breakdown(report.boxes, partial(_progress, title=f"errors of {name}", unit="frame"))
            runs.append(Analysed(name, breakdown.losses(), breakdown))
        elif report.matches:
            runs.append(Analysed(name, coarse_losses(report.matches)))
    write_error_page(
        path, runs, f"{_describe_data(reports.values())}. Of several seeds, the first is shown.", _read_image
    )


def _run(args: argparse.Namespace) -> int:
    from panoomni.viz.curves import plot_precision_recall

    rows, notes = _read_rows(args.work_dirs)
    known = dict.fromkeys(key for reports in rows.values() for one in reports for key in one.metrics)
    keys = args.metrics or list(filter(_HEADLINE.fullmatch, known)) or list(known)
    if unknown := [key for key in keys if key not in known]:
        raise PanoOmniError(f"No report has the metric '{unknown[0]}'. Choose from {', '.join(known)}.")
    analysed = _choose_analysed(rows, args.errors)
    text, numbers = _tabulate(rows, keys)
    curves = {name: reports[0].matches for name, reports in rows.items() if reports[0].matches}
    with exclusive(args.out_dir):
        for suffix, content in ((".md", as_markdown(text)), (".tex", as_latex(text)), (".csv", as_csv(numbers))):
            with atomic_write(args.out_dir / f"table{suffix}") as file:
                file.write_bytes(content.encode("utf-8-sig" if suffix == ".csv" else "utf-8"))  # for Excel
        for column, threshold in enumerate(next(iter(curves.values())).thresholds if curves else ()):
            plot_precision_recall(curves, column, args.out_dir / f"precision_recall_{threshold:g}.png")
        if analysed:
            _write_errors({name: rows[name][0] for name in analysed}, args.out_dir / "errors.html")
    print(printable(_describe_data(one for reports in rows.values() for one in reports)) + ":\n")
    print(as_markdown(text))
    print("± is the standard deviation over seeds. Brackets hold the gain on the first row, and its 95% interval.")
    for name, reports in rows.items():
        if all(one.data for one in reports):
            print(printable(f"{name} scored {'; '.join(map(_scored, reports))}."))
    for note in notes:
        print(printable(note))
    print(f"Tables and plots are in {args.out_dir}")
    if analysed:
        print(printable(f"The errors of {' and '.join(analysed)} are in {args.out_dir / 'errors.html'}"))
    return 0
