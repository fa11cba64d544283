"""Linear models of many columns at once, and their moderated F test (Smyth 2004).

Each column is fitted on the rows that it has. Group effects, such as patients, are absorbed by
centring within groups, so the cost does not grow with the number of groups.
"""

from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tbio.kernels.columns import compare_elements

# A sum of squares this far below its value before elimination is rounding noise.
_RANK_TOLERANCE = 1e-10
_MIN_RELATIVE_VARIANCE = 1e-5  # of the median, since the prior is fitted to logarithms
_NEWTON_STEPS = 30


class VarianceAnalysis(NamedTuple):
    """Sums of squares and degrees of freedom, each ``[columns]``."""

    effect_squares: Tensor
    effect_dof: Tensor
    residual_squares: Tensor
    residual_dof: Tensor


class ModeratedTest(NamedTuple):
    """F and its degrees of freedom, each ``[columns]``. F is NaN if a column cannot be tested."""

    statistics: Tensor
    effect_dof: Tensor
    total_dof: Tensor


def compute_group_means(x: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Return the means ``[groups, ...]`` of ``x[rows, ...]``, NaN where a group has no value."""
    if not x.numel():
        return x.new_zeros(group_count, *x.shape[1:])
    # Unlike ``index_add``, ``embedding_bag`` adds in a fixed order on CUDA.
    ascending, order = groups.sort(stable=True)
    starts = torch.searchsorted(ascending, torch.arange(group_count, device=x.device))
    sums, counts = (
        embedding_bag(order, part.reshape(len(x), -1), starts, mode="sum")
        for part in (x.nan_to_num(), compare_elements(torch.eq, x, x))
    )
    return sums.div_(counts).view(group_count, *x.shape[1:])


def center_within_groups(x: Tensor, groups: Tensor, group_count: int) -> Tensor:
    """Subtract its group's mean from each row of ``x[rows, ...]``. Missing values become 0."""
    return (x - compute_group_means(x, groups, group_count)[groups]).nan_to_num_()


def analyze_variance(
    x: Tensor, nuisance: Tensor, effect: Tensor, groups: Tensor, group_count: int
) -> VarianceAnalysis:
    """Fit each column of ``x[rows, columns]`` on ``groups``, ``nuisance`` and then ``effect``.

    The regressors are ``[rows, terms]`` and may be collinear. With missing values the work takes
    a few float64 tensors ``[rows, columns, terms]``.
    """
    x, design = x.double(), torch.cat([nuisance, effect], 1).double()
    missing = x.isnan()
    missing = missing if missing.any() else missing[:, :1]
    masked = torch.where(missing[:, :, None], torch.nan, design[:, None])
    centered = center_within_groups(masked, groups, group_count).transpose(0, 1)
    values = center_within_groups(x, groups, group_count)
    gram = centered.mT @ centered
    products = (
        values.T @ centered[0] if len(centered) == 1 else (values.T[:, None] @ centered)[:, 0]
    )
    total = values.square().sum(0)
    explained, ranks = [], []
    for term, norm in enumerate(design.square().sum(0)):
        pivot = gram[:, term, term]
        is_estimable = pivot > _RANK_TOLERANCE * norm
        inverse = torch.where(is_estimable, 1 / pivot, 0.0)
        explained.append(products[:, term].square() * inverse)
        ranks.append(is_estimable.double().expand_as(total))
        multipliers = gram[:, term] * inverse[:, None]
        products = products - products[:, term, None] * multipliers
        gram = gram - gram[:, :, term, None] * multipliers[:, None]
    squares, dof = torch.stack(explained), torch.stack(ranks)
    present_groups = (~compute_group_means(masked[:, :, 0], groups, group_count).isnan()).sum(0)
    varies = total > _RANK_TOLERANCE**2 * x.square().nansum(0)
    return VarianceAnalysis(
        squares[nuisance.shape[1] :].sum(0),
        dof[nuisance.shape[1] :].sum(0),
        (total - squares.sum(0)).clamp_(min=0),
        ((~missing).sum(0) - present_groups - dof.sum(0)) * varies,
    )


def fit_variance_prior(variances: Tensor, dof: Tensor) -> tuple[Tensor, Tensor]:
    """Return the scale and degrees of freedom of a scaled inverse chi-squared prior.

    They match the first two moments of the log ``variances``. The degrees of freedom are infinite
    if the variances differ no more than sampling explains, and 0 for a single variance.
    """
    if len(variances) < 2:
        return variances.sum(), variances.new_zeros(())
    floor = _MIN_RELATIVE_VARIANCE * torch.where(variances.median() > 0, variances.median(), 1.0)
    variances, half_dof = variances.clamp(min=floor), dof / 2
    logs = variances.log() - half_dof.digamma() + half_dof.log()
    excess = logs.var() - half_dof.polygamma(1).mean()
    if excess <= 0:
        return variances.mean(), variances.new_tensor(torch.inf)
    # Newton's method on 1 / trigamma, which is nearly linear, solves trigamma(half_prior) = excess.
    half_prior = 0.5 + 1 / excess
    for _ in range(_NEWTON_STEPS):
        trigamma = half_prior.polygamma(1)
        half_prior = half_prior + trigamma * (1 - trigamma / excess) / half_prior.polygamma(2)
    return (logs.mean() + half_prior.digamma() - half_prior.log()).exp(), 2 * half_prior


def moderate_variances(analysis: VarianceAnalysis) -> ModeratedTest:
    """Test the effect against each column's posterior variance, with a prior from all columns."""
    dof = analysis.residual_dof
    has_variance = dof > 0
    variances = analysis.residual_squares / dof
    scale, prior_dof = fit_variance_prior(variances[has_variance], dof[has_variance])
    posterior = scale + (variances - scale) * dof / (dof + prior_dof)
    statistics = analysis.effect_squares / analysis.effect_dof / posterior
    return ModeratedTest(
        statistics.masked_fill_(~has_variance, torch.nan),
        analysis.effect_dof,
        (dof + prior_dof).clamp(max=dof.sum()),
    )
