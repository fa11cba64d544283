"""Ridge logistic regression for many folds and many prefixes of a feature order.

Each problem minimises ``sum(cost * cross-entropy) + |coefficients|^2 / 2`` by preconditioned
conjugate gradients. The prefixes of a fold share its matrix, so a step is two products for them
all. They share the preconditioner too: a prefix's Cholesky factor is a corner of the whole one.
"""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.svm.dual import NotConvergedError

_STEPS_PER_CHECK = 5
_STEPS_PER_FACTOR = 20
_MAX_STEPS = 2000
# Factorising costs about one plain step of one problem for every so many columns.
_COLUMNS_PER_STEP = 12
_LINE_STEPS = 2
_ROWS_PER_BLOCK = 1024
# Keeps the intercept of a class that the training rows lack finite.
_INTERCEPT_RIDGE = 1e-6
_TINY = 1e-300


def solve_logistic(
    x: Tensor, y: Tensor, cost: Tensor, start: Tensor, sizes: Sequence[int], tolerance: float
) -> Tensor:
    """Fit on the first k columns of ``x[folds, n, features]``, for each of the ascending ``sizes``.

    ``y`` is ``[folds, n]`` and ``cost`` is ``[folds, sizes, n]``, 0 for padding. Returns the
    coefficients ``[folds, sizes, classes, 1 + longest size]``, the intercept first. ``start`` is
    such a result for one shorter prefix, or zeros for the empty one.
    """
    n_classes = start.shape[2]
    # A ridge solution lies in the span of the rows, which may be far fewer than the columns.
    # For a single prefix, finding that span pays only if it is much smaller.
    wide = sizes[0] > x.shape[1] * (1 if len(sizes) > 1 else 2)
    span = torch.linalg.qr(x[:, :, : sizes[0]].mT).Q if wide else None
    design, start = x[:, :, : sizes[-1]], pad(start, (0, 1 + sizes[0] - start.shape[3]))
    n_extra = sizes[-1] - sizes[0]
    if span is not None:
        shared, extra = design.split([sizes[0], n_extra], 2)
        design = torch.cat([shared @ span, extra], 2)
        start = torch.cat([start[..., :1], _multiply_rows(start[..., 1:], span)], 3)
    widths = torch.tensor(sizes, device=x.device) + (design.shape[2] - sizes[-1])
    mask = torch.arange(1 + design.shape[2], device=x.device) <= widths[:, None, None]
    # Two classes need a single logit.
    modelled = torch.arange(int(n_classes == 2), n_classes, device=x.device)
    targets = (y[:, None, None] == modelled[:, None]).to(x.dtype)
    start = 2 * start[:, :, 1:] if n_classes == 2 else start
    start = pad(start, (0, n_extra)).repeat(1, len(sizes), 1, 1)
    solved = _minimize_loss(design, targets, cost[:, :, None], mask.to(x.dtype), start, tolerance)
    if span is not None:
        intercept, rotated, remaining = solved.split([1, span.shape[2], n_extra], 3)
        solved = torch.cat([intercept, _multiply_rows(rotated, span.mT), remaining], 3)
    return torch.cat([-solved, solved], 2) / 2 if n_classes == 2 else solved


def _minimize_loss(
    x: Tensor, targets: Tensor, cost: Tensor, mask: Tensor, weights: Tensor, tolerance: float
) -> Tensor:
    """Minimise the penalised cross-entropy by preconditioned conjugate gradients.

    ``x`` is ``[folds, rows, columns]``. The other tensors are ``[folds, sizes, logits, rows or
    columns]``, or broadcast to that.
    """
    ridge = pad(x.new_ones(x.shape[2]), (1, 0), value=_INTERCEPT_RIDGE)
    logits = compute_logits(weights, x)
    probabilities = _compute_probabilities(logits)
    direction, previous = torch.zeros_like(weights), torch.ones_like(weights)
    active_mask = torch.ones_like(weights[:, :, :1, :1])
    solved, indices = torch.empty_like(weights), torch.arange(weights.shape[1], device=x.device)
    # Wide problems with a strong penalty converge before a factorisation is amortised.
    plain_steps = len(ridge) // (_COLUMNS_PER_STEP * weights[0, :, :, 0].numel())
    factors: Tensor | None = None
    scaling = torch.ones_like(weights)
    scaling[..., 0] = (cost.sum(3) / 4).rsqrt()

    def apply_preconditioner(rows: Tensor, *, transposed: bool) -> Tensor:
        """Multiply each logit's rows by the inverse of its triangular factor, once there is one."""
        if factors is None:
            return scaling * rows
        solved: Tensor = torch.linalg.solve_triangular(
            factors.mT if transposed else factors,
            rows.transpose(1, 2),
            upper=transposed,
            left=False,
        )
        return solved.transpose(1, 2).contiguous()

    for iteration in range(-plain_steps, _MAX_STEPS):
        # The curvature changes most in the first steps, and a new factor loses the direction.
        if iteration == 0 or (iteration > 0 and iteration % _STEPS_PER_FACTOR == _STEPS_PER_CHECK):
            fractions = active_mask / active_mask.sum(1, keepdim=True).clamp(min=1)
            factors = _factorize_hessians(
                x, (fractions * cost * probabilities * (1 - probabilities)).sum(1), ridge
            )
            direction.zero_()
        errors = cost * (probabilities - targets)
        gradient = torch.cat([errors.sum(3, keepdim=True), _multiply_rows(errors, x)], 3)
        gradient.addcmul_(ridge, weights)
        whitened = mask * apply_preconditioner(gradient, transposed=True)
        squared_norm = _sum_products(whitened, whitened)
        # A converged problem is frozen, so that its result is independent of the batch.
        active_mask.masked_fill_(squared_norm <= tolerance**2, 0)
        direction *= (squared_norm - _sum_products(whitened, previous)).relu_() / (
            _sum_products(previous, previous) + _TINY
        )
        previous = whitened
        if (iteration + 1) % _STEPS_PER_CHECK == 0:
            solved.index_copy_(1, indices, weights)
            open_sizes = active_mask.sum((0, 2, 3)).nonzero()[:, 0]
            if not len(open_sizes):
                return solved
            indices, mask = indices[open_sizes], mask[open_sizes]
            state = weights, logits, probabilities, cost, active_mask, direction, previous, scaling
            weights, logits, probabilities, cost, active_mask, direction, previous, scaling = (
                part.index_select(1, open_sizes) for part in state
            )
        direction -= apply_preconditioner(previous, transposed=False)
        if direction.shape[2] > 1:  # Moving all logits alike would only add to the penalty.
            direction -= direction.mean(2, keepdim=True)
        direction *= active_mask
        logit_direction = compute_logits(direction, x)
        for _ in range(_LINE_STEPS):
            step = _compute_step_length(
                probabilities, targets, cost, logit_direction, weights, direction, ridge
            )
            weights.addcmul_(step, direction)
            probabilities = _compute_probabilities(logits.addcmul_(step, logit_direction))
    raise NotConvergedError


def _factorize_hessians(x: Tensor, curvature: Tensor, ridge: Tensor) -> Tensor:
    """The Cholesky factor of each logit's own Hessian, from ``curvature[folds, logits, rows]``."""
    hessians = ridge.diag().repeat(curvature.shape[1], len(x), 1, 1)
    parts = x.split(_ROWS_PER_BLOCK, 1), curvature.split(_ROWS_PER_BLOCK, 2)
    for rows, block_curvatures in zip(*parts, strict=True):
        design = pad(rows, (1, 0), value=1.0)
        for hessian, row_curvature in zip(hessians, block_curvatures.unbind(1), strict=True):
            hessian.baddbmm_(design.mT * row_curvature[:, None], design)
    factors: Tensor = torch.linalg.cholesky_ex(hessians.transpose(0, 1)).L
    return factors


def _compute_step_length(
    probabilities: Tensor,
    targets: Tensor,
    cost: Tensor,
    logit_direction: Tensor,
    weights: Tensor,
    direction: Tensor,
    ridge: Tensor,
) -> Tensor:
    """Return a Newton step length ``[folds, sizes, 1, 1]``, damped so that the loss decreases.

    Separating a row's logits by r multiplies its curvature by at most exp(r).
    """
    scaled, weighted = probabilities * logit_direction, cost * logit_direction
    slope = _sum_products(probabilities - targets, weighted)
    slope += _sum_products(ridge * weights, direction)
    curvature = _sum_products(scaled, weighted - cost * scaled.sum(2, keepdim=True))
    newton = -slope / (curvature.relu_() + _sum_products(ridge * direction, direction) + _TINY)
    max_change = logit_direction.abs().amax((2, 3), keepdim=True)
    max_change.mul_(min(logit_direction.shape[2], 2)).add_(_TINY)
    return (newton.abs() * max_change).log1p_().div_(max_change).copysign_(newton)


def compute_logits(weights: Tensor, x: Tensor) -> Tensor:
    """Return ``[folds, sizes, logits, rows]`` for the first columns of ``x[folds, rows, :]``."""
    # A column of ones for the intercept would take a copy of all the rows.
    intercepts, slopes = weights.tensor_split([1], 3)
    return _multiply_rows(slopes, x[:, :, : slopes.shape[3]].mT).add_(intercepts)


def _compute_probabilities(logits: Tensor) -> Tensor:
    """Apply a sigmoid to one logit, or a softmax to ``logits[folds, sizes, logits, rows]``."""
    return logits.sigmoid() if logits.shape[2] == 1 else logits.softmax(2)


def _sum_products(left: Tensor, right: Tensor) -> Tensor:
    """Return the inner product over the last two axes, as ``[folds, sizes, 1, 1]``."""
    return (left * right).sum((2, 3), keepdim=True)


def _multiply_rows(rows: Tensor, matrix: Tensor) -> Tensor:
    """Multiply ``rows[folds, sizes, logits, k]`` by ``matrix[folds, k, m]``."""
    return (rows.flatten(1, 2) @ matrix).view(*rows.shape[:3], matrix.shape[2])
