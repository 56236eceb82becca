"""One panorama's predictions beside its ground truth, as the metrics take them and as a report stores them."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, fields
from typing import Any

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from panoomni.geometry.regions import regions_contain
from panoomni.geometry.sphere import points_to_angles
from panoomni.geometry.structures import Detections, Targets

Floats = NDArray[np.float64]
_BOXES = ("boxes", "true_boxes", "ignored_boxes")


@dataclass(frozen=True)
class FrameInfo:
    """What the dataset says of a frame, apart from its objects.

    Attributes:
        token: Its name.
        scene_group: The kind of scene, such as "Urban", if the dataset scores each kind apart.
        img_path: Its panorama.
        lat_range_deg: The latitudes of that image's bottom and top edges.
        ego_origin_m: The point of the panorama frame from which ranges are measured. nuScenes' is not the camera.
        level_from_camera: If the image is tilted, the (3, 3) rotation from its own frame into the panorama frame.
    """

    token: str = ""
    scene_group: str | None = None
    img_path: str | None = None
    lat_range_deg: Sequence[float] = (-90.0, 90.0)
    ego_origin_m: Sequence[float] = (0.0, 0.0, 0.0)
    level_from_camera: Sequence[Sequence[float]] | None = None

    @property
    def box_offset_m(self) -> Floats:
        """What to add (7,) to a `Frame`'s boxes to put them in the panorama frame."""
        return np.array([*self.ego_origin_m, 0, 0, 0, 0], float)


@dataclass(frozen=True)
class Frame:
    """One panorama's predictions and ground truth. Boxes are (x, y, z, l, w, h, yaw) in metres and radians.

    Attributes:
        boxes: (N, 7) predictions, with `scores` (N,) and class indices `labels` (N,).
        true_boxes: (M, 7) the ground truth, with class indices `true_labels` (M,).
        ignored_boxes: (K, 7) objects that are not required. An unmatched prediction on one is not a false positive.
        excused: (N,) predictions that lie where nothing was labelled, which are not false positives either.
        info: Which frame it is. The boxes have the panorama frame's axes, and its `ego_origin_m` as their origin.
    """

    boxes: Floats
    scores: Floats
    labels: NDArray[np.int64]
    true_boxes: Floats
    true_labels: NDArray[np.int64]
    ignored_boxes: Floats = field(default_factory=lambda: np.zeros((0, 7)))
    excused: NDArray[np.bool_] | None = None
    info: FrameInfo = field(default_factory=FrameInfo)

    @classmethod
    def empty(cls) -> "Frame":
        """A frame with nothing in it. In place of one that a subset leaves out, it keeps two runs' frames paired."""
        boxes, labels = np.zeros((0, 7)), np.zeros(0, np.int64)
        return cls(boxes, np.zeros(0), labels, boxes, labels)

    def as_json(self) -> dict[str, Any]:
        """This frame in plain Python types, with boxes to 0.01 mm."""
        return {
            **asdict(self.info),
            **{name: getattr(self, name).round(5).tolist() for name in _BOXES},
            **{name: getattr(self, name).tolist() for name in ("scores", "labels", "true_labels")},
            "excused": [] if self.excused is None else np.flatnonzero(self.excused).tolist(),
        }

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "Frame":
        """The inverse of `as_json`."""
        boxes, true_boxes, ignored = (np.array(stored[name], float).reshape(-1, 7) for name in _BOXES)
        scores, labels = np.array(stored["scores"], float), np.array(stored["labels"], int)
        excused = np.zeros(len(boxes), bool)
        excused[stored["excused"]] = True
        info = FrameInfo(**{one.name: stored[one.name] for one in fields(FrameInfo)})
        return cls(boxes, scores, labels, true_boxes, np.array(stored["true_labels"], int), ignored, excused, info)


def make_frame(found: Detections, targets: Targets, ignored: Tensor, info: FrameInfo) -> Frame:
    """Put one panorama's predictions beside its ground truth.

    Args:
        found: The predictions, on the CPU.
        targets: The ground truth, on the CPU.
        ignored: (K, 7) boxes that are not required, in the panorama frame, in metres and radians.
        info: Which frame it is.

    Returns:
        The frame, in double precision.
    """
    excused = regions_contain(targets.unlabelled, *points_to_angles(found.boxes[:, :3].double())).any(-1)
    boxes, true_boxes, ignored_boxes = (
        one.double().numpy() - info.box_offset_m for one in (found.boxes, targets.boxes, ignored)
    )
    scores, labels = found.scores.double().numpy(), found.labels.numpy()
    return Frame(boxes, scores, labels, true_boxes, targets.labels.numpy(), ignored_boxes, excused.numpy(), info)
