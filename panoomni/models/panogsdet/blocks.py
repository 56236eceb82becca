"""Semantic Gaussian optimisation (the paper's section II-B)."""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoomni.geometry.sphere import wrap_angle
from panoomni.models.layers import zero_linear
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.lifting import MIN_RADIUS_M, class_layer
from panoomni.ops.conv import SubMConv3d
from panoomni.ops.voxels import Voxels, pool, voxelise


class ConvPair(nn.Module):
    """Two submanifold convolutions, each followed by LayerNorm and GELU."""

    def __init__(self, dim: int, kernel: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(SubMConv3d(dim, dim, kernel) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(2))

    def forward(self, features: Tensor, voxels: Voxels) -> Tensor:
        """Features (V, dim) from features (V, dim)."""
        for conv, norm in zip(self.convs, self.norms, strict=True):
            features = F.gelu(norm(conv(features, voxels)))
        return features


class OptimisationBlock(nn.Module):
    """Refines Gaussians' semantics, then their centres, then their covariances. See `GaussianDetector`."""

    def __init__(
        self,
        dim: int,
        num_classes: int,
        voxel_m: float,
        step_ranges: tuple[float, float, float],
        max_radius_m: float,
        halve_covariance: bool,
    ) -> None:
        super().__init__()
        self.voxel_m, self.step_ranges, self.max_radius_m = voxel_m, step_ranges, max_radius_m
        self.share = 0.5 if halve_covariance else 1.0
        self.convs, self.classes = ConvPair(dim, 5), class_layer(dim, num_classes)  # a 1 x 1 x 1 convolution is linear
        self.steps = nn.Sequential(nn.Linear(dim, dim // 2), nn.GELU(), zero_linear(dim // 2, 9))

    def forward(self, gaussians: Gaussians) -> Gaussians:
        voxels, rows = voxelise(gaussians.samples, gaussians.centres, self.voxel_m)
        around = self.convs(pool(gaussians.features, rows, len(voxels)), voxels)
        features = gaussians.features + around.index_select(0, rows)
        steps = (torch.sigmoid(self.steps(features).float()) - 0.5).split(3, -1)
        centre, radii, angles = (step * extent for step, extent in zip(steps, self.step_ranges, strict=True))
        return replace(
            gaussians,
            features=features,
            probs=(self.classes(features).float().softmax(-1) + gaussians.probs) / 2,
            centres=gaussians.centres + centre,
            radii_m=(self.share * (gaussians.radii_m + radii)).clamp(MIN_RADIUS_M, self.max_radius_m),
            angles_rad=wrap_angle(self.share * (gaussians.angles_rad + angles)),
        )
