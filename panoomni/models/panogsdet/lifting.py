"""Semantic Gaussian lifting (the paper's section II-A)."""

import math

import torch
from torch import Tensor, nn

from panoomni.geometry.sampling import resize_wrapped
from panoomni.models.layers import mlp
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.surface import Surface

MIN_RADIUS_M = 0.002
_MAX_SPACINGS = 1.5  # a Gaussian wider than this many of its pixels only blurs its neighbours, at a high cost
_FIXED_OPACITY = 0.9
_CUES = 12


def class_layer(in_dim: int, num_classes: int) -> nn.Linear:
    """Logits of the classes and then the background, which starts at nine tenths."""
    layer = nn.Linear(in_dim, num_classes + 1)
    with torch.no_grad():
        layer.weight.normal_(std=0.01)
        layer.bias.zero_()[-1] = math.log(9 * num_classes)
    return layer


class Lifting(nn.Module):
    """One Gaussian for each pixel with a known range.

    Args:
        feature_dim: The channels of the depth network's features. With None there is no lifting: Gaussians are the
            coloured points, round and of a fixed size.
        dim: The channels of the Gaussians' features.
        num_classes: Without the background.
        max_radius_m: The paper's R_max.
        dropout: In training, the share of feature channels that are lost, and half the share of whole maps.
    """

    def __init__(
        self, feature_dim: int | None, dim: int, num_classes: int, max_radius_m: float, dropout: float
    ) -> None:
        super().__init__()
        self.max_radius_m, self.dropout = max_radius_m, dropout
        self.cues, self.norm, self.classes = mlp(_CUES, dim, dim), nn.LayerNorm(dim), class_layer(dim, num_classes)
        self.image = self.shape = None
        if feature_dim is not None:
            self.image = nn.Sequential(nn.LayerNorm(feature_dim), nn.Dropout(dropout), mlp(feature_dim, 2 * dim, dim))
            self.shape = mlp(dim, dim, 7)

    def forward(self, surface: Surface, colours: Tensor, features: Tensor) -> Gaussians:
        """Gaussians in the surface's frame, from RGB (B, 3, H, W) on its grid and features (B, C, h, w) on any."""
        _, height, width = surface.known.shape
        pixels = surface.known.flatten().nonzero()[:, 0]

        def at_pixels(maps: Tensor) -> Tensor:
            return maps.reshape(surface.known.numel(), -1).index_select(0, pixels)

        samples, colours = pixels // (height * width), at_pixels(colours.permute(0, 2, 3, 1))
        rays, range_m = at_pixels(surface.rays), at_pixels(surface.range_m)
        centres = rays * range_m
        heights = torch.cat([centres[:, 2:], centres[:, 2:] - surface.floor_z_m[samples, None] - 1], -1).clamp(-4, 4)
        mixed = self.cues(torch.cat([2 * colours - 1, at_pixels(surface.normals), rays, range_m.log(), heights], -1))
        if self.image is not None:
            maps = self.image(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
            if self.training:  # so that shape alone must sometimes tell the class
                maps = maps * (torch.rand(len(maps), 1, 1, 1, device=maps.device) >= self.dropout / 2)
            mixed = mixed + at_pixels(resize_wrapped(maps, height, width).permute(0, 2, 3, 1))
        mixed = self.norm(mixed).float()
        if self.shape is None:
            radii, angles = torch.full_like(centres, math.pi / height), torch.zeros_like(centres)  # a pixel at 1 m
            opacities = torch.full_like(range_m[:, 0], _FIXED_OPACITY)
        else:
            shape = self.shape(mixed).float()
            limit_m = (_MAX_SPACINGS * math.pi / height * range_m).clamp(max=self.max_radius_m)
            radii = (shape[:, :3].sigmoid() * limit_m).clamp(min=MIN_RADIUS_M)
            angles, opacities = (shape[:, 3:6].sigmoid() - 0.5) * math.tau, (shape[:, 6] + 1).sigmoid()
        probs = self.classes(mixed).float().softmax(-1)
        return Gaussians(centres, radii, angles, opacities, probs, mixed, colours, samples)
