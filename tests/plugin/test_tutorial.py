"""The commands in the docs, as they stand there."""

import json
import re
import runpy
import sys
from pathlib import Path

import pytest
import torch
from helpers import ROOT, blocks, boxes_of, convert, labels_of, run_page
from PIL import Image

from panoomni.cli.main import main
from panoomni.data.infos import read_infos
from panoomni.io.box_table import BOXES, read_box_table
from panoomni.io.maps import read_map
from panoomni.io.reports import read_report
from panoomni.models.model_file import SHIPPED, load_model, read_model_file
from panoomni.plugin.from_labels import resolve_from_labels
from panoomni.stack.configs import load_config


@pytest.fixture(scope="module")
def followed(tmp_path_factory):
    """The folder in which the page's commands have run."""
    folder = tmp_path_factory.mktemp("tutorial")
    for name in ("tools", "configs"):
        (folder / name).symlink_to(ROOT / name)
    printed = run_page("own-data.md", folder)
    assert "proposal recall" in printed and "rendered panoramas" in printed
    assert Image.open(next((folder / "outputs/browse").iterdir())).width > 1440
    return folder


def records(folder, name, split):
    return read_infos(folder / f"data/{name}/custom_infos_{split}.pkl", "")[1]


def test_the_tutorials_model_beats_the_one_that_made_the_map_on_another_walk(followed):
    assert len(read_map(followed / "outputs/maps/video.mp4/map.json").objects) >= 2
    before, after = (read_report(followed / f"work_dirs/{name}/report_test.json") for name in ("before", "after"))
    assert before.data == after.data and after.data["split"] == "test"
    assert after.metrics["pano/mAP"] > before.metrics["pano/mAP"] + 0.25
    videos = [
        {(followed / "data" / name / one["video"]["path"]).read_bytes() for one in records(followed, name, split)}
        for name, split in (("custom", "train"), ("test", "test"))
    ]
    assert videos[0].isdisjoint(videos[1])


def test_the_tutorials_map_gives_each_frame_the_renderers_boxes(followed):
    truth = {one.frame: one.boxes for one in read_box_table(followed / "example/walk/boxes.csv")}
    for record in records(followed, "custom", "train"):
        boxes = boxes_of(record)[torch.tensor(labels_of(record)) >= 0]
        gaps_m = torch.cdist(boxes[:, :3], torch.tensor(truth[record["video"]["frame"]][:, :3]).float()).amin(1)
        assert len(boxes) >= 5 and gaps_m.max() < 0.3


def test_the_tutorials_model_starts_from_the_shipped_weights(followed):
    shipped = read_model_file(SHIPPED["omniact3d"])[2]
    tuned = read_model_file(followed / "work_dirs/omniact3d_finetune/best.safetensors")[2]
    for part in ("erga", "varc", "fusion", "aghe"):
        names = [name for name in shipped if name.startswith(part) and name != "aghe.class_codes"]
        old, new = (torch.cat([weights[name].flatten().float() for name in names]) for weights in (shipped, tuned))
        assert not torch.equal(old, new) and torch.cosine_similarity(old, new, 0) > 0.8, part


def test_the_tutorials_commands_for_photos_run_with_a_small_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "configs").symlink_to(ROOT / "configs")
    small = ["detector.encoder_layers=1", "detector.memory_columns=48", "aghe.encoder_layers=1", "aghe.crop_px=28"]
    small = ["--cfg-options", *(f"model.{one}" for one in small)]
    small += [f"{name}_dataloader.num_workers=0" for name in ("train", "val", "test")]
    brief = ["train_cfg.max_epochs=1", "stages.detector.train_cfg.max_epochs=8"]
    section = (ROOT / "docs/own-data.md").read_text(encoding="utf-8").split("## If you have photos")[1].split("##")[0]
    for tool, *words in map(str.split, re.findall(r"^    (.+)", section, re.MULTILINE)):
        words += {"tools/train.py": small + brief, "tools/test.py": small}.get(tool, [])
        if tool == "panoomni":
            assert main(words) == 0
            continue
        monkeypatch.setattr(sys, "argv", [tool, *words, *["--workers", "1"] * ("create_data" in tool)])
        with pytest.raises(SystemExit) as stop:
            runpy.run_path(str(ROOT / tool), run_name="__main__")
        assert not stop.value.code
    assert "proposal recall" in capsys.readouterr().out
    detector = load_model(tmp_path / "work_dirs/omniact3d_custom/best.safetensors").detector
    assert detector.priors[detector.classes.index("cart")].size_m == pytest.approx([2.4, 1.3, 1.3], rel=0.1)
    results = [json.loads(path.read_text()) for path in (tmp_path / "outputs/preds").glob("*.json")]
    assert sum(result["classes"][label] == "cart" for result in results for label in result["labels_3d"]) > 0


@pytest.mark.parametrize("language", ["csv", "json"])
def test_the_example_tables_can_be_read(tmp_path, language):
    (tmp_path / f"boxes.{language}").write_text(blocks("labels.md", language)[0])
    assert BOXES.read(tmp_path / f"boxes.{language}")[0].number("yaw_deg") == 30


def test_the_custom_config_takes_a_subset_of_the_classes_and_what_is_given_stands(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    convert("rendered-shapes", Path("data/custom"), "--layout", "custom", "--frames", 3, 1)
    options = ["model.detector.classes=[pew,cart]", "model.detector.priors.pew.size_m=[1,2,3]"]
    cfg = resolve_from_labels(load_config(ROOT / "configs/omniact3d/custom.py", options))
    assert cfg.model.detector.priors["pew"]["size_m"] == [1, 2, 3]
    assert cfg.model.detector.priors["cart"]["size_m"] == pytest.approx([2.4, 1.3, 1.3], rel=0.1)
    assert (
        cfg.train_dataloader.dataset.metainfo.classes == cfg.test_dataloader.dataset.metainfo.classes == ["pew", "cart"]
    )


@pytest.mark.parametrize("name", ["spheriverse", "panommocc"])
def test_the_papers_configs_train_and_evaluate_on_a_stand_in(tmp_path, monkeypatch, capsys, name):
    monkeypatch.chdir(tmp_path)
    convert(
        "rendered-streets",
        Path("data", name),
        "--layout",
        name,
        "--frames",
        2,
        1,
        "--meshes",
        "built-in",
        "--size",
        640,
        160,
    )
    config = str(ROOT / f"configs/omniact3d/{name}.py")
    small = [
        "detector.detector_2d=None",
        "detector.encoder_layers=1",
        "detector.memory_columns=32",
        "aghe.encoder_layers=1",
        "aghe.crop_px=28",
        "geometry.columns=32",
    ]
    options = ["--cfg-options", "train_cfg.max_epochs=1", *(f"model.{option}" for option in small)]
    assert main(["train", config, *options]) == 0
    assert re.search(r"not the paper's WildDet3D.*Trained parameters: \d\.\d\d M", capsys.readouterr().out)
    Path(f"data/{name}/{name}_infos_train.pkl").unlink()  # testing needs no training data
    assert main(["test", config, f"work_dirs/omniact3d_{name}/best.pth", "--work-dir", "test", *options]) == 0
    assert json.loads(next(Path("test").glob("*/*.json")).read_text())["pano/vehicle_count"] > 0
    assert "On 1 rendered panoramas" in next(Path("test").glob("*/*.log")).read_text()
