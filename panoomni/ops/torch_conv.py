"""Submanifold convolution in plain torch: gather, one batched product, and a sum into the voxels."""

from dataclasses import dataclass
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.ops.voxels import Voxels

_MAX_BLOCK = 256  # pairs that share an offset, and so one matrix of the batched product
_CHUNK_PAIRS = {"cpu": 1 << 16, "other": 1 << 20}  # bounds memory; a CPU is fastest within its cache


@dataclass(frozen=True)
class _Chunk:
    """Blocks of pairs, each of one kernel offset.

    Attributes:
        offsets: (B,) each block's offset.
        sources: (B * block,) the voxel that each pair reads.
        targets: (B * block,) the voxel that it adds to, or V for padding.
        order, starts: The real pairs sorted by target, and where each voxel's begin (V,).
    """

    offsets: Tensor
    sources: Tensor
    targets: Tensor
    order: Tensor
    starts: Tensor

    def gather(self, values: Tensor, rows: Tensor) -> Tensor:
        return values.index_select(0, rows).view(len(self.offsets), -1, values.shape[1])

    def add_up(self, products: Tensor) -> Tensor:
        return F.embedding_bag(self.order, products.flatten(0, 1), self.starts, mode="sum")


def _plan(voxels: Voxels, kernel: int) -> list[_Chunk]:
    table, volume = voxels.neighbours(kernel), kernel**3
    offsets, near = (table >= 0).nonzero().unbind(1)
    far, near = table[offsets, near], near.int()
    counts = torch.bincount(offsets, minlength=volume // 2)
    # Each offset's last block is padded, so few pairs get small blocks.
    block = min(max(1 << (len(near) // (2 * volume)).bit_length(), 16), _MAX_BLOCK)
    blocks = (counts + block - 1) // block
    padding = blocks * block - counts
    slots = torch.arange(len(near), device=near.device) + (padding.cumsum(0) - padding)[offsets]
    block_offsets = torch.repeat_interleave(blocks)
    sources, targets = (near.new_full((2, len(block_offsets) * block), fill) for fill in (0, len(voxels)))
    sources[:, slots], targets[:, slots] = torch.stack([far, near]), torch.stack([near, far])
    block_offsets = torch.cat([block_offsets, volume - 1 - block_offsets])
    # Each chunk also costs a pass over all voxels, so it grows with them.
    step = max(_CHUNK_PAIRS.get(near.device.type, _CHUNK_PAIRS["other"]), 2 * len(voxels)) // block
    every, chunks = torch.arange(len(voxels), device=near.device, dtype=torch.int), []
    for first in range(0, len(block_offsets), step):
        read, written = (rows.view(-1, block)[first : first + step].flatten() for rows in (sources, targets))
        ranked, order = written.sort(stable=True)
        real = order[ranked < len(voxels)]
        chunks.append(
            _Chunk(block_offsets[first : first + step], read, written, real, torch.searchsorted(ranked, every))
        )
    return chunks


class _Convolution(torch.autograd.Function):
    """Keeps only its inputs for the backward pass, where autograd would keep every gathered row."""

    @staticmethod
    def forward(ctx: Any, features: Tensor, matrices: Tensor, chunks: list[_Chunk]) -> Tensor:
        ctx.save_for_backward(features, matrices)
        ctx.chunks = chunks
        result = features @ matrices[len(matrices) // 2]
        for chunk in chunks:
            result += chunk.add_up(chunk.gather(features, chunk.sources) @ matrices[chunk.offsets])
        return result

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor, Tensor, None]:
        (features, matrices), grad = ctx.saved_tensors, grads[0].contiguous()
        centre, padded = len(matrices) // 2, F.pad(features, (0, 0, 0, 1))
        transposed, grad_matrices = matrices.mT.contiguous(), torch.zeros_like(matrices)
        grad_features, grad_matrices[centre] = grad @ transposed[centre], features.T @ grad
        for chunk in ctx.chunks:
            # Each pair is also a pair the other way round, at the opposite offset.
            opposite, gathered = 2 * centre - chunk.offsets, chunk.gather(grad, chunk.sources)
            grad_features += chunk.add_up(gathered @ transposed[opposite])
            grad_matrices.index_add_(0, opposite, chunk.gather(padded, chunk.targets).mT @ gathered)
        return grad_features, grad_matrices, None


def convolve(features: Tensor, weight: Tensor, voxels: Voxels) -> Tensor:
    """Features (V, out) from features (V, in) and a weight (out, k, k, k, in)."""
    kernel = weight.shape[1]
    if kernel not in voxels.tables:
        voxels.tables[kernel] = _plan(voxels, kernel)
    matrices = weight.flatten(1, 3).permute(1, 2, 0).contiguous()
    return _Convolution.apply(features.contiguous(), matrices, voxels.tables[kernel])
