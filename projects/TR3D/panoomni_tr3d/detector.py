"""TR3D in the place of PanoGSDet's detector, so that both read the same depth network."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn
from torchvision.ops import sigmoid_focal_loss

from panoomni.errors import PanoOmniError
from panoomni.geometry.boxes import turn_boxes
from panoomni.geometry.camera import ERPCamera
from panoomni.geometry.iou import nms_3d
from panoomni.geometry.structures import Detections
from panoomni.models.layers import Trainable, mean_or_zero
from panoomni.models.network import Spec
from panoomni.models.panogsdet import Gaussians, RoomTargets
from panoomni.models.panogsdet.head import decode_boxes, distance_iou
from panoomni.models.panogsdet.selection import by_class
from panoomni.models.panogsdet.surface import Surface, find_surface
from panoomni.ops.voxels import pool, voxelise
from panoomni_tr3d.network import SparseNetwork

_CODE, _PRIOR = 8, 0.01


@torch.no_grad()
def assign(places: Tensor, allowed: Tensor, centres: Tensor, positives: int) -> Tensor:
    """TR3D's rule: a box takes the locations nearest its centre, and a contested one goes to the nearer centre.

    Args:
        places: (V, 3) the locations, in metres.
        allowed: (V, M) whether each location is in each box's panorama and on the level of its class.
        centres: (M, 3) the boxes', in the frame of `places`.
        positives: The most locations for one box.

    Returns:
        (V,) each location's box, or M for the background.
    """
    distances = torch.where(allowed, (places[:, None] - centres).norm(dim=-1), math.inf)
    nearest = distances.topk(min(positives, len(places)), 0, largest=False)
    distances = torch.full_like(distances, math.inf).scatter_(0, nearest.indices, nearest.values)
    return F.pad(distances, (0, 1), value=torch.finfo(distances.dtype).max).argmin(1)


class PointCloud(nn.Module):
    """The coloured points of a range map. It has no weights, and stands where `PanoGSDetNetwork` expects a lifting.

    Args:
        feature_dim: That of the depth network, which is not used.
        grid_rows: There is a point for each pixel of a sphere with this many rows.
    """

    def __init__(self, feature_dim: int, *, grid_rows: int = 224) -> None:
        super().__init__()
        self.grid_rows = grid_rows

    def forward(self, surface: Surface, colours: Tensor) -> Gaussians:
        """Make the points.

        Args:
            surface: That of a batch.
            colours: RGB (B, 3, H, W) on its grid, from 0 to 1.

        Returns:
            The points in the surface's frame, as opaque Gaussians a pixel wide with no class and no features.
        """
        range_m, rgb = surface.at_known(surface.range_m), surface.at_known(colours.movedim(1, -1))
        centres, ones = surface.at_known(surface.rays) * range_m, torch.ones_like(range_m)
        radii_m, samples = range_m.expand(-1, 3) * math.pi / self.grid_rows / 2, surface.known.nonzero()[:, 0]
        return Gaussians(centres, radii_m, 0 * centres, ones[:, 0], ones, rgb[:, :0], rgb, samples)


@MODELS.register_module()
class TR3DDetector(Trainable):
    """Finds boxes in the coloured points with a sparse ResNet and a linear head. Its calls are `GaussianDetector`'s.

    Args:
        classes: The class names.
        lifting: The config of `PointCloud`.
        large_classes: The classes that the coarser level learns. The finer one learns the others.
        voxel_m: The side of the first voxels.
        stem_dim, dims, blocks, out_dim: Those of `SparseNetwork`. The defaults put the levels at 16 and 32 cm.
        positives: The most locations that learn one box.
        align_to_walls: Turn the voxel grid to the walls, as `GaussianDetector` can.
    """

    uses_features = False

    def __init__(
        self,
        classes: Sequence[str],
        lifting: Spec,
        large_classes: Sequence[str],
        voxel_m: float = 0.04,
        stem_dim: int = 64,
        dims: Sequence[int] = (64, 128, 128, 128),
        blocks: Sequence[int] = (3, 4, 6, 3),
        out_dim: int = 128,
        positives: int = 6,
        align_to_walls: bool = False,
    ) -> None:
        super().__init__()
        if unknown := [name for name in large_classes if name not in classes]:
            raise PanoOmniError(f"model.detector.large_classes has '{unknown[0]}'. Choose from {', '.join(classes)}.")
        if not len(dims) == len(blocks) >= 3:
            raise PanoOmniError("model.detector.dims and blocks need one number for each of three or more stages.")
        self.classes, self.class_levels = tuple(classes), [int(name in large_classes) for name in classes]
        self.voxel_m, self.cell_m = voxel_m, voxel_m * 2 ** (len(dims) - 2)
        self.positives, self.align_to_walls = positives, align_to_walls
        self.lifting, self.network = PointCloud(**lifting), SparseNetwork(stem_dim, dims, blocks, out_dim)
        self.head = nn.Linear(out_dim, _CODE + len(classes))
        with torch.no_grad():
            self.head.weight.normal_(std=0.01)
            self.head.bias.zero_()[_CODE:] = math.log(_PRIOR / (1 - _PRIOR))

    def _locations(self, points: Gaussians) -> tuple[Tensor, ...]:
        """For each location of both levels: its place, box code, class logits, panorama and level."""
        voxels, rows = voxelise(points.samples, points.centres, self.voxel_m)
        parts = []
        for level, (features, its) in enumerate(self.network(pool(points.colours - 0.5, rows, len(voxels)), voxels)):
            places, out, samples = (
                (its.cells[:, 1:] + 0.5) * self.cell_m * 2**level,
                self.head(features),
                its.cells[:, 0],
            )
            codes = torch.cat([places + out[:, :3], out[:, 3:_CODE]], -1)
            parts.append((places, codes, out[:, _CODE:], samples, torch.full_like(samples, level)))
        return tuple(map(torch.cat, zip(*parts, strict=True)))

    @torch.no_grad()
    def forward(
        self, range_m: Tensor, colours: Tensor, features: Tensor, score_thr: float, nms_iou_thr: float
    ) -> tuple[list[Detections], Gaussians]:
        """Detect the objects in a batch, with NMS within each class.

        Args:
            range_m, colours, features, score_thr, nms_iou_thr: As for `GaussianDetector`. `features` is not read.

        Returns:
            Each panorama's detections, and the batch's points. Both are in the panorama frame.
        """
        surface = find_surface(range_m, self.align_to_walls)
        points = self.lifting(surface, colours)
        _, codes, logits, samples, _ = self._locations(points)
        results = []
        for sample, turn_rad in enumerate(surface.turns_rad.tolist()):
            found = by_class(decode_boxes(codes[samples == sample]), logits[samples == sample].sigmoid(), score_thr)
            found = found[nms_3d(found.boxes, found.scores, nms_iou_thr, found.labels)]
            results.append(replace(found, boxes=turn_boxes(found.boxes, turn_rad)))
        return results, points.turned(surface.turns_rad)

    def loss(
        self,
        range_m: Tensor,
        colours: Tensor,
        features: Tensor,
        cameras: Sequence[ERPCamera],
        targets: Sequence[RoomTargets],
    ) -> dict[str, Tensor]:
        """Compute TR3D's two losses for a batch.

        Args:
            range_m, colours, features, cameras, targets: As for `GaussianDetector`. Only the boxes and labels teach.

        Returns:
            The focal `loss_class` and the DIoU `loss_box`.
        """
        surface = find_surface(range_m, self.align_to_walls)
        places, codes, logits, samples, levels = self._locations(self.lifting(surface, colours))
        turns_rad = surface.turns_rad.tolist()
        boxes = torch.cat([turn_boxes(one.boxes, -turn) for one, turn in zip(targets, turns_rad, strict=True)])
        boxes[:, 3:6].clamp_(min=0.01)  # a label may be flat
        labels = torch.cat([one.labels for one in targets])
        homes = torch.cat([torch.full_like(one.labels, index) for index, one in enumerate(targets)])
        allowed = (samples[:, None] == homes) & (levels[:, None] == labels.new_tensor(self.class_levels)[labels])
        owners = assign(places, allowed, boxes[:, :3], self.positives)
        positive, kinds = owners < len(boxes), len(self.classes)
        self.count_examples(count := int(positive.sum()))
        wanted = F.one_hot(F.pad(labels, (0, 1), value=kinds)[owners], kinds + 1)[:, :kinds].float()
        return {
            "loss_class": sigmoid_focal_loss(logits, wanted, reduction="sum") / max(count, 1),
            "loss_box": mean_or_zero(1 - distance_iou(decode_boxes(codes[positive]), boxes[owners[positive]])[1]),
        }
