"""Videos and tours through the command, with made-up predictions in place of a network's."""

import csv
import math
from dataclasses import replace
from fractions import Fraction
from unittest import mock

import av
import numpy as np
import pytest
import torch
from PIL import Image
from worlds import Body, gaps_m, sight

from panoomni import Detector
from panoomni.cli.main import main
from panoomni.geometry.pose import Pose
from panoomni.geometry.room_layout import RoomLayout
from panoomni.io.maps import read_map
from panoomni.io.results import read_results
from panoomni.io.video import write_video

CHAIRS = [
    Body(complex(x, y), name="chair", seems=1.15) for x, y in ((0, 2), (2, -2), (3, 3), (5, -1.5), (7, 2.5), (-2, -1))
]
POSES = [Pose(0.25 * index, math.sin(index / 5), 0, index / 6) for index in range(16)]
FLAGS = ["--model", "panogsdet", "--lat-range", "-30", "30", "--pitch", "0", "--stereo", "mono"]


def picture(index):
    """Its brightness tells the stand-in which frame it is."""
    return Image.new("RGB", (384, 64), (30 + 12 * index,) * 3)


@pytest.fixture
def searched(monkeypatch):
    indices = []

    def stand_in(self, photo):
        indices.append(index := round((float(photo.panorama.image.float().mean()) - 30) / 12))
        objects = sight(CHAIRS, POSES[index], 0, np.random.default_rng(index))[0]
        return replace(objects, camera=photo.panorama.camera, placement=photo.placement, method="Made up")

    monkeypatch.setattr(Detector, "sight", stand_in)
    monkeypatch.setattr("panoomni.apis.sequences.FILM_WIDTH_PX", 384)
    return indices


def write_poses(path, key, names, y_sign=1):
    rows = [
        f"{name},{p.x_m},{y_sign * p.y_m},{y_sign * math.degrees(p[3])}\n" for name, p in zip(names, POSES, strict=True)
    ]
    path.write_text("".join([f"{key},x_m,y_m,heading_deg\n", *rows]))
    return ["--poses", str(path)]


def write_walk(path, rate):
    with write_video(path, Fraction(rate), crf=10) as add:
        for index in range(len(POSES)):
            add(picture(index), index / rate)
    return str(path)


def test_a_quick_video_is_searched_five_times_a_second_and_mapped(tmp_path, searched, capsys):
    poses = write_poses(tmp_path / "poses.csv", "frame", range(16))
    command = ["detect", write_walk(tmp_path / "walk.mp4", 10), "--out-dir", str(tmp_path), *FLAGS, *poses]
    assert main(command) == 0 and sorted(searched) == [0, 2, 4, 6, 8, 10, 12, 14, 15]
    assert "6 chair\nMade up ran on 9 frames.\nThe map is in" in capsys.readouterr().out
    found = read_map(tmp_path / "maps/walk.mp4/map.json")
    assert gaps_m(found, CHAIRS).min(0).max() < 0.2 and found.results == ("../../preds/walk.mp4.jsonl",)
    names = {"map.json", "map.csv", "map.glb", "plan.png", "crops", *(f"{number}.jpg" for number in range(1, 7))}
    assert {path.name for path in (tmp_path / "maps/walk.mp4").rglob("*")} == names
    with (tmp_path / "maps/walk.mp4/map.csv").open(encoding="utf-8-sig") as file:
        assert [float(row["x_m"]) for row in csv.DictReader(file)] == [one.box[0] for one in found.objects]
    for index, (record, objects) in enumerate(read_results(tmp_path / "preds/walk.mp4.jsonl")):
        assert record["frame"] == index and objects.pose == pytest.approx(POSES[index], abs=0.05)
        places = dict(zip(objects.track_ids, objects.pose.to_world(objects.found.boxes)[:, :2].tolist(), strict=True))
        assert places == {one.id: pytest.approx(one.box[:2], abs=1e-3) for one in found.objects}
    with av.open(str(tmp_path / "vis/walk.mp4.mp4")) as film:
        assert film.streams.video[0].frames == 16

    (corrections := tmp_path / "maps/walk.mp4/corrected.json").write_text("mine")
    searched.clear()
    assert (
        main([*command, "--search-all", "--every", "3"]) == 0
        and len(searched) == 6
        and corrections.read_text() == "mine"
    )


def test_two_frames_at_once_give_the_same_files(tmp_path, searched):
    poses, threads = write_poses(tmp_path / "poses.csv", "frame", range(16)), torch.get_num_threads()
    video, outputs = write_walk(tmp_path / "walk.mp4", 15), []
    try:
        for count in (1, 2):
            torch.set_num_threads(count)
            out = tmp_path / str(count)
            assert main(["detect", video, "--out-dir", str(out), *FLAGS, *poses]) == 0
            outputs.append(
                {path.relative_to(out): path.read_bytes() for path in out.glob("[mpv]*/**/*.*") if path.is_file()}
            )
    finally:
        torch.set_num_threads(threads)
    assert outputs[0] == outputs[1] and len(outputs[0]) == 12


def test_tilt_is_estimated_between_searched_frames_only_after_a_tilted_one(tmp_path, searched, monkeypatch):
    asked = []

    def estimate(image, _):
        asked.append(index := round((float(image.float().mean()) - 30) / 12))
        return (index / 2, 0.0) if 5 <= index <= 7 else None

    monkeypatch.setattr("panoomni.io.photos.estimate_tilt", estimate)
    flags = [flag for flag in FLAGS if flag not in ("--pitch", "0")]
    assert main(["detect", write_walk(tmp_path / "a.mp4", 15), "--out-dir", str(tmp_path), *flags]) == 0
    assert sorted(asked) == [0, 3, 6, 7, 8, 9, 12, 15]
    pitches_deg = [objects.placement.pitch_deg for _, objects in read_results(tmp_path / "preds/a.mp4.jsonl")]
    assert pitches_deg == [0] * 6 + [3, 3.5] + [0] * 8


def test_wrong_poses_write_nothing_and_the_search_is_kept_for_right_ones(tmp_path, searched, capsys):
    command = ["detect", write_walk(tmp_path / "walk.mp4", 3), "--out-dir", str(tmp_path), *FLAGS, "--resume"]
    assert main([*command, *write_poses(tmp_path / "poses.csv", "frame", range(16), y_sign=-1)]) == 1
    assert "left-handed" in capsys.readouterr().err and not [*tmp_path.glob("maps/*"), *tmp_path.glob("preds/walk*")]
    assert main([*command, *write_poses(tmp_path / "poses.csv", "frame", range(16))]) == 0 and len(searched) == 16
    assert len(read_map(tmp_path / "maps/walk.mp4/map.json").objects) == 6


def test_resuming_with_more_frames_keeps_each_record_on_its_own_frame(tmp_path, searched, monkeypatch):
    stand_in, threads = Detector.sight, torch.get_num_threads()
    monkeypatch.setattr(Detector, "sight", lambda *given: replace(stand_in(*given), notes=(str(given[1].rgb.max()),)))
    command = ["detect", write_walk(tmp_path / "a.mp4", 3), "--out-dir", str(tmp_path), *FLAGS, "--resume"]
    with mock.patch("panoomni.apis.sequences.Mapper.finish", side_effect=KeyboardInterrupt):
        assert main([*command, "--every", "2"]) == 130
    torch.set_num_threads(2)  # so that frames are recalled before earlier ones are stored
    try:
        assert main(command) == 0
    finally:
        torch.set_num_threads(threads)
    greys = [int(objects.notes[0]) for _, objects in read_results(tmp_path / "preds/a.mp4.jsonl")]
    assert greys == pytest.approx([30 + 12 * index for index in range(16)], abs=4)


def test_a_tour_has_one_map_and_goes_on_past_a_bad_photo(tmp_path, searched, capsys):
    (tmp_path / "flat").mkdir()
    for index in range(0, 16, 3):
        picture(index).save(tmp_path / f"flat/{index:02}.png")
    (tmp_path / "flat/04.png").write_bytes(b"")
    poses = write_poses(tmp_path / "poses.csv", "image", [f"{index:02}.png" for index in range(16)])
    command = ["detect", str(tmp_path / "flat"), "--out-dir", str(tmp_path / "out"), *FLAGS, *poses]
    assert main(command) == 1 and "04.png" in capsys.readouterr().err
    found = read_map(tmp_path / "out/maps/flat/map.json")
    assert (
        len(found.results) == len(found.path) == len(found.objects) == 6 and gaps_m(found, CHAIRS).min(0).max() < 0.25
    )
    assert sorted(next(read_results(tmp_path / "out/preds/00.png.json"))[1].track_ids) == [1, 2, 3, 4, 5, 6]
    assert not list((tmp_path / "out/preds").glob(".*"))


def test_a_person_keeps_an_id_from_a_room_to_the_street(tmp_path, monkeypatch):
    outdoors = sight([Body(3, name="pedestrian")], Pose(), 0, np.random.default_rng(0))[0]
    room = RoomLayout(torch.tensor([[-2.0, -2], [5, -2], [5, 5], [-2, 5]]), -1.5, 1.0)
    found = replace(outdoors.found, labels=torch.tensor([0]))
    answers = iter([replace(outdoors, found=found, classes=("pedestrian", "bed"), room_layout=room), outdoors])
    monkeypatch.setattr(Detector, "sight", lambda *_: next(answers))
    assert main(["detect", write_walk(tmp_path / "a.mp4", 30), "--out-dir", str(tmp_path), *FLAGS, "--every", "8"]) == 0
    frames = [objects for _, objects in read_results(tmp_path / "preds/a.mp4.jsonl")]
    assert [[(one["id"], one["class"]) for one in objects] for objects in frames] == [[(1, "pedestrian")]] * 2
    with av.open(str(tmp_path / "vis/a.mp4.mp4")) as film:
        assert len({(frame.width, frame.height) for frame in film.decode()}) == 1
