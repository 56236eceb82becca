"""PanoFormer (Shen et al., ECCV 2022), the paper's depth network. Its layers bear the authors' checkpoints' names."""

import math
from collections.abc import Sequence
from functools import lru_cache

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from panoomni.geometry.sampling import resize_wrapped, wrap_columns
from panoomni.geometry.structures import Panorama
from panoomni.models.frozen.sphere_features import sphere_images
from panoomni.models.layers import WrapConv2d
from panoomni.models.panogsdet.depth import DepthNetwork, neighbour_differences

_TAPS, _HEAD_DIM, _STRIDE_PX, _LEVELS = 9, 32, 32, 4


@lru_cache(maxsize=16)
def tangent_taps(height: int, width: int, device: torch.device) -> Tensor:
    """Each pixel's 3 x 3 patch on its tangent plane: (height, width, 9, 2) as row and column, by the authors' rule."""
    down, across = torch.cartesian_prod(*[torch.arange(-1.0, 2.0).double()] * 2).unbind(1)
    x, y = (across * math.tau / width).tan(), (down * math.pi / height).tan() / (down * math.tau / width).cos()
    lat = (torch.arange(height).double()[:, None, None] / height - 0.5) * math.pi
    rows = ((lat.sin() + y * lat.cos()) / (1 + x * x + y * y).sqrt()).clamp(-1, 1).asin() / math.pi + 0.5
    turn = (x / (lat.cos() - y * lat.sin())).atan()  # not atan2, so taps do not cross the pole
    lon = (torch.arange(width).double()[:, None] / width - 0.5) * math.tau
    columns = ((lon + turn) / math.tau + 0.5) * width % width
    return torch.stack(torch.broadcast_tensors(rows * height, columns), -1).float().to(device)


class _Attention(nn.Module):
    """A learnt mix of values sampled around the tangent taps. Maps are (B, H, W, C)."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.heads = dim // _HEAD_DIM
        self.q_proj, self.k_proj, self.wm_proj = nn.Linear(dim, dim), nn.Linear(dim, dim), nn.Linear(dim, dim)
        self.offset_proj, self.A_proj = nn.Linear(dim, self.heads * _TAPS * 2), nn.Linear(dim, self.heads * _TAPS)

    def forward(self, maps: Tensor) -> Tensor:
        def by_head(values: Tensor) -> Tensor:
            return values.unflatten(-1, (self.heads, -1)).movedim(3, 1).flatten(0, 1)

        batch, height, width, _ = maps.shape
        query = self.q_proj(maps)
        places = tangent_taps(height, width, maps.device) + by_head(self.offset_proj(query)).unflatten(-1, (_TAPS, 2))
        # Normalised as if corners were aligned and sampled as if they were not: the checkpoints were trained so.
        grids = 2 * places.flip(-1) / places.new_tensor([max(width - 1, 1), max(height - 1, 1)]) - 1
        shares, values = by_head(self.A_proj(query)).softmax(-1), by_head(self.k_proj(maps)).permute(0, 3, 1, 2)
        mixed = torch.zeros_like(values)
        for grid, share in zip(grids.unbind(3), shares.unbind(3), strict=True):
            mixed = mixed.addcmul(F.grid_sample(values, grid, align_corners=False), share[:, None])
        return self.wm_proj(mixed.reshape(batch, -1, height, width).permute(0, 2, 3, 1))


class _FeedForward(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.linear1 = nn.Sequential(nn.Linear(dim, 4 * dim), nn.GELU())
        self.dwconv = nn.Sequential(WrapConv2d(4 * dim, 4 * dim, (3, 3), groups=4 * dim), nn.GELU())
        self.linear2 = nn.Sequential(nn.Linear(4 * dim, dim))

    def forward(self, maps: Tensor) -> Tensor:
        return self.linear2(self.dwconv(self.linear1(maps).permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class _Block(nn.Module):
    def __init__(self, dim: int, drop_path: float) -> None:
        super().__init__()
        self.norm1, self.dattn = nn.LayerNorm(dim), _Attention(dim)
        self.norm2, self.mlp = nn.LayerNorm(dim), _FeedForward(dim)
        self.drop_path = drop_path

    def forward(self, maps: Tensor) -> Tensor:
        from torchvision.ops import stochastic_depth  # torchvision takes a second to import

        maps = maps + stochastic_depth(self.dattn(self.norm1(maps)), self.drop_path, "row", self.training)
        return maps + stochastic_depth(self.mlp(self.norm2(maps)), self.drop_path, "row", self.training)


class _Stage(nn.Module):
    def __init__(self, dim: int, drop_paths: Sequence[float]) -> None:
        super().__init__()
        self.blocks = nn.Sequential(*(_Block(dim, share) for share in drop_paths))

    def forward(self, maps: Tensor) -> Tensor:
        return self.blocks(maps.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class _Named(nn.Module):
    """Layers one level down, under `name`. With `wrap`, their input gets one column from across the seam."""

    def __init__(self, name: str, *layers: nn.Module, wrap: bool = False) -> None:
        super().__init__()
        self.add_module(name, nn.Sequential(*layers))
        self.wrap = wrap

    def forward(self, maps: Tensor) -> Tensor:
        return next(self.children())(wrap_columns(maps, int(self.wrap)))


def _berhu(errors: Tensor, count: Tensor) -> Tensor:
    sizes = errors.abs()
    knee = (0.2 * sizes.detach().max()).clamp(min=1e-6)
    return torch.where(sizes <= knee, sizes, (sizes.square() + knee.square()) / (2 * knee)).sum() / count


@MODELS.register_module()
class PanoFormer(DepthNetwork):
    """A U-shaped transformer on tangent patches. Its features are its last 64 channels, at half resolution.

    Args:
        rows_px: The height at which it sees a panorama. Both sides are then raised to multiples of 32. The authors'
            checkpoints were trained at 512.
        drop_path: The largest probability of skipping a block in training.
    """

    feature_dim = 2 * _HEAD_DIM

    def __init__(self, rows_px: int = 512, drop_path: float = 0.1) -> None:
        super().__init__()
        self.rows_px = rows_px
        drops = torch.linspace(0, drop_path, 2 * _LEVELS).view(_LEVELS, 2)
        self.input_proj = _Named("proj", nn.Conv2d(3, _HEAD_DIM, 3, 2, (1, 0)), nn.GELU(), wrap=True)
        self.conv = _Stage(_HEAD_DIM << _LEVELS, [drop_path] * 2)
        for level in range(_LEVELS):
            dim, back = _HEAD_DIM << level, _LEVELS - 1 - level
            below = 2 * dim if back == 0 else 4 * dim
            self.add_module(f"encoderlayer_{level}", _Stage(dim, drops[level].tolist()))
            self.add_module(f"dowsample_{level}", _Named("conv", nn.Conv2d(dim, 2 * dim, 4, 2, (1, 0)), wrap=True))
            self.add_module(f"upsample_{back}", _Named("deconv", nn.ConvTranspose2d(below, dim, 2, 2)))
            self.add_module(f"decoderlayer_{back}", _Stage(2 * dim, drops[level].flip(0).tolist()))
        self.output_proj = _Named("proj", nn.Conv2d(self.feature_dim, 1, 3, padding=1))
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                nn.init.trunc_normal_(layer.weight, std=0.02)
                nn.init.zeros_(layer.bias)

    def encode(self, panoramas: Sequence[Panorama]) -> Tensor:
        from torchvision.transforms.functional import normalize

        side_px = (_STRIDE_PX * math.ceil(side / _STRIDE_PX) for side in (self.rows_px, 2 * self.rows_px))
        images = resize_wrapped(sphere_images(panoramas, self.rows_px), *side_px)
        maps, skips = self.input_proj(normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])), []
        for level in range(_LEVELS):
            skips.append(self.get_submodule(f"encoderlayer_{level}")(maps))
            maps = self.get_submodule(f"dowsample_{level}")(skips[-1])
        maps = self.conv(maps)
        for level in range(_LEVELS):
            maps = torch.cat([self.get_submodule(f"upsample_{level}")(maps), skips.pop()], 1)
            maps = self.get_submodule(f"decoderlayer_{level}")(maps)
        return maps

    def decode(self, features: Tensor, panoramas: Sequence[Panorama]) -> Tensor:
        """Predict the range.

        Args:
            features: (B, feature_dim, h, 2 * h) from `encode`.
            panoramas: The B panoramas that they came from.

        Returns:
            Range (B, H, 2 * H) over the sphere, in metres along the ray.
        """
        return self.output_proj(F.interpolate(features, scale_factor=2))[:, 0]

    def loss(self, range_m: Tensor, gt_m: Tensor) -> dict[str, Tensor]:
        """Reverse Huber losses on the range and on its differences between neighbours.

        Args:
            range_m: (B, H, 2 * H) in metres, from `decode`.
            gt_m: (B, H, 2 * H) in metres, and 0 where unknown.

        Returns:
            Scalar losses, whose names start with `loss_`.
        """
        known = gt_m > 0
        errors, count = (range_m - gt_m) * known, known.sum().clamp(min=1)
        return {"loss_range": _berhu(errors, count), "loss_edges": _berhu(neighbour_differences(errors, known), count)}
