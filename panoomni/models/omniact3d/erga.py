"""ERGA-Ray, the ERP-ray geometry adapter (section III-B of the paper)."""

import torch
from mmengine.registry import MODELS
from torch import Tensor, nn

from panoomni.geometry.boxes import boxes_to_states, wrap_states
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sphere import angles_to_rays
from panoomni.models.layers import Trainable, WrapConv2d, mean_or_zero, mlp, zero_linear
from panoomni.models.omniact3d.interface import Hypotheses
from panoomni.models.omniact3d.matching import match, smooth_error
from panoomni.models.structures import Targets


def ray_code(camera: ERPCamera, rows: int, columns: int, device: torch.device | None = None) -> Tensor:
    """For each token (rows, columns, 7): its unit ray, then the sine and cosine of its longitude and latitude."""
    lon, lat = camera.pixel_angles(rows, columns, device)
    return torch.cat([angles_to_rays(lon, lat), torch.stack([lon.sin(), lon.cos(), lat.sin(), lat.cos()], -1)], -1)


class CircularMixer(nn.Module):
    """A residual block on tokens (B, rows, columns, dim): wide and periodic sideways, short and open vertically."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dim)
        self.sideways = WrapConv2d(dim, dim, (1, 7), groups=dim)
        self.vertical = WrapConv2d(dim, dim, (3, 1), groups=dim)
        self.pointwise = nn.Sequential(nn.GELU(), nn.Linear(dim, dim))

    def forward(self, tokens: Tensor) -> Tensor:
        mixed = self.vertical(self.sideways(self.norm(tokens).permute(0, 3, 1, 2)))
        return tokens + self.pointwise(mixed.permute(0, 2, 3, 1))


def _with_ray_range(states: Tensor) -> Tensor:
    """States (N, 7) as (N, 6): log R in place of log rho, and no yaw."""
    return torch.cat([states[:, :1] - states[:, 2:3].cos().log(), states[:, 1:6]], -1)


@MODELS.register_module()
class ERGARay(Trainable):
    """Adds a gated, ray-conditioned residual to a geometry memory. Untrained, it is the identity.

    Args:
        in_channels: The memory's channels.
        bottleneck: Channels inside the adapter.
        mixer_blocks: Number of circular mixers.
        film_bound: The paper's eta, the largest relative change that FiLM's scale makes.
        orientation_weight, preserve_weight, confidence_weight, residual_weight: The paper's lambda_ori, lambda_pre,
            lambda_conf and lambda_res.
    """

    def __init__(
        self,
        in_channels: int,
        bottleneck: int = 128,
        mixer_blocks: int = 2,
        film_bound: float = 0.5,
        orientation_weight: float = 0.5,
        preserve_weight: float = 0.1,
        confidence_weight: float = 0.5,
        residual_weight: float = 0.01,
    ) -> None:
        super().__init__()
        self.film_bound = film_bound
        self.orientation_weight, self.preserve_weight = orientation_weight, preserve_weight
        self.confidence_weight, self.residual_weight = confidence_weight, residual_weight
        self.down = nn.Sequential(nn.LayerNorm(in_channels), nn.Linear(in_channels, bottleneck))
        self.ray_encoder = mlp(7, bottleneck, bottleneck)
        self.film = nn.Linear(bottleneck, 2 * bottleneck)
        self.mixer = nn.Sequential(*(CircularMixer(bottleneck) for _ in range(mixer_blocks)))
        self.gate = nn.Linear(bottleneck, in_channels)
        self.up = zero_linear(bottleneck, in_channels)

    def forward(self, memory: Tensor, camera: ERPCamera) -> Tensor:
        """The adapted memory M for M0, both (B, in_channels, rows, columns) on the grid of `camera`."""
        rays = self.ray_encoder(ray_code(camera, memory.shape[2], memory.shape[3], memory.device))
        scale, shift = self.film(rays).chunk(2, -1)
        tokens = (1 + self.film_bound * scale.tanh()) * self.down(memory.permute(0, 2, 3, 1)) + shift + rays
        return memory + (self.gate(tokens).sigmoid() * self.up(self.mixer(tokens))).permute(0, 3, 1, 2)

    def loss(
        self, memory: Tensor, adapted_memory: Tensor, plain: Hypotheses, adapted: Hypotheses, targets: Targets
    ) -> dict[str, Tensor]:
        """The paper's five terms for one panorama.

        Args:
            memory: M0, and `adapted_memory` M, of equal shape.
            plain: What the detector decodes from M0, and `adapted` the same hypotheses from M.
            targets: The labels.
        """
        self.mark_trained()
        ours, theirs = match(plain.regions, plain.cues[:, 0], plain.labels, targets)
        truth = boxes_to_states(targets.boxes[theirs])
        # Subtracting the wrapped residual puts the label on the hypothesis's side of the seam.
        truth = adapted.states[ours].detach() - wrap_states(adapted.states[ours].detach() - truth)
        unmatched = torch.ones_like(plain.labels, dtype=torch.bool).index_fill(0, ours, False)
        drift = wrap_states(adapted.states - plain.states.detach())
        residual = (adapted_memory - memory).square().sum() / memory.square().sum().clamp(min=1e-6)
        return {
            "loss_target": mean_or_zero(smooth_error(_with_ray_range(adapted.states[ours]) - _with_ray_range(truth))),
            "loss_orientation": self.orientation_weight * mean_or_zero(1 - drift[:, 6].cos()),
            "loss_preserve": self.preserve_weight * mean_or_zero(smooth_error(drift[unmatched, :6])),
            "loss_confidence": self.confidence_weight * mean_or_zero((adapted.cues - plain.cues.detach()).square()),
            "loss_residual": self.residual_weight * residual,
        }
