"""Telling which labelling tool wrote a file, a folder or a zip."""

import re
from collections import Counter
from contextlib import suppress
from pathlib import Path, PurePosixPath

from panoomni.errors import PanoOmniError
from panoomni.io.label_tools import cvat, label_cloud, supervisely, sustech
from panoomni.io.label_tools.files import Files

_FILES_PER_FOLDER = 200  # enough to pass a start with no objects


def _tool_of_file(name: PurePosixPath, start: bytes) -> str | None:
    def has(*keys: str) -> bool:
        return all(f'"{key}"'.encode() in start for key in keys)

    if has("psr", "obj_type"):
        return sustech.TITLE
    if name.name == label_cloud.CLASS_FILE or (has("objects", "filename") and not has("figures")):
        return label_cloud.TITLE if has("format") or has("folder") or has("path") else None
    if has("objects", "centroid", "rotations") or has("objects", "vertices", "name"):
        return label_cloud.TITLE
    if cvat.is_datumaro(start):
        return cvat.TITLE
    # CVAT gives its classes no colour, and each object an empty list of figures.
    if name.name == "meta.json" and has("classes") and (has("cuboid_3d") or b'"point_cloud' in start):
        return cvat.TITLE if re.search(rb'"color":\s*""', start) else supervisely.TITLE
    if has("objectKey", "cuboid_3d"):
        is_cvat = re.search(rb'"figures":\s*\[\s*\]', start) and not has("frames")
        return cvat.TITLE if is_cvat else supervisely.TITLE
    return None


def tools_in(files: Files) -> list[str]:
    """The titles of the tools whose labels are among `files`."""
    found, looked_at = dict[PurePosixPath, str](), Counter[PurePosixPath]()
    projects = set[PurePosixPath]()
    for name in sorted(files.names, key=lambda name: name.name != "meta.json"):
        if name.suffix != ".json" or "related_images" in name.parts or projects.intersection(name.parents):
            continue
        looked_at[name.parent] += 1
        if name.parent in found or looked_at[name.parent] > _FILES_PER_FOLDER:
            continue
        if tool := _tool_of_file(name, files.start(name)):
            found[name.parent] = tool
            if name.name == "meta.json":  # it speaks for all below it
                projects.add(name.parent)
    folders = {name.parent for name in files.names}
    found |= {one: sustech.TITLE for one in folders if one.name == "label" and one.with_name("lidar") in folders}
    return sorted(set(found.values()))


def recognise(path: Path) -> str | None:
    """The tool whose labels are at `path`: SUSTechPOINTS, labelCloud, CVAT or Supervisely. Otherwise None."""
    with suppress(PanoOmniError, OSError), Files(path) as files:
        return next(iter(tools_in(files)), None)
    return None
