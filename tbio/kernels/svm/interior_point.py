"""Mehrotra's interior-point method for many linear SVMs.

It takes about ten steps whatever the rank of the data, where methods that predict support
vectors stall or cycle. A step costs rows x features^2, or rows^3 if that is less.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from tbio.kernels.svm.dual import (
    Box,
    Solution,
    factorize_cholesky_,
    select_problems,
    solve_constrained_step,
)

_MAX_STEPS = 80
_FIRST_CHECK = 4
_BOUNDARY_FRACTION = 0.99
_RIDGE = 0.1
_FEATURE_ALIGNMENT = 8

Solver = Callable[[Tensor], tuple[Tensor, Tensor]]


def solve_interior(x: Tensor, box: Box, start: Tensor, inset: float) -> Solution:
    """Maximise the linear SVM dual for ``x[problems, features, n]``.

    The weights ``[problems, n]`` begin at ``start``, moved inside the box by the fraction ``inset``
    of its width.
    """
    result, present = Solution.from_weights(start), box.y.abs()
    gram = torch.bmm(x.mT, x) if 2 * x.shape[1] > x.shape[2] else None
    # Matrix products are up to twice as fast with aligned dimensions.
    padding = x.new_zeros(len(x), -(x.shape[1] + 1) % _FEATURE_ALIGNMENT, x.shape[2])
    x = torch.cat([x, padding, present[:, None]], 1)
    signs = x.new_tensor([1, -1])[:, None, None]
    # Absent rows get the box [-1, 1], and stay at its centre.
    lower, upper = box.lower + present - 1, box.upper + 1 - present
    weights = torch.lerp(start, (lower + upper) / 2, 2 * inset)
    slacks = torch.stack([weights - lower, upper - weights])
    intercepts, active = result.intercepts.clone(), torch.arange(len(x), device=x.device)
    for step in range(_MAX_STEPS):
        primal = torch.bmm(weights[:, None], x.mT)
        excess = primal[:, :, -1].clone()
        primal[:, :, -1] = 0
        gradient = box.y - torch.bmm(primal, x)[:, 0]
        residual = torch.addcmul(gradient, x[:, -1], intercepts, value=-1)
        if not step:
            multipliers = (-signs * residual).relu_().add_(inset)
        if step >= _FIRST_CHECK:
            solved, midpoint = box.check_optimality(weights, gradient)
            result.record_solutions(active, weights, solved, midpoint)
            remaining = (~solved).nonzero()[:, 0]
            if not len(remaining):
                break
            if len(remaining) < len(active):
                box = box.select_problems(remaining)
                slacks, multipliers = slacks[:, remaining], multipliers[:, remaining]
                x, active, weights, intercepts, residual, excess = select_problems(
                    remaining, x, active, weights, intercepts, residual, excess
                )
        # The ridge keeps the system within single precision, and does not move the optimum.
        ridge = box.scale.clamp(min=1).mul_(_RIDGE * box.tolerance)
        diagonal = (multipliers / slacks).sum(0).add_(ridge)
        if gram is None:
            solve = _build_feature_solver(x, diagonal, excess)
        else:
            solve = _build_row_solver(gram.index_select(0, active), diagonal, x[:, -1], excess)
        move, shift = _take_mehrotra_step_(solve, residual, slacks, multipliers, signs)
        weights, intercepts = move.add_(weights), shift.add_(intercepts)
    return result


def _take_mehrotra_step_(
    solve: Solver, residual: Tensor, slacks: Tensor, multipliers: Tensor, signs: Tensor
) -> tuple[Tensor, Tensor]:
    """Update the ``slacks`` and their ``multipliers`` in place, each ``[2, problems, n]``.

    Returns the changes of the weights and the intercepts. All other changes are relative.
    """
    gaps, inverse = slacks * multipliers, signs / slacks
    gap = _reduce_over_rows(gaps, torch.mean)
    # The length of the affine-scaling step sets the centring parameter.
    change = solve(residual)[0] * inverse
    longest = _reduce_over_rows((change + 0.5).abs_(), torch.amax).add_(0.5)
    length = longest.clamp_(min=1).reciprocal_()
    second_order = gaps.mul_(change).mul_(change.add_(1))
    gap_ratio = 1 - length - length.square() * _reduce_over_rows(second_order, torch.mean) / gap
    corrector = second_order.add_(gap * gap_ratio.clamp_(min=0) ** 3).mul_(inverse)

    move, shift = solve(residual.add_(corrector[0]).add_(corrector[1]))
    torch.mul(move, inverse, out=change)
    multiplier_change = corrector.mul_(signs).div_(multipliers).sub_(change).sub_(1)
    lowest = _reduce_over_rows(torch.minimum(change, multiplier_change, out=inverse), torch.amin)
    length = -_BOUNDARY_FRACTION / lowest.clamp_(max=-_BOUNDARY_FRACTION)
    slacks.addcmul_(slacks, change.mul_(length))
    multipliers.addcmul_(multipliers, multiplier_change.mul_(length))
    return move.mul_(length), shift * length


def _reduce_over_rows(values: Tensor, reduce: Callable[[Tensor, int], Tensor]) -> Tensor:
    """Reduce ``values[2, problems, n]`` to ``[problems, 1]``."""
    return reduce(reduce(values, 2), 0)[:, None]


def _build_row_solver(gram: Tensor, diagonal: Tensor, present: Tensor, excess: Tensor) -> Solver:
    """Return a solver of the Newton system ``gram[problems, n, n]`` plus ``diagonal``."""
    gram.diagonal(dim1=1, dim2=2).add_(diagonal)
    factor = factorize_cholesky_(gram)
    return lambda target: solve_constrained_step(factor, target, present, excess)


def _build_feature_solver(x: Tensor, diagonal: Tensor, excess: Tensor) -> Solver:
    """Return the same solver by Woodbury's identity, from ``x[problems, features, n]``.

    The last feature of ``x`` is the constant.
    """
    inverse = diagonal.reciprocal_()
    matrix = torch.bmm(x * inverse[:, None], x.mT)
    matrix.diagonal(dim1=1, dim2=2)[:, :-1].add_(1)
    factor = factorize_cholesky_(matrix)

    def solve_system(target: Tensor) -> tuple[Tensor, Tensor]:
        projected = torch.bmm((target * inverse)[:, None], x.mT)
        projected[:, :, -1].add_(excess)
        half = torch.linalg.solve_triangular(factor, projected.mT, upper=False)
        primal = torch.linalg.solve_triangular(factor.mT, half, upper=True).mT
        return (target - torch.bmm(primal, x)[:, 0]).mul_(inverse), primal[:, :, -1]

    return solve_system
