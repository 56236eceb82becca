"""A whole video or tour with hindsight. It is smoothed a stretch at a time, so that memory does not grow with it."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
from torch import Tensor

from panoomni.geometry.pose import Pose
from panoomni.io.maps import ObjectMap, Stop
from panoomni.io.results import Objects
from panoomni.tracking.adjustment import Path, sums
from panoomni.tracking.atlas import Atlas
from panoomni.tracking.follower import Follower
from panoomni.tracking.hindsight import reports_of, things_of
from panoomni.tracking.odometer import Ground
from panoomni.tracking.pose_check import pose_noise
from panoomni.tracking.reports import REPORT, as_objects
from panoomni.tracking.sightings import Array, blank, turned, wrap
from panoomni.tracking.smoothing import Stretch, smooth
from panoomni.tracking.things import Thing

_STRETCH, _MARGIN = 200, 50  # stops
_LEAST_LANDMARKS, _LOCATED_SHARE = 2, 0.8


class Mapper:
    """Give it each frame with `add`, call `finish`, pass each frame through `revise`, and then take the `map`.

    Args:
        score_thr: The least score of a track that is reported. Give it weaker predictions too, which fill gaps.
        check: Is shown each stretch's `STOP`s and `SIGHTING`s if their poses were given, and may raise.
    """

    def __init__(self, score_thr: float, check: Callable[[Array, Array], None] | None = None) -> None:
        self._score_thr, self._check, self._follower = score_thr, check, Follower()
        self._has_poses = self._is_tour = False
        self._frames: list[tuple[Array, Array, Ground | None]] = []  # from the stop `_first` on
        self._first = self._done = self._located = 0
        self._things, self._keys = dict[int, Thing](), itertools.count(1)
        self._overlap: dict[int, Array] = {}  # by stop, the key that each sighting had in the last stretch
        self._poses, self._counts = np.zeros((0, 4)), np.zeros(0, int)
        self._spool = tempfile.TemporaryFile()  # noqa: SIM115
        self._stops = list[Stop]()

    def __enter__(self) -> "Mapper":
        return self

    def __exit__(self, *_: object) -> None:
        self._spool.close()

    def add(self, objects: Objects, time_s: float | None, pose: Pose | Tensor) -> None:
        """Take the next frame.

        Args:
            objects, time_s, pose: As `Follower.take` takes them.

        Returns:
            Nothing.
        """
        self._has_poses, self._is_tour = isinstance(pose, Pose), time_s is None
        ground = None if isinstance(pose, Pose) or objects.camera_height_estimated else Ground.of(pose, objects.camera)
        self._frames.append((*self._follower.take(objects, time_s, pose), ground))
        if self._first + len(self._frames) == self._done + _STRETCH + _MARGIN:
            self._settle(self._done + _STRETCH)

    def _path(self) -> Path:
        stops = np.concatenate([stop for stop, *_ in self._frames])
        poses, held = stops["pose"], self._done - self._first
        poses[:, 2] = np.unwrap(poses[:, 2])
        if self._has_poses:
            return Path(stops, pose_noise(stops, self._is_tour))
        if held:  # it goes on from where the last stretch ended
            last, turn_rad = self._poses[-1], self._poses[-1, 3] - poses[held - 1, 2]
            poses[:, :2] = last[:2] + turned(poses[:, :2] - poses[held - 1, :2], turn_rad)
            poses[:, 2] += turn_rad
        return Path(stops, None, max(held - 1, 0))

    def _settle(self, end: int) -> None:
        """Smooth the frames in hand, and keep the result as far as the stop `end`."""
        path, core = self._path(), slice(self._done - self._first, end - self._first)
        sightings = np.concatenate([rows for _, rows, _ in self._frames])
        sightings["stop"] -= self._first
        if self._has_poses and self._check:
            self._check(path.stops, sightings)
        poses, reports = path.stops["pose"], blank(0, REPORT)
        located, overlap = path.stops["is_still"], {}
        if len(sightings):
            stretch = smooth(path, sightings, [ground for *_, ground in self._frames])
            poses, keys = stretch.fit.poses, self._link(stretch)
            reports, scores = reports_of(stretch, self._is_tour)
            reports = reports[(reports["stop"] >= core.start) & (reports["stop"] < core.stop)]
            for track, thing in things_of(stretch, scores, self._first):
                thing.seen &= (1 << end) - (1 << self._done)  # the margins are other stretches' to judge
                if self._things.setdefault(keys[track], thing) is not thing:
                    self._things[keys[track]].absorb(thing)
            reports["id"], rows = keys[reports["id"]], stretch.sightings[np.argsort(stretch.origins)]
            overlap = {
                self._first + at: keys[rows["track"][rows["stop"] == at]] for at in range(core.start, len(poses))
            }
            landmarks = (~stretch.moves & (stretch.hits > 2))[rows["track"]]
            located = located | (sums(rows["stop"], landmarks.astype(int), len(poses)) >= _LEAST_LANDMARKS)
        self._spool.write(reports[np.argsort(reports["stop"], kind="stable")].tobytes())
        self._counts = np.append(self._counts, np.bincount(reports["stop"], minlength=core.stop)[core])
        self._poses = np.vstack([self._poses, np.column_stack([poses[:, :2], path.stops["z_m"], poses[:, 2]])[core]])
        self._located += int(located[core].sum())
        first = max(end - _MARGIN, self._first)
        self._frames, self._first, self._done, self._overlap = self._frames[first - self._first :], first, end, overlap
        open_keys = {key for keys in overlap.values() for key in keys}
        self._things = {
            key: one for key, one in self._things.items() if one.score >= self._score_thr or key in open_keys
        }

    def _link(self, stretch: Stretch) -> Array:
        """Each track's key (T,): that of the last stretch's track with which it shares most sightings, or a new one."""
        rows, shared = stretch.sightings[np.argsort(stretch.origins)], Counter[tuple[int, int]]()
        for stop, keys in self._overlap.items():
            shared.update(zip(rows["track"][rows["stop"] == stop - self._first], keys, strict=False))
        keys = np.zeros(len(stretch.labels), int)
        for (track, key), _ in shared.most_common():
            if not keys[track] and key not in keys:
                keys[track] = key
        keys[keys == 0] = list(itertools.islice(self._keys, int((keys == 0).sum())))
        return keys

    def finish(self) -> None:
        """Smooth what is left, make one of objects that were seen on several visits, and number them."""
        self._settle(self._first + len(self._frames))
        self._atlas, self._things = Atlas(self._things, self._score_thr, self._has_poses), {}
        self._spool.seek(0)

    @property
    def is_located(self) -> bool:
        """Whether the path was given, or still objects showed it nearly all the way."""
        return self._has_poses or self._located >= _LOCATED_SHARE * self._done

    def revise(self, objects: Objects, result: int, frame: int | None, time_s: float | None) -> Objects:
        """The next frame's `objects` with the tracks in place of its own boxes. The rest are as in `Stop`."""
        index, names = len(self._stops), list(self._follower.labels)
        reports = np.frombuffer(self._spool.read(int(self._counts[index]) * REPORT.itemsize), REPORT)
        x_m, y_m, z_m, heading_rad = self._poses[index].tolist()
        self._stops.append(Stop(result, frame, time_s, Pose(x_m, y_m, z_m, wrap(heading_rad))))
        reports, pose = self._atlas.complete(reports), np.array([x_m, y_m, heading_rad])
        self._latest = as_objects(reports, pose, objects, names, self._score_thr)
        self._atlas.note(self._stops, reports[np.isin(reports["id"], self._latest.track_ids or ())])
        return replace(self._latest, pose=self._stops[-1].pose if self.is_located else None)

    def best_views(self) -> Iterator[tuple[int, Tensor]]:
        """The id of each object that the frame revised last shows best, and its box (7,) in that panorama frame."""
        wanted, pairs = (
            self._atlas.best_at(len(self._stops) - 1),
            zip(self._latest.track_ids or (), self._latest.found.boxes, strict=True),
        )
        return ((number, box) for number, box in pairs if number in wanted)

    def map(self, results: Sequence[str]) -> ObjectMap:
        """The map, once all frames are revised. `results` are those that the stops refer to."""
        objects = tuple(self._atlas.objects(list(self._follower.labels)))
        return ObjectMap(tuple(results), tuple(self._stops), objects, not self._has_poses)
