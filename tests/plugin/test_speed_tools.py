"""The benchmark, the count of arithmetic, and ONNX bundles."""

import argparse
import json
import os
import re
import runpy
import shutil
import subprocess
import sys

import pytest
import torch
from helpers import ROOT, assert_same_boxes, scrambled
from mmengine.config import Config
from mmengine.runner import Runner

from panoomni import Detector
from panoomni.cli.main import main, run_command
from panoomni.errors import PanoOmniError
from panoomni.io.images import read_rgb
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.precision import frozen_precision
from panoomni.models.frozen.runtime import runs_graphs
from panoomni.models.model_file import build_part, load_model, save_model
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.plugin import PanoRunner


def tool(name, capsys, *arguments):
    runpy.run_path(str(ROOT / f"tools/analysis_tools/{name}.py"))["configure"](parser := argparse.ArgumentParser())
    assert run_command(parser.parse_args(map(str, arguments))) == 0
    return capsys.readouterr().out


@pytest.mark.parametrize(
    ("flags", "stages"),
    [
        ([], {"memory", "ERGA-Ray", "VARC", "AGHE"}),
        (["--amp", "--fuse-conv-bn"], {"memory", "lift"}),
        (["--train", "varc"], {"memory", "backward and update"}),
    ],
)
def test_the_benchmark_ends_as_mmdet3ds_does_and_its_stages_add_up(config, trained, capsys, flags, stages):
    printed = tool("benchmark", capsys, config, trained / "best.pth", "--samples", 3, "--log-interval", 2, *flags)
    fps = float(re.fullmatch(r"Overall fps: (\S+) sample / s", printed.splitlines()[-1])[1])
    times_ms = {name: float(ms) for name, ms in re.findall(r"^(\S.*?) +([\d.]+) +[\d.]+%$", printed, re.MULTILINE)}
    assert stages <= set(times_ms) and sum(times_ms.values()) == pytest.approx(1000 / fps, rel=0.05)
    assert printed.count("Done sample") == 1 and "Peak memory" in printed


def test_the_count_of_the_memory_is_that_worked_out_on_paper(capsys):
    printed = tool("get_flops", capsys, ROOT / "configs/omniact3d/quick.py", "--shape", 128, 768)
    tokens, dim = 11 * 64 + 1, 384  # a strip of 60 degrees, in 64 columns; two blocks
    blocks, patches = 2 * (24 * tokens * dim**2 + 4 * tokens**2 * dim), 2 * (tokens - 1) * 3 * 14**2 * dim
    assert float(re.search(r"^memory +(\S+)", printed, re.MULTILINE)[1]) == pytest.approx(
        (blocks + patches) / 1e9, 1e-3
    )


@pytest.mark.parametrize("name", ["configs/panogsdet/custom.py", *map(str, ROOT.glob("projects/*/configs/*_r18_*"))])
def test_other_kinds_of_config_are_counted(capsys, name):
    host = "model.detector" if re.search("omniact3d_streets|PinholeViews", name) else "model"
    few = ["--cfg-options", f"{host}.test_cfg.max_per_img=2", f"{host}.test_cfg.nms_pre=2"]
    few *= bool(re.search("projects/(FCOS3D|PGD|PinholeViews)", name))
    assert float(re.search(r"Flops: (\S+) GFLOPs", tool("get_flops", capsys, name, "--shape", 64, *few))[1]) > 1


def test_a_bundle_of_a_trained_model_gives_the_test_loops_boxes_offline(config, trained, tmp_path):
    assert main(["export", str(trained / "best.safetensors"), str(tmp_path / "made")]) == 0
    bundle = (tmp_path / "made").rename(tmp_path / "moved bundle")
    (graph,) = json.loads((bundle / "bundle.json").read_bytes())["graphs"]
    assert graph == "encoder0/graph" and not list(bundle.glob("*/*.safetensors"))
    cfg = Config.fromfile(config)
    cfg.merge_from_dict(dict(work_dir=str(tmp_path / "test"), load_from=str(trained / "best.pth")))
    runner = PanoRunner.from_cfg(cfg)
    runner.load_or_resume()
    with torch.no_grad():
        (sample,) = runner.model.eval().test_step(next(iter(Runner.build_dataloader(cfg.test_dataloader))))
    code = (
        "import json, sys; from panoomni import Detector; detector = Detector(sys.argv[1], score_thr=0.05); "
        "print(json.dumps(detector(sys.argv[2], lat_range_deg=(-40, 20), camera_height_m=1.5).to_json()))"
    )
    env = dict(os.environ, HF_HUB_CACHE=str(tmp_path / "empty"), HF_HUB_OFFLINE="1")
    result = json.loads(subprocess.check_output([sys.executable, "-c", code, bundle, sample.img_path], env=env))
    expected = sample.pred_instances_3d
    assert len(expected) and result["labels_3d"] == expected.labels_3d.tolist()
    assert_same_boxes(torch.tensor(result["bboxes_3d"]), expected.bboxes_3d.tensor, atol=5e-3)
    assert len(Detector(bundle)(0 * read_rgb(sample.img_path), lat_range_deg=(-40, 20))) == 0
    if runs_graphs(torch.device("cpu")):
        encoder, images = DINOv2(str(bundle / "encoder0")), torch.rand(2, 3, 56, 84)
        with frozen_precision("int8"):
            rounded = encoder(images)[1]
        assert 0.02 < (rounded - encoder(images)[1]).norm() / rounded.norm() < 0.3  # more than bfloat16 would

    assert main(["export", str(trained / "best.safetensors"), str(bundle)]) == 1  # it is not overwritten
    (bundle / f"{graph}.onnx").write_bytes(b"cut")
    with pytest.raises(PanoOmniError, match="not a whole ONNX graph"):
        load_model(bundle.rename(tmp_path / "damaged bundle"))
    with pytest.raises(PanoOmniError, match="not a bundle"):
        load_model(tmp_path)


@pytest.mark.parametrize("model", ["omniact3d", "panogsdet", "panoformer"])
def test_a_bundle_finds_what_its_model_does(tmp_path, model):
    image, camera = read_rgb(SAMPLE_PANORAMA), {}
    if model == "omniact3d":
        image, camera = image[200:320], dict(lat_range_deg=(-22.5, 19.7))
    if model == "panoformer":
        network = load_model("panogsdet")
        spec = network.spec | dict(depth=dict(type="PanoFormer", rows_px=32))
        spec["detector"] = spec["detector"] | dict(feature_dim=64, grid_rows=16)
        network = type(network)(build_part, **spec)
        scrambled(network.depth, 0.02).output_proj.proj[0].bias.data.fill_(2)
        save_model(network, model := tmp_path / "panoformer.safetensors")
    assert main(["export", str(model), str(tmp_path / "bundle")]) == 0
    native, bundled = (Detector(one, precision="float32")(image, **camera) for one in (model, tmp_path / "bundle"))
    assert len(native) or model not in ("omniact3d", "panogsdet")
    assert_same_boxes(bundled.found.boxes, native.found.boxes, atol=0.02)
    if native.room:
        assert abs(bundled.range_map() - native.range_map()).max() < 0.005 and native.range_map().std() > 0
    shutil.rmtree(tmp_path / "bundle")
