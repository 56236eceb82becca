"""What a user says of how an image was taken and stored."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from PIL import Image

from panoomni.errors import PanoOmniError
from panoomni.geometry.placement import Placement
from panoomni.io.projections import LEFT_EYES, PROJECTIONS

ImageLike = str | os.PathLike[str] | Image.Image | NDArray[Any]
_CAMERA_HEIGHTS_M = (0.05, 20.0)
_RADIANS_SPAN = 3.15


@dataclass(frozen=True)
class Capture:
    """What the user says of an image. It outranks the image's own metadata, and what its pixels suggest.

    Attributes:
        lat_range_deg: The latitudes of the bottom and top edges.
        hfov_deg: The longitudes that it spans, about its centre. Alone, it implies square pixels and a centred horizon.
        pitch_deg: How far its centre looks up.
        roll_deg: How far its right side is down.
        camera_height_m: Above the ground.
        mask: An image of the same shape, at any resolution, that is black on the robot or tripod.
        projection: `equirectangular`, `cylindrical`, `cubemap`, or `eac` for an equi-angular cube map.
        stereo: `mono`, `top-bottom` or `left-right`.
        mask_below_deg: The image's own latitude below which it is masked too.
    """

    lat_range_deg: Sequence[float] | None = None
    hfov_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None
    camera_height_m: float | None = None
    mask: ImageLike | None = None
    projection: str | None = None
    stereo: str | None = None
    mask_below_deg: float | None = None

    def __post_init__(self) -> None:
        if self.lat_range_deg is not None and len(self.lat_range_deg) != 2:
            raise PanoOmniError(f"lat_range_deg is {self.lat_range_deg}. Give the bottom edge and the top edge.")
        tilt = {"pitch_deg": self.pitch_deg or 0, "roll_deg": self.roll_deg or 0}
        low, high = (-90, 90) if self.lat_range_deg is None else self.lat_range_deg
        Placement(low, high, 360 if self.hfov_deg is None else self.hfov_deg, **tilt).camera(self.camera_height_m)
        if high - low <= _RADIANS_SPAN:
            raise PanoOmniError(f"Latitude limits {low:g}, {high:g} look like radians. Give degrees.")
        self._check_height()
        for name, choices in (("projection", PROJECTIONS), ("stereo", LEFT_EYES)):
            if getattr(self, name) not in (None, *choices):
                raise PanoOmniError(f"{name} is '{getattr(self, name)}'. Choose from {', '.join(choices)}.")
        if self.projection in ("cubemap", "eac") and self.gives_extent:
            raise PanoOmniError("A cube map is a whole sphere. Leave out --lat-range and --hfov.")
        if self.projection == "cylindrical" and self.lat_range_deg is not None and max(-low, high) >= 90:
            raise PanoOmniError("A cylindrical panorama cannot reach a pole. Give its own latitudes, or none.")

    @property
    def gives_extent(self) -> bool:
        """Whether it says how much of the sphere the image covers."""
        return self.lat_range_deg is not None or self.hfov_deg is not None

    def _check_height(self) -> None:
        height, (least_m, most_m) = self.camera_height_m, _CAMERA_HEIGHTS_M
        if height is None or least_m <= height <= most_m:
            return
        unit, per_m = ("centimetres", 100) if height < 500 else ("millimetres", 1000)
        guess = f" If that is {unit}, give {height / per_m:g}." if least_m <= height / per_m <= most_m else ""
        raise PanoOmniError(f"Camera height {height:g} is not from {least_m:g} to {most_m:g} metres.{guess}")
