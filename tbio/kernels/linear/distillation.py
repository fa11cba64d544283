"""Distillation: fit a dense ridge model, then pick columns that reproduce its training scores.

This is the preconditioning of Paul, Bair, Hastie and Tibshirani (Ann Statist 2008). The dense
model's scores are less noisy than the outcome, so forward selection overfits them less. Both steps
work on each fold's screened columns, ``x[folds, rows, columns]`` in float32, which are standardised
and are 0 in rows that only pad the fold.
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from tbio.kernels.linear.conjugate_gradient import minimize_penalized_loss
from tbio.kernels.linear.fold_design import FoldDesign
from tbio.kernels.linear.losses import Loss
from tbio.kernels.statistics.moments import count_block_items

_TINY = 1e-30
_MIN_RELATIVE_EIGENVALUE = 1e-9
_TOLERANCE, _MAX_ITERATIONS = 3e-3, 30
_SECOND_ROUND_FRACTION = 0.25


def orthonormalize_rows(vectors: Tensor) -> Tensor:
    """Return orthonormal rows with the span of ``vectors``, and a row of 0 for each dependency."""
    eigenvalues, eigenvectors = torch.linalg.eigh(vectors @ vectors.mT)
    is_kept = eigenvalues > _MIN_RELATIVE_EIGENVALUE * eigenvalues[:, -1:]
    scales = torch.where(is_kept, eigenvalues.rsqrt(), 0.0)
    return torch.matmul(scales[:, :, None] * eigenvectors.mT, vectors)


def fit_ridge_scores(
    x: Tensor, scales: Tensor, loss: Loss, offsets: Tensor, penalty: Tensor | float
) -> Tensor:
    """Return the training scores ``[folds, outputs, rows]`` of a ridge model, without ``offsets``.

    The columns of ``x`` are multiplied by ``scales[folds, outputs, columns]``.
    """
    return minimize_penalized_loss(
        loss,
        lambda weights: ((weights * scales).to(x.dtype) @ x.mT).double(),
        lambda residuals: residuals.to(x.dtype) @ x * scales,
        lambda weights: weights * penalty,
        offsets,
        tolerance=_TOLERANCE,
        max_iterations=_MAX_ITERATIONS,
    )[1]


def screen_columns(
    design: FoldDesign,
    residuals: Tensor,
    weights: Tensor,
    forced: Tensor,
    tie_order: Tensor,
    pool_size: int,
) -> tuple[Tensor, Tensor, Tensor]:
    """Return each fold's pool ``[folds, 1, pool_size]``, its ``x``, and all columns' products.

    Most of the pool are the ``forced`` columns and those with the largest product with
    ``residuals[folds, outputs, rows]`` times ``weights[folds, 1, columns]``. One large module of
    correlated columns could fill it, so the rest are screened against what the weighted sum of
    those leaves unexplained (iterative sure independence screening; Fan and Lv, JRSS B 2008).
    """
    first_size = pool_size - int(pool_size * _SECOND_ROUND_FRACTION) * (pool_size < len(tie_order))
    x = weights.new_empty(len(weights), residuals.shape[2], pool_size)
    first_x, second_x = x.tensor_split([first_size], 2)
    products = design.correlate_columns(residuals)
    priorities = products.abs().mul_(weights).index_fill_(2, forced, torch.inf)
    pool = _select_top_columns(priorities, first_size, tie_order)
    design.copy_columns(pool, first_x)
    if first_size < pool_size:
        compound = normalize((residuals.float() @ first_x @ first_x.mT).double(), dim=2)
        remainder = residuals - (residuals * compound).sum(2, keepdim=True) * compound
        priorities = design.correlate_columns(remainder).abs_().mul_(weights)
        priorities.scatter_(2, pool.expand(-1, residuals.shape[1], -1), -1.0)
        second = _select_top_columns(priorities, pool_size - first_size, tie_order)
        design.copy_columns(second, second_x)
        pool = torch.cat([pool, second], 2)
    return pool, x, products


def _select_top_columns(priorities: Tensor, count: int, tie_order: Tensor) -> Tensor:
    """Return ``count`` columns in ``tie_order``, with an equal quota for each output."""
    if priorities.shape[1] > 1:
        quota = -(-count // priorities.shape[1])
        limits = priorities.topk(quota).values[:, :, -1:].nan_to_num_(posinf=1.0).clamp_(min=_TINY)
        priorities = (priorities / limits).amax(1, keepdim=True)
    ordered = priorities.gather(2, tie_order.expand_as(priorities))
    return tie_order[ordered.topk(count, sorted=False).indices.sort().values]


def select_forward(
    x: Tensor,
    targets: Tensor,
    ridge: Tensor,
    preferences: Tensor,
    constraint: Tensor | None,
    forced: Tensor,
    pick_count: int,
) -> Tensor:
    """Pick the columns that most reduce the ridge loss on ``targets[folds, outputs, rows]``.

    ``ridge[folds, 1, 1]`` is added to ``x.mT @ x``, and each reduction is multiplied by
    ``preferences[folds, 1, columns]``, which are 0 for unusable columns. The coefficients of two or
    more picks are orthogonal to any ``constraint[folds, 1, columns]``. The columns
    ``forced[folds, 1, k]`` are picked first. Returns ``picks[folds, 1, pick_count]``, which are
    arbitrary once no usable column is left.

    A pick adds one row to the Cholesky factor of all columns, in one pass over ``x``. The
    constraint is carried through that factor like a further target.
    """
    (fold_count, row_count, column_count), output_count = x.shape, targets.shape[1]
    residuals, ridge = targets.float() @ x, ridge.float()
    if constraint is not None:
        residuals = torch.cat([residuals, normalize(constraint, dim=2, eps=1e-300).float()], 1)
    block_rows = count_block_items(x, fold_count * column_count)
    pivots = sum((rows.square().sum(1, keepdim=True) for rows in x.split(block_rows, 1)), ridge)
    factor = x.new_empty(fold_count, pick_count, column_count)
    # Products of the whitened constraint with the whitened targets, and last with itself.
    overlaps = x.new_zeros(fold_count, residuals.shape[1], 1)
    preferences, picks = preferences.float(), []
    # 0 for a column that is available, and -inf otherwise.
    penalties = (preferences > 0).float().log_()
    for index in range(pick_count):
        corrected, denominators = residuals[:, :output_count], pivots
        if constraint is not None and index:
            # The Lagrange multiplier of the picks so far corrects each column's residual.
            normal = residuals[:, -1:]
            scaled = normal / overlaps[:, -1:].clamp(min=_TINY)
            corrected = torch.addcmul(corrected, overlaps[:, :-1], scaled, value=-1)
            denominators = torch.addcmul(pivots, scaled, normal)
        gains = corrected.square().sum(1, keepdim=True).div_(denominators)
        pick = torch.addcmul(penalties, gains, preferences).argmax(2, keepdim=True)
        pick = forced[:, :, index, None] if index < forced.shape[2] else pick
        picks.append(pick)
        penalties.scatter_(2, pick, -torch.inf)
        scale, earlier = pivots.gather(2, pick).rsqrt_(), factor[:, :index]
        row = x.gather(2, pick.expand(-1, row_count, 1)).view(fold_count, 1, -1) @ x
        row.baddbmm_(earlier.gather(2, pick.expand(-1, index, 1)).mT, earlier, alpha=-1)
        row = torch.mul(row, scale, out=factor[:, index : index + 1])
        whitened = residuals.gather(2, pick.expand_as(overlaps)).mul_(scale)
        residuals.addcmul_(whitened, row, value=-1)
        pivots.addcmul_(row, row, value=-1).clamp_(min=ridge)
        overlaps.addcmul_(whitened, whitened[:, -1:])
    return torch.cat(picks, 2)
