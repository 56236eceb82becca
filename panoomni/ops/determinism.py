"""Reproducible runs on a GPU, where torch refuses the operators that have no deterministic CUDA form."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmengine.logging import print_log
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_flatten, tree_map_only

from panoomni.errors import PanoOmniError

_REFUSAL = "does not have a deterministic implementation"
_HALVES = (torch.float16, torch.bfloat16)
_CPU = torch.device("cpu")
_copy = torch.ops.aten._to_copy  # `Tensor.to`, as the dispatcher sees it


class RefusedOnCPU(TorchDispatchMode):
    """Runs on the CPU, forward or backward, whatever `torch.use_deterministic_algorithms` refuses on a GPU.

    Which operators those are depends on torch's version and on their arguments, so each is tried on the GPU first.

    Attributes:
        moved: The names of the operators that have run on the CPU. Each is logged once.
    """

    def __init__(self) -> None:
        super().__init__()
        self.moved: set[str] = set()

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        try:
            return func(*args, **(kwargs or {}))
        except RuntimeError as error:
            if _REFUSAL not in str(error):
                raise
        return self._on_cpu(func, args, kwargs or {})

    def _on_cpu(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        name = func.overloadpacket.__name__
        tensors = [one for one in tree_flatten((args, kwargs))[0] if isinstance(one, Tensor)]
        if func._schema.is_mutable or not tensors[0].is_cuda:
            raise PanoOmniError(f"The operator {name} has no deterministic form. Set randomness.deterministic=False.")
        if name not in self.moved:
            self.moved.add(name)
            print_log(f"The operator {name} has no deterministic form on a GPU, so it runs on the CPU.", "current")

        def down(tensor: Tensor) -> Tensor:  # many CPU kernels lack half precision
            return _copy(tensor, device=_CPU, dtype=torch.float32 if tensor.dtype in _HALVES else tensor.dtype)

        def up(tensor: Tensor) -> Tensor:
            narrows = tensor.dtype == torch.float32 and tensors[0].dtype in _HALVES
            return _copy(tensor, device=tensors[0].device, dtype=tensors[0].dtype if narrows else tensor.dtype)

        return tree_map_only(
            Tensor, up, func(*tree_map_only(Tensor, down, args), **tree_map_only(Tensor, down, kwargs))
        )
