"""A track's box at one frame, and a frame's tracks as its result."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from panoomni.geometry.sphere import wrap_angle
from panoomni.geometry.structures import Detections
from panoomni.io.results import Objects
from panoomni.tracking.sightings import Array, rescored, turned

# `box` is in the world, but for its z, which is from that stop's camera. `covariance` is of its x and y.
REPORT = np.dtype(
    [
        ("stop", int), ("id", int), ("label", int), ("has_front", bool), ("is_bridged", bool), ("score", float),
        ("box", float, 7), ("velocity_m_s", float, 2), ("covariance", float, (2, 2)),
    ]
)  # fmt: skip
_HEADING_SPEED_M_S, _PATH_SCALE_STD = 0.8, 0.06


def support(hits: Array, chances: int) -> Array:
    """The share of its score that a track keeps for its `hits`, where the video has given it `chances` frames."""
    most = min(chances, 4)
    return np.minimum(hits / (hits + 1) * (most + 1) / most, 1)


def fading(unseen_s: Array, memory_s: float | Array) -> Array:
    """The share of its score that a track keeps while it is not seen."""
    return np.exp(-unseen_s / memory_s)


def scale_covariances(offsets_m: Array) -> Array:
    """What (N, 2, 2) a path of unknown scale adds to the covariance of places at these offsets (N, 2)."""
    return _PATH_SCALE_STD**2 * offsets_m[:, None] * offsets_m[..., None]


def headings_of(velocities_m_s: Array, seen_rad: Array) -> Array:
    """Headings (N,): the direction of travel (N, 2) of what moves briskly, and otherwise those that were seen."""
    brisk = np.linalg.norm(velocities_m_s, axis=-1) > _HEADING_SPEED_M_S
    return np.where(brisk, np.arctan2(velocities_m_s[:, 1], velocities_m_s[:, 0]), seen_rad)


def as_objects(reports: Array, pose: Array, frame: Objects, names: Sequence[str], score_thr: float) -> Objects:
    """`frame` with those of the `REPORT`s that score enough as its boxes, seen from a pose (3,) of x, y and heading."""
    reports, offsets_m = reports.copy(), reports["box"][:, :2] - pose[:2]
    rays = offsets_m / np.maximum(np.linalg.norm(offsets_m, axis=-1, keepdims=True), 1e-6)
    stds_m = np.sqrt(np.einsum("ni,nij,nj->n", rays, reports["covariance"], rays))
    reports["score"] = rescored(reports["score"], stds_m)
    best = np.argsort(-reports["score"], kind="stable")[: (reports["score"] >= score_thr).sum()]
    reports, offsets_m, stds_m, boxes = reports[best], offsets_m[best], stds_m[best], reports["box"][best]
    boxes[:, :2], boxes[:, 6] = turned(offsets_m, -pose[2]), wrap_angle(boxes[:, 6] - pose[2])
    if frame.room_layout is not None:  # what is not seen, and lies beyond the floor in view, is in another room
        walls_m = frame.room_layout.distances_m(torch.from_numpy(np.arctan2(boxes[:, 1], boxes[:, 0]))).numpy()
        shown = ~reports["is_bridged"] | (np.hypot(*offsets_m.T) < walls_m)
        reports, boxes, stds_m = reports[shown], boxes[shown], stds_m[shown]
    own = [names[label] for label in reports["label"]]
    classes = tuple(dict.fromkeys([*frame.classes, *own]))
    # A track may have its class from the other method.
    foreign = {name: front for name, front in zip(own, reports["has_front"], strict=True) if name not in frame.classes}
    labels = torch.tensor([classes.index(name) for name in own], dtype=torch.long)
    boxes_m, scores, range_stds_m = (torch.tensor(part.tolist()) for part in (boxes, reports["score"], stds_m))
    return replace(
        frame,
        found=Detections(boxes_m.reshape(-1, 7), scores, labels, range_stds_m),
        classes=classes,
        frontless=(*frame.frontless, *(name for name, front in foreign.items() if not front)),
        track_ids=tuple(reports["id"].tolist()),
        velocities_m_s=tuple(map(tuple, turned(reports["velocity_m_s"], -pose[2]).round(3).tolist())),
        bridged=tuple(reports["is_bridged"].tolist()),
    )
