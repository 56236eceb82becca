"""Predictions in the layout of a nuScenes submission. docs/formats.md describes it."""

import json
import math
from collections.abc import Sequence
from pathlib import Path

from panoomni.metrics.nuscenes import Frame
from panoomni.paths import atomic_write

FORMAT_VERSION = 1


def write_submission(path: Path, tokens: Sequence[str], frames: Sequence[Frame], classes: Sequence[str]) -> None:
    """Write each frame's predictions under its token, in its panorama's frame. A frame with none is listed too."""
    results = {
        token: [
            {
                "sample_token": token,
                "translation": [x, y, z],
                "size": [width, length, height],
                "rotation": [math.cos(yaw / 2), 0.0, 0.0, math.sin(yaw / 2)],
                "velocity": [0.0, 0.0],
                "detection_name": classes[label],
                "detection_score": score,
                "attribute_name": "",
            }
            for (x, y, z, length, width, height, yaw), score, label in zip(
                frame.boxes.tolist(), frame.scores.tolist(), frame.labels.tolist(), strict=True
            )
        ]
        for token, frame in zip(tokens, frames, strict=True)
    }
    sensors = {"use_camera": True, "use_lidar": False, "use_radar": False, "use_map": False, "use_external": True}
    meta = {**sensors, "format_version": FORMAT_VERSION, "frame": "panorama"}
    with atomic_write(path) as partial:
        partial.write_text(json.dumps({"meta": meta, "results": results}, allow_nan=False), encoding="utf-8")
