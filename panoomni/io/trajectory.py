"""A camera's path as rows in order of time or frame: reading between the rows, and the faults that the rows show."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from panoomni.errors import PanoOmniError

Floats = NDArray[np.float64]
COLUMNS = ("x_m", "y_m", "z_m", "heading_deg", "pitch_deg", "roll_deg", "camera_height_m")
_IS_ANGLE = np.array([name.endswith("_deg") for name in COLUMNS])
_MAX_GAP_S = 1.1  # a receiver that reports once a second is not punctual
_MIN_REACH_S = 0.1
_MAX_SPEED_M_S = 70.0
_JUMP_M, _ACCELERATION_M_S2, _NEIGHBOURS = 1.0, 10.0, 5


def ticks_per_s(stamps: Floats) -> float:
    """The unit of time stamps (N,), where their size shows it: dates since 1970, or steps of many hours."""
    if len(stamps) > 1 and np.median(np.diff(stamps)) > 2e6 and abs(stamps[0]) < 1e17:
        return 1e9  # nanoseconds since a computer started
    return next((unit for unit in (1e9, 1e6, 1e3) if abs(stamps[0]) > 1e8 * unit), 1.0)


def check_positions(path: Path, xyz_m: Floats) -> None:
    """Refuse a table's positions (N, 3) that are degrees on the globe, or whose y is the height."""
    spans_m, sizes = np.ptp(xyz_m, axis=0), np.sort(np.abs(xyz_m[0, :2]))
    steps_m = np.linalg.norm(np.diff(xyz_m[:, :2], axis=0), axis=1)
    creeps = steps_m.any() and np.median(steps_m[steps_m > 0]) < 5e-4 and spans_m[:2].max() < 0.5
    if creeps and 0.01 < sizes[0] <= 90 and 1 < sizes[1] <= 180:
        raise PanoOmniError(
            f"{path}: x_m and y_m stay near {xyz_m[0, 0]:.3f}, {xyz_m[0, 1]:.3f}, and look like latitude and "
            "longitude. Project them to metres, such as UTM's, with x east and y north. If they are metres, subtract "
            "the first position from all."
        )
    strides_m = np.abs(np.diff(xyz_m[:: max(len(xyz_m) // 50, 1)], axis=0))
    is_steep = strides_m[:, 2] > 1.2 * np.hypot(strides_m[:, 0], strides_m[:, 1])  # more so than any stairs
    if spans_m[2] > max(1, 5 * spans_m[1]) and strides_m[is_steep].sum() > 0.1 * strides_m.sum():
        raise PanoOmniError(
            f"{path}: the camera travels {spans_m[2]:.1f} m along z_m and {spans_m[1]:.1f} m along y_m, so y seems to "
            "be the height. Make z point up: if y points up, swap them and negate the new y."
        )


@dataclass(frozen=True)
class Trajectory:
    """The rows of `path` that belong to one recording.

    Attributes:
        keys: (N,) frames, or times in seconds, which must rise.
        values: (N, 7) in the order of `COLUMNS`, and NaN where a cell is empty.
        places: Each row's file and number, for messages.
        by_frame: Whether the keys are frames.
    """

    path: Path
    keys: Floats
    values: Floats
    places: Sequence[str]
    by_frame: bool = False

    def __post_init__(self) -> None:
        for row in np.flatnonzero(np.diff(self.keys) <= 0)[:1] + 1:
            before, now = map(self.name, self.keys[row - 1 : row + 1])
            if before == now:
                raise PanoOmniError(
                    f"{self.places[row]}: an earlier row gives {now} other values. Write the times with more digits."
                )
            raise PanoOmniError(
                f"{self.places[row]}: time goes backwards, from {before} to {now}. If the clock was reset or two "
                "recordings were joined, keep the rows of one. Otherwise sort the rows."
            )

    def name(self, key: float) -> str:
        """A key as a message gives it."""
        return f"frame {key:.0f}" if self.by_frame else f"{key:.3f} s"

    @cached_property
    def step(self) -> float:
        """The usual distance between keys."""
        return float(np.median(np.diff(self.keys))) if len(self.keys) > 1 else 0.0

    def reach(self, keys_per_s: float) -> float:
        """How far beyond its first and last rows the path is continued."""
        if len(self.keys) < 2:
            return 1e-6
        return 1.01 * min(max(self.step, _MIN_REACH_S * keys_per_s), _MAX_GAP_S * keys_per_s)

    def at(self, keys: Floats, keys_per_s: float, what: str) -> Floats:
        """The values (M, 7) at `keys` (M,), which are moments of the video or photo `what`."""
        reach, ends = self.reach(keys_per_s), self.keys[[0, -1]]
        if keys.min() < ends[0] - reach or keys.max() > ends[1] + reach:
            is_late = keys.min() < ends[0] - reach
            problem, end, key = ("starts late", ends[0], keys.min()) if is_late else ("ends early", ends[1], keys.max())
            raise PanoOmniError(
                f"{self.path} has too few rows for {what}: it {problem}, at {self.name(end)}, and a pose is needed at "
                f"{self.name(key)}. Add the rows that are missing, or cut the recording to the part that has poses."
            )
        if len(self.keys) == 1:
            return self.values.repeat(len(keys), 0)
        rows = (np.searchsorted(self.keys, keys, "right") - 1).clip(0, len(self.keys) - 2)
        since, gaps = keys - self.keys[rows], self.keys[rows + 1] - self.keys[rows]
        is_first, is_second = np.abs(since) < 1e-3, np.abs(since - gaps) < 1e-3
        for row in rows[(gaps > _MAX_GAP_S * keys_per_s) & ~is_first & ~is_second][:1]:
            raise self._gap(row, keys_per_s, what)
        first, second = self.values[rows], self.values[rows + 1]
        change = np.where(_IS_ANGLE, (second - first + 180) % 360 - 180, second - first)
        shares = (since / gaps)[:, None]
        between = first + change * np.where(np.arange(len(COLUMNS)) < 4, shares, shares.clip(0, 1))
        return np.where(is_first[:, None], first, np.where(is_second[:, None], second, between))

    def _gap(self, row: int, keys_per_s: float, what: str) -> PanoOmniError:
        start, end = self.keys[row : row + 2]
        if self.step > _MAX_GAP_S * keys_per_s:
            unit = "" if self.by_frame else ", and the times in seconds"
            return PanoOmniError(
                f"{self.path} has too few rows for {what}: they are {self.step / keys_per_s:.1f} s apart. Give at "
                f"least one a second{unit}."
            )
        return PanoOmniError(
            f"{self.places[row + 1]}: there is a gap of {(end - start) / keys_per_s:.1f} s before it, from "
            f"{self.name(start)} to {self.name(end)}, and only a second is bridged. Add the rows that are missing, or "
            f"divide {what} there."
        )

    def check_motion(self, keys_per_s: float) -> None:
        """Refuse speeds and jumps that no camera makes."""
        times_s, xyz_m = self.keys / keys_per_s, self.values[:, :3]
        if len(times_s) < 2 or np.isnan(xyz_m).any():
            return
        stride = min(max(round(0.5 * keys_per_s / self.step), 1), max(len(times_s) // 10, 1))  # to outgrow the noise
        strides_m = np.linalg.norm(np.diff(xyz_m[::stride], axis=0), axis=1)
        speed_m_s = np.quantile(strides_m / np.diff(times_s[::stride]), 0.75, method="lower")
        if speed_m_s > _MAX_SPEED_M_S:
            raise PanoOmniError(
                f"{self.path}: the camera would move at {speed_m_s:,.0f} m/s, so the positions are not in metres. Give "
                "--pose-scale 0.01 for centimetres, or --pose-scale 0.001 for millimetres."
            )
        steps_m, steps_s = np.linalg.norm(np.diff(xyz_m, axis=0), axis=1), np.diff(times_s)
        padded = np.pad(steps_m / steps_s, _NEIGHBOURS, "reflect")
        usual_m_s = np.median(np.lib.stride_tricks.sliding_window_view(padded, 2 * _NEIGHBOURS + 1), axis=1)
        for row in np.flatnonzero(steps_m > _JUMP_M + (2 * usual_m_s + _ACCELERATION_M_S2 * steps_s) * steps_s)[:1]:
            raise PanoOmniError(
                f"{self.places[row + 1]}: the position jumps by {steps_m[row]:.1f} m in {steps_s[row]:.2f} s. If the "
                "row is wrong, delete it. If SLAM restarted or closed a loop, export its final, optimised trajectory."
            )
