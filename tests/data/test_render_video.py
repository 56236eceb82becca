import csv
import math
import shlex
from dataclasses import replace
from itertools import combinations

import av
import numpy as np
import pytest
import shapely
from helpers import run_convert
from scipy.spatial import ConvexHull

from panoomni.data.converters.render_job import KINDS
from panoomni.data.converters.rendered_video import pose_errors
from panoomni.data.infos import RENDERED_MARK
from panoomni.data.render.frames import turned_rays
from panoomni.data.render.hits import Geometry
from panoomni.data.render.library import Library
from panoomni.data.render.rigs import Rig
from panoomni.data.render.rooms.space import Spot
from panoomni.data.render.scene import Scene
from panoomni.data.render.tracer import gather_light
from panoomni.data.render.video.drive import drive_street
from panoomni.data.render.video.film import STEP_S
from panoomni.data.render.video.shoot import Shoot
from panoomni.data.render.video.stage import Stage
from panoomni.data.render.video.traffic import CARRIER_M
from panoomni.data.render.video.walk import walk_flat
from panoomni.io.box_table import read_box_table

SMALL = Rig((-30.0, 20.0), (48, 320), (1.7, 1.7))
SHAPES = ["--scene", "shapes", "--frames", 6, "--fps", 0.5]
BOX = ["x_m", "y_m", "z_m", "length_m", "width_m", "height_m", "yaw_deg"]


def directed(direct, seed, duration_s):
    scene = Scene(Library(), np.random.default_rng(seed))
    return scene, direct(scene, 1.6, duration_s)


def footprint(x_m, y_m, length_m, width_m, yaw_rad):
    return shapely.Polygon(Spot(np.array([x_m, y_m]), yaw_rad, np.array([length_m, width_m, 0])).corners_m())


def rows_of(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


def numbers(rows, columns):
    return np.array([[float(row[column]) for column in columns] for row in rows])


def frames_of(folder):
    with av.open(str(folder / "video.mp4")) as file:
        return np.array([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)], int)


@pytest.fixture(scope="module")
def drives():
    return [directed(drive_street, seed, 12) for seed in range(5)]


@pytest.fixture(scope="module")
def walk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("walk")
    assert run_convert("rendered-walk", folder, *SHAPES) == 0
    return folder


def test_nothing_drives_through_anything(drives):
    for scene, film in drives:
        still = [item.box() for item in scene.items if item.kind in KINDS["streets"].classes]
        parked = shapely.STRtree([footprint(*box[[0, 1, 3, 4, 6]]) for box in still])
        for step in range(0, 120, 3):
            boxes = [mover.item(step * STEP_S).box() for mover in film.movers if mover.present[step]]
            moving = [footprint(*box[[0, 1, 3, 4, 6]]) for box in boxes]
            east_m, north_m = film.path[step + 1, :2] - film.path[step, :2]
            moving.append(footprint(*film.path[step, :2], *CARRIER_M, math.atan2(north_m, east_m)))
            assert not parked.query(moving, "intersects").size
            assert not any(first.intersects(second) for first, second in combinations(moving, 2))


def test_drives_are_like_a_cars_and_traffic_goes_where_it_faces(drives):
    turns_deg, directions = [], set()
    for _, film in drives:
        speeds_m_s = np.linalg.norm(np.diff(film.path[:, :2], axis=0), axis=1) / STEP_S
        assert speeds_m_s.max() < 14.01 and np.ptp(speeds_m_s) > 1 and np.abs(np.diff(speeds_m_s)).max() < 3 * STEP_S
        assert np.ptp(film.path[:, 2]) > 0.02
        turns_deg.append(abs(math.degrees(film.path[-1, 3] - film.path[0, 3])))
        for mover in film.movers:
            (east_m, north_m), yaw_rad = mover.track[-1, :2] - mover.track[0, :2], mover.track[0, 3]
            assert east_m * math.cos(yaw_rad) + north_m * math.sin(yaw_rad) == pytest.approx(
                math.hypot(east_m, north_m)
            )
            directions.add((mover.prop.kind, round(math.cos(yaw_rad))))
    assert min(turns_deg) < 15 and 75 < max(turns_deg) < 105
    assert directions >= {(kind, way) for kind in ("car", "cyclist", "pedestrian") for way in (1, -1)}


def test_a_frame_on_the_kept_geometry_equals_one_of_a_scene_that_is_built_afresh(drives):
    scene, film = drives[1]
    stage = Stage(replace(scene, items=scene.items + [mover.item(0) for mover in film.movers]), len(scene.items))
    moved = {index: mover.item(6).bent(film.rise_m) for index, mover in enumerate(film.movers, len(scene.items))}
    stage.arrange(film.path[60, :3], moved)
    now, rays = replace(scene, camera_m=film.path[60, :3], items=[*scene.items, *moved.values()]), turned_rays(SMALL, 1)
    (kept, shown), (fresh, expected) = (gather_light(now, geometry, rays) for geometry in (stage, Geometry(now)))
    assert (stage.item[expected.face[expected.face >= 0]] >= len(scene.items)).sum() > 30
    assert (shown.face == expected.face).mean() > 0.999
    assert (np.abs(kept - fresh).max(-1) < 1e-3).mean() > 0.99


def test_a_standing_cameras_frames_differ_only_by_noise_and_by_what_moves():
    def stand(scene, height_m, duration_s):
        film = drive_street(scene, height_m, duration_s)
        scene.lenses = 4
        return replace(film, path=film.path[[0] * len(film.path)])

    shoot = Shoot(stand, KINDS["streets"].classes, Library(), SMALL, 1, 4)
    first, last = shoot.shot(0), shoot.shot(3)
    change = last.rgb.astype(int) - first.rgb
    assert np.median(change) == 0 and np.quantile(np.abs(change), 0.7) < 7 and (change != 0).mean() > 0.3
    before = {one.id: one for one in first.sightings}
    pairs = [(before[one.id], one) for one in last.sightings if one.id in before]
    assert {bool(one.speed_m_s) for one, _ in pairs} == {True, False}
    for start, end in pairs:
        if start.name != "pedestrian":  # who may stop or start
            mean_m_s = (start.speed_m_s + end.speed_m_s) / 2
            assert math.dist(start.box[:2], end.box[:2]) == pytest.approx(3 * mean_m_s, rel=0.1)


@pytest.mark.parametrize("seed", range(3))
def test_a_walk_enters_every_room_of_a_closed_flat_and_keeps_clear_of_things(seed):
    scene, film = directed(walk_flat, seed, 45)
    line = shapely.LineString(film.path[:, :2])
    _, *floors = (item.mesh.bounds_m[:, :2] for item in scene.items if item.kind == "floor")
    for low_m, high_m in floors:
        inside = ((film.path[:, :2] > low_m + 0.5) & (film.path[:, :2] < high_m - 0.5)).all(1)
        assert inside.any() and not inside[0] and np.count_nonzero(np.diff(inside)) >= 2
    assert len(floors) == 3 and {"bed", "sofa", "sink"} <= {item.kind for item in scene.items}
    assert 0.7 < line.length / 45 < 1
    for item in scene.items:
        if item.yaw_rad is not None and item.mesh.bounds_m[0, 2] < 1.6 and item.mesh.bounds_m[1, 2] > 0.1:
            points_m = item.mesh.corners.reshape(-1, 3)[:, :2]
            assert line.distance(shapely.Polygon(points_m[ConvexHull(points_m).vertices])) > 0.15
    rays = turned_rays(Rig((-90.0, 90.0), (12, 24), (1, 1)), 0).reshape(-1, 3)
    hits = Geometry(scene).cast(film.path[:, :3].repeat(len(rays), 0), np.tile(rays, (len(film.path), 1)))
    assert (hits["primID"] >= 0).all() and hits["tfar"].min() > 0.12


def test_the_poses_carry_each_frames_boxes_on_to_the_objects_and_the_video_shows_them_there(walk):
    objects = {row["id"]: row for row in rows_of(walk / "objects.csv")}
    poses, frames = numbers(rows_of(walk / "poses.csv"), [*BOX[:3], "heading_deg"]), frames_of(walk)
    rows, on_shape = [row for row in rows_of(walk / "boxes.csv") if row["ignore"] == "0"], []
    for row, box in zip(rows, numbers(rows, BOX), strict=True):
        pose, world = poses[int(row["frame"])], numbers([objects[row["id"]]], BOX)[0]
        place = complex(*pose[:2]) + complex(*box[:2]) * np.exp(1j * math.radians(pose[3]))
        assert [place.real, place.imag, box[2] + pose[2], *box[3:6]] == pytest.approx(world[:6], abs=0.003)
        assert math.remainder(box[6] + pose[3] - world[6], 360) == pytest.approx(0, abs=0.05)
        assert box[2] - box[5] / 2 == pytest.approx(-float(row["camera_height_m"]), abs=0.003)
        lon_deg = math.degrees(math.atan2(box[1], box[0]))
        lats_deg = np.degrees(np.arctan2(box[2] + box[5] * np.linspace(-0.4, 0.4, 9), math.hypot(*box[:2])))
        pixels = frames[int(row["frame"]), ((20 - lats_deg) / 60 * 128).astype(int), int((180 - lon_deg) / 360 * 768)]
        on_shape.append(np.ptp(pixels, axis=1).max() > 50 or pixels.min() < 70)  # the floor is a mid grey
    assert frames.shape == (6, 128, 768, 3) and len(objects) == 9 and all(on_shape)
    assert sum(int(row["frames"]) for row in objects.values()) == len(rows)
    assert (walk / RENDERED_MARK).exists() and len(read_box_table(walk / "boxes.csv")) == 6


def test_pose_noise_changes_only_poses_csv_and_the_printed_command_names_it(walk, tmp_path, capsys):
    folder = tmp_path / "my walk"
    assert run_convert("rendered-walk", folder, *SHAPES, "--pose-noise", 0.2, 2) == 0
    command = shlex.split(capsys.readouterr().out.splitlines()[-1])
    assert command[:5] == ["panoomni", "detect", str(folder / "video.mp4"), "--poses", str(folder / "poses.csv")]
    for name in ("true_poses.csv", "boxes.csv", "objects.csv", "poses.csv"):
        assert ((folder / name).read_bytes() == (walk / name).read_bytes()) == (name != "poses.csv")
    assert (frames_of(folder) == frames_of(walk)).all()


def test_pose_errors_have_the_asked_size_and_drift_slowly():
    errors = pose_errors(20_000, 1, 0.3, 2, seed=0)
    assert errors.std(0) == pytest.approx([0.3, 0.3, 0.1, 2], rel=0.07)
    after_1_s, after_100_s = (np.corrcoef(errors[:-lag, 0], errors[lag:, 0])[0, 1] for lag in (1, 100))
    assert 0.75 < after_1_s < 0.88 and abs(after_100_s) < 0.1


def test_a_frame_with_no_object_has_a_row_and_odd_sizes_become_even(tmp_path):
    flags = ["--frames", 1, "--meshes", "built-in", "--lat-range", 70, 90, "--size", 161, 9]
    for _ in range(2):  # its own files are replaced
        assert run_convert("rendered-drive", tmp_path, *flags) == 0
    assert [(row["frame"], row["class"]) for row in rows_of(tmp_path / "boxes.csv")] == [("0", "")]
    assert frames_of(tmp_path).shape == (1, 10, 162, 3) and not rows_of(tmp_path / "objects.csv")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--frames", 301], "300 at most"),
        (["--fps", 0], "--fps is 0"),
        (["--fps", "nan"], "--fps is nan"),
        (["--pose-noise", -1, 0], "not negative"),
        ([], "holds other files"),
    ],
)
def test_bad_requests_are_refused_and_nothing_is_lost(tmp_path, capsys, flags, words):
    (tmp_path / "video.mp4").write_text("mine")
    assert run_convert("rendered-drive", tmp_path, *flags) != 0
    assert words in capsys.readouterr().err and (tmp_path / "video.mp4").read_text() == "mine"
