import math

import pytest
import shapely
import torch
import torch.nn.functional as F

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.outlines import fit_outline, keep_inside
from panoomni.geometry.room_layout import RoomLayout
from panoomni.metrics.layout import height_error_m, outline_iou

OUTLINES = {
    "rectangle": [(-2, -1.5), (3, -1.5), (3, 2), (-2, 2)],
    "bathroom": [(-0.5, -0.6), (1.5, -0.6), (1.5, 1), (-0.5, 1)],
    "corridor": [(-4, -0.8), (9, -0.8), (9, 1), (-4, 1)],
    "L": [(-1.5, -1.5), (5, -1.5), (5, 4), (2, 4), (2, 1), (-1.5, 1)],
    "T": [(-2, -1), (2, -1), (2, -4), (5, -4), (5, 4), (2, 4), (2, 1.5), (-2, 1.5)],
    "slanted": [(-2, -2), (4, -2), (1.5, 2.5), (-2, 2.5)],
}


def room(outline):
    outline = OUTLINES[outline] if isinstance(outline, str) else outline
    return RoomLayout(torch.as_tensor(outline, dtype=torch.float32), -1.5, 1.0)


def raw_room(distances_m):
    lon = ERPCamera().pixel_angles(1, len(distances_m))[0][0]
    return room((distances_m[:, None] * torch.stack([lon.cos(), lon.sin()], -1)).flip(0))


def predicted(truth, seed, error=0.04):
    """Distances that are blurred over three columns, and wrong by `error` in waves of 20 degrees and more."""
    generator = torch.Generator().manual_seed(seed)
    waves = torch.randn(18, dtype=torch.complex64, generator=generator) / (1 + torch.arange(18) / 4)
    noise = torch.fft.irfft(F.pad(waves, (1, 0)), 256)
    logs = truth.column_distances_m(256).log()
    return ((logs.roll(1) + logs + logs.roll(-1)) / 3 + error * noise / noise.std()).exp()


def turns_deg(outline):
    along = outline.roll(-1, 0) - outline
    headings = torch.atan2(along[:, 1], along[:, 0]).rad2deg()
    return (headings - headings.roll(1)) % 360


@pytest.mark.parametrize("name", OUTLINES)
def test_a_fitted_outline_has_few_corners_and_is_nearer_the_truth_than_the_distances(name):
    fitted, raw, corners = [], [], []
    for seed in range(8):
        truth = room(name).turned(seed)
        seen, distances_m = raw_room(truth.column_distances_m(2048)), predicted(truth, seed, 0.03 + seed % 3 / 100)
        outline = fit_outline(distances_m)
        fitted.append(outline_iou(room(outline), seen))
        raw.append(outline_iou(raw_room(distances_m), seen))
        corners.append(len(outline))
    assert sum(fitted) > sum(raw)
    assert sum(corners) / 8 <= len(OUTLINES[name]) + 2


def test_square_corners_come_out_square_and_slanted_ones_slanted():
    square = fit_outline(predicted(room("rectangle").turned(0.4), 0, 0.02))
    assert turns_deg(square).tolist() == pytest.approx([90] * 4, abs=0.01)
    slanted = fit_outline(predicted(room("slanted").turned(0.4), 0, 0.02))
    assert sorted(turns_deg(slanted).tolist()) == pytest.approx([61, 90, 90, 119], abs=3)


@pytest.mark.parametrize("name", ["rectangle", "T", "slanted"])
def test_rolling_the_panorama_only_turns_the_outline(name):
    distances_m = predicted(room(name), 1)
    for columns in (1, 77, 128):
        turned_back = room(fit_outline(distances_m.roll(columns))).turned(math.tau * columns / 256)
        assert outline_iou(turned_back, room(fit_outline(distances_m))) > 0.9999


def test_any_distances_give_a_simple_polygon_round_the_camera():
    torch.manual_seed(0)
    holes = room("L").column_distances_m(256).index_fill(0, torch.arange(40, 60), math.nan)
    holes[100], holes[130] = math.inf, -1
    odd = [torch.ones(256), torch.zeros(256), torch.full((256,), math.nan), torch.ones(1), torch.rand(1000) * 1e6]
    wild = [(spread * torch.randn(size)).exp() for spread in (0.1, 1, 4) for size in (5, 64, 256)]
    for distances_m in (holes, *odd, *wild):
        polygon = shapely.Polygon(fit_outline(distances_m).tolist())
        assert polygon.is_valid and polygon.exterior.is_ccw and polygon.contains(shapely.Point(0, 0))


@pytest.mark.parametrize(
    ("box", "expected", "share"),
    [
        ([1, 0, -1, 1, 1, 1, 0.3], None, 1),
        ([2.8, 0, -1, 1, 2, 1, 0], [2.5, 0, -1, 1, 2, 1, 0], 1),
        ([2.7, 1.7, -1.2, 1, 1, 1, 0], [2.5, 1.5, -1, 1, 1, 1, 0], 1),
        ([0, 2.1, 0, 0.04, 1, 0.6, math.pi / 2], [0, 1.98, 0, 0.04, 1, 0.6, math.pi / 2], 1),
        ([1, 0.25, 0, 1, 3.7, 2.8, 0], [1, 0.25, -0.25, 1, 3.33, 2.5, 0], 1),
        ([3.3, 0, -1.4, 1, 1, 1, 0], None, 0.2),
        ([6, 0, -2, 1, 1, 1, 0], None, 0),
    ],
    ids=["inside", "wall", "corner and floor", "picture", "too large", "in the door", "next room"],
)
def test_boxes_that_poke_out_are_pushed_in_and_those_beyond_are_left(box, expected, share):
    boxes = torch.tensor([box], dtype=torch.float32)
    kept, shares = keep_inside(boxes, room("rectangle"))
    assert kept[0].tolist() == pytest.approx(expected or box, abs=1e-5)
    assert shares.tolist() == pytest.approx([share], abs=1e-5)
    assert boxes[0].tolist() == pytest.approx(box)


def test_a_box_that_is_partly_hidden_by_a_corner_stays():
    seen = room([(-1.5, -1.5), (5, -1.5), (5, 2.5), (2, 1), (-1.5, 1)])
    boxes = torch.tensor([[4, 1.8, -1, 1, 1, 1, 0]])
    kept, shares = keep_inside(boxes, seen)
    assert torch.equal(kept, boxes) and 0.6 < shares[0] < 0.8
    assert [part.shape for part in keep_inside(boxes[:0], seen)] == [(0, 7), (0,)]


def test_the_errors_of_a_layout_are_those_worked_out_on_paper():
    truth = room("rectangle")
    assert truth.area_m2 == 17.5
    assert outline_iou(truth.scaled(2), truth) == pytest.approx(0.25)
    assert outline_iou(truth.mirrored(), truth) == pytest.approx(3 / 4)
    assert height_error_m(truth.scaled(0.8), truth) == pytest.approx(0.5)
