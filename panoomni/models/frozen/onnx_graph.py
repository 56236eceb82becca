"""Running a frozen network from an ONNX file."""

import os
from functools import cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.graph import Graph
from panoomni.models.frozen.precision import precision_asked
from panoomni.models.frozen.runtime import runs_graphs
from panoomni.paths import file_digest

INPUT = "input0"


class OnnxGraph:
    """The ONNX file `path` as a function of images.

    It computes on the CPU, in ONNX Runtime, or as a compiled `Graph` if it is to be rounded.
    """

    def __init__(self, path: Path) -> None:
        self._path = path
        os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # it would report its use to its maker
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

    @cached_property
    def _compiled(self) -> Graph:
        return Graph(f"the bundle's {self._path.parent.name}", file_digest(self._path), self._path, torch.zeros(0), ())

    def __call__(self, images: Tensor) -> Any:
        """Run the graph.

        Args:
            images: (B, 3, H, W) already prepared for the network.

        Returns:
            Its one output, or a tuple of them, on the device of `images`.
        """
        if precision_asked() != "float32" and runs_graphs(images.device):
            results = self._compiled(images)
        else:
            given = {INPUT: images.detach().cpu().contiguous().numpy()}
            results = tuple(torch.from_numpy(one).to(images.device) for one in self._session.run(None, given))
        return results[0] if len(results) == 1 else results
