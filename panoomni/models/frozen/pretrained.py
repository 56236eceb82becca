"""Loading a frozen Hugging Face network, whole or not at all."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.onnx_graph import OnnxGraph
from panoomni.models.frozen.revisions import downloaded_commit, downloaded_folder, is_pinned, split_revision
from panoomni.paths import file_digest

DEFAULT_DETECTOR_2D = "facebook/detr-resnet-50"
DEFAULT_PROMPTED_DETECTOR = "google/owlvit-base-patch32"
DEFAULT_ENCODER = "facebook/dinov2-small"
GRAPH_FILE = "graph.onnx"


def check_transformers() -> None:
    """Refuse a transformers that is too new for this torch, which pip installs without complaint."""
    import transformers

    if not transformers.is_torch_available():
        raise PanoOmniError(
            f"transformers {transformers.__version__} does not work with torch {torch.__version__}. Keep your torch, "
            "and run `pip install 'transformers<4.50'`."
        )


@contextmanager
def _loading(name: str) -> Iterator[Any]:
    """Gives `transformers`, quietened, and turns whatever goes wrong into one message."""
    import transformers

    check_transformers()
    verbosity = transformers.logging.get_verbosity()
    transformers.logging.set_verbosity_error()  # what matters in its loading report is checked by `Pretrained`
    transformers.logging.disable_progress_bar()
    try:
        yield transformers
    except Exception as error:  # the hub, HTTP, JSON and safetensors layers share no base class
        raise PanoOmniError(
            f"Cannot load the pretrained model '{name}': {str(error).strip().partition(chr(10))[0]}\n"
            "Check the name and the connection to huggingface.co. With no connection, copy ~/.cache/huggingface "
            "from a machine that has the model, or give the path of a folder that holds it in place of the name."
        ) from error
    finally:
        transformers.logging.set_verbosity(verbosity)


def _download(kind: Any, name: str, **options: Any) -> Any:
    source, revision = split_revision(name)
    return kind.from_pretrained(source, revision=revision or "main", trust_remote_code=False, **options)


def _fetch(kind: Any, name: str, **options: Any) -> Any:
    """From disk if it is there, which asks nothing of the network, and else from the hub."""
    if folder := downloaded_folder(name):  # by its folder, since `local_files_only` still opens connections
        with suppress(OSError):  # the rest may not have been downloaded yet
            return kind.from_pretrained(str(folder), trust_remote_code=False, **options)
    return _download(kind, name, **options)


@cache
def load_config(name: str) -> Any:
    """The transformers config of the model `name`, which tells its kind before its weights are fetched."""
    with _loading(name) as transformers:
        return _fetch(transformers.AutoConfig, name)


@cache
def read_config(name: str) -> dict[str, Any]:
    """That config as plain values. A pinned model's is read without transformers, which takes seconds to import."""
    if is_pinned(name) and (folder := downloaded_folder(name)):
        return json.loads((folder / "config.json").read_bytes())
    return load_config(name).to_dict()


def load_tokenizer(name: str) -> Any:
    """The tokenizer of the model `name`."""
    with _loading(name) as transformers:
        # With its files missing from disk, a tokenizer comes out empty rather than failing, so the hub is asked.
        return _download(transformers.AutoTokenizer, name)


class Pretrained:
    """A frozen network with its image processor.

    It is not an `nn.Module`, so it stays out of its owner's checkpoints, optimiser, initialisation and train mode.
    A pinned model that has been downloaded is loaded when it is first needed, which it is not if it runs as a `Graph`.

    Attributes:
        graph: From a bundle's folder, the ONNX graph that stands for the network, which is then None.
    """

    def __init__(self, name: str, auto_class: str) -> None:
        self._name, self._auto_class, self._graph_file = name, auto_class, Path(name, GRAPH_FILE)
        self.graph = OnnxGraph(self._graph_file) if self._graph_file.is_file() else None
        if not (is_pinned(name) and downloaded_commit(name)):  # whatever is wrong with it is said at once
            self.processor, self.network  # noqa: B018

    @cached_property
    def processor(self) -> Any:
        """Its image processor."""
        with _loading(self._name) as transformers:
            return _fetch(transformers.AutoImageProcessor, self._name)

    @cached_property
    def network(self) -> Any:
        """The transformers model."""
        if self.graph:
            return None
        # A seeded run must not depend on whether the model was already loaded.
        with _loading(self._name) as transformers, torch.random.fork_rng(devices=[]):
            kind = getattr(transformers, self._auto_class)
            network, report = _fetch(kind, self._name, use_safetensors=True, output_loading_info=True)
        # A classifier's checkpoint has no pooler, and none is read. transformers 4 puts the model's name in front.
        missing = sorted(key for key in report["missing_keys"] if "pooler" not in key.split(".")[:2])
        if len(missing) < len(report["missing_keys"]):
            network.pooler = None
        if missing:
            raise PanoOmniError(
                f"The pretrained model '{self._name}' lacks {len(missing)} weights, such as {missing[0]}, which would "
                "be random. Name a complete model of this kind."
            )
        return network.float().eval().requires_grad_(False)

    @cached_property
    def digest(self) -> str:
        """A hash of the weights."""
        if self.graph:
            return file_digest(self._graph_file)
        content = hashlib.sha256()
        for _, weight in sorted(self.network.state_dict().items()):
            content.update(weight.float().contiguous().cpu().numpy().data)
        return content.hexdigest()

    @property
    def fixed_size_px(self) -> tuple[int, int] | None:
        """The height and width to which its processor brings every image, if it does."""
        size = getattr(self.processor, "size", None) or {}
        return (size["height"], size["width"]) if size.get("height") and size.get("width") else None

    def _follow(self, images: Tensor) -> None:
        if self.network is not None and self.network.device != images.device:
            self.network.to(images.device)

    def normalise(self, images: Tensor) -> Tensor:
        """Normalise images as the network expects, and move the network to their device.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            (B, 3, H, W).
        """
        self._follow(images)
        if timm := getattr(self.processor, "data_config", None):
            statistics = [timm["mean"], timm["std"]]
        elif getattr(self.processor, "do_normalize", False):
            statistics = [self.processor.image_mean, self.processor.image_std]
        else:
            return images
        mean, std = images.new_tensor(statistics)[..., None, None]
        return (images - mean) / std

    def process(self, images: Tensor) -> Tensor:
        """Like `normalise`, but the model's own processor also resizes and pads the images.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            (B, 3, height, width) at the processor's size.
        """
        self._follow(images)
        arrays = (255 * images).round().clamp(0, 255).byte().permute(0, 2, 3, 1).cpu().numpy()
        return self.processor(images=list(arrays), return_tensors="pt")["pixel_values"].to(images)

    def __deepcopy__(self, memo: dict[int, Any]) -> "Pretrained":
        return self


@cache
def load_pretrained(name: str, auto_class: str) -> Pretrained:
    """The one shared copy of the model `name`, as `split_revision` reads it, built by `transformers.<auto_class>`."""
    return Pretrained(name, auto_class)
