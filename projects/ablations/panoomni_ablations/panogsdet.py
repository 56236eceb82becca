"""The rows of Table IV of the PanoGSDet paper that have no lifting. The row with lifting alone has `blocks.count=0`."""

import math

import torch
from mmengine.registry import MODELS
from torch import Tensor

from panoomni.models.panogsdet import GaussianDetector, Gaussians
from panoomni.models.panogsdet.lifting import Lifting
from panoomni.models.panogsdet.pyramid import Pyramid
from panoomni.models.panogsdet.surface import Surface

_OPACITY = 0.9


class PointLifting(Lifting):
    """Makes the coloured points into round Gaussians of a fixed size, which see no image features."""

    def _add_layers(self, feature_dim: int) -> None:
        pass

    def _image_features(self, features: Tensor | Pyramid, surface: Surface) -> float:
        return 0.0

    def _shapes(self, features: Tensor, range_m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        radii = range_m.new_full((len(range_m), 3), math.pi / self.grid_rows)  # the size of a pixel at 1 m
        return radii, torch.zeros_like(radii), range_m.new_full((len(range_m),), _OPACITY)


@MODELS.register_module()
class UnliftedDetector(GaussianDetector):
    """The third row: optimisation alone, starting from `PointLifting`."""

    lifting_type, uses_features = PointLifting, False


@MODELS.register_module()
class PointDetector(UnliftedDetector):
    """The first row, with `blocks.count=0`: the head sees all the coloured points, and nothing is splatted."""

    def _foreground(self, gaussians: Gaussians) -> Tensor:
        return torch.ones_like(gaussians.opacities, dtype=torch.bool)

    def _semantic_losses(self, gaussians: Gaussians, classes: Tensor) -> dict[str, Tensor]:
        return {}
