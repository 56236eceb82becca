"""JRDB, with its cylindrical panoramas resampled to equirectangular ones."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
import yaml

from panoomni.data.converters.body_mask import BodyMask, mask_metainfo
from panoomni.data.converters.driver import Target, convert_splits
from panoomni.data.converters.jobs import Job, Outcome, Store
from panoomni.data.infos import IGNORED, make_record
from panoomni.data.rigs.frames import MALFORMED, Floats, height_above_m
from panoomni.data.warp import unroll_cylinder
from panoomni.errors import PanoOmniError
from panoomni.geometry.sampling import cylinder_to_erp
from panoomni.io.images import read_rgb

CLASSES = ("pedestrian",)
VAL_SEQUENCES = (
    "clark-center-2019-02-28_1",
    "gates-ai-lab-2019-02-08_0",
    "huang-2-2019-01-25_0",
    "meyer-green-2019-03-16_0",
    "nvidia-aud-2019-04-18_0",
    "tressider-2019-03-16_1",
    "tressider-2019-04-26_2",
)
SIZE_PX = (480, 3760)
MIN_POINTS = 10  # the benchmark ignores boxes with fewer LiDAR points
_FOLDERS = {"train": "train_dataset_with_activity", "test": "test_dataset_without_labels"}
_MIN_STEP_M, _MIN_STEPS = 0.04, 100


@dataclass(frozen=True)
class _Job(Job):
    """One frame. `boxes` (N, 7) end in the file's `rot_z`, which `yaw_sign` turns into a yaw."""

    token: str
    path: Path
    cylinder_px: tuple[float, float]
    boxes: Floats
    labels: tuple[int, ...] = ()
    people: tuple[str, ...] = ()
    yaw_sign: int = -1
    camera_height_m: float | None = None
    mask: BodyMask | None = None

    @property
    def sources(self) -> tuple[Path]:
        return (self.path,)

    def run(self, store: Store) -> Outcome:
        rgb = read_rgb(self.path)
        if rgb.shape[:2] != SIZE_PX:
            raise PanoOmniError(f"{self.path} is {rgb.shape[1]} x {rgb.shape[0]}; the calibration is for 3760 x 480.")
        rgb, camera = unroll_cylinder(rgb, *self.cylinder_px)
        boxes, camera = (
            torch.from_numpy(self.boxes * [1, 1, 1, 1, 1, 1, self.yaw_sign]),
            replace(camera, height_m=self.camera_height_m),
        )
        img_path = store.save("panoramas", self.token, ".jpg", rgb)
        size_px, mask_path = (rgb.shape[0], rgb.shape[1]), None
        if self.mask:
            kept = torch.from_numpy(self.mask.kept(SIZE_PX, self.path))[None].byte()
            unrolled = cylinder_to_erp(kept, camera, size_px[0], blend=False)[0].bool().numpy()
            mask_path = store.save("masks", self.token, ".png", unrolled)
        record = make_record(self.token, img_path, size_px, camera, boxes, self.labels, mask_path=mask_path)
        return Outcome(record, counts={f"boxes ignored: under {MIN_POINTS} LiDAR points": self.labels.count(IGNORED)})


def _cylinder_px(path: Path) -> tuple[float, float]:
    """The stitched image's focal length and horizon row: the medians over the five cameras that it is made of."""
    try:
        cameras = yaml.safe_load(path.read_bytes())["cameras"]
        rows = [[float(value) for value in cameras[f"sensor_{index}"]["K"].split()[4:6]] for index in range(0, 10, 2)]
        focal_px, horizon_px = np.median(rows, 0).tolist()
    except (OSError, yaml.YAMLError, *MALFORMED) as error:
        raise PanoOmniError(f"{path} cannot be read ({error!r}). Unpack JRDB's calibration archive there.") from error
    return focal_px, horizon_px


def _with_labels(job: _Job, objects: Iterable[Mapping[str, Any]]) -> _Job:
    objects = [one for one in objects if one["label_id"].startswith("pedestrian")]
    rows = [[one["box"][key] for key in ("cx", "cy", "cz", "l", "w", "h", "rot_z")] for one in objects]
    boxes = np.array(rows, float).reshape(-1, 7)
    if not (np.isfinite(boxes).all() and (boxes[:, 3:6] > 0).all()):
        raise ValueError("a box is not finite or has no size")
    labels = (
        0 if one.get("attributes", {}).get("num_points", MIN_POINTS) >= MIN_POINTS else IGNORED for one in objects
    )
    return replace(job, boxes=boxes, labels=tuple(labels), people=tuple(one["label_id"] for one in objects))


def _labelled(jobs: list[_Job], path: Path, skipped: list[str]) -> list[_Job]:
    try:
        frames = {Path(name).stem: objects for name, objects in json.loads(path.read_bytes())["labels"].items()}
    except (OSError, *MALFORMED) as error:
        skipped.append(f"{path} cannot be read ({error!r}), so its {len(jobs)} frames are left out.")
        return []
    kept = []
    for job in jobs:
        try:
            kept.append(_with_labels(job, frames[job.path.stem]))
        except MALFORMED as error:
            skipped.append(f"{path} has no readable labels for frame {job.path.stem} ({error!r}).")
    return kept


def _yaw_sign(sequences: Iterable[list[_Job]]) -> int:
    """JRDB's toolkit turns a box by minus `rot_z`. People walk forwards, so their tracks can show otherwise."""
    agreement = []
    for before, after in (pair for jobs in sequences for pair in pairwise(jobs)):
        shared = [(index, after.people.index(name)) for index, name in enumerate(before.people) if name in after.people]
        for first, second in shared:
            (x, y), turn = after.boxes[second, :2] - before.boxes[first, :2], before.boxes[first, 6]
            if np.hypot(x, y) > _MIN_STEP_M:
                agreement.append(np.sin(turn) * y / np.hypot(x, y))
    mean = float(np.mean(agreement)) if len(agreement) >= _MIN_STEPS else 0.0
    sign, evidence = 1 if mean > 0.1 else -1, "people's tracks show" if abs(mean) > 0.1 else "JRDB's toolkit has it"
    print(f"Yaw is {'plus' if sign > 0 else 'minus'} rot_z, as {evidence}.")
    return sign


def convert(target: Target, root: Path, every: int = 1, mask: Path | None = None) -> None:
    """Convert the JRDB tree at `root`, keeping one training frame in `every`.

    `mask` is an image that is black on the robot's body, where JRDB's stitched images show it.
    """
    if body := BodyMask.of(mask) if mask else None:
        body.kept(SIZE_PX, "JRDB's images")  # one of another shape is refused now
    folders = (
        {"train": root} if (root / "labels").is_dir() else {split: root / name for split, name in _FOLDERS.items()}
    )
    if not (folders["train"] / "images" / "image_stitched").is_dir():
        raise PanoOmniError(
            f"{root} must hold {_FOLDERS['train']}/ with images/image_stitched, labels/labels_3d and calibration."
        )
    cylinder_px, skipped = _cylinder_px(folders["train"] / "calibration" / "cameras.yaml"), list[str]()
    sequences: dict[str, list[list[_Job]]] = {"train": [], "val": [], "test": []}
    for split, folder in folders.items():
        for sequence in sorted(filter(Path.is_dir, folder.glob("images/image_stitched/*"))):
            paths = sorted(sequence.glob("[!.]*.jpg"))
            jobs = [_Job(f"{sequence.name}_{path.stem}", path, cylinder_px, np.zeros((0, 7))) for path in paths]
            if split == "train":
                jobs = _labelled(jobs, folder / "labels" / "labels_3d" / f"{sequence.name}.json", skipped)
            sequences["val" if sequence.name in VAL_SEQUENCES else split].append(jobs)
    height_m = height_above_m(job.boxes for jobs in sequences["train"] for job in jobs)
    sign = _yaw_sign(sequences["train"] + sequences["val"])
    splits = {
        split: [
            replace(job, yaw_sign=sign, camera_height_m=height_m, mask=body)
            for jobs in lists
            for job in jobs[:: every if split == "train" else 1]
        ]
        for split, lists in sequences.items()
    }
    convert_splits(target, "jrdb", CLASSES, splits, skipped=skipped, **mask_metainfo(body))
