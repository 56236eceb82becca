import json

import numpy as np
import pytest
import torch
from helpers import ROOT, convert, launch
from mmdet3d.apis import init_model
from mmdet3d.registry import MODELS
from PIL import Image
from plyfile import PlyData
from rooms import SMALL_DEPTH, SMALL_DETECTOR, room
from safetensors.torch import load_file
from scipy.spatial.transform import Rotation

from panoomni.cli.main import main
from panoomni.data.infos import read_infos, write_infos
from panoomni.errors import PanoOmniError
from panoomni.geometry.structures import Panorama
from panoomni.io.depth import read_depth
from panoomni.io.images import read_rgb
from panoomni.models.model_file import load_model
from panoomni.models.panogsdet import PanoFormer
from panoomni.stack.configs import load_config

CONFIGS = ROOT / "configs/panogsdet"
RENDER = ("--meshes", "built-in", "--size", 256, 128)
SMALL = [
    *(f"model.depth.{key}={value}" for key, value in SMALL_DEPTH.items()),
    *(f"model.detector.{name}.{key}={value}" for name, part in SMALL_DETECTOR.items() for key, value in part.items()),
]


def data_at(root):
    loaders = ("train", "val", "test")
    return [f"{one}_dataloader.{key}" for one in loaders for key in (f"dataset.data_root={root}", "num_workers=0")]


def run(command, config, work_dir, *rest, options):
    arguments = [command, CONFIGS / config, *rest, "--work-dir", work_dir, "--cfg-options", "log_level=WARNING"]
    return main([*map(str, arguments), *options])


def report(folder, loop="test"):
    return json.loads((folder / f"report_{loop}.json").read_text())


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    root = tmp_path_factory.mktemp("rooms")
    return root, convert("rendered-rooms", root, "--extra-tag", "rooms", "--frames", 4, 1, 2, *RENDER)


@pytest.fixture(scope="module")
def options(data):
    return [*SMALL, *data_at(data[0]), "test_dataloader.dataset.ann_file=rooms_infos_train.pkl"]


@pytest.fixture(scope="module")
def learnt(options, tmp_path_factory):
    work_dir = tmp_path_factory.mktemp("learnt")
    epochs = ["stages.depth.train_cfg.max_epochs=10", "stages.detector.train_cfg.max_epochs=45"]
    assert run("train", "quick.py", work_dir, options=[*options, *epochs, "default_hooks.checkpoint.interval=99"]) == 0
    return work_dir


def test_each_stage_trains_its_own_part_and_has_its_own_metric(learnt, options):
    first, second = (load_file(learnt / stage / "best.safetensors") for stage in ("depth", "detector"))
    assert [{name.split(".")[0] for name in one} for one in (first, second)] == [{"depth"}, {"depth", "detector"}]
    assert all(torch.equal(weight, second[name]) for name, weight in first.items())
    depth = report(learnt / "depth", "val")
    assert set(depth["metrics"]) == {"depth/AbsRel", "depth/RMSE", "depth/delta1"}
    assert (depth["depth_source"], depth["data"]["split"]) == ("DINOv2Depth", "val")
    assert run("test", "quick.py", learnt, learnt / "best.pth", "--show-dir", learnt / "shown", options=options) == 0
    assert report(learnt)["metrics"]["mAP_0.25"] > 0.5 and report(learnt)["depth_source"] == "dataset"
    assert len(list((learnt / "shown").glob("*.png"))) == 4


@pytest.mark.parametrize("source", ["given", "predicted"])
def test_detect_finds_what_the_test_tool_finds(learnt, data, options, tmp_path, source):
    model, image = learnt / "best.safetensors", data[1]["train"][0]["images"]["CAM_ERP"]
    assert run("test", "quick.py", tmp_path, model, options=[*options, f"model.range_source={source}"]) == 0
    flags = ["--depth", data[0] / image["depth_path"]] if source == "given" else []
    command = ["detect", data[0] / image["img_path"], "--model", model, "--out-dir", tmp_path, "--score-thr", 0.01]
    assert main(list(map(str, command + flags))) == 0
    found, tested = json.loads(next(tmp_path.glob("preds/*")).read_text()), report(tmp_path)["verdicts"]["frames"][0]
    assert found["labels_3d"] == tested["labels"] and len(tested["labels"]) > 1
    assert found["scores_3d"] == pytest.approx(tested["scores"], abs=1e-4)


def test_detect_exports_its_range_and_its_gaussians(learnt, tmp_path):
    panorama, targets = room(0)
    Image.fromarray(panorama.image.permute(1, 2, 0).numpy()).save(tmp_path / "a.png")
    np.save(tmp_path / "a.npy", targets.range_m[::2, ::2].numpy())
    command = ["detect", tmp_path, "--model", learnt / "best.safetensors", "--out-dir", tmp_path / "out"]
    for flags in (["--camera-height", 2.5], ["--depth", tmp_path / "a.npy"]):  # the second must not find the first's
        assert main(list(map(str, [*command, "--export", "depth", "ply", *flags]))) == 0
        range_m = read_depth(tmp_path / "out/depth/a.png.png")
        wanted_m = 2.5 if flags[0] == "--camera-height" else panorama.camera.height_m
        assert range_m.shape == (128, 256) and np.median(range_m[-4:]) == pytest.approx(wanted_m, rel=0.1)
    read = Panorama(torch.from_numpy(read_rgb(tmp_path / "a.png")).permute(2, 0, 1), panorama.camera)
    gaussians = load_model(learnt / "best.safetensors").describe([read], [targets.range_m[::2, ::2]])[0].gaussians
    vertex = PlyData.read(tmp_path / "out/ply/a.png.ply")["vertex"]

    def columns(*names):
        return np.stack([vertex[name] for name in names], -1)

    assert len(vertex.properties) == 62
    axes = Rotation.from_quat(columns("rot_1", "rot_2", "rot_3", "rot_0")).as_matrix()
    axes = axes * np.exp(columns("scale_0", "scale_1", "scale_2"))[:, None]
    np.testing.assert_allclose(axes @ axes.transpose(0, 2, 1), gaussians.covariances(), atol=1e-6)
    np.testing.assert_allclose(columns("x", "y", "z"), gaussians.centres, atol=1e-5)
    np.testing.assert_allclose(1 / (1 + np.exp(-vertex["opacity"])), gaussians.opacities, atol=1e-5)
    np.testing.assert_allclose(0.5 + 0.28209 * columns("f_dc_0", "f_dc_1", "f_dc_2"), gaussians.colours, atol=1e-4)


def test_detect_refuses_a_depth_map_that_cannot_be_the_images(learnt, tmp_path, capsys):
    for name in ("a.png", "b.png"):
        Image.new("RGB", (64, 32), "white").save(tmp_path / name)
    np.save(tmp_path / "square.npy", np.full((32, 32), 2.0))
    model = ["--model", learnt / "best.safetensors"]
    for arguments, cause in (
        ([tmp_path, *model], "belongs to one image, but 2"),
        ([tmp_path / "a.png", *model], "not the shape of the panorama"),
        ([tmp_path / "a.png", "--model", "omniact3d"], "add --model panogsdet"),
    ):
        command = ["detect", *arguments, "--depth", tmp_path / "square.npy", "--out-dir", tmp_path / "out"]
        assert main(list(map(str, command))) == 1 and cause in capsys.readouterr().err


@pytest.mark.parametrize("flags", [[], ["--amp"]])
def test_a_rank_whose_rooms_are_empty_and_have_no_depth_keeps_step(data, options, tmp_path, flags):
    if flags and not torch.cuda.is_available():
        pytest.skip("needs a GPU")
    metainfo, records = read_infos(data[0] / "rooms_infos_train.pkl", "")
    Image.fromarray(np.zeros((128, 256), np.uint16)).save(data[0] / "none.png")
    for record in records[1::2]:
        record["instances"], record["images"]["CAM_ERP"]["depth_path"] = [], "none.png"
    classes, ids = list(metainfo["categories"]), metainfo["semantic_ids"]
    write_infos(data[0] / "lopsided.pkl", "rooms", classes, records, rendered=True, semantic_ids=ids)
    changes = [f"{one}_dataloader.dataset.ann_file=lopsided.pkl" for one in ("train", "val")]
    changes += ["train_dataloader.sampler.shuffle=False", "train_cfg.max_epochs=2"]
    ranks = min(torch.cuda.device_count(), 2) or 2
    arguments = [CONFIGS / "quick.py", ranks, "--work-dir", tmp_path, *flags, "--cfg-options", *options, *changes]
    log = launch("dist_train.sh", *arguments, folder=tmp_path, gpus=True)
    assert "Back end for sparse convolution on" in log and "Back end for splatting on" in log
    assert report(tmp_path / "detector", "val")["data"]["panoramas"] == 4


def test_the_papers_config_runs_on_a_stand_in_and_takes_the_authors_checkpoint(tmp_path, capsys):
    convert("rendered-rooms", tmp_path / "data", "--layout", "structured3d", "--frames", 2, 1, 1, *RENDER)
    options = [*data_at(tmp_path / "data"), "train_cfg.max_epochs=1", "model.depth.rows_px=32"]
    options += [f"model.detector.{one}" for one in ("lifting.grid_rows=16", "lifting.dim=8", "splat_loss.face_px=8")]
    assert run("train", "structured3d_depth.py", tmp_path / "depth", options=options) == 0
    assert run("test", "structured3d_depth.py", tmp_path, tmp_path / "depth/best.pth", options=options) == 0
    assert report(tmp_path)["metrics"]["depth/AbsRel"] > 0 and not (tmp_path / "depth/detector").exists()

    authors = {name: weight.detach() for name, weight in PanoFormer().named_parameters()}
    given = [*options, f"model.depth_from={tmp_path / 'model.pth'}"]
    for range_m, status in ((-9, 1), (2, 0)):  # the first puts no surface anywhere
        authors["output_proj.proj.0.bias"].fill_(range_m)
        torch.save({**authors, "height": 512, "width": 1024}, tmp_path / "model.pth")
        assert run("train", "structured3d.py", tmp_path / "whole", options=given) == status
    assert "no surface lies in any of the" in capsys.readouterr().err
    saved = load_file(tmp_path / "whole/best.safetensors")
    assert all(torch.equal(weight, saved[f"depth.{name}"]) for name, weight in authors.items())
    assert not (tmp_path / "whole/depth").exists()
    assert run("test", "structured3d.py", tmp_path, tmp_path / "whole/best.pth", options=options) == 0
    wanted = dict(split="test", lighting="raw", min_pixels=50, rendered=True)
    assert wanted.items() <= report(tmp_path)["data"].items() and report(tmp_path)["depth_source"] == "PanoFormer"

    torch.save(dict(list(authors.items())[1:]), tmp_path / "model.pth")
    for path, cause in (
        ("model.pth", "it lacks input_proj"),
        ("depth/best.pth", "file beside it"),
        ("no.pth", "not exist"),
    ):
        assert run(
            "train", "structured3d.py", tmp_path / "bad", options=[*options, f"model.depth_from={tmp_path / path}"]
        )
        assert cause in capsys.readouterr().err


def test_a_detector_on_given_range_needs_no_depth_stage_and_never_runs_an_untrained_decoder(options, tmp_path, capsys):
    options = [*options, "train_cfg.max_epochs=1"]
    assert run("train", "quick.py", tmp_path, "--stage", "detector", options=options) == 0
    assert load_model(tmp_path / "best.safetensors").spec["depth"]["type"] == "DINOv2Features"
    assert run("test", "quick.py", tmp_path, tmp_path / "best.pth", options=options) == 0
    predicted = [*options, "model.range_source=predicted"]
    assert run("test", "quick.py", tmp_path, tmp_path / "best.pth", options=predicted) == 1
    assert "depth network is untrained" in capsys.readouterr().err
    init_model(load_config(CONFIGS / "quick.py", options), str(tmp_path / "best.pth"), "cpu")
    with pytest.raises(PanoOmniError, match="depth network is untrained"):
        init_model(load_config(CONFIGS / "quick.py", predicted), str(tmp_path / "best.pth"), "cpu")


@pytest.mark.parametrize("option", ["blocks=2", "lifting=False"])
def test_a_switch_of_an_earlier_release_does_not_silently_wipe_out_a_sub_config(option):
    with pytest.raises(PanoOmniError, match="now sub-configs"):
        MODELS.build(load_config(CONFIGS / "quick.py", [f"model.detector.{option}"]).model)


def test_the_flat_settings_that_an_earlier_release_saved_build_the_same_model():
    model = load_config(CONFIGS / "quick.py", []).model
    sizes = dict(lifting=dict(grid_rows=72, dim=48), splat_loss=dict(face_px=36), head=dict(dim=64))
    model.detector = dict(
        type="PointDetector", classes=model.detector.classes, blocks=dict(count=0, voxel_m=0.12), **sizes
    )
    flat = dict(type="GaussianDetector", classes=model.detector.classes, lifting=False, blocks=0)
    flat |= dict(grid_rows=72, voxel_m=0.12, face_px=36, dim=48, head_dim=64)
    assert MODELS.build({**model, "detector": flat}).network.spec == MODELS.build(model).network.spec


def test_boxes_alone_train_it_on_a_users_own_classes(learnt, tmp_path):
    convert("rendered-rooms", tmp_path / "data", "--layout", "custom", "--frames", 2, 1, *RENDER)
    options = [*SMALL, *data_at(tmp_path / "data"), "train_cfg.max_epochs=1", "model.detector.classes=[cabinet]"]
    options += ["model.depth.encoder=facebook/dinov2-small"]
    assert run("train", "custom.py", tmp_path, options=[*options, f"model.depth_from={learnt}/best.safetensors"]) == 0
    assert run("test", "custom.py", tmp_path, tmp_path / "best.pth", options=options) == 0
    assert load_model(tmp_path / "best.safetensors").classes == ("cabinet",) and report(tmp_path)["verdicts"][
        "classes"
    ] == ["cabinet"]


@pytest.mark.parametrize(
    ("row", "lifts", "blocks"),
    [("points", False, 0), ("lifting", True, 0), ("optimisation", False, 2), ("both", True, 2)],
)
def test_the_rows_of_table_iv(row, lifts, blocks):
    model = MODELS.build(load_config(CONFIGS / f"structured3d_{row}.py", []).model)
    assert (hasattr(model.network.detector.lifting, "shape"), len(model.network.detector.blocks)) == (lifts, blocks)
    assert model.ready_parts == ("depth",)
