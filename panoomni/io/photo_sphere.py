"""Google's photo-sphere XMP (the GPano tags), which cameras and stitchers write."""

import math
from collections.abc import Iterator
from typing import Any
from xml.etree.ElementTree import ParseError

from PIL import Image

from panoomni.errors import PanoOmniError

_CROP = ("CroppedAreaImageWidthPixels", "CroppedAreaImageHeightPixels", "FullPanoWidthPixels")
_SLACK = 0.01  # of the circle or the aspect: writers round their pixels
_OVERRULE = "Give --lat-range, and --hfov if it does not go all the way round, to overrule them."


def _leaves(node: Any, name: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(node, dict):
        for key, child in node.items():
            yield from _leaves(child, key)
    elif isinstance(node, list):
        for child in node:
            yield from _leaves(child, name)
    elif node and node.strip():
        yield name, node.strip()


class SphereTags:
    """The tags of the picture `name`, whether they were written as attributes or as elements."""

    def __init__(self, image: Image.Image, name: str) -> None:
        self.name, self.tags, self.damage = name, dict[str, str](), ""
        try:
            self.tags = dict(_leaves(image.getxmp())) if hasattr(image, "getxmp") else {}
        except (ParseError, ValueError, RecursionError) as error:
            if "GPano" in str([image.info, getattr(image, "applist", None)]):  # older Pillow has no info["xmp"]
                self.damage = str(error)

    def _number(self, tag: str, default: float) -> float:
        try:
            value = float(self.tags[tag].replace(",", ".")) if tag in self.tags else default
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise PanoOmniError(f"{self.name} has the tag GPano:{tag}='{self.tags[tag]}'. Correct or remove it.")
        return value

    def tilt_deg(self, axis: str) -> float:
        """The `Pitch` or the `Roll`, with the signs of `Placement`."""
        return self._number(f"Pose{axis}Degrees", 0.0)

    def extent(self, height: int, width: int) -> dict[str, float] | None:
        """The fields of `Placement` that the crop gives, for the picture at this size. None if there is no crop."""
        if self.damage:
            raise PanoOmniError(f"The photo-sphere tags of {self.name} are damaged ({self.damage}). {_OVERRULE}")
        if (projection := self.tags.get("ProjectionType", "equirectangular")).lower() != "equirectangular":
            raise PanoOmniError(f"{self.name} is tagged as {projection}. Export it as equirectangular.")
        if not all(tag in self.tags for tag in _CROP):
            return None
        across, down, circle = (self._number(tag, 0) for tag in _CROP)
        sphere = self._number("FullPanoHeightPixels", circle / 2)
        left = self._number("CroppedAreaLeftPixels", (circle - across) / 2)
        top = self._number("CroppedAreaTopPixels", (sphere - down) / 2)
        if min(across, down, circle, sphere) <= 0 or across > (1 + _SLACK) * circle:
            raise PanoOmniError(f"The photo-sphere tags of {self.name} give a crop that no sphere has. {_OVERRULE}")
        # A resized picture keeps its old tags, which still hold as shares. After a crop they do not.
        if abs(width / height / (across / down) - 1) > _SLACK:
            raise PanoOmniError(
                f"{self.name} is {width} x {height}, but its photo-sphere tags describe {across:g} x {down:g}, so it "
                f"was cropped or stretched since. {_OVERRULE}"
            )
        low_deg, high_deg = 90 - 180 * (top + down) / sphere, 90 - 180 * top / sphere
        if max(-low_deg, high_deg) > 90 + 180 * _SLACK or abs(circle / sphere / 2 - 1) > 2 * _SLACK:
            raise PanoOmniError(f"The photo-sphere tags of {self.name} do not fit on a 2:1 sphere. {_OVERRULE}")
        extent = {"lat_min_deg": max(low_deg, -90.0), "lat_max_deg": min(high_deg, 90.0)}
        whole = across >= circle - 1
        centre_deg = 180 - 360 * (left + (circle if whole else across) / 2) / circle
        return extent | {"hfov_deg": 360.0 if whole else 360 * across / circle, "centre_deg": centre_deg}
