"""Supervisely's point-cloud projects and episodes: `meta.json` beside datasets with `pointcloud/` and `ann/`.

A box has its centre, and its width, length and height along its own x, y and z: at a yaw of 0 it faces the cloud's y.
Its radians turn it about the cloud's x, y and z, in that order. CVAT keeps other conventions in the same files.
"""

import math
import uuid
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from panoomni.io.images import write_image
from panoomni.io.label_tools.cuboids import Cuboid, Scene, ToolFrame, class_colour, from_xyz, save_json, to_xyz
from panoomni.io.label_tools.files import Files
from panoomni.io.label_tools.pcd import write_pcd
from panoomni.io.rows import note

TITLE = "Supervisely"
GEOMETRY = ("position", "dimensions", "rotation")
_SHAPE = "cuboid_3d"
_DATASET = "ds0"  # the only one that CVAT reads

CuboidReader = Callable[[Mapping[str, Any], Sequence[list[float]]], Cuboid | None]


def _cuboid(owner: Mapping[str, Any], geometry: Sequence[list[float]]) -> Cuboid:
    centre, size, angles = geometry
    stored = Cuboid.from_euler(owner["classTitle"], centre, size, angles, "xyz", str(owner["key"]))
    return replace(stored, size_m=stored.size_m[[1, 0, 2]], axes=stored.axes[:, [1, 0, 2]] * [1, -1, 1])


def _figures_by_cloud(files: Files, name: PurePosixPath, content: Any) -> dict[str, Sequence[Any]]:
    if name.name != "annotation.json":
        return {name.stem: content["figures"]}
    if (listing := name.with_name("frame_pointcloud_map.json")) not in files:
        raise ValueError(f"an episode needs {listing.name} beside it, so give the whole project")
    clouds = files.json(listing)
    figures = {clouds[str(frame["index"])]: frame["figures"] for frame in content["frames"]}
    return {cloud: figures.get(cloud, ()) for cloud in clouds.values()}


def read(files: Files, cuboid: CuboidReader = _cuboid, title: str = TITLE) -> Iterator[ToolFrame]:
    """The frames of every dataset. `cuboid` takes a figure's object and its `GEOMETRY`."""
    others = Counter[str]()
    for name in files.names:
        is_annotation = "ann" in name.parts[:-1] or name.name == "annotation.json" or name.name.endswith(".pcd.json")
        is_info = "pointcloud_info" in name.parts
        if name.suffix != ".json" or is_info or not (is_annotation or files.on_disk(name) == files.path):
            continue
        content, frames = files.json(name), []
        with files.reading(name, title):
            if isinstance(content, list):  # the specification shows an episode in a list
                (content,) = content
            owners = {one["key"]: one for one in content["objects"]}
            for cloud, figures in _figures_by_cloud(files, name, content).items():
                others.update(str(one["geometryType"]) for one in figures if one["geometryType"] != _SHAPE)
                found = [
                    cuboid(owners[one["objectKey"]], [from_xyz(one["geometry"][key]) for key in GEOMETRY])
                    for one in figures
                    if one["geometryType"] == _SHAPE
                ]
                frames.append(ToolFrame(cloud.removesuffix(".pcd"), name, [one for one in found if one]))
        yield from frames
    for shape, count in others.items():
        note(f"{files.path}: {count} figures of the kind {shape!r} are not cuboids, and were left out.")


def _geometry(box: Sequence[float]) -> tuple[Sequence[float], ...]:
    return box[:3], (box[4], box[3], box[5]), (0, 0, math.remainder(box[6] - math.pi / 2, math.tau))


def write(
    folder: Path,
    classes: Sequence[str],
    scenes: Iterable[Scene],
    geometry: Callable[[Sequence[float]], tuple[Sequence[float], ...]] = _geometry,
    colour: Callable[[int], str] = class_colour,
) -> None:
    """Make `folder` a point-cloud project. `geometry` gives a box's `GEOMETRY`, and `colour` a class's."""
    ids: dict[str, dict[str, int]] = {"tags": {}, "objects": {}, "figures": {}, "videos": {}}
    dataset, object_keys = folder / _DATASET, dict[tuple[str, int], dict[str, Any]]()

    def new_key(kind: str, id_field: str = "id") -> dict[str, Any]:
        number = ids[kind][key := uuid.uuid4().hex] = len(ids[kind])
        return {"key": key, id_field: number}

    for scene in scenes:
        write_pcd(dataset / "pointcloud" / f"{scene.stem}.pcd", scene.points_m, scene.colours)
        owners, figures = {}, []
        for name, number, box in scene.objects:
            owner = object_keys[name, number] = object_keys.get((name, number)) or new_key("objects")
            owners[name, number] = owner | {"classTitle": name, "tags": []}
            shape = dict(zip(GEOMETRY, map(to_xyz, geometry(box)), strict=True))
            figures.append(new_key("figures") | {"objectKey": owner["key"], "geometryType": _SHAPE, "geometry": shape})
        content = {"description": "", "tags": [], "objects": [*owners.values()], "figures": figures}
        save_json(dataset / "ann" / f"{scene.stem}.pcd.json", new_key("videos", "pointCloudId") | content)
        for view in scene.views:
            # Supervisely finds an image's calibration by its name alone, whatever its folder.
            image = dataset / "related_images" / f"{scene.stem}_pcd" / f"{scene.stem}_{view.name}.jpg"
            write_image(image, view.rgb)
            matrices = {"extrinsicMatrix": view.camera_from_cloud[:3], "intrinsicMatrix": view.intrinsics}
            camera = {"deviceId": view.name, "sensorsData": {k: m.ravel().tolist() for k, m in matrices.items()}}
            save_json(image.with_suffix(".jpg.json"), {"name": image.name, "meta": camera})
    listed = [
        {"title": name, "shape": _SHAPE, "color": colour(index), "geometry_config": {}}
        for index, name in enumerate(classes)
    ]
    save_json(folder / "meta.json", {"classes": listed, "tags": [], "projectType": "point_clouds"})
    save_json(folder / "key_id_map.json", ids)
