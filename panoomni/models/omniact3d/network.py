"""OmniAct3D whole: the one network behind both `panoomni detect` and the mmdet3d detector."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import turn_boxes, wrap_states
from panoomni.geometry.iou import nms_3d
from panoomni.geometry.regions import turn_regions
from panoomni.geometry.structures import Detections, Panorama, Targets
from panoomni.models.carrier import under_camera
from panoomni.models.migrations import upgrade_part
from panoomni.models.network import Network, Spec, check_part
from panoomni.models.omniact3d.adapter import MemoryAdapter
from panoomni.models.omniact3d.aghe import AGHE
from panoomni.models.omniact3d.chain import BoxLoss, Chain, add_parts, chain_specs
from panoomni.models.omniact3d.interface import FrozenDetector, Hypotheses
from panoomni.models.omniact3d.open_detector.detector import OpenDetector
from panoomni.models.omniact3d.open_detector.fusion import Fusion
from panoomni.models.omniact3d.open_detector.geometry_branch import GeometryBranch
from panoomni.models.omniact3d.open_detector.learnt_geometry import LearntGeometry
from panoomni.models.omniact3d.open_detector.rings import anchor_shift_px
from panoomni.models.omniact3d.varc import VARC


class OmniAct3DNetwork(Network):
    """The `Chain` behind a frozen detector, with NMS. A part whose spec is None is not built, and so does not run.

    Args:
        build: Makes a module from its spec, a dict with a `type`. Sizes that follow from the detector are filled in.
        detector: The spec of a `FrozenDetector`.
        erga, varc, aghe: The specs of the paper's three modules.
        score_thr, nms_iou_thr, max_boxes: See `Network`.
        geometry: The spec of a `GeometryBranch`, which gives the open detector its memory and its 3D head.
        fusion: The spec of a `Fusion`, which needs that branch.
        calibration: The slope and the bias of a line that turns a score's logit into that of the box being right.
            `detect` then reports from a score of 0.4, and otherwise from 0.5.
        **refiners: The specs of `Refiner`s, by the names of their stages. They act in the order of those names.
    """

    method = "OmniAct3D"
    confident_score = 0.5
    has_fronts = True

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
        geometry: Spec | None = None,
        fusion: Spec | None = None,
        calibration: Sequence[float] | None = None,
        **refiners: Spec | None,
    ) -> None:
        super().__init__(score_thr, nms_iou_thr, max_boxes)
        self.calibration = calibration
        if calibration:
            self.spec["calibration"], self.confident_score = list(calibration), 0.4
        self.geometry: GeometryBranch | None = self._build_part(build, "geometry", geometry)
        if self.geometry and (heads := upgrade_part(detector).get("heads", {})) is not None:
            if detector["type"] != "OpenDetector":
                raise PanoOmniError(
                    f"{detector['type']} has its own geometry. Set model.geometry and model.fusion to None."
                )
            detector = {**upgrade_part(detector), "heads": {**heads, "query_dim": 0}}
        self.detector: FrozenDetector[Any] = self._build_part(build, "detector", detector)
        self.erga: MemoryAdapter | None = None
        self.varc: VARC | None = None
        self.fusion: Fusion | None = None
        self.aghe: AGHE | None = None
        specs, frozen = chain_specs(erga, varc, refiners, aghe, fusion), self.chain.detector
        if fusion and not self.geometry:
            raise PanoOmniError(
                "The part 'fusion' needs a trained model.geometry. Give it one, or set model.fusion to None."
            )
        if not frozen.query_dim and (readers := [name for name in specs if name != "aghe"]):
            raise PanoOmniError(
                f"The part '{readers[0]}' builds on the detector's 3D head, which is untrained. Run the stage "
                "'detector' first in the same work_dir, or set load_from to a checkpoint that has been through it."
            )
        add_parts(self, partial(self._build_part, build), specs, frozen.memory_dim, frozen.query_dim, len(self.classes))

    @property
    def chain(self) -> Chain:
        """Its parts as a chain."""
        frozen = LearntGeometry(cast(OpenDetector, self.detector), self.geometry) if self.geometry else self.detector
        return Chain(frozen, dict(self.named_children()))

    def _anchored(self, panorama: Panorama) -> tuple[Panorama, float]:
        """The panorama at the roll that its memory is made at, and the angle that turns its scene back.

        An encoder's tokens depend on where the seam is, so the seam is put where the scene decides.
        """
        shift_px = anchor_shift_px(panorama) if self.geometry else 0
        return panorama.rolled(shift_px) if shift_px else panorama, math.tau * shift_px / panorama.image.shape[2]

    def _suppress(self, found: Detections) -> Tensor:
        return nms_3d(found.boxes, found.scores, self.nms_iou_thr, found.labels)[: self.max_boxes]

    def detect(self, panorama: Panorama) -> tuple[Detections, Hypotheses, Tensor]:
        """`Chain.detect` with this network's thresholds, and without whatever carries the camera."""
        panorama, back_rad = self._anchored(panorama)
        least_score, (slope, bias) = self.score_thr, self.calibration or (1, 0)
        if self.calibration:
            least_score = float(((torch.tensor(float(least_score)).logit() - bias) / slope).sigmoid())
        found, hypotheses, rows = self.chain.detect(panorama, least_score, self._suppress)
        if self.calibration:
            found = replace(found, scores=(slope * found.scores.logit() + bias).sigmoid())
        if back_rad:
            states = wrap_states(hypotheses.states + hypotheses.states.new_tensor([0, back_rad, 0, 0, 0, 0, 0]))
            hypotheses = replace(hypotheses, states=states, regions=turn_regions(hypotheses.regions, back_rad))
            found = replace(found, boxes=turn_boxes(found.boxes, back_rad))
        apart = ~under_camera(found.boxes)
        return found[apart], hypotheses, rows[apart]

    def forward(self, panorama: Panorama) -> Detections:
        """Find the objects in one panorama.

        Args:
            panorama: The image and its camera.

        Returns:
            The objects, with boxes (N, 7) in metres and radians in the panorama frame.
        """
        return self.detect(panorama)[0]

    def loss(
        self, stage: str, panorama: Panorama, targets: Targets, box_losses: Mapping[str, BoxLoss] | None = None
    ) -> dict[str, Tensor]:
        """`Chain.loss` of the part named `stage`."""
        if check_part(stage, dict(self.named_children())) == "geometry" and self.geometry:
            return self.geometry.loss(
                panorama, targets, cast(OpenDetector, self.detector).prior_table(targets.boxes.device)
            )
        panorama, back_rad = (panorama, 0.0) if stage in ("detector", "aghe") else self._anchored(panorama)
        if back_rad:
            targets = Targets(
                turn_boxes(targets.boxes, -back_rad), targets.labels, turn_regions(targets.unlabelled, -back_rad)
            )
        return self.chain.loss(stage, panorama, targets, box_losses)
