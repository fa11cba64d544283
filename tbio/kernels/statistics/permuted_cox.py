"""Cox score tests under many permutations of one outcome, as matrix products.

All permutations have the same risk sets but for the order of their rows, so nothing is sorted.
"""

import torch
from torch import Tensor

from tbio.kernels.statistics.correlation import normalize_columns

_BYTES_PER_SUM = 8
_MIN_VARIANCE = 1e-6  # of a column of norm 1; below it is rounding noise


def compute_permuted_cox_scores(
    x: Tensor, time: Tensor, event: Tensor, orders: Tensor, chunk_bytes: int
) -> Tensor:
    """Return z ``[permutations, genes]`` of ``x[n, genes]``, with NaN as its gene's mean.

    Each of ``orders[permutations, n]`` indexes ``time`` and ``event``. Ties are exact.
    """
    x, times = normalize_columns(x), time[event].unique()[:, None]
    at_risk = (time >= times).to(x.dtype)
    failed, sizes = ((time == times) & event).sum(1), at_risk.sum(1)
    tie_weights = failed * (sizes - failed) / (sizes - 1).clamp(min=1)
    scores = (event.to(x.dtype) - (failed / sizes) @ at_risk)[orders] @ x
    squares = ((tie_weights / sizes) @ at_risk)[orders] @ x.square()
    mean_weights = at_risk * (tie_weights.sqrt() / sizes)[:, None]
    batches = orders.split(chunk_bytes // (_BYTES_PER_SUM * len(times) * x.shape[1] + 1) + 1)
    squared_means = [(mean_weights[:, batch] @ x).square_().sum(0) for batch in batches]
    variances = squares - torch.cat(squared_means)
    return torch.where(variances > _MIN_VARIANCE, scores * variances.rsqrt(), 0.0)
