"""Following objects from one frame to the next, with no look ahead."""

import math

import numpy as np
from torch import Tensor

from panoomni.geometry.pose import Pose
from panoomni.geometry.sphere import wrap_angle
from panoomni.io.results import Objects
from panoomni.tracking.camera import Camera
from panoomni.tracking.image_motion import ImageMotion
from panoomni.tracking.reports import REPORT, as_objects, fading, headings_of, scale_covariances, support
from panoomni.tracking.sightings import STOP, Array, blank, sightings_of, voted_headings
from panoomni.tracking.tracks import Tracks

_POSE_STDS = np.array([0.3, 0.3, math.radians(2)])
_SCALE_STD, _ESTIMATED_SCALE_STD = 0.015, 0.07  # in a room, every length rests on the camera's estimated height
_TOUR_STEP_S = 0.5  # between photos, which have no clock: it only sets how long a track is remembered
_BRIDGED_S = 0.8


class Follower:
    """Gives each object an id, and smooths its box. Without poses, the world's frame is that of the first frame.

    Attributes:
        labels: The number of each class name so far. A walk from a room to a street changes what a model's labels mean.
        turned_rad: Without poses, the sum of the camera's turns as the images show them.
    """

    def __init__(self) -> None:
        self.labels = dict[str, int]()
        self._tracks, self._camera, self._images = Tracks(), Camera(), ImageMotion()
        self._count, self._time_s, self.turned_rad, self._taken_rad = 0, 0.0, 0.0, 0.0

    def glance(self, image: Tensor, time_s: float) -> bool:
        """Take in a frame that is not searched and has no pose.

        Args:
            image: (3, H, W) its level panorama.
            time_s: Its time.

        Returns:
            Whether the camera is at rest.
        """
        turn_rad, is_still = self._images.update(image, time_s)
        self.turned_rad += turn_rad
        return is_still

    def take(self, objects: Objects, time_s: float | None, pose: Pose | Tensor) -> tuple[Array, Array]:
        """Match the next frame's predictions to the tracks so far, and start a track for each that is left.

        Args:
            objects: The frame's N predictions.
            time_s: Its time, or None for a photo of a tour, in which nothing is taken to move.
            pose: Its pose, or else its level panorama (3, H, W), with which the pose is estimated.

        Returns:
            The frame as a `STOP` (1,), and its `SIGHTING`s (N,) with their track ids.
        """
        sightings, tracks, camera = sightings_of(objects, self._count, self.labels), self._tracks, self._camera
        if time_s is None:
            time_s, sightings["usual_speed_m_s"] = self._count * _TOUR_STEP_S, 0
        step_s = max(time_s - self._time_s, 1e-3) if self._count else 0.0
        self._count, self._time_s, stop = self._count + 1, self._time_s + step_s, blank(1, STOP)
        tracks.advance(step_s)
        if isinstance(pose, Pose):
            stop["pose"], stop["z_m"] = (pose.x_m, pose.y_m, pose.heading_rad), pose.z_m
            camera.place(stop["pose"][0], _POSE_STDS, step_s)
            camera.settle(tracks, sightings, stop["pose"][0])
            stop["correction"] = camera.state[:3] - stop["pose"]
        else:
            stop["is_still"] = self.glance(pose, time_s)
            turn_rad, self._taken_rad = wrap_angle(self.turned_rad - self._taken_rad), self.turned_rad
            if step_s:
                heading_rad = camera.state[2] + turn_rad
                camera.advance(step_s, bool(stop["is_still"][0]))
                camera.settle(tracks, sightings, camera.search(tracks, sightings, heading_rad))
            stop["pose"] = camera.state[:3]
        stop["time_s"] = self._time_s
        stop["scale_std"] = _ESTIMATED_SCALE_STD if objects.camera_height_estimated else _SCALE_STD
        sightings["track"] = tracks.update(sightings, camera.state[:3], camera.stds, camera.state[3:5])
        return stop, sightings

    def report(self, objects: Objects, score_thr: float) -> Objects:
        """`objects`, which `take` had last, with the tracks as they now stand in place of its own boxes."""
        rows, pose = self._tracks.rows, self._camera.state[:3]
        (states, covariances), reports = self._tracks.estimates(), blank(len(rows), REPORT)
        # With no known scale, bearings add little to a range, so each is given as it seems.
        states[:, :2] = pose[:2] + (states[:, :2] - pose[:2]) * np.exp(states[:, 4:])
        for name in ("id", "label", "has_front"):
            reports[name] = rows[name]
        reports["score"] = rows["score"] * support(rows["hits"], self._count) * fading(rows["unseen_s"], _BRIDGED_S * 3)
        reports["is_bridged"] = rows["missed"] > 0
        reports["covariance"] = covariances[:, :2, :2] + scale_covariances(states[:, :2] - pose[:2])
        reports["velocity_m_s"] = states[:, 2:4] * (rows["shares"][:, 1:] > 0.5)
        yaws_rad = headings_of(reports["velocity_m_s"], voted_headings(rows["votes"]))
        reports["box"] = np.column_stack([states[:, :2], rows["z_m"], rows["sizes_m"], yaws_rad])
        return as_objects(reports[rows["unseen_s"] <= _BRIDGED_S], pose, objects, list(self.labels), score_thr)
