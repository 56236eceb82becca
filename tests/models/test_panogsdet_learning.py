"""Each learnt module of PanoGSDet must work on rendered rooms that it has not seen."""

import pytest
import torch
from helpers import assert_same_boxes, fit
from rooms import SMALL_PANOFORMER, room, small_panogsdet

from panoomni.geometry.camera import ERPCamera
from panoomni.metrics import indoor
from panoomni.metrics.depth import depth_errors
from panoomni.models.frozen.cache import FeatureCache, caching
from panoomni.models.frozen.sphere_features import sphere_images
from panoomni.models.model_file import load_model, save_model
from panoomni.models.panogsdet.range_maps import range_on_sphere
from panoomni.models.panogsdet.surface import find_surface
from panoomni.models.panogsdet.targets import label_pixels

UNSEEN, SEEN = range(8), range(8, 48)


def rooms(seeds):
    return [room(seed, rows=64) for seed in seeds]


def train(part, losses, steps, lr):
    """Give `losses` one training room a step, as batches of its panorama and its ground truth."""
    seen = rooms(SEEN)
    fit(part, lambda step: losses(*([one] for one in seen[step % len(seen)])), steps, lr)


def train_depth(network, steps, lr):
    train(network.depth, lambda panoramas, gt: network.depth_loss(panoramas, [gt[0].range_m]), steps, lr)


def unseen_abs_rel(estimate):
    errors = [depth_errors(estimate([panorama])[0], gt.range_m)["AbsRel"] for panorama, gt in rooms(UNSEEN)]
    return sum(errors) / len(errors)


def abs_rel_of_latitude_alone():
    """The error of giving each row its median range in the training rooms, whatever the image shows."""
    medians_m = torch.cat([gt.range_m for _, gt in rooms(SEEN)], 1).median(1, keepdim=True).values
    return unseen_abs_rel(lambda _: [medians_m.expand(64, 128)])


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    torch.manual_seed(0)
    network = small_panogsdet(dropout=0.0)
    with caching(FeatureCache(tmp_path_factory.mktemp("features"))):
        train(network.detector, lambda images, gt: network.detection_loss(images, [gt[0].range_m], gt), 600, 5e-3)
        train_depth(network, 1000, 3e-3)
    return network


@pytest.fixture(scope="module")
def lifting_inputs(network):
    """The surface, colours and features of the unseen rooms."""
    panoramas, rows = [panorama for panorama, _ in rooms(UNSEEN)], network.detector.lifting.grid_rows
    range_m = torch.stack([range_on_sphere(gt.range_m, ERPCamera(), rows) for _, gt in rooms(UNSEEN)])
    return find_surface(range_m, True), sphere_images(panoramas, rows), network.depth.encode(panoramas)


def foreground_ap(gaussians, surface):
    """The average precision of telling furniture from the background, which is 0.08 by guessing."""
    background = gaussians.probs.shape[1] - 1
    pairs = zip(rooms(UNSEEN), surface.range_m, strict=True)
    classes = torch.stack([label_pixels(gt, ERPCamera(), range_m, background)[1] for (_, gt), range_m in pairs])
    hits = (classes[surface.known] < background)[gaussians.probs[:, -1].argsort()]
    return float((hits.cumsum(0) / torch.arange(1, len(hits) + 1))[hits].mean())


def test_the_depth_decoder_reads_more_from_an_image_than_its_latitudes_tell(network):
    assert (
        unseen_abs_rel(lambda images: [one for one, _ in network.estimate_range(images)])
        < 0.8 * abs_rel_of_latitude_alone()
    )


def test_panoformer_soon_learns_the_rough_range_of_any_room():
    torch.manual_seed(0)
    network = small_panogsdet(SMALL_PANOFORMER)
    before = unseen_abs_rel(lambda images: [one for one, _ in network.estimate_range(images)])
    train_depth(network, 40, 3e-4)
    assert unseen_abs_rel(lambda images: [one for one, _ in network.estimate_range(images)]) < before / 2


def test_lifting_finds_the_furniture_and_reads_the_images_features_to_do_so(network, lifting_inputs):
    surface, colours, features = lifting_inputs
    own = foreground_ap(network.detector.lifting(surface, colours, features), surface)
    with_another_rooms = foreground_ap(network.detector.lifting(surface, colours, features.roll(1, 0)), surface)
    assert own > 0.3 and own > with_another_rooms + 0.05


def test_the_blocks_improve_on_lifting(network, lifting_inputs):
    lifted, surface = network.detector.lifting(*lifting_inputs), lifting_inputs[0]
    assert foreground_ap(network.detector.blocks(lifted), surface) > foreground_ap(lifted, surface) + 0.1


def test_the_head_boxes_the_furniture(network):
    frames = [
        indoor.match_frame(network(panorama, gt.range_m), gt, torch.zeros(0, 7), [0.25])
        for panorama, gt in rooms(UNSEEN)
    ]
    assert indoor.evaluate(frames, network.classes, [0.25])["mAP_0.25"] > 0.12  # 600 steps on forty unlike rooms


def test_a_batch_gives_each_room_what_it_gets_alone_and_the_model_file_the_same(network, tmp_path):
    save_model(network, tmp_path / "model.safetensors")
    loaded, (panoramas, targets) = load_model(tmp_path / "model.safetensors"), zip(*rooms([0, 1]), strict=True)
    together = network.describe(panoramas, [one.range_m for one in targets])
    for both, panorama, one in zip(together, panoramas, targets, strict=True):
        alone = loaded(panorama, one.range_m)
        assert len(alone) > 2 and len(both.gaussians) == 32 * 64
        assert_same_boxes(both.found.boxes[:3], alone.boxes[:3], 1e-3)
