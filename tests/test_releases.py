"""Files that earlier releases wrote open whole. tests/releases/README.md lists them."""

import csv
import json
import math
import os
import pickle
import shutil
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from mmdet3d.apis import init_model
from mmdet3d.registry import DATASETS
from mmengine.config import Config
from mmengine.dataset import pseudo_collate
from mmengine.registry import init_default_scope
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file

import panoomni.plugin  # noqa: F401
from panoomni import Detector
from panoomni.cli.main import main
from panoomni.data.stored_panorama import StoredPanorama
from panoomni.io.label_files import read_labels
from panoomni.io.maps import read_map
from panoomni.io.reports import read_report
from panoomni.io.results import read_results
from panoomni.models.omniact3d import WildDet3D
from panoomni.models.omniact3d.wilddet3d.checkout import WEIGHTS_VARIABLE
from panoomni.viz.viewer.map_document import MapDocument
from panoomni.viz.viewer.result_document import CheckedImages, ResultDocument

RELEASES = Path(__file__).resolve().parent / "releases"


def files(*patterns):
    return sorted(path.relative_to(RELEASES).as_posix() for one in patterns for path in RELEASES.glob(f"[0-9]*/{one}"))


MODELS, CHECKPOINTS = files("*.safetensors", "*bundle"), files("*.pth")
DETECTED, MAP = Path("0.4.0/detected"), Path("0.4.0/detected/maps/video.mp4")


@pytest.fixture(scope="module", autouse=True)
def in_a_copy(tmp_path_factory):
    """The files name their networks and data by relative paths."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(shutil.copytree(RELEASES, tmp_path_factory.mktemp("copy") / "releases"))
        yield


@pytest.fixture
def staged_config():
    return shutil.copy("0.1.0/omniact3d_config.txt", "staged.py")


def rows(boxes, scores, labels):
    return [[*box, score, label] for box, score, label in zip(boxes, scores, labels, strict=True)]


def expected(name):
    return json.loads((RELEASES / name).with_name("expected.json").read_text())[Path(name).name]


def assert_same_rows(pred, wanted):
    """Rows of a box, a score, a label and any range deviation. Some scores are nearly tied, so the order is free."""
    pred, wanted = torch.tensor(pred), torch.tensor(wanted)
    assert len(pred) == len(wanted) > 0
    pred = pred[torch.cdist(wanted.double(), pred.double()).argmin(1)]
    torch.testing.assert_close(pred[:, :7], wanted[:, :7], atol=2e-3, rtol=0)
    torch.testing.assert_close(pred[:, 7:], wanted[:, 7:], atol=0, rtol=2e-3)


def detect(name, version=None):
    data = Path(version or Path(name).parent, "rooms" if "panogsdet" in name else "shapes")
    options = dict(lat_range_deg=(-40, 20)) if data.name == "shapes" else {}
    if "given_range" in name:
        options["depth"] = next(data.glob("depth/*.png"))
    # A fixed tilt keeps these boxes apart from changes to automatic levelling.
    result = Detector(name, "cpu", score_thr=0)(next(data.glob("panoramas/*")), pitch_deg=0, roll_deg=0, **options)
    record = result.to_json()
    found = rows(record["bboxes_3d"], record["scores_3d"], record["labels_3d"])
    if name.startswith("0.4.0/omniact3d"):
        return [[*row, std_m] for row, std_m in zip(found, record["range_stds_m"], strict=True)]
    return found


def saved_config(name):
    """The config that training left in the stage's folder, which the checkpoint holds too."""
    path = Path(name).with_suffix(".py")
    path.write_text(torch.load(name, "cpu", weights_only=False)["meta"]["cfg"])
    return str(path)


@torch.no_grad()
def predict(name):
    config = saved_config(name)
    model = init_model(config, name, device="cpu")
    dataset = DATASETS.build(Config.fromfile(config).test_dataloader.dataset)
    pred = model.test_step(pseudo_collate([dataset[0]]))[0].pred_instances_3d
    return rows(pred.bboxes_3d.tensor.tolist(), pred.scores_3d.tolist(), pred.labels_3d.tolist())


def run(command, config, work_dir, *arguments, options=()):
    options = ["--cfg-options", "log_level=ERROR", *options]
    assert main([command, config, *arguments, "--work-dir", str(work_dir), *options]) == 0


def submitted(path):
    (boxes,) = json.loads(Path(path).read_text())["results"].values()
    return boxes


def test_every_model_has_expected_boxes():
    stored = {
        f"{Path(path).parent}/{name}" for path in files("expected.json") for name in json.loads(Path(path).read_text())
    }
    assert stored == {*MODELS, *CHECKPOINTS} and len(stored) >= 21


@pytest.mark.parametrize("name", MODELS)
def test_a_model_file_or_bundle_gives_its_boxes(name):
    assert_same_rows(detect(name), expected(name))


@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_gives_its_boxes_through_init_model(name):
    assert_same_rows(predict(name), expected(name))


@pytest.mark.parametrize("name", ["0.1.0/omniact3d_erga_epoch_2.pth", "0.2.0/panogsdet_points.pth", "0.3.0/fcos3d.pth"])
def test_a_checkpoint_gives_its_boxes_in_the_test_command(name, tmp_path):
    evaluator = ["test_evaluator.type=PanoNuScenesMetric", f"test_evaluator.jsonfile_prefix={tmp_path}"]
    run("test", saved_config(name), tmp_path, name, options=evaluator)
    pred = torch.tensor(
        [[*box["translation"][:2], box["detection_score"]] for box in submitted(tmp_path / "results_nusc.json")]
    )
    wanted = torch.tensor(expected(name))[:, [0, 1, 7]]
    assert len(pred) == len(wanted)
    torch.testing.assert_close(pred[torch.cdist(wanted, pred).argmin(1)], wanted, atol=2e-3, rtol=0)


def test_an_interrupted_stage_resumes_with_its_optimiser(staged_config, tmp_path):
    name = "0.1.0/omniact3d_erga_epoch_2.pth"
    run("train", staged_config, tmp_path, "--stage", "erga", "--resume", name)
    before, after = (torch.load(path, "cpu", weights_only=False) for path in (name, tmp_path / "erga/epoch_3.pth"))
    assert not (tmp_path / "erga/epoch_1.pth").exists()
    steps = [{int(state["step"]) for state in one["optimizer"]["state"].values()} for one in (before, after)]
    assert steps == [{4}, {6}]
    moved = {key.split(".")[1] for key, one in after["state_dict"].items() if not one.equal(before["state_dict"][key])}
    assert moved == {"erga"}


def test_a_later_stage_trains_from_an_early_stages_model_file(staged_config, tmp_path):
    start = "0.1.0/omniact3d_detector.safetensors"
    run("train", staged_config, tmp_path, "--stage", "varc", options=["train_cfg.max_epochs=1", f"load_from={start}"])
    before, after = load_file(start), load_file(tmp_path / "best.safetensors")
    head = [key for key in before if key.startswith("detector.box_head.")]
    assert head and all(before[key].equal(after[key]) for key in head)
    assert after["varc.action.weight"].any() and not before["varc.action.weight"].any()


@pytest.mark.parametrize("name", files("result.json", "video.jsonl"))
def test_a_result_is_read_whole(name):
    text = Path(name).read_text()
    stored = [json.loads(one) for one in (text.splitlines() if name.endswith("l") else [text])]
    records, objects = zip(*read_results(Path(name)), strict=True)
    assert list(records) == stored and len(stored) == (2 if name.endswith("l") else 1)
    for record, again in zip(stored, (one.to_json() for one in objects), strict=True):
        keys = ("bboxes_3d", "scores_3d", "labels_3d")
        assert_same_rows(rows(*map(again.get, keys)), rows(*map(record.get, keys)))
        assert (again["classes"], again["camera"]) == (record["classes"], record["camera"])


def test_a_submission_has_the_layout_that_is_written_today(staged_config, tmp_path):
    """Only other programs read a submission, so its layout must stay."""
    run("test", staged_config, tmp_path, "0.1.0/omniact3d.pth", options=[f"test_evaluator.jsonfile_prefix={tmp_path}"])
    new = tmp_path / "results_nusc.json"
    for name in files("results_nusc.json"):
        assert json.loads(Path(name).read_text())["meta"] == json.loads(new.read_text())["meta"]
        assert submitted(name)[0].keys() == submitted(new)[0].keys()


@pytest.mark.parametrize("name", files("report_test.json"))
def test_a_report_is_read_whole(name, capsys):
    stored, report = json.loads(Path(name).read_text()), read_report(Path(name))
    assert (report.metrics, report.data) == (stored["metrics"], stored["data"])
    assert report.subsets.keys() == stored["subsets"].keys()
    assert main(["report", str(Path(name).parent)]) == 0
    assert f"{stored['metrics']['pano/mAP']:.3f}" in capsys.readouterr().out


@pytest.mark.parametrize("name", files("*/*.pkl"))
def test_an_info_file_gives_its_image_maps_and_boxes(name):
    init_default_scope("mmdet3d")
    infos, path = pickle.loads(Path(name).read_bytes()), Path(name)
    maps = [dict(type="LoadERPMaps")] * ("semantic_ids" in infos["metainfo"])
    pipeline = [dict(type="LoadERPImage"), *maps, dict(type="PackERPInputs")]
    metainfo = dict(classes=list(infos["metainfo"]["categories"]))
    (item,) = DATASETS.build(
        dict(type="ERPDataset", data_root=str(path.parent), ann_file=path.name, metainfo=metainfo, pipeline=pipeline)
    )
    (record,), gt = infos["data_list"], item["data_samples"].gt_instances_3d
    image, instances = record["images"]["CAM_ERP"], [one for one in record["instances"] if one["bbox_label_3d"] >= 0]
    assert item["inputs"]["img"].shape == (3, image["height"], image["width"])
    assert gt.labels_3d.tolist() == [one["bbox_label_3d"] for one in instances]
    boxes = torch.cat([gt.bboxes_3d.gravity_center, gt.bboxes_3d.tensor[:, 3:]], 1)
    torch.testing.assert_close(boxes, torch.tensor([one["bbox_3d"] for one in instances]))


def assert_holds(read, stored):
    """`read` has every key and value of the JSON `stored`. A later release may add keys."""
    if isinstance(stored, dict):
        for key, value in stored.items():
            assert_holds(read[key], value)
    elif isinstance(stored, list):
        for pair in zip(read, stored, strict=True):
            assert_holds(*pair)
    else:
        assert read == (pytest.approx(stored, abs=1e-5) if isinstance(stored, float) else stored)


def without(record, *keys):
    return {key: value for key, value in record.items() if key not in keys}


def table(path):
    with Path(path).open(encoding="utf-8-sig", newline="") as file:
        return list(csv.DictReader(file))


def assert_labels_are(images, wanted):
    """`wanted` are the rows of a table of boxes, or of `detect`'s objects, as the csv module reads them."""
    read = [(one, *each) for one in images for each in zip(one.names, one.ids, one.boxes.tolist(), strict=True)]
    keyed = {(one.image.name, one.frame, number): (one, name, box) for one, name, number, box in read}
    assert len(read) == len(keyed) == len(wanted) > 0
    for row in wanted:
        frame, number = (int(row[key]) if row[key] else None for key in ("frame", "id"))
        image, name, box = keyed[Path(row.get("image") or row["file"]).name, frame, number]
        cells = [float(row[f"{key}_m"]) for key in ("x", "y", "z", "length", "width", "height")]
        assert name == row["class"] and box[:6] == pytest.approx(cells, abs=1e-3)
        assert abs(math.remainder(box[6] - math.radians(float(row["yaw_deg"])), math.tau)) < 1e-3
        camera = ((-90, 90), None) if frame is None else ((-40, 20), 1.6)
        assert image.image.is_file() and (image.capture.lat_range_deg, image.capture.camera_height_m) == camera


def test_each_format_of_0_4_holds_the_version_that_the_docs_give():
    folder, first = Path("0.4.0"), [DETECTED / "preds/room.jpg.json", MAP / "map.json", MAP / "corrected.json"]
    first += [folder / name for name in ("report_test.json", "project/panoomni.json", "panogsdet_bundle/bundle.json")]
    assert {json.loads(path.read_text())["format_version"] for path in first} == {1}
    assert json.loads((folder / "plan.json").read_text())["format_version"] == 2
    for name in ("omniact3d.safetensors", "panogsdet_bundle/model.safetensors"):
        with safe_open(folder / name, "pt") as file:
            assert file.metadata()["format_version"] == "2"
    assert torch.load(folder / "omniact3d.pth", weights_only=False)["meta"]["panoomni"]["format_version"] == 2
    infos = {path.parent.name: pickle.loads(path.read_bytes())["metainfo"] for path in folder.glob("*/*.pkl")}
    assert {name: one["format_version"] for name, one in infos.items()} == dict(shapes=1, rooms=1, frames=1, tilted=2)


@pytest.mark.parametrize(
    ("name", "keys"),
    [
        ("room.jpg.json", {"room", "layout", "notes", "method", "camera_height_estimated"}),
        ("video.mp4.jsonl", {"range_stds_m", "track_ids", "velocities_m_s", "bridged", "searched", "pose"}),
    ],
)
def test_a_result_keeps_its_room_layout_tracks_and_poses(name, keys):
    path = DETECTED / "preds" / name
    stored = [json.loads(line) for line in path.read_text().splitlines()]
    assert keys <= {key for record in stored for key in record}
    for (record, objects), wanted in zip(read_results(path), stored, strict=True):
        assert record == wanted and len(objects) > 0
        assert_holds(
            objects.to_json(), without(wanted, "format_version", "frame", "time_s", "source", "fingerprint", "files")
        )


@pytest.mark.parametrize("name", ["map.json", "corrected.json"])
def test_a_map_is_read_whole(name):
    object_map, stored = read_map(MAP / name), json.loads((MAP / name).read_text())
    assert_holds(asdict(object_map), without(stored, "format_version", "kind"))
    assert any(one.trail for one in object_map.objects) and len(object_map.path) == 6


def test_a_maps_table_gives_its_labels_with_their_trails():
    from_table, from_map = (read_labels(MAP / name) for name in ("map.csv", "map.json"))
    assert (from_table.kind, len(from_table.images)) == ("map table", 6)
    for one, wanted in zip(from_table.images, from_map.images, strict=True):
        assert (one.names, one.ids) == (wanted.names, wanted.ids) and one.names
        np.testing.assert_allclose(one.boxes, wanted.boxes, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "wanted"),
    [
        (DETECTED / "objects.csv",) * 2,
        (DETECTED / "boxes.csv",) * 2,
        (MAP / "boxes.csv",) * 2,
        (MAP / "corrected.json", MAP / "boxes.csv"),
    ],
    ids=str,
)
def test_a_table_or_a_corrected_map_gives_its_labels(name, wanted):
    assert_labels_are(read_labels(name).images, table(wanted))


def test_the_viewer_resumes_from_its_corrections():
    room, drive = ResultDocument(DETECTED / "preds/room.jpg.json", CheckedImages(DETECTED)), MapDocument(MAP)
    for document in (room, drive):
        first, *_, added = document.objects(0)
        assert (first.name, added.name) == ("piano", "bin") and not document.corrections.is_unsaved
        assert added.box == pytest.approx((2, 1, -0.5, 0.4, 0.3, 0.8, 0.25), abs=1e-4)
    assert drive.crop(drive.objects(0)[0]).is_file()  # it has none if `corrects` does not match map.json


def test_a_labelling_project_comes_back_with_what_its_manifest_holds(tmp_path):
    assert main(["labels", "import", "0.4.0/project", "--out", str(tmp_path / "boxes.csv")]) == 0
    exported = [row for row in table(MAP / "boxes.csv") if row["frame"] in ("0", "3")]
    assert_labels_are(read_labels(tmp_path / "boxes.csv").images, exported)


def test_a_report_keeps_its_boxes_and_names_its_weights():
    path = Path("0.4.0/report_test.json")
    stored, report = json.loads(path.read_text()), read_report(path)
    assert_holds(report.boxes.as_json(), stored["boxes"])
    assert_holds(report.matches.as_json(), stored["verdicts"])
    assert report.weights == stored["weights"] and report.weights["file"] == "omniact3d.pth"


def test_a_tilted_image_is_levelled_from_its_info_file_and_from_a_cache_plan(monkeypatch):
    folder = Path("0.4.0/tilted")
    (record,) = pickle.loads((folder / "spheriverse_infos_train.pkl").read_bytes())["data_list"]
    level = StoredPanorama.of_record(record, folder).read()
    tilted = np.asarray(Image.open(folder / record["images"]["CAM_ERP"]["img_path"]), float)
    # The camera looks 1.8 degrees up, which is a row. Levelling raises what is ahead, and lowers what is behind.
    for columns, shift in ((slice(86, 106), 1), (slice(0, 10), -1)):
        errors = [np.abs(np.roll(tilted, -rows, 0) - level)[5:-5, columns].mean() for rows in (-2, -1, 0, 1, 2)]
        assert np.argmin(errors) - 2 == shift
    monkeypatch.setenv(WEIGHTS_VARIABLE, str(Path("0.4.0/wilddet3d.pt").absolute()))
    with mock.patch.object(WildDet3D, "run_branches", return_value={"memory": torch.zeros(1)}) as branches:
        assert main(["cache", "fill", "0.4.0/plan.json", "--device", "cpu"]) == 0
    plain, mirrored = (call.args[0].image.permute(1, 2, 0).numpy() for call in branches.call_args_list)
    assert np.array_equal(plain, level) and np.array_equal(mirrored, level[:, ::-1])


def write_expected(version):
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(shutil.copytree(RELEASES, Path(folder, "releases")))
        names = [name for name in MODELS + CHECKPOINTS if name.startswith(f"{version}/")]
        boxes = {Path(name).name: (detect if name in MODELS else predict)(name) for name in names}
    lines = [f' "{name}": {json.dumps([[round(x, 6) for x in row] for row in one])}' for name, one in boxes.items()]
    (RELEASES / version / "expected.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    for argument in sys.argv[1:]:
        write_expected(argument)
