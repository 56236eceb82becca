"""From a user's photo, as a camera or an editor saved it, to a level panorama."""

import os
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import ExifTags, Image

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import camera_for
from panoomni.geometry.placement import Placement
from panoomni.io.fisheye import refuse_raw_file, refuse_two_circles
from panoomni.io.images import check_shape, check_size, opened, to_rgb
from panoomni.io.photo_sphere import SphereTags
from panoomni.models.structures import Panorama
from panoomni.profiling import stage

Picture = str | os.PathLike[str] | Image.Image | NDArray[Any]
MAX_CIRCLE_PX = 4096  # the narrowest views have about this many pixels to the turn
_LARGE_PIXELS = 12288 * 6144


@dataclass(frozen=True)
class Capture:
    """What the user says of how a picture was taken. It outranks the picture's own metadata.

    Attributes:
        lat_range_deg: The latitudes of the bottom and top edges.
        hfov_deg: The longitudes that it spans, about its centre. Alone, it implies square pixels and a centred horizon.
        pitch_deg: How far its centre looks up.
        roll_deg: How far its right side is down.
        camera_height_m: Above the ground.
        mask: A picture of the same shape, at any resolution, that is black on the robot or tripod.
    """

    lat_range_deg: Sequence[float] | None = None
    hfov_deg: float | None = None
    pitch_deg: float | None = None
    roll_deg: float | None = None
    camera_height_m: float | None = None
    mask: Picture | None = None

    def __post_init__(self) -> None:
        if self.lat_range_deg is not None and len(self.lat_range_deg) != 2:
            raise PanoOmniError(f"lat_range_deg is {self.lat_range_deg}. Give the bottom edge and the top edge.")
        tilt = {"pitch_deg": self.pitch_deg or 0, "roll_deg": self.roll_deg or 0}
        low, high = self.lat_range_deg or (-90, 90)
        Placement(low, high, 360 if self.hfov_deg is None else self.hfov_deg, **tilt).camera(self.camera_height_m)


@dataclass(frozen=True)
class Photo:
    """A level `panorama`, with the `placement` and the (height, width) `size_px` of the picture that it came from."""

    panorama: Panorama
    placement: Placement
    size_px: tuple[int, int]

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """The panorama (H, W, 3)."""
        return self.panorama.image.permute(1, 2, 0).numpy()


def _from_array(array: NDArray[Any]) -> Image.Image:
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if not (array.ndim == 2 or (array.ndim == 3 and array.shape[2] in (3, 4))) or not array.size:
        raise PanoOmniError(f"The array has the shape {array.shape}. Give (H, W), or (H, W, 3) RGB or RGBA.")
    check_size(array.shape[:2], "The array")
    if array.dtype.kind in "fb" and array.min() >= 0 and array.max() <= 1:
        array = (255 * array.astype(np.float32)).round().astype(np.uint8)
    elif array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8:
        raise PanoOmniError(
            f"The array holds {array.dtype} from {array.min()} to {array.max()}. Give uint8, uint16, or floats from 0 "
            "to 1."
        )
    return Image.fromarray(array)


def _placement(tags: SphereTags, size_px: tuple[int, int], capture: Capture) -> Placement:
    lat_range_deg, hfov_deg = capture.lat_range_deg, capture.hfov_deg
    if lat_range_deg is None and hfov_deg is not None:
        half_deg = hfov_deg * size_px[0] / size_px[1] / 2
        lat_range_deg = (-half_deg, half_deg)
    extent = None if lat_range_deg is not None else tags.extent(*size_px)
    if extent is None:
        camera = camera_for(tags.name, size_px, lat_range_deg, None)
        extent = {"lat_min_deg": camera.lat_min_deg, "lat_max_deg": camera.lat_max_deg, "hfov_deg": hfov_deg or 360.0}
    pitch_deg = tags.tilt_deg("Pitch") if capture.pitch_deg is None else capture.pitch_deg
    roll_deg = tags.tilt_deg("Roll") if capture.roll_deg is None else capture.roll_deg
    try:
        return Placement(**extent, pitch_deg=pitch_deg, roll_deg=roll_deg)
    except PanoOmniError as error:
        raise PanoOmniError(f"{tags.name}: {error}") from error


def read_mask(mask: Picture) -> NDArray[np.bool_]:
    """Where (H, W) a mask lets the picture through: wherever it is nearer to its brightest value than to black."""
    if isinstance(mask, np.ndarray) and mask.dtype == np.bool_ and mask.ndim == 2:
        kept = mask
    elif isinstance(mask, Image.Image | np.ndarray):
        grey = to_rgb(_from_array(mask) if isinstance(mask, np.ndarray) else mask).max(-1)
        kept = grey > grey.max() // 2
    else:
        with opened(mask) as image:
            return read_mask(image)
    if not kept.any():
        raise PanoOmniError("The mask hides everything. Make it white, and black on what is to be hidden.")
    return kept


def _read(image: Image.Image, name: str, capture: Capture, placement: Placement | None) -> Photo:
    on_its_side = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
    if image.format == "TIFF":  # a newer Pillow has already turned its size
        on_its_side = on_its_side and image.width == image.getexif().get(ExifTags.Base.ImageWidth)
    height, width = image.size if on_its_side else image.size[::-1]
    tags, stated = SphereTags(image, name), placement is not None or capture.lat_range_deg is not None
    try:
        placement = placement or _placement(tags, (height, width), capture)
    except PanoOmniError:
        if height * width <= _LARGE_PIXELS:  # that is the likelier cause, but not worth a long wait
            refuse_two_circles(to_rgb(image, min(256 / width, 1)), name)
        raise
    if height * width > _LARGE_PIXELS:
        warnings.warn(f"{name} is {width} x {height}. A copy {MAX_CIRCLE_PX} wide would be read sooner.", stacklevel=4)
    rgb = to_rgb(image, min(MAX_CIRCLE_PX * placement.hfov_deg / 360 / width, 1))
    if not stated:
        refuse_two_circles(rgb, name)
    if capture.mask is not None:
        kept = read_mask(capture.mask)
        check_shape(kept.shape, (height, width), "The mask", name)
        rgb = (
            rgb
            * np.asarray(Image.fromarray(kept).resize((rgb.shape[1], rgb.shape[0]), Image.Resampling.NEAREST))[
                ..., None
            ]
        )
    levelled = placement.level(torch.from_numpy(rgb).permute(2, 0, 1))
    return Photo(Panorama(levelled, placement.camera(capture.camera_height_m)), placement, (height, width))


@stage("reading")
def read_photo(
    picture: Picture, capture: Capture | None = None, *, name: str = "The picture", placement: Placement | None = None
) -> Photo:
    """A file, a PIL image or an RGB array as a level panorama, at most `MAX_CIRCLE_PX` wide.

    `name` stands in messages for a picture that is no file. A `placement` is used in place of any other.
    """
    capture = capture or Capture()
    if isinstance(picture, np.ndarray):
        return _read(_from_array(picture), name, capture, placement)
    if isinstance(picture, Image.Image):
        check_size(picture.size, name)
        picture.load()  # which turns a TIFF upright, and keeps the caller's JPEG from being decoded smaller
        return _read(picture, name, capture, placement)
    if not isinstance(picture, str | os.PathLike):
        raise PanoOmniError(f"A {type(picture).__name__} is no picture. Give a path, a PIL image or a numpy array.")
    refuse_raw_file(Path(picture))
    with opened(picture) as image:
        return _read(image, os.fspath(picture), capture, placement)
