"""Results in a browser, in 3D, served on loopback by viser."""

import contextlib
import io
import os
import re
import threading
from collections.abc import Sequence
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
import trimesh
import viser
import websockets.asyncio.server
from numpy.typing import NDArray
from PIL import Image

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import box_outlines, box_points
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.placement import Placement
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sphere import angles_to_rays
from panoomni.io.capture import Capture
from panoomni.io.inputs import is_video
from panoomni.io.photos import Photo, develop, read_photo
from panoomni.io.recognition import Reading
from panoomni.io.results import Objects, read_results
from panoomni.io.splats import read_splats
from panoomni.io.video import Video
from panoomni.viz.glb import floor_mesh
from panoomni.viz.style import INK, ROOM_COLOUR, Mark, object_marks

_OWN_PAGES = re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")
_FRONT_CROSS = (((1, -1, -1), (1, 1, 1)), ((1, 1, -1), (1, -1, 1)))
_CUT_AWAY_M = 0.4  # above the camera: a ceiling would hide the room
_MAX_CAPTIONS = 8  # more boxes show only their class: nothing keeps captions apart here
_SHOWN = ("Gaussians", "Points", "Nothing")


def _sphere(rgb: NDArray[np.uint8], camera: ERPCamera, radius_m: float) -> trimesh.Trimesh:
    """The panorama on the inside of a sphere, which hides nothing when it is seen from outside."""
    rows, columns = 49, 97
    uv = torch.stack(torch.meshgrid(torch.linspace(0, 1, columns), torch.linspace(0, 1, rows), indexing="xy"), -1)
    vertices = radius_m * angles_to_rays(*camera.uv_to_angles(uv)).flatten(0, 1)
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


def _photo(source: Path, time_s: float, objects: Objects) -> Photo:
    """The photo, or a video's frame, read again as it was for `objects`."""
    placement = objects.placement or Placement(objects.camera.lat_min_deg, objects.camera.lat_max_deg)
    capture = Capture(pitch_deg=placement.pitch_deg, roll_deg=placement.roll_deg)
    if not is_video(source):
        return read_photo(source, capture, reading=Reading(objects.layout, placement))
    with Video(source) as video:
        return develop(video.frame_at(time_s).load, capture, Reading(objects.layout, placement))


def _segments(mark: Mark) -> NDArray[np.float32]:
    cross = box_points(mark.box, mark.box.new_tensor(_FRONT_CROSS))
    return torch.cat([box_outlines(mark.box, 2), cross[: 2 * mark.has_front]]).numpy()


class Viewer:
    """Serves `results`, files that `panoomni detect` wrote, until `server.stop()`.

    Args:
        image: The photo or video of the one result, in place of the `source` that it names.
        port: The first to try.
    """

    def __init__(self, results: Sequence[Path], image: Path | None = None, port: int = 8080) -> None:
        root = os.path.commonpath([path.absolute().parent for path in results])
        self._paths = {path.absolute().relative_to(root).with_suffix("").as_posix(): path for path in results}
        self._image, self._lock = image, threading.RLock()
        self._boxes: list[tuple[Any, Any, Mark]] = []
        self._ticks: dict[str, Any] = {}
        self._clouds: dict[str, Any] = {}
        self._panorama: Any = None
        self._room: tuple[Any, RoomLayout] | None = None
        if next(read_results(results[0]), None) is None:
            raise PanoOmniError(f"{results[0]} is empty. Run `panoomni detect` again.")
        # viser lets any web page connect, which could then read the user's photos.
        guarded = partial(websockets.asyncio.server.serve, origins=[_OWN_PAGES])
        with mock.patch("websockets.asyncio.server.serve", guarded), contextlib.redirect_stdout(io.StringIO()):
            self.server = viser.ViserServer("127.0.0.1", port, "panoomni", verbose=False)
        self.url = f"http://127.0.0.1:{self.server.get_port()}"
        self._add_controls()
        self._open()

    def _add_controls(self) -> None:
        gui: Any = self.server.gui  # its handles are typed as read-only
        camera = self.server.initial_camera
        gui.configure_theme(dark_mode=True, show_logo=False, show_share_button=False)
        self.server.scene.set_background_image(np.full((1, 1, 3), INK, np.uint8))
        camera.position, camera.look_at, camera.fov = (0, 0, 0), (0.05, 0, -0.012), 1.4
        self._file = gui.add_dropdown("File", list(self._paths))
        self._record = gui.add_slider("Record", 0, 1, 1, 0)
        self._status = gui.add_text("Shown", "", disabled=True)
        self._note = gui.add_text("Note", "", multiline=True, disabled=True)
        self._score = gui.add_slider("Least score", 0.0, 1.0, 0.01, 0.0)
        self._backdrop = gui.add_checkbox("Panorama", True)
        self._cloud = gui.add_dropdown("Room", _SHOWN, initial_value="Points")
        self._walls = gui.add_checkbox("Floor and walls", True)
        self._captions = gui.add_checkbox("Captions", True)
        gui.add_button("From the camera").on_click(partial(self._look, above=False))
        gui.add_button("From above").on_click(partial(self._look, above=True))
        self._classes = gui.add_folder("Classes")
        self._file.on_update(lambda _: self._open())
        self._record.on_update(lambda _: self._show())
        for control in (self._score, self._backdrop, self._cloud, self._walls, self._captions):
            control.on_update(lambda _: self._filter())

    def _look(self, event: Any, above: bool) -> None:
        reach_m = max([2.0, *(float(mark.box[:2].norm()) for *_, mark in self._boxes)])
        if self._room is not None:
            reach_m = max(2.0, float(self._room[1].outline_m.norm(dim=1).max()))
        camera = event.client.camera
        camera.position = (-0.9 * reach_m, 0, 1.8 * reach_m) if above else (0, 0, 0)
        camera.look_at = (0, 0, -1) if above else (0.05, 0, -0.012)

    def _open(self) -> None:
        with self._lock:
            count = 0
            with contextlib.suppress(PanoOmniError):  # `_show` reports it
                count = sum(1 for _ in read_results(self._paths[self._file.value]))
            self._record.max, self._record.visible = max(count - 1, 1), count > 1
            if self._record.value:
                self._record.value = 0
            self._show()

    def _add_surroundings(self, record: dict[str, Any], objects: Objects, folder: Path) -> None:
        scene, camera = self.server.scene, objects.camera
        if "ply" in record.get("files", {}):
            splats = read_splats(folder / record["files"]["ply"])
            centres, covariances, colours, opacities = (part[splats[0][:, 2] < _CUT_AWAY_M] for part in splats)
            self._clouds = {
                "Gaussians": scene.add_gaussian_splats("/result/gaussians", centres, covariances, colours, opacities),
                "Points": scene.add_point_cloud(
                    "/result/points", centres, colours, point_size=0.015, precision="float32"
                ),
            }
        if self._image is None and "source" not in record:
            raise PanoOmniError("The result does not name its image.")
        photo = _photo(self._image or folder / record["source"], record.get("time_s", 0), objects)
        radius_m = 3 * max([5.0, *(one["distance_m"] + one["length_m"] for one in objects)])
        if objects.room_layout is not None:
            radius_m = max(radius_m, 3 * float(objects.room_layout.outline_m.norm(dim=1).max()))
        self._panorama = scene.add_mesh_trimesh(
            "/result/panorama", _sphere(photo.rgb, camera, radius_m), cast_shadow=False, receive_shadow=False
        )

    def _show(self) -> None:
        with self._lock:
            scene, path, note = self.server.scene, self._paths[self._file.value], ""
            scene.add_frame("/result", show_axes=False).remove()
            scene.add_frame("/result", show_axes=False)
            self._boxes, self._clouds, self._panorama, self._room = [], {}, None, None
            try:
                for record, objects in islice(read_results(path), int(self._record.value), int(self._record.value) + 1):
                    for index, mark in enumerate(object_marks(objects)):
                        self._add_box(f"/result/box{index}", mark)
                    if objects.room_layout is not None:
                        self._add_room(objects.room_layout)
                    self._add_surroundings(record, objects, path.parent)
            except (PanoOmniError, OSError) as error:
                note = f"{error} For an image that has moved, run with --image FILE."
            self._note.value, self._note.visible, self._cloud.visible = note, bool(note), bool(self._clouds)
            self._walls.visible = self._room is not None
            self._filter()

    def _add_room(self, room: RoomLayout) -> None:
        scene, edges_m, floor = self.server.scene, room.edges_m().flatten(0, 1).numpy(), floor_mesh(room)
        lines = scene.add_line_segments("/result/room", edges_m, ROOM_COLOUR, thickness=2, thickness_units="screen")
        scene.add_mesh_simple("/result/room/floor", floor.vertices, floor.faces, color=ROOM_COLOUR, opacity=0.15)
        self._room = (lines, room)

    def _add_box(self, node: str, mark: Mark) -> None:
        scene, (x, y, z, _, _, height, _) = self.server.scene, mark.box.tolist()
        lines = scene.add_line_segments(node, _segments(mark), mark.colour, thickness=3, thickness_units="screen")
        label = scene.add_label(f"{node}/label", mark.name, position=(x, y, z + height / 2), anchor="bottom-center")
        self._boxes.append((lines, label, mark))
        if mark.name not in self._ticks:
            with self._classes:
                self._ticks[mark.name] = self.server.gui.add_checkbox(mark.name, True)
            self._ticks[mark.name].on_update(lambda _: self._filter())

    def _filter(self) -> None:
        with self._lock:
            for lines, _, mark in self._boxes:
                lines.visible = mark.score >= self._score.value and self._ticks[mark.name].value
            count = sum(lines.visible for lines, *_ in self._boxes)
            for _, label, mark in self._boxes:
                label.text = mark.caption if count <= _MAX_CAPTIONS else mark.name
                label.visible = self._captions.value
            for kind, cloud in self._clouds.items():
                cloud.visible = kind == self._cloud.value
            if self._panorama is not None:
                self._panorama.visible = self._backdrop.value
            if self._room is not None:
                self._room[0].visible = self._walls.value
            self._status.value = f"{count} of {len(self._boxes)} objects"
