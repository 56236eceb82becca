"""What the page shows and corrects: a map, or one result file."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Sequence
from pathlib import Path
from typing import Any, Generic, NamedTuple, TypeVar

from panoomni.errors import PanoOmniError
from panoomni.geometry.pose import Pose
from panoomni.io.maps import MapObject, ObjectMap
from panoomni.io.record_index import RecordIndex
from panoomni.io.results import Objects
from panoomni.viz.style import PALETTE, Colour
from panoomni.viz.viewer.saving import Corrections

State = TypeVar("State")


class Record(NamedTuple):
    """One of `detect`'s records, with its objects and the folder of its file."""

    values: dict[str, Any]
    objects: Objects
    folder: Path

    @staticmethod
    def read(index: RecordIndex, frame: int | None, image: Path | None) -> "Record":
        """The record of `frame`. An `image` takes the place of the source that it names."""
        values, objects = index.read(frame)
        return Record(values | ({"source": str(image.absolute())} if image else {}), objects, index.path.parent)

    @property
    def source(self) -> Path:
        """Its photo or video."""
        if "source" not in self.values:
            raise PanoOmniError("The result does not name its image.")
        return self.folder / str(self.values["source"])


class Document(ABC, Generic[State]):
    """Objects in a world, seen at `count` steps. A result's world is each step's own panorama frame.

    A state never changes, so undoing is putting an earlier one back.
    """

    count: int
    corrections: Corrections

    def __init__(self) -> None:
        self.colours: dict[str, Colour] = {}
        self._undo: list[tuple[int, State]] = []
        self._redo: list[tuple[int, State]] = []
        self._gesture: Hashable = None

    @property
    def object_map(self) -> ObjectMap | None:
        """The map, if it is one."""
        return None

    def pose(self, step: int) -> Pose:
        """The camera's place in the world."""
        return Pose()

    def crop(self, one: MapObject) -> Path | None:
        """The file of the object's best image."""
        return None

    def colour(self, name: str) -> Colour:
        """The colour of a class. A new one takes a colour that is not in use, while any is."""
        if name not in self.colours:
            free = (one for one in PALETTE if one not in self.colours.values())
            self.colours[name] = next(free, PALETTE[len(self.colours) % len(PALETTE)])
        return self.colours[name]

    @abstractmethod
    def record(self, step: int) -> Record:
        """What `detect` wrote for the step."""

    @abstractmethod
    def objects(self, step: int) -> tuple[MapObject, ...]:
        """The objects, as corrected so far."""

    @abstractmethod
    def new_id(self, step: int) -> int:
        """An id that no object has."""

    @abstractmethod
    def notes(self, step: int) -> list[str]:
        """Sentences on where these boxes come from."""

    @abstractmethod
    def _state(self, step: int) -> State: ...

    @abstractmethod
    def _restore(self, step: int, state: State) -> None: ...

    @abstractmethod
    def _state_with(self, step: int, objects: tuple[MapObject, ...]) -> State: ...

    @abstractmethod
    def _detected_state(self, step: int) -> State: ...

    def _enter(self, step: int, state: State, gesture: Hashable = None) -> None:
        if gesture is None or (step, gesture) != self._gesture:
            self._undo.append((step, self._state(step)))
        self._redo, self._gesture = [], (step, gesture)
        self._restore(step, state)

    def change(self, step: int, objects: Sequence[MapObject], gesture: Hashable = None) -> None:
        """Replace the objects. Successive changes of one `gesture`, such as a drag, are undone together."""
        self._enter(step, self._state_with(step, tuple(objects)), gesture)

    def end_gesture(self) -> None:
        """Make the next change one of its own."""
        self._gesture = None

    def revert(self, step: int) -> None:
        """Go back to `detect`'s boxes."""
        self._enter(step, self._detected_state(step))

    def can_undo(self, redo: bool = False) -> bool:
        """Whether there is a change to undo, or to redo."""
        return bool(self._redo if redo else self._undo)

    def undo(self, redo: bool = False) -> int:
        """Undo or redo the last change, and return the step at which it was made."""
        taken, given = (self._redo, self._undo) if redo else (self._undo, self._redo)
        step, state = taken.pop()
        given.append((step, self._state(step)))
        self._restore(step, state)
        self.end_gesture()
        return step
