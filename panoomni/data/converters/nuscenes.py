"""nuScenes, with its six cameras stitched into one panorama."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch

from panoomni.data.converters.body_mask import BodyMask, mask_metainfo
from panoomni.data.converters.driver import Target, convert_splits
from panoomni.data.converters.jobs import Job, Outcome, Store
from panoomni.data.infos import make_record
from panoomni.data.rigs.frames import Recording, RigFrame, pose, transform_boxes
from panoomni.data.rigs.info_files import read_info_files
from panoomni.data.rigs.tables import find_tables, read_tables
from panoomni.data.warp import PinholeImage, warp_to_sphere
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.io.images import read_rgb
from panoomni.io.rig_presets import LAT_RANGES_DEG

CLASSES = (
    "car",
    "truck",
    "trailer",
    "bus",
    "construction_vehicle",
    "bicycle",
    "motorcycle",
    "pedestrian",
    "traffic_cone",
    "barrier",
)
CAMERA = ERPCamera(*LAT_RANGES_DEG["nuscenes"])
SIZE_PX = (512, 4096)
_STITCHED = "the stitched panorama"


@dataclass(frozen=True)
class _Job(Job):
    frame: RigFrame
    mask: BodyMask | None = None

    @property
    def sources(self) -> list[Path]:
        return [camera.path for camera in self.frame.cameras.values()]

    def run(self, store: Store) -> Outcome:
        frame, cameras = self.frame, list(self.frame.cameras.values())
        if (
            frame.ego_from_lidar is None
            or frame.global_from_ego is None
            or any(one.intrinsics is None for one in cameras)
        ):
            raise PanoOmniError(f"The sample {frame.token} lacks an ego pose or a camera's intrinsics.")
        # The panorama is taken from amid the cameras, with the ego frame's axes. That frame's origin is on the road.
        centre_m = np.mean([(frame.ego_from_lidar @ one.lidar_from_camera)[:3, 3] for one in cameras], 0)
        pano_from_lidar = pose(np.eye(3), -centre_m) @ frame.ego_from_lidar
        images = []
        for one in cameras:
            placed = torch.from_numpy(pano_from_lidar @ one.lidar_from_camera)
            images.append(
                PinholeImage(read_rgb(one.path), torch.tensor(one.intrinsics), placed[:3, :3], placed[:3, 3].tolist())
            )
        camera = replace(CAMERA, height_m=float(centre_m[2]))
        rgb, covered = warp_to_sphere(images, camera, SIZE_PX)
        if self.mask:
            covered &= self.mask.kept(SIZE_PX, _STITCHED)
        img_path, mask_path = (
            store.save("panoramas", frame.token, ".jpg", rgb),
            store.save("masks", frame.token, ".png", covered),
        )
        boxes, labels, dropped = frame.wanted({name: label for label, name in enumerate(CLASSES)})
        in_panorama = torch.from_numpy(transform_boxes(boxes, pano_from_lidar))
        record = make_record(frame.token, img_path, SIZE_PX, camera, in_panorama, labels, mask_path=mask_path)
        global_from_pano = frame.global_from_ego @ pose(np.eye(3), centre_m)
        placement = {"ego_origin_m": (-centre_m).tolist(), "global_from_pano": global_from_pano.tolist()}
        return Outcome({**record, **placement}, counts=dropped)


def _read_official(folder: Path) -> Recording:
    try:
        from nuscenes.eval.detection.utils import category_to_detection_name
        from nuscenes.utils.splits import create_splits_scenes
    except ImportError as error:
        raise PanoOmniError(f"The official splits need nuscenes-devkit ({error}). Run `panoomni setup`.") from error
    official, prefix = create_splits_scenes(), "mini_" if folder.name.endswith("mini") else ""
    split_of = {scene: split for split in ("train", "val", "test") for scene in official.get(prefix + split, ())}
    recording = read_tables(folder, split_of.get)
    for frames in recording.splits.values():
        frames[:] = [
            replace(one, names=[category_to_detection_name(name) or name for name in one.names]) for one in frames
        ]
    return recording


def convert(
    target: Target,
    root: Path,
    version: str | None = None,
    ann_files: Sequence[Path] = (),
    box_order: str | None = None,
    mask: Path | None = None,
) -> None:
    """Convert the tables under `root` or, if there are none or `ann_files` are given, mmdet3d's info files.

    `mask` is an image that is black on the car's body, where the stitched panoramas show it.
    """
    if body := BodyMask.of(mask) if mask else None:
        body.kept(SIZE_PX, _STITCHED)  # one of another shape is refused now
    if not ann_files and (folder := find_tables(root, version)):
        recording = _read_official(folder)
    elif files := ann_files or sorted(root.glob("[!.]*.pkl")):
        recording = read_info_files(root, files, box_order, "Give the right --box-order.")
    else:
        raise PanoOmniError(f"{root} must hold samples/ and either v1.0-trainval/, v1.0-mini/ or mmdet3d's info files.")
    splits = {split: [_Job(frame, body) for frame in frames] for split, frames in recording.splits.items()}
    convert_splits(target, "nuscenes", CLASSES, splits, skipped=recording.skipped, in_parts=True, **mask_metainfo(body))
