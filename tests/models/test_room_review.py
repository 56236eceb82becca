"""The room at work on its boxes, and the parts of training that know of it. The cases are worked out on paper."""

import math
from dataclasses import replace

import pytest
import torch
from rooms import SMALL_DEPTH, room, small_panogsdet

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import box_regions, region_iou
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.structures import Detections
from panoomni.models.indoors import settle
from panoomni.models.panogsdet import Room
from panoomni.models.panogsdet.range_maps import with_errors
from panoomni.models.panogsdet.review import MIRROR_ID, Review
from panoomni.models.panogsdet.survey import Survey, SurveyTargets
from panoomni.models.panogsdet.targets import range_loss

SQUARE = RoomLayout(torch.tensor([[3.0, -3], [3, 3], [-3, 3], [-3, -3]]), -1.5, 1.0)
CLASSES = ("chair", "sofa")
ROOM_DEPTH = SMALL_DEPTH | dict(type="DINOv2Room", encoder_layers=[1, 2])


def found(*rows, stds_m=None):
    """From rows of x, y, side, score and label: cubes that stand on the floor."""
    boxes = torch.tensor([[x, y, side / 2 - 1.5, side, side, side, 0] for x, y, side, *_ in rows])
    scores, labels = torch.tensor([row[3] for row in rows]), torch.tensor([row[4] for row in rows])
    return Detections(boxes, scores, labels, stds_m and torch.tensor(stds_m))


def mirror_on_the_left():
    nyu40 = torch.zeros(41, 32, 64)
    nyu40[MIRROR_ID, :, 8:24] = 1
    return nyu40


def test_a_box_that_pokes_through_a_wall_comes_inside_and_one_beyond_it_scores_less():
    result = Review(inside_weight=1)(found((2.7, 0, 1, 0.5, 0), (0, -6, 1, 0.5, 0)), CLASSES, SQUARE, None)
    torch.testing.assert_close(result.boxes[:, :2], torch.tensor([[2.5, 0], [0, -6]]), atol=0.01, rtol=0)
    assert result.scores.tolist() == pytest.approx([1 / (1 + math.exp(-1)), 0.5], abs=0.01)


def test_scores_follow_the_calibration():
    review = Review(slope=2, bias=math.log(2), class_offsets=dict(sofa=-math.log(9)))
    result = review(found((2, 0, 1, 0.75, 1), (-2, 0, 1, 0.75, 0)), CLASSES, None, None)
    assert result.labels.tolist() == [0, 1] and result.scores.tolist() == pytest.approx([18 / 19, 2 / 3])


def test_one_object_is_one_box_whatever_its_classes_and_ranges():
    boxes = found((2, 0, 1, 0.9, 0), (2, 0, 1, 0.8, 1), (2, 0, 1, 0.7, 0), (-2, 0, 1, 0.6, 0))
    boxes.boxes[2, :6] *= 1.8  # the same rectangle, and no overlap in 3D
    result = Review()(boxes, CLASSES, None, None)
    assert result.scores[result.scores >= 0.3].tolist() == pytest.approx([0.9, 0.6])


def test_what_a_mirror_shows_is_no_furniture():
    result = Review()(found((0, 2, 1, 0.99, 0), (0, -2, 1, 0.6, 0)), CLASSES, SQUARE, mirror_on_the_left())
    assert result[result.scores >= 0.3].boxes[:, 1].tolist() == [-2]


def test_other_things_leave_mirrors_and_never_lie_behind_the_surface_that_shows_them():
    level_m = 3 / ERPCamera().pixel_angles(32, 64)[1].cos()  # a round room
    scene = Room(Detections.none(), None, lambda: level_m, False, level_m, 1.5, None, mirror_on_the_left())
    rows = [(0, 5, 0.1, 1, 0), (12, 0, 0.1, 1, 0), (-2, 0, 0.1, 1, 0), (0, -2, 0.1, 1, 0)]
    things = found(*rows, stds_m=[1, 0.01, 0.002, 0.2])
    things.boxes[:, 2] = 0
    ranges_m = settle(things, scene, ["pedestrian"]).boxes[:, :2].norm(dim=1)
    # A box grows with its range, so its front meets the surface when it is scaled by 3 over the range of that front.
    assert ranges_m.tolist() == pytest.approx([12 * 3 / 11.95, 2, 2 * math.sqrt(3 / 1.95)], abs=0.02)
    small = replace(scene, layout=SQUARE.scaled(0.8))  # the first of the three is then beyond a wall
    assert [len(settle(things, small, [name])) for name in ("pedestrian", "tv", "mirror")] == [3, 2, 4]


def test_a_chair_that_fills_the_rectangle_of_its_desk_is_another_object():
    boxes = found((2, 0, 1, 0.9, 0), (2, 0, 1, 0.8, 1))
    boxes.boxes[1, 3] = 0.4
    assert region_iou(*box_regions(boxes.boxes).split(1)) > 0.6
    assert Review()(boxes, CLASSES, None, None).scores.tolist() == pytest.approx([0.9, 0.8])


def test_the_range_loss_sees_a_change_of_scale_and_ignores_holes():
    rays, gt_m, classes = torch.eye(3), torch.tensor([2.0, 4.0, 0.0]), torch.tensor([0, 5, 5])
    assert range_loss(rays * gt_m[:, None] + torch.tensor([[0], [0], [9.0]]), rays, gt_m, classes, 5) == 0
    assert range_loss(1.3 * rays * gt_m[:, None], rays, gt_m, classes, 5) == pytest.approx(0.1 * math.log(4))


def test_that_loss_teaches_the_blocks_to_move_centres_along_their_rays():
    torch.manual_seed(0)
    network, (panorama, targets) = small_panogsdet(blocks=dict(range_step=0.4, range_weight=1.0)), room(0)
    optimiser, losses = torch.optim.Adam(network.detector.blocks.parameters(), 1e-2), []
    for _ in range(25):
        loss = network.detection_loss([panorama], [1.1 * targets.range_m], [targets])["loss_range"]
        optimiser.zero_grad(), loss.backward(), optimiser.step(), losses.append(loss.item())
    assert losses[-1] < losses[0] / 3


def test_spoilt_range_is_smooth_unbiased_and_keeps_its_holes():
    torch.manual_seed(0)
    range_m = torch.ones(200, 32, 64).index_fill(1, torch.tensor(0), 0)
    spoilt = with_errors(range_m, 0.1)
    errors = spoilt[:, 1:].log()
    assert not spoilt[:, 0].any() and errors.mean().abs() < 0.003 and 0.03 < errors.std() < 0.06
    assert (errors - errors.roll(1, 2)).std() < errors.std() / 2


def test_a_wrong_camera_height_costs_that_loss_alone():
    depth, ids = small_panogsdet(ROOM_DEPTH).depth, torch.ones(1, 16, 32, dtype=torch.long)
    range_m, limits_m = 1 + torch.rand(1, 16, 32), torch.tensor([[-1.5, 1.0]])
    right = Survey(range_m, range_m, torch.zeros(1, 41, 16, 32), SQUARE.column_distances_m(32)[None], limits_m)
    losses = depth.survey_loss(right.scaled(torch.tensor([1.3])), SurveyTargets(range_m, ids, [SQUARE]))
    assert losses.pop("loss_height") == pytest.approx(0.5 * math.log(1.3))
    assert losses.pop("loss_classes") == pytest.approx(0.25 * math.log(41))
    assert max(losses.values()) < 1e-5


def test_the_room_takes_its_scale_from_a_depth_map_then_a_given_height_then_the_scene():
    network, (panorama, _) = small_panogsdet(ROOM_DEPTH), room(0)

    def described(height_m, range_m=None):
        seen = replace(panorama, camera=ERPCamera(height_m=height_m))
        return network.describe([seen], [range_m], anchor=True)[0]

    own, given = described(None), described(0.7)
    assert given.camera_height_m == pytest.approx(0.7) == -given.layout.floor_z_m
    torch.testing.assert_close(given.range_map(), own.range_map() * 0.7 / own.camera_height_m)
    assert described(0.7, 2 * own.range_map()).camera_height_m == pytest.approx(2 * own.camera_height_m, rel=0.02)
    network.range_scale = 1.2
    assert described(None).camera_height_m == pytest.approx(1.2 * own.camera_height_m)
    assert described(0.7).camera_height_m == pytest.approx(0.7)


def test_part_of_the_circle_gets_no_layout():
    network, (panorama, _) = small_panogsdet(ROOM_DEPTH), room(0)
    half = replace(panorama, image=panorama.image * (torch.arange(256) < 128))
    assert [one.layout is None for one in network.describe([panorama, half], [None, None])] == [False, True]
