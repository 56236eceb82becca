"""`panoomni detect`."""

import argparse
import sys
from collections import Counter
from pathlib import Path

from panoomni.errors import PanoOmniError


def _score(text: str) -> float:
    if not 0 <= float(text) <= 1:
        raise argparse.ArgumentTypeError(f"{text} is not a score from 0 to 1")
    return float(text)


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the detect command."""
    add = parser.add_argument
    add("paths", nargs="+", type=Path, metavar="PATH", help="level, full-circle panoramas, or folders of them")
    add("--model", default="omniact3d", help="omniact3d (the default), panogsdet (for rooms), or a .safetensors file")
    add(
        "--classes",
        action="append",
        metavar="NAMES",
        help='what to find, such as "car, pallet, forklift=2.5x1.2x2.1"; a size (l x w x h, metres) is optional',
    )
    add("--detector", metavar="NAME", help="OmniAct3D: another Hugging Face 2D detector, by hub name or folder")
    add("--depth-model", metavar="NAME", help="PanoGSDet: a Hugging Face metric depth model, by hub name or folder")
    add("--out-dir", type=Path, default=Path("outputs"), metavar="DIR", help="for preds/ and vis/ (default: outputs)")
    add("--score-thr", type=_score, metavar="T", help="the least score to report (default: 0.5; PanoGSDet: 0.3)")
    add(
        "--lat-range",
        nargs=2,
        type=float,
        metavar=("MIN_DEG", "MAX_DEG"),
        help="latitudes of the bottom and top edges; needed unless the picture is a whole 2:1 sphere",
    )
    add("--camera-height", type=float, metavar="M", help="metres above the ground (default: estimated from objects)")
    add("--depth", type=Path, metavar="FILE", help="PanoGSDet: the picture's range map, in metres or millimetres")
    add("--export", nargs="+", choices=["depth", "ply"], default=[], help="PanoGSDet: its range map, its Gaussians")
    add("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: cuda if there is one)")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from panoomni.geometry.camera import ERPCamera
    from panoomni.inference import detect_file, load_network
    from panoomni.io.inputs import list_inputs

    lat_min_deg, lat_max_deg = args.lat_range or (-90.0, 90.0)
    camera = ERPCamera(lat_min_deg, lat_max_deg, args.camera_height)
    inputs = list_inputs(args.paths, args.out_dir / "vis", args.out_dir / "depth")
    if args.depth and len(inputs) > 1:
        raise PanoOmniError(f"--depth belongs to one picture, but {len(inputs)} were given. Run each on its own.")
    if args.depth and args.depth_model:
        raise PanoOmniError("--depth and --depth-model both give the range. Use one of them.")
    args.out_dir.mkdir(parents=True, exist_ok=True)
    changes = {"classes": args.classes, "detector_2d": args.detector, "depth_model": args.depth_model}
    network = load_network(args.model, args.device, **changes)
    if (args.depth or args.export) and network.method != "PanoGSDet":
        raise PanoOmniError(f"{network.method} has no use for --depth or --export. Add --model panogsdet.")
    network.score_thr = network.confident_score if args.score_thr is None else args.score_thr
    options = {"limits_given": args.lat_range is not None, "depth": args.depth, "exports": args.export}
    failures = 0
    for path, name in inputs:
        try:
            found = detect_file(network, path, camera, args.out_dir, name, **options)
        except PanoOmniError as error:
            failures += 1
            print(f"error: {error}", file=sys.stderr)
            continue
        counts = Counter(network.classes[label] for label in found.labels.tolist())
        print(f"{path}: {', '.join(f'{count} {kind}' for kind, count in counts.most_common()) or 'nothing found'}")
    if failures < len(inputs):
        print(f"Boxes are in {args.out_dir / 'preds'} and pictures in {args.out_dir / 'vis'}")
        for kind in dict.fromkeys(args.export):
            print(f"{'Range maps' if kind == 'depth' else 'Gaussians'} are in {args.out_dir / kind}")
    return 1 if failures else 0
