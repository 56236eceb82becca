"""Reading pictures. Training and `panoomni detect` both read them here."""

import warnings
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageOps

from panoomni.errors import PanoOmniError

MAX_PIXELS = 16384 * 8192
IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".bmp")


def read_rgb(path: str | Path) -> NDArray[np.uint8]:
    """The picture at `path` as (H, W, 3) RGB, upright by its EXIF orientation."""
    too_large = PanoOmniError(f"{path} has more pixels than 16384 x 8192. Scale it down first.")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path) as image:
                if image.width * image.height > MAX_PIXELS:
                    raise too_large
                ImageOps.exif_transpose(image, in_place=True)
                if image.mode.startswith("I"):  # Pillow clips 16-bit grey to white
                    return np.repeat((np.asarray(image) >> 8).astype(np.uint8)[..., None], 3, -1)
                return np.array(image.convert("RGB"))
    except Image.DecompressionBombError as error:
        raise too_large from error
    except FileNotFoundError as error:
        raise PanoOmniError(f"{path} does not exist. Check the path.") from error
    except (OSError, SyntaxError, ValueError) as error:
        raise PanoOmniError(f"{path} cannot be read as an image ({error}). Replace it with a whole copy.") from error
