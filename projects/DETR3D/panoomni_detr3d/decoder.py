"""The decoder layer, in which a query reads the panorama where its reference point projects."""

from collections.abc import Sequence
from typing import Any

import torch
from mmdet.models.layers import DetrTransformerDecoderLayer
from torch import Tensor, nn

from panoomni.geometry.camera import ERPCamera, in_view
from panoomni.geometry.sampling import sample_wrapped


def sample_points(levels: Sequence[Tensor], cameras: Sequence[ERPCamera], points: Tensor) -> Tensor:
    """Read image features at 3D points.

    Args:
        levels: L maps, each (B, C, h, w).
        cameras: Each image's camera.
        points: (B, Q, 3) in the panorama frame, in metres.

    Returns:
        (B, Q, L, C), which is 0 for a point beyond the camera's latitudes.
    """
    rows = []
    for index, camera in enumerate(cameras):
        uv = camera.project(points[index])
        rows.append(torch.stack([sample_wrapped(maps[index], uv) for maps in levels], 1) * in_view(uv)[:, None, None])
    return torch.stack(rows)


class PointAttention(nn.Module):
    """DETR3D's cross-attention: the levels' features at one point, each with a weight that the query sets."""

    def __init__(self, dim: int, levels: int, dropout: float) -> None:
        super().__init__()
        self.weights, self.out = nn.Linear(dim, levels), nn.Sequential(nn.Linear(dim, dim), nn.Dropout(dropout))
        nn.init.zeros_(self.weights.weight)
        nn.init.zeros_(self.weights.bias)

    def forward(self, query: Tensor, value: Tensor, query_pos: Tensor, **_: Any) -> Tensor:
        """Add what the queries see to them.

        Args:
            query: (B, Q, C).
            value: (B, Q, L, C) from `sample_points`.
            query_pos: (B, Q, C) the encoding of the reference points.

        Returns:
            (B, Q, C).
        """
        weights = self.weights(query + query_pos).sigmoid()
        return query + query_pos + self.out((weights[..., None] * value).sum(2))


class DecoderLayer(DetrTransformerDecoderLayer):
    """mmdet's DETR layer with `PointAttention` for its cross-attention."""

    def __init__(self, dim: int, heads: int, ffn_dim: int, levels: int, dropout: float) -> None:
        attention = {"embed_dims": dim, "num_heads": heads, "attn_drop": dropout, "proj_drop": dropout}
        ffn = {"embed_dims": dim, "feedforward_channels": ffn_dim, "ffn_drop": dropout}
        super().__init__(dict(attention), dict(attention), ffn)
        self.cross_attn = PointAttention(dim, levels, dropout)
