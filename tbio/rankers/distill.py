"""A ranker that picks the features that reproduce a dense model."""

from collections.abc import Callable
from dataclasses import replace
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from tbio.data.dataset import Dataset
from tbio.data.outcome import SurvivalOutcome
from tbio.data.ranking import Ranking
from tbio.execution.runtime import Runtime, partition_range
from tbio.kernels.linear.distillation import (
    fit_ridge_scores,
    orthonormalize_rows,
    screen_columns,
    select_forward,
)
from tbio.kernels.linear.fold_design import FoldDesign
from tbio.kernels.linear.losses import CoxLoss, Loss, SquaredLoss
from tbio.kernels.linear.ridge import resolve_ridge
from tbio.kernels.statistics.moments import count_block_items, multiply_blocks, standardize_folds
from tbio.rankers.base import PickingRanker

# The values of "auto" for `alpha` and `dense_alpha`.
_AUTO_ALPHAS, _AUTO_COX_ALPHAS = (0.5, 1.0), (3.0, 4.0)
_NUISANCE_PENALTY = 1e-6
_MIN_POOL_SIZE, _POOL_SIZE_PER_CLASS = 256, 32
# Deviations are on one scale if there are this many, with quartiles within this ratio.
_MIN_MODERATED_FEATURES, _MAX_QUARTILE_RATIO = 50, 4.0
# Below this quantile of mean expression, a feature's weight falls linearly to the minimum.
_LOW_EXPRESSION_QUANTILE, _MIN_EXPRESSION_WEIGHT = 0.3, 0.5
_QUANTILE_SAMPLE_SIZE = 512
_MAX_ASSOCIATION = 1 - 1e-6
# A task holds this many blocks of `count_block_items`, and on a CPU at most this many folds.
_BLOCKS_PER_TASK, _MAX_CPU_FOLDS = 48, 50


class _Task(NamedTuple):
    """Training masks and their outcome, with the matrices of `FoldDesign` and the name order."""

    data: Dataset
    values: Tensor
    missing: Tensor | None
    columns_by_name: Tensor
    masks: Tensor


class Distill(PickingRanker):
    """Select features one at a time to reproduce the scores of a ridge model on many features.

    Each pick is the feature that adds most to the earlier ones, so a short prefix of the ranking
    predicts nearly as well as the dense model. It supports classes, continuous values and survival.

    Parameters
    ----------
    k : int or "all", default=10
        Number of features to keep.
    picks : int or None, default=None
        Number of features to pick; the rest follow by their univariate score. None is the
        largest size that a study tries, and otherwise the larger of ``k`` and 50.
    alpha : float or "auto", default="auto"
        Ridge on the picks' correlation matrix. A larger one admits more redundancy. "auto" is 0.5,
        or 3 for survival, and falls in proportion beyond 500 training rows.
    dense_alpha : float or "auto", default="auto"
        Penalty of the dense model, relative to the mean diagonal of its Gram matrix. "auto" is 1,
        or 4 for survival.
    zero_sum : bool or "auto", default="auto"
        Whether to pick for coefficients that sum to zero. "auto" is true in a study of log
        abundances.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        For a pick, 1 plus the number of later picks. The other features score below 1.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> tbio.Distill(2).fit(X, X[:, 3] - X[:, 7]).get_support(indices=True).tolist()
    [3, 7]
    """

    accepts_fold_outcomes = True

    def __init__(
        self,
        k: int | str = 10,
        *,
        picks: int | None = None,
        alpha: float | str = "auto",
        dense_alpha: float | str = "auto",
        zero_sum: bool | str = "auto",
        device: str = "auto",
    ) -> None:
        self.k = k
        self.picks = picks
        self.alpha = alpha
        self.dense_alpha = dense_alpha
        self.zero_sum = zero_sum
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        self._require_positive("alpha", or_else="auto")
        self._require_positive("dense_alpha", or_else="auto")

    def describe(self) -> str:
        return "forward selection to reproduce a ridge model on many features"

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        return _map_tasks(self._rank_task, data, masks, self._count_picks(data), runtime)

    def select_batch(
        self, data: Dataset, masks: Tensor, size: int, runtime: Runtime
    ) -> list[Tensor]:
        if size > self._count_picks(data):
            return super().select_batch(data, masks, size, runtime)
        return _map_tasks(self._select_task, data, masks, size, runtime)

    def _rank_task(self, pick_count: int, task: _Task) -> list[Ranking]:
        return Ranking.from_batch(self._score_task(pick_count, task), task.columns_by_name)

    def _select_task(self, size: int, task: _Task) -> list[Tensor]:
        scores = self._score_task(size, task)
        top_scores, picks = scores.nan_to_num().topk(size)
        if top_scores.min() >= 1:
            return list(picks.cpu())
        # Only a full ranking orders the constant columns that follow the last usable pick.
        rankings = Ranking.from_batch(scores, task.columns_by_name)
        return [ranking.select_top(size, task.data.forced_columns) for ranking in rankings]

    def _score_task(self, pick_count: int, task: _Task) -> Tensor:
        """Return ``scores_`` for each mask, in float32."""
        data, values, missing, by_name, masks = task
        zero_sum = data.resolve_zero_sum(self.zero_sum)
        train, forced = masks.to(values), by_name.new_tensor(data.forced_columns)
        missing_counts = train[:, :1] * 0 if missing is None else multiply_blocks(train, missing)
        passes = data.find_usable_columns(masks, missing_counts)[:, None]
        loss, offsets, basis = _fit_null_model(data, train > 0, int(masks.sum(1).max()))
        design = FoldDesign(values, missing, loss.rows, loss.train, passes, center_rows=zero_sum)
        row_counts = loss.train.sum(2, keepdim=True)
        residuals = normalize(loss.expand(offsets)[0], dim=2) / row_counts.sqrt()
        sample = by_name[:: ceil(len(by_name) / _QUANTILE_SAMPLE_SIZE)]
        moderation = _moderate_deviations(design, sample)
        pool, x, correlations = screen_columns(
            design, residuals, moderation, forced, by_name, _count_pool_columns(data, pick_count)
        )
        if basis is not None:
            x.baddbmm_(basis.mT, basis @ x, alpha=-1)

        moderation, is_usable = moderation.gather(2, pool), design.usable.gather(2, pool)
        scales = normalize((residuals.float() @ x).abs_() * moderation, dim=2).double()
        auto_alpha, dense_alpha = _AUTO_COX_ALPHAS if isinstance(loss, CoxLoss) else _AUTO_ALPHAS
        dense_alpha = dense_alpha if isinstance(self.dense_alpha, str) else self.dense_alpha
        curvature = loss.event_counts / row_counts if isinstance(loss, CoxLoss) else 1.0
        expression = _weight_expression(design, sample, pool) if data.is_log_abundance else 1.0
        picks = select_forward(
            x,
            fit_ridge_scores(x, scales, loss, offsets, dense_alpha * curvature),
            resolve_ridge(self.alpha, auto_alpha, loss.train) * row_counts,
            moderation.sqrt() * is_usable * expression,
            design.factors.gather(2, pool) if zero_sum else None,
            (pool == forced[:, None]).byte().argmax(2)[:, None],
            pick_count,
        )
        scores = correlations.abs_().mean(1, keepdim=True).clamp_(max=_MAX_ASSOCIATION)
        ranks = torch.arange(pick_count, 0, -1, device=x.device) * is_usable.gather(2, picks)
        scores.scatter_reduce_(2, pool.gather(2, picks), ranks.float(), "amax")
        return scores.masked_fill_(~passes, torch.nan)[:, 0]


def _count_pool_columns(data: Dataset, pick_count: int) -> int:
    size = max(_MIN_POOL_SIZE, _POOL_SIZE_PER_CLASS * data.n_classes, 2 * pick_count)
    return min(size + len(data.forced_columns), data.x.shape[1])


def _map_tasks[Result](
    function: Callable[[int, _Task], list[Result]],
    data: Dataset,
    masks: Tensor,
    pick_count: int,
    runtime: Runtime,
) -> list[Result]:
    """Apply ``function`` to batches of ``masks``, and return its result for each mask."""
    values, missing = data.x.double().contiguous(), None
    if values.sum().isnan():
        values, missing = values.nan_to_num(), values.isnan()
    pool_cells = _count_pool_columns(data, pick_count) * (int(masks.sum(1).max()) + pick_count)
    # A product may copy the pool. Screening holds a few float64 vectors over all columns.
    fold_cells = 2 * pool_cells + (8 + 4 * data.n_classes) * values.shape[1]
    fold_count = count_block_items(values, fold_cells // _BLOCKS_PER_TASK)
    fold_count = min(fold_count, _MAX_CPU_FOLDS) if values.is_cpu else fold_count
    by_name = data.columns_by_name

    def run_task(folds: slice) -> list[Result]:
        subset = replace(data, outcome=data.get_fold_outcome(folds))
        return function(pick_count, _Task(subset, values, missing, by_name, masks[folds]))

    results = runtime.map(run_task, partition_range(len(masks), ceil(len(masks) / fold_count)))
    return [result for part in results for result in part]


def _fit_null_model(
    data: Dataset, is_train: Tensor, row_count: int
) -> tuple[Loss, Tensor, Tensor | None]:
    """Return the loss, the scores of the nuisance variables alone, and their orthonormal basis.

    Those variables are the covariates of a hazard, and its strata.
    """
    outcome, variables = data.outcome, data.adjustment_variables
    if not isinstance(outcome, SurvivalOutcome):
        contrasts = torch.stack([part.values.double() for part in outcome.list_contrasts()], -2)
        squared = SquaredLoss(contrasts, is_train, row_count)
        return squared, torch.zeros_like(squared.train), None
    loss = CoxLoss(outcome.values, outcome.events, data.batches, is_train, row_count)
    offsets = torch.zeros_like(loss.train)
    if data.batches is not None:
        variables = torch.cat([variables, one_hot(data.batches)], 1)
    if not variables.shape[1]:
        return loss, offsets, None
    standardized = standardize_folds(variables[loss.rows[:, 0]], loss.train[:, 0] > 0)[0]
    basis = orthonormalize_rows(standardized.mT)
    offsets = fit_ridge_scores(basis.mT, basis.new_ones(()), loss, offsets, _NUISANCE_PENALTY)
    return loss, offsets, basis.float()


def _moderate_deviations(design: FoldDesign, sample: Tensor) -> Tensor:
    """Return a weight for each column, which is low if it barely varies and so is mostly noise.

    Features in unrelated units cannot be compared in that way, and have equal weights. The columns
    ``sample`` estimate the quartiles.
    """
    is_usable = design.usable[..., sample]
    deviations = design.factors[..., sample].reciprocal_().masked_fill_(~is_usable, torch.nan)
    quartiles = torch.linspace(0.25, 0.75, 3, dtype=torch.float64, device=sample.device)
    lower, median, upper = deviations.nanquantile(quartiles, 2, keepdim=True)
    is_one_scale = is_usable.sum(2, keepdim=True) >= _MIN_MODERATED_FEATURES
    is_one_scale &= upper < _MAX_QUARTILE_RATIO * lower
    return (design.factors * torch.where(is_one_scale, median, 0)).float().add_(1).reciprocal_()


def _weight_expression(design: FoldDesign, sample: Tensor, pool: Tensor) -> Tensor:
    """Return a weight for each column of ``pool``, by its mean's quantile in ``sample``."""
    is_usable = design.usable[..., sample]
    levels = design.means[..., sample].masked_fill_(~is_usable, torch.inf).sort().values
    counts = torch.searchsorted(levels, design.means.gather(2, pool))
    quantiles = counts / is_usable.sum(2, keepdim=True).clamp(min=1)
    shortfalls = (1 - quantiles / _LOW_EXPRESSION_QUANTILE).clamp_(min=0)
    return shortfalls.mul_(_MIN_EXPRESSION_WEIGHT - 1).add_(1)
