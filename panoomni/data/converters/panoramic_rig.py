"""Spheriverse and PanoMMOcc: one panoramic camera beside a LiDAR. docs/datasets.md says what is assumed."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from mmengine.config import Config

from panoomni.data.box_origin import shown_origin
from panoomni.data.converters.body_mask import BodyMask, mask_metainfo
from panoomni.data.converters.driver import Target, convert_splits
from panoomni.data.converters.panorama_job import PanoramaJob
from panoomni.data.rigs.frames import Floats, Recording, RigFrame, height_above_m, level_pose, transform_boxes
from panoomni.data.rigs.info_files import read_info_files
from panoomni.data.rigs.tables import find_tables, read_tables
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.io.rows import read_names
from panoomni.paths import CONFIGS

# Columns: ahead, left and up in a camera's axes. They are named by where x, y and z point.
CAMERA_AXES = {"FLU": np.eye(3), "RDF": np.array([[0.0, -1, 0], [0, 0, -1], [1, 0, 0]])}
_MAX_TILT_COS = np.cos(np.radians(40))
_MOST_M, _LEAST_MM = 5, 20  # between a camera and a LiDAR on one rig


@dataclass(frozen=True)
class Source:
    """What the files do not say: the `source` of the dataset's config, where each field is explained."""

    classes: Mapping[str, Sequence[str]]
    other_classes: Sequence[str] = ()
    lat_range_deg: Sequence[float] | None = None
    camera: str | None = None
    camera_axes: str | None = None
    camera_height_m: float | None = None
    translation_unit: str | None = None
    box_order: str | None = None
    box_origin: str = "middle"
    scene_groups: Mapping[str, Sequence[str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for name, allowed in {
            "camera_axes": (None, *CAMERA_AXES),
            "translation_unit": (None, "m", "mm"),
            "box_order": (None, "lwh", "wlh"),
            "box_origin": ("middle", "bottom"),
        }.items():
            if getattr(self, name) not in allowed:
                raise ValueError(f"{name} must be one of {allowed}")

    def labels(self, names: Iterable[str]) -> dict[str, int | None]:
        """Each known name's label, or None to leave it out. Of "vehicle.car", the last known part decides."""
        known: dict[str, int | None] = dict.fromkeys(map(str.lower, self.other_classes))
        known |= {alias.lower(): label for label, aliases in enumerate(self.classes.values()) for alias in aliases}
        return {name: known[part] for name in names for part in (*name.split("."), name) if part in known}

    def scene_group(self, scene_kind: str) -> str | None:
        """The group of what the files call a scene's kind: the first known word decides. None if there is none."""
        known = {str(word).lower(): group for group, words in self.scene_groups.items() for word in words}
        return next((known[word] for word in re.findall(r"[^\W_]+", scene_kind.lower()) if word in known), None)

    def agrees_with(self, stored: Any) -> bool:
        """Whether these are the settings that an info file records."""
        own = self.as_json()
        if isinstance(stored, dict) and "scene_groups" not in stored:  # from before there were groups, or "bike"
            del own["scene_groups"]
            for name, aliases in own["classes"].items():
                if "bike" in aliases and "bike" not in stored["classes"].get(name, ()):
                    aliases.remove("bike")
        return bool(own == stored)

    def as_json(self) -> Any:
        """The settings as an info file records them."""
        return json.loads(json.dumps(asdict(self)))


def _read_source(config: Path) -> Source:
    try:
        return Source(**Config.fromfile(config, import_custom_modules=False).to_dict()["source"])
    except Exception as error:  # a config is a program
        raise PanoOmniError(
            f"The `source` in {config} cannot be read ({error!r}). Correct it, or give --config."
        ) from error


def _read(root: Path, source: Source, config: Path, ann_files: Sequence[Path], version: str | None) -> Recording:
    files = ann_files or (() if version else sorted(root.glob("[!.]*.pkl")))
    recording = read_info_files(root, files, source.box_order, f"Set source.box_order in {config}.")
    if recording.splits or ann_files or not (folder := find_tables(root, version)):
        return recording
    split_of: dict[str, str] = {}
    for path in (root / f"{split}.txt" for split in ("train", "val", "test")):
        for scene in read_names(path) if path.exists() else ():
            if split_of.setdefault(scene, path.stem) != path.stem:
                raise PanoOmniError(f"{scene} is in both {path} and {split_of[scene]}.txt. Remove it from one.")
    if not split_of:
        raise PanoOmniError(f"The tables in {folder} name no splits. List scene names in {root}/train.txt and val.txt.")
    seen = set[str]()

    def split(scene: str) -> str | None:
        seen.add(scene)
        return split_of.get(scene)

    recording = read_tables(folder, split)
    recording.skipped[:0] = [
        f"{root / name}.txt lists '{scene}', which is no scene in {folder}."
        for scene, name in split_of.items()
        if scene not in seen
    ]
    return recording


def _ego_from_camera(frame: RigFrame, source: Source, config: Path) -> tuple[Path, Floats]:
    """The image, and its camera's pose in metres with x at the image's centre, y left and z up."""
    name = source.camera or (next(iter(frame.cameras)) if len(frame.cameras) == 1 else "")
    if name not in frame.cameras:
        raise PanoOmniError(
            f"Frame {frame.token} has the cameras {', '.join(frame.cameras)}. Set source.camera in {config}."
        )
    placed = frame.cameras[name].lidar_from_camera.copy()
    gap = np.linalg.norm(placed[:3, 3])
    if not source.translation_unit and _MOST_M < gap < _LEAST_MM:
        raise PanoOmniError(
            f"In frame {frame.token} the camera is {gap:.1f} from the LiDAR, which may be metres or millimetres. "
            f"Set source.translation_unit in {config}."
        )
    if source.translation_unit == "mm" or (not source.translation_unit and gap >= _LEAST_MM):
        placed[:3, 3] /= 1000
    placed = placed if frame.ego_from_lidar is None else frame.ego_from_lidar @ placed
    upright = [axes for axes, columns in CAMERA_AXES.items() if placed[2, :3] @ columns[:, 2] > _MAX_TILT_COS]
    if not (source.camera_axes or upright):
        raise PanoOmniError(
            f"In frame {frame.token} neither the camera's z axis nor its -y axis points up, so its axes are unknown. "
            f"Check the calibration, or set source.camera_axes in {config}."
        )
    placed[:3, :3] = placed[:3, :3] @ CAMERA_AXES[source.camera_axes or upright[0]]
    return frame.cameras[name].path, placed


def _scene_group(frame: RigFrame, source: Source, config: Path) -> str | None:
    if frame.scene_kind is None or not source.scene_groups:
        return None
    if group := source.scene_group(frame.scene_kind):
        return group
    raise PanoOmniError(
        f"Frame {frame.token} is of the kind of scene '{frame.scene_kind}', which is in no group. Add one of its words "
        f"to source.scene_groups in {config}."
    )


def _job(
    frame: RigFrame, source: Source, label_of: Mapping[str, int | None], camera: ERPCamera, config: Path
) -> PanoramaJob:
    path, ego_from_camera = _ego_from_camera(frame, source, config)
    pano_from_ego = np.linalg.inv(level_pose(ego_from_camera[:3, 3], ego_from_camera[:3, 0]))
    boxes, labels, dropped = frame.wanted(label_of)
    if source.box_origin == "bottom":
        boxes[:, 2] += boxes[:, 5] / 2
    boxes = transform_boxes(
        boxes, pano_from_ego if frame.ego_from_lidar is None else pano_from_ego @ frame.ego_from_lidar
    )
    level_from_camera, group = (pano_from_ego @ ego_from_camera)[:3, :3], _scene_group(frame, source, config)
    return PanoramaJob(frame.token, path, camera, level_from_camera, boxes, labels, dropped, scene_group=group)


def _check_origin(jobs: Iterable[PanoramaJob], source: Source, config: Path) -> None:
    frames = [job.boxes.copy() for job in jobs]
    for boxes in frames if source.box_origin == "bottom" else ():
        boxes[:, 2] -= boxes[:, 5] / 2  # back to the files' own z
    shown = shown_origin((boxes, source.camera_height_m) for boxes in frames)
    if shown in ("middle", "bottom") and shown != source.box_origin:
        raise PanoOmniError(
            f"The boxes stand on the ground only if their z is their {shown}, not their {source.box_origin}. Correct "
            f"source.box_origin in {config}, or source.camera_height_m if it is given."
        )
    if shown not in ("middle", "bottom", None):
        raise PanoOmniError(
            "The boxes stand under the ground, or level with the camera. Check the calibration, and "
            f"source.translation_unit and source.camera_height_m in {config}."
        )


def convert(
    target: Target,
    dataset: str,
    root: Path,
    config: Path | None = None,
    ann_files: Sequence[Path] = (),
    version: str | None = None,
    mask: Path | None = None,
) -> None:
    """Convert the mmdet3d info files or the nuScenes-style tables at `root`, as the `source` in `config` says.

    `mask` is an image that is black on the rig's body, where the camera's own images show it.
    """
    body = BodyMask.of(mask) if mask else None
    config = config or CONFIGS / "_base_" / "datasets" / f"{dataset}.py"
    source = _read_source(config)
    recording = _read(root, source, config, ann_files, version)
    if not (recording.splits or recording.skipped):
        raise PanoOmniError(
            f"{root} holds neither mmdet3d info files (*_train.pkl, *_val.pkl) nor a folder of nuScenes-style tables. "
            f"For a rendered stand-in, run `panoomni convert rendered-streets --layout {dataset}`."
        )
    limits = source.lat_range_deg or recording.metadata.get("lat_range_deg")
    if not limits:
        raise PanoOmniError(f"Nothing gives the latitudes of the images' edges. Set source.lat_range_deg in {config}.")
    if list(limits) != list(stated := recording.metadata.get("lat_range_deg", limits)):
        raise PanoOmniError(
            f"The files give the latitudes {stated}, unlike source.lat_range_deg in {config}. Correct it."
        )
    names = {name for frames in recording.splits.values() for frame in frames for name in frame.names}
    label_of = source.labels(names)
    if unknown := sorted(names - set(label_of)):
        raise PanoOmniError(
            f"The labels have the classes {', '.join(unknown)}. Add each to source.classes or, to leave it out, to "
            f"source.other_classes in {config}."
        )
    camera = ERPCamera(*limits)
    splits = {
        split: [_job(frame, source, label_of, camera, config) for frame in frames]
        for split, frames in recording.splits.items()
    }
    _check_origin((job for jobs in splits.values() for job in jobs), source, config)
    camera = replace(
        camera, height_m=source.camera_height_m or height_above_m(job.boxes for job in splits.get("train", ()))
    )
    splits = {split: [replace(job, camera=camera, mask=body) for job in jobs] for split, jobs in splits.items()}
    rendered = bool(recording.metadata.get("rendered"))
    convert_splits(
        target,
        dataset,
        list(source.classes),
        splits,
        rendered=rendered,
        skipped=recording.skipped,
        in_parts=bool(ann_files or version) and not rendered,
        source=source.as_json(),
        **mask_metainfo(body),
    )
