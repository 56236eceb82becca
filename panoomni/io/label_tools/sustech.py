"""SUSTechPOINTS: a scene is a folder with `lidar/`, `label/`, `camera/` and `calib/`.

A box has its centre, its length along its own x, and radians about its own x, y and z, in that order.
"""

import json
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from panoomni.io.images import write_image
from panoomni.io.label_tools.cuboids import Cuboid, Scene, ToolFrame, class_colour, from_xyz, save_json, to_xyz
from panoomni.io.label_tools.files import Files
from panoomni.io.label_tools.pcd import write_pcd

TITLE = "SUSTechPOINTS"
CLASS_FILE = "obj_type_map.txt"


def class_name(name: str) -> str:
    """A class in the tool's own style, such as `TrafficCone`. The tool pastes it into HTML and CSS unescaped."""
    joined = "".join(word[0].upper() + word[1:] for word in re.findall(r"[^\W_]+", name))
    return joined if joined[:1].isalpha() else f"Class{joined}"


def _cuboid(box: Any) -> Cuboid:
    centre, size, angles = (from_xyz(box["psr"][key]) for key in ("position", "scale", "rotation"))
    known_by = str(box.get("obj_id", ""))  # the tool writes a missing one as JavaScript prints it
    known = known_by not in ("", "None", "null", "undefined")
    return Cuboid.from_euler(box["obj_type"], centre, size, angles, "XYZ", known_by if known else None)


def read(files: Files) -> Iterator[ToolFrame]:
    """The frames of one scene or several."""
    is_whole = any(name.parent.name == "label" for name in files.names)
    for name in files.names:
        if name.suffix == ".json" and name.parent.name == ("label" if is_whole else ""):
            content = files.json(name)
            with files.reading(name, TITLE):
                boxes = content["objs"] if isinstance(content, dict) else content  # the fusion branch wraps them
                cuboids = [_cuboid(box) for box in boxes]
            yield ToolFrame(name.stem, name, cuboids)
        elif name.parent.name == "lidar" and name.parent.with_name("label") / f"{name.stem}.json" not in files:
            yield ToolFrame(name.stem, name, None)


def write(folder: Path, classes: Sequence[str], scenes: Iterable[Scene]) -> None:
    """Make `folder` a scene. The tool's classes are in its source, so `CLASS_FILE` has the lines to add there."""
    sizes_m: dict[str, list[float]] = {}
    for scene in scenes:
        boxes = []
        for name, number, box in scene.objects:
            psr = {"position": to_xyz(box[:3]), "scale": to_xyz(box[3:6]), "rotation": to_xyz([0, 0, box[6]])}
            boxes.append({"obj_id": str(number), "obj_type": name, "psr": psr})
            sizes_m.setdefault(name, [round(side, 2) for side in box[3:6]])
        save_json(folder / "label" / f"{scene.stem}.json", boxes)
        # The tool reads colours only from text.
        write_pcd(folder / "lidar" / f"{scene.stem}.pcd", scene.points_m, scene.colours, as_text=True)
        for view in scene.views:
            write_image(folder / "camera" / view.name / f"{scene.stem}.jpg", view.rgb)
            matrices = {"extrinsic": view.camera_from_cloud, "intrinsic": view.intrinsics}
            calibration = {key: matrix.ravel().tolist() for key, matrix in matrices.items()}
            save_json(folder / "calib" / "camera" / f"{view.name}.json", calibration)
    entries = {name: {"color": class_colour(i), "size": sizes_m.get(name, [1, 1, 1])} for i, name in enumerate(classes)}
    lines = [f"{json.dumps(name)}: {json.dumps(entry)},\n" for name, entry in entries.items()]
    (folder / CLASS_FILE).write_text("".join(lines), encoding="ascii")
