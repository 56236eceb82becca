"""The table of objects that `panoomni detect --export csv` writes, and reading it back once it is corrected."""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from panoomni.errors import PanoOmniError
from panoomni.io.box_table import BOXES, LabelledImage, check_splits, labelled_image, name_key, with_rows
from panoomni.io.results import Objects, read_results, result_files
from panoomni.io.rows import Row
from panoomni.io.tables import write_csv

_COLUMNS = (
    "file", "frame", "time_s", "id", "class", "score", "distance_m", "bearing_deg",
    "x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw_deg", "distance_std_m",
)  # fmt: skip
OBJECTS = replace(
    BOXES,
    columns=("file", "distance_m", "bearing_deg", *BOXES.columns[1:]),
    keys=({"file", "class"},),
    needs=BOXES.needs.replace("image", "file"),
    passed_over=("time_s", "score", "distance_std_m"),
)


def _name(result: Path, folder: Path) -> str:
    return result.relative_to(folder).with_suffix("").as_posix()


def write_object_table(out_dir: Path) -> Path:
    """Write `objects.csv`, with a row for each object of each result in `out_dir`, from earlier runs too."""
    folder, path = out_dir / "preds", out_dir / "objects.csv"

    def rows() -> Iterator[list[Any]]:
        yield list(_COLUMNS)
        for result in result_files(folder):
            name = _name(result, folder)
            for record, objects in read_results(result):
                for one in objects:
                    one |= {"file": name, "frame": record.get("frame"), "time_s": record.get("time_s")}
                    yield [round(one[key], 4) if isinstance(one[key], float) else one[key] for key in _COLUMNS]

    write_csv(path, rows())
    return path


def _check_edits(rows: Sequence[Row], objects: Objects) -> None:
    """Refuse a row whose distance or bearing was corrected in place of its x and y, which alone are read."""
    found = {str(one["id"]): one for one in objects}
    for row in rows:
        if (one := found.get(row.cells.get("id", ""))) and {"x_m", "y_m"} <= set(row.cells):
            changed = {
                column
                for column, slack in (("x_m", 0.051), ("y_m", 0.051), ("distance_m", 0.051), ("bearing_deg", 0.51))
                if column in row.cells and not math.isclose(row.number(column), one[column], abs_tol=slack)
            }
            if changed and changed.isdisjoint({"x_m", "y_m"}):
                raise row.error(f"{min(changed)} was changed, but only x_m and y_m place the box. Change those.")


def _by_result(path: Path, results: Sequence[Path], folder: Path) -> dict[Path, dict[int | None, list[Row]]]:
    """The rows of each frame of each result."""
    exact = {_name(result, folder): result for result in results}
    loose = {name_key(name): result for name, result in exact.items()}
    groups = defaultdict[Path, dict[int | None, list[Row]]](lambda: defaultdict(list))
    for row in OBJECTS.read(path):
        if "file" not in row.cells:
            raise row.error("file is empty. Every row names its photo or video; unmerge any merged cells.")
        if (result := exact.get(name := row.cells["file"]) or loose.get(name_key(name))) is None:
            raise row.error(f"{folder} holds no result for '{name}'. Check the name, or run `panoomni detect` on it.")
        groups[result][row.index("frame") if result.suffix == ".jsonl" else None].append(row)
    return groups


def read_object_table(path: Path) -> tuple[list[LabelledImage], list[str]]:
    """The images of an `objects.csv` or of a copy beside it, and a sentence on each result that is left out.

    The records in `preds` say how each image was read. One in which nothing was found is an image with no objects.
    One whose rows have all been deleted is left out, since the table may have been cut to the frames that were checked.
    """
    if not (folder := path.parent / "preds").is_dir():
        raise PanoOmniError(
            f"{path} has the column file, as `panoomni detect` writes it, but no folder preds is beside it. Put it "
            "back in detect's output folder. In a table of your own, name that column image."
        )
    results = result_files(folder)
    groups, images, with_own_rows, left_out = _by_result(path, results, folder), [], [], []
    for result in results:
        rows, emptied = groups[result], 0
        is_unlisted_video = result.suffix == ".jsonl" and not rows
        for record, objects in read_results(result):
            if own := rows.pop(record.get("frame"), None):
                _check_edits(own, objects)
                images.append(with_rows(labelled_image(record, objects, result.parent), own, path))
                with_own_rows.append((images[-1], own))
            elif len(objects) or is_unlisted_video:
                emptied += 1
            else:
                images.append(labelled_image(record, objects, result.parent))
        for frame, (row, *_) in rows.items():
            raise row.error(f"`panoomni detect` did not take frame {frame} of that video. Give a frame that it took.")
        if emptied:
            what = (
                f"{emptied} frames of {_name(result, folder)} are"
                if result.suffix == ".jsonl"
                else f"{_name(result, folder)} is"
            )
            left_out.append(f"{what} in no row of {path.name}. A row with only file and frame says there is no object.")
    check_splits(with_own_rows)
    return images, left_out
