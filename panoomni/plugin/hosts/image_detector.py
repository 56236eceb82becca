"""The frame of a baseline that is written for panoramas: a backbone, a neck and a head."""

from collections.abc import Mapping, Sequence
from typing import Any

from mmdet3d.models import Base3DDetector
from mmdet3d.registry import MODELS
from mmdet3d.structures import Det3DDataSample
from torch import Tensor

from panoomni.geometry.camera import ERPCamera
from panoomni.plugin.hosts.inputs import panorama_camera
from panoomni.plugin.hosts.seam import wrap_convolutions

Inputs = Mapping[str, Tensor]
Samples = Sequence[Det3DDataSample]


def sample_cameras(samples: Samples | None, count: int) -> list[ERPCamera]:
    """Each sample's camera. With no samples, the `count` images are whole spheres."""
    return [panorama_camera(one.metainfo) for one in samples or ()] or [ERPCamera()] * count


class ERPImageDetector(Base3DDetector):
    """A subclass overrides `lift`, which makes the head's input from the image features and the cameras.

    Args:
        backbone, neck: Their configs. Their convolutions wrap at the seam.
        bbox_head: The config of a head with mmdet3d's `forward`, `loss` and `predict`.
        train_cfg, test_cfg: The head is given these.
        **kwargs: Those of mmdet3d's `Base3DDetector`.
    """

    def __init__(
        self,
        backbone: Mapping[str, Any],
        neck: Mapping[str, Any],
        bbox_head: Mapping[str, Any],
        train_cfg: Mapping[str, Any] | None = None,
        test_cfg: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.backbone, self.neck = MODELS.build(backbone), MODELS.build(neck)
        self.bbox_head = MODELS.build({**bbox_head, "train_cfg": train_cfg, "test_cfg": test_cfg})
        for part in (self.backbone, self.neck):
            wrap_convolutions(part)

    def lift(self, levels: Sequence[Tensor], cameras: Sequence[ERPCamera]) -> Any:
        """Make the head's input.

        Args:
            levels: The neck's maps, each (B, C, h, w).
            cameras: Each image's camera.

        Returns:
            Whatever the head takes. By default that is the pair of these arguments.
        """
        return levels, cameras

    def extract_feat(self, inputs: Inputs, samples: Samples | None = None) -> Any:
        """Run everything before the head.

        Args:
            inputs: `imgs` (B, 3, H, W), as the data preprocessor gives them.
            samples: One for each image, with its `erp_camera`. With None, the images are whole spheres.

        Returns:
            The result of `lift`.
        """
        return self.lift(self.neck(self.backbone(inputs["imgs"])), sample_cameras(samples, len(inputs["imgs"])))

    def loss(self, inputs: Inputs, samples: Samples) -> dict[str, Tensor]:
        """The head's losses by name, for the arguments of `extract_feat`."""
        return self.bbox_head.loss(self.extract_feat(inputs, samples), samples)

    def predict(self, inputs: Inputs, samples: Samples) -> Samples:
        """The samples with `pred_instances_3d` in LiDAR boxes, for the arguments of `extract_feat`."""
        return self.add_pred_to_datasample(samples, self.bbox_head.predict(self.extract_feat(inputs, samples), samples))

    def _forward(self, inputs: Inputs, samples: Samples | None = None) -> Any:
        return self.bbox_head(self.extract_feat(inputs, samples))
