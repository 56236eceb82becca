"""Folders, video, resuming and exports. They use PanoGSDet, which is the quicker model."""

import csv
import os
import pickle
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import av
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from rooms import small_panogsdet

from panoomni import Detector
from panoomni.cli.main import main
from panoomni.geometry.boxes import box_corners
from panoomni.geometry.placement import Placement
from panoomni.io.capture import Capture
from panoomni.io.maps import read_map
from panoomni.io.photos import read_photo
from panoomni.io.results import read_results
from panoomni.models.model_file import save_model
from panoomni.paths import exclusive


def detect(source, out, *flags):
    return main(["detect", str(source), "--model", "panogsdet", "--out-dir", str(out), *map(str, flags)])


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    """The flags for an untrained model, where only the files matter."""
    save_model(small_panogsdet(), path := tmp_path_factory.mktemp("small") / "model.safetensors")
    return "--model", path


@pytest.fixture
def runs(monkeypatch):
    """The photos that the model is run on. It is interrupted once they number `runs.limit`."""

    class Runs(list):
        limit = None

    seen, run = Runs(), Detector.run

    def counted(self, photo, *args, **keywords):
        if len(seen) == seen.limit:
            raise KeyboardInterrupt
        seen.append(photo.placement)
        return run(self, photo, *args, **keywords)

    monkeypatch.setattr(Detector, "run", counted)
    return seen


def files_in(folder):
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())


def test_an_interrupted_batch_resumes_and_reuses_only_what_still_holds(tmp_path, room, small, runs, capsys):
    photos, out = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    for index in range(3):
        Image.fromarray(room[::2, ::2]).save(photos / f"{index}.jpg")
    runs.limit = 2
    assert detect(photos, out, *small) == 130
    assert files_in(out) == ["preds/0.jpg.json", "preds/1.jpg.json", "vis/0.jpg.png", "vis/1.jpg.png"]
    runs.limit = None

    def redone(*flags):
        runs.clear()
        assert detect(photos, out, *small, *flags) == 0
        return len(runs)

    assert redone("--resume") == 1 and capsys.readouterr().out.count("kept from an earlier run") == 2
    Image.fromarray(room[1::2, ::2]).save(photos / "0.jpg")
    (out / "vis/1.jpg.png").unlink()
    assert redone("--resume") == 2
    (photos / "0.jpg").unlink(), (photos / "1.jpg").unlink()
    assert redone("--resume") == 0 and redone() == 1
    for flags in (["--score-thr", 0.2], ["--pitch", 1], ["--camera-height", 1.5], ["--export", "glb"]):
        assert redone("--resume", *flags) == 1


def test_two_images_at_once_give_what_each_does_alone_and_in_order(tmp_path, room, capsys):
    for index in range(4):
        Image.fromarray(room[index::2, ::2]).resize((512, 256)).save(tmp_path / f"{index}.png")
    (tmp_path / "1.png").write_bytes(b"")
    before, boxes = torch.get_num_threads(), []
    for threads in (1, 2):
        torch.set_num_threads(threads)
        assert detect(tmp_path, tmp_path / "out") == 1 and torch.get_num_threads() == threads
        assert re.findall(r"(\d)\.png:", capsys.readouterr().out) == ["0", "2", "3"]
        boxes.append([next(read_results(path))[1].found.boxes for path in sorted(tmp_path.glob("out/preds/*"))])
    torch.set_num_threads(before)
    torch.testing.assert_close(*boxes, atol=1e-3, rtol=0)


def test_a_video_has_a_record_a_frame_ids_that_hold_and_a_film(turning_video, tmp_path, runs):
    assert detect(turning_video, tmp_path / "whole", "--export", "csv") == 0
    records = list(read_results(tmp_path / "whole/preds/walk 1.MP4.jsonl"))
    assert [(one["frame"], round(one["time_s"], 3)) for one, _ in records] == [(n, n / 5) for n in range(6)]
    beds = [next(one for one in objects if one["class"] == "bed") for _, objects in records]
    assert len({bed["id"] for bed in beds}) == 1 and np.ptp([bed["bearing_deg"] for bed in beds]) > 270
    with av.open(str(tmp_path / "whole/vis/walk 1.MP4.mp4")) as film:
        assert [round(frame.time, 3) for frame in film.decode(video=0)] == [n / 5 for n in range(6)]
    assert (tmp_path / "whole/objects.csv").read_text().count('"bed"') >= 6
    (bed,) = (one for one in read_map(tmp_path / "whole/maps/walk 1.MP4/map.json").objects if one.name == "bed")
    assert bed.seen == ((0, 5),) and max(Image.open(tmp_path / "whole/maps/walk 1.MP4" / bed.crop).size) == 256

    runs.clear()
    runs.limit = 4
    assert detect(turning_video, tmp_path / "parts") == 130
    (journal,) = files_in(tmp_path / "parts")
    with (tmp_path / "parts" / journal).open("a") as file:
        file.write('{"format_version": 1, "cla')
    runs.limit = None
    assert detect(turning_video, tmp_path / "parts", "--resume") == 0 and len(runs) == 6
    assert files_in(tmp_path / "parts") == [name for name in files_in(tmp_path / "whole") if name != "objects.csv"]
    for name in files_in(tmp_path / "parts"):
        assert (tmp_path / "parts" / name).read_bytes() == (tmp_path / "whole" / name).read_bytes()


def test_each_frame_takes_its_own_pose(turning_video, tmp_path):
    (tmp_path / "poses.csv").write_text("frame,pitch_deg,camera_height_m\n0,0,1.4\n4,30,0.5\n")
    assert detect(turning_video, tmp_path, "--every", 4, "--poses", tmp_path / "poses.csv") == 0
    first, second = (record for record, _ in read_results(tmp_path / "preds/walk 1.MP4.jsonl"))
    assert (first["camera"]["height_m"], second["camera"]["height_m"], second["frame"]) == (1.4, 0.5, 4)
    assert np.array(second["camera_from_level"])[:, 0] == pytest.approx([3**0.5 / 2, 0, -0.5])


def test_bad_files_are_reported_and_the_rest_go_on(turning_video, room, tmp_path, capsys):
    content = turning_video.read_bytes()
    (tmp_path / "a cut.mp4").write_bytes(content[: len(content) // 4])
    (tmp_path / "b list.mp4").write_text(f"ffconcat version 1.0\nfile '{turning_video.name}'\n")
    (tmp_path / "c.insv").write_bytes(content)
    (tmp_path / "d\x1b[2J.heic").write_bytes(b"")
    Image.fromarray(room).save(tmp_path / "e.webp")
    assert detect(tmp_path, tmp_path / "out") == 1
    printed = capsys.readouterr()
    cut, playlist, raw, empty = printed.err.splitlines()
    assert "cannot be read as a video" in cut and "cannot be read as a video" in playlist and "Insta360" in raw
    assert "d\\x1b[2J.heic cannot be read" in empty and "4 of 5 files failed" in printed.out
    assert [name for name in files_in(tmp_path / "out") if "unfinished" not in name] == [
        "preds/e.webp.json",
        "vis/e.webp.png",
    ]


def test_another_sources_result_is_never_replaced(tmp_path, room, small, capsys):
    out = tmp_path / "out"
    for day, turn in (("monday", 0), ("tuesday", 256)):
        (tmp_path / day).mkdir()
        Image.fromarray(np.roll(room, turn, 1)).save(tmp_path / day / "R001.jpg")
    assert detect(tmp_path / "monday", out, *small) == 0
    first = {name: (out / name).read_bytes() for name in files_in(out)}
    for _ in range(2):
        assert detect(tmp_path / "tuesday/R001.jpg", out, *small, "--resume") == 0
        assert "is saved as tuesday/R001.jpg" in capsys.readouterr().out
    assert files_in(out) == sorted([*first, "preds/tuesday/R001.jpg.json", "vis/tuesday/R001.jpg.png"])
    assert all((out / name).read_bytes() == content for name, content in first.items())
    (tmp_path / "monday").rename(tmp_path / "moved")
    assert detect(tmp_path / "moved", out, *small, "--resume") == 0
    assert "kept from an earlier run" in capsys.readouterr().out and len(files_in(out)) == 4


def test_a_failed_rewrite_keeps_every_good_file_and_names_the_one_that_failed(tmp_path, room, capsys):
    resource = pytest.importorskip("resource")
    Image.fromarray(room).save(tmp_path / "a.jpg")
    out, limits = tmp_path / "out", resource.getrlimit(resource.RLIMIT_FSIZE)
    assert detect(tmp_path / "a.jpg", out) == 0
    good = {name: (out / name).read_bytes() for name in files_in(out)}
    resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, limits[1]))  # the JSON fits, and the drawing does not
    try:
        status = detect(tmp_path / "a.jpg", out, "--score-thr", 0.1)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 1 and str(out / "vis/a.jpg.png") in capsys.readouterr().err
    assert {name: (out / name).read_bytes() for name in files_in(out)} == good


def test_a_folder_takes_one_run_and_keeps_other_peoples_files(tmp_path, room, capsys):
    Image.fromarray(room).save(tmp_path / "a.jpg")
    (out := tmp_path / "out").joinpath("preds").mkdir(parents=True)
    foreign = {"a.jpg.json": '{"annotations": []}', "list.json": "[1, 2]", "log.jsonl": "{}\n", "empty.json": ""}
    for name, text in foreign.items():
        (out / "preds" / name).write_text(text)
    with exclusive(out):
        assert detect(tmp_path / "a.jpg", out) == 1 and "Another run is writing" in capsys.readouterr().err
    (left_by_a_kill := out / "preds" / f".{'0a' * 16}.partial").touch()
    assert detect(tmp_path / "a.jpg", out, "--export", "csv") == 0 and not left_by_a_kill.exists()
    assert '"bed"' in (out / "objects.csv").read_text() and capsys.readouterr().err.count("left out") == len(foreign)
    assert all((out / "preds" / name).read_text() == text for name, text in foreign.items())


def test_a_tilt_is_found_said_and_stored_and_a_flag_outranks_it(tmp_path, room, room_outputs, capsys):
    tilted = Placement(pitch_deg=12, roll_deg=-9).restore(torch.from_numpy(room).permute(2, 0, 1), room.shape[:2])
    Image.fromarray(np.vstack([tilted.permute(1, 2, 0).numpy()] * 2)).save(tmp_path / "a.png")
    assert detect(tmp_path / "a.png", tmp_path / "out") == 0
    ((_, objects),), ((_, level),) = (
        read_results(next(one.glob("preds/*"))) for one in (tmp_path / "out", room_outputs)
    )
    assert (objects.placement.pitch_deg, objects.placement.roll_deg) == pytest.approx((12, -9), abs=1)
    assert objects.layout.window == [0, 0, 1, 0.5]
    assert re.search("left eye.*\n.*levelled", capsys.readouterr().out)
    beds = [next([one["x_m"], one["y_m"]] for one in found if one["class"] == "bed") for found in (objects, level)]
    assert beds[0] == pytest.approx(beds[1], abs=0.25)
    assert read_photo(tmp_path / "a.png", Capture(roll_deg=0)).placement == Placement()


def test_the_exports_hold_the_results_boxes_and_names_stay_text(room_outputs):
    ((_, objects),) = read_results(room_outputs / "preds/=1+1 <b>é.jpg.json")
    rows = list(csv.DictReader((room_outputs / "objects.csv").open(encoding="utf-8-sig")))
    assert len(rows) == len(objects) > 2 and {row["file"] for row in rows} == {"'=1+1 <b>é.jpg"}
    assert [float(row["z_m"]) for row in rows] == pytest.approx(objects.found.boxes[:, 2].tolist(), abs=1e-3)
    parts = trimesh.load(room_outputs / "glb/=1+1 <b>é.jpg.glb").dump()
    x, up, back = np.concatenate([part.vertices for part in parts if len(part.vertices) == 8]).T  # glTF's axes
    corners = box_corners(objects.found.boxes).flatten(0, 1).double()
    assert (
        len(x) == len(corners) and torch.cdist(corners, torch.tensor(np.stack([x, -back, up], 1))).amin(1).max() < 1e-3
    )


def test_a_range_map_has_the_images_own_pixels_whatever_its_tilt(room, room_outputs):
    detector, level_mm = Detector("panogsdet"), np.array(Image.open(next(room_outputs.glob("depth/*"))))
    upside_down = detector(room[::-1, ::-1], roll_deg=180)
    assert np.median(np.abs(upside_down.range_map()[::-1, ::-1] - level_mm / 1000)) < 0.01


def test_a_result_of_the_first_release_opens(tmp_path):
    (tmp_path / "a.json").write_text(
        '{"format_version": 1, "classes": ["car"], "box_type_3d": "LiDAR", '
        '"camera": {"lat_min_deg": -90.0, "lat_max_deg": 90.0, "height_m": null}, '
        '"labels_3d": [0], "scores_3d": [0.5], "bboxes_3d": [[3, 4, -2, 4, 2, 1, 0]]}'
    )
    ((_, objects),) = read_results(tmp_path / "a.json")
    assert " ".join(str(objects).split()).endswith("1 car 0.50 5.0 m 53 deg left 4.00 x 2.00 x 1.00 0 deg")
    assert next(iter(objects))["z_m"] == -1.5


@pytest.mark.parametrize("name", ["best.pth", "BEST.PT", "best.safetensors", "config.py"])
def test_nothing_given_as_a_model_is_run(tmp_path, room, name, capsys):
    class Marker:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    program = f"import os; os.mkdir({str(tmp_path / 'ran')!r})".encode()
    (tmp_path / name).write_bytes(program if name.endswith(".py") else pickle.dumps(Marker()))
    Image.fromarray(room).save(tmp_path / "a.jpg")
    assert main(["detect", str(tmp_path / "a.jpg"), "--model", str(tmp_path / name), "--out-dir", str(tmp_path)]) == 1
    assert "safetensors" in capsys.readouterr().err and not (tmp_path / "ran").exists()


def test_help_answers_within_a_second():
    def seconds():
        start = time.perf_counter()
        subprocess.run([shutil.which("panoomni", path=Path(sys.executable).parent), "--help"], check=True)
        return time.perf_counter() - start

    assert min(seconds() for _ in range(3)) < 1


def test_a_walk_that_leaves_the_house_keeps_its_rooms(turning_video, tmp_path, monkeypatch):
    matches = iter([99.0, -99.0])
    monkeypatch.setattr("panoomni.models.outdoors._outdoor_logit", lambda *_: next(matches))
    assert detect(turning_video, tmp_path, "--every", 3) == 0
    (_, outside), (_, inside) = read_results(tmp_path / "preds/walk 1.MP4.jsonl")
    assert all(outside.bridged) and len(inside) > 0 and "outdoor" in outside.notes[0]
