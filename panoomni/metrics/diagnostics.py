"""OmniAct3D's measures of VARC on small, hidden objects and by crowding (section V-C). docs/evaluate.md lists them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from panoomni.geometry.regions import box_regions, region_areas, region_share
from panoomni.metrics.matches import MatchResults, frame_resamples
from panoomni.metrics.nuscenes import Floats, Frame, Protocol, ground_gaps_m, match_frames

CAP_M = 8.0
_SMALL_QUANTILE, _HIDDEN_SHARE = 0.25, 0.75
_MIN_SCORE = 0.3  # among hundreds of weak predictions, one is always near
_CHANGE_M = 0.01
_CROWDING = ("low", "medium", "high")


def appearances(boxes: Floats) -> tuple[Floats, Floats]:
    """For boxes (M, 7), their areas (M,) on the panorama, and the largest share (M,) that a nearer box covers."""
    regions, ranges_m = box_regions(torch.from_numpy(boxes)), np.hypot(boxes[:, 0], boxes[:, 1])
    covered = region_share(regions, regions).numpy() * (ranges_m < ranges_m[:, None])
    return region_areas(regions).numpy(), covered.max(1, initial=0)


def centre_errors_m(frame: Frame, boxes: Floats) -> Floats:
    """The ground distance (M,) from each ground-truth box to its matched prediction, placed at `boxes` (N, 7)."""
    gaps_m = ground_gaps_m(frame.true_boxes, boxes).clip(max=CAP_M)
    gaps_m[(frame.true_labels[:, None] != frame.labels) | (frame.scores < _MIN_SCORE)] = CAP_M
    errors_m, (gt_rows, pred_rows) = np.full(len(gaps_m), CAP_M), linear_sum_assignment(gaps_m)
    errors_m[gt_rows] = gaps_m[gt_rows, pred_rows]
    return errors_m


def _only(frame: Frame, wanted: NDArray[np.bool_]) -> Frame:
    """The frame with only the `wanted` ground truth. A prediction on any other object is ignored."""
    ignored = np.concatenate([frame.ignored_boxes, frame.true_boxes[~wanted]])
    return replace(
        frame, true_boxes=frame.true_boxes[wanted], true_labels=frame.true_labels[wanted], ignored_boxes=ignored
    )


def _localisation(sums: Floats) -> dict[str, Floats]:
    count, error_m, within_2, within_4, gain_m, better, changed = np.moveaxis(sums, -1, 0)
    means = {"Center@8": error_m, "S@2m": within_2, "S@4m": within_4, "centre_gain": gain_m}
    means = {name: total / np.maximum(count, 1) for name, total in means.items()}
    return means | {"positive_change": better / np.maximum(changed, 1)}


def diagnose(
    frames: Sequence[Frame], unrefined: Sequence[Floats], classes: Sequence[str], protocol: Protocol
) -> tuple[dict[str, float], dict[str, MatchResults]]:
    """The scores, and the match results behind each mAP. `unrefined` has each frame's boxes (N, 7) before VARC."""
    counted = [protocol.within_range(one.true_boxes, one.true_labels, classes) for one in frames]
    areas, covered = zip(*(appearances(one.true_boxes) for one in frames), strict=True)
    every_area = np.concatenate(areas)[np.concatenate(counted)]
    small = np.quantile(every_area, _SMALL_QUANTILE) if len(every_area) else 0
    hard = [a & (b <= small) & (c >= _HIDDEN_SHARE) for a, b, c in zip(counted, areas, covered, strict=True)]

    groups = {"hard": [_only(*pair) for pair in zip(frames, hard, strict=True)]}
    crowding = [shares[rows].sum() / max(rows.sum(), 1) for shares, rows in zip(covered, counted, strict=True)]
    levels = np.argsort(np.argsort(crowding, kind="stable")) * len(_CROWDING) // len(frames)
    empty = Frame.empty()
    for level, name in enumerate(_CROWDING):
        groups[f"{name}_overlap"] = [one if own == level else empty for one, own in zip(frames, levels, strict=True)]
    matches = {
        f"{name}/mAP": match_frames(group, classes, protocol, labelled_only=True) for name, group in groups.items()
    }
    scores = {key: one.mean_ap(np.ones(len(frames), np.int64)) for key, one in matches.items()}

    sums = np.zeros((2, len(frames), 7))
    for index, (frame, boxes) in enumerate(zip(frames, unrefined, strict=True)):
        after_m, before_m = centre_errors_m(frame, frame.boxes), centre_errors_m(frame, boxes)
        gain_m = before_m - after_m
        marks = [after_m < 2, after_m < 4, gain_m, gain_m > _CHANGE_M, np.abs(gain_m) > _CHANGE_M]
        rows = np.column_stack([np.ones_like(after_m), after_m, *marks])
        sums[:, index] = rows[hard[index]].sum(0), rows[counted[index] & ~hard[index]].sum(0)
    for name, own in zip(("hard", "rest"), sums, strict=True):
        resampled = _localisation(frame_resamples(len(frames)) @ own)
        scores[f"{name}/count"] = own[:, 0].sum()
        for key, value in _localisation(own.sum(0)).items():
            low, high = np.quantile(resampled[key], [0.025, 0.975])
            scores |= {f"{name}/{key}": float(value), f"{name}/{key}_low": low, f"{name}/{key}_high": high}
    return {key: float(value) for key, value in scores.items()}, matches
