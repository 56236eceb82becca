"""A work directory: one run at a time, and what a new run outdates is kept."""

import errno
import logging
import shutil
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, TypeVar

from mmengine.dist import broadcast_object_list, is_main_process
from mmengine.logging import print_log

from panoomni.errors import PanoOmniError
from panoomni.models.model_file import SUFFIX
from panoomni.paths import atomic_write, exclusive
from panoomni.plugin.checkpoints import unpickle_checkpoint

T = TypeVar("T")


def on_first_rank(act: Callable[[], T]) -> T:
    """Have rank 0 alone `act`. Every rank waits, and gets its result or its refusal."""
    outcome: list[Any] = [None, None]
    if is_main_process():
        try:
            outcome[0] = act()
        except (OSError, PanoOmniError) as error:
            outcome[1] = error
    broadcast_object_list(outcome)
    if outcome[1] is not None:
        raise outcome[1]
    return outcome[0]


@contextmanager
def sole_use(work_dir: Path, *subfolders: str) -> Iterator[None]:
    """`exclusive`, for a run of any number of ranks."""
    with ExitStack() as held:
        on_first_rank(lambda: held.enter_context(exclusive(work_dir, *subfolders)))
        try:
            yield
        except OSError as error:
            if error.errno == errno.ENOSPC and error.filename is None:  # from one of mmengine's own logs
                raise OSError(error.errno, error.strerror, str(work_dir)) from error
            raise


def last_whole_checkpoint(folder: Path) -> Path | None:
    """The latest `epoch_N.pth` or `iter_N.pth` in `folder` that can be read."""
    numbered = [path for kind in ("epoch", "iter") for path in folder.glob(f"{kind}_*[0-9].pth")]
    for path in sorted(numbered, key=lambda path: (len(path.name), path.name), reverse=True):
        try:
            unpickle_checkpoint(path)
        except PanoOmniError as error:
            print_log(f"Passing over a checkpoint. {error}", "current", logging.WARNING)
        else:
            return path
    return None


def trained_weights(folder: Path) -> str:
    """What the finished run in `folder` ended with: its stages' result, or else its best or its last checkpoint."""
    best = [*folder.glob("best.pth")] or sorted(folder.glob("best_*.pth"))
    if (path := best[0] if best else last_whole_checkpoint(folder)) is None:
        raise PanoOmniError(f"The run in {folder} left no checkpoint there. Restore default_hooks.checkpoint.")
    return str(path)


def set_aside(paths: Iterable[Path], kept: Path, start: str | Path | None = None) -> str | Path | None:
    """Move files or folders into the folder `kept`. Returns where the file `start` then is."""
    for path in paths:
        kept.mkdir(parents=True, exist_ok=True)
        if start and Path(start).resolve().is_relative_to(path.resolve()):
            start = kept / path.name / Path(start).resolve().relative_to(path.resolve())
        path.rename(kept / path.name)
    return start


def new_earlier_folder(work_dir: Path, timestamp: str) -> Path:
    """A place for what the run of `timestamp` outdates, which no other run has used."""
    earlier = work_dir / "earlier"
    taken = len(list(earlier.glob(f"{timestamp}*")))
    return earlier / (f"{timestamp}_{taken}" if taken else timestamp)


def copy_checkpoint(source: Path, target: Path, before_replacing: Callable[[], object] = lambda: None) -> None:
    """Copy a checkpoint with any model file. Neither replaces anything until both are written."""
    with ExitStack() as writes:
        # The checkpoint lands last, because it marks a stage as finished.
        for suffix in (source.suffix, SUFFIX):
            if source.with_suffix(suffix).exists():
                partial = writes.enter_context(atomic_write(target.with_suffix(suffix)))
                with source.with_suffix(suffix).open("rb") as read, partial.open("wb") as written:
                    shutil.copyfileobj(read, written)  # `copyfile` would blame a full disk on the source
        before_replacing()
