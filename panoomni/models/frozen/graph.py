"""A frozen network as a graph that is compiled on first use, and kept in the cache."""

import gc
import hashlib
import mmap
import os
import sys
import tempfile
import threading
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from filelock import FileLock
from safetensors.numpy import load_file
from torch import Tensor, nn

from panoomni.models.frozen.precision import frozen_precision, precision_asked
from panoomni.models.frozen.quantisation import quantise
from panoomni.models.frozen.runtime import core, openvino, settings, weight_limit
from panoomni.paths import ASSETS, atomic_write, cache_dir, file_digest

RANGES_FILE = ASSETS / "int8.safetensors"  # tools/reproduce/calibrate_int8.py writes it
_VERSION = 4  # of what the graphs compute

_TRACING = threading.Lock()  # it changes the whole process's warnings, and takes much memory

# Gives the module that holds the weights, and a function of one tensor that uses them.
Source = Callable[[], tuple[nn.Module, Callable[[Tensor], Any]]]


class Call(nn.Module):
    """A function as a module, for tracing.

    Args:
        owner: The module that holds its weights.
        function: It takes one tensor.
    """

    def __init__(self, owner: nn.Module, function: Callable[[Tensor], Any]) -> None:
        super().__init__()
        self.owner, self.function = owner, function

    def forward(self, values: Tensor) -> Any:
        """Call it.

        Args:
            values: Its one input.

        Returns:
            What it returns.
        """
        return self.function(values)


@cache
def _spare_folder() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory()


def graph_file(name: str) -> Path:
    """Where a compiled file is, or is to go. If the cache cannot be written, that is only for this run."""
    if (path := cache_dir() / "graphs" / name).exists():
        return path
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
    return path if os.access(path.parent, os.W_OK) else Path(_spare_folder().name, name)


@cache
def _ranges_digest() -> str:
    return file_digest(RANGES_FILE)


class Graph:
    """A frozen function of one tensor. It runs in the precision in force, and may be called from several threads.

    Args:
        title: Its name for the user.
        key: Differs whenever the function would.
        source: Loads it, or is an ONNX file. With the graph in the cache, that is never needed.
        example: A small input.
        free_axes: Those of the input whose lengths may differ from the example's.
    """

    def __init__(
        self,
        title: str,
        key: str,
        source: Source | Path,
        example: Tensor,
        free_axes: Sequence[int],
    ) -> None:
        self.title, self._key, self._source, self._example, self._free_axes = title, key, source, example, free_axes
        self._compiled, self._lock, self._own = dict[str, Any](), threading.Lock(), threading.local()

    def trace(self) -> Any:
        """The function as an OpenVINO model in float32."""
        if isinstance(self._source, Path):
            return openvino().convert_model(self._source)
        shape = [-1 if axis in self._free_axes else length for axis, length in enumerate(self._example.shape)]
        with (
            warnings.catch_warnings(),
            frozen_precision("plain"),
            torch.no_grad(),
            torch.autocast("cpu", enabled=False),
        ):
            warnings.simplefilter("ignore")
            module = Call(*self._source()).eval()
            # Tracing reads every property, and transformers then warns that the model has no loss.
            with mock.patch("transformers.modeling_utils.logger"):
                traced = torch.jit.trace(module, self._example, check_trace=False)
            return openvino().convert_model(traced, example_input=self._example, input=[shape])

    def _file(self, precision: str, options: dict[str, Any]) -> Path:
        machine = [core().get_property("CPU", name) for name in ("FULL_DEVICE_NAME", "OPTIMIZATION_CAPABILITIES")]
        integers = (_ranges_digest(), weight_limit()) if precision == "int8" else None
        floats = options["INFERENCE_PRECISION_HINT"]
        made_from = repr((_VERSION, self._key, floats, integers, openvino().__version__, machine))
        return graph_file(f"{hashlib.sha256(made_from.encode()).hexdigest()[:32]}.blob")

    def _compile(self, path: Path, precision: str, options: dict[str, Any]) -> None:
        print(f"Compiling {self.title} in {precision} for this CPU, which is done once.", file=sys.stderr)
        graph = self.trace()
        if precision == "int8":
            quantise(graph, load_file(RANGES_FILE))
        with atomic_write(path) as partial:
            partial.write_bytes(core().compile_model(graph, "CPU", options).export_model().getbuffer())

    def _load(self, precision: str, options: dict[str, Any]) -> Any:
        path, unreadable = self._file(precision, options), suppress(FileNotFoundError, RuntimeError, ValueError)

        def read() -> Any:
            with path.open("rb") as file:
                content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
            tensor = openvino().Tensor(np.frombuffer(content, np.uint8), shared_memory=True)
            compiled = core().import_model(tensor, "CPU", options)
            if sys.platform == "linux":  # most weights have been laid out anew, and the rest are read again
                content.madvise(mmap.MADV_DONTNEED)
            return compiled, tensor

        with unreadable:
            return read()
        with FileLock(path.with_suffix(".lock")):  # another process may be compiling it
            with unreadable:
                return read()
            with _TRACING:
                self._compile(path, precision, options)
            gc.collect()
            return read()

    def _get(self, precision: str, options: dict[str, Any]) -> Any:
        with self._lock:
            if (name := repr((precision, options))) not in self._compiled:
                self._compiled[name] = self._load(precision, options)
            return self._compiled[name][0]

    def _wanted(self) -> tuple[str, dict[str, Any]]:
        return (precision := precision_asked()), settings(precision != "float32")

    def preload(self) -> None:
        """If it is in the cache, start to load it on another thread."""
        if not self._compiled and self._file(*self._wanted()).exists():
            threading.Thread(target=self._get, args=self._wanted()).start()

    def __call__(self, values: Tensor) -> tuple[Tensor, ...]:
        """Run it.

        Args:
            values: Shaped like the example but for the free axes, on the CPU.

        Returns:
            The function's outputs.
        """
        if (name := repr(wanted := self._wanted())) not in vars(self._own):  # a request serves one thread
            vars(self._own)[name] = self._get(*wanted).create_infer_request()
        given = values.detach().to(self._example.dtype).contiguous().numpy()
        return tuple(map(torch.from_numpy, vars(self._own)[name].infer(given, share_inputs=True).to_tuple()))

    def __deepcopy__(self, memo: dict[int, Any]) -> "Graph":
        return self
