"""The user's own panoramas and table of boxes. docs/own-data.md describes both."""

import math
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from panoomni.data.box_origin import Boxes, shown_origin
from panoomni.data.converters.body_mask import BodyMask, mask_metainfo
from panoomni.data.converters.custom_table import BOX_COLUMNS, BOXES
from panoomni.data.converters.driver import Target, convert_splits
from panoomni.data.converters.photo_job import PhotoJob
from panoomni.data.infos import RENDERED_MARK
from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.images import IMAGE_SUFFIXES
from panoomni.io.inputs import images_in
from panoomni.io.rows import FRAME_COLUMNS, Row, note, tidy

_SPLITS = {"train": "train", "training": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}
_MAX_SIZE_M, _MAX_RANGE_M = 60, 1000
VAL_SHARE = 0.2


def _key(name: str) -> str:
    return tidy(name).replace("\\", "/").casefold().removeprefix("./")


def _group_by_image(rows: Sequence[Row], root: Path, images: Sequence[Path]) -> dict[Path, list[Row]]:
    """A row names its image by its path below `root`, or by any tail of that which no other image has."""
    by_name, groups = defaultdict(list), defaultdict(list)
    for path in images:
        parts = path.relative_to(root).parts
        for start in range(len(parts)):
            by_name[_key("/".join(parts[start:]))].append(path)
    for row in rows:
        if "image" not in row.cells:
            raise row.error("image is empty. Every row names its image; unmerge any merged cells.")
        named = root / row.cells["image"].replace("\\", "/")
        matches = [named] if named.is_file() else by_name.get(_key(row.cells["image"]), [named])
        if len(matches) > 1:
            raise row.error(f"'{row.cells['image']}' may be {matches[0]} or {matches[1]}. Give its folder too.")
        if not matches[0].is_file() and matches[0].suffix.lower() not in IMAGE_SUFFIXES:
            raise row.error(f"'{row.cells['image']}' is not an image's name. Add its suffix, or delete the row.")
        groups[Path(os.path.normpath(matches[0]))].append(row)
    return dict(sorted(groups.items()))


def _box(row: Row) -> list[float] | None:
    """The row's box, or None for a row that only lists an image."""
    yaws = [column for column in ("yaw_deg", "yaw_rad") if column in row.cells]
    if not yaws and not any(column in row.cells for column in ("class", *BOX_COLUMNS)):
        return None
    if "class" not in row.cells:
        raise row.error("class is empty.")
    box = [row.number(column) for column in BOX_COLUMNS]
    if len(yaws) != 1:
        raise row.error("give either yaw_deg or yaw_rad.")
    if min(box[3:]) <= 0:
        raise row.error("length, width and height must be positive.")
    if max(box[3:]) > _MAX_SIZE_M or math.hypot(*box[:3]) > _MAX_RANGE_M:
        raise row.error(f"the box is over {_MAX_SIZE_M} m in size or {_MAX_RANGE_M} m away. Give metres.")
    yaw = row.number(yaws[0])
    if yaws[0] == "yaw_rad" and abs(yaw) > 2 * math.tau:
        raise row.error(f"yaw_rad is {yaw:g}, which looks like degrees. If it is, name the column yaw_deg.")
    return [*box, math.remainder(math.radians(yaw) if yaws[0] == "yaw_deg" else yaw, math.tau)]


def _objects(rows: Sequence[Row]) -> list[tuple[str, list[float]]]:
    """The class and box of each object in one image's rows. A box that is given twice counts once."""
    first = dict[tuple[float, ...], tuple[Row, list[float]]]()
    for row in rows:
        if box := _box(row):
            key = tuple(round(value, 3) for value in (*box[:6], math.cos(box[6]), math.sin(box[6])))
            earlier, _ = first.setdefault(key, (row, box))
            where = earlier.place.rpartition(", ")[2]
            if earlier.cells["class"].lower() != row.cells["class"].lower():
                raise row.error(f"it gives the box of {where} another class. Delete one of them.")
            if earlier is not row:
                note(f"{row.place} repeats {where}, and counts once.")
    return [(row.cells["class"].lower(), box) for row, box in first.values()]


def _check_origin(frames: Iterable[tuple[Boxes, float | None]], labels: Path) -> None:
    causes = {
        "bottom": "z_m seems to be each box's bottom and not its centre, since that is what lies on the ground. If so, "
        "give --box-origin bottom. If not, check the camera's height",
        "under the ground": "most boxes lie under the ground. Check the camera's height, and that z_m is in metres, "
        "upwards from the camera",
        "from the ground": "most boxes stand at z_m = 0, so z_m seems to be measured from the ground. Measure it from "
        "the camera, by subtracting the camera's height",
    }
    if (shown := shown_origin(frames)) is None:
        note(
            f"{labels}: z_m is taken as the centre, unchecked. A check needs the camera's height and tall, near boxes."
        )
    elif shown != "middle":
        raise PanoOmniError(f"{labels}: {causes[shown]}. If the boxes are right as they are, give --box-origin middle.")


def _frame_values(rows: Sequence[Row], capture: Capture) -> tuple[Capture, str | None]:
    """`capture` with an image's own numbers, and its split. Any of its rows may give them, and those must agree."""
    numbers, splits = dict[str, float](), set()
    for row in rows:
        for column in filter(row.cells.__contains__, FRAME_COLUMNS):
            if numbers.setdefault(column, row.number(column)) != row.number(column):
                raise row.error(f"{column} differs from that in an earlier row of the same image.")
        try:
            if any(getattr(capture, column) != value for column, value in numbers.items()):
                capture = replace(capture, **numbers)  # type: ignore[arg-type]
        except PanoOmniError as error:
            raise row.error(str(error)) from error
        if "split" in row.cells:
            splits.add(_SPLITS.get(row.cells["split"].lower()))
            if None in splits or len(splits) > 1:
                raise row.error("split must be train, val or test, and the same in every row of one image.")
    return capture, next(iter(splits), None)


def _assign_splits(named: Mapping[Path, str | None], groups: Mapping[Path, Sequence[Row]]) -> list[str]:
    if any(named.values()):
        if absent := [path for path, split in named.items() if not split]:
            raise groups[absent[0]][0].error("split is empty, while other images have one.")
        return [split for split in named.values() if split]
    # The last ones rather than random ones: neighbours in a sequence look alike, and would flatter the score.
    count = max(round(VAL_SHARE * len(named)), 1) if len(named) > 1 else 0
    print(f"No split is given, so the last {count} of {len(named)} images by name are the validation set.")
    return ["train"] * (len(named) - count) + ["val"] * count


def _find_table(root: Path) -> Path:
    tables = sorted(path for path in root.glob("*") if path.name.lower() in ("boxes.csv", "boxes.tsv", "boxes.json"))
    if len(tables) != 1:
        found = " and ".join(path.name for path in tables) or "no boxes.csv or boxes.json"
        raise PanoOmniError(f"{root} holds {found}. Name the table with --labels; docs/own-data.md describes it.")
    return tables[0]


def convert(
    target: Target,
    root: Path,
    labels: Path | None = None,
    lat_range: Sequence[float] | None = None,
    camera_height: float | None = None,
    box_origin: str | None = None,
    projection: str | None = None,
    stereo: str | None = None,
    hfov: float | None = None,
    mask: Path | None = None,
) -> None:
    """Convert the panoramas under `root` that the table `labels` lists.

    `camera_height`, in metres, is for those that give none. `box_origin` says whether z is a box's "middle" or its
    "bottom". Without it, z is the centre, and boxes that show otherwise are refused. `Capture` describes the rest.
    """
    body, not_inputs = BodyMask.of(mask) if mask else None, [target.folder / "levelled", *filter(None, [mask])]
    labels, images = labels or _find_table(root), images_in(root, *not_inputs)
    groups = _group_by_image(BOXES.read(labels), root, images)
    objects = {path: _objects(rows) for path, rows in groups.items()}
    counts = Counter(name for members in objects.values() for name, _ in members)
    if not (classes := sorted(counts)):
        raise PanoOmniError(f"{labels} holds no box. Add a row for each object; docs/own-data.md describes them.")
    flags = Capture(lat_range, hfov, camera_height_m=camera_height, projection=projection, stereo=stereo)
    values = {path: _frame_values(rows, flags) for path, rows in groups.items()}
    splits = defaultdict(list)
    assigned = _assign_splits({path: split for path, (_, split) in values.items()}, groups)
    for (path, (capture, _)), split in zip(values.items(), assigned, strict=True):
        boxes = np.reshape([box for _, box in objects[path]], (-1, 7))
        if box_origin == "bottom":
            boxes[:, 2] += boxes[:, 5] / 2
        indices = [classes.index(name) for name, _ in objects[path]]
        token = Path(os.path.relpath(path, root)).as_posix()
        splits[split].append(PhotoJob(token, path, capture, boxes, indices, body))
    if box_origin is None:
        _check_origin(((job.boxes, job.capture.camera_height_m) for jobs in splits.values() for job in jobs), labels)
    unlisted = [
        f"{path} is in no row of {labels.name}. To use it as a frame with no objects, give it a row."
        for path in images
        if path not in groups
    ]
    print("Classes: " + ", ".join(f"{name} ({counts[name]})" for name in classes))
    rendered = (root / RENDERED_MARK).exists()
    convert_splits(target, "custom", classes, splits, rendered=rendered, skipped=unlisted, **mask_metainfo(body))
