"""The cameras that `--rig` knows. This module imports no torch, so that `--help` can list them."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from panoomni.io.capture import Capture


@dataclass(frozen=True)
class RigPreset:
    """How one kind of camera's images are read.

    Attributes:
        lat_range_deg: The latitudes of their bottom and top edges, or None to leave that to each image's tags.
        projection: Their projection, if it is not equirectangular.
        mask_below_deg: The latitude below which they show only what carries the camera.
    """

    lat_range_deg: tuple[float, float] | None = None
    projection: str | None = None
    mask_below_deg: float | None = None

    def under(self, capture: "Capture") -> "Capture":
        """`capture`, with this preset's values where it says nothing."""
        if not capture.gives_extent and capture.projection not in ("cubemap", "eac") and self.lat_range_deg:
            capture = replace(
                capture, lat_range_deg=self.lat_range_deg, projection=capture.projection or self.projection
            )
        elif self.projection:
            capture = replace(capture, projection=capture.projection or self.projection)
        return capture if capture.mask is not None else replace(capture, mask_below_deg=self.mask_below_deg)


# The renderer makes its images with these too. docs/labels.md says which values are published and which are assumed.
LAT_RANGES_DEG = {
    "structured3d": (-90.0, 90.0),
    "spheriverse": (-46.7, 90.0),
    "panommocc": (-25.0, 45.0),
    "nuscenes": (-22.5, 22.5),
    "street": (-22.5, 22.5),
    "shapes": (-40.0, 20.0),
}
RIG_PRESETS = {
    **{name: RigPreset(limits) for name, limits in LAT_RANGES_DEG.items()},
    "jrdb": RigPreset((-29.3, 23.4), "cylindrical"),
    "tripod": RigPreset(mask_below_deg=-70.0),
    "handheld": RigPreset(mask_below_deg=-55.0),
}
