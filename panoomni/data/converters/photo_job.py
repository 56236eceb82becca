"""The jobs for a user's own photo or frame of video, which is read as `panoomni detect` reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray

from panoomni.data.converters.body_mask import BodyMask
from panoomni.data.converters.jobs import Job, Outcome, Store
from panoomni.data.infos import make_record
from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.frame_reader import FrameReader
from panoomni.io.photos import Photo, kept_pixels, read_photo


def _coverage(photo: Photo, capture: Capture) -> NDArray[np.bool_]:
    """Where (H, W) the level panorama shows something."""
    height, width = photo.panorama.image.shape[1:]
    covered = photo.placement.level(kept_pixels(photo, capture, (height, width)), blend=False)
    return F.interpolate(covered[None], (height, width))[0, 0].bool().numpy()


@dataclass(frozen=True)
class PhotoJob(Job):
    """A file whose pixels are a level, full-circle panorama is used where it lies. Any other is made into one.

    Attributes:
        token: The frame's name.
        path: The image.
        capture: What the user says of it, which outranks its tags.
        boxes: (N, 7) in the panorama frame, by their centre, with class indices `labels`.
        mask: The body of what carries the camera, in the image's own frame.
    """

    token: str
    path: Path
    capture: Capture
    boxes: NDArray[np.float64]
    labels: Sequence[int]
    mask: BodyMask | None = None

    @property
    def sources(self) -> Sequence[Path]:
        return (self.path,)

    @property
    def _masked_capture(self) -> Capture:
        return replace(self.capture, mask=self.mask.path) if self.mask else self.capture

    def read(self, max_circle_px: int | None = None) -> Photo:
        """The level panorama, with at most that many pixels round the circle."""
        return read_photo(self.path, self._masked_capture, max_circle_px=max_circle_px)

    def _level_copy(self, photo: Photo, store: Store) -> tuple[str, str | None]:
        img_path = store.save("levelled", self.token, ".jpg", photo.rgb)
        covered = _coverage(photo, self._masked_capture)
        return img_path, None if covered.all() else store.save("levelled/masks", self.token, ".png", covered)

    def _stored(self, photo: Photo, store: Store) -> tuple[str, str | None]:
        """The paths of the panorama and of its mask."""
        if not photo.is_as_stored:
            return self._level_copy(photo, store)
        return store.refer(self.path), self._shared_mask(photo, store)

    def _shared_mask(self, photo: Photo, store: Store) -> str | None:
        (height, width), below_deg, camera = photo.rgb.shape[:2], self.capture.mask_below_deg, photo.panorama.camera
        if self.mask:
            return store.share(self.mask.file_name((height, width)), self.mask.kept((height, width), self.path))
        if below_deg is None or below_deg <= camera.lat_min_deg:
            return None
        name = f"below_{below_deg:g}_of_{camera.lat_min_deg:g}_{camera.lat_max_deg:g}_{width}x{height}"
        return store.share(f"levelled/masks/{name}.png", _coverage(photo, self.capture))

    def _convert(self, photo: Photo, store: Store, name: object) -> Outcome:
        placement = photo.placement
        if photo.tilt_is_estimated:
            raise PanoOmniError(
                f"{name} looks tilted, by a pitch of {placement.pitch_deg:.1f} and a roll of "
                f"{placement.roll_deg:.1f} degrees, so its boxes may be level or in the camera's frame. Give pitch_deg "
                "and roll_deg in its row: those values if the boxes are level, or 0 and 0 to keep the image as it is."
            )
        (img_path, mask_path), (height, width) = self._stored(photo, store), photo.rgb.shape[:2]
        boxes = torch.from_numpy(self.boxes)
        record = make_record(
            self.token, img_path, (height, width), photo.panorama.camera, boxes, self.labels, mask_path=mask_path
        )
        counts = {f"of the images: {note}": 1 for note in photo.notes}
        by_tags = (placement.pitch_deg, placement.roll_deg) != (self.capture.pitch_deg or 0, self.capture.roll_deg or 0)
        return Outcome(record, counts={**counts, "images were levelled by their tags": int(by_tags)})

    def run(self, store: Store) -> Outcome:
        return self._convert(self.read(), store, self.path)


@dataclass(frozen=True)
class FrameJob(PhotoJob):
    """The frame `frame` of the video at `path`. Jobs that share a `reader` and run in order decode a video once."""

    frame: int = field(kw_only=True)
    reader: FrameReader = field(kw_only=True)

    def read(self, max_circle_px: int | None = None) -> Photo:
        return self.reader.photo(self.path, self.frame, self._masked_capture, max_circle_px)

    def _stored(self, photo: Photo, store: Store) -> tuple[str, str | None]:
        if not photo.is_as_stored:
            return self._level_copy(photo, store)
        return store.save("levelled", self.token, ".jpg", photo.rgb), self._shared_mask(photo, store)

    def run(self, store: Store) -> Outcome:
        outcome = self._convert(photo := self.read(), store, f"Frame {self.frame} of {self.path}")
        origin = {
            "path": store.refer(self.path),
            "frame": self.frame,
            "lat_range_deg": [photo.placement.lat_min_deg, photo.placement.lat_max_deg],
            "level_from_camera": photo.placement.level_from_camera.tolist(),
        }
        return replace(outcome, record={**(outcome.record or {}), "video": origin})
