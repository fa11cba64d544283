"""The dual problems of many soft-margin SVMs, and the test of their optimality.

With signed weights ``b = y * alpha`` and the Gram matrix K, each problem is

    maximise  y.b - b.K.b / 2   subject to  lower <= b <= upper,  sum(b) = 0

and the decision value of a row x is ``intercept + K[x].b``. A row that is left out or is padding
has both bounds at 0, and so has y = 0.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from tbio.kernels.columns import gather_flat

_MAX_UPPER_WIDTH = 128
_MAX_DENSE_WIDTH = 128
_MIN_SCALE = 1e-3
_MAX_NEAR_MARGIN = 0.2


class NotConvergedError(ArithmeticError):
    """The optimality conditions could not be met."""


def select_problems(problems: Tensor, *tensors: Tensor) -> Iterator[Tensor]:
    """Yield the rows ``problems`` of each of ``tensors``."""
    return (tensor.index_select(0, problems) for tensor in tensors)


class Gram(NamedTuple):
    """Kernel matrices, which problems may share, as runs of rows in one ``table[rows, n]``."""

    table: Tensor
    first_row: Tensor  # [problems, 1]

    @classmethod
    def from_batch(cls, matrices: Tensor, problem_count: int) -> "Gram":
        """Give each of ``matrices[..., rows, n]`` to ``problem_count`` consecutive problems."""
        table = matrices.flatten(0, -2).contiguous()
        starts = torch.arange(0, len(table), matrices.shape[-2], device=table.device)
        return cls(table, starts[:, None].expand(-1, problem_count).reshape(-1, 1))

    def select_problems(self, problems: Tensor) -> "Gram":
        return Gram(self.table, self.first_row.index_select(0, problems))

    def get_diagonals(self) -> Tensor:
        n = self.table.shape[1]
        offsets = torch.arange(0, n * n, n + 1, device=self.table.device)
        return gather_flat(self.table.view(-1), offsets.add(self.first_row, alpha=n))

    def gather_submatrices(self, rows: Tensor) -> Tensor:
        """Return ``[problems, k, k]``: the ``rows[problems, k]`` and the same columns."""
        dtype = torch.int32 if self.table.numel() < 1 << 31 else torch.int64
        starts = (rows + self.first_row).mul_(self.table.shape[1]).to(dtype)
        return gather_flat(self.table.view(-1), starts[:, :, None] + rows.to(dtype)[:, None])

    def combine_rows(self, rows: Tensor, weights: Tensor) -> Tensor:
        """Return the sum of each problem's ``rows[problems, k]``, times ``weights``."""
        indices = rows + self.first_row
        return embedding_bag(indices, self.table, mode="sum", per_sample_weights=weights)

    def multiply_weights(self, weights: Tensor) -> Tensor:
        """Return each problem's ``weights[problems, rows]`` times its matrix."""
        # Skipping the rows of weight 0 costs a synchronization, and pays only for long rows.
        if not weights.is_cpu or self.table.shape[1] <= _MAX_DENSE_WIDTH:
            return self.combine_rows(torch.arange(weights.shape[1], device=weights.device), weights)
        problems, rows = weights.nonzero().unbind(1)
        starts = torch.searchsorted(problems, torch.arange(len(weights), device=rows.device))
        values = gather_flat(weights.view(-1), rows.add(problems, alpha=weights.shape[1]))
        rows = gather_flat(self.first_row.view(-1), problems).add_(rows)
        return embedding_bag(rows, self.table, starts, mode="sum", per_sample_weights=values)


@dataclass(frozen=True)
class Box:
    """The constraints on the signed weights ``[problems, n]``, and the tolerance."""

    y: Tensor
    lower: Tensor
    upper: Tensor
    scale: Tensor  # [problems, 1]: the mean squared length of a row
    cost: Tensor  # [problems, 1]: the mean width of a row's box
    tolerance: float

    @classmethod
    def from_bounds(cls, lower: Tensor, upper: Tensor, scale: Tensor, tolerance: float) -> "Box":
        """Build from the bounds ``[problems, n]`` and ``scale[problems, 1]``."""
        y = (lower + upper).sign()
        cost = (upper - lower).sum(1, keepdim=True) / y.abs().sum(1, keepdim=True).clamp_(min=1)
        return cls(y, lower, upper, scale.clamp(min=_MIN_SCALE), cost, tolerance)

    def select_problems(self, problems: Tensor, dtype: torch.dtype | None = None) -> "Box":
        parts = select_problems(problems, self.y, self.lower, self.upper, self.scale, self.cost)
        y, lower, upper, scale, cost = (part.to(dtype) for part in parts)
        return Box(y, lower, upper, scale, cost, self.tolerance)

    def is_near_optimum(self, weights: Tensor, residual: Tensor) -> Tensor:
        """Return whether a gradient step would move each row's margin little, as ``[problems, 1]``.

        ``residual[problems, n]`` is the gradient less the intercept.
        """
        move = weights.addcdiv(residual, self.scale).clamp_(self.lower, self.upper).sub_(weights)
        return move.abs_().amax(1, keepdim=True) * self.scale < _MAX_NEAR_MARGIN

    def check_optimality(self, weights: Tensor, gradient: Tensor) -> tuple[Tensor, Tensor]:
        """Return the solved mask ``[problems]`` and the intercepts ``[problems, 1]``.

        ``gradient[problems, n]`` is ``y - K weights``. As in LIBSVM, no weight that can increase
        may have a gradient above that of one that can decrease. A weight is on its bound if moving
        it there would shift the margins by less than the tolerance.
        """
        bound_tolerance = self.scale.reciprocal().clamp_(max=self.cost).mul_(self.tolerance)
        mask_value = -torch.finfo(gradient.dtype).max
        upper_slack, lower_slack = self.upper - weights, weights - self.lower
        violation = -upper_slack.minimum(lower_slack).amin(1, keepdim=True)
        is_feasible = violation.maximum(weights.sum(1, keepdim=True).abs_()) <= bound_tolerance
        at_upper, at_lower = upper_slack.le_(bound_tolerance), lower_slack.le_(bound_tolerance)
        highest = torch.add(gradient, at_upper, alpha=mask_value).amax(1, keepdim=True)
        lowest = torch.sub(gradient, at_lower, alpha=mask_value).amin(1, keepdim=True)
        return ((highest - lowest <= self.tolerance) & is_feasible)[:, 0], (highest + lowest) / 2


@dataclass(frozen=True)
class Solution:
    """Weights ``[problems, n]``, intercepts ``[problems, 1]``, and which problems they solve."""

    weights: Tensor
    intercepts: Tensor
    solved: Tensor

    @classmethod
    def from_weights(cls, weights: Tensor) -> "Solution":
        """Copy ``weights[problems, n]``, with every problem marked as unsolved."""
        intercepts = weights.new_zeros(len(weights), 1)
        return cls(weights.clone(), intercepts, intercepts[:, 0].bool())

    def record_solutions(
        self, problems: Tensor, weights: Tensor, solved: Tensor, intercepts: Tensor
    ) -> None:
        """Store the current state of ``problems``."""
        self.weights.index_copy_(0, problems, weights.to(self.weights))
        self.intercepts.index_copy_(0, problems, intercepts.to(self.intercepts))
        self.solved.index_copy_(0, problems, solved)


def factorize_cholesky_(matrix: Tensor) -> Tensor:
    """Overwrite the contiguous, symmetric ``matrix[batch, n, n]``, and return its lower factor."""
    # MKL is up to twice as fast on one triangle as on the other, and which depends on the size.
    upper, info = (
        matrix.shape[1] <= _MAX_UPPER_WIDTH,
        matrix.new_empty(len(matrix), dtype=torch.int32),
    )
    torch.linalg.cholesky_ex(matrix.mT, upper=upper, out=(matrix.mT, info))
    return matrix if upper else matrix.mT


def solve_constrained_step(
    factor: Tensor, target: Tensor, present: Tensor, excess: Tensor
) -> tuple[Tensor, Tensor]:
    """Solve ``A step + present * shift = target`` with ``sum(step) = -excess``.

    A is the product of the Cholesky ``factor[problems, n, n]``. With no row present, the shift is
    the excess. Both are ``[problems, 1]``, and the other tensors are ``[problems, n]``.
    """
    sides = torch.stack([target, present], 1)
    solved = torch.linalg.solve_triangular(factor, sides.mT, upper=False).mT
    sums = (solved * solved[:, 1:2]).sum(2)
    shift = (sums[:, :1] + excess) / torch.where(sums[:, 1:2] > 0, sums[:, 1:2], 1)
    remaining = torch.addcmul(solved[:, 0], solved[:, 1], shift, value=-1)[:, :, None]
    return torch.linalg.solve_triangular(factor.mT, remaining, upper=True)[:, :, 0], shift
