"""Dense matrix products at inference on a CPU.

torch gives a float32 product to MKL, which runs at half speed on AMD processors, and a convolution to oneDNN, which
does not. So a large product is put as a convolution.
"""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.overrides import has_torch_function

_LEAST_PRODUCTS = 1 << 24  # fewer do not repay the kernel that oneDNN compiles for each new shape


def infers_on_cpu(values: Tensor) -> bool:
    """Tell whether the quick paths of inference serve. Training and GPUs keep to torch's own operators.

    Args:
        values: The input of a layer.

    Returns:
        Whether they are on an x86 CPU, with gradients turned off and oneDNN turned on. A torch function mode rules
        the quick paths out, as it does torch's own, so that a count of FLOPs includes no padding.
    """
    if values.device.type != "cpu" or torch.is_grad_enabled() or has_torch_function([values]):
        return False
    has_onednn = torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)
    return has_onednn and torch.backends.cpu.get_cpu_capability().startswith("AVX")


def onednn_linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Do what `F.linear` does, by a convolution.

    Args:
        rows: (..., in_dim), at least one.
        weight: (out_dim, in_dim).
        bias: (out_dim,).

    Returns:
        (..., out_dim).
    """
    maps = rows.reshape(1, 1, -1, rows.shape[-1]).permute(0, 3, 1, 2)
    # A 1 x 1 kernel has nothing to dilate, but on one thread torch would otherwise hand it to MKL after all.
    maps = F.conv2d(maps, weight[..., None, None], bias, dilation=2)
    return maps.permute(0, 2, 3, 1).reshape(*rows.shape[:-1], len(weight))


def linear(rows: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Do what `F.linear` does, by whichever library is quicker.

    Args:
        rows: (..., in_dim).
        weight: (out_dim, in_dim).
        bias: (out_dim,).

    Returns:
        (..., out_dim).
    """
    pays = infers_on_cpu(rows) and rows.dtype == torch.float32 and rows.numel() * len(weight) >= _LEAST_PRODUCTS
    return (onednn_linear if pays else F.linear)(rows, weight, bias)


def attend(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Do what `F.scaled_dot_product_attention` does, which on a CPU is no quicker in bfloat16 than in float32.

    Args:
        queries: (B, heads, N, dim).
        keys, values: (B, heads, M, dim).

    Returns:
        (B, heads, N, dim).
    """
    if not infers_on_cpu(queries):
        return F.scaled_dot_product_attention(queries, keys, values)
    heads = zip(*(one.flatten(0, 1) for one in (queries, keys * keys.shape[-1] ** -0.5, values)), strict=True)
    read = [linear(linear(query.contiguous(), key).softmax(-1), value.T) for query, key, value in heads]
    return torch.stack(read).unflatten(0, queries.shape[:2])
