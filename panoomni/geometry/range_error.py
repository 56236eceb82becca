"""What the doubt of a box's range means for its score."""

import math

import torch
from torch import Tensor

MATCH_DISTANCES_M = (0.5, 1.0, 2.0, 4.0)  # a box's 3D score is the share of these that it is within, as in nuScenes' AP


def match_probability(spreads_m: Tensor) -> Tensor:
    """The share of `MATCH_DISTANCES_M` that a box is expected to be within.

    Args:
        spreads_m: (N,) the standard deviation of each box's range.

    Returns:
        (N,) from 0 to 1.
    """
    return torch.erf(spreads_m.new_tensor(MATCH_DISTANCES_M) / (math.sqrt(2) * spreads_m[:, None])).mean(-1)
