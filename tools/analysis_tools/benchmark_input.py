#!/usr/bin/env python
"""Time a config's input pipeline, from the files to the main process, in frames for each second of CPU time.

With no CONFIG it times configs/omniact3d/spheriverse.py on images of Spheriverse's size and tilt, which it makes from
the sample panorama, with a mask. CPU time counts the workers and the main process, and ignores whatever else runs.
"""

import argparse
import math
import resource
import sys
import tempfile
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from mmdet3d.registry import DATASETS
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from PIL import Image
from scipy.spatial.transform import Rotation
from torch.utils.data import DataLoader

from panoomni.cli.arguments import positive
from panoomni.cli.main import run_command
from panoomni.data.infos import make_record, write_infos
from panoomni.geometry.camera import ERPCamera
from panoomni.io.images import read_rgb, write_image
from panoomni.paths import CONFIGS, SAMPLE_PANORAMA
from panoomni.stack.configs import load_config

SIZE_PX, CAMERA, PITCH_DEG = (1970, 5188), ERPCamera(-46.7, 90, 2.0), 1.8
_BOXES, _GRAIN = 40, 5  # an enlarged image would be too quick to decode without a sensor's noise


def write_frames(folder: Path, count: int, size_px: tuple[int, int]) -> Path:
    """An info file of `count` frames that share one JPEG. Each has its own tilt, so that no work can be reused."""
    (height, width), rng = size_px, np.random.default_rng(0)
    sphere = cv2.resize(read_rgb(SAMPLE_PANORAMA), (width, max(width // 2, height)))[:height]
    grainy = sphere + _GRAIN * rng.standard_normal((height, width, 1), np.float32)
    Image.fromarray(grainy.clip(0, 255).astype(np.uint8)).save(folder / "frame.jpg", quality=95)
    write_image(folder / "mask.png", np.indices(size_px)[0] < 0.9 * height)
    print(f"The image is {width} x {height}, in a JPEG of {(folder / 'frame.jpg').stat().st_size / 1e6:.1f} MB.")
    boxes = torch.tensor([[10 * math.cos(turn), 10 * math.sin(turn), -1.2, 4, 2, 1.6, 0] for turn in range(_BOXES)])
    tilts = Rotation.from_euler("yx", rng.normal([PITCH_DEG, 0], 0.2, (count, 2)), degrees=True).as_matrix().tolist()
    records = [
        make_record(
            str(index), "frame.jpg", size_px, CAMERA, boxes, [0] * _BOXES, mask_path="mask.png", level_from_camera=tilt
        )
        for index, tilt in enumerate(tilts)
    ]
    write_infos(folder / "infos.pkl", "benchmark", ["vehicle"], records, rendered=False)
    return folder / "infos.pkl"


def _cpu_s() -> np.ndarray:
    usages = map(resource.getrusage, (resource.RUSAGE_CHILDREN, resource.RUSAGE_SELF))
    return np.array([usage.ru_utime + usage.ru_stime for usage in usages])


def time_loader(dataset: Any, frames: int, workers: int) -> np.ndarray:
    """The CPU seconds that a frame takes in the workers, their start included, and in the main process."""
    indices = [index % len(dataset) for index in range(frames)]
    before = _cpu_s()
    for batch in DataLoader(dataset, sampler=indices, num_workers=workers, collate_fn=pseudo_collate):
        batch["inputs"]["img"][0].clone()  # reads every page, as the copy to a GPU does
    return (_cpu_s() - before) / frames  # the workers have ended, so their time is counted


def run(args: argparse.Namespace) -> int:
    cfg = load_config(args.config or CONFIGS / "omniact3d/spheriverse.py", args.cfg_options)
    init_default_scope("mmdet3d")
    cv2.setNumThreads(0)  # as mmdet3d's runtime does
    with tempfile.TemporaryDirectory() as folder:
        made = None if args.config else write_frames(Path(folder), args.frames, (args.size[1], args.size[0]))
        for split in args.splits:
            settings = cfg[f"{split}_dataloader"]["dataset"]
            if made:
                settings = {"type": "ERPDataset", "ann_file": str(made), "pipeline": settings["pipeline"]}
            workers_s, main_s = time_loader(DATASETS.build(settings), args.frames, args.workers)
            print(
                f"{split}: {1000 * workers_s:.0f} ms a frame in the workers and {1000 * main_s:.0f} ms in the main "
                f"process, which is {1 / (workers_s + main_s):.1f} frames for each second of CPU time."
            )
    return 0


def main(argv: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("config", type=Path, nargs="?", metavar="CONFIG", help="time this config on its own dataset")
    add("--splits", nargs="+", choices=["train", "val", "test"], default=["train", "val"], help="default: train val")
    add("--frames", type=positive, default=60, metavar="N", help="default: %(default)s")
    add("--workers", type=positive, default=2, metavar="N", help="default: %(default)s")
    add("--size", nargs=2, type=positive, default=SIZE_PX[::-1], metavar=("WIDTH", "HEIGHT"), help="with no CONFIG")
    add("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    parser.set_defaults(run=run)
    return run_command(parser.parse_args(argv))


if __name__ == "__main__":
    sys.exit(main())
