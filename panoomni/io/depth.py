"""Users' depth maps in, and range maps out."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panoomni.errors import PanoOmniError
from panoomni.io.images import check_size, read_numbers, write_picture

_MEDIAN_M = (0.3, 30.0)  # of any room; a thousand times that is millimetres
_REMEDY = "Give range along the ray in metres or millimetres, as 16-bit PNG, TIFF or .npy."


def _read_array(path: Path) -> NDArray[Any]:
    try:
        values = np.lib.format.open_memmap(path, "r").squeeze()
    except FileNotFoundError as error:
        raise PanoOmniError(f"{path} does not exist. Check the path.") from error
    except (OSError, ValueError) as error:
        raise PanoOmniError(f"{path} cannot be read as an array ({error}). {_REMEDY}") from error
    if values.ndim != 2 or values.dtype.kind not in "fiu":
        raise PanoOmniError(f"{path} holds {values.dtype} of shape {values.shape}, not one map of numbers. {_REMEDY}")
    check_size(values.shape, path)
    return values


def read_depth(path: Path) -> NDArray[np.float32]:
    """The range (H, W) in metres, with 0 in holes, from a map in metres or millimetres.

    The median tells the unit. Holes are 0, negative, NaN, infinite, or the largest number of a whole-number type.
    """
    values = _read_array(path) if path.suffix.lower() == ".npy" else read_numbers(path, _REMEDY)
    if values.dtype.itemsize == 1:
        raise PanoOmniError(f"{path} has 8 bits or fewer, so it is a picture of depth with no unit. {_REMEDY}")
    known = np.isfinite(values) & (values > 0)
    if values.dtype.kind != "f":
        known &= values < min(np.iinfo(values.dtype).max, 2**16 - 1)
    if not known.any():
        raise PanoOmniError(f"{path} holds no depth: it is all holes. {_REMEDY}")
    values = np.where(known, values, 0).astype(np.float32)
    median = float(np.median(values[known]))
    if values.max() <= 1:
        raise PanoOmniError(f"{path} runs from 0 to {values.max():.3g}, so it seems normalised. {_REMEDY}")
    for unit_m in (1.0, 0.001):
        if _MEDIAN_M[0] <= median * unit_m <= _MEDIAN_M[1]:
            return values * np.float32(unit_m)
    raise PanoOmniError(f"The median of {path} is {median:.4g}, which fits a room in neither unit. {_REMEDY}")


def write_depth(path: Path, range_m: NDArray[np.float32]) -> None:
    """Write a range map (H, W) of up to 65 metres as a PNG of 16-bit millimetres."""
    write_picture(path, np.round(1000 * range_m).astype(np.uint16))
