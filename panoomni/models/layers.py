"""Small layers that several modules share."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, ParamSpec, TypeVar

import torch
from torch import Tensor, nn

from panoomni.geometry.sampling import wrap_columns
from panoomni.ops.dense import infers_on_cpu, linear

P = ParamSpec("P")
T = TypeVar("T")


class WrapConv2d(nn.Conv2d):
    """A same-size convolution on (B, C, H, W) that wraps sideways and pads with zeros vertically."""

    def __init__(self, in_channels: int, out_channels: int, kernel: tuple[int, int], groups: int = 1) -> None:
        super().__init__(in_channels, out_channels, kernel, padding=(kernel[0] // 2, 0), groups=groups)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve.

        Args:
            input: (B, in_channels, H, W), whose columns go once round the circle.

        Returns:
            (B, out_channels, H, W).
        """
        return super().forward(wrap_columns(input, self.kernel_size[1] // 2))


class Linear(nn.Linear):
    """`nn.Linear`, but quicker on many rows at inference on a CPU."""

    def forward(self, input: Tensor) -> Tensor:
        """Apply the layer.

        Args:
            input: (..., in_features).

        Returns:
            (..., out_features).
        """
        return linear(input, self.weight, self.bias)


class PointConv2d(nn.Conv2d):
    """A 1 x 1 convolution. It leaves the channels last in memory, where a CPU's other layers are quickest."""

    def __init__(self, in_channels: int, out_channels: int) -> None:
        super().__init__(in_channels, out_channels, 1)

    def forward(self, input: Tensor) -> Tensor:
        """Convolve.

        Args:
            input: (B, in_channels, H, W).

        Returns:
            (B, out_channels, H, W).
        """
        if not infers_on_cpu(input):
            return super().forward(input)
        return linear(input.permute(0, 2, 3, 1), self.weight.flatten(1), self.bias).permute(0, 3, 1, 2)


class Trainable(nn.Module):
    """A part of a model, which has a training stage of its own and can be named in a model file.

    Attributes:
        examples: How many ground-truth objects its loss has used, or None if it does not count. It changes no result.
        filled_in: Arguments as it completed them from a table of its own, to be stored in place of the given ones.
    """

    examples: int | None = None
    filled_in: Mapping[str, Any] = {}

    def count_examples(self, count: int) -> None:
        """Called by the module's loss, so that a stage with nothing to learn from can be stopped."""
        self.examples = (self.examples or 0) + count


def mlp(in_dim: int, hidden_dim: int, out_dim: int) -> nn.Sequential:
    """Linear, GELU, linear."""
    return nn.Sequential(Linear(in_dim, hidden_dim), nn.GELU(), Linear(hidden_dim, out_dim))


def zero_linear(in_dim: int, out_dim: int) -> nn.Linear:
    """A linear layer that starts at zero, so that its module starts by changing nothing."""
    layer = nn.Linear(in_dim, out_dim)
    nn.init.zeros_(layer.weight)
    nn.init.zeros_(layer.bias)
    return layer


def mean_or_zero(values: Tensor) -> Tensor:
    """The mean of each row's sum. With no rows it is a zero that still reaches the parameters.

    Distributed training hangs unless every rank, even one with empty frames, gives every parameter a gradient.

    Args:
        values: (N, ...).

    Returns:
        A scalar.
    """
    return values.float().sum() / max(len(values), 1)


def full_precision(function: Callable[P, T]) -> Callable[P, T]:
    """Run `function` outside autocast, whose rounding would move boxes by metres."""

    @wraps(function)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> T:
        with torch.autocast("cpu", enabled=False), torch.autocast("cuda", enabled=False):
            return function(*args, **kwargs)

    return wrapped
