"""Where a camera sits against a LiDAR, from a calibration file. docs/labels.md lists the forms that are read."""

import math
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from panoomni.errors import PanoOmniError
from panoomni.geometry.placement import tilt_rotation
from panoomni.geometry.pose import Pose
from panoomni.io.rows import read_text

Floats = NDArray[np.float64]
# From each kind of camera axes to ours.
_AXES = {"optical": np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]), "panorama": np.eye(3)}
_LIDAR, _CAMERA = r"(lidar|velo|velodyne|laser)", r"(cam|camera|pano|panorama)\d*?"
_DIRECTIONS = {
    "lidar-to-camera": f"{_LIDAR}(2|to){_CAMERA}|{_CAMERA}from{_LIDAR}",
    "camera-to-lidar": f"{_CAMERA}(2|to){_LIDAR}|{_LIDAR}from{_CAMERA}",
}
_SHIFT = re.compile(r"t|trans|translation(vector|m)?|position|xyz")
_TURN = re.compile(r"(r|q|rot|rotation(matrix|quaternion)?|orientation|quat|quaternion)(?P<order>wxyz|xyzw)?")
_NUMBER = re.compile(r"(?<![\w.])[+-]?(?:\d+\.?\d*|\.\d+)(?:[eE][+-]?\d+)?(?![\w.])")
_MAX_BYTES, _MAX_DEPTH = 200_000, 8
_TOLERANCE = 0.01  # a rotation that is typed to three decimals passes
_MAX_OFFSET_M, _MAX_TILT_DEG = 10, 40


@dataclass(frozen=True)
class Extrinsics:
    """A camera against a LiDAR whose z is up.

    Attributes:
        pose: The level panorama frame in the LiDAR's, so `from_world` and `to_world` move boxes between them.
        pitch_deg: How far the image's centre looks up from the LiDAR's horizontal plane.
        roll_deg: How far its right side is down.
    """

    pose: Pose
    pitch_deg: float = 0.0
    roll_deg: float = 0.0

    @classmethod
    def of(cls, camera_from_lidar: Floats) -> "Extrinsics":
        """From the rigid (4, 4) matrix, in metres, into a camera's frame with x at its centre, y left and z up."""
        turn, shift_m = camera_from_lidar[:3, :3], camera_from_lidar[:3, 3]
        ahead, left, up = turn[:, 2]
        tilt_rad = math.atan2(ahead, math.hypot(left, up)), math.atan2(left, up)
        pitch_deg, roll_deg = (round(math.degrees(angle), 4) + 0.0 for angle in tilt_rad)
        x, y, _ = (tilt_rotation(pitch_deg, roll_deg).numpy() @ turn)[0]
        return cls(Pose(*(-turn.T @ shift_m).tolist(), math.atan2(y, x)), pitch_deg, roll_deg)  # type: ignore[call-arg]

    def level_boxes(self, boxes: Floats) -> Floats:
        """Boxes (N, 7) in the LiDAR's frame as they are in the level panorama frame, in metres and radians."""
        return self.pose.from_world(torch.from_numpy(boxes)).double().numpy()

    def level_points(self, points: Floats) -> Floats:
        """Points (N, 3) in the LiDAR's frame as they are in the level panorama frame, in metres."""
        return self.level_boxes(np.pad(points, ((0, 0), (0, 4))))[:, :3]

    def __str__(self) -> str:
        x, y, z, heading_rad = (round(value, 6) + 0.0 for value in self.pose)
        return (
            f"In the LiDAR's frame the camera is at ({x:.2f}, {y:.2f}, {z:.2f}) m, with a heading of "
            f"{math.degrees(heading_rad):.1f}, a pitch of {self.pitch_deg:.1f} and a roll of "
            f"{self.roll_deg:.1f} degrees."
        )


def _plain(key: object) -> str:
    return re.sub(r"[\W_]", "", str(key).lower())


def _numbers(node: Any, depth: int = 0) -> list[float]:
    """The numbers of a matrix or a vector: as text, as lists, or as the `data` of OpenCV's and ROS's."""
    if isinstance(node, Mapping):
        return _numbers(node["data"], depth) if "data" in node and not isinstance(node["data"], Mapping) else []
    if isinstance(node, list):
        return [value for one in node for value in _numbers(one, depth + 1)] if depth < 2 else []
    return list(map(float, _NUMBER.findall(str(node))))


def _named(node: Any, *spellings: str) -> list[float]:
    """The numbers under the keys of the first of these spellings, such as "x y z", that `node` has in full."""
    cells = {_plain(key): value for key, value in node.items()} if isinstance(node, Mapping) else {}
    keys = next((one.split() for one in spellings if set(one.split()) <= set(cells)), [])
    return [value for key in keys for value in _numbers(cells[key])]


def _from_quaternion(xyzw: list[float]) -> Floats:
    if abs(math.hypot(*xyzw) - 1) > _TOLERANCE:
        raise ValueError(f"its quaternion has the length {math.hypot(*xyzw):.3g}, and not 1. Check its four numbers")
    return np.asarray(Rotation.from_quat(xyzw).as_matrix())


def _rotation(key: str, node: Any) -> Floats:
    order = match["order"] if (match := _TURN.fullmatch(key)) else None
    if len(named := _named(node, "x y z w", "qx qy qz qw")) == 4:
        return _from_quaternion(named)
    if len(values := _numbers(node)) == 9:
        return np.reshape(values, (3, 3))
    if len(values) != 4:
        raise ValueError("its rotation is neither a 3 x 3 matrix nor a quaternion. Give one of those")
    if order is None:
        raise ValueError(
            "its quaternion may start or end with w. Name its key rotation_wxyz, as for nuScenes, or rotation_xyzw, "
            "as for ROS and SciPy"
        )
    return _from_quaternion([*values[1:], values[0]] if order == "wxyz" else values)


def _is_transform(node: Any) -> bool:
    keys = list(map(_plain, node)) if isinstance(node, Mapping) else []
    has_parts = any(map(_SHIFT.fullmatch, keys)) and any(map(_TURN.fullmatch, keys))
    return has_parts or "qw" in keys or len(_numbers(node)) in (12, 16)


def _matrix(node: Any) -> Floats:
    """The first three rows (3, 4) of the transform at `node`."""
    if len(values := _numbers(node)) in (12, 16):
        matrix = np.reshape(values, (-1, 4))
        for rows in (matrix, matrix.T):  # some tools list it by columns
            if len(values) == 12 or np.allclose(rows[3], [0, 0, 0, 1], atol=1e-6):
                return rows[:3]
        raise ValueError("its matrix does not end in 0 0 0 1, so it is not rigid. Give no projection matrix")
    cells = {_plain(key): value for key, value in node.items()}
    shift = next((cells[key] for key in cells if _SHIFT.fullmatch(key)), node)
    if len(shift_m := _named(shift, "x y z", "tx ty tz", "xm ym zm") or _numbers(shift)) != 3:
        raise ValueError("its translation is not three numbers. Give x, y and z")
    turn = next(((key, cells[key]) for key in cells if _TURN.fullmatch(key)), ("", node))
    return np.column_stack([_rotation(*turn), shift_m])


def _transforms(node: Any, keys: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], Any]]:
    """Each node that holds a transform, with the keys that lead to it."""
    if _is_transform(node):
        yield keys, node
    elif isinstance(node, Mapping | list) and len(keys) < _MAX_DEPTH:
        for key, child in node.items() if isinstance(node, Mapping) else enumerate(node):
            yield from _transforms(child, (*keys, str(key)))


def _parse(text: str) -> Any:
    """JSON and YAML, with every value as text. Anything else is a list of numbers, perhaps under their names."""
    text = re.sub(r"(?m)^%YAML.*|(^|\s)#.*", "", text).replace("\N{MINUS SIGN}", "-").replace("\t", " ")
    if re.search(r"[^\W\d]\w*[\"']? *:", text):
        if any(isinstance(event, yaml.AliasEvent) for event in yaml.parse(text, yaml.BaseLoader)):
            raise ValueError("it uses YAML's aliases. Write the numbers out")
        return yaml.load(text, yaml.BaseLoader)  # which builds only text, lists and mappings, whatever the tags
    if ";" in text and "." not in text and not re.search(r"\[|,[^;\n]*,", text):
        text = text.replace(",", ".")  # a spreadsheet's decimal commas
    names, values = re.findall(r"\b[a-zA-Z]\w*", _NUMBER.sub(" ", text)), _NUMBER.findall(text)
    if len(values) == 7 and len(names) != 7:
        raise ValueError("its seven numbers may be in any order. Put their names above them, such as x y z qx qy qz qw")
    return dict(zip(names, values, strict=True)) if len(values) == 7 else {" ".join(names): " ".join(values)}


def _direction(keys: tuple[str, ...]) -> str | None:
    return next((way for way, words in _DIRECTIONS.items() if any(re.search(words, _plain(key)) for key in keys)), None)


def _choose(stored: Any, direction: str | None) -> tuple[Any, str]:
    """The node of the one transform between a LiDAR and a camera, and its direction."""
    found = list(_transforms(stored))
    if not found:
        raise ValueError("it holds no 4 x 4 or 3 x 4 matrix, and no translation with a rotation. See docs/labels.md")
    named = [one for one in found if _direction(one[0])]
    found = [one for one in named if _direction(one[0]) == direction] or named or found
    if len(found) > 1:
        raise ValueError(f"it holds several transforms: {', '.join('.'.join(keys) for keys, _ in found[:6])}. Keep one")
    (keys, node), stated = found[0], _direction(found[0][0])
    if stated and direction and stated != direction:
        raise ValueError(f"it names its transform {'.'.join(keys)}, which is not {direction}. Correct one of the two")
    if not (way := stated or direction):
        raise ValueError(
            "it does not say which way it goes. Give --extrinsics-direction lidar-to-camera if it takes a LiDAR's "
            "point into the camera's frame, or camera-to-lidar if it is the camera's pose in the LiDAR's frame"
        )
    return node, way


def _rigid(rows: Floats) -> Floats:
    """(3, 4) as the nearest rigid matrix (4, 4), which it must nearly be."""
    turn, shift_m = rows[:, :3], rows[:, 3]
    if not np.isfinite(rows).all() or np.abs(turn.T @ turn - np.eye(3)).max() > _TOLERANCE:
        raise ValueError(
            "it is not rigid: its rotation also scales or shears. Check the numbers, list them by rows, and leave the "
            "camera's intrinsics out"
        )
    if np.linalg.det(turn) < 0:
        raise ValueError("it is mirrored, so one frame is left-handed or one axis has the wrong sign. Correct that")
    if (offset := np.linalg.norm(shift_m)) > _MAX_OFFSET_M:
        raise ValueError(f"it puts the camera {offset:.0f} m from the LiDAR. Give metres, and not millimetres")
    return np.vstack([np.column_stack([Rotation.from_matrix(turn).as_matrix(), shift_m]), [0, 0, 0, 1]])


def _upright_axes(camera_from_lidar: Floats) -> str:
    """The axes in which the camera is upright. The two kinds differ by a right angle, so one at most can be."""
    for name, turn in _AXES.items():
        if (turn @ camera_from_lidar[:3, 2])[2] > math.cos(math.radians(_MAX_TILT_DEG)):
            return name
    raise ValueError(
        f"the camera would be tilted by over {_MAX_TILT_DEG} degrees. Check the direction, and that the LiDAR's z is "
        "up. If it is so tilted, give --camera-axes optical for x right, y down and z ahead, or --camera-axes panorama "
        "for x ahead, y left and z up"
    )


def read_extrinsics(path: Path, direction: str | None = None, camera_axes: str | None = None) -> Extrinsics:
    """The calibration in a JSON, YAML or text file.

    Args:
        path: A 4 x 4 or 3 x 4 matrix, or a translation with a rotation, in metres.
        direction: "lidar-to-camera" or "camera-to-lidar". It is needed unless a key such as `lidar2cam` says it.
        camera_axes: "optical" for x right, y down and z at the image's centre, or "panorama" for x at the centre, y
            left and z up. By default they are those in which the camera is upright.
    """
    if path.is_file() and path.stat().st_size > _MAX_BYTES:
        raise PanoOmniError(f"{path} is larger than {_MAX_BYTES // 1000} kB. Put the one transform in its own file.")
    try:
        node, way = _choose(_parse(read_text(path)), direction)
        matrix = _rigid(_matrix(node))
        matrix = matrix if way == "lidar-to-camera" else np.linalg.inv(matrix)
        matrix[:3] = _AXES[camera_axes or _upright_axes(matrix)] @ matrix[:3]
    except (RecursionError, yaml.YAMLError) as error:
        raise PanoOmniError(f"{path} is neither JSON nor YAML ({' '.join(str(error).split())}). Correct it.") from error
    except ValueError as error:
        raise PanoOmniError(f"{path}: {error}.") from error
    return Extrinsics.of(matrix)
