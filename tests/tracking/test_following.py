"""Tracking with no look ahead and no poses, as on a live source."""

import cmath
import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from worlds import BLANK, Body, drive, sight, street

from panoomni.geometry.pose import Pose
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.tracking.follower import Follower
from panoomni.tracking.image_motion import ImageMotion

IMAGE = torch.from_numpy(np.array(Image.open(SAMPLE_PANORAMA))).permute(2, 0, 1)


def ids_of(follower, bodies, pose, time_s, image, rng):
    objects, shown = sight(bodies, pose, time_s, rng)
    return dict(zip(shown, follower.take(objects, time_s, image)[1]["track"].tolist(), strict=True))


@pytest.mark.parametrize("rate", [2, 10, 30])
def test_two_cars_pass_each_other_across_the_seam(rate):
    follower, rng = Follower(), np.random.default_rng(0)
    bodies = [Body(-8 + 12j, -8j, yaw=-math.pi / 2), Body(-12 - 12j, 8j, yaw=math.pi / 2), Body(6 + 3j)]
    for time_s in np.arange(0, 3, 1 / rate):
        assert ids_of(follower, bodies, Pose(), time_s, IMAGE, rng) == {0: 1, 1: 2, 2: 3}


def test_ids_hold_while_the_camera_spins_within_a_ring_of_like_objects():
    follower, rng = Follower(), np.random.default_rng(0)
    ring = [Body(cmath.rect(12, math.tau * index / 6)) for index in range(6)]
    for frame, columns in enumerate((0, 170, 400, 390, 900)):
        pose, image = Pose(heading_rad=math.tau * columns / 1024), IMAGE.roll(columns, -1)
        assert list(ids_of(follower, ring, pose, frame / 30, image, rng).values()) == [1, 2, 3, 4, 5, 6]


def test_a_gap_is_bridged_and_an_id_is_never_given_again():
    follower, rng, car, reports = Follower(), np.random.default_rng(0), [Body(10)], []
    for frame, bodies in enumerate([*[car] * 5, [], car, *[[]] * 120, car]):
        objects = sight(bodies, Pose(), 0, rng)[0]
        follower.take(objects, frame / 10, IMAGE)
        reports.append(follower.report(objects, 0.1))
    assert [(one.track_ids, one.bridged) for one in reports[4:7]] == [
        ((1,), (False,)),
        ((1,), (True,)),
        ((1,), (False,)),
    ]
    assert reports[20].track_ids == () and reports[-1].track_ids == (2,)


def test_range_heading_and_class_are_steadier_than_the_predictions():
    follower, rng, raw, smooth = Follower(), np.random.default_rng(0), [], []
    for frame in range(40):
        objects = sight([Body(20, yaw=1)], Pose(), 0, rng)[0]
        if frame % 5 == 4:
            objects = replace(objects, classes=("van", *objects.classes[1:]))
        follower.take(objects, frame / 5, IMAGE)
        raw += objects
        smooth += follower.report(objects, 0.4)
    errors_m = [np.std([one["x_m"] for one in found[10:]]) for found in (raw, smooth)]
    assert errors_m[1] < errors_m[0] / 2 and {one["class"] for one in smooth} == {"car"}
    assert [one["yaw_deg"] for one in smooth[10:]] == pytest.approx([math.degrees(1)] * 30, abs=8)


def test_parked_cars_keep_their_ids_while_the_camera_drives_past():
    follower, rng, ids = Follower(), np.random.default_rng(1), {}
    bodies = street(rng)
    for time_s, pose in zip(*drive(speed_m_s=12, count=20), strict=True):
        for body, number in ids_of(follower, bodies, pose, time_s, BLANK, rng).items():
            ids.setdefault(body, set()).add(number)
    assert sorted(map(len, ids.values())) == [1] * len(bodies)


def test_images_show_a_turn_and_a_rest():
    motion, busy = ImageMotion(), IMAGE.clone()
    busy[:, :, :300] = IMAGE[:, :, 500:800]  # a bus goes by
    states = [motion.update(image, time_s / 2) for time_s, image in enumerate([IMAGE, busy, IMAGE.roll(128, -1)])]
    assert [is_still for _, is_still in states] == [False, True, False]
    assert states[2][0] == pytest.approx(math.pi / 4, abs=0.01)
