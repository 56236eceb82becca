"""Choosing between a CUDA library and the torch path."""

import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor

from panoomni.errors import PanoOmniError

Operator = Callable[..., Tensor]
VARIABLE = "PANOOMNI_BACKEND"


def _value_and_gradients(operator: Operator, arguments: Sequence[Any]) -> list[Tensor]:
    copies = [one.clone().requires_grad_() if isinstance(one, Tensor) else one for one in arguments]
    value = operator(*copies)
    return [value, *torch.autograd.grad(value.square().sum(), [one for one in copies if isinstance(one, Tensor)])]


def _check(operator: Operator, reference: Operator, arguments: Sequence[Any]) -> None:
    with torch.enable_grad():
        pairs = zip(*(_value_and_gradients(one, arguments) for one in (operator, reference)), strict=True)
    if not all((actual - expected).norm() <= 0.02 * expected.norm() for actual, expected in pairs):
        raise ArithmeticError("its results are wrong")


def torch_only() -> bool:
    """Whether the user has asked for the torch path alone."""
    wish = os.environ.get(VARIABLE, "auto")
    if wish not in ("auto", "torch"):
        raise PanoOmniError(f"{VARIABLE} is '{wish}'. Set it to auto or torch.")
    return wish == "torch"


def announce(job: str, device: torch.device, name: str) -> None:
    """Log the back end for `job`, except at inference on a CPU, where there is no choice."""
    if device.type != "cpu" or torch.is_grad_enabled():
        print_log(f"Back end for {job} on {device}: {name}", "current")


def choose(
    job: str,
    device: torch.device,
    libraries: Mapping[str, Operator],
    reference: Operator,
    example: Callable[[], Sequence[Any]],
) -> tuple[str, Operator]:
    """The name and the operator for `job`: on CUDA, the first of `libraries` that works, and otherwise `reference`.

    A library works if its value and gradients on the arguments from `example` are the reference's. Such libraries
    often import well and then fail, or are wrong, on a card that they were not built for. A deterministic run
    uses none, because torch cannot vouch for the order in which their kernels add.
    """
    name, chosen, reasons = "torch", reference, []
    if device.type == "cuda" and torch.are_deterministic_algorithms_enabled():
        libraries, reasons = {}, ["the run is deterministic"]
    for library, operator in libraries.items() if not torch_only() and device.type == "cuda" else ():
        try:
            _check(operator, reference, example())
        except Exception as error:  # importing, compiling and launching share no base class
            reasons.append(f"{library}: {str(error).strip().partition(chr(10))[0] or type(error).__name__}")
        else:
            name, chosen, reasons = library, operator, []
            break
    announce(job, device, name + "".join(f" ({reason})" for reason in reasons))
    return name, chosen
