"""Errors of a range map."""

from torch import Tensor

KEYS = ("AbsRel", "RMSE", "delta1")


def depth_errors(range_m: Tensor, true_m: Tensor) -> dict[str, float] | None:
    """`KEYS` over the pixels of maps (H, W) in metres where the true range is above 0, or None if it is nowhere.

    Nothing is rescaled, and a pixel with no prediction counts as one of 0 m. RMSE is in metres.
    """
    known = true_m > 0
    if not known.any():
        return None
    range_m, true_m = range_m[known], true_m[known]
    errors, within = range_m - true_m, (range_m < 1.25 * true_m) & (true_m < 1.25 * range_m)
    values = ((errors.abs() / true_m).mean(), errors.square().mean().sqrt(), within.float().mean())
    return {key: float(value) for key, value in zip(KEYS, values, strict=True)}
