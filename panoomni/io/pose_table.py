"""The columns of a table of poses, and what each row must hold."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.inputs import is_video
from panoomni.io.rows import FRAME_ALIASES, FRAME_COLUMNS, FRAME_HINTS, Row, Table, heading_words

_KEYS, _PLACE = ("image", "video", "frame"), ("x_m", "y_m", "z_m", "heading_deg")
_GLOBE = re.compile(r"\b(lat|latitude|lon|lng|long|longitude)\b")
_COMPASS = re.compile(r"compass|bearing|azimuth|course|magnetic|\bcw\b|(?<!counter )(?<!anti )\bclockwise|from north")
_TILTS = Table(
    columns=(*_KEYS, *FRAME_COLUMNS),
    keys=(),
    needs="",
    aliases={**FRAME_ALIASES, "video": r"video(file)?(name|path)?", "frame": r"frame(index|idx|number|num|no)"},
    hints={
        **FRAME_HINTS,
        "image": r"^(image|img|photo|picture|pano|panorama|video|clip|movie|recording|sequence|source|file|name|path)s?"
        r" ?(file)? ?(name|path|id)?$",
        "frame": r"^frames? ?(id|nr|count)?$",
        "camera_height_m": FRAME_HINTS["camera_height_m"] + "|^height",
    },
)


class _PoseTable(Table):
    """A table with no positions may have any columns about place, such as a drone's log has. They are not used."""

    def _is_header(self, cells: Sequence[str]) -> bool:
        has_key = any(self._column(cell) in (*_KEYS, "time_s") for cell in cells)
        return super()._is_header(cells) or (has_key and any(_GLOBE.search(heading_words(cell)) for cell in cells))

    def _may_mean(self, heading: str, name: str) -> bool:
        return name != "time_s" and super()._may_mean(heading, name)

    def _columns(self, headings: Sequence[str], place: str, unused: dict[str, None]) -> list[str | None]:
        present = set(map(self._column, headings))
        if not present.intersection(_PLACE[:2]) and present.intersection(FRAME_COLUMNS):
            if present.intersection(("image", "frame")) or "time_s" not in present:
                return _TILTS._columns(headings, place, unused)
            return super()._columns(headings, place, unused)
        for heading in headings:
            if "x_m" not in present and _GLOBE.search(heading_words(heading)):
                raise PanoOmniError(
                    f"{place}: '{heading}' is in degrees on the globe. Project latitude and longitude to metres, such "
                    "as UTM's, in the columns x_m (east) and y_m (north)."
                )
            if "heading_deg" not in present and _COMPASS.search(heading_words(heading)):
                raise PanoOmniError(
                    f"{place}: '{heading}' seems to be a compass's, clockwise from north. With x east and y north, "
                    "give 90 minus it, in a column heading_deg."
                )
        return super()._columns(headings, place, unused)


_TABLE = _PoseTable(
    columns=(*_TILTS.columns, "time_s", *_PLACE),
    keys=tuple({key, value} for key in (*_KEYS, "time_s") for value in (*FRAME_COLUMNS, *_PLACE)),
    needs=f"a column image, video, frame or time_s, and some of {', '.join((*_PLACE, *FRAME_COLUMNS))}",
    aliases={
        **_TILTS.aliases,
        "time_s": r"(t|time|timestamp)(s|secs?|seconds)|timestamp",
        **{f"{axis}_m": rf"(pos|position|t){axis}m?" for axis in "xyz"},
    },
    hints={
        **_TILTS.hints,
        "heading_deg": r"heading|yaw|theta",
        "x_m": r"^east",
        "y_m": r"^north",
        "z_m": r"^(alt|elev)",
    },
)


class PoseRow(NamedTuple):
    """One row's numbers by column. `name` is its image or video in lower case, or is empty."""

    place: str
    name: str
    frame: int | None
    time: float | None
    values: dict[str, float]


def _frame(row: Row) -> int | None:
    if re.fullmatch(r"[1-9]\d{0,2}([., ]\d{3})+", text := row.cells.get("frame", "")):
        raise row.error(f"frame is '{text}', which may be thousands. Write it in digits alone.")
    frame = row.number("frame") if text else None
    if frame is not None and (frame < 0 or frame % 1):
        raise row.error(f"frame is {frame:g}. Count frames from 0.")
    return None if frame is None else int(frame)


def read_pose_rows(path: Path, scale: float) -> Iterator[PoseRow]:
    """The rows of a CSV or JSON table, with positions times `scale`. A row has all of x, y, z and heading, or none."""
    rows = _TABLE.read(path)
    has_z = any("z_m" in row.cells for row in rows)
    for row in rows:
        frame, name = _frame(row), row.cells.get("image", row.cells.get("video", "")).replace("\\", "/").casefold()
        names_photo = "image" in row.cells and not is_video(Path(name))
        time = row.number("time_s") if "time_s" in row.cells and frame is None and not names_photo else None
        if not name and frame is None and time is None:
            raise row.error("it names neither an image nor a frame.")
        values = {column: row.number(column) for column in FRAME_COLUMNS if column in row.cells}
        try:
            replace(Capture(), **values)  # type: ignore[arg-type]
        except PanoOmniError as error:
            raise row.error(str(error)) from error
        if any(column in row.cells for column in _PLACE):
            if "heading_deg" not in row.cells:
                raise row.error(
                    "it has a position and no heading_deg. Add the direction of the image's centre, in degrees "
                    "counter-clockwise from the world's x."
                )
            if not {"x_m", "y_m"} <= set(row.cells):
                raise row.error("a heading needs both x_m and y_m, the position on the ground. z_m is the height.")
            values |= {column: scale * row.number(column) for column in _PLACE[: 2 + has_z]}
            values = {"z_m": 0.0, **values, "heading_deg": row.number("heading_deg")}
        yield PoseRow(row.place, name and str(PurePosixPath(name)), frame, time, values)
