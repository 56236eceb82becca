"""How the command's own process manages memory. A program that imports panoomni keeps its own settings."""

import atexit
import ctypes
import gc
import platform

_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # glibc's numbers for them


def keep_freed_memory() -> None:
    """Have glibc reuse large blocks. Fetching each tensor's pages from the system anew takes a sixth of the time."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        if mallopt(_MMAP_THRESHOLD, 32 << 20):
            mallopt(_TRIM_THRESHOLD, 256 << 20)


def collect_less_often() -> None:
    """Spare the garbage collector most passes over what torch and transformers import, at the start and at the exit."""
    gc.set_threshold(20_000, 20, 20)
    atexit.register(gc.freeze)
