import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", max_examples=60, deadline=None, derandomize=True, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)
    np.random.seed(0)


@pytest.fixture(scope="session", autouse=True)
def own_cache():
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as patch:
        patch.setenv("PANOOMNI_CACHE", folder)
        yield


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("PANOOMNI_TEST_DATA"):
        pytest.skip("PANOOMNI_TEST_DATA does not name the folder with the KITTI and nuScenes samples")
    return Path(os.environ["PANOOMNI_TEST_DATA"]).resolve()
