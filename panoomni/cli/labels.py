"""`panoomni labels`: to and from the tools that people label in."""

import argparse
import itertools
import os
import shlex
from dataclasses import replace
from pathlib import Path

from panoomni.cli.arguments import positive
from panoomni.errors import PanoOmniError
from panoomni.io.tables import printable

_TOOLS = ("sustechpoints", "labelcloud", "supervisely", "cvat")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the labels command."""
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    text = "turn a labelling tool's cuboids into the table that `convert custom` reads"
    one = actions.add_parser("import", help=text, description=f"{text[0].upper()}{text[1:]}.")
    add = one.add_argument
    add("source", type=Path, metavar="SOURCE", help="the tool's project as a folder or a zip, or one label file")
    add("--out", type=Path, default=Path("boxes.csv"), metavar="FILE", help="default: %(default)s")
    text = "the panoramas, named as the point clouds are (default: those that were exported, or those in the project)"
    add("--images", type=Path, metavar="DIR", help=text)
    add("--camera-frame", action="store_true", help="the clouds are in the level panorama frame, and not a LiDAR's")
    add("--exported", type=Path, metavar="PATH", help="what `labels export` wrote (default: looked for nearby)")
    add("--tool", choices=_TOOLS, help="default: told from the files")
    add("--angles", choices=["degrees", "radians"], help="for labelCloud (default: told from the files)")
    one.set_defaults(run=_import)

    text = "write boxes as a project for a labelling tool"
    one = actions.add_parser("export", help=text, description=f"{text[0].upper()}{text[1:]}.")
    add = one.add_argument
    add("source", type=Path, metavar="SOURCE", help="a table of boxes, the --out-dir of `detect`, or a map's folder")
    add("--tool", choices=_TOOLS, required=True)
    add("--out", type=Path, required=True, metavar="PATH", help="a new folder or .zip; for CVAT it is always a zip")
    add("--every", type=positive, default=1, metavar="N", help="keep one frame or photo in N")
    add("--images", type=Path, metavar="DIR", help="where a table's images are (default: beside it)")
    text = "latitudes of the bottom and top edges, for images whose rows give none"
    add("--lat-range", nargs=2, type=float, metavar=("MIN_DEG", "MAX_DEG"), help=text)
    add("--camera-height", type=float, metavar="M", help="for images whose rows give none")
    add("--points", type=Path, metavar="DIR", help="a LiDAR's scans, named by each image's stem or frame's number")
    add("--extrinsics", type=Path, metavar="FILE", help="the transform between that LiDAR and the camera")
    add("--extrinsics-direction", choices=["lidar-to-camera", "camera-to-lidar"], help="default: told from its keys")
    add("--camera-axes", choices=["optical", "panorama"], help="default: those in which the camera is upright")
    one.set_defaults(run=_export)


def _frames(count: int) -> str:
    return f"{count} frame{'s' * (count != 1)}"


def _command(*words: object) -> str:
    return printable(f"    panoomni {shlex.join(map(str, words))}")


def _argument(path: Path) -> str:
    """A path that no command takes for an option."""
    return os.path.join(os.curdir, path) if str(path).startswith("-") else str(path)


def _import(args: argparse.Namespace) -> int:
    from panoomni.io.box_table import write_box_table
    from panoomni.io.label_tools.importing import ImportOptions, import_labels

    out: Path = args.out
    if out.suffix.lower() != ".csv" or out.is_dir():
        raise PanoOmniError(f"--out is {out}. Give the name of a .csv file.")
    options = ImportOptions(args.images, args.tool, args.angles, args.exported, args.camera_frame)
    tool, images = import_labels(args.source, options, out.with_name(f"{out.stem}_images"))
    if out.exists():
        names = (out.with_name(f"{out.stem}.earlier-{number}.csv") for number in itertools.count(1))
        kept = next(name for name in names if not name.exists())
        kept.write_bytes(out.read_bytes())
        print(printable(f"The earlier {out} is kept as {kept}."))
    write_box_table(out, images)
    print(printable(f"Wrote the boxes of {_frames(len(images))} from {tool} to {out}."))
    words = ["convert", "custom", "--labels", _argument(out)]
    if any(one.in_lidar_frame for one in images):
        print("They are in the point cloud's frame, so give the transform between the LiDAR and the camera:")
        print(_command(*words, "--extrinsics", "FILE"))
        print("If the clouds are in the level panorama frame already, import them with --camera-frame instead.")
    else:
        print(f"Next:\n{_command(*words)}")
    return 0


def _export(args: argparse.Namespace) -> int:
    from panoomni.io.extrinsics import read_extrinsics
    from panoomni.io.label_tools.exporting import MADE, export_labels
    from panoomni.io.label_tools.sources import read_source
    from panoomni.io.label_tools.tools import TOOLS
    from panoomni.io.scans import with_point_clouds

    if args.points and not args.extrinsics:
        raise PanoOmniError("--points needs --extrinsics, the transform between the LiDAR and the camera.")
    extrinsics = args.extrinsics and read_extrinsics(args.extrinsics, args.extrinsics_direction, args.camera_axes)
    tool, out, labelled = TOOLS[args.tool], args.out, []
    if tool.needs_zip and out.suffix.lower() != ".zip":
        out = Path(f"{out if out.name else 'cvat'}.zip")
    for one, around in read_source(args.source, args.images)[:: args.every]:
        limits, height_m = one.capture.lat_range_deg or args.lat_range, one.capture.camera_height_m
        capture = replace(
            one.capture, lat_range_deg=limits and tuple(limits), camera_height_m=height_m or args.camera_height
        )
        labelled.append((replace(one, capture=capture), around))
    if not labelled:
        raise PanoOmniError(f"{args.source} lists no image. Give a table with rows, or run `panoomni detect` first.")
    if args.points:
        images, surroundings = zip(*labelled, strict=True)
        labelled = list(zip(with_point_clouds(images, args.points), surroundings, strict=True))
    kinds = export_labels(labelled, tool, out, extrinsics)
    print(printable(f"Wrote {_frames(len(labelled))} for {tool.title} to {out}. {tool.opening}"))
    for kind, count in kinds.items():
        print(f"For {_frames(count)}, it shows {kind}.")
    if MADE in kinds:
        print("Made points lie on each box and on flat ground, so judge a box by the images and by where it stands.")
    returned = "DOWNLOAD.zip" if args.tool in ("cvat", "supervisely") else _argument(out)
    print(f"When the labels are corrected:\n{_command('labels', 'import', returned)}")
    return 0
