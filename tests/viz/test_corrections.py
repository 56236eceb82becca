"""Correcting and saving, without the page."""

import csv
import errno
import math
import os
import shutil
from dataclasses import replace

import numpy as np
import pytest
import shapely.affinity
from toy_walk import EAST_M, NORTH_M, walk_map, write_results, write_walk

from panoomni.errors import PanoOmniError
from panoomni.io.maps import MapObject, ObjectMap, read_map
from panoomni.io.record_index import RecordIndex
from panoomni.viz.viewer import map_document
from panoomni.viz.viewer.handles import dragged
from panoomni.viz.viewer.library import Library, viewable
from panoomni.viz.viewer.outlines import Shown, picked
from panoomni.viz.viewer.saving import ChangedElsewhereError
from panoomni.viz.viewer.session import Session

MAP, RESULT = "Map of walk.mp4", "walk.mp4"


@pytest.fixture
def out(tmp_path):
    return write_walk(tmp_path)


@pytest.fixture
def folder(out):
    return out / "maps/walk.mp4"


def opened(out, name, image=None):
    return Session(Library(viewable(out), image).open(name))


def relabel(session, number, name, step=0):
    session.go_to(step)
    session.select(number)
    session.relabel(name)


def save(session, **options):
    return session.document.corrections.save(**options)


def rows_of(table):
    with table.open(encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def classes_in(table):
    return {(int(row["frame"]), row["class"]) for row in rows_of(table)}


def files_in(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.suffix != ".lock"}


@pytest.mark.parametrize("given", ["", "maps", "maps/walk.mp4", "maps/walk.mp4/map.json"])
def test_a_map_is_found_from_any_of_its_paths(out, folder, given):
    assert viewable(out / given) == [folder, *[out / "preds/walk.mp4.jsonl"] * (not given)]


def test_a_record_is_found_by_its_frame_also_after_the_file_is_replaced(out):
    index, object_map = RecordIndex(out / "preds/walk.mp4.jsonl"), walk_map()
    assert index.read(2)[0]["time_s"] == 1.0
    trap = replace(object_map.objects[0], name='"frame": 2')
    write_results(out, replace(object_map, path=object_map.path[::3], objects=(trap,)))
    assert index.read(3)[0]["time_s"] == 1.5
    with pytest.raises(PanoOmniError, match="no record of frame 2"):
        index.read(2)


def test_a_moving_object_is_shifted_all_along_its_trail(out, folder):
    session = opened(out, MAP)
    session.go_to(2)
    session.select(3)
    session.set_box((EAST_M, NORTH_M - 5, 0.9, 0.8, 0.6, 1.8, 0.0))
    save(session)
    rows = [row for row in rows_of(folder / "boxes.csv") if row["id"] == "3"]
    found = [[float(row[key]) for key in ("frame", "x_m", "y_m", "length_m")] for row in rows]
    assert np.array(found) == pytest.approx(np.array([[1, -6, 1, 0.8], [2, -7, 0, 0.8], [3, -8, -1, 0.8]]), abs=1e-3)


@pytest.mark.parametrize("name", [MAP, RESULT])
def test_undo_retraces_any_changes_and_redo_repeats_them(out, name):
    session, random = opened(out, name), np.random.default_rng(0)

    def everything():
        return [session.document.objects(step) for step in range(4)]

    history = [everything()]
    for turn in range(30):
        session.go_to(int(random.integers(4)))
        session.select(session.objects[-1].id)
        if (choice := random.integers(3)) == 0 or len(session.objects) < 2:
            session.add("box", session.document.pose(session.step)[:3], (1, random.normal(), -0.5))
        elif choice == 1:
            session.delete()
        else:
            for size_m in (1, 2 + turn):  # one drag
                session.set_box((*session.selected.box[:3], size_m, 1, 1, 0), "drag")
        history.append(everything())
    for expected in history[-2::-1]:
        session.undo()
        assert everything() == expected
    assert not session.document.corrections.is_unsaved
    for expected in history[1:]:
        session.undo(redo=True)
        assert everything() == expected


@pytest.mark.parametrize(("name", "below"), [(MAP, "maps/walk.mp4"), (RESULT, "")])
def test_each_save_keeps_the_earlier_table_and_leaves_the_rest_alone(out, name, below):
    (out / below / "boxes.7.csv").write_text("mine")
    before, session, tables = files_in(out), opened(out, name), []
    for label in ("a", "b", "c"):
        relabel(session, 1, label)
        save(session)
        tables.append((out / below / "boxes.csv").read_bytes())
    save(session)
    assert files_in(out).items() > before.items() and len(set(tables)) == 3
    assert [(out / below / f"boxes.{number}.csv").read_bytes() for number in (8, 9)] == tables[:2]
    assert not (out / below / "boxes.10.csv").exists()
    assert opened(out, name).objects[0].name == "c"


def test_a_full_disk_leaves_the_map_and_its_table_as_they_were(out, monkeypatch):
    relabel(session := opened(out, MAP), 1, "a")
    save(session)
    before = files_in(out)
    relabel(session, 1, "b")

    def fail(_, path):
        path.write_text("half")
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(ObjectMap, "save", fail)
    with pytest.raises(OSError, match=r"No space.*corrected\.json"):
        save(session)
    assert files_in(out) == before and session.document.is_unsaved


def test_only_checked_frames_go_into_the_table_with_their_hidden_boxes(out):
    session = opened(out, RESULT)
    with pytest.raises(PanoOmniError, match="No image is checked"):
        save(session)
    session.least_score = 0.5
    session.accept()
    session.go_to(1)
    session.keep_shown()
    session.go_to(3)
    session.least_score = 1
    session.keep_shown()
    save(session)
    assert classes_in(out / "boxes.csv") == {(0, "sofa"), (0, "lamp"), (1, "sofa"), (1, "person"), (3, "")}
    for step in (0, 1, 3):
        session.go_to(step)
        session.revert()
    save(session)
    assert not (out / "boxes.csv").exists() and len(classes_in(out / "boxes.1.csv")) == 5


def test_what_a_user_typed_in_the_table_outlasts_a_save(out):
    (out / "boxes.csv").write_text(
        "image;frame;id;class;x_m;y_m;z_m;length_m;width_m;height_m;yaw_deg;ignore;split\n"
        "../walk.mp4;0;left;crowd;3,5;0;0;1;1;1;0;1;val\n../walk.mp4;0;1;sofa;7;2;-1;2;1;1;0;0;val\n"
    )
    relabel(session := opened(out, RESULT), 1, "couch")
    relabel(session, 2, "light", step=1)
    save(session)
    rows = [(row["id"], row["class"], row["ignore"], row["split"]) for row in rows_of(out / "boxes.csv")]
    assert rows[:2] == [("left", "crowd", "1", "val"), ("1", "couch", "0", "val")] and rows[3][1::2] == (
        "light",
        "train",
    )


def test_a_table_that_cannot_be_read_is_reported_and_not_replaced(out):
    (out / "boxes.csv").write_text("my,own\n1,2\n")
    relabel(session := opened(out, RESULT), 1, "a")
    assert "cannot be read" in session.document.notes(0)[0]
    with pytest.raises(PanoOmniError, match=r"boxes\.csv"):
        save(session)
    assert (out / "boxes.csv").read_text() == "my,own\n1,2\n"


def test_a_table_that_could_not_be_opened_again_is_not_saved(out):
    relabel(session := opened(out, RESULT), 2, "a")
    save(session)
    before = files_in(out)
    session.set_box(session.objects[0].box)
    with pytest.raises(PanoOmniError, match="The new table"):
        save(session)
    assert files_in(out) == before


def test_two_viewers_share_a_table_unless_they_change_the_same_frame(out):
    first, second = opened(out, RESULT), opened(out, RESULT)
    relabel(first, 1, "a")
    relabel(second, 1, "b", step=1)
    save(first), save(second)
    assert classes_in(out / "boxes.csv") > {(0, "a"), (1, "b")}
    relabel(first, 1, "c", step=1)
    with pytest.raises(ChangedElsewhereError):
        save(first)
    save(first, overrule=True)
    assert classes_in(out / "boxes.csv") > {(0, "a"), (1, "c")} and (1, "b") in classes_in(out / "boxes.2.csv")


def test_closing_saves_every_file_and_sets_aside_what_it_cannot(out, folder):
    library = Library(viewable(out))
    relabel(Session(library.open(MAP)), 1, "mine")
    relabel(Session(library.open(RESULT)), 1, "a")
    relabel(other := opened(out, MAP), 1, "theirs")
    save(other)
    assert "unsaved-corrected.1.json" in " ".join(library.close())
    assert read_map(folder / "unsaved-corrected.1.json").objects[0].name == "mine"
    assert read_map(folder / "corrected.json").objects[0].name == "theirs"
    assert (0, "a") in classes_in(out / "boxes.csv")


def test_corrections_outlast_a_new_run_with_other_frames(out, folder):
    for name in (MAP, RESULT):
        relabel(session := opened(out, name), 1, "couch")
        save(session)
        assert "run again" not in " ".join(opened(out, name).document.notes(0))
    expected = [row for row in rows_of(folder / "boxes.csv") if row["frame"] in "02"]
    os.utime(out / "boxes.csv", (1e9, 1e9))
    earlier = walk_map()
    write_results(out, replace(earlier, path=earlier.path[::2], objects=(replace(earlier.objects[0], name="bench"),)))
    for name in (RESULT, MAP):
        session = opened(out, name)
        assert session.objects[0].name == "couch" and "run again" in " ".join(session.document.notes(0))
    assert session.document.crop(session.objects[0]) is None
    assert "no longer hold 2" in save(session) and rows_of(folder / "boxes.csv") == expected
    session.go_to(3)
    session.revert()
    assert session.step == 1 and session.objects[0].name == "bench"
    assert "run again" not in " ".join(session.document.notes(0))


def test_the_table_of_a_long_map_is_thinned_and_says_so(out, folder, monkeypatch):
    save(session := opened(out, MAP))
    expected = [row for row in rows_of(folder / "boxes.csv") if row["frame"] in "02"]
    monkeypatch.setattr(map_document, "MAX_TABLE_IMAGES", 3)
    assert "one in 2" in save(session) and rows_of(folder / "boxes.csv") == expected
    assert len(read_map(folder / "corrected.json").path) == 4


@pytest.mark.parametrize("name", [MAP, RESULT])
def test_the_table_names_a_video_where_it_has_moved_to(out, name):
    moved = shutil.move(out.with_name("walk.mp4"), out.with_name("moved.mp4"))
    relabel(session := opened(out, name, moved), 1, "a")
    save(session)
    table = session.document.corrections.table
    assert {(table.parent / row["image"]).resolve() for row in rows_of(table)} == {moved.resolve()}


def test_saved_corrections_follow_a_video_that_has_moved(out):
    relabel(session := opened(out, RESULT), 1, "a")
    save(session)
    moved = shutil.move(out.with_name("walk.mp4"), out.with_name("moved.mp4"))
    session = opened(out, RESULT, moved)
    assert session.objects[0].name == "a" and not session.document.corrections.is_unsaved
    relabel(session, 1, "b", step=1)
    save(session)
    assert {row["image"] for row in rows_of(out / "boxes.csv")} == {"../moved.mp4"}
    assert classes_in(out / "boxes.csv") > {(0, "a"), (1, "b")}


@pytest.mark.parametrize(("typed", "meant"), [(" SOFA\u00a0", "sofa"), ("Fire  Door", "fire door"), ("椅子", "椅子")])
def test_a_typed_class_is_the_one_that_the_table_will_hold(out, typed, meant):
    session = opened(out, RESULT)
    relabel(session, 2, session.class_named(typed))
    save(session)
    assert session.objects[1].name == opened(out, RESULT).objects[1].name == meant


def test_each_handle_changes_only_its_own_part_of_a_box():
    box = (1.0, 2.0, 0.5, 4.0, 2.0, 1.0, math.pi / 2)  # its front is at y = 4, and its right side at x = 2
    wxyz = (math.cos(0.25), 0, 0, math.sin(0.25))
    assert dragged(box, "ground", np.array([3, 4, 9]), wxyz) == pytest.approx((3, 4, 0.5, 4, 2, 1, 0.5))
    assert dragged(box, "lift", np.array([3, 4, 9]), wxyz) == pytest.approx((1, 2, 9, *box[3:]))
    assert dragged(box, "front", np.array([1, 5, 0.5]), None) == pytest.approx((1, 2.5, 0.5, 5, 2, 1, box[6]))
    assert dragged(box, "right", np.array([1, 2, 0.5]), None) == pytest.approx((0.5, 2, 0.5, 4, 1, 1, box[6]))
    assert dragged(box, "top", np.array([1, 2, -3]), None) == pytest.approx((1, 2, 0.005, 4, 2, 0.01, box[6]))


def test_a_level_ray_picks_the_footprints_that_shapely_finds_on_it():
    random = np.random.default_rng(0)
    boxes = random.uniform([-5, -5, -1, 0.3, 0.3, 0.5, -3], [5, 5, 1, 3, 3, 2, 3], (60, 7))
    shown = [Shown(MapObject(at, "a", tuple(box)), tuple(box), (0, 0, 0)) for at, box in enumerate(boxes)]
    for x, y in random.normal(size=(20, 2)):
        ray, expected = shapely.LineString([(0, 0), (1e3 * x, 1e3 * y)]), set()
        for at, (east, north, z, length, width, height, yaw) in enumerate(boxes):
            upright = shapely.box(east - length / 2, north - width / 2, east + length / 2, north + width / 2)
            if abs(z) < height / 2 and ray.intersects(shapely.affinity.rotate(upright, yaw, use_radians=True)):
                expected.add(at)
        assert set(picked(shown, (0, 0, 0), (x, y, 0))) == expected
