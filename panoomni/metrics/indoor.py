"""Average precision by 3D IoU, as mmdet3d's `indoor_eval` computes it."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from panoomni.geometry.iou import rotated_iou_3d
from panoomni.geometry.regions import regions_contain
from panoomni.geometry.sphere import points_to_angles
from panoomni.geometry.structures import Detections, Targets
from panoomni.metrics.matches import FALSE_POSITIVE, IGNORED, TRUE_POSITIVE, Matches, MatchResults, area_ap


def pair_ious(first: Tensor, second: Tensor) -> Tensor:
    """The 3D IoU of every pair. Most lie too far apart to touch, and cost nothing.

    Args:
        first, second: (N, 7) and (M, 7) boxes in one frame, in metres and radians.

    Returns:
        (N, M) IoUs.
    """
    reach_m = (first[:, None, 3:5].norm(dim=-1) + second[:, 3:5].norm(dim=-1)) / 2
    rows, columns = ((first[:, None, :2] - second[:, :2]).norm(dim=-1) < reach_m).nonzero().unbind(1)
    return first.new_zeros(reach_m.shape).index_put_((rows, columns), rotated_iou_3d(first[rows], second[columns]))


def claim_boxes(overlaps: NDArray[Any], iou_thr: float) -> NDArray[np.int64]:
    """The column (N,) that each row of `overlaps` (N, M), best first, wins, or -1. A row has no second choice."""
    partner = np.full(len(overlaps), -1)
    if overlaps.size:
        claimed, close = overlaps.argmax(1), np.flatnonzero(overlaps.max(1) > iou_thr)
        winners = close[np.unique(claimed[close], return_index=True)[1]]
        partner[winners] = claimed[winners]
    return partner


def match_frame(found: Detections, targets: Targets, ignored: Tensor, iou_thrs: Sequence[float]) -> Matches:
    """Match one frame's predictions, best first. Each may claim only the box of its class that it overlaps most.

    An unmatched prediction is ignored if it overlaps an ignored box enough, or if its centre is in an unlabelled
    region. Any other is a false positive.

    Args:
        found: The predictions.
        targets: The ground truth.
        ignored: (K, 7) boxes that are not required, in the panorama frame, in metres and radians.
        iou_thrs: The 3D IoUs that a match must exceed.

    Returns:
        Each prediction's outcome at each threshold.
    """
    found = found[found.scores.argsort(descending=True, stable=True)]
    overlaps = pair_ious(found.boxes, torch.cat([targets.boxes, ignored]))
    with_gt, with_ignored = overlaps.split([len(targets.boxes), len(ignored)], 1)
    own_class = (with_gt * (found.labels[:, None] == targets.labels)).numpy()
    unlabelled = regions_contain(targets.unlabelled, *points_to_angles(found.boxes[:, :3])).any(-1)
    outcomes = np.full((len(found), len(iou_thrs)), FALSE_POSITIVE, np.int8)
    for column, iou_thr in zip(outcomes.T, iou_thrs, strict=True):
        column[(unlabelled | (with_ignored > iou_thr).any(1)).numpy()] = IGNORED
        column[claim_boxes(own_class, iou_thr) >= 0] = TRUE_POSITIVE
    return Matches(found.scores.numpy(), found.labels.numpy(), outcomes, targets.labels.numpy())


def evaluate(frames: Sequence[Matches], classes: Sequence[str], iou_thrs: Sequence[float]) -> dict[str, float]:
    """`<class>_AP_0.25`, `<class>_rec_0.25`, `mAP_0.25` and `mAR_0.25`, for each threshold.

    A class with no labelled object has no keys and is left out of the means, which are 0 if no class has one.
    """
    matches, results = MatchResults("iou", iou_thrs, classes, frames), dict[str, float]()
    counts = matches.counts.sum(0)
    for column, iou_thr in enumerate(iou_thrs):
        found = {}
        for label in np.flatnonzero(counts).tolist():
            hits = matches.hits(label, column)
            found[classes[label]] = (area_ap(hits, counts[label]), hits.sum() / counts[label])
        for index, (each, mean) in enumerate([("AP", "mAP"), ("rec", "mAR")]):
            results |= {f"{name}_{each}_{iou_thr:.2f}": float(pair[index]) for name, pair in found.items()}
            results[f"{mean}_{iou_thr:.2f}"] = float(sum(pair[index] for pair in found.values()) / max(len(found), 1))
    return results


def format_table(results: dict[str, float], classes: Sequence[str], iou_thrs: Sequence[float]) -> str:
    """The results of `evaluate`, with a line for each class."""
    columns = [(kind, f"{iou_thr:.2f}") for iou_thr in iou_thrs for kind in ("AP", "rec")]
    rows = [("class", [f"{kind}@{thr}" for kind, thr in columns])]
    for name in classes:
        keys = [f"{name}_{kind}_{thr}" for kind, thr in columns]
        rows.append((name, [f"{results[key]:.4f}" if key in results else "-" for key in keys]))
    rows.append(("mean", [f"{results[('mAP_' if kind == 'AP' else 'mAR_') + thr]:.4f}" for kind, thr in columns]))
    width = max(len(name) for name, _ in rows)
    return "\n".join(name.ljust(width) + "".join(cell.rjust(10) for cell in cells) for name, cells in rows)
