"""Right-censored survival for many genes, row masks and permutations at once.

``time`` is a float and ``event`` a bool tensor. A row censored at an event's time is still at risk.
"""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.statistics.moments import center_columns, compute_column_means, count_block_items

_Z_95 = 1.959963984540054
# A variance this far below the sums that it is the difference of is rounding noise.
_VARIANCE_TOLERANCE = 1e-10
# Up to this size, comparing all pairs is faster than sorting.
_MAX_PAIRWISE_ROWS = 2048
_MIN_PAIRWISE_BLOCK_ROWS = 8


class LogRank(NamedTuple):
    observed: Tensor  # [..., groups]
    expected: Tensor  # [..., groups]
    chi_squared: Tensor  # [...]
    p_value: Tensor  # [...]; NaN if there is nothing to compare


class KaplanMeier(NamedTuple):
    """Curves ``[..., times]`` over the distinct ``times`` of all rows."""

    times: Tensor
    at_risk: Tensor
    events: Tensor
    censored: Tensor
    survival: Tensor
    lower: Tensor  # 95% limits, from Greenwood's error of the logarithm
    upper: Tensor


def split_strata(time: Tensor, strata: Tensor | None) -> list[Tensor]:
    """Return the row indices of each stratum of ``strata[n]``; all rows if it is None."""
    if strata is None:
        return [torch.arange(time.shape[-1], device=time.device)]
    return list(strata.argsort(stable=True).split(strata.unique(return_counts=True)[1].tolist()))


def _count_below(values: Tensor) -> Tensor:
    """Return how many of ``values[..., n]`` are less than each."""
    return torch.searchsorted(values.sort(-1).values.contiguous(), values.contiguous())


def _gather(values: Tensor, indices: Tensor) -> Tensor:
    """Gather along the last axis, with broadcasting of the leading axes."""
    shape = np.broadcast_shapes(values.shape[:-1], indices.shape[:-1])
    return values.expand(*shape, -1).gather(-1, indices.expand(*shape, -1))


def _gather_rows(values: Tensor, indices: Tensor) -> Tensor:
    """Return the rows ``indices[..., k]`` of ``values[..., n, columns]``."""
    if indices.ndim == 1:
        return values.index_select(-2, indices)
    return _gather(values.mT, indices[..., None, :]).mT


def _count_risk_sets(members: Tensor, time: Tensor, event: Tensor) -> tuple[Tensor, ...]:
    """Return the distinct times, and each group's rows at risk and events ``[..., times]``."""
    times, bins = time.unique(return_inverse=True)
    zeros = time.new_zeros(*members.shape[:-1], len(times), dtype=torch.float64)
    leaving = zeros.index_add(-1, bins, members.double())
    failed = zeros.index_add(-1, bins, (members & event).double())
    return times, leaving.flip(-1).cumsum(-1).flip(-1), failed


def _compute_tie_weights(at_risk: Tensor, failed: Tensor) -> Tensor:
    """What multiplies a risk set's variance when ``failed`` of it are drawn without replacement."""
    return failed * (at_risk - failed) / (at_risk - 1).clamp(min=1)


def compute_cox_scores(
    x: Tensor, time: Tensor, event: Tensor, mask: Tensor | None = None, strata: Tensor | None = None
) -> Tensor:
    """The Cox score test of each column of ``x[n, genes]``, as z ``[..., genes]``.

    ``time``, ``event`` and the row ``mask`` are ``[..., n]``, and their leading axes broadcast.
    A positive z means that high values fail early; a constant gene has 0. Each gene leaves out the
    rows that it lacks. Ties are exact, so z squared of a 0/1 column is the log-rank statistic.
    Risk sets lie within ``strata[n]``. The work takes a few float64 tensors ``[..., n, genes]``.
    """
    mask = torch.ones_like(event) if mask is None else mask
    parts = [
        _compute_score_terms(x[rows], time[..., rows], event[..., rows], mask[..., rows])
        for rows in ([slice(None)] if strata is None else split_strata(time, strata))
    ]
    score, variance, squares = torch.stack(parts).sum(0)
    return torch.where(variance > _VARIANCE_TOLERANCE * squares, score * variance.rsqrt(), 0.0)


def _compute_score_terms(x: Tensor, time: Tensor, event: Tensor, mask: Tensor) -> Tensor:
    """Return the score, its variance, and the sum of squares from which that is subtracted."""
    time, event = torch.broadcast_tensors(time, event)
    times = time[event].unique()
    # In descending order of these keys, each risk set is a prefix that ends in its events.
    bins = torch.searchsorted(times, time.contiguous(), right=True)
    keys, order = (event.long() - 2 * bins).sort(-1)
    time_keys = -2 * torch.arange(1, len(times) + 1, device=x.device).expand(*keys.shape[:-1], -1)
    survivor_end, risk_end = (
        torch.searchsorted(keys.contiguous(), time_keys + offset) for offset in (1, 2)
    )

    def sum_prefixes(values: Tensor) -> Tensor:
        return pad(_gather_rows(values, order).cumsum(-2), (0, 0, 1, 0))

    missing, included = x.isnan(), mask[..., None].double()
    counts = sum_prefixes((~missing if missing.any() else ~missing[:, :1]) * included)
    n = _gather_rows(counts, risk_end)
    failed, n = n - _gather_rows(counts, survivor_end), n.clamp(min=1)
    x = center_columns(x.double(), compute_column_means(x.double())) * included
    means, weights = _gather_rows(sum_prefixes(x), risk_end) / n, _compute_tie_weights(n, failed)
    score = (event[..., None, :].double() @ x)[..., 0, :] - (failed * means).sum(-2)
    exposure = _gather_rows(pad((weights / n).cumsum(-2), (0, 0, 1, 0)), bins)
    squares = (exposure * x.square_()).sum(-2)
    return torch.stack([score, squares - (weights * means.square_()).sum(-2), squares])


def compute_null_residuals(time: Tensor, event: Tensor) -> Tensor:
    """Return each row's martingale residual without covariates: its log-rank score."""
    times, n, failed = _count_risk_sets(torch.ones_like(event), time, event)
    return event.double() - (failed / n).cumsum(0)[torch.searchsorted(times, time.contiguous())]


def compute_survival_before(time: Tensor, event: Tensor) -> Tensor:
    """Return the Kaplan-Meier estimate of all rows, just before each row's own time."""
    curve = fit_kaplan_meier(torch.ones_like(event), time, event)
    return pad(curve.survival, (1, 0), value=1.0)[
        torch.searchsorted(curve.times, time.contiguous())
    ]


def compute_log_rank(members: Tensor, time: Tensor, event: Tensor) -> LogRank:
    """Compare the groups ``members[..., groups, n]``, which need not cover the rows ``[n]``."""
    _, n, failed = _count_risk_sets(members, time, event)
    total, all_failed = n.sum(-2, keepdim=True), failed.sum(-2, keepdim=True)
    fraction = n / total.clamp(min=1)
    observed, expected = failed.sum(-1), (fraction * all_failed).sum(-1)
    weighted = fraction * _compute_tie_weights(total, all_failed)
    covariance = weighted.sum(-1).diag_embed() - weighted @ fraction.mT
    variances, axes = torch.linalg.eigh(covariance)
    free = variances > _VARIANCE_TOLERANCE
    excess = ((observed - expected)[..., None] * axes).sum(-2)
    chi_squared = torch.where(free, excess.square() / variances, 0.0).sum(-1)
    p_value = torch.special.gammaincc(free.sum(-1).double() / 2, chi_squared / 2)
    return LogRank(observed, expected, chi_squared, p_value.masked_fill(~free.any(-1), torch.nan))


def fit_kaplan_meier(members: Tensor, time: Tensor, event: Tensor) -> KaplanMeier:
    """The survival curve of each group ``members[..., n]``."""
    times, n, failed = _count_risk_sets(members, time, event)
    censored = n - pad(n[..., 1:], (0, 1)) - failed
    survival = (1 - failed / n.clamp(min=1)).cumprod(-1)
    interval_factor = (_Z_95 * (failed / (n * (n - failed)).clamp(min=1)).cumsum(-1).sqrt()).exp()
    upper = (survival * interval_factor).clamp(max=1)
    return KaplanMeier(times, n, failed, censored, survival, survival / interval_factor, upper)


def compute_median_times(curves: KaplanMeier) -> Tensor:
    """Return the time ``[...]`` at which each ``survival[..., times]`` crosses 0.5, or NaN.

    If a step lies at 0.5, this is its midpoint.
    """
    reached, passed = (
        torch.where(curves.survival < 0.5 + slack, curves.times, torch.inf).amin(-1)
        for slack in (_VARIANCE_TOLERANCE, -_VARIANCE_TOLERANCE)
    )
    midway = torch.where(passed.isinf(), reached, (reached + passed) / 2)
    return midway.masked_fill(midway.isinf(), torch.nan)


def compute_concordance(
    risk: Tensor,
    time: Tensor,
    event: Tensor,
    weights: Tensor | None = None,
    strata: Tensor | None = None,
) -> Tensor:
    """Harrell's C: how often the row that fails first has the higher ``risk``; ties count half.

    All arguments are ``[..., n]``, and their leading axes broadcast. ``weights`` may be a row mask.
    Pairs lie within ``strata``, numbered from 0. The result is NaN where no pair can be compared.
    """
    n = risk.shape[-1]
    weights = torch.ones_like(event) if weights is None else weights
    strata = torch.zeros_like(time, dtype=torch.long) if strata is None else strata
    # By stratum and descending time, the rows that outlive a row are a range of earlier ones.
    keys, order = (2 * (strata * n + _count_below(-time)) + event).sort(-1)
    strata = _gather(strata, order)
    starts = _count_below(strata)
    ends = torch.where(keys & 1 > 0, _count_below(keys), starts)
    # Earlier strata get higher ranks, so that their rows never count as concordant.
    ranks = _count_below(_gather(_count_below(risk), order) - strata * n)
    count_pairs = _count_pairs_directly if n <= _MAX_PAIRWISE_ROWS else _count_pairs_by_sorting
    concordance = torch.div(*count_pairs(ranks, _gather(weights, order), starts, ends))
    return torch.where(risk.isnan().any(-1) | concordance.isinf(), torch.nan, concordance)


def _count_pairs_directly(
    ranks: Tensor, weights: Tensor, starts: Tensor, ends: Tensor
) -> list[Tensor]:
    """Return the weights of the concordant and of the comparable pairs, in O(n²).

    Each row is compared with the earlier rows in its range from ``starts`` to ``ends``.
    """
    # Sums of a few thousand masks or resampling counts are exact in single precision.
    dtype = torch.float32 if weights.element_size() == 1 else torch.float64
    n, ranks, weights = ranks.shape[-1], ranks.to(dtype), weights.to(dtype)[..., None, :]
    step = max(count_block_items(ranks, 2 * ranks.numel()), _MIN_PAIRWISE_BLOCK_ROWS)
    positions, counts = torch.arange(n, device=ranks.device)[:, None], [ranks.new_zeros(())] * 2
    for start in range(0, n, step):
        rows, earlier = slice(start, start + step), slice(start + step)
        is_started = positions[earlier] >= starts[..., None, rows]
        comparable = (is_started & (positions[earlier] < ends[..., None, rows])).to(dtype)
        concordant = (ranks[..., None, rows] + 0.5 - ranks[..., earlier, None]).clamp_(0, 1)
        for index, pairs in enumerate((concordant.mul_(comparable), comparable)):
            products = (weights[..., earlier] @ pairs).mul_(weights[..., rows])
            counts[index] = counts[index] + products.sum((-2, -1), dtype=torch.float64)
    return counts


def _count_pairs_by_sorting(
    ranks: Tensor, weights: Tensor, starts: Tensor, ends: Tensor
) -> list[Tensor]:
    """Return the same as `_count_pairs_directly`.

    A prefix is a union of aligned blocks of distinct power-of-two sizes. Sorting the blocks by rank
    does not depend on the weights, so each set of weights, such as a resample, costs O(n log n).
    """
    n, weights = ranks.shape[-1], weights.double()
    positions = torch.arange(n, device=ranks.device)
    lower = weights.new_zeros(np.broadcast_shapes(ranks.shape, weights.shape))
    for level in range(max(n - 1, 1).bit_length()):
        block_keys, by_rank = ((positions >> level) * n + ranks).sort(-1)
        blocks = ends >> level
        queries, block_keys = ((blocks - 1) * n + ranks).contiguous(), block_keys.contiguous()
        sums = pad(_gather(weights, by_rank).cumsum_(-1), (1, 0))
        # A prefix without a block of this size reads index 0, whose sum is 0.
        has_block = blocks & 1
        for right in (False, True):
            bounds = torch.searchsorted(block_keys, queries, right=right)
            lower.add_(_gather(sums, bounds * has_block), alpha=0.5)
        lower.sub_(_gather(sums, (blocks - 1) * has_block << level))
    totals = pad(weights.cumsum(-1), (1, 0))
    comparable = _gather(totals, ends) - _gather(totals, starts)
    return [(weights * pairs).sum(-1) for pairs in (lower, comparable)]
