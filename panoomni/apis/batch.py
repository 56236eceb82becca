"""What the inputs of one run of `panoomni detect` share, and its work on a photo, which can be resumed."""

import hashlib
import itertools
import json
from collections import deque
from collections.abc import Callable, Collection, Generator, Iterable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

import torch

from panoomni import __version__
from panoomni.apis.inference import Detector
from panoomni.errors import PanoOmniError
from panoomni.io.capture import Capture
from panoomni.io.inputs import is_video
from panoomni.io.output_names import path_in_record, record_path
from panoomni.io.photos import read_photo
from panoomni.io.poses import Poses
from panoomni.io.results import Objects, first_record
from panoomni.models.omniact3d import WildDet3D
from panoomni.paths import file_digest

T = TypeVar("T")


def digest_of(*parts: Any) -> str:
    """A short hash of JSON values and `Capture`s. A capture's mask is left to the settings."""
    text = json.dumps(parts, sort_keys=True, default=lambda capture: repr(replace(capture, mask=None)))
    return hashlib.sha256(text.encode()).hexdigest()[:32]


@dataclass(frozen=True)
class Batch:
    """What the inputs of one run share.

    Attributes:
        settings: Everything beside the input and its capture that the boxes depend on, as JSON.
        every: One in this many of a video's frames is taken.
        resume: Keep what an earlier run made from the same input with the same settings.
        trust_poses: Do not check the poses against the images.
        search_all: Search each frame of a video, and not only about five a second.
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
    trust_poses: bool = False
    search_all: bool = False

    def capture_of(self, path: Path, frame: int | None = None, time_s: float | None = None) -> Capture:
        """The capture of a photo, or of a video's frame."""
        return self.capture if self.poses is None else self.poses.apply(self.capture, path, frame, time_s)

    def content_digest(self, path: Path) -> str:
        """A hash of an input and the settings."""
        return digest_of(__version__, self.settings, file_digest(path))

    @property
    def poses_digest(self) -> str | None:
        """A hash of the poses, and of how they are read."""
        poses = self.poses
        if poses is None:
            return None
        return digest_of(file_digest(poses.path), poses.scale, poses.start_s, self.trust_poses)

    def fingerprint(self, path: Path, content_digest: str | None = None) -> str:
        """A hash of an input and of all that its boxes depend on, but for the other photos of a tour."""
        more = (
            [self.capture, self.every, self.search_all, self.poses_digest]
            if is_video(path)
            else [self.capture_of(path)]
        )
        return digest_of(content_digest or self.content_digest(path), *more)

    def would_repeat(self, path: Path, record: Mapping[str, Any]) -> bool:
        """Whether `record` was made from this input's content with these settings, wherever the file then lay."""
        with suppress(PanoOmniError, OSError):  # it is reported when its turn comes
            return "fingerprint" in record and record["fingerprint"] == self.fingerprint(path)
        return False

    def finished(
        self, record: Path, fingerprint: str, kinds: Collection[str], tour: str | None = None
    ) -> Objects | None:
        """The first objects in `record`, if this run resumes one that wrote it and these `kinds` of file."""
        stored = first_record(record) if self.resume else None
        if stored is None or (stored.get("fingerprint"), stored.get("tour")) != (fingerprint, tour):
            return None
        files = stored.get("files", {})
        is_whole = all(kind in files and (record.parent / files[kind]).exists() for kind in kinds)
        return Objects.from_json(stored) if is_whole else None

    def each(self, work: Callable[..., T], jobs: Iterable[tuple[Any, ...]], ahead: int = 4) -> Generator[T, None, None]:
        """`work` on each job's arguments, in order. At most `ahead` jobs are taken before their results are.

        On a CPU two go at once, on half the threads each, so that reading, geometry and drawing leave no core idle.
        """
        threads, is_heavy = torch.get_num_threads(), isinstance(self.detector.network.detector, WildDet3D)
        first_jobs = list(itertools.islice(jobs := iter(jobs), 2))
        if min(threads, len(first_jobs)) < 2 or self.detector.device.type != "cpu" or is_heavy:
            yield from itertools.starmap(work, itertools.chain(first_jobs, jobs))
            return
        torch.set_num_threads(threads // 2)
        pool, running = ThreadPoolExecutor(2), deque[Future[T]]()
        try:
            for job in itertools.chain(first_jobs, jobs):
                running.append(pool.submit(work, *job))
                if len(running) >= ahead:
                    yield running.popleft().result()
            yield from (one.result() for one in running)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads)

    def photo(self, path: Path, name: Path) -> tuple[Objects, bool]:
        """The objects in an image, whose outputs are now written, and whether an earlier run had written them."""
        record, fingerprint = record_path(self.out_dir, path, name), self.fingerprint(path)
        if (kept := self.finished(record, fingerprint, ["vis", *self.exports])) is not None:
            return kept, True
        result = self.detector.run(read_photo(path, self.capture_of(path)), self.depth)
        result.save(self.out_dir, name, self.exports, source=path_in_record(path, record), fingerprint=fingerprint)
        return result, False
