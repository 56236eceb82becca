"""Each tool's files, typed out for boxes that were worked out on paper, as `panoomni labels import` reads them."""

import json
import math
import zipfile

import numpy as np
import pytest
from PIL import Image

from panoomni.cli.main import main
from panoomni.io.box_table import read_box_table
from panoomni.io.label_tools import files, recognise

# A car 10 m ahead and 2 m to the left, which faces 30 degrees to the left.
YAW = math.radians(30)
CAR = [10, 2, -1, 4, 2, 1.5, YAW]


def xyz(*values):
    return dict(zip("xyz", values, strict=True))


def sustech(rotation=(0, 0, YAW), size=(4, 2, 1.5), name="Car", centre=(10, 2, -1)):
    psr = {"position": xyz(*centre), "scale": xyz(*size), "rotation": xyz(*rotation)}
    return {"s/label/a.json": [{"obj_id": "7", "obj_type": name, "psr": psr}], "s/lidar/a.pcd": ""}


def label_cloud(stored_as, rotation=None, **box):
    if rotation:
        sides = {"length": 4, "width": 2, "height": 1.5}
        box = {"centroid": xyz(10, 2, -1), "dimensions": sides, "rotations": xyz(*rotation)}
    content = {"folder": "pointclouds", "filename": "a.pcd", "objects": [{"name": "car", **box}]}
    return {"labels/a.json": content} | ({"labels/_classes.json": {"format": stored_as}} if stored_as else {})


def figure(size, rotation):
    geometry = {"position": xyz(10, 2, -1), "dimensions": xyz(*size), "rotation": xyz(*rotation)}
    return {"objectKey": "k", "geometryType": "cuboid_3d", "geometry": geometry}


def sly(colour, size, rotation, tags=()):
    meta = {"classes": [{"title": "car", "shape": "cuboid_3d", "color": colour}]}
    owner = {"key": "k", "classTitle": "car", "tags": tags}
    return {"meta.json": meta, "ds0/ann/a.pcd.json": {"objects": [owner], "figures": [figure(size, rotation)]}}


def vertices():
    """From the back right, clockwise from above: the bottom, and then the top."""
    (cos, sin), corners = (math.cos(YAW), math.sin(YAW)), ((-2, -1), (-2, 1), (2, 1), (2, -1))
    return [[10 + x * cos - y * sin, 2 + x * sin + y * cos, z] for z in (-1.75, -0.25) for x, y in corners]


SUPERVISELY = sly("#FF0000", (2, 4, 1.5), (0, 0, math.radians(-60)))
EPISODE = {
    "meta.json": SUPERVISELY["meta.json"],
    "run/frame_pointcloud_map.json": {"0": "b.pcd", "1": "a.pcd"},
    "run/annotation.json": {
        "objects": [{"key": "k", "classTitle": "car"}],
        "frames": [{"index": 1, "figures": SUPERVISELY["ds0/ann/a.pcd.json"]["figures"]}],
    },
}
CUBOID = {"type": "cuboid_3d", "label_id": 1, "position": CAR[:3], "scale": CAR[3:6], "rotation": [0, 0, YAW]}
DATUMARO = {
    "annotations/default.json": {
        "categories": {"label": {"labels": [{"name": "bus"}, {"name": "car"}]}},
        "items": [{"id": "a", "annotations": [CUBOID, CUBOID | {"attributes": {"outside": True}}]}],
    }
}
KITTI_ROW = {"labels/a.txt": f"car 0 0 0 0 0 0 0 1.5 2 4 10 2 -1 {YAW}\n"}
PROJECTS = {
    "sustech": ("SUSTechPOINTS", sustech()),
    "sustech fusion": ("SUSTechPOINTS", {"s/label/a.json": {"objs": sustech()["s/label/a.json"]}}),
    "centroid_abs": ("labelCloud", label_cloud("centroid_abs", (0, 0, 30))),
    "centroid_abs with no list": ("labelCloud", label_cloud(None, (0, 0, 30))),
    "centroid_rel": ("labelCloud", label_cloud("centroid_rel", (0, 0, YAW))),
    "vertices": ("labelCloud", label_cloud("vertices", vertices=vertices())),
    "kitti_untransformed": ("labelCloud", {"labels/_classes.json": {"format": "kitti_untransformed"}} | KITTI_ROW),
    "supervisely": ("Supervisely", SUPERVISELY),
    "episode": ("Supervisely", EPISODE),
    "cvat": ("CVAT", sly("", (4, 2, 1.5), (0, 0, YAW))),
    "datumaro": ("CVAT", DATUMARO),
}


@pytest.fixture(autouse=True)
def panoramas(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "images").mkdir()
    for stem in "ab":
        Image.new("RGB", (64, 32)).save(tmp_path / "images" / f"{stem}.jpg")


def save(folder, project, encoding="utf-8"):
    for name, content in project.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(content if isinstance(content, str) else json.dumps(content), encoding)
    return folder


def zipped(path, project):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as file:
        for name, content in project.items():
            file.writestr(name, content if isinstance(content, str | bytes) else json.dumps(content))
    return path


def imported(source, *flags, images=("--images", "images")):
    assert main(["labels", "import", str(source), *images, *flags]) == 0
    return read_box_table(next(one for one in source.parents if (one / "boxes.csv").exists()) / "boxes.csv")


def refusal(capsys, source, *flags):
    assert main(["labels", "import", str(source), *flags]) == 1
    assert not (source.parent / "boxes.csv").exists()
    return capsys.readouterr().err


@pytest.mark.parametrize("pack", [save, zipped])
@pytest.mark.parametrize("case", PROJECTS)
def test_every_format_gives_the_same_car(tmp_path, capsys, case, pack):
    tool, project = PROJECTS[case]
    source = pack(tmp_path / ("project.zip" if pack is zipped else "project"), project)
    assert recognise(source) == tool
    first, *others = imported(source)
    assert (first.image.name, first.names, first.in_lidar_frame) == ("a.jpg", ["car"], True)
    np.testing.assert_allclose(first.boxes, [CAR], atol=1e-4)
    assert [(one.image.name, one.names) for one in others] == [("b.jpg", [])] * (case == "episode")
    printed = capsys.readouterr()
    assert "--extrinsics FILE" in printed.out and not printed.err


@pytest.mark.parametrize("case", ["sustech", "centroid_rel", "vertices", "supervisely", "datumaro"])
def test_one_label_file_is_enough_even_as_windows_saves_it(tmp_path, case):
    tool, project = PROJECTS[case]
    source = save(tmp_path / "project", project, "utf-16") / next(name for name in project if "meta" not in name)
    source = source.rename(source.with_suffix(".JSON"))
    assert recognise(source) == tool
    np.testing.assert_allclose(imported(source)[0].boxes, [CAR], atol=1e-4)


def test_other_files_are_no_tools(tmp_path):
    save(tmp_path, {"boxes.json": [{"image": "a.jpg", "class": "car"}], "bad.zip": "no zip", "meta.json": {"a": 1}})
    assert [recognise(tmp_path / name) for name in ("", "boxes.json", "bad.zip", "absent")] == [None] * 4


# A quarter turn about x and one about z. About the box's own axes that stands its length upright and lays its width
# along -x. About the cloud's, its length goes along y and its width upright.
QUARTERS = (math.pi / 2, 0, math.pi / 2)


@pytest.mark.parametrize(
    ("project", "expected"),
    [
        (sustech(QUARTERS), [2, 1.5, 4, 180]),
        (sly("", (4, 2, 1.5), QUARTERS), [2, 1.5, 4, 180]),
        (label_cloud("centroid_abs", (90, 0, 90)), [4, 1.5, 2, 90]),
    ],
    ids=["sustech", "cvat", "labelcloud"],
)
def test_each_tool_turns_in_its_own_order(tmp_path, project, expected):
    box = imported(save(tmp_path / "project", project))[0].boxes[0]
    np.testing.assert_allclose([*box[3:6], abs(math.degrees(box[6]))], expected, atol=1e-3)


def test_a_leaning_box_is_reported_and_stood_upright(tmp_path, capsys):
    (one,) = imported(save(tmp_path / "project", label_cloud("centroid_abs", (0, 20, 30))))
    np.testing.assert_allclose(one.boxes, [CAR], atol=1e-4)
    assert "The most is 20 degrees, for a 'car'" in capsys.readouterr().err


def test_cars_that_lie_across_their_heading_are_reported(tmp_path, capsys):
    source = save(tmp_path / "project", sly("", (2, 4, 1.5), (0, 0, math.radians(-60))))
    imported(source)
    assert "--tool supervisely" in capsys.readouterr().err
    np.testing.assert_allclose(imported(source, "--tool", "supervisely")[0].boxes, [CAR], atol=1e-4)


def test_an_empty_frame_is_kept_and_an_unlabelled_one_is_not(tmp_path, capsys):
    project = sustech() | {"s/label/b.json": [], "s/lidar/c.pcd": ""}
    first, second = imported(save(tmp_path / "project", project))
    assert (first.ids, first.point_cloud.name, second.image.name, second.names) == ([7], "a.pcd", "b.jpg", [])
    assert "no label file were left out: c (1 in all)" in capsys.readouterr().err


def test_only_a_track_of_cvat_has_an_id(tmp_path):
    track = sly("", (4, 2, 1.5), (0, 0, 0), [{"name": "keyframe", "value": "true"}])
    assert imported(save(tmp_path / "track", track))[0].ids == [1]
    assert imported(save(tmp_path / "shape", PROJECTS["cvat"][1]))[0].ids == [None]


def test_scenes_that_repeat_a_stem_find_their_own_panoramas(tmp_path):
    project = {}
    for scene, x_m in (("north", 10), ("south", 20)):
        project[f"{scene}/label/0.json"] = sustech(centre=(x_m, 0, 0))["s/label/a.json"]
        (tmp_path / "images" / scene).mkdir()
        Image.new("RGB", (64, 32)).save(tmp_path / "images" / scene / "0.png")
    found = imported(save(tmp_path / "data", project))
    assert [(one.image.parent.name, one.boxes[0, 0]) for one in found] == [("north", 10), ("south", 20)]


def test_a_zip_gives_its_panorama_and_nothing_leaves_its_folder(tmp_path):
    Image.new("RGB", (64, 48)).save(tmp_path / "front.jpg")
    wide, narrow = ((tmp_path / name).read_bytes() for name in ("images/a.jpg", "front.jpg"))
    images = {"s/camera/round/a.jpg": wide, "s/camera/front/a.jpg": narrow, "s/../../a.jpg": wide}
    (one,) = imported(zipped(tmp_path / "project.zip", sustech() | images), "--camera-frame", images=())
    assert one.image == tmp_path / "boxes_images/s/camera/round/a.jpg" and one.image.read_bytes() == wide
    assert not one.in_lidar_frame and not (tmp_path / "a.jpg").exists()


def test_convert_names_the_tool_and_takes_its_boxes_only_with_extrinsics(tmp_path, capsys):
    source, convert = save(tmp_path / "project", sustech()), ["convert", "custom", "--out-dir", "data", "--labels"]
    assert main([*convert, str(source)]) == 1
    assert "labels from SUSTechPOINTS" in capsys.readouterr().err
    imported(source)
    assert main([*convert, "boxes.csv"]) == 1
    assert "--extrinsics" in capsys.readouterr().err


def test_every_earlier_table_is_kept(tmp_path):
    (tmp_path / "boxes.csv").write_text("a day's work")
    for _ in range(2):
        imported(save(tmp_path / "project", sustech()))
    assert (tmp_path / "boxes.earlier-1.csv").read_text() == "a day's work"
    assert (tmp_path / "boxes.earlier-2.csv").read_bytes() == (tmp_path / "boxes.csv").read_bytes()


@pytest.mark.parametrize(
    ("project", "message"),
    [
        (label_cloud(None, (0, 0, 1.5)), "--angles"),
        (label_cloud("centroid_rel", (0, 0, 270)), "do not look like the radians"),
        (label_cloud("centroid_abs", (0, 0, -1.5)), "do not look like the degrees"),
        (label_cloud("vertices", vertices=[*vertices()[1:], vertices()[0]]), "not a cuboid's"),
        ({"labels/_classes.json": {"format": "kitti"}} | KITTI_ROW, "`kitti` format"),
        (sustech(size=(4, 0, 1)), "holds nothing"),
        (sustech(centre=(1, None, 0)), "not three numbers"),
        (sustech(centre=(9000, 0, 0)), "Give metres"),
        (sustech() | {"s/label/b.json": '[{"psr": '}, "b.json is not valid JSON"),
        (sustech() | {"s/label/b.json": [{"obj_type": "Car"}]}, "it lacks 'psr'"),
        (sustech() | SUPERVISELY | {"s/meta.json": {}, "meta.json": {}}, "SUSTechPOINTS and Supervisely"),
        ({"s/label/z.json": sustech()["s/label/a.json"]}, "holds no panorama for 1 of the 1 frames: z"),
        ({"notes.txt": "nothing"}, "holds no cuboids"),
    ],
)
def test_what_cannot_be_read_for_sure_is_refused(tmp_path, capsys, project, message):
    assert message in refusal(capsys, save(tmp_path / "project", project), "--images", "images")


def test_the_unit_of_angles_can_be_given(tmp_path):
    source = save(tmp_path / "project", label_cloud(None, (0, 0, YAW)))
    np.testing.assert_allclose(imported(source, "--angles", "radians")[0].boxes, [CAR], atol=1e-4)


def test_a_zip_that_unpacks_to_too_much_is_refused(tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(files, "MAX_FILE_BYTES", 1000)
    source = zipped(tmp_path / "project.zip", sustech() | {"s/label/b.json": "[]" + " " * 1000})
    assert "is larger than" in refusal(capsys, source, "--images", "images")
