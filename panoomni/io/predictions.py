"""Reading any codebase's predictions: a nuScenes submission, or records like `detect`'s. See docs/evaluate.md."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from panoomni.errors import PanoOmniError
from panoomni.io import results, submission

Floats = NDArray[np.float64]
_LAYOUTS = (
    "Give a nuScenes submission, with `results` by token, or records with `bboxes_3d`, `scores_3d`, `labels_3d`, "
    "`classes` and `token`."
)


@dataclass(frozen=True)
class Predicted:
    """One frame's predictions, in the frame that their file has.

    Attributes:
        where: The file and the place in it, for messages.
        centres_m: (N, 3) the boxes' centres.
        sizes_m: (N, 3) their lengths, widths and heights.
        rotations: (N, 3, 3) from each box's axes to that frame's.
        scores: (N,) their scores.
        names: Each one's class.
        token: The frame's name, if the file gives it.
        source: Otherwise, the image that `detect` read.
        frame: "global" or "panorama", or None if the file does not say.
        camera_from_level: (3, 3) if `detect` levelled the image, the rotation back to the image's own axes.
        lat_range_deg: The latitudes that `detect` took the image to span.
        video_frame: If `source` is a video, the frame's number.
    """

    where: str
    centres_m: Floats
    sizes_m: Floats
    rotations: Floats
    scores: Floats
    names: Sequence[str]
    token: str | None = None
    source: Path | None = None
    frame: str | None = "panorama"
    camera_from_level: Floats | None = None
    lat_range_deg: tuple[float, float] | None = None
    video_frame: int | None = None

    def moved(self, new_from_old: Floats) -> "Predicted":
        """These predictions in another frame, by a (4, 4) pose."""
        turn = new_from_old[:3, :3]
        return replace(self, centres_m=self.centres_m @ turn.T + new_from_old[:3, 3], rotations=turn @ self.rotations)

    @property
    def boxes(self) -> Floats:
        """(N, 7) upright boxes by their centre, in metres and radians."""
        yaws = np.arctan2(self.rotations[:, 1, 0], self.rotations[:, 0, 0])
        return np.column_stack([self.centres_m, self.sizes_m, yaws])


def _numbers(values: Any, key: str, where: str, *widths: int) -> Floats:
    """`values` as (N,) finite numbers, or as (N, widths[0]) from rows of any of those widths."""
    if not isinstance(values, list):
        raise PanoOmniError(f"{where}: `{key}` must be a list, not {values!r:.60}.")

    def parsed(rows: list[Any]) -> Floats | None:
        try:
            array = np.array(rows, float)
        except (OverflowError, TypeError, ValueError):
            return None
        if widths:  # velocities may follow, which are often NaN
            array = array[:, : widths[0]] if array.ndim == 2 and array.shape[1] in widths else np.array(np.nan)
        return array if array.ndim == 1 + bool(widths) and np.isfinite(array).all() else None

    if not values:
        return np.zeros((0, *widths[:1]))
    if (array := parsed(values)) is not None:
        return array
    index = next((index for index, row in enumerate(values) if parsed([row]) is None), len(values) - 1)
    wanted = f"{widths[0]} finite numbers" if widths else "a finite number"
    raise PanoOmniError(f"{where}, box {index + 1}: `{key}` must be {wanted}, not {values[index]!r:.120}.")


def _checked(found: Predicted) -> Predicted:
    for wrong, cause in (
        ((found.sizes_m < 0).any(1), "a negative size"),
        (found.scores < 0, "a negative score. If scores are logits, apply a sigmoid"),
    ):
        if wrong.any():
            raise PanoOmniError(f"{found.where}, box {wrong.argmax() + 1} has {cause}.")
    return found


def _from_submission(token: str, rows: Any, frame: str | None, where: str) -> Predicted:
    if not isinstance(rows, list) or not all(isinstance(row, dict) for row in rows):
        raise PanoOmniError(f"{where} must be a list of boxes, each an object. With no box, write [].")

    def column(key: str) -> list[Any]:
        try:
            return [row[key] for row in rows]
        except KeyError:
            index = [key in row for row in rows].index(False)
            raise PanoOmniError(f"{where}, box {index + 1} has no `{key}`.") from None

    if other := next((row["sample_token"] for row in rows if str(row.get("sample_token", token)) != token), None):
        raise PanoOmniError(f"{where} lists a box whose sample_token is {other!r}. List each box under its own token.")
    centres_m, sizes_m = (_numbers(column(key), key, where, 3) for key in ("translation", "size"))
    quaternions = _numbers(column("rotation"), "rotation", where, 4)
    if (wrong := np.abs(np.linalg.norm(quaternions, axis=-1) - 1) > 0.1).any():
        raise PanoOmniError(f"{where}, box {wrong.argmax() + 1}: `rotation` must be a unit quaternion (w, x, y, z).")
    rotations = Rotation.from_quat(np.roll(quaternions, -1, 1)).as_matrix() if rows else np.zeros((0, 3, 3))
    scores = _numbers(column("detection_score"), "detection_score", where)
    names = list(map(str, column("detection_name")))
    return _checked(Predicted(where, centres_m, sizes_m[:, [1, 0, 2]], rotations, scores, names, token, frame=frame))


def _from_record(record: Any, path: Path, where: str) -> Predicted:
    if not isinstance(record, dict) or "bboxes_3d" not in record:
        raise PanoOmniError(f"{where} holds no predictions. {_LAYOUTS}")
    _check_version(record, results.FORMAT_VERSION, where)
    if absent := [key for key in ("scores_3d", "labels_3d", "classes") if key not in record]:
        raise PanoOmniError(f"{where} has no `{absent[0]}`. {_LAYOUTS}")
    if "time_s" in record and "token" not in record and type(record.get("frame")) is not int:
        raise PanoOmniError(f"{where} is a frame of a video, but has no `frame`. Give its number, from 0.")
    if str(kind := record.get("box_type_3d", "LiDAR")).lower() != "lidar":
        raise PanoOmniError(f"{where} has {kind} boxes. Convert them to LiDAR boxes: x forward, y left and z up.")
    boxes = _numbers(record["bboxes_3d"], "bboxes_3d", where, 7, 9)
    scores, labels = (_numbers(record[key], key, where) for key in ("scores_3d", "labels_3d"))
    if not len(boxes) == len(scores) == len(labels):
        raise PanoOmniError(f"{where} has {len(boxes)} boxes, {len(scores)} scores and {len(labels)} labels.")
    if not isinstance(classes := record["classes"], list):
        raise PanoOmniError(f"{where}: `classes` must be a list of names, not {classes!r:.60}.")
    if (wrong := ~np.isin(labels, range(len(classes)))).any():
        raise PanoOmniError(
            f"{where} has the label {labels[wrong][0]:g}, but {len(classes)} classes. Labels count from 0."
        )
    centres_m = boxes[:, :3] + boxes[:, 5:6] * (0, 0, 0.5)
    rotations = Rotation.from_rotvec(boxes[:, 6:] * (0, 0, 1)).as_matrix() if len(boxes) else np.zeros((0, 3, 3))
    names = [str(classes[int(label)]) for label in labels]
    found = _checked(Predicted(where, centres_m, boxes[:, 3:6], rotations, scores, names))
    if record.get("token") is not None:
        return replace(found, token=str(record["token"]))
    source = path.parent / str(record["source"]) if "source" in record else path.with_suffix("")
    try:
        turn = np.array(record["camera_from_level"], float).reshape(3, 3) if "camera_from_level" in record else None
        camera = record.get("placement") or record.get("camera")
        span = (float(camera["lat_min_deg"]), float(camera["lat_max_deg"])) if camera else None
    except (KeyError, TypeError, ValueError) as error:
        raise PanoOmniError(f"{where} has a damaged camera ({error!r}). Run `panoomni detect` again.") from error
    found = replace(found, video_frame=record["frame"] if "time_s" in record else None)
    return replace(found, source=Path(os.path.realpath(source)), camera_from_level=turn, lat_range_deg=span)


def _check_version(stored: Mapping[str, Any], known: int, where: object) -> None:
    if isinstance(version := stored.get("format_version"), int | float) and version > known:
        raise PanoOmniError(f"{where} has the newer format version {version}. Upgrade panoomni.")


def _parse(text: bytes, where: object) -> Any:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(merged := dict(pairs)) < len(pairs):  # json would keep the last, and lose the other's boxes
            keys = sorted(key for key, _ in pairs)
            key = next(one for one, following in pairwise(keys) if one == following)
            raise PanoOmniError(f"{where} has the key {key!r} twice in one object. Merge the two.")
        return merged

    try:
        return json.loads(text, object_pairs_hook=without_repeats)
    except (RecursionError, ValueError) as error:
        hint = " Name a file with one record a line *.jsonl." if "Extra data" in str(error) else ""
        raise PanoOmniError(f"{where} is not JSON ({error}).{hint} {_LAYOUTS}") from error


def _read_file(path: Path) -> Iterator[Predicted]:
    if path.suffix.lower() == ".jsonl":
        with path.open("rb") as file:
            for number, line in enumerate(file, 1):
                if line.strip():
                    yield _from_record(_parse(line, where := f"{path}, line {number}"), path, where)
        return
    stored = _parse(path.read_bytes(), path)
    if isinstance(stored, list):
        yield from (_from_record(one, path, f"{path}, record {number}") for number, one in enumerate(stored, 1))
    elif isinstance(stored, dict) and "results" in stored:
        meta = stored["meta"] if isinstance(stored.get("meta"), dict) else {}
        _check_version(meta, submission.FORMAT_VERSION, path)
        if (frame := meta.get("frame")) not in (None, "global", "panorama"):
            raise PanoOmniError(f"{path} says that its frame is {frame!r}. It must be 'global' or 'panorama'.")
        if not isinstance(by_token := stored["results"], dict):
            raise PanoOmniError(f"{path}: `results` must be an object, with each frame's boxes under its token.")
        for token in list(by_token):
            yield _from_submission(token, by_token.pop(token), frame, f"{path}, token {token!r}")
    else:
        yield _from_record(stored, path, str(path))


def read_predictions(
    path: Path, progress: Callable[[Iterable[Predicted]], Iterable[Predicted]] = iter
) -> list[Predicted]:
    """Every frame's predictions in a file, or below a folder or its `preds`. `progress` wraps them as they are read."""
    if not path.exists():
        raise PanoOmniError(f"There is no {path}. {_LAYOUTS}")
    files = [path]
    if path.is_dir():
        folder = path / "preds" if (path / "preds").is_dir() else path
        files = [
            file
            for file in sorted(folder.rglob("*"))
            if file.suffix.lower() in (".json", ".jsonl")
            and file.is_file()
            and not file.name.startswith(("._", "report_test."))
            and not file.name.endswith(results.JOURNAL_SUFFIX)
        ]
    found = list(progress(one for file in files for one in _read_file(file)))
    if not found:
        raise PanoOmniError(f"{path} holds no frame. {_LAYOUTS}")
    return found
