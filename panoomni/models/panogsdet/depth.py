"""What PanoGSDet asks of a depth network."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor

from panoomni.geometry.structures import Panorama
from panoomni.models.layers import Trainable
from panoomni.models.network import Spec
from panoomni.models.panogsdet.survey import Survey, SurveyTargets


class SphereEncoder(Trainable, ABC):
    """Gives the features that lifting reads. Its maps span the whole sphere, whatever the panorama's latitude limits.

    Attributes:
        feature_dim: The channels of the features that lifting reads.
        decodes_features: Whether those come from its decoder, which then runs even if the range is given.
    """

    feature_dim: int
    decodes_features: ClassVar[bool] = False

    @classmethod
    def pretrained_spec(cls, spec: Spec) -> dict[str, Any] | None:
        """The spec of the share of this network that needs no training, or None if all of it needs training."""
        return None

    @abstractmethod
    def encode(self, panoramas: Sequence[Panorama]) -> Tensor:
        """Compute the features.

        Args:
            panoramas: B panoramas of any size and latitude limits.

        Returns:
            Features (B, feature_dim, h, 2 * h) over the sphere.
        """


class DepthNetwork(SphereEncoder):
    """An encoder with a decoder of range."""

    @abstractmethod
    def decode(self, features: Tensor, panoramas: Sequence[Panorama]) -> Tensor:
        """Predict the range.

        Args:
            features: (B, feature_dim, h, 2 * h) from `encode`.
            panoramas: The B panoramas that they came from.

        Returns:
            Range (B, H, 2 * H) over the sphere, in metres along the ray.
        """

    @abstractmethod
    def loss(self, range_m: Tensor, gt_m: Tensor) -> dict[str, Tensor]:
        """Compare the predicted range with the ground truth.

        Args:
            range_m: (B, H, 2 * H) in metres, from `decode`.
            gt_m: (B, H, 2 * H) in metres, and 0 where unknown.

        Returns:
            Scalar losses, whose names start with `loss_`.
        """

    def survey(self, features: Tensor, panoramas: Sequence[Panorama]) -> Survey:
        """Predict all that this network can. A subclass that knows more than the range overrides it.

        Args:
            features: (B, C, h, 2 * h) from `encode`.
            panoramas: The B panoramas that they came from.

        Returns:
            The range, and the features for lifting.
        """
        return Survey(self.decode(features, panoramas), features)

    def survey_loss(self, survey: Survey, targets: SurveyTargets) -> dict[str, Tensor]:
        """The scalar losses of a `survey`, whose names start with `loss_`."""
        return self.loss(survey.range_m, targets.range_m)


def neighbour_differences(errors: Tensor, known: Tensor, step_px: int = 1) -> Tensor:
    """Take differences between pixels down the columns, and along the rows, which wrap.

    Args:
        errors: Maps (B, H, W).
        known: (B, H, W) where they have a value.
        step_px: How far apart the two pixels are.

    Returns:
        (2, B, H, W), down and then across. A difference is 0 if either pixel is not known.
    """
    down = (errors.roll(step_px, 1) - errors) * (known & known.roll(step_px, 1))
    down = down * (torch.arange(errors.shape[1], device=errors.device) >= step_px)[:, None]
    return torch.stack([down, (errors.roll(step_px, 2) - errors) * (known & known.roll(step_px, 2))])
