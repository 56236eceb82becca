"""Small scenes and networks that several test files use."""

import math
from pathlib import Path

import torch

from panoomni.data.converters.shapes import CAMERA, SIZE_PX
from panoomni.data.render.shapes import SHAPES, render_scene
from panoomni.geometry.sphere import wrap_angle
from panoomni.models.model_file import build_part
from panoomni.models.omniact3d import OmniAct3DNetwork
from panoomni.models.structures import Panorama, Targets

ROOT = Path(__file__).parent.parent


def scene(seed, count=6):
    image, boxes, labels = render_scene(seed, count, CAMERA, SIZE_PX)
    return Panorama(image.permute(2, 0, 1), CAMERA), Targets(boxes, labels, torch.zeros(0, 4))


def small_network(**detector):
    spec = dict(
        type="OpenDetector",
        classes=list(SHAPES),
        priors={name: dict(size_m=size) for name, (size, _, _) in SHAPES.items()},
        detector_2d=None,
        encoder_layers=1,
        memory_columns=48,
    )
    return OmniAct3DNetwork(
        build_part,
        spec | detector,
        erga=dict(type="ERGARay", bottleneck=32),
        varc=dict(type="VARC", hidden_dim=64),
        aghe=dict(type="AGHE", encoder_layers=1, crop_px=56, hidden_dim=32, cached_jitters=1),
    ).eval()


def random_boxes(count, near_m=2.0, far_m=20.0):
    lon, rho = math.tau * torch.rand(count), near_m + (far_m - near_m) * torch.rand(count)
    centres = torch.stack([rho * lon.cos(), rho * lon.sin(), torch.rand(count) - 1], -1)
    return torch.cat([centres, 0.4 + 2 * torch.rand(count, 3), math.tau * torch.rand(count, 1) - math.pi], -1)


def assert_same_boxes(first, second, atol=1e-4):
    torch.testing.assert_close(first[..., :6], second[..., :6], atol=atol, rtol=0)
    gaps = wrap_angle(first[..., 6] - second[..., 6])
    torch.testing.assert_close(gaps, torch.zeros_like(gaps), atol=atol, rtol=0)


def fit(module, losses, steps, lr=3e-3):
    """Train `module` on the dict of losses that `losses(step)` returns, and leave it in eval mode."""
    optimiser = torch.optim.Adam(module.train().parameters(), lr)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for step in range(steps):
        optimiser.zero_grad()
        sum(losses(step).values()).backward()
        optimiser.step()
        schedule.step()
    module.eval()
