"""Cameras to render with. This module imports nothing heavy, so that the command line can list them."""

from dataclasses import dataclass

from panoomni.io.rig_presets import LAT_RANGES_DEG


@dataclass(frozen=True)
class Rig:
    """A panoramic camera.

    Attributes:
        lat_range_deg: The latitudes of the image's bottom and top edges.
        size_px: Its height and width.
        heights_m: The least and the greatest height above the ground; each scene takes one between.
        pitch_deg: How far the image's centre looks up.
    """

    lat_range_deg: tuple[float, float]
    size_px: tuple[int, int]
    heights_m: tuple[float, float]
    pitch_deg: float = 0.0


# The datasets publish only some of these values. docs/rendering.md says which are assumed.
RIGS = {
    "structured3d": Rig(LAT_RANGES_DEG["structured3d"], (512, 1024), (1.2, 1.7)),
    "spheriverse": Rig(LAT_RANGES_DEG["spheriverse"], (512, 2480), (2.0, 2.0)),
    "panommocc": Rig(LAT_RANGES_DEG["panommocc"], (512, 2480), (0.55, 0.55)),
    "street": Rig(LAT_RANGES_DEG["street"], (512, 4096), (1.4, 2.0)),
    "shapes": Rig(LAT_RANGES_DEG["shapes"], (128, 768), (1.5, 1.5)),
}
