"""Our modules inside stock detectors."""

import copy
import math
from dataclasses import replace

import mmdet3d
import pytest
import torch
from helpers import ROOT, assert_same_boxes, fit, random_boxes, scene, scrambled
from mmcv.ops import ModulatedDeformConv2dPack
from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS
from mmdet3d.structures import Box3DMode, DepthInstance3DBoxes
from mmengine.config import Config
from mmengine.dataset import Compose, pseudo_collate
from mmengine.registry import RUNNERS, init_default_scope
from mmengine.runner import load_checkpoint
from mmengine.structures import InstanceData
from torch import nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import box_corners
from panoomni.geometry.camera import ERPCamera
from panoomni.models.omniact3d import Refiner
from panoomni.plugin import wrap_convolutions
from panoomni.plugin.samples import from_boxes_3d, to_lidar_boxes

SIZE = (64, 384)
NECK = dict(type="ERGARay", in_channels=32, lat_range_deg=(-40, 20), image_size=SIZE, bottleneck=8)
VARC = dict(type="VARC", memory_dim=32, hidden_dim=16)
AGHE = dict(type="AGHE", num_classes=3, encoder_layers=1, crop_px=28, hidden_dim=8)


@pytest.fixture(autouse=True)
def scope():
    init_default_scope("mmdet3d")


def fcos3d(erp=True, neck=None):
    """The stock config, shrunk. It keeps its velocity and attributes."""
    host = Config.fromfile(
        mmdet3d.__path__[0] + "/.mim/configs/_base_/models/fcos3d.py", format_python_code=False
    ).model
    host.backbone.update(depth=18, style="pytorch", init_cfg=None, base_channels=8, stem_channels=8, frozen_stages=-1)
    host.neck.update(in_channels=[8, 16, 32, 64], out_channels=32)
    narrow = dict(cls_branch=(32,), reg_branch=((),) * 5, dir_branch=(32,), attr_branch=(32,), centerness_branch=(32,))
    host.bbox_head.update(num_classes=3, in_channels=32, feat_channels=32, dcn_on_last_conv=False, **narrow)
    host.bbox_head.update(norm_cfg=dict(type="GN", num_groups=4), type="ERP" * erp + "FCOSMono3DHead")
    host.test_cfg.update(score_thr=0.0, max_per_img=10, nms_pre=50, nms_thr=0.05)
    if neck:
        host.neck = [host.neck, neck]
    return host


def batch(model, boxes=None, size=SIZE, camera=None, box_type="LiDAR", seed=1):
    panorama, targets = scene(seed, 5)
    boxes = targets.boxes if boxes is None else boxes
    sample = dict(img=panorama.image.flip(0).permute(1, 2, 0).numpy(), erp_camera=camera or panorama.camera, roll_px=0)
    sample |= dict(token="a", sample_idx=0, img_path="a", ori_shape=(128, 768), img_shape=(128, 768), classes="abc")
    sample |= dict(gt_bboxes_3d=to_lidar_boxes(boxes), ignored_bboxes_3d=to_lidar_boxes(boxes[:0]))
    sample |= dict(gt_labels_3d=(torch.arange(len(boxes)) % 3).numpy(), unlabelled_regions=torch.zeros(0, 4).numpy())
    steps = [dict(type="ERPResize", image_size=size)] * bool(size) + [dict(type="PackERPInputs", box_type_3d=box_type)]
    return model.data_preprocessor(pseudo_collate([Compose(steps)(sample)]), False)


@torch.no_grad()
def predict(model, **options):
    return model.eval()(**batch(model, **options), mode="predict")[0].pred_instances_3d


def test_the_neck_starts_as_the_identity_on_any_levels_and_then_acts():
    neck = MODELS.build(NECK | dict(in_channels=[8, 32, 32]))
    levels = tuple(torch.randn(2, c, math.ceil(64 / s), 384 // s) for c, s in ((8, 8), (32, 16), (32, 128)))
    assert all(torch.equal(*pair) for pair in zip(neck(levels), levels, strict=True))
    scrambled(neck.adapters["32"])
    assert [torch.equal(*pair) for pair in zip(neck(levels), levels, strict=True)] == [True, False, False]
    for padded in (torch.zeros(1, 8, 8, 52), torch.zeros(1, 8, 12, 48), torch.zeros(1, 8, 30, 40)):
        with pytest.raises(PanoOmniError, match="padded, or has another size"):
            neck([padded])


@pytest.mark.parametrize("wrapped", [False, True])
def test_a_stock_checkpoint_loads_whole_and_the_boxes_stay_the_same(tmp_path, wrapped):
    stock = MODELS.build(fcos3d(erp=False))
    torch.save(dict(state_dict=stock.state_dict()), tmp_path / "stock.pth")
    host = fcos3d(neck=NECK)
    model = MODELS.build(dict(type="OmniAct3DWrapper", detector=host, varc=VARC, aghe=AGHE) if wrapped else host)
    plain = MODELS.build(fcos3d())
    for one in (model, plain):
        load_checkpoint(one, str(tmp_path / "stock.pth"), strict=True)
    assert torch.equal(
        getattr(model, "detector", model).neck[0].fpn_convs[0].conv.weight, stock.neck.fpn_convs[0].conv.weight
    )
    pred, expected = predict(model), predict(plain)
    assert len(pred) == 10 and torch.equal(pred.bboxes_3d.tensor, expected.bboxes_3d.tensor)
    copy.deepcopy(model).load_state_dict(model.state_dict())  # and so do its own


def test_the_neck_refuses_what_it_would_misread():
    model = MODELS.build(fcos3d(neck=NECK))
    assert not torch.nn.modules.module._global_module_registration_hooks
    with pytest.raises(PanoOmniError, match="latitudes -30 to 30"):
        predict(model, camera=ERPCamera(-30, 30))
    with pytest.raises(PanoOmniError, match="padded to 384 x 64"):
        predict(model, size=(64, 380))
    with pytest.raises(PanoOmniError, match="another size"):
        predict(model, size=(128, 384))
    pinhole = batch(model)
    del pinhole["data_samples"][0].erp_camera
    with pytest.raises(PanoOmniError, match="pinhole"):
        model(**pinhole, mode="predict")
    with pytest.raises(PanoOmniError, match="must be told of the image"):
        predict(MODELS.build(fcos3d(neck=dict(type="ERGARay", in_channels=32))))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv2d(2, 2, 7, 2, 3),
        nn.Conv2d(2, 2, 3, padding="same", dilation=2),
        nn.Conv2d(2, 2, (3, 1), padding="same"),
        nn.Conv2d(2, 2, 3, padding=20, dilation=20),
        nn.MaxPool2d(3, 2, 1),
        ModulatedDeformConv2dPack(2, 2, 3, padding=1),
    ],
)
def test_a_wrapped_layer_gives_the_centre_of_a_tiled_image(layer):
    image = torch.randn(1, 2, 6, 16)
    expected = layer(image.tile(5)).chunk(5, -1)[2]
    wrap_convolutions(layer)
    assert wrap_convolutions(layer) == 0
    torch.testing.assert_close(layer(image), expected)


@pytest.mark.parametrize("wrap", [False, True])
def test_the_switch_makes_a_host_roll_with_the_image(wrap):
    model = MODELS.build(dict(type="OmniAct3DWrapper", detector=fcos3d(), wrap_seam=wrap)).eval()
    image = torch.randn(1, 3, *SIZE)
    first, rolled = (model(dict(imgs=one))[0][0] for one in (image, image.roll(128, -1)))
    assert torch.allclose(first.roll(16, -1), rolled, atol=1e-4) == wrap


@MODELS.register_module()
class FixedHost(Base3DDetector):
    """Gives the labels back, with velocities and queries, in the type of box that its samples have."""

    def __init__(self):
        super().__init__(dict(type="Det3DDataPreprocessor"))
        self.neck = nn.Conv2d(3, 32, 8, 8)

    def predict(self, inputs, samples):
        self.neck(inputs["imgs"] / 255)
        for sample in samples:
            truth = sample.gt_instances_3d
            rows = torch.cat([truth.bboxes_3d.tensor, torch.arange(2.0 * len(truth)).reshape(-1, 2)], 1)
            sample.pred_instances_3d = InstanceData(
                bboxes_3d=sample.box_type_3d(rows, 9),
                scores_3d=torch.full((len(rows),), 0.8),
                labels_3d=truth.labels_3d,
                embeds=torch.ones(len(rows), 5),
            )
        return samples

    def loss(self, inputs, samples):
        return dict(loss_host=self.neck(inputs["imgs"]).mean())

    extract_feat = _forward = None


@pytest.mark.parametrize(
    "options", [{}, dict(query_key="embeds"), dict(memory_from=None), dict(geometry_from="omniact3d")]
)
def test_the_modules_act_alike_on_camera_lidar_and_depth_boxes_and_keep_velocity(options):
    varc = dict(type="VARC", hidden_dim=16) if options.keys() - {"query_key"} else VARC
    varc = varc | dict(query_dim=5) if "query_key" in options else varc
    model = MODELS.build(
        dict(type="OmniAct3DWrapper", detector=dict(type="FixedHost"), varc=varc, aghe=AGHE, **options)
    )
    scrambled(model.varc), scrambled(model.aghe)
    boxes = random_boxes(4)
    found = {
        kind: predict(model, boxes=boxes, box_type=kind, size=None).bboxes_3d for kind in ("LiDAR", "Camera", "Depth")
    }
    assert not torch.allclose(from_boxes_3d(found["LiDAR"])[:, :6], boxes[:, :6], atol=1e-3)
    for kind, converted in found.items():
        assert type(converted).__name__ == f"{kind}Instance3DBoxes"
        assert torch.equal(converted.tensor[:, 7:], torch.arange(8.0).reshape(4, 2))
        assert_same_boxes(from_boxes_3d(converted), from_boxes_3d(found["LiDAR"]), atol=1e-3)


@MODELS.register_module()
class Nudge(Refiner):
    """Scales every range by one learnt factor, and halves every score."""

    def __init__(self, memory_dim, query_dim):
        super().__init__()
        self.log_factor = nn.Parameter(torch.tensor(0.1))

    def forward(self, hypotheses, memory, camera):
        states = hypotheses.states + self.log_factor * torch.eye(7)[0]
        return replace(hypotheses, states=states, cues=hypotheses.cues / 2)


NUDGED = dict(
    type="OmniAct3DWrapper",
    detector=dict(type="FixedHost"),
    varc=VARC,
    refiners=dict(nudge=dict(type="Nudge")),
    losses={stage: dict(loss_own=dict(type="mmdet.MSELoss")) for stage in ("varc", "nudge")},
)


def test_a_refiner_moves_and_scores_a_hosts_boxes_and_learns_from_its_loss():
    model, boxes = MODELS.build(NUDGED | dict(train_cfg=dict(stage="nudge"))), random_boxes(4, 4, 8)
    pred = predict(model, boxes=boxes, box_type="Camera", size=None)
    torch.testing.assert_close(from_boxes_3d(pred.bboxes_3d)[:, :3], boxes[:, :3] * math.exp(0.1))
    assert pred.scores_3d.tolist() == pytest.approx([0.4] * 4)
    data = batch(model, boxes, size=None)
    fit(model, lambda _: model(**data, mode="loss"), 30, lr=0.02)
    assert list(model(**data, mode="loss")) == ["nudge.loss_own"] and abs(model.nudge.log_factor) < 0.02
    assert {"loss_host", "varc.loss_box", "varc.loss_own", "nudge.loss_own"} < set(
        MODELS.build(NUDGED)(**data, mode="loss")
    )


def test_a_wrappers_stages_each_add_their_part_to_the_hosts_checkpoint(config, tmp_path):
    torch.save(MODELS.build(dict(type="FixedHost")).state_dict(), tmp_path / "host.pth")
    cfg = Config.fromfile(config, format_python_code=False)
    cfg.model, cfg.stages, cfg.load_from = NUDGED, dict(nudge=dict(), varc=dict()), str(tmp_path / "host.pth")
    cfg.merge_from_dict({"work_dir": str(tmp_path), "train_cfg.max_epochs": 1, "log_level": "ERROR"})
    model = RUNNERS.build(cfg).train()
    states = [torch.load(tmp_path / name / "best.pth", weights_only=False)["state_dict"] for name in ("varc", "nudge")]
    assert [{key.split(".")[0] for key in one} for one in states] == [{"detector", "varc"}, {*model.part_names}]
    assert model.nudge.log_factor == states[1]["nudge.log_factor"] < 0.1


def test_boxes_of_any_type_keep_their_corners():
    lidar = to_lidar_boxes(random_boxes(5))
    to_panorama = {
        Box3DMode.CAM: [[0, -1, 0], [0, 0, -1], [1, 0, 0]],
        Box3DMode.DEPTH: [[0, -1, 0], [1, 0, 0], [0, 0, 1]],
    }
    upright = DepthInstance3DBoxes(lidar.tensor[:, :6], box_dim=6, with_yaw=False)
    for mode, converted in [*((one, lidar.convert_to(one)) for one in to_panorama), (Box3DMode.DEPTH, upright)]:
        corners = converted.corners @ torch.tensor(to_panorama[mode]).float()
        assert torch.cdist(box_corners(from_boxes_3d(converted)), corners).amin(-1).max() < 0.01


@pytest.mark.parametrize("stage", [None, "detector", "varc", "aghe"])
@pytest.mark.parametrize("count", [0, 4])
def test_every_trainable_weight_gets_a_gradient_even_from_an_empty_frame(stage, count):
    config = dict(detector=fcos3d(neck=NECK), varc=VARC, aghe=AGHE, wrap_seam=True, train_cfg=dict(stage=stage))
    model = MODELS.build(dict(type="OmniAct3DWrapper", **config)).train()
    losses = model(**batch(model, random_boxes(count, 3, 8)), mode="loss")
    assert sum(losses.values()).isfinite()
    sum(losses.values()).backward()
    learning = {name: weight.grad is not None for name, weight in model.named_parameters() if weight.requires_grad}
    assert all(learning.values())
    assert {name.split(".")[0] for name in learning} == ({stage} if stage else {"detector", "varc", "aghe"})


def test_fcos3d_decodes_its_own_targets_to_the_labels_across_the_seam():
    model = MODELS.build(fcos3d())
    boxes = torch.tensor([[-6, 0.01, -0.8, 2.4, 1.3, 1.1, 0.5], [3, -5, -0.5, 1, 0.6, 2, -2.5], [0, 9, -1, 1, 2, 1, 3]])
    head, sample = model.bbox_head.eval(), batch(model, boxes)["data_samples"][0]
    sample.gt_instances_3d.bboxes_3d = type(sample.gt_instances_3d.bboxes_3d)(
        torch.cat([sample.gt_instances_3d.bboxes_3d.tensor, boxes[:, :2] / 3], 1), 9
    )
    sizes = [(math.ceil(64 / stride), 384 // stride) for stride in head.strides]
    points = head.get_points(sizes, torch.float32, "cpu")
    labels, codes, _, _ = head.get_targets(points, *([one] for one in head._view_targets(sample)))
    columns = points[0][labels[0] == 0, 0]
    assert columns.min() < 10 and columns.max() > 374  # both sides of the seam learn the first box
    maps = [[], [], [], [], []]
    for level, code, stride in zip(labels, codes, head.strides, strict=True):
        code[:, :2] *= stride
        sides = nn.functional.one_hot(head.get_direction_target(code, head.dir_offset, one_hot=False), 2)
        logits = 40.0 * nn.functional.one_hot(level, 4)[:, :3] - 20
        for one, values in zip(maps, (logits, code, sides.float(), code, 20 + 0 * code[:, :1]), strict=True):
            one.append(values.T)
    model.test_cfg.score_thr = 0.5
    found = head._predict_by_feat_single(*maps, points, sample.metainfo, model.test_cfg)
    assert found.labels_3d.tolist() == [0, 1, 2]
    assert_same_boxes(from_boxes_3d(found.bboxes_3d), boxes, atol=1e-3)
    torch.testing.assert_close(found.bboxes_3d.tensor[:, 7:], boxes[:, :2] / 3, atol=1e-4, rtol=0)


@pytest.fixture
def imvoxelnet():
    config = Config.fromfile(ROOT / "projects/ImVoxelNet/configs/imvoxelnet_r18_rooms.py").model
    config.backbone.update(init_cfg=None, base_channels=8, stem_channels=8, frozen_stages=-1)
    config.neck.update(in_channels=[8, 16, 32, 64], out_channels=8)
    config.neck_3d.update(in_channels=8, out_channels=8)
    config.bbox_head.update(n_channels=8, pts_assign_threshold=1000)
    config.n_voxels = [16, 16, 4]
    model = MODELS.build(config)
    model.init_weights()
    return model


def test_imvoxelnets_voxels_read_their_own_rays(imvoxelnet):
    class Rays(nn.Module):
        def forward(self, _):
            return [ERPCamera(-40, 20).pixel_rays(*SIZE).permute(2, 0, 1)[None]]

    imvoxelnet.neck, imvoxelnet.neck_3d = Rays(), nn.Identity()
    data = batch(imvoxelnet)
    volume, seen = imvoxelnet.extract_feat(data["inputs"], data["data_samples"])
    points = imvoxelnet.bbox_head._get_points([volume])[0]
    steep = torch.atan2(points[:, 2], points[:, :2].norm(dim=1)).rad2deg()
    assert torch.equal(seen.flatten() > 0, (steep > -40) & (steep < 20))
    expected = nn.functional.normalize(points) * seen.reshape(-1, 1)
    torch.testing.assert_close(volume[0].flatten(1).T, expected, atol=0.01, rtol=0)


def test_imvoxelnet_learns_a_box_on_the_cpu_and_survives_an_empty_frame(imvoxelnet):
    box = torch.tensor([[-3.0, 0.2, -0.8, 2.0, 1.6, 1.6, 0.3]])
    assert sum(imvoxelnet(**batch(imvoxelnet, box[:0]), mode="loss").values()).isfinite()
    data = batch(imvoxelnet, box)
    fit(imvoxelnet, lambda _: imvoxelnet(**data, mode="loss"), 80, lr=1e-2)
    found = predict(imvoxelnet)
    assert found.labels_3d[0] == 0 and (from_boxes_3d(found.bboxes_3d)[0, :3] - box[0, :3]).norm() < 0.4
