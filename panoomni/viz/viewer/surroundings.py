"""What stands round one stop in the 3D view: the panorama, the room and its points."""

import io
from contextlib import ExitStack
from typing import Any

import numpy as np
import torch
import trimesh
import viser
from numpy.typing import NDArray
from PIL import Image

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sphere import angles_to_rays
from panoomni.io.inputs import is_video
from panoomni.io.revisit import photo_of, photo_of_frame
from panoomni.io.splats import read_splats
from panoomni.io.video import Video
from panoomni.viz.glb import floor_mesh
from panoomni.viz.style import ROOM_COLOUR
from panoomni.viz.viewer.document import Record
from panoomni.viz.viewer.outlines import yaw_to_wxyz

CLOUDS = ("Gaussians", "Points", "Nothing")
_CUT_AWAY_M = 0.4  # above the camera: a ceiling would hide the room


def _sphere(rgb: NDArray[np.uint8], camera: ERPCamera) -> trimesh.Trimesh:
    """The panorama on the inside of a unit sphere, which hides nothing when it is seen from outside."""
    rows, columns = 49, 97
    uv = torch.stack(torch.meshgrid(torch.linspace(0, 1, columns), torch.linspace(0, 1, rows), indexing="xy"), -1)
    vertices = angles_to_rays(*camera.uv_to_angles(uv)).flatten(0, 1)
    corners = np.arange(rows * columns).reshape(rows, columns)[:-1, :-1].reshape(-1, 1)
    faces = (corners + np.array([0, columns, 1, 1, columns, columns + 1])).reshape(-1, 3)
    jpeg = io.BytesIO()
    Image.fromarray(rgb).save(jpeg, "JPEG", quality=90)
    # It glows, so that no light shades it.
    material = trimesh.visual.material.PBRMaterial(
        baseColorFactor=[0, 0, 0, 255], emissiveFactor=[1, 1, 1], emissiveTexture=Image.open(jpeg), metallicFactor=1
    )
    visual = trimesh.visual.TextureVisuals(uv.flatten(0, 1).numpy() * [1, -1] + [0, 1], material)
    return trimesh.Trimesh(vertices.numpy(), faces, visual=visual, process=False)


class Surroundings:
    """The nodes below `/stop`, which is the panorama frame.

    Attributes:
        record: The one that is shown.
        rgb: Its level panorama (H, W, 3), if that could be read.
    """

    def __init__(self, scene: viser.SceneApi) -> None:
        self._scene, self._frame = scene, scene.add_frame("/stop", show_axes=False)
        self._nodes: dict[str, Any] = {}
        self._open = ExitStack()
        self._video: Video | None = None
        self.record: Record | None = None
        self.rgb: NDArray[np.uint8] | None = None

    @property
    def room(self) -> RoomLayout | None:
        """The room, in the panorama frame."""
        return self.record.objects.room_layout if self.record else None

    @property
    def has_clouds(self) -> bool:
        """Whether the room's points were exported."""
        return "Points" in self._nodes

    def clear(self) -> None:
        """Show nothing."""
        for node in self._nodes.values():
            node.remove()
        self._nodes, self.record, self.rgb = {}, None, None

    def close(self) -> None:
        """Close the video that is open."""
        self._open.close()
        self._video = None

    def _read(self, record: Record) -> NDArray[np.uint8]:
        """A video stays open, since the next frame then costs one frame's decoding."""
        if not is_video(record.source):
            return photo_of(record.source, record.objects).rgb
        if self._video is None or self._video.path != record.source:
            self.close()
            self._video = self._open.enter_context(Video(record.source))
        return photo_of_frame(self._video.frame_at(record.values.get("time_s") or 0.0), record.objects).rgb

    def show(self, record: Record, pose: Pose) -> None:
        """Show `record` at `pose` in the scene. If its image cannot be read, the rest is shown all the same."""
        scene, rgb = self._scene, None
        try:  # first, so that the earlier panorama stays for as long as this takes
            rgb = self._read(record)
            sphere = _sphere(rgb, record.objects.camera)
        finally:
            self.clear()
            self.record, self.rgb = record, rgb
            self._frame.position, self._frame.wxyz = pose[:3], yaw_to_wxyz(pose.heading_rad)
            if rgb is not None:
                plain: Any = {"cast_shadow": False, "receive_shadow": False, "visible": False}
                self._nodes["panorama"] = scene.add_mesh_trimesh("/stop/panorama", sphere, **plain)
            self._add_room(record)

    def _add_room(self, record: Record) -> None:
        scene = self._scene
        if (room := self.room) is not None:
            edges_m, floor = room.edges_m().flatten(0, 1).numpy(), floor_mesh(room)
            self._nodes["room"] = scene.add_line_segments(
                "/stop/room", edges_m, ROOM_COLOUR, thickness=2, thickness_units="screen"
            )
            scene.add_mesh_simple("/stop/room/floor", floor.vertices, floor.faces, color=ROOM_COLOUR, opacity=0.15)
        if "ply" in record.values.get("files", {}):
            splats = read_splats(record.folder / record.values["files"]["ply"])
            centres, covariances, colours, opacities = (part[splats[0][:, 2] < _CUT_AWAY_M] for part in splats)
            self._nodes |= {
                "Gaussians": scene.add_gaussian_splats("/stop/gaussians", centres, covariances, colours, opacities),
                "Points": scene.add_point_cloud(
                    "/stop/points", centres, colours, point_size=0.015, precision="float32"
                ),
            }

    def choose(self, radius_m: float, walls: bool, cloud: str) -> None:
        """Show the panorama at this radius, or not at all with 0, and the walls and one of the `CLOUDS`."""
        if "panorama" in self._nodes and radius_m:
            self._nodes["panorama"].scale = radius_m
        for name, node in self._nodes.items():
            node.visible = {"panorama": radius_m > 0, "room": walls}.get(name, name == cloud)
