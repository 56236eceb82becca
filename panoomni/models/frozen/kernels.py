"""Quick kernels for frozen networks on a CPU, and the precision that they run in.

torch multiplies matrices with MKL, which is several times slower than oneDNN on AMD processors, and it attends in
bfloat16 no faster than in float32. Frozen weights can also be laid out once, and have batch norm folded in.
"""

import itertools
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache
from typing import Any, Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils.weak import WeakIdKeyDictionary

# `plain` is float32 in torch's own operators, which alone can be exported and counted.
Precision = Literal["float32", "bfloat16", "plain"]
_PRECISION: ContextVar[Precision] = ContextVar("precision", default="float32")
_PACKED: dict[torch.dtype, Any] = {dtype: WeakIdKeyDictionary() for dtype in (torch.float32, torch.bfloat16)}
_LONG_TOKENS, _QUERY_ROWS = 512, 512  # a block of scores that stays in the processor's cache
_WIDE_CHANNELS = 1024
_DNN = torch.ops.mkldnn


@contextmanager
def frozen_precision(precision: Precision) -> Iterator[None]:
    """Within it, the heavy layers of frozen networks compute in `precision`. Boxes and geometry never do."""
    token = _PRECISION.set(precision)
    try:
        yield
    finally:
        _PRECISION.reset(token)


def precision_in_force(device: torch.device) -> str:
    """A name for how frozen networks now round on `device`, under both autocast and `frozen_precision`."""
    unit = torch.ones(1, 1, device=device)
    return f"{(unit @ unit).dtype}/{'bfloat16' if _PRECISION.get() == 'bfloat16' else 'float32'}"


@cache
def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def uses_onednn(device: torch.device) -> bool:
    """Whether these kernels serve on `device` now."""
    wanted = device.type == "cpu" and _PRECISION.get() != "plain" and not torch.is_grad_enabled()
    return wanted and bool(torch.backends.mkldnn.enabled) and _has_onednn()


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for bfloat16. Others emulate it, slowly."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    return device.type == "cpu" and _has_onednn() and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def _dtype() -> torch.dtype:
    reduced = _PRECISION.get() == "bfloat16" and _DNN._is_mkldnn_bf16_supported()
    return torch.bfloat16 if reduced else torch.float32


def product(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear` by oneDNN, with no gradient.

    Args:
        rows: (..., in_dim).
        weight: (out_dim, in_dim), plain or laid out by oneDNN.
        bias: (out_dim,).

    Returns:
        (..., out_dim).
    """
    return _DNN._linear_pointwise(rows, weight, bias, "none", [], "")


class _OneDNN(TorchFunctionMode):
    def __init__(self, dtype: torch.dtype, wide_only: bool) -> None:
        super().__init__()
        self.dtype, self.wide_dtype = torch.float32 if wide_only else dtype, dtype

    def _linear(self, rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
        dtype = self.wide_dtype if max(weight.shape) >= _WIDE_CHANNELS else self.dtype
        packed = _PACKED[dtype]
        if weight not in packed:
            packed[weight] = (_DNN._reorder_linear_weight(weight.to(dtype), None), bias)
        return product(rows.to(dtype), *packed[weight])

    def _attend(self, queries: Tensor, keys: Tensor, values: Tensor, scale: float | None) -> Tensor:
        queries = queries * (scale or queries.shape[-1] ** -0.5)
        result = queries.new_empty(*queries.transpose(1, 2).shape[:-1], values.shape[-1]).transpose(1, 2)
        if keys.shape[2] < _LONG_TOKENS:
            for index in range(len(result)):
                result[index] = (queries[index] @ keys[index].mT).softmax(-1) @ values[index]
            return result
        for head in itertools.product(*map(range, result.shape[:2])):
            its_keys, its_values = keys[head].contiguous(), values[head].T.contiguous()
            for part, out in zip(queries[head].split(_QUERY_ROWS), result[head].split(_QUERY_ROWS), strict=True):
                out.copy_(product(product(part.contiguous(), its_keys).softmax(-1), its_values))
        return result

    def __torch_function__(self, func: Callable[..., Any], _: Any, args: Sequence[Any] = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func is F.linear and len(args) == 3 and isinstance(args[1], nn.Parameter) and args[0].numel():
            return self._linear(*args)
        if func is F.scaled_dot_product_attention and args[0].ndim == 4:
            options = [*args[3:], *(value for key, value in kwargs.items() if key != "scale")]
            ordinary = len(args) >= 3 and not any(isinstance(one, Tensor) or one for one in options)
            if ordinary and (self.dtype is torch.bfloat16 or args[1].shape[2] >= _LONG_TOKENS):
                return self._attend(args[0], args[1], args[2], kwargs.get("scale"))
        return func(*args, **kwargs)


def frozen_kernels(device: torch.device, *, may_round: bool) -> AbstractContextManager[Any]:
    """The context in which to call a frozen transformer. Unless it `may_round`, only its feed-forward layers do."""
    if uses_onednn(device):
        return _OneDNN(_dtype(), wide_only=not may_round)
    reduced = may_round and device.type == "cuda" and _PRECISION.get() == "bfloat16"
    return torch.autocast("cuda", torch.bfloat16) if reduced else nullcontext()


def rounded(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast to bfloat16 if frozen networks now run in it. It is for one that is still learning."""
    return torch.autocast(device.type, torch.bfloat16) if _PRECISION.get() == "bfloat16" else nullcontext()


class _FoldedConv:
    def __init__(self, conv: Any, norm: Any, dtype: torch.dtype) -> None:
        scale = norm.weight * (norm.running_var + getattr(norm, "eps", 1e-5)).rsqrt()
        self.geometry = (conv.padding, conv.stride, conv.dilation, conv.groups)
        self.weight = (conv.weight * scale[:, None, None, None]).to(dtype, memory_format=torch.channels_last)
        self.bias = (norm.bias - norm.running_mean * scale).to(dtype)
        self._packed: dict[torch.Size, Tensor] = {}

    def _arguments(self, maps: Tensor) -> tuple[Any, ...]:
        if maps.shape not in self._packed:  # a layout made for another size is ten times slower
            self._packed[maps.shape] = _DNN._reorder_convolution_weight(self.weight, *self.geometry, list(maps.shape))
        return maps, self._packed[maps.shape], self.bias, *self.geometry

    def __call__(self, maps: Tensor, activation: str = "relu") -> Tensor:
        return _DNN._convolution_pointwise(*self._arguments(maps), activation, [], "")

    def add_to(self, skip: Tensor, maps: Tensor) -> Tensor:
        return _DNN._convolution_pointwise_.binary(skip, *self._arguments(maps), "add", None, "relu", [], "")


class FoldedResNet:
    """Stands in for the `forward` of DETR's backbone, a timm ResNet, and gives its last stage alone."""

    def __init__(self, resnet: Any) -> None:
        self._resnet, self._plain = resnet, resnet.forward
        self._blocks = [block for stage in range(1, 5) for block in getattr(resnet, f"layer{stage}")]
        self._convs: dict[torch.dtype, dict[nn.Module, _FoldedConv]] = {}

    @staticmethod
    def fits(module: Any) -> bool:
        """Whether `module` is a ResNet of plain bottlenecks."""
        kinds = {type(one).__name__.removeprefix("DetrFrozen") for one in module.modules()}
        plain = {"FeatureListNet", "Sequential", "Bottleneck", "Conv2d", "BatchNorm2d", "ReLU", "MaxPool2d", "Identity"}
        return hasattr(module, "layer4") and "Bottleneck" in kinds and kinds <= plain

    def _fold(self, dtype: torch.dtype) -> dict[nn.Module, _FoldedConv]:
        layers = [one for one in self._resnet.modules() if isinstance(one, nn.Conv2d) or hasattr(one, "running_var")]
        return {conv: _FoldedConv(conv, norm, dtype) for conv, norm in zip(layers[::2], layers[1::2], strict=True)}

    def _one(self, image: Tensor, convs: dict[nn.Module, _FoldedConv]) -> Tensor:
        maps = self._resnet.maxpool(convs[self._resnet.conv1](image))
        for block in self._blocks:
            narrow = convs[block.conv2](convs[block.conv1](maps))
            skip = maps if block.downsample is None else convs[block.downsample[0]](maps, "none")
            maps = convs[block.conv3].add_to(skip, narrow)
        return maps

    def __call__(self, images: Tensor) -> list[Tensor]:
        """Run the backbone.

        Args:
            images: (B, 3, H, W) already normalised.

        Returns:
            A list that holds the last stage's maps (B, C, H / 32, W / 32), in float32.
        """
        if not uses_onednn(images.device):
            with frozen_kernels(images.device, may_round=True):
                maps = self._plain(images)[-1]
            return [maps.float()]
        if (dtype := _dtype()) not in self._convs:
            self._convs[dtype] = self._fold(dtype)
        # One at a time, so that each layer's maps stay in the processor's cache.
        singles = (one.to(dtype, memory_format=torch.channels_last) for one in images.split(1))
        with torch.autocast("cpu", enabled=False):
            return [torch.cat([self._one(one, self._convs[dtype]) for one in singles]).float()]
