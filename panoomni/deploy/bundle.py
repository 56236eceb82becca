"""Writing a bundle."""

import copy
import importlib.util
import json
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from panoomni.deploy.tracing import write_graph
from panoomni.errors import PanoOmniError
from panoomni.models.bundle import FORMAT_VERSION, MANIFEST, MODEL_FILE, frozen_settings
from panoomni.models.frozen.detector_2d import ClosedDetector
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.precision import frozen_precision
from panoomni.models.frozen.pretrained import GRAPH_FILE, load_config, load_pretrained, load_tokenizer
from panoomni.models.frozen.prompted import prompted_family
from panoomni.models.model_file import load_model, save_model
from panoomni.models.omniact3d import OmniAct3DNetwork, OpenDetector

_AUTO_CLASSES = {
    "encoder": "AutoModel",
    "detector_2d": "AutoModelForObjectDetection",
    "depth_model": "AutoModelForDepthEstimation",
}


def _write_frozen(folder: Path, key: str, name: str, layers: int | Sequence[int] | None) -> bool:
    """Whether it became a graph. A kind that cannot is copied whole, and runs in torch."""
    kind, prompted = load_config(name).model_type, key == "detector_2d" and prompted_family(name)
    model = load_pretrained(name, "AutoModelForZeroShotObjectDetection" if prompted else _AUTO_CLASSES[key])
    model.processor.save_pretrained(folder)
    function: Callable[[Tensor], Any]
    if kind.startswith("dinov2"):
        encoder = DINOv2(name, layers)
        function, unit_px = encoder.tokens, encoder.patch_px
    elif kind == "detr":
        function, unit_px = ClosedDetector(name).predict, 32
    else:
        model.network.save_pretrained(folder)
        if prompted:
            load_tokenizer(name).save_pretrained(folder)
        return False
    model.network.config.save_pretrained(folder)
    write_graph(folder / GRAPH_FILE, model.network, function, unit_px)
    return True


@torch.no_grad()
def export_bundle(model: str | Path, folder: str | Path) -> list[str]:
    """Write `model`, a shipped one or a model file, into the new `folder`. Returns the networks left in torch."""
    folder = Path(folder)
    if not all(map(importlib.util.find_spec, ("onnx", "onnxruntime"))):
        raise PanoOmniError("Exporting needs two more packages. Run `pip install onnx onnxruntime 'ml_dtypes<0.6'`.")
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise PanoOmniError(f"{folder} is in use. Name a new folder, or delete it.")
    if Path(model).is_dir():
        raise PanoOmniError(f"{model} is a folder. Export a model file.")
    network = load_model(model)
    if isinstance(network, OmniAct3DNetwork) and not isinstance(network.detector, OpenDetector):
        raise PanoOmniError(
            f"A model on {type(network.detector).__name__} cannot be exported, because panoomni does not copy its "
            "weights. Use the model file."
        )
    folder.absolute().parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.absolute().parent, prefix=".") as scratch, frozen_precision("plain"):
        (partial := Path(scratch, "bundle")).mkdir()
        in_torch: list[str] = []
        network.spec, written = copy.deepcopy(network.spec), dict[tuple[str, str, Any], str]()
        for settings, key in frozen_settings(network.spec):
            names, places = settings[key], []
            for name in [names] if isinstance(names, str) else names:
                layers = settings.get("encoder_layers") if key == "encoder" else None
                use = (key, name, tuple(layers) if isinstance(layers, list) else layers)
                if use not in written:
                    written[use] = f"{key}{len(written)}"
                    in_torch += [] if _write_frozen(partial / written[use], *use) else [name]
                places.append(written[use])
            settings[key] = places[0] if isinstance(names, str) else places
        save_model(network, partial / MODEL_FILE)
        sources = {place: name for (_, name, _), place in written.items()}
        graphs = [f"{place}/{Path(GRAPH_FILE).stem}" for place in sources if (partial / place / GRAPH_FILE).is_file()]
        manifest = {"format_version": FORMAT_VERSION, "graphs": graphs, "sources": sources}
        (partial / MANIFEST).write_text(json.dumps(manifest, indent=2) + "\n", encoding="utf-8")
        partial.replace(folder)
    return in_torch
