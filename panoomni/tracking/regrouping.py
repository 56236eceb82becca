"""Giving each sighting to the fitted track that explains it best, which splits some tracks and joins others."""

from itertools import pairwise

import numpy as np

from panoomni.tracking.sightings import (
    Array,
    diagonal,
    log_odds,
    unlikeness,
    view_errors,
    views_of,
)
from panoomni.tracking.stretch import Stretch, with_scale
from panoomni.tracking.tracks import best_pairs

_LONGEST_GAP_S = 2.5  # in which a moving object is followed unseen
_MOVER_ODDS = 2.0  # a moving track bends to its own sightings, and so explains them too well
_JOIN_ODDS = 0.5  # the least mean log odds of one track's sightings under another, for the two to be joined
TOGETHER_SHARE = 0.2  # two tracks that are sighted at once more often than this are two objects


def regrouped(stretch: Stretch, sightings: Array) -> Array:
    """New tracks (N,) for `sightings`. What a track no longer explains stays together, so a track can split."""
    (places_m, _, gaps_s), fit, hits = stretch.courses, stretch.fit, stretch.hits
    count, before = len(hits), np.zeros(len(sightings), int)
    before[stretch.origins] = stretch.sightings["track"]
    tracks, kinship = before + count, np.zeros((count, count))
    for stop, ends in enumerate(pairwise(np.searchsorted(sightings["stop"], np.arange(len(fit.poses) + 1)))):
        own, seen = slice(*ends), sightings[slice(*ends)]
        near = np.flatnonzero((hits > 1) & (~stretch.moves | (gaps_s[:, stop] <= _LONGEST_GAP_S)))
        views, by_place = views_of(places_m[near, stop] - fit.poses[stop, :2])
        jacobians, strays = with_scale(by_place), stretch.unseen_stds_m[near, stop] * np.exp(-views[:, 1])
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
