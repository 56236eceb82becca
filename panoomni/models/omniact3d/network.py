"""OmniAct3D whole: the one network behind both `panoomni detect` and the mmdet3d detector."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import states_to_boxes
from panoomni.geometry.iou import nms_3d
from panoomni.models.cache import FeatureCache
from panoomni.models.network import Network, Spec
from panoomni.models.omniact3d.adapter import MemoryAdapter
from panoomni.models.omniact3d.aghe import AGHE
from panoomni.models.omniact3d.interface import FrozenDetector, Hypotheses
from panoomni.models.omniact3d.matching import match
from panoomni.models.omniact3d.varc import VARC
from panoomni.models.structures import Detections, Panorama, Targets


class OmniAct3DNetwork(Network):
    """A frozen detector and the three modules, any of which may be None.

    Args:
        build: Makes a module from its spec, a dict with a `type`. Sizes that follow from the detector are filled in.
        detector: The spec of a `FrozenDetector`.
        erga, varc, aghe: The specs of the modules.
        score_thr, nms_iou_thr, max_boxes: See `Network`.
    """

    method = "OmniAct3D"
    confident_score = 0.5

    def __init__(
        self,
        build: Callable[[dict[str, Any]], Any],
        detector: Spec,
        erga: Spec | None = None,
        varc: Spec | None = None,
        aghe: Spec | None = None,
        score_thr: float = 0.05,
        nms_iou_thr: float = 0.25,
        max_boxes: int = 500,
    ) -> None:
        super().__init__(score_thr, nms_iou_thr, max_boxes)
        part = partial(self._build_part, build)
        self.detector: FrozenDetector[Any] = part("detector", detector)
        memory_dim, query_dim = self.detector.memory_dim, self.detector.query_dim
        self.erga: MemoryAdapter | None = part("erga", erga, in_channels=memory_dim)
        self.varc: VARC | None = part("varc", varc, memory_dim=memory_dim, query_dim=query_dim)
        self.aghe: AGHE | None = part("aghe", aghe, num_classes=len(self.classes))

    def _adapt(self, memory: Tensor, panorama: Panorama) -> Tensor:
        if self.erga is None or not self.erga.trained:
            return memory
        return self.erga(memory[None], panorama.camera)[0]

    @torch.no_grad()
    def _hypothesise(
        self, panorama: Panorama, cache: FeatureCache | None, targets: Targets | None
    ) -> tuple[Hypotheses, Tensor, Any]:
        features, memory = self.detector.encode(panorama, cache, targets)
        memory = self._adapt(memory, panorama)
        return self.detector.decode(features, memory, panorama.camera), memory, features

    @torch.no_grad()
    def _refine(self, hypotheses: Hypotheses, memory: Tensor, panorama: Panorama) -> Tensor:
        if self.varc is None or not self.varc.trained:
            return states_to_boxes(hypotheses.states)
        return states_to_boxes(self.varc(hypotheses, memory, panorama.camera).states)

    def forward(self, panorama: Panorama, cache: FeatureCache | None = None) -> Detections:
        """The objects in one panorama."""
        return self.detect(panorama, cache)[0]

    @torch.no_grad()
    def detect(self, panorama: Panorama, cache: FeatureCache | None = None) -> tuple[Detections, Hypotheses, Tensor]:
        """The objects in one panorama, all the hypotheses, and the rows (N,) of those that the objects came from."""
        proposed, memory, features = self._hypothesise(panorama, cache, None)
        rows = (proposed.scores >= self.score_thr).nonzero()[:, 0]
        found = Detections(self._refine(proposed[rows], memory, panorama), proposed.scores[rows], proposed.labels[rows])
        kept = nms_3d(found.boxes, found.scores, self.nms_iou_thr, found.labels)[: self.max_boxes]
        found, rows = found[kept], rows[kept]
        if (aghe := self.aghe) is not None and aghe.trained:
            wanted = (found.scores >= aghe.min_score) & ~torch.isin(found.labels, rows.new_tensor(aghe.skip_labels))
            boxes, labels = found.boxes[wanted], found.labels[wanted]
            if aghe.refit:
                boxes = self.detector.refit(features, rows[wanted], boxes, aghe.read(panorama, boxes, labels, cache))
            else:
                boxes = aghe(panorama, boxes, labels, cache)
            found.boxes[wanted] = boxes
        return found, proposed, rows

    def loss(
        self, stage: str, panorama: Panorama, targets: Targets, cache: FeatureCache | None = None
    ) -> dict[str, Tensor]:
        """The losses on one panorama of the part named `stage`. They have the same keys whatever the labels."""
        part = self.part(stage)
        if part is self.detector:
            return self.detector.loss(panorama, targets, cache)
        if part is self.aghe and self.aghe.label_jitter is not None:
            boxes = self.aghe.jitter(targets.boxes, cached=cache is not None)
            return self.aghe.loss(panorama, boxes, targets.labels, targets.boxes, cache)
        if not self.detector.trained:
            raise PanoOmniError(
                f"The stage '{stage}' builds on the detector's 3D head, which is untrained. Run the stage 'detector' "
                "first in the same work_dir, or set load_from to a checkpoint that has been through it."
            )
        if part is self.erga:
            features, memory = self.detector.encode(panorama, cache, targets)
            adapted = self.erga(memory[None], panorama.camera)[0]
            before, after = (self.detector.decode(features, one, panorama.camera) for one in (memory, adapted))
            return self.erga.loss(memory, adapted, before, after, targets)
        hypotheses, memory, _ = self._hypothesise(panorama, cache, targets)
        if part is self.varc:
            return self.varc.loss(hypotheses, memory, panorama.camera, targets)
        assert self.aghe is not None
        ours, theirs = match(hypotheses.regions, hypotheses.cues[:, 0], hypotheses.labels, targets)
        boxes = self._refine(hypotheses[ours], memory, panorama)
        return self.aghe.loss(panorama, boxes, targets.labels[theirs], targets.boxes[theirs])
