"""Rendered scenes in other datasets' own layouts, which then go through those datasets' converters."""

import csv
import io
import json
import math
import pickle
import shutil
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from panoomni.data.converters import custom, panoramic_rig, structured3d
from panoomni.data.converters.driver import Target, run_jobs
from panoomni.data.converters.jobs import Job, Outcome, Store
from panoomni.data.converters.render_job import RenderJob, depth_map
from panoomni.data.infos import IGNORED, RENDERED_MARK, Record
from panoomni.data.render.frames import Frame, level_from_camera
from panoomni.data.render.mesh import yaw_matrix
from panoomni.data.render.rigs import Rig
from panoomni.data.rigs.frames import pose, transform_boxes
from panoomni.errors import PanoOmniError
from panoomni.io.box_rows import BOX_COLUMNS
from panoomni.io.rows import FRAME_COLUMNS
from panoomni.paths import atomic_write

# As on the rig that Spheriverse's authors calibrated: the LiDAR has x right and y ahead, and the camera is above it
# and a little tilted.
_LIDAR_FROM_PANO = pose(yaw_matrix(math.pi / 2), (0, 0, 0.23))
_PITCH_DEG = 1.8
_RIG_NAMES = {"car": "Vehicle", "truck": "Vehicle", "bus": "Vehicle", "pedestrian": "Pedestrian", "cyclist": "Cyclist"}
_SCENE_KINDS = ("Urban", "Expressway", "Functional", "Structural", "Rural")  # dealt out in turn: the streets are alike
_RIG_CLASSES = list(dict.fromkeys(_RIG_NAMES.values()))


def _write_structured3d(job: RenderJob, frame: Frame, store: Store) -> Record:
    numbers = [n for n in range(structured3d.FIRST_SCENES[job.split], 3500) if n not in structured3d.INVALID_SCENES]
    scene, to_world = f"scene_{numbers[job.index]:05}", structured3d.PANO_FROM_WORLD
    room, camera_mm = (
        f"{scene}/2D_rendering/{job.index}/panorama",
        np.array([1500, -700, 1000 * (frame.camera.height_m or 0)]),
    )
    maps = {
        "rgb_rawlight": frame.rgb,
        "depth": depth_map(frame, 0.001),
        "semantic": frame.semantic,
        "instance": frame.instance,
    }
    for name, pixels in maps.items():
        store.put(f"{room}/full/{name}.png", pixels)
    store.put(f"{room}/camera_xyz.txt", " ".join(map(str, camera_mm)))
    boxes = [
        {
            "ID": index,
            "basis": (yaw_matrix(box[6] + math.pi / 2).T @ to_world).tolist(),
            "coeffs": (500 * box[[4, 3, 5]]).tolist(),
            "centroid": (1000 * box[:3] @ to_world + camera_mm).tolist(),
        }
        for index, box in enumerate(frame.boxes)
    ]
    store.put(f"{scene}/bbox_3d.json", json.dumps(boxes))
    return {}


@dataclass(frozen=True)
class _Job(Job):
    layout: str
    scene: RenderJob

    def run(self, store: Store) -> Outcome:
        frame = self.scene.render()
        if self.layout == "structured3d":
            record = _write_structured3d(self.scene, frame, store)
        else:
            names = [self.scene.kind.classes[label] for label in frame.labels if label != IGNORED]
            boxes = frame.boxes[np.not_equal(frame.labels, IGNORED)].tolist()
            path = store.save("images", self.scene.token, ".jpg", frame.rgb)
            record = {
                "token": self.scene.token,
                "path": path,
                "names": names,
                "boxes": boxes,
                "height_m": frame.camera.height_m,
            }
        return Outcome({**record, "split": self.scene.split, "files": store.written})


def _rig_entry(record: Record, rig: Rig, old: bool) -> dict[str, Any]:
    """One frame of an mmdet3d info file. The old layout gets FLU camera axes, and the new one optical axes."""
    wanted = [index for index, name in enumerate(record["names"]) if name in _RIG_NAMES]
    boxes = transform_boxes(np.reshape(record["boxes"], (-1, 7))[wanted], _LIDAR_FROM_PANO)
    names = [_RIG_NAMES[record["names"][index]] for index in wanted]
    placed = _LIDAR_FROM_PANO @ pose(
        level_from_camera(rig) @ panoramic_rig.CAMERA_AXES["FLU" if old else "RDF"].T, (0, 0, 0)
    )
    if old:
        camera = {
            "data_path": record["path"],
            "sensor2lidar_rotation": placed[:3, :3],
            "sensor2lidar_translation": placed[:3, 3],
        }
        return {"token": record["token"], "cams": {"CAM_FRONT": camera}, "gt_boxes": boxes, "gt_names": np.array(names)}
    camera = {"img_path": record["path"], "lidar2cam": np.linalg.inv(placed).tolist()}
    instances = [
        {"bbox_3d": box, "bbox_label_3d": _RIG_CLASSES.index(name)}
        for box, name in zip(boxes.tolist(), names, strict=True)
    ]
    return {"token": record["token"], "images": {"CAM_FRONT": camera}, "instances": instances}


def _write_info_files(root: Path, layout: str, rig: Rig, records: Sequence[Record]) -> None:
    old, by_split = layout == "spheriverse", defaultdict[str, list[Record]](list)
    for record in records:
        entries = by_split[record["split"]]
        scene = {"scenes": {"scene_idx1": _SCENE_KINDS[len(entries) % len(_SCENE_KINDS)]}} if old else {}
        entries.append(_rig_entry(record, rig, old) | scene)
    about = {"rendered": True, "lat_range_deg": list(rig.lat_range_deg)}
    categories = {name: index for index, name in enumerate(_RIG_CLASSES)}
    for split, entries in by_split.items():
        content = (
            {"metadata": about, "infos": entries}
            if old
            else {"metainfo": {**about, "categories": categories}, "data_list": entries}
        )
        with atomic_write(root / f"{layout}_{split}.pkl") as partial:
            partial.write_bytes(pickle.dumps(content))


def _write_table(root: Path, records: Sequence[Record]) -> None:
    text = io.StringIO()
    table = csv.writer(text, lineterminator="\n")
    table.writerow(["image", "split", *FRAME_COLUMNS, "class", *BOX_COLUMNS, "yaw_deg"])
    for record in records:
        objects = [
            [name, *np.round([*box[:6], math.degrees(box[6])], 3)]
            for name, box in zip(record["names"], record["boxes"], strict=True)
        ]
        table.writerows(
            [record["path"], record["split"], record["height_m"], 0, 0, *cells] for cells in objects or [[]]
        )
    Store(root).put("boxes.csv", text.getvalue())


def _claim(root: Path) -> None:
    if root.exists() and any(root.iterdir()) and not (root / RENDERED_MARK).exists():
        raise PanoOmniError(f"{root} holds files that were not rendered. Give another --out-dir.")
    Store(root).put(
        RENDERED_MARK, "panoomni rendered everything in this folder, and replaces it when it renders again.\n"
    )


def _remove_earlier(root: Path, records: Sequence[Record]) -> None:
    """What other settings left behind would be converted too. The journal says which files those runs wrote."""
    current = {path for record in records for path in record["files"]}
    for entry in (root / ".journal").glob("*.json"):
        for path in set(json.loads(entry.read_bytes())["written"]) - current:
            (root / path).unlink(missing_ok=True)
    for scene in root.glob("scene_*"):
        if not any(path.is_file() for path in scene.rglob("*")):
            shutil.rmtree(scene)


def write_stand_in(target: Target, layout: str, scenes: Sequence[RenderJob]) -> None:
    """Render `scenes` into `raw/` in the layout of the dataset `layout`, and convert them from there."""
    if not scenes:
        raise PanoOmniError("--frames asks for no scene.")
    root, rig = target.folder / "raw", scenes[0].rig
    if layout == "structured3d":
        if rig.lat_range_deg != (-90, 90) or any(
            job.index >= (2990 if job.split == "train" else 249) for job in scenes
        ):
            raise PanoOmniError("Structured3D's layout takes whole spheres, and at most 2990, 249 and 249 scenes.")
    elif layout != "custom":
        rig = replace(rig, pitch_deg=_PITCH_DEG)
    _claim(root)
    if layout == "structured3d":  # its files have fixed names, so a killed run would leave new images with old boxes
        for split in target.earlier_splits():
            target.set_aside(split)
    jobs = [_Job(layout, replace(job, rig=rig)) for job in scenes]
    records = [outcome.record for outcome in run_jobs(jobs, root, target.workers, "rendering") if outcome.record]
    _remove_earlier(root, records)
    if layout == "structured3d":
        structured3d.convert(target, root)
    elif layout == "custom":
        _write_table(root, records)
        custom.convert(target, root, lat_range=rig.lat_range_deg, box_origin="middle")
    else:
        _write_info_files(root, layout, rig, records)
        files = [root / f"{layout}_{split}.pkl" for split in dict.fromkeys(record["split"] for record in records)]
        panoramic_rig.convert(target, layout, root, ann_files=files)
