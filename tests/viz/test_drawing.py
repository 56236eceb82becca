import itertools
import math

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.room_layout import RoomLayout
from panoomni.viz.birds_eye import draw_birds_eye
from panoomni.viz.captions import draw_tags, place_tags
from panoomni.viz.figure import draw_figure
from panoomni.viz.glb import write_glb
from panoomni.viz.panorama import draw_on_panorama
from panoomni.viz.style import Mark, detection_marks

RED = (255, 0, 0)


def red(image):
    pixels = np.asarray(image).astype(int)
    return pixels[..., 0] - pixels[..., 1] > 150


def drawn(*box):
    return red(draw_on_panorama(Image.new("RGB", (720, 360)), ERPCamera(), [Mark(torch.tensor(box), RED)]))


def test_a_straight_edge_is_drawn_as_its_curve():
    # The near top edge is at x = 2, z = 2, and a pixel is half a degree.
    top_row = drawn(3.0, 0, 0, 2, 8, 4, 0).argmax(0)
    for lon_deg in (0, 30, 60):
        lat_deg = math.degrees(math.atan(math.cos(math.radians(lon_deg))))
        assert top_row[360 - 2 * lon_deg] == pytest.approx(180 - 2 * lat_deg, abs=2.5)


def test_a_box_on_the_seam_is_split_between_the_sides():
    columns = drawn(-5.0, 0, 0, 2, 2, 2, 0).any(0)
    assert columns[:25].all() and columns[-25:].all() and not columns[35:-35].any()


def test_a_box_with_no_front_has_no_cross_and_no_heading():
    for has_front in (True, False):
        marks = [Mark(torch.tensor([3.0, 0, 0, 2, 2, 2, 0]), RED, has_front=has_front)]
        centre = red(draw_on_panorama(Image.new("RGB", (720, 360)), ERPCamera(), marks))[175:185, 355:365]
        assert centre.any() == red(draw_birds_eye(marks, 440))[40:50, 215:225].any() == has_front


def test_the_plan_has_ahead_up_and_left_left_and_shows_the_heading():
    rows, columns = red(draw_birds_eye([Mark(torch.tensor([5, 5, 0, 4, 0.5, 1, math.pi / 6]), RED)], 400)).nonzero()
    assert rows.max() < 200 and columns.max() < 200
    assert np.polyfit(rows, columns, 1)[0] == pytest.approx(math.tan(math.pi / 6), abs=0.06)


def crowd(count, spread_m=4.0):
    torch.manual_seed(count)
    boxes = torch.cat([spread_m * (2 * torch.rand(count, 3) - 1) * torch.tensor([1, 1, 0.3]), torch.rand(count, 4)], 1)
    return detection_marks(boxes, torch.rand(count), torch.arange(count) % 11, [f"class {one}" for one in range(11)])


def l_shaped(scale=1.0):
    return RoomLayout(scale * torch.tensor([[-1, -1], [3, -1], [3, 1.5], [1, 0.5], [-1, 0.5]]), -1.5, 1.0)


@pytest.mark.parametrize("count", [5, 16, 60, 400])
@pytest.mark.parametrize(("camera", "size"), [(ERPCamera(), (2048, 1024)), (ERPCamera(-20, 20), (2048, 228))])
def test_captions_never_overlap_and_cover_a_twentieth_at_most(count, camera, size):
    tags, image = place_tags(crowd(count), camera, size), Image.new("RGB", size)
    layers = np.zeros(size[::-1], int)
    for left, top, right, bottom in (tag.bounds_px for tag in tags):
        assert 0 <= left < right <= size[0] and 0 <= top < bottom <= size[1]
        layers[top:bottom, left:right] += 1
    draw_tags(image, tags)
    assert layers.max() == 1 and layers.mean() <= 0.05
    assert np.asarray(image).any(-1).mean() == pytest.approx(layers.mean(), rel=0.2)
    assert len(tags) == count or layers.mean() > 0.048
    if count != 16:
        assert [tag.text for tag in tags] == [str(tag.mark.number) if count > 16 else tag.mark.caption for tag in tags]


def test_captions_keep_off_a_row_of_far_boxes():
    boxes = torch.tensor([[40, 1.2 * index, 0, 1, 1, 1.5, 0] for index in range(-10, 10)])
    marks = detection_marks(boxes, torch.ones(20), torch.zeros(20).long(), ["car"])
    tags = place_tags(marks, ERPCamera(), (2048, 1024))
    assert len(tags) == 20 and all(tag.bounds_px[3] < 509 or tag.bounds_px[1] > 515 for tag in tags)


def test_a_crowd_gets_a_legend_which_leaves_a_videos_size_alone():
    rgb = np.zeros((512, 1024, 3), np.uint8)
    assert draw_figure(rgb, ERPCamera(), crowd(3)).size == (3072, 1024)
    for fixed_size in (False, True):
        figure = draw_figure(rgb, ERPCamera(), crowd(40), fixed_size=fixed_size)
        assert (figure.size == (3072, 1024)) == fixed_size
        legend = figure.crop((0, 980 if fixed_size else 1024, 3072, figure.height))
        assert {mark.colour for mark in crowd(40)} <= {colour for _, colour in legend.getcolors(10**6)}


def test_twenty_classes_in_one_picture_differ_in_colour_whatever_their_labels():
    marks = detection_marks(torch.ones(20, 7), torch.ones(20), 4 * torch.arange(20), ["a"] * 80)
    assert min(math.dist(a.colour, b.colour) for a, b in itertools.combinations(marks, 2)) > 45


def test_a_small_box_has_thinner_lines():
    def line_px(distance_m):
        marks = [Mark(torch.tensor([distance_m, 0, 0, 0, 2, 2, 0]), RED, has_front=False)]
        return red(draw_on_panorama(Image.new("RGB", (2048, 1024)), ERPCamera(), marks))[512, :1024].sum()

    assert line_px(2.0) > line_px(10.0) > line_px(50.0) > 0


def test_the_floor_and_the_ceiling_are_faint_lines_on_the_panorama():
    image = np.asarray(draw_on_panorama(Image.new("RGB", (720, 360)), ERPCamera(), [], l_shaped()))[:, 360, 0]
    rows = (image > 60).nonzero()[0]
    expected = [180 - 2 * math.degrees(math.atan(z_m / 3)) for z_m in (1.0, -1.5)]
    assert [rows.min(), rows.max()] == pytest.approx(expected, abs=2) and image.max() < 220


@pytest.mark.parametrize("scale", [0.5, 4])
def test_a_room_of_any_size_fills_the_plan_whatever_its_window_shows(scale):
    car = Mark(torch.tensor([60.0, 0, 0, 4, 2, 1.5, 0]), RED)
    rows, columns = (np.asarray(draw_birds_eye([car], 440, room=l_shaped(scale))).min(-1) > 200).nonzero()
    assert [rows.min(), rows.max(), columns.min(), columns.max()] == pytest.approx([20, 420, 95, 345], abs=3)


def test_the_glb_has_the_floor_and_no_wall_that_would_hide_the_furniture(tmp_path):
    write_glb(tmp_path / "a.glb", [], room=l_shaped())
    parts = {part.metadata["name"]: part for part in trimesh.load(tmp_path / "a.glb").dump()}
    assert parts["floor"].area == pytest.approx(7) and parts["floor"].face_normals[:, 1].min() > 0.999
    assert parts["walls"].bounds.ravel() == pytest.approx([-1, -1.5, -1.5, 3, 1, 1], abs=0.02)
    assert parts["walls"].area < 3
