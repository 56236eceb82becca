"""A pinned OWL-ViT as two graphs, one for images and one for words. Once they are cached it needs no transformers."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from tokenizers import Tokenizer
from torch import Tensor, nn

from panoomni.models.frozen.graph import Graph, graph_file
from panoomni.models.frozen.precision import frozen_precision
from panoomni.models.frozen.pretrained import Pretrained, load_tokenizer, read_config
from panoomni.models.frozen.revisions import split_revision
from panoomni.paths import atomic_write

AUTO_CLASS = "AutoModelForZeroShotObjectDetection"


@cache
def _tokenizer(name: str) -> Tokenizer:
    path = graph_file(f"{split_revision(name)[1]}.tokenizer.json")
    if not path.exists():
        with atomic_write(path) as partial:
            partial.write_text(load_tokenizer(name).backend_tokenizer.to_str(), encoding="utf-8")
    return Tokenizer.from_file(str(path))


def token_ids(name: str, texts: Sequence[str]) -> list[list[int]]:
    """The tokens of each text, without padding."""
    return [_tokenizer(name).encode(text).ids for text in texts]


@cache
def image_graph(name: str) -> Graph:
    """From one square RGB image from 0 to 1: each token's box, embedding, and the shift and scale of its logits."""

    def source() -> tuple[nn.Module, Callable[[Tensor], Any]]:
        model = Pretrained(name, AUTO_CLASS)
        network, head = model.network, model.network.class_head

        def read(images: Tensor) -> tuple[Tensor, ...]:
            tokens = (grid := network.image_embedder(model.normalise(images))[0]).flatten(1, 2)
            parts = (head.dense0(tokens), head.logit_shift(tokens), head.logit_scale(tokens))
            return network.box_predictor(tokens, grid), *parts

        return network, read

    (repository, revision), side_px = split_revision(name), read_config(name)["vision_config"]["image_size"]
    return Graph(repository, f"{revision}:images", source, torch.zeros(1, 3, side_px, side_px), ())


def _text_graph(name: str, length: int) -> Graph:
    def source() -> tuple[nn.Module, Callable[[Tensor], Tensor]]:
        network = Pretrained(name, AUTO_CLASS).network.owlvit
        return network, lambda ids: network.text_projection(network.text_model(input_ids=ids)[1])

    repository, revision = split_revision(name)
    return Graph(f"{repository} for words", f"{revision}:words", source, torch.ones(1, length, dtype=torch.long), ())


def embed_words(name: str, ids: Tensor) -> Tensor:
    """Embed prompts.

    Args:
        name: The model.
        ids: (P, L) their tokens, padded with 0.

    Returns:
        (P, D) of unit length.
    """
    graph = _text_graph(name, ids.shape[1])
    with frozen_precision("float32"):
        return F.normalize(torch.cat([graph(row)[0] for row in ids.split(1)]), dim=-1)


def predict(name: str, images: Tensor, words: Tensor) -> tuple[Tensor, Tensor]:
    """Run the model.

    Args:
        name: The model.
        images: (B, 3, H, W) RGB from 0 to 1. They are stretched to its square.
        words: (P, D) from `embed_words`.

    Returns:
        Boxes (B, Q, 4) as centre and size in fractions of the image, and logits (B, Q, P).
    """
    side_px = read_config(name)["vision_config"]["image_size"]
    squares = F.interpolate(images, (side_px, side_px), mode="bilinear", antialias=True).split(1)
    boxes, embeddings, shifts, scales = map(torch.cat, zip(*map(image_graph(name), squares), strict=True))
    return boxes, (F.normalize(embeddings, dim=-1) @ words.T + shifts) * (F.elu(scales) + 1)
