"""Semantic Gaussian lifting (the paper's section II-A, equations 1 and 2)."""

import math
from typing import Any, cast

import torch
from torch import Tensor, nn

from panoomni.geometry.sampling import resize_wrapped
from panoomni.models.layers import Linear, mlp
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.pyramid import Pyramid
from panoomni.models.panogsdet.surface import Surface
from panoomni.ops.dense import infers_on_cpu

MIN_RADIUS_M = 0.002
_MAX_SPACINGS = 1.5  # a Gaussian wider than this many of its pixels only blurs its neighbours, at a high cost
_CUES = 12


def class_layer(in_dim: int, num_classes: int) -> nn.Linear:
    """A layer that gives logits of the classes and then the background, whose probability starts at 0.9."""
    layer = Linear(in_dim, num_classes + 1)
    with torch.no_grad():
        layer.weight.normal_(std=0.01)
        layer.bias.zero_()[-1] = math.log(9 * num_classes)
    return layer


def class_probabilities(logits: Tensor) -> Tensor:
    """Take the softmax of each row.

    Args:
        logits: (N, classes + 1).

    Returns:
        (N, classes + 1).
    """
    # Rows this short do not fill a CPU's vector, and take five times as long as columns.
    return logits.T.softmax(0).T.contiguous() if infers_on_cpu(logits) else logits.softmax(-1)


class Lifting(nn.Module):
    """Makes one Gaussian of each pixel that has a known range.

    Args:
        num_classes: The number of classes, without the background.
        dropout: In training, the share of feature channels that are dropped. Whole maps are dropped half as often.
        feature_dim: The channels of the depth network's features. The network fills it in.
        grid_rows: The rows of Gaussians from pole to pole. There are twice as many columns.
        dim: The channels of a Gaussian's features.
        max_radius_m: R_max of equation 2.
    """

    def __init__(
        self,
        num_classes: int,
        dropout: float,
        *,
        feature_dim: int,
        grid_rows: int = 128,
        dim: int = 64,
        max_radius_m: float = 0.1,
    ) -> None:
        super().__init__()
        self.grid_rows, self.dim, self.max_radius_m, self.dropout = grid_rows, dim, max_radius_m, dropout
        self.cues, self.norm, self.classes = mlp(_CUES, dim, dim), nn.LayerNorm(dim), class_layer(dim, num_classes)
        self._add_layers(feature_dim)

    def _add_layers(self, feature_dim: int) -> None:
        project = mlp(feature_dim, 2 * self.dim, self.dim)
        self.image = nn.Sequential(nn.LayerNorm(feature_dim), nn.Dropout(self.dropout), project)
        self.shape = mlp(self.dim, self.dim, 7)

    def _image_features(self, features: Tensor | Pyramid, surface: Surface) -> Tensor | float:
        """The features (N, dim) of the image at the surface's known pixels."""
        if not isinstance(features, Pyramid):
            maps = self.image(features.permute(0, 2, 3, 1))
        elif self.training or not infers_on_cpu(features.fine):
            maps = self.image(features.joined())
        else:
            norm, _, (first, activation, last) = cast(Any, self.image)
            maps = last(activation(features.projected(norm, first)))
        maps = maps.permute(0, 3, 1, 2)
        if self.training:  # so that shape alone must sometimes tell the class
            maps = maps * (torch.rand(len(maps), 1, 1, 1, device=maps.device) >= self.dropout / 2)
        return surface.at_known(resize_wrapped(maps, *surface.known.shape[1:]).permute(0, 2, 3, 1))

    def _shapes(self, features: Tensor, range_m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Equation 2: radii (N, 3), angles (N, 3) and opacities (N,), from features (N, dim) and ranges (N, 1)."""
        shape = self.shape(features)
        limit_m = (_MAX_SPACINGS * math.pi / self.grid_rows * range_m).clamp(max=self.max_radius_m)
        radii = (shape[:, :3].sigmoid() * limit_m).clamp(min=MIN_RADIUS_M)
        return radii, (shape[:, 3:6].sigmoid() - 0.5) * math.tau, (shape[:, 6] + 1).sigmoid()

    def forward(self, surface: Surface, colours: Tensor, features: Tensor | Pyramid) -> Gaussians:
        """Lift a batch.

        Args:
            surface: Maps (B, grid_rows, 2 * grid_rows) over the sphere.
            colours: RGB (B, 3, grid_rows, 2 * grid_rows) from 0 to 1.
            features: The depth network's (B, feature_dim, h, w), over the sphere.

        Returns:
            The Gaussians, in the surface's frame.
        """
        samples = surface.known.nonzero()[:, 0]
        maps = (colours.permute(0, 2, 3, 1), surface.normals, surface.rays, surface.range_m)
        colours, normals, rays, range_m = map(surface.at_known, maps)
        centres = rays * range_m  # equation 1
        heights = torch.cat([centres[:, 2:], centres[:, 2:] - surface.floor_z_m[samples, None] - 1], -1).clamp(-4, 4)
        cues = self.cues(torch.cat([2 * colours - 1, normals, rays, range_m.log(), heights], -1))
        mixed = self.norm(cues + self._image_features(features, surface))
        shapes = self._shapes(mixed, range_m)
        return Gaussians(centres, *shapes, class_probabilities(self.classes(mixed)), mixed, colours, samples)
