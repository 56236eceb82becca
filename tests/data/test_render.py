import math
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
import torch
import trimesh
from helpers import boxes_of, convert, labels_of, run_convert
from PIL import Image

from panoomni.data.converters.render_job import KINDS
from panoomni.data.infos import NO_INSTANCE, read_infos
from panoomni.data.render.cars import BODIES, generate_car
from panoomni.data.render.frames import render_frame
from panoomni.data.render.library import Library, load_library
from panoomni.data.render.mesh import Material, panel
from panoomni.data.render.mesh_files import MAX_FACES, load_prepared
from panoomni.data.render.rigs import RIGS, Rig
from panoomni.data.render.roles import ROLES, SEMANTIC_IDS, SHAPE_CLASSES, catalogue_role
from panoomni.geometry.boxes import box_points
from panoomni.geometry.iou import rotated_iou_3d
from panoomni.geometry.sphere import rotate_z

SMALL = Rig((-60.0, 40.0), (96, 320), (0.6, 2.0))
SEEDS = {"rooms": [*range(5, 15), 21, 31, 32, 38], "streets": range(14)}  # with several bathrooms, as some have no bath


def render(scenes, seed, library=None, rig=SMALL):
    return render_frame(KINDS[scenes].build, KINDS[scenes].classes, library or Library(), rig, seed)


@pytest.fixture(scope="module", params=["rooms", "streets"])
def frames(request):
    return request.param, [render(request.param, seed) for seed in SEEDS[request.param]]


def test_every_objects_pixels_lie_in_its_box_and_have_its_class(frames):
    scenes, rendered = frames
    for frame in rendered:
        points = frame.camera.pixel_rays(*SMALL.size_px) * torch.from_numpy(frame.range_m)[..., None]
        assert np.unique(frame.instance).tolist() == [*range(len(frame.boxes)), NO_INSTANCE]
        for index, (box, label) in enumerate(zip(torch.from_numpy(frame.boxes).float(), frame.labels, strict=True)):
            own = frame.instance == index
            assert (rotate_z(points[own] - box[:3], -box[6]).abs() <= box[3:6] / 2 + 0.002).all()
            assert label < 0 or (frame.semantic[own] == SEMANTIC_IDS[KINDS[scenes].classes[label]]).all()


def test_scenes_hold_every_class_and_objects_do_not_pass_through_each_other(frames):
    scenes, rendered = frames
    counts = Counter(label for frame in rendered for label in frame.labels)
    assert set(counts) - {-1} == set(range(len(KINDS[scenes].classes)))
    for frame in rendered:
        boxes = torch.from_numpy(frame.boxes)
        overlaps = rotated_iou_3d(boxes[:, None], boxes[None]).fill_diagonal_(0)
        kinds = np.array([*KINDS[scenes].classes, "ignored"])[frame.labels]
        seated = torch.from_numpy((kinds == "chair")[:, None] & np.isin(kinds, ["table", "desk"]))
        assert overlaps.le(0.3).all() and overlaps.masked_fill(seated | seated.T, 0).sum(0).le(0.12).all()


def test_the_floor_is_at_the_cameras_height_and_streets_slope(frames):
    scenes, rendered = frames
    for frame in rendered:
        heights_m = frame.camera.pixel_rays(*SMALL.size_px)[..., 2].numpy() * frame.range_m + frame.camera.height_m
        ground = frame.semantic == SEMANTIC_IDS["floor" if scenes == "rooms" else "ground"]
        if scenes == "rooms":
            assert np.abs(heights_m[ground]).max() < 1e-3 and frame.range_m.min() > 0
        else:
            assert abs(np.median(heights_m[-1])) < 0.03 and np.ptp(heights_m[ground]) > 0.2


def test_a_box_has_its_front_where_the_object_has():
    seen = Counter()
    for seed in range(5):
        frame = render("shapes", seed, rig=RIGS["shapes"])
        for box in torch.from_numpy(frame.boxes):
            (nose,) = box_points(box, box.new_tensor([[1, 0, -0.6]]))
            column, row = (frame.camera.project(nose) * torch.tensor([768, 128])).long()
            facing, (red, green, blue) = (
                math.cos(box[6] - math.atan2(nose[1], nose[0])),
                frame.rgb[row, column].astype(int),
            )
            if abs(facing) > 0.6:
                seen[facing < 0, bool(min(red, green) > blue + 40)] += 1
    assert set(seen) == {(True, True), (False, False)}


@pytest.mark.parametrize("style", BODIES)
def test_a_generated_car_has_its_styles_size_and_its_cabin_behind_its_bonnet(style):
    cars = [generate_car(BODIES[style], np.random.default_rng(seed)) for seed in range(8)]
    np.testing.assert_allclose(np.mean([one.size_m for one in cars], 0), BODIES[style].size_m, rtol=0.06)
    for car in cars:
        points, (length_m, _, height_m) = car.corners.reshape(-1, 3), car.size_m
        assert np.isfinite(car.normals).all() and abs(points[:, 2].min()) < 1e-5
        assert points[points[:, 0] > 0.36 * length_m, 2].max() < 0.72 * height_m
        assert points[points[:, 2] > 0.9 * height_m, 0].mean() < 0.04 * length_m


def test_range_worked_out_on_paper():
    def build(scene, height_m):
        scene.camera_m = np.array([0, 0, height_m])
        scene.add_surface(panel((-99, -99, 0), (200, 0, 0), (0, 200, 0), Material()), "ground")

    frame = render_frame(build, SHAPE_CLASSES, Library(), Rig((-75, 15), (3, 8), (2, 2)), 0)
    np.testing.assert_allclose(frame.range_m[1:], np.repeat([[4], [4 / math.sqrt(3)]], 8, 1), rtol=1e-5)
    assert not frame.range_m[0].any() and not frame.semantic[0].any()


def test_rooms_and_streets_share_their_people_and_no_other_meshes():
    assert set(KINDS["rooms"].roles) & set(KINDS["streets"].roles) == {"pedestrian"}
    assert {*KINDS["rooms"].roles, *KINDS["streets"].roles} == set(ROLES)


def test_a_seed_gives_one_scene():
    first, again, other = (render("rooms", seed) for seed in (3, 3, 4))
    assert np.array_equal(first.rgb, again.rgb) and np.array_equal(first.boxes, again.boxes)
    assert not np.array_equal(first.rgb, other.rgb)


def wedge(height=1.0):
    """As mesh files have it, with y up and z in front: 1 m wide, 3 m long, and low at the front."""
    box = trimesh.creation.box((1, height, 3))
    box.vertices[(box.vertices[:, 1] > 0) & (box.vertices[:, 2] > 0), 1] = -0.3 * height
    return box


def assert_is_wedge(mesh, size_m):
    np.testing.assert_allclose(mesh.bounds_m, np.array([[-0.5, -0.5, 0], [0.5, 0.5, 1]]) * size_m, atol=1e-5)
    points = mesh.corners.reshape(-1, 3)
    assert points[points[:, 0] > 0, 2].max() == pytest.approx(0.2 * size_m[2], abs=1e-5)


def test_a_folder_of_meshes_gives_new_classes_and_validation_meshes_of_its_own(tmp_path, capsys):
    (tmp_path / "meshes/Forklift").mkdir(parents=True)
    for index, suffix in enumerate(("glb", "obj", "ply", "stl")):
        wedge(1 + index / 10).export(tmp_path / f"meshes/Forklift/{index}.{suffix}")
    (tmp_path / "meshes/Forklift/cut.glb").write_bytes(b"glTF")
    wedge().apply_scale(1000).export(tmp_path / "meshes/Forklift/mm.obj")
    library, skipped = load_library(tmp_path / "meshes", (), 1)
    for index, entry in enumerate(library.entries["forklift"]):
        assert_is_wedge(load_prepared(entry.file), (3, 1, 1 + index / 10))
    assert "cut.glb" in skipped[0] and "in metres" in skipped[1]

    flags = ["--meshes", tmp_path / "meshes", "--frames", 4, 4, "--size", 256, 64]
    splits = convert("rendered-streets", tmp_path / "out", *flags)
    metainfo, _ = read_infos(tmp_path / "out/rendered-streets_infos_val.pkl", "")
    assert metainfo["rendered"] and "rendered panoramas" in capsys.readouterr().out
    used = [{name for record in splits[split] for name in record["meshes"]} for split in ("train", "val")]
    assert not used[0] & used[1] and all(any(name.startswith("Forklift/") for name in names) for names in used)
    assert any(metainfo["categories"]["forklift"] in labels_of(record) for record in splits["train"])


def test_a_sweet_home_library_gives_true_size_rotation_and_texture(tmp_path):
    lying = wedge().apply_transform(trimesh.transformations.rotation_matrix(math.pi / 2, (1, 0, 0)))
    lines = ["mtllib bed.mtl", "usemtl cloth", "vt 0.5 0.5", *(f"v {x} {y} {z}" for x, y, z in lying.vertices)]
    lines += ["f " + " ".join(f"{index + 1}/1" for index in face) for face in lying.faces]
    entries = {
        1: dict(
            name="Bed", model="/lib/bed/bed.obj", width=150, depth=200, height=90, modelRotation="1 0 0 0 0 1 0 -1 0"
        ),
        2: dict(name="Armchair", model="/lib/ball.obj", width=80, depth=80, height=80, creator="Zoë"),
        3: dict(name="Spoon", model="/lib/absent.obj", width=1, depth=1, height=1),
    }
    Image.new("RGB", (4, 4), (255, 0, 0)).save(tmp_path / "red.png")
    with zipfile.ZipFile(tmp_path / "some.sh3f", "w") as archive:
        rows = [
            "license=CC0",
            *(f"{key}#{number}={value}" for number, entry in entries.items() for key, value in entry.items()),
        ]
        archive.writestr("PluginFurnitureCatalog.properties", "\r\n".join(rows).encode("latin-1"))
        archive.writestr("lib/bed/bed.obj", "\n".join(lines))
        archive.writestr("lib/bed/bed.mtl", "newmtl cloth\nKd 1 1 1\nmap_Kd red.png\n")
        archive.write(tmp_path / "red.png", "lib/bed/red.png")
        archive.writestr("lib/ball.obj", trimesh.creation.icosphere(5).export(file_type="obj"))
    library, skipped = load_library(tmp_path, ROLES, 1)
    (bed,), (chair,) = library.entries["bed"], library.entries["chair"]
    assert_is_wedge(load_prepared(bed.file), (2, 1.5, 0.9))
    assert load_prepared(bed.file).materials[0].mean_colour.tolist() == [1, 0, 0]
    assert MAX_FACES / 3 < len(load_prepared(chair.file).corners) <= MAX_FACES
    assert (skipped, chair.credit) == ([], "Zoë; CC0")
    assert all(entry.file is None for entry in replace(library, held_out=True).choices("bed"))


def test_roles_agree_with_a_model_labelled_catalogue(real_data):
    _, *rows = (line.split("\t") for line in (real_data / "furniture/catalogue.tsv").read_text().splitlines())
    pairs = [
        (kind, ROLES[role].kind)
        for kind, name, width, height, depth, elevation, *_ in rows
        if not kind.startswith("other")
        and (role := catalogue_role(name, (float(depth), float(width), float(height)), float(elevation)))
    ]
    assert len(pairs) > 200
    assert {pair for pair in pairs if pair[0] != pair[1]} == {("van", "truck"), ("dresser", "nightstand")}


@pytest.mark.parametrize(
    ("scenes", "layout"),
    [("rooms", "structured3d"), ("rooms", "custom"), ("streets", "spheriverse"), ("streets", "panommocc")],
)
def test_a_stand_in_comes_back_through_its_converter_with_the_same_boxes(tmp_path, scenes, layout):
    flags = ["--meshes", "built-in", "--size", 384, 192, "--rig", layout.replace("custom", "structured3d")]
    convert(f"rendered-{scenes}", tmp_path / "other", *flags, "--frames", 3, 1, "--seed", 1, "--layout", layout)
    through_layout = convert(f"rendered-{scenes}", tmp_path / "other", *flags, "--frames", 2, 1, "--layout", layout)
    direct = convert(f"rendered-{scenes}", tmp_path / "own", *flags, "--frames", 2, 1)
    assert read_infos(tmp_path / f"other/{layout}_infos_val.pkl", "")[0]["rendered"]
    groups = [record.get("scene_group") for record in through_layout["train"]]
    assert groups == (["Urban", "Expressway"] if layout == "spheriverse" else [None, None])
    for first, second in zip(
        direct["train"] + direct["val"], through_layout["train"] + through_layout["val"], strict=True
    ):
        rows = [
            torch.cat([boxes[:, :6], boxes[:, 6:].sin(), boxes[:, 6:].cos()], -1).double()
            for boxes in map(boxes_of, (second, first))
        ]
        assert len(rows[0]) > len(rows[1]) / 4 and -1 not in labels_of(second)
        assert torch.cdist(*rows).amin(1).lt(0.005).float().mean() > 0.85  # a tilted rig may glimpse one more


def test_a_stand_in_leaves_a_folder_of_real_files_alone(tmp_path, capsys):
    (tmp_path / "raw").mkdir()
    (tmp_path / "raw/mine.jpg").touch()
    assert run_convert("rendered-streets", tmp_path, "--layout", "spheriverse", "--meshes", "built-in") == 1
    assert "were not rendered" in capsys.readouterr().err
