import sys

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

from panoomni.ops import torch_conv
from panoomni.ops.conv import SubMConv3d, spconv_convolve
from panoomni.ops.voxels import Voxels, occupy, pool, voxelise


def scattered(count, side, samples=2):
    return occupy(torch.randint(samples, (count,)), torch.randint(side, (count, 3)) - side // 2)[0]


def dense_convolve(features, weight, voxels):
    sample, x, y, z = (voxels.cells - voxels.cells.amin(0)).unbind(1)
    grid = features.new_zeros(*(int(axis.max()) + 1 for axis in (sample, x, y, z)), features.shape[1])
    grid = grid.index_put((sample, x, y, z), features).movedim(-1, 1)
    return F.conv3d(grid, weight.movedim(-1, 1), padding=weight.shape[1] // 2).movedim(1, -1)[sample, x, y, z]


@given(st.integers(1, 400), st.integers(1, 12), st.sampled_from([1, 3, 5]), st.integers(0, 99))
def test_values_and_gradients_are_those_of_dense_convolution(count, side, kernel, seed):
    torch.manual_seed(seed)
    voxels = scattered(count, side)
    inputs = [torch.randn(size).double().requires_grad_() for size in ((len(voxels), 3), (4, *[kernel] * 3, 3))]
    actual, expected, grad = (
        torch_conv.convolve(*inputs, voxels),
        dense_convolve(*inputs, voxels),
        torch.randn(len(voxels), 4),
    )
    torch.testing.assert_close(actual, expected)
    torch.testing.assert_close(*(torch.autograd.grad(one, inputs, grad.double()) for one in (actual, expected)))


@given(st.integers(1, 3000), st.integers(1, 14), st.sampled_from([1, 3, 5]), st.sampled_from([(3, 5), (32, 48)]))
def test_the_compiled_path_gives_those_of_dense_convolution_too(count, side, kernel, dims):
    compiled, voxels = pytest.importorskip("panoomni.ops.numba_conv").convolve, scattered(count, side)
    inputs = [
        torch.randn(size, requires_grad=True) for size in ((len(voxels), dims[0]), (dims[1], *[kernel] * 3, dims[0]))
    ]
    results, grad = [one(*inputs, voxels) for one in (compiled, dense_convolve)], torch.randn(len(voxels), dims[1])
    actual, expected = ([one, *torch.autograd.grad(one, inputs, grad)] for one in results)
    torch.testing.assert_close(actual, expected, atol=2e-3, rtol=1e-4)


@pytest.mark.parametrize(("count", "kernel"), [(1, 3), (40, 1), (40, 5), (3000, 3), (3000, 5)])
@torch.no_grad()
def test_inference_gives_the_values_of_dense_convolution(count, kernel):
    voxels = scattered(count, 12)
    inputs = torch.randn(len(voxels), 8), torch.randn(16, *[kernel] * 3, 8), voxels
    torch.testing.assert_close(torch_conv.convolve(*inputs), dense_convolve(*inputs), atol=1e-3, rtol=0)


def test_gradcheck():
    voxels = scattered(25, 4)
    inputs = [torch.randn(size).double().requires_grad_() for size in ((len(voxels), 2), (2, 3, 3, 3, 2))]
    assert torch.autograd.gradcheck(lambda *both: torch_conv.convolve(*both, voxels), inputs)


def test_spconv_gives_the_same_from_the_same_weight(monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, f"{sys.prefix}/oracles"])  # where `make test` puts the CPU build
    pytest.importorskip("spconv.pytorch")
    voxels, layer = scattered(3000, 20), SubMConv3d(8, 16, 5)
    features, threads = torch.randn(len(voxels), 8), torch.get_num_threads()
    torch.set_num_threads(1)  # its CPU path is wrong with more
    try:
        expected = spconv_convolve("spconv", features, layer.weight, voxels)
    finally:
        torch.set_num_threads(threads)
    torch.testing.assert_close(layer(features, voxels), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("has_gradient", [False, True])
def test_layers_share_one_table(monkeypatch, has_gradient):
    plans, plan = [], Voxels.neighbours
    monkeypatch.setattr(Voxels, "neighbours", lambda *given: plans.append(1) or plan(*given))
    voxels = scattered(50, 5)
    first, second = (SubMConv3d(2, 2, 5).requires_grad_(False) for _ in range(2))
    with torch.set_grad_enabled(has_gradient):
        second(first(torch.randn(len(voxels), 2), voxels), voxels)
    assert len(plans) == 1


def test_no_voxels_still_give_the_weight_a_gradient():
    voxels, layer = scattered(0, 3), SubMConv3d(2, 3, 5)
    result = layer(torch.zeros(0, 2), voxels)
    result.sum().backward()
    assert result.shape == (0, 3) and not layer.weight.grad.any()


def test_points_pool_into_their_voxels():
    points = torch.tensor([[0.01, 0, 0], [-0.01, 0, 0], [0.09, 0.05, 0], [0.01, 0, 0], [1e9, -1e9, 0]])
    voxels, rows = voxelise(torch.tensor([0, 0, 0, 1, 1]), points, 0.1)
    assert voxels.cells[:3].tolist() == [[0, -1, 0, 0], [0, 0, 0, 0], [1, 0, 0, 0]]
    assert rows.tolist() == [1, 0, 1, 2, 3] and voxels.cells[3, 0] == 1
    assert pool(torch.arange(5.0)[:, None], rows, 4).flatten().tolist() == [1, 1, 3, 4]
    assert voxels.coarser()[0].cells[0].tolist() == [0, -1, 0, 0]
