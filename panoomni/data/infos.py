"""The one info format that every converter writes. docs/formats.md describes it."""

import pickle
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.paths import atomic_write

FORMAT_VERSION = 2  # only a file with a tilted image needs it; others are written as 1, which every release opens
CAMERA_KEY = "CAM_ERP"
RENDERED_MARK = "RENDERED.txt"  # at the root of a tree, it says that the images are rendered
IGNORED = -1  # the label of an object that is neither required nor a false positive
NO_INSTANCE = 65535  # in an instance map, as in Structured3D's

Record = dict[str, Any]


def make_record(
    token: str,
    img_path: str,
    size_px: tuple[int, int],
    camera: ERPCamera,
    boxes: Tensor,
    labels: Sequence[int],
    *,
    mask_path: str | None = None,
    unlabelled: Tensor | None = None,
    map_paths: Mapping[str, str] | None = None,
    level_from_camera: Sequence[Sequence[float]] | None = None,
) -> Record:
    """One item of `data_list`, in plain Python types so that it opens under any numpy.

    Args:
        token: The frame's unique name.
        img_path: The panorama, relative to the info file's folder.
        size_px: Its height and width.
        camera: Its camera.
        boxes: (N, 7) boxes in the panorama frame, by their centre.
        labels: N class indices, or `IGNORED`.
        mask_path: An image that is black where `img_path` shows nothing of the scene.
        unlabelled: (M, 4) regions that the dataset left unlabelled.
        map_paths: Any of `depth_path`, `semantic_path` and `instance_path`.
        level_from_camera: If the image is tilted, the (3, 3) rotation from its own frame into the panorama frame.

    Returns:
        The record, without the `sample_idx` that `write_infos` adds.
    """
    image = {
        "img_path": img_path,
        "mask_path": mask_path,
        "height": size_px[0],
        "width": size_px[1],
        "lat_range_deg": [camera.lat_min_deg, camera.lat_max_deg],
        "camera_height_m": camera.height_m,
        **(map_paths or {}),
        **({"level_from_camera": level_from_camera} if level_from_camera else {}),
    }
    return {
        "token": token,
        "images": {CAMERA_KEY: image},
        "instances": [
            {"bbox_3d": box, "bbox_label_3d": label} for box, label in zip(boxes.tolist(), labels, strict=True)
        ],
        "unlabelled_regions": [] if unlabelled is None else unlabelled.tolist(),
    }


def record_camera(record: Record) -> ERPCamera:
    """The camera of one item of `data_list`."""
    image = record["images"][CAMERA_KEY]
    lat_min_deg, lat_max_deg = image["lat_range_deg"]
    return ERPCamera(lat_min_deg, lat_max_deg, image.get("camera_height_m"))


def write_infos(
    path: Path, dataset: str, classes: Sequence[str], records: Sequence[Record], *, rendered: bool, **more: Any
) -> None:
    """Write an info file whole, or leave the one that is there. `more` goes into its `metainfo`."""
    tilted = any("level_from_camera" in record["images"][CAMERA_KEY] for record in records)
    metainfo = {
        "dataset": dataset,
        "categories": {name: index for index, name in enumerate(classes)},
        "info_version": "1.1",
        "format_version": FORMAT_VERSION if tilted else 1,
        "box_origin": [0.5, 0.5, 0.5],
        "rendered": rendered,
        **more,
    }
    data_list = [{"sample_idx": index, **record} for index, record in enumerate(records)]
    with atomic_write(path) as partial:
        partial.write_bytes(pickle.dumps({"metainfo": metainfo, "data_list": data_list}, protocol=4))


def read_infos(path: str | Path, remedy: str) -> tuple[dict[str, Any], list[Record]]:
    """The `metainfo` and `data_list` of an info file. `remedy` tells the user how to make the file."""
    try:
        infos = pickle.loads(Path(path).read_bytes())
    except FileNotFoundError as error:
        raise PanoOmniError(f"The info file {path} does not exist. {remedy}") from error
    except Exception as error:  # a damaged pickle can raise anything
        raise PanoOmniError(f"The info file {path} cannot be read ({error}). {remedy}") from error
    version = infos.get("metainfo", {}).get("format_version") if isinstance(infos, dict) else None
    if version is None:
        raise PanoOmniError(f"{path} is not a panoomni info file. {remedy}")
    if version > FORMAT_VERSION:
        raise PanoOmniError(f"{path} has format version {version}, from a newer panoomni. Upgrade panoomni.")
    return infos["metainfo"], infos["data_list"]
