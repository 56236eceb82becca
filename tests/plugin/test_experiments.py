"""Several seeds, test-time augmentation, the log and the visualization back ends."""

import json
import re
import sys
from statistics import fmean, stdev
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
import pytest
import torch
from helpers import assert_same_boxes
from mmdet3d.registry import TRANSFORMS
from mmdet3d.structures import Box3DMode, LiDARInstance3DBoxes
from mmengine.structures import InstanceData
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from panoomni.cli.main import main
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sphere import wrap_angle
from panoomni.io.reports import read_report
from panoomni.plugin import tta
from panoomni.plugin.samples import from_boxes_3d, to_lidar_boxes

SHORT = """
_base_ = {!r}
stages = dict(detector=dict(train_cfg=dict(max_epochs=2)), aghe=dict(train_cfg=dict(max_epochs=1)))
stages.update(erga=None, varc=None)
visualizer = dict(name="visualizer", vis_backends=[
    dict(type="LocalVisBackend"), dict(type="TensorboardVisBackend"), dict(type="WandbVisBackend"),
])
"""


def test_seeds_resume_and_end_with_a_table_and_each_stage_has_its_own_curves(config, tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "wandb", wandb := MagicMock(__spec__=None))
    (short := tmp_path / "short.py").write_text(SHORT.format(str(config)))
    command = ["train", str(short), "--work-dir", str(tmp_path / "run"), "--seeds", "3"]
    assert main(command) == 0
    first, out = tmp_path / "run_seed3", capsys.readouterr().out
    written = (first / "aghe/best.pth").stat().st_mtime_ns

    assert len(out.splitlines()) < 90 and not re.search("System environment|Hooks will|optim_wrapper", out)
    (logs,) = first.glob("aghe/2*")
    assert "PyTorch" in (logs / "environment.txt").read_text() and "LoggerHook" in (logs / "hooks.txt").read_text()
    assert "pano/0-6m/mAP" in next(logs.glob("*.log")).read_text() and "pano/0-6m/mAP" not in out
    for stage, epochs in (("detector", 2), ("aghe", 1)):
        score = read_report(first / stage / "report_val.json").metrics["pano/mAP"]
        assert re.search(rf"\n{stage} +{epochs} +{4 * epochs} +[\d.]+ +[\d.]+ +{score:.3f} ", out)
        (folder,) = first.glob(f"{stage}/*/vis_data")
        events, logged = EventAccumulator(str(folder)).Reload(), (folder / "scalars.json").read_text().splitlines()
        losses = [one["loss"] for one in map(json.loads, logged) if "loss" in one]
        assert [one.value for one in events.Scalars("loss")] == pytest.approx(losses) and len(losses) == epochs
        assert events.Scalars("pano/mAP")[-1].value == pytest.approx(score)
    runs = [(call.kwargs["group"], call.kwargs["name"]) for call in wandb.init.call_args_list]
    assert runs == [("run", "run/seed3/detector"), ("run", "run/seed3/aghe")] and wandb.join.call_count == 2

    assert main([*command, "4"]) == 0
    assert (first / "aghe/best.pth").stat().st_mtime_ns == written
    errors = [read_report(tmp_path / f"run_seed{n}/report_test.json").metrics["pano/mASE"] for n in (3, 4)]
    assert errors[0] != errors[1]
    assert f"{fmean(errors):.3f} ± {stdev(errors):.3f}" in (tmp_path / "run/report/table.md").read_text()


@pytest.mark.parametrize("mode", [Box3DMode.LIDAR, Box3DMode.CAM, Box3DMode.DEPTH])
@pytest.mark.parametrize("column", [0, 100, 359])
def test_every_view_of_an_arrow_gives_back_its_place_and_heading(mode, column):
    """An exact detector: red marks an object 10 m away, and green a point on that circle that it heads for."""

    def detect(packed):
        image, sample = packed["inputs"]["img"], packed["data_samples"]
        lon = sample.erp_camera.pixel_angles(1, 360)[0][0]
        place, aim = (10 * torch.polar(torch.ones(()), lon[image[channel, 0].argmax()]) for channel in (2, 1))
        box = torch.tensor([[place.real, place.imag, 0, 4, 2, 1, wrap_angle((aim - place).angle())]])
        assert sample.gt_depth_map[0].argmax() == image[2, 0].argmax()
        boxes = to_lidar_boxes(box).convert_to(mode)
        sample.pred_instances_3d = InstanceData(bboxes_3d=boxes, scores_3d=torch.ones(1), labels_3d=torch.tensor([0]))
        return sample

    image, none = np.zeros((2, 360, 3), np.uint8), LiDARInstance3DBoxes(torch.zeros(0, 7))
    image[:, column, 2] = image[:, (column + 40) % 360, 1] = 255
    results = dict.fromkeys(TRANSFORMS.get("PackERPInputs").META_KEYS) | dict(
        img=image, depth_map=image[..., 2].astype(np.float32), erp_camera=ERPCamera(), gt_labels_3d=np.zeros(0, int)
    )
    results |= dict(gt_bboxes_3d=none, ignored_bboxes_3d=none, unlabelled_regions=np.zeros((0, 4)))
    pack = TRANSFORMS.build(dict(type="PackERPInputs"))
    packed = tta.ERPTestViews([(True, 0), (False, 170), (True, 170)], [pack])(results)
    samples = [detect(one) for one in (packed, *packed["views"])]
    expected = from_boxes_3d(samples[0].pred_instances_3d.bboxes_3d)
    for sample in samples:
        assert_same_boxes(tta._found(sample).boxes, expected)
    merged = tta._merged(*samples).pred_instances_3d
    assert_same_boxes(from_boxes_3d(merged.bboxes_3d), expected)
    assert merged.scores_3d.tolist() == [1]


def test_tta_scores_beside_the_plain_report(config, trained, tmp_path):
    command = ["test", str(config), str(trained / "best.pth"), "--cfg-options", f"work_dir={tmp_path}"]
    assert main(command) == main([*command, "test_dataloader.batch_size=2", "--tta"]) == 0
    plain, merged = (read_report(tmp_path / name / "report_test.json").metrics for name in (".", "tta"))
    assert merged["pano/mAP"] > 0.5 * plain["pano/mAP"] > 0 and merged["pano/mATE"] != plain["pano/mATE"]


def test_tta_refuses_what_is_no_panorama():
    loader = dict(dataset=dict(datasets=[dict(pipeline=[dict(type="LoadImageFromFile")])]))
    with pytest.raises(PanoOmniError, match="must start with LoadERPImage"):
        tta.ERPTTALoop(SimpleNamespace(), loader, [])
