"""The columns that every table of boxes has, and the rules for one row of them."""

import math
from collections.abc import Sequence

from panoomni.io.rows import Row, note

BOX_COLUMNS = ("x_m", "y_m", "z_m", "length_m", "width_m", "height_m")
OBJECT_COLUMNS = ("id", "class", *BOX_COLUMNS, "yaw_deg", "yaw_rad")
YAW_HINT = r"yaw|^(heading|rotation)\b"
MAX_SIZE_M, MAX_RANGE_M = 60, 1000


def _box(row: Row, in_world: bool) -> list[float] | None:
    """The row's box, or None for a row that only lists an image."""
    yaws = [column for column in ("yaw_deg", "yaw_rad") if column in row.cells]
    if not yaws and not any(column in row.cells for column in ("class", *BOX_COLUMNS)):
        return None
    if "class" not in row.cells and not row.is_set("ignore"):
        raise row.error("class is empty.")
    box = [row.number(column) for column in BOX_COLUMNS]
    if len(yaws) != 1:
        raise row.error("give either yaw_deg or yaw_rad.")
    if min(box[3:]) <= 0:
        raise row.error("length, width and height must be positive.")
    if max(box[3:]) > MAX_SIZE_M or (not in_world and math.hypot(*box[:3]) > MAX_RANGE_M):
        raise row.error(f"the box is over {MAX_SIZE_M} m in size or {MAX_RANGE_M} m away. Give metres.")
    yaw = row.number(yaws[0])
    if yaws[0] == "yaw_rad" and abs(yaw) > 2 * math.tau:
        raise row.error(f"yaw_rad is {yaw:g}, which looks like degrees. If it is, name the column yaw_deg.")
    return [*box, math.remainder(math.radians(yaw) if yaws[0] == "yaw_deg" else yaw, math.tau)]


def class_of(row: Row) -> str:
    """The row's class in lower case. An ignored box needs none."""
    return row.cells.get("class", "").lower()


def distinct_boxes(rows: Sequence[Row], *, in_world: bool = False) -> list[tuple[Row, list[float]]]:
    """The rows that hold a box, each with its centre, sizes and yaw in metres and radians. A repeat counts once."""
    first = dict[tuple[float, ...], tuple[Row, list[float]]]()
    for row in rows:
        if box := _box(row, in_world):
            key = tuple(round(value, 3) for value in (*box[:6], math.cos(box[6]), math.sin(box[6])))
            earlier, _ = first.setdefault(key, (row, box))
            where = earlier.place.rpartition(", ")[2]
            if class_of(earlier) != class_of(row):
                raise row.error(f"it gives the box of {where} another class. Delete one of them.")
            if earlier.is_set("ignore") != row.is_set("ignore"):
                raise row.error(f"it gives the box of {where}, but only one of the two is ignored. Delete one.")
            if earlier is not row:
                note(f"{row.place} repeats {where}, and counts once.")
    return list(first.values())


def box_cells(box: Sequence[float]) -> list[float]:
    """A box in metres and radians as the cells under `BOX_COLUMNS` and `yaw_deg`, to a tenth of a millimetre."""
    return [round(float(value), 4) + 0.0 for value in (*box[:6], math.degrees(box[6]))]
