"""`panoomni convert`, which is also tools/create_data.py."""

import argparse
import importlib
import os
from pathlib import Path

from panoomni.cli.arguments import positive
from panoomni.data.render.rigs import RIGS
from panoomni.errors import PanoOmniError
from panoomni.io.projections import LEFT_EYES, PROJECTIONS
from panoomni.io.rig_presets import RIG_PRESETS

# data/nuscenes is where mmdet3d keeps info files of the very same names.
_FOLDERS = {"nuscenes": "nuscenes_erp"}
_LAYOUTS = {
    "rooms": ("structured3d", "custom"),
    "streets": ("spheriverse", "panommocc", "custom"),
    "shapes": ("custom",),
}


def _add_lat_range(parser: argparse.ArgumentParser, default: str) -> None:
    text = f"latitudes of the images' bottom and top edges (default: {default})"
    parser.add_argument("--lat-range", nargs=2, type=float, metavar=("MIN_DEG", "MAX_DEG"), help=text)


def _add_mask(parser: argparse.ArgumentParser, images: str = "the camera's images") -> None:
    text = f"an image with the shape of {images} that is black on the vehicle, robot or tripod, and white elsewhere"
    parser.add_argument("--mask", type=Path, metavar="FILE", help=text)


def _add_lidar(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("labels in a LiDAR's frame").add_argument
    text = "a matrix, or a translation and a rotation, as JSON, YAML or text"
    add("--extrinsics", type=Path, metavar="FILE", help=text)
    text = "which way it takes a point (default: as its key says, such as lidar2cam)"
    add("--extrinsics-direction", choices=["lidar-to-camera", "camera-to-lidar"], help=text)
    text = "optical is x right, y down, z ahead; panorama is x ahead, y left, z up (default: the upright ones)"
    add("--camera-axes", choices=["optical", "panorama"], help=text)
    add("--points", type=Path, metavar="DIR", help="scans with the images' names, to draw on some of them")


def _add_rig_files(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--version", help="the folder of tables, such as v1.0-trainval (default: the only one)")
    text = "mmdet3d info files, each with train, val or test in its name (default: those in the root)"
    parser.add_argument("--ann-files", nargs="+", type=Path, default=(), metavar="PKL", help=text)


def _add_rendering(parser: argparse.ArgumentParser, scenes: str) -> None:
    add = parser.add_argument
    add(
        "--frames",
        nargs="+",
        type=int,
        metavar="N",
        help="scenes for train, val and perhaps test (default: 300 100; with --layout, 8 4)",
    )
    add("--layout", choices=_LAYOUTS[scenes], help="write that dataset's own files and convert them, as a stand-in")
    _add_scenery(parser)
    parser.set_defaults(scenes=scenes)


def _add_filming(parser: argparse.ArgumentParser, frames: str, fps: str) -> None:
    add = parser.add_argument
    add("--frames", type=positive, metavar="N", help=f"default: {frames}")
    add("--fps", type=float, help=f"frames a second (default: {fps})")
    text = "the standard deviations of the jitter and drift in poses.csv (default: none)"
    add("--pose-noise", nargs=2, type=float, default=(0, 0), metavar=("M", "DEG"), help=text)
    _add_scenery(parser)


def _add_scenery(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--meshes",
        metavar="DIR",
        help="a folder of meshes, or built-in (default: Debian's sweethome3d-furniture if it is there)",
    )
    add("--seed", type=int, default=0)
    add("--rig", choices=RIGS, help="a preset for the next three")
    _add_lat_range(parser, "the rig's")
    add("--size", nargs=2, type=int, metavar=("WIDTH", "HEIGHT"), help="in pixels")
    add("--camera-height", nargs="+", type=float, metavar="M", help="one height, or the least and the greatest")


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the convert command. A dataset's own flags are the arguments of its module's `convert`."""
    datasets = parser.add_subparsers(required=True, metavar="DATASET", dest="name")

    def dataset(name: str, summary: str, module: str | None = None) -> argparse.ArgumentParser:
        one = datasets.add_parser(name, help=summary, description=f"Convert {summary}.")
        if name == "custom":
            text = "the folder of images; it is only read (default: where the labels say that they are)"
            one.add_argument("--root-path", dest="root", type=Path, metavar="DIR", help=text)
        elif not name.startswith("rendered-"):
            one.add_argument(
                "--root-path", dest="root", type=Path, required=True, metavar="DIR", help="the dataset; it is only read"
            )
        one.add_argument(
            "--out-dir", type=Path, metavar="DIR", help="default: the folder in data/ where its config looks"
        )
        if module != "rendered_video":
            text = "the info files are TAG_infos_SPLIT.pkl (default: the dataset's name)"
            one.add_argument("--extra-tag", metavar="TAG", help=text)
        one.add_argument("--workers", type=positive, default=min(os.cpu_count() or 1, 4), help="default: %(default)s")
        one.set_defaults(run=_run, module=module or name, extra_tag=None)
        return one

    one = dataset("custom", "your own photos and videos, with a table of boxes or a map")
    text = "a table of boxes, detect's objects.csv, or a map or its table (default: boxes.csv or .json in the root)"
    one.add_argument("--labels", type=Path, metavar="FILE", help=text)
    one.add_argument("--every", type=positive, default=1, metavar="N", help="of a video, take one listed frame in N")
    text = "for images whose rows give none (default: train, and the last fifth val)"
    one.add_argument("--split", choices=["train", "val", "test"], help=text)
    one.add_argument("--rig", choices=RIG_PRESETS, help="a preset for the latitudes, projection and mask")
    one.add_argument("--camera-height", type=float, metavar="M", help="for images whose rows give none")
    one.add_argument(
        "--box-origin", choices=["middle", "bottom"], help="what z_m is (default: middle, which is checked)"
    )
    _add_lat_range(one, "their tags', or a whole 2:1 sphere")
    one.add_argument("--projection", choices=PROJECTIONS, help="default: their tags', or equirectangular")
    one.add_argument("--stereo", choices=LEFT_EYES, help="default: told from their tags or their halves")
    one.add_argument("--hfov", type=float, metavar="DEG", help="the width of images that do not go all the way round")
    _add_mask(one)
    _add_lidar(one)

    one = dataset("structured3d", "Structured3D's furnished panoramas")
    one.add_argument("--box-root", type=Path, metavar="DIR", help="the unpacked bbox archive, if it is apart")
    one.add_argument("--lighting", choices=["raw", "cold", "warm"], default="raw")
    one.add_argument(
        "--min-pixels", type=positive, default=50, metavar="N", help="the least that an object shows (default: 50)"
    )

    for name, title in (("spheriverse", "Spheriverse"), ("panommocc", "PanoMMOcc")):
        one = dataset(name, f"{title}, from mmdet3d info files or nuScenes-style tables", "panoramic_rig")
        one.add_argument(
            "--config", type=Path, help=f"a config with a `source` (default: configs/_base_/datasets/{name}.py)"
        )
        one.set_defaults(dataset=name)
        _add_rig_files(one)
        _add_mask(one)

    one = dataset("nuscenes", "nuScenes, with its six cameras stitched")
    one.add_argument("--box-order", choices=["lwh", "wlh"], help="in old info files (default: told from the sizes)")
    _add_rig_files(one)
    _add_mask(one, "the stitched panoramas")

    dataset("kitti", "KITTI, four frames to a panorama")
    one = dataset("jrdb", "JRDB's pedestrians")
    one.add_argument("--every", type=positive, default=1, metavar="N", help="keep one training frame in N")
    _add_mask(one)

    for scenes in _LAYOUTS:
        _add_rendering(dataset(f"rendered-{scenes}", f"rendered {scenes}", "rendered"), scenes)
    one = dataset("rendered-drive", "a rendered drive along a street, as a video with poses", "rendered_video")
    _add_filming(one, "50", "5")
    one.set_defaults(scene="street")
    one = dataset("rendered-walk", "a rendered walk, as a video with poses", "rendered_video")
    text = "a furnished flat, or the plain shapes of rendered-shapes (default: flat)"
    one.add_argument("--scene", choices=["flat", "shapes"], default="flat", help=text)
    _add_filming(one, "90 in a flat, 60 among shapes", "2")


def _run(args: argparse.Namespace) -> int:
    from panoomni.data.converters.driver import Target

    options = dict(vars(args))
    name, out_dir, tag, workers, module, _ = map(
        options.pop, ("name", "out_dir", "extra_tag", "workers", "module", "run")
    )
    name = options.get("layout") or name
    if module == "rendered":
        options["frames"] = options["frames"] or ((8, 4) if options["layout"] else (300, 100))
    elif options.get("root") and not args.root.is_dir():
        raise PanoOmniError(
            f"The folder {args.root} does not exist. Check --root-path; data/README.md shows the trees."
        )
    try:
        converter = importlib.import_module(f"panoomni.data.converters.{module}")
    except ModuleNotFoundError as error:
        raise PanoOmniError(
            f"This needs {error.name}. Run `panoomni setup`, or `pip install embreex trimesh`."
        ) from error
    target = Target(out_dir or Path("data", _FOLDERS.get(name, name)), tag or name, workers)
    with target.locked():
        converter.convert(target, **options)
    return 0
