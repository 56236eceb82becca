"""Reading and writing video, one frame at a time."""

import itertools
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from pathlib import Path
from typing import Protocol

import av
import numpy as np
from PIL import Image, ImageOps

from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.hdr import HLG, PQ, tone_map_bt2100
from panoomni.io.images import check_size
from panoomni.io.photo_sphere import SphereTags
from panoomni.io.photos import MAX_CIRCLE_PX
from panoomni.io.recognition import Reading, recognise
from panoomni.io.sources import Source
from panoomni.io.spherical_video import read_video_tags
from panoomni.paths import atomic_write

# A playlist under a video's name could otherwise make FFmpeg open other files and addresses.
_ONLY_PLAIN_FILES = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
_CLOCK = Fraction(1, 90000)
_DECODE_ON_S = 1.0  # about the time between a camera's key frames
_SEEK_BACK_S = 0.25
_SAMPLED_SHARES = (0.5, 0.25, 0.75, 0.1, 0.9)  # of the duration

_Timed = Iterator[tuple[float, av.VideoFrame]]


class _Footage(Protocol):
    """What the frames of a file or of a live source share."""

    transfer: int

    @property
    def tags(self) -> SphereTags: ...


@dataclass(frozen=True)
class Frame:
    """The frame `index`, counted from 0, at `time_s` after the first."""

    index: int
    time_s: float
    _frame: av.VideoFrame
    _video: _Footage

    def load(self, max_width_px: float) -> Source:
        """Its pixels, upright, tone-mapped if they are HDR, and no wider than that."""
        frame, turns, transfer = self._frame, round(self._frame.rotation / 90), self._video.transfer
        size_px = (frame.width, frame.height) if turns % 2 else (frame.height, frame.width)
        scale, is_hdr = min(max_width_px / size_px[1], 1), transfer in (PQ, HLG)
        width, height = round(scale * frame.width), round(scale * frame.height)
        pixels = frame.reformat(width, height, "rgb48le" if is_hdr else "rgb24", interpolation="AREA").to_ndarray()
        pixels = tone_map_bt2100(pixels, transfer) if is_hdr else pixels
        return Source(self._video.tags, size_px, np.require(np.rot90(pixels, turns), np.uint8, ["C", "W"]))


class Video:
    """The open video at `path`. Use it in a `with` block.

    Attributes:
        rate: Frames a second, on average.
        count: The number of frames, or None if the file does not say.
        transfer: The transfer characteristic, as ITU-T H.273 numbers it.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = av.open(str(path.absolute()), options=_ONLY_PLAIN_FILES, metadata_errors="replace")
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from error
        if not self._file.streams.video:
            raise self._unreadable("it holds no frames")
        self._stream = self._file.streams.video[0]
        check_size((self._stream.height, self._stream.width), str(path))
        self.rate, self.count = self._stream.average_rate or Fraction(30), self._stream.frames or None
        self.transfer = self._stream.codec_context.color_trc
        self._start_s: float | None = None
        self._last: tuple[float, _Timed] | None = None  # what `frame_at` gave, and what follows it

    @cached_property
    def tags(self) -> SphereTags:
        """Its spherical metadata. Some comes with the first frame, so iterating also sets it."""
        with Video(self.path) as video:
            next(iter(video))
            return video.tags

    def _samples(self) -> Iterator["Frame"]:
        """Key frames from all through it, and the first."""
        with Video(self.path) as video:
            first, file = next(iter(video)), video._file
            for share in _SAMPLED_SHARES:
                with suppress(av.FFmpegError, StopIteration):  # reading it through will report any damage
                    file.seek((file.start_time or 0) + round(share * (file.duration or 0)))
                    yield Frame(-1, 0.0, next(file.decode(video._stream)), video)
            yield first

    def recognise(self, capture: Capture) -> Reading:
        """How all its frames are to be read. Several vote, since it may open with a title or fade to black."""
        readings, refusals, times = list[Reading](), list[PanoOmniError](), set()
        for frame in self._samples():
            if frame._frame.pts in times:
                continue
            times.add(frame._frame.pts)
            try:
                readings.append(recognise(frame.load(MAX_CIRCLE_PX), capture))
            except PanoOmniError as error:
                refusals.append(error)
            if len(times) == 3 and (not readings or readings.count(readings[0]) == 3):
                break
        if len(refusals) > len(readings):
            raise refusals[0]
        return max(readings, key=readings.count)

    def _unreadable(self, reason: str | None) -> PanoOmniError:
        return PanoOmniError(f"{self.path} cannot be read as a video ({reason}). Replace it with a whole copy.")

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def _time_s(self, frame: av.VideoFrame, before_s: float) -> float:
        """When it is shown, on the file's clock. If it does not say, that is one frame after `before_s`."""
        # AVI stores no such time, and FFmpeg's guess is out of order where there are B-frames.
        ticks, unit = frame.dts if self._file.format.name == "avi" else frame.pts, self._stream.time_base
        return before_s + float(1 / self.rate) if ticks is None or unit is None else float(ticks * unit)

    def __iter__(self) -> Iterator[Frame]:
        index, packets, start_s, time_s = 0, 0, None, 0.0
        try:
            for packet in self._file.demux(self._stream):
                packets += bool(packet.size)
                for frame in packet.decode():
                    time_s = self._time_s(frame, time_s)
                    if start_s is None:
                        start_s, self.tags = time_s, read_video_tags(self.path, self._stream, frame)
                    yield Frame(index, time_s - start_s, frame, self)
                    index += 1
        except av.FFmpegError as error:
            raise self._unreadable(f"{error.strerror}, at frame {index}") from error
        # A file that was cut off just ends early. A trimmed MP4 and an AVI with dropped frames may rightly do so too.
        if not index or (packets < (self.count or 0) and self._lacks_data(index)):
            raise self._unreadable(f"it ends after {index} frames")

    def _decoded(self, time_s: float) -> _Timed:
        """The next frames, with their times. `time_s` is that of the frame before them."""
        for frame in self._file.decode(self._stream):
            yield (time_s := self._time_s(frame, time_s)), frame

    def _decoded_from(self, wanted_s: float, start_s: float) -> _Timed:
        """The frames from one at or before `wanted_s`. A seek lands after those that lead up to an open key frame."""
        back_s = 0.0
        while wanted_s - back_s > start_s:
            self._file.seek(int((wanted_s - back_s) * av.time_base))
            if (first := next(frames := self._decoded(math.inf), None)) and first[0] <= wanted_s + 1e-4:
                return itertools.chain([first], frames)
            back_s = 2 * back_s or _SEEK_BACK_S
        self._file.seek(int(min(start_s, 0) * av.time_base))  # its first packet may come before `start_s`
        return self._decoded(0.0)

    def frame_at(self, time_s: float) -> Frame:
        """The frame that was at `time_s`, found without decoding all before it. Its index is not known.

        It may be called again, and is quickest for a frame just after the last.
        """
        try:
            if self._start_s is None:
                self._start_s = next(self._decoded(0.0))[0]
            wanted_s, last, self._last = self._start_s + time_s, self._last, None
            if last and 1e-4 < wanted_s - last[0] <= _DECODE_ON_S:
                frames = last[1]
            else:
                frames = self._decoded_from(wanted_s, self._start_s)
            for found_s, frame in frames:
                if found_s >= wanted_s - 1e-4:
                    self._last = found_s, frames
                    return Frame(-1, time_s, frame, self)
        except (av.FFmpegError, StopIteration) as error:
            raise self._unreadable(str(error)) from error
        raise self._unreadable(f"it ends before {time_s:g} s")

    def _lacks_data(self, frames: int) -> bool:
        duration, unit = self._stream.duration, self._stream.time_base
        return "mov" in self._file.format.name and bool(duration and unit and frames + 1 < duration * unit * self.rate)


def count_frames(path: Path) -> int:
    """The number of a video's frames, found without decoding them, for a file that does not say."""
    with Video(path) as video:
        try:
            return sum(bool(packet.size) for packet in video._file.demux(video._stream))
        except av.FFmpegError as error:
            raise video._unreadable(error.strerror) from error


@contextmanager
def write_video(
    path: Path, rate: Fraction, crf: int = 22, preset: str = "veryfast"
) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds an image at a time in seconds to an H.264 MP4. All take the first one's size.

    A lower `crf` gives a better and larger video. `preset` is x264's.
    """
    with atomic_write(path) as partial, av.open(str(partial), "w", "mp4") as file:
        stream = file.add_stream("h264", rate, {"preset": preset, "crf": str(crf), "tune": "zerolatency"})
        stream.pix_fmt, stream.codec_context.time_base, last = "yuv420p", _CLOCK, -1

        def add(image: Image.Image, time_s: float) -> None:
            nonlocal last
            if last < 0:
                stream.width, stream.height = (side + side % 2 for side in image.size)
            size_px = stream.width, stream.height
            pixels = np.asarray(image if image.size == size_px else ImageOps.pad(image, size_px))
            frame = av.VideoFrame.from_ndarray(pixels, "rgb24")
            frame.pts = last = max(round(time_s / _CLOCK), last + 1)
            frame.time_base = _CLOCK
            file.mux(stream.encode(frame))

        yield add
        file.mux(stream.encode())
