"""Predictions matched to the ground truth frame by frame, from which AP can be computed for any choice of frames."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

TRUE_POSITIVE, FALSE_POSITIVE, IGNORED = 1, 0, -1
RECALLS = np.linspace(0, 1, 101)
FIRST_RECALL, _MIN_PRECISION = 11, 0.1


def _area_ap(ranks: NDArray[np.int64], total: int, count: int) -> float:
    precision = np.arange(1, len(ranks) + 1) / ranks
    return float(np.maximum.accumulate(precision[::-1]).sum() / max(count, 1))


def _nuscenes_ap(ranks: NDArray[np.int64], total: int, count: int) -> float:
    """From the true positives' `ranks`, which count from 1, among `total` predictions."""
    if not len(ranks):
        return 0.0
    # Between two true positives recall stands still, so only the first and last precision there shape the curve.
    found, last = np.arange(1, len(ranks) + 1), np.append(ranks[1:] - 1, total)
    recall, precision = (found / count).repeat(2), np.column_stack([found / ranks, found / last]).ravel()
    if ranks[0] > 1:
        recall, precision = np.append(0, recall), np.append(0, precision)
    precision = np.interp(RECALLS, recall, precision, right=0)
    return float((precision[FIRST_RECALL:] - _MIN_PRECISION).clip(0).mean() / (1 - _MIN_PRECISION))


def area_ap(hits: NDArray[np.bool_], count: int) -> float:
    """The area under the precision envelope. `hits` (N,) marks the true positives, best first, on `count` objects."""
    return _area_ap(np.flatnonzero(hits) + 1, len(hits), count)


def nuscenes_ap(hits: NDArray[np.bool_], count: int) -> float:
    """AP by nuScenes' rule: the mean precision above 0.1 over recalls above 0.1, rescaled to run from 0 to 1."""
    return _nuscenes_ap(np.flatnonzero(hits) + 1, len(hits), count)


@dataclass(frozen=True)
class Matches:
    """One frame's predictions, matched to its ground truth.

    Attributes:
        scores: (N,) the predictions' scores.
        labels: (N,) their class indices.
        outcomes: (N, thresholds) `TRUE_POSITIVE`, `FALSE_POSITIVE` or `IGNORED`.
        true_labels: (M,) the class indices of the ground truth.
    """

    scores: NDArray[Any]
    labels: NDArray[np.int64]
    outcomes: NDArray[Any]
    true_labels: NDArray[np.int64]


@dataclass(frozen=True)
class MatchResults:
    """The matches of every frame of one test.

    Attributes:
        rule: `iou` or `distance`.
        thresholds: 3D IoUs, or distances in metres.
        classes: The name of each class index.
        frames: Each frame's matches.
        labelled_only: Whether a class with no ground truth is left out of the mean by distance, rather than counted as
            AP 0.
    """

    rule: str
    thresholds: Sequence[float]
    classes: Sequence[str]
    frames: Sequence[Matches]
    labelled_only: bool = False

    def as_json(self) -> dict[str, Any]:
        """These results in plain Python types, as a report stores them."""
        frames = [{name: values.tolist() for name, values in vars(one).items()} for one in self.frames]
        return {field.name: getattr(self, field.name) for field in fields(self)} | {"frames": frames}

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "MatchResults":
        """The inverse of `as_json`."""
        frames = [
            Matches(
                np.array(one["scores"], float),
                np.array(one["labels"], int),
                np.array(one["outcomes"], int).reshape(-1, len(stored["thresholds"])),
                np.array(one["true_labels"], int),
            )
            for one in stored["frames"]
        ]
        return cls(**{**stored, "frames": frames})

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """The number (frames, classes) of ground-truth objects."""
        return np.array([np.bincount(one.true_labels, minlength=len(self.classes)) for one in self.frames])

    @cached_property
    def _ranked(self) -> list[tuple[NDArray[Any], NDArray[Any]]]:
        scores, labels, outcomes = (
            np.concatenate([getattr(one, name) for one in self.frames]) for name in ("scores", "labels", "outcomes")
        )
        frames = np.repeat(np.arange(len(self.frames)), [len(one.scores) for one in self.frames])
        # Each metric's own order of equal scores, which are common in a file that rounds them.
        order = np.argsort(-scores, kind="stable") if self.rule == "iou" else np.argsort(scores, kind="stable")[::-1]
        by_class = (order[labels[order] == label] for label in range(len(self.classes)))
        return [(frames[rows], outcomes[rows]) for rows in by_class]

    @cached_property
    def _rows(self) -> list[list[tuple[NDArray[np.intp], ...]]]:
        """By class and threshold: the ranked rows that hit, those ignored, and how many of these precede each hit."""

        def rows(outcomes: NDArray[Any]) -> tuple[NDArray[np.intp], ...]:
            hit_rows, ignored_rows = np.flatnonzero(outcomes == TRUE_POSITIVE), np.flatnonzero(outcomes == IGNORED)
            return hit_rows, ignored_rows, np.searchsorted(ignored_rows, hit_rows)

        return [list(map(rows, outcomes.T)) for _, outcomes in self._ranked]

    def hits(self, label: int, column: int, repeats: NDArray[np.int64] | None = None) -> NDArray[np.bool_]:
        """Which predictions of a class, best first, are true positives at the threshold `column`.

        Each frame is counted `repeats` (frames,) times, or once.
        """
        frames, outcomes = self._ranked[label]
        column_outcomes = outcomes[:, column] if repeats is None else outcomes[:, column].repeat(repeats[frames])
        return column_outcomes[column_outcomes != IGNORED] == TRUE_POSITIVE

    def mean_aps(self, repeats: NDArray[np.int64]) -> dict[str, float]:
        """The metric's own mAP keys, with each frame counted `repeats` (frames,) times."""
        counts, indoors = repeats @ self.counts, self.rule == "iou"
        labels = np.flatnonzero(counts) if indoors or self.labelled_only else range(len(counts))
        rule, sums = _area_ap if indoors else _nuscenes_ap, np.zeros(len(self.thresholds))
        for label in labels:
            weights = repeats[self._ranked[label][0]]
            before = weights.cumsum() - weights
            for column, (hit_rows, ignored_rows, ignored_before) in enumerate(self._rows[label]):
                # A true positive whose frame is drawn k times takes k ranks in a row. No other rank is needed.
                skipped = np.append(0, weights[ignored_rows].cumsum())
                times, first = weights[hit_rows], before[hit_rows] - skipped[ignored_before]
                ranks = (first - times.cumsum() + times).repeat(times) + np.arange(1, times.sum() + 1)
                sums[column] += rule(ranks, weights.sum() - skipped[-1], counts[label])
        means = (sums / max(len(labels), 1)).tolist()
        if indoors:
            return {f"mAP_{threshold:.2f}": mean for threshold, mean in zip(self.thresholds, means, strict=True)}
        return {"pano/mAP": sum(means) / len(means)}

    def mean_ap(self, repeats: NDArray[np.int64]) -> float:
        """The first of `mean_aps`."""
        return next(iter(self.mean_aps(repeats).values()))

    @cached_property
    def _resampled(self) -> dict[int, NDArray[np.float64]]:
        return {}

    def resampled_aps(self, resamples: int = 1000, step: Callable[[], object] = lambda: None) -> NDArray[np.float64]:
        """`mean_aps` (resamples, keys) on `frame_resamples`. They are computed once, with a call of `step` for each."""
        if resamples not in self._resampled:
            rows = []
            for repeats in frame_resamples(len(self.frames), resamples):
                rows.append(list(self.mean_aps(repeats).values()))
                step()
            self._resampled[resamples] = np.array(rows)
        return self._resampled[resamples]


def frame_resamples(frames: int, resamples: int = 1000) -> NDArray[np.int64]:
    """How often (resamples, frames) each frame is drawn. They are the same every time, so that runs are paired."""
    return np.random.default_rng(0).multinomial(frames, np.full(frames, 1 / frames), resamples)


def paired_intervals(
    runs: Sequence[MatchResults], baselines: Sequence[MatchResults], resamples: int = 1000
) -> dict[str, tuple[float, float]]:
    """For each mAP key, a 95% bootstrap interval over frames of the mean of `runs` less the mean of `baselines`."""
    means = (np.mean([one.resampled_aps(resamples) for one in group], 0) for group in (runs, baselines))
    low, high = np.quantile(next(means) - next(means), [0.025, 0.975], 0).tolist()
    keys = runs[0].mean_aps(np.ones(len(runs[0].frames), np.int64))
    return dict(zip(keys, zip(low, high, strict=True), strict=True))
