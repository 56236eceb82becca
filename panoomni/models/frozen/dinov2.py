"""Frozen DINOv2 features."""

from collections.abc import Sequence

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.kernels import frozen_kernels
from panoomni.models.frozen.pretrained import load_config, load_pretrained


class DINOv2:
    """The model `name`, cut after `layers` blocks if that is given. With several counts, their tokens are joined."""

    def __init__(self, name: str, layers: int | Sequence[int] | None = None) -> None:
        self._model = load_pretrained(name, "AutoModel")
        config = load_config(name)
        if not config.model_type.startswith("dinov2"):
            raise PanoOmniError(f"'{name}' is a {config.model_type} model. This encoder must be a DINOv2.")
        self._layers = layers
        self._taps = list(layers) if isinstance(layers, Sequence) else [layers or config.num_hidden_layers]
        self._taps = [min(count, config.num_hidden_layers) for count in self._taps]
        self.dim: int = config.hidden_size * len(self._taps)
        self.patch_px: int = config.patch_size

    @property
    def digest(self) -> str:
        """Differs whenever the features would."""
        return f"{self._model.digest}:{self._layers}"

    def tokens(self, images: Tensor) -> Tensor:
        """Run the network alone.

        Args:
            images: (B, 3, H, W) already normalised.

        Returns:
            (B, N, dim) the class token, any registers, and the patches row by row.
        """
        network = self._model.network
        tokens, tapped = network.embeddings(images), []
        for count, block in enumerate(network.encoder.layer[: max(self._taps)], 1):
            output = block(tokens)
            tokens = output[0] if isinstance(output, tuple) else output  # a tuple before transformers 5
            tapped += [network.layernorm(tokens) for tap in self._taps if tap == count]
        return torch.cat(tapped, -1)

    @torch.no_grad()
    def __call__(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Encode images.

        The results are rounded to float16, as the feature cache stores them, so they are the same with and without it.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            Class tokens (B, dim) and patch maps (B, dim, H / patch_px, W / patch_px).
        """
        rows, columns = (side // self.patch_px for side in images.shape[2:])
        images = self._model.normalise(images)
        with frozen_kernels(images.device, may_round=True):
            tokens = (self._model.graph or self.tokens)(images).half().float()
        return tokens[:, 0], tokens[:, -rows * columns :].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
