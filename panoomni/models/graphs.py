"""The methods that can be ONNX graphs, and running those graphs."""

from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoomni.errors import PanoOmniError

Method = TypeVar("Method", bound=Callable[..., Any])
ROWS = (0,)


def graph(*free_axes: Sequence[int]) -> Callable[[Method], Method]:
    """Mark a method from tensors to tensors as a network that can be exported, with each argument's axes that vary."""

    def mark(method: Method) -> Method:
        vars(method)["free_axes"] = free_axes
        return method

    return mark


def graph_methods(network: nn.Module) -> Iterator[tuple[str, nn.Module, str]]:
    """For each marked method in `network`: a name for its file, its module, and its own name."""
    for path, module in network.named_modules():
        for name in dir(type(module)):
            if hasattr(getattr(type(module), name), "free_axes"):
                yield f"{path}.{name.strip('_')}", module, name


class OnnxGraph:
    """The ONNX file `path` as a function of tensors. It computes on the CPU, in ONNX Runtime."""

    def __init__(self, path: Path) -> None:
        try:
            import onnxruntime
        except ModuleNotFoundError as error:
            raise PanoOmniError("A bundle needs ONNX Runtime. Run `pip install onnxruntime`.") from error
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = torch.get_num_threads(), 4
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")  # torch's threads need the cores too
        try:
            self._session = onnxruntime.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
        except Exception as error:  # its exceptions share no base class
            raise PanoOmniError(f"{path} is not a whole ONNX graph ({error}). Export the model again.") from error

    def __call__(self, *inputs: Tensor) -> Any:
        empty, device = not len(inputs[0]), inputs[0].device
        if empty:  # which some operators refuse
            inputs = tuple(F.pad(one, (0, 0) * (one.ndim - 1) + (0, 1)) for one in inputs)
        given = {f"input{index}": one.detach().cpu().contiguous().numpy() for index, one in enumerate(inputs)}
        outputs = self._session.run(None, {one.name: given[one.name] for one in self._session.get_inputs()})
        results = tuple(torch.from_numpy(one[:0] if empty else one).to(device) for one in outputs)
        return results[0] if len(results) == 1 else results
