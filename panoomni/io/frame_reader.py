"""Frames of video by their number, for jobs that ask for them in order."""

from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.photos import MAX_CIRCLE_PX, Photo, develop
from panoomni.io.recognition import Reading
from panoomni.io.video import Frame, Video


class FrameReader:
    """Decodes on from the last frame that it gave, since seeking cannot count frames. Close it when done."""

    def __init__(self) -> None:
        self._open, self._count = ExitStack(), 0
        self._frames: Iterator[Frame] = iter(())
        self._video: Video | None = None
        self._damage: PanoOmniError | None = None
        self._readings: dict[str, Reading | PanoOmniError] = {}

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Its place is no part of a job's key."""
        return FrameReader, ()

    def close(self) -> None:
        """Close the video that is open."""
        self._open.close()
        self._video = None

    def _opened(self, path: Path, index: int) -> Video:
        if self._video is None or self._video.path != path or index < self._count:
            self.close()
            self._video = self._open.enter_context(Video(path))
            self._frames, self._count, self._damage, self._readings = iter(self._video), 0, None, {}
        return self._video

    def _reading(self, video: Video, capture: Capture) -> Reading:
        capture = replace(capture, pitch_deg=None, roll_deg=None, camera_height_m=None)
        if (key := repr(capture)) not in self._readings:
            try:
                self._readings[key] = video.recognise(capture)
            except PanoOmniError as error:
                self._readings[key] = error
        if isinstance(reading := self._readings[key], PanoOmniError):
            raise PanoOmniError(str(reading))
        return reading

    def photo(self, path: Path, index: int, capture: Capture, max_circle_px: int | None = MAX_CIRCLE_PX) -> Photo:
        """The frame `index`, from 0, as a level panorama with at most that many pixels round the circle."""
        reading = self._reading(self._opened(path, index), capture)
        try:
            for frame in self._frames:
                self._count = frame.index + 1
                if frame.index == index:
                    break
        except PanoOmniError as error:
            self._damage = error
        if self._count != index + 1:
            raise PanoOmniError(
                str(self._damage or f"{path} has no frame {index}. Its frames are 0 to {self._count - 1}.")
            )
        return develop(frame.load, capture, reading, max_circle_px)
