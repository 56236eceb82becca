"""labelCloud: `pointclouds/` beside `labels/`, where `_classes.json` names the classes and the format.

A box has its centre, its length along its own x, and turns about the cloud's x, y and z, in that order. `centroid_abs`
has them in degrees from 0 to 360, and `centroid_rel` in radians from -pi to pi. A label file does not say which.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np

from panoomni.errors import PanoOmniError
from panoomni.io.images import write_image
from panoomni.io.label_tools.cuboids import Cuboid, Scene, ToolFrame, class_colour, from_xyz, save_json, to_xyz
from panoomni.io.label_tools.files import Files
from panoomni.io.label_tools.pcd import write_pcd

TITLE = "labelCloud"
CLASS_FILE = "_classes.json"
_SIDES = ("length", "width", "height")
_CLOUDS = (".pcd", ".ply", ".pts", ".xyz", ".xyzn", ".xyzrgb", ".bin")
_UNITS = {"centroid_abs": "degrees", "centroid_rel": "radians"}
# Where each of the eight vertices lies, in sides ahead of, left of and above the centre.
_VERTICES = np.array([(x, y, z) for z in (-0.5, 0.5) for x, y in ((-0.5, -0.5), (-0.5, 0.5), (0.5, 0.5), (0.5, -0.5))])


def _format(files: Files, folder: PurePosixPath) -> str | None:
    if folder / CLASS_FILE not in files:  # one label file was given, or the list has been lost
        beside = files.on_disk(folder / CLASS_FILE)
        if beside is None or not beside.is_file():
            return None
        files, folder = Files(beside), PurePosixPath()
    with files.reading(folder / CLASS_FILE, TITLE):
        return str(files.json(folder / CLASS_FILE)["format"])


def _unit(angles: Sequence[float], stated: str | None, place: str) -> str:
    """The unit of a folder's angles. Only degrees pass pi, and only radians are negative."""
    possible = {"degrees", "radians"}
    if any(abs(angle) > math.pi + 1e-3 for angle in angles):
        possible.remove("radians")
    if any(-math.pi - 1e-3 <= angle < -1e-3 for angle in angles) and min(angles) >= -math.pi - 1e-3:
        possible.remove("degrees")
    if stated in possible or not any(angles):
        return stated or "degrees"
    if stated is None and len(possible) == 1:
        return possible.pop()
    if not possible:
        cause = "some look like degrees and some like radians, as if labelCloud's format was changed on the way"
    else:
        cause = f"they do not look like the {stated} that {CLASS_FILE} gives" if stated else f"it has no {CLASS_FILE}"
    raise PanoOmniError(
        f"The unit of the angles in {place} is not clear: {cause}. Give --angles degrees for centroid_abs, or "
        "--angles radians for centroid_rel."
    )


def _from_vertices(name: str, vertices: Any) -> Cuboid:
    corners = np.array(vertices, np.float64)
    if corners.shape != (8, 3) or not np.isfinite(corners).all():
        raise ValueError("a box does not have eight vertices of three numbers")
    centre, edges = corners.mean(0), corners.T @ _VERTICES / 2
    size = np.linalg.norm(edges, axis=0)
    if np.linalg.det(edges) <= 0.99 * size.prod() or np.abs(centre + _VERTICES @ edges.T - corners).max() > 0.02:
        raise ValueError("a box's vertices are not a cuboid's, in labelCloud's order")
    return replace(Cuboid.from_euler(name, centre, size, (0, 0, 0), "xyz"), axes=edges / size)


def _cuboid(box: Any, unit: str) -> Cuboid:
    if "vertices" in box:
        return _from_vertices(box["name"], box["vertices"])
    angles = np.array(from_xyz(box["rotations"]), np.float64) * (math.pi / 180 if unit == "degrees" else 1)
    size = [box["dimensions"][side] for side in _SIDES]
    return Cuboid.from_euler(box["name"], from_xyz(box["centroid"]), size, angles, "xyz")


def _read_json(files: Files, names: Sequence[PurePosixPath], stated: str | None, unit: str | None) -> list[ToolFrame]:
    boxes, angles, frames = {}, list[float](), []
    for name in names:
        with files.reading(name, TITLE):
            boxes[name] = list(files.json(name)["objects"])
            angles += [float(one) for box in boxes[name] if "vertices" not in box for one in from_xyz(box["rotations"])]
    unit = unit or _unit(angles, stated, str(files.path))
    for name in names:
        with files.reading(name, TITLE):
            frames.append(ToolFrame(name.stem, name, [_cuboid(box, unit) for box in boxes[name]]))
    return frames


def _read_untransformed(files: Files, name: PurePosixPath) -> ToolFrame:
    """KITTI's columns, but with the centre and the yaw as they are in the cloud."""
    cuboids = []
    with files.reading(name, TITLE):
        for cells in filter(None, map(str.split, files.labels(name).decode("utf-8-sig").splitlines())):
            if len(cells) < 15:
                raise ValueError(f"a row has {len(cells)} values, and not 15")
            height, width, length, *centre, yaw = map(float, cells[-7:])
            if cells[0] != "DontCare":  # which has no box
                size = (length, width, height)
                cuboids.append(Cuboid.from_euler(" ".join(cells[:-14]), centre, size, (0, 0, yaw), "xyz"))
    return ToolFrame(name.stem, name, cuboids)


def _is_label_file(files: Files, name: PurePosixPath) -> bool:
    return name.suffix == ".json" and b'"objects"' in files.start(name)


def read(files: Files, angles: str | None = None) -> Iterator[ToolFrame]:
    """The frames in each folder of labels. `angles` is `degrees` or `radians`, and by default is found out."""
    folders = {name.parent for name in files.names if name.name == CLASS_FILE or _is_label_file(files, name)}
    labelled = set[str]()
    for folder in sorted(folders | ({PurePosixPath()} if files.path.suffix == ".txt" else set())):
        stored_as = _format(files, folder)
        names = [name for name in files.names if name.parent == folder and name.name != CLASS_FILE]
        texts = [name for name in names if name.suffix == ".txt"]
        if stored_as == "kitti":
            raise PanoOmniError(
                f"{files.path} is in labelCloud's `kitti` format, whose boxes are in a pinhole camera's frame. Label "
                "in centroid_abs, centroid_rel, vertices or kitti_untransformed, or convert these files to one of them."
            )
        if stored_as == "kitti_untransformed":
            frames = [_read_untransformed(files, name) for name in texts]
        else:
            # The tool keeps nothing else in a folder with its class list, so an odd file there is a damaged one.
            own = [name for name in names if (name.suffix == ".json" and stored_as) or _is_label_file(files, name)]
            frames = _read_json(files, own, _UNITS.get(stored_as or ""), angles)
        labelled.update(frame.stem for frame in frames)
        yield from frames
    clouds = (name for name in files.names if name.suffix in _CLOUDS and "pointclouds" in name.parts)
    yield from (ToolFrame(name.stem, name, None) for name in clouds if name.stem not in labelled)


def write(folder: Path, classes: Sequence[str], scenes: Iterable[Scene]) -> None:
    """Make `folder` one to start labelCloud in, with `centroid_abs` labels. It shows one image for each cloud."""
    for scene in scenes:
        cloud = folder / "pointclouds" / f"{scene.stem}.pcd"
        write_pcd(cloud, scene.points_m, scene.colours)
        write_image(cloud.with_suffix(".jpg"), scene.panorama)
        boxes = [
            {
                "name": name,
                "centroid": to_xyz(box[:3]),
                "dimensions": dict(zip(_SIDES, box[3:6], strict=True)),
                "rotations": to_xyz([0, 0, math.degrees(box[6]) % 360]),
            }
            for name, _, box in scene.objects
        ]
        about = {"folder": "pointclouds", "filename": cloud.name, "path": f"pointclouds/{cloud.name}"}
        save_json(folder / "labels" / f"{scene.stem}.json", about | {"objects": boxes})
    listed = [{"name": name, "id": i, "color": class_colour(i)} for i, name in enumerate(classes or ["object"])]
    settings = {"classes": listed, "default": 0, "type": "object_detection", "format": "centroid_abs"}
    save_json(folder / "labels" / CLASS_FILE, settings)
