"""Where AP is lost, after TIDE (Bolya et al., 2020) but in the terms of one camera. docs/evaluate.md has the rules.

At each threshold, every false positive gets one cause. To fix a cause is to turn its predictions into true positives
where each has an object of its own, and to remove the others. To fix `missed` is to remove the objects that no
prediction stands for.
"""

import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from panoomni.geometry.iou import rotated_iou_3d
from panoomni.metrics.frames import Floats, Frame
from panoomni.metrics.indoor import claim_boxes, pair_ious
from panoomni.metrics.matches import MatchResults, area_ap, nuscenes_ap
from panoomni.metrics.nuscenes import DISTANCES_M, ERROR_DISTANCE_M, best_first, ground_gaps_m, nearest_free
from panoomni.metrics.scored import ScoredBoxes

Ints = NDArray[np.int64]
CAUSES = ("range", "bearing", "heading", "size", "wrong class", "duplicate", "background", "missed")
RANGE, BEARING, HEADING, SIZE, WRONG_CLASS, DUPLICATE, BACKGROUND, MISSED, CORRECT, LEFT_OUT = range(len(CAUSES) + 2)
MAX_TURN_RAD = math.pi / 4
_RANGE_FACTOR, _STREET_REACH_M, _ROOM_REACH_M, _LOOSE_IOU = 2.0, 2.0, 0.25, 0.25


@dataclass(frozen=True)
class Judged:
    """One frame's predictions that are in range, best first, each with its cause. Boxes are in the panorama frame.

    Attributes:
        frame: Those predictions, and the ground truth that is in range.
        causes: (N, thresholds) an index into `CAUSES`, or `CORRECT` or `LEFT_OUT`.
        partners: (N, thresholds) the object that it finds, or would find if it were fixed, or -1.
        turned: (N, thresholds) the street's true positives whose heading is off by more than `MAX_TURN_RAD`.
    """

    frame: Frame
    causes: Ints
    partners: Ints
    turned: NDArray[np.bool_]


@dataclass(frozen=True)
class Losses:
    """What one mAP loses to each cause.

    Attributes:
        mean_ap: The mAP.
        alone: What it gains if only that cause is fixed.
        in_turn: What it gains as the causes are fixed in order. These add up to 1 less the mAP.
        counts: The predictions with each cause, or the missed objects, as a mean over the mAP's thresholds.
        heading: For streets, the mAP that would be lost if a match also needed a heading within `MAX_TURN_RAD`.
    """

    mean_ap: float
    alone: dict[str, float]
    in_turn: dict[str, float]
    counts: dict[str, float]
    heading: float | None = None


def thresholds_of(scored: ScoredBoxes) -> tuple[Sequence[float], int]:
    """The metric's thresholds, and the index of the one at which single frames are judged."""
    if scored.protocol:
        return DISTANCES_M, DISTANCES_M.index(ERROR_DISTANCE_M)
    return scored.iou_thrs, int(np.argmin(scored.iou_thrs))


def _in_range(frame: Frame, scored: ScoredBoxes) -> Frame:
    rows, gt_rows = np.argsort(-frame.scores, kind="stable"), np.ones(len(frame.true_boxes), bool)
    if protocol := scored.protocol:
        rows = best_first(frame.scores)
        rows = rows[protocol.within_range(frame.boxes, frame.labels, scored.classes)[rows]]
        gt_rows = protocol.within_range(frame.true_boxes, frame.true_labels, scored.classes)
    offset_m = frame.info.box_offset_m
    excused = np.zeros(len(rows), bool) if frame.excused is None else frame.excused[rows]
    found = frame.boxes[rows] + offset_m, frame.scores[rows], frame.labels[rows]
    truth = frame.true_boxes[gt_rows] + offset_m, frame.true_labels[gt_rows], frame.ignored_boxes + offset_m
    return Frame(*found, *truth, excused, frame.info)


def _ious(first: Floats, second: Floats, iou: Callable[[Tensor, Tensor], Tensor] = rotated_iou_3d) -> Floats:
    return iou(torch.from_numpy(first).float(), torch.from_numpy(second).float()).double().numpy()


def _along_and_across(centres: Floats, gt_centres: Floats) -> tuple[Floats, Floats, Floats]:
    """Ranges (N, 1) and (M,), and the arc (N, M) in metres between the two lines of sight at the true range."""
    ranges_m, true_m = (np.linalg.norm(one, axis=-1).clip(1e-6) for one in (centres, gt_centres))
    cosines = (centres @ gt_centres.T) / ranges_m[:, None] / true_m
    return ranges_m[:, None], true_m, true_m * np.arccos(cosines.clip(-1, 1))


def _in_sight(boxes: Floats, gt_boxes: Floats, street: bool) -> tuple[NDArray[np.bool_], Floats]:
    """Whether (N, M) a prediction lies about on an object's line of sight, and the gaps (N, M) in metres."""
    axes = 2 if street else 3
    ranges_m, true_m, across_m = _along_and_across(boxes[:, :axes], gt_boxes[:, :axes])
    reach_m = (np.linalg.norm(gt_boxes[:, 3 : 3 + axes], axis=-1) / 2).clip(
        _STREET_REACH_M if street else _ROOM_REACH_M
    )
    in_sight = (across_m < reach_m) & (ranges_m < _RANGE_FACTOR * true_m) & (true_m < _RANGE_FACTOR * ranges_m)
    return in_sight, np.linalg.norm(boxes[:, None, :axes] - gt_boxes[:, :axes], axis=-1)


def _room_faults(boxes: Floats, gt_boxes: Floats) -> Ints:
    """For pairs (K, 7), which of range, bearing, heading and size gives the highest IoU when it is made right."""
    ranges_m, true_m = (np.linalg.norm(one[:, :3], axis=-1, keepdims=True).clip(1e-6) for one in (boxes, gt_boxes))
    fixed = np.repeat(boxes[None], 6, 0)
    fixed[0, :, :3], fixed[1, :, :3] = boxes[:, :3] * true_m / ranges_m, gt_boxes[:, :3] * ranges_m / true_m
    # A box is the same with its sides swapped and a quarter turn, so both forms are tried.
    fixed[2, :, 6], fixed[3, :, 6] = gt_boxes[:, 6], gt_boxes[:, 6] + math.pi / 2
    fixed[4, :, 3:6], fixed[5, :, 3:6] = gt_boxes[:, 3:6], gt_boxes[:, [4, 3, 5]]
    return np.array([RANGE, BEARING, HEADING, HEADING, SIZE, SIZE])[_ious(fixed, gt_boxes[None]).argmax(0)]


def judge_frame(whole: Frame, scored: ScoredBoxes) -> Judged:
    """Match one frame as its metric does, and give each false positive its cause."""
    frame, protocol, (thresholds, _) = _in_range(whole, scored), scored.protocol, thresholds_of(scored)
    boxes, gt_boxes, order = frame.boxes, frame.true_boxes, np.arange(len(frame.boxes))
    same = frame.labels[:, None] == frame.true_labels
    in_sight, gaps_m = _in_sight(boxes, gt_boxes, protocol is not None)
    ranges_m, true_m, across_m = _along_and_across(boxes[:, :2], gt_boxes[:, :2])
    # Costs are distances on the street, and negated IoUs indoors.
    every = np.concatenate([gt_boxes, frame.ignored_boxes])
    costs = ground_gaps_m(boxes, every) if protocol else -_ious(boxes, every, pair_ious)
    costs, to_ignored = costs[:, : len(gt_boxes)], costs[:, len(gt_boxes) :].min(1, initial=np.inf)
    near = same & (in_sight | (costs < (max(DISTANCES_M) if protocol else 0)))

    shape = len(boxes), len(thresholds)
    causes, partners, turned = np.full(shape, BACKGROUND), np.full(shape, -1), np.zeros(shape, bool)
    for cause, partner, is_turned, threshold in zip(causes.T, partners.T, turned.T, thresholds, strict=True):
        if protocol:
            limit, loose = threshold, max(threshold, ERROR_DISTANCE_M)
            partner[:] = nearest_free(np.where(same, costs, np.inf), order, limit)
        else:
            limit, loose = -threshold, -min(threshold, _LOOSE_IOU)
            partner[:] = claim_boxes(-costs * same, threshold)
        hit, free = partner >= 0, np.ones(len(gt_boxes), bool)
        free[partner[hit]] = False
        cause[(to_ignored < limit) | np.asarray(frame.excused)] = LEFT_OUT
        cause[hit] = CORRECT
        if protocol:
            names = [scored.classes[label] for label in frame.labels[hit]]
            periods = np.array([protocol.period_rad(name) for name in names])
            turn_rad = (boxes[hit, 6] - gt_boxes[partner[hit], 6] + periods / 2) % periods - periods / 2
            is_turned[hit] = (np.abs(turn_rad) > MAX_TURN_RAD) & ~np.isin(names, protocol.headingless_classes)

        cause[(cause == BACKGROUND) & (same & (costs < limit)).any(1)] = DUPLICATE
        placed = nearest_free(np.where(near & free & (cause == BACKGROUND)[:, None], gaps_m, np.inf), order, np.inf)
        rows = np.flatnonzero(placed >= 0)
        columns = partner[rows] = placed[rows]
        free[columns] = False
        if protocol:
            is_range = np.abs(ranges_m[rows, 0] - true_m[columns]) >= across_m[rows, columns]
            cause[rows] = np.where(is_range, RANGE, BEARING)
        elif len(rows):
            cause[rows] = _room_faults(boxes[rows], gt_boxes[columns])
        mistaken = (cause == BACKGROUND) & (~same & (costs < loose)).any(1)
        cause[mistaken] = WRONG_CLASS
        renamed = nearest_free(np.where(~same & free & mistaken[:, None], costs, np.inf), order, limit)
        partner[mistaken] = renamed[mistaken]
        cause[(cause == BACKGROUND) & near.any(1)] = DUPLICATE
    return Judged(frame, causes, partners, turned)


def _ap(hits: NDArray[np.bool_], count: int, rule: Callable[[NDArray[np.bool_], int], float]) -> float:
    """With every object of a class removed as missed, only its false positives remain to be fixed."""
    return rule(hits, count) if count else float(not len(hits))


class Breakdown:
    """The causes of one test's errors.

    Args:
        scored: The test's boxes.
        progress: Wraps the frames, as a progress bar does.

    Attributes:
        frames: Each frame, judged.
        thresholds: The metric's.
        column: The index of the threshold at which single frames are judged.
        score_thr: The score from which predictions give the best F1 at that threshold.
    """

    def __init__(self, scored: ScoredBoxes, progress: Callable[[Sequence[Frame]], Iterable[Frame]] = iter) -> None:
        self.scored, (self.thresholds, self.column) = scored, thresholds_of(scored)
        self.frames = [judge_frame(frame, scored) for frame in progress(scored.frames)]
        scores = np.concatenate([one.frame.scores for one in self.frames])
        order = np.argsort(-scores, kind="stable")
        if scored.protocol:  # the devkit's order of equal scores: later frames first
            index = np.repeat(np.arange(len(self.frames)), [len(one.causes) for one in self.frames])
            order = np.lexsort((-index, -scores))
        self._labels = np.concatenate([one.frame.labels for one in self.frames])[order]
        self._causes = np.concatenate([one.causes for one in self.frames])[order]
        self._turned = np.concatenate([one.turned for one in self.frames])[order]
        # The class of the object that each prediction finds or would find, or -1.
        found = [np.append(one.frame.true_labels, -1)[one.partners] for one in self.frames]
        self._found = np.concatenate(found)[order]
        true_labels = np.concatenate([one.frame.true_labels for one in self.frames])
        self._counts = np.bincount(true_labels, minlength=len(scored.classes))

        counted = self._causes[:, self.column] != LEFT_OUT
        hits, scores = self._causes[counted, self.column] == CORRECT, scores[order][counted]
        f1 = hits.cumsum() / (np.arange(1, len(hits) + 1) + len(true_labels))
        f1[:-1][scores[:-1] == scores[1:]] = -1  # a threshold cannot part equal scores
        self.score_thr = float(scores[f1.argmax()]) if len(hits) else 0.0

    def _class_aps(self, column: int, fixed: Collection[int], by_heading: bool = False) -> Floats:
        """The AP of each class that has ground truth, with the causes `fixed`."""
        causes, found = self._causes[:, column], self._found[:, column]
        is_fixed = np.isin(causes, list(fixed))
        hits = (causes == CORRECT) | (is_fixed & (found >= 0))
        kept, labels = hits | (~is_fixed & (causes != LEFT_OUT)), np.where(hits, found, self._labels)
        if by_heading:
            hits &= ~self._turned[:, column]
        counts = np.bincount(found[found >= 0], minlength=len(self._counts)) if MISSED in fixed else self._counts
        rule = nuscenes_ap if self.scored.protocol else area_ap
        return np.array([_ap(hits[kept & (labels == one)], counts[one], rule) for one in np.flatnonzero(self._counts)])

    def _losses(self, columns: Sequence[int]) -> tuple[Losses, dict[str, Losses]]:
        def aps(*fixed: int, by_heading: bool = False) -> Floats:
            return np.mean([self._class_aps(column, fixed, by_heading) for column in columns], 0)

        street, labels = self.scored.protocol is not None, np.flatnonzero(self._counts)
        kinds = [kind for kind in range(len(CAUSES)) if not street or kind not in (HEADING, SIZE)]
        plain, names = aps(), [CAUSES[kind] for kind in kinds]
        alone = np.array([aps(kind) - plain for kind in kinds])
        in_turn = np.diff([plain, *(aps(*kinds[: end + 1]) for end in range(len(kinds)))], axis=0)
        heading = plain - aps(by_heading=True)
        causes, found, every = self._causes[:, columns], self._found[:, columns], len(self._counts)
        counts = np.array([np.bincount(self._labels, (causes == kind).mean(1), every) for kind in kinds], float)
        counts[-1] = self._counts - np.bincount(found[found >= 0], minlength=every) / len(columns)

        def over(rows: Sequence[int], divisor: int, counted: Floats) -> Losses:
            means = [(one[..., rows].sum(-1) / divisor).tolist() for one in (plain, alone, in_turn, heading)]
            by_name = (dict(zip(names, values, strict=True)) for values in (*means[1:3], counted.tolist()))
            return Losses(means[0], next(by_name), next(by_name), next(by_name), means[3] if street else None)

        total = over(list(range(len(labels))), every if street else max(len(labels), 1), counts.sum(1))
        if street and len(labels) < every:
            total.in_turn["class with no ground truth"] = 1 - len(labels) / every
        return total, {self.scored.classes[one]: over([row], 1, counts[:, one]) for row, one in enumerate(labels)}

    def losses(self) -> dict[str, tuple[Losses, dict[str, Losses]]]:
        """For each of the metric's mAP keys, the losses of the mean and those of each class that has ground truth."""
        if self.scored.protocol:
            return {"pano/mAP": self._losses(list(range(len(self.thresholds))))}
        return {f"mAP_{threshold:.2f}": self._losses([column]) for column, threshold in enumerate(self.thresholds)}

    def range_errors(self) -> Floats:
        """Rows (K, 3) of true range (m), latitude (deg) and predicted less true range (m), from `score_thr` up.

        Range is horizontal on the street and along the ray indoors. Pairs are made by line of sight, since the metric's
        matches would hide every large error. For the same reason, a prediction counts even beyond the range limits.
        """
        rows, protocol = [np.zeros((0, 3))], self.scored.protocol
        axes = 2 if protocol else 3
        for frame in self.scored.frames:
            strong, offset_m = frame.scores >= self.score_thr, frame.info.box_offset_m
            boxes, gt_boxes = frame.boxes[strong] + offset_m, frame.true_boxes + offset_m
            in_sight, gaps_m = _in_sight(boxes, gt_boxes, protocol is not None)
            gaps_m[~in_sight | (frame.labels[strong, None] != frame.true_labels)] = np.inf
            partner = nearest_free(gaps_m, best_first(frame.scores[strong]), np.inf)
            used = partner >= 0
            if protocol:
                used[used] = protocol.within_range(frame.true_boxes, frame.true_labels, self.scored.classes)[
                    partner[used]
                ]
            boxes, gt_boxes = boxes[used], gt_boxes[partner[used]]
            ranges_m, true_m = (np.linalg.norm(part[:, :axes], axis=-1) for part in (boxes, gt_boxes))
            lat_deg = np.degrees(np.arctan2(gt_boxes[:, 2], np.hypot(gt_boxes[:, 0], gt_boxes[:, 1])))
            rows.append(np.column_stack([true_m, lat_deg, ranges_m - true_m]))
        return np.concatenate(rows)

    def outcome(self, index: int) -> tuple[Ints, Ints, NDArray[np.bool_]]:
        """In one frame: the predictions (K,) from `score_thr` up, their causes (K,), and the objects (M,) not found."""
        one = self.frames[index]
        rows = np.flatnonzero((one.frame.scores >= self.score_thr) & (one.causes[:, self.column] != LEFT_OUT))
        causes, unfound = one.causes[rows, self.column], np.ones(len(one.frame.true_labels), bool)
        unfound[one.partners[rows, self.column][causes == CORRECT]] = False
        return rows, causes, unfound

    def frame_errors(self) -> Ints:
        """Each frame's count of false positives and of objects not found, from `score_thr` up."""
        outcomes = map(self.outcome, range(len(self.frames)))
        return np.array([(causes != CORRECT).sum() + unfound.sum() for _, causes, unfound in outcomes])


def coarse_losses(matches: MatchResults) -> dict[str, tuple[Losses, dict[str, Losses]]]:
    """As `Breakdown.losses`, from match results with no boxes, which tell only false positives from unfound objects."""
    counts, street = matches.counts.sum(0), matches.rule != "iou"
    labels, rule = np.flatnonzero(counts), nuscenes_ap if street else area_ap
    names, every = ("false positive", "not found"), range(len(matches.thresholds))

    def measured(label: int, column: int) -> list[float]:
        hits, count = matches.hits(label, column), counts[label]
        found = int(hits.sum())
        aps = [_ap(hits, count, rule), _ap(hits[hits], count, rule), _ap(hits, found, rule)]
        return [*aps, len(hits) - found, count - found]

    def losses(plain: float, clean: float, whole: float, best: float, *counted: float) -> Losses:
        parts = (clean - plain, whole - plain), (clean - plain, best - clean), counted
        alone, in_turn, numbers = (dict(zip(names, map(float, part), strict=True)) for part in parts)
        return Losses(float(plain), alone, in_turn, numbers)

    keys = {f"mAP_{threshold:.2f}": [column] for column, threshold in enumerate(matches.thresholds)}
    results, divisor = {}, len(counts) if street else max(len(labels), 1)
    for key, columns in ({"pano/mAP": list(every)} if street else keys).items():
        table = np.array([[measured(label, column) for column in columns] for label in labels])
        table = np.insert(table.reshape(-1, len(columns), 5).mean(1), 3, 1, axis=1)
        total = losses(*table[:, :4].sum(0) / divisor, *table[:, 4:].sum(0))
        if street and len(labels) < divisor:
            total.in_turn["class with no ground truth"] = 1 - len(labels) / divisor
        results[key] = total, {matches.classes[label]: losses(*row) for label, row in zip(labels, table, strict=True)}
    return results
