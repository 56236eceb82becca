"""A whole video or tour with hindsight. It is smoothed a stretch at a time, so that memory does not grow with it."""

import itertools
import tempfile
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.pose import Pose
from panoomni.geometry.sphere import wrap_angle
from panoomni.io.maps import ObjectMap, Stop
from panoomni.io.results import Objects
from panoomni.tracking.adjustment import Path, sums
from panoomni.tracking.atlas import Atlas
from panoomni.tracking.between import Moment, pose_between, reports_between, share_between
from panoomni.tracking.follower import Follower
from panoomni.tracking.hindsight import reports_of, things_of
from panoomni.tracking.odometer import Ground
from panoomni.tracking.pose_check import askew_rad, pose_noise
from panoomni.tracking.reports import REPORT, as_objects
from panoomni.tracking.sightings import Array, blank, turned
from panoomni.tracking.smoothing import smooth
from panoomni.tracking.stretch import Stretch
from panoomni.tracking.things import Thing

_STRETCH, _MARGIN = 200, 50  # stops
_LEAST_LANDMARKS, _LOCATED_SHARE = 2, 0.8


def _as_before(frame: Objects, before: Objects, was: Pose, now: Pose) -> Objects:
    """A `frame` that was not searched, with the method, the classes and the room of the one `before` it."""
    room, height_m = before.room_layout, frame.camera.height_m or before.camera.height_m
    if room is not None:
        corners = now.from_world(was.to_world(F.pad(room.outline_m, (0, 5))))
        room = replace(room, outline_m=corners[:, :2])
    own: dict[str, Any] = {"placement": frame.placement, "layout": frame.layout, "notes": frame.notes}
    return replace(before, camera=replace(frame.camera, height_m=height_m), room_layout=room, is_searched=False, **own)


class Mapper:
    """Give it each frame by `add` or `skip`, call `finish`, pass each frame through `revise`, and take the `map`.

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
        self._latest: Objects
        self._moments, self._stops = list[Moment](), list[Stop]()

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
        self._note(True, time_s, pose)
        if self._first + len(self._frames) == self._done + _STRETCH + _MARGIN:
            self._settle(self._done + _STRETCH)

    def skip(self, time_s: float, pose: Pose | Tensor) -> None:
        """Take a frame that was not searched. It must lie between two that were.

        Args:
            time_s, pose: As `add` takes them.

        Returns:
            Nothing.
        """
        if not isinstance(pose, Pose):
            self._follower.glance(pose, time_s)
        self._note(False, time_s, pose)

    def _note(self, is_searched: bool, time_s: float | None, pose: Pose | Tensor) -> None:
        known = pose if isinstance(pose, Pose) else Pose(heading_rad=self._follower.turned_rad)
        self._moments.append(Moment(self._first + len(self._frames) - 1, is_searched, time_s or 0.0, known))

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
        if self._has_poses and (turn_rad := askew_rad(path.stops, sightings)):
            path.stops["correction"] = (0, 0, turn_rad)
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
        searched = [index for index, one in enumerate(self._moments) if one.is_searched]
        for thing in self._things.values():
            thing.best_view = (thing.best_view[0], searched[thing.best_view[1]])
        self._atlas, self._things = Atlas(self._things, self._score_thr, self._has_poses), {}
        self._searched, self._starts = searched, np.cumsum([0, *self._counts]) * REPORT.itemsize

    def _reports(self, stop: int) -> Array:
        self._spool.seek(int(self._starts[stop]))
        return self._atlas.complete(np.frombuffer(self._spool.read(int(self._counts[stop]) * REPORT.itemsize), REPORT))

    @property
    def is_located(self) -> bool:
        """Whether the path was given, or still objects showed it nearly all the way."""
        return self._has_poses or self._located >= _LOCATED_SHARE * self._done

    def revise(self, objects: Objects, result: int, frame: int | None, time_s: float | None) -> Objects:
        """The next frame's `objects` with the tracks in place of its own boxes. The rest are as in `Stop`."""
        moment = self._moments[len(self._stops)]
        reports, fitted = self._reports(moment.stop), self._poses[moment.stop]
        if not moment.is_searched:
            ends = self._moments[self._searched[moment.stop]], self._moments[self._searched[moment.stop + 1]]
            step_s = ends[1].time_s - ends[0].time_s
            reports = reports_between(reports, self._reports(moment.stop + 1), share_between(moment, ends), step_s)
            fitted = pose_between(moment, ends, self._poses[moment.stop : moment.stop + 2], self._has_poses)
        pose = Pose(*map(float, (*fitted[:3], wrap_angle(fitted[3]))))
        if not moment.is_searched:
            objects = _as_before(objects, self._latest, self._stops[-1].pose, pose)
        self._stops.append(Stop(result, frame, time_s, pose))
        self._latest = as_objects(reports, fitted[[0, 1, 3]], objects, list(self._follower.labels), self._score_thr)
        self._atlas.note(self._stops, reports[np.isin(reports["id"], self._latest.track_ids or ())])
        return replace(self._latest, pose=self._stops[-1].pose if self.is_located else None)

    def best_views(self) -> list[tuple[int, Tensor]]:
        """The id of each object of the map that the frame revised last shows best, and its box (7,) in that frame."""
        wanted = self._atlas.best_at(len(self._stops) - 1) if self.is_located else []
        pairs = zip(self._latest.track_ids or (), self._latest.found.boxes, strict=True)
        return [(number, box) for number, box in pairs if number in wanted]

    def map(self, results: Sequence[str]) -> ObjectMap:
        """The map, once all frames are revised. `results` are those that the stops refer to."""
        objects = tuple(self._atlas.objects(list(self._follower.labels)))
        return ObjectMap(tuple(results), tuple(self._stops), objects, not self._has_poses)
