"""IDF1 (Ristani et al., 2016): how far each object keeps one track id through a video."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from panoomni.metrics.frames import Floats, Frame
from panoomni.metrics.nuscenes import ground_gaps_m

_NEAR_M, _NEAR_SHARE, _EXCUSED_M = 2.0, 0.1, 4.0


def _ranges_m(boxes: Floats) -> Floats:
    return np.hypot(boxes[:, 0], boxes[:, 1])


def idf1(
    video: Iterable[tuple[Frame, Sequence[Hashable], Sequence[Hashable]]], label: int, min_score: float, reach_m: float
) -> float:
    """The IDF1 of one class, given each frame with its predictions' ids and its ground truth's.

    A prediction may stand for an object within 2 m of it, or within a tenth of its range. One that stands for none
    is not counted if it lies beyond `reach_m`, or by an object that does or that is ignored.
    """
    together, count = Counter[tuple[Hashable, Hashable]](), 0
    for frame, ids, true_ids in video:
        within = _ranges_m(frame.true_boxes) <= reach_m
        rows = np.flatnonzero((frame.labels == label) & (frame.scores >= min_score))
        columns, boxes = np.flatnonzero(within & (frame.true_labels == label)), frame.boxes[rows]
        truth, others = frame.true_boxes[columns], np.vstack([frame.ignored_boxes, frame.true_boxes[~within]])
        near = ground_gaps_m(boxes, truth) < np.maximum(_NEAR_M, _NEAR_SHARE * _ranges_m(truth))
        together.update(
            (ids[rows[row]], true_ids[columns[column]]) for row, column in zip(*near.nonzero(), strict=True)
        )
        is_false = (_ranges_m(boxes) <= reach_m) & (ground_gaps_m(boxes, others) >= _EXCUSED_M).all(1)
        count += len(columns) + int((near.any(1) | is_false).sum())
    tracks, objects = (list(dict.fromkeys(pair[side] for pair in together)) for side in (0, 1))
    shared = np.array([[together[track, one] for one in objects] for track in tracks], ndmin=2)
    return 2 * float(shared[linear_sum_assignment(shared, maximize=True)].sum()) / max(count, 1)
