"""When a photo was taken, by its file name or its EXIF."""

import re
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import ExifTags

from panoomni.errors import PanoOmniError
from panoomni.io.images import opened
from panoomni.io.trajectory import ticks_per_s

# Seconds with a fraction, or a date since 1970 in one of four units. A bare 0001 or 20240131120000 is neither.
_STAMP = re.compile(r"\d+\.\d+|(?:\D*[_-])?(1\d{9}(?:\.\d+|(?:\d{3}){0,3}))")


class PhotoTime(NamedTuple):
    """A time that was rounded down to `step_s`. Without a zone it is good only beside other photos' times."""

    time_s: float
    step_s: float = 0.0
    has_zone: bool = True


def photo_time(path: Path) -> PhotoTime:
    """The time in a name such as `1700000000.25.jpg`, or else EXIF's, in seconds since 1970."""
    if match := _STAMP.fullmatch(path.stem):
        stamp = float(text := match[1] or match[0])
        return PhotoTime(stamp / ticks_per_s(np.array([stamp])), float(text.isdigit() and len(text) == 10))
    with opened(path) as image:
        tags = image.getexif().get_ifd(ExifTags.IFD.Exif)
    names = ("DateTimeOriginal", "SubsecTimeOriginal", "OffsetTimeOriginal")
    date, fraction, zone = (str(tags.get(ExifTags.Base[name], "")).strip("\0 :") for name in names)
    try:
        taken = datetime.strptime(date + (zone or "Z"), "%Y:%m:%d %H:%M:%S%z")
        time_s = taken.timestamp() + float(f"0.{fraction}")
    except ValueError as error:
        raise PanoOmniError(
            f"{path} has no time in its name or its EXIF, and the poses are matched by time. Name each photo by its "
            "time, as in 1700000000.25.jpg, or give a table with a column image."
        ) from error
    return PhotoTime(time_s, float(not fraction), bool(zone))
