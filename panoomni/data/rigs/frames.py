"""One moment of a rig, whatever the layout that it was read from."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

Floats = NDArray[np.float64]
# What a malformed entry raises while it is being read.
MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
_NEAR_M = 25


def pose(rotation: ArrayLike, translation: ArrayLike) -> Floats:
    """The (4, 4) transform of a (3, 3) rotation or a (w, x, y, z) quaternion, and a translation (3,)."""
    turn, result = np.asarray(rotation, float), np.eye(4)
    result[:3, :3] = Rotation.from_quat(np.roll(turn, -1)).as_matrix() if turn.shape == (4,) else turn.reshape(3, 3)
    result[:3, 3] = translation
    rigid = (
        np.isfinite(result).all()
        and np.allclose(result[:3, :3] @ result[:3, :3].T, np.eye(3), atol=1e-2)
        and np.linalg.det(result) > 0
    )
    if not rigid:
        raise ValueError("a calibration is not a rotation and a translation")
    return result


def transform_boxes(boxes: Floats, transform: Floats) -> Floats:
    """Boxes (N, 7), by their centre, in another frame. The heading turns too, and the boxes stay upright."""
    fronts = np.stack([np.cos(boxes[:, 6]), np.sin(boxes[:, 6])], -1) @ transform[:2, :2].T
    centres = boxes[:, :3] @ transform[:3, :3].T + transform[:3, 3]
    return np.column_stack([centres, boxes[:, 3:6], np.arctan2(fronts[:, 1], fronts[:, 0])])


def level_pose(position_m: Floats, ahead: Floats) -> Floats:
    """The (4, 4) pose, in an upright frame, of the level frame at `position_m` whose x axis is under `ahead`."""
    return pose(Rotation.from_euler("z", math.atan2(ahead[1], ahead[0])).as_matrix(), position_m)


def scene_kind_of(scene: object) -> str | None:
    """The major group in a file's description of a scene, under the key that Spheriverse's authors use."""
    kind = scene.get("scene_idx1") if isinstance(scene, Mapping) else None
    return None if kind is None else str(kind)


def height_above_m(training_boxes: Iterable[Floats]) -> float | None:
    """A rig's camera height: how far it is above the near ones among boxes (N, 7) in the panorama frame."""
    boxes = np.concatenate([np.zeros((0, 7)), *training_boxes])
    near = boxes[np.hypot(boxes[:, 0], boxes[:, 1]) < _NEAR_M]
    height_m = round(float(np.median(near[:, 5] / 2 - near[:, 2])), 2) if len(near) else 0
    if height_m <= 0:
        return None
    print(f"The training labels put the camera {height_m} m above the ground.")
    return height_m


@dataclass(frozen=True)
class RigCamera:
    """An image, its camera's pose (4, 4) in the LiDAR frame, and a pinhole camera's intrinsics (3, 3)."""

    path: Path
    lidar_from_camera: Floats
    intrinsics: Floats | None


@dataclass(frozen=True)
class RigFrame:
    """Images and labels.

    Attributes:
        token: Its name.
        cameras: Its images by camera name.
        boxes: (N, 7) in the LiDAR frame, as (x, y, z, l, w, h, yaw), of the classes `names`.
        unseen: For each box, whether the dataset says that no LiDAR or radar point is in it.
        ego_from_lidar, global_from_ego: (4, 4) poses, where the dataset has them. The ego frame is upright.
        scene_kind: What the files call the kind of its scene, if they do.
    """

    token: str
    cameras: Mapping[str, RigCamera]
    boxes: Floats
    names: Sequence[str]
    unseen: Sequence[bool]
    ego_from_lidar: Floats | None
    global_from_ego: Floats | None
    scene_kind: str | None = None

    def __post_init__(self) -> None:
        if not self.cameras or not len(self.boxes) == len(self.names) == len(self.unseen):
            raise ValueError("it has no camera, or its boxes and their classes differ in number")

    def wanted(self, label_of: Mapping[str, int | None]) -> tuple[Floats, list[int], Counter[str]]:
        """The usable boxes (N, 7) of the classes that have a label, those labels, and a count of the others."""
        kept, labels, dropped = [], [], Counter[str]()
        for box, name, unseen in zip(self.boxes, self.names, self.unseen, strict=True):
            if (label := label_of.get(name)) is None:
                dropped[f"boxes left out: of the class {name}"] += 1
            elif unseen:
                dropped["boxes left out: no LiDAR or radar point"] += 1
            elif not (np.isfinite(box).all() and box[3:6].min() > 0):
                dropped["boxes left out: not finite, or of no size"] += 1
            else:
                kept.append(box)
                labels.append(label)
        return np.reshape(kept, (-1, 7)), labels, dropped


@dataclass
class Recording:
    """Each split's frames, the files' own metadata, and the reason for each thing that could not be read."""

    splits: dict[str, list[RigFrame]] = field(default_factory=dict)
    metadata: dict[str, Any] = field(default_factory=dict)
    skipped: list[str] = field(default_factory=list)
