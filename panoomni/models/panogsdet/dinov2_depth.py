"""Depth from frozen DINOv2 features and a light decoder that wraps at the seam."""

from collections.abc import Sequence
from typing import Any, ClassVar

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.sampling import resize_wrapped
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.cache import ROLL_STEPS
from panoomni.models.frozen.dinov2 import DINOv2
from panoomni.models.frozen.pretrained import DEFAULT_ENCODER
from panoomni.models.frozen.sphere_features import sphere_features, sphere_images
from panoomni.models.layers import PointConv2d, WrapConv2d
from panoomni.models.network import Spec
from panoomni.models.panogsdet.depth import DepthNetwork, SphereEncoder, neighbour_differences
from panoomni.ops.dense import infers_on_cpu

_LATITUDE_DIM = 4


def _with_latitude(maps: Tensor) -> Tensor:
    lat = ERPCamera().pixel_angles(maps.shape[2], 1, maps.device)[1]
    # The last is the log range of a floor or ceiling one metre away.
    code = torch.stack([lat.sin(), lat.cos(), (4 * lat).sin(), -lat.sin().abs().clamp(min=0.1).log()])
    parts = [maps, code.expand(len(maps), -1, -1, maps.shape[3])]
    if infers_on_cpu(maps):  # with the channels last, which the layers after it then keep
        return torch.cat([one.permute(0, 2, 3, 1) for one in parts], -1).permute(0, 3, 1, 2)
    return torch.cat(parts, 1)


class _Residual(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.GroupNorm(4, dim), WrapConv2d(dim, dim, (3, 3)), nn.GELU(), WrapConv2d(dim, dim, (3, 3))
        )

    def forward(self, maps: Tensor) -> Tensor:
        return maps + self.layers(maps)


class _Context(nn.Module):
    """Attention over the whole room. Position comes from a convolution, so a roll only rolls the result."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.place = WrapConv2d(dim, dim, (7, 7), groups=dim)
        self.attend = nn.TransformerEncoderLayer(dim, dim // 32, 2 * dim, 0, "gelu", batch_first=True, norm_first=True)

    def forward(self, maps: Tensor) -> Tensor:
        return self.attend((maps + self.place(maps)).flatten(2).transpose(1, 2)).transpose(1, 2).reshape(maps.shape)


class _Enlarge(nn.Module):
    """Doubles a map, and takes edges from the image at twice that size again."""

    def __init__(self, in_dim: int, dim: int) -> None:
        super().__init__()
        self.narrow, self.refine = PointConv2d(in_dim, dim), _Residual(dim)
        self.detail = nn.Sequential(WrapConv2d(12 + _LATITUDE_DIM, dim, (3, 3)), nn.GELU(), PointConv2d(dim, dim))

    def forward(self, maps: Tensor, images: Tensor) -> Tensor:
        height, width = (2 * side for side in maps.shape[2:])
        patches = F.pixel_unshuffle(F.adaptive_avg_pool2d(images, (2 * height, 2 * width)), 2)
        return self.refine(resize_wrapped(self.narrow(maps), height, width) + self.detail(_with_latitude(patches)))


@MODELS.register_module()
class DINOv2Features(SphereEncoder):
    """DINOv2's tokens over the sphere, with no decoder. It serves a model whose range comes from elsewhere.

    Args:
        encoder: A Hugging Face name or a folder.
        encoder_layers: Use only this many of its blocks. With a list, the tokens after each are joined.
        token_rows: The tokens from pole to pole, a multiple of 4.
    """

    def __init__(
        self, encoder: str = DEFAULT_ENCODER, encoder_layers: int | Sequence[int] | None = None, token_rows: int = 32
    ) -> None:
        super().__init__()
        if token_rows < 1 or 2 * token_rows % ROLL_STEPS:
            raise PanoOmniError(f"model.depth.token_rows is {token_rows}. Make it a positive multiple of 4.")
        self.encoder, self.token_rows = DINOv2(encoder, encoder_layers), token_rows
        self.feature_dim = self.encoder.dim

    @classmethod
    def pretrained_spec(cls, spec: Spec) -> dict[str, Any] | None:
        kept = {key: spec[key] for key in ("encoder", "encoder_layers", "token_rows") if key in spec}
        return {"type": "DINOv2Features", **kept}

    def encode(self, panoramas: Sequence[Panorama]) -> Tensor:
        return sphere_features(self.encoder, panoramas, self.token_rows)


@MODELS.register_module()
class DINOv2Depth(DINOv2Features, DepthNetwork):
    """`DINOv2Features` with a light decoder, which is all that trains. Its range has 4 pixels to a token.

    Args:
        encoder, encoder_layers, token_rows: See `DINOv2Features`.
        hidden_dim: The decoder's channels, a multiple of 32.
        context_layers: Its attention layers.
        dropout: The share of feature channels that are dropped in training.
    """

    context_type: ClassVar[type[nn.Module]] = _Context

    def __init__(
        self,
        encoder: str = DEFAULT_ENCODER,
        encoder_layers: int | Sequence[int] | None = None,
        token_rows: int = 32,
        hidden_dim: int = 192,
        context_layers: int = 4,
        dropout: float = 0.1,
    ) -> None:
        super().__init__(encoder, encoder_layers, token_rows)
        if hidden_dim < 1 or hidden_dim % 32:
            raise PanoOmniError(f"model.depth.hidden_dim is {hidden_dim}. Make it a positive multiple of 32.")
        self.drop = nn.Dropout2d(dropout)
        self.tokens = nn.Sequential(
            PointConv2d(self.feature_dim + _LATITUDE_DIM, hidden_dim),
            *(self.context_type(hidden_dim) for _ in range(context_layers)),
            _Residual(hidden_dim),
        )
        self.enlarge = nn.ModuleList(
            [_Enlarge(hidden_dim, hidden_dim // 2), _Enlarge(hidden_dim // 2, hidden_dim // 4)]
        )
        self.log_range = PointConv2d(hidden_dim // 4, 1)
        nn.init.zeros_(self.log_range.weight)

    def _maps(self, features: Tensor, panoramas: Sequence[Panorama]) -> tuple[Tensor, Tensor]:
        """The decoder's features: (B, hidden_dim, h, 2 * h), and (B, hidden_dim / 4, 4 * h, 8 * h) at its end."""
        images = sphere_images(panoramas, 8 * self.token_rows)
        images = (images - images.mean((2, 3), keepdim=True)) / (images.std((1, 2, 3), keepdim=True) + 0.01)
        maps = tokens = self.tokens(_with_latitude(self.drop(features)))
        for enlarge in self.enlarge:
            maps = enlarge(maps, images)
        return tokens, maps

    def decode(self, features: Tensor, panoramas: Sequence[Panorama]) -> Tensor:
        """Predict the range.

        Args:
            features: (B, feature_dim, h, 2 * h) from `encode`.
            panoramas: The B panoramas that they came from.

        Returns:
            Range (B, H, 2 * H) over the sphere, in metres along the ray.
        """
        return 2 * self.log_range(self._maps(features, panoramas)[1])[:, 0].clamp(-5, 5).exp()

    def loss(self, range_m: Tensor, gt_m: Tensor) -> dict[str, Tensor]:
        """L1 on the log range, on the same without each panorama's scale, and on its differences at three steps.

        Args:
            range_m: (B, H, 2 * H) in metres, from `decode`.
            gt_m: (B, H, 2 * H) in metres, and 0 where unknown.

        Returns:
            Scalar losses, whose names start with `loss_`.
        """
        known = gt_m > 0
        errors = (range_m / gt_m.clamp(min=1e-3)).log() * known
        # Rows at the poles hold little of the room and none of its objects.
        weights = known * ERPCamera().pixel_angles(gt_m.shape[1], 1, gt_m.device)[1].cos()
        scales = (errors * weights).sum((1, 2), keepdim=True) / weights.sum((1, 2), keepdim=True).clamp(min=1e-6)
        weights = weights / weights.sum().clamp(min=1e-6)
        edges = torch.cat([neighbour_differences(errors, known, step_px) for step_px in (1, 2, 4)])
        return {
            "loss_range": 0.5 * (errors.abs() * weights).sum(),
            "loss_shape": ((errors - scales).abs() * weights).sum(),
            "loss_edges": 0.5 * (edges.abs() * weights).sum(),
        }
