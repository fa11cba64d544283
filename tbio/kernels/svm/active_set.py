"""Batched active-set Newton solver for the SVM dual, for starts near the optimum.

Full-rank problems converge in two or three steps. Otherwise a ridge damps the steps until the
active set is stable. The active set can cycle, so the caller must test the result.
"""

from bisect import bisect
from collections.abc import Iterator

import torch
from torch import Tensor

from tbio.kernels.columns import gather_flat
from tbio.kernels.svm.dual import (
    Box,
    Gram,
    Solution,
    factorize_cholesky_,
    select_problems,
    solve_constrained_step,
)

_MAX_STEPS = 60
# A trial gradient step predicts the active set. It shrinks when the distance to the optimum grows.
_MIN_TRIAL_STEP, _TRIAL_SHRINK, _TRIAL_GROWTH = 0.02, 0.25, 1.5
# The ridge scales with the RMS distance to the optimum, which it does not move, and decays slowly.
_RIDGE, _RIDGE_DECAY, _MIN_RIDGE = 1.2, 0.4, 0.1
# A step is cubic in the free weights, which the first predictions overestimate, so their count has
# a limit that grows. Beyond the maximum, a few factorisations cost more than all of SMO's steps.
_INITIAL_FREE, _FREE_GROWTH, _MAX_FREE = 600, 1.1, 2500
_WIDTH_STEP = 16
_PADDING_DIAGONAL = 1e20  # large enough to decouple a padding row from the other rows
# The factors of one call take at most this part of the memory of the Gram matrices.
_FACTOR_MEMORY_DIVISOR, _MIN_CELLS = 8, 1 << 18


def solve_active_set(gram: Gram, box: Box, start: Solution) -> Tensor:
    """Take Newton steps from the unsolved problems of ``start``, and return its updated weights."""
    active = (~start.solved).nonzero()[:, 0]
    if not len(active):
        return start.weights
    gram, box = gram.select_problems(active), box.select_problems(active)
    weights, intercepts = select_problems(active, start.weights, start.intercepts)
    # Gradient steps can diverge where few weights are free, and then 0 is the better start.
    is_balanced = 2 * weights.sum(1, keepdim=True).abs_() < weights.abs().sum(1, keepdim=True)
    weights, intercepts = weights.where(is_balanced, 0), intercepts.where(is_balanced, 0)
    residual = box.y - intercepts - gram.multiply_weights(weights)
    trial_step, ridge, previous = (torch.full_like(box.scale, x) for x in (1, 0, torch.inf))
    limits = torch.where(box.is_near_optimum(weights, residual), _MAX_FREE, _INITIAL_FREE)
    ranks = torch.arange(min(_MAX_FREE, weights.shape[1]), device=weights.device)
    for step in range(_MAX_STEPS):
        trial = torch.addcmul(weights, residual, trial_step / box.scale)
        distance = (trial.clamp(box.lower, box.upper) - weights).norm(dim=1, keepdim=True)
        trial_step *= torch.where(distance > previous, _TRIAL_SHRINK, _TRIAL_GROWTH)
        trial_step, previous = trial_step.clamp_(_MIN_TRIAL_STEP, 1), distance
        ridge = (ridge * _RIDGE_DECAY).maximum(
            distance / box.cost * (_RIDGE / trial.shape[1] ** 0.5)
        )
        ridge.clamp_(min=_MIN_RIDGE * box.tolerance)

        # The weights that are deepest inside the box are free, and the others go to a bound.
        lower_slack, upper_slack = trial - box.lower, box.upper - trial
        slacks, rows = lower_slack.minimum(upper_slack).topk(len(ranks))
        is_free = slacks.sign_().relu_().mul_(ranks < limits * _FREE_GROWTH**step)
        moved = torch.where(lower_slack < upper_slack, box.lower, box.upper)
        moved.scatter_(1, rows, moved.gather(1, rows).lerp_(weights.gather(1, rows), is_free))
        residual -= gram.multiply_weights(moved - weights)
        weights = moved
        _take_newton_step_(gram, rows, is_free, ridge * box.scale, weights, residual)

        solved = box.check_optimality(weights, residual)[0]
        start.weights.index_copy_(0, active, weights)
        remaining = (~solved & (is_free.sum(1) < _MAX_FREE)).nonzero()[:, 0]
        if not len(remaining):
            break
        if len(remaining) < len(active):
            gram, box = gram.select_problems(remaining), box.select_problems(remaining)
            active, weights, residual, trial_step, ridge, previous, limits = select_problems(
                remaining, active, weights, residual, trial_step, ridge, previous, limits
            )
    return start.weights


def _take_newton_step_(
    gram: Gram, rows: Tensor, is_free: Tensor, ridge: Tensor, weights: Tensor, residual: Tensor
) -> None:
    """Update ``weights[problems, n]`` so that the ``residual`` of the free rows is 0.

    ``rows[problems, k]`` begin with the free rows, for which ``is_free[problems, k]`` is 1.
    """
    excess = weights.sum(1, keepdim=True)
    for problems, width in _group_by_width(is_free, gram.table.numel()):
        subset = gram.select_problems(problems)
        free_rows, present = select_problems(problems, rows[:, :width], is_free[:, :width])
        matrix = subset.gather_submatrices(free_rows)
        diagonal = torch.where(present > 0, ridge[problems], _PADDING_DIAGONAL)
        matrix.diagonal(dim1=1, dim2=2).add_(diagonal)
        indices = torch.add(free_rows, problems[:, None], alpha=weights.shape[1])
        target = gather_flat(residual.view(-1), indices).mul_(present)
        factor = factorize_cholesky_(matrix)
        step, shift = solve_constrained_step(factor, target, present, excess[problems])
        weights.view(-1).scatter_add_(0, indices.view(-1), step.mul_(present).view(-1))
        residual.index_add_(0, problems, subset.combine_rows(free_rows, step).add_(shift).neg_())


def _group_by_width(is_free: Tensor, gram_cells: int) -> Iterator[tuple[Tensor, int]]:
    """Yield the problems whose free rows are padded to one width, and that width.

    On a CPU the width is per problem, so rounding is independent of the batch. On a GPU all
    problems share one width, and thus one kernel launch.
    """
    counts = is_free.sum(1).clamp_(min=1)
    counts = counts if counts.is_cpu else counts.max().expand_as(counts)
    steps = counts.log2().floor_().sub_(2).exp2_().clamp_(min=_WIDTH_STEP)
    ascending, order = counts.div(steps).ceil_().mul_(steps).long().sort()
    widths, start = ascending.tolist(), 0
    max_cells = max(gram_cells // _FACTOR_MEMORY_DIVISOR, _MIN_CELLS)
    while start < len(widths):
        width = widths[start]
        stop = min(bisect(widths, width), start + max(max_cells // width**2, 1))
        yield order[start:stop], width
        start = stop
