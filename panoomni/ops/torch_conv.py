"""Submanifold convolution in plain torch: for each kernel offset a gather and a product, then sums into the voxels."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.ops.dense import infers_on_cpu, onednn_linear
from panoomni.ops.voxels import Voxels

# Products wait to be summed in groups of at least this many rows. That bounds memory, and keeps a CPU in its cache.
_GROUP_PAIRS = {"cpu": 1 << 15, "other": 1 << 19}
_ROW_STEP = 256  # oneDNN compiles a kernel for each number of rows, so it is given multiples of this


@dataclass(frozen=True)
class _Group:
    """The pairs of neighbours at some kernel offsets.

    Attributes:
        runs: For each offset: its index, the voxels (P,) that it reads, and the voxels (P,) that it adds to.
        order, starts: All those pairs sorted by the voxel that they add to, and where each voxel's begin (V,).
    """

    runs: list[tuple[int, Tensor, Tensor]]
    order: Tensor
    starts: Tensor

    def slices(self, products: Tensor) -> list[Tensor]:
        return list(products[: len(self.order)].split([len(sources) for _, sources, _ in self.runs]))

    def add_up(self, products: Tensor) -> Tensor:
        return F.embedding_bag(self.order, products, self.starts, mode="sum")


def _plan(voxels: Voxels, kernel: int) -> list[_Group]:
    table, count = voxels.neighbours(kernel), len(voxels)
    offsets, near = (table >= 0).nonzero().unbind(1)
    far, sizes = table.flatten().index_select(0, offsets * count + near), torch.bincount(offsets).tolist()
    if not sizes:
        return []
    # A group also costs a pass over all voxels, so it grows with them.
    enough = max(_GROUP_PAIRS.get(near.device.type, _GROUP_PAIRS["other"]), 2 * count)
    groups, runs, pairs = [], [], 0
    for offset, (there, here) in enumerate(zip(far.split(sizes), near.int().split(sizes), strict=True)):
        runs += [(offset, there, here), (kernel**3 - 1 - offset, here, there)] if len(here) else []
        pairs += 2 * len(here)
        if pairs >= enough or offset == len(sizes) - 1:
            targets, order = torch.cat([run[2] for run in runs]).sort(stable=True)
            members = torch.bincount(targets, minlength=count)
            groups.append(_Group(runs, order, members.cumsum(0) - members))
            runs, pairs = [], 0
    return groups


def _scratch(like: Tensor, groups: list[_Group]) -> Tensor:
    """Room for any group's products. Fresh memory for each would cost more than summing them."""
    return like.new_empty(max((len(group.order) for group in groups), default=0), like.shape[1])


class _Convolution(torch.autograd.Function):
    """Keeps only its inputs for the backward pass, where autograd would keep every gathered row."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, matrices: Tensor, groups: list[_Group]) -> Tensor:
        ctx.save_for_backward(features, matrices)
        ctx.groups = groups
        result, each = features @ matrices[len(matrices) // 2], matrices.unbind()
        products = _scratch(result, groups)
        for group in groups:
            for (offset, sources, _), product in zip(group.runs, group.slices(products), strict=True):
                torch.mm(features.index_select(0, sources), each[offset], out=product)
            result += group.add_up(products)
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        (features, matrices), grad = ctx.saved_tensors, grads[0].contiguous()
        centre, transposed, grad_matrices = len(matrices) // 2, matrices.mT.unbind(), torch.zeros_like(matrices)
        grad_features, grad_matrices[centre] = grad @ transposed[centre], features.T @ grad
        products, grad_each = _scratch(grad_features, ctx.groups), grad_matrices.unbind()
        for group in ctx.groups:
            for (offset, sources, targets), product in zip(group.runs, group.slices(products), strict=True):
                # Each pair is also a pair the other way round, at the opposite offset.
                opposite, gathered = 2 * centre - offset, grad.index_select(0, sources)
                torch.mm(gathered, transposed[opposite], out=product)
                torch.mm(features.index_select(0, targets).T, gathered, out=grad_each[opposite])
            grad_features += group.add_up(products)
        return grad_features, grad_matrices, None


def _infer(features: Tensor, weight: Tensor, voxels: Voxels) -> Tensor:
    """`convolve` on a CPU with no gradient. Each offset's products are added at once, while they are in the cache.

    They are made in the type of `features`, and summed in that of `weight`.
    """
    kernel = weight.shape[1]
    if ("pairs", kernel) not in voxels.tables:
        table = voxels.neighbours(kernel)
        nears = [(row >= 0).nonzero()[:, 0] for row in table]
        voxels.tables["pairs", kernel] = [(row[near].long(), near) for row, near in zip(table, nears, strict=True)]
    matrices = weight.flatten(1, 3).transpose(0, 1).contiguous().to(features).unbind()
    is_float32 = features.dtype == torch.float32
    result = features.new_zeros(len(features), len(weight), dtype=weight.dtype)

    def add(matrix: Tensor, sources: Tensor, targets: Tensor) -> None:
        if is_float32 and len(sources) < _ROW_STEP:
            products = F.linear(features.index_select(0, sources), matrix)
        else:
            rows = features.index_select(0, F.pad(sources, (0, -len(sources) % _ROW_STEP)))
            products = (onednn_linear if is_float32 else F.linear)(rows, matrix)[: len(sources)]
        result.index_add_(0, targets, products.to(result))

    add(matrices[len(matrices) // 2], *[torch.arange(len(features))] * 2)
    for offset, (far, near) in enumerate(voxels.tables["pairs", kernel]):
        add(matrices[offset], far, near)
        add(matrices[-1 - offset], near, far)
    return result


def convolve(features: Tensor, weight: Tensor, voxels: Voxels) -> Tensor:
    """Convolve the features of occupied voxels.

    Args:
        features: (V, in).
        weight: (out, k, k, k, in), with the kernel's axes in the order x, y, z.
        voxels: The V occupied voxels.

    Returns:
        Features (V, out) of the same voxels.
    """
    if infers_on_cpu(features):
        return _infer(features.contiguous(), weight, voxels)
    kernel = weight.shape[1]
    if kernel not in voxels.tables:
        voxels.tables[kernel] = _plan(voxels, kernel)
    matrices = weight.flatten(1, 3).permute(1, 2, 0).contiguous()
    return _Convolution.apply(features.contiguous(), matrices, voxels.tables[kernel])
