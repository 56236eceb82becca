"""The precision that frozen networks run in."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any, Literal

import torch

# `int8` is the quickest way on a CPU: see docs/speed.md. `plain` is float32 in torch's own operators, which alone can
# be exported and counted.
Precision = Literal["float32", "bfloat16", "int8", "plain"]
_PRECISION: ContextVar[Precision] = ContextVar("precision", default="float32")


@contextmanager
def frozen_precision(precision: Precision) -> Iterator[None]:
    """Within it, the heavy layers of frozen networks compute in `precision`. Boxes and geometry never do."""
    token = _PRECISION.set(precision)
    try:
        yield
    finally:
        _PRECISION.reset(token)


def precision_asked() -> Precision:
    """That of the innermost `frozen_precision`."""
    return _PRECISION.get()


def precision_in_force(device: torch.device) -> str:
    """A name for how frozen networks now round on `device`, under both autocast and `frozen_precision`."""
    unit = torch.ones(1, 1, device=device)
    return f"{(unit @ unit).dtype}/{_PRECISION.get().replace('plain', 'float32')}"


def has_native_bfloat16(device: torch.device) -> bool:
    """Whether `device` has instructions for bfloat16. Others emulate it, slowly."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device) >= (8, 0)
    has_avx512 = device.type == "cpu" and torch.backends.cpu.get_cpu_capability() == "AVX512"
    return has_avx512 and getattr(torch.cpu, "_is_avx512_bf16_supported", bool)()


def rounds(device: torch.device) -> bool:
    """Whether bfloat16 was asked for, or `int8` was and bfloat16 is quicker than float32 on `device`."""
    return _PRECISION.get() == "bfloat16" or (_PRECISION.get() == "int8" and has_native_bfloat16(device))


def rounded(device: torch.device) -> AbstractContextManager[Any]:
    """Autocast to bfloat16 if `device` now `rounds`. It is for a network in torch."""
    return torch.autocast(device.type, torch.bfloat16) if rounds(device) else nullcontext()
