"""Whether the NVIDIA driver, the CUDA compiler and the GPU libraries suit the installed torch."""

import ctypes
import re
import subprocess
from pathlib import Path

from packaging.version import Version

from panoomni.stack.versions import installed_versions


def driver_cuda() -> Version | None:
    """The newest CUDA that the NVIDIA driver runs, or None with no driver."""
    number = ctypes.c_int()
    try:
        ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(number))
    except OSError:
        return None
    return Version(f"{number.value // 1000}.{number.value % 1000 // 10}") if number.value else None


def driver_problem() -> str | None:
    """Why torch cannot use this machine's NVIDIA driver, with the remedy. None if it can, or if there is no driver."""
    import torch

    if torch.cuda.is_available() or (driver := driver_cuda()) is None:
        return None
    other_torch = (
        f"install a torch that is built for CUDA {driver.major} (pytorch.org lists them), "
        "then run `pip uninstall mmcv` and `panoomni setup`."
    )
    if torch.version.cuda is None:
        return f"This machine has an NVIDIA driver, but torch {torch.__version__} has no CUDA. For a GPU, {other_torch}"
    if driver.major < Version(torch.version.cuda).major:
        return (
            f"The NVIDIA driver is too old: it runs CUDA up to {driver}, and torch {torch.__version__} is built for "
            f"CUDA {torch.version.cuda}. Update the driver, or {other_torch}"
        )
    return None


def nvcc_problem() -> str | None:
    """Why the `nvcc` that torch would call cannot build CUDA extensions for it, or None if it can."""
    import torch
    from torch.utils import cpp_extension

    if cpp_extension.CUDA_HOME is None:
        return "there is no nvcc on the PATH or under CUDA_HOME"
    nvcc = Path(cpp_extension.CUDA_HOME, "bin", "nvcc")
    try:
        said = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    except OSError:
        return f"there is no {nvcc}"
    if not (release := re.search(r"release (\d+\.\d+)", said)):
        return f"{nvcc} does not run"
    if Version(release[1]).major != Version(torch.version.cuda or "0").major:  # torch allows another minor version
        return f"{nvcc} is of CUDA {release[1]}, and torch is built for CUDA {torch.version.cuda}"
    return None


def spconv_problem() -> str | None:
    """spconv's builds overwrite each other's files. Names those that do so here, with the remedy."""
    builds = sorted(name for name in installed_versions() if re.fullmatch(r"(spconv|cumm)(-cu\d+)?", name))
    if len({name.partition("-")[2] for name in builds}) < 2:
        return None
    wanted = max((name for name in builds if name.startswith("spconv")), default="spconv-cuXXX")
    return (
        f"{', '.join(builds)} have overwritten each other's files. "
        f"Run `pip uninstall {' '.join(builds)}`, then `pip install {wanted}`."
    )
