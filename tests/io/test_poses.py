"""Positions and headings from tables and TUM trajectories. Tables of tilt alone are in test_photos.py."""

import math
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
from PIL import ExifTags, Image
from scipy.spatial.transform import Rotation

from panoomni.errors import PanoOmniError
from panoomni.geometry.placement import tilt_rotation
from panoomni.io.capture import Capture
from panoomni.io.poses import Poses
from panoomni.io.video import write_video

VIDEO, RATE, COUNT, EPOCH_S = Path("walk.mp4"), 10, 101, 1_700_000_000
TIMES_S = np.arange(COUNT) / RATE
# A quarter of a circle of 8 m, from the origin along x, and to the left.
HEADINGS = TIMES_S / 10 * math.pi / 2
XYZ_M = np.column_stack([8 * np.sin(HEADINGS), 8 - 8 * np.cos(HEADINGS), 0 * HEADINGS])
TURNS = Rotation.from_euler("z", HEADINGS[:, None]).as_matrix()
RIGHT_DOWN_FORWARD = np.array([[0, -1, 0], [0, 0, -1], [1, 0, 0]]).T
RIGHT_UP_BACK = np.array([[0, -1, 0], [0, 0, 1], [-1, 0, 0]]).T
WALK = np.column_stack([np.arange(COUNT), XYZ_M[:, :2], np.degrees(HEADINGS)])


def poses_of(tmp_path, text, name="poses.csv", **options):
    (tmp_path / name).write_text(text, encoding="utf-8")
    return Poses(tmp_path / name, **options)


def table(rows, header="frame,x_m,y_m,heading_deg"):
    return "\n".join([header, *(",".join(f"{value:.12g}" for value in row) for row in rows)])


def tum(times=TIMES_S, xyz=XYZ_M, rotations=TURNS, order=(0, 1, 2, 3)):
    rows = np.column_stack([times, xyz, Rotation.from_matrix(rotations).as_quat()[:, order]])
    return "# a trajectory\n" + "".join(" ".join(f"{value:.7f}" for value in row) + "\n" for row in rows)


def as_visual_slam(xyz, rotations):
    """As stella_vslam writes them: optical axes, in a world that is the first frame."""
    cameras = rotations @ RIGHT_DOWN_FORWARD
    return (xyz - xyz[0]) @ cameras[0], cameras[0].T @ cameras


def walked(poses, frames=range(COUNT)):
    return np.array([poses.pose(VIDEO, frame, frame / RATE) for frame in frames])


def assert_is_the_walk(poses, tolerance=1e-4):
    assert poses.has_positions and poses.check_video(VIDEO, COUNT, RATE, 1) == 0
    np.testing.assert_allclose(walked(poses), np.column_stack([XYZ_M, HEADINGS]), atol=tolerance)


def test_a_gap_is_bridged_the_short_way_round_and_utm_keeps_its_millimetres(tmp_path):
    text = (
        "Frame;X (m);Y (m);z;Heading (°);pitch_deg\n"
        "4;500004,001;5400002;31;-170;6\n0;500000,001;5400000;30;170;2\n2;;;;;-1\n"
    )
    poses = poses_of(tmp_path, text)
    expected = (500003.001, 5400001.5, 30.75, math.radians(-175))
    assert poses.pose(VIDEO, 3, 0.3) == pytest.approx(expected, abs=1e-6)
    assert [poses.apply(Capture(), VIDEO, frame, frame / 10).pitch_deg for frame in range(5)] == [2, 3, -1, 5, 6]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (table(WALK), {}),
        (table(WALK[::5]), {}),
        (table(WALK * [1, 1000, 1000, 1]), {"scale": 0.001}),
        (table(WALK * [0.1, 1, 1, 1], "time_s,x_m,y_m,heading_deg"), {}),
        (table(WALK * [100, 1, 1, 1] + [EPOCH_S * 1000, 0, 0, 0], "timestamp,x,y,heading_deg"), {}),
        (tum(), {}),
        (tum(TIMES_S[::5], XYZ_M[::5], TURNS[::5]), {}),
        (tum(TIMES_S + EPOCH_S), {}),
        (tum((TIMES_S + EPOCH_S) * 1e9), {}),
        (tum((TIMES_S + 500) * 1e9), {}),
        (tum(TIMES_S + 3), {"start_s": 3}),
        (tum().replace(" ", ","), {}),
        (tum().replace(" ", ";").replace(".", ","), {}),
        ("# time x y z q_w q_x q_y q_z\n" + tum(order=(3, 0, 1, 2)), {}),
        (tum(rotations=TURNS @ RIGHT_DOWN_FORWARD), {}),
        (tum(TIMES_S, *as_visual_slam(XYZ_M / 7, TURNS)), {"scale": 7}),
    ],
    ids=range(16),
)
def test_every_way_of_writing_a_walk_gives_that_walk(tmp_path, text, options):
    assert_is_the_walk(poses_of(tmp_path, text, "poses.txt", **options), 0.01)


@pytest.mark.parametrize("is_visual", [False, True])
def test_a_straight_path_shows_its_axes_by_its_travel(tmp_path, is_visual):
    rng = np.random.default_rng(0)
    for _ in range(10):
        xyz = TIMES_S[:, None] * [1, 0, 0] + rng.normal(0, 0.02, (COUNT, 3))
        wobbles = Rotation.from_rotvec(rng.normal(0, rng.uniform(0, 0.04, 3), (COUNT, 3))).as_matrix()
        poses = poses_of(tmp_path, tum(TIMES_S, *(as_visual_slam(xyz, wobbles) if is_visual else (xyz, wobbles))))
        *end_m, heading_rad = walked(poses, [100])[0]
        assert abs(end_m[2]) < 0.2 and abs(math.atan2(end_m[1], end_m[0]) - heading_rad) < 0.15


def test_visual_slam_with_a_tilted_camera_gives_a_level_world_and_the_tilt(tmp_path):
    poses = poses_of(tmp_path, tum(TIMES_S, *as_visual_slam(XYZ_M, TURNS @ tilt_rotation(-15, 8).numpy())))
    found = walked(poses)
    assert np.abs(found[:, 2]).max() < 0.01
    np.testing.assert_allclose(found[:, 3] - found[0, 3], HEADINGS, atol=1e-3)
    assert math.atan2(found[-1, 1], found[-1, 0]) - found[0, 3] == pytest.approx(math.pi / 4, abs=1e-3)
    capture = poses.apply(Capture(), VIDEO, 33, 3.3)
    assert (capture.pitch_deg, capture.roll_deg) == pytest.approx((-15, 8), abs=0.05)
    assert poses.apply(Capture(pitch_deg=0), VIDEO, 33, 3.3) == Capture(pitch_deg=0)


def test_the_tilt_of_a_robot_is_not_taken_for_that_of_its_video(tmp_path):
    poses = poses_of(tmp_path, tum(rotations=TURNS @ tilt_rotation(10, -5).numpy()))
    assert_is_the_walk(poses)
    assert poses.apply(Capture(), VIDEO, 3, 0.3) == Capture()


def changed(rows, where, value):
    rows = rows.copy()
    rows[where] += value
    return rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (table(np.delete(WALK, range(30, 50), 0)), r"row 32: there is a gap of 2.1 s .* frame 29 to frame 50"),
        (table(WALK[::50]), "too few rows .* 5.0 s apart"),
        (table(WALK[:1]), "too few rows .* ends early, at frame 0"),
        (table(WALK[:60]), "ends early, at frame 59"),
        (table(WALK[20:]), "starts late, at frame 20"),
        (table(changed(WALK, np.s_[:, 0], 1)), "starts at frame 1. Count frames from 0"),
        (table(changed(WALK, np.s_[40:, 1], 3)), r"row 42: the position jumps by 3.1 m in 0.10 s"),
        (table(WALK * [1, 100, 100, 1]), "126 m/s.* 0.01 for centimetres"),
        (table(WALK * [1, 1e-5, 1e-5, 1] + [0, 11.57, 48.13, 0]), "look like latitude and longitude"),
        (table(WALK, "frame,latitude,longitude,compass"), "'latitude' is in degrees on the globe"),
        (table(WALK, "frame,x_m,y_m,azimuth_deg"), "clockwise from north"),
        (table(WALK, "frame,x_m,y_m,yaw"), "'yaw' has no known unit .* heading_deg"),
        (table(WALK, "frame,x_mm,y_mm,heading_deg"), "'x_mm' has no known unit"),
        (table(WALK[:, :3], "frame,x_m,y_m"), "position and no heading_deg"),
        (table(WALK, "frame,x_m,z_m,heading_deg"), "needs both x_m and y_m"),
        (table(np.column_stack([WALK, 0 * TIMES_S]), "frame,x_m,z_m,heading_deg,y_m"), "y seems to be the height"),
        (tum(changed(TIMES_S, np.s_[50:], -5)), "row 52: time goes backwards, from 4.900 s to 0.000 s"),
        (tum(TIMES_S.round()), "more digits"),
        (tum(TIMES_S[:80], XYZ_M[:80], TURNS[:80]), "ends early, at 7.900 s"),
        (tum(TIMES_S[20:] + EPOCH_S, XYZ_M[20:], TURNS[20:]), f"--pose-start.* together, that is {EPOCH_S}.000"),
        (tum(TIMES_S * RATE), "must be seconds, and not frames"),
        (tum(TIMES_S + 3), "from 3.0 to 13.0 s.* give --pose-start"),
        (tum().replace(" ", ",").replace("#,a,trajectory", "frame,x,y,z,qx,qy,qz,qw"), "no heading_deg"),
        (tum(order=(3, 0, 1, 2)), "seem to start with qw"),
        (tum(rotations=TURNS @ RIGHT_UP_BACK), "does not stay upright"),
        (tum() + "10.1 8 8 0 0 0 0 0", "row 103: its quaternion has the length 0"),
        (tum() + "10.1 8 8 0 0 0 nan 1", "qz is 'nan'"),
        (tum() + "10.1 8 8", "it has 3 values"),
        ("1 0 0 0 0 1 0 0 0 0 1 0\n" * 3, "KITTI"),
        ("0 0 0 0 0 0 0 1", "too few rows"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_poses_are_refused_with_their_cause(tmp_path, text, message):
    with pytest.raises(PanoOmniError, match=message):
        poses_of(tmp_path, text, "poses.txt").check_video(VIDEO, COUNT, RATE, 1)


def test_noise_stairs_and_a_standing_start_are_not_faults(tmp_path):
    rng, times_s = np.random.default_rng(0), np.arange(600) / 30
    along_m = 1.5 * (times_s - 5).clip(0) ** 2
    for xyz, noise_m in (([1, 0, 0], 0.15), ([0.02, 0, 0.014], 0.02), ([0, 0, 0], 0.002)):
        noisy = along_m[:, None] * xyz + [3, 4, 1] + rng.normal(0, noise_m, (600, 3))
        rows = np.column_stack([np.arange(600), noisy, 0 * times_s])
        assert poses_of(tmp_path, table(rows, "frame,x_m,y_m,z_m,heading_deg")).check_video(VIDEO, 600, 30, 1) == 0


def test_frames_before_slam_has_started_are_counted_out(tmp_path):
    poses = poses_of(tmp_path, tum(TIMES_S[22:], XYZ_M[22:], TURNS[22:]))
    assert poses.check_video(VIDEO, COUNT, RATE, 5) == 25
    with pytest.raises(PanoOmniError, match=r"starts late, at 2\.200 s"):
        poses.pose(VIDEO, 20, 2.0)


def test_a_video_that_does_not_give_its_length_is_counted(tmp_path):
    with write_video(tmp_path / "a.mp4", Fraction(RATE)) as add:
        for frame in range(9):
            add(Image.new("RGB", (32, 16)), frame / RATE)
    with pytest.raises(PanoOmniError, match="needed at frame 8"):
        poses_of(tmp_path, table(WALK[:4])).check_video(tmp_path / "a.mp4", None, RATE, 1)


def test_a_table_of_tilts_may_have_any_other_columns(tmp_path, capsys):
    poses = poses_of(tmp_path, "frame,time_s,latitude,heading,compass,pitch_deg\n0,12:00,48.1,3,4,5")
    assert not poses.has_positions and poses.apply(Capture(), VIDEO, 0, 0.0) == Capture(pitch_deg=5)
    assert "not used: time_s, latitude, heading, compass" in capsys.readouterr().err


def photo(path, **tags):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {ExifTags.Base[name]: value for name, value in tags.items()}
    Image.new("RGB", (8, 4)).save(path, exif=exif)
    return path


def test_photos_are_matched_by_row_by_name_or_by_exif(tmp_path):
    tour = poses_of(tmp_path, "image,timestamp,x_m,y_m,heading_deg\na.jpg,12:00,1,2,90\nb.jpg,12:01,,,")
    assert tour.pose(Path("tour/a.jpg")) == (1, 2, 0, math.pi / 2)
    with pytest.raises(PanoOmniError, match=r"no position for b\.jpg"):
        tour.check_photos([Path("a.jpg"), Path("b.jpg")])
    poses, expected = poses_of(tmp_path, tum(TIMES_S + EPOCH_S)), pytest.approx([*XYZ_M[25], HEADINGS[25]], abs=1e-4)
    taken = {"DateTimeOriginal": "2023:11:14 23:13:22", "SubsecTimeOriginal": "50"}  # the epoch is 22:13:20 in UTC
    zoned, local = photo(tmp_path / "z.jpg", **taken, OffsetTimeOriginal="+01:00"), photo(tmp_path / "l.jpg", **taken)
    for path in (Path("1700000002.5.jpg"), Path("pano_1700000002500000000.png"), zoned):
        assert poses.pose(path) == expected
    for path, message in (
        (local, "no time zone"),
        (photo(tmp_path / "0002.jpg"), "no time in its name or its EXIF"),
        (Path("1700000002.jpg"), "only to the second"),
        (Path("1700003600.5.jpg"), "If the clocks differ"),
    ):
        with pytest.raises(PanoOmniError, match=message):
            poses.check_photos([path])
    shifted = Poses(poses.path, start_s=EPOCH_S + 0.5)
    shifted.check_photos([local, photo(tmp_path / "f.jpg", **taken | {"DateTimeOriginal": "2023:11:14 23:13:20"})])
    assert shifted.pose(local) == expected
