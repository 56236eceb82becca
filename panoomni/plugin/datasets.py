"""Datasets that read panoomni's info files."""

from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from filelock import FileLock
from mmdet3d.registry import DATASETS
from mmengine.dataset import BaseDataset
from mmengine.logging import print_log

from panoomni.data.converters import shapes
from panoomni.data.infos import CAMERA_KEY, IGNORED, Record, read_infos, record_camera
from panoomni.errors import PanoOmniError
from panoomni.plugin.samples import to_lidar_boxes
from panoomni.viz.style import PALETTE

_DROPPED = -2
_REMEDY = "Make it with `panoomni convert`, or correct data_root."


@DATASETS.register_module()
class ERPDataset(BaseDataset):
    """Panoramas and boxes from any converter's info file, whose paths are relative to its own folder.

    The classes are the file's. `metainfo=dict(classes=...)` picks or reorders them, and objects of the other classes
    become background. Frames with no object are kept.

    Args:
        variants: List each frame this many times, each time with a fixed mirror and colour change in place of random
            ones, so that its features can be cached. One epoch then fills the cache, with every rank equally busy.
        remedy: What to tell a user who has no info file.
        **kwargs: Those of mmengine's `BaseDataset`.
    """

    METAINFO: ClassVar[dict[str, Any]] = {"box_type_3d": "LiDAR", "palette": list(PALETTE)}

    def __init__(self, variants: int | None = None, remedy: str = _REMEDY, **kwargs: Any) -> None:
        self.variants, self.remedy = variants, remedy
        super().__init__(**kwargs)

    def load_data_list(self) -> list[dict[str, Any]]:
        """The samples, before the pipeline."""
        metainfo, records = read_infos(self.ann_file, self.remedy)
        categories = metainfo["categories"]
        classes = tuple(self._metainfo.get("classes") or sorted(categories, key=categories.get))
        if unknown := [name for name in classes if name not in categories]:
            raise PanoOmniError(f"{self.ann_file} has no class {unknown[0]}. Choose from {', '.join(categories)}.")
        self._metainfo.update(classes=classes, rendered=metainfo["rendered"])
        self._label_of = {IGNORED: IGNORED} | {categories[name]: label for label, name in enumerate(classes)}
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
            "img_path": str(folder / image["img_path"]),
            "mask_path": str(folder / image["mask_path"]) if image["mask_path"] else None,
            "ori_shape": (image["height"], image["width"]),
            "erp_camera": record_camera(record),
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
        return self.pipeline(sample)


@DATASETS.register_module()
class ShapesDataset(ERPDataset):
    """The built-in shapes, rendered into `data_root` on first use."""

    def load_data_list(self) -> list[dict[str, Any]]:
        """The samples, before the pipeline."""
        path = Path(self.ann_file)
        path.parent.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_name(".lock")):
            if not path.exists():
                shapes.convert(None, path.parent, "shapes", workers=1)
        return super().load_data_list()
