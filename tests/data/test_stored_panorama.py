"""A tilted or masked image is used where it lies, and everything that reads it shows the same panorama."""

import json
import pickle
import runpy
from unittest import mock

import numpy as np
import pytest
import torch
from helpers import ROOT, convert, run_convert
from mmengine.registry import init_default_scope
from PIL import Image
from scipy.spatial.transform import Rotation

from panoomni.apis.cache_plan import PlannedImage
from panoomni.cli import cache as cache_command
from panoomni.data.infos import CAMERA_KEY, read_infos
from panoomni.data.levelling import level_panorama
from panoomni.data.stored_panorama import StoredPanorama
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import warp
from panoomni.geometry.sphere import angles_to_rays
from panoomni.io.images import read_rgb, write_image
from panoomni.paths import SAMPLE_PANORAMA
from panoomni.plugin import ERPDataset, ERPVisualizer

CAMERA, SIZE_PX = ERPCamera(-46.7, 90), (494, 1301)
TILT = Rotation.from_euler("y", 1.8, degrees=True).as_matrix()
PIPELINE = [dict(type="LoadERPImage"), dict(type="PackERPInputs")]


def room():
    return np.array(Image.fromarray(read_rgb(SAMPLE_PANORAMA)).resize((SIZE_PX[1], 650)))[: SIZE_PX[0]]


def levelled_exactly(rgb, camera, turn):
    """Every pixel is located on its own, as when the converter stored a levelled copy."""

    def locate(uv):
        return camera.project(angles_to_rays(*camera.uv_to_angles(uv)) @ torch.tensor(turn).float())

    return warp(torch.from_numpy(rgb).permute(2, 0, 1), rgb.shape[:2], locate, blend=True).permute(1, 2, 0).numpy()


def write_rig(root, turn=TILT):
    write_image(root / "seq/0.jpg", room())
    camera = dict(data_path="seq/0.jpg", sensor2lidar_rotation=turn, sensor2lidar_translation=np.zeros(3))
    boxes = np.array([[x, 6, -1, 4, 1.8, 1.4, 0] for x in (-6, 0, 6)])
    entry = dict(token="a", cams=dict(CAM_FRONT=camera), gt_boxes=boxes, gt_names=["car"] * 3)
    (root / "val.pkl").write_bytes(pickle.dumps(dict(infos=[entry])))
    return root


@pytest.mark.parametrize("camera", [CAMERA, ERPCamera(), ERPCamera(-25, 45)])
@pytest.mark.parametrize("angles_deg", [(1.8, 0), (-7, 4), (0, 35)])
def test_quick_levelling_is_the_exact_one(camera, angles_deg):
    rgb, turn = room(), Rotation.from_euler("yx", angles_deg, degrees=True).as_matrix()
    gaps = np.abs(level_panorama(rgb, camera, turn).astype(int) - levelled_exactly(rgb, camera, turn)).max(-1)
    assert gaps.mean() < 0.3 and (gaps > 4).mean() < 2e-4


def test_every_reader_shows_the_picture_that_a_levelled_copy_held(tmp_path):
    init_default_scope("mmdet3d")
    root, out = write_rig(tmp_path / "rig"), tmp_path / "out"
    (record,) = convert("spheriverse", out, "--root-path", root)["val"]
    assert record["images"][CAMERA_KEY]["img_path"] == str(root / "seq/0.jpg") and not list(out.rglob("*.jpg"))
    original = read_rgb(root / "seq/0.jpg")
    write_image(tmp_path / "copy.jpg", exact := levelled_exactly(original, CAMERA, TILT))
    copy = read_rgb(tmp_path / "copy.jpg").astype(int) * exact.any(-1, keepdims=True)

    dataset = ERPDataset(ann_file=str(out / "spheriverse_infos_val.pkl"), pipeline=PIPELINE)
    packed, planned = dataset[0], cache_command._image(dataset, 0)
    with mock.patch("panoomni.plugin.visualizer.draw_figure", return_value=Image.new("RGB", (8, 8))) as drawn:
        ERPVisualizer().add_datasample("a", dict(img=original), packed["data_samples"], out_file=str(tmp_path / "a"))
    shown = [
        packed["inputs"]["img"].flip(0).permute(1, 2, 0).numpy(),
        PlannedImage(**json.loads(json.dumps(vars(planned)))).read().permute(1, 2, 0).numpy(),
        drawn.call_args.args[0],
        StoredPanorama.of_record(record, out).read(),
    ]
    assert all(np.array_equal(one, shown[0]) for one in shown)
    assert np.abs(shown[0] - copy).mean() < 1.2 and np.abs(original - copy).mean() > 5

    def bare_loader(sample):
        return sample | dict(img=original, img_shape=SIZE_PX, roll_px=0)

    with pytest.raises(PanoOmniError, match="was not levelled"):
        ERPDataset(ann_file=dataset.ann_file, pipeline=[bare_loader, PIPELINE[1]])[0]


@pytest.mark.parametrize(("turn", "version"), [(TILT, 2), (np.eye(3), 1)])
def test_only_a_file_that_an_earlier_release_would_misread_has_a_new_version(tmp_path, turn, version):
    convert("spheriverse", tmp_path, "--root-path", write_rig(tmp_path / "rig", turn))
    assert read_infos(tmp_path / "spheriverse_infos_val.pkl", "")[0]["format_version"] == version


def test_a_mask_is_fixed_to_the_camera_and_a_changed_one_takes_effect(tmp_path, capsys):
    root, out, mask = write_rig(tmp_path / "rig"), tmp_path / "out", tmp_path / "body.png"
    for top in (200, 150):
        kept = np.ones(SIZE_PX, bool)
        kept[2 * top :] = False
        write_image(mask, kept[::2, ::2])
        (record,) = convert("spheriverse", out, "--root-path", root, "--mask", mask)["val"]
        wanted = levelled_exactly(read_rgb(root / "seq/0.jpg") * kept[..., None], CAMERA, TILT)
        shown = StoredPanorama.of_record(record, out).read()
        assert np.abs(shown.astype(int) - wanted).mean() < 0.3 and not shown[2 * top + 10 :].any()
    write_image(mask, kept[:, :500])
    for bad, message in ((mask, "not the shape of"), (tmp_path / "absent.png", "does not exist")):
        assert run_convert("spheriverse", out, "--root-path", root, "--mask", bad) == 1
        assert message in "".join(capsys.readouterr())
    assert read_infos(out / "spheriverse_infos_val.pkl", "")[1] == [record]


def test_the_input_benchmark_counts_the_workers_time(capsys):
    tool = runpy.run_path(str(ROOT / "tools/analysis_tools/benchmark_input.py"))
    assert tool["main"](["--size", "1300", "494", "--frames", "3", "--workers", "1", "--splits", "train"]) == 0
    assert int(capsys.readouterr().out.rpartition("train: ")[2].split()[0]) > 0
