"""What each stop of a map sees, and a map's table once it is corrected."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.pose import Pose
from panoomni.geometry.room_layout import RoomLayout
from panoomni.geometry.sight import hidden_by_boxes, points_in_boxes
from panoomni.geometry.structures import Detections
from panoomni.io.map_labels import map_labels
from panoomni.io.map_table import read_map_table, write_map_table
from panoomni.io.maps import MapObject, ObjectMap, Stop
from panoomni.io.results import Objects, json_line

ROOM = RoomLayout(torch.tensor([[5.0, 5], [-5, 5], [-5, -5], [5, -5]]), -1.5, 1.2)


def standing_still(folder, objects, room=None):
    record = Objects(Detections.none(), (), ERPCamera(-40, 20), room_layout=room).to_json() | dict(source="a.mp4")
    (folder / "a.jsonl").write_text("".join(json_line(record | dict(frame=at)) for at in range(3)))
    return ObjectMap(("a.jsonl",), tuple(Stop(0, at, at, Pose()) for at in range(3)), tuple(objects))


def cube(name, x, y, z=0.0, side=1.0, **more):
    return MapObject(sum(name.encode()), name, (x, y, z, side, side, side, 0.0), **more)


def ignored_at_each_stop(folder, *objects, room=None):
    labels = map_labels(standing_still(folder, objects, room), folder)
    return [dict(zip(one.names, one.ignored, strict=True)) for one in labels]


def test_what_a_room_shows(tmp_path):
    first, second, _ = ignored_at_each_stop(
        tmp_path,
        cube("plain", 2, 0),
        cube("behind it", 4, 0, seen=((1, 1),)),
        cube("on its shelf", 2, 0, side=0.3),
        cube("overhead", 0, 1, 3),
        cube("small", -4, 0, side=0.1),
        cube("a speck", 0, 4, side=0.02),
        cube("next door", 0, -7, seen=((1, 1),)),
        cube("down the hall", -8, 12),
        room=ROOM,
    )
    assert first == {"plain": False, "behind it": True, "on its shelf": False, "small": True, "next door": True}
    assert second == first | {"behind it": False}


def test_outdoors_the_view_is_open_as_far_as_what_is_followed(tmp_path):
    followed = [cube(name, x, y, seen=((0, 2),)) for name, x, y in (("a", -6, 0), ("b", 0, -6), ("far", 25, 3))]
    added = [cube("near", -3, 3), cube("before the far one", 20, 0), cube("round a corner", 0, 20)]
    first, *_ = ignored_at_each_stop(tmp_path, *followed, *added)
    assert [name for name, skip in first.items() if skip] == ["round a corner"] and len(first) == 6


@pytest.mark.parametrize(("count", "is_ignored"), [(4, False), (5, True)])
def test_it_takes_several_followed_objects_to_show_that_the_view_is_short(tmp_path, count, is_ignored):
    followed = [cube(f"chair {at}", -3, at - 2, seen=((0, 2),)) for at in range(count)]
    assert ignored_at_each_stop(tmp_path, *followed, cube("added", 7, 0))[0]["added"] == is_ignored


def test_nothing_beyond_100_m_is_labelled_unless_the_view_is_open_that_far(tmp_path):
    blocks = [cube("at 90", 0, 90, side=4), cube("at 120", 0, -120, side=4), cube("at 170", -170, 0, side=4)]
    near = cube("near", 5, 5, seen=((0, 2),))
    first, second, _ = ignored_at_each_stop(tmp_path, *blocks, near, cube("far", 1, -150, seen=((1, 1),)))
    assert [name for name in first if name.startswith("at")] == ["at 90"]
    assert [name for name in second if name.startswith("at")] == ["at 90", "at 120"] and not second["far"]


def test_a_moving_object_is_labelled_along_its_trail_alone(tmp_path):
    walker = cube("person", 3, 0, seen=((1, 2),), trail=((1, 3, 0, 0, 0), (2, 3, 1, 0, 1)))
    labels = list(map_labels(standing_still(tmp_path, [walker]), tmp_path))
    assert [one.boxes.tolist() for one in labels] == [
        [],
        [[3, 0, 0, 1, 1, 1, 0]],
        [pytest.approx([3, 1, 0, 1, 1, 1, 1])],
    ]


def test_a_map_whose_results_were_replaced_is_refused(tmp_path):
    object_map = replace(standing_still(tmp_path, []), path=(Stop(0, 7, 1.0, Pose()),))
    with pytest.raises(PanoOmniError, match="lacks frame 7"):
        list(map_labels(object_map, tmp_path))


def test_sight_agrees_with_a_ray_tracer():
    rng = np.random.default_rng(0)
    box, points = [2.0, 1, 0.3, 3, 1, 2, 0.7], rng.uniform([0, -1, -2], [6, 4, 2], (500, 3))
    pose = trimesh.transformations.compose_matrix(angles=(0, 0, box[6]), translate=box[:3])
    hits, rays, _ = trimesh.creation.box(box[3:6], pose).ray.intersects_location(0 * points, points)
    passed = np.bincount(rays[np.linalg.norm(hits, axis=1) < np.linalg.norm(points[rays], axis=1)], minlength=500)
    given = torch.from_numpy(points), torch.tensor([box], dtype=torch.float64)
    assert hidden_by_boxes(*given).tolist() == (passed == 2).tolist() and (passed == 2).sum() > 50
    assert points_in_boxes(*given)[:, 0].tolist() == (passed == 1).tolist() and (passed == 1).sum() > 10


TRAIL = ((0, -3, 0, 0, 0), (1, -3, 2, 0, 0), (2, -3, 4, 0, 0))
MEMBERS = (
    MapObject(1, "chair", (2, 0, 0, 0.5, 0.5, 1, 0), 0.61, seen=((0, 0),)),
    MapObject(2, "chair", (2, 0.6, 0, 0.5, 0.5, 1, 0), 0.62, seen=((1, 1),)),
    MapObject(3, "table", (3, 3, 0, 2, 1, 0.8, 0.5), 0.63, seen=((2, 2),)),
    MapObject(4, "person", (-3, 0, 0, 0.5, 0.5, 1.7, 0), 0.64, seen=((0, 2),), velocity_m_s=(0, 2), trail=TRAIL),
)


def corrected(folder, *rows):
    (folder / "mine.csv").write_text(
        "\n".join(["id,class,x_m,y_m,z_m,length_m,width_m,height_m,yaw_deg,speed_m_s", *rows])
    )
    members = read_map_table(folder / "mine.csv", standing_still(folder, MEMBERS)).objects
    assert len({one.id for one in members}) == len(members)
    return {one.name: one for one in members}


def test_an_unchanged_table_is_the_same_map(tmp_path, capsys):
    write_map_table(tmp_path / "map.csv", object_map := standing_still(tmp_path, MEMBERS))
    for old, new in zip(MEMBERS, read_map_table(tmp_path / "map.csv", object_map).objects, strict=True):
        assert replace(new, box=old.box) == old and new.box == pytest.approx(old.box, abs=1e-5)
    assert not capsys.readouterr().err


def test_rows_are_changed_deleted_and_added(tmp_path):
    found = corrected(
        tmp_path,
        "1,stool,3.5,0,0,.5,.5,1,90,0",  # farther along its ray than its place alone would allow
        "2,chair,2,.6,0,.5,.5,1,0,0",
        "2,copy,0,-4,0,.5,.5,1,0,0",
        ",cup,3,3,.2,.1,.1,.1,0,",  # where the deleted table was
        "4,child,-3,0,0,.4,.4,1.2,0,2",
    )
    seen = {name: one.seen for name, one in found.items()}
    assert seen == dict(stool=((0, 0),), chair=((1, 1),), copy=(), cup=(), child=((0, 2),))
    assert found["stool"].box == (3.5, 0, 0, 0.5, 0.5, 1, math.pi / 2)
    assert found["child"].box_at(2) == (-3, 4, 0, 0.4, 0.4, 1.2, 0)


def test_another_tables_ids_mean_nothing(tmp_path, capsys):
    found = corrected(
        tmp_path,
        "1,chair,2.1,.65,0,.5,.5,1,0,0",
        "2,desk,3.1,3,0,2,1,.8,0,0",
        "3,person,-3,3.9,0,.6,.6,1.8,0,1.9",
        "4,bin,-3,2,0,.5,.5,1.7,0,0",  # on the person's way
        "5,dog,9,9,0,1,.3,.5,0,3",
    )
    assert {name: one.seen for name, one in found.items()} == dict(
        chair=((1, 1),), desk=((2, 2),), person=((0, 2),), bin=()
    )
    assert "row 6: it moves, and the map has no trail" in capsys.readouterr().err


def test_a_speed_of_zero_stops_an_object(tmp_path):
    assert corrected(tmp_path, "4,statue,-3,0,0,.5,.5,1.7,0,0")["statue"].box_at(2)[:2] == (-3, 0)


@pytest.mark.parametrize("velocity_m_s", [(0, 0), (0.02, -0.03)])
def test_an_object_that_pauses_at_its_best_view_keeps_its_trail(tmp_path, velocity_m_s):
    object_map = standing_still(tmp_path, (replace(MEMBERS[3], velocity_m_s=velocity_m_s),))
    write_map_table(tmp_path / "map.csv", object_map)
    assert read_map_table(tmp_path / "map.csv", object_map).objects[0].trail == TRAIL
