import json
import os
import shutil
import subprocess
import sys

import pytest
from PIL import Image

from panoomni.cli.main import main
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.stack import doctor, install


def test_detect_writes_boxes_and_images_and_goes_on_past_bad_files(tmp_path, capsys):
    photos, out = tmp_path / "photos", tmp_path / "out"
    (photos / "día 1").mkdir(parents=True)
    shutil.copy(SAMPLE_PANORAMA, photos / "día 1" / "room.JPG")
    (photos / "cut.jpg").write_bytes(SAMPLE_PANORAMA.read_bytes()[:9000])
    Image.new("RGB", (800, 100)).save(photos / "band.png")
    assert main(["detect", str(photos), "--out-dir", str(out), "--camera-height", "1.4"]) == 1
    band, cut = capsys.readouterr().err.splitlines()
    assert "band.png is 800 x 100" in band and "--lat-range -22.5 22.5" in band
    assert "cut.jpg cannot be read" in cut
    written = sorted(str(path.relative_to(out)) for path in out.rglob("*") if path.is_file())
    assert written == ["preds/día 1/room.JPG.json", "vis/día 1/room.JPG.png"]
    result = json.loads((out / written[0]).read_text())
    assert result["camera"] == {"lat_min_deg": -90, "lat_max_deg": 90, "height_m": 1.4}
    assert (result["format_version"], result["box_type_3d"]) == (1, "LiDAR")
    assert min(result["scores_3d"]) >= 0.4
    bed = result["bboxes_3d"][result["labels_3d"].index(result["classes"].index("bed"))]
    assert bed[1] < -0.5 and bed[2] == pytest.approx(-1.4, abs=0.1)  # to the right, and by its bottom centre


def test_a_blank_image_has_no_objects(tmp_path):
    Image.new("RGB", (64, 32)).save(tmp_path / "black.png")
    assert main(["detect", str(tmp_path / "black.png"), "--out-dir", str(tmp_path)]) == 0
    assert json.loads((tmp_path / "preds/black.png.json").read_text())["bboxes_3d"] == []


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--lat-range", "30", "-30"], "bottom edge and then the top edge"),
        (["--camera-height", "-1"], "not a positive number of metres"),
        (["--device", "gpu"], "Try --device cpu"),
        (["--model", "run/epoch_3.pth"], "Use the model file run/epoch_3.safetensors"),
        (["--out-dir", str(SAMPLE_PANORAMA)], "hotel_room.jpg"),
    ],
)
def test_bad_flags_get_one_line(tmp_path, capsys, flags, message):
    assert main(["detect", str(SAMPLE_PANORAMA), "--out-dir", str(tmp_path), *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_a_checkpoint_with_no_model_file_is_sent_to_the_inferencer(tmp_path, capsys):
    (tmp_path / "best.pth").touch()
    command = ["detect", str(SAMPLE_PANORAMA), "--out-dir", str(tmp_path), "--model", str(tmp_path / "best.pth")]
    assert main(command) == 1 and "ERPDet3DInferencer" in capsys.readouterr().err
    (tmp_path / "best.safetensors").touch()
    assert main(command) == 1 and "Use the model file" in capsys.readouterr().err


def test_a_model_that_cannot_be_downloaded_gets_a_remedy(tmp_path):
    env = dict(os.environ, HF_HUB_CACHE=str(tmp_path), HF_HUB_OFFLINE="1")
    code = "import sys; from panoomni.cli.main import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "detect", SAMPLE_PANORAMA, "--out-dir", tmp_path]
    run = subprocess.run(command, env=env, capture_output=True, text=True)
    assert run.returncode == 1 and "Traceback" not in run.stderr
    assert "facebook/dinov2-small" in run.stderr and "copy ~/.cache/huggingface" in run.stderr


def test_training_without_the_stack_points_to_setup(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "mmdet3d.structures", None)
    assert main(["train", __file__]) == 1
    assert "Run `panoomni setup`" in capsys.readouterr().err


def test_setup_leaves_a_working_stack_alone(monkeypatch, capsys):
    monkeypatch.setattr(install, "_pip", lambda *_, **__: pytest.fail("pip was run"))
    assert main(["setup"]) == 0
    assert "already in place" in capsys.readouterr().out


def test_doctor_gives_the_remedy_for_mmcv_without_its_ops(tmp_path, monkeypatch, capsys):
    (tmp_path / "mmcv").mkdir()
    (tmp_path / "mmcv/__init__.py").touch()
    (tmp_path / "mmcv/ops.py").write_text("import mmcv._ext")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.setattr(doctor, "_DETECTION", doctor._DETECTION[-1:])
    monkeypatch.setattr(doctor, "_TRAINING", doctor._TRAINING[:1])
    assert main(["doctor"]) == 1
    report = capsys.readouterr().out
    assert "ok    mmengine" in report and "No module named 'mmcv._ext'" in report and "panoomni setup" in report
