"""What is open, selected and hidden, and each correction that can be made. It knows nothing of the page."""

import math
from collections.abc import Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.io.maps import Box, MapObject
from panoomni.io.rows import tidy
from panoomni.viz.viewer.document import Document

_NEW_SIZE_M, _NEW_RANGE_M, _FARTHEST_M = (1.0, 1.0, 1.0), 3.0, 100.0
_USUAL_HEIGHT_M = 1.5
_MAX_NAME = 100


def _moved(one: MapObject, step: int, box: Box) -> MapObject:
    """The object once its box at `step` is `box`. One that moves is shifted and turned alike all along its trail."""
    if not one.trail:
        return replace(one, box=box, position_std_m=None)
    shift = np.subtract(box, one.box_at(step) or box)
    trail = np.add(one.trail, [0, *shift[:3], shift[6]]).tolist()
    shifted = tuple(np.add(one.box, shift).tolist())
    return replace(one, box=shifted, trail=tuple(map(tuple, trail)), position_std_m=None)


class Session:
    """One user's place in a document.

    Attributes:
        step: The stop, or the record.
        selected_id: That of the selected object.
        least_score: Objects below it are hidden.
        hidden_names: The classes that are hidden.
    """

    def __init__(self, document: Document[Any]) -> None:
        self.document, self.step = document, 0
        self.selected_id: int | None = None
        self.least_score, self.hidden_names = 0.0, set[str]()

    @property
    def objects(self) -> tuple[MapObject, ...]:
        """All of them, hidden or not."""
        return self.document.objects(self.step)

    def is_shown(self, one: MapObject) -> bool:
        """Whether the filters let it through."""
        return one.score >= self.least_score and one.name not in self.hidden_names

    @property
    def shown(self) -> list[MapObject]:
        """The objects that the filters let through."""
        return list(filter(self.is_shown, self.objects))

    @property
    def selected(self) -> MapObject | None:
        """The selected object, unless it is hidden or gone."""
        return next((one for one in self.objects if one.id == self.selected_id and self.is_shown(one)), None)

    def open(self, document: Document[Any]) -> None:
        """Go to the start of another document."""
        self.document, self.step, self.selected_id = document, 0, None

    def go_to(self, step: int) -> None:
        """Go to a step, or the nearest that there is. Only in a map does an id mean the same object there."""
        step = min(max(step, 0), self.document.count - 1)
        if self.document.object_map is None:
            self.document.record(step)  # a damaged record leaves us where we are
            self.selected_id = self.selected_id if step == self.step else None
        self.step = step

    def select(self, number: int | None, visit: bool = False) -> None:
        """Select an object, and with `visit` go to the stop that shows it best."""
        self.selected_id = number
        self.document.end_gesture()
        if visit and (one := self.selected) is not None and one.best_stop is not None:
            self.go_to(one.best_stop)

    def _correct(self, corrected: MapObject, gesture: Hashable = None) -> None:
        # What a user has put right is certain, so no filter on the score hides it.
        objects = [replace(corrected, score=1.0) if one.id == corrected.id else one for one in self.objects]
        self.document.change(self.step, objects, gesture)

    def set_box(self, box: Box, gesture: Hashable = None) -> None:
        """Give the selected object this box at the current step, in the world."""
        if not all(abs(value) < 1e9 for value in box) or min(box[3:6]) < 0.001:
            raise PanoOmniError("A size must be at least 0.001 m, and no value can reach 1e9. The box stays as it was.")
        if (one := self.selected) is not None:
            self._correct(_moved(one, self.step, box), gesture)

    def class_named(self, typed: str) -> str:
        """The class that a user means. A table does not tell upper case from lower."""
        if not 0 < len(name := tidy(typed).lower()) <= _MAX_NAME:
            raise PanoOmniError(f"Type a class name of 1 to {_MAX_NAME} characters.")
        return next((known for known in self.document.colours if tidy(known).lower() == name), name)

    def relabel(self, name: str) -> None:
        """Give the selected object this class."""
        if (one := self.selected) is not None and one.name != name:
            self._correct(replace(one, name=name))
            self.hidden_names.discard(name)

    def _ground_m(self) -> float:
        """The world's z of the ground near the camera."""
        pose = self.document.pose(self.step)
        found = self.document.record(self.step).objects
        if found.room_layout is not None:
            return pose.z_m + found.room_layout.floor_z_m
        nearest = sorted(self.objects, key=lambda one: math.dist(one.box[:2], pose[:2]))[:9]
        if found.camera.height_m is None and nearest:
            return float(np.median([one.box[2] - one.box[5] / 2 for one in nearest]))
        return pose.z_m - (found.camera.height_m or _USUAL_HEIGHT_M)

    def add(self, name: str, start_m: Sequence[float], direction: Sequence[float]) -> None:
        """Add and select a box of its class's usual size, where a ray in the world meets the ground, or along it."""
        alike = [one for one in self.objects if one.name == name]
        size_m = np.median([one.box[3:6] for one in alike], axis=0) if alike else np.array(_NEW_SIZE_M)
        pose, ray = self.document.pose(self.step), np.divide(direction, np.linalg.norm(direction))
        along_m, aside_m = (self._ground_m() - start_m[2]) / (ray[2] or 1e-9), math.dist(start_m, pose[:3])
        if 0 < along_m < _FARTHEST_M + 2 * aside_m:
            centre_m = start_m + along_m * ray + (0, 0, size_m[2] / 2)
        else:
            centre_m = start_m + (_NEW_RANGE_M + aside_m) * ray
        nearest = min(alike or self.objects, key=lambda one: math.dist(one.box[:3], centre_m), default=None)
        box = tuple(np.array([*centre_m, *size_m, nearest.box[6] if nearest else pose.heading_rad]).tolist())
        added = MapObject(self.document.new_id(self.step), name, box, best_stop=self.step)
        self.document.change(self.step, [*self.objects, added])
        self.selected_id = added.id
        self.hidden_names.discard(name)

    def delete(self) -> None:
        """Delete the selected object."""
        if (gone := self.selected) is not None:
            self.document.change(self.step, [one for one in self.objects if one is not gone])

    def keep_shown(self) -> None:
        """Delete the objects that the filters hide."""
        self.document.change(self.step, self.shown)

    def accept(self) -> None:
        """Mark the image as checked, with the boxes that it has."""
        self.document.change(self.step, self.objects)

    def revert(self) -> None:
        """Go back to `detect`'s boxes."""
        self.document.revert(self.step)
        self.selected_id = None
        self.go_to(self.step)

    def undo(self, redo: bool = False) -> None:
        """Undo or redo the last change in this document, and go to where it was made."""
        if self.document.can_undo(redo):
            self.go_to(self.document.undo(redo))
