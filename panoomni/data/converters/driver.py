"""What every converter shares: workers, progress, skipped files and the info files."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from tqdm import tqdm

from panoomni.data.infos import IGNORED, Record, write_infos
from panoomni.errors import PanoOmniError
from panoomni.paths import atomic_write

Job = TypeVar("Job")


@dataclass(frozen=True)
class Outcome:
    """What one job gave: its panorama's record, if any, and a reason for each thing that it skipped."""

    record: Record | None
    skipped: tuple[str, ...] = ()


def save_picture(path: Path, pixels: NDArray[np.uint8] | NDArray[np.bool_]) -> None:
    """Write (H, W, 3) RGB or an (H, W) mask, in the format of the path's suffix."""
    options: dict[str, Any] = (
        {"format": "JPEG", "quality": 95, "subsampling": 0} if path.suffix == ".jpg" else {"format": "PNG"}
    )
    with atomic_write(path) as partial:
        Image.fromarray(pixels).save(partial, **options)


def _run(work: Callable[[Job], Outcome], jobs: Sequence[Job], workers: int) -> Iterator[Outcome]:
    if workers <= 1:
        yield from map(work, jobs)
        return
    # A forked child hangs in torch's thread pool.
    with ProcessPoolExecutor(workers, get_context("spawn"), torch.set_num_threads, (1,)) as pool:
        yield from pool.map(work, jobs)


def convert_splits(
    dataset: str,
    classes: Sequence[str],
    splits: Mapping[str, Sequence[Job]],
    work: Callable[[Job], Outcome],
    out_dir: Path,
    tag: str,
    workers: int,
    *,
    rendered: bool = False,
) -> None:
    """Run `work` on every job, write `<tag>_infos_<split>.pkl`, and print what was kept and what was skipped."""
    jobs = [(split, job) for split, members in splits.items() for job in members]
    records: dict[str, list[Record]] = {split: [] for split, _ in jobs}
    skipped: list[str] = []
    outcomes = tqdm(_run(work, [job for _, job in jobs], workers), dataset, len(jobs), unit="panorama", disable=None)
    for (split, _), outcome in zip(jobs, outcomes, strict=True):
        skipped += outcome.skipped
        if outcome.record is not None:
            records[split].append(outcome.record)
    for reason in skipped:
        print(f"Skipped: {reason}")
    if empty := [split for split, kept in records.items() if not kept]:
        raise PanoOmniError(f"Nothing usable is left of {', '.join(empty)}, so no info file was written. See above.")
    for split, kept in records.items():
        path = out_dir / f"{tag}_infos_{split}.pkl"
        write_infos(path, dataset, classes, kept, rendered=rendered)
        objects = sum(one["bbox_label_3d"] != IGNORED for record in kept for one in record["instances"])
        print(f"{path}: {len(kept)} {'rendered ' if rendered else ''}panoramas, {objects} objects")
    print(f"{len(skipped)} skipped")
