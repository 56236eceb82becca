"""The work of `panoomni detect` on one picture or video, done so that it can be interrupted and resumed."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from panoomni import __version__
from panoomni.errors import PanoOmniError
from panoomni.inference import Detector
from panoomni.io.inputs import is_video
from panoomni.io.photos import MAX_CIRCLE_PX, Capture, Photo, read_photo
from panoomni.io.poses import Poses
from panoomni.io.results import Objects, json_line, read_results, result_files
from panoomni.io.tables import write_csv
from panoomni.models.omniact3d import WildDet3D
from panoomni.paths import atomic_write
from panoomni.viz.figure import draw_figure

T = TypeVar("T")
_VIDEO_WIDTH_PX = 2048
_CSV_COLUMNS = (
    "file", "frame", "time_s", "id", "class", "score", "distance_m", "bearing_deg",
    "x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw_deg",
)  # fmt: skip


def file_digest(path: Path) -> str:
    """A hash of a file's content."""
    content = hashlib.sha256()
    with path.open("rb") as file:
        while block := file.read(2**20):
            content.update(block)
    return content.hexdigest()


def _stored(path: Path, fingerprint: str) -> Iterator[tuple[dict[str, Any], Objects]]:
    """The records in `path` as far as they are whole, and were made from the same input with the same settings."""
    with suppress(FileNotFoundError, PanoOmniError):
        for record, objects in read_results(path):
            if record.get("fingerprint") != fingerprint:
                return
            yield record, objects


@dataclass(frozen=True)
class Batch:
    """What the inputs of one run share.

    Attributes:
        settings: Everything beside the input and its capture that the boxes depend on, as JSON.
        every: Of a video, take one frame in this many.
        resume: Keep what an earlier run made from the same input with the same settings.
    """

    detector: Detector
    capture: Capture
    out_dir: Path
    settings: Mapping[str, Any]
    exports: Collection[str] = ()
    poses: Poses | None = None
    depth: Path | None = None
    every: int = 1
    resume: bool = False

    def _capture(self, path: Path, frame: int | None = None) -> Capture:
        return self.capture if self.poses is None else self.poses.apply(self.capture, path, frame)

    def _provenance(self, path: Path, record: Path, *more: Any) -> dict[str, str]:
        made_from = json.dumps([__version__, self.settings, file_digest(path), *more], sort_keys=True)
        try:
            source = os.path.relpath(path.resolve(), record.parent.resolve())
        except ValueError:  # on another drive
            source = str(path.resolve())
        return {"source": Path(source).as_posix(), "fingerprint": hashlib.sha256(made_from.encode()).hexdigest()[:32]}

    def _is_finished(self, record: Path, fingerprint: str, kinds: Collection[str]) -> Objects | None:
        for stored, objects in _stored(record, fingerprint) if self.resume else ():
            files = stored.get("files", {})
            return objects if all(kind in files and (record.parent / files[kind]).exists() for kind in kinds) else None
        return None

    def each(self, work: Callable[[Path, Path], T], inputs: Sequence[tuple[Path, Path]]) -> Generator[T, None, None]:
        """`work` on each input's path and name, in order.

        On a CPU two pictures go at once, on half the threads each, so that reading, geometry and drawing leave no core
        idle.
        """
        threads, is_light = torch.get_num_threads(), not isinstance(self.detector.network.detector, WildDet3D)
        if (
            min(threads, len(inputs)) < 2
            or self.detector.device.type != "cpu"
            or not is_light
            or any(is_video(path) for path, _ in inputs)
        ):
            yield from itertools.starmap(work, inputs)
            return
        torch.set_num_threads(threads // 2)
        try:
            with ThreadPoolExecutor(2) as pool:
                yield from pool.map(work, *zip(*inputs, strict=True))
        finally:
            torch.set_num_threads(threads)

    def picture(self, path: Path, name: Path) -> tuple[Objects, bool]:
        """The objects in a picture, whose outputs are now written, and whether an earlier run had written them."""
        capture, record = self._capture(path), self.out_dir / "preds" / f"{name}.json"
        provenance = self._provenance(path, record, repr(replace(capture, mask=None)))
        if (kept := self._is_finished(record, provenance["fingerprint"], ["vis", *self.exports])) is not None:
            return kept, True
        result = self.detector.run(read_photo(path, capture), self.depth)
        result.save(self.out_dir, name, self.exports, **provenance)
        return result, False

    def video(self, path: Path, name: Path) -> tuple[Path, bool]:
        """The file of a video's records, which is now written, and whether an earlier run had written it."""
        from panoomni.io.video import Video, write_video
        from panoomni.tracking import Tracker

        record, film = self.out_dir / "preds" / f"{name}.jsonl", self.out_dir / "vis" / f"{name}.mp4"
        poses = self.poses and file_digest(self.poses.path)
        extra: dict[str, Any] = self._provenance(
            path, record, repr(replace(self.capture, mask=None)), self.every, poses
        )
        extra["files"] = {"vis": Path(os.path.relpath(film, record.parent)).as_posix()}
        if self._is_finished(record, extra["fingerprint"], ["vis"]) is not None:
            return record, True
        journal, tracker, reach_m = record.with_name(f".{extra['fingerprint']}.unfinished.jsonl"), Tracker(), 0.0
        with Video(path) as video, write_video(film, video.rate / self.every) as add_frame:
            with atomic_write(journal) as partial, partial.open("w", encoding="utf-8") as file:
                # A kill may have left half a line.
                file.writelines(
                    json_line(one) for one, _ in (_stored(journal, extra["fingerprint"]) if self.resume else ())
                )
            earlier = _stored(journal, extra["fingerprint"])
            with journal.open("a", encoding="utf-8") as file:
                for frame in tqdm(video, name.name, video.count, leave=False, unit="frame", disable=None):
                    if frame.index % self.every:
                        continue
                    photo = read_photo(frame.rgb(MAX_CIRCLE_PX), self._capture(path, frame.index), name=str(path))
                    stored, objects = next(earlier, (None, None))
                    objects = self._as_stored(photo) if objects is None else objects
                    objects = replace(
                        objects, track_ids=tracker.update(objects.found, photo.panorama.image, frame.time_s)
                    )
                    if stored is None:
                        file.write(
                            json_line(objects.to_json() | {"frame": frame.index, "time_s": frame.time_s} | extra)
                        )
                        file.flush()
                    reach_m = max([reach_m, *(one["distance_m"] + one["length_m"] / 2 for one in objects)])
                    add_frame(
                        draw_figure(photo.rgb, objects.camera, objects.marks(), _VIDEO_WIDTH_PX, reach_m), frame.time_s
                    )
            record.unlink(missing_ok=True)
        journal.replace(record)
        return record, False

    def _as_stored(self, photo: Photo) -> Objects:
        """Rounded as a record is, so that a resumed run tracks as an unbroken one does."""
        return Objects.from_json(self.detector.run(photo).to_json())


def write_object_table(out_dir: Path) -> Path:
    """Write `objects.csv`, with a row for each object of each result in `out_dir`, from earlier runs too."""
    folder, path = out_dir / "preds", out_dir / "objects.csv"

    def rows() -> Iterator[list[Any]]:
        yield list(_CSV_COLUMNS)
        for result in result_files(folder):
            name = result.relative_to(folder).with_suffix("").as_posix()
            for record, objects in read_results(result):
                for one in objects:
                    one |= {"file": name, "frame": record.get("frame"), "time_s": record.get("time_s")}
                    yield [round(one[key], 4) if isinstance(one[key], float) else one[key] for key in _CSV_COLUMNS]

    write_csv(path, rows())
    return path
