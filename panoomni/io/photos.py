"""From a user's photo, as a camera or an editor saved it, to a level panorama."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.cube_maps import cube_to_erp
from panoomni.geometry.gravity import estimate_tilt
from panoomni.geometry.placement import Placement
from panoomni.geometry.sampling import cylinder_to_erp
from panoomni.geometry.structures import Panorama
from panoomni.io.capture import Capture, ImageLike
from panoomni.io.images import check_shape, has_shape
from panoomni.io.projections import Layout
from panoomni.io.recognition import Reading, recognise
from panoomni.io.sources import Source, load_source
from panoomni.profiling import stage

MAX_CIRCLE_PX = 4096  # the narrowest views have about this many pixels to the turn


def _erp_size_px(layout: Layout, placement: Placement, file_size_px: Sequence[int]) -> tuple[int, int]:
    """The (height, width) of the equirectangular image in a file, at the file's own resolution."""
    height, width = layout.window_px(file_size_px)
    if layout.faces:
        face_px = round(width * layout.faces[0][2])
        return 2 * face_px, 4 * face_px
    if layout.projection == "cylindrical":
        return max(round(width * (placement.lat_max_deg - placement.lat_min_deg) / placement.hfov_deg), 1), width
    return height, width


def _unwrap(values: Tensor, layout: Layout, placement: Placement, *, blend: bool = True) -> Tensor:
    """The equirectangular image or map (C, H, W) in one that is laid out as its file is."""
    height, width = _erp_size_px(layout, placement, values.shape[1:])
    rows, columns = layout.slices(values.shape[1:])
    values = values[:, rows, columns]
    if layout.faces:
        return cube_to_erp(values, layout.faces, width, equi_angular=layout.projection == "eac", blend=blend)
    if layout.projection == "cylindrical":
        return cylinder_to_erp(values, ERPCamera(placement.lat_min_deg, placement.lat_max_deg), height, blend=blend)
    return values


@dataclass(frozen=True)
class Photo:
    """A level panorama, and how it was made from a file.

    Attributes:
        panorama: Level and full-circle.
        placement: Where the equirectangular image lay on its camera's sphere, and that camera's tilt.
        file_size_px: The file's height and width.
        layout: How the file held that image.
        notes: Sentences for the user on what was done that they did not ask for.
        tilt_is_estimated: Whether the tilt came from the pixels, rather than from flags or tags.
    """

    panorama: Panorama
    placement: Placement
    file_size_px: tuple[int, int]
    layout: Layout = field(default_factory=Layout)
    notes: tuple[str, ...] = ()
    tilt_is_estimated: bool = False

    @property
    def rgb(self) -> NDArray[np.uint8]:
        """The panorama (H, W, 3)."""
        return self.panorama.image.permute(1, 2, 0).numpy()

    @property
    def size_px(self) -> tuple[int, int]:
        """The height and width of the equirectangular image, before it was scaled or levelled."""
        return _erp_size_px(self.layout, self.placement, self.file_size_px)

    @property
    def is_as_stored(self) -> bool:
        """Whether the file's own pixels are the panorama, but for scale and a mask."""
        return self.layout == Layout() and self.placement.is_panorama

    def unwrap_map(self, values: NDArray[Any], name: str) -> Tensor:
        """The mask or range map `name` (H, W) as (1, H', W') over the equirectangular image, before it was levelled.

        It may be laid out as the file is, or as that image is, at any resolution.
        """
        given = torch.from_numpy(values)[None]
        if values.shape != self.size_px and has_shape(values.shape, self.file_size_px):
            return _unwrap(given, self.layout, self.placement, blend=False)
        check_shape(values.shape, self.size_px, name, "the panorama")
        return given


def read_mask(mask: ImageLike) -> NDArray[np.bool_]:
    """Where (H, W) a mask lets the image through: wherever it is nearer to its brightest value than to black."""
    if isinstance(mask, np.ndarray) and mask.dtype == np.bool_ and mask.ndim == 2:
        kept = mask
    else:
        grey = load_source(mask, "The mask", math.inf).rgb.max(-1)
        kept = grey > grey.max() // 2
    if not kept.any():
        raise PanoOmniError("The mask hides everything. Make it white, and black on what is to be hidden.")
    return kept


def kept_pixels(photo: Photo, capture: Capture, size_px: tuple[int, int]) -> Tensor:
    """1 where the masks let the equirectangular image through and 0 elsewhere, as (1, *size_px), before levelling."""
    kept = torch.ones(1, *size_px, dtype=torch.uint8)
    if capture.mask is not None:
        given = Image.fromarray(photo.unwrap_map(read_mask(capture.mask).astype(np.uint8), "The mask")[0].numpy())
        kept[0] = torch.from_numpy(np.array(given.resize(size_px[::-1], Image.Resampling.NEAREST)))
    if capture.mask_below_deg is not None:
        _, lat_rad = ERPCamera(photo.placement.lat_min_deg, photo.placement.lat_max_deg).pixel_angles(size_px[0], 1)
        kept *= lat_rad >= math.radians(capture.mask_below_deg)
    return kept


def _level(photo: Photo, source: Source, capture: Capture) -> Photo:
    """`photo`, whose panorama is still its equirectangular image, levelled by flags, tags or its own vertical lines."""
    tilt_deg = [
        source.tags.tilt_deg(axis) if given is None else given
        for axis, given in (("Pitch", capture.pitch_deg), ("Roll", capture.roll_deg))
    ]
    if tilt_deg == [None, None] and (estimate := estimate_tilt(photo.panorama.image, photo.placement)):
        tilt_deg = [round(angle, 2) for angle in estimate]
        note = "It is tilted by a pitch of {:.1f} and a roll of {:.1f} degrees, and was levelled.".format(*estimate)
        photo = replace(photo, notes=(*photo.notes, f"{note} --pitch 0 keeps it as it is."), tilt_is_estimated=True)
    try:
        placement = replace(photo.placement, pitch_deg=tilt_deg[0] or 0.0, roll_deg=tilt_deg[1] or 0.0)
    except PanoOmniError as error:
        raise PanoOmniError(f"{source.tags.name}: {error}") from error
    panorama = Panorama(placement.level(photo.panorama.image), placement.camera(capture.camera_height_m))
    return replace(photo, panorama=panorama, placement=placement)


@stage("reading")
def develop(
    load: Callable[[float], Source],
    capture: Capture,
    reading: Reading | None = None,
    max_circle_px: int | None = MAX_CIRCLE_PX,
) -> Photo:
    """The level panorama in a photo or a video's frame.

    Args:
        load: Decodes it, no wider than the pixels that it is given.
        capture: What the user says of it.
        reading: How to read it. By default it is recognised.
        max_circle_px: The most pixels round the circle, or None for all that it has.
    """
    circle_px, source = max_circle_px or math.inf, None
    if reading is None:
        source = load(circle_px)
        reading = recognise(source, capture)
    layout, placement = reading.layout, reading.placement
    # A window or a cube's face has fewer pixels than its file, and a part of the circle needs fewer.
    circles = (layout.window[2] - layout.window[0]) * (4 * layout.faces[0][2] if layout.faces else 1)
    width_px = circle_px * placement.hfov_deg / 360 / circles
    if source is None or abs(source.rgb.shape[1] - min(width_px, source.size_px[1])) > 1:
        source = load(width_px)
    image = _unwrap(torch.from_numpy(source.rgb).permute(2, 0, 1), layout, placement)
    photo = Photo(Panorama(image, placement.camera()), placement, source.size_px, layout, reading.notes)
    if capture.mask is not None or capture.mask_below_deg is not None:
        kept = kept_pixels(photo, capture, (image.shape[1], image.shape[2]))
        photo = replace(photo, panorama=replace(photo.panorama, image=image * kept))
    return _level(photo, source, capture)


def read_photo(
    image: ImageLike,
    capture: Capture | None = None,
    *,
    name: str = "The image",
    reading: Reading | None = None,
    max_circle_px: int | None = MAX_CIRCLE_PX,
) -> Photo:
    """`develop` a file, a PIL image or an RGB array. `name` stands in messages for one that is not a file."""
    return develop(partial(load_source, image, name), capture or Capture(), reading, max_circle_px)
