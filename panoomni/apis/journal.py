"""A source's untracked predictions so far, which outlast a kill."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from panoomni.io.results import JOURNAL_SUFFIX, Objects, json_line, read_results
from panoomni.paths import naming_failures


class Journal:
    """A hidden file beside the result `record`. With `resume`, it offers what an earlier run left in it."""

    def __init__(self, record: Path, resume: bool) -> None:
        self._record, self._resume, self._end = record, resume, 0
        self._path = record.with_name(f".{hashlib.sha256(os.fsencode(record.name)).hexdigest()[:32]}{JOURNAL_SUFFIX}")

    def recall(self, fingerprint: str) -> Objects | None:
        """The next frame's predictions, if an earlier run made them with this fingerprint."""
        if self._resume:
            with suppress(FileNotFoundError, ValueError), self._path.open("rb") as file:
                file.seek(self._end)
                record = json.loads(line := file.readline())
                if line.endswith(b"\n") and record["fingerprint"] == fingerprint:  # a kill may have left half a line
                    self._end += len(line)
                    return Objects.from_json(record)
        self._resume = False  # frames are recalled ahead, and a later one must not be kept before this one is added
        return None

    def add(self, objects: Objects, fingerprint: str) -> Objects:
        """Store the next frame's predictions. Returns them as stored, so that a resumed run tracks the same ones."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with naming_failures(self._record), self._path.open("ab") as file:
            file.truncate(self._end)
            self._end += file.write(json_line((record := objects.to_json()) | {"fingerprint": fingerprint}).encode())
        return Objects.from_json(record)

    def __iter__(self) -> Iterator[Objects]:
        return (objects for _, objects in read_results(self._path))

    def remove(self) -> None:
        """Delete it, once the result is written."""
        self._path.unlink()
