import math
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import shapely
import torch
from helpers import convert

from panoomni.data.render.frames import render_frame
from panoomni.data.render.library import Entry, Library
from panoomni.data.render.rigs import Rig
from panoomni.data.render.roles import ROOM_CLASSES, SEMANTIC_IDS, catalogue_role
from panoomni.data.render.rooms import build, camera, furnish_room
from panoomni.data.render.rooms.kinds import KINDS
from panoomni.data.render.rooms.plans import draw_plan, row_of_zones
from panoomni.data.render.rooms.space import Ceiling, Space, Spot
from panoomni.data.render.scene import Scene
from panoomni.geometry.room_layout import RoomLayout

RIG = Rig((-90.0, 90.0), (96, 192), (0.5, 2.0))


@pytest.fixture(scope="module")
def frames():
    return [render_frame(furnish_room, ROOM_CLASSES, Library(), RIG, seed) for seed in range(24)]


def points_of(frame):
    return frame.camera.pixel_rays(*RIG.size_px) * torch.from_numpy(frame.range_m)[..., None]


def test_the_layout_is_where_the_rendered_walls_floor_and_ceiling_are(frames):
    on_outline, under_ceiling = [], []
    for frame in frames:
        points, layout = points_of(frame), frame.layout
        beyond_m = points[..., :2].norm(dim=-1) - layout.column_distances_m(RIG.size_px[1])
        walls = torch.from_numpy(frame.semantic == SEMANTIC_IDS["wall"])
        # The other walls are columns, and what shows through openings.
        on_outline.append(beyond_m[walls].abs().lt(0.03).float().mean())
        under_ceiling.append(abs(points[0, :, 2].median() - layout.ceiling_z_m) < 0.02)
        assert layout.floor_z_m == -frame.camera.height_m and points[-1, :, 2].sub(layout.floor_z_m).abs().max() < 0.02
        assert shapely.Polygon(layout.outline_m).exterior.is_ccw
    assert min(on_outline) > 0.6 and np.median(on_outline) > 0.97 and np.mean(under_ceiling) > 0.8


def test_the_camera_stands_clear_of_everything_in_a_closed_room(frames):
    assert min(frame.range_m.min() for frame in frames) > camera.CLEARANCE_M - 0.03


def test_furniture_that_shows_through_a_doorway_is_labelled(frames):
    floors = [shapely.Polygon(frame.layout.outline_m) for frame in frames]
    inside = [shapely.contains_xy(floor, *frame.boxes[:, :2].T) for floor, frame in zip(floors, frames, strict=True)]
    assert 0.85 < np.concatenate(inside).mean() < 1


def test_a_tripod_changes_the_image_near_the_nadir_and_no_map(monkeypatch):
    def with_tripod(scene, height_m):
        furnish_room(scene, height_m)
        scene.retouch = lambda rgb, rays: camera._paint_nadir(scene.rng, "tripod", rgb, rays)

    monkeypatch.setattr(camera, "cover_nadir", lambda room: None)
    plain, covered = (render_frame(one, ROOM_CLASSES, Library(), RIG, 0) for one in (furnish_room, with_tripod))
    changed = (plain.rgb != covered.rgb).any(-1)
    assert changed[-1].all() and not changed[:80].any()
    assert np.array_equal(plain.range_m, covered.range_m) and np.array_equal(plain.semantic, covered.semantic)


def test_no_plan_crosses_itself_and_many_are_not_convex():
    rng, floors = np.random.default_rng(0), []
    for kind in [*KINDS.values()] * 60:
        zones_m = row_of_zones(rng, [zone[:2] for zone in kind.zones(rng)])
        floors.append(shapely.Polygon(draw_plan(rng, zones_m).outline_m))
    assert all(floor.is_valid and floor.exterior.is_ccw for floor in floors)
    assert 0.15 < np.mean([floor.area < 0.95 * floor.convex_hull.area for floor in floors]) < 0.5


@pytest.mark.parametrize(
    ("name", "kinds"),
    [
        ("bedroom", {"bed"}), ("living room", {"sofa"}), ("open plan", {"sofa", "sink"}), ("kitchen", {"sink"}),
        ("bathroom", {"sink"}), ("study", {"desk"}), ("office", {"desk", "tv"}), ("classroom", {"desk", "chair"}),
        ("meeting room", {"table", "chair"}), ("cafe", {"table", "chair"}), ("hall", {"chair"}), ("corridor", {"door"}),
        ("empty", {"door"}),
    ],
)  # fmt: skip
def test_each_kind_of_room_holds_what_it_is_for(name, kinds):
    scenes = [Scene(Library({"bus": [Entry("bus")]}), np.random.default_rng(seed)) for seed in range(3)]
    built = [
        build._try_room(scene, name, height_m, set()) for scene, height_m in zip(scenes, (0.5, 2, 10), strict=True)
    ]
    assert sum(built) >= 2 and sum(kinds <= {item.kind for item in scene.items} for scene in scenes) >= 2


def test_a_room_is_drawn_again_if_its_main_piece_finds_no_place_but_not_for_ever(monkeypatch):
    monkeypatch.setattr(build, "KINDS", {"bathroom": replace(KINDS["bathroom"], share=1, needs=("bathtub",))})
    scenes = [Scene(Library(), np.random.default_rng(seed)) for seed in range(9)]
    for scene in scenes[:-1]:
        furnish_room(scene, 1.5)
        assert Counter(item.kind for item in scene.items)["bathtub"] == 1
    build.KINDS["bathroom"] = replace(build.KINDS["bathroom"], needs=("bus",))
    furnish_room(scenes[-1], 1.5)
    assert scenes[-1].layout


def test_turned_blocks_are_free_just_when_their_footprints_are():
    rng, outline_m = np.random.default_rng(0), np.array([[0, 0], [6, 0], [5, 3], [3, 3], [3, 5], [0, 5]], float)
    space, free = Space(outline_m, Ceiling((0,), (2.5,))), shapely.Polygon(outline_m)
    outcomes = []
    for _ in range(300):
        spot = Spot(rng.uniform(0, 6, 2), rng.uniform(0, math.tau), rng.uniform(0.2, 1.2, 3))
        footprint = shapely.Polygon(spot.corners_m())
        outcomes.append(space.claim(spot))
        assert free.buffer(0.003).contains(footprint) if outcomes[-1] else not free.contains(footprint)
        free -= footprint if outcomes[-1] else shapely.Polygon()
    assert 10 < sum(outcomes) < 100


def test_an_info_file_holds_the_layout_of_a_room_and_none_for_a_street(tmp_path):
    flags = ["--meshes", "built-in", "--frames", 1, "--size", 64, 32]
    (room,), (street,) = (convert(f"rendered-{one}", tmp_path / one, *flags)["train"] for one in ("rooms", "streets"))
    assert RoomLayout.from_json(room["room"]).floor_z_m == -room["images"]["CAM_ERP"]["camera_height_m"]
    assert "room" not in street


def test_later_roles_take_no_mesh_from_earlier_ones():
    assert catalogue_role("Vase", (0.2, 0.2, 0.4), 0) == "table_prop"
    assert catalogue_role("Vase", (0.3, 0.3, 0.9), 0) == "plant_prop"
