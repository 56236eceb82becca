import numpy as np
import pytest
import torch
from scipy import ndimage

from panoomni.geometry.camera import ERPCamera
from panoomni.tracking.odometer import Ground, true_scales

CAMERA, TIMES_S = ERPCamera(-25, 0, 1.6), np.arange(12) / 5
PATH = np.stack([7 * TIMES_S, 3 * TIMES_S, np.full(12, 2.0)], -1)


def ground_at(pose, contrast=1.0, pitch_rad=0.0):
    """A blotchy road, whose pixels are worked out here from the conventions."""
    road = ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(400, 400)), 2, mode="wrap")
    lon = np.pi - (np.arange(2048) + 0.5) * 2 * np.pi / 2048
    down = np.radians(25) * (np.arange(142)[:, None] + 0.5) / 142 + pitch_rad * np.cos(lon + pose[2])
    places = complex(*pose[:2]) + 1.6 / np.tan(down.clip(0.02)) * np.exp(1j * (lon + pose[2]))
    image = 128 + 150 * contrast * ndimage.map_coordinates(
        road, [10 * places.real, 10 * places.imag], order=1, mode="grid-wrap"
    )
    return Ground.of(torch.from_numpy(image).clamp(1, 255).byte().expand(3, -1, -1), CAMERA)


@pytest.mark.parametrize(("seems", "pitch_rad"), [(0.85, 0), (1.15, 0), (1.0, 0.008)])
def test_the_ground_gives_a_path_its_true_length(seems, pitch_rad):
    grounds = [ground_at(pose, pitch_rad=pitch_rad) for pose in PATH]
    assert true_scales(grounds, PATH * [seems, seems, 1], TIMES_S) == pytest.approx([1 / seems] * 12, rel=0.02)


def test_a_blank_ground_or_an_unknown_height_gives_no_length():
    assert true_scales([ground_at(PATH[0], contrast=0)] * 12, PATH, TIMES_S) is None
    assert Ground.of(torch.zeros(3, 64, 128), ERPCamera()) is None
