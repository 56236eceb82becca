"""`panoomni detect`."""

import argparse
import itertools
import signal
import sys
import threading
import warnings
from collections import Counter
from collections.abc import Iterable
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from panoomni.cli import live
from panoomni.cli.allocator import returning_gaps
from panoomni.cli.arguments import positive, score
from panoomni.errors import PanoOmniError
from panoomni.io.live_address import is_live
from panoomni.io.projections import LEFT_EYES, PROJECTIONS
from panoomni.io.rig_presets import RIG_PRESETS
from panoomni.io.tables import printable
from panoomni.paths import exclusive, file_digest

if TYPE_CHECKING:
    from panoomni.apis.batch import Batch
    from panoomni.apis.inference import Detector
    from panoomni.apis.sequences import Outcome
    from panoomni.io.capture import Capture

_KEPT = " (kept from an earlier run)"
_NO_MAP = "There is no map, since too few still objects showed the camera's path. --poses gives it."
_FOLDERS = {"glb": "3D scenes", "ply": "Gaussians", "depth": "Range maps"}


def _input(text: str) -> Path | str:
    return text if is_live(text) else Path(text)  # a Path would make one slash of an address's two


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the detect command."""
    add = parser.add_argument
    add("paths", nargs="+", type=_input, metavar="PATH", help="360 photos, videos and folders, or a live source")
    add("--out-dir", type=Path, default=Path("outputs"), metavar="DIR", help="for preds/ and vis/ (default: outputs)")
    add("--export", nargs="+", choices=["csv", *_FOLDERS], default=[], help="also write; ply and depth are of rooms")
    add("--score-thr", type=score, metavar="T", help="the least score to report (default: 0.4 for the shipped models)")
    add("--every", type=positive, default=1, metavar="N", help="of a video, take one frame in N")
    add("--search-all", action="store_true", help="search each frame, and not five a second with tracks between")
    add("--resume", action="store_true", help="keep what an earlier run made from the same files and settings")

    add = parser.add_argument_group("the camera (these outrank a photo's own metadata)").add_argument
    add(
        "--lat-range", nargs=2, type=float, metavar=("MIN_DEG", "MAX_DEG"), help="latitudes of the bottom and top edges"
    )
    add("--rig", choices=RIG_PRESETS, help="a preset for the latitudes, projection and mask; see docs/labels.md")
    add("--hfov", type=float, metavar="DEG", help="the width of an image that does not go all the way round")
    add("--projection", choices=PROJECTIONS, help="eac is YouTube's equi-angular cube map (default: equirectangular)")
    add("--stereo", choices=list(LEFT_EYES), help="how two eyes are packed; the left is used (default: recognised)")
    add("--pitch", type=float, metavar="DEG", help="how far the image's centre looks up (default: estimated)")
    add("--roll", type=float, metavar="DEG", help="how far the camera's right side is down")
    add("--camera-height", type=float, metavar="M", help="metres above the ground (default: estimated)")
    add("--mask", type=Path, metavar="FILE", help="an image that is black on the robot or tripod, and white elsewhere")

    add = parser.add_argument_group("the camera's path, for a map (see docs/poses.md)").add_argument
    add(
        "--poses", type=Path, metavar="FILE", help="a TUM trajectory, or a table of x_m, y_m, heading_deg, tilt, height"
    )
    add("--pose-scale", type=float, default=1.0, metavar="M", help="metres in one unit of the positions (default: 1)")
    add("--pose-start", type=float, metavar="S", help="the trajectory's time at the first frame")
    add("--trust-poses", action="store_true", help="use the poses even if the images seem to tell against them")

    add = parser.add_argument_group("the model").add_argument
    add("--model", default="auto", help="auto (default: by the scene), omniact3d, panogsdet, a model file or a bundle")
    add(
        "--classes",
        action="append",
        metavar="NAMES",
        help='what to find, such as "car, pallet, forklift=2.5x1.2x2.1"; a size (l x w x h, metres) is optional',
    )
    add("--detector", metavar="NAME", help="OmniAct3D: another Hugging Face 2D detector, by hub name or folder")
    add("--depth-model", metavar="NAME", help="PanoGSDet: a Hugging Face metric depth model, by hub name or folder")
    add("--depth", type=Path, metavar="FILE", help="PanoGSDet: the image's range map, in metres or millimetres")
    add("--precision", choices=["float32", "bfloat16", "int8"], help="of the frozen networks; see docs/speed.md")
    add("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: cuda if there is one)")
    parser.set_defaults(run=_run)


def _capture(args: argparse.Namespace) -> "Capture":
    from panoomni.io.capture import Capture
    from panoomni.io.photos import read_mask

    camera = (args.lat_range, args.hfov, args.pitch, args.roll, args.camera_height)
    capture = Capture(*camera, args.mask and read_mask(args.mask), args.projection, args.stereo)
    return RIG_PRESETS[args.rig].under(capture) if args.rig else capture


def _changes(args: argparse.Namespace) -> dict[str, object]:
    return {"classes": args.classes, "detector_2d": args.detector, "depth_model": args.depth_model}


def _detector(args: argparse.Namespace) -> "Detector":
    from panoomni.apis.inference import Detector

    return Detector(args.model, args.device, args.score_thr, args.precision, **_changes(args))


def _prepare(args: argparse.Namespace, held: ExitStack) -> tuple["Batch", list[tuple[Path, Path]]]:
    """Everything that can be refused before the model loads is refused first. `held` keeps the folder's lock."""
    from panoomni.apis.batch import Batch
    from panoomni.apis.inference import check_exports
    from panoomni.io.fisheye import refuse_raw_file
    from panoomni.io.inputs import MEDIA_SUFFIXES, is_video, list_inputs
    from panoomni.io.poses import Poses
    from panoomni.models.bundle import MODEL_FILE
    from panoomni.models.model_file import SHIPPED

    capture = _capture(args)
    not_inputs = [*(args.out_dir / one for one in ("vis", "depth", "maps")), *filter(None, [args.mask, args.depth])]
    inputs = list_inputs(args.paths, *not_inputs, suffixes=MEDIA_SUFFIXES)
    if len(inputs) == 1:
        refuse_raw_file(inputs[0][0])
    if args.depth and len(inputs) > 1:
        raise PanoOmniError(f"--depth belongs to one image, but {len(inputs)} were given. Run each on its own.")
    if args.depth and is_video(inputs[0][0]):
        raise PanoOmniError("--depth belongs to one image, not to a video. Leave it out.")
    if args.depth and args.depth_model:
        raise PanoOmniError("--depth and --depth-model both give the range. Use one of them.")
    if not args.poses and (args.pose_scale != 1 or args.pose_start is not None or args.trust_poses):
        raise PanoOmniError("--pose-scale, --pose-start and --trust-poses need --poses.")
    poses = args.poses and Poses(args.poses, args.pose_scale, args.pose_start)
    exports = [kind for kind in _FOLDERS if kind in args.export]
    if poses:
        poses.check_photos([path for path, _ in inputs if not is_video(path)])
        if args.depth and poses.has_positions:
            raise PanoOmniError("--depth belongs to one image, not to a tour. Leave it out, or the positions.")
    if exports and all(is_video(path) for path, _ in inputs):
        raise PanoOmniError(f"A video has no {exports[0]} export. Use --export csv, or `panoomni view`.")
    held.enter_context(exclusive(args.out_dir, "preds", "vis", "maps", *_FOLDERS))
    detector = _detector(args)
    check_exports([*exports, *["depth"] * bool(args.depth)], detector.is_panogsdet)
    models = SHIPPED if args.model == "auto" else {"model": SHIPPED.get(args.model, Path(args.model))}
    files = {**models, "mask": args.mask, "depth": args.depth}
    digests = {key: file_digest(path / MODEL_FILE if path.is_dir() else path) for key, path in files.items() if path}
    settings = digests | _changes(args) | {"score_thr": args.score_thr, "precision": detector.precision}
    rest = (args.depth, args.every, args.resume, args.trust_poses, args.search_all)
    return Batch(detector, capture, args.out_dir, settings, exports, poses, *rest), inputs


def _headline(path: Path | str, names: Iterable[str]) -> str:
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(names).most_common())
    return printable(f"{path}: {counts or 'nothing found'}")


def _describe_sequence(title: Path | str, outcome: "Outcome") -> str:
    from panoomni.io.results import read_results

    names, lines, noted, methods = dict[int, str](), list[str](), 0, Counter[str | None]()
    for record, objects in itertools.chain.from_iterable(map(read_results, outcome.records)):
        names |= {one["id"]: one["class"] for one in objects}
        where = f"Frame {record['frame']}" if "frame" in record else Path(record["source"]).name
        lines = lines or [f"{where}: {note}" for note in objects.notes]
        noted += bool(objects.notes)
        methods[objects.method] += objects.is_searched
    if outcome.is_kept:
        return _headline(title, names.values()) + _KEPT
    lines += [f"The records of {noted - 1} more frames have such notes."] * (noted > 1)
    lines += [f"{one} ran on {count} frames." for one, count in methods.items() if one]
    lines.append(f"The map is in {outcome.map_folder}" if outcome.map_folder else _NO_MAP)
    return "\n".join([_headline(title, names.values()), *map(printable, lines)])


def _process(batch: "Batch", path: Path, name: Path) -> str:
    """What to print of one input, once its outputs are written."""
    from panoomni.io.fisheye import refuse_raw_file
    from panoomni.io.inputs import is_video

    refuse_raw_file(path)
    if is_video(path):
        from panoomni.apis.sequences import run_video

        return _describe_sequence(path, run_video(batch, path, name))
    objects, kept = batch.photo(path, name)
    lines = filter(None, [objects.summary, *objects.notes])
    table = f"\n{objects}\n" if len(objects) else "".join(f"\n{printable(line)}" for line in lines)
    return _headline(path, (one["class"] for one in objects)) + (_KEPT if kept else table)


def _failure(path: Path, error: Exception) -> str:
    return printable(f"error: {error}" if path.name in str(error) else f"error: {path}: {error}")


def _tour(batch: "Batch", photos: list[tuple[Path, Path]]) -> int:
    """Process photos whose poses have positions. Returns the number that failed."""
    from panoomni.apis.sequences import run_tour

    outcome, failures = run_tour(batch, photos)
    for path, error in failures.items():
        print(_failure(path, error), file=sys.stderr)
    if outcome is not None:
        print(_describe_sequence(f"The tour of {len(outcome.records)} photos", outcome))
    return len(failures)


def _run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    with ExitStack() as held, warnings.catch_warnings(), returning_gaps():
        warnings.showwarning = lambda text, *_, **__: tqdm.write(printable(f"warning: {text}"), sys.stderr)
        if threading.current_thread() is threading.main_thread():  # `kill` then tidies up as Ctrl+C does
            held.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        if any(isinstance(one, str) for one in args.paths):
            return live.run(args, _capture, _detector)
        return _detect(args, *_prepare(args, held))


def _detect(args: argparse.Namespace, batch: "Batch", wanted: list[tuple[Path, Path]]) -> int:
    from tqdm import tqdm

    from panoomni.io.inputs import is_video
    from panoomni.io.object_table import write_object_table
    from panoomni.io.output_names import claim_names

    inputs, failures = claim_names(args.out_dir, wanted, batch.would_repeat), 0
    for (path, usual), (_, name) in zip(wanted, inputs, strict=True):
        if name != usual:
            print(printable(f"{args.out_dir} holds another source's result as {usual}, so {path} is saved as {name}."))

    def attempt(path: Path, name: Path) -> tuple[str, bool]:
        try:
            return _process(batch, path, name), False
        except (PanoOmniError, OSError) as error:
            return _failure(path, error), True

    singles = inputs
    if batch.poses and batch.poses.has_positions:
        singles = [(path, name) for path, name in inputs if is_video(path)]
        if len(singles) < len(inputs):
            failures += _tour(batch, [(path, name) for path, name in inputs if not is_video(path)])
    # A video's own frames go two at once.
    has_video = any(is_video(path) for path, _ in singles)
    with closing((attempt(*one) for one in singles) if has_video else batch.each(attempt, singles)) as outcomes:
        for text, failed in tqdm(
            outcomes, total=len(singles), unit="file", leave=False, disable=len(singles) <= 1 or None
        ):
            tqdm.write(text, sys.stderr if failed else sys.stdout)
            failures += failed
    if failures < len(inputs):
        print(f"Boxes are in {args.out_dir / 'preds'} and images in {args.out_dir / 'vis'}")
        for kind in batch.exports:
            print(f"{_FOLDERS[kind]} are in {args.out_dir / kind}")
        if "csv" in args.export:
            print(f"The table of objects is {write_object_table(args.out_dir)}")
        if failures:
            print(f"{failures} of {len(inputs)} files failed.")
    return 1 if failures else 0
