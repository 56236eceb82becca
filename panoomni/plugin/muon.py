"""Muon (Jordan et al., 2024) for layers of any shape. torch's own takes only two-dimensional weights, and is new."""

from collections import defaultdict
from typing import Any

import torch
from mmdet3d.registry import OPTIMIZERS
from torch import Tensor

_LEAST_SIDE = 48  # a narrower layer is an input or an output, which Adam suits better
_MOMENTUM, _ADAM_RMS = 0.95, 0.2


def orthogonalise(matrices: Tensor) -> Tensor:
    """Bring the singular values of matrices near 1, by five Newton-Schulz steps.

    Args:
        matrices: (B, rows, columns).

    Returns:
        (B, rows, columns) with the same singular vectors.
    """
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalise(matrices.mT).mT
    result = matrices / (matrices.norm(dim=(1, 2), keepdim=True) + 1e-12)
    for _ in range(5):
        gram = result @ result.mT
        result = result.baddbmm(gram.baddbmm(gram, gram, beta=-4.775, alpha=2.0315), result, beta=3.4445)
    return result


@OPTIMIZERS.register_module()
class MuonAdamW(torch.optim.AdamW):
    """AdamW, except that the weights of wide layers follow their orthogonalised momentum, in steps of the same size."""

    @torch.no_grad()
    def step(self, closure: Any = None) -> None:  # type: ignore[override]
        """Update every parameter that has a gradient."""
        for group in self.param_groups:
            by_shape = defaultdict(list)
            for weight in group["params"]:
                if weight.grad is not None and weight.ndim > 1 and min(weight.flatten(1).shape) >= _LEAST_SIDE:
                    by_shape[weight.flatten(1).shape].append(weight)
            for shape, weights in by_shape.items():
                steps = orthogonalise(torch.stack([self._direction(weight).flatten(1) for weight in weights]))
                for weight, step in zip(weights, steps, strict=True):
                    weight.mul_(1 - group["lr"] * group["weight_decay"])
                    weight.sub_(step.reshape(weight.shape), alpha=group["lr"] * _ADAM_RMS * max(shape) ** 0.5)
                    weight.grad = None  # so that AdamW passes over it
        super().step(closure)

    def _direction(self, weight: Any) -> Tensor:
        if not (state := self.state[weight]):
            state.update(step=torch.zeros(()), exp_avg=torch.zeros_like(weight))  # AdamW's loader reads `step`
        return weight.grad.lerp(state["exp_avg"].lerp_(weight.grad, 1 - _MOMENTUM), _MOMENTUM)
