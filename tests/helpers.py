"""Small scenes and networks that several test files use."""

import math
import os
import re
import socket
import subprocess
import sys
from functools import partial
from pathlib import Path

import torch

from panoomni.cli.main import main
from panoomni.data.infos import read_infos, record_camera
from panoomni.data.render.builtin import SHAPES
from panoomni.data.render.frames import render_frame
from panoomni.data.render.library import Library
from panoomni.data.render.rigs import RIGS
from panoomni.data.render.roles import SHAPE_CLASSES
from panoomni.data.render.shapes import scatter_shapes
from panoomni.data.stored_panorama import StoredPanorama
from panoomni.geometry.boxes import boxes_to_states
from panoomni.geometry.regions import box_regions
from panoomni.geometry.sphere import wrap_angle
from panoomni.geometry.structures import Panorama, Targets
from panoomni.models.model_file import build_part
from panoomni.models.omniact3d import Hypotheses, OmniAct3DNetwork

ROOT = Path(__file__).parent.parent


def scene(seed, count=6):
    frame = render_frame(partial(scatter_shapes, count=count), SHAPE_CLASSES, Library(), RIGS["shapes"], seed)
    targets = Targets(torch.from_numpy(frame.boxes).float(), torch.tensor(frame.labels).long(), torch.zeros(0, 4))
    return Panorama(torch.from_numpy(frame.rgb).permute(2, 0, 1), frame.camera), targets


def run_convert(name, out_dir, *flags):
    """The exit status of the converter."""
    return main(["convert", name, "--out-dir", str(out_dir), "--workers", "1", *map(str, flags)])


def convert(name, out_dir, *flags):
    """Each split's records."""
    assert run_convert(name, out_dir, *flags) == 0
    return {path.stem.split("_")[-1]: read_infos(path, "")[1] for path in out_dir.glob("*_infos_*.pkl")}


def boxes_of(record):
    return torch.tensor([one["bbox_3d"] for one in record["instances"]]).reshape(-1, 7)


def labels_of(record):
    return [one["bbox_label_3d"] for one in record["instances"]]


def colours_at(folder, record, points):
    """The RGB (..., 3) of a record's panorama in the directions of points (..., 3)."""
    image = StoredPanorama.of_record(record, folder).read()
    columns, rows = (record_camera(record).project(points) * torch.tensor(image.shape[1::-1])).long().unbind(-1)
    return image[rows, columns].astype(int)


def small_network(**detector):
    spec = dict(
        type="OpenDetector",
        classes=list(SHAPE_CLASSES),
        priors={name: dict(size_m=SHAPES[name]["size_m"]) for name in SHAPE_CLASSES},
        detector_2d=None,
        encoder_layers=1,
        memory_columns=48,
    )
    return OmniAct3DNetwork(
        build_part,
        spec | detector,
        erga=dict(type="ERGARay", bottleneck=32),
        varc=dict(type="VARC", hidden_dim=64),
        aghe=dict(type="AGHE", encoder_layers=1, crop_px=56, hidden_dim=32),
    ).eval()


def random_boxes(count, near_m=2.0, far_m=20.0):
    lon, rho = math.tau * torch.rand(count), near_m + (far_m - near_m) * torch.rand(count)
    centres = torch.stack([rho * lon.cos(), rho * lon.sin(), torch.rand(count) - 1], -1)
    return torch.cat([centres, 0.4 + 2 * torch.rand(count, 3), math.tau * torch.rand(count, 1) - math.pi], -1)


def scrambled(module, scale=0.3):
    for weight in module.parameters():
        weight.data.normal_(0, scale)
    return module.eval()


def hypotheses(boxes):
    count = len(boxes)
    queries, cues = torch.linspace(-2, 2, count * 8).reshape(count, 8).sin(), torch.full((count, 3), 0.7)
    return Hypotheses(boxes_to_states(boxes), queries, cues, torch.zeros(count).long(), box_regions(boxes))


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


def blocks(page, language):
    return re.findall(f"```{language}\n(.*?)```", (ROOT / "docs" / page).read_text(encoding="utf-8"), re.DOTALL)


def run_page(page, folder, env=(), then=""):
    """What the commands on a page of the docs print, with no display."""
    env = {key: value for key, value in os.environ.items() if key != "DISPLAY"} | dict(env)
    env["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{env['PATH']}"
    script = "".join(blocks(page, "bash")) + then
    run = subprocess.run(["bash", "-ec", script], cwd=folder, env=env, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout


def launch(script, *arguments, folder, gpus=False):
    """What a script in tools/ prints. It can import from `folder`."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    path = os.pathsep.join([str(folder), *filter(None, [os.environ.get("PYTHONPATH")])])
    env = dict(os.environ, PYTHON=sys.executable, PORT=str(port), PYTHONPATH=path)
    env |= {} if gpus else dict(CUDA_VISIBLE_DEVICES="")
    command = [ROOT / "tools" / script, *map(str, arguments)]
    run = subprocess.run(command, env=env, capture_output=True, text=True, timeout=400)
    assert run.returncode == 0, run.stderr[-3000:]
    return run.stdout
