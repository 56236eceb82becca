"""The shipped models through the Python API: the same scene gives the same boxes."""

import math
import os
import subprocess
import sys

import numpy as np
import pillow_heif
import pytest
import torch
from helpers import blocks
from PIL import Image

from panoomni import Detector
from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.placement import Placement
from panoomni.paths import SAMPLE_PANORAMA

ROOM = np.array(Image.open(SAMPLE_PANORAMA))
SURE = dict(omniact3d=0.6, panogsdet=0.5)


@pytest.fixture(scope="module", params=SURE)
def seen(request):
    detector = Detector(request.param)
    found = detector(SAMPLE_PANORAMA).found
    return detector, found[found.scores > SURE[request.param]]


def misses(expected, result, turn_rad=0.0):
    """For each expected box, the distance to the nearest of its class, as a share of its range."""
    assert len(expected) >= 2
    gaps = torch.cdist(expected.boxes[:, :3], turn_boxes(result.found.boxes, turn_rad)[:, :3])
    gaps[expected.labels[:, None] != result.found.labels] = math.inf
    return gaps.amin(1) / expected.boxes[:, :3].norm(dim=1)


@pytest.mark.parametrize("columns", [37, 600])
def test_rolling_a_photo_turns_its_boxes(seen, columns):
    detector, expected = seen
    assert misses(expected, detector(np.roll(ROOM, columns, 1)), math.tau * columns / 1024).max() < 0.02


def test_so_does_a_roll_by_no_whole_pixel_at_another_size_and_in_another_format(seen, tmp_path):
    detector, expected = seen
    large = np.roll(np.array(Image.fromarray(ROOM).resize((2048, 1024), Image.Resampling.LANCZOS)), 1001, 1)
    pillow_heif.from_pillow(Image.fromarray(large)).save(
        tmp_path / "a.HEIC", quality=90, enc_params=dict(preset="ultrafast")
    )
    assert misses(expected, detector(tmp_path / "a.HEIC"), math.tau * 1001 / 2048).median() < 0.05


def test_a_tilted_photo_gives_level_boxes(seen):
    detector, expected = seen
    large = torch.from_numpy(ROOM.repeat(2, 0).repeat(2, 1)).permute(2, 0, 1)
    tilted = Placement(pitch_deg=25, roll_deg=-15).restore(large, (1024, 2048)).permute(1, 2, 0).numpy()
    assert misses(expected, detector(tilted, pitch_deg=25, roll_deg=-15)).median() < 0.05


def test_the_three_lines_in_the_docs_run_with_no_connection(tmp_path):
    Detector()(SAMPLE_PANORAMA)  # downloads
    (tmp_path / "photo.jpg").write_bytes(SAMPLE_PANORAMA.read_bytes())
    cut_off = "import socket; socket.socket.connect = socket.getaddrinfo = lambda *_, **__: __import__('os')._exit(9)\n"
    env = {key: value for key, value in os.environ.items() if key != "HF_HUB_OFFLINE"}
    code = cut_off + blocks("detect.md", "python")[0]
    assert " bed " in subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=env, text=True)
