"""OmniAct3D as an mmdet3d detector."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import states_to_boxes
from panoomni.models.migrations import upgrade_cache, upgrade_part
from panoomni.models.omniact3d import OmniAct3DNetwork, Refiner
from panoomni.models.omniact3d.chain import chain_specs
from panoomni.plugin.checkpoints import load_part, start_part
from panoomni.plugin.detectors import Inputs, StagedDetector
from panoomni.plugin.from_labels import takes, with_labels
from panoomni.plugin.hosts.weights import keep_if_absent
from panoomni.plugin.samples import build_box_losses, mean_losses, sample_targets, to_instances


@MODELS.register_module()
class OmniAct3D(StagedDetector):
    """`OmniAct3DNetwork` as a detector.

    Args:
        detector, erga, varc, aghe: The configs of its parts. The last three may be None.
        geometry, fusion: Those of the open detector's geometry branch, and of the fusion with its lift.
        parts_from: For any of those names, a model file that has the part trained, in place of its stage.
        init_from: A model file from which each stage after `detector` takes its part, to train it further. Unlike the
            runner's `load_from`, it may have other classes.
        refiners: By name, the configs of your own `Refiner`s.
        losses: For the stage `erga`, `varc` or a refiner's, configs of more losses by names that start with `loss`.
            Each is called with the matched boxes and their ground truth, both (P, 7) in the panorama frame.
        parts: The parts to build, which a runner sets from the stage and the checkpoint. By default all are built.
            Without `detector`, the open detector is built with no learnt heads.
        test_cfg: The network's `score_thr`, `nms_iou_thr`, `max_boxes` and `calibration`.
        train_cfg, **kwargs: Those of `StagedDetector`.
    """

    network: OmniAct3DNetwork

    def __init__(
        self,
        detector: Mapping[str, Any],
        erga: Mapping[str, Any] | None = None,
        varc: Mapping[str, Any] | None = None,
        aghe: Mapping[str, Any] | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        parts_from: Mapping[str, str] | None = None,
        refiners: Mapping[str, Mapping[str, Any]] | None = None,
        losses: Mapping[str, Mapping[str, Mapping[str, Any]]] | None = None,
        parts: Collection[str] | None = None,
        geometry: Mapping[str, Any] | None = None,
        fusion: Mapping[str, Any] | None = None,
        init_from: str | None = None,
        **kwargs: Any,
    ) -> None:
        detector = with_labels(detector, kwargs.get("from_labels"))
        if detector.get("riders") and not detector.get("detector_2d", True):  # then every class is learnt
            detector = {**detector, "riders": None}
        specs = chain_specs(erga, varc, refiners or {}, aghe, fusion)
        first = {"geometry": geometry} if geometry else {}
        if parts is not None and not {"detector", *first} & set(parts) and takes(detector, "heads"):
            detector = {**upgrade_part(detector), "heads": None}
        kwargs["cache"] = upgrade_cache(kwargs.get("cache"), aghe)
        built: dict[str, Any] = {name: spec for name, spec in (first | specs).items() if parts is None or name in parts}
        super().__init__(OmniAct3DNetwork(MODELS.build, detector, **built, **(test_cfg or {})), train_cfg, **kwargs)
        self.part_names, self.parts_from = [*first, "detector", *specs], dict(parts_from or {})
        self.init_from = init_from if self.stage in specs else None
        untrainable = self.network.geometry and not any(True for _ in self.network.detector.parameters())
        self.ready_parts = (*self.parts_from, *["detector"] * bool(untrainable))
        self.box_losses = build_box_losses(losses, specs).get(self.stage or "")

    def _load_from_state_dict(self, state_dict: dict[str, Tensor], prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        # mmdet3d's own tools build every part. Those that a checkpoint lacks change nothing, unless they are a user's.
        for name, part in self.network.named_children():
            place = f"{prefix}network.{name}."
            if not isinstance(part, Refiner) or name == self.stage:
                keep_if_absent(state_dict, place, part)
            elif not any(key.startswith(place) for key in state_dict):
                raise PanoOmniError(f"The checkpoint lacks the refiner '{name}'. Set model.refiners.{name} to None.")

    def summary(self) -> str:
        """Which detector is frozen, and how many parameters each of the other parts trains."""
        parts = ((name, part) for name, part in self.network.named_children() if name not in self.parts_from)
        counts = {name: sum(weight.numel() for weight in part.parameters()) / 1e6 for name, part in parts}
        each = ", ".join(f"{name} {count:.2f} M" for name, count in counts.items() if count)
        frozen = self.network.chain.detector.description
        return f"The frozen detector is {frozen}. Trained parameters: {sum(counts.values()):.2f} M ({each})."

    def init_weights(self) -> None:
        """Load `parts_from` and `init_from`. Only training calls this, and its checkpoint may then replace them."""
        for name, path in self.parts_from.items():
            load_part(self.network, name, path, f"model.parts_from.{name}")
        if self.init_from and self.stage:
            start_part(self.network, self.stage, self.init_from, "model.init_from")

    def _loss(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]:
        assert self.stage is not None
        pairs = zip(self._panoramas(inputs, samples), samples, strict=True)
        return mean_losses(
            [self.network.loss(self.stage, image, sample_targets(one), self.box_losses) for image, one in pairs]
        )

    def predict(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> Sequence[Det3DDataSample]:
        """Detect the objects in a batch.

        Args:
            inputs: `imgs`, a list of (3, H, W) uint8 RGB images.
            samples: One for each image, with its `erp_camera`. Their ground truth is not read.

        Returns:
            The samples with `pred_instances_3d` in LiDAR boxes, and the 2D `proposals`. `unrefined_boxes` (N, 7) are
            the predictions as they were before VARC, by their centres.
        """
        results = [self.network.detect(panorama) for panorama in self._panoramas(inputs, samples)]
        for sample, (_, proposed, rows) in zip(samples, results, strict=True):
            sample.unrefined_boxes = states_to_boxes(proposed.states[rows])
            sample.proposals = InstanceData(
                regions=proposed.regions, scores=proposed.cues[:, 0], labels=proposed.labels
            )
        return self.add_pred_to_datasample(samples, [to_instances(found) for found, *_ in results])

    def extract_feat(self, inputs: Inputs, samples: Sequence[Det3DDataSample] | None = None) -> list[Tensor]:
        """Run the detector's first half.

        Args:
            inputs: `imgs`, a list of (3, H, W) uint8 RGB images.
            samples: One for each image, with its `erp_camera`. With None, the images are whole spheres.

        Returns:
            Each image's memory M0 (C, rows, columns).
        """
        return [self.network.chain.detector.encode(panorama)[1] for panorama in self._panoramas(inputs, samples)]
