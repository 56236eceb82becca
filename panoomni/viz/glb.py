"""Boxes and the room as a glTF binary, which Blender and most 3D viewers open."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import trimesh
from torch import Tensor
from trimesh.visual import TextureVisuals
from trimesh.visual.material import PBRMaterial

from panoomni.geometry.room_layout import RoomLayout
from panoomni.paths import atomic_write
from panoomni.viz.style import ROOM_COLOUR, Colour, Mark

Y_UP = trimesh.transformations.rotation_matrix(-np.pi / 2, [1, 0, 0])  # glTF's; Blender turns it back to z up
_OPACITY = 110
_FLOOR_COLOUR, _FLOOR_DROP_M, _EDGE_RADIUS_M = (150, 150, 150), 0.005, 0.01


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
        *centre, length, width, height, yaw = mark.box.tolist()
        name, pose = f"{number} {mark.caption}", trimesh.transformations.compose_matrix(None, None, (0, 0, yaw), centre)
        box = _painted(trimesh.creation.box((length, width, height)), mark.colour, _OPACITY)
        scene.add_geometry(box, name, name, transform=Y_UP @ pose)
        if mark.has_front:
            cone = _painted(_arrow(0.25 * min(width, height)), mark.colour)
            ahead = trimesh.transformations.translation_matrix([length / 2, 0, 0])
            scene.add_geometry(cone, f"{number} front", f"{number} front", name, ahead)
    if room is not None:
        edges_m = room.edges_m().flatten(0, 1).numpy()
        rods = [trimesh.creation.cylinder(_EDGE_RADIUS_M, sections=6, segment=ends) for ends in edges_m]
        scene.add_geometry(_painted(floor_mesh(room), _FLOOR_COLOUR), "floor", "floor", transform=Y_UP)
        scene.add_geometry(_painted(sum(rods[1:], rods[0]), ROOM_COLOUR), "walls", "walls", transform=Y_UP)
    if points is not None and len(points[0]):
        colours = (255 * points[1] ** 2.2).to(torch.uint8).cpu().numpy()
        scene.add_geometry(trimesh.PointCloud(points[0].cpu().numpy(), colours), "points", "points", transform=Y_UP)
    with atomic_write(path) as partial:
        partial.write_bytes(scene.export(file_type="glb"))
