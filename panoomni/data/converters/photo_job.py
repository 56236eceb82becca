"""The job for a user's own image, which is read as `panoomni detect` reads it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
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
from panoomni.io.photos import Photo, read_mask, read_photo


def _coverage(photo: Photo, mask: BodyMask | None) -> NDArray[np.bool_]:
    """Where (H, W) the level panorama shows something."""
    placement, size_px = photo.placement, photo.panorama.image.shape[1:]
    kept = torch.ones(1, *size_px, dtype=torch.uint8)
    if mask:
        unwrapped = photo.unwrap_map(read_mask(mask.path).astype(np.uint8), "The mask")
        kept = F.interpolate(unwrapped[None], size_px, mode="nearest-exact")[0]
    covered = placement.level(kept, blend=False)
    return F.interpolate(covered[None], size_px)[0, 0].bool().numpy()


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

    def run(self, store: Store) -> Outcome:
        capture = replace(self.capture, mask=self.mask.path) if self.mask else self.capture
        photo = read_photo(self.path, capture, max_circle_px=None)
        placement = photo.placement
        if photo.tilt_is_estimated:
            raise PanoOmniError(
                f"{self.path} looks tilted, by a pitch of {placement.pitch_deg:.1f} and a roll of "
                f"{placement.roll_deg:.1f} degrees, so its boxes may be level or in the camera's frame. Give pitch_deg "
                "and roll_deg in its row: those values if the boxes are level, or 0 and 0 to keep the image as it is."
            )
        img_path, mask_path = store.refer(self.path), None
        (height, width), boxes = photo.rgb.shape[:2], torch.from_numpy(self.boxes)
        if not photo.is_as_stored:
            img_path, covered = store.save("levelled", self.token, ".jpg", photo.rgb), _coverage(photo, self.mask)
            mask_path = None if covered.all() else store.save("levelled/masks", self.token, ".png", covered)
        elif self.mask:
            mask_path = store.share(self.mask.file_name((height, width)), self.mask.kept((height, width), self.path))
        record = make_record(
            self.token, img_path, (height, width), photo.panorama.camera, boxes, self.labels, mask_path=mask_path
        )
        counts = {f"of the images: {note}": 1 for note in photo.notes}
        by_tags = (placement.pitch_deg, placement.roll_deg) != (self.capture.pitch_deg or 0, self.capture.roll_deg or 0)
        return Outcome(record, counts={**counts, "images were levelled by their tags": int(by_tags)})
