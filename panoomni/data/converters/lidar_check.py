"""Checking labels against a LiDAR's scans: the points in each box, and the points over the panorama."""

from collections.abc import Sequence
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from panoomni.data.converters.photo_job import PhotoJob
from panoomni.errors import PanoOmniError
from panoomni.geometry.sight import points_in_boxes
from panoomni.io.extrinsics import Extrinsics
from panoomni.io.point_clouds import read_points
from panoomni.io.rows import note
from panoomni.viz.figure import save_figure
from panoomni.viz.panorama import draw_on_panorama
from panoomni.viz.points import draw_points
from panoomni.viz.style import Mark

_T = TypeVar("_T")
FOLDER = "calibration"
_DRAWN, _COUNTED = 6, 100
_WIDTH_PX = 2048
_BOX_COLOUR = (255, 255, 255)


def _spread(items: Sequence[_T], most: int) -> list[_T]:
    return [items[index] for index in np.unique(np.linspace(0, len(items) - 1, most).round().astype(int))]


def _points(path: Path, extrinsics: Extrinsics | None) -> Tensor:
    points = read_points(path)
    points = points[points.any(1)]  # a ray with no return is often stored as zeros
    return torch.from_numpy(extrinsics.level_points(points) if extrinsics else points).float()


def _count_empty_boxes(scans: Sequence[tuple[PhotoJob, Path]], extrinsics: Extrinsics | None) -> None:
    empty, total, chosen = list[str](), 0, _spread(scans, _COUNTED)
    for job, path in chosen:
        points, boxes = _points(path, extrinsics), torch.from_numpy(job.boxes[np.array(job.labels) >= 0]).float()
        empty += [job.token for box in boxes if not points_in_boxes(points, box[None]).any()]
        total += len(boxes)
    told = f"{len(empty)} of the {total} boxes in {len(chosen)} scans hold no point"
    if 2 * len(empty) > total:
        note(
            f"{told}, so the boxes and the scans seem not to belong together. Check that both are in the LiDAR's "
            "frame, in metres, and that each scan is its image's."
        )
    else:
        print(f"{told}{f', first in {empty[0]}' if empty else ''}.")


def check_scans(scans: Sequence[tuple[PhotoJob, Path]], extrinsics: Extrinsics | None, out_dir: Path) -> None:
    """Say how many boxes hold no point, and draw some scans. Without `extrinsics`, they are in the boxes' frame."""
    _count_empty_boxes(scans, extrinsics)
    drawn = set()
    for job, path in _spread(scans, _DRAWN):
        try:
            photo = job.read(_WIDTH_PX)
        except PanoOmniError:  # the conversion reports it
            continue
        camera, image = photo.panorama.camera, Image.fromarray(photo.rgb)
        image = image.resize((_WIDTH_PX, round(_WIDTH_PX / camera.aspect)), Image.Resampling.BICUBIC)
        marks = [Mark(box, _BOX_COLOUR) for box in torch.from_numpy(job.boxes).float()]
        figure = draw_on_panorama(draw_points(image, camera, _points(path, extrinsics)), camera, marks)
        drawn.add(file := out_dir / FOLDER / f"{quote(job.token, safe='')[-150:]}.points.png")
        save_figure(figure, file)
    for stale in set((out_dir / FOLDER).glob("*.points.png")) - drawn:  # they would show an earlier calibration
        stale.unlink()
    if drawn:
        print(f"{len(drawn)} scans are drawn in {out_dir / FOLDER}. Their colours must change at the objects' edges.")
