"""The objects of a whole path: what each stop is told of them, and their entries in the map."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from panoomni.io.maps import MapObject, Stop
from panoomni.tracking.reports import REPORT
from panoomni.tracking.sightings import Array, blank, rescored
from panoomni.tracking.things import Thing, merge_revisits

_TRAIL_S = 0.4


class Atlas:
    """Numbers the `things` that score at least `score_thr` from 1, in the order in which they were first seen.

    Args:
        has_poses: Whether the path was given. An estimated one drifts, so there each stretch keeps its own places.
    """

    def __init__(self, things: Mapping[int, Thing], score_thr: float, has_poses: bool) -> None:
        kept = {key: one for key, one in things.items() if one.score >= score_thr}
        hosts = merge_revisits(kept)
        order = sorted(kept, key=lambda key: (kept[key].seen & -kept[key].seen, key))
        numbers = {key: number for number, key in enumerate(order, 1)}
        self._ids, self._things = {key: numbers[host] for key, host in hosts.items()}, [kept[key] for key in order]
        self._has_poses, self._rows = has_poses, blank(len(order), REPORT)
        self._moves, self._best_at = np.array([one.moves for one in self._things], bool), defaultdict(list)
        for index, (row, one) in enumerate(zip(self._rows, self._things, strict=True)):
            (row["label"], row["has_front"]), row["score"] = one.label, one.score
            row["box"], row["covariance"] = one.box, one.covariance
            self._best_at[one.best_view[1]].append(index + 1)
        self._seen: dict[int, list[list[int]]] = defaultdict(list)
        self._trails: dict[int, list[tuple[float, ...]]] = defaultdict(list)

    def complete(self, reports: Array) -> Array:
        """One stop's `REPORT`s of one stretch, with the ids, classes, sizes, scores and places of the whole path."""
        reports = reports.copy()
        reports["id"] = [self._ids.get(key, 0) for key in reports["id"].tolist()]
        reports = reports[reports["id"] > 0]
        known, still = self._rows[reports["id"] - 1], ~self._moves[reports["id"] - 1]
        reports["label"], reports["has_front"], reports["box"][:, 3:6] = (
            known["label"],
            known["has_front"],
            known["box"][:, 3:6],
        )
        reports["score"] *= known["score"]
        reports["box"][still, 6] = known["box"][still, 6]
        if self._has_poses:
            reports["box"][still, :2], reports["covariance"][still] = (
                known["box"][still, :2],
                known["covariance"][still],
            )
        reports = reports[np.argsort(-reports["score"], kind="stable")]
        return reports[np.unique(reports["id"], return_index=True)[1]]

    def note(self, path: Sequence[Stop], reports: Array) -> None:
        """Record that these completed reports were written for the last stop of `path`."""
        stop = len(path) - 1
        for number in reports["id"].tolist():
            spans = self._seen[number]
            if not spans or spans[-1][1] < stop - 1:
                spans.append([stop, stop])
            spans[-1][1] = stop
        for report in reports[self._moves[reports["id"] - 1]]:
            row, trail = self._rows[report["id"] - 1], self._trails[report["id"]]
            box = report["box"] + [0, 0, path[-1].pose.z_m, 0, 0, 0, 0]
            if stop <= self._things[report["id"] - 1].best_view[1] or not trail:
                row["box"], row["velocity_m_s"], row["stop"] = box, report["velocity_m_s"], stop
            if len(trail) > 1 and np.ptp([path[int(point[0])].time_s or 0 for point in trail[-2:]]) < _TRAIL_S:
                trail.pop()
            trail.append((stop, *box[[0, 1, 2, 6]].round(3).tolist()))

    def best_at(self, stop: int) -> list[int]:
        """The ids of the objects that a stop shows best."""
        return self._best_at.get(stop, [])

    def objects(self, names: Sequence[str]) -> Iterator[MapObject]:
        """The entries of those that were noted, given the name of each label."""
        for number, spans in sorted(self._seen.items()):
            row, thing = self._rows[number - 1], self._things[number - 1]
            std_m = math.sqrt(np.linalg.eigvalsh(thing.covariance)[-1])
            yield MapObject(
                number,
                names[row["label"]],
                tuple(row["box"].round(4).tolist()),
                round(float(rescored(np.array([thing.score]), np.array([std_m]))[0]), 4),
                bool(row["has_front"]),
                round(std_m, 3),
                tuple((first, last) for first, last in spans),
                int(row["stop"]) if thing.moves else thing.best_view[1],
                velocity_m_s=tuple(row["velocity_m_s"].round(3).tolist()) if thing.moves else None,
                trail=tuple(self._trails.get(number, ())),
            )
