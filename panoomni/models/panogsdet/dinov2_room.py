"""A depth network that also finds what each pixel shows, the room's layout and the camera's height."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.precision import rounded
from panoomni.models.frozen.pretrained import DEFAULT_ENCODER
from panoomni.models.layers import Linear, PointConv2d, WrapConv2d, mlp, zero_linear
from panoomni.models.network import Spec
from panoomni.models.panogsdet.dinov2_depth import DINOv2Depth
from panoomni.models.panogsdet.pyramid import Pyramid
from panoomni.models.panogsdet.survey import Survey, SurveyTargets
from panoomni.ops.dense import attend

NYU40_COUNT = 41  # with 0 for an unknown pixel
_USUAL_HEIGHT_M, _USUAL_CEILING = 1.45, 0.85  # the ceiling's height over the camera is in camera heights


class _PooledContext(nn.Module):
    """Attention over the whole room, to tokens of twice the size, which costs a quarter as much."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.place, self.norms = WrapConv2d(dim, dim, (7, 7), groups=dim), nn.ModuleList(map(nn.LayerNorm, [dim] * 2))
        self.queries, self.sources, self.out = Linear(dim, dim), Linear(dim, 2 * dim), Linear(dim, dim)
        self.mix = mlp(dim, 2 * dim, dim)

    def forward(self, maps: Tensor) -> Tensor:
        tokens = (maps + self.place(maps)).permute(0, 2, 3, 1)
        normed = self.norms[0](tokens)
        pooled = F.avg_pool2d(normed.permute(0, 3, 1, 2), 2).permute(0, 2, 3, 1)
        parts = (self.queries(normed), *self.sources(pooled).chunk(2, -1))
        read = attend(*(one.flatten(1, 2).unflatten(-1, (-1, 32)).transpose(1, 2) for one in parts))
        tokens = tokens + self.out(read.transpose(1, 2).reshape(tokens.shape))
        return (tokens + self.mix(self.norms[1](tokens))).permute(0, 3, 1, 2)


def _log_error(predicted: Tensor, gt: Tensor) -> Tensor:
    """The mean error of the logarithm, where the ground truth is finite."""
    known = (gt / predicted).detach().log().isfinite()
    return (torch.where(known, gt, predicted.detach()) / predicted).log().abs().sum() / known.sum().clamp(min=1)


@MODELS.register_module()
class DINOv2Room(DINOv2Depth):
    """`DINOv2Depth` with further outputs. Lifting reads its decoder's features, which have 4 pixels to a token.

    Every length is predicted in camera heights, and the height itself apart, so that a wrong scale spoils no shape.

    Args:
        encoder, encoder_layers, token_rows, hidden_dim, context_layers, dropout: See `DINOv2Depth`.
        token_shift: In training, each panorama's tokens all shift by a random vector, of this many times their own
            spread. A photograph's tokens differ from a rendered room's in much that way.
    """

    context_type = _PooledContext
    decodes_features = True

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        encoder_layers: int | Sequence[int] | None = None,
        token_rows: int = 32,
        hidden_dim: int = 256,
        context_layers: int = 4,
        dropout: float = 0.1,
        token_shift: float = 0.3,
    ) -> None:
        super().__init__(encoder, encoder_layers, token_rows, hidden_dim, context_layers, dropout)
        self.token_shift, self.feature_dim = token_shift, hidden_dim + hidden_dim // 4
        self.logits, self.walls = PointConv2d(hidden_dim // 4, NYU40_COUNT), PointConv2d(hidden_dim // 4, 2)
        self.votes = nn.Sequential(nn.LayerNorm(hidden_dim), Linear(hidden_dim, 128), nn.GELU(), zero_linear(128, 4))

    @classmethod
    def pretrained_spec(cls, spec: Spec) -> dict[str, Any] | None:
        return None

    def survey(self, features: Tensor, panoramas: Sequence[Panorama]) -> Survey:
        """Predict everything.

        Args:
            features: (B, C, h, 2 * h) from `encode`.
            panoramas: The B panoramas that they came from.

        Returns:
            A survey with all its fields, whose maps have 4 * h rows.
        """
        if self.training:
            spread = features[..., ::4, ::4].std((2, 3), keepdim=True)
            features = features + self.token_shift * spread * torch.randn_like(spread)
        with rounded(features.device):
            tokens, maps = self._maps(features, panoramas)
        tokens, maps = tokens.float(), maps.float()
        # Each token votes on the two heights, and each pixel on its column's wall, with a weight of its own choosing.
        logs, weights = self.votes(tokens.flatten(2).mT).chunk(2, -1)
        height, ceiling = (logs * weights.softmax(1)).sum(1).clamp(-3, 3).exp().T
        height_m, ceiling = _USUAL_HEIGHT_M * height, _USUAL_CEILING * ceiling
        log_range = self.log_range(maps)[:, 0].clamp(-5, 5) + math.log(1.5)
        log_level = ERPCamera().pixel_angles(maps.shape[2], 1, maps.device)[1].cos().log()
        further, weights = self.walls(maps).unbind(1)
        log_walls = ((log_range.detach() + log_level + further / 4) * (weights + 4 * log_level).softmax(1)).sum(1)
        return Survey(
            height_m[:, None, None] * log_range.exp(),
            Pyramid(tokens, maps),
            self.logits(maps),
            height_m[:, None] * log_walls.clamp(-5, 5).exp(),
            torch.stack([-height_m, height_m * ceiling], -1),
        )

    def decode(self, features: Tensor, panoramas: Sequence[Panorama]) -> Tensor:
        """Predict the range.

        Args:
            features: (B, C, h, 2 * h) from `encode`.
            panoramas: The B panoramas that they came from.

        Returns:
            Range (B, 4 * h, 8 * h) over the sphere, in metres along the ray.
        """
        return self.survey(features, panoramas).range_m

    def survey_loss(self, survey: Survey, targets: SurveyTargets) -> dict[str, Tensor]:
        """The losses of the camera's height, of the classes, and of every length at the true camera height."""
        walls_m, limits_z_m = targets.walls_and_limits_m()
        heights_m = survey.camera_heights_m()
        true_heights_m = torch.where(limits_z_m[:, 0] < 0, -limits_z_m[:, 0], heights_m.detach())
        scaled = survey.scaled(true_heights_m / heights_m)
        assert scaled.logits is not None and scaled.walls_m is not None and scaled.limits_z_m is not None
        ids, level = targets.nyu40, ERPCamera().pixel_angles(targets.nyu40.shape[1], 1, heights_m.device)[1].cos()
        # Rare classes weigh more, or the walls and the floor would be nearly all of the loss.
        shares = torch.bincount(ids[:, ::4, ::4].flatten(), minlength=NYU40_COUNT) * 16 / ids.numel()
        weights = (shares + 2e-3).rsqrt()[ids] * (ids > 0) * level
        errors = F.cross_entropy(scaled.logits, ids, reduction="none", label_smoothing=0.02)
        return self.loss(scaled.range_m, targets.range_m) | {
            "loss_height": 0.5 * _log_error(heights_m, true_heights_m),
            "loss_walls": 0.5 * _log_error(scaled.walls_m, walls_m),
            "loss_ceiling": 0.1 * _log_error(scaled.limits_z_m[:, 1], limits_z_m[:, 1]),
            "loss_classes": 0.25 * (errors * weights).sum() / weights.sum().clamp(min=1e-6),
        }
