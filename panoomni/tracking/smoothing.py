"""One stretch of a path with hindsight: its tracks are fitted, split, joined and fitted again."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np

from panoomni.tracking.adjustment import CLASS_SCALE_STD, Adjustment, Fit, Path, errors_of, novelties, sums, trust_in
from panoomni.tracking.odometer import Ground, true_scales
from panoomni.tracking.sightings import (
    FRESH_SHARES,
    OWN_SCALE_STD,
    Array,
    diagonal,
    heading_votes,
    log_odds,
    unlikeness,
    view_errors,
    views_of,
)
from panoomni.tracking.tracks import accelerations_m_s2, best_pairs

_ROUNDS = 4
_LEAST_ALONG, _SURE_MOTION, _MOVER_ODDS, WHEELED_M_S = 0.4, 4.0, 2.0, 5
_MEASURED_STDS = np.array([0.15, 0.15, 0.01])
_ODDS_A_VIEW = 0.3  # a moving object's freedom gains this much from noise alone
_SURE_POWER, _NEAR_POWER = 4, 2
_MOTION_ODDS, _LEAST_TRAVEL = 6.0, 0.5  # the travel is a share of its size
_OTHER_CLASS_NOISE = np.array([1.0, 4.0])  # a car that is taken for a lorry is put much too far
LONGEST_GAP_S = 2.5  # in which a moving object is followed unseen
_JOIN_ODDS, TOGETHER_SHARE = 0.5, 0.2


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
        jacobians, stds = _with_scale(by_place), self.sightings["stds"]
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


def _with_scale(by_place: Array) -> Array:
    return np.concatenate([by_place, np.broadcast_to([[0.0], [1.0]], (*by_place.shape[:-1], 1))], -1)


def _fitted(path: Path, sightings: Array, tracks: Array, start: Fit) -> Stretch:
    """`start` has the places of `sightings`, which keep their order from round to round."""
    order = np.lexsort((sightings["stop"], tracks))
    rows = sightings[order]
    rows["track"] = np.unique(tracks[order], return_inverse=True)[1]
    labels = sums(rows["track"], np.eye(rows["label"].max() + 1)[rows["label"]] * (rows["score"][:, None] + 1e-3) ** 2)
    labels = labels.argmax(-1)
    start = replace(start, places_m=start.places_m[order], scales=start.class_scales[labels])
    rows["stds"] *= np.where((rows["label"] != labels[rows["track"]])[:, None], _OTHER_CLASS_NOISE, 1)

    weights, hits = novelties(rows, path.stops["time_s"], start, by_view=False), np.bincount(rows["track"])
    firsts = np.cumsum(hits) - hits
    may_move = (sums(rows["track"], rows["usual_speed_m_s"] * (rows["label"] == labels[rows["track"]])) > 0) & (
        hits > 1
    )
    (still, still_costs), (moving, costs) = (
        Adjustment(path, rows, labels, moves).solve(start, weights, tracks_only=True, steps=4)
        for moves in (np.zeros_like(may_move), may_move)
    )
    travels_m = np.maximum.reduceat(moving.places_m, firsts) - np.minimum.reduceat(moving.places_m, firsts)
    sizes_m = sums(rows["track"], rows["box"][:, 3:6].max(-1)) / hits
    moves = may_move & (still_costs - costs > _MOTION_ODDS + _ODDS_A_VIEW * sums(rows["track"], weights))
    moves &= np.hypot(*travels_m.T) > _LEAST_TRAVEL * sizes_m
    # Wheels do not roll sideways. Such a track has hopped along a row of standing vehicles.
    steps = np.diff(moving.places_m, axis=0, prepend=0) @ [1, 1j] * (np.diff(rows["track"], prepend=-1) == 0)
    along = (steps**2 * heading_votes(rows, start.poses[rows["stop"], 2])[:, 1].conj()).real / (abs(steps) + 1e-9)
    is_sideways = sums(rows["track"], (along - _LEAST_ALONG * abs(steps)) * rows["score"]) < 0
    moves &= (
        ~is_sideways | (still_costs - costs > _SURE_MOTION * hits) | (rows["usual_speed_m_s"][firsts] < WHEELED_M_S)
    )

    places_m = np.where(moves[rows["track"], None], moving.places_m, still.places_m)
    start = replace(start, places_m=places_m, scales=np.where(moves, moving.scales, still.scales))
    weights = np.where(moves[rows["track"]], weights, novelties(rows, path.stops["time_s"], start, by_view=True))
    fit = Adjustment(path, rows, labels, moves).solve(start, weights, tracks_only=False)[0]
    stretch = Stretch(path, rows, order, labels, moves, weights, fit)
    return stretch if path.stds is not None else _rescaled(stretch)


def _rescaled(stretch: Stretch) -> Stretch:
    """Without poses only the predictions give the scale. The sure and near ones are least often biased."""
    fit, rows, moves = stretch.fit, stretch.sightings, stretch.moves
    weights = stretch.weights * rows["score"] ** _SURE_POWER / rows["stds"][:, 1] ** 2 * ~moves[rows["track"]]
    weights *= np.exp(-_NEAR_POWER * rows["view"][:, 1])
    order = np.argsort(stretch.true_to_seen)
    growth = 1 / stretch.true_to_seen[order[np.searchsorted(weights[order].cumsum(), weights.sum() / 2)]]
    if not weights.any():
        return stretch
    poses, offsets_m = fit.poses.copy(), fit.places_m - fit.poses[rows["stop"], :2]
    poses[:, :2] += (growth - 1) * (poses[:, :2] - poses[stretch.path.held, :2])
    places_m = poses[rows["stop"], :2] + offsets_m * np.where(moves, 1, growth)[rows["track"], None]
    scales = fit.scales - ~moves * np.log(growth)
    return replace(stretch, fit=replace(fit, poses=poses, places_m=places_m, scales=scales))


def _regrouped(stretch: Stretch, sightings: Array) -> Array:
    """New tracks (N,) for `sightings`. What a track no longer explains stays together, so a track can split."""
    (places_m, _, gaps_s), fit, hits = stretch.courses, stretch.fit, stretch.hits
    count, before = len(hits), np.zeros(len(sightings), int)
    before[stretch.origins] = stretch.sightings["track"]
    tracks, kinship = before + count, np.zeros((count, count))
    for stop, ends in enumerate(pairwise(np.searchsorted(sightings["stop"], np.arange(len(fit.poses) + 1)))):
        own, seen = slice(*ends), sightings[slice(*ends)]
        near = np.flatnonzero((hits > 1) & (~stretch.moves | (gaps_s[:, stop] <= LONGEST_GAP_S)))
        views, by_place = views_of(places_m[near, stop] - fit.poses[stop, :2])
        jacobians, strays = _with_scale(by_place), stretch.unseen_stds_m[near, stop] * np.exp(-views[:, 1])
        spreads = jacobians @ stretch.covariances[near] @ jacobians.swapaxes(1, 2) * ~stretch.moves[near, None, None]
        spreads += strays[:, None, None] ** 2 * np.eye(2)
        views += np.stack(np.broadcast_arrays(-fit.poses[stop, 2], fit.scales[near] + fit.stop_scales[stop]), -1)
        odds = log_odds(view_errors(seen["view"], views[:, None]), spreads[:, None] + diagonal(1.3 * seen["stds"] ** 2))
        odds -= unlikeness(stretch.labels[near], stretch.sizes_m[near] * np.exp(fit.scales[near, None]), seen)
        np.add.at(kinship, (near[:, None], before[own]), odds.clip(-4) + 4)
        rows, columns = best_pairs(
            odds
            - _MOVER_ODDS * stretch.moves[near, None]
            - 2 / hits[near, None]
            - 0.7 * np.log1p(gaps_s[near, stop, None])
        )
        tracks[own][columns] = near[rows]
    kinship, hosts = kinship / hits - 4, np.arange(2 * count)
    present = np.zeros((2 * count, len(fit.poses)), bool)
    present[tracks, sightings["stop"]] = True
    for guest in np.argsort(hits, kind="stable"):
        for host in sorted(np.flatnonzero(kinship[:, guest] > _JOIN_ODDS), key=lambda one: -kinship[one, guest]):
            is_apart = (present[host] & present[guest]).sum() <= TOGETHER_SHARE * present[guest].sum()
            if host != guest and hosts[host] == host and is_apart:
                hosts[hosts == guest], present[host] = host, present[host] | present[guest]
                break
    return _one_a_stop(hosts[tracks], sightings)


def _one_a_stop(tracks: Array, sightings: Array) -> Array:
    """`tracks` (N,), in which each keeps only its best sighting of a stop. That comes first."""
    firsts = np.unique(tracks * (sightings["stop"][-1] + 1) + sightings["stop"], return_index=True)[1]
    return np.where(np.isin(np.arange(len(tracks)), firsts), tracks, tracks.max() + 1 + np.arange(len(tracks)))


def _measured(stretch: Stretch, grounds: Sequence[Ground | None]) -> Stretch:
    """If the ground tells the true length of an estimated path, that then serves as if it had been given."""
    path, poses = stretch.path, stretch.fit.poses.copy()
    if (scales := true_scales(grounds, poses, path.stops["time_s"])) is None:
        return stretch
    places_m = np.cumsum(np.diff(poses[:, :2], axis=0, prepend=poses[:1, :2]) * scales[:, None], 0)
    poses[:, :2] = places_m + poses[path.held, :2] - places_m[path.held]
    stops = path.stops.copy()
    stops["pose"] = poses
    return replace(stretch, path=Path(stops, _MEASURED_STDS, path.held), fit=replace(stretch.fit, poses=poses))


def smooth(path: Path, sightings: Array, grounds: Sequence[Ground | None]) -> Stretch:
    """Fit one or more `SIGHTING`s, in order of stop, starting from the tracks that they were followed in.

    `grounds` has an entry for each stop, and is used if the path was estimated.
    """
    start = Fit.as_seen(path.stops["pose"] + path.stops["correction"], sightings)
    stretch = _fitted(path, sightings, sightings["track"], start)
    for index in range(1, _ROUNDS):
        tracks = _regrouped(stretch, sightings)
        if index == _ROUNDS // 2 and path.stds is None:
            stretch = _measured(stretch, grounds)
        start = replace(stretch.fit, places_m=Fit.as_seen(stretch.fit.poses, sightings).places_m)
        stretch = _fitted(stretch.path, sightings, tracks, start)
    return stretch
