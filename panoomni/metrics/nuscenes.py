"""nuScenes-style detection metrics, for any classes.

By falling score, each prediction takes the nearest unmatched ground-truth box of its class that is less than a set
distance away on the ground. AP is the mean precision above 0.1 over recalls above 0.1, rescaled to 0..1, and is
averaged over the distances. The three errors are those of the 2 m matches, averaged over the same recalls. A class
with no ground truth counts as AP 0 and error 1, as in the devkit, which also gives traffic cones no heading error.
With S the sum of max(0, 1 - error) over the three errors,

    NDS  = (5 mAP + S) / 10     the devkit's formula, with velocity and attributes scoring 0
    NDS3 = (5 mAP + S) / 8      nuScenes' rule with velocity and attributes left out
    ODS  = (3 mAP + S) / 6
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from panoomni.errors import PanoOmniError
from panoomni.metrics.frames import Floats as Floats
from panoomni.metrics.frames import Frame as Frame
from panoomni.metrics.matches import FIRST_RECALL, RECALLS, Matches, MatchResults, nuscenes_ap

DISTANCES_M = (0.5, 1.0, 2.0, 4.0)
ERROR_DISTANCE_M = 2.0
ERRORS = {"trans_err": "mATE", "scale_err": "mASE", "orient_err": "mAOE"}


@dataclass(frozen=True)
class Protocol:
    """The settings of an evaluation.

    Attributes:
        max_range_m: Predictions and labels at or beyond this horizontal range are dropped. One value, or one a class.
        range_bands_m: (from, to) ranges that are also scored apart, each over the classes that it has labels of.
        half_turn_classes: Classes that look the same from both ends, like nuScenes' barriers.
        map_weight: The weight of mAP in NDS3.
        headingless_classes: Classes that look the same from every side, like its traffic cones. mAOE leaves them out.
        min_range_m: Those nearer than this are dropped too, as on the vehicle's own body. One value, or one a class.
    """

    max_range_m: float | Mapping[str, float] = 50.0
    range_bands_m: Sequence[Sequence[float]] = ()
    half_turn_classes: Sequence[str] = ("barrier",)
    map_weight: float = 5.0
    headingless_classes: Sequence[str] = ("traffic_cone",)
    min_range_m: float | Mapping[str, float] = 0.0

    def range_of(self, name: str) -> float:
        """The range limit of one class, in metres."""
        return self.limits_m(name)[1]

    def limits_m(self, name: str, band_m: Sequence[float] = (0, math.inf)) -> tuple[float, float]:
        """The least and the greatest range at which one class is scored, within a band."""
        least, greatest = self.min_range_m, self.max_range_m
        if isinstance(greatest, Mapping) and name not in greatest:
            raise PanoOmniError(f"max_range_m has no range for the class {name}. Give it one.")
        near_m = least.get(name, 0.0) if isinstance(least, Mapping) else least
        far_m = greatest[name] if isinstance(greatest, Mapping) else greatest
        if not 0 <= near_m < far_m:
            raise PanoOmniError(
                f"The least range of {name}, {near_m:g} m, must be 0 or more and below its greatest, {far_m:g} m."
            )
        return max(near_m, band_m[0]), min(far_m, band_m[1])

    def within_range(self, boxes: Floats, labels: NDArray[np.int64], classes: Sequence[str]) -> NDArray[np.bool_]:
        """Which (N,) of a `Frame`'s boxes (N, 7), with class indices (N,), are scored."""
        near_m, far_m = np.array([self.limits_m(name) for name in classes])[labels].T
        range_m = np.hypot(boxes[:, 0], boxes[:, 1])
        return (range_m >= near_m) & (range_m < far_m)

    def period_rad(self, name: str) -> float:
        """The turn after which an object of this class looks the same."""
        return math.pi if name in self.half_turn_classes else math.tau


def ground_gaps_m(first: Floats, second: Floats) -> Floats:
    """Distances (N, M) on the ground, in metres, between boxes (N, 7) and (M, 7)."""
    return np.hypot(first[:, :1] - second[:, 0], first[:, 1:2] - second[:, 1])


def _errors(boxes: Floats, gt_boxes: Floats, period_rad: float) -> Floats:
    shared = np.minimum(boxes[:, 3:6], gt_boxes[:, 3:6]).prod(-1)
    aligned_iou = shared / (boxes[:, 3:6].prod(-1) + gt_boxes[:, 3:6].prod(-1) - shared)
    turn = (boxes[:, 6] - gt_boxes[:, 6] + period_rad / 2) % period_rad - period_rad / 2
    return np.stack([np.linalg.norm(boxes[:, :2] - gt_boxes[:, :2], axis=-1), 1 - aligned_iou, np.abs(turn)], -1)


def best_first(scores: Floats) -> NDArray[np.intp]:
    """The order (N,) of falling scores. Of equal scores the later goes first, as in the devkit."""
    return np.argsort(scores, kind="stable")[::-1]


def nearest_free(gaps: Floats, order: NDArray[np.intp], limit: float) -> NDArray[np.int64]:
    """In `order`, each row of `gaps` (N, M) takes the nearest free column under `limit`. Returns (N,) those, or -1."""
    partner, close = np.full(len(gaps), -1), gaps < limit
    free = np.where(close, gaps, np.inf)
    for index in order[close.any(1)[order]].tolist():
        if free[index, nearest := free[index].argmin()] < np.inf:
            partner[index], free[:, nearest] = nearest, np.inf
    return partner


def match_class(frame: Frame, label: int, band_m: tuple[float, float], period_rad: float) -> tuple[int, Floats]:
    """The count of labels, and for each prediction: score, three errors, and 1, 0 or -1 (left out) per distance."""

    def wanted(boxes: Floats, labels: NDArray[np.int64]) -> NDArray[np.bool_]:
        range_m = np.hypot(boxes[:, 0], boxes[:, 1])
        return (labels == label) & (range_m >= band_m[0]) & (range_m < band_m[1])

    chosen, gt_boxes = wanted(frame.boxes, frame.labels), frame.true_boxes[wanted(frame.true_boxes, frame.true_labels)]
    boxes, scores = frame.boxes[chosen], frame.scores[chosen]
    if not len(boxes):
        return len(gt_boxes), np.zeros((0, 4 + len(DISTANCES_M)))
    gaps, to_ignored = ground_gaps_m(boxes, gt_boxes), ground_gaps_m(boxes, frame.ignored_boxes).min(-1, initial=np.inf)
    if frame.excused is not None:
        to_ignored[frame.excused[chosen]] = 0
    errors, outcomes, order = np.zeros((len(boxes), 3)), [], best_first(scores)
    for distance_m in DISTANCES_M:
        partner = nearest_free(gaps, order, distance_m)
        hit = partner >= 0
        outcomes.append(np.where(hit, 1, np.where(to_ignored < distance_m, -1, 0)))
        if distance_m == ERROR_DISTANCE_M:
            errors[hit] = _errors(boxes[hit], gt_boxes[partner[hit]], period_rad)
    return len(gt_boxes), np.column_stack([scores, errors, *outcomes])


def _score_class(matches: Sequence[tuple[int, Floats]]) -> dict[str, float]:
    count = sum(labels for labels, _ in matches)
    table = np.concatenate([np.zeros((0, 4 + len(DISTANCES_M))), *(rows for _, rows in matches)])
    table = table[best_first(table[:, 0])]
    aps, errors = {}, dict.fromkeys(ERRORS, 1.0)
    for column, distance_m in enumerate(DISTANCES_M, 4):
        rows = table[table[:, column] >= 0]
        scores, hit = rows[:, 0], rows[:, column] == 1
        aps[f"AP_dist_{distance_m}"] = nuscenes_ap(hit, count)
        if not hit.any():
            continue
        found = np.cumsum(hit)
        reached = np.trim_zeros(np.interp(RECALLS, found / count, scores, right=0), "b")[FIRST_RECALL:]
        if distance_m == ERROR_DISTANCE_M and len(reached):
            running = np.cumsum(rows[hit, 1:4], 0) / found[hit, None]
            for name, curve in zip(ERRORS, running.T, strict=True):
                errors[name] = np.interp(reached, scores[hit][::-1], curve[::-1]).mean()
    result = {"AP": sum(aps.values()) / len(aps), **aps, **errors, "count": count}
    return {key: float(value) for key, value in result.items()}


def detection_scores(means: Mapping[str, float], map_weight: float = 5.0) -> dict[str, float]:
    """`NDS`, `NDS3` and `ODS`, from `mAP` and the mean errors. `map_weight` is that of NDS3."""
    credit = sum(max(0.0, 1 - means[name]) for name in ERRORS.values() if name in means)
    forms = {"NDS": (5, 5), "NDS3": (map_weight, 3), "ODS": (3, 3)}
    return {name: (weight * means["mAP"] + credit) / (weight + terms) for name, (weight, terms) in forms.items()}


def _summary(per_class: Sequence[Mapping[str, float]], map_weight: float) -> dict[str, float]:
    columns = {mean: [one[key] for one in per_class if key in one] for key, mean in {"AP": "mAP", **ERRORS}.items()}
    means = {mean: sum(values) / len(values) for mean, values in columns.items() if values}
    return means | detection_scores(means, map_weight)


_Matched = list[list[tuple[int, Floats]]]  # `match_class` of each frame and class


def _match(frames: Iterable[Frame], classes: Sequence[str], protocol: Protocol, band_m: Sequence[float]) -> _Matched:
    settings = [(protocol.limits_m(name, band_m), protocol.period_rad(name)) for name in classes]
    return [[match_class(frame, label, *one) for label, one in enumerate(settings)] for frame in frames]


def _as_results(matched: _Matched, classes: Sequence[str], labelled_only: bool) -> MatchResults:
    frames, labels = [], np.arange(len(classes))
    for counts, tables in (zip(*one, strict=True) for one in matched):
        rows, found = np.concatenate(tables), labels.repeat([len(table) for table in tables])
        frames.append(Matches(rows[:, 0], found, rows[:, 4:].astype(np.int8), labels.repeat(counts)))
    return MatchResults("distance", DISTANCES_M, classes, frames, labelled_only)


def score_frames(
    frames: Sequence[Frame],
    classes: Sequence[str],
    protocol: Protocol,
    progress: Callable[[Sequence[Frame], str], Iterable[Frame]] = lambda frames, _: frames,
) -> tuple[dict[str, float], dict[str, MatchResults]]:
    """`evaluate`'s scores, and the match results behind each mAP by its key. `progress` wraps each named pass."""
    whole = _match(progress(frames, "matching"), classes, protocol, (0, math.inf))
    parts = {"": whole}
    for band_m in protocol.range_bands_m:
        name = "{:g}-{:g}m".format(*band_m)
        parts[f"{name}/"] = _match(progress(frames, f"matching at {name}"), classes, protocol, band_m)
    (nothing,) = _match([Frame.empty()], classes, protocol, (0, math.inf))
    for group in sorted({frame.info.scene_group for frame in frames if frame.info.scene_group}):
        pairs = zip(frames, whole, strict=True)
        parts[f"scene/{group}/"] = [one if frame.info.scene_group == group else nothing for frame, one in pairs]

    scores, of_classes, matches = dict[str, float](), dict[str, float](), {}
    for prefix, matched in parts.items():
        per_class = [_score_class([one[label] for one in matched]) for label in range(len(classes))]
        for name, one in zip(classes, per_class, strict=True):
            if name in protocol.headingless_classes:
                del one["orient_err"]
            if not prefix:
                of_classes |= {f"{name}_{key}": value for key, value in one.items()}
        if counted := [one for one in per_class if one["count"] or not prefix]:
            scores |= {prefix + key: value for key, value in _summary(counted, protocol.map_weight).items()}
        matches[f"{prefix}mAP"] = _as_results(matched, classes, labelled_only=bool(prefix))
    return scores | of_classes, matches


def evaluate(frames: Sequence[Frame], classes: Sequence[str], protocol: Protocol) -> dict[str, float]:
    """Score predictions.

    Returns:
        `mAP`, `mATE` (m), `mASE`, `mAOE` (rad), `NDS`, `NDS3` and `ODS`; the same under `<from>-<to>m/` for each range
        band and under `scene/<group>/` for each scene group, over the classes that it has labels of; and for each class
        `<class>_AP`, `_AP_dist_<d>`, `_trans_err`, `_scale_err`, `_orient_err` and `_count`, its number of labels.
        A headingless class has no `_orient_err`, and with no other there is no `mAOE`.
    """
    return score_frames(frames, classes, protocol)[0]


def match_frames(
    frames: Sequence[Frame],
    classes: Sequence[str],
    protocol: Protocol,
    band_m: Sequence[float] = (0, math.inf),
    *,
    labelled_only: bool = False,
) -> MatchResults:
    """The match results behind `evaluate`'s mAP, or behind a range band's, which sets `labelled_only`."""
    return _as_results(_match(frames, classes, protocol, band_m), classes, labelled_only)


def proposal_recall(
    frames: Sequence[Frame], proposed: Sequence[NDArray[np.bool_]], classes: Sequence[str], protocol: Protocol
) -> dict[str, float]:
    """`<class>_proposal_recall`: the share of each class's ground truth within range that was proposed in 2D.

    `proposed` has a boolean (M,) for each frame.
    """
    results = {}
    counted = [protocol.within_range(frame.true_boxes, frame.true_labels, classes) for frame in frames]
    for label, name in enumerate(classes):
        marks = [
            one[(frame.true_labels == label) & rows] for frame, one, rows in zip(frames, proposed, counted, strict=True)
        ]
        results[f"{name}_proposal_recall"] = float(sum(map(np.sum, marks)) / max(sum(map(len, marks)), 1))
    return results


def format_table(scores: Mapping[str, float], classes: Sequence[str]) -> str:
    """Scores as text: a row for each class with its count of labels, for all, each band and each scene group."""
    columns = {
        "AP": ("AP", "mAP"),
        "ATE m": ("trans_err", "mATE"),
        "ASE": ("scale_err", "mASE"),
        "AOE rad": ("orient_err", "mAOE"),
    }
    columns |= {"NDS": ("", "NDS"), "NDS3": ("", "NDS3")}
    if any(key.endswith("_proposal_recall") for key in scores):
        columns["proposal recall"] = ("proposal_recall", "")
    rows = {
        f"{name} ({scores[f'{name}_count']:.0f})": [scores.get(f"{name}_{key}") for key, _ in columns.values()]
        for name in classes
    }
    for band in (key.removesuffix("NDS3") for key in scores if key.endswith("NDS3")):
        rows[band.rstrip("/") or "all"] = [scores.get(band + key) for _, key in columns.values()]
    cells = {"": list(columns)} | {
        name: ["" if value is None else f"{value:.3f}" for value in row] for name, row in rows.items()
    }
    width = max(map(len, cells))
    return "\n".join(
        (name.ljust(width) + "".join(f" {cell:>7}" for cell in row)).rstrip() for name, row in cells.items()
    )
