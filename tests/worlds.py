"""Made-up worlds and a made-up detector, for the tests of tracking. It shares no geometry with the product."""

import cmath
import math
from dataclasses import dataclass

import numpy as np
import torch

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.structures import Detections
from panoomni.io.results import Objects
from panoomni.tracking.mapper import Mapper

SIZES_M = {"car": (4.2, 1.8, 1.5), "truck": (6.5, 2.3, 2.7), "pedestrian": (0.6, 0.6, 1.7), "chair": (0.5, 0.5, 0.9)}
CLASSES = tuple(SIZES_M)
BLANK = torch.zeros(3, 32, 720, dtype=torch.uint8)


@dataclass
class Body:
    """Places are complex numbers. The detector takes it to be `seems` times as far and as large as it is."""

    place: complex
    velocity: complex = 0
    name: str = "car"
    seems: float = 1.0
    yaw: float = 0.0

    def at(self, time_s):
        return self.place + self.velocity * time_s


def sight(bodies, pose, time_s, rng, reach_m=30, missed=0.0):
    """The predictions for one frame, and the index of each one's body."""
    boxes, shown = [], []
    for index, body in enumerate(bodies):
        offset = (body.at(time_s) - complex(pose.x_m, pose.y_m)) * cmath.exp(-1j * pose.heading_rad)
        if abs(offset) < reach_m and rng.random() >= missed:
            factor = body.seems * math.exp(rng.normal(0, 0.05))
            seen = offset * factor * cmath.exp(1j * rng.normal(0, 0.005))
            yaw = body.yaw - pose.heading_rad + rng.normal(0, 0.1) + math.pi * (rng.random() < 0.2)
            boxes.append([seen.real, seen.imag, -factor, *(body.seems * np.array(SIZES_M[body.name])), yaw])
            shown.append(index)
    labels = torch.tensor([CLASSES.index(bodies[index].name) for index in shown], dtype=torch.long)
    found = Detections(torch.tensor(boxes).float().reshape(-1, 7), torch.full((len(shown),), 0.8), labels)
    return Objects(found, CLASSES, ERPCamera(height_m=1.7)), shown


def street(rng, length_m=60, seems=1.0):
    """Cars that are parked along x, on both sides."""
    places = [x + rng.uniform(-1, 1) + side * 6j for x in range(0, length_m, 9) for side in (1, -1)]
    return [Body(place, seems=seems * math.exp(rng.normal(0, 0.05))) for place in places]


def drive(count=30, rate=5, speed_m_s=8, sway_m=2.0):
    """Times and poses of a camera that weaves along x."""
    times_s = np.arange(count) / rate
    headings = np.arctan2(sway_m * np.cos(times_s), speed_m_s)
    return times_s.tolist(), [
        Pose(speed_m_s * t, sway_m * math.sin(t), 0.0, h) for t, h in zip(times_s, headings, strict=True)
    ]


def mapped(frames, times_s, poses, check=None):
    """The revised frames and the map. With `poses` None, the images are blank."""
    with Mapper(0.4, check) as mapper:
        for index, (objects, time_s) in enumerate(zip(frames, times_s, strict=True)):
            mapper.add(objects, time_s, BLANK if poses is None else poses[index])
        mapper.finish()
        revised = [mapper.revise(one, 0, index, times_s[index]) for index, one in enumerate(frames)]
        return revised, mapper.map(["walk.jsonl"])


def gaps_m(object_map, bodies):
    """The distance (objects, bodies) of each object of the map from each body, at its best stop."""
    times_s = [object_map.path[one.best_stop].time_s or 0 for one in object_map.objects]
    pairs = zip(object_map.objects, times_s, strict=True)
    return np.array([[abs(complex(*one.box[:2]) - body.at(time_s)) for body in bodies] for one, time_s in pairs])
