"""Semantic Gaussian optimisation (the paper's section II-B, equations 3 to 5)."""

import math
from dataclasses import replace

import torch.nn.functional as F
from torch import Tensor, nn

from panoomni.geometry.sphere import wrap_angle
from panoomni.models.frozen.precision import rounds
from panoomni.models.layers import Linear, zero_linear
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.lifting import MIN_RADIUS_M, class_layer, class_probabilities
from panoomni.ops.conv import SubMConv3d
from panoomni.ops.voxels import Voxels, pool, voxelise


class ConvPair(nn.Module):
    """Two submanifold convolutions, each followed by LayerNorm and GELU."""

    def __init__(self, dim: int, kernel: int) -> None:
        super().__init__()
        self.convs = nn.ModuleList(SubMConv3d(dim, dim, kernel) for _ in range(2))
        self.norms = nn.ModuleList(nn.LayerNorm(dim) for _ in range(2))

    def forward(self, features: Tensor, voxels: Voxels) -> Tensor:
        """Mix the features of neighbouring voxels.

        Args:
            features: (V, dim).
            voxels: The V occupied voxels.

        Returns:
            (V, dim).
        """
        is_rounded = not self.training and rounds(features.device)
        for conv, norm in zip(self.convs, self.norms, strict=True):
            features = F.gelu(norm(conv(features.bfloat16() if is_rounded else features, voxels)))
        return features


class OptimisationBlock(nn.Module):
    """Refines the Gaussians' semantics, then their centres and covariances. `Optimisation` describes the arguments."""

    def __init__(
        self,
        dim: int,
        num_classes: int,
        voxel_m: float,
        step_ranges: tuple[float, float, float],
        max_radius_m: float,
        halve_covariance: bool,
        range_step: float,
    ) -> None:
        super().__init__()
        self.voxel_m, self.step_ranges, self.max_radius_m = voxel_m, step_ranges, max_radius_m
        self.share = 0.5 if halve_covariance else 1.0
        self.convs, self.classes = ConvPair(dim, 5), class_layer(dim, num_classes)  # a 1 x 1 x 1 convolution is linear
        self.steps = nn.Sequential(Linear(dim, dim // 2), nn.GELU(), zero_linear(dim // 2, 9 + bool(range_step)))
        self.range_step = range_step

    def forward(self, gaussians: Gaussians) -> Gaussians:
        """Take one step.

        Args:
            gaussians: N Gaussians of a batch, in metres from the camera.

        Returns:
            The same N, refined, in the same frame. Their opacities are unchanged.
        """
        voxels, rows = voxelise(gaussians.samples, gaussians.centres, self.voxel_m)
        around = self.convs(pool(gaussians.features, rows, len(voxels)), voxels)
        features = gaussians.features + around.index_select(0, rows)
        steps = (self.steps(features).sigmoid() - 0.5).split(3, -1)
        centre, radii, angles = (step * extent for step, extent in zip(steps[:3], self.step_ranges, strict=True))
        if self.range_step:
            centre = centre + self.range_step * steps[3] * gaussians.centres
        return replace(
            gaussians,
            features=features,
            probs=(class_probabilities(self.classes(features)) + gaussians.probs) / 2,  # equation 3
            centres=gaussians.centres + centre,  # equation 4
            radii_m=(self.share * (gaussians.radii_m + radii)).clamp(MIN_RADIUS_M, self.max_radius_m),  # equation 5
            angles_rad=wrap_angle(self.share * (gaussians.angles_rad + angles)),
        )


class Optimisation(nn.Sequential):
    """A stack of `OptimisationBlock`s.

    Args:
        dim: The channels of a Gaussian's features.
        num_classes: The number of classes, without the background.
        max_radius_m: R_max, which no radius may pass.
        halve_covariance: Halve the radii and angles in each block, as equation 5 is printed.
        count: The number of blocks.
        voxel_m: The side of the voxels that the convolutions work on.
        centre_step_m: S of equation 4. A block moves a centre by up to half of it along each axis.
        radius_step_m: Beta of equation 5, likewise for the radii.
        angle_step_rad: Eta of equation 5, likewise for the angles.
        range_step: A block also moves a centre along its ray, by up to half of this share of its range.
        range_weight: The weight of the loss that draws the centres to the true surface.
    """

    def __init__(
        self,
        dim: int,
        num_classes: int,
        max_radius_m: float,
        halve_covariance: bool,
        *,
        count: int = 2,
        voxel_m: float = 0.06,
        centre_step_m: float = 0.2,
        radius_step_m: float = 0.05,
        angle_step_rad: float = math.pi / 4,
        range_step: float = 0.0,
        range_weight: float = 0.0,
    ) -> None:
        settings = (voxel_m, (centre_step_m, radius_step_m, angle_step_rad), max_radius_m, halve_covariance)
        super().__init__(*(OptimisationBlock(dim, num_classes, *settings, range_step) for _ in range(count)))
        self.voxel_m, self.range_weight = voxel_m, range_weight
