"""Lift-splat: from a panorama's features to a bird's-eye view."""

from collections.abc import Sequence

import torch
from mmcv.cnn import ConvModule
from mmdet3d.registry import MODELS
from torch import Tensor, nn

from panoomni.errors import PanoOmniError
from panoomni.geometry.camera import ERPCamera
from panoomni.plugin.hosts import wrap_convolutions


@MODELS.register_module()
class ERPLiftSplat(nn.Module):
    """Spreads each pixel's features along its ray by a predicted distribution, and sums them in the cells of a grid.

    The bins are of horizontal range, which takes the place of a pinhole's depth.

    Args:
        in_channels: Of the image features.
        out_channels: Of the bird's-eye view.
        cell_m: The side of a cell.
        cells: The cells along x and along y. The camera is at the grid's centre.
        z_range_m: Points below or above these heights are dropped.
        range_bins_m: The first bin's horizontal range, the end of the bins, and their step.
    """

    ranges_m: Tensor

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        cell_m: float,
        cells: int,
        z_range_m: tuple[float, float],
        range_bins_m: tuple[float, float, float],
    ) -> None:
        super().__init__()
        first, end, step = range_bins_m
        if not (0 < first < end and step > 0 and cell_m > 0 and cells > 0 and z_range_m[0] < z_range_m[1]):
            raise PanoOmniError(
                "ERPLiftSplat's grid or bins are empty. Give range_bins_m as (first, end, step) and z_range_m as "
                "(bottom, top), with the ranges, cell_m and cells above 0."
            )
        self.cell_m, self.cells, self.z_range_m = cell_m, cells, z_range_m
        self.register_buffer("ranges_m", torch.arange(first, end, step, dtype=torch.float), persistent=False)
        self.layers = nn.Sequential(
            ConvModule(in_channels + 1, in_channels, 3, padding=1, norm_cfg={"type": "BN"}),
            nn.Conv2d(in_channels, len(self.ranges_m) + out_channels, 1),
        )
        wrap_convolutions(self.layers)

    def splat(self, probs: Tensor, features: Tensor, camera: ERPCamera) -> Tensor:
        """Sum one panorama's features in the grid.

        Args:
            probs: (bins, h, w) each pixel's distribution over the bins.
            features: (C, h, w).
            camera: The camera of both maps.

        Returns:
            (C, cells, cells), whose rows run along y and whose columns run along x of the panorama frame.
        """
        lon, lat = camera.pixel_angles(probs.shape[1], probs.shape[2], probs.device)
        z = self.ranges_m[:, None] * lat[:, 0].tan()
        probs = probs * ((z >= self.z_range_m[0]) & (z < self.z_range_m[1]))[..., None]
        # A column's points at one range share a cell, so the frustum of (bins, h, w, C) never has to be formed.
        pillars = torch.einsum("dhw,chw->dwc", probs, features)
        xy = self.ranges_m[:, None, None] * torch.stack([lon[0].cos(), lon[0].sin()], -1)
        places = (xy / self.cell_m + self.cells / 2).floor().long()
        inside = ((places >= 0) & (places < self.cells)).all(-1)
        index = (places[..., 1] * self.cells + places[..., 0])[inside]
        grid = pillars.new_zeros(self.cells**2, len(features)).index_add(0, index, pillars[inside])
        return grid.T.unflatten(1, (self.cells, self.cells))

    def forward(self, maps: Tensor, cameras: Sequence[ERPCamera]) -> Tensor:
        """Make the bird's-eye view of a batch.

        Args:
            maps: (B, in_channels, h, w) image features.
            cameras: Each image's camera.

        Returns:
            (B, out_channels, cells, cells), laid out as by `splat`.
        """
        rows, columns = maps.shape[2:]
        # A convolution cannot tell its row, which for a point on the ground decides the range.
        lats = torch.stack([one.pixel_angles(rows, columns, maps.device)[1] for one in cameras])[:, None]
        out, bins = self.layers(torch.cat([maps, (8 * lats).asinh()], 1)).float(), len(self.ranges_m)
        triples = zip(out[:, :bins].softmax(1), out[:, bins:], cameras, strict=True)
        with torch.autocast(maps.device.type, enabled=False):
            return torch.stack([self.splat(*triple) for triple in triples])
