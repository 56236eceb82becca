import json
import math
import subprocess
import sys

import numpy as np
import pytest
import torch
from helpers import ROOT, assert_same_boxes
from mmengine.config import Config
from PIL import Image

from panoomni.cli.main import main
from panoomni.geometry.boxes import from_bottom_centre
from panoomni.io.reports import read_report

WITHOUT_STACK = """
import sys
sys.modules.update(mmcv=None, mmdet=None, mmdet3d=None)
from panoomni.cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def evaluate(config, checkpoint, work_dir, *flags):
    return main(["test", str(config), str(checkpoint), "--work-dir", str(work_dir), *map(str, flags)])


def test_detect_without_the_stack_gives_the_boxes_of_the_test_loop(config, trained, tmp_path):
    options = [f"test_evaluator.jsonfile_prefix={tmp_path}", "test_evaluator.format_only=True"]
    assert evaluate(config, trained / "best.pth", tmp_path, "--cfg-options", *options) == 0
    submitted = json.loads((tmp_path / "results_nusc.json").read_text())["results"]
    paths = [config.parent / "panoramas" / f"{token}.png" for token in submitted]
    flags = ["--lat-range", "-40", "20", "--camera-height", "1.5", "--score-thr", "0.05", "--out-dir", tmp_path]
    command = [sys.executable, "-c", WITHOUT_STACK, "detect", *paths, "--model", trained / "best.safetensors", *flags]
    subprocess.run(command, check=True)
    for token, rows in submitted.items():
        result = json.loads((tmp_path / "preds" / f"{token}.png.json").read_text())
        yaws = [2 * math.atan2(row["rotation"][3], row["rotation"][0]) for row in rows]
        boxes = torch.tensor([[*row["translation"], *row["size"], yaw] for row, yaw in zip(rows, yaws, strict=True)])
        assert len(rows) >= 7
        assert_same_boxes(from_bottom_centre(torch.tensor(result["bboxes_3d"])), boxes[:, [0, 1, 2, 4, 3, 5, 6]], 1e-3)
        assert result["scores_3d"] == pytest.approx([row["detection_score"] for row in rows], abs=1e-4)
        assert [result["classes"][label] for label in result["labels_3d"]] == [row["detection_name"] for row in rows]
    scores = []
    for results in (tmp_path / "results_nusc.json", tmp_path / "preds"):
        command = [
            "evaluate",
            results,
            config.parent / "shapes_infos_test.pkl",
            "--work-dir",
            results.with_suffix(".s"),
        ]
        assert main(list(map(str, command))) == 0
        scores.append(read_report(results.with_suffix(".s") / "report_test.json").metrics)
    assert scores[0] == pytest.approx(scores[1], abs=1e-3) and scores[0]["pano/mAP"] > 0.3


def test_a_model_file_is_scored_and_drawn(config, trained, tmp_path):
    assert evaluate(config, trained / "best.safetensors", tmp_path / "run", "--show-dir", tmp_path / "vis") == 0
    assert json.loads(next((tmp_path / "run").glob("*/*.json")).read_text())["pano/mAP"] > 0.3
    images = sorted((tmp_path / "vis").iterdir())
    assert [path.name for path in images] == [f"shapes{seed:04}.png" for seed in range(7, 11)]
    assert (0, 190, 255) in [colour for path in images for _, colour in Image.open(path).getcolors(2**24)]


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("model.varc.hidden_dim=32", "does not fit the model: network.varc."),
        ("model.aghe=None", "the model has no network.aghe."),
        ("model.detector.classes=[pew,kiosk,cart]", "has the classes ['cart', 'kiosk', 'pew']"),
    ],
)
def test_a_checkpoint_that_does_not_fit_its_config_is_refused(config, trained, tmp_path, capsys, option, message):
    assert evaluate(config, trained / "best.pth", tmp_path, "--cfg-options", option) == 1
    error = capsys.readouterr().err
    assert message in error and str(trained / "best.pth") in error and "Use the config" in error


def test_damaged_and_foreign_checkpoints_are_refused(config, trained, tmp_path, capsys):
    (tmp_path / "cut.pth").write_bytes((trained / "best.pth").read_bytes()[:-500])
    torch.save({"state_dict": {}}, tmp_path / "other.pth")
    for name, message in (("cut.pth", "is damaged"), ("other.pth", "is not a panoomni checkpoint")):
        assert evaluate(config, tmp_path / name, tmp_path) == 1
        assert f"{tmp_path / name} {message}" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "remedy"),
    [
        *((name, f"panoomni convert {name} --root-path") for name in ("kitti", "nuscenes", "custom", "spheriverse")),
        *((name, f"panoomni convert rendered-streets --layout {name}") for name in ("spheriverse", "panommocc")),
    ],
)
def test_a_missing_dataset_names_the_file_and_the_remedy(tmp_path, monkeypatch, capsys, name, remedy):
    monkeypatch.chdir(tmp_path)
    assert main(["train", str(ROOT / f"configs/omniact3d/{name}.py")]) == 1
    error = capsys.readouterr().err
    assert f"/{name}_infos_train.pkl does not exist" in error and remedy in error


@pytest.mark.parametrize("path", sorted(ROOT.glob("configs/[!_]*/**/*.py")), ids=lambda path: path.stem)
def test_every_config_has_its_own_work_dir_and_never_chooses_on_the_frames_that_it_reports(path):
    cfg = Config.fromfile(path)
    assert cfg.work_dir == "work_dirs/" + str(path.relative_to(ROOT / "configs").with_suffix("")).replace("/", "_", 1)
    apart = cfg.val_dataloader and cfg.val_dataloader.dataset.ann_file != cfg.test_dataloader.dataset.ann_file
    assert apart or not cfg.default_hooks.checkpoint.get("save_best")


def test_the_quick_config_learns_its_shapes(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    quick = ROOT / "configs/omniact3d/quick.py"
    assert main(["train", str(quick)]) == 0
    assert evaluate(quick, "work_dirs/omniact3d_quick/best.pth", tmp_path / "test") == 0
    scores = json.loads(next((tmp_path / "test").glob("*/*.json")).read_text())
    assert scores["pano/mAP"] > 0.8 and scores["pano/mAOE"] < 0.6


def test_the_reports_matches_give_the_metrics_own_map(config, trained, tmp_path):
    options = ["test_evaluator.diagnostics=True", "test_evaluator.range_bands_m=[(0,6),(6,50)]"]
    assert evaluate(config, trained / "best.pth", tmp_path, "--cfg-options", *options) == 0
    report = read_report(tmp_path / "report_test.json")
    assert report.matches.mean_aps(np.ones(4, int))["pano/mAP"] == pytest.approx(report.metrics["pano/mAP"])
    assert report.metrics["pano/mAP"] > 0.3 and report.data["split"] == "test"
    subsets = {key: matches.mean_ap(np.ones(4, int)) for key, matches in report.subsets.items()}
    assert len(subsets) == 6 and subsets == pytest.approx({key: report.metrics[key] for key in subsets})
    assert report.metrics["pano/rest/centre_gain"] != 0  # the boxes from before VARC reach the metric
