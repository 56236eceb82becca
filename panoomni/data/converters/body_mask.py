"""The mask of the vehicle or robot that carries the camera, which `--mask` names."""

import hashlib
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from panoomni.io.images import check_shape
from panoomni.io.photos import read_mask


@dataclass(frozen=True)
class BodyMask:
    """A mask's file, with a hash of its pixels, so that a job is done again when they change."""

    path: Path
    digest: str

    @classmethod
    def of(cls, path: Path) -> "BodyMask":
        """Read the mask, as `panoomni detect` does, so that a bad one stops the conversion before it starts."""
        kept = read_mask(path)
        return cls(path, hashlib.sha256(repr(kept.shape).encode() + kept.tobytes()).hexdigest()[:16])

    def kept(self, size_px: tuple[int, int], image: object) -> NDArray[np.bool_]:
        """Where it lets through `image`, of the (height, width) `size_px`. It must have the same proportions."""
        shape, kept = _scaled(self, size_px)
        check_shape(shape, size_px, f"The mask {self.path}", str(image))
        return kept

    def file_name(self, size_px: tuple[int, int]) -> str:
        """The path in the output folder of the one copy that all images of this size share."""
        return f"levelled/masks/body_{self.digest}_{size_px[1]}x{size_px[0]}.png"


def mask_metainfo(mask: BodyMask | None) -> dict[str, Any]:
    """What an info file records of it, so that splits with different masks are never kept together."""
    return {"body_mask": mask.digest} if mask else {}


@lru_cache(1)
def _scaled(mask: BodyMask, size_px: tuple[int, int]) -> tuple[tuple[int, ...], NDArray[np.bool_]]:
    kept = read_mask(mask.path)
    return kept.shape, np.array(Image.fromarray(kept).resize(size_px[::-1], Image.Resampling.NEAREST))
