"""One rendered panorama with all its labels."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from scipy.spatial.transform import Rotation

from panoomni.data.infos import IGNORED, NO_INSTANCE
from panoomni.data.render.library import Library
from panoomni.data.render.mesh import Array, yaw_matrix
from panoomni.data.render.rigs import Rig
from panoomni.data.render.roles import FIRST_OWN_ID, SEMANTIC_IDS
from panoomni.data.render.scene import Scene
from panoomni.data.render.tracer import trace
from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import box_regions, region_areas
from panoomni.geometry.room_layout import RoomLayout

_MIN_AREA_DEG2, _MIN_SHOWN_SHARE = 0.5, 0.04

Builder = Callable[[Scene, float], None]


@dataclass(frozen=True)
class Frame:
    """A rendered panorama.

    Attributes:
        camera: Its camera.
        rgb: (H, W, 3) uint8.
        range_m: (H, W) along the ray, 0 for the sky.
        semantic: (H, W) uint8, as `semantic_ids` gives them.
        instance: (H, W) uint16 rows of `boxes`, or `NO_INSTANCE`.
        boxes: (N, 7) the objects of the wanted classes that show, by their centre, in the level panorama frame.
        labels: Their class indices, or `IGNORED` for one that barely shows.
        meshes: The names of all the meshes in the scene.
        layout: The camera's own room, in the level panorama frame, if the scene is a room.
    """

    camera: ERPCamera
    rgb: Array
    range_m: Array
    semantic: Array
    instance: Array
    boxes: Array
    labels: list[int]
    meshes: list[str]
    layout: RoomLayout | None = None


def semantic_ids(library: Library) -> dict[str, int]:
    """The value of each kind of thing in a semantic map."""
    own = [name for name in library.own_classes if name not in SEMANTIC_IDS]
    return SEMANTIC_IDS | {name: FIRST_OWN_ID + index for index, name in enumerate(own)}


def level_from_camera(rig: Rig) -> Array:
    """The (3, 3) rotation from the rig's camera into the level panorama frame."""
    return Rotation.from_euler("y", -rig.pitch_deg, degrees=True).as_matrix()


@cache
def _rays(rig: Rig) -> Array:
    return (ERPCamera(*rig.lat_range_deg).pixel_rays(*rig.size_px).numpy() @ level_from_camera(rig).T).astype(
        np.float32
    )


def turned_rays(rig: Rig, yaw_rad: float) -> Array:
    """The rays (H, W, 3) of a rig whose level panorama frame is turned by `yaw_rad` in the scene."""
    return (_rays(rig).reshape(-1, 3) @ yaw_matrix(yaw_rad).T).reshape(*rig.size_px, 3)


def shows_clearly(boxes: Array, shares: Array, camera: ERPCamera) -> Array:
    """Whether enough (N,) shows of objects with `boxes` (N, 7) about the camera, which fill `shares` of the image."""
    whole_deg2 = region_areas(box_regions(torch.from_numpy(boxes))).numpy() * math.degrees(1) ** 2
    return shares * 360 * 360 / camera.aspect >= np.maximum(_MIN_AREA_DEG2, _MIN_SHOWN_SHARE * whole_deg2)


def render_frame(
    build: Builder, classes: Sequence[str], library: Library, rig: Rig, seed: int | Sequence[int]
) -> Frame:
    """The scene that `build` makes from `seed`, seen from `rig` at a random roll, with boxes for `classes`."""
    scene = Scene(library, np.random.default_rng(seed))
    camera = ERPCamera(*rig.lat_range_deg, height_m=round(float(scene.rng.uniform(*rig.heights_m)), 3))
    assert camera.height_m is not None
    yaw_rad = scene.rng.uniform(-math.pi, math.pi)
    build(scene, camera.height_m)
    traced = trace(scene, turned_rays(rig, yaw_rad))

    pixels = np.bincount(traced.item.ravel() + 1, minlength=len(scene.items) + 1)[1:]
    objects = [index for index, item in enumerate(scene.items) if item.kind in classes and item.yaw_rad is not None]
    shown = [index for index in objects if pixels[index]]
    boxes = np.reshape([scene.items[index].box() for index in shown], (-1, 7))
    boxes[:, :3] -= scene.camera_m
    turned = turn_boxes(torch.from_numpy(boxes), -yaw_rad)
    clear = shows_clearly(turned.numpy(), pixels[shown] / traced.item.size, camera)
    labels = [
        classes.index(scene.items[index].kind) if counts else IGNORED
        for index, counts in zip(shown, clear, strict=True)
    ]

    ids, rows = semantic_ids(library), np.full(len(scene.items) + 1, NO_INSTANCE, np.uint16)  # the last is the sky's
    rows[shown] = np.arange(len(shown))
    semantic = np.array([*(ids[item.kind] for item in scene.items), 0], np.uint8)[traced.item]
    meshes = sorted({name for item in scene.items for name in item.source.split("+") if name})
    rgb = scene.retouch(traced.rgb, _rays(rig)) if scene.retouch else traced.rgb
    layout = scene.layout and scene.layout.turned(-yaw_rad)
    return Frame(camera, rgb, traced.range_m, semantic, rows[traced.item], turned.numpy(), labels, meshes, layout)
