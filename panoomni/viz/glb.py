"""Boxes and the room, or a map, as a glTF binary, which Blender and most 3D viewers open."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import trimesh
from numpy.typing import NDArray
from torch import Tensor
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from panoomni.geometry.room_layout import RoomLayout
from panoomni.io.maps import ObjectMap
from panoomni.io.tables import printable
from panoomni.paths import atomic_write
from panoomni.viz.style import ROOM_COLOUR, Colour, Mark, name_colours

Y_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])  # glTF's; Blender turns it back to z up
_OPACITY = 110
_FLOOR_COLOUR, _FLOOR_DROP_M, _EDGE_RADIUS_M = (150, 150, 150), 0.005, 0.01
_FAR_M, _RIBBON_M = 5000, 0.08


def _painted(mesh: trimesh.Trimesh, colour: Colour, opacity: int = 255) -> trimesh.Trimesh:
    linear = [round(255 * (value / 255) ** 2.2) for value in colour]
    mode = "BLEND" if opacity < 255 else "OPAQUE"
    mesh.visual = TextureVisuals(
        material=PBRMaterial(baseColorFactor=[*linear, opacity], alphaMode=mode, metallicFactor=0)
    )
    return mesh


def _arrow(length_m: float) -> trimesh.Trimesh:
    """A cone on the origin that points along x."""
    along_x = trimesh.transformations.rotation_matrix(np.pi / 2, [0, 1, 0])
    return trimesh.creation.cone(0.4 * length_m, length_m, 12, along_x)


def floor_mesh(room: RoomLayout) -> trimesh.Trimesh:
    """The floor, facing up. It lies a little low, so that it does not flicker through the boxes that stand on it."""
    # The camera sees the whole outline, so a fan of triangles from beneath it covers the floor.
    fan_m = np.pad(room.edges_m()[0].numpy(), ((0, 0), (0, 1), (0, 0)))
    fan_m[..., 2] = room.floor_z_m - _FLOOR_DROP_M
    return trimesh.Trimesh(**trimesh.triangles.to_kwargs(fan_m[trimesh.triangles.nondegenerate(fan_m, height=1e-4)]))


def _add_box(scene: trimesh.Scene, number: int, mark: Mark) -> None:
    *centre, length, width, height, yaw = mark.box.tolist()
    name, pose = f"{number} {mark.caption}", trimesh.transformations.compose_matrix(None, None, (0, 0, yaw), centre)
    box = _painted(trimesh.creation.box((length, width, height)), mark.colour, _OPACITY)
    scene.add_geometry(box, name, name, transform=Y_UP @ pose)
    if mark.has_front:
        cone = _painted(_arrow(0.25 * min(width, height)), mark.colour)
        ahead = trimesh.transformations.translation_matrix([length / 2, 0, 0])
        scene.add_geometry(cone, f"{number} front", f"{number} front", name, ahead)


def _save(path: Path, scene: trimesh.Scene) -> None:
    with atomic_write(path) as partial:
        partial.write_bytes(scene.export(file_type="glb"))


def write_glb(
    path: Path, marks: Sequence[Mark], points: tuple[Tensor, Tensor] | None = None, room: RoomLayout | None = None
) -> None:
    """Write each box as an object named by its caption, with a cone on any front, and a cone for the camera.

    Args:
        path: The GLB file.
        marks: The boxes, with their colours and captions.
        points: A point cloud to add: positions (N, 3) in the panorama frame in metres, and RGB (N, 3) from 0 to 1.
        room: It adds the `floor`, and the `walls` as their edges only, so that they hide nothing.
    """
    scene = trimesh.Scene()
    scene.add_geometry(_painted(_arrow(0.2), (255, 255, 255)), "camera", "camera", transform=Y_UP)
    for number, mark in enumerate(marks, 1):
        _add_box(scene, number, mark)
    if room is not None:
        edges_m = room.edges_m().flatten(0, 1).numpy()
        rods = [trimesh.creation.cylinder(_EDGE_RADIUS_M, sections=6, segment=ends) for ends in edges_m]
        scene.add_geometry(_painted(floor_mesh(room), _FLOOR_COLOUR), "floor", "floor", transform=Y_UP)
        scene.add_geometry(_painted(sum(rods[1:], rods[0]), ROOM_COLOUR), "walls", "walls", transform=Y_UP)
    if points is not None and len(points[0]):
        colours = (255 * points[1] ** 2.2).to(torch.uint8).cpu().numpy()
        scene.add_geometry(trimesh.PointCloud(points[0].cpu().numpy(), colours), "points", "points", transform=Y_UP)
    _save(path, scene)


def local_origin_m(object_map: ObjectMap) -> NDArray[np.float64]:
    """A round point (3,) of the world near the path. Float32 keeps millimetres about it, and not about UTM's origin.

    It is the world's own origin for a path that starts within 5 km of that.
    """
    start_m = np.array(object_map.path[0].pose[:3] if object_map.path else (0, 0, 0), float)
    return np.where(np.abs(start_m) > _FAR_M, start_m.round(-2), 0.0)


def _ribbon(points_m: NDArray[np.float64]) -> trimesh.Trimesh:
    """A level band along the points (N, 3), with a face to each side. Many viewers do not show a plain line."""
    steps_m = np.diff(points_m, axis=0)
    sideways = np.cross(steps_m, (0, 0, 1))
    sideways_m = _RIBBON_M / 2 * sideways / np.linalg.norm(sideways, axis=1, keepdims=True).clip(1e-9)
    corners_m = np.stack([ends + side * sideways_m for ends in (points_m[:-1], points_m[1:]) for side in (1, -1)], 1)
    faces = 4 * np.arange(len(steps_m))[:, None] + np.array([0, 2, 1, 1, 2, 3, 0, 1, 2, 1, 3, 2])
    return trimesh.Trimesh(corners_m.reshape(-1, 3), faces.reshape(-1, 3), process=False)


def write_map_glb(path: Path, object_map: ObjectMap) -> None:
    """Write each object as a box named by its id and class, the `path`, and a cone at its `start`.

    Positions are relative to `local_origin_m`, which the scene's extras hold as `origin_m`.
    """
    origin_m, colours = local_origin_m(object_map), name_colours(one.name for one in object_map.objects)
    scene = trimesh.Scene(metadata={"origin_m": origin_m.tolist()})
    points_m = np.array([stop.pose[:3] for stop in object_map.path], float).reshape(-1, 3) - origin_m
    if len(points_m):
        turn = (0, 0, object_map.path[0].pose.heading_rad)
        pose = trimesh.transformations.compose_matrix(None, None, turn, points_m[0])
        scene.add_geometry(_painted(_arrow(0.3), (255, 255, 255)), "start", "start", transform=Y_UP @ pose)
    if len(points_m) > 1:
        scene.add_geometry(_painted(_ribbon(points_m), ROOM_COLOUR), "path", "path", transform=Y_UP)
    for one in object_map.objects:
        box = torch.from_numpy(np.subtract(one.box, np.pad(origin_m, (0, 4))))
        _add_box(scene, one.id, Mark(box, colours[one.name], printable(one.name), one.has_front))
    _save(path, scene)
