"""How the command's own process manages memory. A program that imports panoomni keeps its own settings."""

import atexit
import ctypes
import gc
import os
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

_TRIM_THRESHOLD, _MMAP_THRESHOLD, _ARENA_MAX = -1, -3, -8  # glibc's numbers for them


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Fetching each tensor's pages from the system anew takes a sixth of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_MMAP_THRESHOLD, 32 << 20):
            mallopt(_TRIM_THRESHOLD, 256 << 20)
            mallopt(_ARENA_MAX, 1)  # or each thread keeps blocks of its own, and gives large ones back


@contextmanager
def returning_gaps(every_s: float = 4.0) -> Iterator[None]:
    """Within it, freed memory goes back to the system now and then. Gaps in the heap would add up to 500 MB."""
    done = threading.Event()

    def trim() -> None:
        while platform.libc_ver()[0] == "glibc" and not done.wait(every_s):
            ctypes.CDLL(None).malloc_trim(0)

    threading.Thread(target=trim, daemon=True).start()
    try:
        yield
    finally:
        done.set()


def collect_less_often() -> None:
    """Spare the garbage collector most passes over what torch imports, at the start and at the exit."""
    gc.set_threshold(20_000, 20, 20)
    atexit.register(gc.freeze)


def without_teardown(command: Callable[[], int]) -> int:
    """Run `command`, after which the process is to end with the status that it returns.

    Threads are still joined, and the exit handlers that `command` registers still run. Only the unloading of torch is
    skipped, which takes 0.2 s to free what the system frees anyway.
    """
    statuses: list[int] = []

    @atexit.register  # before the command's own, so that it runs after them
    def leave() -> None:
        if statuses:
            sys.stdout.flush()
            sys.stderr.flush()
            os._exit(statuses[0])

    statuses.append(command())
    return statuses[0]
