"""What a smoothed stretch says of each stop, and of each object."""

from collections import Counter
from collections.abc import Iterator

import numpy as np
from scipy.spatial.distance import cdist

from panoomni.tracking.adjustment import sums
from panoomni.tracking.reports import REPORT, fading, headings_of, scale_covariances
from panoomni.tracking.sightings import Array, blank, voted_headings
from panoomni.tracking.stretch import Stretch
from panoomni.tracking.things import Thing

# Scores are averaged over about two stops, within these times, or over this distance in a tour.
_NEARBY_S, _NEARBY_STOPS, _FAR_S, _NEARBY_M = 0.4, 2, 1.5, 1.0
_BEST_POWER = 0.3  # how far a track's best sighting lifts that average
# By whether it moves: how long an unseen track keeps its score, between two sightings and beyond the last.
_BETWEEN_S, _BEYOND_S = np.array([6.0, 2.0]), np.array([1.5, 0.4])
_LEAST_SHARE = 0.15  # of its score, below which an unseen track is not reported
_LOCAL_POWER = 0.5  # how far a moving track's score follows that of its sightings at the time


def reports_of(stretch: Stretch, is_tour: bool) -> tuple[Array, Array]:
    """The `REPORT`s of all tracks at all stops, and each track's score (T,). A report's score is a share of that."""
    rows, times_s, (places_m, velocities_m_s, gaps_s) = stretch.sightings, stretch.path.stops["time_s"], stretch.courses
    seen, heights_m = np.zeros((2, *gaps_s.shape))
    seen[rows["track"], rows["stop"]] = rows["presence"] + 1e-6
    heights_m[rows["track"], rows["stop"]] = rows["box"][:, 2] * stretch.true_to_seen
    # A miss counts as a score of 0, so that what only flickers up scores little. A tour's photos may lie far apart.
    apart_s, apart_m = abs(times_s[:, None] - times_s), cdist(*[stretch.fit.poses[:, :2]] * 2)
    step_s = np.ptp(times_s) / len(times_s)
    apart = apart_m / _NEARBY_M if is_tour else apart_s / np.clip(_NEARBY_STOPS * step_s, _NEARBY_S, _FAR_S)
    nearby = np.exp(-np.square(apart) / 2)
    local = seen @ nearby / nearby.sum(0)
    scores, moves = local.max(1), stretch.moves[:, None]
    scores = scores * (seen.max(1) / scores) ** _BEST_POWER

    within = (np.cumsum(seen, 1) > 0) & (np.cumsum(seen[:, ::-1], 1)[:, ::-1] > 0)
    shares = fading(gaps_s, np.where(within, _BETWEEN_S[1 * moves], _BEYOND_S[1 * moves]))
    # The ground slopes, and the camera with it, so an object's height is taken from the stops nearby.
    nearby = np.exp(-(apart_s / _NEARBY_S).clip(max=500))
    heights_m = (seen * heights_m) @ nearby / (seen @ nearby)
    local = (seen * seen) @ nearby / (seen @ nearby)
    shares *= np.where(moves, np.minimum(local / scores[:, None], 1) ** _LOCAL_POWER, 1)
    at = tracks, stops = np.nonzero(((shares > _LEAST_SHARE) & (not is_tour)) | (seen > 0))

    reports = blank(len(tracks), REPORT)
    reports["id"], reports["stop"], reports["score"], reports["is_bridged"] = tracks, stops, shares[at], seen[at] == 0
    reports["box"][:, :2], reports["box"][:, 2] = places_m[at], heights_m[at]
    reports["velocity_m_s"] = velocities_m_s[at]
    reports["box"][:, 6] = headings_of(velocities_m_s[at], voted_headings(stretch.votes)[tracks])
    still = stretch.still_covariances[tracks]
    reports["covariance"] = np.where(moves[tracks, None], stretch.moving_covariances[at], still)
    if stretch.path.stds is None:
        reports["covariance"] += scale_covariances(places_m[at] - stretch.fit.poses[stops, :2])
    return reports, scores


def things_of(stretch: Stretch, scores: Array, first_stop: int) -> Iterator[tuple[int, Thing]]:
    """Each track as a `Thing`, given its score (T,) and the number of the stretch's first stop in the whole path."""
    rows, moving, still = stretch.sightings, stretch.moving_covariances, stretch.still_covariances
    heights_m = rows["box"][:, 2] * stretch.true_to_seen + stretch.path.stops["z_m"][rows["stop"]]
    shapes = np.column_stack([stretch.mean(heights_m[:, None]), np.log(stretch.sizes_m)])
    is_own = rows["label"] == stretch.labels[rows["track"]]
    has_fronts = sums(rows["track"], is_own * np.where(rows["has_front"], 1, -1)) > 0
    # The best view is a sure and a large one, but not from so near that the object is bent round the camera.
    merits = is_own * rows["score"] ** 2 * np.minimum(rows["box"][:, 3:6].max(-1) * np.exp(-rows["view"][:, 1]), 0.7)
    for track, own in enumerate(stretch.members):
        stops, best = rows["stop"][own].tolist(), int(merits[own].argmax())
        covariance = (moving[track, stops[best]] if stretch.moves[track] else still[track]).copy()
        information = np.linalg.inv(covariance)
        weight = np.trace(information)
        yield (
            track,
            Thing(
                float(scores[track]),
                bool(stretch.moves[track]),
                sum(1 << stop for stop in stops) << first_stop,
                information,
                information @ stretch.fit.places_m[own][best],
                weight * shapes[track],
                weight * stretch.votes[track],
                covariance,
                (float(merits[own][best]), first_stop + stops[best]),
                Counter({(int(stretch.labels[track]), bool(has_fronts[track])): rows["score"][own].sum()}),
            ),
        )
