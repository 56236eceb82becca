"""Spheriverse, PanoMMOcc and nuScenes."""

import json
import math
import pickle

import numpy as np
import pytest
import torch
from helpers import ROOT, boxes_of, colours_at, convert, labels_of, run_convert
from mmdet3d.structures import LiDARInstance3DBoxes
from mmengine.registry import init_default_scope
from nuscenes.eval.common.loaders import load_prediction
from nuscenes.eval.detection.data_classes import DetectionBox
from nuscenes.utils.data_classes import Box
from PIL import Image
from pyquaternion import Quaternion

from panoomni.data.infos import record_camera
from panoomni.data.rigs.info_files import read_info_files
from panoomni.data.stored_panorama import StoredPanorama
from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import box_corners
from panoomni.plugin import ERPDataset, PanoNuScenesMetric, SpheriverseDataset
from panoomni.stack.configs import load_config

CONFIG = ROOT / "configs/_base_/datasets/spheriverse.py"
# A camera that is turned, pitched and rolled against its LiDAR, with x at its image's centre and z up.
TURN = (
    Quaternion(axis=(0, 0, 1), degrees=100)
    * Quaternion(axis=(0, 1, 0), degrees=7)
    * Quaternion(axis=(1, 0, 0), degrees=-4)
)
PLACE_M = np.array([0.1, -0.2, 0.3])
OPTICAL = Quaternion(matrix=np.array([[0.0, 0, 1], [-1, 0, 0], [0, -1, 0]]))
CARS = np.array([[x, y, -1, 4, 1.8, 1.4, math.radians(yaw)] for x, y, yaw in ((8, 2, 30), (-5, 6, -100), (1, -9, 170))])
GLOBAL = (Quaternion(axis=(0, 0, 1), degrees=50), np.array([400.0, 1100, 0]))


def devkit_box(box):
    return Box(box[:3], box[[4, 3, 5]], Quaternion(axis=(0, 0, 1), angle=box[6]))


def write_image(path):
    """Front corners in red and back corners in blue, by the projection that the rig's authors published."""
    image = np.full((456, 1200, 3), 40, np.uint8)
    for box in CARS:
        x, y, z = TURN.inverse.rotation_matrix @ (devkit_box(box).corners() - PLACE_M[:, None])
        columns, rows = (
            (math.pi - np.arctan2(y, x)) / math.tau * 1200,
            (math.pi / 2 - np.arctan2(z, np.hypot(x, y))) / math.pi * 600,
        )
        for index, (column, row) in enumerate(zip(columns.astype(int), rows.astype(int), strict=True)):
            image[row - 2 : row + 3, column - 2 : column + 3] = (255, 0, 0) if index < 4 else (0, 0, 255)
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(image).save(path)


def old_entry(token, boxes=CARS, name="Car", turn=TURN, place=PLACE_M):
    camera = dict(
        data_path="/home/them/data/seq/0.png",
        sensor2lidar_rotation=turn.rotation_matrix,
        sensor2lidar_translation=place,
    )
    return dict(token=token, cams=dict(CAM_FRONT=camera), gt_boxes=boxes, gt_names=np.array([name] * len(boxes)))


def write_old(root, **changes):
    for split in ("train", "val"):
        (root / f"fix_6spheriverse_{split}_mini.pkl").write_bytes(
            pickle.dumps(dict(infos=[old_entry(split, **changes)]))
        )


def write_new(root):
    placed = (TURN * OPTICAL).transformation_matrix
    placed[:3, 3] = PLACE_M
    for split in ("train", "val"):
        instances = [dict(bbox_3d=[*box, 0.0, 0.0], bbox_label_3d=1) for box in CARS]
        entry = dict(
            token=split,
            images=dict(PANO=dict(img_path="seq/0.png", lidar2cam=np.linalg.inv(placed).tolist())),
            instances=instances,
        )
        content = dict(metainfo=dict(categories=dict(pedestrian=0, car=1)), data_list=[entry])
        (root / f"infos_{split}.pkl").write_bytes(pickle.dumps(content))


def write_tables(root, version="v1.0", scenes=("a", "b"), intrinsic=()):
    def pose(turn, place):
        return dict(rotation=list(turn), translation=list(place))

    notes = []
    for index, box in enumerate(map(devkit_box, [*CARS, CARS[0] + 3])):
        box.rotate(GLOBAL[0])
        box.translate(GLOBAL[1])
        note = dict(
            instance_token="i",
            size=box.wlh.tolist(),
            num_lidar_pts=5 * (index < 3),
            num_radar_pts=0,
            **pose(box.orientation, box.center),
        )
        notes += [dict(note, token=f"{scene}{index}", sample_token=scene) for scene in scenes]
    data = dict(calibrated_sensor_token="c", ego_pose_token="e", filename="seq/0.png", is_key_frame=True)
    tables = dict(
        scene=[dict(token=scene, name=scene) for scene in scenes],
        sample=[dict(token=scene, scene_token=scene) for scene in scenes],
        sample_data=[dict(data, token=scene, sample_token=scene) for scene in scenes]
        + [dict(data, token="sweep", sample_token=scenes[0], filename="absent.png", is_key_frame=False)],
        calibrated_sensor=[
            dict(token="c", sensor_token="s", camera_intrinsic=intrinsic, **pose(TURN * OPTICAL, PLACE_M))
        ],
        sensor=[dict(token="s", channel="CAM_FRONT", modality="camera")],
        ego_pose=[dict(token="e", **pose(*GLOBAL))],
        sample_annotation=notes,
        instance=[dict(token="i", category_token="k")],
        category=[dict(token="k", name="vehicle.car")],
    )
    (root / version).mkdir()
    for name, rows in tables.items():
        (root / version / f"{name}.json").write_text(json.dumps(rows))
    for split, scene in zip(("train", "val"), scenes, strict=False):
        (root / f"{split}.txt").write_text(f"{scene}\r\n")


@pytest.fixture
def root(tmp_path):
    write_image(tmp_path / "rig/seq/0.png")
    return tmp_path / "rig"


def config_with(tmp_path, dataset, **source):
    path = tmp_path / "mine.py"
    path.write_text(f"_base_ = {str(ROOT / f'configs/_base_/datasets/{dataset}.py')!r}\nsource = {source!r}")
    return path


SWAPPED = np.column_stack([CARS[:, [0, 1, 2, 4, 3, 5]], -CARS[:, 6] - math.pi / 2])
LAYOUTS = {
    "old": write_old,
    "old, w l h": lambda root: write_old(root, boxes=SWAPPED),
    "old, optical axes in mm": lambda root: write_old(root, turn=TURN * OPTICAL, place=1000 * PLACE_M),
    "new": write_new,
    "tables": write_tables,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_corners_and_fronts_stay_on_their_pixels_on_a_tilted_rig(root, tmp_path, layout):
    LAYOUTS[layout](root)
    splits = convert("spheriverse", tmp_path / "out", "--root-path", root)
    assert sorted(splits) == ["train", "val"]
    (record,) = splits["val"]
    assert labels_of(record) == [0, 0, 0]
    assert record_camera(record).height_m == 2.0
    assert boxes_of(record)[:, 3:6].flatten().tolist() == pytest.approx([4, 1.8, 1.4] * 3)
    colours = colours_at(tmp_path / "out", record, box_corners(boxes_of(record)))
    assert colours[:, [0, 3, 4, 7], 0].min() > 180 and colours[:, [1, 2, 5, 6], 2].min() > 180


@pytest.mark.parametrize(
    ("dataset", "changes", "message", "settled_by"),
    [
        ("spheriverse", dict(name="pedestrian"), "too few vehicles to tell", dict(box_order="lwh")),
        (
            "spheriverse",
            dict(name="tram", boxes=CARS),
            "source.box_order",
            dict(box_order="lwh", other_classes=["tram"]),
        ),
        ("spheriverse", dict(name="trailer"), "have the classes trailer", dict(classes=dict(vehicle=["trailer"]))),
        ("spheriverse", dict(place=[0, 0, 9]), "metres or millimetres", dict(translation_unit="mm")),
        ("spheriverse", dict(turn=Quaternion(axis=(0, 1, 0), degrees=70)), "axes are unknown", dict(camera_axes="FLU")),
        ("panommocc", {}, "source.lat_range_deg", dict(lat_range_deg=(-46.7, 90))),
    ],
)
def test_what_the_files_cannot_settle_stops_the_run_until_the_config_does(
    root, tmp_path, capsys, dataset, changes, message, settled_by
):
    write_old(root, **changes)
    assert run_convert(dataset, tmp_path / "out", "--root-path", root) == 1
    assert message in capsys.readouterr().err and not list(tmp_path.glob("out/*.pkl"))
    assert (
        len(
            convert(
                dataset, tmp_path / "out", "--root-path", root, "--config", config_with(tmp_path, dataset, **settled_by)
            )
        )
        == 2
    )


def test_damaged_frames_are_skipped_and_a_frame_in_two_splits_is_refused(root, tmp_path, capsys):
    write_old(root)
    (root / "cut_test.pkl").write_bytes(b"\x80\x04")
    entries = [old_entry("x"), dict(token="y"), old_entry("z", place=[math.nan] * 3)]
    (root / "more_train.pkl").write_bytes(pickle.dumps(dict(infos=entries)))
    assert len(convert("spheriverse", root, "--root-path", root)["train"]) == 2
    assert "3 skipped" in capsys.readouterr().out
    (root / "more_train.pkl").write_bytes(pickle.dumps(dict(infos=[old_entry("val")])))
    assert run_convert("spheriverse", root, "--root-path", root) == 1
    assert "The frame val is in" in capsys.readouterr().err


def test_a_z_that_is_the_bottom_stops_the_run_until_the_config_says_so(root, tmp_path, capsys):
    bottoms = np.array([[x, 6, -1.7, 4, 1.8, height, 0] for x, height in ((-6, 1.4), (0, 2.2), (6, 3))])
    write_old(root, boxes=bottoms)
    assert run_convert("spheriverse", tmp_path / "out", "--root-path", root) == 1
    assert "only if their z is their bottom" in capsys.readouterr().err
    config = config_with(tmp_path, "spheriverse", box_origin="bottom")
    (record,) = convert("spheriverse", tmp_path / "out", "--root-path", root, "--config", config)["val"]
    assert boxes_of(record)[:, 2].tolist() == pytest.approx([-1.3, -0.9, -0.5])


def test_splits_may_be_converted_one_at_a_time_unless_they_share_a_frame(root, tmp_path):
    def add(split, token):
        (root / f"{split}.pkl").write_bytes(pickle.dumps(dict(infos=[old_entry(token)])))
        return sorted(convert("spheriverse", tmp_path, "--root-path", root, "--ann-files", root / f"{split}.pkl"))

    assert [add("val", "a"), add("train", "b"), add("train", "a")] == [["val"], ["train", "val"], ["train"]]


def test_a_listed_scene_that_does_not_exist_is_named(root, tmp_path, capsys):
    write_tables(root)
    (root / "train.txt").write_text("a, c  # not b\n")
    assert sorted(convert("spheriverse", tmp_path, "--root-path", root)) == ["train", "val"]
    assert "train.txt lists 'c', which is no scene" in capsys.readouterr().out


def test_a_dataset_refuses_info_files_from_other_assumptions(root, tmp_path):
    write_old(root)
    convert("spheriverse", tmp_path, "--root-path", root)
    with pytest.raises(PanoOmniError, match="another `source`"):
        SpheriverseDataset(
            source=dict(classes=dict(vehicle=["car"])), ann_file=str(tmp_path / "spheriverse_infos_val.pkl")
        )


def test_an_info_file_from_before_scene_groups_and_bikes_still_opens(root, tmp_path):
    write_old(root)
    convert("spheriverse", tmp_path, "--root-path", root)
    path, source = tmp_path / "spheriverse_infos_val.pkl", load_config(CONFIG, []).to_dict()["source"]
    infos = pickle.loads(path.read_bytes())
    del infos["metainfo"]["source"]["scene_groups"]
    infos["metainfo"]["source"]["classes"]["cyclist"].remove("bike")
    path.write_bytes(pickle.dumps(infos))
    assert len(SpheriverseDataset(source=source, ann_file=str(path))) == 1
    with pytest.raises(PanoOmniError, match="another `source`"):
        SpheriverseDataset(source=dict(source, box_origin="bottom"), ann_file=str(path))


def test_bikes_are_cyclists_and_each_frame_has_its_scene_group(root, tmp_path, capsys):
    def write(kinds):
        entries = [dict(old_entry(str(kind), name="Bike"), scenes=dict(scene_idx1=kind)) for kind in kinds]
        (root / "val.pkl").write_bytes(pickle.dumps(dict(infos=[*entries, old_entry("cars")])))

    groups = {
        "Urban Core and Mixed-Use Zones": "Urban",
        "expressway corridors and peri-urban areas": "Expressway",
        3: "Functional",
        "Structurally Constrained Transportation Areas": "Structural",
        "rural_and_natural": "Rural",
    }
    write(groups)
    records = convert("spheriverse", tmp_path, "--root-path", root)["val"]
    assert [record.get("scene_group") for record in records] == [*groups.values(), None]
    assert labels_of(records[0]) == [2, 2, 2]
    write(["harbour"])
    assert run_convert("spheriverse", tmp_path, "--root-path", root) == 1
    assert "source.scene_groups" in capsys.readouterr().err


def test_a_mask_hides_part_of_nuscenes_stitched_panorama(root, tmp_path):
    write_tables(root, "v1.0-mini", ["scene-0103"], intrinsic=[[500, 0, 600], [0, 500, 228], [0, 0, 1]])
    Image.fromarray(np.indices((64, 512))[0] < 48).save(tmp_path / "body.png")
    (record,) = convert("nuscenes", tmp_path, "--root-path", root, "--mask", tmp_path / "body.png")["val"]
    assert np.flatnonzero(StoredPanorama.of_record(record, tmp_path).read().any((1, 2))).max() == 383


def test_nuscenes_uses_the_official_splits_and_its_submission_is_in_the_world(root, tmp_path):
    scenes = ("scene-0061", "scene-0553", "scene-0103")  # scene-0553 is in mini_train, but in the full set's val
    write_tables(root, "v1.0-mini", scenes, intrinsic=[[500, 0, 600], [0, 500, 228], [0, 0, 1]])
    splits = convert("nuscenes", tmp_path, "--root-path", root)
    assert [[record["token"] for record in splits[name]] for name in ("train", "val")] == [
        list(scenes[:2]),
        [scenes[2]],
    ]
    init_default_scope("mmdet3d")
    pipeline = [dict(type="LoadERPImage"), dict(type="PackERPInputs")]
    dataset = ERPDataset(ann_file=str(tmp_path / "nuscenes_infos_val.pkl"), pipeline=pipeline)
    sample = dataset[0]["data_samples"].to_dict()
    sample["pred_instances_3d"] = dict(sample["gt_instances_3d"], scores_3d=torch.full((3,), 0.9))
    # The third car is 9.06 m from the ego frame's origin, and 8.85 m from the camera.
    metric = PanoNuScenesMetric(jsonfile_prefix=str(tmp_path), max_range_m=9)
    metric.dataset_meta = dataset.metainfo
    metric.process(None, [sample])
    scores = metric.evaluate(1)
    assert (scores["pano/car_count"], scores["pano/car_AP"]) == pytest.approx((2, 1))
    loaded, _ = load_prediction(str(tmp_path / "results_nusc.json"), 500, DetectionBox)
    notes = [
        note
        for note in json.loads((root / "v1.0-mini/sample_annotation.json").read_text())
        if note["sample_token"] == scenes[2]
    ]
    for box, note in zip(loaded[scenes[2]], notes[:3], strict=True):
        assert [*box.translation, *box.size] == pytest.approx([*note["translation"], *note["size"]], abs=1e-4)
        assert Quaternion.absolute_distance(Quaternion(box.rotation), Quaternion(note["rotation"])) < 1e-5


def test_real_nuscenes_boxes_show_what_the_cameras_show(real_data, tmp_path):
    folder = real_data / "nuscenes"
    (record,) = convert("nuscenes", tmp_path, "--root-path", folder)["val"]
    (entry,) = pickle.loads(next(folder.glob("n015*.pkl")).read_bytes())["data_list"]
    kept = [one for one in entry["instances"] if one["bbox_3d_isvalid"] and one["bbox_label_3d"] >= 0]
    assert labels_of(record) == [one["bbox_label_3d"] for one in kept] and len(kept) > 50
    assert record_camera(record).height_m == pytest.approx(1.54, abs=0.05)

    # The labels, by mmdet3d's corners and the file's own poses.
    lidar_corners = LiDARInstance3DBoxes([one["bbox_3d"] for one in kept], origin=(0.5, 0.5, 0.5)).corners.double()
    world = torch.tensor(entry["ego2global"]).double() @ torch.tensor(entry["lidar_points"]["lidar2ego"]).double()
    pano_from_lidar = torch.tensor(record["global_from_pano"], dtype=torch.float64).inverse() @ world
    gaps_m = torch.cdist(
        lidar_corners @ pano_from_lidar[:3, :3].T + pano_from_lidar[:3, 3], box_corners(boxes_of(record)).double()
    )
    assert gaps_m.amin(-1).max() < 0.15  # the LiDAR is tilted by 1.4 degrees, and the boxes stay upright

    # The pixels, at LiDAR points that are about as far as the stitching assumes.
    points = np.fromfile(next(folder.glob("samples/LIDAR_TOP/*")), np.float32).reshape(-1, 5)[:, :4].astype(float)
    points[:, 3] = 1
    points = points[np.abs(np.linalg.norm(points[:, :3], axis=1) - 16) < 3]
    for name, camera in entry["images"].items():
        local = points @ np.array(camera["lidar2cam"]).T
        u, v = (local[:, :3] @ np.array(camera["cam2img"]).T / local[:, 2:3]).T[:2]
        central = (local[:, 2] > 0) & (np.abs(u - 800) < 380) & (np.abs(v - 450) < 400)
        image = np.array(Image.open(folder / "samples" / name / camera["img_path"]))
        stitched = colours_at(tmp_path, record, (torch.from_numpy(points[central]) @ pano_from_lidar.T)[:, :3])
        assert np.median(np.abs(stitched - image[v[central].astype(int), u[central].astype(int)])) < 6


def test_real_old_nuscenes_boxes_head_the_way_that_they_move(real_data):
    path = real_data / "nuscenes/nuscenes_infos_val_legacy.pkl"
    frames, entries = (
        read_info_files(path.parent, [path], None, "").splits["val"],
        pickle.loads(path.read_bytes())["infos"],
    )
    boxes, velocities = (
        np.vstack([frame.boxes for frame in frames]),
        np.vstack([entry["gt_velocity"] for entry in entries]),
    )
    driving = np.array([name == "car" for frame in frames for name in frame.names]) & (np.hypot(*velocities.T) > 3)
    assert driving.sum() > 50
    assert np.cos(boxes[driving, 6] - np.arctan2(*velocities[driving].T[::-1])).mean() > 0.98
    assert (boxes[driving, 3] > 2 * boxes[driving, 4]).mean() > 0.9
