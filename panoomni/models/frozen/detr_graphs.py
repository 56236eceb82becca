"""A pinned DETR as two graphs, so that views which overlap can share the early stages of its ResNet.

Only those stages can be shared. The later ones tell where they are in a view by its padding, and DETR relies on that.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from panoomni.geometry.sampling import wrap_columns
from panoomni.models.frozen.graph import Graph
from panoomni.models.frozen.pretrained import Pretrained
from panoomni.models.frozen.revisions import split_revision

AUTO_CLASS = "AutoModelForObjectDetection"
_EARLY_LAYERS, _STRIDE_PX, _CHANNELS = ("conv1", "bn1", "act1", "maxpool", "layer1", "layer2"), 8, 512
_TILE_PX, _MARGIN_PX = 1024, 32  # a whole band at once would spill a processor's cache


def _resnet(network: nn.Module) -> nn.Module:
    return next(module for module in network.modules() if hasattr(module, _EARLY_LAYERS[-1]))


@cache
def detr_graphs(name: str) -> tuple[Graph, Graph]:
    """From one RGB image from 0 to 1 to early features (1, C, h, w), and from those to DETR's logits and boxes."""

    def early() -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
        model = Pretrained(name, AUTO_CLASS)  # not the shared copy, so that it is freed
        layers = nn.Sequential(*map(_resnet(model.network).get_submodule, _EARLY_LAYERS))
        return layers, lambda images: layers(model.normalise(images))

    def late() -> tuple[nn.Module, Callable[[Tensor], Any]]:
        network = Pretrained(name, AUTO_CLASS).network
        for layer in _EARLY_LAYERS:
            setattr(_resnet(network), layer, nn.Identity())

        def predict(features: Tensor) -> tuple[Tensor, Tensor]:
            outputs = network(pixel_values=features)
            return outputs.logits, outputs.pred_boxes

        return network, predict

    repository, revision = split_revision(name)
    return (
        Graph(f"{repository}'s first part", f"{revision}:early", early, torch.zeros(1, 3, 64, 96), (2, 3)),
        Graph(f"{repository}'s second part", f"{revision}:late", late, torch.zeros(1, _CHANNELS, 8, 12), (2, 3)),
    )


def predict(name: str, image: Tensor) -> tuple[Tensor, ...]:
    """Run the model on one image.

    Args:
        name: The model.
        image: (3, H, W) RGB from 0 to 1.

    Returns:
        Its logits (1, Q, classes) and boxes (1, Q, 4), as centre and size in fractions of the image.
    """
    early, late = detr_graphs(name)
    return late(*early(image[None]))


def predict_in_band(name: str, band: Tensor, starts_px: Sequence[int], width_px: int) -> Iterator[tuple[Tensor, ...]]:
    """Run the model on views that are cut from one image.

    Args:
        name: The model.
        band: (3, H, W) RGB from 0 to 1, which wraps sideways. W is a multiple of 1024.
        starts_px: Each view's first column, a multiple of 8.
        width_px: The views' width, likewise, and at most 1024.

    Returns:
        What `predict` gives, for each view.
    """
    (early, late), margin = detr_graphs(name), _MARGIN_PX // _STRIDE_PX
    tiles = wrap_columns(band, _MARGIN_PX).unfold(2, _TILE_PX + 2 * _MARGIN_PX, _TILE_PX).unbind(2)

    @cache  # a tile that no view reaches is never read
    def features(tile: int) -> Tensor:
        return early(tiles[tile][None])[0][..., margin:-margin]

    for start_px in starts_px:
        tile, first_px = divmod(start_px, _TILE_PX)
        pieces = [features(tile)[..., first_px // _STRIDE_PX : (first_px + width_px) // _STRIDE_PX]]
        if (rest_px := first_px + width_px - _TILE_PX) > 0:
            pieces.append(features((tile + 1) % len(tiles))[..., : rest_px // _STRIDE_PX])
        yield late(torch.cat(pieces, -1))
