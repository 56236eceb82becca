"""Frozen DINOv2 features."""

import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.models.frozen.graph import Graph
from panoomni.models.frozen.precision import precision_asked, rounded
from panoomni.models.frozen.pretrained import Pretrained, load_pretrained, read_config
from panoomni.models.frozen.revisions import is_pinned, split_revision
from panoomni.models.frozen.runtime import runs_graphs

_THINNED_FROM_ROWS, _KEPT_SHARE, _LEAST_COLUMNS = 24, 1.06, 8  # times the cosine of the latitude


def _blocks(network: Any, taps: Sequence[int], tokens: Tensor) -> Tensor:
    tapped = []
    for count, block in enumerate(network.encoder.layer[: max(taps)], 1):
        output = block(tokens)
        tokens = output[0] if isinstance(output, tuple) else output  # a tuple before transformers 5
        tapped += [network.layernorm(tokens) for tap in taps if tap == count]
    return torch.cat(tapped, -1)


def _thinning(rows: int, columns: int) -> tuple[Tensor, Tensor, Tensor]:
    """The tokens to keep of a whole sphere, and for each of all the kept one before it and how far on it lies."""
    kept, places = [0], [np.zeros(1)]  # the class token
    for row in range(rows):
        share = _KEPT_SHARE * math.sin((row + 0.5) / rows * math.pi)
        own = np.linspace(0, columns - 1, min(max(round(share * columns), _LEAST_COLUMNS), columns)).round()
        places.append(np.interp(np.arange(columns), own, len(kept) + np.arange(len(own))))
        kept += (1 + row * columns + own.astype(int)).tolist()
    before = (place := torch.from_numpy(np.concatenate(places))).long().clamp(max=len(kept) - 2)
    return torch.tensor(kept), before, (place - before).float()[:, None]


@cache
def dinov2_graph(name: str, taps: tuple[int, ...], sphere_px: tuple[int, ...] | None = None) -> Graph:
    """`DINOv2.tokens` of a pinned model, as a function of RGB images from 0 to 1.

    With `sphere_px` it takes one whole sphere of that size. Towards the poles a panorama repeats itself, so there it
    reads ever fewer tokens, and interpolates between them.
    """

    def source() -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
        model = Pretrained(name, "AutoModel")  # not the shared copy, so that it is freed
        network = model.network
        if sphere_px is None:
            return network, lambda images: _blocks(network, taps, network.embeddings(model.normalise(images)))
        kept, before, shares = _thinning(*(side // network.config.patch_size for side in sphere_px))

        def thinned(images: Tensor) -> Tensor:
            tokens = _blocks(network, taps, network.embeddings(model.normalise(images))[:, kept])
            return tokens[:, before] * (1 - shares) + tokens[:, before + 1] * shares

        return network, thinned

    repository, revision = split_revision(name)
    example, free_axes = (torch.zeros(1, 3, *sphere_px), ()) if sphere_px else (torch.zeros(2, 3, 28, 42), (0, 2, 3))
    return Graph(repository, f"{revision}:{taps}:{sphere_px and (sphere_px, _KEPT_SHARE)}", source, example, free_axes)


class DINOv2:
    """The model `name`, cut after `layers` blocks if that is given. With several counts, their tokens are joined."""

    def __init__(self, name: str, layers: int | Sequence[int] | None = None) -> None:
        self._model, config = load_pretrained(name, "AutoModel"), read_config(name)
        if not config["model_type"].startswith("dinov2"):
            raise PanoOmniError(f"'{name}' is a {config['model_type']} model. This encoder must be a DINOv2.")
        self._layers, depth = layers, config["num_hidden_layers"]
        self._taps = tuple(
            min(count, depth) for count in (layers if isinstance(layers, Sequence) else [layers or depth])
        )
        self._name, self._has_graph = name, is_pinned(name)
        self.dim: int = config["hidden_size"] * len(self._taps)
        self.patch_px: int = config["patch_size"]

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
        return _blocks(self._model.network, self._taps, self._model.network.embeddings(images))

    @torch.no_grad()
    def __call__(self, images: Tensor, is_sphere: bool = False) -> tuple[Tensor, Tensor]:
        """Encode images.

        The results are rounded to float16, as the feature cache stores them, so they are the same with and without it.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.
            is_sphere: Whether they are panoramas from pole to pole, which `int8` reads with fewer tokens.

        Returns:
            Class tokens (B, dim) and patch maps (B, dim, H / patch_px, W / patch_px).
        """
        rows, columns = (side // self.patch_px for side in images.shape[2:])
        is_graph = self._has_graph and runs_graphs(images.device)
        if is_graph and is_sphere and rows >= _THINNED_FROM_ROWS and precision_asked() == "int8":
            graph = dinov2_graph(self._name, self._taps, tuple(images.shape[2:]))
            tokens = torch.cat([graph(image)[0] for image in images.split(1)])
        elif is_graph:
            (tokens,) = dinov2_graph(self._name, self._taps)(images)
        else:
            with rounded(images.device):
                tokens = (self._model.graph or self.tokens)(self._model.normalise(images))
        tokens = tokens.half().float()
        return tokens[:, 0], tokens[:, -rows * columns :].unflatten(1, (rows, columns)).permute(0, 3, 1, 2)
