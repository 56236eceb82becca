"""Plain results and their corrections, image by image. Only images that were checked go into the table."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import LabelledImage, labelled_image, read_box_table, write_box_table
from panoomni.io.maps import MapObject
from panoomni.io.record_index import RecordIndex
from panoomni.viz.style import class_colours
from panoomni.viz.viewer.document import Document, Record
from panoomni.viz.viewer.saving import (
    BACKUP_NOTE,
    TABLE_FILE,
    ChangedElsewhereError,
    next_numbered,
    replacing,
    saving_in,
)

Key = tuple[Path, int | None]


def _key(image: LabelledImage) -> Key:
    return image.image.resolve(), image.frame


def _numbers(image: LabelledImage) -> list[int]:
    """A distinct number for each box, which is its id where that can be."""
    free, numbers = itertools.count(max([0, *(one for one in image.ids if isinstance(one, int))]) + 1), list[int]()
    for one in image.ids or [None] * len(image.names):
        numbers.append(one if isinstance(one, int) and one not in numbers else next(free))
    return numbers


def _content(image: LabelledImage | None) -> object:
    return image and (image.names, image.boxes.tolist(), image.ignored, image.capture, image.split)


@dataclass(frozen=True, eq=False)
class Checked:
    """An image's `objects`, and the `origin` that they were corrected from: its rows of the table, or its record."""

    origin: LabelledImage
    objects: tuple[MapObject, ...]

    @staticmethod
    def of(image: LabelledImage) -> "Checked":
        """The image with its own boxes."""
        each = zip(_numbers(image), image.names, image.boxes.tolist(), strict=True)
        return Checked(image, tuple(MapObject(number, name, tuple(box)) for number, name, box in each))

    def labelled(self) -> LabelledImage:
        """Its rows of the table. An added box has no id, which could be that of another object in a later frame."""
        origin, numbers = self.origin, _numbers(self.origin)
        ids, ignored = (dict(zip(numbers, values, strict=False)) for values in (origin.ids, origin.ignored))
        return replace(
            origin,
            names=[one.name for one in self.objects],
            boxes=np.reshape([one.box for one in self.objects], (-1, 7)),
            ignored=[bool(ignored.get(one.id)) for one in self.objects],
            ids=[ids.get(one.id) for one in self.objects],
        )


class CheckedImages:
    """The table in `folder`, which all the results there share."""

    def __init__(self, folder: Path) -> None:
        self.table, self.problem = folder / TABLE_FILE, ""
        self._on_disk: dict[Key, LabelledImage] = {}
        try:
            self._on_disk = self._read(self.table)
        except (PanoOmniError, OSError) as error:  # the results can still be viewed
            self.problem = f"The saved corrections cannot be read: {error}"
        self.images = {key: Checked.of(one) for key, one in self._on_disk.items()}
        self._saved = dict(self.images)

    @staticmethod
    def _read(path: Path) -> dict[Key, LabelledImage]:
        return {_key(one): one for one in read_box_table(path)} if path.exists() else {}

    def _read_back(self, partial: Path) -> dict[Key, LabelledImage]:
        """The table that is about to be saved. One that could not be opened again must not replace a good one."""
        named = partial.rename(partial.with_suffix(".csv"))
        try:
            return self._read(named)
        except PanoOmniError as error:
            raise PanoOmniError(str(error).replace(str(named), "The new table")) from error
        finally:
            named.rename(partial)

    def relocate(self, old: Path, new: Path) -> None:
        """Give the corrections of a photo or video that has moved to its new place. That alone is no unsaved change."""
        old = old.resolve()
        for source, frame in list(self.images):
            if source == old and (key := (new.resolve(), frame)) not in self.images:
                one = self.images.pop((source, frame))
                self.images[key] = replace(one, origin=replace(one.origin, image=new))
                self._saved[key] = self.images[key]
                self._saved.pop((source, frame), None)

    def is_changed(self, key: Key) -> bool:
        """Whether the image differs from what was last saved."""
        return self.images.get(key) is not self._saved.get(key)

    @property
    def is_unsaved(self) -> bool:
        """Whether any image does."""
        return self.images != self._saved

    def kept(self) -> Iterator[MapObject]:
        """Every object that saving would write."""
        return (one for image in self.images.values() for one in image.objects)

    def _merged(self, overrule: bool) -> dict[Key, Checked]:
        """Our changes, with what the table now holds of every other image."""
        if not self.table.exists():
            return self.images
        theirs, images = self._read(self.table), dict(self.images)
        for key in {*theirs, *self._on_disk}:
            if _content(theirs.get(key)) == _content(self._on_disk.get(key)):
                continue
            if self.is_changed(key):
                if not overrule:
                    raise ChangedElsewhereError(self.table)
            elif key in theirs:
                images[key] = Checked.of(theirs[key])
            else:
                images.pop(key, None)
        return images

    @staticmethod
    def _write(path: Path, images: dict[Key, Checked]) -> None:
        rows = [images[key].labelled() for key in sorted(images)]
        if any(one.split for one in rows):  # a table gives the split of every image, or of none
            rows = [replace(one, split=one.split or "train") for one in rows]
        write_box_table(path, rows)

    def save(self, overrule: bool = False) -> str:
        """Write the table, and say what was written."""
        with saving_in(self.table.parent):
            if images := self._merged(overrule):
                kept = BACKUP_NOTE * self.table.exists()
                with replacing(self.table) as (partial,):
                    self._write(partial, images)
                    written = self._read_back(partial)
                said = f"Saved {len(images)} checked image{'s' * (len(images) > 1)} in {self.table}.{kept}"
            elif self.table.exists():
                written, backup = {}, self.table.rename(next_numbered(self.table))
                said = f"No image is checked any more, so {self.table} is now {backup.name}."
            else:
                raise PanoOmniError('No image is checked yet. Correct one, or press "These boxes are right".')
        self.images, self._saved, self._on_disk, self.problem = images, dict(images), written, ""
        return said

    def rescue(self, folder: Path) -> Path:
        """Write the table to a new file in `folder`."""
        self._write(path := next_numbered(folder / f"unsaved-{TABLE_FILE}"), self.images)
        return path


class ResultDocument(Document[Checked | None]):
    """The result at `path`. The state of an image that is not checked is None. An `image` stands for its source."""

    def __init__(self, path: Path, checked: CheckedImages, image: Path | None = None) -> None:
        super().__init__()
        self._index, self._image = RecordIndex(path), image
        self.corrections = self._checked = checked
        self._frames = list(self._index.offsets()) or [None]
        self.count = len(self._frames)
        self._detected = lru_cache(16)(self._read)  # each drawing asks for them many times
        self._detected(0)
        if image and "source" in (named := Record.read(self._index, self._frames[0], None)).values:
            checked.relocate(named.source, image.absolute())

    def _read(self, step: int) -> tuple[Record, Checked]:
        record = Record.read(self._index, self._frames[step], self._image)
        # A result that does not name its image can be viewed. `_state_with` refuses to correct it.
        plain, found = Checked.of(labelled_image({"source": ""} | record.values, *record[1:])), record.objects
        for label, colour in class_colours(found.found.labels.tolist()).items():
            self.colours.setdefault(found.classes[label], colour)
        objects = tuple(
            replace(one, score=row["score"], has_front=found.has_front(one.name), position_std_m=row["distance_std_m"])
            for one, row in zip(plain.objects, found, strict=True)
        )
        return record, replace(plain, objects=objects)

    def _key(self, step: int) -> Key:
        return _key(self._detected(step)[1].origin)

    def _current(self, step: int) -> Checked:
        return self._state(step) or self._detected(step)[1]

    def record(self, step: int) -> Record:
        """What `detect` wrote for the photo or frame."""
        return self._detected(step)[0]

    def objects(self, step: int) -> tuple[MapObject, ...]:
        """The image's objects, as corrected so far."""
        return self._current(step).objects

    def new_id(self, step: int) -> int:
        """An id above all that the image has had."""
        current = self._current(step)
        return max([0, *_numbers(current.origin), *(one.id for one in current.objects)]) + 1

    def notes(self, step: int) -> list[str]:
        """Whether the image goes into the table, and whether `detect` has run since it was saved."""
        checked, notes = self._checked, [self._checked.problem] * bool(self._checked.problem)
        if self._state(step) is None:
            return [*notes, "This image is not checked, so it stays out of the table."]
        notes.append("This image is checked, so it goes into the table.")
        is_saved = checked.table.exists() and not checked.is_changed(self._key(step))
        if is_saved and self._index.path.stat().st_mtime_ns > checked.table.stat().st_mtime_ns:
            notes.append('detect has run again since it was saved. "Use detect\'s boxes" shows the new ones.')
        return notes

    def _state(self, step: int) -> Checked | None:
        return self._checked.images.get(self._key(step))

    def _restore(self, step: int, state: Checked | None) -> None:
        if state is None:
            self._checked.images.pop(self._key(step), None)
        else:
            self._checked.images[self._key(step)] = state

    def _state_with(self, step: int, objects: tuple[MapObject, ...]) -> Checked:
        if "source" not in self.record(step).values:
            raise PanoOmniError("The result does not name its image, so it cannot be corrected. Give --image FILE.")
        return replace(self._current(step), objects=objects)

    def _detected_state(self, step: int) -> None:
        self._read(step)  # a later run may have dropped the frame, and its earlier record is then all there is
        self._detected.cache_clear()
