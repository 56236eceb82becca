"""What a process pays before and after its one photo."""

import subprocess
import sys

from panoomni.paths import SAMPLE_PANORAMA

HEAVY = (
    *("torchvision", "torch._dynamo", "sympy", "scipy.optimize", "scipy.spatial", "scipy.signal"),
    *("av", "cv2", "matplotlib", "numba", "trimesh", "viser"),
)
# It stops at the import of transformers, which brings many of them with it.
DETECT = """
import os, sys
from panoomni.cli.main import main

def report():
    print("imported:", *sys.modules, flush=True)
    os._exit(0)

sys.addaudithook(lambda event, given: event == "import" and given[0] == "transformers" and report())
assert main(sys.argv[1:]) == 0
report()
"""


def test_detect_on_a_photo_imports_nothing_heavy(tmp_path):
    command = [sys.executable, "-c", DETECT, "detect", SAMPLE_PANORAMA, "--out-dir", tmp_path]
    imported = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split("imported:")[1].split()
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
