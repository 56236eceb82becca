"""Submanifold sparse convolution. One weight layout, spconv's, serves every back end."""

import importlib
import importlib.util
import math
from functools import cache, partial
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor, nn

from panoomni.ops import torch_conv
from panoomni.ops.backends import Operator, announce, choose, torch_only
from panoomni.ops.dense import infers_on_cpu
from panoomni.ops.voxels import Voxels, occupy


@cache
def _spconv_layer(package: str, shape: torch.Size) -> Any:
    out_channels, kernel, *_, in_channels = shape
    library = importlib.import_module(f"{package}.pytorch")
    if package == "spconv_triton":
        print_log(
            f"spconv-triton is tuning its kernels for {in_channels} to {out_channels} channels at size {kernel}. "
            "That can take a minute the first time; Triton keeps the result.",
            "current",
        )
    with torch.random.fork_rng(devices=[]):  # its own weight is never used, and must not disturb a seeded run
        return library.SubMConv3d(
            in_channels, out_channels, kernel, bias=False, indice_key=str(kernel), large_kernel_fast_algo=True
        )


def spconv_convolve(package: str, features: Tensor, weight: Tensor, voxels: Voxels) -> Tensor:
    """Convolve with a CUDA library.

    Args:
        package: The name of spconv, or of a package with its interface.
        features, weight, voxels: As for `torch_conv.convolve`.

    Returns:
        Features (V, out).
    """
    layer = _spconv_layer(package, weight.shape)
    if package not in voxels.tables:
        cells = (voxels.cells - voxels.cells.amin(0)).int()
        samples, *shape = (cells.amax(0) + 1).tolist()
        spconv = importlib.import_module(f"{package}.pytorch")
        voxels.tables[package] = spconv.SparseConvTensor(features, cells, shape, samples)
    given = voxels.tables[package].replace_feature(features.contiguous())
    result = torch.func.functional_call(layer, {"weight": weight}, (given,))
    voxels.tables[package] = result.replace_feature(result.features.detach())  # it carries the neighbour table
    return result.features


def _numba_serves() -> bool:
    return torch.backends.cpu.get_cpu_capability() == "AVX512" and importlib.util.find_spec("numba") is not None


def cpu_convolve(features: Tensor, weight: Tensor, voxels: Voxels) -> Tensor:
    """Convolve on a CPU. Only training uses numba, because only training repays the seconds that it takes to start.

    Args:
        features, weight, voxels: As for `torch_conv.convolve`.

    Returns:
        Features (V, out).
    """
    if features.dtype == torch.float32 and torch.is_grad_enabled() and weight.requires_grad and _numba_serves():
        return importlib.import_module("panoomni.ops.numba_conv").convolve(features, weight, voxels)
    return torch_conv.convolve(features, weight, voxels)


@cache
def conv_backend(device: torch.device) -> tuple[str, Operator]:
    """The name and the function that convolve on `device`."""

    def example() -> tuple[Tensor, Tensor, Voxels]:
        seeded = torch.Generator().manual_seed(0)
        cells = torch.randint(12, (400, 3), generator=seeded).to(device)
        voxels, _ = occupy(cells[:, 0] % 2, cells)
        features, weight = (torch.randn(size, generator=seeded) for size in ((len(voxels), 64), (64, 5, 5, 5, 64)))
        return features.to(device), weight.to(device), voxels

    if device.type == "cpu" and not torch_only() and _numba_serves():
        announce("sparse convolution", device, "numba")
        return "numba", cpu_convolve
    libraries = {package: partial(spconv_convolve, package) for package in ("spconv", "spconv_triton")}
    return choose("sparse convolution", device, libraries, torch_conv.convolve, example)


class SubMConv3d(nn.Module):
    """A convolution with an odd cubic kernel that reads and writes occupied voxels only. It has no bias.

    Attributes:
        weight: (out_channels, x, y, z, in_channels).
    """

    def __init__(self, in_channels: int, out_channels: int, kernel: int) -> None:
        super().__init__()
        # Voxels lie on surfaces, so about kernel ** 2 of them are in reach.
        std = 1 / math.sqrt(in_channels * kernel**2)
        self.weight = nn.Parameter(std * torch.randn(out_channels, kernel, kernel, kernel, in_channels))

    def forward(self, features: Tensor, voxels: Voxels) -> Tensor:
        """Convolve on the best back end for the device.

        Args:
            features: (V, in_channels). At inference on a CPU, bfloat16 features are multiplied as they are.
            voxels: The V occupied voxels.

        Returns:
            Features (V, out_channels), in the weight's precision.
        """
        rounds = features.dtype == torch.bfloat16 and infers_on_cpu(features)
        with torch.autocast(features.device.type, enabled=False):
            _, convolve = conv_backend(features.device)
            features = features if rounds else features.to(self.weight)
            return (convolve if len(voxels) else torch_conv.convolve)(features, self.weight, voxels)
