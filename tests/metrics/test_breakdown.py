import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from random_boxes import CLASSES, random_frames

from panoomni.geometry.structures import Detections, Targets
from panoomni.metrics import indoor
from panoomni.metrics.breakdown import CAUSES, CORRECT, Breakdown, coarse_losses
from panoomni.metrics.frames import Frame, FrameInfo
from panoomni.metrics.matches import IGNORED, TRUE_POSITIVE, area_ap, frame_resamples, nuscenes_ap
from panoomni.metrics.nuscenes import Protocol, evaluate, match_frames
from panoomni.metrics.scored import ScoredBoxes


def box(x, y=0, yaw=0, size=(2, 0.5, 1), z=0):
    return [x, y, z, *size, yaw]


def scene(found, truth, labels=None, true_labels=None):
    """Predictions are given best first."""
    return Frame(
        np.array(found, float).reshape(-1, 7),
        np.linspace(0.9, 0.5, len(found)),
        np.array(labels or [0] * len(found), int),
        np.array(truth, float).reshape(-1, 7),
        np.array(true_labels or [0] * len(truth), int),
    )


def room(frame, classes=("bed",)):
    return Breakdown(ScoredBoxes(classes, [frame], iou_thrs=[0.5]))


def street(*frames, classes=("car",)):
    return Breakdown(ScoredBoxes(classes, frames, Protocol()))


def lost(gains):
    return {cause: gain for cause, gain in gains.items() if abs(gain) > 1e-9}


@pytest.mark.parametrize(
    ("wrong", "cause"),
    [
        (box(6.5), "range"),  # IoU 1/7
        (box(5 * math.cos(0.1), 5 * math.sin(0.1)), "bearing"),
        (box(5, yaw=1.2), "heading"),
        (box(5, size=(1, 0.25, 1)), "size"),
    ],
)
def test_one_misplaced_box_in_a_room_costs_all_its_ap(wrong, cause):
    total, _ = room(scene([wrong], [box(5)])).losses()["mAP_0.50"]
    assert total.mean_ap == 0 and lost(total.in_turn) == lost(total.alone) == lost(total.counts) == {cause: 1}


def test_a_room_with_a_duplicate_a_background_box_and_a_missed_object():
    # Hit, duplicate, background, hit, on three objects: AP = (1 + 2/4) / 3.
    frame = scene([box(5), box(5.1), box(0, 9), box(-5)], [box(5), box(-5), box(0, -5)])
    total, _ = room(frame).losses()["mAP_0.50"]
    assert total.mean_ap == pytest.approx(1 / 2)
    # Without either false positive it is (1 + 2/3) / 3, and without the third object (1 + 2/4) / 2.
    assert lost(total.alone) == pytest.approx({"duplicate": 1 / 18, "background": 1 / 18, "missed": 1 / 4})
    assert lost(total.in_turn) == pytest.approx({"duplicate": 1 / 18, "background": 1 / 9, "missed": 1 / 3})
    matches = match_frames([frame], ["bed"], Protocol())
    coarse, _ = coarse_losses(replace(matches, rule="iou"))["mAP_0.50"]
    assert coarse.in_turn == pytest.approx({"false positive": 1 / 6, "not found": 1 / 3})


def test_a_wrong_class_costs_both_classes():
    # The sofa is called a bed, ahead of the real bed: bed has AP 1/2, and sofa 0.
    frame = scene([box(-5), box(5)], [box(5), box(-5)], true_labels=[0, 1])
    total, classes = room(frame, ("bed", "sofa")).losses()["mAP_0.50"]
    assert lost(total.alone) == lost(total.in_turn) == {"wrong class": 0.75}
    assert [one.in_turn["wrong class"] for one in classes.values()] == [0.5, 1]


@pytest.mark.parametrize(
    ("wrong", "expected"),
    [
        (box(21.5), {"range": 0.5}),  # it misses at 0.5 and 1 m
        (box(20, 0.7), {"bearing": 0.25}),
        (box(30), {"range": 1}),  # on the line of sight, beyond every threshold
        (box(0, 20), {"background": 1}),
    ],
)
def test_a_street_loses_a_quarter_for_each_distance(wrong, expected):
    total, _ = street(scene([wrong], [box(20)])).losses()["pano/mAP"]
    if "background" in expected:  # removing the box finds nothing: the AP goes to the object that was missed
        assert lost(total.counts) == {"background": 1, "missed": 1} and lost(total.in_turn) == {"missed": 1}
    else:
        assert lost(total.in_turn) == pytest.approx(expected)


def test_bearing_is_measured_at_the_camera_and_across_the_seam():
    frame = scene([box(-20, -0.4)], [box(-20, 0.4)])
    assert CAUSES[street(frame).frames[0].causes[0, 0]] == "bearing"
    beside = replace(frame, info=FrameInfo(ego_origin_m=(20, 10, 0)))  # the camera sees both along its y
    assert CAUSES[street(beside).frames[0].causes[0, 0]] == "range"


@pytest.mark.parametrize(("name", "cost"), [("car", 1), ("barrier", 0), ("traffic_cone", 0)])
def test_a_heading_on_the_street_is_priced_apart(name, cost):
    total, _ = street(scene([box(20, yaw=3)], [box(20)]), classes=[name]).losses()["pano/mAP"]
    assert (total.mean_ap, total.heading) == pytest.approx((1, cost)) and not lost(total.in_turn)


def test_range_errors_and_frame_errors_leave_out_weak_predictions():
    frames = [scene([box(11), box(0, 28), box(0, -10.5), box(-9)], [box(10, z=-10), box(0, 20), box(0, -10), box(-30)])]
    breakdown = street(*frames, scene([], []))
    assert breakdown.score_thr == frames[0].scores[2]
    assert breakdown.range_errors() == pytest.approx(np.array([[10, -45, 1], [20, 0, 8], [10, 0, 0.5]]))
    assert breakdown.frame_errors().tolist() == [3, 0]  # one false positive, and two objects not found


def test_the_range_limit_hides_no_range_error():
    breakdown = street(scene([box(55), box(0, 49), box(-10)], [box(48), box(0, 53), box(-10)]))
    assert breakdown.range_errors().tolist() == [[48, 0, 7], [10, 0, 0]]


def with_excuses(seed):
    return [
        replace(one, ignored_boxes=one.boxes[:1], excused=np.arange(len(one.boxes)) % 7 == 3)
        for one in random_frames(seed)
    ]


@pytest.mark.parametrize("seed", range(4))
def test_the_losses_add_up_to_what_the_street_metric_lacks(seed):
    frames, protocol = with_excuses(seed), Protocol(14, min_range_m=2)
    total, _ = Breakdown(ScoredBoxes(CLASSES, frames, protocol)).losses()["pano/mAP"]
    coarse, _ = coarse_losses(match_frames(frames, CLASSES, protocol))["pano/mAP"]
    for losses in (total, coarse):
        assert losses.mean_ap == pytest.approx(evaluate(frames, CLASSES, protocol)["mAP"])
        assert losses.mean_ap + sum(losses.in_turn.values()) == pytest.approx(1)
        assert losses.in_turn["class with no ground truth"] == 0.25


@pytest.mark.parametrize("seed", range(2))
def test_the_losses_add_up_to_what_the_indoor_metric_lacks(seed):
    frames, matched = [replace(one, excused=None) for one in with_excuses(seed)], []
    for one in frames:
        boxes, truth, ignored = (torch.tensor(part).float() for part in (one.boxes, one.true_boxes, one.ignored_boxes))
        found = Detections(boxes, torch.tensor(one.scores), torch.tensor(one.labels))
        targets = Targets(truth, torch.tensor(one.true_labels), torch.zeros(0, 4))
        matched.append(indoor.match_frame(found, targets, ignored, [0.1, 0.25]))
    scores = indoor.evaluate(matched, CLASSES, [0.1, 0.25])
    breakdown = Breakdown(ScoredBoxes(CLASSES, frames, iou_thrs=[0.1, 0.25]))
    assert any((one.causes == CORRECT).any() for one in breakdown.frames)
    for key, (total, _) in breakdown.losses().items():
        assert (total.mean_ap, sum(total.in_turn.values())) == pytest.approx((scores[key], 1 - scores[key]))


@pytest.mark.parametrize("frame", [scene([], []), scene([box(5)], []), scene([], [box(5)])])
def test_nothing_to_match_still_has_a_breakdown(frame):
    for breakdown in (street(frame), room(frame)):
        assert next(iter(breakdown.losses().values()))[0].mean_ap == 0
        assert breakdown.range_errors().shape == (0, 3)


@pytest.mark.parametrize(("rule", "ap"), [("distance", nuscenes_ap), ("iou", area_ap)])
def test_a_resampled_map_is_that_of_the_repeated_predictions(rule, ap):
    matches = replace(match_frames(with_excuses(0), CLASSES, Protocol(), labelled_only=True), rule=rule)
    for repeats in frame_resamples(12, 5):
        counts, aps = repeats @ matches.counts, []
        for label in np.flatnonzero(counts):
            drawn = [one for one, times in zip(matches.frames, repeats, strict=True) for _ in range(times)]
            rows = np.concatenate([np.column_stack([one.scores, one.outcomes])[one.labels == label] for one in drawn])
            outcomes = rows[np.argsort(-rows[:, 0]), 1:].T
            aps.append([ap(one[one != IGNORED] == TRUE_POSITIVE, counts[label]) for one in outcomes])
        assert np.mean(list(matches.mean_aps(repeats).values())) == pytest.approx(np.mean(aps))
