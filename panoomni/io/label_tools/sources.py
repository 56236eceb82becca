"""What can be exported: a box table, the output folder of `detect`, or a map."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from panoomni.errors import PanoOmniError
from panoomni.geometry.room_layout import RoomLayout
from panoomni.io.box_table import LabelledImage, labelled_image
from panoomni.io.label_files import read_labels
from panoomni.io.maps import CORRECTED_FILE, MAP_FILE, read_map
from panoomni.io.results import first_record, read_results, result_files
from panoomni.io.rows import note


@dataclass(frozen=True)
class Surroundings:
    """What `detect` learnt of an image beside its objects.

    Attributes:
        camera_height_m: Given or estimated.
        room: Indoors, its layout.
        splats: The file of `--export ply`.
        depth: The file of `--export depth`.
    """

    camera_height_m: float | None = None
    room: RoomLayout | None = None
    splats: Path | None = None
    depth: Path | None = None


Labelled = tuple[LabelledImage, Surroundings]


def _detected(path: Path) -> Iterator[Labelled]:
    for record, objects in read_results(path):
        files = {kind: path.parent / name for kind, name in record.get("files", {}).items()}
        splats, depth = (files[kind] if kind in files and files[kind].is_file() else None for kind in ("ply", "depth"))
        around = Surroundings(objects.camera.height_m, objects.room_layout, splats, depth)
        yield labelled_image(record, objects, path.parent), around


def _with_records(path: Path, root: Path | None) -> list[Labelled]:
    """The labels in a file, each with what `detect`'s record of that image holds if the file goes with one."""
    found, results = read_labels(path, root), list[Path]()
    for sentence in found.left_out:
        note(sentence)
    if found.kind == "objects":
        results = result_files(path.with_name("preds"))
    elif found.kind != "boxes":
        results = [
            path.parent / name for name in read_map(path if found.kind == "map" else path.with_name(MAP_FILE)).results
        ]
    around = {(one.image, one.frame): more for result in results for one, more in _detected(result)}
    return [(one, around.get((one.image, one.frame), Surroundings())) for one in found.images]


def read_source(source: Path, root: Path | None = None) -> list[Labelled]:
    """Each image at `source`. `root` holds a table's images, or those that have moved."""
    if not source.exists():
        raise PanoOmniError(f"{source} does not exist. Check the path.")
    if not source.is_dir():
        is_result = source.suffix.lower() in (".json", ".jsonl") and first_record(source)
        return list(_detected(source)) if is_result else _with_records(source, root)
    if (preds := source if source.name == "preds" else source / "preds").is_dir():
        return [one for path in result_files(preds) for one in _detected(path)]
    for name in (CORRECTED_FILE, MAP_FILE, "boxes.csv", "boxes.json"):
        if (source / name).is_file():
            return _with_records(source / name, root)
    raise PanoOmniError(f"{source} holds no preds/, {MAP_FILE} or boxes.csv. Give a table, or `detect`'s --out-dir.")
