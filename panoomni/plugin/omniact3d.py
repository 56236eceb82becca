"""OmniAct3D as an mmdet3d detector."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from mmengine.structures import InstanceData
from torch import Tensor

from panoomni.models.omniact3d import OmniAct3DNetwork
from panoomni.plugin.detectors import Inputs, StagedDetector
from panoomni.plugin.samples import sample_targets, to_instances


@MODELS.register_module()
class OmniAct3D(StagedDetector):
    """`OmniAct3DNetwork` as a detector.

    Args:
        detector, erga, varc, aghe: The configs of its parts. The last three may be None.
        test_cfg: The network's `score_thr`, `nms_iou_thr` and `max_boxes`.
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
        **kwargs: Any,
    ) -> None:
        network = OmniAct3DNetwork(MODELS.build, detector, erga, varc, aghe, **(test_cfg or {}))
        super().__init__(network, train_cfg, **kwargs)

    def _loss(self, inputs: Inputs, samples: Sequence[Det3DDataSample]) -> dict[str, Tensor]:
        assert self.stage is not None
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
        return [self.network.detector.encode(panorama)[1] for panorama in self._panoramas(inputs, samples)]
