#!/usr/bin/env python
"""Score a detector on street panoramas that are made from KITTI's object frames, four frames to a panorama.

Cars and pedestrians within 40 m are scored by nuScenes' AP. A prediction is not a false positive if it lies on an
object that is not scored, or at the longitude of a DontCare region. The errors are plain means over all matches within
2 m. `panoomni test` gives confident matches more weight, as nuScenes does, so its errors are not comparable with these.
"""

import argparse
import math
import sys
import tempfile
from pathlib import Path

import numpy as np
import torch
from tqdm import tqdm

from panoomni import Detector
from panoomni.cli.main import run_command
from panoomni.data.converters import kitti
from panoomni.data.converters.driver import run_jobs
from panoomni.data.infos import CAMERA_KEY, Record
from panoomni.errors import PanoOmniError
from panoomni.geometry.regions import regions_contain
from panoomni.geometry.sphere import points_to_angles
from panoomni.io.results import Objects
from panoomni.io.rows import read_names
from panoomni.io.tables import as_text
from panoomni.metrics.matches import IGNORED, TRUE_POSITIVE
from panoomni.metrics.nuscenes import DISTANCES_M, ERROR_DISTANCE_M, Frame, Protocol, evaluate, match_class

CLASSES = kitti.CLASSES[:2]
MAX_RANGE_M, SCORE_THR = 40.0, 0.002
HEADING = ["class", "objects", "AP", "translation error (m)", "size error", "heading error (rad)"]


def build_panoramas(root: Path, ids: list[str], folder: Path) -> list[Record]:
    """Write the panoramas into `folder`, and return their records. No frame may be missing."""
    records = []
    for outcome in run_jobs(kitti.panorama_jobs(root / "training", ids), folder, 1, "Warping"):
        if outcome.skipped or outcome.record is None:
            raise PanoOmniError(f"{outcome.skipped[0]} Unpack KITTI's images, calibration and labels into {root}.")
        records.append(outcome.record)
    return records


def pair(record: Record, objects: Objects) -> Frame:
    """One panorama's predictions beside its ground truth. Other classes and far objects become ignored boxes."""
    gt_boxes = np.reshape([one["bbox_3d"] for one in record["instances"]], (-1, 7))
    gt_labels = np.array([one["bbox_label_3d"] for one in record["instances"]], np.int64)
    scored = np.isin(gt_labels, range(len(CLASSES))) & (np.hypot(*gt_boxes[:, :2].T) < MAX_RANGE_M)
    pred, regions = objects.found, torch.tensor(record["unlabelled_regions"]).reshape(-1, 4)
    regions[:, 2], regions[:, 3] = -math.pi / 2, math.pi / 2
    excused = regions_contain(regions, *points_to_angles(pred.boxes[:, :3])).any(-1)
    label_of = np.array([CLASSES.index(name) if name in CLASSES else -1 for name in objects.classes])
    predictions = (pred.boxes.double().numpy(), pred.scores.double().numpy(), label_of[pred.labels.numpy()])
    return Frame(*predictions, gt_boxes[scored], gt_labels[scored], gt_boxes[~scored], excused.numpy())


def score_table(frames: list[Frame]) -> list[list[str]]:
    """The heading, and a row for each class."""
    scores, rows = evaluate(frames, CLASSES, Protocol(max_range_m=MAX_RANGE_M)), [HEADING]
    for label, name in enumerate(CLASSES):
        tables = [match_class(frame, label, (0, MAX_RANGE_M), math.tau)[1] for frame in frames]
        _, errors, outcomes = np.split(np.concatenate(tables), [1, 4], axis=1)
        errors = errors[outcomes[:, DISTANCES_M.index(ERROR_DISTANCE_M)] == TRUE_POSITIVE]
        means = [f"{mean:.3f}" for mean in errors.mean(0)] if len(errors) else ["-"] * 3
        rows.append([name, f"{scores[f'{name}_count']:.0f}", f"{scores[f'{name}_AP']:.3f}", *means])
    return rows


def reliability_table(frames: list[Frame]) -> list[list[str]]:
    """The heading, and for each band of scores the share of its boxes that are within 2 m of an object."""
    tables = [match_class(one, label, (0, MAX_RANGE_M), math.tau)[1] for one in frames for label in range(len(CLASSES))]
    scores, outcomes = np.concatenate(tables)[:, [0, 4 + DISTANCES_M.index(ERROR_DISTANCE_M)]].T
    rows = [["mean score", "boxes", "right"]]
    for band in np.unique(bands := (5 * scores).astype(int)):
        if (within := (bands == band) & (outcomes != IGNORED)).any():
            right = (outcomes[within] == TRUE_POSITIVE).mean()
            rows.append([f"{scores[within].mean():.2f}", str(within.sum()), f"{right:.2f}"])
    return rows


def run(args: argparse.Namespace) -> int:
    path = args.frames or args.root / "ImageSets/val.txt"
    if not path.is_file() or not (ids := read_names(path)):
        raise PanoOmniError(f"{path} is missing or empty. Give --frames a file of frame ids, such as 000123.")
    detector, camera = Detector(args.model, args.device, SCORE_THR, args.precision), kitti.CAMERA
    if not set(CLASSES) & set(detector.network.classes):
        raise PanoOmniError(f"{args.model} has no class named {' or '.join(CLASSES)}. Give --model a model of streets.")
    frames, lat_range_deg = [], (camera.lat_min_deg, camera.lat_max_deg)
    with tempfile.TemporaryDirectory() as folder:
        for record in tqdm(build_panoramas(args.root, ids, Path(folder)), "Detecting", unit="panorama"):
            image = Path(folder, record["images"][CAMERA_KEY]["img_path"])
            frames.append(pair(record, detector(image, lat_range_deg=lat_range_deg, camera_height_m=camera.height_m)))
    print(f"{args.model} in {detector.precision}, on {len(frames)} panoramas of {len(ids)} frames")
    print(as_text(reliability_table(frames)), as_text(score_table(frames)), sep="\n\n")
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("root", type=Path, help="KITTI's object folder, with training/image_2, training/calib and training/label_2")
    text = "a file of frame ids (default: ROOT/ImageSets/val.txt); the docs use kitti_street_frames.txt in this folder"
    add("--frames", type=Path, metavar="FILE", help=text)
    add("--model", default="omniact3d", help="a model file or a bundle (default: %(default)s)")
    add("--device", help="default: a GPU if there is one")
    add(
        "--precision",
        choices=["float32", "bfloat16", "int8"],
        help="of the frozen networks (default: as `panoomni detect`)",
    )
    parser.set_defaults(run=run)
    return run_command(parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
