import runpy
from types import SimpleNamespace

import pytest
import torch
from data.test_kitti import write_frame
from helpers import ROOT

from panoomni.geometry.structures import Detections
from panoomni.io.results import Objects


@pytest.fixture
def tool():
    return runpy.run_path(str(ROOT / "tools/analysis_tools/benchmark_streets.py"))


@pytest.fixture
def root(tmp_path):
    """Two frames, each with a car, a van and a DontCare region."""
    for frame in ("000000", "000001"):
        write_frame(tmp_path / "training", frame)
    (tmp_path / "ImageSets").mkdir()
    (tmp_path / "ImageSets/val.txt").write_text("000000\n000001\n")
    return tmp_path


def test_known_errors_give_known_scores(tool, root, tmp_path, capsys):
    (record,) = tool["build_panoramas"](root, ["000000", "000001"], tmp_path / "out")
    car, van, other_car, _ = torch.tensor([one["bbox_3d"] for one in record["instances"]])
    lon = torch.tensor(record["unlabelled_regions"][0][0])
    below_dont_care = torch.tensor([20 * lon.cos(), 20 * lon.sin(), -1, 4, 2, 1.5, 0])
    moved = other_car + torch.tensor([0.4, 0, 0, 4, 0, 0, 0.6])  # also twice as long, and turned
    # The first two lead the ranking, so they would lower the AP if they counted as false positives.
    pred = Detections(
        torch.stack([van, below_dont_care, car, moved]), torch.linspace(0.9, 0.6, 4), torch.ones(4).long()
    )

    class Detector:
        precision, network = "float32", SimpleNamespace(classes=("bus", "car"))

        def __init__(self, *_):
            pass

        def __call__(self, image, lat_range_deg, camera_height_m):
            assert image.is_file() and (lat_range_deg, camera_height_m) == ((-22.5, 22.5), 1.65)
            return Objects(pred, self.network.classes, tool["kitti"].CAMERA)

    tool["run"].__globals__["Detector"] = Detector
    assert tool["main"]([str(root)]) == 0
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["0.65", "2", "1.00"] in rows  # the two boxes that are judged are both right
    assert rows[-2:] == [
        ["car", "2", "1.000", "0.200", "0.250", "0.300"],
        ["pedestrian", "0", "0.000", "-", "-", "-"],
    ]


def test_a_missing_frame_or_list_is_refused(tool, root, capsys):
    with pytest.raises(tool["PanoOmniError"], match="000002 has no image"):
        tool["build_panoramas"](root, ["000002"], root / "out")
    assert tool["main"]([str(root), "--frames", str(root / "absent.txt")]) == 1
    assert "absent.txt is missing" in capsys.readouterr().err
