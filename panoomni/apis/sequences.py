"""The work of `panoomni detect` on a video, or on a tour of photos with poses.

A first pass detects and follows, and can be resumed. A second writes each frame as the whole sequence shows it.
"""

import itertools
import math
import os
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from PIL import Image
from torch import Tensor
from tqdm import tqdm

from panoomni.apis.batch import Batch, digest_of
from panoomni.apis.inference import Result, nothing_in
from panoomni.apis.journal import Journal
from panoomni.apis.map_folder import MapWriter, map_folder, writing_map
from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.maps import MAP_FILE
from panoomni.io.output_names import path_in_record, record_path
from panoomni.io.photos import Photo, develop, read_photo
from panoomni.io.results import Objects, json_line
from panoomni.io.revisit import photo_of, photo_of_frame
from panoomni.io.video import Frame, Video, write_video
from panoomni.paths import atomic_write
from panoomni.tracking.between import SEARCH_STEP_S
from panoomni.tracking.mapper import Mapper
from panoomni.tracking.pose_check import PoseCheck
from panoomni.viz.film import FILM_WIDTH_PX, PlanReach, draw_frame

# The photo is that of a frame to be searched, and the fingerprint that of predictions which are not yet stored.
_Look = tuple[Frame, Capture, Photo | None, Objects | None, str | None]
_Drawn = tuple[Frame, Objects, Image.Image]
_GLANCE_PX, _MOST_AHEAD, _FILM_CRF = 1024, 16, 24


@dataclass(frozen=True)
class Outcome:
    """A sequence's results, the folder of its map if it has one, and whether an earlier run had written them."""

    records: Sequence[Path]
    map_folder: Path | None
    is_kept: bool = False


def _mapper(batch: Batch) -> Mapper:
    poses = batch.poses
    check = None if poses is None or batch.trust_poses else PoseCheck(str(poses.path), poses.scale)
    return Mapper(batch.detector.score_thr, check)


def _frames(video: Video, first: int, every: int, title: str) -> Iterator[Frame]:
    frames = tqdm(video, title, video.count, leave=False, unit="frame", disable=None)
    return (frame for frame in frames if frame.index >= first and not frame.index % every)


def _plan(frames: Iterator[Frame], step_s: float) -> Iterator[tuple[Frame, bool]]:
    """Each frame, and whether it is to be searched: the first, the last, and one at least every `step_s`."""
    searched_s = -math.inf
    for frame, later in itertools.pairwise(itertools.chain(frames, [None])):
        assert frame is not None
        is_due = later is None or frame.time_s - searched_s >= step_s
        searched_s = frame.time_s if is_due else searched_s
        yield frame, is_due


def _follow(
    batch: Batch, video: Video, frames: Iterator[Frame], journal: Journal, content: str, mapper: Mapper
) -> None:
    """The first pass over a video, whose `content` is its digest."""
    reading, poses, step_s = video.recognise(batch.capture), batch.poses, 0 if batch.search_all else SEARCH_STEP_S

    def jobs() -> Iterator[tuple[Frame, bool, Capture, str, Objects | None]]:
        for frame, is_due in _plan(frames, step_s):
            capture = batch.capture_of(video.path, frame.index, frame.time_s)
            fingerprint = digest_of(content, frame.index, is_due, capture)
            yield frame, is_due, capture, fingerprint, journal.recall(fingerprint)

    def search(frame: Frame, is_due: bool, capture: Capture, fingerprint: str, stored: Objects | None) -> _Look:
        photo = develop(frame.load, capture, reading) if is_due else None
        seen = batch.detector.sight(photo) if photo and stored is None else stored
        return frame, capture, photo, seen, fingerprint if stored is None else None

    ahead, is_level = min(4 + math.ceil(2 * step_s * video.rate / batch.every), _MOST_AHEAD), False
    with closing(batch.each(search, jobs(), ahead)) as looks:
        for frame, capture, photo, objects, fingerprint in looks:
            if photo:
                is_level = not (photo.placement.pitch_deg or photo.placement.roll_deg)
            else:  # so soon after a level frame, it is not worth estimating a tilt
                capture = replace(capture, pitch_deg=capture.pitch_deg or 0.0) if is_level else capture
                photo = develop(frame.load, capture, reading, _GLANCE_PX)
            objects = replace(nothing_in(photo), is_searched=False) if objects is None else objects
            objects = objects if fingerprint is None else journal.add(objects, fingerprint)
            pose = (
                poses.pose(video.path, frame.index, frame.time_s)
                if poses and poses.has_positions
                else photo.panorama.image
            )
            if objects.is_searched:
                mapper.add(objects, frame.time_s, pose)
            else:
                mapper.skip(frame.time_s, pose)


def _draw(
    batch: Batch, frames: Iterator[Frame], journal: Journal, mapper: Mapper, map_writer: MapWriter
) -> Generator[_Drawn, None, None]:
    """The second pass over a video: each frame with its tracks and its figure. It also gives the map its crops."""
    reach = PlanReach()

    def jobs() -> Iterator[tuple[Frame, Objects, float, list[tuple[int, Tensor]]]]:
        for frame, seen in zip(frames, journal, strict=False):
            objects = mapper.revise(seen, 0, frame.index, frame.time_s)
            yield frame, objects, reach.widened(objects), mapper.best_views()

    def draw(frame: Frame, objects: Objects, reach_m: float, views: list[tuple[int, Tensor]]) -> _Drawn:
        photo = photo_of_frame(frame, objects, FILM_WIDTH_PX)
        map_writer.add(photo.panorama, views)
        return frame, objects, draw_frame(photo.rgb, objects, reach_m)

    return batch.each(draw, jobs())


def run_video(batch: Batch, path: Path, name: Path) -> Outcome:
    """Write a video's records, its film and its map."""
    record, film = record_path(batch.out_dir, path, name), batch.out_dir / "vis" / f"{name}.mp4"
    folder, poses, content = map_folder(batch.out_dir, name, [record]), batch.poses, batch.content_digest(path)
    extra = {"source": path_in_record(path, record), "fingerprint": batch.fingerprint(path, content)}
    kept = batch.finished(record, extra["fingerprint"], ["vis"])
    if kept is not None and (kept.pose is None or (folder / MAP_FILE).exists()):
        return Outcome([record], None if kept.pose is None else folder, is_kept=True)
    journal = Journal(record, batch.resume)
    with _mapper(batch) as mapper, writing_map(mapper) as map_writer:
        with Video(path) as video:
            first = poses.check_video(path, video.count, video.rate, batch.every) if poses else 0
            _follow(batch, video, _frames(video, first, batch.every, name.name), journal, content, mapper)
        mapper.finish()
        with (
            Video(path) as video,
            atomic_write(record) as partial,
            partial.open("w", encoding="utf-8") as file,
            write_video(film, video.rate / batch.every, _FILM_CRF, "ultrafast") as add_image,
            closing(_draw(batch, _frames(video, first, batch.every, "drawing"), journal, mapper, map_writer)) as drawn,
        ):
            files = {"files": {"vis": path_in_record(film, record)}}
            for frame, objects, image in drawn:
                file.write(
                    json_line(objects.to_json() | {"frame": frame.index, "time_s": frame.time_s} | extra | files)
                )
                add_image(image, frame.time_s)
            found = map_writer.save(folder, [record])
    journal.remove()
    return Outcome([record], None if found is None else folder)


def run_tour(batch: Batch, inputs: Sequence[tuple[Path, Path]]) -> tuple[Outcome | None, dict[Path, Exception]]:
    """Write the results of photos whose poses have positions, and their one map. Also gives those that failed."""
    assert batch.poses is not None
    records = {path: record_path(batch.out_dir, path, name) for path, name in inputs}
    common = Path(os.path.commonpath([path.resolve().parent for path in records]))
    folder, failures = map_folder(batch.out_dir, common.name or "tour", records.values()), dict[Path, Exception]()
    own = {path: batch.fingerprint(path) for path in records}
    extra = {"tour": digest_of(list(own.values()), batch.poses_digest)}
    kinds, journals = ["vis", *batch.exports], {path: Journal(record, batch.resume) for path, record in records.items()}
    if (folder / MAP_FILE).exists() and all(
        batch.finished(record, own[path], kinds, **extra) is not None for path, record in records.items()
    ):
        return Outcome(list(records.values()), folder, is_kept=True), failures

    def sight(path: Path, _: Path) -> Objects | None:
        try:
            if (objects := journals[path].recall(own[path])) is None:
                objects = journals[path].add(batch.detector.sight(read_photo(path, batch.capture_of(path))), own[path])
        except (PanoOmniError, OSError) as error:
            failures[path] = error
        return None if path in failures else objects

    with _mapper(batch) as mapper, writing_map(mapper) as map_writer:
        with closing(batch.each(sight, inputs)) as seen:
            for path, objects in zip(tqdm(records, leave=False, unit="photo", disable=None), seen, strict=True):
                if objects is not None:
                    mapper.add(objects, None, batch.poses.pose(path))
        if not (inputs := [(path, name) for path, name in inputs if path not in failures]):
            return None, failures
        mapper.finish()
        for index, (path, name) in enumerate(tqdm(inputs, "drawing", leave=False, unit="photo", disable=None)):
            objects = mapper.revise(next(iter(journals[path])), index, None, None)
            result = Result(**vars(objects), photo=photo_of(path, objects))
            if batch.exports:  # a room's Gaussians are too large to keep for the second pass
                result = replace(batch.detector.run(read_photo(path, batch.capture_of(path))), **vars(objects))
            source = path_in_record(path, records[path])
            result.save(batch.out_dir, name, batch.exports, source=source, fingerprint=own[path], **extra)
            map_writer.add(result.photo.panorama, mapper.best_views())
        map_writer.save(folder, written := [records[path] for path, _ in inputs])
    for path, _ in inputs:
        journals[path].remove()
    return Outcome(written, folder), failures
