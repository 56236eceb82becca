"""One panorama's conversion, and the journal that lets an interrupted conversion resume."""

import hashlib
import io
import json
import pickle
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote

from numpy.typing import NDArray

from panoomni import __version__
from panoomni.data.infos import Record
from panoomni.errors import PanoOmniError
from panoomni.io.images import write_image
from panoomni.paths import atomic_write


@dataclass(frozen=True)
class Outcome:
    """What one job gave.

    Attributes:
        record: Its panorama's record, if it has one.
        skipped: The reason for each file that it skipped.
        counts: Tallies for the closing count, by what they count.
    """

    record: Record | None
    skipped: tuple[str, ...] = ()
    counts: Mapping[str, int] = field(default_factory=dict)


@dataclass
class Store:
    """Where one job writes. Names carry the job's `key`, so other settings never overwrite an info file's images."""

    folder: Path
    key: str = ""
    written: list[str] = field(default_factory=list)

    def save(self, kind: str, name: str, suffix: str, pixels: NDArray[Any]) -> str:
        """Write an image under `kind/`, and return its path for the record."""
        return self.put(f"{kind}/{quote(name, safe='')[-150:]}_{self.key[:8]}{suffix}", pixels)

    def put(self, path: str, content: NDArray[Any] | str) -> str:
        """Write an image or a text at exactly this relative path, and return it."""
        if isinstance(content, str):
            with atomic_write(self.folder / path) as partial:
                partial.write_text(content, encoding="utf-8")
        else:
            write_image(self.folder / path, content)
        self.written.append(path)
        return path

    def share(self, path: str, pixels: NDArray[Any]) -> str:
        """`put` an image that many jobs use and that `path` identifies, unless one of them already has."""
        if not (self.folder / path).exists():
            write_image(self.folder / path, pixels)
        self.written.append(path)
        return path

    def refer(self, path: Path) -> str:
        """The record's path for a source file that is used where it lies."""
        path, folder = path.parent.resolve() / path.name, self.folder.resolve()
        return str(path.relative_to(folder) if path.is_relative_to(folder) else path)


class Job(ABC):
    """Everything that decides one panorama's record, in plain data and numpy arrays."""

    @property
    def sources(self) -> Sequence[Path]:
        """The files that it reads. It is done again when one of them changes."""
        return ()

    @abstractmethod
    def run(self, store: Store) -> Outcome:
        """Do it. A `PanoOmniError` skips the panorama."""


def _key(job: Job) -> str:
    content = io.BytesIO()
    pickler = pickle.Pickler(content, protocol=4)
    pickler.fast = True  # with no memo, equal jobs give equal bytes in every process
    pickler.dump((__version__, job))
    return hashlib.sha256(content.getvalue()).hexdigest()


def _stamps(paths: Iterable[Path]) -> list[list[int] | None]:
    return [[path.stat().st_size, path.stat().st_mtime_ns] if path.exists() else None for path in paths]


def attempt(job: Job, folder: Path) -> Outcome:
    """Run `job` into `folder`, unless the journal there shows it done, with the same files read and written."""
    store, read = Store(folder, _key(job)), _stamps(job.sources)
    entry = folder / ".journal" / f"{store.key[:32]}.json"
    try:
        done = json.loads(entry.read_bytes())
        if done["stamps"] == read + _stamps(folder / path for path in done["written"]):
            return Outcome(done["record"], counts={**done["counts"], "panoramas reused from an earlier run": 1})
    except (FileNotFoundError, ValueError):
        pass
    try:
        outcome = job.run(store)
    except PanoOmniError as error:
        return Outcome(None, (str(error),))
    if not outcome.skipped:
        stamps = read + _stamps(folder / path for path in store.written)
        done = {"stamps": stamps, "written": store.written, "record": outcome.record, "counts": outcome.counts}
        with atomic_write(entry) as partial:
            partial.write_text(json.dumps(done), encoding="utf-8")
    return outcome
