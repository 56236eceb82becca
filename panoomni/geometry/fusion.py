"""Weighted box fusion: one set of boxes from several predictions for the same panorama."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from panoomni.geometry.sphere import horizontal_range, rotate_z, wrap_angle
from panoomni.geometry.structures import Detections

_RANGE_SLACK, _BEARING_SLACK = 0.1, 0.01  # as shares of the range


def _gaps(box: Tensor, others: Tensor) -> Tensor:
    """How far the centres of `others` (N, 7) are from that of `box` (7,), with 1 as the limit for one object.

    It is not IoU, because two estimates of a far, small object agree in bearing and often do not overlap at all.
    """
    radius_m = box[3:5].mean() / 2
    slack_m = horizontal_range(box) * box.new_tensor([_RANGE_SLACK, _BEARING_SLACK, _BEARING_SLACK])
    limits_m = torch.stack([radius_m, radius_m, box[5] / 2]) + slack_m
    return (rotate_z(others[:, :3] - box[:3], -torch.atan2(box[1], box[0])) / limits_m).norm(dim=-1)


def _mean_box(boxes: Tensor, scores: Tensor, has_fronts: bool) -> Tensor:
    weights, turns = scores.clamp(min=1e-9)[:, None], wrap_angle(boxes[:, 6] - boxes[0, 6])
    quarters = (turns / (math.pi / 2)).round()
    rest_rad, quarters, sizes = turns - quarters * math.pi / 2, quarters.long() % 4, boxes[:, 3:6]
    if has_fronts:  # the mean of two opposite headings is neither, so they vote
        front = int(weights.new_zeros(4).index_add(0, quarters, weights[:, 0]).argmax())
        on_axis = weights[:, 0] * (quarters % 2 == front % 2)
    else:  # a quarter turn with length and width swapped is the same box
        front, on_axis = 0, weights[:, 0]
        sizes = torch.where(quarters[:, None] % 2 == 1, sizes[:, [1, 0, 2]], sizes)
    yaw = wrap_angle(boxes[0, 6] + front * math.pi / 2 + (rest_rad * on_axis).sum() / on_axis.sum())
    return torch.cat([(torch.cat([boxes[:, :3], sizes], 1) * weights).sum(0) / weights.sum(), yaw[None]])


def fuse_detections(views: Sequence[Detections], has_fronts: bool) -> tuple[Detections, Tensor]:
    """Merge the predictions of several views. Centres are compared in metres, so the seam plays no part.

    From the best down, each box takes at most one of its class from every other view. They are averaged by score.
    The new score is the mean over all views, in which a view that missed the object counts as 0.

    Args:
        views: Predictions on the CPU, all in the same panorama frame.
        has_fronts: Whether a yaw tells front from back.

    Returns:
        The merged predictions, best first, and for each (K,) the row of its best box among those of all views.
    """
    every = Detections.cat(views)
    view_of = torch.arange(len(views)).repeat_interleave(torch.tensor([len(one) for one in views]))
    free, boxes, scores, leaders = (
        torch.ones(len(every), dtype=torch.bool),
        every.boxes.clone(),
        every.scores.clone(),
        [],
    )
    for row in every.scores.argsort(descending=True, stable=True).tolist():
        if not free[row]:
            continue
        closeness = 1 - _gaps(every.boxes[row], every.boxes).square()
        near = free & (closeness > 0) & (every.labels == every.labels[row]) & (view_of != view_of[row])
        merit, group = closeness * every.scores, [row]
        group += [int(merit.masked_fill(~near | (view_of != view), -1).argmax()) for view in view_of[near].unique()]
        free[group] = False
        boxes[row] = _mean_box(every.boxes[group], every.scores[group], has_fronts)
        scores[row] = every.scores[group].sum() / len(views)
        leaders.append(row)
    rows = torch.tensor(leaders, dtype=torch.long)
    rows = rows[scores[rows].argsort(descending=True, stable=True)]
    return replace(every, boxes=boxes, scores=scores)[rows], rows
