"""Labels in a LiDAR's frame: calibrations, point clouds, and the picture that checks them."""

import json
import math

import numpy as np
import pytest
import torch
import yaml
from helpers import blocks, boxes_of, colours_at, convert, run_convert
from PIL import Image
from plyfile import PlyData, PlyElement
from scipy.spatial.transform import Rotation

from panoomni.errors import PanoOmniError
from panoomni.io.extrinsics import read_extrinsics
from panoomni.io.point_clouds import read_points

# The camera is at (0.1, 0.2, 0.5) and looks along the LiDAR's y, 15 degrees up, with its right side 5 degrees down.
TURN, PLACE = Rotation.from_euler("ZYX", [90, -15, 5], degrees=True), np.array([0.1, 0.2, 0.5])
OPTICAL = TURN * Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
POSE = np.vstack([np.column_stack([OPTICAL.as_matrix(), PLACE]), [0, 0, 0, 1]])
MATRIX, XYZW = np.linalg.inv(POSE), OPTICAL.as_quat().tolist()
TO_CAMERA, TO_LIDAR = "lidar-to-camera", "camera-to-lidar"


def text(values, between=" ", form="{:.6e}"):
    return "\n".join(between.join(map(form.format, row)) for row in np.atleast_2d(values))


FORMS = {
    "mmdet3d": (json.dumps(dict(cam2img=np.eye(4).tolist(), lidar2cam=MATRIX.tolist()), indent="\t"), None),
    "both ways": (json.dumps(dict(cam2lidar=POSE.tolist(), lidar2cam=MATRIX.tolist())), TO_CAMERA),
    "bare list": (json.dumps(MATRIX.tolist()), TO_CAMERA),
    "by columns": (json.dumps(dict(extrinsic=MATRIX.T.ravel().tolist())), TO_CAMERA),
    "three rows": ("# 2 May\n" + text(MATRIX[:3], ", ", "{:.4f}"), TO_CAMERA),
    "a word above": (f"extrinsic\n{text(MATRIX)}", TO_CAMERA),
    "german": (text(MATRIX, ";").replace(".", ","), TO_CAMERA),
    "numpy": (repr(MATRIX), TO_CAMERA),
    "kitti": (f"P2: {text(np.eye(4)[:3].ravel())}\nTr_velo_to_cam: {text(MATRIX[:3].ravel())}\n", None),
    "kitti raw": (
        f"calib_time: 15-Mar-2012 11:37:16\nR: {text(MATRIX[:3, :3].ravel())}\nT: {text(MATRIX[:3, 3])}",
        TO_CAMERA,
    ),
    "opencv": (
        f"%YAML:1.0\n---\nM: !!opencv-matrix\n  rows: 4\n  cols: 4\n  dt: d\n  data: {POSE.ravel().tolist()}",
        TO_LIDAR,
    ),
    "ros": (
        yaml.dump(
            dict(transform=dict(translation=dict(x=0.1, y=0.2, z=0.5), rotation=dict(zip("xyzw", XYZW, strict=True))))
        ),
        TO_LIDAR,
    ),
    "w first": (json.dumps(dict(translation=PLACE.tolist(), rotation_wxyz=np.roll(XYZW, 1).tolist())), TO_LIDAR),
    "our axes": (f"x y z qx qy qz qw\n{text([*PLACE, *TURN.as_quat()])}", TO_LIDAR),
}


def calibration(folder, content):
    (folder / "calibration.txt").write_text(content)
    return folder / "calibration.txt"


@pytest.mark.parametrize("form", FORMS)
def test_every_form_of_a_calibration_gives_the_same_camera(tmp_path, form):
    found = read_extrinsics(calibration(tmp_path, FORMS[form][0]), FORMS[form][1])
    assert found.pose == pytest.approx([*PLACE, math.pi / 2], abs=1e-3)
    assert (found.pitch_deg, found.roll_deg) == pytest.approx((15, 5), abs=0.01)


def test_the_docs_example_is_what_they_say(tmp_path):
    found = read_extrinsics(calibration(tmp_path, blocks("labels.md", "yaml")[0]))
    assert (*found.pose, found.pitch_deg, found.roll_deg) == pytest.approx((0, 0, 0.2, 0, 0, 0))


@pytest.mark.parametrize(
    ("content", "direction", "message"),
    [
        (text(MATRIX), None, "which way it goes"),
        (FORMS["mmdet3d"][0], TO_LIDAR, "names its transform lidar2cam"),
        (text(MATRIX * [1, -1, 1, 1]), TO_CAMERA, "mirrored"),
        (text(np.diag([1.05, 1, 1, 1]) @ MATRIX), TO_CAMERA, "not rigid"),
        (text(np.column_stack([MATRIX[:3, :3], 1000 * MATRIX[:3, 3]])), TO_CAMERA, "millimetres"),
        (text(np.diag([1, -1, -1, 1])), TO_CAMERA, "--camera-axes"),
        (text([*PLACE, *XYZW]), TO_LIDAR, "any order"),
        (json.dumps(dict(translation=[0, 0, 0], rotation=XYZW)), TO_LIDAR, "start or end with w"),
        (json.dumps(dict(translation=[0, 0, 0], rotation_xyzw=[0, 0, 1, 1])), TO_LIDAR, "length 1.41"),
        (json.dumps(dict(left=POSE.tolist(), right=POSE.tolist())), TO_LIDAR, "several transforms: left, right"),
        (text(MATRIX[:3, :3]), TO_CAMERA, "holds no 4 x 4"),
        ('{"a": [1, 2', TO_CAMERA, "neither JSON nor YAML"),
    ],
    ids=lambda value: str(value)[:16],
)
def test_a_calibration_that_is_wrong_or_ambiguous_is_refused(tmp_path, content, direction, message):
    with pytest.raises(PanoOmniError, match=message):
        read_extrinsics(calibration(tmp_path, content), direction)


def scan(seed, count):
    rng = np.random.default_rng(seed)
    more = [rng.uniform(0, 1, count), rng.integers(0, 32, count), rng.uniform(0, 0.1, count)]
    return np.column_stack([rng.normal([0, 0, -1], [15, 15, 1], (count, 3)), *more]).astype("<f4")


@pytest.mark.parametrize("width", [3, 4, 5, 6])
def test_the_width_of_a_raw_scan_is_found_even_if_its_size_fits_others(tmp_path, width):
    for seed in range(5):
        (points := scan(seed, 2520))[:, :width].tofile(tmp_path / "a.bin")
        assert np.array_equal(read_points(tmp_path / "a.bin"), points[:, :3])


@pytest.mark.parametrize("name", ["ascii.pcd", "binary.pcd", "ascii.ply", "binary.ply", "a.npy"])
def test_point_clouds_are_read_whole_or_refused(tmp_path, name):
    points, path = scan(0, 50)[:, [3, 0, 1, 2]], tmp_path / name
    points[7, 1:] = np.nan
    if name.endswith("pcd"):
        header = "VERSION 0.7\nFIELDS intensity x y z\nSIZE 4 4 4 4\nTYPE F F F F\nCOUNT 1 1 1 1\nWIDTH 50\nHEIGHT 1\n"
        header += f"VIEWPOINT 0 0 0 1 0 0 0\nPOINTS 50\nDATA {path.stem}\n"
        path.write_bytes(header.encode() + (text(points).encode() if path.stem == "ascii" else points.tobytes()))
    elif name.endswith("ply"):
        rows = np.rec.fromarrays(points.T, names="intensity,x,y,z")
        PlyData([PlyElement.describe(rows, "vertex")], text=path.stem == "ascii").write(path)
    else:
        np.save(path, np.roll(points, -1, 1))
    np.testing.assert_allclose(read_points(path), np.delete(points, 7, 0)[:, 1:], rtol=1e-5)
    content = path.read_bytes()
    path.write_bytes(content[: content.rindex(b"\n", 0, -100) + 1] if path.stem == "ascii" else content[:-160])
    with pytest.raises(PanoOmniError, match="cannot be read as a point cloud"):
        read_points(path)


@pytest.fixture
def drive(tmp_path):
    """A white spot where the tilted camera sees the centre of a box, and that one point as its scan."""
    centre = np.array([-3.0, 4.0, -0.5])
    x, y, z = TURN.inv().apply(centre - PLACE)
    column, row = (
        round(360 - 2 * math.degrees(math.atan2(y, x))),
        round(180 - 2 * math.degrees(math.atan2(z, math.hypot(x, y)))),
    )
    image = np.zeros((360, 720, 3), np.uint8)
    image[row - 4 : row + 4, column - 4 : column + 4] = 255
    Image.fromarray(image).save(tmp_path / "007.png")
    np.save(tmp_path / "7.npy", [centre])
    (tmp_path / "boxes.csv").write_text(
        "image,class,x_m,y_m,z_m,length_m,width_m,height_m,yaw_deg\n007.png,car,-3,4,-0.5,4,2,2,120"
    )
    return ["--root-path", tmp_path, "--points", tmp_path, "--extrinsics", calibration(tmp_path, FORMS["mmdet3d"][0])]


def test_boxes_and_points_land_where_a_tilted_camera_sees_them(drive, tmp_path, capsys):
    (record,) = convert("custom", tmp_path / "out", *drive)["train"]
    torch.testing.assert_close(boxes_of(record), torch.tensor([[3.8, 3.1, -1, 4, 2, 2, math.radians(30)]]))
    assert colours_at(tmp_path / "out", record, boxes_of(record)[:, :3]).min() > 200
    assert "0 of the 1 boxes in 1 scans hold no point" in capsys.readouterr().out
    drawn = np.array(Image.open(tmp_path / "out/calibration/007.png.points.png"))[40:]
    rows, columns = np.nonzero((drawn == [255, 0, 0]).all(-1))
    assert len(rows) and drawn[rows[0] - 3 : rows[0] + 4, columns[0] - 3 : columns[0] + 4, 0].min() > 200


def test_boxes_that_hold_no_points_are_reported(drive, tmp_path, capsys):
    np.save(tmp_path / "7.npy", [[4.0, 3, 0]])
    assert run_convert("custom", tmp_path / "out", *drive) == 0
    assert "seem not to belong together" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("column", "count", "message"),
    [("in_lidar_frame", 4, "Give the calibration"), ("pitch_deg", 6, "already in the level")],
)
def test_boxes_are_moved_neither_twice_nor_not_at_all(drive, tmp_path, capsys, column, count, message):
    header, row = (tmp_path / "boxes.csv").read_text().splitlines()
    (tmp_path / "boxes.csv").write_text(f"{header},{column}\n{row},1")
    assert run_convert("custom", tmp_path / "out", *drive[:count]) == 1
    assert message in capsys.readouterr().err
