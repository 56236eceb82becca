"""The table with a row for each box in each image, which `convert custom` reads. docs/labels.md describes it."""

import os
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panoomni.errors import PanoOmniError
from panoomni.geometry.placement import Placement
from panoomni.io.box_rows import BOX_COLUMNS, OBJECT_COLUMNS, YAW_HINT, box_cells, class_of, distinct_boxes
from panoomni.io.capture import Capture
from panoomni.io.images import IMAGE_SUFFIXES
from panoomni.io.inputs import VIDEO_SUFFIXES, images_in, is_video
from panoomni.io.output_names import path_in_record
from panoomni.io.projections import LEFT_EYES
from panoomni.io.results import Objects
from panoomni.io.rows import FRAME_ALIASES, FRAME_COLUMNS, FRAME_HINTS, Row, Table, tidy
from panoomni.io.tables import Cell, write_csv

_NUMBERS, _WORDS = (*FRAME_COLUMNS, "lat_min_deg", "lat_max_deg", "hfov_deg"), ("projection", "stereo")
_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_LIDAR = ("point_cloud", "in_lidar_frame")
_SUFFIXES = (*IMAGE_SUFFIXES, *VIDEO_SUFFIXES)
BOXES = Table(
    columns=("image", "frame", *OBJECT_COLUMNS, "ignore", "split", *_LIDAR, *_NUMBERS, *_WORDS),
    keys=({"image", "class"},),
    needs=f"the columns image, class, {', '.join(BOX_COLUMNS)} and yaw_deg",
    aliases={**FRAME_ALIASES, "split": r"(data|dataset)split|splitname", "ignore": r"(is)?ignored"},
    hints={
        **FRAME_HINTS,
        "yaw_deg": YAW_HINT,
        "split": r"\bsplit\b|^(data ?)?(sub ?)?set$|^(partition|fold|phase)$|^(is )?(train|val|test)(ing|idation)?"
        r"( or)?( ?(val|test))*$",
    },
)


@dataclass(frozen=True, eq=False)
class LabelledImage:
    """A photo, or one frame of a video, with its boxes.

    Attributes:
        image: The photo or the video.
        frame: The frame's number from 0, or None for a photo.
        names: Each box's class.
        boxes: (N, 7) by their centre in the level panorama frame, in metres and radians.
        ignored: Whether each box is neither right nor wrong.
        capture: What is known of how to read and level the image.
        ids: What each object is called from frame to frame, or None for one that has no id. It may be left empty.
        split: "train", "val" or "test", if that is decided.
        point_cloud: The scan that was taken with it.
        in_lidar_frame: Whether the boxes are still in that scan's frame, and need its extrinsics.
    """

    image: Path
    frame: int | None
    names: list[str]
    boxes: NDArray[np.float64]
    ignored: list[bool]
    capture: Capture = field(default_factory=Capture)
    ids: Sequence[int | str | None] = ()
    split: str | None = None
    point_cloud: Path | None = None
    in_lidar_frame: bool = False


def _recorded_capture(objects: Objects) -> Capture:
    """The settings under which an image is read and levelled as it was for these objects."""
    layout, camera = objects.layout, objects.camera
    placement = objects.placement or Placement(camera.lat_min_deg, camera.lat_max_deg)
    stereo = next((mode for mode, window in LEFT_EYES.items() if window == tuple(layout.window)), "mono")
    # An estimate must not pass for a measurement. Training makes its own, as detection did.
    height_m = None if objects.camera_height_estimated else camera.height_m
    capture = Capture(None, None, placement.pitch_deg, placement.roll_deg, height_m, stereo=stereo)
    if placement.centre_deg:  # only tags can say that, and they are read again
        return capture
    if layout.faces:
        return replace(capture, projection=layout.projection)
    extent = (placement.lat_min_deg, placement.lat_max_deg), None if placement.hfov_deg == 360 else placement.hfov_deg
    return replace(capture, projection=layout.projection, lat_range_deg=extent[0], hfov_deg=extent[1])


def labelled_image(record: Mapping[str, Any], objects: Objects, folder: Path) -> LabelledImage:
    """One of `detect`'s records and its objects as labels. `folder` is the one that holds the record's file."""
    if "source" not in record:
        raise PanoOmniError(f"A result in {folder} does not name its image. Run `panoomni detect` on it again.")
    found, image = list(objects), Path(os.path.normpath(folder.resolve() / record["source"]))
    names, ids = [one["class"] for one in found], [one["id"] for one in found]
    boxes = objects.found.boxes.double().numpy()
    return LabelledImage(image, record.get("frame"), names, boxes, [False] * len(ids), _recorded_capture(objects), ids)


def _image_cells(one: LabelledImage, table: Path) -> dict[str, Cell]:
    low, high = one.capture.lat_range_deg or (None, None)
    return {
        "split": one.split,
        **{column: getattr(one.capture, column) for column in (*FRAME_COLUMNS, "hfov_deg", *_WORDS)},
        "lat_min_deg": low,
        "lat_max_deg": high,
        "point_cloud": path_in_record(one.point_cloud, table) if one.point_cloud else None,
        "in_lidar_frame": 1 if one.in_lidar_frame else None,
    }


def write_box_table(path: Path, images: Iterable[LabelledImage]) -> None:
    """Write the table whole or not at all, with paths from its own folder. Columns that no image needs are left out."""
    described = [(one, _image_cells(one, path)) for one in images]
    more = [key for key in BOXES.columns if any(cells.get(key) is not None for _, cells in described)]

    def rows() -> Iterator[list[Cell]]:
        yield ["image", "frame", "id", "class", *BOX_COLUMNS, "yaw_deg", "ignore", *more]
        for one, cells in described:
            each = zip(one.ids or [None] * len(one.names), one.names, one.boxes.tolist(), one.ignored, strict=True)
            objects: list[list[Cell]] = [[key, name, *box_cells(box), int(skip)] for key, name, box, skip in each]
            image = path_in_record(one.image, path)
            # Every row has the image's values, so that deleting one loses nothing.
            yield from ([image, one.frame, *own, *map(cells.get, more)] for own in objects or [[None] * 10])

    write_csv(path, rows())


def name_key(name: str) -> str:
    """A file's name as it compares once a user has typed it or a table has held it."""
    return tidy(name).replace("\\", "/").casefold().removeprefix("./")


def _followed(folder: Path, name: str) -> Path:
    """The path `name` from `folder`, in the disk's own spelling."""
    for part in Path(name.replace("\\", "/")).parts:
        alike = []
        with suppress(OSError):
            alike = (
                [] if (folder / part).exists() else [p for p in folder.iterdir() if name_key(p.name) == name_key(part)]
            )
        folder = alike[0] if len(alike) == 1 else folder / part
    return folder.resolve() if folder.name == ".." else folder.parent.resolve() / folder.name


class SourceFinder:
    """Finds the photos and videos below `root`, except those below `not_inputs`, by the end of their path."""

    def __init__(self, root: Path, not_inputs: Sequence[Path] = ()) -> None:
        self.root, self._not_inputs = root.resolve(), not_inputs

    @cached_property
    def _by_tail(self) -> dict[str, list[Path]]:
        by_tail = defaultdict(list)
        for path in images_in(self.root, *self._not_inputs, suffixes=_SUFFIXES):
            parts = path.relative_to(self.root).parts
            for start in range(len(parts)):
                by_tail[name_key("/".join(parts[start:]))].append(path.parent.resolve() / path.name)
        return by_tail

    def ending_in(self, name: str) -> Path | None:
        """The one file whose path ends so, or None. Several are refused."""
        if len(matches := self._by_tail.get(name_key(name), [])) > 1:
            raise PanoOmniError(f"'{name}' may be {matches[0]} or {matches[1]}. Give its folder too.")
        return next(iter(matches), None)


def _find(row: Row, finder: SourceFinder, table: Path) -> Path:
    """A row names its image by its path from the root or the table, or by a tail that no other below the root has."""
    name = row.cells["image"]
    if (named := _followed(finder.root, name)).is_file():
        return named
    try:
        found = finder.ending_in(name) or _followed(table.parent, name)
    except PanoOmniError as error:
        raise row.error(str(error)) from error
    if not found.is_file() and found.suffix.lower() not in _SUFFIXES:
        raise row.error(f"'{name}' is not an image's name. Add its suffix, or delete the row.")
    return found if found.is_file() else named


def frame_of(row: Row, source: Path) -> int | None:
    """The row's frame if its source is a video."""
    if is_video(source) and "frame" not in row.cells:
        raise row.error(f"{source.name} is a video, so give the frame's number, from 0, in a column named frame.")
    return row.index("frame") if is_video(source) else None


def _shared_values(rows: Sequence[Row]) -> dict[str, tuple[Any, Row]]:
    """What an image's rows say of it, each with the first row to say so. Any may, and those that do must agree."""
    values = dict[str, tuple[Any, Row]]()
    for row in rows:
        given: dict[str, Any] = {column: row.number(column) for column in _NUMBERS if column in row.cells}
        given |= {column: row.cells[column].lower() for column in _WORDS if column in row.cells}
        scan = zip(_LIDAR, (row.cells.get("point_cloud"), row.is_set("in_lidar_frame")), strict=True)
        given |= {column: value for column, value in scan if column in row.cells}
        for column, value in given.items():
            if values.setdefault(column, (value, row))[0] != value:
                raise row.error(f"{column} differs from that in an earlier row of the same image.")
        if "split" in row.cells:
            split = _SPLITS.get(row.cells["split"].lower())
            if split is None or values.setdefault("split", (split, row))[0] != split:
                raise row.error("split must be train, val or test, and the same in every row of one image.")
    return values


def with_rows(image: LabelledImage, rows: Sequence[Row], table: Path) -> LabelledImage:
    """`image` with the boxes of these rows of `table` in place of its own, and with whatever else they say of it."""
    shared, kept = _shared_values(rows), distinct_boxes(rows)
    values = {column: value for column, (value, _) in shared.items()}
    split, cloud, in_lidar_frame = (values.pop(column, None) for column in ("split", *_LIDAR))
    try:
        if limits := [values.pop(column) for column in ("lat_min_deg", "lat_max_deg") if column in values]:
            if len(limits) == 1:
                raise PanoOmniError("give both lat_min_deg and lat_max_deg, or neither.")
            values["lat_range_deg"] = tuple(limits)
        capture = replace(image.capture, **values) if values else image.capture
    except PanoOmniError as error:
        raise next(row for key, (_, row) in shared.items() if key in (*_NUMBERS, *_WORDS)).error(str(error)) from error
    return replace(
        image,
        names=[class_of(row) for row, _ in kept],
        boxes=np.reshape([box for _, box in kept], (-1, 7)),
        ignored=[row.is_set("ignore") for row, _ in kept],
        ids=[
            int(key) if (key := row.cells.get("id")) and key.isdecimal() and len(key) < 19 else key for row, _ in kept
        ],
        capture=capture,
        split=split,
        point_cloud=_followed(table.parent, cloud) if cloud else None,
        in_lidar_frame=bool(in_lidar_frame),
    )


def check_splits(labelled: Sequence[tuple[LabelledImage, Sequence[Row]]]) -> None:
    """Refuse a table, given as each image with its rows, in which only some have a split."""
    if any(one.split for one, _ in labelled) and (absent := [rows for one, rows in labelled if not one.split]):
        raise absent[0][0].error("split is empty, while other images have one.")


def read_box_table(path: Path, root: Path | None = None, not_inputs: Sequence[Path] = ()) -> list[LabelledImage]:
    """The images that a CSV or JSON table lists, in order of path and frame. They need not exist.

    Args:
        path: The table.
        root: The folder that holds the images. By default it is the table's.
        not_inputs: Files and folders in it that hold none of them.
    """
    finder, sources = SourceFinder(root or path.parent, not_inputs), dict[str, Path]()
    groups = defaultdict[tuple[Path, int | None], list[Row]](list)
    for row in BOXES.read(path):
        if "image" not in row.cells:
            raise row.error("image is empty. Every row names its image; unmerge any merged cells.")
        if (name := row.cells["image"]) not in sources:
            sources[name] = _find(row, finder, path)
        groups[sources[name], frame_of(row, sources[name])].append(row)
    labelled = [
        (with_rows(LabelledImage(*key, [], np.zeros((0, 7)), []), groups[key], path), groups[key])
        for key in sorted(groups)
    ]
    check_splits(labelled)
    return [one for one, _ in labelled]
