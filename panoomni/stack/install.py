"""`panoomni setup`: add mmcv, mmdet and mmdet3d to this environment, building mmcv if it must."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

from panoomni.errors import PanoOmniError
from panoomni.paths import cache_dir
from panoomni.stack.doctor import import_error

MMCV = "mmcv==2.1.0"
# Installed without their declared dependencies: open3d and opencv-python do not import on a headless server.
BARE = ("mmdet==3.3.0", "mmdet3d==1.4.0", "lyft-dataset-sdk==0.0.8")
# What those packages really import. The devkit brings headless OpenCV and shapely.
IMPORTED = (
    "networkx",
    "numba",
    "nuscenes-devkit",
    "pandas",
    "plyfile",
    "pycocotools",
    "scikit-image",
    "six",
    "tensorboard",
    "terminaltables",
    "setuptools<81",  # mmcv and mmengine import pkg_resources
)
RENDERER = ("embreex", "trimesh>=4.6")


def _pip(*args: str, env: dict[str, str] | None = None) -> None:
    if subprocess.run([sys.executable, "-m", "pip", *args], env=env).returncode:
        raise PanoOmniError(f"`pip {shlex.join(args)}` failed. Put right what it printed above and run this again.")


def _is_installed(requirement: str) -> bool:
    return any(metadata.distributions(name=requirement.partition("==")[0]))


def _mmcv_wheel() -> Path:
    """Build mmcv for this torch, or find the wheel of an earlier build."""
    import torch

    ops = "cuda" if torch.cuda.is_available() else "cpu"
    build = f"{sys.implementation.cache_tag}-{platform.machine()}-torch{torch.__version__}-{ops}"
    folder = cache_dir() / "wheels" / build
    if not any(folder.glob("mmcv-*.whl")):
        compiler = os.environ.get("CXX", "g++")
        if not shutil.which(shlex.split(compiler)[0]):
            raise PanoOmniError(f"Building mmcv needs a C++ compiler, and `{compiler}` was not found. Install g++.")
        print(f"Building {MMCV} with {ops} ops. It takes several minutes, once; the wheel is kept in {folder}.")
        _pip("install", "ninja", "psutil", "wheel")
        with tempfile.TemporaryDirectory() as scratch:
            standard = "c++20" if torch.__version__ >= "2.12" else "c++17"
            command = [sys.executable, str(Path(__file__).with_name("compiler.py")), compiler, standard, scratch]
            wrapper = Path(scratch, "g++")
            wrapper.write_text(f'#!/bin/sh\nexec {shlex.join(command)} "$@"\n', encoding="utf-8")
            wrapper.chmod(0o755)
            env = {"MAX_JOBS": str(os.cpu_count()), **os.environ, "CXX": str(wrapper)}
            env["PATH"] = os.pathsep.join([str(Path(sys.executable).parent), env["PATH"]])  # for ninja
            # pip's own cache would hand back a wheel built for another torch.
            flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--no-binary", "mmcv"]
            _pip("wheel", *flags, "--wheel-dir", str(folder), MMCV, env=env)
    return next(folder.glob("mmcv-*.whl"))


def install_stack() -> None:
    """Install what training and rendering need. A stack that already works is left exactly as it is."""
    if import_error("embreex.rtcore_scene") or import_error("trimesh"):
        _pip("install", *RENDERER)
    if import_error("panoomni.plugin") is None:
        print("The mmdet3d stack is already in place.")
        return
    _pip("install", *IMPORTED)
    if import_error("mmcv.ops") is not None:
        wheel = _mmcv_wheel()
        _pip("install", "--no-deps", "--force-reinstall", str(wheel))
    if missing := [name for name in BARE if not _is_installed(name)]:
        _pip("install", "--no-deps", *missing)
    if problem := import_error("panoomni.plugin"):
        raise PanoOmniError(f"The stack was installed but does not import ({problem}). Run `panoomni doctor`.")
    print("The mmdet3d stack is ready.")
