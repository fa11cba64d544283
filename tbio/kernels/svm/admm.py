"""The alternating direction method of multipliers (ADMM) for linear SVMs on feature prefixes.

An iteration projects the dual weights on their box, and then solves a linear system for the
quadratic term. The Cholesky factor of a prefix is the leading block of a longer prefix's, so one
factorisation serves a group of sizes, and an iteration is two matrix products for all of them.

Weights are ``[problems, sizes, n]``. A `Box` has the bounds ``[problems, n, 1]`` and the scale
``[problems, 1, sizes]``, so that it applies to their transpose.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.svm.dual import Box, Solution, factorize_cholesky_

_RELAXATION = 1.7
_STEP_FACTOR, _SCALE_FACTOR, _SMOOTHING = 10.0, 8.0, 0.15
# A round is one factorisation. The longer that takes, the more iterations follow it.
_MAX_ROUNDS, _MIN_ITERATIONS, _MAX_ITERATIONS = 12, 16, 32
# With more rows per feature and a larger cost times scale, the dual is nearly a linear program.
_MAX_ROWS_PER_FEATURE, _MAX_SCALED_COST = 16, 3.0
# The element count of the problems that iterate together on a CPU, so that they fit its cache.
_CPU_BLOCK_CELLS = 1 << 21
_WORK_VECTORS = 10
# Matrix products are faster with aligned rows, and their rounding is independent of the batch.
_FEATURE_ALIGNMENT = 8


@dataclass(frozen=True)
class PrefixGroup:
    """Ascending prefix sizes that share a factorisation, for problems of ``n`` rows."""

    sizes: Sequence[int]
    n: int

    @property
    def gram_size(self) -> int:
        """How many leading features enter as a Gram matrix, which is faster if they are many."""
        return self.sizes[0] if 2 * self.sizes[0] > self.n else 0

    @property
    def cell_count(self) -> int:
        """The element count of one problem's temporaries."""
        matrix_rows = self.sizes[-1] - self.gram_size + self.n * bool(self.gram_size)
        return self.n * (4 * matrix_rows + _WORK_VECTORS * len(self.sizes))

    def build_mask(self, x: Tensor) -> Tensor:
        """Return the prefixes ``[sizes, features]`` of ``x[problems, features, n]``, as 0 and 1."""
        indices = torch.arange(x.shape[1], device=x.device)
        return (indices < indices.new_tensor(self.sizes)[:, None]).to(x.dtype)


def solve_by_admm_(
    x: Tensor, gram: Tensor | None, box: Box, group: PrefixGroup, state: Tensor
) -> Solution:
    """Maximise the SVM dual for ``x[problems, features, n]``, and the ``gram`` of `gram_size`.

    ``state[2, problems, sizes, n]`` holds weights within the box and the multipliers of their
    bounds, and is updated. The result has the leading axes ``[problems, sizes]``. Problems that
    are nearly linear programs, on which ADMM is slow, are left unsolved.
    """
    mask, intercepts, first = group.build_mask(x), x.new_zeros(state.shape[1:3]), group.gram_size
    result = Solution(state[0].clone(), intercepts, intercepts.bool())
    is_suitable = (box.scale * box.cost).mean((1, 2)) < _MAX_SCALED_COST
    is_suitable |= _MAX_ROWS_PER_FEATURE * group.sizes[0] > group.n
    iteration_count = 2 * min(group.sizes[-1], group.n) // len(mask)
    iteration_count = min(max(iteration_count, _MIN_ITERATIONS), _MAX_ITERATIONS)
    block_size = max(_CPU_BLOCK_CELLS // group.cell_count, 1) if x.is_cpu else len(x)
    for _ in range(_MAX_ROUNDS):
        active = (is_suitable & ~result.solved.all(1)).nonzero()[:, 0]
        if not len(active):
            break
        for block in active.split(block_size):
            features, rows = x.index_select(0, block), box.select_problems(block)
            is_unsolved, start = ~result.solved[block], state.index_select(1, block)
            units = _compute_step_sizes(rows, start, is_unsolved).sqrt_()
            block_gram = None if gram is None else gram.index_select(0, block)
            system = _factorize_system(features[:, first:], block_gram, units, rows.y.mT.abs())
            weights = _iterate_(system, mask[:, first:], rows, start, units, iteration_count)
            state.index_copy_(1, block, start)

            gradient = rows.y.mT - torch.bmm(weights, features.mT).mul_(mask) @ features
            solved, midpoint = rows.check_optimality(weights.mT, gradient.mT)
            # A solution is final, since the others of its group must not affect its accuracy.
            weights = weights.where(is_unsolved[..., None], result.weights.index_select(0, block))
            result.weights.index_copy_(0, block, weights)
            intercepts[block] = midpoint[:, 0].where(is_unsolved, intercepts[block])
            result.solved[block] = solved | ~is_unsolved
    return result


def _compute_step_sizes(box: Box, state: Tensor, is_unsolved: Tensor) -> Tensor:
    """Return each row's step size ``[problems, 1, n]``, for the mask ``[problems, sizes]``.

    As in an interior-point method, it is the distance of the weight from its bounds over its
    multiplier: large for a row on the margin, and small for a row far from it.
    """
    fractions = (is_unsolved / is_unsolved.sum(1, keepdim=True))[:, None].to(state.dtype)
    slacks = fractions @ torch.minimum(state[0] - box.lower.mT, box.upper.mT - state[0])
    magnitudes, multipliers = (fractions @ part.abs() for part in state)
    scale = (fractions * box.scale).sum(2, keepdim=True)
    typical = magnitudes.square().sum(2, keepdim=True) / magnitudes.sum(2, keepdim=True)
    steps = slacks.add_(typical, alpha=_SMOOTHING) / multipliers.add_(_SMOOTHING)
    steps *= _STEP_FACTOR / (1 + _SCALE_FACTOR * scale * typical).sqrt()
    # While all weights are 0, the steps are uniform.
    return torch.where(typical > 0, steps, box.cost / (1 + scale * box.cost))


def _factorize_system(
    x: Tensor, gram: Tensor | None, units: Tensor, is_present: Tensor
) -> tuple[Tensor, Tensor | None]:
    """Return a basis ``[problems, 1 + features + padding, n]``, and the inverse of I + ``gram``.

    By Woodbury's identity, a prefix's inverse system is that inverse minus the Gram matrix of the
    prefix of the basis. All are in ``units[problems, 1, n]``, and ``gram`` is overwritten.
    """
    features = pad(x, (0, 0, 1, -(x.shape[1] + 1) % _FEATURE_ALIGNMENT))
    # The first feature is the constant. It has no penalty, which makes the weights sum to 0.
    features[:, :1] = is_present
    transformed, inverse = features.mul_(units), None
    if gram is not None:
        gram.mul_(units).mul_(units.mT).diagonal(dim1=1, dim2=2).add_(1)
        inverse = torch.cholesky_inverse(factorize_cholesky_(gram)).mT
        transformed = features @ inverse
    matrix = transformed @ features.mT
    matrix.diagonal(dim1=1, dim2=2)[:, 1:].add_(1)
    # Inverting the factor and multiplying takes a third of the time of a triangular solve.
    identity = torch.eye(matrix.shape[1], dtype=x.dtype, device=x.device)
    factor = torch.linalg.solve_triangular(factorize_cholesky_(matrix), identity, upper=False)
    return factor @ transformed, inverse


def _iterate_(
    system: tuple[Tensor, Tensor | None],
    mask: Tensor,
    box: Box,
    state: Tensor,
    units: Tensor,
    iteration_count: int,
) -> Tensor:
    """Update ``state``, and return weights that sum to 0. In ``units`` every step size is 1."""
    basis, inverse = system
    mask = pad(mask, (1, basis.shape[1] - mask.shape[1] - 1), value=1)
    labels, lower, upper = box.y.mT * units, box.lower.mT / units, box.upper.mT / units
    bounded = state[0].div_(units)
    point, target = state[1].mul_(units).add_(bounded), torch.empty_like(bounded)
    torch.clamp(point, lower, upper, out=bounded)
    for _ in range(iteration_count):
        torch.lerp(point, bounded, 2, out=target).add_(labels)
        coefficients = torch.bmm(target, basis.mT).mul_(mask)
        weights = target if inverse is None else torch.bmm(target, inverse)
        weights.baddbmm_(coefficients, basis, alpha=-1)
        point.sub_(bounded.sub_(weights), alpha=_RELAXATION)
        torch.clamp(point, lower, upper, out=bounded)
    point.sub_(bounded).div_(units)
    bounded.mul_(units)
    return weights.mul_(units)
