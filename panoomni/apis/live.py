"""Detection and tracking on a live source. docs/live.md describes it."""

import math
import time
from collections.abc import Generator
from dataclasses import dataclass, replace
from typing import Any

from panoomni.apis.inference import Detector, Result
from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.live import LiveSource
from panoomni.io.live_address import LiveAddress
from panoomni.io.photos import MAX_CIRCLE_PX, develop, read_mask
from panoomni.io.recognition import recognise
from panoomni.tracking.follower import Follower

_WARM_UP_S = 3.0  # for which a camera may show a blank or a logo


@dataclass(frozen=True, kw_only=True)
class LiveResult(Result):
    """The `Result` of one frame of a live source.

    Attributes:
        frame: Its number among all the frames that the source has sent, from 0.
        time_s: Its time after the first frame, on the source's clock.
        dropped: How many frames were passed over since the last result.
        latency_s: The time from the frame's arrival on this computer to this result.
    """

    frame: int
    time_s: float
    dropped: int
    latency_s: float

    def to_json(self) -> dict[str, Any]:
        """A video's record, with `dropped` and `latency_s`."""
        times = {"time_s": round(self.time_s, 4), "latency_s": round(self.latency_s, 3)}
        return super().to_json() | {"frame": self.frame, "dropped": self.dropped} | times


def stream(detector: Detector, source: str, capture: Capture, timeout_s: float) -> Generator[LiveResult, None, None]:
    """`Detector.stream`. The arguments are checked at once, and the source is opened for the first result."""
    if not 0 < timeout_s < math.inf:
        raise PanoOmniError(f"timeout_s is {timeout_s}. Give a number of seconds above 0.")
    if capture.mask is not None:
        capture = replace(capture, mask=read_mask(capture.mask))
    return _results(detector, LiveSource(LiveAddress.parse(source), timeout_s), capture)


def _results(detector: Detector, source: LiveSource, capture: Capture) -> Generator[LiveResult, None, None]:
    follower, reading, refusal, dropped = Follower(), None, None, 0
    with source:
        for frame in source:
            dropped += frame.dropped
            try:
                reading, refusal = reading or recognise(frame.load(MAX_CIRCLE_PX), capture), None
            except PanoOmniError as error:
                refusal, dropped = error, dropped + 1
                if frame.time_s > _WARM_UP_S:
                    break
                continue
            photo = develop(frame.load, capture, reading)
            follower.take(seen := detector.sight(photo), frame.time_s, photo.panorama.image)
            found: dict[str, Any] = vars(follower.report(seen, detector.score_thr)) | {"photo": photo}
            latency_s = time.monotonic() - frame.due_s
            yield LiveResult(**found, frame=frame.index, time_s=frame.time_s, dropped=dropped, latency_s=latency_s)
            dropped = 0
    if refusal is not None:
        raise refusal
