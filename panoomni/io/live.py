"""The newest frame of a camera or an RTSP stream. A thread reads all the time, so that no backlog builds up."""

import math
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, replace

import av

from panoomni.errors import PanoOmniError
from panoomni.io.images import check_size
from panoomni.io.live_address import LiveAddress
from panoomni.io.photo_sphere import SphereTags
from panoomni.io.video import Frame

_MAX_BACKLOG_S = 1.0
_DRIFT = 1e-3  # how much slower than ours a camera's clock may run
_CLOSING_S = 1.0
_REMEDY = "Check that it is on and connected."
_PROBING = {"probesize": "32"}  # the least: frames go stale while FFmpeg probes, and the decoder learns all it needs


@dataclass(frozen=True)
class LiveFrame(Frame):
    """A frame that was due here at `due_s` on `time.monotonic`, with `dropped` frames between it and the last."""

    due_s: float
    dropped: int = 0


def _time_after(last: LiveFrame, frame: av.VideoFrame, due_s: float) -> float:
    """The next frame's time. Our clock stands in where the source's is missing, as at first, or goes backwards."""
    step_s = 0.0 if frame.time is None or last._frame.time is None else frame.time - last._frame.time
    return last.time_s + (step_s if step_s > 0 else max(due_s - last.due_s, 0))


class _Pace:
    """Sets the stream's clock against ours, and passes over whole groups of packets when decoding falls behind."""

    def __init__(self) -> None:
        self.backlog_s = 0.0
        self._offset_s, self._now_s, self._skipping_from_s = math.inf, 0.0, 0.0

    def admits(self, stamp_s: float, is_key: bool, now_s: float) -> bool:
        """Whether to decode a packet that is read at `now_s`."""
        self._offset_s = min(self._offset_s + _DRIFT * (now_s - self._now_s), now_s - stamp_s)
        self._now_s, self.backlog_s = now_s, now_s - stamp_s - self._offset_s
        if self._skipping_from_s and not is_key:
            return False
        if self.backlog_s > _MAX_BACKLOG_S:
            if not self._skipping_from_s or self.backlog_s < self._skipping_from_s - 0.005:
                self._skipping_from_s = self.backlog_s
                return False
            # Skipping gained nothing, so no packets are waiting: the source paused, or its clock was reset.
            self._offset_s, self.backlog_s = now_s - stamp_s, 0.0
        self._skipping_from_s = 0.0
        return True


class LiveSource:
    """The open source at `address`. Use it in a `with` block, and loop over it for the newest frame each time.

    The loop ends if the source ends its stream. It raises `PanoOmniError` if the source is silent for `timeout_s`.
    """

    def __init__(self, address: LiveAddress, timeout_s: float) -> None:
        self.tags, self.transfer = SphereTags(address.name), 0
        self._address, self._timeout_s = address, timeout_s
        self._changed, self._closing = threading.Condition(), threading.Event()
        self._newest: LiveFrame | None = None
        self._error: Exception | None = None
        self._has_ended, self._heard_s = False, 0.0
        self._reader = threading.Thread(target=self._read, name="panoomni live source", daemon=True)

    def __enter__(self) -> "LiveSource":
        self._reader.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._closing.set()
        self._reader.join(_CLOSING_S)  # one that waits for a silent source closes it when it times out

    def __iter__(self) -> Iterator[LiveFrame]:
        last = -1
        while True:
            with self._changed:
                in_time = self._changed.wait_for(lambda: self._newest or self._has_ended, 3 * self._timeout_s)
                frame, self._newest = self._newest, None
            if frame is None:
                break
            yield replace(frame, dropped=frame.index - last - 1)
            last = frame.index
        if self._error is not None:
            raise self._error
        if not in_time or last < 0:
            raise PanoOmniError(
                f"{self._address.name} sends no frame that can be decoded. Set it to H.264 or H.265, with a key frame "
                "every second or two."
            )

    def _read(self) -> None:
        address, is_open, self._heard_s = self._address, False, time.monotonic()
        try:
            options = {**address.options, **_PROBING}
            with av.open(address.url, "r", address.format, options, timeout=self._timeout_s) as container:
                is_open, self._heard_s = True, time.monotonic()
                for frame in self._frames(container):
                    with self._changed:
                        self._newest = frame
                        self._changed.notify()
        except av.FFmpegError as error:  # its text holds the address, so it is neither quoted nor chained
            self._error = self._explain(error, is_open)
        except ValueError as error:  # FFmpeg has no such format here
            self._error = error if is_open else PanoOmniError(f"{address.name} is a device of another system.")
        except Exception as error:
            self._error = error
        # FFmpeg may report a timeout as bad data, or as the end of the stream.
        if time.monotonic() - self._heard_s > 0.95 * self._timeout_s:
            problem = "has sent nothing for" if is_open else "did not answer within"
            self._error = PanoOmniError(f"{address.name} {problem} {self._timeout_s:g} s. {_REMEDY}")
        with self._changed:
            self._has_ended = True
            self._changed.notify()

    def _frames(self, container: av.container.InputContainer) -> Iterator[LiveFrame]:
        if not container.streams.video:
            raise PanoOmniError(f"{self._address.name} has no video. Check the address's path.")
        stream, pace = container.streams.video[0], _Pace()
        index, last = 0, None
        for packet in container.demux(stream):
            if self._closing.is_set():
                return
            now_s, stamp = time.monotonic(), packet.pts if packet.dts is None else packet.dts
            if packet.size:  # an empty one follows the last
                self._heard_s = now_s
            if stamp is not None and not pace.admits(float(stamp * packet.time_base), packet.is_keyframe, now_s):
                index += 1
                continue
            try:
                frames = packet.decode()
            except av.InvalidDataError:  # as those before the first key frame may be
                index, frames = index + 1, []
            for frame in frames:
                check_size((frame.height, frame.width), self._address.name)
                due_s = now_s - pace.backlog_s
                last = LiveFrame(index, 0.0 if last is None else _time_after(last, frame, due_s), frame, self, due_s)
                self.transfer = stream.codec_context.color_trc
                yield last
                index += 1

    def _explain(self, error: av.FFmpegError, is_open: bool) -> PanoOmniError:
        name, remedy = self._address.name, _REMEDY
        if isinstance(error, av.HTTPUnauthorizedError | av.HTTPForbiddenError):
            remedy = "Check the user name and password."
        elif isinstance(error, av.HTTPNotFoundError):
            remedy = "Check the address's path."
        return PanoOmniError(f"{name} {'broke off' if is_open else 'cannot be opened'} ({error.strerror}). {remedy}")
