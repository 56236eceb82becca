"""Bundle adjustment on the ground: the path, the objects and the errors of scale that best explain all sightings.

A still object has one place. A moving one has a place every `_KNOT_S`, and changes its velocity little. Each object's
ranges share an unknown factor, which is close to that of its class, as that is to the scene's. Bearings from several
places fix a still object's range, and so its factor, and so those of its neighbours.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from panoomni.tracking.camera import ACCELERATIONS
from panoomni.tracking.sightings import FRESH_SHARES, TAIL, Array, scale_stds, turned, view_errors, views_of
from panoomni.tracking.tracks import INDEPENDENT_AFTER_S, accelerations_m_s2

_KNOT_S = 0.4
CLASS_SCALE_STD, SCENE_SCALE_STD = 0.06, 0.1
_TREND_STD = 0.05  # for each unit of log range: sloping ground misplaces far objects most
_NEAR_SHARE = 0.1  # of the sightings, which that does not affect
_MOVER_SCALE_STD = 0.01  # nothing shows a moving object's own scale, and a nearer one would seem to move more smoothly
_MOUNT_STD_RAD, _ASKEW_RAD = 0.05, 0.025
_HELD = 1e-4  # the standard deviation of what may not change
_NEW_VIEW_RAD, _NEW_VIEW_S = 0.04, 1.5  # after either, the detector's error is a fresh one


@dataclass(frozen=True)
class Path:
    """S stops, and what is known of them.

    Attributes:
        stops: (S,) `STOP`s.
        stds: (3,) the noise of their x, y and heading if they were given, and None if they were estimated.
        held: If they were estimated, the stop that stays where it is.
    """

    stops: Array
    stds: Array | None
    held: int = 0


@dataclass(frozen=True)
class Fit:
    """A solution for S stops, T tracks and N sightings.

    Attributes:
        poses: (S, 3) x, y and heading.
        stop_scales: (S,) the log factor by which all ranges from a stop are too long.
        scales: (T,) that of each track.
        class_scales: By label, that of each class.
        places_m: (N, 2) where each sighting's object then was.
    """

    poses: Array
    stop_scales: Array
    scales: Array
    class_scales: Array
    places_m: Array

    @staticmethod
    def as_seen(poses: Array, sightings: Array) -> "Fit":
        """Each sighting taken at its word, from poses (S, 3)."""
        own = poses[sightings["stop"]]
        places_m = own[:, :2] + turned(sightings["box"][:, :2], own[:, 2])
        tracks, classes = (np.zeros(sightings[name].max() + 1) for name in ("track", "label"))
        return Fit(poses, np.zeros(len(poses)), tracks, classes, places_m)


def sums(groups: Array, values: Array, count: int | None = None) -> Array:
    """The sum (G, ...) of the values (N, ...) in each group (N,)."""
    total = np.zeros((groups.max() + 1 if count is None else count, *values.shape[1:]), values.dtype)
    np.add.at(total, groups, values)
    return total


def novelties(sightings: Array, times_s: Array, fit: Fit, by_view: bool) -> Array:
    """How much (N,) of each sighting's error is its own. Sightings are in order of track and then of stop."""
    offsets_m, steps_s = fit.places_m - fit.poses[sightings["stop"], :2], np.diff(times_s[sightings["stop"]], prepend=0)
    shifts = np.linalg.norm(np.diff(offsets_m, axis=0, prepend=0), axis=-1) * np.exp(-sightings["view"][:, 1])
    news = steps_s / INDEPENDENT_AFTER_S
    news = np.minimum(news, shifts / _NEW_VIEW_RAD + steps_s / _NEW_VIEW_S) if by_view else news
    return np.where(np.diff(sightings["track"], prepend=-1) > 0, 1, news.clip(0, 1))


class _Rows:
    """Linear equations in standard deviations, gathered as a sparse matrix."""

    def __init__(self, unknowns: int) -> None:
        self._unknowns, self._count, self._entries, self._targets = unknowns, 0, list[Array](), list[Array]()

    def add(self, terms: list[tuple[Array | int, Array | float]], target: Array | float, stds: Array | float) -> None:
        """Add that the sum of each term's unknowns times its factors is `target`. All broadcast to one shape."""
        target, stds, *parts = np.broadcast_arrays(target, stds, *(part for term in terms for part in term))
        rows = self._count + np.arange(target.size)
        for columns, factors in zip(parts[::2], parts[1::2], strict=True):
            self._entries.append(np.stack([(factors / stds).ravel(), rows, columns.ravel()]))
        self._targets.append((target / stds).ravel())
        self._count += target.size

    def system(self) -> tuple[sparse.csr_matrix, Array]:
        """The matrix and the targets."""
        values, *places = np.concatenate(self._entries, 1)
        matrix = sparse.csr_matrix((values, tuple(one.astype(int) for one in places)), (self._count, self._unknowns))
        return matrix, np.concatenate(self._targets)


class Adjustment:
    """The problem for N `SIGHTING`s in order of track and stop, of T tracks that are numbered from 0.

    Args:
        labels: (T,) each track's class.
        moves: (T,) whether it moves.
    """

    def __init__(self, path: Path, sightings: Array, labels: Array, moves: Array) -> None:
        self._path, self._sightings, self._labels = path, sightings, labels
        tracks, times_s = sightings["track"], path.stops["time_s"][sightings["stop"]]
        firsts = np.flatnonzero(np.diff(tracks, prepend=-1))
        lengths_s = np.maximum.reduceat(times_s, firsts) - times_s[firsts]
        spans = np.ceil(lengths_s / _KNOT_S).astype(int) * moves
        self._knot_tracks, self._steps_s = np.repeat(np.arange(len(labels)), spans + 1), lengths_s / spans.clip(1)
        along = (times_s - times_s[firsts][tracks]) / self._steps_s[tracks].clip(1e-9) * moves[tracks]
        before = np.minimum(along.astype(int), spans[tracks].clip(1) - 1)
        first_knots = np.cumsum(spans + 1) - spans - 1
        self._knots = first_knots[tracks, None] + np.minimum(before[:, None] + [0, 1], spans[tracks, None])
        self._shares = np.stack([1 - (along - before), along - before], -1)
        self._speeds_m_s = np.maximum.reduceat(sightings["usual_speed_m_s"], firsts)
        self._scale_stds, self._moves = scale_stds(np.maximum.reduceat(sightings["score"], firsts)), moves
        log_ranges = sightings["view"][:, 1]
        self._far = sums(tracks, log_ranges) / np.bincount(tracks) - np.quantile(log_ranges, _NEAR_SHARE)
        # The place of each unknown in one vector.
        stops, classes = len(path.stops), sightings["label"].max() + 1
        ends = np.cumsum([3 * stops, stops, 2 * len(self._knot_tracks), len(labels), classes, 3])
        poses, self._at_stop_scale, knots, self._at_scale, self._at_class, rest = np.split(
            np.arange(ends[-1]), ends[:-1]
        )
        self._count, self._at_pose, self._at_knot = int(ends[-1]), poses.reshape(-1, 3), knots.reshape(-1, 2)
        self._at_scene, self._at_mount, self._at_trend = rest

    def _track_priors(self, rows: _Rows) -> Array:
        """Add what is assumed of the tracks. Returns the track of each equation."""
        rows.add(
            [(self._at_scale, 1), (self._at_class[self._labels], -1), (self._at_trend, -self._far)],
            0,
            np.where(self._moves, _MOVER_SCALE_STD, self._scale_stds),
        )
        tracks, at = self._knot_tracks, self._at_knot
        inner = np.flatnonzero(tracks[2:] == tracks[:-2])
        steps_s = self._steps_s[tracks[inner]]
        stds_m = accelerations_m_s2(self._speeds_m_s[tracks[inner]]) * steps_s**1.5
        rows.add([(at[inner], 1), (at[inner + 1], -2), (at[inner + 2], 1)], 0, stds_m[:, None])
        return np.concatenate([np.arange(len(self._labels)), tracks[inner].repeat(2)])

    def _camera_priors(self, rows: _Rows, start: Fit) -> None:
        stops, stds, held, at = self._path.stops, self._path.stds, self._path.held, self._at_pose
        rows.add([(self._at_class, 1), (self._at_scene, -1)], 0, CLASS_SCALE_STD)
        rows.add([(self._at_scene, 1)], 0, SCENE_SCALE_STD)
        rows.add([(self._at_trend, 1)], 0, _TREND_STD)
        rows.add([(self._at_stop_scale, 1)], 0, stops["scale_std"])
        # A camera may be mounted askew. A smaller angle is as likely to be the detector's bias.
        is_askew = abs(np.mean(start.poses[:, 2] - stops["pose"][:, 2])) > _ASKEW_RAD
        rows.add([(self._at_mount, 1)], 0, _MOUNT_STD_RAD if is_askew else _HELD)
        if stds is not None:
            rows.add([(at, 1), (self._at_mount, np.array([0, 0, -1]))], stops["pose"], stds)
            return
        # Nothing then gives the scale but the predictions, and a smaller world would always seem to move more smoothly.
        rows.add([(self._at_class, 1)], 0, _HELD)
        rows.add([(at[held], 1)], start.poses[held], _HELD)
        steps_s, still = np.diff(stops["time_s"])[:, None], np.flatnonzero(stops["is_still"][1:])
        # Its steps stay near those that it was followed by, and its velocity changes little. It may turn in jerks.
        stds = np.array([3, 3, 0.1]) * np.sqrt(steps_s)
        rows.add([(at[1:], 1), (at[:-1], -1)], np.diff(stops["pose"], axis=0), stds)
        rows.add([(at[still + 1], 1), (at[still], -1)], 0, 10 * _HELD)
        before, after, at = 1 / steps_s[:-1], 1 / steps_s[1:], at[:, :2]
        stds = ACCELERATIONS[:2] * np.sqrt((steps_s[:-1] + steps_s[1:]) / 2)
        rows.add([(at[:-2], before), (at[1:-1], -before - after), (at[2:], after)], 0, stds)

    def _values(self, fit: Fit) -> Array:
        values, count = np.zeros(self._count), len(self._knot_tracks)
        values[self._at_pose], values[self._at_stop_scale] = fit.poses, fit.stop_scales
        values[self._at_class] = fit.class_scales[: len(self._at_class)]
        values[self._at_scale] = fit.scales
        weights = (self._shares + 1e-3) / self._sightings["stds"][:, 1:] ** 2
        weights = weights * np.exp(-2 * self._sightings["view"][:, 1:])
        totals = sums(self._knots.ravel(), weights.ravel(), count)
        places_m = sums(self._knots.ravel(), (weights[..., None] * fit.places_m[:, None]).reshape(-1, 2), count)
        known = np.flatnonzero(totals)
        for axis in range(2):
            values[self._at_knot[:, axis]] = np.interp(np.arange(count), known, places_m[known, axis] / totals[known])
        return values

    def _fit(self, values: Array) -> Fit:
        places_m = (self._shares[..., None] * values[self._at_knot][self._knots]).sum(1)
        scales = values[self._at_stop_scale], values[self._at_scale], values[self._at_class]
        return Fit(values[self._at_pose], *scales, places_m)

    def solve(self, start: Fit, weights: Array, tracks_only: bool, steps: int = 5) -> tuple[Fit, Array]:
        """Improve on `start` by Gauss-Newton steps, with these weights (N,) of the sightings.

        Returns:
            The fit, and the negative log likelihood (T,) of each track.
        """
        sightings, priors = self._sightings, _Rows(self._count)
        owners, values = self._track_priors(priors), self._values(start)
        if not tracks_only:
            self._camera_priors(priors, start)
        prior, targets = priors.system()
        free = np.concatenate([self._at_knot.ravel(), self._at_scale]) if tracks_only else np.arange(self._count)
        poses, knots = self._at_pose[sightings["stop"]], self._at_knot[self._knots]
        shares = weights[:, None] * FRESH_SHARES
        for step in range(steps):
            errors, jacobians = errors_of(sightings, self._fit(values))
            stds = sightings["stds"] / np.sqrt(shares * trust_in(errors / sightings["stds"], step > 0))
            seen, bearing, distance = _Rows(self._count), np.array([1, 0]), np.array([0, 1])
            terms = [(poses[:, axis, None], -jacobians[..., axis]) for axis in range(2)]
            terms += [
                (knots[:, side, axis, None], jacobians[..., axis] * self._shares[:, side, None])
                for side in range(2)
                for axis in range(2)
            ]
            terms += [(poses[:, 2:], -bearing), (self._at_scale[sightings["track"], None], distance)]
            seen.add([*terms, (self._at_stop_scale[sightings["stop"], None], distance)], errors, stds)
            matrix, lacks = seen.system()
            matrix, lacks = sparse.vstack([matrix, prior])[:, free], np.concatenate([lacks, targets - prior @ values])
            normal = (matrix.T @ matrix + 1e-4 * sparse.identity(len(free))).tocsc()
            if tracks_only or not step:  # the whole problem is slow to factor, so old factors guide the later steps
                factors = splu(normal, "MMD_AT_PLUS_A", 0, options={"SymmetricMode": True})
            values[free] += cg(normal, matrix.T @ lacks, maxiter=6, M=LinearOperator(normal.shape, factors.solve))[0]
        fit = self._fit(values)
        misfits = np.square(errors_of(sightings, fit)[0] / sightings["stds"])
        costs = sums(sightings["track"], (TAIL + 1) / 2 * (shares * np.log1p(misfits / TAIL)).sum(-1))
        costs += sums(owners, np.square(targets - prior @ values)[: len(owners)] / 2)
        return (replace(fit, class_scales=start.class_scales) if tracks_only else fit), costs


def errors_of(sightings: Array, fit: Fit) -> tuple[Array, Array]:
    """What (N, 2) the sightings' views have more than `fit` expects, and those views' Jacobians (N, 2, 2) by place."""
    poses = fit.poses[sightings["stop"]]
    views, jacobians = views_of(fit.places_m - poses[:, :2])
    views += np.stack([-poses[:, 2], fit.scales[sightings["track"]] + fit.stop_scales[sightings["stop"]]], -1)
    return view_errors(sightings["view"], views), jacobians


def trust_in(misfits: Array, is_near: bool = True) -> Array:
    """The weights (N, 2) of errors in standard deviations. Until a fit `is_near`, large ones may be its own fault."""
    trust = (TAIL + 1) / (TAIL + 1 + np.square(misfits))
    return trust if is_near else np.sqrt(trust)
