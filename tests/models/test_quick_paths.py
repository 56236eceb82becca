"""With no gradient, a CPU takes quicker paths. They give what the paths of training give."""

import pytest
import torch
from torch import nn

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.regions import window_regions
from panoomni.geometry.sampling import wrap_columns
from panoomni.io.photos import read_photo
from panoomni.models.frozen.precision import frozen_precision
from panoomni.models.indoors import for_rooms
from panoomni.models.model_file import SHIPPED, is_shipped, load_model
from panoomni.models.omniact3d.open_detector.rings import Band
from panoomni.models.panogsdet.blocks import ConvPair
from panoomni.models.panogsdet.pyramid import Pyramid
from panoomni.models.panogsdet.surface import find_surface
from panoomni.ops.voxels import occupy
from panoomni.paths import SAMPLE_PANORAMA


@torch.no_grad()
def test_a_pyramid_is_projected_as_its_joined_map_is():
    pyramid = Pyramid(1 + 3 * torch.randn(2, 40, 4, 8), torch.randn(2, 10, 16, 32))
    norm, layer = nn.LayerNorm(50), nn.Linear(50, 7)
    norm.weight.normal_(), norm.bias.normal_()
    torch.testing.assert_close(pyramid.projected(norm, layer), layer(norm(pyramid.joined())))


@pytest.mark.parametrize("columns", [1, 7])
def test_wrapping_keeps_the_channels_last(columns):
    maps = torch.randn(2, 3, 4, 5).contiguous(memory_format=torch.channels_last)
    wrapped = wrap_columns(maps, columns)
    assert torch.equal(wrapped, maps[..., torch.arange(-columns, 5 + columns) % 5]) and wrapped.stride(1) == 1


def test_the_shipped_decoder_and_lifting_give_the_same_with_a_gradient_and_without():
    network, panorama = load_model("panogsdet"), read_photo(SAMPLE_PANORAMA).panorama
    features, colours = torch.randn(1, network.depth.encoder.dim, 16, 32), torch.rand(1, 3, 128, 256)
    surface = find_surface(2 + torch.rand(1, 128, 256), align_to_walls=False)

    def outputs():
        survey = network.depth.survey(features, [panorama])
        gaussians = network.detector.lifting(surface, colours, survey.features)
        return survey.range_m, survey.logits, survey.walls_m, gaussians.features, gaussians.probs

    torch.testing.assert_close(torch.no_grad()(outputs)(), outputs(), atol=1e-3, rtol=1e-3)


@torch.no_grad()
def test_sparse_convolutions_are_rounded_only_at_inference_and_only_slightly():
    voxels, _ = occupy(torch.zeros(3000, dtype=torch.long), torch.randint(16, (3000, 3)))
    pair, features = ConvPair(64, 5), torch.randn(len(voxels), 64)
    exact = pair(features, voxels)
    with frozen_precision("bfloat16"):
        assert torch.equal(pair(features, voxels), exact)
        rounded = pair.eval()(features, voxels)
    assert rounded.dtype == torch.float32 and 0 < (rounded - exact).norm() / exact.norm() < 0.01


def test_the_network_for_rooms_leaves_the_one_for_streets_as_it_was():
    network, panorama = load_model("omniact3d"), read_photo(SAMPLE_PANORAMA).panorama
    own = for_rooms(network, [0])
    assert [name for name, _ in own.named_children()] == ["detector", "aghe"] and own.aghe.look is network.aghe.look
    scores, labels = torch.ones(2), torch.arange(2)
    assert [one.aghe.wanted(scores, labels).tolist() for one in (own, network)] == [[True, False], [True, True]]
    assert all([network.geometry, network.erga, network.varc, network.fusion])
    views = [sum(ring.count for ring in one.detector.finders[0].rings_of(panorama)) for one in (own, network)]
    assert views == [4, 14]


def test_a_copy_of_a_shipped_model_is_known_by_its_content(tmp_path):
    content, copy = SHIPPED["omniact3d"].read_bytes(), tmp_path / "copy.safetensors"
    copy.write_bytes(content)
    assert is_shipped(str(copy), "omniact3d") and not is_shipped(str(copy), "panogsdet")
    (other := tmp_path / "other.safetensors").write_bytes(content[:-1] + bytes([content[-1] ^ 1]))
    assert not is_shipped(str(other), "omniact3d")


@pytest.mark.parametrize("lon_deg", [0, 47, 179.5, -100])
def test_a_patch_in_any_view_of_a_band_is_given_the_angles_at_which_it_was_painted(lon_deg):
    camera, band, seen = ERPCamera(-20, 30), Band(start_rad=2.0), 0
    lon, lat = (angles.rad2deg() for angles in camera.pixel_angles(500, 3600))
    patch = (((lon - lon_deg + 180) % 360 - 180).abs() < 2) & (lat > -9) & (lat < 4)
    views = band.cut(band.render(patch.float().expand(3, -1, -1), camera))
    for view, axis in zip(views, band.axes(views.device), strict=True):
        rows, columns = (view[0] > 0.5).nonzero().T
        if len(rows) and 0 < columns.min() < columns.max() < 703:
            box = torch.tensor(
                [[columns.min() / 704, rows.min() / 384, (columns.max() + 1) / 704, (rows.max() + 1) / 384]]
            )
            centre, *rest = window_regions(axis[None], band.windows(box))[0].rad2deg().tolist()
            assert [(centre - lon_deg + 180) % 360 - 180, *rest] == pytest.approx([0, 2, -9, 4], abs=0.2)
            seen += 1
    assert seen
