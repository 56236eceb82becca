"""A map and its corrections, each of which holds for every frame."""

import math
from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from panoomni.errors import PanoOmniError
from panoomni.geometry.pose import Pose
from panoomni.io.box_table import write_box_table
from panoomni.io.map_labels import map_labels
from panoomni.io.maps import CORRECTED_FILE, MAP_FILE, MapObject, ObjectMap, read_map
from panoomni.io.record_index import RecordIndex
from panoomni.viz.style import name_colours
from panoomni.viz.viewer.document import Document, Record
from panoomni.viz.viewer.saving import (
    BACKUP_NOTE,
    TABLE_FILE,
    ChangedElsewhereError,
    digest_of,
    next_numbered,
    replacing,
    saving_in,
)

MAX_TABLE_IMAGES = 1000  # saving all 10,000 frames of a drive would take most of a minute


def _on_stops(object_map: ObjectMap, kept: Sequence[int]) -> ObjectMap:
    """The map along only the stops `kept`, which are in order."""
    objects = []
    for one in object_map.objects:
        spans = ((bisect_left(kept, first), bisect_right(kept, last) - 1) for first, last in one.seen)
        boxes = enumerate(map(one.box_at, kept)) if one.trail else ()
        trail = tuple((stop, *box[:3], box[6]) for stop, box in boxes if box)
        if trail or not one.trail:
            seen = tuple((first, last) for first, last in spans if first <= last)
            objects.append(replace(one, seen=seen, trail=trail, best_stop=None))
    return replace(object_map, path=tuple(object_map.path[stop] for stop in kept), objects=tuple(objects))


class MapDocument(Document[ObjectMap]):
    """The map in `folder`, resumed from its saved corrections. An `image` stands for its one photo or video."""

    def __init__(self, folder: Path, image: Path | None = None) -> None:
        super().__init__()
        self._folder, self._image, self.corrections = folder, image, self
        self._corrected, self.table = folder / CORRECTED_FILE, folder / TABLE_FILE
        self._indices: dict[Path, RecordIndex] = {}
        self._digests, self._detected_stamp, self._detected_digest = self._on_disk(), (0, 0), ""
        self._map = self._saved = self._resumed() if self._corrected.exists() else self._detected_state(0)
        self._highest_id = 0
        self._restore(0, self._map)
        if not self.count:
            raise PanoOmniError(f"The map in {folder} has no path. Run `panoomni detect` again.")
        if image and len(self._map.results) > 1:
            raise PanoOmniError(f"--image stands for one file, and the map in {folder} has several photos.")
        self.colours = name_colours(one.name for one in self._map.objects)

    def _resumed(self) -> ObjectMap:
        try:
            return read_map(self._corrected)
        except PanoOmniError as error:
            raise PanoOmniError(f"{error} Copy a numbered backup over it, or move it away to start again.") from error

    def _on_disk(self) -> list[str | None]:
        return [digest_of(self._corrected), digest_of(self.table)]

    def _detected(self) -> str:
        """The digest of `detect`'s map as it is now, or as it last was."""
        if (path := self._folder / MAP_FILE).exists():
            status = path.stat()
            if (stamp := (status.st_ino, status.st_mtime_ns)) != self._detected_stamp:
                self._detected_stamp, self._detected_digest = stamp, digest_of(path) or ""
        return self._detected_digest

    def _is_outdated(self) -> bool:
        return self._detected() not in ("", self._map.corrects)

    def _index(self, result: int) -> RecordIndex:
        path = self._folder / self._map.results[result]
        return self._indices.setdefault(path, RecordIndex(path))

    @property
    def object_map(self) -> ObjectMap:
        """The map, as corrected so far."""
        return self._map

    def pose(self, step: int) -> Pose:
        """The camera's place in the world."""
        return self._map.path[step].pose

    def crop(self, one: MapObject) -> Path | None:
        """The file of the object's best image. After a new run, that file shows another object."""
        return self._folder / one.crop if one.crop and not self._is_outdated() else None

    def record(self, step: int) -> Record:
        """What `detect` wrote for the stop."""
        stop = self._map.path[step]
        return Record.read(self._index(stop.result), stop.frame, self._image)

    def objects(self, step: int) -> tuple[MapObject, ...]:
        """All the map's objects."""
        return self._map.objects

    def new_id(self, step: int) -> int:
        """An id above all that this map has had since it was opened."""
        return self._highest_id + 1

    def notes(self, step: int) -> list[str]:
        """Whether this is `detect`'s latest map, and whether its path can be trusted."""
        notes = []
        if self._is_outdated():
            notes.append(
                "detect has run again, and this is still the earlier map with your corrections. "
                '"Use detect\'s boxes" opens the new one.'
            )
        elif self._digests[0] is not None:
            notes.append(f"Your corrections are in {CORRECTED_FILE}.")
        return notes + ["The path is estimated, and may drift."] * self._map.path_estimated

    def _state(self, step: int) -> ObjectMap:
        return self._map

    def _restore(self, step: int, state: ObjectMap) -> None:
        self._map, self.count = state, len(state.path)
        self._highest_id = max([self._highest_id, *(one.id for one in state.objects)])

    def _state_with(self, step: int, objects: tuple[MapObject, ...]) -> ObjectMap:
        return replace(self._map, objects=objects)

    def _detected_state(self, step: int) -> ObjectMap:
        return replace(read_map(self._folder / MAP_FILE), corrects=self._detected())

    @property
    def is_unsaved(self) -> bool:
        """Whether the map differs from the one last saved."""
        return self._map != self._saved

    def kept(self) -> Iterator[MapObject]:
        """Every object that saving would write."""
        return iter(self._map.objects)

    def _recorded(self) -> Sequence[int]:
        """The stops, without those that a later run, such as one with another `--every`, has no record of."""
        if not self._is_outdated():
            return range(self.count)
        indices = [self._index(result) for result in range(len(self._map.results))]
        frames = [index.offsets() if index.path.exists() else {} for index in indices]
        # With none left, `map_labels` says what is missing.
        return [at for at, stop in enumerate(self._map.path) if stop.frame in frames[stop.result]] or range(self.count)

    def save(self, overrule: bool = False) -> str:
        """Write the corrected map and its table, and say what was written."""
        with saving_in(self._folder):
            for path, known, found in zip((self._corrected, self.table), self._digests, self._on_disk(), strict=True):
                if found not in (known, None) and not overrule:
                    raise ChangedElsewhereError(path)
            recorded, had_table = self._recorded(), self.table.exists()
            stops = recorded[:: (stride := math.ceil(len(recorded) / MAX_TABLE_IMAGES))]
            images = map_labels(self._map if len(stops) == self.count else _on_stops(self._map, stops), self._folder)
            with replacing(self.table, self._corrected) as (table, corrected):
                write_box_table(table, (replace(one, image=self._image or one.image) for one in images))
                self._map.save(corrected)
            self._saved, self._digests = self._map, self._on_disk()
        said = f"Saved {len(self._map.objects)} objects, and their labels for {len(stops)} images in {self.table}."
        if len(recorded) < self.count:
            said += f" The results no longer hold {self.count - len(recorded)} of the map's images."
        if stride > 1:
            said += f" That is one in {stride}. To label every image, convert {CORRECTED_FILE} instead."
        return said + BACKUP_NOTE * had_table

    def rescue(self, folder: Path) -> Path:
        """Write the corrected map to a new file in `folder`."""
        self._map.save(path := next_numbered(folder / f"unsaved-{CORRECTED_FILE}"))
        return path
