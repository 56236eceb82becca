import json
import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
from nuscenes.eval.common.config import config_factory
from nuscenes.eval.common.data_classes import EvalBoxes
from nuscenes.eval.common.loaders import load_prediction
from nuscenes.eval.common.utils import center_distance, quaternion_yaw
from nuscenes.eval.detection.algo import accumulate, calc_ap, calc_tp
from nuscenes.eval.detection.data_classes import DetectionBox
from nuscenes.eval.detection.evaluate import DetectionEval
from pyquaternion import Quaternion
from random_boxes import CLASSES, random_frames

from panoomni.errors import PanoOmniError
from panoomni.io.submission import Submitted, write_submission
from panoomni.metrics.frames import FrameInfo
from panoomni.metrics.nuscenes import Frame, Protocol, evaluate, format_table, proposal_recall, score_frames


def devkit_boxes(per_frame, classes=CLASSES):
    result = EvalBoxes()
    for token, (boxes, labels, scores) in enumerate(per_frame):
        rows = [
            DetectionBox(
                str(token),
                tuple(box[:3]),
                tuple(box[[4, 3, 5]]),
                tuple(Quaternion(axis=(0, 0, 1), angle=box[6])),
                detection_name=classes[label],
                detection_score=float(score),
            )
            for box, label, score in zip(boxes, labels, scores, strict=True)
        ]
        result.add_boxes(str(token), rows)
    return result


@pytest.mark.parametrize("seed", range(20))
def test_scores_equal_the_devkits(seed):
    frames = random_frames(seed)
    truth = devkit_boxes((one.true_boxes, one.true_labels, -np.ones(len(one.true_labels))) for one in frames)
    found = devkit_boxes((one.boxes, one.labels, one.scores) for one in frames)
    expected = {}
    for name in CLASSES:
        curves = {d: accumulate(truth, found, name, center_distance, d) for d in (0.5, 1.0, 2.0, 4.0)}
        expected |= {f"{name}_AP_dist_{d}": calc_ap(curve, 0.1, 0.1) for d, curve in curves.items()}
        expected |= {f"{name}_{e}": calc_tp(curves[2.0], 0.1, e) for e in ("trans_err", "scale_err", "orient_err")}
    for mean, part in {"mAP": "_AP_", "mATE": "trans", "mASE": "scale", "mAOE": "orient"}.items():
        expected[mean] = np.mean([value for key, value in expected.items() if part in key])
    expected["NDS3"] = (5 * expected["mAP"] + sum(max(0, 1 - expected[key]) for key in ("mATE", "mASE", "mAOE"))) / 8
    scores = evaluate(frames, CLASSES, Protocol())
    assert 0.01 < scores["mAP"] < 0.7
    assert {key: scores[key] for key in expected} == pytest.approx(expected, abs=1e-6)


@pytest.mark.parametrize("seed", range(3))
def test_the_means_over_all_ten_classes_equal_the_devkits(seed):
    cfg, frames = config_factory("detection_cvpr_2019"), random_frames(seed)
    classes = list(dict.fromkeys(["car", "traffic_cone", "barrier", *cfg.class_names]))
    truth = devkit_boxes(((one.true_boxes, one.true_labels, -np.ones(len(one.true_labels))) for one in frames), classes)
    found = devkit_boxes(((one.boxes, one.labels, one.scores) for one in frames), classes)
    devkit, _ = DetectionEval.evaluate(SimpleNamespace(cfg=cfg, gt_boxes=truth, pred_boxes=found, verbose=False))
    scores = evaluate(frames, classes, Protocol())
    expected = [devkit.mean_ap, *(devkit.tp_errors[key] for key in ("trans_err", "scale_err", "orient_err"))]
    assert [scores[key] for key in ("mAP", "mATE", "mASE", "mAOE")] == pytest.approx(expected, abs=1e-6)
    assert "traffic_cone_orient_err" not in scores and "traffic_cone" in format_table(scores, classes)


def test_cones_alone_have_no_heading_error():
    scores = evaluate([frame([10], [10])], ["traffic_cone"], Protocol())
    assert "mAOE" not in scores and scores["NDS3"] == pytest.approx(7 / 8)


def cars(*ranges_m):
    return np.array([[x, 0, 0, 4, 2, 1.5, 0] for x in ranges_m], float).reshape(-1, 7)


def frame(found, truth):
    return Frame(
        cars(*found),
        np.linspace(0.9, 0.5, len(found)),
        np.zeros(len(found), int),
        cars(*truth),
        np.zeros(len(truth), int),
    )


def test_a_case_worked_out_on_paper():
    one = frame([10.75], [10])
    one.boxes[0, [3, 6]] = 2, 0.25
    scores = evaluate([one], ["car"], Protocol())
    expected = dict(mAP=0.75, mATE=0.75, mASE=0.5, mAOE=0.25, NDS3=(3.75 + 1.5) / 8, ODS=(2.25 + 1.5) / 6)
    assert {key: scores[key] for key in expected} == pytest.approx(expected)


def test_bands_and_the_range_limit_are_scored_apart():
    scores = evaluate([frame([5, 60], [5, 30, 70])], ["car"], Protocol(50, [(0, 20), (20, 50), (50, 80)]))
    assert (scores["car_count"], scores["0-20m/mAP"], scores["20-50m/mAP"]) == pytest.approx((2, 1, 0))
    assert "50-80m/mAP" not in scores
    assert format_table(scores, ["car"]).splitlines()[3].split() == [
        "0-20m",
        "1.000",
        "0.000",
        "0.000",
        "0.000",
        "0.800",
        "1.000",
    ]


def test_a_box_on_something_unlabelled_is_no_false_alarm():
    plain = frame([30, 10], [10])
    assert evaluate([plain], ["car"], Protocol())["mAP"] < 0.5
    for excuse in (dict(ignored_boxes=cars(30)), dict(excused=np.array([True, True]))):
        assert evaluate([replace(plain, **excuse)], ["car"], Protocol())["mAP"] == pytest.approx(1)


@pytest.mark.parametrize("frames", [[], [frame([], [5])], [frame([5], [])]])
def test_nothing_to_match_gives_zero_and_no_nan(frames):
    scores = evaluate(frames, ["car"], Protocol())
    assert (scores["mAP"], scores["NDS3"]) == (0, 0)
    assert all(map(math.isfinite, scores.values()))


def test_the_devkit_loads_a_submission(tmp_path):
    frames = [*random_frames(0), frame([], [])]
    tokens = [f"t{index}" for index in range(len(frames))]
    rows = [Submitted(token, one.boxes, one.scores, one.labels) for token, one in zip(tokens, frames, strict=True)]
    write_submission(tmp_path / "r.json", rows, CLASSES)
    loaded, _ = load_prediction(str(tmp_path / "r.json"), 500, DetectionBox)
    assert list(json.loads((tmp_path / "r.json").read_text())["results"]) == tokens
    for token, one in zip(tokens, frames, strict=True):
        for box, read in zip(one.boxes, loaded[token], strict=True):
            assert [*read.translation, *read.size] == pytest.approx(box[[0, 1, 2, 4, 3, 5]])
            assert math.cos(quaternion_yaw(Quaternion(read.rotation)) - box[6]) == pytest.approx(1)


def test_proposal_recall_counts_labels_within_range():
    frames, proposed = [frame([], [5, 20, 70]), frame([], [9])], [np.array([True, False, False]), np.array([True])]
    recall = proposal_recall(frames, proposed, ["car", "bus"], Protocol(50))
    assert recall == pytest.approx({"car_proposal_recall": 2 / 3, "bus_proposal_recall": 0})


@pytest.mark.parametrize("seed", range(3))
def test_nds_is_the_devkits_when_velocities_and_attributes_are_all_wrong(seed):
    cfg, frames = config_factory("detection_cvpr_2019"), random_frames(seed)
    classes = list(dict.fromkeys(["car", "traffic_cone", "barrier", *cfg.class_names]))
    truth = devkit_boxes(((one.true_boxes, one.true_labels, -np.ones(len(one.true_labels))) for one in frames), classes)
    for one in truth.all:
        one.velocity, one.attribute_name = (5, 0), "vehicle.moving"
    found = devkit_boxes(((one.boxes, one.labels, one.scores) for one in frames), classes)
    devkit, _ = DetectionEval.evaluate(SimpleNamespace(cfg=cfg, gt_boxes=truth, pred_boxes=found, verbose=False))
    assert evaluate(frames, classes, Protocol(map_weight=3))["NDS"] == pytest.approx(devkit.nd_score, abs=1e-6)
    assert devkit.nd_score > devkit.mean_ap / 2 + 0.01


@pytest.mark.parametrize("least", [2, dict(car=2)])
def test_the_least_range_drops_labels_and_predictions_on_the_vehicle(least):
    frames, protocol = [frame([-1, 10], [1.9, 10])], Protocol(50, [(0, 20)], min_range_m=least)
    scores = evaluate(frames, ["car"], protocol)
    assert (scores["car_count"], scores["mAP"], scores["0-20m/mAP"]) == pytest.approx((1, 1, 1))
    assert proposal_recall(frames, [np.array([False, True])], ["car"], protocol) == {"car_proposal_recall": 1}
    with pytest.raises(PanoOmniError, match="least range of car"):
        evaluate(frames, ["car"], replace(protocol, max_range_m=2))


def test_a_scene_group_scores_as_its_frames_do_alone():
    groups = ["Urban", "Rural", None] * 4
    frames = [
        replace(one, info=FrameInfo(scene_group=name)) for one, name in zip(random_frames(1), groups, strict=True)
    ]
    scores, matches = score_frames(frames, CLASSES, Protocol())
    assert list(matches) == ["mAP", "scene/Rural/mAP", "scene/Urban/mAP"]
    alone = evaluate(frames[1::3], CLASSES[:3], Protocol())
    for key in ("mAP", "NDS", "mATE"):
        assert scores[f"scene/Rural/{key}"] == pytest.approx(alone[key]) != scores[key]
    for key, one in matches.items():  # the scores have ties
        assert one.mean_ap(np.ones(12, int)) == pytest.approx(scores[key])
