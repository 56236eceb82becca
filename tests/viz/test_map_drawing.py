"""A map's plan and GLB scene."""

import json
import math
from dataclasses import replace

import numpy as np
import pytest
import trimesh
from scipy import ndimage
from toy_walk import EAST_M, NORTH_M, walk_map

from panoomni.geometry.pose import Pose
from panoomni.io.maps import MapObject, ObjectMap, Stop
from panoomni.viz import plan
from panoomni.viz.glb import write_map_glb
from panoomni.viz.plan import draw_plan
from panoomni.viz.style import PALETTE


def test_the_plan_has_x_to_the_right_y_up_and_one_scale():
    bare = tuple(replace(one, position_std_m=None, trail=()) for one in walk_map().objects)
    pixels = np.asarray(draw_plan(replace(walk_map(), objects=bare))).astype(int)[100:]  # below the legend
    found = []
    for colour in PALETTE[:3]:
        parts = ndimage.find_objects(ndimage.label(np.abs(pixels - colour).max(-1) < 70, np.ones((3, 3)))[0])
        rows, columns = max(parts, key=lambda part: pixels[part].size)
        found.append((columns.start, rows.start, columns.stop, rows.stop))
    sofa, lamp, person = np.reshape(found, (3, 2, 2))
    px_per_m = (lamp.mean(0) - sofa.mean(0))[0] / 4
    assert (sofa[1] - sofa[0]) / px_per_m == pytest.approx([2, 1], abs=0.04)
    assert (person.mean(0) - sofa.mean(0)) / px_per_m == pytest.approx([1, 11], abs=0.04)


def test_every_object_of_a_long_drive_gets_its_id_written(monkeypatch):
    path = tuple(Stop(0, at, at, Pose(10.0 * at, 200 * math.sin(at / 20))) for at in range(100))
    cars = [(at, side, path[at].pose) for at in range(100) for side in (0, 1)]
    objects = tuple(
        MapObject(1000 + 2 * at + side, "car", (pose.x_m, pose.y_m + 16 * side - 8, 0, 4.4, 1.8, 1.5, 0), best_stop=at)
        for at, side, pose in cars
    )
    written, write = set(), plan._Sheet.write
    monkeypatch.setattr(plan._Sheet, "write", lambda *given: write(*given) and not written.add(given[1]))
    draw_plan(ObjectMap((), path, objects))
    assert written >= {str(one.id) for one in objects}


@pytest.mark.parametrize("stops", [1, 4])
def test_a_map_with_no_objects_is_drawn(stops, tmp_path):
    empty = ObjectMap((), (walk_map().path[0],) * stops, ())
    assert len(draw_plan(empty).getcolors(10**6)) > 2
    write_map_glb(tmp_path / "map.glb", empty)
    assert np.isfinite(trimesh.load(tmp_path / "map.glb").bounds).all()


def test_the_scene_keeps_millimetres_at_utm_coordinates(tmp_path):
    object_map = walk_map()
    sofa = replace(object_map.objects[0], box=(EAST_M - 2.003, NORTH_M + 7.001, 0.5, 2, 1, 1, math.pi / 2))
    write_map_glb(path := tmp_path / "map.glb", replace(object_map, objects=(sofa,)))
    data, scene = path.read_bytes(), trimesh.load(path)
    header = json.loads(data[20 : 20 + int.from_bytes(data[12:16], "little")])
    origin_m = header["scenes"][0]["extras"]["origin_m"]

    def bounds_m(name):
        matrix, geometry = scene.graph[name]
        vertices = trimesh.transform_points(scene.geometry[geometry].vertices, matrix).astype(np.float32)
        points = vertices[:, [0, 2, 1]] * (1, -1, 1) + origin_m - (EAST_M, NORTH_M, 0)  # glTF's y is up
        return np.array([points.min(0), points.max(0)])

    assert bounds_m("1 sofa") == pytest.approx(np.array([[-2.503, 6.001, 0], [-1.503, 8.001, 1]]), abs=1e-4)
    assert bounds_m("path") == pytest.approx(np.array([[0, 0, 1.5], [0, 3, 1.5]]), abs=0.05)
