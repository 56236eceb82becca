"""The files of a labelling tool's project, whether it is a folder, a zip or one label file."""

import json
import os
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path, PurePosixPath
from typing import Any

from panoomni.errors import PanoOmniError

MAX_FILES = 1_000_000
MAX_FILE_BYTES = 200_000_000
MAX_LABEL_BYTES = 2_000_000_000
_START_BYTES = 2**20


def _below(folder: Path) -> Iterator[str]:
    for parent, folders, files in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        start = Path(parent).relative_to(folder).as_posix()
        yield from (f"{start}/{name}" for name in files)


class Files:
    """The files at `path`, by their `names` below `root`, in order. Hidden ones are left out. Use it in a `with` block.

    A zip is never unpacked, so its names cannot lead out of it.
    """

    def __init__(self, path: Path) -> None:
        if not path.exists():
            raise PanoOmniError(f"{path} does not exist. Check the path.")
        self.path, self.root = path, path if path.is_dir() else path.parent
        self._zip, self._label_bytes = None, 0
        if path.suffix.lower() == ".zip" and path.is_file():
            try:
                self._zip = zipfile.ZipFile(path)
            except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
                raise PanoOmniError(f"{path} is not a whole zip ({error}). Download it again.") from error
            stored = iter([one.filename for one in self._zip.infolist() if not one.is_dir()])
        else:
            stored = _below(path) if path.is_dir() else iter([path.name])
        self._stored: dict[PurePosixPath, str] = {}
        for count, text in enumerate(stored):
            if count >= MAX_FILES:
                raise PanoOmniError(f"{path} holds more than {MAX_FILES:,} files. Give one part of it at a time.")
            name = PurePosixPath(text.replace("\\", "/").lstrip("/") if self._zip else text)
            if not any(part.startswith(".") or part == "__MACOSX" for part in name.parts):
                self._stored[name.with_suffix(".json") if name.suffix.lower() == ".json" else name] = text
        self.names = sorted(self._stored)

    def __enter__(self) -> "Files":
        return self

    def __exit__(self, *_: object) -> None:
        if self._zip:
            self._zip.close()

    def __contains__(self, name: PurePosixPath) -> bool:
        return name in self._stored

    def on_disk(self, name: PurePosixPath) -> Path | None:
        """Its path, or None if it lies in a zip."""
        return None if self._zip else self.root / self._stored.get(name, name)

    def place(self, name: PurePosixPath) -> str:
        """How a message names it."""
        return str(self.on_disk(name) or f"{name} in {self.path}")

    def read(self, name: PurePosixPath, start_bytes: int | None = None) -> bytes:
        """Its content, or only its start."""
        stored = self._stored[name]
        size = self._zip.getinfo(stored).file_size if self._zip else (self.root / stored).stat().st_size
        if start_bytes is None and size > MAX_FILE_BYTES:
            raise PanoOmniError(f"{self.place(name)} is larger than {MAX_FILE_BYTES // 10**6} MB. Divide the project.")
        try:
            with self._zip.open(stored) if self._zip else (self.root / stored).open("rb") as file:
                return file.read(start_bytes or size)
        except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
            raise PanoOmniError(f"{self.place(name)} cannot be unpacked ({error}). Unzip it first.") from error

    def start(self, name: PurePosixPath) -> bytes:
        """Enough of a text file to tell its kind by its keys, which are ASCII here even if it is UTF-16."""
        return self.read(name, _START_BYTES).replace(b"\0", b"")

    def labels(self, name: PurePosixPath) -> bytes:
        """`read`, for a file that counts towards the limit on all labels."""
        content = self.read(name)
        self._label_bytes += len(content)
        if self._label_bytes > MAX_LABEL_BYTES:
            raise PanoOmniError(f"{self.path} holds more than {MAX_LABEL_BYTES // 10**9} GB of labels. Divide it.")
        return content

    def json(self, name: PurePosixPath) -> Any:
        """Its value."""
        try:
            return json.loads(self.labels(name))
        except (ValueError, RecursionError) as error:
            raise PanoOmniError(f"{self.place(name)} is not valid JSON ({error}). Save it from the tool.") from error

    @contextmanager
    def reading(self, name: PurePosixPath, tool: str) -> Iterator[None]:
        """Turn whatever a wrongly built file raises into a message that names it."""
        try:
            yield
        except (AttributeError, IndexError, KeyError, OverflowError, TypeError, ValueError) as error:
            cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise PanoOmniError(
                f"{self.place(name)} is not as {tool} writes it: {cause}. Correct it in the tool, and save it again."
            ) from error
