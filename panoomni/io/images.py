"""Reading and writing pictures. Training and `panoomni detect` both read them here."""

import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from panoomni.errors import PanoOmniError
from panoomni.paths import atomic_write

MAX_PIXELS = 16384 * 8192
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")


@contextmanager
def _opened(path: str | Path) -> Iterator[Image.Image]:
    too_large = PanoOmniError(f"{path} has more pixels than 16384 x 8192. Scale it down first.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                yield image
    except Image.DecompressionBombError as error:
        raise too_large from error
    except FileNotFoundError as error:
        raise PanoOmniError(f"{path} does not exist. Check the path.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise PanoOmniError(f"{path} cannot be read as an image ({error}). Replace it with a whole copy.") from error


def read_rgb(path: str | Path) -> NDArray[np.uint8]:
    """The picture at `path` as (H, W, 3) RGB, upright by its EXIF orientation."""
    with _opened(path) as image:
        ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # Pillow clips 16-bit grey to white
            return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, -1)
        return np.array(image.convert("RGB"))


def read_numbers(path: str | Path, remedy: str) -> NDArray[Any]:
    """The numbers (H, W) in a picture of one channel. A palette is not applied."""
    with _opened(path) as image:
        if len(image.getbands()) > 1:
            raise PanoOmniError(f"{path} holds colours, not numbers. {remedy}")
        return np.asarray(image)


def read_map(path: str | Path, size_px: Sequence[int]) -> NDArray[np.int32]:
    """The numbers in a dataset's depth, semantic or instance picture, which must be (height, width)."""
    values = read_numbers(path, "Restore the original.")
    if values.shape != tuple(size_px):
        height, width = values.shape
        raise PanoOmniError(f"{path} is {width} x {height}, not {size_px[1]} x {size_px[0]} like its panorama.")
    return values.astype(np.int32)


def write_picture(path: Path, pixels: NDArray[Any]) -> None:
    """Write (H, W, 3) RGB, or (H, W) booleans or 8 or 16-bit numbers, as JPEG or PNG by the path's suffix."""
    with atomic_write(path) as partial:
        if path.suffix == ".jpg":
            Image.fromarray(pixels).save(partial, "JPEG", quality=95, subsampling=0)
        else:
            Image.fromarray(pixels).save(partial, "PNG", compress_level=3)
