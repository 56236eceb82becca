"""`panoomni doctor`: what works here, and the remedy for what does not."""

import subprocess
import sys

from panoomni.errors import PanoOmniError
from panoomni.stack.cuda import driver_problem, nvcc_problem, spconv_problem
from panoomni.stack.versions import NEW_MMENGINE, installed_versions, mmengine_is_too_old, version_of

# Module to import, the distribution that holds it, and the remedy when it does not import.
_DETECTION = (
    ("torch", "torch", "pip install torch torchvision"),
    ("torchvision", "torchvision", "install the torchvision release that belongs to your torch"),
    ("transformers", "transformers", "pip install transformers"),
    ("timm", "timm", "pip install timm"),
    ("mmengine", "mmengine", "pip install mmengine"),
)
_TRAINING = (
    ("mmcv.ops", "mmcv", "run `panoomni setup`, which builds mmcv's ops for this torch"),
    ("mmdet", "mmdet", "run `panoomni setup`; mmdet needs mmcv below 2.2"),
    ("mmdet3d", "mmdet3d", "run `panoomni setup`; mmdet3d needs mmcv below 2.2 and mmdet below 3.4"),
    ("panoomni.plugin", "panoomni", "run `panoomni setup`"),
    ("embreex.rtcore_scene", "embreex", "run `panoomni setup`; only rendered scenes need it"),
)


def import_error(module: str) -> str | None:
    """Why `module` does not import, or None. A new process sees what was just installed, and survives a crash."""
    command = [sys.executable, "-c", "import importlib, sys; importlib.import_module(sys.argv[1])", module]
    run = subprocess.run(command, capture_output=True, text=True)
    if run.returncode == 0:
        return None
    return (run.stderr.strip().splitlines() or [f"exit status {run.returncode}"])[-1]


def _report(title: str, checks: tuple[tuple[str, str, str], ...]) -> bool:
    print(title)
    healthy = True
    for module, distribution, remedy in checks:
        if problem := import_error(module):
            healthy = False
            print(f"  FAIL  {module}: {problem}\n        Remedy: {remedy}")
        else:
            print(f"  ok    {module} {version_of(distribution) or ''}")
    return healthy


def _transformers_suits_torch() -> bool:
    from panoomni.models.frozen.pretrained import check_transformers

    try:
        check_transformers()
    except PanoOmniError as error:
        print(f"  FAIL  {error}")
        return False
    return True


def print_warnings() -> None:
    """Say what imports but will fail later."""
    if mmengine_is_too_old():
        print(
            f"  WARN  On torch {version_of('torch')}, mmengine {version_of('mmengine')} cannot read its checkpoints, "
            "so its stock Runner and `init_model` fail to load them.\n"
            f"        Remedy: pip install 'mmengine>={NEW_MMENGINE}'"
        )
    for problem in filter(None, (driver_problem(), spconv_problem())):
        print(f"  WARN  {problem}")


def _report_gpu_libraries() -> None:
    """What is optional on a GPU."""
    import torch

    installed, nvcc = installed_versions(), nvcc_problem()
    if sparse := [name for name in installed if name.startswith("spconv-")]:
        print(f"  Sparse convolution: {', '.join(sparse)}")
    else:
        build = "spconv-cu126" if (torch.version.cuda or "").startswith("12") else "spconv-triton"
        first = "pip uninstall spconv cumm, which are CPU builds, then " if "spconv" in installed else ""
        print(f"  Sparse convolution: torch. For a library, {first}pip install {build}")
    if "gsplat" not in installed:
        print("  Splatting: torch. For a library, pip install gsplat")
    else:
        print(f"  Splatting: gsplat{f' if it came compiled, and otherwise torch, because {nvcc}' if nvcc else ''}")
    probe = "import sys, mmcv.ops; sys.exit(3 * (mmcv.ops.get_compiling_cuda_version() == 'not available'))"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode == 3:
        print(
            "  mmcv has CPU ops only. That serves OmniAct3D and PanoGSDet, but not stock layers such as DCN. For them, "
            f"have the nvcc of CUDA {torch.version.cuda} on the PATH, then pip uninstall mmcv and run `panoomni setup`"
        )


def _report_machine() -> None:
    import torch

    from panoomni.models.frozen.pretrained import DEFAULT_DETECTOR_2D, DEFAULT_ENCODER
    from panoomni.models.frozen.revisions import downloaded_folder
    from panoomni.models.frozen.runtime import openvino, runs_graphs

    count = torch.cuda.device_count() if torch.cuda.is_available() else 0  # it also counts GPUs that torch cannot use
    gpus = [torch.cuda.get_device_name(index) for index in range(count)]
    print("Devices\n  " + (", ".join(gpus) + " (NCCL)" if gpus else "CPU only (gloo)"))
    if runs_graphs(torch.device("cpu")):
        print(f"  On the CPU, the frozen networks run in OpenVINO {openvino().__version__}")
    if gpus:
        _report_gpu_libraries()
    print("Pretrained models")
    for name in (DEFAULT_DETECTOR_2D, DEFAULT_ENCODER, "facebook/dinov2-base"):
        cached = (folder := downloaded_folder(name)) and (folder / "model.safetensors").exists()
        print(f"  {name}: {'on disk' if cached else 'will be downloaded on first use'}")


def run_doctor() -> bool:
    """Print the report. Returns whether both detection and training work."""
    print(f"Python {sys.version.split()[0]} at {sys.executable}")
    detects = _report("Detection", _DETECTION) and _transformers_suits_torch()
    trains = _report("Training", _TRAINING)
    print_warnings()
    if detects:
        _report_machine()
    return detects and trains
