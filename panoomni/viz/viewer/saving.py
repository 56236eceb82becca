"""Saving corrections so that no earlier one is lost."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Protocol

from filelock import FileLock

from panoomni.errors import PanoOmniError
from panoomni.io.maps import MapObject
from panoomni.paths import atomic_write, file_digest

TABLE_FILE = "boxes.csv"
BACKUP_NOTE = " What it replaced is kept beside it, with a number in its name."
_WAIT_S = 60  # for another viewer to finish saving


class ChangedElsewhereError(PanoOmniError):
    """Saving would replace corrections that this viewer has not seen."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"Another viewer or program has changed the same boxes in {path} since they were opened here.")


class Corrections(Protocol):
    """The corrections that go into one table."""

    table: Path

    @property
    def is_unsaved(self) -> bool:
        """Whether they differ from those last saved."""

    def kept(self) -> Iterator[MapObject]:
        """Every object that saving would write."""

    def save(self, overrule: bool = False) -> str:
        """Write them, and say what was written. Only `overrule` replaces what was changed elsewhere."""

    def rescue(self, folder: Path) -> Path:
        """Write them to a new file in `folder`, after saving has failed."""


def digest_of(path: Path) -> str | None:
    """A hash of the file's content, or None if there is none."""
    return file_digest(path) if path.exists() else None


def next_numbered(path: Path) -> Path:
    """For `boxes.csv`, the name such as `boxes.3.csv` that follows the highest in its folder."""
    pattern = re.compile(rf"{re.escape(path.stem)}\.([0-9]+){re.escape(path.suffix)}", re.IGNORECASE)
    taken = [int(found[1]) for one in path.parent.glob("*") if (found := pattern.fullmatch(one.name))]
    return path.with_name(f"{path.stem}.{max(taken, default=0) + 1}{path.suffix}")


def saving_in(folder: Path) -> FileLock:
    """The lock under which a viewer compares and replaces the corrections in `folder`."""
    return FileLock(folder / ".panoomni-view.lock", timeout=_WAIT_S)


@contextmanager
def replacing(*paths: Path) -> Iterator[list[Path]]:
    """Yield a temporary path for each. Only when all are written are the earlier files copied aside and replaced."""
    with ExitStack() as stack:
        partials = [stack.enter_context(atomic_write(path)) for path in paths]
        yield partials
        for path, partial in zip(paths, partials, strict=True):
            if digest_of(path) not in (None, digest_of(partial)):
                with atomic_write(next_numbered(path)) as backup:
                    shutil.copyfile(path, backup)
