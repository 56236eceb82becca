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
    add("--model", default="omniact3d", help="omniact3d (the default), or a .safetensors file that training wrote")
    add("--out-dir", type=Path, default=Path("outputs"), metavar="DIR", help="for preds/ and vis/ (default: outputs)")
    add("--score-thr", type=_score, default=0.5, metavar="T", help="the least score to report (default: %(default)s)")
    add(
        "--lat-range",
        nargs=2,
        type=float,
        metavar=("MIN_DEG", "MAX_DEG"),
        help="latitudes of the bottom and top edges; needed unless the picture is a whole 2:1 sphere",
    )
    add("--camera-height", type=float, metavar="M", help="metres above the ground (default: estimated from objects)")
    add("--device", metavar="D", help="cpu, cuda, cuda:1, ... (default: cuda if there is one)")
    parser.set_defaults(run=_run)


def _run(args: argparse.Namespace) -> int:
    from panoomni.geometry.camera import ERPCamera
    from panoomni.inference import detect_file, load_network
    from panoomni.io.inputs import list_inputs

    lat_min_deg, lat_max_deg = args.lat_range or (-90.0, 90.0)
    camera = ERPCamera(lat_min_deg, lat_max_deg, args.camera_height)
    inputs = list_inputs(args.paths, args.out_dir / "vis")
    args.out_dir.mkdir(parents=True, exist_ok=True)
    network = load_network(args.model, args.device)
    network.score_thr = args.score_thr
    failures = 0
    for path, name in inputs:
        try:
            found = detect_file(network, path, camera, args.out_dir, name, limits_given=args.lat_range is not None)
        except PanoOmniError as error:
            failures += 1
            print(f"error: {error}", file=sys.stderr)
            continue
        counts = Counter(network.classes[label] for label in found.labels.tolist())
        print(f"{path}: {', '.join(f'{count} {kind}' for kind, count in counts.most_common()) or 'nothing found'}")
    if failures < len(inputs):
        print(f"Boxes are in {args.out_dir / 'preds'} and pictures in {args.out_dir / 'vis'}")
    return 1 if failures else 0
