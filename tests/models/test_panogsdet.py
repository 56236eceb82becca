import math
from dataclasses import replace

import pytest
import torch
from helpers import assert_same_boxes
from rooms import room, small_panogsdet
from scipy.spatial.transform import Rotation

from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import UNLABELLED, Panorama
from panoomni.io.images import read_rgb
from panoomni.models.model_file import load_model
from panoomni.models.panogsdet import RoomTargets
from panoomni.models.panogsdet.head import Cells, assign, decode_boxes, distance_iou
from panoomni.models.panogsdet.selection import merge_cells, suppress_cells
from panoomni.models.panogsdet.splat_loss import cube_loss
from panoomni.models.panogsdet.surface import find_surface, floor_heights
from panoomni.models.panogsdet.targets import BACKGROUND, UNSURE, label_pixels
from panoomni.paths import SAMPLE_PANORAMA

POINTS = dict(type="PointDetector", blocks=dict(count=0))
TABLE_IV = [POINTS, dict(blocks=dict(count=0)), dict(type="UnliftedDetector"), {}]
NO_FILTER = dict(head=dict(foreground_thr=0.0))
cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")


def gaussians_of(network, seed=0):
    panorama, targets = room(seed)
    return network.describe([panorama], [targets.range_m])[0].gaussians


def losses_of(network, rooms):
    panoramas, targets = zip(*rooms, strict=True)
    return network.detection_loss(panoramas, [one.range_m for one in targets], targets)


def test_a_roll_turns_the_boxes():
    network, (panorama, targets) = small_panogsdet(type="UnliftedDetector", **NO_FILTER), room(0)
    network.score_thr, network.detector.merge_boxes = 0, False
    turn_rad = float(find_surface(targets.range_m[None], True).turns_rad)
    shift_px = 8 if turn_rad > 0 else -8  # toward the centre of the quarter turn within which walls are aligned
    before = network(panorama, targets.range_m)
    after = network(Panorama(panorama.image.roll(shift_px, -1), panorama.camera), targets.range_m.roll(shift_px, -1))
    assert_same_boxes(turn_boxes(before.boxes[:3], -math.tau * shift_px / 256), after.boxes[:3], 0.01)


def test_lifting_puts_one_bounded_gaussian_on_each_pixel_with_a_range():
    network, (panorama, _) = small_panogsdet(blocks=dict(count=0), lifting=dict(max_radius_m=0.05)), room(0)
    range_m = 1 + torch.rand(32, 64)
    range_m[0], range_m[1], range_m[2], range_m[3] = 0, math.nan, math.inf, -1
    gaussians = network.describe([panorama], [range_m])[0].gaussians
    points = (ERPCamera().pixel_rays(32, 64) * range_m[..., None])[4:].flatten(0, 1)
    torch.testing.assert_close(gaussians.centres, points)
    torch.testing.assert_close(gaussians.probs.sum(-1), torch.ones(len(points)))
    assert 0 < gaussians.radii_m.min() < gaussians.radii_m.max() < 0.05 and gaussians.angles_rad.abs().max() <= math.pi


def test_covariances_follow_the_euler_angles_and_turn_with_the_room():
    gaussians = gaussians_of(small_panogsdet())[:50]
    gaussians = replace(gaussians, angles_rad=6 * torch.rand(50, 3) - 3, radii_m=torch.rand(50, 3))
    rotations = Rotation.from_euler("z", 0.7) * Rotation.from_euler("xyz", gaussians.angles_rad.numpy())
    axes = torch.from_numpy(rotations.as_matrix()).float()
    wanted = axes @ gaussians.radii_m.square().diag_embed() @ axes.mT
    torch.testing.assert_close(gaussians.turned(torch.tensor([0.7])).covariances(), wanted)


@pytest.mark.parametrize(("halve", "radius_m", "angle_rad"), [(False, 0.045, 0.7), (True, 0.0225, 0.35)])
def test_a_block_moves_by_half_its_ranges_at_most_and_averages_the_class(halve, radius_m, angle_rad):
    network = small_panogsdet(halve_covariance=halve, blocks=dict(angle_step_rad=0.4))
    block, before = network.detector.blocks[0], gaussians_of(network)
    before = replace(before, radii_m=0 * before.radii_m + 0.02, angles_rad=0 * before.radii_m + 0.5)
    block.steps[-1].bias.data.fill_(50)
    block.classes.bias.data[0] = 50
    after = block(before)
    torch.testing.assert_close(after.centres, before.centres + 0.1)
    torch.testing.assert_close(after.probs[:, 0], (before.probs[:, 0] + 1) / 2)
    assert torch.allclose(after.radii_m, torch.tensor(radius_m)) and torch.allclose(
        after.angles_rad, torch.tensor(angle_rad)
    )


def test_the_semantic_loss_alone_reaches_every_parameter_of_the_gaussians():
    network, (panorama, targets) = small_panogsdet(), room(0)
    gaussians, names = gaussians_of(network), ("centres", "radii_m", "angles_rad", "opacities", "probs")
    leaves = [getattr(gaussians, name).requires_grad_() for name in names]
    classes = label_pixels(targets, panorama.camera, targets.range_m, 11)[1]
    grads = torch.autograd.grad(network.detector.splat_loss(gaussians, classes[None]), leaves)
    assert all(grad.isfinite().all() and grad.abs().sum() > 0 for grad in grads)


def test_the_cube_loss_is_bce_on_the_labelled_pixels():
    classes = torch.full((1, 16, 32), UNLABELLED)
    faces = torch.tensor([0.2, 0.7]).expand(1, 6, 4, 4, 2)
    assert cube_loss(faces, classes, 0) == 0
    classes[:, 8:] = 1
    assert cube_loss(faces, classes, 0) == pytest.approx(-math.log(0.8) - math.log(0.7), abs=1e-3)


@pytest.mark.parametrize("seed", range(3))
def test_the_floor_and_the_walls_are_found(seed):
    panorama, targets = room(seed)
    assert float(floor_heights(targets.range_m[None])) == pytest.approx(-panorama.camera.height_m, abs=0.01)
    surface = find_surface(targets.range_m[None], True)
    assert surface.normals.abs().amax(-1).median() > 0.9999 and (surface.normals * surface.rays).sum(-1).max() <= 0
    walls = (targets.semantic[50:64] == 11) & (surface.normals[0, 50:64, :, 2].abs() < 0.1)
    assert surface.normals[0, 50:64][walls].abs().amax(-1).median() > math.cos(math.radians(1))


def test_boxes_alone_give_nearly_the_semantic_map_even_with_a_wrong_range():
    panorama, targets = room(1)
    owners, classes = label_pixels(targets, panorama.camera, 2 * targets.range_m, 11)
    assert (classes == targets.semantic).all() and (targets.labels[owners[owners >= 0]] == classes[owners >= 0]).all()
    assert (owners >= 0).sum() > 0.95 * (classes < 11).sum()
    bare = RoomTargets(targets.boxes, targets.labels, torch.tensor([[0, 4.0, 1.4, 1.6]]))
    owners, guessed = label_pixels(bare, panorama.camera, 1.08 * targets.range_m, 11)
    assert (guessed == classes)[classes < 11].float().mean() > 0.8 and (guessed == classes).float().mean() > 0.85
    assert (owners[:5] == UNSURE).all() and (guessed[:5] == UNLABELLED).all()


def test_boxes_decode_and_compare_as_worked_out_on_paper():
    codes = torch.tensor([[1, 2, 3, math.log(2), 0, math.log(0.5), math.log(2), 0]])
    assert_same_boxes(decode_boxes(codes), torch.tensor([[1, 2, 3, 1, 2, 1.5, math.pi / 4]]))
    zero = torch.zeros(1, 8, requires_grad=True)
    assert torch.autograd.grad(decode_boxes(zero).sum(), zero)[0].isfinite().all()
    iou, diou = distance_iou(torch.tensor([[0, 0, 0, 2, 2, 2, 0.0]]), torch.tensor([[0, 0, 1, 2, 2, 2, 0.0]]))
    assert (float(iou), float(diou)) == pytest.approx((1 / 3, 1 / 3 - 1 / 17))


def test_a_box_takes_its_own_cells_nearest_its_centre():
    places, rows = torch.tensor([[0.3, 0, 0], [0.1, 0, 0], [0.2, 0, 0], [0, 0, 0], [9, 0, 0]]), [0, 1, 2, 2, 3, 4]
    owners = torch.tensor([0, 0, 0, BACKGROUND, BACKGROUND, UNSURE])
    cell_owners, positive = assign(places, torch.tensor(rows), owners, torch.tensor([[0, 0, 0, 1, 1, 1, 0.0]]), 2)
    assert cell_owners.tolist() == [0, 0, 0, BACKGROUND, UNSURE] and positive.tolist() == [0, 1, 1, 0, 0]


def test_merging_votes_where_suppression_picks():
    codes = torch.tensor([[x, 0, 0, 0, 0, 0, 0, 0.0] for x in (0, 0.2, 5)])
    logits, confidences = torch.tensor([[9.0, -9], [-9, 9], [9, -9]]), torch.tensor([0.8, 0.7, 0.6]).logit()
    cells = Cells(codes[:, :3], codes, confidences, logits, torch.zeros(3))
    assert suppress_cells(cells, 0.4, 0.25).boxes[:, 0].tolist() == pytest.approx([0, 0.2, 5])
    merged, second = merge_cells(cells, 0.4, 0.25), (2 / 3 * 0.49) / (0.64 + 2 / 3 * 0.49)
    assert merged.boxes[:, 0].tolist() == pytest.approx([0.2 * second, 5], abs=1e-4)
    assert merged.scores.tolist() == pytest.approx([0.8 * (1 - second) ** 0.5, 0.6], abs=1e-4)
    codes[1, 0] = 0.5  # an IoU of a third: two objects if their classes differ, and one if not
    assert len(merge_cells(cells, 0.4, 0.25)) == 3
    assert len(merge_cells(replace(cells, class_logits=logits[[0, 0, 0]]), 0.4, 0.25)) == 2


@pytest.mark.parametrize("row", TABLE_IV)
@pytest.mark.parametrize("lack", ["nothing", "depth", "objects", "maps"])
def test_every_weight_gets_a_finite_gradient_whatever_a_room_lacks(row, lack):
    network, (panorama, targets) = small_panogsdet(**row), room(0)
    network.detector.train()
    range_m = targets.range_m * (lack != "depth")
    if lack == "objects":
        targets = replace(targets, boxes=targets.boxes[:0], labels=targets.labels[:0])
    if lack == "maps":
        targets = replace(targets, range_m=None, semantic=None)
    losses = network.detection_loss([panorama], [range_m], [targets], scale_jitter=0.1)
    assert ("loss_semantic" in losses) == (row is not POINTS) and len(losses) == 4 + (row is not POINTS)
    sum(losses.values()).backward()
    assert all(weight.grad is not None and weight.grad.isfinite().all() for weight in network.detector.parameters())
    assert all(weight.grad is None for weight in network.depth.parameters())
    found = network.eval()(panorama, range_m)
    assert found.boxes.shape == (len(found), 7) and (len(found) == 0 or row is POINTS)  # no foreground yet


@pytest.mark.parametrize(
    ("device", "dtype"),
    [
        ("cpu", torch.bfloat16),
        pytest.param("cuda", torch.float16, marks=cuda),
        pytest.param("cuda", torch.bfloat16, marks=cuda),
    ],
)
def test_mixed_precision_changes_little(device, dtype):
    network, (panorama, targets) = small_panogsdet(**NO_FILTER).to(device), room(0, device)

    def losses():
        return losses_of(network, [(panorama, targets)]) | network.depth_loss([panorama], [targets.range_m])

    exact = losses()
    with torch.autocast(device, dtype):
        rounded, found = losses(), network(panorama)
    torch.testing.assert_close(rounded, exact, rtol=0.05, atol=0.01)
    sum(rounded.values()).backward()
    assert all(weight.grad.isfinite().all() for weight in network.parameters()) and found.boxes.dtype == torch.float32


@cuda
def test_one_set_of_weights_gives_the_same_losses_on_every_back_end():
    network = small_panogsdet(**NO_FILTER)
    on_cpu = losses_of(network, [room(0), room(1)])
    on_gpu = losses_of(network.cuda(), [room(0, "cuda"), room(1, "cuda")])
    torch.testing.assert_close(on_gpu, on_cpu, rtol=0.02, atol=1e-3, check_device=False)


def test_the_shipped_weights_find_the_samples_furniture_at_a_believable_size():
    network, image = load_model("panogsdet"), torch.from_numpy(read_rgb(SAMPLE_PANORAMA)).permute(2, 0, 1)
    found = network(Panorama(image, ERPCamera()))
    found = found[found.scores >= network.confident_score]
    columns = 1024 * ERPCamera().project(found.boxes[:, :3])[:, 0]
    # The columns were read off the image. The sizes are the shorter side, the longer side and the height.
    for names, column, least, most in (
        (["bed"], 850, (1.4, 1.8, 0.5), (2.2, 2.4, 1.4)),
        (["chair"], 485, (0.4, 0.4, 0.65), (0.9, 0.9, 1.1)),
        (["chair"], 270, (0.4, 0.4, 0.65), (0.9, 0.9, 1.1)),
        (["desk", "table"], 310, (0.5, 1.2, 0.6), (1, 2.2, 0.95)),
    ):
        named = torch.tensor([network.classes[label] in names for label in found.labels])
        (box,) = found.boxes[named & ((columns - column).abs() < 30)]
        size = torch.cat([box[3:5].sort().values, box[5:6]])
        assert (size > torch.tensor(least)).all() and (size < torch.tensor(most)).all()
    assert len(found[found.labels != network.classes.index("lamp")]) <= 4 + 1
