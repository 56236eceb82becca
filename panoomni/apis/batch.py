"""The work of `panoomni detect` on one image or video, done so that it can be interrupted and resumed."""

import hashlib
import itertools
import json
import os
from collections.abc import Callable, Collection, Generator, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from panoomni import __version__
from panoomni.apis.inference import Detector
from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Detections
from panoomni.io.capture import Capture
from panoomni.io.inputs import is_video
from panoomni.io.output_names import path_in_record, record_path
from panoomni.io.photos import Photo, develop, read_photo
from panoomni.io.poses import Poses
from panoomni.io.results import JOURNAL_SUFFIX, Objects, json_line, read_results
from panoomni.models.omniact3d import WildDet3D
from panoomni.models.outdoors import OutdoorsError
from panoomni.paths import atomic_write, file_digest, naming_failures
from panoomni.viz.figure import draw_figure
from panoomni.viz.style import object_marks

T = TypeVar("T")
_VIDEO_WIDTH_PX = 2048


def _stored(path: Path, fingerprint: str | None) -> Iterator[tuple[dict[str, Any], Objects]]:
    """The records in `path` as far as they are whole, and were made from the same input with the same settings."""
    with suppress(FileNotFoundError, PanoOmniError):
        for record, objects in read_results(path):
            if fingerprint is None or record.get("fingerprint") != fingerprint:
                return
            yield record, objects


@contextmanager
def _journal(
    record: Path, fingerprint: str | None
) -> Iterator[tuple[Iterator[Objects], Callable[[Mapping[str, Any]], None]]]:
    """A video's records so far, which outlast a kill, and become `record` if the block ends well.

    Yields the objects of the frames that an earlier run with this `fingerprint` finished, and a function that adds a
    record.
    """
    journal = record.with_name(f".{hashlib.sha256(os.fsencode(record.name)).hexdigest()[:32]}{JOURNAL_SUFFIX}")
    with atomic_write(journal) as partial, partial.open("w", encoding="utf-8") as file:
        file.writelines(json_line(one) for one, _ in _stored(journal, fingerprint))  # a kill may have left half a line

    def append(one: Mapping[str, Any]) -> None:
        with naming_failures(record), journal.open("a", encoding="utf-8") as file:
            file.write(json_line(one))

    try:
        yield (objects for _, objects in _stored(journal, fingerprint)), append
    except BaseException:
        if not journal.stat().st_size:
            journal.unlink()
        raise
    journal.replace(record)


@dataclass(frozen=True)
class Batch:
    """What the inputs of one run share.

    Attributes:
        settings: Everything beside the input and its capture that the boxes depend on, as JSON.
        every: One in this many of a video's frames is taken.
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

    def _fingerprint(self, path: Path) -> str:
        """A hash of an input and of all that its boxes depend on."""
        if is_video(path):
            more = [repr(replace(self.capture, mask=None)), self.every, self.poses and file_digest(self.poses.path)]
        else:
            more = [repr(replace(self._capture(path), mask=None))]
        made_from = json.dumps([__version__, self.settings, file_digest(path), *more], sort_keys=True)
        return hashlib.sha256(made_from.encode()).hexdigest()[:32]

    def _provenance(self, path: Path, record: Path) -> dict[str, Any]:
        return {"source": path_in_record(path, record), "fingerprint": self._fingerprint(path)}

    def would_repeat(self, path: Path, record: Mapping[str, Any]) -> bool:
        """Whether `record` was made from this input's content with these settings, wherever the file then lay."""
        with suppress(PanoOmniError, OSError):  # it is reported when its turn comes
            return "fingerprint" in record and record["fingerprint"] == self._fingerprint(path)
        return False

    def _is_finished(self, record: Path, fingerprint: str, kinds: Collection[str]) -> Objects | None:
        for stored, objects in _stored(record, fingerprint) if self.resume else ():
            files = stored.get("files", {})
            return objects if all(kind in files and (record.parent / files[kind]).exists() for kind in kinds) else None
        return None

    def each(self, work: Callable[[Path, Path], T], inputs: Sequence[tuple[Path, Path]]) -> Generator[T, None, None]:
        """`work` on each input's path and name, in order.

        On a CPU two images go at once, on half the threads each, so that reading, geometry and drawing leave no core
        idle.
        """
        threads, has_video = torch.get_num_threads(), any(is_video(path) for path, _ in inputs)
        is_heavy = isinstance(self.detector.network.detector, WildDet3D)
        if min(threads, len(inputs)) < 2 or self.detector.device.type != "cpu" or is_heavy or has_video:
            yield from itertools.starmap(work, inputs)
            return
        torch.set_num_threads(threads // 2)
        try:
            with ThreadPoolExecutor(2) as pool:
                yield from pool.map(work, *zip(*inputs, strict=True))
        finally:
            torch.set_num_threads(threads)

    def photo(self, path: Path, name: Path) -> tuple[Objects, bool]:
        """The objects in an image, whose outputs are now written, and whether an earlier run had written them."""
        capture, record = self._capture(path), record_path(self.out_dir, path, name)
        provenance = self._provenance(path, record)
        if (kept := self._is_finished(record, provenance["fingerprint"], ["vis", *self.exports])) is not None:
            return kept, True
        result = self.detector.run(read_photo(path, capture), self.depth)
        result.save(self.out_dir, name, self.exports, **provenance)
        return result, False

    def video(self, path: Path, name: Path) -> tuple[Path, bool]:
        """The file of a video's records, which is now written, and whether an earlier run had written it."""
        from panoomni.apis.tracking import Tracker
        from panoomni.io.video import Video, write_video

        record, film = record_path(self.out_dir, path, name), self.out_dir / "vis" / f"{name}.mp4"
        extra = self._provenance(path, record)
        extra["files"] = {"vis": path_in_record(film, record)}
        if self._is_finished(record, extra["fingerprint"], ["vis"]) is not None:
            return record, True
        tracker, reaches_m, names = Tracker(), [0.0, 0.0], dict[str, int]()
        with Video(path) as video:
            reading = video.recognise(self.capture)
            with (
                _journal(record, extra["fingerprint"] if self.resume else None) as (earlier, append),
                write_video(film, video.rate / self.every) as add_frame,
            ):
                for frame in tqdm(video, name.name, video.count, leave=False, unit="frame", disable=None):
                    if frame.index % self.every:
                        continue
                    photo, stored = develop(frame.load, self._capture(path, frame.index), reading), next(earlier, None)
                    objects = self._as_stored(photo) if stored is None else stored
                    # A walk from a room to a street changes the method, and with it what a label stands for.
                    labels = torch.tensor([names.setdefault(one["class"], len(names)) for one in objects]).long()
                    ids = tracker.update(replace(objects.found, labels=labels), photo.panorama.image, frame.time_s)
                    objects = replace(objects, track_ids=ids)
                    if stored is None:
                        append(objects.to_json() | {"frame": frame.index, "time_s": frame.time_s} | extra)
                    # The view from above only widens, so that it holds still. Rooms do not take a street's scale.
                    room = objects.room_layout
                    if room is None:
                        ends_m = [one["distance_m"] + one["length_m"] / 2 for one in objects]
                    else:
                        ends_m = room.outline_m.norm(dim=1).tolist()
                    reach_m = reaches_m[room is None] = max([reaches_m[room is None], *ends_m])
                    drawn = (photo.rgb, objects.camera, object_marks(objects), _VIDEO_WIDTH_PX, reach_m)
                    add_frame(draw_figure(*drawn, room=room, fixed_size=True), frame.time_s)
        return record, False

    def _as_stored(self, photo: Photo) -> Objects:
        """Rounded as a record is, so that a resumed run tracks as an unbroken one does."""
        try:
            return Objects.from_json(self.detector.run(photo).to_json())
        except OutdoorsError as error:  # a walk may leave the house, and come back
            about = (self.detector.network.classes, photo.panorama.camera, False, photo.placement)
            return Objects(Detections.none(), *about, layout=photo.layout, notes=(*photo.notes, str(error)))
