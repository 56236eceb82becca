"""What passes into and out of every detector. Boxes and regions are those of `panoomni.geometry`."""

import hashlib
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import TypeVar

import torch
from torch import Tensor

from panoomni.geometry.camera import ERPCamera

RowsT = TypeVar("RowsT", bound="Rows")
_LUMA = (0.299, 0.587, 0.114)
UNLABELLED = 255  # in a semantic map


@dataclass(frozen=True)
class Rows:
    """Tensors that each hold one row per object. An optional one may be None."""

    def __len__(self) -> int:
        return len(getattr(self, fields(self)[0].name))

    def __getitem__(self: RowsT, index: Tensor | slice) -> RowsT:
        """Choose some of the objects.

        Args:
            index: (K,) indices, an (N,) boolean mask, or a slice.

        Returns:
            The same structure with those rows of every tensor.
        """
        return self._each(lambda rows: rows[index])

    def cpu(self: RowsT) -> RowsT:
        """The same rows on the CPU."""
        return self._each(Tensor.cpu)

    def _each(self: RowsT, change: Callable[[Tensor], Tensor]) -> RowsT:
        held = ((field.name, getattr(self, field.name)) for field in fields(self))
        return replace(self, **{name: change(rows) for name, rows in held if rows is not None})

    @classmethod
    def cat(cls: type[RowsT], parts: Sequence[RowsT]) -> RowsT:
        """The rows of one or more `parts`, in order."""
        held = ((field.name, [getattr(part, field.name) for part in parts]) for field in fields(cls))
        return cls(**{name: torch.cat(rows) for name, rows in held if all(one is not None for one in rows)})


@dataclass(frozen=True)
class Panorama:
    """One image with its camera.

    Attributes:
        image: (3, H, W) uint8 RGB at full resolution. Pure black marks what the camera did not see.
        camera: Its latitude limits and height.
        roll_px: Columns by which augmentation shifted the image to the right, so that a cache can undo it.
    """

    image: Tensor
    camera: ERPCamera
    roll_px: int = 0

    @property
    def roll_rad(self) -> float:
        """The angle by which `roll_px` turned the scene, clockwise."""
        return math.tau * self.roll_px / self.image.shape[2]

    @cached_property
    def pixels(self) -> Tensor:
        """The image (3, H, W) as floats from 0 to 1."""
        return self.image / 255

    def anchor_rad(self, lat_min_deg: float = -90.0) -> float:
        """The longitude of its brighter side, above `lat_min_deg`.

        It turns with the scene, and hardly depends on size or compression. Whatever is laid out from here, rather than
        from the seam, gives the same answer at any roll.
        """
        _, height, width = self.image.shape
        above = (self.camera.lat_max_deg - lat_min_deg) / (self.camera.lat_max_deg - self.camera.lat_min_deg)
        rows = self.image[:, : max(round(above * height), 1) : max(height // 256, 1)]
        bands = rows.movedim(0, -1).sum(0, dtype=torch.int32).T.double()  # as a photo lies in memory
        lon = self.camera.pixel_angles(1, width, bands.device)[0][0].double()
        brightness = bands.new_tensor(_LUMA) @ bands
        brightness = brightness - brightness.mean()
        return math.atan2(float(brightness @ lon.sin()), float(brightness @ lon.cos()))

    def rolled(self, shift_px: int) -> "Panorama":
        """This panorama shifted further to the right, which turns its scene clockwise."""
        return Panorama(self.image.roll(shift_px, -1), self.camera, (self.roll_px + shift_px) % self.image.shape[2])

    @cached_property
    def unrolled(self) -> "Panorama":
        """This panorama as it was before its roll."""
        return self.rolled(-self.roll_px)

    @cached_property
    def digest(self) -> str:
        """A hash of the pixels and the latitude limits."""
        content = hashlib.sha256(self.image.permute(1, 2, 0).contiguous().cpu().numpy().data)
        content.update(repr((tuple(self.image.shape), self.camera.lat_limits_rad)).encode())
        return content.hexdigest()


@dataclass(frozen=True)
class Targets:
    """The ground truth of one panorama.

    Attributes:
        boxes: (N, 7) boxes in the panorama frame, in metres and radians.
        labels: (N,) class indices.
        unlabelled: (M, 4) regions in radians where a prediction is neither right nor wrong.
        range_m: (H, W) the range along each pixel's ray, if the dataset has it. It is 0 for the sky and where unknown.
    """

    boxes: Tensor
    labels: Tensor
    unlabelled: Tensor
    range_m: Tensor | None = None


@dataclass(frozen=True)
class Detections(Rows):
    """The predictions for one panorama, best first.

    Attributes:
        boxes: (N, 7) boxes in the panorama frame, in metres and radians.
        scores: (N,) scores from 0 to 1.
        labels: (N,) class indices.
        range_stds_m: (N,) the standard deviation of each box's horizontal range, if the model gives one.
    """

    boxes: Tensor
    scores: Tensor
    labels: Tensor
    range_stds_m: Tensor | None = None

    @classmethod
    def none(cls) -> "Detections":
        """No objects."""
        return cls(torch.zeros(0, 7), torch.zeros(0), torch.zeros(0, dtype=torch.long))
