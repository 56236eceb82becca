"""Making a host's convolutions wrap at the seam."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

from mmcv.ops import DeformConv2dPack, ModulatedDeformConv2dPack
from torch import Tensor, nn

from panoomni.geometry.sampling import wrap_columns

_DEFORMABLE = (DeformConv2dPack, ModulatedDeformConv2dPack)
_DEFORMABLE_REACH = 4  # columns beyond the kernel; a longer offset across the seam still reads zeros


def _sideways(setting: int | Sequence[int]) -> int:
    return setting if isinstance(setting, int) else setting[1]


def _widen(_: nn.Module, args: tuple[Any, ...], *, columns: int) -> tuple[Any, ...]:
    return (wrap_columns(args[0], columns), *args[1:])


def _narrow(_: nn.Module, __: Any, output: Tensor, *, columns: int) -> Tensor:
    return output[..., columns:-columns]


def wrap_convolutions(module: nn.Module) -> int:
    """Let each padded 2D convolution and pooling in `module` see round the seam, in place. Returns their number.

    Each gets extra columns from the other side, and loses them again, so weights and their names stay as they are.
    """
    if not isinstance(module, (nn.Conv2d, nn.MaxPool2d, nn.AvgPool2d, *_DEFORMABLE)):
        return sum(map(wrap_convolutions, module.children()))
    layer: Any = module
    padding = layer.dilation[1] * (layer.kernel_size[1] // 2) if layer.padding == "same" else layer.padding
    reach = 0 if padding == "valid" else _sideways(padding) + _DEFORMABLE_REACH * isinstance(layer, _DEFORMABLE)
    if not reach or getattr(layer, "wraps_at_seam", False):
        return 0
    stride = _sideways(layer.stride)
    steps = math.ceil(reach / stride)
    layer.register_forward_pre_hook(partial(_widen, columns=steps * stride))
    layer.register_forward_hook(partial(_narrow, columns=steps))
    layer.wraps_at_seam = True
    return 1
