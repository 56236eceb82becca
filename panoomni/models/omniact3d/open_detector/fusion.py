"""Fusing the learnt box with the lift's, each by its own variance."""

import math
from dataclasses import replace

import torch
import torch.nn.functional as F
from mmengine.registry import MODELS
from torch import Tensor, nn

from panoomni.geometry.boxes import boxes_to_states, wrap_states
from panoomni.geometry.range_error import match_probability
from panoomni.geometry.structures import Targets
from panoomni.models.layers import Trainable, full_precision, mean_or_zero, zero_linear
from panoomni.models.omniact3d.interface import Hypotheses
from panoomni.models.omniact3d.matching import (
    is_judged,
    match,
    match_quality,
    range_likelihood_loss,
    state_error,
)
from panoomni.models.omniact3d.open_detector.detector import Features

_CODE_DIM = 22
_USUAL_LOG_RANGE, _BIAS_TREND = 2.7, 0.5  # a shared bias may grow with the range
_DIRECTION_SHARE, _SIZE_SPREAD = 0.04, 0.15  # first guesses, which training scales


def fuse(gaps: Tensor, lift_spreads: Tensor, learnt_spreads: Tensor, shared: Tensor) -> tuple[Tensor, Tensor]:
    """Combine two independent Gaussian estimates of K values for each of N objects.

    Args:
        gaps: (N, K) the learnt estimate minus the lift's.
        lift_spreads: (N, K) the standard deviations of the lift's.
        learnt_spreads: (N, K) those of each learnt estimate's own error.
        shared: (K, N, N) the covariance of a further error that learnt estimates have in common.

    Returns:
        What to add (N, K) to the lift's estimate, and the standard deviations (N, K) of the result.
    """
    variances = lift_spreads.T.double() ** 2
    precision = torch.linalg.inv_ex(torch.diag_embed(variances + learnt_spreads.T**2) + shared).inverse
    steps = variances * (precision @ gaps.T[..., None].double())[..., 0]
    return steps.T.float(), (variances - variances**2 * precision.diagonal(dim1=1, dim2=2)).sqrt().T.float()


@MODELS.register_module()
class Fusion(Trainable):
    """Weighs the box that the memory, ERGA-Ray and VARC give against the lift's, and learns how far each is trusted.

    Args:
        hidden_dim: Its channels.
        corrects_lift: Also learn the lift's biases and the scores. These belong to one dataset's cameras and labels.
        reach_m: Beyond this range the learnt one is trusted ever less. The geometry branch saw few objects there,
            and places them too near.
        unfamiliar_noise: On images unlike those of training, the learnt range and sizes have this further relative
            error. It is not applied in training.
        unfamiliar_bias: And this one, which the objects of one class in one image share. The lift measures it.
    """

    def __init__(
        self,
        hidden_dim: int = 64,
        corrects_lift: bool = True,
        reach_m: float = 40.0,
        unfamiliar_noise: float = 0.0,
        unfamiliar_bias: float = 0.0,
    ) -> None:
        super().__init__()
        self.corrects_lift, self.reach_m = corrects_lift, reach_m
        self.unfamiliar_noise, self.unfamiliar_bias = unfamiliar_noise, unfamiliar_bias
        hidden = (nn.Linear(_CODE_DIM, hidden_dim), nn.GELU(), nn.Linear(hidden_dim, hidden_dim), nn.GELU())
        self.judge = nn.Sequential(*hidden, zero_linear(hidden_dim, 14))

    @staticmethod
    def _code(features: Features, gaps: Tensor, learnt_spreads: Tensor) -> Tensor:
        """(N, 22) values of about unit size that rolling the panorama does not change."""
        proposals, lifted = features.proposals, features.lifted
        values = [
            lifted.log_range_spreads.log() + 2.5,
            learnt_spreads.log() + 2.5,
            lifted.states[:, 0] - _USUAL_LOG_RANGE,
        ]
        values += [lifted.soundness, proposals.scores.logit(1e-3) / 3, (2 * lifted.states[:, 6]).cos()]
        values += [(5 * gaps[:, 0]).tanh(), (5 * gaps[:, 0]).tanh().abs(), proposals.spans_rad[:, 1].log() + 2.5]
        stretch = 5 * (lifted.states[:, 3:6] - features.priors.log_sizes)
        blocks = [torch.stack(values, -1), proposals.cut, features.priors.log_sizes, stretch, 5 * gaps[:, 3:]]
        return torch.cat(blocks, -1).clamp(-3, 3)

    @full_precision
    def forward(self, hypotheses: Hypotheses, features: Features) -> Hypotheses:
        """Fuse the boxes of one panorama.

        Args:
            hypotheses: N learnt boxes, with the spreads of their ranges.
            features: The N proposals that they were decoded for, and the lift of each.

        Returns:
            The hypotheses with new states, spreads and scores. The headings are the lift's.
        """
        assert hypotheses.log_range_spreads is not None
        proposals, lifted = features.proposals, features.lifted
        gaps = wrap_states(hypotheses.states - lifted.states)[:, :6]
        outputs = self.judge(self._code(features, gaps, hypotheses.log_range_spreads))
        distrust, lift_distrust, biases, score_shift = (3 * (outputs / 3).tanh()).split([6, 1, 6, 1], -1)
        directions, sizes = _DIRECTION_SHARE * proposals.spans_rad, torch.full_like(gaps[:, 3:], _SIZE_SPREAD)
        own = torch.cat(
            [lifted.log_range_spreads[:, None] * lift_distrust.exp(), directions, features.priors.spreads], -1
        )
        beyond = 2 * (lifted.states[:, :1] - math.log(self.reach_m)).relu()
        learnt = torch.cat([hypotheses.log_range_spreads[:, None] + beyond, 2 * directions, sizes], -1) * distrust.exp()
        # The head only adjusts a class's usual size, so it cannot size a class that has none.
        learnt = learnt.hypot(F.pad(3 * features.priors.scale_spreads[:, None].expand(-1, 3), (3, 0)))
        biases, score_shift = self.corrects_lift * 0.5 * biases * own.detach(), self.corrects_lift * score_shift[:, 0]

        unfamiliar = gaps.new_tensor([1, 0, 0, 1, 1, 1]).repeat(len(gaps), 1) * (not self.training)
        # Where a class's usual size depends on the country, the lift has only guessed its length and width.
        unfamiliar[:, 3:5] *= features.priors.log_growths[:, :2] == 0
        far = lifted.states[:, 0] - _USUAL_LOG_RANGE
        shared = (proposals.labels[:, None] == proposals.labels) * (1 + _BIAS_TREND**2 * far[:, None] * far)
        shared = self.unfamiliar_bias**2 * unfamiliar.T[..., None] * shared
        steps, spreads = fuse(gaps - biases, own, learnt.hypot(self.unfamiliar_noise * unfamiliar), shared)
        states = wrap_states(lifted.states + F.pad(biases + steps, (0, 1)))
        within = match_probability(spreads[:, 0] * states[:, 0].detach().exp())
        quality = ((lifted.soundness * within).logit(1e-4) + score_shift).sigmoid()
        cues = torch.stack([proposals.scores, quality, proposals.scores * quality.sqrt()], -1)
        return replace(hypotheses, states=states, cues=cues, log_range_spreads=spreads[:, 0])

    def loss(self, hypotheses: Hypotheses, features: Features, targets: Targets) -> dict[str, Tensor]:
        """The error of the fused boxes, the likelihood of that error, and with `corrects_lift` the scores' error.

        Args:
            hypotheses, features: As for `forward`.
            targets: The ground truth.

        Returns:
            The scalars `loss_box`, `loss_spread` and `loss_score`.
        """
        fused = self(hypotheses, features)
        pred, gt = match(fused.regions, fused.cues[:, 0], fused.labels, targets)
        self.count_examples(len(pred))
        matched, truth = fused[pred], boxes_to_states(targets.boxes[gt])
        errors = state_error(matched.states, truth)[:, :6] * truth.new_tensor([5, 5, 5, 1, 1, 1])
        surprise = range_likelihood_loss(matched.states[:, 0] - truth[:, 0], matched.log_range_spreads)
        judged = is_judged(fused.regions, pred, targets) & ~features.proposals.from_labels & self.corrects_lift
        quality = match_quality(fused.states, pred, truth)
        with torch.autocast(quality.device.type, enabled=False):
            score_error = F.binary_cross_entropy(fused.scores**2, quality, reduction="none")
        return {
            "loss_box": mean_or_zero(errors),
            "loss_spread": 0.2 * mean_or_zero(surprise),
            "loss_score": mean_or_zero(score_error[judged]),
        }
