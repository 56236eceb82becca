#!/usr/bin/env python
"""Measure frames a second, peak memory and the time of each stage, for inference or for training."""

import argparse
import resource
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import torch
from mmcv.cnn import fuse_conv_bn
from mmdet3d.registry import MODELS
from mmengine.optim import build_optim_wrapper
from mmengine.registry import init_default_scope
from mmengine.runner import Runner, load_checkpoint

from panoomni.apis.inference import choose_device
from panoomni.cli.arguments import positive
from panoomni.cli.main import run_command
from panoomni.io.tables import as_text
from panoomni.models.frozen.precision import frozen_precision
from panoomni.plugin.checkpoints import load_whole, read_checkpoint
from panoomni.plugin.detectors import StagedDetector
from panoomni.plugin.from_labels import resolve_from_labels
from panoomni.plugin.parts import select_parts
from panoomni.profiling import measure_stages, stage
from panoomni.stack.configs import load_config

_WARM_UP_STEPS = 5


def configure(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the benchmark command."""
    add = parser.add_argument
    add("config", type=Path)
    add("checkpoint", help="a checkpoint, a model file, omniact3d or panogsdet")
    add("--samples", type=positive, default=2000, help="at most this many, after five steps to warm up")
    add("--log-interval", type=positive, default=50, metavar="N")
    add("--amp", action="store_true", help="mixed precision; on a CPU, the frozen networks in bfloat16")
    add("--fuse-conv-bn", action="store_true", help="for a stock detector; our frozen ones are folded anyway")
    add("--train", nargs="?", const="", metavar="STAGE", help="time training steps, of this stage or the first")
    add("--device", metavar="D", help="default: cuda if there is one")
    add(
        "--cfg-options",
        nargs="+",
        default=[],
        metavar="KEY=VALUE",
        help="the feature cache is off unless it is set here",
    )
    parser.set_defaults(run=_run)


def _config(args: argparse.Namespace) -> Any:
    cfg = load_config(args.config, args.cfg_options)
    if not any(option.startswith("model.cache") for option in args.cfg_options):
        cfg.model.pop("cache", None)
    if args.train is not None and "stages" in cfg:
        args.train = args.train or next(name for name, changes in cfg.stages.items() if changes is not None)
        cfg.merge_from_dict(cfg.stages.get(args.train) or {})
        cfg.merge_from_dict({"model.train_cfg.stage": args.train})
    cfg.load_from = args.checkpoint
    cfg = resolve_from_labels(cfg)
    cfg.model.update(select_parts(cfg.model, lambda: args.checkpoint, args.train is None))
    return cfg


def _training_step(model: Any, cfg: Any, amp: bool) -> Callable[[Any], None]:
    scaled = {"type": "AmpOptimWrapper", "loss_scale": "dynamic"} if amp else {}
    optimiser = build_optim_wrapper(model.train(), {**cfg.optim_wrapper, **scaled})

    def step(batch: Any) -> None:
        with optimiser.optim_context(model):
            loss, _ = model.parse_losses(model(**model.data_preprocessor(batch, True), mode="loss"))
        with stage("backward and update"):
            optimiser.update_params(loss)

    return step


def _run(args: argparse.Namespace) -> int:
    init_default_scope("mmdet3d")
    cfg, device, trains = _config(args), choose_device(args.device), args.train is not None
    model, on_gpu = (MODELS.build(cfg.model)), device.type == "cuda"
    if isinstance(model, StagedDetector):
        load_whole(model, read_checkpoint(args.checkpoint), args.checkpoint, [args.train, *model.ready_parts] * trains)
    else:
        load_checkpoint(model, args.checkpoint, "cpu")
        model = fuse_conv_bn(model) if args.fuse_conv_bn and not trains else model
    model.to(device).eval()
    step = _training_step(model, cfg, args.amp and on_gpu) if trains else torch.no_grad()(model.test_step)

    def batches() -> Any:  # built for each pass, because an InfiniteSampler ends for good once it is left
        return Runner.build_dataloader(cfg.train_dataloader if trains else cfg.test_dataloader, seed=0)

    def clock() -> float:
        if on_gpu:
            torch.cuda.synchronize(device)
        return time.perf_counter()

    stages_s, total_s, count = Counter[str](), 0.0, 0
    with ExitStack() as contexts:
        contexts.enter_context(frozen_precision("bfloat16" if args.amp else "float32"))
        contexts.enter_context(torch.autocast("cuda") if args.amp and on_gpu and not trains else ExitStack())
        for batch in islice(batches(), min(_WARM_UP_STEPS, args.samples)):
            step(batch)
        for index, batch in enumerate(batches(), 1):
            # On a GPU, waiting at each stage would slow the whole, so the stages are timed in a second run.
            start_s = clock()
            with ExitStack() if on_gpu else measure_stages(clock) as parts_s:
                step(batch)
            total_s, count = total_s + clock() - start_s, count + len(batch["data_samples"])
            if on_gpu:
                with measure_stages(clock) as parts_s:
                    step(batch)
            stages_s.update(parts_s)  # type: ignore[arg-type]
            if index % args.log_interval == 0:
                print(f"Done sample [{count:<3}/ {args.samples}], fps: {count / total_s:.3g} sample / s", flush=True)
            if count >= args.samples:
                break
    shares = ((name, one / count, one / sum(stages_s.values())) for name, one in stages_s.most_common())
    print(as_text([["stage", "ms / sample", "share"], *([n, f"{1000 * s:.1f}", f"{p:.1%}"] for n, s, p in shares)]))
    if on_gpu:
        peak_mb = torch.cuda.max_memory_allocated(device) / 1e6
        print(f"Peak memory: {peak_mb:.0f} MB on {torch.cuda.get_device_name(device)}")
    else:
        peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        print(f"Peak memory: {peak_mb:.0f} MB for the whole process, on {torch.get_num_threads()} CPU threads")
    print(f"Overall fps: {count / total_s:.3g} sample / s")
    return 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    configure(parser)
    sys.exit(run_command(parser.parse_args()))
