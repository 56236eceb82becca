"""Labels that come from `detect`, from a map, or for a video's frames."""

import csv
import json
import math
import shutil
from dataclasses import replace
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import ROOT, boxes_of, convert, labels_of, run_convert
from PIL import Image

from panoomni.cli.main import main
from panoomni.data.infos import read_infos, record_camera
from panoomni.data.stored_panorama import StoredPanorama
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.structures import Detections
from panoomni.io import video
from panoomni.io.box_table import labelled_image, read_box_table, write_box_table
from panoomni.io.capture import Capture
from panoomni.io.map_table import write_map_table
from panoomni.io.maps import MapObject, ObjectMap, Stop
from panoomni.io.object_table import write_object_table
from panoomni.io.photos import read_photo
from panoomni.io.results import Objects, json_line, read_results, write_json
from panoomni.io.rig_presets import RIG_PRESETS
from panoomni.paths import SAMPLE_PANORAMA

BOX = [4.0, 1.0, -1.0, 2.0, 1.0, 1.0, 0.5]
HEADER = "image,frame,id,class,x_m,y_m,z_m,length_m,width_m,height_m,yaw_deg,ignore"


def found(*boxes, camera=ERPCamera(-40, 20, 1.5), name="crate", **more):  # noqa: B008
    count = len(boxes)
    detections = Detections(torch.tensor(boxes).reshape(-1, 7), torch.full((count,), 0.2), torch.zeros(count).long())
    return Objects(detections, (name,), camera, **more)


@pytest.fixture
def film(tmp_path):
    """Twenty frames at uneven times, each as bright as ten times its number."""
    with video.write_video(tmp_path / "walk.mp4", Fraction(5)) as add:
        for index in range(20):
            add(Image.new("RGB", (192, 32), (10 * index,) * 3), 0.2 * index + 0.5 * (index > 7))
    return tmp_path / "walk.mp4"


def write_results(out, frames):
    (out / "preds").mkdir(parents=True)
    records = (one.to_json() | dict(frame=at, time_s=at / 5, source="../../walk.mp4") for at, one in frames.items())
    (out / "preds/walk.mp4.jsonl").write_text("".join(map(json_line, records)))


def frames_shown(out, records):
    return [round(StoredPanorama.of_record(one, out).read().mean() / 10) for one in records]


def convert_film(film, rows, *flags, header=HEADER):
    film.with_name("boxes.csv").write_text("\n".join([header, *rows]))
    return convert("custom", film.with_name("data"), "--labels", film.with_name("boxes.csv"), "--rig", "shapes", *flags)


def test_a_videos_frames_are_taken_by_number_and_its_end_is_held_out(film, capsys):
    rows = [f"walk.mp4,{at},{rest}" for at in range(1, 23) for rest in ("7,crate,4,1,-1,2,1,1,0,", ",,9,9,0,1,1,1,0,1")]
    splits = convert_film(film, rows[::-1], "--every", 2)
    assert frames_shown(film.with_name("data"), splits["train"]) == [*range(1, 19, 2)]
    assert frames_shown(film.with_name("data"), splits["val"]) == [19]
    assert sorted(labels_of(splits["val"][0])) == [-1, 0] and splits["val"][0]["token"] == "walk.mp4/000019"
    assert "has no frame 21. Its frames are 0 to 19" in capsys.readouterr().out


def test_a_whole_video_can_be_one_split(film):
    splits = convert_film(film, [f"walk.mp4,{at},,crate,4,1,-1,2,1,1,0," for at in range(5)], "--split", "test")
    assert {split: len(records) for split, records in splits.items()} == {"test": 5}


def test_a_video_is_decoded_once_whatever_the_splits_and_not_again_on_a_second_run(film, monkeypatch):
    decoded, frames = [], video.Video.__iter__
    monkeypatch.setattr(video.Video, "__iter__", lambda self: (decoded.append(f.index) or f for f in frames(self)))
    rows = [f"walk.mp4,{at},,crate,4,1,-1,2,1,1,0,,{'val' if at % 2 else 'train'}" for at in range(20)]
    for _ in range(2):
        splits = convert_film(film, rows, header=f"{HEADER},split")
    assert frames_shown(film.with_name("data"), splits["val"]) == [*range(1, 20, 2)]
    assert [index for index in decoded if index] == [*range(1, 20)]


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (",,a,4,1,-1,2,1,1,0,", "is a video, so give"),
        ("2.5,,a,4,1,-1,2,1,1,0,", "whole number"),
        ("1.000,,,,,,,,,,", "digits alone"),
        ("1,,a,4,1,-1,2,1,1,0,maybe", "1 for yes"),
    ],
)
def test_a_doubtful_frame_or_ignore_is_refused(film, capsys, cells, message):
    film.with_name("boxes.csv").write_text(f"{HEADER}\nwalk.mp4,{cells}")
    assert run_convert("custom", film.with_name("data"), "--root-path", film.parent) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize(("shift", "ap"), [(0, 1), (1, 0)])
def test_a_videos_results_are_scored_frame_by_frame(film, tmp_path, shift, ap):
    def box(at):
        return [10 * math.cos(at), 10 * math.sin(at), *BOX[2:6], 0]

    convert_film(film, [f"walk.mp4,{at},,crate,{','.join(map(str, box(at)))}," for at in range(20) if at % 2 == 0])
    write_results(tmp_path / "out", {at: found(box(at + shift)) for at in range(20)})
    files = [tmp_path / "out/preds/walk.mp4.jsonl", tmp_path / "data/custom_infos_val.pkl"]
    assert main(["evaluate", *map(str, files), "--metric", "street", "--no-check", "--work-dir", str(tmp_path)]) == 0
    report = json.loads((tmp_path / "report_test.json").read_text())
    assert (report["data"]["panoramas"], report["metrics"]["pano/mAP"]) == (2, pytest.approx(ap))


def edit(path, change, saved=None, **dialect):
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    columns, rows = list(rows[0]), change(rows)
    with (saved or path).open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(dict.fromkeys([*columns, *rows[0]])), **dialect)
        writer.writeheader()
        writer.writerows(rows)


def test_detects_table_is_read_back_as_a_spreadsheet_saved_it(film, tmp_path, capsys):
    write_results(tmp_path / "out", {at: found(*[BOX] * (at != 4), name="=Crate") for at in range(0, 12, 2)})

    def german(rows):
        rows = [row for row in rows if row["frame"] != "6"]
        rows[1] = dict(file="walk.mp4", frame="2")
        return [{key: text if key == "file" else text.replace(".", ",") for key, text in row.items()} for row in rows]

    edit(write_object_table(tmp_path / "out"), german, tmp_path / "out/mine.csv", delimiter=";")
    splits = convert("custom", tmp_path / "data", "--labels", tmp_path / "out/mine.csv")
    records = splits["train"] + splits["val"]
    assert frames_shown(tmp_path / "data", records) == [0, 2, 4, 8, 10]
    assert [len(one["instances"]) for one in records] == [1, 0, 0, 1, 1]
    torch.testing.assert_close(boxes_of(records[0]), torch.tensor([BOX]))
    assert record_camera(records[0]) == ERPCamera(-40, 20, 1.5)
    assert read_infos(tmp_path / "data/custom_infos_val.pkl", "")[0]["categories"] == {"=crate": 0}
    said = capsys.readouterr()
    assert "1 frames of walk.mp4 are in no row" in said.out and "note" not in said.err


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (dict(distance_m=6), "only x_m and y_m"),
        (dict(frame=1), "did not take frame 1"),
        (dict(file="a.jpg"), "no result for"),
    ],
)
def test_an_edit_of_detects_table_that_would_be_lost_is_refused(film, tmp_path, capsys, cells, message):
    write_results(tmp_path / "out", {0: found(BOX)})
    edit(table := write_object_table(tmp_path / "out"), lambda rows: [rows[0] | cells])
    assert run_convert("custom", tmp_path / "data", "--labels", table) == 1
    assert message in capsys.readouterr().err


def test_the_results_of_an_earlier_release_are_converted_after_their_video_has_moved(tmp_path, capsys):
    (tmp_path / "out/preds").mkdir(parents=True)
    stored = Path(shutil.copy(ROOT / "tests/releases/0.3.0/video.jsonl", tmp_path / "out/preds/video.mp4.jsonl"))
    results, table = list(read_results(stored)), write_object_table(tmp_path / "out")
    with video.write_video(tmp_path / "moved/video.mp4", Fraction(2)) as add:
        for record, _ in results:
            add(Image.new("RGB", (384, 64)), record["time_s"])
    assert run_convert("custom", tmp_path / "data", "--labels", table) == 1
    assert "--root-path" in capsys.readouterr().err
    first = convert("custom", tmp_path / "data", "--labels", table, "--root-path", tmp_path / "moved")["train"][0]
    torch.testing.assert_close(boxes_of(first), results[0][1].found.boxes, atol=1e-4, rtol=0)


@pytest.fixture(scope="module")
def room():
    return np.array(Image.open(SAMPLE_PANORAMA).convert("RGB").resize((512, 256)))


@pytest.mark.parametrize("form", ["tilted", "stereo", "part", "cylinder", "padded"])
def test_a_photo_is_read_as_detect_read_it_even_by_way_of_a_written_table(tmp_path, room, form):
    rgb, capture = {
        "tilted": (room[64:192], Capture((-45, 45), None, 12.34, -5.6, 1.2)),
        "stereo": (np.vstack([room, np.roll(room, 2, 1)]), Capture()),
        "part": (room[64:192, :256], Capture(hfov_deg=180)),
        "cylinder": (room[96:160], Capture(projection="cylindrical")),
        "padded": (np.pad(room, ((40, 40), (0, 0), (0, 0))), Capture()),
    }[form]
    Image.fromarray(rgb).save(source := tmp_path / "my  ｒoom.png")  # noqa: RUF001
    photo = read_photo(source, capture)
    objects = found(BOX, camera=photo.panorama.camera, placement=photo.placement, layout=photo.layout)
    write_json(
        tmp_path / f"out/preds/{source.name}.json", record := objects.to_json() | dict(source=f"../../{source.name}")
    )
    write_box_table(written := tmp_path / "other/boxes.csv", [labelled_image(record, objects, tmp_path / "out/preds")])
    again = read_photo((one := read_box_table(written)[0]).image, one.capture)
    assert np.array_equal(again.rgb, photo.rgb) and again.panorama.camera == photo.panorama.camera
    (record,) = convert("custom", tmp_path / "data", "--labels", write_object_table(tmp_path / "out"))["train"]
    assert record_camera(record) == photo.panorama.camera
    assert np.abs(StoredPanorama.of_record(record, tmp_path / "data").read().astype(int) - photo.rgb).mean() < 2


@pytest.fixture
def mapped(film, tmp_path):
    """The camera faces north and goes east, a metre a frame, in UTM coordinates."""
    write_results(tmp_path / "out", {at: found() for at in range(5)})
    path = tuple(Stop(0, at, at / 5, Pose(500_000.25 + at, 5_400_000.125, 1.5, math.pi / 2)) for at in range(5))
    crate = MapObject(3, "crate", (500_002.25, 5_400_004.126, 0.5, 2, 1, 1, 0), 0.7, seen=((0, 1),))
    object_map, folder = ObjectMap(("../../preds/walk.mp4.jsonl",), path, (crate,)), tmp_path / "out/maps/walk.mp4"
    object_map.save(folder / "map.json")
    write_map_table(folder / "map.csv", object_map)
    replace(object_map, objects=(replace(crate, name="Pallet"),)).save(folder / "corrected.json")
    edit(folder / "map.csv", lambda rows: [rows[0] | {"class": "pallet"}], folder / "mine.csv")
    return folder


@pytest.mark.parametrize("name", ["map.json", "map.csv", "corrected.json", "mine.csv"])
def test_one_object_of_a_map_labels_every_frame(mapped, tmp_path, name):
    splits = convert("custom", tmp_path / "data", "--labels", mapped / name)
    wanted = torch.tensor([[4.001, at - 2, -1, 2, 1, 1, -math.pi / 2] for at in range(5)])
    torch.testing.assert_close(torch.cat([boxes_of(one) for one in splits["train"] + splits["val"]]), wanted)
    assert [labels_of(one) for one in splits["train"]] == [[0]] * 4  # it was followed in only the first two
    categories = read_infos(tmp_path / "data/custom_infos_val.pkl", "")[0]["categories"]
    assert list(categories) == ["crate" if name.startswith("map") else "pallet"]


@pytest.mark.parametrize(
    ("more", "folder", "message"),
    [
        (dict(image="walk.mp4"), ".", "has a map's columns"),
        (dict(Filename="a.jpg"), ".", "column 'filename', but none named image"),
        (dict(frame=3), ".", "column 'frame', but none named image"),
        ({}, "..", "no map.json is beside it"),
        (dict(x_m=2, y_m=4), ".", "from the camera's path"),
    ],
)
def test_boxes_in_the_world_and_boxes_in_an_image_are_never_confused(mapped, tmp_path, capsys, more, folder, message):
    edit(mapped / "map.csv", lambda rows: [rows[0] | more], table := mapped / folder / "mine.csv")
    assert run_convert("custom", tmp_path / "data", "--labels", table) == 1
    assert message in capsys.readouterr().err


def test_a_rigs_mask_hides_the_nadir_in_training_as_in_detection(tmp_path):
    Image.new("RGB", (360, 180), "white").save(tmp_path / "a.png")
    (tmp_path / "boxes.csv").write_text(f"{HEADER}\na.png,,,crate,4,1,-1,2,1,1,0,")
    (record,) = convert("custom", tmp_path / "data", "--root-path", tmp_path, "--rig", "tripod")["train"]
    detected = read_photo(tmp_path / "a.png", RIG_PRESETS["tripod"].under(Capture())).rgb
    for rgb in (StoredPanorama.of_record(record, tmp_path / "data").read(), detected):
        assert rgb[:160].all() and not rgb[160:].any()


def test_flags_outrank_a_rig():
    jrdb = RIG_PRESETS["jrdb"]
    # Its calibration has a focal length of 482.924 pixels, and the horizon at row 209.383 of 480.
    edges_deg = np.degrees(np.arctan(np.array([209.383 - 480, 209.383]) / 482.924))
    assert jrdb.under(Capture()).lat_range_deg == pytest.approx(edges_deg, abs=0.05)
    assert jrdb.under(Capture((-20, 20))) == Capture((-20, 20), projection="cylindrical")
    assert jrdb.under(Capture(projection="eac")) == Capture(projection="eac")
    assert RIG_PRESETS["tripod"].under(Capture(mask="body.png")).mask_below_deg is None


def test_another_tools_labels_get_the_command_that_imports_them(tmp_path, capsys):
    (label := tmp_path / "my scene/label/000.json").parent.mkdir(parents=True)
    label.write_text(json.dumps([dict(obj_id="1", obj_type="Car", psr=dict(position=dict(x=1, y=2, z=0)))]))
    for flag, path in (("--labels", label), ("--root-path", label.parents[1])):
        assert run_convert("custom", tmp_path / "data", flag, path) == 1
        assert f"panoomni labels import '{path}'" in capsys.readouterr().err
