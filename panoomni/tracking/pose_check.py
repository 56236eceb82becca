"""Whether given poses agree with what the images show. Wrong ones would give a confident, wrong map.

Right poses carry a still object's box from one stop to where it is seen at another. They are compared with the same
poses after each of the usual mistakes is undone.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.tracking.sightings import Array, diagonal, log_odds, turned, view_errors, views_of

_LEAST_STDS, _TOUR_STDS = np.array([0.02, 0.02, 0.004]), np.array([0.03, 0.03, 0.015])
_SMOOTH_S = 0.35  # over longer steps, real motion cannot be told from jitter
_APART_S, _PAIRS, _BEST, _SURE_SCORE = 1.0, 40, 10, 0.4
_RANGE_STD, _TURN_STD_RAD = 0.1, 0.04
# A mistake is taken to be real if undoing it explains this many times more sightings than it spoils, and so many more.
_BETTER, _LEAST_GAIN = 3.0, 8.0
_AS_GOOD, _ASKEW_GAIN = 0.85, 3.0
_LEAST_SHARE, _ENOUGH = 0.2, 60
_UNITS = {1000: "kilometres", 0.3048: "feet", 0.0254: "inches", 0.01: "centimetres", 0.001: "millimetres"}


def pose_noise(stops: Array, is_tour: bool) -> Array:
    """The standard deviations (3,) of the x, y and heading of `STOP`s, by how much they jitter."""
    if is_tour or len(stops) < 8 or np.median(np.diff(stops["time_s"])) > _SMOOTH_S:
        return _TOUR_STDS
    jitter = np.median(abs(np.diff(stops["pose"], 3, axis=0)), 0) / (0.6745 * np.sqrt(20))
    return np.hypot([*[jitter[:2].max()] * 2, jitter[2]], _LEAST_STDS)


@dataclass(frozen=True)
class _Repair:
    """Multiply positions by `scale`, y by `y_sign` and headings by `factor`, add `turn_deg`, read `late_s` later."""

    scale: float = 1.0
    y_sign: int = 1
    factor: float = 1.0
    turn_deg: int = 0
    late_s: float = 0.0

    def __call__(self, stops: Array) -> Array:
        poses = np.stack(
            [np.interp(stops["time_s"] + self.late_s, stops["time_s"], one) for one in stops["pose"].T], -1
        )
        return poses * [self.scale, self.scale * self.y_sign, self.factor] + [0, 0, math.radians(self.turn_deg)]

    def cause(self, given_scale: float) -> str:
        if self.late_s:
            lag = f"{abs(self.late_s):g} s {'behind' if self.late_s > 0 else 'ahead of'}"
            return f"they run about {lag} the video. Mend their frames or times, or give --pose-start"
        if self.scale != 1:
            scale = self.scale * given_scale
            unit = next((one for one in _UNITS if abs(math.log(one / scale)) < 0.2), None)
            cause = f"seem to be in {_UNITS[unit]}" if unit else "are not in metres, as a single camera's SLAM is not"
            other = ", or check --camera-height" * (abs(math.log(self.scale)) < 1)
            return f"their positions {cause}. Give --pose-scale {unit or float(f'{scale:.2g}'):g}{other}"
        if (self.y_sign, self.factor, self.turn_deg) == (1, -1, 90):
            return "their headings seem to be a compass's, clockwise from y. Use 90 minus each"
        faults = [
            ("their axes seem left-handed", "negate y_m") if self.y_sign < 0 else None,
            ("their headings seem to be in radians", "convert them to degrees") if abs(self.factor) != 1 else None,
            ("their headings seem to run clockwise", "negate heading_deg") if self.factor < 0 else None,
            (
                "the image's centre does not seem to face along their headings",
                f"add about {self.turn_deg} degrees to those",
            )
            if self.turn_deg
            else None,
        ]
        causes, remedies = zip(*filter(None, faults), strict=True)
        return f"{', and '.join(causes)}. To mend them, {', then '.join(remedies)}"


_TURNS_DEG = (0, 90, 180, -90, *(turn for turn in range(-165, 180, 15) if turn % 90))
_FACTORS = (1.0, -1.0, math.degrees(1), -math.degrees(1))
# The plainest explanations come first.
_REPAIRS = (
    _Repair(),
    _Repair(scale=0),
    *(_Repair(1, *rest[::-1], turn) for turn in _TURNS_DEG[:4] for rest in itertools.product(_FACTORS, (1, -1))),
    *(_Repair(1.15**power) for power in range(-52, 52) if abs(power) > 2),
    *(_Repair(1, *rest[::-1], turn) for turn in _TURNS_DEG[4:] for rest in itertools.product(_FACTORS[:2], (1, -1))),
    *(_Repair(late_s=sign * late_s) for late_s in (0.5, 1, 2, 3, 5) for sign in (1, -1)),
)


def _explained(stops: Array, sightings: Array, repairs: Sequence[_Repair]) -> Array:
    """For each of R repairs and N sure sightings, how well (R, N) from 0 to 1 it is found again a little later."""
    sure = sightings[sightings["score"] >= _SURE_SCORE]
    later = np.minimum(np.searchsorted(stops["time_s"], stops["time_s"] + _APART_S - 1e-6), len(stops) - 1)
    pairs, owners = list[tuple[int, int]](), list[int]()
    for stop in range(0, len(stops) - 1, len(stops) // _PAIRS + 1):
        there = np.flatnonzero(sure["stop"] == later[stop])
        for one in np.flatnonzero(sure["stop"] == stop)[:_BEST]:
            alike = there[sure["label"][there] == sure["label"][one]][: 2 * _BEST]
            owners += [len(pairs)] * bool(len(alike))
            pairs += [(one, other) for other in alike]
    explained = np.zeros((len(repairs), len(owners)))
    if not pairs:
        return explained
    before, after = sure[np.transpose(pairs)]
    rays_m, noise = before["box"][:, :2], diagonal(after["stds"] ** 2 + [_TURN_STD_RAD**2, 0])
    causes_m = np.stack([_RANGE_STD * rays_m, before["stds"][:, :1] * turned(rays_m, math.pi / 2)], -1)
    for index, repair in enumerate(repairs):
        first, second = repair(stops)[[before["stop"], after["stop"]]]
        views, jacobians = views_of(rays_m + turned(first[:, :2] - second[:, :2], -first[:, 2]))
        views[:, 0] += first[:, 2] - second[:, 2]
        spreads = jacobians @ causes_m
        odds = log_odds(view_errors(after["view"], views), noise + spreads @ spreads.swapaxes(1, 2))
        explained[index] = (np.maximum.reduceat(odds, owners) / 4).clip(0, 1)
    return explained


def askew_rad(stops: Array, sightings: Array) -> float:
    """Roughly what to add to the headings of `STOP`s, for a camera that is mounted a little askew."""
    turns_deg = sorted(range(-12, 13), key=abs)
    explained = _explained(stops, sightings, [_Repair(turn_deg=turn_deg) for turn_deg in turns_deg]).sum(-1)
    return math.radians(turns_deg[explained.argmax()]) if explained.max() > explained[0] + _ASKEW_GAIN else 0.0


class PoseCheck:
    """Gathers the evidence of each stretch, and raises as soon as it tells against the poses.

    Args:
        name: Their file, for the message.
        scale: What their positions were multiplied by.
    """

    def __init__(self, name: str, scale: float = 1.0) -> None:
        self._name, self._scale, self._explained, self._count = name, scale, np.zeros(len(_REPAIRS)), 0
        self._merits = np.zeros(len(_REPAIRS))

    def __call__(self, stops: Array, sightings: Array) -> None:
        """Add the evidence of S `STOP`s and their `SIGHTING`s, in order of stop and then of score."""
        explained = _explained(stops, sightings, _REPAIRS)
        gains, self._count = explained - explained[0], self._count + explained.shape[1]
        self._explained += explained.sum(-1)
        self._merits += np.where(gains > 0, gains, _BETTER * gains).sum(-1)
        # Traffic that keeps pace with the camera looks as if the camera stood still, and proves nothing.
        is_real = (self._merits > _LEAST_GAIN) & (self._explained > self._explained[1] + _LEAST_GAIN)
        given, gains = self._explained[0], (self._explained - self._explained[0]) * is_real
        if is_real.any():
            index = int((gains >= _AS_GOOD * gains.max()).argmax())
            index = index if _REPAIRS[index].scale == 1 else int(gains.argmax())
            repair, best = _REPAIRS[index], self._explained[index]
            raise PanoOmniError(
                f"The poses in {self._name} do not fit the images: {repair.cause(self._scale)}. They account for "
                f"{given / self._count:.0%} of the objects as they are, and would for {best / self._count:.0%}. "
                "If they are right after all, give --trust-poses. --resume keeps the work so far."
            )
        if self._count >= _ENOUGH and given < _LEAST_SHARE * self._count:
            raise PanoOmniError(
                f"By the poses in {self._name}, almost no object stands still. They may be of another recording, or "
                "have several faults. If everything does move, as on a motorway, give --trust-poses. --resume keeps "
                "the work so far."
            )
