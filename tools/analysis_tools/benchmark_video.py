#!/usr/bin/env python
"""Score tracking and maps on the videos that `rendered-drive` and `rendered-walk` wrote into some folders.

A drive gives the cars' AP and IDF1 within 40 m. A walk through a flat gives the map's count of each class. The
detector runs once on each frame, and its predictions are then tracked in each way.
"""

import argparse
import csv
import math
import sys
import time
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from torch import Tensor

from panoomni import Detector
from panoomni.cli.main import run_command
from panoomni.data.converters.rendered_video import pose_errors
from panoomni.geometry.pose import Pose
from panoomni.io.box_table import LabelledImage, read_box_table
from panoomni.io.maps import ObjectMap
from panoomni.io.photos import develop
from panoomni.io.poses import Poses
from panoomni.io.results import Objects
from panoomni.io.tables import as_markdown
from panoomni.io.video import Video
from panoomni.metrics.frames import Frame
from panoomni.metrics.identity import idf1
from panoomni.metrics.nuscenes import Protocol, evaluate
from panoomni.tracking.follower import Follower
from panoomni.tracking.mapper import Mapper

REACH_M, DRIVE_SCORE, WALK_SCORE, SURE_SCORE = 40.0, 0.05, 0.4, 0.5
DRIVE_NOISE, WALK_NOISE = (0.3, 1.5), (0.1, 2.0)  # in metres and degrees


class Recording:
    """One folder's predictions, ground truth and poses."""

    def __init__(self, folder: Path, detector: Detector) -> None:
        self.truth, poses = read_box_table(folder / "boxes.csv"), Poses(folder / "true_poses.csv")
        self.is_drive = any("car" in one.names for one in self.truth)
        self.frames, self.times_s, self.images, self.poses = (
            list[Objects](),
            list[float](),
            list[Tensor](),
            list[Pose](),
        )
        start_s = time.process_time()
        with Video(folder / "video.mp4") as video:
            reading, rate = video.recognise(self.truth[0].capture), float(video.rate)
            for frame in video:
                photo = develop(frame.load, self.truth[0].capture, reading)
                self.frames.append(Objects.from_json(detector.sight(photo).to_json()))
                self.times_s.append(frame.time_s)
                self.images.append(photo.panorama.image)
                self.poses.append(poses.pose(video.path, frame.index, frame.time_s))
        self.detecting_s = time.process_time() - start_s
        errors = pose_errors(len(self.poses), rate, *(DRIVE_NOISE if self.is_drive else WALK_NOISE), 0)
        self.noisy_poses = [Pose(*one) for one in np.array(self.poses) + errors * [1, 1, 1, math.radians(1)]]
        with (folder / "objects.csv").open(encoding="utf-8-sig") as file:
            self.counts = Counter(row["class"] for row in csv.DictReader(file))

    def live(self) -> list[Objects]:
        """Tracked with no look ahead."""
        follower, results = Follower(), []
        for objects, time_s, image in zip(self.frames, self.times_s, self.images, strict=True):
            follower.take(objects, time_s, image)
            results.append(follower.report(objects, DRIVE_SCORE))
        return results

    def mapped(self, poses: Sequence[Pose | Tensor]) -> tuple[list[Objects], ObjectMap]:
        """Tracked as a file is."""
        with Mapper(DRIVE_SCORE if self.is_drive else WALK_SCORE) as mapper:
            for frame in zip(self.frames, self.times_s, poses, strict=True):
                mapper.add(*frame)
            mapper.finish()
            results = [mapper.revise(one, 0, index, self.times_s[index]) for index, one in enumerate(self.frames)]
            return results, mapper.map([""])


def paired(objects: Objects, truth: LabelledImage) -> tuple[Frame, Sequence[int], list[object]]:
    """The cars of one frame, with their predicted and true ids. Far objects become ignored boxes."""
    ignored = np.array(truth.ignored, bool) | (np.hypot(*truth.boxes[:, :2].T) > REACH_M)
    cars = np.flatnonzero(~ignored & np.array([name == "car" for name in truth.names], bool))
    labels = np.array([0 if one["class"] == "car" else -1 for one in objects], np.int64)
    found = (objects.found.boxes.double().numpy(), objects.found.scores.double().numpy(), labels)
    frame = Frame(*found, truth.boxes[cars], 0 * cars, truth.boxes[ignored], np.zeros(len(labels), bool))
    return frame, objects.track_ids or (), [truth.ids[index] for index in cars]


def run(args: argparse.Namespace) -> int:
    detector, scores = Detector(args.model), defaultdict[str, list[list[float]]](list)
    counts = defaultdict[str, Counter[str]](Counter)
    for folder in args.folders:
        one = Recording(folder, detector)
        ways: dict[str, Sequence[Pose | Tensor]]
        ways = {"No poses": one.images, "True poses": one.poses, "Noisy poses": one.noisy_poses}
        for way in [*ways, "Live", "Single frames"] if one.is_drive else ways:
            start_s = time.process_time()
            results, found = (
                one.mapped(ways[way]) if way in ways else (one.live() if way == "Live" else one.frames, None)
            )
            share = (time.process_time() - start_s) / one.detecting_s
            if one.is_drive:
                video = list(map(paired, results, one.truth))
                ap = evaluate([frame for frame, *_ in video], ["car"], Protocol(max_range_m=REACH_M))["car_AP"]
                identity = math.nan if results is one.frames else idf1(video, 0, SURE_SCORE, REACH_M)
                scores[way].append([ap, identity, share])
            elif found is not None:
                counts[way].update(entry.name for entry in found.objects)
        counts["Ground truth"].update({} if one.is_drive else one.counts)
    rows = [[way, *(f"{value:.3f}" for value in np.mean(values, 0))] for way, values in scores.items()]
    print(as_markdown([["Drives", "Car AP", "IDF1", "CPU time, as a share of detection's"], *rows]))
    names = sorted(counts["Ground truth"])
    print(
        as_markdown([["Flats", *names], *([way, *(str(own[name]) for name in names)] for way, own in counts.items())])
    )
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
    parser.add_argument("--model", default="auto", help="a model file or a bundle (default: %(default)s)")
    parser.set_defaults(run=run)
    return run_command(parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
