"""Device mistakes, found on a fake GPU. on_fake_cuda.py holds the cases, which share one process of their own."""

import json
import os
import subprocess
import sys

import pytest
import torch
from helpers import ROOT

pytestmark = pytest.mark.skipif(
    not torch.version.cuda
    or not hasattr(torch._C, "_ensureCUDADeviceGuardSet")
    or not hasattr(torch.utils.backend_registration, "_setup_privateuseone_for_python_backend"),
    reason="the fake GPU needs a recent torch that was built for CUDA",
)
CONFIGS = ["panogsdet_rooms", "panogsdet_quick", "panogsdet_structured3d", "omniact3d_quick", "omniact3d_spheriverse"]
OTHERS = ["shipped_for_rooms", "shipped_omniact3d", "benchmark", "benchmark_gaussians"]
PLANTED = {
    "planted_cpu_rays": "same device",
    "planted_in_backward": "same device",
    "planted_numpy": "to numpy",
    "planted_generator": "for generator",
}


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake_cuda")
    env = dict(os.environ, CUDA_VISIBLE_DEVICES="", PYTHONPATH=os.pathsep.join([str(ROOT / "tests"), str(ROOT)]))
    command = [sys.executable, ROOT / "tests/plugin/on_fake_cuda.py", folder, *CONFIGS, *OTHERS, *PLANTED]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=600)
    assert run.returncode == 0, run.stderr[-3000:]
    return json.loads((folder / "outcomes.json").read_text())


@pytest.mark.parametrize("case", CONFIGS + OTHERS)
def test_it_runs_on_the_gpu_with_no_device_mistake(outcomes, case):
    assert outcomes[case]["error"] is None, outcomes[case]["error"]
    assert "aten.addmm.default" in outcomes[case]["calls"]


@pytest.mark.parametrize("case", PLANTED)
def test_a_planted_mistake_is_caught(outcomes, case):
    assert PLANTED[case] in (outcomes[case]["error"] or "nothing").splitlines()[-1]
