"""The exact probability that several random sets share many items (Wang et al. 2015)."""

from collections.abc import Sequence
from math import lgamma, log

import torch
from torch import Tensor


def compute_intersection_score(
    overlap: int, sizes: Sequence[int], population: int, device: torch.device
) -> float:
    """Return -log10 P(random sets of ``sizes`` have at least ``overlap`` items in common).

    Each further set keeps a hypergeometric part of the intersection so far. Only counts of at least
    ``overlap`` are tracked, in log space to avoid underflow.
    """
    smallest, *others = sorted(sizes)
    if not overlap:
        return 0.0
    counts = torch.arange(overlap, smallest + 1, dtype=torch.float64, device=device)
    before, after = counts[:, None], counts
    kept = _compute_log_binomial(before, after)
    log_probabilities = (counts == smallest).double().log()
    for size in others:
        draws = lgamma(population + 1) - lgamma(size + 1) - lgamma(population - size + 1)
        step = kept + _compute_log_binomial(population - before, size - after) - draws
        log_probabilities = (log_probabilities[:, None] + step).logsumexp(0)
    return max(-float(log_probabilities.logsumexp(0)) / log(10), 0.0)


def _compute_log_binomial(n: Tensor, k: Tensor) -> Tensor:
    """-inf where k exceeds n, since log gamma is infinite at 0 and the negative integers."""
    return (n + 1).lgamma() - (k + 1).lgamma() - (n - k + 1).lgamma()
