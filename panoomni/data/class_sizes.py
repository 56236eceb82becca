"""Each class's usual box, measured on the training labels."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from panoomni.data.infos import Record, record_camera

_MIN_SPREAD, _PRIOR_SPREAD = 0.04, 0.15
_ON_GROUND_M, _ON_GROUND_SLOPE, _GROUNDED_SHARE = 0.25, 0.03, 0.7


def measure_classes(categories: Mapping[str, int], records: Sequence[Record]) -> dict[str, dict[str, Any]]:
    """`ClassPrior`'s `size_m`, `spread`, `grounded` and `faces_camera`, for each class with a box in `records`."""
    log_sizes, grounded, away = defaultdict(list), defaultdict(list), defaultdict(list)
    for record in records:
        boxes = np.reshape([one["bbox_3d"] for one in record["instances"]], (-1, 7))
        depths_m = boxes[:, 5] / 2 - boxes[:, 2]
        # With no camera height, the lowest objects show where the ground is.
        ground_m = record_camera(record).height_m or (np.quantile(depths_m, 0.8) if len(boxes) else 0)
        slack_m = _ON_GROUND_M + _ON_GROUND_SLOPE * np.hypot(boxes[:, 0], boxes[:, 1])
        for one, box, stands in zip(record["instances"], boxes, np.abs(depths_m - ground_m) < slack_m, strict=True):
            log_sizes[one["bbox_label_3d"]].append(np.log(box[3:6]))
            grounded[one["bbox_label_3d"]].append(stands)
            away[one["bbox_label_3d"]].append(np.cos(box[6] - np.arctan2(box[1], box[0])))
    result = {}
    for name, label in categories.items():
        if count := len(log_sizes[label]):
            # One imagined object of the usual spread keeps a few labels from seeming exact.
            spread = np.sqrt((count * np.var(log_sizes[label], 0) + _PRIOR_SPREAD**2) / count).clip(_MIN_SPREAD)
            result[name] = {
                "size_m": np.exp(np.mean(log_sizes[label], 0)).round(3).tolist(),
                "spread": spread.round(3).tolist(),
                "grounded": bool(np.mean(grounded[label]) >= _GROUNDED_SHARE),
                "faces_camera": bool(np.mean(away[label]) < 0),
            }
    return result
