"""Each object of a map, gathered from the stretches of the path in which it was followed."""

import math
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import torch
from scipy.spatial import KDTree

from panoomni.geometry.iou import rotated_iou_3d
from panoomni.tracking.regrouping import TOGETHER_SHARE
from panoomni.tracking.sightings import Array, voted_headings

_SAME_PLACE, _SHIFT_SHARE = 9.0, 0.12  # a squared misfit, and a share of the object's diagonal
_WITHIN_SHARE, _OTHER_CLASS_IOU = 0.4, 0.4  # the share is of the smaller box


@dataclass(slots=True)
class Thing:
    """Sums over an object's stretches, each weighed by how well it is located there.

    Attributes:
        score: Its best.
        seen: A bit for each stop at which it was sighted.
        information: (2, 2) the sum of the inverse covariances of its place.
        pull: (2,) the sum of those times its place.
        shape: (4,) the weighted sums of its z in the world and of its log sizes.
        votes: (2,) for `voted_headings`.
        labels: The weight of each class, with whether that has a front.
        covariance: (2, 2) the least of its stretches'. Their errors are not independent.
        best_view: The merit of its best sighting, and that stop.
    """

    score: float
    moves: bool
    seen: int
    information: Array
    pull: Array
    shape: Array
    votes: Array
    covariance: Array
    best_view: tuple[float, int]
    labels: Counter[tuple[int, bool]] = field(default_factory=Counter)

    def absorb(self, other: "Thing") -> None:
        """Add what is known of the same object from elsewhere."""
        self.score, self.best_view = max(self.score, other.score), max(self.best_view, other.best_view)
        self.moves, self.seen = self.moves or other.moves, self.seen | other.seen
        self.covariance = min(self.covariance, other.covariance, key=np.trace)
        for name in ("information", "pull", "shape", "votes", "labels"):
            setattr(self, name, getattr(self, name) + getattr(other, name))

    @property
    def label(self) -> tuple[int, bool]:
        """Its class, and whether that has a front."""
        return self.labels.most_common(1)[0][0]

    @property
    def box(self) -> Array:
        """(7,) in the world, if it is still."""
        z_m, *log_sizes = self.shape / np.trace(self.information)
        return np.array(
            [*np.linalg.solve(self.information, self.pull), z_m, *np.exp(log_sizes), voted_headings(self.votes)]
        )


def _are_one(host: Thing, guest: Thing, boxes: Array) -> bool:
    """`boxes` (2, 7) are theirs."""
    offset_m, is_alike = boxes[1, :2] - boxes[0, :2], host.label[0] == guest.label[0]
    together, least = (host.seen & guest.seen).bit_count(), min(host.seen.bit_count(), guest.seen.bit_count())
    if is_alike and together <= TOGETHER_SHARE * least and abs(boxes[0, 2] - boxes[1, 2]) < boxes[:, 5].mean():
        spread = host.covariance + guest.covariance + (_SHIFT_SHARE * math.hypot(*boxes[0, 3:5])) ** 2 * np.eye(2)
        if offset_m @ np.linalg.solve(spread, offset_m) < _SAME_PLACE:
            return True
    if math.hypot(*offset_m) > boxes[:, 3:5].max() / 2:
        return False
    iou = float(rotated_iou_3d(*torch.from_numpy(boxes - [*boxes[0, :2], 0, 0, 0, 0, 0]).split(1)))
    volumes = boxes[:, 3:6].prod(-1)
    return iou / (1 + iou) * volumes.sum() / volumes.min() > _WITHIN_SHARE if is_alike else iou > _OTHER_CLASS_IOU


def merge_revisits(things: dict[int, Thing]) -> dict[int, int]:
    """Make one of the still things that stand in one place. Returns, for each key, that of the thing it is now in."""
    still = sorted(
        (key for key, one in things.items() if not one.moves), key=lambda key: things[key].covariance.trace()
    )
    hosts, boxes = {key: key for key in things}, np.reshape([things[key].box for key in still], (-1, 7))
    tree = KDTree(boxes[:, :2])
    for index, key in enumerate(still):
        reach_m = boxes[index, 3:5].max() + 3 * math.sqrt(things[key].covariance.trace())
        near = (one for one in tree.query_ball_point(boxes[index, :2], reach_m) if one < index)
        for other in sorted(near, key=lambda one: math.dist(boxes[one, :2], boxes[index, :2])):
            if hosts[host := still[other]] == host and _are_one(things[host], things[key], boxes[[other, index]]):
                things[host].absorb(things.pop(key))
                hosts[key] = host
                break
    return hosts
