"""nuScenes-style tables. The devkit's own reader would also demand maps, logs and its ten classes."""

import json
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from panoomni.data.rigs.frames import MALFORMED, Floats, Recording, RigCamera, RigFrame, pose, scene_kind_of
from panoomni.errors import PanoOmniError

Row = Mapping[str, Any]
_TABLES = (
    "scene",
    "sample",
    "sample_data",
    "calibrated_sensor",
    "sensor",
    "ego_pose",
    "sample_annotation",
    "instance",
    "category",
)


def find_tables(root: Path, version: str | None) -> Path | None:
    """The folder of tables under `root`: the one named `version`, or the only one, or None if there is none."""
    folders = sorted(path.parent for path in root.glob("*/sample.json"))
    names = ", ".join(folder.name for folder in folders) or "none"
    if version and root / version not in folders:
        raise PanoOmniError(f"{root} has no tables in {version}/. The versions that it has: {names}.")
    if not version and len(folders) > 1:
        raise PanoOmniError(f"{root} holds the tables of {names}. Choose one with --version.")
    return root / version if version else next(iter(folders), None)


def _load(path: Path) -> dict[str, Row]:
    try:
        return {row["token"]: row for row in json.loads(path.read_bytes()) if row.get("is_key_frame", True)}
    except (OSError, *MALFORMED) as error:
        raise PanoOmniError(f"The table {path} cannot be read ({error!r}). Unpack the metadata again.") from error


def _pose(row: Row) -> Floats:
    return pose(row["rotation"], row["translation"])


def _frame(
    tables: Mapping[str, Mapping[str, Row]], root: Path, token: str, data: Sequence[Row], notes: Sequence[Row]
) -> RigFrame:
    """One sample, whose "LiDAR frame" is the ego frame at the time of its LiDAR sweep."""
    calibrations = [tables["calibrated_sensor"][row["calibrated_sensor_token"]] for row in data]
    sensors = [tables["sensor"][row["sensor_token"]] for row in calibrations]
    ego_poses = [_pose(tables["ego_pose"][row["ego_pose_token"]]) for row in data]
    global_from_ego = ego_poses[next((i for i, sensor in enumerate(sensors) if sensor["modality"] == "lidar"), 0)]
    ego_from_global = np.linalg.inv(global_from_ego)
    cameras = {
        sensor["channel"]: RigCamera(
            root / row["filename"],
            ego_from_global @ ego_pose @ _pose(calibration),
            np.array(calibration["camera_intrinsic"], float) if calibration.get("camera_intrinsic") else None,
        )
        for row, calibration, sensor, ego_pose in zip(data, calibrations, sensors, ego_poses, strict=True)
        if sensor["modality"] == "camera"
    }
    boxes, names = [], []
    for note in notes:
        place, (width, length, height) = ego_from_global @ _pose(note), note["size"]
        boxes.append([*place[:3, 3], length, width, height, np.arctan2(place[1, 0], place[0, 0])])
        names.append(tables["category"][tables["instance"][note["instance_token"]]["category_token"]]["name"].lower())
    unseen = [note.get("num_lidar_pts", 1) + note.get("num_radar_pts", 0) == 0 for note in notes]
    return RigFrame(token, cameras, np.array(boxes, float).reshape(-1, 7), names, unseen, np.eye(4), global_from_ego)


def read_tables(folder: Path, split_of: Callable[[str], str | None]) -> Recording:
    """The key frames in a folder of tables. `split_of` gives a scene's split from its name."""
    tables, recording = {name: _load(folder / f"{name}.json") for name in _TABLES}, Recording()
    data, notes = defaultdict[Any, list[Row]](list), defaultdict[Any, list[Row]](list)
    for by_sample, name in ((data, "sample_data"), (notes, "sample_annotation")):
        for row in tables[name].values():
            by_sample[row.get("sample_token")].append(row)
    for token, sample in tables["sample"].items():
        try:
            scene = tables["scene"][sample["scene_token"]]
            if split := split_of(scene["name"]):
                frame = _frame(tables, folder.parent, token, data[token], notes[token])
                recording.splits.setdefault(split, []).append(replace(frame, scene_kind=scene_kind_of(scene)))
            else:
                recording.skipped.append(f"The sample {token} is of {scene['name']}, which is in no split.")
        except MALFORMED as error:
            recording.skipped.append(f"The sample {token} in {folder} cannot be read ({error!r}).")
    return recording
