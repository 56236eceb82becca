"""One stretch of a path with hindsight: its tracks are fitted, split, joined and fitted again."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from panoomni.tracking.adjustment import Adjustment, Fit, Path, novelties, sums
from panoomni.tracking.odometer import Ground, true_scales
from panoomni.tracking.regrouping import regrouped
from panoomni.tracking.sightings import (
    Array,
    heading_votes,
)
from panoomni.tracking.stretch import Stretch

_ROUNDS = 4
_OTHER_CLASS_NOISE = np.array([1.0, 4.0])  # a car that is taken for a lorry is put much too far
# A track moves if that explains it better by these log odds, and by more for each view, which noise alone would give.
_MOTION_ODDS, _ODDS_A_VIEW = 6.0, 0.3
_LEAST_TRAVEL = 0.5  # as a share of its size
# Above this usual speed a class has wheels. It must travel along its axis, by this mean cosine of twice the angle,
# unless each of its sightings speaks for motion by these log odds.
_WHEELED_M_S, _LEAST_ALONG, _SURE_MOTION = 5.0, 0.4, 4.0
_SURE_POWER, _NEAR_POWER = 4, 2  # how a sighting's score and nearness weigh in the scale of an estimated path
_MEASURED_STDS = np.array([0.15, 0.15, 0.01])  # of x, y and heading, once the ground has given that scale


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
        ~is_sideways | (still_costs - costs > _SURE_MOTION * hits) | (rows["usual_speed_m_s"][firsts] < _WHEELED_M_S)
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
        tracks = regrouped(stretch, sightings)
        if index == _ROUNDS // 2 and path.stds is None:
            stretch = _measured(stretch, grounds)
        start = replace(stretch.fit, places_m=Fit.as_seen(stretch.fit.poses, sightings).places_m)
        stretch = _fitted(stretch.path, sightings, tracks, start)
    return stretch
