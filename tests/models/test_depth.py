import math
from dataclasses import replace

import pytest
import torch
from rooms import SMALL_DEPTH, SMALL_PANOFORMER, room, small_panogsdet

from panoomni import Detector
from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import resize_wrapped, sample_wrapped
from panoomni.geometry.structures import Panorama
from panoomni.metrics.depth import depth_errors
from panoomni.models.frozen.cache import FeatureCache, caching
from panoomni.models.model_file import build_part, save_model
from panoomni.models.panogsdet import DINOv2Depth, PanoFormer, PanoGSDetNetwork
from panoomni.models.panogsdet.panoformer import tangent_taps
from panoomni.models.panogsdet.surface import floor_heights
from panoomni.paths import SAMPLE_PANORAMA


def test_panoformer_has_the_tensors_of_its_authors_checkpoints():
    weights = dict(PanoFormer().named_parameters())
    assert (len(weights), sum(map(torch.numel, weights.values()))) == (380, 20_381_183)
    assert weights["dowsample_1.conv.0.weight"].shape == (128, 64, 4, 4)
    assert weights["decoderlayer_3.blocks.1.dattn.offset_proj.bias"].shape == (36,)


@pytest.mark.parametrize("rows_px", [7, 45])
def test_panoformer_takes_any_size(rows_px):
    network = small_panogsdet(dict(type="PanoFormer", rows_px=rows_px))
    panoramas = [Panorama(torch.randint(256, (3, 45, width), dtype=torch.uint8), ERPCamera()) for width in (70, 130)]
    assert [one.shape for one, _ in network.estimate_range(panoramas)] == [(45, 70), (45, 130)]


def test_taps_are_neighbours_at_the_equator_and_spread_toward_the_poles():
    taps = tangent_taps(64, 128, torch.device("cpu"))
    wanted = torch.cartesian_prod(torch.tensor([31.0, 32, 33]), torch.tensor([127.0, 0, 1]))
    torch.testing.assert_close(taps[32, 0], wanted, atol=0.01, rtol=0)
    assert taps[8, 50, 5, 1] - 50 == pytest.approx(1 / math.cos(math.radians(67.5)), rel=0.01)


@pytest.mark.parametrize("depth", [SMALL_DEPTH, SMALL_PANOFORMER])
def test_a_room_with_no_range_gives_every_weight_a_zero_gradient(depth):
    network, (panorama, targets) = small_panogsdet(depth), room(0)
    sum(network.depth_loss([panorama], [0 * targets.range_m]).values()).backward()
    assert all(weight.grad is not None and not weight.grad.any() for weight in network.depth.parameters())


def test_errors_as_worked_out_on_paper():
    errors = depth_errors(torch.tensor([[2.2, 3.0, 9.0, 0.0]]), torch.tensor([[2.0, 2.0, 0.0, 1.0]]))
    assert errors == pytest.approx(dict(AbsRel=1.6 / 3, RMSE=math.sqrt(2.04 / 3), delta1=1 / 3))
    assert depth_errors(torch.ones(2, 2), torch.zeros(2, 2)) is None


def test_a_model_without_a_part_is_refused_unless_nothing_needs_it(tmp_path):
    panorama, targets = room(0)
    features_alone = small_panogsdet(DINOv2Depth.pretrained_spec(SMALL_DEPTH))
    assert len(features_alone(panorama, targets.range_m)) == 0 and not features_alone.depth.state_dict()
    with pytest.raises(PanoOmniError, match=r"untrained: give a depth map \(--depth\), or train"):
        features_alone(panorama)
    with pytest.raises(PanoOmniError, match="untrained: train the stage"):
        small_panogsdet(PanoFormer.pretrained_spec(SMALL_PANOFORMER))(panorama, targets.range_m)
    assert len(small_panogsdet(None, type="UnliftedDetector")(panorama, targets.range_m)) == 0
    depth_alone = PanoGSDetNetwork(build_part, SMALL_DEPTH)
    assert depth_alone.estimate_range([panorama])[0][0].shape == (128, 256)
    save_model(depth_alone, tmp_path / "depth.safetensors")
    result = Detector(tmp_path / "depth.safetensors")(SAMPLE_PANORAMA)
    assert "no trained detector" in str(result) and len(result) == 0 and result.range_map().shape == (512, 1024)


def test_the_cameras_height_anchors_only_a_predicted_range_and_only_on_request():
    network, (panorama, targets) = small_panogsdet(), room(0)
    network.depth.decode = lambda *_: 1.3 * targets.range_m[None]

    def floor(panorama, given, anchor):
        return -float(floor_heights(network.describe([panorama], [given], anchor=anchor)[0].range_map()[None]))

    height_m = panorama.camera.height_m
    assert floor(panorama, None, True) == pytest.approx(height_m, rel=0.01)
    for case in (
        (panorama, None, False),
        (replace(panorama, camera=ERPCamera()), None, True),
        (panorama, 1.3 * targets.range_m, True),
    ):
        assert floor(*case) == pytest.approx(1.3 * height_m, rel=0.01)


def test_a_band_of_the_sphere_gives_the_same_gaussians_within_it():
    network, (panorama, targets) = small_panogsdet(type="PointDetector", blocks=dict(count=0)), room(0)
    band = Panorama(panorama.image[:, 48:96], ERPCamera(-45, 22.5))
    whole, part = (
        network.describe([one], [given])[0]
        for one, given in ((panorama, targets.range_m), (band, targets.range_m[48:96]))
    )
    torch.testing.assert_close(part.gaussians.centres, whole.gaussians.centres[12 * 64 : 24 * 64])
    predicted = network.describe([band], [None])[0]
    assert len(predicted.gaussians) == 12 * 64 and predicted.range_map().shape == (48, 256)


def test_cached_features_roll_with_the_panorama(tmp_path):
    depth, (panorama, _) = small_panogsdet().depth, room(0)
    rolled, computed = Panorama(panorama.image.roll(96, -1), panorama.camera, 96), depth.encode([panorama])
    with caching(FeatureCache(tmp_path)):
        assert torch.equal(depth.encode([rolled]), computed.roll(6, -1))
        assert torch.equal(depth.encode([panorama]), computed)
    assert len(list(tmp_path.glob("sphere*"))) == 1


@pytest.mark.parametrize("size", [(8, 16), (9, 21), (4, 8)])
def test_enlarging_wraps_at_the_seam(size):
    maps, camera = torch.rand(1, 2, 4, 8), ERPCamera()
    wanted = sample_wrapped(maps[0], camera.angles_to_uv(*camera.pixel_angles(*size))).permute(2, 0, 1)
    torch.testing.assert_close(resize_wrapped(maps, *size)[0], wanted)
