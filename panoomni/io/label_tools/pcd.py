"""Writing coloured points as PCD 0.7, the one format that every labelling tool opens."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def write_pcd(path: Path, points_m: NDArray[np.float32], colours: NDArray[np.uint8], *, as_text: bool = False) -> None:
    """Write points (N, 3) with their RGB (N, 3)."""
    from pypcd4 import Encoding, PointCloud

    packed = colours.astype(np.uint32) @ np.array([2**16, 2**8, 1], np.uint32)
    # By custom a binary file calls the colour's four bytes a float. In text, the tools read a whole number.
    columns = [*points_m.astype(np.float32).T, packed if as_text else packed.view(np.float32)]
    cloud = PointCloud.from_points(columns, ("x", "y", "z", "rgb"), [column.dtype.type for column in columns])
    path.parent.mkdir(parents=True, exist_ok=True)
    if as_text:  # pypcd4 formats a row at a time, which takes several times as long
        rows = "%.4f %.4f %.4f %d\n" * len(packed) % tuple(np.column_stack(columns).ravel().tolist())
        path.write_bytes((cloud.metadata.compose_header(Encoding.ASCII) + rows).encode())
    else:
        cloud.save(path, Encoding.BINARY)
