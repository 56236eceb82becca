"""The kinds of rendered scene, and the job that renders one."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray

from panoomni.data.converters.jobs import Job, Outcome, Store
from panoomni.data.infos import make_record
from panoomni.data.render.frames import Builder, Frame, render_frame
from panoomni.data.render.library import Library
from panoomni.data.render.rigs import Rig
from panoomni.data.render.roles import ROOM_CLASSES, SHAPE_CLASSES, STREET_CLASSES
from panoomni.data.render.rooms import ROOM_ROLES, furnish_room
from panoomni.data.render.shapes import scatter_shapes
from panoomni.data.render.streets import STREET_ROLES, build_street

SPLITS = ("train", "val", "test")


@dataclass(frozen=True)
class SceneKind:
    """How scenes of one kind are built: their classes, meshes' roles and usual rig, and their depth maps' unit."""

    build: Builder
    classes: Sequence[str]
    roles: Sequence[str]
    rig: str
    depth_unit_m: float


KINDS = {
    "rooms": SceneKind(furnish_room, ROOM_CLASSES, (*ROOM_ROLES, "pedestrian"), "structured3d", 0.001),
    "streets": SceneKind(build_street, STREET_CLASSES, STREET_ROLES, "street", 0.004),
    "shapes": SceneKind(scatter_shapes, SHAPE_CLASSES, (), "shapes", 0.001),
}


def depth_map(frame: Frame, unit_m: float) -> NDArray[np.uint16]:
    """The range (H, W) in 16 bits, with 0 for the sky and for what is too far."""
    steps = np.round(frame.range_m / unit_m)
    return np.where(steps < 2**16, steps, 0).astype(np.uint16)


@dataclass(frozen=True)
class RenderJob(Job):
    """One scene. Its split and index seed it, so asking for more scenes leaves the earlier ones as they are."""

    kind: SceneKind
    library: Library
    rig: Rig
    seed: int
    split: str
    index: int

    @property
    def token(self) -> str:
        """The frame's name."""
        return f"{self.split}{self.index:05}"

    def render(self) -> Frame:
        """The frame. Only training scenes are furnished with training meshes."""
        library = replace(self.library, held_out=self.split != "train")
        return render_frame(
            self.kind.build, self.kind.classes, library, self.rig, [self.seed, SPLITS.index(self.split), self.index]
        )

    def run(self, store: Store) -> Outcome:
        frame = self.render()
        maps = {
            "depth": depth_map(frame, self.kind.depth_unit_m),
            "semantic": frame.semantic,
            "instance": frame.instance,
        }
        paths = {f"{name}_path": store.save(name, self.token, ".png", pixels) for name, pixels in maps.items()}
        img_path, boxes = store.save("panoramas", self.token, ".jpg", frame.rgb), torch.from_numpy(frame.boxes)
        record = make_record(self.token, img_path, self.rig.size_px, frame.camera, boxes, frame.labels, map_paths=paths)
        room = {"room": frame.layout.to_json()} if frame.layout else {}
        return Outcome({**record, "meshes": frame.meshes, **room})
