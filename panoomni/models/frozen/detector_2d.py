"""A frozen Hugging Face 2D detector with classes of its own."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from types import SimpleNamespace

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.frozen import detr_graphs
from panoomni.models.frozen.names import name_key
from panoomni.models.frozen.precision import precision_asked
from panoomni.models.frozen.pretrained import load_config, load_pretrained, read_config
from panoomni.models.frozen.revisions import is_pinned
from panoomni.models.frozen.runtime import runs_graphs

MIN_SCORE = 0.05
# Models with COCO's 91 ids name these too, though COCO has no example of them.
_NEVER_IN_COCO = {
    12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate",
    66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender",
}  # fmt: skip


class Detector2D(ABC):
    """The 2D detector `name`. `label_ids` maps its class names, in lower case, to its indices."""

    name: str
    label_ids: dict[str, int]

    def ids_of(self, label: str) -> list[int]:
        """Its index for `label`, or else those for other spellings of it."""
        if label.lower() in self.label_ids:
            return [self.label_ids[label.lower()]]
        return [index for own, index in self.label_ids.items() if name_key(own) == name_key(label)]

    @property
    @abstractmethod
    def digest(self) -> str:
        """Differs whenever the detections would."""

    def preload(self, device: torch.device) -> None:  # noqa: B027
        """Start to load what it will need on `device`, while other work goes on."""

    def detect(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Call the detector, in the batches that are quickest on the images' device.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            For each image: boxes (N, 4) as left, top, right and bottom in fractions of its sides, scores (N,) and label
            ids (N,).
        """
        batches = [images] if images.is_cuda else images.split(1)  # a batch only spills a processor's cache
        return [one for batch in batches if len(batch) for one in self(batch)]

    @abstractmethod
    def __call__(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Find the objects in one batch.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            For each image: boxes (N, 4) as left, top, right and bottom in fractions of its sides, scores (N,) and label
            ids (N,).
        """


def corners_of(boxes: Tensor) -> Tensor:
    """Give rectangles by their edges.

    Args:
        boxes: (..., 4) centre and size.

    Returns:
        (..., 4) left, top, right and bottom.
    """
    centres, sizes = boxes.chunk(2, -1)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], -1)


def _as_found(logits: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """DETR's outputs for one image as `Detector2D` gives them. Its last class is "no object"."""
    scores, labels = logits[0].softmax(-1)[:, :-1].max(-1)
    kept = scores > MIN_SCORE
    return corners_of(boxes[0, kept]).clamp(0, 1), scores[kept], labels[kept]


def _check_kind(name: str) -> None:
    from transformers import MODEL_FOR_OBJECT_DETECTION_MAPPING

    if type(config := load_config(name)) not in MODEL_FOR_OBJECT_DETECTION_MAPPING:
        raise PanoOmniError(
            f"'{name}' is a {config.model_type} model, which cannot serve as the 2D detector. Name an object "
            "detector such as DETR, YOLOS or RT-DETR, or an OWL-ViT, OWLv2 or Grounding DINO."
        )


class ClosedDetector(Detector2D):
    """A model of `AutoModelForObjectDetection`: DETR, YOLOS, RT-DETR and their kin."""

    def __init__(self, name: str) -> None:
        config = read_config(name)
        self._has_graphs = is_pinned(name) and config["model_type"] == "detr"
        if not self._has_graphs:
            _check_kind(name)
        self.name, self._model = name, load_pretrained(name, detr_graphs.AUTO_CLASS)
        names = {int(index): label.lower() for index, label in config["id2label"].items()}
        self.label_ids = {
            label: index for index, label in names.items() if label not in ("n/a", _NEVER_IN_COCO.get(index))
        }

    @property
    def digest(self) -> str:
        size_px = self._model.fixed_size_px
        return f"{self._model.digest}:{size_px}" if size_px else self._model.digest

    def preload(self, device: torch.device) -> None:
        if self._has_graphs and runs_graphs(device):
            for graph in detr_graphs.detr_graphs(self.name):
                graph.preload()

    def reads_bands(self, device: torch.device) -> bool:
        """Whether `detect_in_band` is to be used on `device`. Like `int8` itself, it is quicker and moves the boxes."""
        return self._has_graphs and runs_graphs(device) and precision_asked() == "int8"

    def detect_in_band(
        self, band: Tensor, starts_px: Sequence[int], width_px: int
    ) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Find the objects in overlapping views, whose common pixels are read once.

        Args:
            band, starts_px, width_px: As for `predict_in_band`.

        Returns:
            What `detect` gives, for each view.
        """
        return [_as_found(*one) for one in detr_graphs.predict_in_band(self.name, band, starts_px, width_px)]

    def predict(self, images: Tensor) -> tuple[Tensor, Tensor]:
        """Run the network alone.

        Args:
            images: (B, 3, H, W) already prepared for it.

        Returns:
            Its own logits (B, Q, classes) and boxes (B, Q, 4), as centre and size in fractions of the image.
        """
        outputs = self._model.network(pixel_values=images)
        return outputs.logits, outputs.pred_boxes

    @torch.no_grad()
    def __call__(self, images: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Find the objects in one batch.

        Args:
            images: (B, 3, H, W) RGB from 0 to 1.

        Returns:
            For each image: boxes (N, 4) as left, top, right and bottom in fractions of its sides, scores (N,) and label
            ids (N,).
        """
        if self._has_graphs and runs_graphs(images.device):
            return [_as_found(*detr_graphs.predict(self.name, image)) for image in images]
        # A model that was trained at many sizes reads the view as it is, which is quicker than enlarging it.
        prepare = self._model.process if self._model.fixed_size_px else self._model.normalise
        images = prepare(images)
        logits, boxes = (self._model.graph or self.predict)(images)
        outputs = SimpleNamespace(logits=logits.float(), pred_boxes=boxes.float())
        found = self._model.processor.post_process_object_detection(outputs, threshold=MIN_SCORE)
        return [(one["boxes"].clamp(0, 1), one["scores"], one["labels"]) for one in found]
