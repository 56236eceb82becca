"""The fitted things of a room, its surfaces, and how mirrors and glass are traced."""

import math

import numpy as np
import pytest

from panoomni.data.render import fittings, textures
from panoomni.data.render.library import Library
from panoomni.data.render.mesh import Material, Mesh, panel, unit
from panoomni.data.render.roles import ROOM_CLASSES, SEMANTIC_IDS
from panoomni.data.render.scene import Item, Light, Scene
from panoomni.data.render.tracer import trace

RED, BLUE = Material((0.8, 0.02, 0.02)), Material((0.02, 0.02, 0.8))
MAKERS = {
    "kitchen": lambda scene, width_m: fittings.kitchen_run(scene, width_m, scene.rng.uniform(2, 3.5)),
    "island": fittings.island,
    "vanity": fittings.vanity,
    "shower": fittings.shower,
    "shelves": fittings.wall_shelves,
    "towels": lambda scene, width_m: fittings.towels(scene.rng, width_m),
    "door": lambda scene, width_m: fittings.door(scene.rng, width_m, 2, scene.rng.choice([0, 0.9, None])),
    "window": lambda scene, width_m: fittings.window(scene.rng, width_m, 0.9, 2.1, scene.rng.random() ** 2),
    "curtains": lambda scene, width_m: fittings.curtains(scene.rng, width_m, 0.05, 2.3),
    "radiator": lambda scene, width_m: fittings.radiator(scene.rng, width_m),
    "mirror": lambda scene, width_m: fittings.mirror(scene.rng, width_m, 1, 2),
    "stairs": lambda scene, width_m: fittings.stairs(scene.rng, width_m, 2.5),
}


def new_scene(seed=0):
    return Scene(Library(), np.random.default_rng(seed))


@pytest.mark.parametrize("name", MAKERS)
def test_a_fitting_stays_within_its_stretch_of_wall(name):
    for seed in range(25):
        scene, width_m = new_scene(seed), 0.4 + 0.16 * seed
        items = MAKERS[name](scene, width_m)
        mesh = Mesh.join([item.mesh for item in items])
        assert np.isfinite(mesh.normals).all() and np.isfinite(mesh.uv).all()
        assert np.abs(mesh.bounds_m[:, 1]).max() <= width_m / 2 + (0.101 if name == "door" else 0.02)
        assert mesh.bounds_m[0, 2] > -0.05 and (name in ("door", "island") or mesh.bounds_m[0, 0] > -0.02)
        assert all(item.kind in SEMANTIC_IDS and (item.yaw_rad == 0) == (item.kind in ROOM_CLASSES) for item in items)


@pytest.mark.parametrize("name", ["kitchen", "vanity"])
def test_a_basin_is_hollow_and_nothing_covers_it(name):
    for seed in range(8):
        scene = new_scene(seed)
        scene.items = MAKERS[name](scene, 3 if name == "kitchen" else 0.8)
        (index,) = (index for index, item in enumerate(scene.items) if item.kind == "sink")
        low, high = scene.items[index].mesh.bounds_m
        scene.camera_m = np.array([high[0] - 0.15, low[1] + 0.35 * (high[1] - low[1]), 1.1])
        traced = trace(scene, np.tile([0.0, 0.0, -1.0], (2, 2, 1)))
        assert traced.item[0, 0] == index
        assert 1.1 - traced.range_m[0, 0] < low[2] + 0.05


def test_an_open_door_swings_into_the_room():
    for seed in range(10):
        shut, ajar = (fittings.door(np.random.default_rng(seed), 0.8, 2, rad)[0].mesh for rad in (0, math.pi / 2))
        assert shut.bounds_m[1, 0] < 0.1
        assert ajar.bounds_m[1, 0] == pytest.approx(0.8, abs=0.02)


def test_each_floor_and_wall_is_a_possible_colour():
    rng = np.random.default_rng(0)
    made = [textures.floor(rng, kind) for kind in textures.FLOORS] + [textures.wall(rng, k) for k in textures.WALLS]
    made += [make(rng) for make in (textures.ceiling, textures.rug, textures.picture) for _ in range(4)]
    assert all(0.005 < material.mean_colour.max() < 1 for material in made)


def two_colours(scene, x_m, join_m):
    """A wall that is blue below y = `join_m` and red above."""
    for material, length_m in ((BLUE, -9), (RED, 9)):
        scene.add_surface(panel((x_m, join_m, -3), (0, length_m, 0), (0, 0, 6), material), "wall")


@pytest.mark.parametrize("indoors", [False, True])
@pytest.mark.parametrize(("pane", "wall_x_m", "join_m"), [(dict(mirror=0.9), -1, 1), (dict(clear=0.9), 4, 0.8)])
def test_a_pane_shows_the_scene_and_keeps_its_own_range(pane, wall_x_m, join_m, indoors):
    """The pane is at x = 2. A ray of slope 0.2 is at y = 1 after 2 m out and 3 m back, and at 0.8 after 4 m out."""
    scene, (slope, rise) = new_scene(), np.meshgrid(np.arange(40) * 0.01 + 0.005, np.linspace(0.04, -0.04, 8))
    scene.items.append(Item(panel((2, -2, -1), (0, 4, 0), (0, 0, 2), Material((0, 0, 0), **pane)), "mirror"))
    two_colours(scene, wall_x_m, join_m)
    if indoors:
        scene.add_surface(panel((-5, -5, 3), (10, 0, 0), (0, 10, 0), Material()), "ceiling")
        scene.lights.append(Light(np.array([1, 0, 2]), np.ones(3), 0.1, 2))
    rays = unit(np.stack([np.ones_like(slope), slope, rise], -1))
    traced = trace(scene, rays)
    assert (traced.item == 0).all()
    np.testing.assert_allclose(traced.range_m, 2 / rays[..., 0], rtol=1e-5)
    np.testing.assert_array_equal(traced.rgb[..., 0] > traced.rgb[..., 2], slope > 0.2)


def test_a_lamp_casts_a_shadow_in_a_room_but_not_through_glass():
    """A board from y = 0 to 2, halfway up to the lamp, shades the floor from y = 0 to 4."""
    x, y = np.meshgrid(np.linspace(-0.2, 0.2, 12), np.linspace(-1, 1, 24), indexing="ij")
    ratios = []
    for board in (Material(), Material(clear=0.95)):
        scene = new_scene()
        scene.camera_m, scene.ambient = np.array([0, 0, 1.0]), np.full((2, 3), 0.05)
        scene.lights.append(Light(np.array([0, 0, 4]), np.ones(3), 0.01, 4))
        for kind, corner, material in (("floor", (-1, -2, 0), Material()), ("ceiling", (-1, 0, 2), board)):
            scene.add_surface(panel(corner, (2, 0, 0), (0, 4 if kind == "floor" else 2, 0), material), kind)
        rgb = trace(scene, unit(np.stack([x, y, -np.ones_like(x)], -1))).rgb
        ratios.append(rgb[:, 16:20].mean() / rgb[:, 4:8].mean())
    assert ratios[0] < 0.6 and ratios[1] > 0.9
