"""What every converter shares: workers, progress, the closing count and the info files."""

import pickle
from collections import Counter
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from multiprocessing import get_context
from pathlib import Path
from typing import Any

import torch
from tqdm import tqdm

from panoomni.data.converters.jobs import Job, Outcome, attempt
from panoomni.data.infos import IGNORED, Record, write_infos
from panoomni.errors import PanoOmniError

_LISTED = 20


@dataclass(frozen=True)
class Target:
    """Where a conversion writes `<tag>_infos_<split>.pkl`, and with how many processes."""

    folder: Path
    tag: str
    workers: int = 1

    def info_path(self, split: str) -> Path:
        """The info file of `split`."""
        return self.folder / f"{self.tag}_infos_{split}.pkl"

    def refuse_to_spoil(self, splits: Sequence[str], *, rendered: bool) -> None:
        """Stop if writing these splits would replace another tool's file, or real data with rendered data."""
        for path in filter(Path.exists, map(self.info_path, splits)):
            remedy = "Give another --out-dir or --extra-tag, or delete it."
            try:
                metainfo = pickle.loads(path.read_bytes())["metainfo"]
                was_rendered, _ = metainfo["rendered"], metainfo["format_version"]
            except Exception as error:  # a pickle can raise anything
                raise PanoOmniError(f"{path} is not a panoomni info file, and would be lost. {remedy}") from error
            if rendered and not was_rendered:
                raise PanoOmniError(f"{path} lists real data, which rendered data would replace. {remedy}")


def run_jobs(jobs: Sequence[Job], folder: Path, workers: int, title: str) -> Generator[Outcome, None, None]:
    """The outcomes of `jobs`, in order, behind a progress bar."""
    work, bar = partial(attempt, folder=folder), partial(tqdm, desc=title, total=len(jobs), unit="panorama")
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
        target.folder.mkdir(parents=True, exist_ok=True)
        log.write_text("".join(f"{reason}\n" for reason in skipped), encoding="utf-8")
    for reason in skipped[:_LISTED]:
        print(f"Skipped: {reason}")
    print(f"{len(skipped)} skipped" + (f"; all are listed in {log}" if skipped else ""))


def convert_splits(
    target: Target,
    dataset: str,
    classes: Sequence[str],
    splits: Mapping[str, Sequence[Job]],
    *,
    rendered: bool = False,
    skipped: Sequence[str] = (),
    audit: Callable[[Counter[str], bool], None] | None = None,
    **metainfo: Any,
) -> None:
    """Run every job, write the info files, and print what was kept and what was skipped.

    Args:
        target: Where to write.
        dataset: The dataset's name.
        classes: Its classes, in the order of the labels.
        splits: Each split's jobs. A split that gives nothing leaves its info file as it is.
        rendered: Whether the pictures are rendered.
        skipped: Reasons for what was skipped before there were jobs.
        audit: Sees the counts so far, and whether they are final. It may raise to refuse the whole dataset.
        **metainfo: More for the info files' `metainfo`.
    """
    names = [split for split, jobs in splits.items() for _ in jobs]
    records: dict[str, list[Record]] = {split: [] for split in names}
    target.refuse_to_spoil(list(records), rendered=rendered)
    reasons, counts = list(skipped), Counter[str]()
    jobs = [job for members in splits.values() for job in members]
    with closing(run_jobs(jobs, target.folder, target.workers, dataset)) as outcomes:
        for index, outcome in enumerate(outcomes):
            reasons += outcome.skipped
            counts.update(outcome.counts)
            if outcome.record is not None:
                records[names[index]].append(outcome.record)
            if audit:
                audit(counts, index == len(jobs) - 1)
    for split, kept in records.items():
        path = target.info_path(split)
        if not kept:
            print(f"{path}: not written, as nothing usable is left of the {split} split")
            continue
        write_infos(path, dataset, classes, kept, rendered=rendered, **metainfo)
        objects = sum(one["bbox_label_3d"] != IGNORED for record in kept for one in record["instances"])
        print(f"{path}: {len(kept)} {'rendered ' if rendered else ''}panoramas, {objects} objects")
    for what, count in sorted((+counts).items()):
        print(f"{count} {what}")
    _report_skipped(reasons, target)
    if not any(records.values()):
        raise PanoOmniError("Nothing usable was found, so no info file was written. The reasons are above.")
