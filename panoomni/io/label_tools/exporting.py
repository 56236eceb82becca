"""From labelled images to a project that a labelling tool opens."""

import itertools
import shutil
import tempfile
import uuid
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor
from tqdm import tqdm

from panoomni.errors import PanoOmniError
from panoomni.geometry.placement import tilt_rotation
from panoomni.io.box_table import LabelledImage
from panoomni.io.depth import read_depth
from panoomni.io.extrinsics import Extrinsics
from panoomni.io.frame_reader import FrameReader
from panoomni.io.label_tools import scenery
from panoomni.io.label_tools.cuboids import Scene
from panoomni.io.label_tools.manifest import MANIFEST, Manifest, frame_stem
from panoomni.io.label_tools.sources import Labelled, Surroundings
from panoomni.io.label_tools.tools import Tool
from panoomni.io.photos import Photo, read_photo
from panoomni.io.point_clouds import read_points
from panoomni.io.results import write_json
from panoomni.io.splats import read_splats
from panoomni.io.tables import printable

MAX_FRAMES = 10_000
OWN, ROOM, MADE = "your own point clouds", "the points that `detect` estimated", "points made from the boxes"


def _check_free(out: Path) -> None:
    if out.exists() and not (out.is_dir() and out.suffix.lower() != ".zip" and not any(out.iterdir())):
        raise PanoOmniError(f"{out} already exists, and may hold someone's labels. Choose another --out.")


def _in_panorama_frame(one: LabelledImage, extrinsics: Extrinsics | None) -> LabelledImage:
    if not one.in_lidar_frame:
        if extrinsics and (one.capture.pitch_deg, one.capture.roll_deg) == (None, None):
            raise PanoOmniError(
                f"The boxes of {one.image} may be in the LiDAR's frame or the panorama's. For the first, add a column "
                "in_lidar_frame that holds 1. For the second, give the camera's pitch_deg and roll_deg."
            )
        return one
    if extrinsics is None:
        raise PanoOmniError(f"The boxes of {one.image} are in a LiDAR's frame. Give --extrinsics.")
    capture = replace(one.capture, pitch_deg=extrinsics.pitch_deg, roll_deg=extrinsics.roll_deg)
    return replace(one, boxes=extrinsics.level_boxes(one.boxes), capture=capture, in_lidar_frame=False)


def _photos(images: Sequence[LabelledImage]) -> Iterator[Photo]:
    """Each one's level panorama."""
    with closing(FrameReader()) as reader:
        for one in images:
            path, capture = one.image, one.capture
            yield read_photo(path, capture) if one.frame is None else reader.photo(path, one.frame, capture)


def _tool_classes(images: Sequence[LabelledImage], tool: Tool) -> dict[str, tuple[str, bool]]:
    """No tool can mark a box as ignored, so those get classes of their own."""
    classes: dict[str, tuple[str, bool]] = {}
    pairs = {pair for one in images for pair in zip(one.names, map(bool, one.ignored), strict=True)}
    for name, ignored in sorted(pairs | {(name, False) for name, _ in pairs if name}):
        wanted = tool.class_name(printable(f"{name} (ignored)" if ignored else name).strip())
        free = (f"{wanted}{number}" for number in itertools.chain([""], itertools.count(2)))
        classes[next(one for one in free if one not in classes)] = (name, ignored)
    return classes


def _tool_ids(images: Sequence[LabelledImage]) -> list[list[int]]:
    """A number for each box. An object has one all through its video or its tour."""
    known = [(key, name) for one in images for key, name in zip(one.ids, one.names, strict=False) if key is not None]
    # Photos that were detected singly each count from 1, which shows as one id with several classes.
    is_shared = len(set(known)) == len(dict(known))
    fresh = itertools.count(max((key for key, _ in known if isinstance(key, int)), default=0) + 1)
    numbers: dict[object, int] = {}

    def number(key: int | str | None, source: Path) -> int:
        if key is None or (is_shared and isinstance(key, int)):
            return next(fresh) if key is None else int(key)
        if (scoped := key if is_shared else (key, source)) not in numbers:
            numbers[scoped] = next(fresh)
        return numbers[scoped]

    return [[number(key, one.image) for key in one.ids or [None] * len(one.names)] for one in images]


@dataclass
class _Export:
    tool: Tool
    extrinsics: Extrinsics | None
    tag: str = field(default_factory=lambda: uuid.uuid4().hex[:8])
    images: dict[str, LabelledImage] = field(default_factory=dict)
    kinds: Counter[str] = field(default_factory=Counter)

    def _points(self, one: LabelledImage, around: Surroundings, photo: Photo) -> tuple[str, Tensor]:
        camera = photo.panorama.camera
        if one.point_cloud and self.extrinsics:
            points_m = torch.from_numpy(self.extrinsics.level_points(read_points(one.point_cloud)))
            # The image may have been levelled by another tilt than the camera has against the LiDAR.
            tilt = tilt_rotation(self.extrinsics.pitch_deg, self.extrinsics.roll_deg)
            return OWN, (points_m @ tilt @ photo.placement.level_from_camera.T).float()
        if one.point_cloud:
            return OWN, torch.from_numpy(read_points(one.point_cloud)).float()
        if around.depth:  # which is finer than the Gaussians
            points_m = scenery.depth_points(camera, torch.from_numpy(read_depth(around.depth)))
            return ROOM, scenery.without_ceiling(points_m, around.room)
        if around.splats:
            return ROOM, scenery.without_ceiling(torch.from_numpy(read_splats(around.splats)[0]), around.room)
        camera = replace(camera, height_m=camera.height_m or around.camera_height_m)
        return MADE, scenery.made_points(camera, torch.from_numpy(one.boxes).float(), around.room)

    def scenes(
        self, labelled: Sequence[Labelled], classes: Mapping[str, tuple[str, bool]], numbers: Sequence[Sequence[int]]
    ) -> Iterator[Scene]:
        names = {own: name for name, own in classes.items()}
        photos = tqdm(_photos([one for one, _ in labelled]), total=len(labelled), leave=False, disable=None)
        for index, ((one, around), photo, ids) in enumerate(zip(labelled, photos, numbers, strict=True)):
            if photo.tilt_is_estimated:  # the boxes are corrected on the panorama as it is levelled here
                tilt = photo.placement
                one = replace(one, capture=replace(one.capture, pitch_deg=tilt.pitch_deg, roll_deg=tilt.roll_deg))
            stem = frame_stem(index, one, self.tag)
            # A table's scans are in the frame of its boxes, which a LiDAR's no longer are.
            self.images[stem] = replace(one, point_cloud=None) if self.extrinsics else one
            kind, points_m = self._points(one, around, photo)
            self.kinds[kind] += 1
            if not len(points_m):  # no tool opens an empty cloud
                points_m = scenery.made_points(replace(photo.panorama.camera, lat_min_deg=-90), torch.zeros(0, 7))
            titles = [names[name, bool(ignored)] for name, ignored in zip(one.names, one.ignored, strict=True)]
            objects = list(zip(titles, ids, one.boxes.tolist(), strict=True))
            colours = scenery.point_colours(photo.panorama, points_m).numpy()
            views = scenery.side_views(photo.panorama) if self.tool.shows_views else []
            yield Scene(stem, objects, points_m.numpy(), colours, photo.rgb, views)


def export_labels(
    labelled: Sequence[Labelled], tool: Tool, out: Path, extrinsics: Extrinsics | None = None
) -> Counter[str]:
    """Write a project in the level panorama frame, whole or not at all.

    Args:
        labelled: The images, with each video's frames in order.
        tool: What is to open it.
        out: A new folder or zip.
        extrinsics: They move each `point_cloud`, and boxes that are in the LiDAR's frame, into the panorama's.

    Returns:
        How many frames show each kind of points: `OWN`, `ROOM` or `MADE`.
    """
    _check_free(out)
    if len(labelled) > MAX_FRAMES:
        raise PanoOmniError(f"{len(labelled):,} frames are more than the {MAX_FRAMES:,} of one project. Give --every.")
    labelled = [(_in_panorama_frame(one, extrinsics), around) for one, around in labelled]
    images, export, is_zip = [one for one, _ in labelled], _Export(tool, extrinsics), out.suffix.lower() == ".zip"
    classes, numbers = _tool_classes(images, tool), _tool_ids(images)
    each = (zip(row, one.ids or [None] * len(row), strict=True) for row, one in zip(numbers, images, strict=True))
    ids = {str(number): key for pairs in each for number, key in pairs}
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(".partial", ".", out.parent) as scratch:
        folder = Path(scratch, "project")
        tool.write(folder, list(classes), export.scenes(labelled, classes, numbers))
        manifest = Manifest(export.tag, classes, ids, export.images)
        write_json(folder / MANIFEST, manifest.to_json(out.parent if is_zip else out))
        whole = Path(shutil.make_archive(str(folder.absolute()), "zip", folder)) if is_zip else folder
        _check_free(out)
        if out.exists():
            out.rmdir()
        whole.rename(out)
    return export.kinds
