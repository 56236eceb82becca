"""The networks as mmdet3d detectors."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from mmengine.model import BaseDataPreprocessor
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.models.cache import FeatureCache
from panoomni.models.omniact3d import OmniAct3DNetwork
from panoomni.models.structures import Panorama
from panoomni.plugin.samples import sample_targets, to_instances

Inputs = Mapping[str, Sequence[Tensor]]


@MODELS.register_module()
class ERPDataPreprocessor(BaseDataPreprocessor):
    """Gives `inputs['imgs']` as a list of (3, H, W) uint8 RGB images. Padding them into one would break the seam."""

    def forward(self, data: dict[str, Any], training: bool = False) -> dict[str, Any]:
        data = self.cast_data(data)
        images = [image.flip(0) for image in data["inputs"]["img"]]
        return {"inputs": {"imgs": images}, "data_samples": data.get("data_samples")}


@MODELS.register_module()
class OmniAct3D(Base3DDetector):
    """`OmniAct3DNetwork` as a detector.

    Args:
        detector, erga, varc, aghe: The configs of its parts. The last three may be None.
        cache: The arguments of a `FeatureCache`, or None for no cache.
        train_cfg: `stage` names the one part that trains. `StagedRunner` sets it.
        test_cfg: The network's `score_thr`, `nms_iou_thr` and `max_boxes`.
    """

    def __init__(
        self,
        detector: Mapping[str, Any],
        erga: Mapping[str, Any] | None = None,
        varc: Mapping[str, Any] | None = None,
        aghe: Mapping[str, Any] | None = None,
        cache: Mapping[str, Any] | None = None,
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        data_preprocessor: Mapping[str, Any] | None = None,
        init_cfg: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(data_preprocessor or {"type": "ERPDataPreprocessor"}, init_cfg)
        self.network = OmniAct3DNetwork(MODELS.build, detector, erga, varc, aghe, **(test_cfg or {}))
        self.cache = None if cache is None else FeatureCache(**cache)
        self.stage: str | None = (train_cfg or {}).get("stage")
        if self.stage is not None:
            self.network.requires_grad_(False)
            self.network.part(self.stage).requires_grad_(True)

    def train(self, mode: bool = True) -> "OmniAct3D":
        """Only the stage's part leaves eval mode, so that the frozen ones act as they will at test time."""
        super().train(mode)
        for name, part in self.network.named_children():
            part.train(mode and name == self.stage)
        return self

    def _panoramas(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> list[Panorama]:
        for sample in samples:
            if tuple(sample.classes) != self.network.classes:
                raise PanoOmniError(
                    f"The dataset's classes are {list(sample.classes)}, but the model's are "
                    f"{list(self.network.classes)}. Give model.detector.classes and the dataset's metainfo the same."
                )
        pairs = zip(inputs["imgs"], samples, strict=True)
        return [Panorama(image, sample.erp_camera, sample.roll_px) for image, sample in pairs]

    def loss(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]:
        """The stage's losses, averaged over the batch."""
        if self.stage is None:
            raise PanoOmniError("OmniAct3D trains one part at a time. Set runner_type='StagedRunner' and `stages`.")
        pairs = zip(self._panoramas(inputs, samples), samples, strict=True)
        losses = [self.network.loss(self.stage, panorama, sample_targets(one), self.cache) for panorama, one in pairs]
        return {name: torch.stack([one[name] for one in losses]).mean() for name in losses[0]}

    def predict(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> Sequence[Det3DDataSample]:
        """The samples with `pred_instances_3d`, in LiDAR boxes, and the 2D `proposals`. Their labels are not read."""
        results = [self.network.detect(panorama, self.cache) for panorama in self._panoramas(inputs, samples)]
        for sample, (_, proposed) in zip(samples, results, strict=True):
            sample.proposals = InstanceData(
                regions=proposed.regions, scores=proposed.cues[:, 0], labels=proposed.labels
            )
        return self.add_pred_to_datasample(samples, [to_instances(found) for found, _ in results])

    def extract_feat(self, inputs: Inputs, samples: Sequence[Det3DDataSample] | None = None) -> list[Tensor]:
        """Each image's memory M0 (C, rows, columns). With no samples, the images are whole spheres."""
        cameras = [sample.erp_camera for sample in samples] if samples else [ERPCamera()] * len(inputs["imgs"])
        return [self.network.detector.encode(Panorama(*pair))[1] for pair in zip(inputs["imgs"], cameras, strict=True)]

    def _forward(self, inputs: Inputs, samples: Sequence[Det3DDataSample] | None = None) -> tuple[Tensor, ...]:
        cameras = [sample.erp_camera for sample in samples] if samples else [ERPCamera()] * len(inputs["imgs"])
        return tuple(self.network(Panorama(*pair)).boxes for pair in zip(inputs["imgs"], cameras, strict=True))
