"""Detectors that were made for pinhole cameras: PGD on the panorama, stock ones on its views, and the refusals."""

import copy
import math
from types import SimpleNamespace

import cv2
import mmdet3d
import numpy as np
import pytest
import shapely
import torch
from helpers import ROOT, assert_same_boxes, fit, random_boxes, scene
from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS, TRANSFORMS
from mmdet3d.structures import Box3DMode, CameraInstance3DBoxes, points_cam2img
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import init_default_scope
from mmengine.runner import load_checkpoint
from mmengine.structures import InstanceData
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.plugin import PanoRunner
from panoomni.plugin.inferencer import bare_sample
from panoomni.plugin.samples import from_boxes_3d, to_lidar_boxes

CAMERA, CLASSES = ERPCamera(-40, 20), ("car", "pedestrian", "cyclist")
VIEWS = dict(type="PackPinholeViews", image_size=(64, 96), views=4, fov_deg=100, horizon=0.375)
ERP = dict(type="PackERPInputs")
# On the seam, in the overlap of the first and last views, and on the left.
BOXES = torch.tensor([[-6, 0.01, -0.8, 2.4, 1.3, 1.1, 0.5], [4, -4.2, -0.5, 1, 0.6, 2, -2.5], [1, 9, -1, 1, 2, 1, 3]])


@pytest.fixture(autouse=True)
def scope():
    init_default_scope("mmdet3d")


def stock(name):
    """One of mmdet3d's configs, with fewer channels."""
    host = Config.fromfile(f"{mmdet3d.__path__[0]}/.mim/configs/{name}.py", format_python_code=False).model
    host.backbone.init_cfg = None
    if host.backbone.type == "mmdet.ResNet":
        host.backbone.update(depth=18, dcn=None, base_channels=8, stem_channels=8, frozen_stages=-1)
        host.neck.update(in_channels=[8, 16, 32, 64], out_channels=16)
    if host.type == "FCOSMono3D":
        head = host.bbox_head
        branches = {f"{one}_branch": (16,) for one in ("cls", "dir", "attr", "centerness")}
        head.update(in_channels=16, feat_channels=16, stacked_convs=1, dcn_on_last_conv=False, **branches)
        head.update(reg_branch=((),) * len(head.group_reg_dims), norm_cfg=dict(type="GN", num_groups=2))
        if head.type == "PGDHead":
            head.update(depth_branch=(16,), weight_branch=((16,),))
        else:
            head.num_classes = 3
        host.data_preprocessor.std = [58.0] * 3
        host.test_cfg.update(score_thr=0.0, max_per_img=10, nms_pre=20, nms_thr=0.05)
    elif host.type == "MultiViewDfM":
        extent = [-12, -12, -3, 12, 12, 3]
        host.update(voxel_size=(2, 2, 0.5), anchor_generator=dict(host.anchor_generator, ranges=[extent]))
        host.neck.out_channels = 4
        host.neck_3d.update(in_channels=4, out_channels=16)
        host.bbox_head_3d.update(in_channels=16, feat_channels=16)
        host.bbox_head_3d.anchor_generator.ranges = [[-12, -12, -1.5, 12, 12, -1.5]] * 3
        host.test_cfg.update(nms_pre=20, score_thr=0.0)
    return host


FCOS3D, SMOKE, DFM = (f"_base_/models/{name}" for name in ("fcos3d", "smoke", "multiview_dfm"))
PGD_KITTI = "pgd/pgd_r101-caffe_fpn_head-gn_4xb3-4x_kitti-mono3d"  # with keypoints and an uncertainty
PGD_NUSCENES = "pgd/pgd_r101-caffe_fpn_head-gn_16xb2-1x_nus-mono3d"  # with velocity and attributes


def erp_pgd(name=PGD_KITTI):
    host = stock(name)
    host.bbox_head.type = "ERPPGDHead"
    return MODELS.build(host)


def packed(pack, boxes=BOXES, rgb=None, camera=CAMERA):
    rgb = np.random.default_rng(0).integers(0, 256, (64, 384, 3), np.uint8) if rgb is None else rgb
    labels = dict(gt_bboxes_3d=to_lidar_boxes(boxes), gt_labels_3d=np.arange(len(boxes)) % 3)
    return TRANSFORMS.build(pack)(bare_sample("a", rgb, camera, CLASSES) | labels)


def run(model, mode, *frames):
    model.train(mode == "loss")
    with torch.set_grad_enabled(mode == "loss"):
        result = model(**model.data_preprocessor(pseudo_collate(copy.deepcopy(frames)), False), mode=mode)
    return result if mode == "loss" else [sample.pred_instances_3d for sample in result]


def perfect_maps(head, in_3d, in_2d, size):
    """What an FCOS3D or PGD head would give in training, if it had learnt its targets exactly."""
    shapes = [(math.ceil(size[0] / stride), math.ceil(size[1] / stride)) for stride in head.strides]
    labels, codes, _, _ = head.get_targets(head.get_points(shapes, torch.float32, "cpu"), in_3d, in_2d)
    maps = {name: [] for name in ("logits", "codes", "sides", "centred")}
    for level, code, shape in zip(labels, codes, shapes, strict=True):
        sides = nn.functional.one_hot(head.get_direction_target(code, head.dir_offset, one_hot=False), 2).float()
        logits = 40.0 * nn.functional.one_hot(level, 4)[:, :3] - 20
        for name, values in zip(maps, (logits, code, sides, 20 + 0 * code[:, :1]), strict=True):
            maps[name].append(values.reshape(len(in_3d), *shape, -1).permute(0, 3, 1, 2).clone())
    return SimpleNamespace(**maps)


def in_pixels(codes, strides):
    return [torch.cat([code[:, :2] * stride, code[:, 2:]], 1) for code, stride in zip(codes, strides, strict=True)]


def test_pgd_fuses_its_two_ranges_and_decodes_its_targets_to_the_labels_across_the_seam():
    head, sample = erp_pgd().bbox_head.eval(), packed(ERP)["data_samples"]
    maps = perfect_maps(head, *([one] for one in head._view_targets(sample)), (64, 384))
    head.fuse_lambda.data.fill_(math.log(3))  # three quarters from the regression
    bins = [40.0 * torch.eye(8)[1, :, None, None].expand(1, 8, *one.shape[2:]) for one in maps.codes]  # 10 m
    for code in maps.codes:
        code[:, 2] = (code[:, 2] - 2.5) / 0.75
    weights = [torch.full_like(one, math.log(2)) for one in maps.centred]
    head.test_cfg.update(score_thr=0.1, nms_pre=200)
    codes, none = in_pixels(maps.codes, head.strides), [None] * 4
    (found,), _ = head.predict_by_feat(
        maps.logits, codes, maps.sides, bins, weights, none, maps.centred, [sample.metainfo]
    )
    assert found.labels_3d.tolist() == [0, 1, 2] and found.scores_3d.tolist() == pytest.approx([0.2] * 3)
    assert_same_boxes(from_boxes_3d(found.bboxes_3d), BOXES, atol=1e-3)


def test_pgds_true_boxes_project_onto_their_2d_boxes_and_their_corners_onto_the_keypoints():
    head, cameras = erp_pgd().bbox_head, (CAMERA, ERPCamera(-60, 30))
    samples = [packed(ERP, BOXES[[at]], camera=camera)["data_samples"] for at, camera in enumerate(cameras)]
    shapes = [(64 // stride, 384 // stride) for stride in head.strides]
    points = head.get_points(shapes, torch.float32, "cpu")
    labels, targets, _, _ = head.get_targets(points, *zip(*map(head._view_targets, samples), strict=True))
    codes = [one.reshape(2, *shape, -1).permute(0, 3, 1, 2) for one, shape in zip(targets, shapes, strict=True)]
    positive = (labels[0] < 3).nonzero()[:, 0]
    places, metas = points[0].repeat(2, 1)[positive], [sample.metainfo for sample in samples]
    projected, rectangles, keypoints = head.get_proj_bbox2d(
        codes, None, labels, targets, places, positive, metas, with_kpts=True
    )
    assert places[:, 0].min() < 10 and places[:, 0].max() > 374
    torch.testing.assert_close(projected, rectangles, atol=0.01, rtol=0)
    for place, offsets, image in zip(places, keypoints, positive // len(points[0]), strict=True):
        right, down, ahead = (
            to_lidar_boxes(BOXES[[int(image)]]).convert_to(Box3DMode.CAM).corners[0].T
        )  # in mmdet3d's own order
        top, bottom = cameras[image].lat_max_deg, cameras[image].lat_min_deg
        x = 192 + torch.atan2(right, ahead) / math.tau * 384
        y = (top + torch.atan2(down, right.hypot(ahead)).rad2deg()) / (top - bottom) * 64
        expected = torch.stack([(x - place[0] + 192) % 384 - 192, y - place[1]], -1)
        torch.testing.assert_close(offsets.reshape(8, 2) * 64, expected, atol=0.01, rtol=0)


@pytest.mark.parametrize("name", [PGD_KITTI, PGD_NUSCENES])
def test_pgd_loads_stock_weights_and_trains_on_full_and_empty_frames(name):
    model = erp_pgd(name)
    model.load_state_dict(MODELS.build(stock(name)).state_dict())
    for frames in ([packed(ERP), packed(ERP, BOXES[:0])], [packed(ERP, BOXES[:0])]):
        losses = run(model, "loss", *frames)
        sum(losses.values()).backward()
        assert "loss_consistency" in losses and losses.get("loss_velo", 0) == 0
        assert all(one.grad.isfinite().all() for one in model.bbox_head.conv_regs.parameters())
    with torch.autocast("cpu", torch.bfloat16):
        assert run(model, "predict", packed(ERP))[0].bboxes_3d.tensor.dtype == torch.float32


@pytest.mark.parametrize("on_views", [False, True], ids=["PGD", "stock FCOS3D on views"])
def test_it_learns_a_frame(on_views):
    panorama, targets = scene(1, 2)
    rgb = cv2.resize(panorama.image.permute(1, 2, 0).numpy(), (384, 64), interpolation=cv2.INTER_AREA)
    host = stock(FCOS3D if on_views else PGD_NUSCENES)
    host.neck.update(start_level=1, num_outs=3)
    host.bbox_head.update(num_classes=3, strides=(8, 16, 32), regress_ranges=((-1, 64), (64, 128), (128, 1e8)))
    host.bbox_head.bbox_coder.update(base_depths=((6, 3),), base_dims=None)
    host.bbox_head.type = host.bbox_head.type if on_views else "ERPPGDHead"
    model = MODELS.build(dict(type="PinholeViews", detector=host) if on_views else host)
    model.init_weights()
    frame = packed(VIEWS if on_views else ERP, targets.boxes, rgb)
    fit(model, lambda _: run(model, "loss", frame), 80, lr=3e-3)
    (found,) = run(model, "predict", frame)
    best = [found.scores_3d.where(found.labels_3d == label, 0).argmax() for label in range(2)]
    assert_same_boxes(from_boxes_3d(found.bboxes_3d)[torch.stack(best)], targets.boxes, atol=0.4)


def pinhole(points, view):
    """Pixels and depths in one of VIEWS, by trigonometry alone."""
    x, y, z = np.asarray(points, float).T
    bearing, reach, focal = np.arctan2(y, x) - view * np.pi / 2, np.hypot(x, y), 48 / np.tan(np.radians(50))
    depth = reach * np.cos(bearing)
    return np.stack([47.5 - focal * np.tan(bearing), 23.5 - focal * z / depth], -1), depth


@pytest.mark.parametrize("size", [(128, 768), (200, 3000)])
def test_each_pixel_of_a_view_shows_the_ray_that_its_matrices_give(size):
    lon, lat = np.meshgrid(*(((np.arange(n) + 0.5) / n) for n in size[::-1]))
    lon, lat = np.pi - 2 * np.pi * lon, np.radians(20 - 60 * lat)
    rays = np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], -1)
    frame = packed(VIEWS, rgb=np.rint(128 + 127 * rays).astype(np.uint8))
    sample, pixels = frame["data_samples"], np.stack(np.meshgrid(range(96), range(64), [1]), -1).reshape(-1, 3)
    for view, image in enumerate(frame["inputs"]["img"]):
        expected = pixels @ np.linalg.inv(sample.lidar2img[view][:3, :3]).T
        np.testing.assert_allclose(pinhole(expected, view)[0], pixels[:, :2], atol=1e-3)
        np.testing.assert_allclose(sample.cam2img[view] @ sample.lidar2cam[view], sample.lidar2img[view])
        expected /= np.linalg.norm(expected, axis=-1, keepdims=True)
        shown, lat_deg = image.flip(0).flatten(1).T.numpy(), np.degrees(np.arcsin(expected[:, 2]))
        errors = ((shown - 128.0) / 127 - expected)[(lat_deg > -39.5) & (lat_deg < 19.5)]
        assert abs(errors).max() < 0.01 and abs(errors.mean(0)).max() < 0.002  # half a pixel is 0.01
        assert not shown[(lat_deg < -40.01) | (lat_deg > 20.01)].any()


def test_a_views_labels_are_the_projections_of_the_boxes_whose_centres_it_shows():
    # The fourth box reaches behind the first view's camera, and the fifth is below every view.
    boxes = torch.cat([BOXES, torch.tensor([[2, 1.2, -0.5, 6, 1, 0.6, 0], [0.5, 0, -2, 1, 1, 1, 0]])])
    seen, corners = packed(VIEWS, boxes)["data_samples"].gt_view_instances, to_lidar_boxes(boxes).corners.numpy()
    assert list(zip(seen.views.tolist(), seen.rows.tolist(), strict=True)) == [(0, 1), (0, 3), (1, 2), (2, 0), (3, 1)]
    for one in (seen[at] for at in range(len(seen))):
        view, row = int(one.views), int(one.rows)
        centre, depth = pinhole(boxes[[row], :3], view)
        np.testing.assert_allclose(one.centers_2d, centre, atol=1e-3)
        np.testing.assert_allclose(one.depths, depth, atol=1e-4)
        between = corners[row][:, None] + np.linspace(0, 1, 500)[:, None, None, None] * (
            corners[row] - corners[row][:, None]
        )
        pixels, depths = pinhole(between.reshape(-1, 3), view)
        bounds = np.clip(shapely.multipoints(pixels[depths > 0]).bounds, 0, [96, 64, 96, 64])
        np.testing.assert_allclose(one.bboxes[0], bounds, atol=0.01)


@MODELS.register_module()
class EchoHost(Base3DDetector):
    """Predicts the labels of its last training step, moving straight ahead, and 30% too far in the last view."""

    def __init__(self):
        super().__init__(dict(type="Det3DDataPreprocessor"))

    def loss(self, inputs, samples):
        self.samples = samples
        return {}

    def predict(self, inputs, samples):
        for index, (sample, taught) in enumerate(zip(samples, self.samples, strict=True)):
            truth, is_last = taught.gt_instances_3d, index % 4 == 3
            rows = truth.bboxes_3d.tensor.clone()
            rows[:, :3] *= 1.3 if is_last else 1
            rows[:, 7 + ("LiDAR" not in sample.box_type_3d.__name__)] = 1
            scores = torch.full((len(rows),), 0.4 if is_last else 0.8)
            sample.pred_instances_3d = InstanceData(
                bboxes_3d=sample.box_type_3d(rows, 9), scores_3d=scores, labels_3d=truth.labels_3d
            )
        return samples

    extract_feat = _forward = None


def echo(**options):
    return MODELS.build(dict(type="PinholeViews", detector=dict(type="EchoHost"), box_dim=9, **options))


@pytest.mark.parametrize(
    ("box_type", "matrix"), [("Camera", "cam2img"), ("LiDAR", "lidar2img"), ("Depth", "depth2img")]
)
def test_boxes_reach_a_host_in_its_frame_and_come_back_once_each(box_type, matrix):
    model = echo(box_type_3d=box_type)
    frames = packed(VIEWS, BOXES[:0]), packed(VIEWS)
    run(model, "loss", *frames)
    for sample in model.detector.samples[4:]:
        truth = sample.gt_instances_3d
        centres = points_cam2img(truth.bboxes_3d.gravity_center, torch.from_numpy(sample.get(matrix)))
        torch.testing.assert_close(centres, truth.centers_2d, atol=1e-3, rtol=0)
    empty, found = run(model, "predict", *frames)
    found = found[found.labels_3d.argsort()]
    assert len(empty) == 0 and found.labels_3d.tolist() == [0, 1, 2]
    assert_same_boxes(from_boxes_3d(found.bboxes_3d), BOXES)
    torch.testing.assert_close(found.bboxes_3d.tensor[:, 7:], torch.tensor([[-1.0, 0], [1, 0], [0, 1]]))


def test_a_view_keeps_its_own_boxes_in_a_row_and_none_from_its_neighbours_share():
    # Two of one class on one ray, and one that is wholly in the first view's share but that the last shows too.
    boxes = torch.tensor([[0, 6, -1, 1, 1, 1, 0], [0, 8, -1.3, 1, 1, 1, 0], [9, -8, -1, 0.3, 0.3, 1, 0]])
    model, frame = echo(), packed(VIEWS, boxes)
    frame["data_samples"].gt_instances_3d.labels_3d[:] = 0
    for model.merge_iou in (1, 0.3):
        run(model, "loss", frame)
        assert sum(len(sample.gt_instances_3d) for sample in model.detector.samples) == 4
        assert_same_boxes(from_boxes_3d(run(model, "predict", frame)[0].bboxes_3d), boxes[[2, 0, 1]])


def test_a_host_may_have_other_classes():
    model, frame = echo(classes=[None, "cyclist", "car", "car"]), packed(VIEWS)
    run(model, "loss", frame)
    assert [sample.gt_instances.labels.tolist() for sample in model.detector.samples] == [[], [1], [2], []]
    assert run(model, "predict", frame)[0].labels_3d.tolist() == [2, 0]
    model.classes = ["car", None, "pedestrian"]
    assert run(model, "predict", frame)[0].labels_3d.tolist() == [1]
    for model.classes, message in ((["car"], "more than 1 classes"), (["bus"], "names 'bus'")):
        with pytest.raises(PanoOmniError, match=message):
            run(model, "predict", frame)


def test_stock_fcos3d_decodes_its_own_targets_in_the_views_to_the_labels(monkeypatch):
    model, frame = MODELS.build(dict(type="PinholeViews", detector=stock(FCOS3D))), packed(VIEWS)
    head, views = model.detector.bbox_head, [model._one_view(frame["data_samples"], at, True) for at in range(4)]
    assert all(type(one.gt_instances_3d.bboxes_3d) is CameraInstance3DBoxes for one in views)
    maps = perfect_maps(head, [one.gt_instances_3d for one in views], [one.gt_instances for one in views], (64, 96))
    outputs = maps.logits, in_pixels(maps.codes, head.strides), maps.sides, maps.codes, maps.centred
    monkeypatch.setattr(head, "forward", lambda _: outputs)
    head.test_cfg.score_thr = 0.5
    (found,) = run(model, "predict", frame)
    assert_same_boxes(from_boxes_3d(found[found.labels_3d.argsort()].bboxes_3d), BOXES, atol=1e-3)


def test_a_stock_multi_view_detectors_voxels_read_their_own_rays():
    class Passing(nn.Module):
        def forward(self, values):
            return [values]

    model = MODELS.build(dict(type="PinholeViews", detector=stock(DFM), multi_view=True))
    host = model.detector
    host.backbone, host.neck, host.neck_3d = nn.Identity(), Passing(), Passing()
    frame = packed(VIEWS, rgb=(128 + 127 * CAMERA.pixel_rays(128, 768)).round().byte().numpy())
    data = model.data_preprocessor(pseudo_collate([frame]), False)
    (volume,) = host.extract_feat(*model._host_batch(data["inputs"], data["data_samples"]))
    colours = volume[0].flatten(1).T * model.data_preprocessor.std.flatten() + model.data_preprocessor.mean.flatten()
    across = torch.arange(-11.0, 12, 2)
    points = torch.cartesian_prod(across, across, torch.arange(-2.75, 3, 0.5))
    rays = nn.functional.normalize(points)
    seen = (rays[:, 2].asin().rad2deg() + 8).abs() < 24
    assert seen.sum() > 1000
    torch.testing.assert_close((colours[seen] - 128) / 127, rays[seen], atol=0.04, rtol=0)


@pytest.mark.parametrize("name", [FCOS3D, PGD_KITTI, SMOKE, DFM])
def test_a_stock_detector_loads_trains_and_predicts_on_views(name, tmp_path):
    host = stock(name)
    if name == SMOKE:
        host.neck.use_dcn = False  # which is slow on a CPU
    torch.save(MODELS.build(copy.deepcopy(host)).state_dict(), tmp_path / "stock.pth")
    model = MODELS.build(dict(type="PinholeViews", detector=host, multi_view=name == DFM))
    load_checkpoint(model, str(tmp_path / "stock.pth"), strict=True)
    losses = run(model, "loss", packed(VIEWS), packed(VIEWS, random_boxes(0)))
    total = model.parse_losses(losses)[0]
    assert total.isfinite() and total.requires_grad and losses.get("loss_attr", 0) == 0
    (found,) = run(model, "predict", packed(VIEWS))
    assert len(found) and found.bboxes_3d.tensor.isfinite().all()


@pytest.mark.parametrize("dataset", ["spheriverse", "panommocc"])
@pytest.mark.parametrize("project", ["FCOS3D", "PGD", "PinholeViews"])
def test_the_full_size_configs_take_a_step_when_narrowed(project, dataset):
    path = ROOT / f"projects/{project}/configs/{project.lower()}_r101_{dataset}.py"
    cfg = Config.fromfile(path, format_python_code=False)
    host, steps = cfg.model.get("detector", cfg.model), cfg.train_dataloader.dataset.pipeline[1:]
    host.backbone.update(depth=50, base_channels=4, stem_channels=4)
    host.neck.in_channels = [16, 32, 64, 128]
    (sized,) = (step for step in steps if "image_size" in step)
    sized.image_size = [size // 16 for size in sized.image_size]
    sample = bare_sample("a", np.zeros((64, 384, 3), np.uint8), CAMERA, cfg.class_names)
    frame = Compose(steps)(sample | dict(gt_bboxes_3d=to_lidar_boxes(BOXES), gt_labels_3d=np.arange(3)))
    losses = run(MODELS.build(cfg.model), "loss", frame)
    assert sum(losses.values()).isfinite() and losses["loss_depth"] > 0


def test_the_modules_refine_the_merged_boxes():
    inner = dict(type="PinholeViews", detector=stock(FCOS3D))
    varc = dict(type="VARC", hidden_dim=16)
    model = MODELS.build(dict(type="OmniAct3DWrapper", detector=inner, varc=varc, geometry_from="omniact3d"))
    (found,), (plain,) = (run(one, "predict", packed(VIEWS)) for one in (model, model.detector))
    assert len(found) and torch.equal(found.bboxes_3d.tensor, plain.bboxes_3d.tensor)
    assert {"loss_cls", "varc.loss_box"} < set(run(model, "loss", packed(VIEWS)))


def test_views_that_cannot_work_are_refused():
    for change, message in (
        (dict(fov_deg=80), "whole circle"),
        (dict(views=2, fov_deg=180), "at most 150"),
        (dict(horizon=2), "horizon from 0 to 1"),
        (dict(image_size=(960, 96)), "too near a pole"),
    ):
        with pytest.raises(PanoOmniError, match=message):
            TRANSFORMS.build(VIEWS | change)
    with pytest.raises(PanoOmniError, match="End the dataset's pipelines with PackPinholeViews"):
        run(echo(), "predict", packed(ERP))


@MODELS.register_module()
class NeedyHost(EchoHost):
    def __init__(self, key):
        super().__init__()
        self.key = key

    def loss(self, inputs, samples):
        return samples[0].gt_instances

    def predict(self, inputs, samples):
        return samples[0].metainfo[self.key]


def as_the_runner_builds(host):
    runner = PanoRunner.__new__(PanoRunner)
    runner.cfg = Config(dict(work_dir="."))
    runner._load_from, runner._resume = None, False
    return runner.build_model(host)


@pytest.mark.parametrize(
    ("host", "message"),
    [
        (SMOKE, "SMOKEMono3DHead needs a pinhole .* Replace its projection .*type='PinholeViews'"),
        (PGD_KITTI, "Replace type='PGDHead' with type='ERPPGDHead'"),
        (FCOS3D, "Replace type='FCOSMono3DHead' with type='ERPFCOSMono3DHead'"),
        (DFM, "MultiViewDfM needs .* multi_view=True"),
        (dict(type="NeedyHost", key="cam2img"), "NeedyHost needs (`cam2img`|labels in a pinhole).* PackPinholeViews"),
    ],
)
def test_a_pinhole_host_that_gets_a_panorama_says_what_to_replace(host, message):
    host = stock(host) if isinstance(host, str) else host
    models = [as_the_runner_builds(copy.deepcopy(host))]
    if host["type"] == "FCOSMono3D":
        models.append(MODELS.build(dict(type="OmniAct3DWrapper", detector=copy.deepcopy(host))))
        host.neck = [host.neck, dict(type="ERGARay", in_channels=16, lat_range_deg=(-40, 20), image_size=(64, 384))]
        models.append(copy.deepcopy(MODELS.build(host)))
    for model in models:
        for mode in ("loss", "predict"):
            with pytest.raises(PanoOmniError, match=message):
                run(model, mode, packed(ERP))


def test_a_hosts_other_errors_are_left_as_they_are():
    with pytest.raises(KeyError, match="typo"):
        run(as_the_runner_builds(dict(type="NeedyHost", key="typo")), "predict", packed(ERP))
