"""`panoomni evaluate`: score a results file from any codebase."""

import argparse
import math
import sys
import warnings
from collections.abc import Iterable, Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from panoomni.errors import PanoOmniError
from panoomni.io.tables import printable
from panoomni.paths import CONFIGS, exclusive

if TYPE_CHECKING:
    from panoomni.apis.evaluation import Settings

_METRICS = {"PanoNuScenesMetric": "street", "PanoIndoorMetric": "indoor"}


def _rename(text: str) -> tuple[str, str]:
    old, sign, new = text.rpartition("=")
    if not sign or not old.strip():
        raise argparse.ArgumentTypeError(f"{text} is not NAME=CLASS")
    return old, new.strip()


def _metres(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"{text} is not a range in metres")
    return float(text)


def _iou(text: str) -> float:
    if not 0 < float(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not an IoU between 0 and 1")
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the evaluate command."""
    add = parser.add_argument
    add("results", type=Path, help="a nuScenes submission, our JSON, or a folder of detect's results")
    add("info_file", type=Path, help="the ground truth, as `panoomni convert` writes it")
    add("--work-dir", type=Path, metavar="DIR", help="for report_test.json (default: work_dirs/ and the results' name)")
    add = parser.add_argument_group("the metric (default: that of the dataset's config)").add_argument
    add("--config", type=Path, help="take the classes and the test evaluator from this config")
    add("--metric", choices=list(_METRICS.values()), help="AP by distance as in nuScenes, or by 3D IoU")
    add("--classes", nargs="+", metavar="NAME", help="score only these")
    add("--min-range", type=_metres, metavar="M", help="street: leave out what is nearer")
    add("--max-range", type=_metres, metavar="M", help="street: leave out what is this far or farther")
    add("--iou-thr", nargs="+", type=_iou, metavar="T", help="indoor: the thresholds")
    add = parser.add_argument_group("reading the results").add_argument
    add("--frame", choices=["global", "panorama"], help="default: the file's, or global if the info file has poses")
    add("--rename", nargs="+", action="extend", type=_rename, default=[], metavar="NAME=CLASS", help="NAME= drops it")
    add("--drop-unknown", action="store_true", help="leave out the classes that the info file does not have")
    add("--no-check", action="store_true", help="score boxes even if they seem to be in another frame")
    add = parser.add_mutually_exclusive_group().add_argument
    add("--subset", action="store_true", help="score only the frames that both files have")
    add("--missing-as-empty", action="store_true", help="nothing was found in the frames that are not listed")
    parser.set_defaults(run=_run)


def _dataset_config(dataset: str) -> Path:
    """The installed config of the dataset that an info file names, or the one that all of them inherit from."""
    known = {path.stem.replace("_", "-"): path for path in (CONFIGS / "_base_/datasets").glob("*.py")}
    return known.get(dataset) or known.get(dataset.removeprefix("rendered-")) or known["erp"]


def _read_config(path: Path) -> tuple[list[str], str, dict[str, Any]]:
    """A config's test classes if it names any, its kind of metric, and that metric's settings."""
    from mmengine.config import Config

    try:
        cfg = Config.fromfile(path, import_custom_modules=False).to_dict()
    except Exception as error:  # a config is a program
        raise PanoOmniError(
            f"The config {path} cannot be read ({error}). One in {CONFIGS / '_base_/datasets'} needs no mmdet3d."
        ) from error
    dataset, evaluators = cfg.get("test_dataloader") or {}, cfg.get("test_evaluator") or []
    while "dataset" in dataset:
        dataset = dataset["dataset"]
    for evaluator in evaluators if isinstance(evaluators, list) else [evaluators]:
        if evaluator.get("type") in _METRICS:
            return list((dataset.get("metainfo") or {}).get("classes") or ()), _METRICS[evaluator["type"]], evaluator
    raise PanoOmniError(f"The test_evaluator of {path} is not one of {', '.join(_METRICS)}. Give another config.")


def _settings(args: argparse.Namespace, metainfo: Mapping[str, Any]) -> "Settings":
    from panoomni.apis.evaluation import Settings
    from panoomni.metrics.nuscenes import Protocol

    classes, metric, evaluator = _read_config(args.config or _dataset_config(str(metainfo.get("dataset"))))
    categories = sorted(metainfo["categories"], key=metainfo["categories"].get)
    if not args.config:
        classes = [name for name in classes if name in categories]
    classes = list(dict.fromkeys(args.classes or classes or categories))
    if unknown := [name for name in classes if name not in categories]:
        raise PanoOmniError(f"{args.info_file} has no class {unknown[0]!r}. Choose from {', '.join(categories)}.")
    reading = {"frame": args.frame, "renames": dict(args.rename), "drop_unknown": args.drop_unknown}
    settings = Settings(
        classes, **reading, subset=args.subset, missing_as_empty=args.missing_as_empty, check=not args.no_check
    )
    ranges_m = {"min_range_m": args.min_range, "max_range_m": args.max_range}
    ranges_m = {key: value for key, value in ranges_m.items() if value is not None}
    if (args.metric or metric) == "indoor":
        if ranges_m:
            raise PanoOmniError("The indoor metric has no range limits. Leave them out, or add --metric street.")
        iou_thrs = args.iou_thr or evaluator.get("iou_thr", settings.iou_thrs)
        return replace(
            settings, iou_thrs=list(dict.fromkeys(iou_thrs)) if isinstance(iou_thrs, Iterable) else [iou_thrs]
        )
    if args.iou_thr:
        raise PanoOmniError("The street metric matches by distance. Leave --iou-thr out, or add --metric indoor.")
    given = {one.name: evaluator[one.name] for one in fields(Protocol) if one.name in evaluator}
    return replace(settings, protocol=Protocol(**given | ranges_m))


def _describe(settings: "Settings") -> str:
    if not settings.protocol:
        return "by 3D IoU"
    limits = {name: "{:g} to {:g} m".format(*settings.protocol.limits_m(name)) for name in settings.classes}
    if len(set(limits.values())) == 1:
        return f"from {limits[settings.classes[0]]}"
    return "with " + ", ".join(f"{name} from {text}" for name, text in limits.items())


def _default_work_dir(results: Path) -> Path:
    whole = results.resolve()
    # Every mmdet3d codebase writes pts_bbox/results_nusc.json, so that name tells nothing.
    common = ("results_nusc", "results", "pts_bbox", "img_bbox", "pred_instances_3d", "preds")
    names = (whole.name if whole.is_dir() else whole.stem, *reversed(whole.parent.parts[1:]))
    return Path("work_dirs", next((name for name in names if name not in common), "results"))


def _check_free(path: Path, scored: Mapping[str, Any]) -> None:
    """Refuse to replace the report of anything but these results."""
    from panoomni.io.reports import read_report

    if path.exists() and (earlier := read_report(path).weights or {}).get("file") != scored["file"]:
        raise PanoOmniError(
            f"{path} has the scores of {earlier.get('file') or 'another run'}. Choose another folder with --work-dir."
        )


def _run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    from panoomni.apis.evaluation import score_predictions
    from panoomni.data.infos import read_infos
    from panoomni.io.predictions import read_predictions
    from panoomni.io.reports import describe_weights, write_report
    from panoomni.metrics import indoor, nuscenes

    def progress(items: Iterable[Any], title: str = "reading") -> Iterable[Any]:
        return tqdm(items, title, unit="frame", leave=False, disable=None)

    infos = read_infos(args.info_file, "Give the results first, and then an info file from `panoomni convert`.")
    settings, work_dir = _settings(args, infos[0]), args.work_dir or _default_work_dir(args.results)
    how, path, results = _describe(settings), work_dir / "report_test.json", args.results.resolve()
    scored = describe_weights(str(results), results, work_dir) | {"kind": "results"}
    _check_free(path, scored)
    with warnings.catch_warnings():
        warnings.simplefilter("always", UserWarning)
        warnings.showwarning = lambda text, *_, **__: tqdm.write(printable(f"warning: {text}"), sys.stderr)
        report = score_predictions(read_predictions(args.results, progress), args.info_file, infos, settings, progress)
    with exclusive(work_dir):
        write_report(path, replace(report, weights=scored))
    scores = {key.removeprefix("pano/"): value for key, value in report.metrics.items()}
    if settings.protocol:
        table = nuscenes.format_table(scores, settings.classes)
    else:
        table = indoor.format_table(scores, settings.classes, settings.iou_thrs)
    kind = "rendered panoramas" if report.data["rendered"] else "panoramas"
    lines = [f"On {report.data['panoramas']} {kind} of {args.info_file.name}, {how}:", *table.split("\n")]
    print("\n".join(map(printable, [*lines, f"The report is {path}"])))
    return 0
