import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.sampling import sample_wrapped
from panoomni.geometry.sphere import points_to_angles

cameras = st.builds(ERPCamera, st.floats(-90, -1), st.floats(1, 90))


def test_directions_land_where_the_conventions_say():
    ahead_left_right_up = torch.tensor([[1.0, 0, 0], [0, 1, 0], [0, -1, 0], [1, 0, 1]])
    expected = torch.tensor([[0.5, 0.75], [0.25, 0.75], [0.75, 0.75], [0.5, 0.375]])
    torch.testing.assert_close(ERPCamera(-30, 90).project(ahead_left_right_up), expected)


def test_pixel_centres_are_half_a_pixel_in():
    lon, lat = ERPCamera(-40, 20).pixel_angles(3, 4)
    assert lon[0].rad2deg().tolist() == pytest.approx([135, 45, -45, -135], abs=1e-4)
    assert lat[:, 0].rad2deg().tolist() == pytest.approx([10, -10, -30], abs=1e-4)


@given(cameras, st.floats(0.001, 0.999), st.floats(0.001, 0.999), st.floats(0.1, 500))
def test_unproject_then_project_is_the_identity_and_depth_is_range(camera, u, v, range_m):
    uv = torch.tensor([u, v], dtype=torch.float64)
    point = camera.unproject(uv, uv.new_tensor(range_m))
    assert float(point.norm()) == pytest.approx(range_m)
    torch.testing.assert_close(camera.project(point), uv)


def test_directions_beyond_the_limits_are_out_of_view():
    rays = torch.tensor([[1.0, 0, 0.3], [1, 0, 0.4], [-1, 0, -0.8], [-1, 0, -0.9]])
    assert in_view(ERPCamera(-40, 20).project(rays)).tolist() == [True, False, True, False]


def test_the_poles_have_finite_gradients():
    points = torch.tensor([[0.0, 0, 2], [0, 0, -2]], requires_grad=True)
    sum(points_to_angles(points)).sum().backward()
    assert points.grad.isfinite().all()


@pytest.mark.parametrize("arguments", [(20, -20), (-91, 0), (0, math.nan), (-90, 90, 0), (-90, 90, math.inf)])
def test_impossible_cameras_are_refused(arguments):
    with pytest.raises(PanoOmniError):
        ERPCamera(*arguments)


def test_sampling_wraps_sideways_and_never_vertically():
    image = torch.tensor([[[1.0, 2, 3, 5], [10, 20, 30, 50]]])
    uv = torch.tensor([[0.0, 0.25], [1.0, 0.25], [-0.125, 0.25], [0.125, 0.0], [0.125, 1.2], [0.375, 0.5]])
    assert sample_wrapped(image, uv)[:, 0].tolist() == pytest.approx([3, 3, 5, 1, 10, 11])


@given(st.integers(0, 15))
def test_sampling_a_rolled_image_is_sampling_at_rolled_positions(shift):
    image, uv = torch.rand(3, 5, 16), torch.rand(50, 2)
    moved = sample_wrapped(image.roll(shift, -1), uv + torch.tensor([shift / 16, 0]))
    torch.testing.assert_close(moved, sample_wrapped(image, uv), atol=1e-4, rtol=0)


def test_sampling_is_differentiable_in_the_map_and_the_positions():
    image = torch.rand(2, 4, 6, dtype=torch.float64, requires_grad=True)
    uv = torch.tensor([[0.02, 0.3], [0.97, 0.55], [0.4, 0.7]], dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradcheck(sample_wrapped, (image, uv))
