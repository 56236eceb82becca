"""The commands in the docs, as they stand there."""

import json
import re
from pathlib import Path

import pytest
from helpers import ROOT, blocks, convert, run_page
from PIL import Image

from panoomni.cli.main import main
from panoomni.io.box_table import BOXES
from panoomni.models.model_file import load_model
from panoomni.plugin.from_labels import resolve_from_labels
from panoomni.stack.configs import load_config


def test_the_own_data_tutorial_runs_word_for_word(tmp_path):
    for name in ("tools", "configs"):
        (tmp_path / name).symlink_to(ROOT / name)
    printed = run_page("own-data.md", tmp_path)
    assert "proposal recall" in printed and "rendered panoramas" in printed
    assert Image.open(next((tmp_path / "outputs/browse").iterdir())).width > 2048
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
