"""The tracks as they stand at the latest frame. Each has two Kalman filters, one if it is still and one if it moves."""

import itertools

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import softmax

from panoomni.tracking.sightings import (
    TAIL,
    Array,
    blank,
    diagonal,
    heading_votes,
    log_odds,
    scale_stds,
    turned,
    unlikeness,
    view_errors,
    views_of,
)

# A state is x, y, their velocities, and the log factor by which the object seems too far. `shares` are the
# probabilities of being still and of moving. `lead` is the label's majority, and `last` the latest box's z and score.
_TRACK = np.dtype(
    [
        ("id", int), ("label", int), ("lead", float), ("has_front", bool), ("usual_speed_m_s", float),
        ("states", float, (2, 5)), ("covariances", float, (2, 5, 5)), ("shares", float, 2),
        ("sizes_m", float, 3), ("z_m", float), ("score", float), ("votes", complex, 2),
        ("hits", int), ("missed", int), ("unseen_s", float),
    ]
)  # fmt: skip
_STILL_SHARE, _SWITCHES_PER_S = 0.85, 0.05
_SCALE_STD, _SCALE_DRIFT = 0.08, 0.02  # the scene's own error of scale is in it
_WANDER = 0.04  # in a second, as a share of a still object's size: its centre seems to shift with the view
ACCELERATION_SHARE, LEAST_ACCELERATION_M_S2 = 0.18, 0.6  # the share is of the usual speed, in a second
INDEPENDENT_AFTER_S = 0.2  # frames that are closer than this repeat each other's errors
_MEMORY_S = 1.0
_LOST_AFTER_S, _STILL_LOST_AFTER_S, _LOST_AFTER_FRAMES, _SURE_HITS = 1.5, 10.0, 3, 3


def accelerations_m_s2(usual_speeds_m_s: Array) -> Array:
    """The standard deviation of the change of velocity in a second."""
    return np.maximum(ACCELERATION_SHARE * usual_speeds_m_s, LEAST_ACCELERATION_M_S2)


def best_pairs(odds: Array) -> tuple[Array, Array]:
    """The rows and columns, each used once, whose log odds (T, N) are positive and have the greatest sum."""
    rows, columns = linear_sum_assignment(odds.clip(0), maximize=True)
    return rows[kept := odds[rows, columns] > 0], columns[kept]


def _mixed(shares: Array, states: Array, covariances: Array) -> tuple[Array, Array]:
    """The means (T, K, 5) and covariances (T, K, 5, 5) of K mixtures (T, K, 2) of each track's two filters."""
    means = shares @ states
    gaps = states[:, None] - means[:, :, None]
    return means, np.einsum("tkm,tkmij->tkij", shares, covariances[:, None] + gaps[..., None] * gaps[..., None, :])


class Tracks:
    """`rows` holds the T tracks. Poses are x, y and heading in the world, in metres and radians."""

    def __init__(self) -> None:
        self.rows, self._ids, self._step_s = blank(0, _TRACK), itertools.count(1), 0.0

    def surest(self, count: int) -> "Tracks":
        """A copy with only the best of those that were seen lately."""
        few = Tracks()
        few.rows = self.rows[np.argsort(-self.rows["score"] / (1 + self.rows["missed"]), kind="stable")[:count]]
        return few

    def advance(self, step_s: float) -> None:
        """Predict them `step_s` later, and forget those that are lost."""
        rows, self._step_s = self.rows, step_s
        rows["unseen_s"] += step_s
        is_landmark = (rows["shares"][:, 0] > 0.5) & (rows["hits"] >= _SURE_HITS)
        in_time = rows["unseen_s"] < np.where(is_landmark, _STILL_LOST_AFTER_S, _LOST_AFTER_S)
        self.rows = rows = rows[in_time | (rows["missed"] < _LOST_AFTER_FRAMES)]
        switch = min(_SWITCHES_PER_S * step_s, 0.3) * (rows["usual_speed_m_s"] > 0)[:, None, None]
        flows = rows["shares"][:, None] * (np.eye(2) + switch * (1 - 2 * np.eye(2))) + 1e-12 * np.eye(2)
        rows["shares"] = flows.sum(-1)
        states, covariances = _mixed(flows / rows["shares"][..., None], rows["states"], rows["covariances"])
        motion = np.stack([np.diag([1.0, 1, 0, 0, 1]), np.eye(5) + step_s * np.eye(5, k=2) * [0, 0, 1, 1, 0]])
        drift = np.zeros((5, 5))
        drift[:4, :4] = np.kron([[step_s**2 / 3, step_s / 2], [step_s / 2, 1]], np.eye(2))
        noise = diagonal(np.square(_WANDER * rows["sizes_m"][:, :2].max(-1)[:, None] * [1, 1, 0, 0, 0]))
        noise = np.stack([noise, noise + accelerations_m_s2(rows["usual_speed_m_s"])[:, None, None] ** 2 * drift], 1)
        noise[..., 4, 4] = _SCALE_DRIFT**2
        rows["states"] = (motion @ states[..., None])[..., 0]
        rows["covariances"] = motion @ covariances @ motion.swapaxes(1, 2) + step_s * noise

    def expect(self, poses: Array) -> tuple[Array, Array, Array]:
        """From poses (..., 3): each filter's view (..., T, 2, 2), its Jacobian by the state, and its covariance."""
        states = self.rows["states"]
        views, by_place = views_of(states[..., :2] - poses[..., None, None, :2])
        views[..., 0] -= poses[..., None, None, 2]
        views[..., 1] += states[..., 4]
        jacobians = np.zeros((*views.shape, 5))
        jacobians[..., :2], jacobians[..., 1, 4] = by_place, 1
        return views, jacobians, jacobians @ self.rows["covariances"] @ jacobians.swapaxes(-1, -2)

    def odds(self, sightings: Array, poses: Array, pose_stds: Array) -> Array:
        """The log odds (..., T, 2, N) that each sighting is of each track's filter, from poses (..., 3)."""
        views, _, covariances = self.expect(poses)
        shift = pose_stds[0] * np.exp(-views[..., 1])
        covariances = covariances + diagonal(np.stack([shift**2 + pose_stds[2] ** 2, shift**2], -1))
        errors = view_errors(sightings["view"], views[..., None, :])
        odds = log_odds(errors, covariances[..., None, :, :] + diagonal(sightings["stds"] ** 2))
        rows = self.rows
        # A track that is often missed explains a sighting less well.
        habit = np.log(rows["shares"]) - 0.7 * np.log1p(rows["missed"])[:, None] - 0.5 / rows["hits"][:, None]
        return odds + habit[..., None] - unlikeness(rows["label"], rows["sizes_m"], sightings)[:, None]

    def update(self, sightings: Array, pose: Array, pose_stds: Array, camera_velocity_m_s: Array) -> Array:
        """Take in one frame. Returns the track id (N,) of each sighting."""
        odds = self.odds(sightings, pose, pose_stds)
        old, new = best_pairs(np.logaddexp(odds[:, 0], odds[:, 1]))
        self.rows["missed"] += 1
        self.rows[old] = self._corrected(old, sightings[new], pose, odds[old, :, new])
        unknown, ids = np.setdiff1d(np.arange(len(sightings)), new), np.zeros(len(sightings), int)
        born = self._born(sightings[unknown], pose, camera_velocity_m_s)
        ids[new], ids[unknown] = self.rows["id"][old], born["id"]
        self.rows = np.concatenate([self.rows, born])
        return ids

    def _corrected(self, old: Array, sightings: Array, pose: Array, odds: Array) -> Array:
        rows, news = self.rows[old], min(self._step_s / INDEPENDENT_AFTER_S, 1) + 1e-3
        views, jacobians, covariances = (part[old] for part in self.expect(pose))
        errors, noise = view_errors(sightings["view"][:, None], views), diagonal(sightings["stds"] ** 2)[:, None]
        misfits = errors[..., None, :] @ np.linalg.solve(covariances + noise, errors[..., None])
        noise = noise * np.maximum((TAIL + misfits) / (TAIL + 2), 1) / news
        gains = np.linalg.solve(covariances + noise, jacobians @ rows["covariances"]).swapaxes(-1, -2)
        rows["states"] += (gains @ errors[..., None])[..., 0]
        rows["covariances"] -= gains @ jacobians @ rows["covariances"]
        rows["shares"] = softmax((1 - news) * np.log(rows["shares"]) + news * odds, -1) + 1e-12

        rows["lead"] += sightings["score"] * np.where(sightings["label"] == rows["label"], 1, -1)
        for name in ("label", "has_front", "usual_speed_m_s"):
            rows[name] = np.where(rows["lead"] < 0, sightings[name], rows[name])
        rows["hits"] += 1
        share = np.maximum(1 / rows["hits"], -np.expm1(-rows["unseen_s"] / _MEMORY_S))[:, None]
        rows["sizes_m"] += share * (sightings["box"][:, 3:6] - rows["sizes_m"])
        rows["votes"] += share * (heading_votes(sightings, pose[2]) - rows["votes"])
        rows["score"] += share[:, 0] * (sightings["presence"] - rows["score"])
        rows["z_m"] += np.sqrt(share[:, 0]) * (sightings["box"][:, 2] - rows["z_m"])
        rows["lead"], rows["missed"], rows["unseen_s"] = abs(rows["lead"]), 0, 0
        return rows

    def _born(self, sightings: Array, pose: Array, camera_velocity_m_s: Array) -> Array:
        rows, boxes = blank(len(sightings), _TRACK), sightings["box"]
        for name in ("label", "has_front", "usual_speed_m_s"):
            rows[name] = sightings[name]
        rows["score"] = sightings["presence"]
        rows["id"], rows["hits"], rows["lead"] = [next(self._ids) for _ in rows], 1, sightings["score"]
        rows["sizes_m"], rows["z_m"], rows["votes"] = boxes[:, 3:6], boxes[:, 2], heading_votes(sightings, pose[2])
        speeds_m_s, offsets_m = sightings["usual_speed_m_s"], turned(boxes[:, :2], pose[2])
        moves = (1 - _STILL_SHARE) * (speeds_m_s > 0) + 1e-12
        rows["shares"] = np.stack([1 - moves, moves], -1)
        rows["states"][..., :2] = (pose[:2] + offsets_m)[:, None]
        scales = np.hypot(scale_stds(sightings["score"]) / 2, _SCALE_STD)
        # Each column is an independent cause of error.
        causes, ahead = np.zeros((len(rows), 5, 6)), turned(np.array([1.0, 0]), boxes[:, 6] + pose[2])
        causes[:, :2, 0] = turned(offsets_m, np.pi / 2) * sightings["stds"][:, :1]
        causes[:, :2, 1] = offsets_m * sightings["stds"][:, 1:]
        causes[:, :2, 2], causes[:, 4, 2] = -scales[:, None] * offsets_m, scales
        causes[:, 2:4, 3] = speeds_m_s[:, None] * ahead
        causes[:, 2:4, 4] = np.minimum(speeds_m_s, 3)[:, None] * turned(ahead, np.pi / 2)
        causes[:, 2:4, 5] = (speeds_m_s > 5)[:, None] * camera_velocity_m_s  # traffic keeps pace
        rows["covariances"] = (causes @ causes.swapaxes(1, 2))[:, None]
        return rows

    def estimates(self) -> tuple[Array, Array]:
        """Each one's state (T, 5) and its covariance (T, 5, 5)."""
        states, covariances = _mixed(self.rows["shares"][:, None], self.rows["states"], self.rows["covariances"])
        return states[:, 0], covariances[:, 0]
