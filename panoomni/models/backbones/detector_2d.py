"""A frozen Hugging Face 2D detector."""

import torch
from torch import Tensor

from panoomni.models.backbones.pretrained import load_pretrained

MIN_SCORE = 0.05
# Models with COCO's 91 ids name these too, though COCO has no example of them.
_NEVER_IN_COCO = {
    12: "street sign", 26: "hat", 29: "shoe", 30: "eye glasses", 45: "plate",
    66: "mirror", 68: "window", 69: "desk", 71: "door", 83: "blender",
}  # fmt: skip


class Detector2D:
    """The object detection model `name`. `label_ids` maps its class names, in lower case, to its indices."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._model = load_pretrained(name, "AutoModelForObjectDetection")
        names = {int(index): label.lower() for index, label in self._model.network.config.id2label.items()}
        self.label_ids = {
            label: index for index, label in names.items() if label not in ("n/a", _NEVER_IN_COCO.get(index))
        }

    @property
    def digest(self) -> str:
        """Differs whenever the detections would."""
        return self._model.digest

    @torch.no_grad()
    def __call__(self, pictures: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """For each RGB picture of (B, 3, H, W) in 0..1: boxes (N, 4), scores (N,) and label ids (N,).

        A box is (left, top, right, bottom) in fractions of the picture.
        """
        pictures = self._model.normalise(pictures)
        outputs = self._model.network(pixel_values=pictures)
        outputs.logits, outputs.pred_boxes = outputs.logits.float(), outputs.pred_boxes.float()
        found = self._model.processor.post_process_object_detection(outputs, threshold=MIN_SCORE)
        return [(one["boxes"].clamp(0, 1), one["scores"], one["labels"]) for one in found]
