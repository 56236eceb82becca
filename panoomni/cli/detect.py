"""`panoomni detect`."""

import argparse
import signal
import sys
import threading
import warnings
from collections import Counter
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from panoomni.cli.arguments import positive, score
from panoomni.errors import PanoOmniError
from panoomni.io.projections import LEFT_EYES, PROJECTIONS
from panoomni.io.rig_presets import RIG_PRESETS
from panoomni.io.tables import printable
from panoomni.paths import exclusive, file_digest

if TYPE_CHECKING:
    from panoomni.apis.batch import Batch

_FOLDERS = {"glb": "3D scenes", "ply": "Gaussians", "depth": "Range maps"}


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the detect command."""
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="360 photos and videos, or folders of them")
    add("--out-dir", type=Path, default=Path("outputs"), metavar="DIR", help="for preds/ and vis/ (default: outputs)")
    add("--export", nargs="+", choices=["csv", *_FOLDERS], default=[], help="also write; ply and depth are of rooms")
    add("--score-thr", type=score, metavar="T", help="the least score to report (default: 0.4 for the shipped models)")
    add("--every", type=positive, default=1, metavar="N", help="of a video, take one frame in N")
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
    add("--poses", type=Path, metavar="FILE", help="a CSV of image or frame, pitch_deg, roll_deg, camera_height_m")
    add("--mask", type=Path, metavar="FILE", help="an image that is black on the robot or tripod, and white elsewhere")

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
    add("--precision", choices=["float32", "bfloat16"], help="of the frozen networks (default: see docs/speed.md)")
    add("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: cuda if there is one)")
    parser.set_defaults(run=_run)


def _prepare(args: argparse.Namespace, held: ExitStack) -> tuple["Batch", list[tuple[Path, Path]]]:
    """Everything that can be refused before the model loads is refused first. `held` keeps the folder's lock."""
    from panoomni.apis.batch import Batch
    from panoomni.apis.inference import Detector, check_exports
    from panoomni.io.capture import Capture
    from panoomni.io.fisheye import refuse_raw_file
    from panoomni.io.inputs import MEDIA_SUFFIXES, is_video, list_inputs
    from panoomni.io.photos import read_mask
    from panoomni.io.poses import Poses
    from panoomni.models.bundle import MODEL_FILE
    from panoomni.models.model_file import SHIPPED

    camera = (args.lat_range, args.hfov, args.pitch, args.roll, args.camera_height)
    capture = Capture(*camera, args.mask and read_mask(args.mask), args.projection, args.stereo)
    capture = RIG_PRESETS[args.rig].under(capture) if args.rig else capture
    not_inputs = [args.out_dir / "vis", args.out_dir / "depth", *filter(None, [args.mask, args.depth])]
    inputs = list_inputs(args.paths, *not_inputs, suffixes=MEDIA_SUFFIXES)
    if len(inputs) == 1:
        refuse_raw_file(inputs[0][0])
    if args.depth and len(inputs) > 1:
        raise PanoOmniError(f"--depth belongs to one image, but {len(inputs)} were given. Run each on its own.")
    if args.depth and is_video(inputs[0][0]):
        raise PanoOmniError("--depth belongs to one image, not to a video. Leave it out.")
    if args.depth and args.depth_model:
        raise PanoOmniError("--depth and --depth-model both give the range. Use one of them.")
    poses, exports = args.poses and Poses(args.poses), [kind for kind in _FOLDERS if kind in args.export]
    if exports and all(is_video(path) for path, _ in inputs):
        raise PanoOmniError(f"A video has no {exports[0]} export. Use --export csv, or `panoomni view`.")
    held.enter_context(exclusive(args.out_dir, "preds", "vis", *_FOLDERS))
    changes = {"classes": args.classes, "detector_2d": args.detector, "depth_model": args.depth_model}
    detector = Detector(args.model, args.device, args.score_thr, args.precision, **changes)
    check_exports([*exports, *["depth"] * bool(args.depth)], detector.is_panogsdet)
    models = SHIPPED if args.model == "auto" else {"model": SHIPPED.get(args.model, Path(args.model))}
    files = {**models, "mask": args.mask, "depth": args.depth}
    digests = {key: file_digest(path / MODEL_FILE if path.is_dir() else path) for key, path in files.items() if path}
    settings = digests | changes | {"score_thr": args.score_thr, "precision": detector.precision}
    batch = Batch(detector, capture, args.out_dir, settings, exports, poses, args.depth, args.every, args.resume)
    return batch, inputs


def _process(batch: "Batch", path: Path, name: Path) -> str:
    """What to print of one input, once its outputs are written."""
    from panoomni.io.fisheye import refuse_raw_file
    from panoomni.io.inputs import is_video
    from panoomni.io.results import read_results

    refuse_raw_file(path)
    if is_video(path):
        records, kept = batch.video(path, name)
        names, table, noted = dict[int, str](), "", 0
        methods = Counter[str | None]()
        for record, objects in read_results(records):
            names |= {one["id"]: one["class"] for one in objects}
            table = table or "".join(f"\nFrame {record['frame']}: {printable(note)}" for note in objects.notes)
            noted += bool(objects.notes)
            methods[objects.method] += 1
        table += f"\nThe records of {noted - 1} more frames have such notes." * (noted > 1)
        table += "".join(f"\n{printable(one)} ran on {count} frames." for one, count in methods.items() if one)
    else:
        objects, kept = batch.photo(path, name)
        names = {one["id"]: one["class"] for one in objects}
        lines = filter(None, [objects.summary, *objects.notes])
        table = f"\n{objects}\n" if len(objects) else "".join(f"\n{printable(line)}" for line in lines)
    counts = ", ".join(f"{count} {kind}" for kind, count in Counter(names.values()).most_common()) or "nothing found"
    return printable(f"{path}: {counts}") + (" (kept from an earlier run)" if kept else table)


def _run(args: argparse.Namespace) -> int:
    from tqdm import tqdm

    with ExitStack() as held, warnings.catch_warnings():
        warnings.showwarning = lambda text, *_, **__: tqdm.write(printable(f"warning: {text}"), sys.stderr)
        if threading.current_thread() is threading.main_thread():  # `kill` then tidies up as Ctrl+C does
            held.callback(signal.signal, signal.SIGTERM, signal.signal(signal.SIGTERM, signal.default_int_handler))
        return _detect(args, *_prepare(args, held))


def _detect(args: argparse.Namespace, batch: "Batch", wanted: list[tuple[Path, Path]]) -> int:
    from tqdm import tqdm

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
            return printable(f"error: {error}" if path.name in str(error) else f"error: {path}: {error}"), True

    with closing(batch.each(attempt, inputs)) as outcomes:
        for text, failed in tqdm(
            outcomes, total=len(inputs), unit="file", leave=False, disable=len(inputs) == 1 or None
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
