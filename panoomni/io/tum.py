"""A TUM trajectory, whatever axes its writer uses, as the path of a camera in a world whose z is up."""

import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.io.rows import Row, note, read_text, tidy
from panoomni.io.trajectory import Floats, Trajectory, ticks_per_s

_FIELDS = ("timestamp", "tx", "ty", "tz", "qx", "qy", "qz", "qw")
_BODY = np.eye(3)
_OPTICAL = np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])  # its columns are our x, y and z
_MAX_LEAN_RAD, _LEVEL_DEG = np.radians(40), 1.0
_OTHER_NAMES = {"t": "timestamp", "time": "timestamp", "times": "timestamp", "x": "tx", "y": "ty", "z": "tz"}
_TABLE_HEADER = re.compile(r"heading|pitch|roll|yaw|height|^\W*(frame|image|video)\w*\W*[,;|]", re.IGNORECASE)
_FIRST_ROW = re.compile(r"^\W*\d[\d.,e+-]*([ \t,;|\"]+[+\-\N{MINUS SIGN}]?[\d.][\d.,e+-]*){3,}\W*$", re.IGNORECASE)


class _Axes(NamedTuple):
    """The file's camera and world, each as a rotation from our axes to its own."""

    camera: Floats
    world: Floats


# A ROS body, visual SLAM whose world is its first frame, and a ROS optical frame. A tie goes to the first.
_KNOWN_AXES = (_Axes(_BODY, _BODY), _Axes(_OPTICAL, _OPTICAL), _Axes(_OPTICAL, _BODY))


def is_tum(path: Path) -> bool:
    """Whether the file has rows of numbers, and no header of a table of poses above them."""
    if path.suffix.lower() == ".json" or not path.is_file():
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [tidy(line) for line in file.read(20_000).splitlines()]
    for line in (line for line in lines if not line.startswith("#")):
        if _TABLE_HEADER.search(line):
            return False
        if "qw" in _headings(line):
            return True
        if _FIRST_ROW.match(line):
            return len(_cells(line)) >= len(_FIELDS) or path.suffix.lower() not in (".csv", ".tsv")
    return path.suffix.lower() == ".tum"


def _cells(line: str) -> list[str]:
    """Commas part the numbers only where nothing else does. Otherwise they are decimal commas."""
    cells = [cell.strip(",") for cell in re.findall(r'[^\s;|"]+', line)]
    return [cell for cell in (cells if len(cells) > 2 else ",".join(cells).split(",")) if cell]


def _headings(line: str) -> list[str]:
    words = (re.sub(r"[^a-z]", "", cell.lower()) for cell in _cells(line.lstrip("# ")))
    return [_OTHER_NAMES.get(word, word) for word in words]


def _read_numbers(path: Path) -> tuple[Floats, list[str]]:
    """The rows (N, 8) in the order of `_FIELDS`, and their places."""
    rows, places, fields = list[list[float]](), list[str](), list(_FIELDS)
    for number, line in enumerate(read_text(path).splitlines(), 1):
        if not rows and set(headings := _headings(tidy(line))) >= set(_FIELDS):
            fields = headings
        text = tidy(line).partition("#")[0]
        is_heading = not re.match(r"\W*\d", text) and (not rows or "qw" in text.lower())
        if is_heading or not re.search(r"\w", text):
            continue
        cells = _cells(text)
        row = Row(f"{path}, row {number}", dict(zip(fields, cells, strict=False)))
        if len(cells) != len(fields):
            kitti = " Twelve is KITTI's format, which has no times: export it as TUM." * (len(cells) == 12)
            raise row.error(f"it has {len(cells)} values, and needs {len(fields)}: {' '.join(fields)}.{kitti}")
        values = [row.number(name) for name in _FIELDS]
        if abs((length := sum(value**2 for value in values[4:]) ** 0.5) - 1) > 0.02:
            raise row.error(f"its quaternion has the length {length:.3g}, not 1. Give {' '.join(_FIELDS)}.")
        if values not in rows[-1:]:
            rows.append(values)
            places.append(row.place)
    if len(rows) < 2:
        raise PanoOmniError(f"{path} has too few rows. A trajectory needs at least two.")
    return np.array(rows), places


def _travel(xyz: Floats) -> Floats:
    """The second moments (3, 3) of the direction of travel, or zeros for a camera that stands."""
    strides = np.diff(xyz[:: max(len(xyz) // 20, 1)], axis=0)
    moments: Floats = strides.T @ strides
    return moments / moments.trace() if np.ptp(xyz, axis=0).max() > 0.05 else 0 * moments


def _find_axes(rotations: Floats, xyz: Floats) -> _Axes | None:
    """The axes under which the camera stays upright and travels on the level."""
    costs, travel = [], _travel(xyz)
    for axes in _KNOWN_AXES:
        up = axes.world[:, 2]
        lean_rad = np.arccos((rotations @ axes.camera[:, 2] @ up).clip(-1, 1))
        costs.append(np.mean(lean_rad**2) + up @ travel @ up if np.median(lean_rad) < _MAX_LEAN_RAD else np.inf)
    # On a straight path along x, the axes y and z are as steady as each other, and x is then a body's forward.
    costs[0] = costs[0] / 2 - 1e-3
    return _KNOWN_AXES[int(np.argmin(costs))] if np.isfinite(min(costs)) else None


def _levelling(rotations: Floats, travel: Floats) -> Floats:
    """The rotation (3, 3) that levels a world which is only the camera's first frame.

    Up is the axis that the camera turns about. Where it hardly turns, up is square to its travel, and what that leaves
    open is the camera's own mean up.
    """
    from scipy.spatial.transform import Rotation

    mean = rotations.mean(0)
    up = np.linalg.solve(np.eye(3) - mean @ mean.T + 0.01 * travel + 1e-4 * np.eye(3), mean[:, 2])
    up /= np.linalg.norm(up)
    if up @ mean[:, 2] < np.cos(_MAX_LEAN_RAD) * np.linalg.norm(mean[:, 2]):  # it nods, and does not turn
        up = mean[:, 2]
    return np.asarray(Rotation.align_vectors([[0, 0, 1]], [up])[0].as_matrix())


def read_tum(path: Path, scale: float = 1.0) -> Trajectory:
    """The file's poses by time in seconds, with positions times `scale`.

    It has a tilt only if it is visual SLAM's, whose orientations are those of the video's own pixels. A robot's body
    tilts whether or not its camera has levelled the video.
    """
    from scipy.spatial.transform import Rotation  # not sooner, as `detect` with no poses would wait for it

    numbers, places = _read_numbers(path)
    xyz, rotations = numbers[:, 1:4] * scale, Rotation.from_quat(numbers[:, 4:]).as_matrix()
    if (axes := _find_axes(rotations, xyz)) is None:
        if _find_axes(Rotation.from_quat(numbers[:, [5, 6, 7, 4]]).as_matrix(), xyz) is not None:
            raise PanoOmniError(f"{path}: the quaternions seem to start with qw. Write them as qx qy qz qw.")
        raise PanoOmniError(
            f"{path}: the camera does not stay upright in any axes that are known, so up cannot be told from down. "
            "Give poses from the camera to the world, with the camera's x forward and z up in a world whose z is up."
        )
    is_visual = axes.world is _OPTICAL
    starts_at_origin = not numbers[0, 1:7].round(3).any()
    xyz, rotations = xyz @ axes.world, axes.world.T @ rotations @ axes.camera
    if is_visual or starts_at_origin:
        level = _levelling(rotations, _travel(xyz) * is_visual)
        xyz, rotations = xyz @ level.T, level @ rotations
    forward, up = rotations[:, :, 0], rotations[:, 2]
    heading_deg = np.degrees(np.arctan2(forward[:, 1], forward[:, 0]))
    tilt_deg = np.degrees([np.arcsin(forward[:, 2].clip(-1, 1)), np.arctan2(up[:, 1], up[:, 2])]).T.round(2)
    if not is_visual or np.abs(tilt_deg).max() < _LEVEL_DEG:
        tilt_deg[:] = np.nan
    if is_visual and scale == 1:
        note(f"{path} has the axes of visual SLAM. From one camera its unit is not the metre, and needs --pose-scale.")
    values = np.column_stack([xyz, heading_deg, tilt_deg, np.full(len(xyz), np.nan)])
    return Trajectory(path, numbers[:, 0] / ticks_per_s(numbers[:, 0]), values, places)
