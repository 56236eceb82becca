"""The frames of a video, with their ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch

from panoomni.data.render.frames import shows_clearly, turned_rays
from panoomni.data.render.library import Library
from panoomni.data.render.mesh import Array
from panoomni.data.render.rigs import Rig
from panoomni.data.render.scene import Item, Scene
from panoomni.data.render.tracer import gather_light, trace
from panoomni.data.render.video.film import STEP_S, Director, at_time
from panoomni.data.render.video.stage import Stage
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose

_METERED_FRAMES, _METER_PX = 5, (32, 128)


@dataclass(frozen=True)
class Sighting:
    """An object in one frame. Its `box` (7,) is by its centre in the world, and it is `clear` if enough shows."""

    id: int
    name: str
    box: Array
    speed_m_s: float
    clear: bool


@dataclass(frozen=True)
class Shot:
    """One frame: `rgb` (H, W, 3) uint8, the camera's pose and height above the ground, and what shows."""

    rgb: Array
    pose: Pose
    camera_height_m: float
    sightings: list[Sighting]


class Shoot:
    """The scene that `direct` makes from `seed`, ready to be seen from `rig` at any time up to `duration_s`."""

    def __init__(
        self, direct: Director, classes: Sequence[str], library: Library, rig: Rig, seed: int, duration_s: float
    ) -> None:
        self.rig, self.seed = rig, seed
        self.scene = scene = Scene(library, np.random.default_rng(seed))
        self.film = direct(scene, round(float(scene.rng.uniform(*rig.heights_m)), 3), duration_s)
        self._items = items = [*scene.items, *(mover.item(0) for mover in self.film.movers)]
        self._movers = dict(enumerate(self.film.movers, len(scene.items)))
        objects = [index for index, item in enumerate(items) if item.kind in classes and item.yaw_rad is not None]
        self._ids = {index: number for number, index in enumerate(objects, 1)}
        self._boxes = {index: items[index].box() for index in objects}
        self._stage = Stage(replace(scene, items=items), len(scene.items))
        meter, readings = replace(rig, size_px=_METER_PX), []
        for time_s in np.linspace(0, duration_s, _METERED_FRAMES):
            now, pose = self._camera_at(time_s, {})
            readings.append(gather_light(now, self._stage, turned_rays(meter, pose.heading_rad))[0])
        self._metered = np.array(readings)

    def _camera_at(self, time_s: float, moved: dict[int, Item]) -> tuple[Scene, Pose]:
        place = at_time(self.film.path, time_s)
        self._stage.arrange(place[:3], moved)
        # The same random numbers give each frame the same seams, white balance and tone curve.
        return replace(self.scene, camera_m=place[:3], rng=np.random.default_rng([self.seed, 1])), Pose(*place.tolist())

    def shot(self, time_s: float) -> Shot:
        """The frame at `time_s`. It does not depend on which frames were rendered before."""
        moved = {
            index: mover.item(time_s).bent(self.film.rise_m)
            for index, mover in self._movers.items()
            if mover.present[int(time_s / STEP_S)]
        }
        now, pose = self._camera_at(time_s, moved)
        noise = np.random.default_rng([self.seed, 2, round(1e6 * time_s)])
        traced = trace(now, turned_rays(self.rig, pose.heading_rad), self._stage, self._metered, noise)

        shares = np.bincount(traced.item.ravel() + 1, minlength=len(self._items) + 1)[1:] / traced.item.size
        shown = [index for index in self._ids if shares[index]]
        boxes = np.reshape([moved[index].box() if index in moved else self._boxes[index] for index in shown], (-1, 7))
        about_camera = pose.from_world(torch.from_numpy(boxes)).numpy()
        clear = shows_clearly(about_camera, shares[shown], ERPCamera(*self.rig.lat_range_deg))
        speeds = [self._movers[index].speed_m_s(time_s) if index in moved else 0.0 for index in shown]
        sightings = [
            Sighting(self._ids[index], self._items[index].kind, box, speed_m_s, bool(counts))
            for index, box, speed_m_s, counts in zip(shown, boxes, speeds, clear, strict=True)
        ]
        return Shot(traced.rgb, pose, pose.z_m - float(self.film.rise_m(*now.camera_m[:2])), sightings)
