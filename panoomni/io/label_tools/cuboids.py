"""What the labelling tools have in common: frames, each with a point cloud and cuboids in that cloud's frame."""

import colorsys
import json
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

_GOLDEN = 0.618034  # steps of this keep any number of hues apart


def _vector(values: ArrayLike, what: str) -> NDArray[np.float64]:
    vector = np.array(values, np.float64)
    if vector.shape != (3,) or not np.isfinite(vector).all():
        raise ValueError(f"a box's {what} is {values!r}, and not three numbers")
    return vector


@dataclass(frozen=True)
class Cuboid:
    """A box that may lean.

    Attributes:
        name: Its class.
        centre_m: (3,) in the point cloud's frame.
        size_m: (3,) its length, width and height.
        axes: (3, 3) whose columns point ahead, left and up from it.
        id: What the tool knows the object by from frame to frame, if anything.
    """

    name: str
    centre_m: NDArray[np.float64]
    size_m: NDArray[np.float64]
    axes: NDArray[np.float64]
    id: str | None = None

    @staticmethod
    def from_euler(
        name: str, centre_m: ArrayLike, size_m: ArrayLike, angles_rad: ArrayLike, order: str, id: str | None = None
    ) -> "Cuboid":
        """`order` is `xyz` for turns about the cloud's axes, and `XYZ` for turns about the box's own."""
        size = np.abs(_vector(size_m, "size"))  # a side that was dragged past its opposite is stored as negative
        if not size.all():
            raise ValueError(f"a box's size is {size.tolist()}, which holds nothing")
        if not isinstance(name, str) or not name.strip():
            raise ValueError("a box has no class")
        axes = Rotation.from_euler(order, _vector(angles_rad, "rotation")).as_matrix()
        return Cuboid(name, _vector(centre_m, "position"), size, axes, id)

    def upright(self) -> tuple[list[float], float]:
        """The nearest upright box as x, y, z, length, width, height and yaw, and how many degrees it leant from that.

        Whichever axis is nearest to the vertical gives the height, so a box that lies on its side keeps its place.
        """
        up = int(np.abs(self.axes[2]).argmax())
        ahead, left = (axis for axis in range(3) if axis != up)
        yaw = math.atan2(self.axes[1, ahead], self.axes[0, ahead])
        lean_deg = math.degrees(math.acos(min(abs(self.axes[2, up]), 1)))
        return [*self.centre_m.tolist(), *self.size_m[[ahead, left, up]].tolist(), yaw], lean_deg


@dataclass(frozen=True)
class ToolFrame:
    """The `cuboids` of the point cloud `stem`, from the label file `file`. They are None if it was never labelled."""

    stem: str
    file: PurePosixPath
    cuboids: Sequence[Cuboid] | None


@dataclass(frozen=True)
class View:
    """A perspective image.

    Attributes:
        name: Its direction, such as `front`.
        rgb: (H, W, 3).
        intrinsics: (3, 3) in pixels.
        camera_from_cloud: (4, 4) to a frame whose x is right, y down and z ahead.
    """

    name: str
    rgb: NDArray[np.uint8]
    intrinsics: NDArray[np.float64]
    camera_from_cloud: NDArray[np.float64]


@dataclass(frozen=True)
class Scene:
    """One frame for a tool to show, in the level panorama frame.

    Attributes:
        stem: The name of its files.
        objects: Each one's class as the tool calls it, its id, and its x, y, z, length, width, height and yaw.
        points_m: (N, 3).
        colours: (N, 3) RGB.
        panorama: (H, W, 3) RGB.
        views: None are made for a tool that shows none.
    """

    stem: str
    objects: Sequence[tuple[str, int, Sequence[float]]]
    points_m: NDArray[np.float32]
    colours: NDArray[np.uint8]
    panorama: NDArray[np.uint8]
    views: Sequence[View]


def from_xyz(values: Mapping[str, float]) -> list[float]:
    """The values of the keys x, y and z."""
    return [values[axis] for axis in "xyz"]


def to_xyz(values: Iterable[float]) -> dict[str, float]:
    """The inverse of `from_xyz`."""
    return dict(zip("xyz", values, strict=True))


def class_colour(index: int) -> str:
    """A colour for the class with this number, as `#RRGGBB`."""
    return "#" + bytes(round(255 * part) for part in colorsys.hsv_to_rgb(index * _GOLDEN % 1, 0.8, 1)).hex().upper()


def save_json(path: Path, value: Any) -> None:
    """Write ASCII JSON, since the tools read it in the system's own encoding."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(value, indent=1, allow_nan=False), encoding="ascii")
