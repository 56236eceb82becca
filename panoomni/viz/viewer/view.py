"""Drawing a session: the 3D view with its camera, and the flat panorama."""

import math
from typing import Any

import numpy as np
import torch
import viser
from PIL import Image

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.structures import Detections
from panoomni.io.map_labels import MapSight
from panoomni.io.maps import Box, MapObject
from panoomni.io.results import Objects
from panoomni.io.tables import printable
from panoomni.viz.captions import draw_tags, place_tags
from panoomni.viz.glb import local_origin_m
from panoomni.viz.panorama import draw_on_panorama
from panoomni.viz.style import IGNORED_COLOUR, INK, ROOM_COLOUR, Mark
from panoomni.viz.viewer.outlines import Array, Outlines, Shown, box_segments, polyline
from panoomni.viz.viewer.session import Session
from panoomni.viz.viewer.surroundings import Surroundings

SELECTED_COLOUR = (255, 0, 0)
FIELD_OF_VIEW_DEG = 80
_MAX_CAPTIONS, _MAX_NAMES = 8, 20  # more boxes show only their class: nothing keeps captions apart here
_MAX_NEAR = 100
_FLAT_WIDTH_PX = 1200
_ORBIT_M, _DIP_RAD = 0.05, 0.235  # at the camera, a drag turns the view about a point just ahead
_WHOLE_MAP_M, _AROUND_M = 40.0, 25.0  # a larger map is shown round the camera


def _is_followed(one: MapObject, step: int) -> bool:
    return any(first <= step <= last for first, last in one.seen)


def _angles(direction: Array, pose: Pose) -> tuple[float, float]:
    """The longitude and latitude in the panorama at `pose` of a direction (3,) in the world."""
    x, y, z = direction
    return math.atan2(y, x) - pose.heading_rad, math.atan2(z, math.hypot(x, y))


class View:
    """The scene's frame is the world's, but for a shift to `origin_m` that keeps its numbers small.

    Attributes:
        above: Whether it looks from above. Otherwise it rides with the camera.
        shown: The boxes that are drawn.
        problem: Why the panorama is missing.
    """

    def __init__(self, server: viser.ViserServer, session: Session) -> None:
        self._server, self._session = server, session
        self.surroundings, self._outlines = Surroundings(server.scene), Outlines(server.scene)
        self.origin_m, self.above, self.shown, self.problem = np.zeros(3), False, list[Shown](), ""
        self._near, self._pose, self._reach_m = list[Shown](), Pose(), 2.0
        self._loaded: object = None
        self._sight: MapSight | None = None
        self._path: object = None
        self._path_m, self._centre_m = np.zeros((0, 3)), np.zeros(3)
        self._flat: Image.Image | None = None
        self._must_aim, self._gaze, self._target_m = True, (0.0, -_DIP_RAD), np.zeros(3)
        server.scene.set_background_image(np.full((1, 1, 3), INK, np.uint8))
        server.initial_camera.fov, server.initial_camera.far = math.radians(FIELD_OF_VIEW_DEG), 20_000

    def to_scene(self, box: Box) -> Box:
        """A box of the world in the scene's frame."""
        x, y, z = self.origin_m.tolist()
        return (box[0] - x, box[1] - y, box[2] - z, *box[3:6], float(box[6]))

    def to_world(self, box: Box) -> Box:
        """The inverse of `to_scene`."""
        x, y, z = self.origin_m.tolist()
        return (box[0] + x, box[1] + y, box[2] + z, *box[3:])

    def look(self, above: bool) -> None:
        """Aim anew, from above or from the camera, at the next drawing."""
        self.above, self._must_aim = above, True

    def zoom(self, field_deg: float) -> None:
        """Set the field of view, from bottom to top. Unlike moving closer, that keeps boxes on their objects."""
        for camera in self._cameras():
            camera.fov = math.radians(field_deg)

    def _cameras(self) -> list[Any]:
        """That of a page yet to be opened, and then those of the open ones."""
        return [self._server.initial_camera, *(client.camera for client in self._server.get_clients().values())]

    def _load(self) -> None:
        document, step = self._session.document, self._session.step
        object_map = document.object_map
        if (path := object_map.path if object_map else ()) is not self._path:
            self.origin_m = local_origin_m(object_map) if object_map else np.zeros(3)
            self._path, self._path_m = path, np.reshape([stop.pose[:3] for stop in path], (-1, 3)) - self.origin_m
            self._loaded = None
        if self._loaded == (document, step):
            return
        pose, self._loaded, self.problem = document.pose(step), (document, step), ""
        self._pose = Pose(*np.subtract(pose, [*self.origin_m, 0]).tolist())
        record = None
        try:
            self.surroundings.show(record := document.record(step), self._pose)
        except (PanoOmniError, OSError) as error:
            self.problem = f"{error}{' For an image that has moved, run with --image FILE.' * (record is not None)}"
            if record is None:
                self.surroundings.clear()
        self._flat = None
        if record is not None and (rgb := self.surroundings.rgb) is not None:
            size_px = (_FLAT_WIDTH_PX, max(round(_FLAT_WIDTH_PX / record.objects.camera.aspect), 1))
            self._flat = Image.fromarray(rgb).resize(size_px, Image.Resampling.BILINEAR, reducing_gap=1)

    @property
    def _is_over_map(self) -> bool:
        return self.above and self._session.document.object_map is not None

    def _range_m(self, shown: Shown) -> float:
        return math.dist(shown.box[:2], self._pose[:2])

    def _sure(self) -> dict[int, bool]:
        """By id, the map's objects that saving would label at this step, and whether each surely shows."""
        if (object_map := self._session.document.object_map) is None:
            return {}
        if self._sight is None or self._sight.object_map is not object_map:
            self._sight = MapSight(object_map)
        record = self.surroundings.record
        objects = record.objects if record else Objects(Detections.none(), (), ERPCamera())
        members, _, sure = self._sight.at(self._session.step, objects)
        return {one.id: shows for one, shows in zip(members, sure, strict=True)}

    def _choose(self) -> None:
        """Find the boxes at this step, and those among them that are near enough to belong on its panorama."""
        session, step, every = self._session, self._session.step, []
        for member in session.shown:
            if (box := member.box_at(step)) is not None:
                colour = SELECTED_COLOUR if member.id == session.selected_id else session.document.colour(member.name)
                every.append(Shown(member, self.to_scene(box), colour))
        is_map, room = session.document.object_map is not None, self.surroundings.room
        seen = [one for one in every if not is_map or _is_followed(one.member, step)]
        walls_m = [] if room is None else room.outline_m.norm(dim=1).tolist()
        self._reach_m = max([2.0, *walls_m, *(self._range_m(one) + one.box[3] / 2 for one in seen)])
        sure, self._near = self._sure(), []
        for one in sorted(every, key=self._range_m):
            if one.member.id == session.selected_id or not is_map:
                self._near.append(one)
            elif one.member.id in sure and len(self._near) < _MAX_NEAR:
                self._near.append(one if sure[one.member.id] else one._replace(colour=IGNORED_COLOUR))
        self.shown = every if self.above else self._near

    def _caption(self, shown: Shown) -> str:
        return (
            f"{printable(shown.member.name)} #{shown.member.id} {shown.member.score:.2f}, {self._range_m(shown):.1f} m"
        )

    def _draw_lines(self, captions: bool) -> None:
        session, outlines = self._session, self._outlines
        groups: dict[str, list[Shown]] = {"still": [], "moving": [], "selected": []}
        for one in self.shown:
            groups[
                "selected" if one.member.id == session.selected_id else "moving" if one.member.trail else "still"
            ] += [one]
        for name, members in groups.items():
            outlines.lines(name, *box_segments(members), 4 if name == "selected" else 1.5 if self._is_over_map else 3)
        movers = [one for one in session.shown if one.trail and self.above]
        trails = [polyline(np.array(one.trail)[:, 1:4] - self.origin_m) for one in movers]
        colours = np.array([session.document.colour(one.name) for one in movers], np.uint8).reshape(-1, 3)
        colours = colours.repeat([len(one) for one in trails], axis=0)
        outlines.lines("trails", np.concatenate([np.zeros((0, 2, 3)), *trails]), colours, 1)
        outlines.lines("path", polyline(self._path_m if self.above else self._path_m[:0]), ROOM_COLOUR, 2)
        named = sorted(self.shown, key=lambda one: (one.member.id != session.selected_id, self._range_m(one)))
        texts = [
            self._caption(one)
            if len(named) <= _MAX_CAPTIONS or one.member.id == session.selected_id
            else printable(one.member.name)
            for one in named[: _MAX_NAMES * captions]
        ]
        outlines.captions([(text, one.box) for text, one in zip(texts, named, strict=False)])

    def _aim_from_above(self) -> None:
        here_m, reach_m = np.array(self._pose[:3]), self._reach_m
        is_small = len(self._path_m) and np.ptp(self._path_m, axis=0).max() < _WHOLE_MAP_M
        if not self._must_aim and (is_small or math.dist(here_m, self._centre_m) < _AROUND_M / 2):
            return
        shift_m, self._centre_m = here_m - self._centre_m, here_m
        if is_small:
            points_m = np.concatenate([self._path_m, np.reshape([one.box[:3] for one in self.shown], (-1, 3))])
            low_m, high_m = np.percentile(points_m, [1, 99], axis=0)
            self._centre_m, reach_m = np.array([*(low_m + high_m)[:2] / 2, here_m[2]]), math.dist(low_m, high_m) / 2.5
        reach_m = _AROUND_M if len(self._path_m) and not is_small else max(reach_m, 2.0)
        # A map is seen as its plan shows it, and a result with its image's centre ahead.
        back_m = reach_m * np.array((0, -0.9, 1.8) if len(self._path_m) else (-0.9, 0, 1.8))
        for index, camera in enumerate(self._cameras()):
            if self._must_aim or not index:
                camera.position, camera.look_at = self._centre_m + back_m, self._centre_m - (0, 0, 1)
            else:  # it keeps the user's own angle and distance
                camera.position = camera.position + shift_m

    def _aim_from_camera(self, before: Pose) -> None:
        if not self._must_aim and before == self._pose:
            return
        here_m = np.array(self._pose[:3])
        selected = next((one for one in self.shown if one.member.id == self._session.selected_id), None)
        if selected is not None:
            self._gaze = _angles(selected.box[:3] - here_m, self._pose)
        elif self._must_aim:
            self._gaze = (0.0, -_DIP_RAD)
        else:  # it keeps looking where the user has turned it, unless the page has yet to catch up with the last move
            for camera in self._cameras()[1:]:
                if math.dist(camera.look_at, self._target_m) < _ORBIT_M / 10:
                    self._gaze = _angles(camera.look_at - camera.position, before)
        yaw_rad, pitch_rad = self._gaze[0] + self._pose.heading_rad, self._gaze[1]
        ahead = np.array([math.cos(yaw_rad), math.sin(yaw_rad), math.tan(pitch_rad)]) * math.cos(pitch_rad)
        self._target_m = here_m + _ORBIT_M * ahead
        for camera in self._cameras():
            camera.position, camera.look_at = here_m, self._target_m

    def draw(self, panorama: bool, walls: bool, cloud: str, captions: bool) -> None:
        """Bring the 3D view up to date."""
        before = self._pose
        self._load()
        self._choose()
        # Over a map, the panorama is a ball that marks the camera.
        radius_m = (
            max(0.3, self._reach_m / 25)
            if self._is_over_map
            else 3 * max([5, self._reach_m, *map(self._range_m, self._near)])
        )
        self.surroundings.choose(radius_m * panorama, walls, cloud)
        self._draw_lines(captions)
        if self.above:
            self._aim_from_above()
        else:
            self._aim_from_camera(before)
        self._must_aim = False

    def flat_panorama(self) -> Image.Image | None:
        """The panorama with the near boxes on it, as of the last `draw`."""
        if self._flat is None or (record := self.surroundings.record) is None:
            return None
        boxes = self._pose.from_world(torch.tensor([one.box for one in self._near], dtype=torch.float64).reshape(-1, 7))
        marks = [
            Mark(
                box, one.colour, self._caption(one), one.member.has_front, score=one.member.score, number=one.member.id
            )
            for one, box in zip(self._near, boxes, strict=True)
        ]
        marks.sort(key=lambda mark: (mark.number == self._session.selected_id, -float(mark.box[:2].norm())))
        image = draw_on_panorama(self._flat, record.objects.camera, marks)
        named = [mark for mark in marks if mark.colour != IGNORED_COLOUR]
        draw_tags(image, place_tags(named, record.objects.camera, image.size))
        return image
