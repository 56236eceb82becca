"""What test_devices.py runs on the fake GPU: `python on_fake_cuda.py FOLDER CASE...`, with tests/ on the path."""

import argparse
import json
import runpy
import sys
import time
import traceback
from pathlib import Path
from unittest import mock
from unittest.mock import patch

import fake_cuda
import torch
from helpers import ROOT, convert
from mmengine.registry import RUNNERS
from tiny_backbones import save_tiny

from panoomni import Detector
from panoomni.geometry.camera import ERPCamera
from panoomni.models.omniact3d.open_detector import proposal_head
from panoomni.ops.torch_conv import convolve
from panoomni.ops.voxels import occupy
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.stack.configs import load_config

BUILT_IN = ("--meshes", "built-in")
SMALL_GAUSSIANS = [
    f"model.detector.{one}"
    for one in ("lifting.grid_rows=16", "lifting.dim=8", "blocks.voxel_m=0.3", "splat_loss.face_px=8", "head.dim=16")
]
ALL_BOXES = ["model.detector.head.foreground_thr=0", "model.test_cfg.score_thr=0"]  # or an untrained model finds none


def data(folder, scenes, *flags):
    root = folder / "-".join([scenes, *map(str, flags)])
    if not root.exists():
        convert(f"rendered-{scenes}", root, "--frames", 2, 1, 1, "--workers", 1, *flags)
    return root


def train_and_test(folder, config, root, options):
    """One step of each stage, and then one of testing. Every config's dataset becomes the one in `root`."""
    cfg = load_config(ROOT / "configs" / config, ["log_level=WARNING", *options])
    cfg.work_dir = str(folder / config.replace("/", "_").removesuffix(".py"))
    cfg.optim_wrapper.optimizer.foreach = cfg.optim_wrapper.clip_grad.foreach = False
    cfg.val_cfg = cfg.val_dataloader = cfg.val_evaluator = None
    cfg.train_cfg, cfg.param_scheduler = dict(type="IterBasedTrainLoop", max_iters=1), None
    cfg.default_hooks.checkpoint = dict(type="CheckpointHook", by_epoch=False, interval=1)
    cfg.log_processor.by_epoch = False
    for stage in cfg.stages.values():
        for key in ("train_dataloader", "train_cfg", "param_scheduler", "val_evaluator"):
            stage.pop(key, None)
    cfg.train_dataloader.update(batch_size=2, sampler=dict(type="InfiniteSampler"))
    for loader, split in ((cfg.train_dataloader, "train"), (cfg.test_dataloader, "val")):
        loader.update(num_workers=0, persistent_workers=False, pin_memory=False)
        for dataset in loader.dataset.get("datasets", [loader.dataset]):
            dataset.update(data_root=str(root), ann_file=next(root.glob(f"*_infos_{split}.pkl")).name)
    runner = RUNNERS.build(cfg)
    runner.train()
    assert all(weight.is_cuda for weight in runner.model.parameters())
    assert runner.test()
    assert json.loads(Path(cfg.work_dir, "report_test.json").read_text())["verdicts"]["frames"][0]["scores"]


def small_depth(folder):
    encoder = save_tiny("dinov2", folder)
    return [f"model.depth.{one}" for one in (f"encoder={encoder}", "token_rows=4", "hidden_dim=32", "context_layers=1")]


def rooms(folder, *flags):
    return data(folder, "rooms", *BUILT_IN, "--size", 128, 64, *flags)


def panogsdet_rooms(folder):
    options = [*SMALL_GAUSSIANS, *small_depth(folder), *ALL_BOXES]
    with mock.patch("panoomni.models.panogsdet.network.LEAST_RAW_SCORE", 0):  # after one step, every score is low
        train_and_test(folder, "panogsdet/rooms.py", rooms(folder), options)


def panogsdet_quick(folder):
    options = [*SMALL_GAUSSIANS, *small_depth(folder), *ALL_BOXES]
    train_and_test(folder, "panogsdet/quick.py", rooms(folder), options)


def panogsdet_structured3d(folder):
    options = [*SMALL_GAUSSIANS, "model.depth.rows_px=32", *ALL_BOXES]
    train_and_test(folder, "panogsdet/structured3d.py", rooms(folder), options)


def small_omniact3d(folder):
    encoder = save_tiny("dinov2", folder)
    sizes = ["detector.memory_columns=32", "aghe.crop_px=28", "test_cfg.score_thr=0"]
    return [f"model.{one}" for one in (f"detector.encoder={encoder}", f"aghe.encoder={encoder}", *sizes)]


@patch.object(proposal_head, "_MIN_SCORE", 0)  # or an untrained head proposes nothing
def omniact3d_quick(folder):
    train_and_test(folder, "omniact3d/quick.py", data(folder, "shapes"), small_omniact3d(folder))


def omniact3d_spheriverse(folder):
    root = data(folder, "streets", *BUILT_IN, "--size", 320, 80, "--layout", "spheriverse")
    options = [f"model.from_labels={root}/spheriverse_infos_train.pkl", "model.geometry.columns=16"]
    detector = [f"detector_2d={save_tiny('yolos', folder)}", "min_score_2d=0", "priors.vehicle.sources=[car]"]
    options += [*(f"model.detector.{one}" for one in detector), *small_omniact3d(folder)]
    train_and_test(folder, "omniact3d/spheriverse.py", root, options)


def detect(folder, model, exports, **changes):
    result = Detector(model, device="cuda", **changes)(SAMPLE_PANORAMA)
    result.save(folder / "detected", model, exports)
    assert len(result) and str(result)


def shipped_omniact3d(folder):
    detect(folder, "omniact3d", ["glb"], detector_2d=save_tiny("owlvit", folder), classes=["car"], score_thr=0)


def shipped_for_rooms(folder):
    detect(folder, "auto", ["glb", "ply", "depth"])


def tool(name):
    return runpy.run_path(str(ROOT / f"tools/analysis_tools/{name}.py"))


def benchmark(folder):
    """It reads the checkpoint of `panogsdet_quick`."""
    tool("benchmark")["configure"](parser := argparse.ArgumentParser())
    run = folder / "panogsdet_quick"
    for flags in (["--amp"], ["--train", "detector"]):
        args = parser.parse_args([str(run / "quick.py"), str(run / "best.pth"), "--samples", "1", *flags])
        assert args.run(args) == 0


def benchmark_gaussians(_):
    script, cells = tool("benchmark_gaussians"), torch.randint(8, (100, 3), device="cuda")
    script["training_step"](8, fake_cuda.CUDA)()
    script["seconds"]([script["convolution"](convolve, 1, occupy(0 * cells[:, 0], cells)[0])], fake_cuda.CUDA)


def planted_cpu_rays(folder):
    rays = ERPCamera.pixel_rays
    with patch.object(ERPCamera, "pixel_rays", lambda self, height, width, *_, **__: rays(self, height, width)):
        train_and_test(folder / "planted", "panogsdet/quick.py", rooms(folder), small_depth(folder))


def planted_numpy(_):
    torch.ones(2, device="cuda").numpy()


def planted_generator(_):
    torch.randn(2, device="cuda", generator=torch.Generator())


def planted_in_backward(_):
    class Doubled(torch.autograd.Function):
        @staticmethod
        def forward(context, values):
            context.save_for_backward(values)
            return 2 * values

        @staticmethod
        def backward(context, gradient):
            return gradient * torch.full(gradient.shape, 2.0)

    Doubled.apply(torch.ones(2, device="cuda", requires_grad=True)).sum().backward()


def main(folder, *cases):
    fake_cuda.install()
    outcomes = {}
    for case in cases:
        fake_cuda.CALLS.clear()
        start, error = time.perf_counter(), None
        try:
            globals()[case](Path(folder))
        except Exception:
            error = traceback.format_exc()
        outcomes[case] = dict(error=error, calls=sorted(map(str, fake_cuda.CALLS)), seconds=time.perf_counter() - start)
    Path(folder, "outcomes.json").write_text(json.dumps(outcomes))


if __name__ == "__main__":
    main(*sys.argv[1:])
