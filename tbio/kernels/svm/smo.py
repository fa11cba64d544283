"""Sequential minimal optimisation (SMO) for many soft-margin SVMs that step together.

A step moves two weights. Steps are cheap and always converge, but there are about as many as rows.
"""

import torch
from torch import Tensor

from tbio.kernels.columns import compare_elements
from tbio.kernels.svm.dual import Box, Gram, NotConvergedError, select_problems

_MIN_CURVATURE = 1e-12
_STEPS_PER_CHECK = 12
_MAX_STEPS_PER_ROW = 20_000
# The slacks to the upper and lower bounds are scaled by this, so that min(score, slack) masks
# without a branch.
_SLACK_SCALE = 2.0**64


def solve_smo(gram: Gram, box: Box, start: Tensor | None) -> Tensor:
    """Maximise the SVM dual from the feasible ``start[problems, n]`` or 0; return the weights."""
    weights = torch.zeros_like(box.y) if start is None else start
    gradient = box.y.clone() if start is None else box.y - gram.multiply_weights(start)
    slacks = torch.stack([box.upper - weights, weights - box.lower], 1).mul_(_SLACK_SCALE)
    final_slacks, active = torch.empty_like(slacks), torch.arange(len(slacks), device=slacks.device)
    halves = gram.get_diagonals().to(gradient.dtype) / 2
    for _ in range(box.y.shape[1] * _MAX_STEPS_PER_ROW // _STEPS_PER_CHECK):
        highest, lowest = _find_gradient_extremes(gradient, slacks)
        # Only differences matter; this shift keeps the violating gradients positive.
        gradient += (highest - 2 * lowest)[:, None]
        remaining = (highest - lowest > box.tolerance).nonzero()[:, 0]
        if len(remaining) < len(active):
            final_slacks.index_copy_(0, active, slacks)
            gram = gram.select_problems(remaining)
            active, gradient, slacks, halves = select_problems(
                remaining, active, gradient, slacks, halves
            )
        if not len(active):
            # Measured from the nearer bound, so that a weight on its bound is exactly there.
            upper_slack, lower_slack = final_slacks.div_(_SLACK_SCALE).unbind(1)
            is_nearer_upper = compare_elements(torch.lt, upper_slack, lower_slack)
            return torch.lerp(box.lower + lower_slack, box.upper - upper_slack, is_nearer_upper)
        _take_steps_(gram, halves, gradient, slacks)
    raise NotConvergedError


def _find_gradient_extremes(gradient: Tensor, slacks: Tensor) -> tuple[Tensor, Tensor]:
    """Return the highest gradient among weights that can increase, and the lowest for decrease.

    ``gradient`` is ``[problems, n]`` and ``slacks`` is ``[problems, 2, n]``.
    """
    blocked = compare_elements(torch.eq, slacks, 0).mul_(torch.finfo(slacks.dtype).max)
    return (gradient - blocked[:, 0]).amax(1), (gradient + blocked[:, 1]).amin(1)


def _take_steps_(gram: Gram, halves: Tensor, gradient: Tensor, slacks: Tensor) -> None:
    """Raise weight i and lower weight j, several times, with LIBSVM's second-order choice of j.

    ``halves[problems, n]`` is half of the diagonal of each problem's matrix.
    """
    (n_problems, n), first_row = gradient.shape, gram.first_row[:, 0]
    score, curvature = gradient.new_empty(2, n_problems, n)
    row_i, row_j = gram.table.new_empty(2, n_problems, n)
    # A step is limited by i's upper slack, j's lower slack, and the optimum along their line.
    limits = torch.cat([slacks.transpose(0, 1), score[None]])
    upper_slack, lower_slack, optimal_step = limits
    chosen = first_row.new_empty(3, n_problems)  # i, j, j: a pick fills two rows, j after i
    each_limit, both_sides = chosen[:, :, None], chosen[:2].T.expand(2, -1, -1)
    i, j, latest, i_column = chosen[:2], chosen[1:], chosen[1], chosen[0, :, None]
    zero = gradient.new_zeros(())
    direction = 1 - 2 * torch.eye(2, dtype=gradient.dtype, device=gradient.device)[:, None]

    # Indices are packed into the lowest mantissa bits, so a row's maximum gives its index at a
    # third of the cost of argmax. That perturbs near-ties, which changes the path but not the
    # optimum.
    bits = score.view(torch.int32 if score.dtype == torch.float32 else torch.int64)
    positions = torch.arange(n, dtype=bits.dtype, device=bits.device)
    low = positions.new_full((2, 1), (1 << n.bit_length()) - 1)
    high = ~low[0]

    def pick_highest_score(index: Tensor, row: Tensor) -> None:
        torch.bitwise_and(bits.bitwise_and_(high).bitwise_or_(positions).amax(1), low, out=index)
        torch.index_select(gram.table, 0, first_row + latest, out=row)

    with torch.inference_mode():  # Each of the many small calls then costs less.
        for _ in range(_STEPS_PER_CHECK):
            torch.minimum(gradient, upper_slack, out=score)
            pick_highest_score(i, row_i)
            torch.sub(halves, row_i, out=curvature).add_(halves.gather(1, i_column))
            curvature.clamp_(min=_MIN_CURVATURE)
            torch.sub(gradient.gather(1, i_column), gradient, out=score).clamp_(zero, lower_slack)
            torch.addcdiv(zero, score, curvature, value=_SLACK_SCALE / 2, out=optimal_step)
            score.mul_(optimal_step)
            pick_highest_score(j, row_j)
            step = limits.gather(2, each_limit).amin(0)
            limits.scatter_add_(2, both_sides, step * direction)
            gradient.addcmul_(torch.sub(row_j, row_i, out=score), step, value=1 / _SLACK_SCALE)
    slacks.copy_(limits[:2].transpose(0, 1))
