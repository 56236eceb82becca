"""`panoomni train` and `panoomni test`, with the flags of mmdet3d's tools. The config's imports bring the plugin."""

import argparse
import copy
import gc
import importlib
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from panoomni.cli import report
from panoomni.errors import PanoOmniError
from panoomni.stack.configs import load_config


def _add_shared_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--work-dir", metavar="DIR", help="for logs and checkpoints (default: the config's)")
    add("--cfg-options", nargs="+", default=[], metavar="KEY=VALUE", help='overrides, such as a.b=1 or a.c="[1,2]"')
    add("--launcher", choices=["none", "pytorch", "slurm", "mpi"], default="none")
    add("--local_rank", "--local-rank", type=int, default=0, help=argparse.SUPPRESS)


def configure_train(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the train command."""
    add = parser.add_argument
    add("config", type=Path)
    add("--stage", nargs="+", metavar="NAME", help="run only these stages, from the result of the stage before them")
    add("--resume", nargs="?", const="auto", metavar="CHECKPOINT", help="go on from the last whole checkpoint, or this")
    add("--seeds", nargs="+", type=int, metavar="N", help="train and test with each, resuming; then print the table")
    add("--amp", action="store_true", help="mixed precision, on a GPU")
    add("--auto-scale-lr", action="store_true", help="scale the learning rate with the total batch size")
    add("--sync_bn", choices=["none", "torch", "mmcv"], default="none")
    _add_shared_flags(parser)
    parser.set_defaults(run=_train)


def configure_test(parser: argparse.ArgumentParser) -> None:
    """Make `parser` the test command."""
    add = parser.add_argument
    add("config", type=Path)
    add("checkpoint", help="a .pth checkpoint, or the .safetensors model file beside it")
    add("--show-dir", metavar="DIR", help="save images here; a relative path is below the run's log folder")
    add("--show", action="store_true", help="show each image in a window")
    add("--wait-time", type=float, default=2, metavar="S", help="seconds to show each for")
    add("--score-thr", type=float, default=0.1, metavar="T", help="the least score to draw (default: %(default)s)")
    add(
        "--tta", action="store_true", help="merge the boxes of mirrored and rolled views (default folder: WORK_DIR/tta)"
    )
    add("--task", choices=["mono_det"], default="mono_det")
    _add_shared_flags(parser)
    parser.set_defaults(run=_test)


def _read_config(args: argparse.Namespace) -> Any:
    cfg = load_config(args.config, args.cfg_options)
    cfg.launcher = args.launcher
    cfg.work_dir = args.work_dir or cfg.get("work_dir") or str(Path("work_dirs", args.config.stem))
    os.environ.setdefault("LOCAL_RANK", str(args.local_rank))
    return cfg


def _build_runner(cfg: Any) -> Any:
    from mmengine.registry import RUNNERS

    if "PanoRunner" in RUNNERS:  # a stock config gets its safeguards too
        cfg.setdefault("runner_type", "PanoRunner")
    return RUNNERS.build(cfg)


@contextmanager
def _ending_process_group() -> Iterator[None]:
    import torch.distributed

    try:
        yield
    finally:
        if torch.distributed.is_initialized():
            # A runner's cycles hold its DistributedDataParallel, and that the process group, whose threads would then
            # outlive it. One that asks for the GIL while Python exits aborts the process.
            gc.collect()
            torch.distributed.destroy_process_group()


def _run(cfg: Any, job: str) -> int:
    with _ending_process_group():
        getattr(_build_runner(cfg), job)()
    return 0


def _run_seeds(cfg: Any, seeds: Sequence[int]) -> int:
    """Each seed trains or resumes in `WORK_DIR_seed<N>`, and is then tested, so that no score is out of date."""
    from mmengine.dist import is_main_process

    from panoomni.plugin.logs import name_wandb_runs
    from panoomni.plugin.work_dirs import on_first_rank, trained_weights

    if not cfg.get("test_dataloader"):
        raise PanoOmniError(f"--seeds ends with a table of test scores. Give {cfg.filename} a test_dataloader.")
    if not all(0 <= seed < 2**31 for seed in seeds):
        raise PanoOmniError(f"--seeds takes numbers from 0 to {2**31 - 1}.")
    base = Path(os.path.abspath(cfg.work_dir))
    folders = {seed: base.with_name(f"{base.name}_seed{seed}") for seed in seeds}
    with _ending_process_group():
        for seed, folder in folders.items():
            run = copy.deepcopy(cfg)
            run.merge_from_dict({"randomness.seed": seed, "work_dir": str(folder), "experiment_name": folder.name})
            name_wandb_runs(run, base.name, f"seed{seed}")
            _build_runner(copy.deepcopy(run)).train()
            gc.collect()  # or the GPU would hold two runs
            run.resume, run.load_from = False, on_first_rank(partial(trained_weights, folder))
            run.experiment_name = f"{folder.name}_test"
            run.merge_from_dict({"visualizer": {"_delete_": True, "type": "ERPVisualizer"}})  # it has no curves to log
            _build_runner(run).test()
            gc.collect()
        reports = is_main_process()
    report.configure(parser := argparse.ArgumentParser())
    args = parser.parse_args([*map(str, folders.values()), "--out-dir", str(base / "report")])
    return int(args.run(args)) if reports else 0


def _train(args: argparse.Namespace) -> int:
    import torch

    cfg = _read_config(args)
    if args.amp:
        if not torch.cuda.is_available():
            raise PanoOmniError("--amp needs a GPU, and torch finds none. Leave the flag out.")
        cfg.optim_wrapper.update(type="AmpOptimWrapper", loss_scale="dynamic")
    if args.auto_scale_lr:
        if "base_batch_size" not in cfg.get("auto_scale_lr", {}):
            raise PanoOmniError(f"--auto-scale-lr needs auto_scale_lr = dict(base_batch_size=N) in {args.config}.")
        cfg.auto_scale_lr.enable = True
    if args.sync_bn != "none":
        cfg.sync_bn = args.sync_bn
    if args.seeds and args.resume not in (None, "auto"):
        raise PanoOmniError("With --seeds, each seed resumes from its own last checkpoint. Leave --resume out.")
    if args.resume == "auto" or args.seeds:  # beside `resume`, mmengine takes load_from for the checkpoint to resume
        cfg.start_from = cfg.get("load_from") or cfg.get("start_from")
        cfg.resume, cfg.load_from = True, None
    elif args.resume:
        cfg.resume, cfg.load_from = True, args.resume
    if args.stage:
        if "stages" not in cfg:
            raise PanoOmniError(f"{args.config} has no stages. Leave --stage out.")
        cfg.only_stages = args.stage
    return _run_seeds(cfg, args.seeds) if args.seeds else _run(cfg, "train")


def _test(args: argparse.Namespace) -> int:
    cfg = _read_config(args)
    cfg.resume, cfg.load_from = False, args.checkpoint
    if args.tta:
        importlib.import_module("panoomni.plugin")
        cfg.test_cfg = {**(cfg.get("test_cfg") or {}), "type": "ERPTTALoop"}
        cfg.work_dir = args.work_dir or str(Path(cfg.work_dir, "tta"))  # the plain report stays, to compare with
    if args.show or args.show_dir:
        drawing = {"show": args.show, "wait_time": args.wait_time, "test_out_dir": args.show_dir}
        cfg.default_hooks.visualization.update(draw=True, vis_task=args.task, score_thr=args.score_thr, **drawing)
        cfg.visualizer = cfg.get("visualizer") or {"type": "ERPVisualizer"}  # mmengine's default cannot draw boxes
    return _run(cfg, "test")
