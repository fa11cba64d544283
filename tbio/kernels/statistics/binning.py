"""Unsupervised discretisation of ``values[n, variables]`` into states numbered from 0.

A name that ends in an underscore overwrites ``values``.
"""

import torch
from torch import Tensor


def bin_by_deviation_(values: Tensor, threshold: float) -> Tensor:
    """Bin ``values[n, variables]`` below, within or above mean +/- ``threshold`` deviations."""
    squares = values.sub_(values.mean(0)).square()
    half_width = (squares.sum(0) / max(len(values) - 1, 1)).sqrt_().mul_(threshold)
    return torch.gt(values, half_width, out=squares).add_(values.ge_(-half_width)).int().byte()


def bin_by_width(values: Tensor, bins: int) -> Tensor:
    """Assign ``values[n, variables]`` to equal-width bins between each minimum and maximum."""
    lowest, highest = values.amin(0), values.amax(0)
    scaled = (values - lowest).div_(highest - lowest).nan_to_num_().mul_(bins)
    return scaled.clamp_(max=bins - 1).int()


def bin_by_integer(values: Tensor) -> Tensor:
    """Assign one state to each distinct truncated value of ``values[n, variables]``."""
    ascending, order = values.T.contiguous().trunc().sort(1)
    states = (ascending.diff(dim=1, prepend=ascending[:, :1]) > 0).cumsum(1, dtype=torch.int32)
    return torch.empty_like(states).scatter_(1, order, states).T
