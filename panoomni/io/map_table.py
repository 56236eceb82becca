"""A map's objects as a table, and the map that a corrected table stands for. docs/labels.md describes both."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment
from scipy.spatial import KDTree

from panoomni.errors import PanoOmniError
from panoomni.io.box_rows import BOX_COLUMNS, OBJECT_COLUMNS, YAW_HINT, box_cells, class_of, distinct_boxes
from panoomni.io.maps import Box, MapObject, ObjectMap
from panoomni.io.rows import Row, Table, note
from panoomni.io.tables import Cell, write_csv

_MOTION = ("speed_m_s", "velocity_x_m_s", "velocity_y_m_s")
_ONLY_WRITTEN = ("position_std_m", "first_frame", "last_frame", "crop")
WORLD_BOXES = Table(
    columns=(*OBJECT_COLUMNS, "score", *_MOTION),
    keys=({"class", "x_m"},),
    needs=f"the columns class, {', '.join(BOX_COLUMNS)} and yaw_deg",
    aliases={"velocity_x_m_s": "vxms", "velocity_y_m_s": "vyms"},
    hints={"yaw_deg": YAW_HINT},
    passed_over=_ONLY_WRITTEN,
)
_LEAST_REACH_M, _ID_REACHES = 0.5, 4
_MOVING_M_S = 0.05
_OFF_THE_PATH_M = 300
_MAX_PAIRS = 100_000_000
_NO_TIE = 1e3


def write_map_table(path: Path, object_map: ObjectMap) -> None:
    """Write a row for each object, whole or not at all. A photo's frame is its place in the tour, from 0."""

    def rows() -> Iterator[list[Cell]]:
        yield ["id", "class", "score", *BOX_COLUMNS, "yaw_deg", _ONLY_WRITTEN[0], *_MOTION, *_ONLY_WRITTEN[1:]]
        for one in object_map.objects:
            ends = (min(one.seen)[0], max(last for _, last in one.seen)) if one.seen else ()
            frames = [stop if (frame := object_map.path[stop].frame) is None else frame for stop in ends]
            velocity = one.velocity_m_s or (0.0, 0.0)
            std_m = None if one.position_std_m is None else round(one.position_std_m, 4)
            # One that pauses at its best view must not be read back as still.
            speed_m_s = max(math.hypot(*velocity), 2 * _MOVING_M_S if one.trail else 0.0)
            motion = [round(value, 4) for value in (speed_m_s, *velocity)]
            about = [std_m, *motion, *(frames or (None, None)), one.crop]
            yield [one.id, one.name, round(one.score, 4), *box_cells(one.box), *about]

    write_csv(path, rows())


def _moves(row: Row) -> bool | None:
    """Whether the row's object moves, or None if it does not say."""
    if "speed_m_s" in row.cells:
        return abs(row.number("speed_m_s")) > _MOVING_M_S
    parts = [row.number(column) for column in _MOTION[1:] if column in row.cells]
    return math.hypot(*parts) > _MOVING_M_S if parts else None


def _has_score(row: Row, one: MapObject) -> bool:
    return "score" in row.cells and one.score < 1 and abs(row.number("score") - one.score) < 1e-4


def _own_ids(rows: Sequence[Row], boxes: NDArray[np.float64], members: Sequence[MapObject]) -> list[int | None]:
    """The index of the object that each row's id names, if the ids are this map's: half of them still match it."""
    by_id = {str(one.id): index for index, one in enumerate(members)}
    named = [by_id.get(row.cells.get("id", "").replace(",", ".").partition(".")[0]) for row in rows]
    unchanged = {
        at
        for row, box, at in zip(rows, boxes, named, strict=True)
        if at is not None and (math.dist(box[:2], members[at].box[:2]) < 0.01 or _has_score(row, members[at]))
    }
    return named if 2 * len(unchanged) >= len({row.cells.get("id") for row in rows} - {None}) else [None] * len(rows)


def _tie(rows: Sequence[Row], boxes: NDArray[np.float64], members: Sequence[MapObject]) -> dict[int, MapObject]:
    """By a row's index, the map's object that it stands for. Place decides, and an id only helps."""
    costs, names = np.full((len(rows), len(members)), _NO_TIE, np.float32), np.array(list(map(class_of, rows)))
    named, moves = np.array(_own_ids(rows, boxes, members)), np.array([bool(_moves(row)) for row in rows])
    sizes_m = np.linalg.norm(boxes[:, 3:6], axis=1)
    for index, one in enumerate(members):
        size_m, gaps_m = math.hypot(*one.box[3:6]), np.linalg.norm(boxes[:, :3] - one.box[:3], axis=1)
        if one.trail and moves.any():  # another table may give it at another time
            gaps_m[moves] = KDTree([point[1:4] for point in one.trail]).query(boxes[moves, :3])[0]
        reaches = gaps_m / np.maximum(np.minimum(sizes_m, size_m) / 2, _LEAST_REACH_M)
        unlike, renamed, own = np.abs(np.log(sizes_m / size_m)), names != one.name.lower(), named == index
        # A cup that is added on a table is not that table.
        by_place = np.where(renamed, (reaches < 0.5) & (unlike < 0.5), reaches < 1) & (bool(one.trail) | ~moves)
        by_id = own & ((reaches < _ID_REACHES) | (moves & bool(one.trail)))
        costs[:, index] = np.where(
            by_place | by_id, np.minimum(reaches, _ID_REACHES) + unlike + renamed - 5 * own, _NO_TIE
        )
    # Leaving a row untied costs little more than a poor tie, so that no good tie is given up to make two poor ones.
    pairs = zip(*linear_sum_assignment(np.minimum(costs, 3)), strict=True)
    return {int(row): members[index] for row, index in pairs if costs[row, index] < 3}


def _check_near_path(path: Path, boxes: NDArray[np.float64], object_map: ObjectMap) -> None:
    gaps_m = KDTree([stop.pose[:3] for stop in object_map.path]).query(boxes[:, :3])[0]
    if (usual_m := np.median(gaps_m)) > _OFF_THE_PATH_M:
        raise PanoOmniError(
            f"{path}: most boxes are over {usual_m:.0f} m from the camera's path. Give them in metres, in the frame "
            "of the poses that the map was made with."
        )


def read_map_table(path: Path, object_map: ObjectMap) -> ObjectMap:
    """`object_map` with the boxes of a table in its world's frame in place of its objects.

    A row at the place of one of its objects keeps what is known of that one: where it was seen, and its trail.
    """
    kept = distinct_boxes(WORLD_BOXES.read(path), in_world=True)
    if not kept:
        raise PanoOmniError(f"{path} holds no box. Add a row for each object; docs/labels.md describes them.")
    if len(kept) * len(object_map.objects) > _MAX_PAIRS:
        raise PanoOmniError(f"{path} and its map have over 10,000 objects. Divide the video, and map each part.")
    rows, boxes = [row for row, _ in kept], np.array([box for _, box in kept])
    _check_near_path(path, boxes, object_map)
    tied, members = _tie(rows, boxes, object_map.objects), []
    first_new = max((one.id for one in object_map.objects), default=0) + 1
    for index, (row, values) in enumerate(kept):
        name, box, one = class_of(row), cast(Box, tuple(values)), tied.get(index)
        if one is None and _moves(row):
            note(
                f"{row.place}: it moves, and the map has no trail for it, so it is left out. "
                "If it is still, set its speed to 0."
            )
        elif one is None:
            members.append(MapObject(first_new + index, name, box))
        elif one.trail and _moves(row) is not False:
            if math.dist(box[:3], one.box[:3]) > 0.01 or abs(math.remainder(box[6] - one.box[6], math.tau)) > 0.01:
                note(f"{row.place}: it moves, so it keeps its trail, and takes only the row's class and size.")
            members.append(replace(one, name=name, box=(*one.box[:3], *box[3:6], one.box[6])))
        else:
            members.append(replace(one, name=name, box=box, trail=(), velocity_m_s=None))
    return replace(object_map, objects=tuple(sorted(members, key=lambda one: one.id)))
