"""What every converter shares: workers, progress, the closing count and the info files."""

import pickle
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack, closing
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import torch
from tqdm import tqdm

from panoomni.data.converters.jobs import Job, Outcome, attempt
from panoomni.data.infos import IGNORED, Record, write_infos
from panoomni.errors import PanoOmniError
from panoomni.paths import atomic_write, exclusive

_T = TypeVar("_T")
_LISTED = 20
_SPLITS = ("train", "holdout", "val", "test")
_SUBFOLDERS = (".journal", "panoramas", "levelled", "masks", "depth", "semantic", "instance", "raw")


def _own_infos(path: Path) -> dict[str, Any] | None:
    """What is in the info file at `path`, or None if there is none that panoomni wrote."""
    try:
        infos: dict[str, Any] = pickle.loads(path.read_bytes())
        return infos if {"rendered", "format_version"} <= set(infos["metainfo"]) else None
    except Exception:  # a pickle can raise anything
        return None


@dataclass(frozen=True)
class Target:
    """Where a conversion writes `<tag>_infos_<split>.pkl`, and with how many processes."""

    folder: Path
    tag: str
    workers: int = 1

    def info_path(self, split: str) -> Path:
        """The info file of `split`."""
        return self.folder / f"{self.tag}_infos_{split}.pkl"

    def locked(self) -> AbstractContextManager[None]:
        """Keep other conversions out of the folder. Hold it round a converter's `convert`."""
        return exclusive(self.folder, *_SUBFOLDERS)

    def earlier_splits(self) -> list[str]:
        """The splits that have an info file that panoomni wrote."""
        return [split for split in _SPLITS if _own_infos(self.info_path(split))]

    def previous_path(self, split: str) -> Path:
        """Where the info file of `split` is set aside."""
        return self.info_path(split).with_suffix(".pkl.previous")

    def set_aside(self, split: str) -> None:
        """Rename the info file of `split`, so that no config reads it."""
        self.info_path(split).replace(self.previous_path(split))

    def refuse_to_spoil(self, splits: Sequence[str], *, rendered: bool) -> None:
        """Stop if writing these splits would replace another tool's file, or real data with rendered data."""
        for path in filter(Path.exists, map(self.info_path, splits)):
            remedy = "Give another --out-dir or --extra-tag, or delete it."
            if (infos := _own_infos(path)) is None:
                raise PanoOmniError(f"{path} is not a panoomni info file, and would be lost. {remedy}")
            if rendered and not infos["metainfo"]["rendered"]:
                raise PanoOmniError(f"{path} lists real data, which rendered data would replace. {remedy}")


def run_jobs(jobs: Sequence[Job], folder: Path, workers: int, title: str) -> Generator[Outcome, None, None]:
    """The outcomes of `jobs`, in order, behind a progress bar."""
    return in_order(partial(attempt, folder=folder), jobs, workers, title)


def in_order(work: Callable[[Any], _T], jobs: Sequence[Any], workers: int, title: str) -> Generator[_T, None, None]:
    """What `work` gives for each of `jobs`, from that many processes, behind a progress bar."""
    bar = partial(tqdm, desc=title, total=len(jobs), unit="panorama")
    if min(workers, len(jobs)) <= 1:
        yield from bar(map(work, jobs))
        return
    # A forked child hangs in torch's thread pool.
    pool = ProcessPoolExecutor(min(workers, len(jobs)), get_context("spawn"), torch.set_num_threads, (1,))
    try:
        yield from bar(pool.map(work, jobs))
    finally:
        pool.shutdown(cancel_futures=True)


def _report_skipped(skipped: Sequence[str], target: Target) -> None:
    log = target.folder / f"{target.tag}_skipped.txt"
    log.unlink(missing_ok=True)
    if skipped:
        with atomic_write(log) as written:
            written.write_text("".join(f"{reason}\n" for reason in skipped), encoding="utf-8")
    for reason in skipped[:_LISTED]:
        print(f"Skipped: {reason}")
    print(f"{len(skipped)} skipped" + (f"; all are listed in {log}" if skipped else ""))


def _belongs_with(earlier: Path, new: Sequence[Path]) -> bool:
    """Whether an info file has the classes and settings of the new ones, and none of their frames."""
    old, *fresh = (pickle.loads(path.read_bytes()) for path in (earlier, *new))
    tokens = {record["token"] for infos in fresh for record in infos["data_list"]}
    same = {**old["metainfo"], "format_version": None} == {**fresh[0]["metainfo"], "format_version": None}
    return same and tokens.isdisjoint(one["token"] for one in old["data_list"])


def _replace_infos(target: Target, writers: Mapping[str, Callable[[Path], None]], in_parts: bool) -> None:
    """Put each split's new info file in place of all the earlier ones.

    Every new file is written before an old one moves, and every old one has moved before a new one appears. So a
    failure loses none, and not even a kill leaves one conversion's training split beside another's validation split.
    """
    with ExitStack() as staged:
        new = []
        for split, write in writers.items():
            new.append(staged.enter_context(atomic_write(target.info_path(split))))
            write(new[-1])
        outdated = [
            split
            for split in target.earlier_splits()
            if split in writers or not (in_parts and _belongs_with(target.info_path(split), new))
        ]
        for split in outdated:
            target.set_aside(split)
    for split in writers:
        target.previous_path(split).unlink(missing_ok=True)
    for split in outdated:
        if split not in writers:
            print(f"There is no {split} split now, so its earlier info file was renamed {target.previous_path(split)}")


def convert_splits(
    target: Target,
    dataset: str,
    classes: Sequence[str],
    splits: Mapping[str, Sequence[Job]],
    *,
    rendered: bool = False,
    skipped: Sequence[str] = (),
    audit: Callable[[Counter[str], bool], None] | None = None,
    in_parts: bool = False,
    order: Callable[[Any], Any] | None = None,
    **metainfo: Any,
) -> None:
    """Run every job, write the info files, and print what was kept and what was skipped.

    Args:
        target: Where to write.
        dataset: The dataset's name.
        classes: Its classes, in the order of the labels.
        splits: Each split's jobs. The earlier info file of any other split is set aside.
        rendered: Whether the images are rendered.
        skipped: Reasons for what was skipped before there were jobs.
        audit: Sees the counts so far, and whether they are final. It may raise to refuse the whole dataset.
        in_parts: Whether splits may be converted one at a time. An earlier one then stays, if it has the same settings
            and none of these frames.
        order: The key by which jobs are sorted. By default they run split by split.
        **metainfo: More for the info files' `metainfo`.
    """
    queue = [(split, job) for split, jobs in splits.items() for job in jobs]
    if order:
        queue.sort(key=lambda one: order(one[1]))
    names, jobs = [split for split, _ in queue], [job for _, job in queue]
    records: dict[str, list[Record]] = {split: [] for split in names}
    target.refuse_to_spoil([*records, *target.earlier_splits()], rendered=rendered)
    reasons, counts = list(skipped), Counter[str]()
    with closing(run_jobs(jobs, target.folder, target.workers, dataset)) as outcomes:
        for index, outcome in enumerate(outcomes):
            reasons += outcome.skipped
            counts.update(outcome.counts)
            if outcome.record is not None:
                records[names[index]].append(outcome.record)
            if audit:
                audit(counts, index == len(jobs) - 1)
    for what, count in sorted((+counts).items()):
        print(f"{count} {what}")
    _report_skipped(reasons, target)
    if not any(records.values()):
        raise PanoOmniError("Nothing usable was found, so no info file was written. The reasons are above.")
    if lost := [split for split, kept in records.items() if not kept and target.info_path(split).exists()]:
        raise PanoOmniError(
            f"Nothing usable is left of the {lost[0]} split, so the earlier info files stay as they are. The reasons "
            f"are above. To go on without that split, delete {target.info_path(lost[0])}."
        )
    write = partial(write_infos, dataset=dataset, classes=classes, rendered=rendered, **metainfo)
    _replace_infos(target, {split: partial(write, records=kept) for split, kept in records.items() if kept}, in_parts)
    for split, kept in records.items():
        objects = sum(one["bbox_label_3d"] != IGNORED for record in kept for one in record["instances"])
        told = f"{len(kept)} {'rendered ' if rendered else ''}panoramas, {objects} objects"
        print(f"{target.info_path(split)}: {told if kept else 'not written, as nothing usable is left of it'}")
