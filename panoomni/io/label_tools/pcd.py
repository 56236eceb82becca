"""Writing coloured points as PCD 0.7, the one format that every labelling tool opens."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray


def write_pcd(path: Path, points_m: NDArray[np.float32], colours: NDArray[np.uint8], *, as_text: bool = False) -> None:
    """Write points (N, 3) with their RGB (N, 3)."""
    rows = np.empty(len(points_m), [("xyz", "<f4", 3), ("rgb", "<u4")])
    rows["xyz"], rows["rgb"] = points_m, colours.astype(np.uint32) @ np.array([2**16, 2**8, 1], np.uint32)
    # By custom a binary file calls the colour's four bytes a float.
    header = ["VERSION 0.7", "FIELDS x y z rgb", "SIZE 4 4 4 4", f"TYPE F F F {'U' if as_text else 'F'}"]
    header += ["COUNT 1 1 1 1", f"WIDTH {len(rows)}", "HEIGHT 1", "VIEWPOINT 0 0 0 1 0 0 0", f"POINTS {len(rows)}"]
    header += [f"DATA {'ascii' if as_text else 'binary'}\n"]
    if as_text:
        pairs = zip(rows["xyz"].tolist(), rows["rgb"].tolist(), strict=True)
        body = "".join(f"{x:.3f} {y:.3f} {z:.3f} {rgb}\n" for (x, y, z), rgb in pairs).encode("ascii")
    else:
        body = rows.tobytes()
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes("\n".join(header).encode("ascii") + body)
