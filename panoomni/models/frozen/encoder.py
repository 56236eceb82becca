"""Frozen features from any Hugging Face image backbone."""

import inspect
from typing import Protocol

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.pretrained import load_config, load_pretrained, read_config

_USUAL_STRIDE_PX = 16
_REMEDY = "Name a vision transformer or a convolutional network that takes any size, such as DINOv2, ViT or ResNet."


class Encoder(Protocol):
    """Gives `dim` channels for each square of `patch_px` pixels. `DINOv2` documents the methods."""

    dim: int
    patch_px: int

    @property
    def digest(self) -> str: ...

    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode images.

        The results are rounded to float16, as the feature cache stores them, so they are the same with and without it.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            Class tokens (B, dim) and patch maps (B, dim, H / patch_px, W / patch_px).
        """


class HiddenStateEncoder:
    """The model `name`, read after `layers` blocks of a transformer or stages of a pyramid.

    By default a transformer is read at its end, and a pyramid at its last stage with a stride of at most 16 pixels.
    The features are normalised, since their scale differs greatly between models.
    """

    def __init__(self, name: str, layers: int | None = None) -> None:
        self._model = load_pretrained(name, "AutoModel")
        self._network = getattr(self._model.network, "vision_model", self._model.network)  # CLIP's image half
        resizable = "interpolate_pos_encoding" in inspect.signature(self._network.forward).parameters
        self._options = {"interpolate_pos_encoding": True} if resizable else {}
        patch_px = getattr(self._network.config, "patch_size", None)
        self._token_px = patch_px if isinstance(patch_px, int) else _USUAL_STRIDE_PX
        # Models describe themselves in no common way, so a trial that is not square finds the strides.
        unit_px = self._token_px if self._token_px > 8 else 32
        try:
            with torch.no_grad():
                maps = self._maps(torch.zeros(1, 3, 8 * unit_px, 12 * unit_px, device=self._model.network.device))
        except Exception as error:  # whatever a model of another kind raises
            reason = str(error).strip().partition("\n")[0]
            raise PanoOmniError(f"'{name}' cannot serve as the encoder ({reason}). {_REMEDY}") from error
        if layers is not None and not 0 < layers < len(maps):
            raise PanoOmniError(f"encoder_layers is {layers}. For '{name}', make it 1 to {len(maps) - 1}.")
        strides_px = [12 * unit_px // one.shape[3] for one in maps]
        limit_px = max(_USUAL_STRIDE_PX, strides_px[0])
        self._layer = layers or max(index for index, stride in enumerate(strides_px) if stride <= limit_px)
        self.dim: int = maps[self._layer].shape[1]
        self.patch_px: int = strides_px[self._layer]

    def _maps(self, images: Tensor) -> list[Tensor]:
        rows, columns = (side // self._token_px for side in images.shape[2:])
        outputs = self._network(pixel_values=self._model.normalise(images), output_hidden_states=True, **self._options)
        states = getattr(outputs, "reshaped_hidden_states", None) or outputs.hidden_states
        # Class and register tokens come first.
        return [one if one.ndim == 4 else one[:, -rows * columns :].mT.unflatten(2, (rows, columns)) for one in states]

    @property
    def digest(self) -> str:
        """Differs whenever the features would."""
        return f"{self._model.digest}:state-{self._layer}"

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode images.

        The results are rounded to float16, as the feature cache stores them, so they are the same with and without it.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            The maps' means (B, dim), and the maps (B, dim, H / patch_px, W / patch_px).
        """
        rows, columns = (side // self.patch_px for side in images.shape[2:])
        maps = self._maps(images)[self._layer][..., :rows, :columns]
        maps = F.layer_norm(maps.float().permute(0, 2, 3, 1), (self.dim,)).permute(0, 3, 1, 2)
        return maps.mean((2, 3)).half().float(), maps.half().float()


def load_encoder(name: str, layers: int | None = None) -> Encoder:
    """The backbone `name`, a hub name or a folder, read after `layers` blocks or stages if that is given."""
    if read_config(name)["model_type"].startswith("dinov2"):
        return DINOv2(name, layers)
    from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING

    config = load_config(name)
    # Both kinds would pass the trial, with tokens that are not the image's patches in order.
    if config.model_type == "vit_mae" or type(config) in MODEL_FOR_OBJECT_DETECTION_MAPPING:
        raise PanoOmniError(f"'{name}' is a {config.model_type} model, which cannot serve as the encoder. {_REMEDY}")
    return HiddenStateEncoder(name, layers)
