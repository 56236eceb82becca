"""The Gaussian-guided detection head (the paper's section II-C), in the manner of TR3D, and its losses (equation 7)."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from panoomni.geometry.boxes import box_corners
from panoomni.geometry.iou import rotated_iou_3d
from panoomni.geometry.regions import box_regions, region_iou
from panoomni.geometry.structures import Rows
from panoomni.models.layers import Linear, mean_or_zero, mlp
from panoomni.models.panogsdet.blocks import ConvPair
from panoomni.models.panogsdet.gaussians import Gaussians
from panoomni.models.panogsdet.targets import BACKGROUND, UNSURE
from panoomni.ops.voxels import pool, voxelise

_CODE, _PRIOR = 8, 0.01
_MIN_OWNED_SHARE = 0.25  # of a cell's Gaussians, for it to belong to their box


@dataclass(frozen=True)
class Cells(Rows):
    """What the head predicts for each cell of foreground Gaussians.

    Attributes:
        places: (V, 3) the mean of their centres, in metres.
        codes: (V, 8) boxes as `decode_boxes` reads them.
        confidences: (V,) logits.
        class_logits: (V, classes).
        samples: (V,) each cell's panorama.
    """

    places: Tensor
    codes: Tensor
    confidences: Tensor
    class_logits: Tensor
    samples: Tensor


def decode_boxes(codes: Tensor) -> Tensor:
    """Decode TR3D's box codes. They give yaw only up to half a turn, and leave it free for a square box.

    Args:
        codes: (N, 8): the centre in metres, three log extents, and log(w / l) times the sine and cosine of 2 * yaw.

    Returns:
        Boxes (N, 7) as centre, length, width, height and yaw, in metres and radians, in the frame of the codes.
    """
    first, second, third = codes[:, 3:6].clamp(-6, 4).exp().unbind(-1)
    sin, cos = codes[:, 6], codes[:, 7] + 1e-6  # neither the angle nor the length has a gradient at zero
    ratio = torch.hypot(sin, cos).clamp(max=5).exp()
    length = (first + second) / (1 + ratio)
    return torch.cat([codes[:, :3], torch.stack([length, ratio * length, third + second, sin.atan2(cos) / 2], -1)], -1)


def distance_iou(pred: Tensor, gt: Tensor) -> tuple[Tensor, Tensor]:
    """Compare pairs of boxes.

    Args:
        pred: Boxes (N, 7) in metres and radians.
        gt: Boxes (N, 7) in the same frame.

    Returns:
        Their 3D IoU (N,) and their distance-IoU (N,).
    """
    iou, corners = rotated_iou_3d(pred, gt), torch.cat([box_corners(pred), box_corners(gt)], 1)
    diagonal2 = (corners.amax(1) - corners.amin(1)).square().sum(-1)
    return iou, iou - (pred[:, :3] - gt[:, :3]).square().sum(-1) / diagonal2.clamp(min=1e-9)


def _code_errors(codes: Tensor, gt: Tensor) -> Tensor:
    """Errors (N, 7) of codes (N, 8) in their own terms, against boxes (N, 7). IoU alone teaches these slowly."""
    boxes, twice_yaw = decode_boxes(codes), 2 * gt[:, 6]
    extents = torch.stack([boxes[:, 3:5].sum(-1) / gt[:, 3:5].sum(-1), boxes[:, 5] / gt[:, 5]], -1).log()
    oblong = (gt[:, 4:5] / gt[:, 3:4]).log() * torch.stack([twice_yaw.sin(), twice_yaw.cos()], -1)
    return torch.cat([2 * (codes[:, :3] - gt[:, :3]), extents, (codes[:, 6:] - oblong) / 2], -1).abs()


@torch.no_grad()
def assign(places: Tensor, rows: Tensor, owners: Tensor, boxes: Tensor, most: int) -> tuple[Tensor, Tensor]:
    """Assign cells to ground-truth boxes.

    Args:
        places: (V, 3) the cells, in metres.
        rows: (N,) each Gaussian's cell.
        owners: (N,) each Gaussian's row of `boxes`, or `BACKGROUND` or `UNSURE`.
        boxes: (M, 7) in the frame of `places`.
        most: The most positive cells for one box.

    Returns:
        Each cell's owner (V,), and a mask (V,) of the positives, which are a box's own cells nearest its centre.
    """
    kinds = len(boxes) - UNSURE
    votes = (
        torch.bincount(rows * kinds + owners - UNSURE, minlength=len(places) * kinds).view(len(places), kinds).float()
    )
    votes[:, BACKGROUND - UNSURE] *= _MIN_OWNED_SHARE / (1 - _MIN_OWNED_SHARE)
    cell_owners = votes.argmax(1) + UNSURE
    owned = cell_owners[:, None] == torch.arange(len(boxes), device=rows.device)
    distances = torch.where(owned, (places[:, None] - boxes[:, :3]).norm(dim=-1), math.inf)
    nearest = distances.topk(min(most, len(places)), 0, largest=False).indices
    return cell_owners, (torch.zeros_like(owned).scatter_(0, nearest, True) & owned).any(1)


class DetectionHead(nn.Module):
    """Pools Gaussians into cells, mixes them in a small sparse U-Net, and gives each a box and a confidence.

    Args:
        in_dim: The channels of a Gaussian's features.
        num_classes: The number of classes, without the background.
        dim: The channels of a cell's features.
        cell_m: The side of the finest cells.
        levels: The levels of the U-Net. Each has cells twice as large as the one before.
        foreground_thr: The least probability of being an object with which a Gaussian is given to the head.
        positives: The most cells that learn one box.
        image_share: This share of the IoU that confidence learns is that of the boxes' rectangles on the panorama. A
            lamp in plain view may miss its own box by a small error of range.
    """

    def __init__(
        self,
        in_dim: int,
        num_classes: int,
        *,
        dim: int = 96,
        cell_m: float = 0.16,
        levels: int = 3,
        foreground_thr: float = 0.3,
        positives: int = 18,
        image_share: float = 0.0,
    ) -> None:
        super().__init__()
        self.cell_m, self.foreground_thr, self.positives = cell_m, foreground_thr, positives
        self.image_share = image_share
        self.embed = nn.Sequential(Linear(in_dim + 7, dim), nn.GELU())
        self.down = nn.ModuleList(ConvPair(dim, 3) for _ in range(levels))
        self.coarsen = nn.ModuleList(nn.Linear(dim + 3, dim) for _ in range(levels - 1))
        self.refine = nn.ModuleList(mlp(dim + 3, dim, dim) for _ in range(levels - 1))
        last = nn.Linear(dim, _CODE + 1 + num_classes)
        self.out = nn.Sequential(nn.LayerNorm(dim), nn.Linear(dim, dim), nn.GELU(), last)
        with torch.no_grad():
            last.weight.normal_(std=0.01)
            last.bias.zero_()[3:6] = torch.tensor([1.0, 0.4, 0.4]).log()
            last.bias[_CODE] = math.log(_PRIOR / (1 - _PRIOR))

    def forward(self, gaussians: Gaussians) -> tuple[Cells, Tensor]:
        """Predict a box for each cell.

        Args:
            gaussians: The N foreground Gaussians of a batch.

        Returns:
            The cells, in the Gaussians' frame, and each Gaussian's row (N,) among them.
        """
        voxels, rows = voxelise(gaussians.samples, gaussians.centres, self.cell_m)
        samples, count = voxels.cells[:, 0], len(voxels)
        within = 2 * (gaussians.centres / self.cell_m - voxels.cells[rows, 1:]) - 1
        cues = [gaussians.features, within, gaussians.radii_m / self.cell_m, gaussians.opacities[:, None]]
        features, skips = pool(self.embed(torch.cat(cues, -1)), rows, count), []
        for level, convs in enumerate(self.down):
            features = features + convs(features, voxels)
            if level < len(self.coarsen):
                corners = 2.0 * (voxels.cells[:, 1:] & 1) - 1
                voxels, parents = voxels.coarser()
                skips.append((features, corners, parents))
                features = pool(F.gelu(self.coarsen[level](torch.cat([features, corners], -1))), parents, len(voxels))
        for refine in self.refine:
            finer, corners, parents = skips.pop()
            features = finer + refine(torch.cat([features.index_select(0, parents), corners], -1))
        out, places = self.out(features), pool(gaussians.centres, rows, count)
        codes = torch.cat([places + out[:, :3], out[:, 3:_CODE]], -1)
        # The Gaussians' class is the starting point, which the wider view of the head corrects.
        class_logits = (pool(gaussians.probs[:, :-1], rows, count) + 1e-4).log() + out[:, _CODE + 1 :]
        return Cells(places, codes, out[:, _CODE], class_logits, samples), rows


def head_losses(
    cells: Cells,
    owners: Tensor,
    positive: Tensor,
    boxes: Tensor,
    labels: Tensor,
    iou_aware: bool,
    image_share: float = 0.0,
) -> dict[str, Tensor]:
    """L_reg and L_conf of equation 7, with an L1 loss on the box code and a cross-entropy on the class.

    Args:
        cells: The head's V predictions.
        owners: (V,) from `assign`.
        positive: (V,) from `assign`.
        boxes: Ground truth (M, 7) in the cells' frame, in metres and radians.
        labels: (M,) their classes.
        iou_aware: The target of a positive's confidence is its box's IoU. Otherwise it is 1, under the focal loss.
        image_share: See `DetectionHead`.

    Returns:
        The scalars `loss_box`, `loss_code`, `loss_confidence` and `loss_class`, unweighted.
    """
    codes, gt = cells.codes[positive], boxes[owners[positive]]
    gt[:, 3:6].clamp_(min=0.01)  # a label may be flat
    iou, diou = distance_iou(decode_boxes(codes), gt)
    if iou_aware:
        quality = iou.detach()
        if image_share:
            regions = box_regions(torch.cat([decode_boxes(codes.detach()), gt]))
            quality = quality.lerp(region_iou(regions[: len(gt)], regions[len(gt) :]).diagonal(), image_share)
        targets = torch.zeros_like(cells.confidences).masked_scatter(positive, quality)
        errors = F.binary_cross_entropy_with_logits(cells.confidences, targets, reduction="none")
        errors = errors * (cells.confidences.sigmoid() - targets).square()
    else:
        from torchvision.ops import sigmoid_focal_loss  # torchvision takes a second to import

        errors = sigmoid_focal_loss(cells.confidences, positive.float())
    owned = owners >= 0
    class_errors = F.cross_entropy(cells.class_logits[owned], labels[owners[owned]], reduction="none")
    # Each box counts once, however many cells it has.
    class_errors = class_errors / torch.bincount(owners[owned], minlength=1)[owners[owned]]
    return {
        "loss_box": mean_or_zero(1 - diou),
        "loss_code": mean_or_zero(_code_errors(codes, gt)),
        "loss_confidence": (errors * (owners != UNSURE)).sum() / max(len(iou), 1),
        "loss_class": class_errors.sum() / max(len(boxes), 1),
    }
