"""OpenVINO, in which the frozen networks that panoomni ships with run on an x86 CPU."""

import importlib.util
import sys
import threading
from functools import cache
from typing import Any

import numpy as np
import torch

from panoomni.models.frozen.precision import precision_asked

_STARTING = threading.Lock()


@cache
def _is_installed() -> bool:
    return importlib.util.find_spec("openvino") is not None


def runs_graphs(device: torch.device) -> bool:
    """Whether frozen networks now run as compiled graphs on `device`. setup.py installs OpenVINO only for x86."""
    return device.type == "cpu" and precision_asked() != "plain" and _is_installed()


@cache
def _started() -> tuple[Any, Any]:
    # Its import would send a report of use to Google Analytics, unless its telemetry cannot be loaded.
    had = sys.modules.get("openvino_telemetry")
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    try:
        module = importlib.import_module("openvino")
    finally:
        del sys.modules["openvino_telemetry"]
        sys.modules.update({"openvino_telemetry": had} if had else {})
    return module, module.Core()


def openvino() -> Any:
    """The module."""
    with _STARTING:
        return _started()[0]


def core() -> Any:
    """Its one `Core`."""
    with _STARTING:
        return _started()[1]


def has_bfloat16() -> bool:
    """Whether the CPU has instructions for bfloat16. The trial shows if ONEDNN_MAX_CPU_ISA forbids them."""
    return "BF16" in core().get_property("CPU", "OPTIMIZATION_CAPABILITIES") and weight_limit() == 127


def settings(rounds: bool) -> dict[str, Any]:
    """How to run a graph on as many threads as torch has. If it `rounds`, floats are bfloat16 where that is quicker."""
    threads = torch.get_num_threads()
    streams = 1 if threading.current_thread() is threading.main_thread() else 2  # a batch runs two images at once
    return {
        "INFERENCE_PRECISION_HINT": "bf16" if rounds and has_bfloat16() else "f32",
        "INFERENCE_NUM_THREADS": streams * threads,
        "NUM_STREAMS": streams,
        "ENABLE_CPU_PINNING": False,
        "ENABLE_HYPER_THREADING": True,
    }


@cache
def weight_limit() -> int:
    """The most that every integer weight may be. Without VNNI, sums of two products overflow, as a trial shows."""
    ov, size = openvino(), 64
    rows = ov.opset13.parameter([size, size], np.float32)
    weights = ov.opset13.convert(ov.opset13.constant(np.full((size, size), 127, np.int8)), "f32")
    weights = ov.opset13.multiply(weights, np.full((size, 1), 0.5, np.float32))
    product = ov.opset13.matmul(
        ov.opset13.fake_quantize(rows, *np.array([0, 1, 0, 1], np.float32), 256), weights, False, True
    )
    result = core().compile_model(ov.Model([product], [rows]), "CPU", settings(False))(
        np.ones((size, size), np.float32)
    )
    return 127 if np.allclose(result[0], 63.5 * size) else 63
