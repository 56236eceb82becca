"""The outputs of `detect` for a short walk, with boxes that are easy to work out on paper."""

import math
from fractions import Fraction

import numpy as np
import torch
from PIL import Image

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.structures import Detections
from panoomni.io.maps import MapObject, ObjectMap, Stop
from panoomni.io.results import Objects, json_line
from panoomni.io.video import write_video

EAST_M, NORTH_M = 500_000.0, 5_400_000.0
GREYS = (60, 90, 120, 150)  # of each frame
ALL_ALONG = ((0, 3),)


def walk_map():
    """The camera is 1.5 m up, faces north, and goes 1 m north in each frame. So its x is north, and its y is west."""
    path = tuple(Stop(0, at, at / 2, Pose(EAST_M, NORTH_M + at, 1.5, math.pi / 2)) for at in range(4))
    sofa = MapObject(
        1, "sofa", (EAST_M - 2, NORTH_M + 7, 0.5, 2, 1, 1, 0.0), 0.9, True, 0.25, ALL_ALONG, 2, "crops/1.jpg"
    )
    lamp = MapObject(2, "lamp", (EAST_M + 2, NORTH_M + 7, 0.75, 0.5, 0.5, 1.5, 0.0), 0.3, False, 0.1, ALL_ALONG, 3)
    trail = ((1, EAST_M - 1, NORTH_M - 4, 0.9, 0.0), (3, EAST_M + 1, NORTH_M - 4, 0.9, 0.0))
    box = (EAST_M - 1, NORTH_M - 4, 0.9, 0.6, 0.6, 1.8, 0.0)
    person = MapObject(3, "person", box, 0.8, True, 0.2, ((1, 3),), 1, None, (2.0, 0.0), trail)
    return ObjectMap(("../../preds/walk.mp4.jsonl",), path, (sofa, lamp, person))


def write_results(out_dir, object_map):
    classes, lines = tuple(dict.fromkeys(one.name for one in object_map.objects)), []
    for index, stop in enumerate(object_map.path):
        there = [one for one in object_map.objects if one.box_at(index)]
        boxes = stop.pose.from_world(torch.tensor([one.box_at(index) for one in there], dtype=torch.float64))
        labels = torch.tensor([classes.index(one.name) for one in there])
        found = Detections(boxes, torch.tensor([one.score for one in there]), labels)
        objects = Objects(found, classes, ERPCamera(height_m=1.5), track_ids=tuple(one.id for one in there))
        lines.append(json_line(objects.to_json() | dict(source="../../walk.mp4", frame=stop.frame, time_s=stop.time_s)))
    (out_dir / "preds").mkdir(parents=True, exist_ok=True)
    (out_dir / "preds/walk.mp4.jsonl").write_text("".join(lines))
    object_map.save(out_dir / "maps/walk.mp4/map.json")


def write_walk(folder):
    """Write walk.mp4 and its outputs in `folder`, and return their --out-dir."""
    with write_video(folder / "walk.mp4", Fraction(2)) as add:
        for index, grey in enumerate(GREYS):
            add(Image.fromarray(np.full((128, 256, 3), grey, np.uint8)), index / 2)
    write_results(out_dir := folder / "out", walk_map())
    (out_dir / "maps/walk.mp4/crops").mkdir()
    Image.new("RGB", (37, 21), "green").save(out_dir / "maps/walk.mp4/crops/1.jpg")
    return out_dir
