"""Running a frozen network in ONNX Runtime."""

import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError

INPUT = "input0"


class OnnxGraph:
    """The ONNX file `path` as a function of images. It computes on the CPU, in ONNX Runtime."""

    def __init__(self, path: Path) -> None:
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

    def __call__(self, images: Tensor) -> Any:
        """Run the graph.

        Args:
            images: (B, 3, H, W) already prepared for the network.

        Returns:
            Its one output, or a tuple of them, on the device of `images`.
        """
        given = {INPUT: images.detach().cpu().contiguous().numpy()}
        results = tuple(torch.from_numpy(one).to(images.device) for one in self._session.run(None, given))
        return results[0] if len(results) == 1 else results
