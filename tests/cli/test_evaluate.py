import json
import math
import subprocess
import sys
from html.parser import HTMLParser

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from panoomni.cli.main import main
from panoomni.data.infos import make_record, write_infos
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.placement import Placement
from panoomni.geometry.structures import Detections
from panoomni.io.reports import read_report
from panoomni.io.results import Objects
from panoomni.io.submission import Submitted, write_submission

CLASSES = ["car", "pedestrian", "cyclist"]
LABELS = np.array([0, 0, 1, 2])
SCORES = np.array([0.9, 0.8, 0.7, 0.1])
FRAMES = 8
CAMERA = ERPCamera(-90, 90)


def truth(index):
    rng = np.random.default_rng(index)
    ranges_m, bearings = rng.uniform(8, 35, 4), rng.uniform(-3, 3, 4)
    centres = np.column_stack([ranges_m * np.cos(bearings), ranges_m * np.sin(bearings), np.full(4, -1)])
    return np.column_stack([centres, np.tile([4, 2, 1.5], (4, 1)), rng.uniform(-3, 3, 4)])


def pose(index):
    matrix = np.eye(4)
    matrix[:3, :3], matrix[:3, 3] = Rotation.from_euler("zx", [index, 0.03]).as_matrix(), (900, 400 + index, 2)
    return matrix.tolist()


def dataset(folder, name="kitti", posed=False, classes=CLASSES, token="f{}"):
    """Frames of two sequences, whose images have the same names."""
    records = []
    for index in range(FRAMES):
        image = f"seq{index % 2}/{index // 2}.png"
        (folder / image).parent.mkdir(exist_ok=True)
        Image.new("RGB", (64, 32), "grey").save(folder / image)
        record = make_record(token.format(index), image, (32, 64), CAMERA, torch.tensor(truth(index)), LABELS.tolist())
        record["scene_group"] = ["Urban", "Rural"][index % 2]
        records.append(record | ({"global_from_pano": pose(index), "ego_origin_m": [-1, 0, -1.5]} if posed else {}))
    write_infos(path := folder / f"{name}_infos_val.pkl", name, classes, records, rendered=True)
    return path


def submission(path, change=lambda boxes, _: boxes, posed=False, classes=CLASSES, token="f{}", edit=lambda _: None):
    """The ground truth as another codebase would write it: its `meta` names no frame."""
    frames = [
        Submitted(token.format(at), change(truth(at), at), SCORES, LABELS, pose(at) if posed else None)
        for at in range(FRAMES)
    ]
    write_submission(path, frames, classes)
    edit(results := json.loads(path.read_text())["results"])
    path.write_text(json.dumps({"meta": {"use_camera": True}, "results": results}))
    return path


@pytest.fixture
def run(tmp_path, capsys):
    def run(results, infos, *flags, name="run"):
        status = main(["evaluate", str(results), str(infos), "--work-dir", str(tmp_path / name), *flags])
        run.printed = capsys.readouterr()
        assert (tmp_path / name / "report_test.json").exists() or status
        return None if status else read_report(tmp_path / name / "report_test.json").metrics

    return run


def too_far(boxes, index):
    """Rural frames' boxes lie 0.75 m too far, so they match at three of the four distances."""
    boxes[:, :2] *= 1 + 0.75 * (index % 2) / np.hypot(*boxes[:, :2].T)[:, None]
    return boxes


@pytest.mark.parametrize("posed", [False, True])
def test_a_submission_is_scored_for_each_scene_group(tmp_path, run, posed):
    scores = run(submission(tmp_path / "r.json", too_far, posed), dataset(tmp_path, posed=posed))
    expected = {"Urban/mAP": 1, "Urban/NDS": 0.8, "Rural/mAP": 0.75, "Rural/mATE": 0.75, "Rural/NDS": 0.6}
    assert {key: scores[f"pano/scene/{key}"] for key in expected} == pytest.approx(expected, abs=1e-5)
    assert "from 0 to 40 m" in run.printed.out and "scene/Rural" in run.printed.out  # KITTI's own limit
    assert not run.printed.err


def test_it_needs_no_stack_and_takes_the_indoor_metric_from_the_dataset(tmp_path):
    code = "import sys; sys.modules.update(mmcv=None, mmdet=None, mmdet3d=None); from panoomni.cli.main import main; "
    code += "sys.exit(main(sys.argv[1:]) or main(['report', 'work_dirs/theirs']))"
    classes = ["bed", "chair", "sofa"]
    results = submission(tmp_path / "theirs.json", lambda boxes, _: boxes * [1, 1, 1, 1, 1, 0.4, 1], classes=classes)
    command = [sys.executable, "-c", code, "evaluate", results, dataset(tmp_path, "structured3d", classes=classes)]
    printed = subprocess.run(command, cwd=tmp_path, check=True, capture_output=True, text=True).stdout
    assert "| theirs | 1 | 1.000 | 0.000 |" in printed  # each IoU is 0.4
    assert "<tr><th>size<td>32<td>100.0" in (tmp_path / "outputs/report/errors.html").read_text(encoding="utf-8")


def result(boxes, **more):
    found = Detections(torch.tensor(boxes).float(), torch.tensor(SCORES), torch.tensor(2 - LABELS))
    return Objects(found, ("Cyclist", "Pedestrian", "Car"), CAMERA, **more).to_json()


def test_detects_folder_is_paired_by_image_and_its_levelling_is_undone(tmp_path, run):
    infos, placement = dataset(tmp_path), Placement(pitch_deg=4)
    for index in range(FRAMES):
        boxes, image = truth(index), f"seq{index % 2}/{index // 2}.png"
        boxes[:, :3] = boxes[:, :3] @ placement.level_from_camera.numpy().T
        (path := tmp_path / f"out/preds/{index}.json").parent.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(result(boxes, placement=placement) | {"source": f"/another/machine/{image}"}))
    assert run(tmp_path / "out", infos, "--metric", "indoor", "--iou-thr", "0.9")["mAP_0.90"] == 1
    path.write_text(json.dumps(result(boxes) | {"source": "3.png"}))
    assert run(tmp_path / "out", infos) is None and "could be for any of the frames 'f6', 'f7'" in run.printed.err


@pytest.mark.parametrize("suffix", [".json", ".jsonl"])
def test_our_records_are_paired_by_token(tmp_path, run, suffix):
    records = [result(truth(index)) | {"token": f"f{index}"} for index in reversed(range(FRAMES))]
    text = json.dumps(records) if suffix == ".json" else "\r\n\r\n".join(map(json.dumps, records))
    (path := tmp_path / f"r{suffix}").write_text(text, encoding="utf-8-sig")
    scores = run(path, dataset(tmp_path), "--min-range", "20", "--classes", "car")
    far = sum((np.hypot(*truth(index)[:2, :2].T) >= 20).sum() for index in range(FRAMES))
    assert (scores["pano/NDS"], scores["pano/car_count"]) == pytest.approx((0.8, far), abs=1e-5)


def rows(key, change):
    return lambda results: [row.update({key: change(row[key])}) for frame in results.values() for row in frame]


@pytest.mark.parametrize(
    ("made", "cause", "remedy"),
    [
        (
            dict(token="n{}"),
            "The results have 'n0', 'n1', 'n2' and 5 more, and the info file has the tokens 'f0'",
            None,
        ),
        (dict(edit=lambda results: results.pop("f3")), "lack 1 of the 8 frames", "--subset"),
        (dict(edit=lambda results: results.update(x=[])), "1 of the results' 9 frames are not in", "--subset"),
        (dict(classes=["auto", "pedestrian", "cyclist"]), "has not: 'auto'", "--rename auto=car"),
        (
            dict(classes=["cyclist", "car", "pedestrian"]),
            "'car' is called 'cyclist'",
            "--rename cyclist=car car=pedestrian pedestrian=cyclist",
        ),
        (dict(classes=["ＣＡＲ", "", "cyclist"]), "has not: ''. It", None),  # noqa: RUF001
        (dict(posed=True), "in another frame or unit", None),
        (dict(edit=rows("translation", lambda p: [-p[1], p[0], p[2]])), "x right, y forward", None),
        (dict(edit=rows("translation", lambda p: [-p[1], -p[2], p[0]])), "a camera's axes", None),
        (dict(edit=rows("translation", lambda p: [p[0], -p[1], p[2]])), "mirrored, with y right", None),
        (dict(edit=rows("translation", lambda p: [1000 * one for one in p])), "millimetres", None),
        (dict(edit=rows("rotation", lambda q: [*q[1:], q[0]])), "not (x, y, z, w)", None),
        (dict(edit=rows("rotation", lambda q: 0.3)), "token 'f0', box 1: `rotation` must be 4 finite numbers", None),
        (dict(edit=lambda results: results["f2"][1].update(size=[1, math.nan, 1])), "'f2', box 2: `size`", None),
        (dict(edit=lambda results: results["f2"][1].pop("size")), "'f2', box 2 has no `size`", None),
        (dict(edit=rows("detection_score", lambda score: score - 0.5)), "apply a sigmoid", None),
    ],
)
def test_a_mistake_is_named(tmp_path, run, made, cause, remedy):
    files = submission(tmp_path / "r.json", **made), dataset(tmp_path)
    assert run(*files) is None and cause in run.printed.err and not (tmp_path / "run").exists()
    if remedy:
        assert run(*files, *remedy.split())["pano/mAP"] == pytest.approx(1)


def test_a_model_that_knows_none_of_the_classes_scores_nothing_once_they_are_dropped(tmp_path, run):
    files = submission(tmp_path / "r.json", classes=["bed", "tv", "sofa"]), dataset(tmp_path)
    assert run(*files) is None and "--drop-unknown" in run.printed.err
    assert run(*files, "--drop-unknown")["pano/mAP"] == 0 and "classes that are not scored" in run.printed.err


def test_boxes_that_are_not_global_are_refused_until_the_flag_says_so(tmp_path, run):
    files = submission(tmp_path / "r.json"), dataset(tmp_path, posed=True)
    assert run(*files) is None and "add --frame panorama" in run.printed.err
    assert run(*files, "--no-check")["pano/mAP"] == 0
    assert run(*files, "--frame", "panorama")["pano/mAP"] == pytest.approx(1)


def test_a_weak_model_that_knows_one_class_is_scored(tmp_path, run):
    results = submission(tmp_path / "r.json", edit=rows("detection_name", lambda _: "cyclist"))
    assert run(results, dataset(tmp_path))["pano/car_AP"] == 0 and not run.printed.err


def test_missing_frames_can_count_as_empty(tmp_path, run):
    results = submission(tmp_path / "r.json", edit=lambda results: results.pop("f3"))
    assert run(results, dataset(tmp_path), "--missing-as-empty", "--metric", "indoor")["mAP_0.25"] == 7 / 8


@pytest.mark.parametrize(
    ("change", "doubt"),
    [
        (lambda boxes, _: boxes[:, [0, 1, 2, 4, 3, 5, 6]], "Length and width seem swapped"),
        (lambda boxes, _: boxes - [0, 0, 0.75, 0, 0, 0, 0], "half their height too low"),
        (lambda boxes, _: boxes * [1, 1, 1, 1, 1, 1, -1] - [0, 0, 0, 0, 0, 0, math.pi / 2], "-yaw - pi/2"),
    ],
)
def test_a_doubtful_convention_is_scored_with_a_warning(tmp_path, run, change, doubt):
    assert run(submission(tmp_path / "r.json", change), dataset(tmp_path))["pano/mAP"] == pytest.approx(1)
    assert doubt in run.printed.err


def test_another_runs_report_is_kept(tmp_path, run):
    infos = dataset(tmp_path)
    first = run(submission(tmp_path / "a.json"), infos)
    assert run(submission(tmp_path / "b.json", too_far), infos) is None and "a.json" in run.printed.err
    assert read_report(tmp_path / "run/report_test.json").metrics == first


def test_runs_with_other_ranges_are_not_compared(tmp_path, run, capsys):
    files = submission(tmp_path / "r.json"), dataset(tmp_path)
    assert run(*files, name="a") and run(*files, "--min-range", "1", name="b")
    assert main(["report", str(tmp_path / "a"), str(tmp_path / "b"), "--out-dir", str(tmp_path / "out")]) == 1
    assert "car from 1 to 40 m, not from 0 to 40 m" in capsys.readouterr().err


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text += data


def test_the_page_shows_two_runs_and_keeps_names_as_text(tmp_path, run):
    names = dict(classes=["<i>car", "a&amp;b", "{{ 6 * 7 }}"], token="<u>{}")
    infos, farther = dataset(tmp_path, "own", **names), lambda boxes, at: boxes * ([1 + 0.4 * (at < 2)] * 2 + [1] * 5)
    assert run(submission(tmp_path / "a.json", **names), infos, name="<s>a")
    assert run(submission(tmp_path / "b.json", farther, **names), infos, name='b"')
    (tmp_path / "seq1/0.png").unlink()
    runs = [str(tmp_path / name) for name in ("<s>a", 'b"')]
    assert main(["report", *runs, "--metrics", "pano/NDS", "--out-dir", str(tmp_path / "out")]) == 0
    page = Page(tmp_path / "out/errors.html")
    assert not {"i", "u", "s", "script"} & {tag for tag, _ in page.tags}
    for text in (*names["classes"], "<u>0 (Urban)", '<s>a and b"', "<s>a found 4 of 4", "4 range", "cannot be read"):
        assert text in page.text
    assert "<u>2" not in page.text  # it has no error
    sources = [attrs["src"] for tag, attrs in page.tags if tag == "img"]
    assert len(sources) == 1 + 2 * (4 + 2) and all(one.startswith("data:image/") for one in sources)
