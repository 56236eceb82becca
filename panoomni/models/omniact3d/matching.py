"""Pairing hypotheses with the ground truth, and the error between them."""

import torch
import torch.nn.functional as F
from torch import Tensor

from panoomni.geometry.boxes import states_to_boxes, wrap_states
from panoomni.geometry.range_error import MATCH_DISTANCES_M
from panoomni.geometry.regions import box_regions, region_iou, region_share
from panoomni.geometry.structures import Targets

MIN_IOU = 0.3


@torch.no_grad()
def match(regions: Tensor, scores: Tensor, labels: Tensor, targets: Targets) -> tuple[Tensor, Tensor]:
    """Hungarian matching within each class on seam-aware 2D IoU, with a preference for confident hypotheses.

    Args:
        regions: (N, 4) where the hypotheses lie on the panorama; see `panoomni.geometry.regions`.
        scores: (N,) their confidence, from 0 to 1.
        labels: (N,) their classes.
        targets: The ground truth.

    Returns:
        Indices (P,) of hypotheses, and (P,) of their ground truth.
    """
    from scipy.optimize import linear_sum_assignment  # only training needs it

    iou = region_iou(regions, box_regions(targets.boxes))
    allowed = (iou >= MIN_IOU) & (labels[:, None] == targets.labels)
    gain = torch.where(allowed, iou + 0.5 * scores[:, None], 0).cpu().numpy()
    pred, gt = (torch.as_tensor(index, device=iou.device) for index in linear_sum_assignment(gain, maximize=True))
    kept = allowed[pred, gt]
    return pred[kept], gt[kept]


def is_judged(regions: Tensor, pred: Tensor, targets: Targets) -> Tensor:
    """Which hypotheses are known to be right or wrong: all but the unmatched ones that lie in an unlabelled region.

    Args:
        regions: (N, 4) where the hypotheses lie on the panorama.
        pred: (P,) the rows that match the ground truth.
        targets: The ground truth.

    Returns:
        (N,) booleans.
    """
    return ~(region_share(regions, targets.unlabelled) > 0.5).any(-1).index_fill(0, pred, False)


def smooth_error(residuals: Tensor) -> Tensor:
    """The elementwise smooth L1 error.

    Args:
        residuals: (...) relative errors or radians.

    Returns:
        (...).
    """
    return F.smooth_l1_loss(residuals, torch.zeros_like(residuals), reduction="none", beta=0.02)


def state_error(states: Tensor, truth: Tensor) -> Tensor:
    """The error of each value of a state. Yaw counts modulo a half turn, because front and back are AGHE's job.

    Args:
        states: (N, 7) spherical states.
        truth: (N, 7) those of the ground truth.

    Returns:
        (N, 7).
    """
    residuals = wrap_states(states - truth)
    return torch.cat([smooth_error(residuals[:, :6]), 0.1 * residuals[:, 6:].sin().square()], -1)


def centre_error_m(states: Tensor, truth: Tensor) -> Tensor:
    """The distance on the ground between boxes and their ground truth.

    Args:
        states: (N, 7) spherical states.
        truth: (N, 7) those of the ground truth.

    Returns:
        (N,) in metres.
    """
    return (states_to_boxes(states)[:, :2] - states_to_boxes(truth)[:, :2]).norm(dim=-1)


def match_quality(states: Tensor, pred: Tensor, gt_states: Tensor) -> Tensor:
    """The share of `MATCH_DISTANCES_M` that each box is within, which a 3D score should predict.

    Args:
        states: (N, 7) spherical states.
        pred: (P,) the rows that match the ground truth. The others get 0.
        gt_states: (P, 7) the ground truth of those.

    Returns:
        (N,) from 0 to 1.
    """
    within = centre_error_m(states[pred].detach(), gt_states)[:, None] < states.new_tensor(MATCH_DISTANCES_M)
    return states.new_zeros(len(states)).index_put((pred,), within.float().mean(-1))


def range_likelihood_loss(log_errors: Tensor, log_range_spreads: Tensor) -> Tensor:
    """The negative log likelihood of range errors, under Student's t with four degrees of freedom.

    Its heavy tails keep a wrong match from widening every spread.

    Args:
        log_errors: (N,) in log range.
        log_range_spreads: (N,) the predicted scale of each.

    Returns:
        (N,), up to a constant.
    """
    return log_range_spreads.log() + 2.5 * (1 + (log_errors / log_range_spreads) ** 2 / 4).log()
