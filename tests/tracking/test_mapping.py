"""Tracking with hindsight, on made-up predictions whose truth is known."""

import json
import math
import tracemalloc
from dataclasses import asdict

import numpy as np
import pytest
import torch
from worlds import CLASSES, Body, drive, gaps_m, mapped, sight, street

from panoomni.errors import PanoOmniError
from panoomni.geometry.pose import Pose
from panoomni.io.maps import read_map
from panoomni.tracking import mapper
from panoomni.tracking.pose_check import PoseCheck


def film(bodies, times_s, poses, seed=0, **flaws):
    rng = np.random.default_rng(seed)
    return [sight(bodies, pose, time_s or 0, rng, **flaws)[0] for time_s, pose in zip(times_s, poses, strict=True)]


@pytest.mark.parametrize("seed", range(3))
def test_bearings_give_still_objects_their_true_range_and_size(seed):
    bodies, (times_s, poses) = street(np.random.default_rng(seed), 45, seems=0.85), drive()
    frames, found = mapped(film(bodies, times_s, poses, seed, missed=0.15), times_s, poses)
    gaps = gaps_m(found, bodies)
    assert sorted(gaps.argmin(1)) == list(range(len(bodies))) and gaps.min(1).max() < 0.4
    assert all(one.velocity_m_s is None and abs(one.box[6]) < 0.15 for one in found.objects)
    assert np.mean([one.box[3] for one in found.objects]) == pytest.approx(4.2, rel=0.03)
    assert (gaps.min(1) < 2 * np.array([one.position_std_m for one in found.objects])).all()
    # The first frame has had no baseline yet, and gains from the later ones.
    first = [
        min(abs(complex(one["x_m"], one["y_m"]) * np.exp(1j * poses[0][3]) - b.place) for b in bodies)
        for one in frames[0]
    ]
    assert len(first) >= 6 and max(first) < 0.4


def test_still_objects_correct_the_scale_of_a_car_that_keeps_pace():
    bodies, (times_s, poses) = [Body(20, 8, seems=0.85), *street(np.random.default_rng(0), seems=0.85)], drive(sway_m=0)
    frames, found = mapped(film(bodies, times_s, poses), times_s, poses)
    (ahead,) = (one for one in found.objects if one.velocity_m_s)
    assert ahead.velocity_m_s == pytest.approx((8, 0), abs=0.6)
    assert ahead.box_at(15)[0] == pytest.approx(20 + 8 * 3, abs=0.8)  # it seemed 3 m nearer
    assert frames[15].velocities_m_s[frames[15].track_ids.index(ahead.id)] == pytest.approx((8, 0), abs=0.6)


def test_noisy_poses_in_a_surveyors_coordinates_are_mended(tmp_path):
    rng, (times_s, poses), origin = np.random.default_rng(0), drive(), np.array([5e5, 6e6, 0, 0])
    bodies = street(rng, 45)
    noisy = np.array(poses) + rng.normal(0, [0.4, 0.4, 0, 0.03], (30, 4))
    _, found = mapped(film(bodies, times_s, poses), times_s, [Pose(*one) for one in noisy + origin])
    errors = [np.std(np.array(path) - poses, 0) for path in (noisy, [stop.pose for stop in found.path] - origin)]
    assert (errors[1] <= errors[0] / 2).all() and len(found.objects) == len(bodies)
    found.save(tmp_path / "map.json")
    assert read_map(tmp_path / "map.json") == found


def test_a_camera_that_is_mounted_askew_is_found_out():
    bodies, (times_s, poses) = street(np.random.default_rng(0), 45), drive()
    askew = [pose._replace(heading_rad=pose.heading_rad + 0.12) for pose in poses]
    _, found = mapped(film(bodies, times_s, poses), times_s, askew, PoseCheck("walk.csv"))
    assert len(found.objects) == len(bodies) and gaps_m(found, bodies).min(0).max() < 0.4


def test_without_poses_the_path_comes_from_the_objects_and_ranges_improve():
    bodies, (times_s, poses) = street(np.random.default_rng(0)), drive()
    raw = film(bodies, times_s, poses)
    frames, found = mapped(raw, times_s, None)

    def error_m(results):
        gaps = []
        for objects, pose in zip(results, poses, strict=True):
            places = [complex(one["x_m"], one["y_m"]) * np.exp(1j * pose[3]) + complex(*pose[:2]) for one in objects]
            gaps += [min(abs(place - body.place) for body in bodies) for place in places]
        return np.mean(gaps)

    assert error_m(frames) < error_m(raw) / 2 and len(found.objects) == len(bodies) and found.path_estimated
    assert math.hypot(*found.path[-1].pose[:2]) == pytest.approx(math.hypot(*poses[-1][:2]), rel=0.04)


def test_without_poses_or_still_objects_there_is_no_path():
    times_s, poses = drive(count=10)
    for bodies in ([], [Body(15, 8)]):
        frames, _ = mapped(film(bodies, times_s, poses), times_s, None)
        assert [(len(one), one.pose) for one in frames] == [(len(bodies), None)] * 10


@pytest.mark.parametrize("is_tour", [False, True])
def test_an_object_that_is_visited_twice_is_in_the_map_once(is_tour, monkeypatch):
    monkeypatch.setattr(mapper, "_STRETCH", 20)
    monkeypatch.setattr(mapper, "_MARGIN", 6)
    bodies = [Body(x + side * 1.5j, name="chair", seems=1.1) for x in np.arange(0, 24, 1.5) for side in (1, -1)]
    poses = [Pose(12 - 12 * math.cos(angle), 0, 0, angle) for angle in np.linspace(0, math.tau, 70)]
    times_s = [None] * 70 if is_tour else [0.5 * index for index in range(70)]
    frames, found = mapped(film(bodies, times_s, poses, reach_m=4), times_s, poses)
    assert sorted(gaps_m(found, bodies).argmin(1)) == list(range(len(bodies)))
    assert set(frames[0].track_ids) == set(frames[-1].track_ids) and len(found.objects[0].seen) == 2


@pytest.mark.parametrize("has_poses", [False, True])
def test_stretches_join_without_a_break(has_poses, monkeypatch):
    monkeypatch.setattr(mapper, "_STRETCH", 12)
    monkeypatch.setattr(mapper, "_MARGIN", 6)
    bodies, (times_s, poses) = [Body(-15, 8), *street(np.random.default_rng(0), 70)], drive(count=40)
    _, found = mapped(film(bodies, times_s, poses), times_s, poses if has_poses else None)
    assert len(found.objects) == len(bodies) and [one.seen for one in found.objects if one.trail] == [((0, 39),)]
    steps_m = np.linalg.norm(np.diff([stop.pose[:2] for stop in found.path], axis=0), axis=1)
    assert steps_m == pytest.approx(np.full(39, 1.62), abs=0.2)


def test_frames_that_are_not_searched_get_the_boxes_of_their_neighbours():
    bodies, (times_s, poses) = [Body(30 + 3j, -6, yaw=math.pi), *street(np.random.default_rng(0), 27)], drive(46, 15)
    poses = [pose._replace(heading_rad=0.1 * (-1) ** index) for index, pose in enumerate(poses)]  # a shaking hand
    frames = film(bodies, times_s, poses, reach_m=50)
    with mapper.Mapper(0.4) as one:
        for index, (objects, time_s, pose) in enumerate(zip(frames, times_s, poses, strict=True)):
            one.skip(time_s, pose) if index % 3 else one.add(objects, time_s, pose)
        one.finish()
        revised = [one.revise(objects, 0, index, times_s[index]) for index, objects in enumerate(frames)]
        assert [entry.seen for entry in one.map([""]).objects] == [((0, 45),)] * len(bodies)
    for index, objects in enumerate(revised):
        places = objects.found.boxes[:, :2].numpy() @ [1, 1j] * np.exp(1j * poses[index][3]) + complex(
            *poses[index][:2]
        )
        assert abs(places[:, None] - [body.at(times_s[index]) for body in bodies]).min(0).max() < 0.7
        assert objects.is_searched == (index % 3 == 0)


def test_what_shows_in_one_frame_alone_is_left_out():
    times_s, poses = drive(count=15)
    frames = film([Body(12 + 6j)], times_s, poses)
    frames[7] = film([Body(12 + 6j), Body(10 - 5j)], times_s, poses)[7]
    assert [len(one) for one in mapped(frames, times_s, poses)[0]] == [1] * 15


@pytest.mark.parametrize("seed", range(12))
def test_any_predictions_give_finite_boxes_with_one_id_each(seed):
    rng = np.random.default_rng(seed)
    count, frames = (1, 2, 3, 9)[seed % 4], []
    for _ in range(count):
        places = rng.choice([0, 0.01, 3, 80], 4) * np.exp(1j * rng.choice([0, 1, math.pi], 4))
        bodies = [Body(place, name=rng.choice(CLASSES)) for place in places[: rng.integers(5)]]
        objects = sight(bodies, Pose(), 0, rng, reach_m=99)[0]
        objects.found.scores[:] = torch.tensor(np.sort(rng.choice([0, 0.5, 1], len(bodies)))[::-1].copy())
        frames.append(objects)
    poses = [Pose(*rng.normal(0, 2, 4)) for _ in range(count)]
    times_s = np.cumsum(rng.choice([0, 0.03, 30], count)).tolist() if seed < 8 else [None] * count
    revised, found = mapped(frames, times_s, None if seed < 4 else poses)
    json.dumps([asdict(found), *(one.to_json() for one in revised)], allow_nan=False)
    assert all(len(set(one.track_ids)) == len(one) for one in revised)
    assert {one.id for one in found.objects} == {number for one in revised for number in one.track_ids}


def test_memory_does_not_grow_with_the_sightings(monkeypatch):
    monkeypatch.setattr(mapper, "_STRETCH", 40)
    monkeypatch.setattr(mapper, "_MARGIN", 5)
    rng, bodies, held = np.random.default_rng(0), street(np.random.default_rng(0), 27), []
    with mapper.Mapper(0.4) as one:
        tracemalloc.start()
        for index in range(200):
            one.add(sight(bodies, pose := Pose(10 + 5 * math.sin(index / 20)), 0, rng)[0], index / 5, pose)
            held += [tracemalloc.get_traced_memory()[0]] * (index % 40 == 39)
        tracemalloc.stop()
    assert (held[-1] - held[2]) / 80 < 700  # a frame's pose and time; its six sightings alone take 820 bytes


MISTAKES = {
    "in feet. Give --pose-scale 0.3048": lambda x, y, h: (x / 0.3048, y / 0.3048, h),
    "in centimetres": lambda x, y, h: (100 * x, 100 * y, h),
    "not in metres.*--pose-scale (7|8)": lambda x, y, h: (x / 7.5, y / 7.5, h),
    "left-handed. To mend them, negate y_m": lambda x, y, h: (x, -y, h),
    "left-handed, and their headings seem to run clockwise": lambda x, y, h: (x, -y, -h),
    "images: their headings seem to run clockwise": lambda x, y, h: (x, y, -h),
    "in radians": lambda x, y, h: (x, y, math.radians(h)),
    "compass": lambda x, y, h: (x, y, math.pi / 2 - h),
    "add about 180 degrees": lambda x, y, h: (x, y, h + math.pi),
    "add about -45 degrees": lambda x, y, h: (x, y, h + math.pi / 4),
}


@pytest.fixture(scope="module")
def bend():
    rng, times_s = np.random.default_rng(0), np.arange(24) / 4
    angles = 0.3 + times_s**2 / 20
    poses = [Pose(25 * math.sin(angle), 25 - 25 * math.cos(angle), 0, angle) for angle in angles]
    bodies = [Body(complex(*rng.uniform([-10, -15], [45, 50]))) for _ in range(40)]
    return film([*bodies, Body(5, 4), Body(20j, -3j)], times_s, poses), times_s.tolist(), poses


@pytest.mark.parametrize("cause", MISTAKES)
def test_wrong_poses_are_refused_with_their_cause(bend, cause):
    frames, times_s, poses = bend
    wrong = [Pose(x, y, 0, heading) for x, y, heading in (MISTAKES[cause](x, y, h) for x, y, _, h in poses)]
    with pytest.raises(PanoOmniError, match=f"walk.csv.*{cause}"):
        mapped(frames, times_s, wrong, PoseCheck("walk.csv"))


def test_late_poses_are_refused_and_right_ones_are_not(bend):
    frames, times_s, poses = bend
    with pytest.raises(PanoOmniError, match="about 2 s ahead of"):
        mapped(frames[:-8], times_s[:-8], poses[8:], PoseCheck("walk.csv"))
    noisy = np.array(poses) + np.random.default_rng(0).normal(0, [0.3, 0.3, 0, 0.03], (24, 4))
    assert mapped(frames, times_s, [Pose(*one) for one in noisy], PoseCheck("walk.csv"))[1].objects
