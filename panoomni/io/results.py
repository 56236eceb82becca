"""The result JSON of one panorama. docs/formats.md describes it."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from panoomni.geometry.boxes import to_bottom_centre
from panoomni.geometry.camera import ERPCamera
from panoomni.models.structures import Detections
from panoomni.paths import atomic_write

FORMAT_VERSION = 1


def result_json(found: Detections, classes: Sequence[str], camera: ERPCamera) -> dict[str, Any]:
    """mmdet3d's keys, with boxes by their bottom centre, and what is needed to read them."""
    return {
        "format_version": FORMAT_VERSION,
        "classes": list(classes),
        "camera": asdict(camera),
        "box_type_3d": "LiDAR",
        "labels_3d": found.labels.tolist(),
        "scores_3d": found.scores.tolist(),
        "bboxes_3d": to_bottom_centre(found.boxes).tolist(),
    }


def write_json(path: Path, content: Mapping[str, Any]) -> None:
    """Write `content` as one line, whole or not at all."""
    with atomic_write(path) as partial:
        partial.write_text(json.dumps(content, allow_nan=False) + "\n", encoding="utf-8")


def write_result(path: Path, found: Detections, classes: Sequence[str], camera: ERPCamera) -> None:
    """Write `result_json`."""
    write_json(path, result_json(found, classes, camera))
