"""Any one record of a long result, without parsing those before it."""

import re
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.io.results import Objects, read_results

_FRAME = re.compile(rb'"frame":\s*(\d+)')  # within a string, a quote has a backslash before it


class RecordIndex:
    """Where each record starts in the result at `path`. It notices when the file is replaced."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._stamp: tuple[int, ...] = ()
        self._offsets: dict[int | None, int] = {}

    def offsets(self) -> dict[int | None, int]:
        """Each frame's number, in the file's order, with the byte at which its record starts. A photo's is None."""
        status = self.path.stat()
        if (stamp := (status.st_ino, status.st_size, status.st_mtime_ns)) != self._stamp:
            self._offsets, self._stamp = self._scan(), stamp
        return self._offsets

    def _scan(self) -> dict[int | None, int]:
        if self.path.suffix.lower() != ".jsonl":
            return {None: 0}
        offsets, start = dict[int | None, int](), 0
        with self.path.open("rb") as file:
            for line in file:
                if line.strip():
                    offsets.setdefault(int(found[1]) if (found := _FRAME.search(line)) else None, start)
                start += len(line)
        return offsets

    def read(self, frame: int | None) -> tuple[dict[str, Any], Objects]:
        """The record of a video's `frame`, or with None that of a photo, and its objects."""
        if (offset := self.offsets().get(frame)) is not None:
            for found in read_results(self.path, offset):
                return found
        lacks = "is empty" if frame is None else f"has no record of frame {frame}"
        raise PanoOmniError(f"{self.path} {lacks}. Run `panoomni detect` again.")
