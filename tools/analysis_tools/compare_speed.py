#!/usr/bin/env python
"""The table of `panoomni detect`'s speed in docs/results.md. Run it in a clone, on an idle machine.

Each ratio is of wall times on the CPU within this run, with start-up and pictures included. Each side first runs once
untimed, so that its models are downloaded and its caches are warm.
"""

import argparse
import io
import os
import shlex
import subprocess
import sys
import tempfile
import time
import zipfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from PIL import Image

from panoomni import Detector
from panoomni.cli.allocator import keep_freed_memory
from panoomni.io.capture import Capture
from panoomni.io.photos import MAX_CIRCLE_PX, read_photo
from panoomni.io.tables import as_markdown
from panoomni.io.video import Video
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.profiling import measure_stages

Rows = Iterator[list[str]]
HEADINGS = ["Work", "Seconds", "Against", "Ratio", "Target", "Peak memory (MB)", "Accuracy", "Accuracy of the other"]
PANOOMNI = str(Path(sys.executable).with_name("panoomni"))
AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}
STRIP = Capture((-22.5, 22.5), camera_height_m=1.65)
STRIP_FLAGS = ("--lat-range", -22.5, 22.5, "--camera-height", 1.65)
# A small process, because a child's peak memory starts at its parent's size. It also leaves a check's own work untimed.
_METER = """import pathlib, resource, subprocess, sys, time
start_s = time.perf_counter()
subprocess.run(sys.argv[2:], stdout=subprocess.DEVNULL, check=True)
peak_kib = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss
pathlib.Path(sys.argv[1]).write_text(f"{time.perf_counter() - start_s} {peak_kib * 1024 / 1e6}")"""
# The street check has no flag for fewer frames.
_FEWER_STREETS = """import itertools, runpy, panoramas
every = panoramas.kitti
panoramas.kitti = lambda *given: itertools.islice(every(*given), 0, None, 3)
runpy.run_module("street_check", run_name="__main__")"""


class MissingScriptError(Exception):
    """A row needs a script that `--checks` does not hold."""


@dataclass(frozen=True, order=True)
class Timed:
    seconds: float
    peak_mb: float
    accuracy: str = ""


@dataclass(frozen=True)
class Side:
    """A command that takes `detect`'s flags, and its environment variables."""

    command: Sequence[object] = (PANOOMNI, "detect")
    variables: Mapping[str, str] = field(default_factory=dict)

    def _timed(self, launch: Callable[[list[str], str], Sequence[object]]) -> Timed:
        with tempfile.TemporaryDirectory() as folder:
            metered = [sys.executable, "-c", _METER, f"{folder}/meter", *map(str, self.command)]
            printed = output_of(launch(metered, folder), self.variables).splitlines()
            scores = [line for line in printed if "start-up included" not in line]
            seconds, peak_mb = map(float, Path(folder, "meter").read_text().split())
            return Timed(seconds, peak_mb, "; ".join(scores))

    def detect(self, *arguments: object) -> Timed:
        return self._timed(lambda metered, folder: [*metered, *arguments, "--out-dir", f"{folder}/out"])

    def check(self, *script: object) -> Timed:
        return self._timed(lambda metered, _: [sys.executable, "-B", *script, shlex.join(metered)])


def output_of(command: Sequence[object], variables: Mapping[str, str] = {}) -> str:
    """What a command prints. Its errors are shown only if it fails."""
    words, environment = list(map(str, command)), os.environ | dict(variables)
    done = subprocess.run(words, env=environment, capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{done.stderr}\n{shlex.join(words)} failed.")
    return done.stdout


def row(work: str, timed: Sequence[Timed], target: float) -> list[str]:
    ours, other = timed
    figures = [f"{ours.seconds:.1f}", f"{other.seconds:.1f}", f"{other.seconds / ours.seconds:.2f}", f"{target:g}"]
    return [work, *figures, f"{ours.peak_mb:.0f} against {other.peak_mb:.0f}", ours.accuracy, other.accuracy]


@dataclass
class Comparison:
    """The rows, and what they share. The fields are the flags, and `folder` is temporary."""

    checks: Path | None
    release: str
    quick: bool
    folder: Path

    def _script(self, name: str) -> Path:
        if self.checks is None or not (self.checks / name).is_file():
            raise MissingScriptError(name)
        return (self.checks / name).resolve()

    @cached_property
    def _released(self) -> Side:
        clone, copy = Path(__file__).resolve().parents[2], self.folder / "release"
        archive = subprocess.run(["git", "-C", clone, "archive", "--format=zip", self.release], capture_output=True)
        if archive.returncode:
            raise SystemExit(f"{clone} has no commit {self.release}. Give --release one that `git log` shows.")
        zipfile.ZipFile(io.BytesIO(archive.stdout)).extractall(copy)
        # With no bytecode, the release would start more slowly than it does once it is installed.
        output_of([sys.executable, "-m", "compileall", "-q", copy / "panoomni"])
        return Side(variables={"PYTHONPATH": str(copy)})

    def _drive(self, frames: int, fps: int) -> tuple[Path, Path]:
        """A rendered video, and a folder of its frames as photos."""
        drive = self.folder / f"{frames} frames at {fps}"
        if not drive.exists():
            flags = ["--frames", frames, "--fps", fps, "--meshes", "built-in", "--out-dir", drive, *STRIP_FLAGS]
            output_of([PANOOMNI, "convert", "rendered-drive", *flags])
            (drive / "photos").mkdir()
            with Video(drive / "video.mp4") as video:
                for frame in video:
                    image = Image.fromarray(frame.load(MAX_CIRCLE_PX).rgb)
                    image.save(drive / f"photos/{frame.index:03}.png", compress_level=1)
        return drive / "video.mp4", drive / "photos"

    @staticmethod
    def _bracketed(ours: Callable[[], Timed], other: Callable[[], Timed]) -> list[Timed]:
        """Both sides. Ours is the mean of a run before the other's and one after, since a machine's speed drifts."""
        first, between, last = ours(), other(), ours()
        return [Timed((first.seconds + last.seconds) / 2, max(first.peak_mb, last.peak_mb), last.accuracy), between]

    def streets(self, avx2: bool = False) -> Rows:
        check, baseline, runs = self._script("street_check.py"), self._script("crop_baseline.py"), []
        for side in (Side(), Side([sys.executable, "-B", baseline])):
            side = replace(side, variables={"PYTHONPATH": str(check.parent), **(AVX2 if avx2 else {})})
            side.detect(self._drive(2, 1)[1], *STRIP_FLAGS)
            runs.append(partial(side.check, *(("-c", _FEWER_STREETS) if self.quick else (check,))))
        work = f"{'A third of the streets' if self.quick else 'Streets'}, against the baseline{', with AVX2' * avx2}"
        yield row(work, self._bracketed(*runs), 2.2 if avx2 else 3)

    def rooms(self) -> Rows:
        check, sides = self._script("room_check.py"), (Side(), self._released)
        for side in sides:
            side.detect(SAMPLE_PANORAMA)
        timed = self._bracketed(*(partial(side.check, check) for side in sides))
        yield row("Rooms, against the release", timed, 2)

    def _sample_room(self, runs: int, *flags: str) -> list[Timed]:
        """The median run of this version and of the release, which take turns."""
        turns = [[side.detect(SAMPLE_PANORAMA, *flags) for side in (Side(), self._released)] for _ in range(runs + 1)]
        return [sorted(own)[runs // 2] for own in zip(*turns[1:], strict=True)]

    def classes(self) -> Rows:
        timed = self._sample_room(1, "--classes", "guitar, pillow, lamp shade")
        yield row("Three classes beyond COCO's in one room, against the release", timed, 4)

    def start(self) -> Rows:
        yield row("One room from a cold start, against the release", self._sample_room(1 if self.quick else 3), 1.5)

    def video(self) -> Rows:
        frames = 20 if self.quick else 40
        Side().detect(self._drive(2, 1)[0], *STRIP_FLAGS)
        for fps in (5, 15, 30):
            timed = self._bracketed(
                *(partial(Side().detect, source, *STRIP_FLAGS) for source in self._drive(frames, fps))
            )
            yield row(f"{frames} rendered frames at {fps} a second, as a video against as photos", timed, 2)
        real = Side().check(self._script("video_check.py"))
        yield ["A real video", f"{real.seconds:.1f}", "", "", "", f"{real.peak_mb:.0f}", real.accuracy, ""]

    def modules(self) -> Rows:
        detector, photos = Detector(device="cpu"), sorted(self._drive(2, 1)[1].iterdir())
        for repeats in (1, 3):
            with measure_stages(time.perf_counter) as totals_s:
                for photo in photos * repeats:
                    detector.run(read_photo(photo, STRIP)).save(self.folder / "modules", photo.name)
        each_s = {name: total_s / repeats / len(photos) for name, total_s in totals_s.items()}
        own_s, all_s = each_s["ERGA-Ray"] + each_s["VARC"], sum(each_s.values())
        work = "ERGA-Ray and VARC's share of a rendered street, without start-up"
        yield [work, f"{own_s:.3f}", f"{all_s:.3f}", f"{own_s / all_s:.1%}", "under 2%", "", "", ""]


ROWS: dict[str, Callable[[Comparison], Rows]] = {
    "streets": Comparison.streets,
    "avx2": partial(Comparison.streets, avx2=True),
    "rooms": Comparison.rooms,
    "classes": Comparison.classes,
    "start": Comparison.start,
    "video": Comparison.video,
    "modules": Comparison.modules,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--only", nargs="+", choices=list(ROWS), default=list(ROWS), metavar="ROW", help=f"any of {', '.join(ROWS)}")
    text = (
        "the folder of street_check.py, crop_baseline.py, room_check.py and video_check.py, which are not in the clone"
    )
    add("--checks", type=Path, metavar="DIR", help=text)
    add("--release", default="6812412", metavar="REV", help="the commit to compare with (default: that of 0.3.0)")
    add("--quick", action="store_true", help="use fewer frames and runs, so that start-up weighs more")
    args = parser.parse_args()
    if args.checks and not args.checks.is_dir():
        parser.error(f"{args.checks} is not a folder")
    os.environ["CUDA_VISIBLE_DEVICES"] = ""
    keep_freed_memory()
    print(as_markdown([HEADINGS]), end="", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        comparison = Comparison(args.checks, args.release, args.quick, Path(folder))
        for name in args.only:
            try:
                for cells in ROWS[name](comparison):
                    print(as_markdown([cells]).splitlines()[0], flush=True)
            except MissingScriptError as error:
                print(f"A row of {name} is skipped, since --checks gives no {error}.", file=sys.stderr, flush=True)


if __name__ == "__main__":
    main()
