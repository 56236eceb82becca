"""Each image's or frame's place, tilt and height, from a table or a TUM trajectory. docs/poses.md describes them."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from pathlib import Path, PurePosixPath

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.geometry.pose import Pose
from panoomni.io.capture import Capture
from panoomni.io.photo_times import photo_time
from panoomni.io.pose_table import PoseRow, read_pose_rows
from panoomni.io.rows import FRAME_COLUMNS, note, tidy
from panoomni.io.trajectory import COLUMNS, Trajectory, check_positions, ticks_per_s
from panoomni.io.tum import is_tum, read_tum

_USUAL_RATE = 30.0
_MAX_LATE_S = 10.0  # a clock that starts sooner than this is the video's own
_SAME_LENGTH_S = 0.25
_STILL_M, _STILL_DEG = 0.2, 3.0


def _names(path: Path) -> list[str]:
    """What a row may call the file: any tail of its path, with or without its suffix, the longest first."""
    parts = PurePosixPath(tidy(path.absolute().as_posix()).casefold()).parts
    tails = [PurePosixPath(*parts[start:]) for start in range(len(parts))]
    return [str(name) for tail in tails for name in (tail, tail.with_suffix(""))]


def _trajectory(path: Path, rows: Sequence[PoseRow]) -> Trajectory:
    by_frame = rows[0].frame is not None
    for row in rows:
        if (row.frame is not None) != by_frame:
            raise PanoOmniError(f"{row.place}: some rows have a frame, and some only a time. Give all a frame.")
    rows = sorted(rows, key=lambda row: row.frame or 0)
    keys = np.array([row.frame if by_frame else row.time for row in rows], float)
    values = np.array([[row.values.get(column, np.nan) for column in COLUMNS] for row in rows])
    return Trajectory(path, keys if by_frame else keys / ticks_per_s(keys), values, [r.place for r in rows], by_frame)


class Poses:
    """The poses in the CSV, JSON or TUM file `path`.

    Args:
        path: The file.
        scale: The metres in one unit of its positions.
        start_s: Its clock's time at a video's first frame, or at the earliest photo.

    Attributes:
        has_positions: Whether it says where the camera is, and not only how it tilts.
    """

    def __init__(self, path: Path, scale: float = 1.0, start_s: float | None = None) -> None:
        if not 0 < scale < math.inf or not math.isfinite(start_s or 0):
            raise PanoOmniError("--pose-scale must be a number above 0, and --pose-start a time in seconds.")
        self.path, self.scale, self.start_s = path, scale, start_s
        self._rows, self._trajectories = dict[tuple[str, int | None], dict[str, float]](), dict[str, Trajectory]()
        self._first_photo_s: float | None = None
        self._is_tum = self.has_positions = is_tum(path)
        if self._is_tum:
            self._trajectories[""] = read_tum(path, scale)
        else:
            self._read_table()
        if scale != 1 and not self.has_positions:
            raise PanoOmniError(f"{path} has no positions for --pose-scale to scale. Leave it out.")
        if start_s is not None and all(one.by_frame for one in self._trajectories.values()):
            raise PanoOmniError(f"{path} is not matched by time, so --pose-start has no meaning. Leave it out.")

    def _read_table(self) -> None:
        rows = dict[tuple[str, int | None, float | None], PoseRow]()
        for row in read_pose_rows(self.path, self.scale):
            key = (row.name, row.frame, row.time)
            if rows.get(key, row).values != row.values:
                raise PanoOmniError(f"{row.place}: an earlier row gives this image other values.")
            if key in rows:
                note(f"{row.place} repeats an earlier row.")
            rows[key] = row
        self._rows = {(row.name, row.frame): row.values for row in rows.values() if row.time is None}
        placed = [[row.values[column] for column in COLUMNS[:3]] for row in rows.values() if "x_m" in row.values]
        if placed:
            self.has_positions = True
            check_positions(self.path, np.array(placed))
        recordings = defaultdict[str, list[PoseRow]](list)
        for row in rows.values():
            if "x_m" in row.values if placed else row.time is not None:
                recordings[row.name] += [row] * (row.frame is not None or row.time is not None)
        self._trajectories = {name: _trajectory(self.path, own) for name, own in recordings.items() if own}

    def _trajectory_of(self, path: Path) -> Trajectory | None:
        return next((self._trajectories[name] for name in (*_names(path), "") if name in self._trajectories), None)

    def _start_s(self, trajectory: Trajectory) -> float:
        """The time on the trajectory's clock at a video's first frame."""
        if self.start_s is not None:
            return self.start_s / ticks_per_s(np.array([self.start_s]))
        return float(trajectory.keys[0]) if trajectory.keys[0] > _MAX_LATE_S else 0.0

    def _photo_values(self, trajectory: Trajectory, path: Path) -> Sequence[float]:
        taken = photo_time(path)
        if self._first_photo_s is not None:
            time_s = taken.time_s - self._first_photo_s + self._start_s(trajectory)
        elif taken.has_zone:
            time_s = taken.time_s
        else:
            raise PanoOmniError(
                f"The EXIF time of {path} has no time zone, so it cannot be matched to {self.path}. Give --pose-start, "
                "the trajectory's time at the earliest photo."
            )
        if not -1 < time_s - trajectory.keys[0] < np.ptp(trajectory.keys) + 1:
            raise PanoOmniError(
                f"{path} was taken at {time_s:.3f} s, but {self.path} runs from {trajectory.keys[0]:.3f} to "
                f"{trajectory.keys[-1]:.3f} s. If the clocks differ, give --pose-start, the trajectory's time at the "
                "earliest photo."
            )
        early, late = trajectory.at(np.minimum([time_s, time_s + taken.step_s], trajectory.keys[-1]), 1, str(path))
        if np.linalg.norm((late - early)[:3]) > _STILL_M or abs(math.remainder((late - early)[3], 360)) > _STILL_DEG:
            raise PanoOmniError(
                f"The time of {path} is known only to the second, and the camera was moving. Name the photos by their "
                "exact times, or give a table with a column image."
            )
        return list(trajectory.at(np.array([time_s]), 1, str(path))[0])

    def _values(self, path: Path, frame: int | None, time_s: float | None) -> Mapping[str, float]:
        names, trajectory = _names(path), self._trajectory_of(path)
        keys = [*((name, frame) for name in names), ("", frame), *((name, None) for name in names)]
        row = next((self._rows[key] for key in keys if key in self._rows), None)
        is_photo = frame is None and time_s is None
        if row is not None and is_photo:
            return row
        if trajectory is None or (trajectory.by_frame and frame is None):
            if row is not None:
                return row
            which = path if frame is None else f"frame {frame} of {path}"
            remedy = "Add one." if self.has_positions else "Add one; its empty cells fall back to the flags."
            raise PanoOmniError(f"{self.path} has no row for {which}. {remedy}")
        if is_photo:
            values = self._photo_values(trajectory, path)
        elif trajectory.by_frame:
            rate = frame / time_s if frame and time_s else _USUAL_RATE
            values = list(trajectory.at(np.array([frame], float), rate, str(path))[0])
        elif time_s is None:
            raise PanoOmniError(f"{self.path} is matched by time, and frame {frame} of {path} has none.")
        else:
            values = list(trajectory.at(np.array([self._start_s(trajectory) + time_s]), 1, str(path))[0])
        between = {name: float(value) for name, value in zip(COLUMNS, values, strict=True) if not math.isnan(value)}
        is_own = any((name, frame) in self._rows for name in (*names, ""))
        return between | (row or {}) if is_own else (row or {}) | between

    def apply(self, capture: Capture, path: Path, frame: int | None = None, time_s: float | None = None) -> Capture:
        """`capture` with the tilt and height of the image at `path`, or of a frame of that video.

        A table's values replace the capture's. A TUM trajectory's tilt is used only if the capture has none.
        """
        values = self._values(path, frame, time_s)
        if self._is_tum and (capture.pitch_deg, capture.roll_deg) != (None, None):
            return capture
        return replace(capture, **{name: values[name] for name in FRAME_COLUMNS if name in values})  # type: ignore[arg-type]

    def pose(self, path: Path, frame: int | None = None, time_s: float | None = None) -> Pose:
        """Where the image at `path` was taken, or the `frame` of that video that is `time_s` after its first."""
        values = self._values(path, frame, time_s)
        if "x_m" not in values:
            raise PanoOmniError(f"{self.path} has no position for {path}. Give it x_m, y_m and heading_deg.")
        heading_rad = math.radians(math.remainder(values["heading_deg"], 360))
        return Pose(values["x_m"], values["y_m"], values["z_m"], heading_rad)

    def check_photos(self, paths: Sequence[Path]) -> None:
        """Refuse poses that cannot serve these photos. With `start_s`, this finds the earliest, so call it first."""
        if (timed := self._trajectories.get("")) is not None and not timed.by_frame and paths:
            timed.check_motion(1)
            if self.start_s is not None:
                self._first_photo_s = min(photo_time(path).time_s for path in paths)
        for path in paths if self.has_positions else ():
            self.pose(path)

    def check_video(self, path: Path, count: int | None, rate: float | Fraction, every: int = 1) -> int:
        """Refuse poses that cannot serve one in `every` of a video's `count` frames, at `rate` frames a second.

        Returns:
            The first frame that has a pose. It is 0 unless SLAM took some seconds to initialise.
        """
        if (trajectory := self._trajectory_of(path)) is None:
            if self.has_positions:
                self.pose(path, 0, 0.0)
            return 0
        if count is None:
            from panoomni.io.video import count_frames

            count = count_frames(path)
        frames, rate = np.arange(0.0, count, every), float(rate)
        if trajectory.by_frame:
            if trajectory.keys[0] == 1 and not self._has_frame_0(path):
                raise PanoOmniError(f"{self.path} starts at frame 1. Count frames from 0, as {path} is counted.")
            if trajectory.keys[-1] > count + rate:
                note(f"{self.path} runs to frame {trajectory.keys[-1]:.0f}, but {path} has only {count} frames.")
            keys, keys_per_s, first = frames, rate, 0
        else:
            self._check_clock(trajectory, path, (count - 1) / rate)
            keys, keys_per_s = self._start_s(trajectory) + frames / rate, 1.0
            first = int(np.searchsorted(keys, trajectory.keys[0] - trajectory.reach(1)))
            if 2 * first > len(keys) or frames[first] > _MAX_LATE_S * rate:
                first = 0  # which is refused
        trajectory.at(keys[first:], keys_per_s, str(path))
        trajectory.check_motion(keys_per_s)
        return int(frames[first])

    def _has_frame_0(self, path: Path) -> bool:
        return any((name, 0) in self._rows for name in (*_names(path), ""))

    def _check_clock(self, trajectory: Trajectory, path: Path, duration_s: float) -> None:
        """Without `start_s`, a clock is taken to start with the video only if it also ends with it."""
        first_s, last_s = trajectory.keys[[0, -1]]
        start_s = self._start_s(trajectory)
        if start_s > last_s or start_s + duration_s < first_s:
            raise PanoOmniError(
                f"{self.path} runs from {first_s:.3f} to {last_s:.3f} s, and {path} would start at {start_s:.3f} s. "
                "Give --pose-start, the trajectory's time at the first frame."
            )
        if self.start_s is not None:
            return
        slack_s = max(_SAME_LENGTH_S, min(trajectory.step, 1))
        if not start_s and last_s > duration_s + slack_s + (first_s < slack_s) * max(0.02 * duration_s, 1):
            raise PanoOmniError(
                f"{self.path} runs from {first_s:.1f} to {last_s:.1f} s, but {path} lasts {duration_s:.1f} s. Its "
                "times must be seconds, and not frames, and SLAM must be told the video's true frame rate. If the "
                "video is only a part of it, give --pose-start, the trajectory's time at the first frame."
            )
        if not start_s:
            return
        if abs(last_s - first_s - duration_s) > slack_s:
            raise PanoOmniError(
                f"The clock of {self.path} starts at {first_s:.3f} s and runs for {last_s - first_s:.1f} s, but {path} "
                f"lasts {duration_s:.1f} s, so they cannot be matched. Give --pose-start, the trajectory's time at the "
                f"first frame. If both end together, that is {last_s - duration_s:.3f}."
            )
        note(f"{self.path} is as long as {path}, so its first row is taken to be the first frame.")
