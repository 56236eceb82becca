"""Labels from any of the files that `convert custom` takes, told apart by their content. See docs/labels.md."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import BOXES, LabelledImage, SourceFinder, read_box_table
from panoomni.io.map_labels import map_labels
from panoomni.io.map_table import WORLD_BOXES, read_map_table
from panoomni.io.maps import MAP_FILE, read_map
from panoomni.io.object_table import OBJECTS, read_object_table
from panoomni.io.rows import read_text

Kind = Literal["boxes", "objects", "map", "map table"]
_OF_AN_IMAGE = re.compile(
    r"\b(image|img|photo|picture|pano|panorama|video|file|filename|path|token|camera|distance|bearing)s?\b"
    r"|^(frame|time)\b"
)
_OF_A_MAP = ("position std m", "first frame", "last frame")


@dataclass(frozen=True)
class Labels:
    """What a file of some `kind` gave: its `images`, and a sentence for each that it `left_out`."""

    kind: Kind
    images: list[LabelledImage]
    left_out: Sequence[str] = ()


def _kind(path: Path) -> Kind:
    if path.suffix.lower() in (".json", ".jsonl"):
        text = read_text(path).lstrip()
        if text.startswith("{") and '"bboxes_3d"' in text:
            raise PanoOmniError(f"{path} is a result of `panoomni detect`. Add --export csv, and give its objects.csv.")
        return "map" if text.startswith("{") and re.search(r'"kind"\s*:\s*"map"', text) else "boxes"
    if path.suffix.lower() not in (".csv", ".tsv", ".txt"):
        return "boxes"  # whose reader says what to save it as
    if headings := BOXES.headings(path):
        if set(_OF_A_MAP) <= set(headings):
            raise PanoOmniError(
                f"{path} has a map's columns, whose boxes are in the world, and the column image, whose boxes are "
                "measured from the camera. If it is a map's table, delete the column image."
            )
        return "boxes"
    if OBJECTS.headings(path):
        return "objects"
    if not (headings := WORLD_BOXES.headings(path)):
        return "boxes"
    if doubt := next((one for one in headings if _OF_AN_IMAGE.search(one) and not one.startswith("note")), None):
        raise PanoOmniError(
            f"{path} has the column '{doubt}', but none named image. If its boxes are measured from the camera, name "
            "each row's photo or video in a column image. If they are in a map's world, start that heading with 'note'."
        )
    if not path.with_name(MAP_FILE).is_file():
        raise PanoOmniError(
            f"{path} has no column image, and no {MAP_FILE} is beside it. If its boxes are measured from the camera, "
            "add that column. If they are in a map's world, put it in that map's folder."
        )
    return "map table"


def _relocated(image: Path, finder: SourceFinder) -> Path:
    """Where a source has moved to: the file that shares the longest end of its path."""
    tails = ("/".join(image.parts[start:]) for start in range(1, len(image.parts)))
    return image if image.is_file() else next(filter(None, map(finder.ending_in, tails)), image)


def read_labels(path: Path, root: Path | None = None, not_inputs: Sequence[Path] = ()) -> Labels:
    """The labels in a table of boxes, in `detect`'s objects.csv, or in a map or its table.

    Args:
        path: The file.
        root: The folder of the images, if they are not where the file or `detect`'s records say.
        not_inputs: Files and folders in it that hold none of them.
    """
    kind, left_out = _kind(path), list[str]()
    if kind == "boxes":
        return Labels(kind, read_box_table(path, root, not_inputs))
    if kind == "objects":
        images, left_out = read_object_table(path)
    else:
        object_map = read_map(path) if kind == "map" else read_map_table(path, read_map(path.with_name(MAP_FILE)))
        images = list(map_labels(object_map, path.parent))
    sources = {one.image: one.image for one in images}
    if root is not None:
        finder = SourceFinder(root, not_inputs)
        sources = {source: _relocated(source, finder) for source in sources}
    if sources and not any(source.is_file() for source in sources.values()):
        raise PanoOmniError(
            f"{path} is of {next(iter(sources))}, which is no longer there. Give the folder that now holds it with "
            "--root-path, or to `labels export` with --images."
        )
    images = [replace(one, image=sources[one.image]) for one in images]
    return Labels(kind, sorted(images, key=lambda one: (one.image, one.frame or 0)), left_out)
