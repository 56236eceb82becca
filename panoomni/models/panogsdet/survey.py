"""What a depth network makes of a batch of panoramas, and what it learns that from."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from panoomni.geometry.outlines import fit_outline
from panoomni.geometry.room_layout import RoomLayout
from panoomni.models.panogsdet.pyramid import Pyramid
from panoomni.models.panogsdet.surface import floor_heights


@dataclass(frozen=True)
class Survey:
    """Maps over the whole sphere. The optional ones come from a network that knows rooms.

    Attributes:
        range_m: (B, H, 2 * H) along the ray.
        features: (B, C, h, 2 * h) that lifting reads, or a pyramid that stands for them.
        logits: (B, 41, H, 2 * H) of each pixel's NYU40 id.
        walls_m: (B, 2 * H) for each column, the distance along the floor to the room's wall.
        limits_z_m: (B, 2) the heights of the floor, which is below 0, and of the ceiling.
    """

    range_m: Tensor
    features: Tensor | Pyramid
    logits: Tensor | None = None
    walls_m: Tensor | None = None
    limits_z_m: Tensor | None = None

    def camera_heights_m(self) -> Tensor:
        """How far (B,) each camera is above the floor. It needs `limits_z_m`."""
        assert self.limits_z_m is not None
        return -self.limits_z_m[:, 0]

    def scaled(self, factors: Tensor) -> "Survey":
        """Make each room larger or smaller.

        Args:
            factors: (B,).

        Returns:
            The survey with every length multiplied.
        """
        lengths = {name: getattr(self, name) for name in ("walls_m", "limits_z_m") if getattr(self, name) is not None}
        lengths = {name: factors[:, None] * one for name, one in lengths.items()}
        return replace(self, range_m=factors[:, None, None] * self.range_m, **lengths)

    def layout(self, index: int) -> RoomLayout | None:
        """The layout of one panorama's room, as far as the camera sees it, on the CPU."""
        if self.walls_m is None or self.limits_z_m is None:
            return None
        return RoomLayout(fit_outline(self.walls_m[index].cpu()), *self.limits_z_m[index].tolist())


@dataclass(frozen=True)
class SurveyTargets:
    """The ground truth of a batch, on the grid of its `Survey`.

    Attributes:
        range_m: (B, H, 2 * H), and 0 where unknown.
        nyu40: (B, H, 2 * H) NYU40 ids, and 0 where unknown.
        layouts: Each room's, or None.
    """

    range_m: Tensor
    nyu40: Tensor
    layouts: Sequence[RoomLayout | None]

    def walls_and_limits_m(self) -> tuple[Tensor, Tensor]:
        """`Survey.walls_m` and `Survey.limits_z_m`. With no layout, the range gives the floor and the rest is NaN."""
        rows = torch.full((len(self.layouts), self.range_m.shape[2] + 2), torch.nan)
        for row, layout in zip(rows, self.layouts, strict=True):
            if layout:
                row[:-2], row[-2], row[-1] = (
                    layout.column_distances_m(len(row) - 2),
                    layout.floor_z_m,
                    layout.ceiling_z_m,
                )
        rows = rows.to(self.range_m.device)
        if not all(self.layouts):
            rows[:, -2] = torch.where(rows[:, -2].isnan(), floor_heights(self.range_m), rows[:, -2])
        return rows[:, :-2], rows[:, -2:]
