"""Image features at two resolutions, which lifting reads as one map."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from panoomni.geometry.sampling import resize_wrapped
from panoomni.ops.dense import linear

_CHUNK_CHANNELS = 32  # few enough to stay in the processor's cache once they are enlarged


@dataclass(frozen=True)
class Pyramid:
    """Stands for the map whose channels are those of `coarse`, enlarged bilinearly, and then those of `fine`.

    Attributes:
        coarse: (B, C, h, w) over the sphere.
        fine: (B, D, H, W) over the sphere.
    """

    coarse: Tensor
    fine: Tensor

    def _enlarged(self, maps: Tensor) -> Tensor:
        return resize_wrapped(maps, *self.fine.shape[2:]).permute(0, 2, 3, 1)

    def joined(self) -> Tensor:
        """That map, as (B, H, W, C + D)."""
        return torch.cat([self._enlarged(self.coarse), self.fine.permute(0, 2, 3, 1)], -1)

    def projected(self, norm: nn.LayerNorm, layer: nn.Linear) -> Tensor:
        """`layer(norm(self.joined()))`, at a third of the cost and with no gradient.

        All but each pixel's spread is linear, so the coarse share is projected before it is enlarged.
        """
        weight = layer.weight * norm.weight
        weight = weight - weight.mean(1, keepdim=True)  # which takes each pixel's mean from its features
        coarse, fine = self.coarse.permute(0, 2, 3, 1), self.fine.permute(0, 2, 3, 1)
        for_coarse, for_fine = weight.split([coarse.shape[-1], fine.shape[-1]], 1)
        centred = linear(fine, for_fine).add_(self._enlarged(linear(coarse, for_coarse).permute(0, 3, 1, 2)))
        squares = fine.norm(dim=-1).square()
        for chunk in self.coarse.split(_CHUNK_CHANNELS, 1):
            squares += self._enlarged(chunk).norm(dim=-1).square()
        sums = fine.sum(-1) + self._enlarged(self.coarse.sum(1, keepdim=True))[..., 0]
        variances = (squares / weight.shape[1] - (sums / weight.shape[1]).square()).clamp(min=0)
        return torch.addcmul(layer(norm.bias), centred, (variances + norm.eps).rsqrt()[..., None])
