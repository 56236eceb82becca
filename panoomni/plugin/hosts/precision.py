"""Mixed precision for training a stock detector on a CPU, where mmengine's `AmpOptimWrapper` refuses to run."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from mmdet3d.registry import HOOKS
from mmengine.hooks import Hook
from mmengine.model import is_model_wrapper
from torch import Tensor
from torch.utils._pytree import tree_map_only

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.precision import has_native_bfloat16

_CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def _channels_last(values: Tensor) -> Tensor:
    return values.contiguous(memory_format=_CHANNELS_LAST.get(values.ndim, torch.contiguous_format))


def _in_bfloat16(forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    with torch.autocast("cpu", torch.bfloat16):
        result = forward(*tree_map_only(Tensor, _channels_last, args), **kwargs)
    return tree_map_only(Tensor, lambda one: one.float() if one.dtype is torch.bfloat16 else one, result)


@HOOKS.register_module()
class CPUBfloat16Hook(Hook):
    """Runs some parts of a model in bfloat16 while it trains on a CPU that has instructions for that.

    Weights, losses and testing stay in float32. On any other device the hook does nothing.

    Args:
        parts: The names of the parts, such as `backbone`. Their results keep only about three digits.
    """

    def __init__(self, parts: Sequence[str] = ("backbone", "neck")) -> None:
        self.parts = parts
        self._rounded: list[Any] = []

    def before_train_epoch(self, runner: Any) -> None:
        model = runner.model.module if is_model_wrapper(runner.model) else runner.model
        modules, device = dict(model.named_modules()), next(model.parameters()).device
        if unknown := [name for name in self.parts if name not in modules]:
            raise PanoOmniError(f"The model has no part '{unknown[0]}'. Take it out of CPUBfloat16Hook's `parts`.")
        if device.type == "cpu" and has_native_bfloat16(device):
            self._rounded = [modules[name] for name in self.parts]
        for part in self._rounded:
            part.forward = partial(_in_bfloat16, part.forward)

    def after_train_epoch(self, runner: Any) -> None:
        while self._rounded:
            del self._rounded.pop().forward
