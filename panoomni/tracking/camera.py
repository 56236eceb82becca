"""The camera's pose at the latest frame, from the objects that it sees again."""

import math

import numpy as np

from panoomni.geometry.sphere import wrap_angle
from panoomni.tracking.sightings import TAIL, Array, diagonal, turned, view_errors, views_of
from panoomni.tracking.tracks import Tracks, best_pairs

# Of x, y and heading: the standard deviations of their first rates, and of the rates' change in a second.
_FIRST_RATES, ACCELERATIONS = np.array([8.0, 8.0, 0.5]), np.array([1.5, 1.5, 0.5])
_TRIED_TURNS, _TRIED_SHIFTS, _SUREST = 48, 24, 14
_IMAGE_TURN_ODDS = 3.0
_SLACK_M = 0.4  # from this near, fitting finds the way


class Camera:
    """A Kalman filter whose `state` is x, y and heading in the world, in metres and radians, and their rates."""

    def __init__(self) -> None:
        self.state, self._covariance = np.zeros(6), np.diag([1e-6] * 3 + [*_FIRST_RATES**2])

    @property
    def stds(self) -> Array:
        """The standard deviations (3,) of its pose."""
        return np.sqrt(self._covariance.diagonal()[:3])

    def place(self, pose: Array, stds: Array, step_s: float) -> None:
        """Take a pose (3,) that was given, with its standard deviations (3,)."""
        self.state = np.array([*pose, *((pose[:2] - self.state[:2]) / step_s if step_s else (0, 0)), 0])
        self._covariance = np.diag([*stds**2, 1, 1, 1])

    def advance(self, step_s: float, is_still: bool) -> None:
        """Predict it `step_s` later. It keeps its speed and its rate of turn, unless the images show it at rest."""
        if is_still:
            self.state[3:], self._covariance = 0, np.diag([1e-5] * 3 + [0.1] * 3)
            return
        self.state[3:5] = turned(self.state[3:5], self.state[5] * step_s)
        motion = np.eye(6) + step_s * np.eye(6, k=3)
        noise = step_s * np.kron([[step_s**2 / 3, step_s / 2], [step_s / 2, 1]], np.diag(ACCELERATIONS**2))
        self.state, self._covariance = motion @ self.state, motion @ self._covariance @ motion.T + noise

    def search(self, tracks: Tracks, sightings: Array, image_heading_rad: float) -> Array:
        """The pose (3,) that explains most sightings, roughly. A camera may turn by any angle between frames."""
        expected, stds, tracks, sightings = self.state[:3], self.stds, tracks.surest(_SUREST), sightings[:_SUREST]

        def merits(poses: Array, pose_stds: Array) -> Array:
            odds = tracks.odds(sightings, poses, pose_stds).max(-2).clip(0)
            misfits = np.square((poses - expected)[:, :2] / stds[:2]).sum(-1)
            by_image = np.isclose(wrap_angle(poses[:, 2] - image_heading_rad), 0)
            turns = np.minimum(np.square(wrap_angle(poses[:, 2] - expected[2]) / stds[2]) / 2, np.where(by_image, 1, 6))
            support = np.minimum(*((odds * sightings["score"]).max(axis, initial=0).sum(-1) for axis in (-1, -2)))
            return support - misfits / 2 - turns + _IMAGE_TURN_ODDS * by_image

        poses = np.tile(expected, (_TRIED_TURNS + 1, 1))
        poses[:, 2] += [
            wrap_angle(image_heading_rad - expected[2]),
            *wrap_angle(np.linspace(0, math.tau, _TRIED_TURNS, False)),
        ]
        best = merits(poses, np.array([*stds[:2], math.pi / _TRIED_TURNS])).argmax()
        trials = []
        for pose in poses[sorted({0, 1, int(best)})]:
            # Any sighting of a still object would put the camera here.
            places_m = tracks.rows["states"][:, :1, :2] - turned(sightings["box"][:, :2], pose[2])
            pairs = tracks.rows["label"][:, None] == sightings["label"]
            pairs &= (np.linalg.norm(places_m - pose[:2], axis=-1) < 3 * stds[0]) & (stds[0] > _SLACK_M)
            doubts = np.broadcast_to(np.exp(sightings["view"][:, 1]) / (sightings["score"] + 0.01), pairs.shape)
            places_m = places_m[pairs][
                np.argsort((doubts * (1 + tracks.rows["missed"][:, None]))[pairs])[:_TRIED_SHIFTS]
            ]
            trials += [pose, *([*place_m, pose[2]] for place_m in places_m)]
        poses = np.array(trials)
        pose = poses[merits(poses, np.minimum(stds, [_SLACK_M, _SLACK_M, 0.03])).argmax()]
        if abs(pose[2] - expected[2]) > 3 * stds[2]:  # a jerk, which says nothing of the rate of turn
            self.state[2] = pose[2]
        return pose

    def settle(self, tracks: Tracks, sightings: Array, pose: Array) -> None:
        """Fit it to the sightings, starting from a rough pose (3,)."""
        precision, state = np.linalg.inv(self._covariance), np.array([*pose, *self.state[3:]])
        for slack in ([_SLACK_M, _SLACK_M, 0.05], [0.2, 0.2, 0.015]):
            odds = tracks.odds(sightings, state[:3], np.minimum(self.stds, slack))
            old, new = best_pairs(odds.max(1))
            which = old, odds[old, :, new].argmax(-1)
            views, _, covariances = (part[which] for part in tracks.expect(state[:3]))
            jacobians = np.zeros((len(old), 2, 6))
            jacobians[..., :2], jacobians[:, 0, 2] = -views_of(tracks.rows["states"][which][:, :2] - state[:2])[1], -1
            errors = view_errors(sightings["view"][new], views)[..., None]
            weights = np.linalg.inv(covariances + diagonal(sightings["stds"][new] ** 2))
            left = errors
            for _ in range(3):
                trust = np.minimum((TAIL + 2) / (TAIL + left.swapaxes(1, 2) @ weights @ left), 1)
                weighed = jacobians.swapaxes(1, 2) @ (trust * weights)
                covariance = np.linalg.inv(precision + (weighed @ jacobians).sum(0))
                step = covariance @ ((weighed @ errors).sum(0)[:, 0] + precision @ (self.state - state))
                left = errors - jacobians @ step[:, None]
            state = state + step
        self.state, self._covariance = state, covariance
