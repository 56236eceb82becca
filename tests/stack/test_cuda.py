"""Setup and doctor on machines with a GPU, whose driver and nvcc are stood in for."""

from pathlib import Path

import pytest
import torch
from packaging.version import Version
from torch.utils import cpp_extension

from panoomni.errors import PanoOmniError
from panoomni.stack import cuda, doctor, install


@pytest.mark.parametrize(
    ("nvcc", "builds", "tried", "said"),
    [
        (None, True, ["cpu"], "there is no nvcc"),
        ("12.4", True, ["cpu"], "is of CUDA 12.4, and torch is built for CUDA 13.0"),
        ("13.1", True, ["cuda"], "with cuda ops"),
        ("13.0", False, ["cuda", "cpu"], "their build failed"),
    ],
)
def test_mmcv_gets_cpu_ops_unless_cuda_ones_build(nvcc, builds, tried, said, tmp_path, monkeypatch, capsys):
    (tmp_path / "bin").mkdir()
    (tmp_path / "bin/nvcc").write_text(f"#!/bin/sh\necho 'Cuda compilation tools, release {nvcc}, V{nvcc}.1'\n")
    (tmp_path / "bin/nvcc").chmod(0o755)
    monkeypatch.setattr(cpp_extension, "CUDA_HOME", nvcc and str(tmp_path))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setenv("PANOOMNI_CACHE", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    seen = []

    def pip(*args, env=None):
        if args[0] == "wheel":
            seen.append("cuda" if env["CUDA_VISIBLE_DEVICES"] else "cpu")  # as mmcv's setup.py decides
            if seen[-1] == "cuda" and not builds:
                raise PanoOmniError("failed")
            folder = Path(args[args.index("--wheel-dir") + 1])
            folder.mkdir(parents=True)
            (folder / "mmcv-2.1.0.whl").touch()

    monkeypatch.setattr(install, "_pip", pip)
    assert install._mmcv_wheel().parent.name.endswith(tried[-1])
    assert seen == tried and said in capsys.readouterr().out


@pytest.mark.parametrize(
    ("driver", "built", "said"),
    [("12.4", "13.0", "driver is too old: it runs CUDA up to 12.4"), ("12.4", None, "has no CUDA"), (None, "13.0", "")],
)
def test_doctor_names_what_keeps_torch_from_the_gpu(driver, built, said, monkeypatch, capsys):
    monkeypatch.setattr(cuda, "driver_cuda", lambda: driver and Version(driver))
    monkeypatch.setattr(torch.version, "cuda", built)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 4)  # it asks NVML, which any driver answers
    monkeypatch.setattr(doctor, "import_error", lambda _: None)
    doctor.run_doctor()
    out = capsys.readouterr().out
    assert said in out and "CPU only" in out and ("NVIDIA driver" in out) == bool(driver)


def test_two_builds_of_spconv_are_named(monkeypatch):
    installed = dict.fromkeys(["spconv-cu126", "cumm-cu126", "spconv-triton"])
    monkeypatch.setattr(cuda, "installed_versions", lambda: installed)
    assert cuda.spconv_problem() is None
    installed |= dict.fromkeys(["spconv", "cumm"])
    assert "uninstall cumm cumm-cu126 spconv spconv-cu126`, then `pip install spconv-cu126`" in cuda.spconv_problem()
