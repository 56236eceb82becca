"""Reading and writing video, one frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from panoomni.errors import PanoOmniError
from panoomni.io.images import check_size
from panoomni.paths import atomic_write

# A playlist under a video's name could otherwise make FFmpeg open other files and addresses.
_ONLY_PLAIN_FILES = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "file"}
_CLOCK = Fraction(1, 90000)


@dataclass(frozen=True)
class Frame:
    """The frame `index`, counted from 0, at `time_s` after the first."""

    index: int
    time_s: float
    _frame: av.VideoFrame

    def rgb(self, max_width_px: int) -> NDArray[np.uint8]:
        """Its pixels (H, W, 3), upright and no wider than that."""
        scale = min(max_width_px / self._frame.width, 1)
        width, height = round(scale * self._frame.width), round(scale * self._frame.height)
        pixels = self._frame.reformat(width, height, "rgb24", interpolation="AREA").to_ndarray()
        return np.rot90(pixels, round(self._frame.rotation / 90)).astype(np.uint8, order="C")


class Video:
    """The open video at `path`. Use it in a `with` block.

    Attributes:
        rate: Frames a second, on average.
        count: The number of frames, or None if the file does not say.
    """

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._file = av.open(str(path.absolute()), options=_ONLY_PLAIN_FILES, metadata_errors="replace")
        except av.FFmpegError as error:
            raise self._unreadable(error.strerror) from error
        if not self._file.streams.video:
            raise self._unreadable("it holds no picture")
        self._stream = self._file.streams.video[0]
        check_size((self._stream.height, self._stream.width), str(path))
        self.rate, self.count = self._stream.average_rate or Fraction(30), self._stream.frames or None

    def _unreadable(self, reason: str | None) -> PanoOmniError:
        return PanoOmniError(f"{self.path} cannot be read as a video ({reason}). Replace it with a whole copy.")

    def __enter__(self) -> "Video":
        return self

    def __exit__(self, *_: object) -> None:
        self._file.close()

    def __iter__(self) -> Iterator[Frame]:
        index, packets, start_s = 0, 0, None
        try:
            for packet in self._file.demux(self._stream):
                packets += bool(packet.size)
                for frame in packet.decode():
                    time_s = float(index / self.rate) if frame.time is None else frame.time
                    start_s = time_s if start_s is None else start_s
                    yield Frame(index, time_s - start_s, frame)
                    index += 1
        except av.FFmpegError as error:
            raise self._unreadable(f"{error.strerror}, at frame {index}") from error
        # A file that was cut off just ends early. A trimmed MP4 and an AVI with dropped frames may rightly do so too.
        if not index or (packets < (self.count or 0) and self._lacks_data(index)):
            raise self._unreadable(f"it ends after {index} frames")

    def frame_at(self, time_s: float) -> Frame:
        """The frame that was at `time_s`, found without decoding all before it. Its index is not known."""
        try:
            start_s = next(self._file.decode(self._stream)).time or 0.0
            self._file.seek(int((start_s + time_s) * av.time_base))
            for frame in self._file.decode(self._stream):
                if (frame.time or 0.0) >= start_s + time_s - 1e-4:
                    return Frame(-1, time_s, frame)
        except (av.FFmpegError, StopIteration) as error:
            raise self._unreadable(str(error)) from error
        raise self._unreadable(f"it ends before {time_s:g} s")

    def _lacks_data(self, frames: int) -> bool:
        duration, unit = self._stream.duration, self._stream.time_base
        return "mov" in self._file.format.name and bool(duration and unit and frames + 1 < duration * unit * self.rate)


@contextmanager
def write_video(path: Path, rate: Fraction) -> Iterator[Callable[[Image.Image, float], None]]:
    """Gives a function that adds a picture at a time in seconds to an H.264 MP4. All take the first one's size."""
    with atomic_write(path) as partial, av.open(str(partial), "w", "mp4") as file:
        stream = file.add_stream("h264", rate, {"preset": "veryfast", "crf": "22", "tune": "zerolatency"})
        stream.pix_fmt, stream.codec_context.time_base, last = "yuv420p", _CLOCK, -1

        def add(picture: Image.Image, time_s: float) -> None:
            nonlocal last
            if last < 0:
                stream.width, stream.height = (side + side % 2 for side in picture.size)
            frame = av.VideoFrame.from_image(ImageOps.pad(picture, (stream.width, stream.height)))
            frame.pts = last = max(round(time_s / _CLOCK), last + 1)
            frame.time_base = _CLOCK
            file.mux(stream.encode(frame))

        yield add
        file.mux(stream.encode())
