"""What a process pays before and after its one photo."""

import os
import platform
import shutil
import subprocess
import sys

import pytest
import torch

from panoomni import Detector
from panoomni.models.frozen.runtime import runs_graphs
from panoomni.paths import SAMPLE_PANORAMA

HEAVY = (
    *(
        "transformers",
        "timm",
        "torchvision",
        "torch._dynamo",
        "sympy",
        "scipy.optimize",
        "scipy.spatial",
        "scipy.signal",
    ),
    *("av", "cv2", "matplotlib", "numba", "trimesh", "viser"),
)
DETECT = (
    "import sys; from panoomni.cli.main import main; assert not main(sys.argv[1:]); print('imported:', *sys.modules)"
)


@pytest.mark.skipif(not runs_graphs(torch.device("cpu")), reason="OpenVINO is installed only for x86")
def test_detect_on_two_photos_imports_nothing_heavy_once_its_graphs_are_cached(tmp_path):
    Detector(device="cpu")(SAMPLE_PANORAMA)
    for name in ("a.jpg", "b.jpg"):
        shutil.copy(SAMPLE_PANORAMA, tmp_path / name)
    command = [sys.executable, "-c", DETECT, "detect", tmp_path, "--out-dir", tmp_path / "out", "--device", "cpu"]
    two_at_once = os.environ | {"OMP_NUM_THREADS": "2"}
    imported = subprocess.check_output(command, text=True, env=two_at_once).split("imported:")[1].split()
    assert "panoomni.apis.inference" in imported
    assert not set(HEAVY) & set(imported)


def test_a_quick_exit_keeps_the_status_the_output_and_the_exit_handlers():
    program = """
import atexit, sys
from panoomni.cli.allocator import without_teardown

class Unloaded:
    def __del__(self, write=sys.stdout.write): write("unloaded")

def command():
    atexit.register(print, "tidied")
    print("done")
    return 3

held = Unloaded()
sys.exit(without_teardown(command))
"""
    run = subprocess.run([sys.executable, "-E", "-B", "-c", program], capture_output=True, text=True)
    assert (run.returncode, run.stdout) == (3, "done\ntidied\n")


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="only glibc is told")
def test_gaps_in_the_heap_go_back_to_the_system():
    program = """
import time
from panoomni.cli.allocator import keep_freed_memory, returning_gaps
keep_freed_memory()
blocks = [b"x" * 2**20 for _ in range(201)][-1:]
def resident_mb(): return int(open("/proc/self/statm").read().split()[1]) / 256
before = resident_mb()
with returning_gaps(0.01):
    time.sleep(0.3)
print(before - resident_mb())"""
    assert float(subprocess.check_output([sys.executable, "-c", program])) > 150
