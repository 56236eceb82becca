"""Reading a LiDAR's scans."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from panoomni.errors import PanoOmniError

POINT_SUFFIXES = (".bin", ".pcd", ".ply", ".npy")
_MAX_BYTES = 500_000_000
_WIDTHS = range(3, 13)  # numbers to a point: KITTI has 4, nuScenes 5 and an Ouster's dump 9
_SAMPLED = 20_000
_FARTHEST_M = 1e7


def _share_by_column(values: NDArray[np.float32], width: int) -> float:
    """The share of the variation in magnitude that lies between the columns. A wrong width mixes them, and has less."""
    table = np.log1p(np.abs(np.nan_to_num(values[: _SAMPLED * width]).astype(float))).reshape(-1, width)
    within = table.var(0, ddof=1).mean() if len(table) > 1 else table.var()
    return float(1 - within / max(table.var(ddof=1), 1e-12))


def _read_bin(path: Path) -> NDArray[Any]:
    """Raw float32 rows. Nothing states their width, so it is the least that explains the values as well as any."""
    values = np.fromfile(path, "<f4")
    widths = [width for width in _WIDTHS if path.stat().st_size % (4 * width) == 0]
    if not widths:
        raise ValueError("its size is no whole number of float32 points")
    if not len(values):
        return values.reshape(0, 3)
    shares = {width: _share_by_column(values, width) for width in widths}
    best = max(shares.values())
    if best < 0.01:  # x, y and z alone may be alike, but an intensity is never like them
        return values.reshape(-1, widths[0])
    return values.reshape(-1, next(width for width in widths if shares[width] >= 0.9 * best))


def _read_pcd(path: Path) -> NDArray[Any]:
    from pypcd4 import PointCloud

    cloud = PointCloud.from_path(path)
    if cloud.pc_data.size != cloud.metadata.points:
        raise ValueError(f"it ends after {cloud.pc_data.size} of its {cloud.metadata.points} points")
    return np.asarray(cloud.pc_data)


def _read_ply(path: Path) -> NDArray[Any]:
    from trimesh.exchange.ply import load_ply

    with path.open("rb") as file:
        stored = load_ply(file, skip_materials=True, fix_texture=False)
    points = np.asarray(stored.get("vertices", np.zeros((0, 3))))
    if len(points) != (count := stored["metadata"]["_ply_raw"]["vertex"]["length"]):
        raise ValueError(f"it ends after {len(points)} of its {count} points")
    return points


def read_points(path: Path) -> NDArray[np.float64]:
    """The x, y and z (N, 3) of a scan's points, in the file's own frame and unit. Those with no return are left out."""
    readers = {".bin": _read_bin, ".pcd": _read_pcd, ".ply": _read_ply, ".npy": np.load}
    if (suffix := path.suffix.lower()) not in readers:
        raise PanoOmniError(f"{path} is not a point cloud that can be read. Save it as {', '.join(POINT_SUFFIXES)}.")
    if not path.is_file():
        raise PanoOmniError(f"{path} does not exist. Check the path.")
    if path.stat().st_size > _MAX_BYTES:
        raise PanoOmniError(f"{path} is larger than {_MAX_BYTES // 10**6} MB. Give one scan, or thin it.")
    try:
        stored = readers[suffix](path)  # type: ignore[operator]
        if stored.dtype.names:
            stored = np.stack([stored[axis].ravel() for axis in "xyz"], 1)
        if stored.ndim < 2 or not 3 <= stored.shape[-1] <= 32:
            raise ValueError(f"it has the shape {stored.shape}, and not a row for each point")
        points: NDArray[np.float64] = stored[..., :3].reshape(-1, 3).astype(np.float64)
        points = points[np.isfinite(points).all(1)]
        if len(points) and np.abs(points).max() > _FARTHEST_M:
            raise ValueError("its numbers are not positions")
    except Exception as error:  # each library raises its own
        remedy = "A .bin holds float32 rows that start with x, y and z." if suffix == ".bin" else "Export it again."
        raise PanoOmniError(f"{path} cannot be read as a point cloud ({error}). {remedy}") from error
    return points
