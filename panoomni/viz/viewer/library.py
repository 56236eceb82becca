"""The maps and results at the path that a user gives, each opened once so that its unsaved corrections last."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.io.maps import CORRECTED_FILE, MAP_FILE
from panoomni.io.results import result_files
from panoomni.io.tables import printable
from panoomni.paths import cache_dir
from panoomni.viz.viewer.document import Document
from panoomni.viz.viewer.map_document import MapDocument
from panoomni.viz.viewer.result_document import CheckedImages, ResultDocument
from panoomni.viz.viewer.saving import Corrections


def _is_map(folder: Path) -> bool:
    return (folder / MAP_FILE).is_file() or (folder / CORRECTED_FILE).is_file()


def _maps_below(folder: Path) -> list[Path]:
    return sorted({path.parent for name in (MAP_FILE, CORRECTED_FILE) for path in folder.rglob(name)})


def viewable(path: Path) -> list[Path]:
    """The folders of the maps at `path`, and then its result files."""
    if path.is_file():
        if path.name in (MAP_FILE, CORRECTED_FILE):
            return [path.parent]
        with path.open("rb") as file:
            if b'"kind": "map"' in file.read(100):
                raise PanoOmniError(f"{path} is a copy of a map. Copy it to {CORRECTED_FILE} in the map's folder.")
        return [path]
    if _is_map(path):
        return [path]
    if (path / "preds").is_dir() or (path / "maps").is_dir():
        return _maps_below(path / "maps") + result_files(path / "preds")
    return _maps_below(path) or result_files(path)


def _out_dir(result: Path) -> Path:
    folder = Path(os.path.abspath(result)).parent
    return next((one.parent for one in (folder, *folder.parents) if one.name == "preds"), folder)


def _names(paths: Sequence[Path]) -> list[str]:
    wholes = [Path(os.path.abspath(path)) for path in paths]
    root = os.path.commonpath([path.parent for path in wholes]) if wholes else ""
    return [printable(path.relative_to(root).as_posix()) for path in wholes]


class Library:
    """What `viewable` found, by the names that the page lists. An `image` stands for the source of the only one."""

    def __init__(self, paths: Sequence[Path], image: Path | None = None) -> None:
        maps, results = ([path for path in paths if path.is_dir() == is_map] for is_map in (True, False))
        self.paths = {f"Map of {name}": path for name, path in zip(_names(maps), maps, strict=True)}
        for name, path in zip(_names(results), results, strict=True):
            self.paths[name if (short := os.path.splitext(name)[0]) in self.paths else short] = path
        self._image, self._opened = image, dict[str, Document[Any]]()
        self._tables: dict[Path, CheckedImages] = {}

    def open(self, name: str) -> Document[Any]:
        """The document `name`, as it was left."""
        if name not in self._opened:
            if (path := self.paths[name]).is_dir():
                self._opened[name] = MapDocument(path, self._image)
            else:
                if (folder := _out_dir(path)) not in self._tables:
                    self._tables[folder] = CheckedImages(folder)
                self._opened[name] = ResultDocument(path, self._tables[folder], self._image)
        return self._opened[name]

    def unsaved(self) -> list[Corrections]:
        """Each table's corrections that are not saved yet."""
        return [one for one in dict.fromkeys(one.corrections for one in self._opened.values()) if one.is_unsaved]

    def close(self) -> list[str]:
        """Save what is unsaved, elsewhere if it cannot go in its place, and say what became of it."""
        said = []
        for one in self.unsaved():
            try:
                said.append(one.save())
            except (PanoOmniError, OSError) as error:
                said.append(f"The last corrections could not be saved: {error}")
                for folder in (one.table.parent, cache_dir()):
                    try:
                        said.append(f"They are kept in {one.rescue(folder)}.")
                        break
                    except OSError as refusal:
                        said.append(f"They could not be kept in {folder}: {refusal}")
        return said
