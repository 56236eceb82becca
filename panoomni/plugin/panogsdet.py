"""PanoGSDet as an mmdet3d detector."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.models.panogsdet import DepthNetwork, PanoGSDetNetwork, RoomTargets
from panoomni.plugin.checkpoints import load_depth_weights
from panoomni.plugin.detectors import Inputs, StagedDetector
from panoomni.plugin.from_labels import with_labels
from panoomni.plugin.samples import sample_targets, to_instances


def _gt_range(sample: Det3DDataSample) -> Tensor:
    if "gt_depth_map" not in sample:
        raise PanoOmniError(
            "This needs the dataset's depth maps. Put LoadERPMaps in the pipeline or, if it has none, set "
            "model.range_source='predicted' and model.depth_from."
        )
    return sample.gt_depth_map


def _pretrained_spec(depth: Mapping[str, Any]) -> dict[str, Any] | None:
    kind: Any = MODELS.get(depth["type"]) if isinstance(depth["type"], str) else depth["type"]
    if kind is None:
        raise PanoOmniError(f"model.depth.type is '{depth['type']}', which is not registered. Check custom_imports.")
    return kind.pretrained_spec(depth)


@MODELS.register_module()
class PanoGSDet(StagedDetector):
    """`PanoGSDetNetwork` as a detector. Testing never uses the camera's height.

    Args:
        depth, detector: The configs of its parts.
        range_source: `predicted` by the depth network, or `given` by the dataset's depth maps.
        depth_from: Weights for the depth network, in place of its stage: a model file, `panogsdet` for the shipped
            one, or a checkpoint of PanoFormer's authors.
        depth_model: A Hugging Face metric depth model, by hub name or folder, to predict the range instead.
        train_cfg: Beside `stage`: `scale_jitter`, the share by which a room may grow or shrink; `given_share`,
            the share of panoramas that get their ground-truth range although `range_source` is `predicted`; and
            `range_error`, as for `PanoGSDetNetwork.detection_loss`.
        test_cfg: The network's `score_thr`, `nms_iou_thr`, `max_boxes`, `steady_roll`, `review` and
            `range_scale`.
        parts: The parts that have trained weights or are about to be trained. The runner sets it. Without `depth`, only
            the pretrained share of the depth network is built. By default everything is built.
        **kwargs: Those of `StagedDetector`.
    """

    network: PanoGSDetNetwork

    def __init__(
        self,
        depth: Mapping[str, Any] | None = None,
        detector: Mapping[str, Any] | None = None,
        range_source: str = "predicted",
        depth_from: str | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        depth_model: str | None = None,
        parts: Collection[str] = ("depth", "detector"),
        **kwargs: Any,
    ) -> None:
        detector = detector and with_labels(detector, kwargs.get("from_labels"))
        if range_source not in ("predicted", "given"):
            raise PanoOmniError(f"model.range_source is '{range_source}'. Choose predicted or given.")
        pretrained = _pretrained_spec(depth) if depth else None
        built = (depth if "depth" in parts else pretrained, detector if "detector" in parts else None)
        network = PanoGSDetNetwork(MODELS.build, *built, depth_model=depth_model, **(test_cfg or {}))
        super().__init__(network, train_cfg, **kwargs)
        self.part_names = [name for name, config in (("depth", depth), ("detector", detector)) if config]
        self.classes = network.classes or tuple((detector or {}).get("classes", ()))
        self.range_given, self.depth_from = range_source == "given", depth_from
        self.scale_jitter, self.given_share, self.range_error = (
            (train_cfg or {}).get(key, 0.0) for key in ("scale_jitter", "given_share", "range_error")
        )
        if depth_from or (depth_model and pretrained):
            self.ready_parts = ("depth",)
        reads_learnt_features = not pretrained and network.detector is not None and network.detector.uses_features
        self._needs_depth_weights = reads_learnt_features or not (self.range_given or depth_model)

    def _load_from_state_dict(self, state_dict: Any, prefix: str, *args: Any) -> None:
        super()._load_from_state_dict(state_dict, prefix, *args)
        # mmdet3d's `init_model` builds every part, and only warns of missing weights.
        absent = not any(key.startswith(f"{prefix}network.depth.") for key in state_dict)
        if absent and self._needs_depth_weights and isinstance(self.network.depth, DepthNetwork):
            raise PanoOmniError("The checkpoint's depth network is untrained. Use one that has had the stage 'depth'.")

    @property
    def depth_source(self) -> str:
        """Where the range comes from, for a report."""
        if self.stage != "depth" and self.range_given:
            return "dataset"
        if self.stage != "depth" and self.network.depth_model:
            return self.network.depth_model.name
        return type(self.network.depth).__name__

    def init_weights(self) -> None:
        """Load `depth_from`. Only training calls this, and a checkpoint that it then loads has the last word."""
        if self.depth_from:
            load_depth_weights(self.network, self.depth_from)

    def _loss(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]:
        panoramas = self._panoramas(inputs, samples)
        if self.stage == "depth":
            more = ([sample.get(key) for sample in samples] for key in ("gt_nyu40_map", "room_layout"))
            return self.network.depth_loss(panoramas, [_gt_range(sample) for sample in samples], *more)
        given = [_gt_range(one) if self.range_given or torch.rand(()) < self.given_share else None for one in samples]
        targets = [RoomTargets(**vars(sample_targets(one)), semantic=one.get("gt_semantic_map")) for one in samples]
        return self.network.detection_loss(panoramas, given, targets, self.scale_jitter, self.range_error)

    def predict(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> Sequence[Det3DDataSample]:
        """Detect the objects in a batch. In the stage `depth`, only the range is predicted.

        Args:
            inputs: `imgs`, a list of (3, H, W) uint8 RGB images.
            samples: One for each image, with its `erp_camera`.

        Returns:
            The samples with `pred_instances_3d` in LiDAR boxes, any predicted range (H, W) in metres as
            `pred_depth_map`, and a `RoomLayout` or None as `pred_room_layout`.
        """
        panoramas = self._panoramas(inputs, samples)
        if self.stage == "depth":
            for sample, (range_m, layout) in zip(samples, self.network.estimate_range(panoramas), strict=True):
                sample.pred_depth_map = range_m
                sample.set_metainfo({"pred_room_layout": layout})
            return samples
        self.network.require_detector()
        given = [_gt_range(sample) if self.range_given else None for sample in samples]
        rooms = self.network.describe(panoramas, given)
        for sample, room in zip(samples, rooms, strict=True):
            sample.set_metainfo({"pred_room_layout": room.layout})
            if not self.range_given:
                sample.pred_depth_map = room.range_map()
        return self.add_pred_to_datasample(samples, [to_instances(room.found) for room in rooms])

    def extract_feat(self, inputs: Inputs, samples: Sequence[Det3DDataSample] | None = None) -> Tensor:
        """Run the depth network's encoder.

        Args:
            inputs: `imgs`, a list of (3, H, W) uint8 RGB images.
            samples: One for each image, with its `erp_camera`. With none, the images are whole spheres.

        Returns:
            Features (B, C, h, 2 * h) over the sphere.
        """
        return self.network.encode(self._panoramas(inputs, samples))
