"""`panoomni setup`: add mmcv, mmdet and mmdet3d to this environment, building mmcv if it must."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Collection
from pathlib import Path

from packaging.requirements import Requirement

from panoomni.errors import PanoOmniError
from panoomni.paths import cache_dir
from panoomni.stack.cuda import nvcc_problem
from panoomni.stack.doctor import import_error, print_warnings
from panoomni.stack.versions import NEW_MMENGINE, installed_versions, mmengine_is_too_old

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


def _missing(requirements: Collection[str]) -> list[str]:
    installed = installed_versions()
    return [one for one in requirements if Requirement(one).name not in installed]


def _install(requirements: Collection[str], held: Collection[str], *flags: str) -> None:
    """Install `requirements`. pip fails, having changed nothing, rather than change the version of one that is held."""
    if not requirements:
        return
    pins = [f"{name}=={version}\n" for name, version in installed_versions().items() if name in held]
    with tempfile.TemporaryDirectory() as scratch:
        constraints = Path(scratch, "installed.txt")
        constraints.write_text("".join(pins), encoding="utf-8")
        try:
            _pip("install", "--constraint", str(constraints), *flags, *requirements)
        except PanoOmniError as error:
            raise PanoOmniError(
                f"pip could not add {', '.join(requirements)}. Put right what it printed above and run this again. "
                "If it names a constraint, that is a version of yours, which `panoomni setup` does not change."
            ) from error


def _mmcv_wheel() -> Path:
    """mmcv with CUDA ops where there is a GPU and they build, and otherwise with CPU ops."""
    import torch

    if torch.cuda.is_available():
        if (problem := nvcc_problem()) is None:
            try:
                return _build_mmcv("cuda")
            except PanoOmniError:
                problem = "their build failed, as printed above"
        print(f"mmcv gets no CUDA ops, because {problem}. OmniAct3D and PanoGSDet train on the GPU without them.")
    return _build_mmcv("cpu")


def _build_mmcv(ops: str) -> Path:
    """Build mmcv for this torch with `cpu` or `cuda` ops, or find the wheel of an earlier build."""
    import torch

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
            if ops == "cpu":  # mmcv builds CUDA ops whenever torch sees a GPU
                env |= {"CUDA_VISIBLE_DEVICES": "", "FORCE_CUDA": "0"}
            elif standard != "c++17":
                env["NVCC_APPEND_FLAGS"] = f"{env.get('NVCC_APPEND_FLAGS', '')} -std={standard}"
            # pip's own cache would hand back a wheel built for another torch.
            flags = ["--no-build-isolation", "--no-deps", "--no-cache-dir", "--no-binary", "mmcv"]
            _pip("wheel", *flags, "--wheel-dir", str(folder), MMCV, env=env)
    return next(folder.glob("mmcv-*.whl"))


def install_stack() -> None:
    """Install what training and rendering need. Where mmcv's ops already work, no installed version changes."""
    if import_error("mmcv.ops") is None:
        held = set(installed_versions())
        if import_error("panoomni.plugin") is None:
            print("The mmdet3d stack is already in place.")
            _install(_missing(RENDERER), held)
            print_warnings()
            return
        _install(_missing([*IMPORTED, *RENDERER]), held)
    else:
        held = {"torch", "torchvision"}
        _install([*IMPORTED, *RENDERER, *([f"mmengine>={NEW_MMENGINE}"] if mmengine_is_too_old() else [])], held)
        if import_error("mmcv.ops") is not None:  # it may only have lacked one of those
            _pip("install", "--no-deps", "--force-reinstall", str(_mmcv_wheel()))
    _install(_missing(BARE), held, "--no-deps")
    if problem := import_error("panoomni.plugin"):
        raise PanoOmniError(f"The stack was installed but does not import ({problem}). Run `panoomni doctor`.")
    print("The mmdet3d stack is ready.")
    print_warnings()
