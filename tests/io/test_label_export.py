"""`panoomni labels export`, and what comes back from it."""

import json
import math
import shutil
import zipfile
from dataclasses import replace
from fractions import Fraction

import numpy as np
import pytest
import torch
from PIL import Image
from pypcd4 import PointCloud

from panoomni.cli.main import main
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sight import hidden_by_boxes
from panoomni.geometry.structures import Detections
from panoomni.io.box_table import LabelledImage, read_box_table, write_box_table
from panoomni.io.capture import Capture
from panoomni.io.depth import write_depth
from panoomni.io.label_tools import scenery
from panoomni.io.label_tools.tools import TOOLS
from panoomni.io.map_table import write_map_table
from panoomni.io.maps import MapObject, ObjectMap, Stop
from panoomni.io.results import Objects, write_json
from panoomni.io.video import write_video

BAND = Capture((-45.0, 45.0), pitch_deg=0.0, roll_deg=0.0, camera_height_m=1.6)
BOXES = np.array([[0, 6, -0.6, 4, 2, 2, 0.5], [-5, -1, -1.1, 1, 0.5, 1, -3.0], [8, -3, -0.8, 0.6, 0.6, 1.6, 2.0]])
NAMES = ["car", '<b onclick="x">café</b>', "car"]


@pytest.fixture(autouse=True)
def table(tmp_path, monkeypatch):
    """Two photos and two frames of a video. Red fills a square of 20 degrees, 90 degrees to the left."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(scenery, "_VIEW_PX", 96)
    monkeypatch.setattr(scenery, "_GROUND_STEPS", 30)
    pixels = np.full((90, 360, 3), (40, 90, 160), np.uint8)
    pixels[35:55, 80:100] = (255, 0, 0)
    for name in ("a.png", "=b & c.png"):
        Image.fromarray(pixels).save(name)
    with write_video(tmp_path / "walk.mp4", Fraction(5)) as add:
        for index in range(4):
            add(Image.new("RGB", (360, 90), (60 * index,) * 3), index / 5)
    first = LabelledImage(tmp_path / "a.png", None, NAMES, BOXES, [False, False, True], BAND, [4, "x", None], "train")
    empty = LabelledImage(tmp_path / "=b & c.png", None, [], BOXES[:0], [], replace(BAND, pitch_deg=3.0), split="val")
    frames = [replace(first, image=tmp_path / "walk.mp4", frame=frame) for frame in (1, 3)]
    write_box_table(tmp_path / "table.csv", [empty, first, *frames])
    write_box_table(tmp_path / "one.csv", [first])
    return first


def run(*words):
    assert main(["labels", *map(str, words)]) == 0


def cloud(path):
    rows = PointCloud.from_path(path).pc_data
    return np.stack([rows[axis] for axis in "xyz"], 1), rows["rgb"].copy().view(np.uint32)


@pytest.mark.parametrize("tool", TOOLS)
def test_export_and_import_give_back_the_same_table(tmp_path, tool):
    run("export", "table.csv", "--tool", tool, "--out", "project")
    run("import", "project.zip" if tool == "cvat" else "project")
    assert (tmp_path / "boxes.csv").read_text("utf-8") == (tmp_path / "table.csv").read_text("utf-8")


def test_sustech_gets_plain_names_the_right_frames_and_calibrated_views(tmp_path):
    run("export", "table.csv", "--tool", "sustechpoints", "--out", "scene")
    _, photo, _, last = (path.stem for path in sorted((tmp_path / "scene/lidar").iterdir()))
    labels = json.loads((tmp_path / f"scene/label/{photo}.json").read_text())
    assert [one["obj_type"] for one in labels] == ["Car", "BOnclickXCaféB", "CarIgnored"]
    assert abs(Image.open(f"scene/camera/front/{last}.jpg").getpixel((48, 48))[0] - 180) < 6
    calibration = json.loads((tmp_path / "scene/calib/camera/left.json").read_text())
    view = np.asarray(Image.open(f"scene/camera/left/{photo}.jpg"))
    for point, is_red in (((0, 5, 0), True), ((0.6, 5, -0.6), True), ((1.4, 5, 0), False), ((0, 5, 1.4), False)):
        in_camera = (np.reshape(calibration["extrinsic"], (4, 4)) @ [*point, 1])[:3]
        u, v, depth = np.reshape(calibration["intrinsic"], (3, 3)) @ in_camera
        assert depth == 5 and in_camera[0] == point[0] and in_camera[1] == -point[2]
        assert (view[round(v / depth), round(u / depth), 0] > 200) == is_red


def test_made_points_lie_on_the_near_side_of_a_box_and_on_the_open_ground():
    points = scenery.made_points(ERPCamera(height_m=1), torch.tensor([[4.0, 0, 0, 2, 2, 2, 0]])).numpy()
    raised, (x, y, _) = points[points[:, 2] > -0.9], points.T
    assert len(raised) > 500 and raised[:, 0].max() < 3.2
    assert np.isclose(points[:, 2].min(), -1) and (x < -3).any() and not ((x > 3.5) & (np.abs(y) < 0.9)).any()


def test_points_take_the_colour_of_their_pixel(tmp_path):
    run("export", "one.csv", "--tool", "labelcloud", "--out", "project")
    points, rgb = cloud(next((tmp_path / "project/pointclouds").glob("*.pcd")))
    off_deg = np.degrees(np.arccos(points[:, 1] / np.linalg.norm(points, axis=1)))
    assert set(rgb[off_deg < 8]) == {0xFF0000} and set(rgb[off_deg > 16]) == {0x285AA0}


def test_a_download_finds_its_export_and_corrected_boxes_keep_their_ids(tmp_path, capsys):
    run("export", "one.csv", "--tool", "cvat", "--out", "out/upload")
    with zipfile.ZipFile("out/upload.zip") as sent, zipfile.ZipFile("download.zip", "w") as returned:
        name = next(name for name in sent.namelist() if name.endswith(".pcd.json"))
        content = json.loads(sent.read(name))
        car, other, _ = content["figures"]
        added = json.loads(json.dumps(car))
        car["geometry"]["position"]["y"], added["geometry"]["position"]["y"] = 7.5, -20
        returned.writestr(name, json.dumps(content | {"figures": [added, other, car]}))
        returned.writestr("meta.json", sent.read("meta.json"))
    assert main(["labels", "import", "download.zip"]) == 1
    assert "Give --exported" in capsys.readouterr().err
    run("import", "download.zip", "--exported", "out/upload.zip")
    shutil.move("download.zip", "out")
    run("import", "out/download.zip")
    (one,) = read_box_table(tmp_path / "boxes.csv")
    assert (one.ids, one.boxes[:, 1].tolist(), one.capture) == ([None, "x", 4], [-20, -1, 7.5], BAND)


def test_a_project_or_its_images_may_move(tmp_path, capsys):
    run("export", "one.csv", "--tool", "labelcloud", "--out", "project")
    (tmp_path / "far/away").mkdir(parents=True)
    run("import", shutil.move("project", "far/away"))
    shutil.move("a.png", "far")
    assert main(["labels", "import", "far/away/project"]) == 1
    assert "is no longer there" in capsys.readouterr().err
    run("import", "far/away/project", "--images", "far")
    assert read_box_table(tmp_path / "boxes.csv")[0].image == tmp_path / "far/a.png"


def test_a_lidars_boxes_and_points_move_together(tmp_path, table, capsys):
    """The camera is 0.5 m above the LiDAR and faces its y, so the LiDAR's (0, 5, 0) is 5 m ahead and 0.5 m down."""
    (tmp_path / "scans").mkdir()
    np.save("scans/a.npy", [[0, 5, 0], [-3, 0, 0.5]])
    (tmp_path / "rig.json").write_text('{"cam2lidar": [[0, -1, 0, 0], [1, 0, 0, 0], [0, 0, 1, 0.5], [0, 0, 0, 1]]}')
    boxes = np.array([[0, 5, 0, 4, 2, 1, math.pi / 2]])
    one = replace(table, names=["car"], boxes=boxes, ignored=[False], ids=[1], in_lidar_frame=True)
    write_box_table(tmp_path / "lidar.csv", [one])
    words = ["export", "lidar.csv", "--tool", "labelcloud", "--out", "project"]
    assert main(["labels", *words]) == 1
    assert "Give --extrinsics" in capsys.readouterr().err
    write_box_table(tmp_path / "unmarked.csv", [replace(one, in_lidar_frame=False, capture=Capture((-45, 45)))])
    assert main(["labels", "export", "unmarked.csv", *words[2:], "--extrinsics", "rig.json"]) == 1
    assert "may be in the LiDAR's frame or the panorama's" in capsys.readouterr().err
    run(*words, "--points", "scans", "--extrinsics", "rig.json")
    assert "For 1 frame, it shows your own point clouds" in capsys.readouterr().out
    points, rgb = cloud(next((tmp_path / "project/pointclouds").glob("*.pcd")))
    np.testing.assert_allclose(points, [[5, 0, -0.5], [0, 3, 0]], atol=1e-5)
    assert rgb[1] == 0xFF0000
    run("import", "project")
    (back,) = read_box_table(tmp_path / "boxes.csv")
    assert not back.in_lidar_frame and back.point_cloud is None
    np.testing.assert_allclose(back.boxes, [[5, 0, -0.5, 4, 2, 1, 0]], atol=1e-4)


def detected(tmp_path, **more):
    found = Detections(torch.tensor(BOXES[:1]).float(), torch.ones(1), torch.zeros(1).long())
    room = RoomLayout(torch.tensor([[9.0, 9], [-9, 9], [-9, -9], [9, -9]]), -1.6, 1.0)
    record = Objects(found, ("car",), ERPCamera(-45, 45, 1.6), room_layout=room).to_json()
    write_json(tmp_path / "run/preds/a.png.json", record | {"source": "../../a.png", **more})


def test_the_output_of_detect_shows_its_depth_without_the_ceiling(tmp_path, capsys):
    detected(tmp_path, files={"depth": "../depth/a.png"})
    write_depth(tmp_path / "run/depth/a.png", np.full((20, 80), 3, np.float32))
    run("export", "run", "--tool", "labelcloud", "--out", "project")
    assert "the points that `detect` estimated" in capsys.readouterr().out
    points, _ = cloud(next((tmp_path / "project/pointclouds").glob("*.pcd")))
    assert np.allclose(np.linalg.norm(points, axis=1), 3) and 0.5 < points[:, 2].max() < 0.8
    run("import", "project")
    np.testing.assert_allclose(read_box_table(tmp_path / "boxes.csv")[0].boxes, BOXES[:1], atol=1e-4)


@pytest.mark.parametrize(("source", "name"), [("run/maps/tour", "sofa"), ("run/maps/tour/corrected.csv", "bed")])
def test_a_map_gives_each_stop_its_objects(tmp_path, source, name):
    detected(tmp_path)
    sofa = MapObject(9, "sofa", (100, 54, -1, 2, 1, 1, math.pi / 2), seen=((0, 0),))
    object_map = ObjectMap(("../../preds/a.png.json",), (Stop(0, None, None, Pose(100, 50, 0, math.pi / 2)),), (sofa,))
    object_map.save(tmp_path / "run/maps/tour/map.json")
    write_map_table(tmp_path / "run/maps/tour/corrected.csv", replace(object_map, objects=(replace(sofa, name="bed"),)))
    run("export", source, "--tool", "supervisely", "--out", "project")
    run("import", "project")
    (one,) = read_box_table(tmp_path / "boxes.csv")
    assert (one.names, one.ids) == ([name], [9])
    np.testing.assert_allclose(one.boxes, [[4, 0, -1, 2, 1, 1, 0]], atol=1e-4)


def test_a_maps_folder_gives_the_viewers_corrections(tmp_path):
    detected(tmp_path)
    sofa = MapObject(9, "sofa", (4, 0, -1, 2, 1, 1, 0), seen=((0, 0),))
    object_map = ObjectMap(("../../preds/a.png.json",), (Stop(0, None, None, Pose()),), (sofa,))
    object_map.save(tmp_path / "run/maps/tour/map.json")
    replace(object_map, objects=(replace(sofa, name="bed"),)).save(tmp_path / "run/maps/tour/corrected.json")
    run("export", "run/maps/tour", "--tool", "labelcloud", "--out", "project")
    run("import", "project")
    assert read_box_table(tmp_path / "boxes.csv")[0].names == ["bed"]


def test_nothing_is_overwritten_and_a_failure_leaves_nothing(tmp_path, table, capsys):
    (tmp_path / "taken").mkdir()
    (tmp_path / "taken/mine.json").write_text("[]")
    write_box_table(tmp_path / "long.csv", [table, replace(table, image=tmp_path / "walk.mp4", frame=9)])
    before = sorted(tmp_path.rglob("*"))
    for source, out, message in (("one.csv", "taken", "someone's labels"), ("long.csv", "new", "has no frame 9")):
        assert main(["labels", "export", source, "--tool", "labelcloud", "--out", out]) == 1
        assert message in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


def test_hiding_points_by_sector_gives_what_every_pair_does(monkeypatch):
    monkeypatch.setattr(scenery, "_CHUNK", 100)
    seeded = torch.Generator().manual_seed(0)
    boxes = torch.randn(30, 7, generator=seeded) * torch.tensor([12, 12, 1, 3, 3, 3, 2])
    boxes[:2, :2] = torch.tensor([[-9, 0.01], [0, 0.5]])  # on the seam, and over the camera
    boxes[:, 3:6], boxes[1, 2] = boxes[:, 3:6].abs() + 0.5, 5
    points_m = torch.randn(5000, 3, generator=seeded) * torch.tensor([20, 20, 6])
    expected = hidden_by_boxes(points_m, boxes)
    assert torch.equal(scenery._hidden(points_m, boxes), expected) and 500 < expected.sum() < 4500
