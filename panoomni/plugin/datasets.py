"""Datasets that read panoomni's info files."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from filelock import FileLock
from mmdet3d.registry import DATASETS
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from panoomni.data.converters.driver import Target
from panoomni.data.converters.panoramic_rig import Source
from panoomni.data.infos import CAMERA_KEY, IGNORED, Record, read_infos, record_camera
from panoomni.errors import PanoOmniError
from panoomni.geometry.room_layout import RoomLayout
from panoomni.io.reports import describe_data
from panoomni.plugin.samples import to_lidar_boxes
from panoomni.plugin.transforms import keeps_the_scene
from panoomni.viz.style import PALETTE

_DROPPED = -2
_PATH_KEYS = ("img_path", "mask_path", "depth_path", "semantic_path")


def innermost_dataset(settings: Any) -> Any:
    """The config of the dataset in a dataloader's config, within any wrappers such as RepeatDataset."""
    return innermost_dataset(settings["dataset"]) if "dataset" in settings else settings


@DATASETS.register_module()
class ERPDataset(BaseDataset):
    """Panoramas and boxes from any converter's info file, whose paths are relative to its own folder.

    The classes are the file's. `metainfo=dict(classes=...)` picks or reorders them, and objects of the other classes
    become background. Frames with no object are kept.

    Args:
        variants: List each frame this many times, each time with a fixed mirror and colour change in place of random
            ones, so that its features can be cached. One epoch then fills the cache, with every rank equally busy.
        absent_classes: Classes in `metainfo` that the file need not have, so that unlike datasets can be joined.
        remedy: What to tell a user who has no info file.
        **kwargs: Those of mmengine's `BaseDataset`.
    """

    METAINFO: ClassVar[dict[str, Any]] = {"box_type_3d": "LiDAR", "palette": list(PALETTE)}
    remedy = "Make it with `panoomni convert`, or correct data_root; see data/README.md."

    def __init__(
        self, variants: int | None = None, remedy: str | None = None, absent_classes: Sequence[str] = (), **kwargs: Any
    ) -> None:
        self.variants, self.remedy, self.absent_classes = variants, remedy or self.remedy, absent_classes
        super().__init__(**kwargs)

    def check_metainfo(self, metainfo: Mapping[str, Any]) -> None:
        """A subclass may refuse the info file here."""

    def load_data_list(self) -> list[dict[str, Any]]:
        """The samples, before the pipeline."""
        metainfo, records = read_infos(self.ann_file, self.remedy)
        self.check_metainfo(metainfo)
        categories = metainfo["categories"]
        classes = tuple(self._metainfo.get("classes") or sorted(categories, key=categories.get))
        if unknown := [name for name in classes if name not in (*categories, *self.absent_classes)]:
            raise PanoOmniError(f"{self.ann_file} has no class {unknown[0]}. Choose from {', '.join(categories)}.")
        self._metainfo.update(describe_data(metainfo, Path(self.ann_file)), classes=classes)
        self._map_units = {
            "depth_unit_m": metainfo.get("depth_unit_m", 0.001),
            "semantic_ids": [metainfo["semantic_ids"].get(name, 0) for name in classes]
            if "semantic_ids" in metainfo
            else None,
        }
        self._label_of = {IGNORED: IGNORED} | {
            at: classes.index(name) for name, at in categories.items() if name in classes
        }
        print_log(f"{self.ann_file}: {len(records)} {'rendered ' if metainfo['rendered'] else ''}panoramas", "current")
        variants = range(self.variants) if self.variants else [None]
        return [{**sample, "variant": variant} for sample in map(self.parse_data_info, records) for variant in variants]

    def parse_data_info(self, record: Record) -> dict[str, Any]:
        """One sample from one item of the info file."""
        folder, image, instances = Path(self.ann_file).parent, record["images"][CAMERA_KEY], record["instances"]
        boxes = np.array([one["bbox_3d"] for one in instances], np.float32).reshape(-1, 7)
        labels = np.array([self._label_of.get(one["bbox_label_3d"], _DROPPED) for one in instances], np.int64)
        return {
            "token": record["token"],
            **{key: str(folder / image[key]) if image.get(key) else None for key in _PATH_KEYS},
            **{key: record[key] for key in ("ego_origin_m", "global_from_pano", "scene_group") if key in record},
            **self._map_units,
            "room_layout": record.get("room"),
            "ori_shape": (image["height"], image["width"]),
            "erp_camera": record_camera(record),
            "level_from_camera": image.get("level_from_camera"),
            "classes": self._metainfo["classes"],
            "gt_bboxes_3d": boxes[labels >= 0],
            "gt_labels_3d": labels[labels >= 0],
            "ignored_bboxes_3d": boxes[labels == IGNORED],
            "unlabelled_regions": np.array(record["unlabelled_regions"], np.float32).reshape(-1, 4),
        }

    def prepare_data(self, idx: int) -> Any:
        """Run the pipeline on one sample, whose boxes it sees as mmdet3d's."""
        sample = self.get_data_info(idx)  # stored as arrays, which unpickle many times faster
        for key in ("gt_bboxes_3d", "ignored_bboxes_3d"):
            sample[key] = to_lidar_boxes(torch.from_numpy(sample[key]))
        sample["room_layout"] = sample["room_layout"] and RoomLayout.from_json(sample["room_layout"])
        sample["shows_stored_scene"] = keeps_the_scene(self.pipeline.transforms)
        return self.pipeline(sample)


@DATASETS.register_module()
class Structured3DDataset(ERPDataset):
    """Structured3D. Its samples also have depth and semantic maps, which `LoadERPMaps` reads."""

    remedy = (
        "Sign Structured3D's agreement, download it, and run `panoomni convert structured3d --root-path FOLDER`. "
        "For a rendered stand-in, run `panoomni convert rendered-rooms --layout structured3d`."
    )


class _PanoramicRigDataset(ERPDataset):
    """A dataset that is converted as its config's `source` says. It refuses info files made with another."""

    name: str

    def __init__(self, source: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        self.source = source
        self.remedy = (
            f"It is unreleased. If you have it, run `panoomni convert {self.name} --root-path FOLDER`. "
            f"For a rendered stand-in, run `panoomni convert rendered-streets --layout {self.name}`."
        )
        super().__init__(**kwargs)

    def check_metainfo(self, metainfo: Mapping[str, Any]) -> None:
        if self.source is not None and not Source(**self.source).agrees_with(metainfo.get("source")):
            raise PanoOmniError(
                f"{self.ann_file} was converted with another `source` than this config has. Convert it again with "
                f"`panoomni convert {self.name} --root-path FOLDER --config CONFIG`."
            )


@DATASETS.register_module()
class SpheriverseDataset(_PanoramicRigDataset):
    """Spheriverse."""

    name = "spheriverse"


@DATASETS.register_module()
class PanoMMOccDataset(_PanoramicRigDataset):
    """PanoMMOcc."""

    name = "panommocc"


class _RenderedOnFirstUse(ERPDataset):
    """A small dataset that is rendered into `data_root` when its info file is missing."""

    scenes: str
    options: ClassVar[dict[str, Any]]

    def load_data_list(self) -> list[dict[str, Any]]:
        """The samples, before the pipeline."""
        from panoomni.data.converters import rendered  # only these datasets need Embree

        target = Target(Path(self.ann_file).parent, self.scenes)
        target.folder.mkdir(parents=True, exist_ok=True)
        with FileLock(target.folder / ".lock"):
            if not Path(self.ann_file).exists():
                with target.locked():
                    rendered.convert(target, self.scenes, **self.options)
        return super().load_data_list()


@DATASETS.register_module()
class ShapesDataset(_RenderedOnFirstUse):
    """A few built-in shapes in each frame."""

    scenes = "shapes"
    options: ClassVar[dict[str, Any]] = {"frames": (48, 8, 16)}


@DATASETS.register_module()
class SmallRoomsDataset(_RenderedOnFirstUse):
    """Rooms with built-in furniture, at 384 x 192."""

    scenes = "rooms"
    options: ClassVar[dict[str, Any]] = {"frames": (96, 8, 16), "meshes": "built-in", "size": (384, 192)}
