"""CVAT's "Sly Point Cloud Format 1.0", which has Supervisely's files, and its "Datumaro 3D 1.0", which is only read.

In both a box has its centre, its length along its own x, and radians about its own x, y and z, in that order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any

from panoomni.io.label_tools import supervisely
from panoomni.io.label_tools.cuboids import Cuboid, Scene, ToolFrame
from panoomni.io.label_tools.files import Files

TITLE = "CVAT"


def _cuboid(name: str, geometry: Sequence[Any], attributes: Mapping[str, Any], track: object) -> Cuboid | None:
    if attributes.get("outside") in (True, "true"):  # the end of a track
        return None
    # Only a track has key frames. Single shapes are numbered anew in each frame.
    centre, size, angles = geometry
    return Cuboid.from_euler(name, centre, size, angles, "XYZ", str(track) if "keyframe" in attributes else None)


def _from_figure(owner: Mapping[str, Any], geometry: Sequence[list[float]]) -> Cuboid | None:
    attributes = {tag["name"]: tag.get("value") for tag in owner.get("tags", ())}
    return _cuboid(owner["classTitle"], geometry, attributes, owner["key"])


def _read_datumaro(files: Files, name: PurePosixPath) -> list[ToolFrame]:
    content, frames = files.json(name), []
    with files.reading(name, TITLE):
        classes = dict(enumerate(label["name"] for label in content["categories"]["label"]["labels"]))
        for item in content["items"]:
            found = []
            for one in item["annotations"]:
                if one["type"] == "cuboid_3d":
                    geometry, more = [one["position"], one["scale"], one["rotation"]], one.get("attributes", {})
                    found.append(_cuboid(classes[one["label_id"]], geometry, more, more.get("track_id")))
            cloud = PurePosixPath(item["id"])
            frames.append(ToolFrame(cloud.name, name, [one for one in found if one]))
    return frames


def is_datumaro(start: bytes) -> bool:
    """Whether a JSON file that starts so is Datumaro's, with point clouds."""
    return b'"categories"' in start and b'"items"' in start and (b'"cuboid_3d"' in start or b'"point_cloud"' in start)


def read(files: Files) -> Iterator[ToolFrame]:
    """The frames in either format."""
    names = [name for name in files.names if name.suffix == ".json" and name.parent.name in ("annotations", "")]
    datumaro = [name for name in names if is_datumaro(files.start(name))]
    for name in datumaro:
        yield from _read_datumaro(files, name)
    if not datumaro:
        yield from supervisely.read(files, _from_figure, TITLE)


def write(folder: Path, classes: Sequence[str], scenes: Iterable[Scene]) -> None:
    """Make `folder` a dataset in the Sly format. Its classes have no colour, by which CVAT's files are known."""
    supervisely.write(folder, classes, scenes, lambda box: (box[:3], box[3:6], (0, 0, box[6])), lambda _: "")
