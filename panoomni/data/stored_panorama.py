"""The one way from the files that an info file names to the panorama that its boxes belong to."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np
from numpy.typing import NDArray

from panoomni.data.infos import CAMERA_KEY, Record, record_camera
from panoomni.data.levelling import level_panorama
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.io.images import read_rgb
from panoomni.paths import file_digest


@lru_cache(1)
def _mask_bits(path: str, _modified_ns: int | None) -> NDArray[np.uint8]:
    """(H, W, 3), 0 where a mask is black and otherwise 255. All of a rig's frames share one mask."""
    return (read_rgb(path) > 0) * np.uint8(255)


@dataclass(frozen=True)
class StoredPanorama:
    """An image file, and what must be done to it.

    Attributes:
        img_path: The image, of the (height, width) `size_px`, which is checked unless it is None.
        camera: The latitude limits of both the image and the panorama.
        mask_path: An image of the same size, which is black where that one shows nothing of the scene.
        level_from_camera: If the image is tilted, the (3, 3) rotation from its own frame into the panorama frame.
    """

    img_path: str
    size_px: Sequence[int] | None
    camera: ERPCamera
    mask_path: str | None = None
    level_from_camera: Sequence[Sequence[float]] | None = None

    @classmethod
    def of_record(cls, record: Record, folder: Path) -> "StoredPanorama":
        """The panorama of one item of `data_list`, whose info file is in `folder`."""
        image = record["images"][CAMERA_KEY]
        img_path, mask_path = str(folder / image["img_path"]), image.get("mask_path")
        size_px, mask_path = (image["height"], image["width"]), mask_path and str(folder / mask_path)
        return cls(img_path, size_px, record_camera(record), mask_path, image.get("level_from_camera"))

    @property
    def digest(self) -> str:
        """Differs whenever the panorama would. It follows the files' present contents, and not their names."""
        files = [file_digest(Path(path)) for path in (self.img_path, self.mask_path) if path]
        turn = self.level_from_camera and np.asarray(self.level_from_camera, float).tolist()
        return repr((files, self.camera.lat_limits_rad, turn))

    def read(self) -> NDArray[np.uint8]:
        """The level panorama (H, W, 3) RGB, which is pure black where it shows nothing."""
        image = self._checked(read_rgb(self.img_path), self.img_path)
        if self.mask_path:
            mask = Path(self.mask_path)
            bits = _mask_bits(str(mask.absolute()), mask.stat().st_mtime_ns if mask.exists() else None)
            cv2.bitwise_and(image, self._checked(bits, self.mask_path), image)
        return image if self.level_from_camera is None else level_panorama(image, self.camera, self.level_from_camera)

    def _checked(self, image: NDArray[np.uint8], path: str) -> NDArray[np.uint8]:
        if self.size_px and image.shape[:2] != tuple(self.size_px):
            raise PanoOmniError(
                f"{path} is {image.shape[1]} x {image.shape[0]}, but the info file says {self.size_px[1]} x "
                f"{self.size_px[0]}. Convert the dataset again."
            )
        return image
