"""The fitted tracks of one stretch of a path, and what follows from them."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np

from panoomni.tracking.adjustment import CLASS_SCALE_STD, Fit, Path, errors_of, sums, trust_in
from panoomni.tracking.sightings import (
    FRESH_SHARES,
    OWN_SCALE_STD,
    Array,
    heading_votes,
    turned,
    views_of,
)
from panoomni.tracking.tracks import accelerations_m_s2

_LEAST_STD_SHARE = 0.05  # of its diagonal: a detector and a labeller do not agree better on where an object's centre is


@dataclass(frozen=True)
class Stretch:
    """T fitted tracks.

    Attributes:
        sightings: (N,) in order of track and stop. Tracks and stops are numbered from 0.
        origins: (N,) each one's place among the sightings that `smooth` was given.
        labels: (T,) each track's class.
        moves: (T,) whether it moves.
        weights: (N,) how much each sighting tells that the one before did not.
    """

    path: Path
    sightings: Array
    origins: Array
    labels: Array
    moves: Array
    weights: Array
    fit: Fit

    @cached_property
    def members(self) -> list[slice]:
        """Each track's sightings."""
        ends = np.searchsorted(self.sightings["track"], np.arange(len(self.labels) + 1))
        return [slice(*pair) for pair in pairwise(ends)]

    @cached_property
    def hits(self) -> Array:
        """The number (T,) of each track's sightings."""
        return np.bincount(self.sightings["track"])

    @cached_property
    def true_to_seen(self) -> Array:
        """The fitted range (N,) of each sighting, divided by the one that was predicted."""
        offsets_m = self.fit.places_m - self.fit.poses[self.sightings["stop"], :2]
        return np.exp(views_of(offsets_m)[0][:, 1] - self.sightings["view"][:, 1])

    def mean(self, values: Array) -> Array:
        """Each track's mean (T, K) of values (N, K), in which sure, near and new views count most."""
        rows = self.sightings
        weights = (self.weights + 1e-3) * rows["score"] ** 2 * np.exp(-rows["view"][:, 1]) + 1e-12
        weights = (weights * np.where(rows["label"] == self.labels[rows["track"]], 1, 0.01))[:, None]
        return sums(rows["track"], weights * values) / sums(rows["track"], weights)

    @cached_property
    def sizes_m(self) -> Array:
        """(T, 3). An object that is farther than it seemed is larger too."""
        return np.exp(self.mean(np.log(self.sightings["box"][:, 3:6] * self.true_to_seen[:, None])))

    @cached_property
    def votes(self) -> Array:
        """(T, 2) for `voted_headings`."""
        return self.mean(heading_votes(self.sightings, self.fit.poses[self.sightings["stop"], 2]))

    @cached_property
    def covariances(self) -> Array:
        """(T, 3, 3) of each track's x, y and scale, if it is still."""
        errors, by_place = errors_of(self.sightings, self.fit)
        jacobians, stds = with_scale(by_place), self.sightings["stds"]
        weights = self.weights[:, None] * FRESH_SHARES * trust_in(errors / stds) / stds**2
        information = sums(self.sightings["track"], jacobians.swapaxes(1, 2) @ (weights[..., None] * jacobians))
        return np.linalg.inv(information + np.diag([1e-6, 1e-6, 1 / (OWN_SCALE_STD**2 + CLASS_SCALE_STD**2)]))

    @cached_property
    def courses(self) -> tuple[Array, Array, Array]:
        """Each track's place (T, S, 2) and velocity (T, S, 2) at each stop, and the time (T, S) to a sighting of it."""
        times_s = self.path.stops["time_s"]
        places_m = np.zeros((len(self.labels), len(times_s), 2))
        velocities_m_s, gaps_s = np.zeros_like(places_m), np.zeros(places_m.shape[:2])
        for track, own in enumerate(self.members):
            seen_s, seen_m = times_s[self.sightings["stop"][own]], self.fit.places_m[own]
            after = np.searchsorted(seen_s, times_s)
            gaps_s[track] = np.minimum(*(abs(seen_s.take(at, mode="clip") - times_s) for at in (after - 1, after)))
            places_m[track] = seen_m[0]
            if self.moves[track]:
                within_s = times_s.clip(seen_s[0], seen_s[-1])
                ends_s = np.stack([within_s - 0.3, within_s, within_s + 0.3]).clip(seen_s[0], seen_s[-1])
                early_m, now_m, late_m = np.stack([np.interp(ends_s, seen_s, one) for one in seen_m.T], -1)
                velocities_m_s[track] = (late_m - early_m) / (ends_s[2] - ends_s[0])[:, None]
                places_m[track] = now_m + velocities_m_s[track] * (times_s - within_s)[:, None]
        return places_m, velocities_m_s, gaps_s

    @cached_property
    def unseen_stds_m(self) -> Array:
        """(T, S) how far each moving track may have strayed from its course."""
        firsts, gaps_s = [own.start for own in self.members], self.courses[2]
        accelerations = accelerations_m_s2(np.maximum.reduceat(self.sightings["usual_speed_m_s"], firsts))
        return (self.moves * accelerations)[:, None] * (gaps_s * (0.3 + 3 / self.hits[:, None]) + gaps_s**1.5 / 2)

    @cached_property
    def moving_covariances(self) -> Array:
        """(T, S, 2, 2) of each track's place, if it moves. Its range is then only as good as its size is usual."""
        offsets_m = self.courses[0] - self.fit.poses[:, :2]
        stds = self.mean(self.sightings["stds"])[:, None] / 2
        along, across = offsets_m * np.hypot(stds[..., 1:], OWN_SCALE_STD), turned(offsets_m, np.pi / 2) * stds[..., :1]
        causes = np.stack([along, across], -1)
        return causes @ causes.swapaxes(-1, -2) + self.unseen_stds_m[..., None, None] ** 2 * np.eye(2)

    @cached_property
    def still_covariances(self) -> Array:
        """(T, 2, 2) of each track's place, if it is still."""
        floors_m = _LEAST_STD_SHARE * np.hypot(*self.sizes_m.T[:2])
        return self.covariances[:, :2, :2] + floors_m[:, None, None] ** 2 * np.eye(2)


def with_scale(by_place: Array) -> Array:
    """Jacobians (..., 2, 2) of views by place, with a third column for the scale."""
    return np.concatenate([by_place, np.broadcast_to([[0.0], [1.0]], (*by_place.shape[:-1], 1))], -1)
