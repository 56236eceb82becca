"""From 2D rectangles to 3D boxes by geometry alone.

For each of a fan of headings, the box is fitted whose outline touches the rectangle's four edges, whose size is usual
for its class and whose bottom is on the ground. The headings are then weighed by how well they fit, and by how well
they line up with the rest of the scene. A first fit hardly trusts the ground. It locates the ground, and
tells a scene of large cars from one of small cars, for a second fit.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from panoomni.geometry.boxes import box_points, states_to_boxes, wrap_states
from panoomni.geometry.range_error import match_probability
from panoomni.geometry.sphere import points_to_angles
from panoomni.geometry.structures import Rows
from panoomni.geometry.views import to_view_frame, window_rays
from panoomni.models.layers import full_precision
from panoomni.models.omniact3d.open_detector.ground import ground_from_others
from panoomni.models.omniact3d.open_detector.priors import PriorTable
from panoomni.models.omniact3d.open_detector.proposals import Proposals, edge_probes

HEADINGS = 24
FIRST_STEPS, SECOND_STEPS = 4, 2
# Standard deviations of what is measured and assumed.
EDGE_NOISE_SHARE = (0.08, 0.08, 0.015, 0.015)  # of the rectangle's width or height
EDGE_NOISE_RAD = 0.002
FIRST_GROUND_NOISE_M, FIRST_GROUND_SLOPE = 0.3, 0.04
_TRUST_POWER = 8  # only objects that the 2D detector is sure of shape the ground
USUAL_CAMERA_HEIGHT_M, CAMERA_HEIGHT_NOISE_M = 1.5, 0.4
# How much of an edge's weight is left when the box reaches beyond it and the rest may be out of sight.
CUT_WEIGHT, HIDDEN_WEIGHTS = 0.03, (0.3, 0.3, 0.15, 0.15)
# And how much of its quality, if any edge is cut and for each that is hidden: such boxes are often not whole objects.
CUT_QUALITY, HIDDEN_QUALITY = 0.7, 0.9
ALIGNED_SHARE, ALIGNED_SHARPNESS = 0.8, 4.0
_OUTWARD = (1.0, -1.0, 1.0, -1.0)


@dataclass(frozen=True)
class Lifted(Rows):
    """What the lift gives.

    Attributes:
        states: (N, 7) spherical states.
        log_range_spreads: (N,) standard deviations.
        soundness: (N,) from 0 to 1. It is low for a box that fits badly, or that may be only part of an object.
        fits: (N, HEADINGS, 7) the state at each heading, with `weights` (N, HEADINGS), its probability.
    """

    states: Tensor
    log_range_spreads: Tensor
    soundness: Tensor
    fits: Tensor
    weights: Tensor

    @property
    def qualities(self) -> Tensor:
        """The probability (N,) that each counts as a match."""
        return self.soundness * match_probability(self.log_range_spreads * self.states[:, 0].exp())

    @property
    def logits(self) -> Tensor:
        """The qualities as logits (N,)."""
        return self.qualities.logit(1e-3)


def _hidden_edges(proposals: Proposals) -> Tensor:
    """Edges (N, 4) that run behind a nearer object, which is one that reaches lower in the image."""
    probes = edge_probes(torch.full_like(proposals.spans_rad, 0.05))
    held = proposals.hold(window_rays(proposals.axes, proposals.windows, probes))
    bottom = proposals.regions[:, 2]
    in_front = (bottom < bottom[:, None]) & (proposals.scores > 0.7) & ~proposals.from_labels
    return (held & in_front[..., None]).any(1).unflatten(1, (4, 5)).sum(-1) >= 3


class _Fit:
    """Weighted least squares on states (N, headings, trials, 7), whose last entry stays fixed."""

    def __init__(self, proposals: Proposals, priors: PriorTable, level_m: Tensor) -> None:
        self.axes, self.windows = proposals.axes[:, None, None], proposals.windows[:, None, None]
        self.priors = priors
        # Sizes that share a factor: errors along that direction count for less.
        steepness = (1 / priors.spreads).norm(dim=-1, keepdim=True)
        self.shared = (1 / priors.spreads / steepness)[:, None, None]
        self.forgiven = (1 - (1 + (priors.scale_spreads[:, None] * steepness) ** 2).rsqrt())[:, None, None]
        spans = proposals.spans_rad
        noise = spans.repeat_interleave(2, -1) * spans.new_tensor(EDGE_NOISE_SHARE) + EDGE_NOISE_RAD
        hidden = _hidden_edges(proposals)
        beyond = torch.where(proposals.cut, CUT_WEIGHT, torch.where(hidden, spans.new_tensor(HIDDEN_WEIGHTS), 1.0))
        self.wholeness = CUT_QUALITY ** proposals.cut.any(-1).float() * HIDDEN_QUALITY ** hidden.sum(-1)
        self.bottom_noise_rad = noise[:, 3] / beyond[:, 3]
        self.edge_scale, self.beyond_weight = (spans.new_tensor(_OUTWARD) / noise)[:, None, None], beyond[:, None, None]

        centre = window_rays(proposals.axes, proposals.windows, spans.new_tensor([[0.5, 0.5]]))[:, 0]
        lon, lat = points_to_angles(centre)
        length, width, height = priors.log_sizes.exp().T
        rho = height / spans[:, 1] * lat.cos() + (length + width) / 4
        # An object of any size starts at the size that puts it on the ground.
        drop_m = rho * lat.tan() - height / 2
        loose = (priors.scale_spreads > 0) & priors.grounded & (drop_m < 0)
        log_scale = torch.where(loose, (level_m / drop_m).clamp(0.05, 10).log(), 0)
        log_sizes = priors.log_sizes.T + log_scale
        start = torch.cat([torch.stack([rho.log() + log_scale, lon, lat, *log_sizes], -1), lon[:, None]], -1)
        self.states = start[:, None, None].repeat(1, HEADINGS, 1, 1)
        self.states[..., 0, 6] = torch.arange(HEADINGS, device=lon.device) * math.tau / HEADINGS

    def _angles(self, boxes: Tensor, outlines: Tensor) -> tuple[Tensor, Tensor]:
        # A CPU's atan2 is several times as fast on contiguous values.
        x, y, z = to_view_frame(self.axes, box_points(boxes, outlines)).movedim(-1, 0).contiguous()
        return torch.atan2(y, x), torch.atan2(z, x)

    def touching_points(self, states: Tensor) -> Tensor:
        """The outline's leftmost, rightmost, top and bottom points (N, headings, 1, 4, 3)."""
        outlines = self.priors.outlines[:, None, None]
        across, up = self._angles(states_to_boxes(states), outlines)
        extremes = torch.stack([across, -across, up, -up], -2).argmax(-1)
        return outlines.take_along_dim(extremes[..., None], -2)

    def residuals(self, states: Tensor, touching: Tensor, ground_m: Tensor, ground_noise_m: Tensor) -> Tensor:
        """Four edges, three sizes and the ground (N, headings, trials, 8), in standard deviations."""
        boxes = states_to_boxes(states)
        across, up = self._angles(boxes, touching)
        excess = (torch.cat([across[..., :2], up[..., 2:]], -1) - self.windows) * self.edge_scale
        sizes = (states[..., 3:6] - self.priors.log_sizes[:, None, None]) / self.priors.spreads[:, None, None]
        sizes = sizes - self.forgiven * self.shared * (sizes * self.shared).sum(-1, keepdim=True)
        ground = (boxes[..., 2] - boxes[..., 5] / 2 - ground_m[:, None, None]) * (
            self.priors.grounded / ground_noise_m
        )[:, None, None]
        # A heavy tail, for people on stairs and cars on bridges.
        ground = 2 * torch.asinh(ground / 2)
        return torch.cat([torch.where(excess > 0, excess * self.beyond_weight, excess), sizes, ground[..., None]], -1)

    def solve(self, steps: int, ground_m: Tensor, ground_noise_m: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Fit on, to ground heights (N,). Returns states (N, headings, 7), squared misfits and log range variances."""
        states, delta = self.states, 1e-3
        nudges = delta * torch.eye(7, device=states.device).roll(1, 0)
        nudges[0] = 0
        for _ in range(steps):
            residuals = self.residuals(states + nudges, self.touching_points(states), ground_m, ground_noise_m)
            jacobian = ((residuals[..., 1:, :] - residuals[..., :1, :]) / delta).double()
            normal = jacobian @ jacobian.mT + torch.eye(6, device=states.device)
            covariance = torch.linalg.inv_ex(normal).inverse  # `inv` would wait for a GPU, to check it
            step = (covariance @ jacobian @ residuals[..., :1, :].mT.double()).mT.float()
            states[..., :6] -= step / (step.abs().amax(-1, keepdim=True) / 0.3).clamp(min=1)
            states[..., 2].clamp_(-1.4, 1.4)
        misfits = self.residuals(states, self.touching_points(states), ground_m, ground_noise_m).square().sum(-1)
        return states[:, :, 0], misfits[..., 0], covariance[..., 0, 0].float()


def _heading_weights(states: Tensor, misfits: Tensor, proposals: Proposals, priors: PriorTable) -> Tensor:
    """The probability (N, headings) of each heading, given the direction in which the whole scene runs."""
    facing = torch.where(priors.faces_camera, -1.0, 1.0)[:, None] * states[..., 6].cos()
    weights = (0.5 * facing - misfits / 2).softmax(-1)
    scene_yaws = torch.arange(36, device=states.device) * math.pi / 72
    gaps = (states[..., 6] + states[..., 1])[..., None] - scene_yaws
    affinity = (ALIGNED_SHARPNESS * (4 * gaps).cos()).softmax(1) * HEADINGS
    affinity = torch.lerp(torch.ones_like(affinity), affinity, ALIGNED_SHARE * priors.aligned[:, None, None])
    joint = weights[..., None] * affinity
    scene = (joint.sum(1).log() * proposals.scores[:, None] ** 2).sum(0).softmax(0)
    return (joint / joint.sum(1, keepdim=True) * scene).sum(-1)


def blend_fits(states: Tensor, weights: Tensor) -> Tensor:
    """Make one state from the fits at all headings.

    Args:
        states: (N, headings, 7) spherical states.
        weights: (N, headings) their probabilities.

    Returns:
        (N, 7) spherical states.
    """
    mean = (weights[..., None] * states).sum(1)
    # Headings do not average across modes: take the likeliest, refined by its neighbours.
    yaws = states[..., 6]
    near = ((yaws[..., None] - yaws[:, None]).cos() > 0.8).float()
    mode = (near @ weights[..., None] + 1e-3 * weights[..., None]).argmax(1, keepdim=True)
    local = near.take_along_dim(mode, 1)[:, 0] * weights
    mean[:, 6] = torch.atan2((local * yaws.sin()).sum(1), (local * yaws.cos()).sum(1))
    return wrap_states(mean)


def _summarise(states: Tensor, misfits: Tensor, variances: Tensor, proposals: Proposals, priors: PriorTable) -> Lifted:
    weights = _heading_weights(states, misfits, proposals, priors)
    mean = blend_fits(states, weights)
    spreads = (weights * (variances + (states[..., 0] - mean[:, :1]) ** 2)).sum(1).sqrt()
    return Lifted(mean, spreads, 1 / (1 + misfits.amin(1) / 8), states.clone(), weights)


def _first_fit(
    proposals: Proposals, priors: PriorTable, camera_height_m: float | None
) -> tuple[Lifted, _Fit, Tensor, float]:
    """Its result and its state, the level ground's height (N,) under each object, and the uncertainty of that."""
    height_m, height_noise_m = (
        (camera_height_m, 0.0) if camera_height_m else (USUAL_CAMERA_HEIGHT_M, CAMERA_HEIGHT_NOISE_M)
    )
    level_m = priors.kerbs_m - height_m
    fit = _Fit(proposals, priors, level_m)
    loose_m = FIRST_GROUND_NOISE_M + height_noise_m + FIRST_GROUND_SLOPE * fit.states[:, 0, 0, 0].exp()
    return _summarise(*fit.solve(FIRST_STEPS, level_m, loose_m), proposals, priors), fit, level_m, height_noise_m


@torch.no_grad()
@full_precision
def rough_boxes(proposals: Proposals, priors: PriorTable, camera_height_m: float | None) -> Tensor:
    """The first fit of `lift` alone, in which no proposal moves another's ground.

    Args:
        proposals: N rectangles.
        priors: A row for each.
        camera_height_m: The camera's height above the ground. With None it is estimated with the ground.

    Returns:
        Boxes (N, 7) in the panorama frame.
    """
    return states_to_boxes(_first_fit(proposals, priors, camera_height_m)[0].states)


@torch.no_grad()
@full_precision
def lift(proposals: Proposals, priors: PriorTable, camera_height_m: float | None, plane_share: float = 0) -> Lifted:
    """Fit a 3D box to each proposal.

    Args:
        proposals: N rectangles.
        priors: A row for each.
        camera_height_m: The camera's height above the ground. With None it is estimated with the ground.
        plane_share: The share of scenes whose ground is one tilted plane.

    Returns:
        The N states, with their uncertainty and their fits at each heading.
    """
    first, fit, level_m, height_noise_m = _first_fit(proposals, priors, camera_height_m)
    boxes = states_to_boxes(first.states)
    bottoms_m = boxes[:, 2] - boxes[:, 5] / 2
    variances = (bottoms_m * first.log_range_spreads) ** 2 + (fit.bottom_noise_rad * boxes[:, :3].norm(dim=-1)) ** 2
    variances += priors.kerbs_m**2
    trust = (priors.grounded * (priors.scale_spreads == 0) * proposals.scores**_TRUST_POWER).clamp(min=1e-8)
    farther = priors.log_growths[:, 2]  # the range follows from the height
    rises_m = torch.stack([bottoms_m, bottoms_m * farther.exp()]) - level_m
    rises_m, spreads_m, large = ground_from_others(
        boxes[:, :2], rises_m, variances / trust, height_noise_m, plane_share
    )
    fit.priors = replace(priors, log_sizes=priors.log_sizes + large * priors.log_growths)
    second = _summarise(*fit.solve(SECOND_STEPS, level_m + rises_m, spreads_m.hypot(priors.kerbs_m)), proposals, priors)
    spreads = (second.log_range_spreads**2 + large * (1 - large) * farther**2).sqrt()
    return replace(second, log_range_spreads=spreads, soundness=second.soundness * fit.wholeness)
