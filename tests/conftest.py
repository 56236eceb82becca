import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

from panoomni.paths import cache_dir

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_cache():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        (graphs := cache_dir() / "graphs").mkdir(parents=True, exist_ok=True)
        Path(folder, "graphs").symlink_to(graphs)  # they take seconds to compile, so the workers share them
        patch.setenv("PANOOMNI_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from a copy, so that nothing stale in build/ gets in."""
    root, folder = Path(__file__).parent.parent, tmp_path_factory.mktemp("wheel")
    for name in ("panoomni", "configs", "projects"):
        shutil.copytree(root / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, folder)
    subprocess.run([sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", folder, folder], check=True)
    return next(folder.glob("*.whl"))


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PANOOMNI_TEST_DATA"):
        pytest.skip("PANOOMNI_TEST_DATA does not name the folder with the KITTI and nuScenes samples")
    return Path(os.environ["PANOOMNI_TEST_DATA"]).resolve()
