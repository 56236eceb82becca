"""mmdet3d's info files: the old layout (`infos`) and the new one (`data_list`)."""

import pickle
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from panoomni.data.rigs.frames import MALFORMED, Floats, Recording, RigCamera, RigFrame, pose, scene_kind_of
from panoomni.errors import PanoOmniError

Entry = Mapping[str, Any]
_LONG_CLASSES = re.compile(r"\b(car|truck|bus|van|trailer|vehicle|bicycle|motorcycle|cyclist)\b")
_MIN_WITNESSES, _MIN_AGREEMENT = 3, 0.9


def _locate(root: Path, stored: str, camera: str) -> Path:
    """The image that was at `stored` on the authors' machine: the longest tail of that path which is under `root`."""
    parts = [part for part in PurePosixPath(stored.replace("\\", "/")).parts if part not in ("/", "..")]
    tails = [root.joinpath(*parts[start:]) for start in range(len(parts))]
    candidates = [*tails, root / "samples" / camera / parts[-1], root.resolve() / stored]
    return next((path for path in candidates if path.is_file()), root.resolve() / stored)


def _matrix(rows: Any) -> Floats:
    matrix = np.asarray(rows, float)
    return pose(matrix[:3, :3], matrix[:3, 3])


def _intrinsics(rows: Any) -> Floats | None:
    return np.asarray(rows, float)[:3, :3] if np.ndim(rows) == 2 else None


def _boxes(rows: Any) -> Floats:
    boxes = np.asarray(rows, float)[:, :7] if len(rows) else np.zeros((0, 7))
    if boxes.shape[1] < 7:
        raise ValueError("a box has fewer than 7 numbers")
    return boxes


def _old_frame(entry: Entry, root: Path, token: str) -> RigFrame:
    def optional_pose(name: str) -> Floats | None:
        given = entry.get(f"{name}_rotation") is not None
        return pose(entry[f"{name}_rotation"], entry[f"{name}_translation"]) if given else None

    cameras = {
        name: RigCamera(
            _locate(root, camera["data_path"], name),
            pose(camera["sensor2lidar_rotation"], camera["sensor2lidar_translation"]),
            _intrinsics(camera.get("cam_intrinsic")),
        )
        for name, camera in entry["cams"].items()
    }
    boxes, names = _boxes(entry.get("gt_boxes", ())), [str(name).lower() for name in entry.get("gt_names", ())]
    unseen = [not valid for valid in entry.get("valid_flag", [True] * len(boxes))]
    return RigFrame(token, cameras, boxes, names, unseen, optional_pose("lidar2ego"), optional_pose("ego2global"))


def _new_frame(entry: Entry, root: Path, token: str, name_of: Mapping[int, str]) -> RigFrame:
    cameras = {
        name: RigCamera(
            _locate(root, camera["img_path"], name),
            np.linalg.inv(_matrix(camera["lidar2cam"])),
            _intrinsics(camera.get("cam2img")),
        )
        for name, camera in entry["images"].items()
        if camera.get("img_path")
    }
    instances = [one for one in entry.get("instances", ()) if one["bbox_label_3d"] >= 0]
    names, unseen = (
        [name_of[one["bbox_label_3d"]] for one in instances],
        [not one.get("bbox_3d_isvalid", True) for one in instances],
    )
    poses = (entry.get("lidar_points", {}).get("lidar2ego"), entry.get("ego2global"))
    ego_from_lidar, global_from_ego = (None if rows is None else _matrix(rows) for rows in poses)
    boxes = _boxes([one["bbox_3d"] for one in instances])
    return RigFrame(token, cameras, boxes, names, unseen, ego_from_lidar, global_from_ego)


def _shown_order(frames: Sequence[RigFrame]) -> str | None:
    """The box order that the sizes show: vehicles and bicycles are longer than they are wide."""
    long = [
        box
        for frame in frames
        for box, name in zip(frame.boxes, frame.names, strict=True)
        if _LONG_CLASSES.search(name)
    ]
    for order, (length, width) in {"lwh": (3, 4), "wlh": (4, 3)}.items():
        if len(long) >= _MIN_WITNESSES and np.mean([box[length] > 1.2 * box[width] for box in long]) >= _MIN_AGREEMENT:
            return order
    return None


def _reorder(frames: list[RigFrame], path: Path, box_order: str | None, remedy: str) -> list[RigFrame]:
    """Old files hold (l, w, h, yaw) or (w, l, h, -yaw - pi/2), and do not say which."""
    shown = _shown_order(frames)
    if box_order and shown and box_order != shown:
        raise PanoOmniError(f"The box order is given as {box_order}, but the vehicles in {path} show {shown}. {remedy}")
    if not (box_order or shown) and any(len(frame.boxes) for frame in frames):
        raise PanoOmniError(
            f"The boxes in {path} may be (l, w, h, yaw), which is 'lwh', or (w, l, h, -yaw - pi/2), which is 'wlh', "
            f"and it has too few vehicles to tell. {remedy}"
        )
    if (box_order or shown) != "wlh":
        return frames
    print(f"{path} holds its boxes as (w, l, h, -yaw - pi/2).")
    return [
        replace(frame, boxes=np.column_stack([frame.boxes[:, [0, 1, 2, 4, 3, 5]], -frame.boxes[:, 6] - np.pi / 2]))
        for frame in frames
    ]


def _split_of(path: Path) -> str:
    words = set(re.findall("[a-z]+", path.stem.lower().replace("trainval", "train_val").replace("validation", "val")))
    named = [split for split in ("train", "val", "test") if words & {split, f"{split}ing"}]
    if len(named) > 1:
        raise PanoOmniError(f"{path} is named for both {' and '.join(named)}. Choose the files with --ann-files.")
    if not named:
        print(f"{path} is named for no split, so it goes to val and is never trained on.")
    return named[0] if named else "val"


def read_info_files(root: Path, paths: Sequence[Path], box_order: str | None, order_remedy: str) -> Recording:
    """The frames in mmdet3d info files, each named for its split. They are pickles, which can run code.

    Args:
        root: The folder under which the images are.
        paths: The files. panoomni's own are passed over.
        box_order: For the old layout, "lwh", "wlh", or None to tell it from the sizes.
        order_remedy: Tells the user how to give `box_order`.
    """
    recording, home = Recording(), dict[str, Path]()
    for path in paths:
        try:
            content = pickle.loads(path.read_bytes())
            old = "infos" in content
            entries, metadata = (
                content["infos" if old else "data_list"],
                content.get("metadata" if old else "metainfo", {}),
            )
            name_of = {} if old else {index: name.lower() for name, index in metadata["categories"].items()}
        except Exception as error:  # a damaged pickle can raise anything
            recording.skipped.append(f"{path} cannot be read as an mmdet3d info file ({error!r}).")
            continue
        if "format_version" in metadata:
            continue
        frames, split = [], _split_of(path)
        for index, entry in enumerate(entries):
            try:
                token = str(entry.get("token") or f"{path.stem}_{index}")
                frame = _old_frame(entry, root, token) if old else _new_frame(entry, root, token, name_of)
                frames.append(replace(frame, scene_kind=scene_kind_of(entry.get("scenes"))))
            except MALFORMED as error:
                recording.skipped.append(f"{path}, frame {index}, cannot be read ({error!r}).")
                continue
            if token in home:
                raise PanoOmniError(
                    f"The frame {token} is in {home[token]} and again in {path}. Choose the files with --ann-files."
                )
            home[token] = path
        recording.splits.setdefault(split, []).extend(
            _reorder(frames, path, box_order, order_remedy) if old else frames
        )
        recording.metadata.update(metadata)
    return recording
