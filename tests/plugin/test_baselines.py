"""The baselines that are written in projects/: their geometry, and that they learn."""

import math
import os
import shutil
import subprocess
from types import SimpleNamespace

import panoomni_bevdet
import pytest
import torch
from helpers import ROOT, assert_same_boxes, fit, random_boxes, scene
from mmdet3d.registry import MODELS
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope
from panoomni_detr3d.decoder import sample_points
from panoomni_detr3d.head import decode_boxes, encode_boxes
from panoomni_tr3d import TR3DDetector
from panoomni_tr3d.detector import assign
from rooms import room
from torch import nn

from panoomni.data.render.roles import ROOM_CLASSES
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.iou import rotated_iou_3d
from panoomni.geometry.structures import Panorama
from panoomni.models.model_file import build_part
from panoomni.models.panogsdet import PanoGSDetNetwork, RoomTargets
from panoomni.plugin.hosts import CPUBfloat16Hook, precision
from panoomni.plugin.samples import from_boxes_3d, to_lidar_boxes

# The second lies on the seam.
BOXES = torch.tensor([[4.3, 2.1, -0.9, 2.0, 1.0, 1.2, 0.5], [-6.2, 0.0, -0.6, 0.6, 0.7, 1.8, -2.5]])


@pytest.fixture(autouse=True)
def scope():
    init_default_scope("mmdet3d")


def tiny(project):
    name = project.lower()
    path = ROOT / f"projects/{project}/configs/{name}_r18_rendered_streets.py"
    config = Config.fromfile(path, format_python_code=False).model
    config.backbone.update(init_cfg=None, base_channels=4, stem_channels=4, frozen_stages=-1, zero_init_residual=False)
    config.neck.update(in_channels=[8, 16, 32], out_channels=16)
    if project == "BEVDet":
        config.view_transformer.update(in_channels=16, out_channels=8, cells=24, range_bins_m=(1, 10, 0.8))
        config.bev_encoder.update(in_channels=8, channels=[16, 16], strides=(1, 2))
    else:
        config.bbox_head.update(dim=16, ffn_dim=32, queries=20, layers=2, max_range_m=10)
    model = MODELS.build(config)
    model.init_weights()
    return model


def batch(model, *boxes):
    pack, samples = Compose([dict(type="ERPResize", image_size=(32, 192)), dict(type="PackERPInputs")]), []
    for seed, its in enumerate(boxes):
        panorama = scene(seed, 5)[0]
        sample = dict(img=panorama.image.permute(1, 2, 0).numpy(), erp_camera=panorama.camera, roll_px=0, token="a")
        sample |= dict(sample_idx=0, img_path="a", ori_shape=(128, 768), classes="abc")
        sample |= dict(gt_bboxes_3d=to_lidar_boxes(its), ignored_bboxes_3d=to_lidar_boxes(its[:0]))
        sample |= dict(gt_labels_3d=torch.arange(len(its)).numpy(), unlabelled_regions=torch.zeros(0, 4).numpy())
        samples.append(pack(sample))
    return model.data_preprocessor(pseudo_collate(samples), False)


def test_a_pixel_is_splatted_where_its_ray_reaches_each_bins_range():
    lift = panoomni_bevdet.ERPLiftSplat(1, 1, cell_m=1.0, cells=20, z_range_m=(-3, 1), range_bins_m=(3, 15, 2))
    probs, features, expected = torch.zeros(6, 3, 6), torch.zeros(1, 3, 6), torch.zeros(1, 20, 20)
    # This pixel looks 30 degrees left and 20 down. At 5 m it is at (4.3, 2.5), and at 9 m it is 3.3 m down: too low.
    features[0, 2, 2], probs[1, 2, 2], probs[3, 2, 2], expected[0, 12, 14] = 8, 0.25, 0.75, 2
    # This one looks 150 degrees right, and level. At 3 m it is at (-2.6, -1.5), and at 13 m it is off the grid.
    features[0, 1, 5], probs[0, 1, 5], probs[5, 1, 5], expected[0, 8, 7] = 6, 0.5, 0.5, 3
    torch.testing.assert_close(lift.splat(probs, features, ERPCamera(-30, 30)), expected)
    with pytest.raises(PanoOmniError, match="bins are empty"):
        panoomni_bevdet.ERPLiftSplat(1, 1, 1.0, 20, (-3, 1), (15, 3, 2))


def test_a_query_reads_the_pixel_on_its_ray_in_its_own_image():
    maps = torch.arange(36.0).reshape(2, 1, 3, 6)
    # 30 degrees left and 20 down; on the seam; and 45 degrees up, which only the second camera sees.
    points = torch.tensor([[3**0.5, 1, -2 * math.tan(math.radians(20))], [-5, 0, 0], [0, -2, 2]]).expand(2, 3, 3)
    seen = sample_points([maps], [ERPCamera(-30, 30), ERPCamera(-30, 60)], points)[..., 0, 0]
    torch.testing.assert_close(seen, torch.tensor([[14, 8.5, 0], [32, 29.5, 22]]))


def test_detr3ds_codes_hold_the_whole_box():
    boxes = random_boxes(20)
    assert_same_boxes(decode_boxes(encode_boxes(boxes)), boxes)


@pytest.mark.parametrize("project", ["BEVDet", "DETR3D"])
def test_a_street_baseline_learns_the_boxes_of_one_frame_and_that_another_has_none(project):
    model = tiny(project)
    assert sum(model(**batch(model, BOXES[:0]), mode="loss").values()).isfinite()
    data = batch(model, BOXES[:0], BOXES)
    fit(model, lambda _: model(**data, mode="loss"), 80, lr=1e-2)
    with torch.no_grad():
        empty, found = (one.pred_instances_3d for one in model(**data, mode="predict"))
    assert (empty.scores_3d < found.scores_3d[1] / 2).all()
    order = found.labels_3d[:2].argsort()
    assert found.labels_3d[order].tolist() == [0, 1]
    assert_same_boxes(from_boxes_3d(found.bboxes_3d)[order], BOXES, atol=0.2)


def test_tr3d_gives_each_box_its_nearest_allowed_locations():
    places = torch.tensor([0.0, 1, 2, 3, 4, 9])[:, None] * torch.tensor([1.0, 0, 0])
    centres, allowed = torch.tensor([[0.6, 0, 0], [2.2, 0, 0], [9.0, 0, 0]]), torch.ones(6, 3, dtype=torch.bool)
    allowed[:, 2] = allowed[3, 1] = False
    # The first wants 0, 1 and 2, and the second 1, 2 and 4. The third is in another panorama.
    assert assign(places, allowed, centres, 3).tolist() == [0, 0, 1, 3, 1, 3]


def test_tr3d_learns_a_room_and_survives_a_blank_panorama():
    sizes = dict(voxel_m=0.15, stem_dim=8, dims=(24, 24, 24), blocks=(1, 0, 0), out_dim=24, align_to_walls=True)
    spec = dict(type="TR3DDetector", classes=ROOM_CLASSES, large_classes=["bed"], lifting=dict(grid_rows=24), **sizes)
    network, (panorama, targets) = PanoGSDetNetwork(build_part, None, spec), room(1)
    blank, nothing = Panorama(0 * panorama.image, panorama.camera), 0 * targets.range_m
    empty = RoomTargets(targets.boxes[:0], targets.labels[:0], torch.zeros(0, 4))
    for one, range_m, truth in ((blank, nothing, targets), (panorama, targets.range_m, empty)):
        loss = sum(network.detection_loss([one], [range_m], [truth]).values())
        assert all(grad.isfinite().all() for grad in torch.autograd.grad(loss, list(network.parameters())))
    fit(network, lambda _: network.detection_loss([panorama], [targets.range_m], [targets]), 50, lr=1e-2)
    found = network(panorama, targets.range_m)[: len(targets.boxes)]
    for box, label in zip(found.boxes, found.labels, strict=True):
        alike = targets.boxes[targets.labels == label]
        assert rotated_iou_3d(box.expand_as(alike), alike).max() > 0.5
    assert sorted(found.labels.tolist()) == sorted(targets.labels.tolist()) != [] and not len(network(blank, nothing))
    with pytest.raises(PanoOmniError, match="large_classes has 'whale'"):
        TR3DDetector(ROOM_CLASSES, dict(feature_dim=0), ["whale"])


def test_the_bfloat16_hook_rounds_its_parts_only_while_they_train(monkeypatch):
    monkeypatch.setattr(precision, "has_native_bfloat16", lambda _: True)
    model, images = nn.ModuleDict(dict(neck=nn.Conv2d(3, 4, 3))), torch.randn(1, 3, 8, 8)
    runner, hook, exact = SimpleNamespace(model=model), CPUBfloat16Hook(["neck"]), model.neck(images)
    hook.before_train_epoch(runner)
    rounded = model.neck(images)
    assert rounded.dtype == torch.float32 and 0 < (rounded - exact).abs().max() < 0.05
    hook.after_train_epoch(runner)
    assert torch.equal(model.neck(images), exact)
    with pytest.raises(PanoOmniError, match="no part 'backbone'"):
        CPUBfloat16Hook().before_train_epoch(runner)


RECORDER = """#!/usr/bin/env bash
echo "$@" >> calls
case $1 in
  train) [ -e "$5" ] || { mkdir -p "$5"; touch -t 200001010000 "$5/epoch_2.pth"; }
    echo /moved/epoch_2.pth > "$5/last_checkpoint" ;;
  test) [ -e "$3" ] && touch "$5/report_test.json" ;;
esac
"""


def test_the_benchmark_script_names_real_configs_and_tests_only_new_weights(tmp_path):
    tools = tmp_path / "tools/reproduce"
    tools.mkdir(parents=True)
    shutil.copy(ROOT / "tools/reproduce/benchmark.sh", tools)
    for name, text in (("panoomni", RECORDER), ("render.sh", "#!/bin/sh")):
        (tools / name).write_text(text)
        (tools / name).chmod(0o755)

    def calls(command):
        return [words for words in map(str.split, (tmp_path / "calls").read_text().splitlines()) if words[0] == command]

    env = dict(os.environ, PATH=f"{tools}{os.pathsep}{os.environ['PATH']}")
    subprocess.run(tools / "benchmark.sh", env=env, check=True)
    trained = {words[-1]: ROOT / words[1] for words in calls("train")}
    assert len(trained) == len(calls("test")) == 10 and all(map(os.path.isfile, trained.values()))
    assert [word for words in calls("report") for word in words if word in trained] == list(trained)
    os.utime(tmp_path / "work_dirs/benchmark/tr3d/report_test.json", (0, 0))
    subprocess.run(tools / "benchmark.sh", env=env, check=True)
    assert [words[-1] for words in calls("test")[10:]] == ["work_dirs/benchmark/tr3d"]
    assert subprocess.run([tools / "benchmark.sh", "parks"], env=env).returncode
