import json
import math

import numpy as np
import pytest
import torch
from helpers import boxes_of, colours_at, convert, labels_of
from PIL import Image

from panoomni.data.infos import record_camera

FOCAL_PX, HORIZON_PX = 482.924, 209.383
POINTS = np.array([[2.0, 1, 0.9], [-3, 0.5, -1.5], [0.2, -4, 0.1]])


def person(number, x, y, rot_z, points=50):
    box = dict(cx=x, cy=y, cz=0.1, l=0.8, w=0.5, h=1.7, rot_z=rot_z)
    return dict(label_id=f"pedestrian:{number}", box=box, attributes=dict(num_points=points))


def write_sequence(root, name, frames):
    folder, image = root / "train_dataset_with_activity", np.zeros((480, 3760, 3), np.uint8)
    for x, y, z in POINTS:
        column, row = (
            int((math.pi - math.atan2(y, x)) / math.tau * 3760),
            round(HORIZON_PX - FOCAL_PX * z / math.hypot(x, y)),
        )
        image[max(row - 2, 0) : row + 3, column - 2 : column + 3] = 255
    for part in (f"images/image_stitched/{name}", "labels/labels_3d", "calibration"):
        (folder / part).mkdir(parents=True, exist_ok=True)
    for index in range(len(frames)):
        Image.fromarray(image).save(folder / f"images/image_stitched/{name}/{index:06}.jpg")
    labels = {f"{index:06}.pcd": people for index, people in enumerate(frames)}
    (folder / f"labels/labels_3d/{name}.json").write_text(json.dumps(dict(labels=labels)))
    sensors = (
        f"  sensor_{n}:\n    K: >\n      480 0 350\n      0 {FOCAL_PX + n - 4} {HORIZON_PX + n - 4}\n      0 0 1\n"
        for n in range(10)
    )
    (folder / "calibration/cameras.yaml").write_text("cameras:\n" + "".join(sensors))
    return folder


def test_the_cylinder_becomes_equirectangular(tmp_path, capsys):
    for name in ("bytes-cafe", "huang-2-2019-01-25_0", "damaged"):
        folder = write_sequence(tmp_path, name, [[person(1, 3, 1, 0.5), person(2, -20, 0, 0, points=3)]])
    (folder / "labels/labels_3d/damaged.json").write_text("{")
    splits = convert("jrdb", tmp_path / "out", "--root-path", tmp_path)
    (record,), (_,) = splits["val"], splits["train"]
    camera = record_camera(record)
    assert (camera.lat_min_deg, camera.lat_max_deg, camera.height_m) == pytest.approx((-29.25, 23.45, 0.75), abs=0.06)
    assert colours_at(tmp_path / "out", record, torch.from_numpy(POINTS)).min() > 200
    assert boxes_of(record)[0].tolist() == pytest.approx([3, 1, 0.1, 0.8, 0.5, 1.7, -0.5])
    assert labels_of(record) == [0, -1]
    assert "damaged.json cannot be read" in capsys.readouterr().out


def test_a_mask_is_unrolled_with_its_image(tmp_path):
    write_sequence(tmp_path, "walk", [[person(1, 3, 1, 0.5)]])
    row = round(HORIZON_PX - FOCAL_PX * POINTS[2, 2] / math.hypot(*POINTS[2, :2]))
    Image.fromarray(np.abs(np.indices((480, 3760))[0] - row) > 3).save(tmp_path / "body.png")
    (record,) = convert("jrdb", tmp_path / "out", "--root-path", tmp_path, "--mask", tmp_path / "body.png")["train"]
    assert (colours_at(tmp_path / "out", record, torch.from_numpy(POINTS))[:, 0] > 0).tolist() == [True, True, False]


@pytest.mark.parametrize("sign", [1, -1])
def test_people_head_the_way_that_they_walk(tmp_path, sign):
    yaws = np.linspace(-3, 3, 120)
    frames = [
        [person(n, 3 + step * math.cos(yaw), step * math.sin(yaw), sign * yaw) for n, yaw in enumerate(yaws)]
        for step in (0, 0.08)
    ]
    write_sequence(tmp_path, "walk", frames)
    (record,) = convert("jrdb", tmp_path / "out", "--root-path", tmp_path, "--every", 2)["train"]
    assert boxes_of(record)[:, 6].tolist() == pytest.approx(yaws.tolist())
