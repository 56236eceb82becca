"""The network between the bird's-eye view and the head."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from mmcv.cnn import ConvModule
from mmdet.models.backbones.resnet import BasicBlock
from mmdet.models.layers import ResLayer
from mmdet3d.registry import MODELS
from torch import Tensor, nn


def _resized(maps: Tensor, like: Tensor) -> Tensor:
    return F.interpolate(maps, like.shape[2:], mode="bilinear")


@MODELS.register_module()
class BEVEncoder(nn.Module):
    """Residual stages, of which the first and last are joined and enlarged to the input's size.

    Args:
        in_channels: Of the bird's-eye view.
        channels: Of each stage.
        out_channels: Of the result.
        strides: Of each stage.
        blocks: In each stage.
    """

    def __init__(
        self,
        in_channels: int,
        channels: Sequence[int],
        out_channels: int,
        strides: Sequence[int] = (2, 2, 2),
        blocks: int = 2,
    ) -> None:
        super().__init__()
        sizes = zip([in_channels, *channels[:-1]], channels, strides, strict=True)
        self.stages = nn.ModuleList(ResLayer(BasicBlock, first, last, blocks, stride) for first, last, stride in sizes)
        self.join = ConvModule(channels[0] + channels[-1], out_channels, 1, norm_cfg={"type": "BN"})
        self.out = ConvModule(out_channels, out_channels, 3, padding=1, norm_cfg={"type": "BN"})

    def forward(self, grid: Tensor) -> Tensor:
        """Encode a batch.

        Args:
            grid: (B, in_channels, Y, X).

        Returns:
            (B, out_channels, Y, X).
        """
        levels = [grid]
        for stage in self.stages:
            levels.append(stage(levels[-1]))
        return self.out(_resized(self.join(torch.cat([levels[1], _resized(levels[-1], levels[1])], 1)), grid))
