"""Compiling gsplat in one process at a time."""

import importlib
import importlib.util
import os
import sys
import time
from functools import cache
from pathlib import Path

from filelock import FileLock
from mmengine.logging import print_log


def _stamp(path: Path) -> int | None:
    return path.stat().st_mtime_ns if path.exists() else None


@cache
def load_gsplat() -> None:
    """Load gsplat's CUDA kernels, compiling them if no process has. Raises what prevents that.

    On import, gsplat deletes torch's lock and any unfinished build, even another process's. So each process imports it
    under a lock that lies outside the build folder. A process that waited for a failed build does not repeat it.
    """
    from torch.utils.cpp_extension import get_default_build_root

    if importlib.util.find_spec("gsplat") is None:
        raise ModuleNotFoundError("No module named 'gsplat'")
    root = Path(os.environ.get("TORCH_EXTENSIONS_DIR") or get_default_build_root())
    root.mkdir(parents=True, exist_ok=True)
    failure, start = root / "gsplat_failure.txt", time.monotonic()
    earlier = _stamp(failure)
    print_log(f"Loading gsplat. The first time, one process compiles it into {root}, which takes minutes.", "current")
    # For ninja, where the environment has not been activated.
    os.environ["PATH"] = os.pathsep.join([*os.get_exec_path(), str(Path(sys.executable).parent)])
    with FileLock(root / "gsplat.lock"):
        if _stamp(failure) != earlier:
            raise ImportError(f"it did not build; see {failure}")
        try:
            kernels = importlib.import_module("gsplat.cuda._backend")._C
        except Exception as error:  # compiling and loading share no base class
            failure.write_text(f"{error}\n", encoding="utf-8")
            raise ImportError(f"it did not build; see {failure}") from error
    if kernels is None:
        raise ImportError("there is no nvcc to build it with")
    print_log(f"gsplat was ready in {time.monotonic() - start:.0f} s.", "current")
