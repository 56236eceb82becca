"""The job for a rig's image that is already equirectangular."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from panoomni.data.converters.body_mask import BodyMask
from panoomni.data.converters.jobs import Job, Outcome, Store
from panoomni.data.infos import make_record
from panoomni.geometry.camera import ERPCamera
from panoomni.io.images import read_rgb

_LEVEL_ENOUGH_RAD = math.radians(0.05)


@dataclass(frozen=True)
class PanoramaJob(Job):
    """The image is used where it lies. A tilted one is levelled when it is loaded, so that upright boxes stay exact.

    Attributes:
        token: The frame's name.
        path: The image.
        camera: Its camera.
        level_from_camera: (3, 3) rotation from the image's own frame into the panorama frame.
        boxes: (N, 7) in the panorama frame, by their centre, with class indices `labels`.
        counts: Tallies for the closing count.
        mask: The rig's body, in the image's own frame.
        scene_group: The kind of scene, if the dataset has kinds.
    """

    token: str
    path: Path
    camera: ERPCamera
    level_from_camera: NDArray[np.float64]
    boxes: NDArray[np.float64]
    labels: Sequence[int]
    counts: Mapping[str, int] = field(default_factory=dict)
    mask: BodyMask | None = None
    scene_group: str | None = None

    @property
    def sources(self) -> Sequence[Path]:
        return (self.path,)

    def run(self, store: Store) -> Outcome:
        height, width = read_rgb(self.path).shape[:2]  # decoded, so that a damaged file is skipped before training
        size_px, tilted = (height, width), np.abs(self.level_from_camera - np.eye(3)).max() > _LEVEL_ENOUGH_RAD
        mask_path = store.share(mask.file_name(size_px), mask.kept(size_px, self.path)) if (mask := self.mask) else None
        record = make_record(
            self.token,
            store.refer(self.path),
            size_px,
            self.camera,
            torch.from_numpy(self.boxes),
            self.labels,
            mask_path=mask_path,
            level_from_camera=self.level_from_camera.tolist() if tilted else None,
        )
        return Outcome(record | ({"scene_group": self.scene_group} if self.scene_group else {}), counts=self.counts)
