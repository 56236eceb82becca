"""Reading a record's photo or video frame again, as it was read when the record was made."""

from pathlib import Path

from panoomni.geometry.placement import Placement
from panoomni.io.capture import Capture
from panoomni.io.photos import MAX_CIRCLE_PX, Photo, develop, read_photo
from panoomni.io.recognition import Reading
from panoomni.io.results import Objects
from panoomni.io.video import Frame


def _as_read(objects: Objects) -> tuple[Capture, Reading]:
    placement = objects.placement or Placement(objects.camera.lat_min_deg, objects.camera.lat_max_deg)
    return Capture(pitch_deg=placement.pitch_deg, roll_deg=placement.roll_deg), Reading(objects.layout, placement)


def photo_of_frame(frame: Frame, objects: Objects, max_circle_px: int = MAX_CIRCLE_PX) -> Photo:
    """The level panorama in which `objects` were found, from its decoded frame. No mask is applied."""
    return develop(frame.load, *_as_read(objects), max_circle_px)


def photo_of(source: Path, objects: Objects, max_circle_px: int = MAX_CIRCLE_PX) -> Photo:
    """The level panorama of the photo `source`, in which `objects` were found."""
    capture, reading = _as_read(objects)
    return read_photo(source, capture, reading=reading, max_circle_px=max_circle_px)
