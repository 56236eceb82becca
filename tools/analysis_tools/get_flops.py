#!/usr/bin/env python
"""Count the arithmetic and the weights of a config. It needs no data and no checkpoint."""

import argparse
import copy
import math
import sys
from pathlib import Path
from typing import Any

import cv2
import torch
from mmdet3d.registry import MODELS
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from torch.utils.flop_counter import FlopCounterMode

from panoomni.cli.arguments import positive
from panoomni.cli.main import run_command
from panoomni.geometry.camera import ERPCamera
from panoomni.io.images import read_rgb
from panoomni.io.tables import as_text
from panoomni.models.frozen.precision import frozen_precision
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.plugin.datasets import innermost_dataset
from panoomni.plugin.detectors import StagedDetector
from panoomni.plugin.from_labels import with_stand_ins
from panoomni.plugin.hosts import ERGARayNeck
from panoomni.plugin.inferencer import bare_pipeline, bare_sample
from panoomni.profiling import measure_stages
from panoomni.stack.configs import load_config


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the FLOPs command."""
    add = parser.add_argument
    add("config", type=Path)
    add(
        "--shape",
        type=positive,
        nargs="+",
        default=[512, 1024],
        metavar="PX",
        help="height and width (default: 512 1024)",
    )
    add(
        "--lat-range",
        type=float,
        nargs=2,
        metavar=("MIN_DEG", "MAX_DEG"),
        help="default: square pixels about the horizon",
    )
    add("--modality", choices=["image"], default="image")
    add("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE")
    parser.set_defaults(run=_run)


def _attention_flops(queries: Any, keys: Any, values: Any, *_: Any, **__: Any) -> int:
    return 2 * math.prod(queries[:-1]) * keys[-2] * (queries[-1] + values[-1])


def _run(args: argparse.Namespace) -> int:
    init_default_scope("mmdet3d")
    cfg, (height, width) = load_config(args.config, args.cfg_options), (*args.shape, 2 * args.shape[0])[:2]
    cfg.model.pop("cache", None)
    torch.manual_seed(0)
    if cfg.model.pop("from_labels", False):
        cfg.model.detector = with_stand_ins(cfg.model.detector)
    model = (MODELS.build(cfg.model)).eval()
    half_deg = min(180 * height / width, 90)
    cameras = [part.camera for part in model.modules() if isinstance(part, ERGARayNeck)] or [
        ERPCamera(-half_deg, half_deg)
    ]
    camera, classes = ERPCamera(*args.lat_range) if args.lat_range else cameras[0], tuple[str, ...]()
    if isinstance(model, StagedDetector):
        model.range_given, classes = False, model.network.classes
    room = read_rgb(SAMPLE_PANORAMA)
    top, bottom = (round(len(room) * (90 - lat_deg) / 180) for lat_deg in (camera.lat_max_deg, camera.lat_min_deg))
    sample = bare_sample("room", cv2.resize(room[top : bottom + 1], (width, height)).astype("uint8"), camera, classes)
    batch = pseudo_collate([bare_pipeline(innermost_dataset(cfg.test_dataloader))(sample)])

    with torch.no_grad(), frozen_precision("plain"):  # the frozen networks load on first use, which is not counted
        model.test_step(copy.deepcopy(batch))
    on_cpu = getattr(torch.ops.aten, "_scaled_dot_product_flash_attention_for_cpu", None)
    counter = FlopCounterMode(display=False, custom_mapping={on_cpu: _attention_flops} if on_cpu else None)
    # Within a device's context, torch's transformer layers leave the fused path that the counter cannot see into.
    with torch.no_grad(), frozen_precision("plain"), torch.device("cpu"), counter:  # noqa: SIM117
        with measure_stages(counter.get_total_flops) as flops:
            (result,) = model.test_step(batch)
    print(as_text([["stage", "GFLOPs"], *([name, f"{count / 1e9:.3f}"] for name, count in flops.items() if count)]))
    print(f"{'=' * 30}\nInput shape: (3, {height}, {width})\nFlops: {sum(flops.values()) / 1e9:.2f} GFLOPs")
    print(f"Params: {sum(one.numel() for one in model.parameters()) / 1e6:.2f} M\n{'=' * 30}")
    boxes = len(result.get("pred_instances_3d", ()))
    print("A multiplication and an addition count as two. Flops include the frozen networks, and Params do not.")
    print(f"The work for each object is that of untrained weights on the sample room, which gave {boxes} boxes.")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    configure(parser)
    sys.exit(run_command(parser.parse_args()))
