"""A frozen network as an ONNX file that has been checked against it."""

import inspect
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.graph import Call
from panoomni.models.frozen.onnx_graph import INPUT, OnnxGraph

OPSET = 17
_TOLERANCE = 2e-3  # of an output's largest value


def _as_tuple(outputs: Any) -> tuple[Tensor, ...]:
    return (outputs,) if isinstance(outputs, Tensor) else tuple(outputs)


def write_graph(path: Path, owner: nn.Module, function: Callable[[Tensor], Any], patch_px: int) -> None:
    """Trace a function of images (B, 3, H, W), and check the graph against it.

    A trace silently keeps whatever Python decided from its example's shape, so the check is on another shape.

    Args:
        path: The file to write.
        owner: The module that holds the function's weights.
        function: Gives a tensor or a tuple of them.
        patch_px: What H and W are multiples of.
    """
    traced, checked = (torch.randn(count, 3, rows * patch_px, 2 * rows * patch_px) for count, rows in ((2, 3), (3, 5)))
    # The newer exporter needs another package, and is not in every torch that we run on.
    options: dict[str, Any] = {"dynamo": False} if "dynamo" in inspect.signature(torch.onnx.export).parameters else {}
    options |= {"input_names": [INPUT], "dynamic_axes": {INPUT: {0: "B", 2: "H", 3: "W"}}, "opset_version": OPSET}
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        expected = _as_tuple(function(checked))
        try:
            with torch.enable_grad():  # or torch's transformer layers take a fused path that has no ONNX form
                torch.onnx.export(Call(owner, function).eval(), (traced,), str(path), **options)
            outputs = _as_tuple(OnnxGraph(path)(checked))
        except Exception as error:  # the exporter's and the runtime's exceptions share no base class
            reason = str(error).strip().partition("\n")[0][:300]
            raise PanoOmniError(f"{type(owner).__name__} cannot be exported to ONNX ({reason}).") from error
    for output, reference in zip(outputs, expected, strict=True):
        if (
            output.shape != reference.shape
            or not (output - reference).abs().max() <= _TOLERANCE * reference.abs().max() + 1e-5
        ):
            raise PanoOmniError(f"The ONNX graph of {type(owner).__name__} gives other values than torch does.")
