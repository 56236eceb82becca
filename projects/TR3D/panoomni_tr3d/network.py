"""TR3D's sparse ResNet and its neck, on panoomni's submanifold convolution."""

from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from panoomni.ops.conv import SubMConv3d
from panoomni.ops.voxels import Voxels

Level = tuple[Tensor, Voxels]


def _corners(voxels: Voxels) -> Tensor:
    """Which of its parent's eight corners each voxel is (V,)."""
    x, y, z = (voxels.cells[:, 1:] & 1).unbind(1)
    return 4 * x + 2 * y + z


class _Norm(nn.BatchNorm1d):
    """Batch normalisation that also takes fewer than two voxels, as a blank panorama gives."""

    def forward(self, features: Tensor) -> Tensor:
        if len(features) > 1:
            return super().forward(features)
        return F.batch_norm(features, self.running_mean, self.running_var, self.weight, self.bias, eps=self.eps)


class _Conv(nn.Module):
    def __init__(self, in_dim: int, out_dim: int) -> None:
        super().__init__()
        self.conv, self.norm = SubMConv3d(in_dim, out_dim, 3), _Norm(out_dim)

    def forward(self, features: Tensor, voxels: Voxels) -> Tensor:
        return self.norm(self.conv(features, voxels))


class _Stage(nn.Module):
    """A convolution with a kernel and a stride of 2, and then residual blocks."""

    def __init__(self, in_dim: int, dim: int, blocks: int) -> None:
        super().__init__()
        self.down, self.norm = nn.Linear(8 * in_dim, dim, bias=False), _Norm(dim)
        self.convs = nn.ModuleList(_Conv(dim, dim) for _ in range(2 * blocks))

    def forward(self, features: Tensor, finer: Voxels) -> tuple[Tensor, Voxels, Tensor]:
        voxels, parents = finer.coarser()
        slots = features.new_zeros(8 * len(voxels), features.shape[1])
        slots = slots.index_add(0, 8 * parents + _corners(finer), features)
        features = self.norm(self.down(slots.unflatten(0, (len(voxels), 8)).flatten(1))).relu()
        convs = list(self.convs)
        for first, second in zip(convs[::2], convs[1::2], strict=True):
            features = (features + second(first(features, voxels).relu(), voxels)).relu()
        return features, voxels, parents


class _Up(nn.Module):
    """The transposed convolution, which writes only to voxels that are occupied, and the sum with their features."""

    def __init__(self, in_dim: int, dim: int, out_dim: int) -> None:
        super().__init__()
        self.up, self.norm, self.mix = nn.Linear(in_dim, 8 * dim, bias=False), _Norm(dim), _Conv(dim, out_dim)

    def forward(self, coarser: Tensor, parents: Tensor, features: Tensor, voxels: Voxels) -> Tensor:
        children = self.up(coarser).unflatten(1, (8, -1)).flatten(0, 1).index_select(0, 8 * parents + _corners(voxels))
        return self.mix(features + self.norm(children).relu(), voxels).relu()


class SparseNetwork(nn.Module):
    """Each stage doubles the voxels' size. The neck then gives the two levels before the last.

    Args:
        stem_dim: The channels of the first convolution.
        dims: Each stage's channels.
        blocks: Each stage's residual blocks.
        out_dim: The channels of the two levels.
    """

    def __init__(self, stem_dim: int, dims: Sequence[int], blocks: Sequence[int], out_dim: int) -> None:
        super().__init__()
        self.stem = _Conv(3, stem_dim)
        self.stages = nn.ModuleList(_Stage(*one) for one in zip([stem_dim, *dims[:-1]], dims, blocks, strict=True))
        self.ups = nn.ModuleList([_Up(dims[-1], dims[-2], out_dim), _Up(out_dim, dims[-3], out_dim)])
        self.outs = nn.ModuleList(_Conv(out_dim, out_dim) for _ in self.ups)

    def forward(self, colours: Tensor, voxels: Voxels) -> list[Level]:
        """Run the backbone and the neck.

        Args:
            colours: (V, 3) each voxel's mean.
            voxels: The V occupied voxels.

        Returns:
            The finer level and then the coarser, each as features (V', out_dim) and their voxels.
        """
        features, skips, levels = self.stem(colours, voxels).relu(), [], []
        for stage in self.stages:
            coarser_features, coarser, parents = stage(features, voxels)
            skips.append((parents, features, voxels))
            features, voxels = coarser_features, coarser
        for up, out in zip(self.ups, self.outs, strict=True):
            parents, own, voxels = skips.pop()
            features = up(features, parents, own, voxels)
            levels.append((out(features, voxels).relu(), voxels))
        return levels[::-1]
