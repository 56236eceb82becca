import math

import pytest
import torch
from helpers import assert_same_boxes

from panoomni.geometry.fusion import fuse_detections
from panoomni.geometry.structures import Detections


def view(*rows):
    """Rows of a box, a score and a label."""
    rows = torch.tensor(rows).reshape(-1, 9).float()
    return Detections(rows[:, :7], rows[:, 7], rows[:, 8].long())


def test_an_object_on_the_seam_stays_one_and_behind_the_camera():
    views = [view([-10, side * 0.2, 0, 4, 2, 1.5, side * (math.pi - 0.1), 0.8, 0]) for side in (1, -1)]
    found, _ = fuse_detections(views, True)
    assert_same_boxes(found.boxes, torch.tensor([[-10, 0, 0, 4, 2, 1.5, math.pi]]))
    assert found.scores.tolist() == pytest.approx([0.8])


def test_opposite_headings_vote_and_do_not_cancel():
    views = [view([5, 0, 0, 4, 2, 1, yaw, score, 0]) for yaw, score in ((0.3 - math.pi, 0.6), (0.3, 0.5), (0.3, 0.5))]
    assert fuse_detections(views, True)[0].boxes[0, 6] == pytest.approx(0.3, abs=1e-5)


def test_a_box_with_no_front_is_the_same_after_a_quarter_turn():
    views = [view([3, 1, 0, 2, 1, 1, 0.2, 0.6, 0]), view([3, 1, 0, 1, 2, 1, 0.2 + math.pi / 2, 0.5, 0])]
    assert_same_boxes(fuse_detections(views, False)[0].boxes, views[0].boxes)


def test_far_estimates_merge_along_the_ray_but_neighbours_and_classes_stay_apart():
    person = [0, 0.6, 0.6, 1.7, 0]
    first = view([0, 30, *person, 0.9, 1], [1.5, 30, *person, 0.4, 1])
    second = view([0, 32, *person, 0.3, 1], [0, 30, *person, 0.8, 2])
    found, rows = fuse_detections([first, second, view()], True)
    assert rows.tolist() == [0, 3, 1] and found.boxes[0, 1] == pytest.approx(30.5)
    assert found.scores.tolist() == pytest.approx([1.2 / 3, 0.8 / 3, 0.4 / 3])
    assert len(fuse_detections([view(), view()], True)[0]) == 0
