from dataclasses import replace

import numpy as np
import pytest

from panoomni.data.render import library as library_module
from panoomni.data.render.furniture import GENERATORS, generate
from panoomni.data.render.library import Entry, Library
from panoomni.data.render.mesh import Material, unit
from panoomni.data.render.roles import ROLES
from panoomni.data.render.solids import block, cushion, lathe, tube

# The least and the greatest depth, width and height of the real thing.
SIZES_M = {
    "bed": ((1.85, 0.8, 0.45), (2.5, 2.45, 2)),
    "chair": ((0.4, 0.38, 0.65), (1.1, 1.05, 1.45)),
    "sofa": ((0.75, 1, 0.62), (2.35, 3.5, 1.15)),
    "table": ((0.65, 0.65, 0.7), (1.5, 3.3, 0.82)),
    "coffee_table": ((0.28, 0.35, 0.3), (1.1, 1.45, 0.87)),
    "desk": ((0.5, 0.95, 0.7), (0.85, 1.8, 0.8)),
    "dresser": ((0.35, 0.5, 0.7), (0.6, 1.8, 1.35)),
    "nightstand": ((0.3, 0.35, 0.4), (0.52, 0.65, 0.7)),
    "cabinet": ((0.3, 0.35, 0.4), (0.75, 2.8, 2.35)),
    "shelves": ((0.25, 0.55, 0.7), (0.45, 1.9, 2.2)),
    "fridge": ((0.45, 0.45, 0.75), (0.9, 1.35, 2.05)),
    "tv": ((0.05, 0.45, 0.3), (0.3, 1.6, 1.05)),
    "table_lamp": ((0.13, 0.13, 0.25), (0.55, 0.55, 0.8)),
    "floor_lamp": ((0.2, 0.2, 1.2), (1.4, 0.65, 2.2)),
    "hanging_lamp": ((0.09, 0.2, 0.35), (0.95, 1.25, 0.9)),
    "ceiling_lamp": ((0.07, 0.25, 0.05), (0.65, 1.25, 0.25)),
    "wall_lamp": ((0.08, 0.1, 0.08), (0.35, 0.65, 0.4)),
    "bathtub": ((0.65, 1.45, 0.55), (0.95, 1.85, 0.9)),
    "sink": ((0.35, 0.42, 0.45), (0.65, 1, 1.2)),
}


@pytest.mark.parametrize("role", GENERATORS)
def test_furniture_has_a_real_size_stands_on_the_origin_and_follows_its_seed(role):
    meshes = [generate(role, np.random.default_rng(seed))[0] for seed in [*range(30), 0]]
    for mesh in meshes:
        assert (SIZES_M[role][0] <= mesh.size_m).all() and (mesh.size_m <= SIZES_M[role][1]).all(), mesh.size_m
        np.testing.assert_allclose(mesh.bounds_m[0], mesh.size_m * [-0.5, -0.5, 0], atol=1e-5)
        assert np.isfinite(mesh.normals).all() and np.isfinite(mesh.uv).all()
        assert len(mesh.materials) <= 16
    np.testing.assert_array_equal(meshes[0].corners, meshes[-1].corners)
    assert len({tuple(mesh.size_m) for mesh in meshes}) > 20
    assert np.median([len(mesh.corners) for mesh in meshes]) < 4000


@pytest.mark.parametrize("role", ["bed", "chair", "sofa"])
def test_seats_and_beds_have_their_backs_behind(role):
    for seed in range(20):
        points = generate(role, np.random.default_rng(seed), "^(?!bunk|chesterfield|corner)")[0].corners.reshape(-1, 3)
        assert points[points[:, 2] > 0.85 * points[:, 2].max(), 0].mean() < -0.05


def test_a_style_can_be_asked_for():
    rng = np.random.default_rng(0)
    assert all(generate("cabinet", rng, "wardrobe")[0].size_m[2] > 1.75 for _ in range(10))
    assert all(generate("cabinet", rng, "tv")[0].size_m[2] < 0.65 for _ in range(10))
    basin, elevation_m = generate("sink", rng, "wall")
    assert 0.4 < elevation_m < 0.5 and 0.9 < elevation_m + basin.size_m[2] < 1.1
    assert generate("sink", rng, "pedestal")[1] == 0


def test_only_training_scenes_with_real_meshes_get_generated_furniture(monkeypatch, tmp_path):
    monkeypatch.setattr(library_module, "load_prepared", lambda file: block((1, 1, 1), (0, 0, 0.5), Material()))
    library = Library(
        {role: [Entry(f"{role}{n}", tmp_path, credit="CC0") for n in range(16)] for role in ("desk", "car")}
    )
    own = Library({"desk": [Entry(f"desk{n}", tmp_path) for n in range(4)]})

    def share(library, role, draws=10):
        rng = np.random.default_rng(0)
        props = [library.draw(role, rng) for _ in range(draws)]
        assert {prop.kind for prop in props} == {ROLES[role].kind}
        return np.mean([prop.name == f"generated/{role}" for prop in props])

    assert 0.5 < share(library, "desk", 150) < 0.7
    assert share(library, "fridge") == 1
    assert share(library, "car") == 0
    assert (share(own, "desk", 50), share(own, "fridge")) == (0, 1)
    for other in (replace(library, held_out=True), Library()):
        assert share(other, "desk") == share(other, "fridge") == 0
        monkeypatch.delitem(library_module.SHAPES, "wall_lamp", raising=False)
        assert share(other, "wall_lamp") == 1


@pytest.mark.parametrize(
    ("mesh", "size_m"),
    [
        (block((1, 2, 3), (0, 0, 0), Material()), (1, 2, 3)),
        (cushion((1, 2, 0.3), (0, 0, 0), Material(), 1), (1, 2, 0.3)),
        (lathe([(0, -1), (1, -1), (1, 1), (0, 1)], Material(), sides=64), (2, 2, 2)),
        (tube([(0, -2, 0), (0, 2, 0)], 0.5, Material(), 64), (1, 4, 1)),
    ],
)
def test_a_solid_has_its_size_and_normals_that_point_out(mesh, size_m):
    np.testing.assert_allclose(mesh.size_m, size_m, rtol=0.01)
    assert ((unit(mesh.normals) * mesh.corners).sum(-1) > 0.1).all()
