"""Frozen Hugging Face 2D detectors that find whatever they are asked for in words."""

import math
from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.iou import suppress
from panoomni.models.frozen import owl_graphs
from panoomni.models.frozen.detector_2d import MIN_SCORE, Detector2D, corners_of
from panoomni.models.frozen.pretrained import load_pretrained, load_tokenizer, read_config
from panoomni.models.frozen.revisions import is_pinned
from panoomni.models.frozen.runtime import runs_graphs

_SHARPNESS = 2.0
_NMS_IOU = 0.5


def _iou(boxes: Tensor) -> Tensor:
    """Of each pair (N, N). torchvision has this too, but takes a second to import."""
    shared = (boxes[:, None, 2:].minimum(boxes[:, 2:]) - boxes[:, None, :2].maximum(boxes[:, :2])).clamp(min=0).prod(-1)
    return shared / (shared.diagonal()[:, None] + shared.diagonal() - shared)


class PromptedDetector(Detector2D):
    """The model `name`, whose classes are `prompts`.

    These models are seldom sure, whereas the lift and the default thresholds expect DETR's scores. So the odds are
    squared, and scaled to make `even_score` one half.
    """

    even_score: ClassVar[float]

    def __init__(self, name: str, prompts: Sequence[str]) -> None:
        self.name = name
        self.label_ids = {prompt.lower(): index for index, prompt in enumerate(prompts)}
        self._model = load_pretrained(name, owl_graphs.AUTO_CLASS)
        self._phrases = [" ".join(prompt.lower().replace("_", " ").replace(".", " ").split()) for prompt in prompts]

    @property
    def digest(self) -> str:
        return f"{self._model.digest}:{self._model.fixed_size_px}:{self.even_score}:{self._phrases}"

    @abstractmethod
    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network alone.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            Boxes (B, Q, 4) as `__call__` gives them but not clipped, and logits (B, Q, prompts).
        """

    @torch.no_grad()
    def __call__(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Find the objects in one batch.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            For each image: boxes (N, 4) as left, top, right and bottom in fractions of its sides, scores (N,) and label
            ids (N,).
        """
        found = []
        for boxes, logits in zip(*self.predict(images), strict=True):
            best, labels = logits.float().max(-1)
            scores = (_SHARPNESS * (best - math.log(self.even_score / (1 - self.even_score)))).sigmoid()
            boxes = boxes.float().clamp(0, 1)
            wanted = (scores > MIN_SCORE) & (boxes[:, 2:] > boxes[:, :2]).all(-1)  # some lie in the padding
            boxes, scores, labels = boxes[wanted], scores[wanted], labels[wanted]
            kept = suppress((_iou(boxes) > _NMS_IOU) & (labels[:, None] == labels), scores)
            found.append((boxes[kept], scores[kept], labels[kept]))
        return found


class Owl(PromptedDetector):
    """OWL-ViT, which stretches an image to its square, and OWLv2, which pads it at the bottom or the right."""

    even_score = 0.2

    def __init__(self, name: str, prompts: Sequence[str]) -> None:
        super().__init__(name, prompts)
        texts = [f"a photo of a {phrase}" for phrase in self._phrases]
        self._has_graphs, limit = is_pinned(name), read_config(name)["text_config"]["max_position_embeddings"]
        if self._has_graphs:
            rows = owl_graphs.token_ids(name, texts)
        else:
            rows = load_tokenizer(name)(texts, verbose=False)["input_ids"]
        for prompt, row in zip(prompts, rows, strict=True):
            if len(row) > limit:
                raise PanoOmniError(
                    f"'{prompt}' is too long for '{name}'. Use a few words, with commas between classes."
                )
        self._ids = torch.tensor([row + [0] * (limit - len(row)) for row in rows])
        self._mask = (torch.arange(limit) < torch.tensor([[len(row)] for row in rows])).long()

    @cached_property
    def _words(self) -> Tensor:
        return owl_graphs.embed_words(self.name, self._ids)

    def preload(self, device: torch.device) -> None:
        if self._has_graphs and runs_graphs(device):
            self._words  # noqa: B018  its graph is freed before the larger one loads
            owl_graphs.image_graph(self.name).preload()

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network alone.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            Boxes (B, Q, 4) as `__call__` gives them but not clipped, and logits (B, Q, prompts).
        """
        if self._has_graphs and runs_graphs(images.device):
            boxes, logits = owl_graphs.predict(self.name, images, self._words)
            return corners_of(boxes), logits
        count, _, height, width = images.shape
        ids, mask = (one.repeat(count, 1).to(images.device) for one in (self._ids, self._mask))
        images = self._model.process(images)
        outputs = self._model.network(pixel_values=images, input_ids=ids, attention_mask=mask)
        boxes = corners_of(outputs.pred_boxes.float())
        if getattr(self._model.processor, "do_pad", False):
            boxes = boxes * max(height, width) / boxes.new_tensor([width, height, width, height])
        return boxes, outputs.logits


class GroundingDINO(PromptedDetector):
    """Grounding DINO, which reads all the prompts as one text and scores each of its tokens."""

    even_score = 0.35

    def __init__(self, name: str, prompts: Sequence[str]) -> None:
        super().__init__(name, prompts)
        tokenizer, limit = load_tokenizer(name), self._model.network.config.max_text_len
        self._tokens = tokenizer(". ".join(self._phrases) + ".", return_tensors="pt", verbose=False)
        ids = self._tokens["input_ids"][0]
        if len(ids) > limit:
            raise PanoOmniError(f"The classes come to {len(ids)} tokens, and '{name}' reads {limit}. Ask for fewer.")
        stops = (ids == tokenizer.convert_tokens_to_ids(".")).nonzero()[:, 0].tolist()
        self._spans = [slice(start + 1, stop) for start, stop in zip([0, *stops], stops, strict=False)]

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network alone.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            Boxes (B, Q, 4) as `__call__` gives them but not clipped, and logits (B, Q, prompts).
        """
        text = {key: tokens.repeat(len(images), 1).to(images.device) for key, tokens in self._tokens.items()}
        images = self._model.normalise(images)
        outputs = self._model.network(pixel_values=images, **text)
        logits = torch.stack([outputs.logits[..., span].amax(-1) for span in self._spans], -1)
        return corners_of(outputs.pred_boxes.float()), logits


_FAMILIES: dict[str, type[PromptedDetector]] = {"owlvit": Owl, "owlv2": Owl, "grounding-dino": GroundingDINO}


def prompted_family(name: str) -> type[PromptedDetector] | None:
    """The class that runs the model `name`, or None if it takes no prompts."""
    return _FAMILIES.get(read_config(name)["model_type"])
