"""Ridge logistic regressions that share one large, usually sparse matrix of features.

Each problem minimises ``sum(cost * cross-entropy) + sum(penalty * coefficients^2) / 2`` by
conjugate gradients. A step is two sparse products for all problems, which do not affect each other.
A low-rank approximation of the first Hessian, as the preconditioner, saves over half of the steps.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.blocks import ONE_THREAD, BlockExecutor
from tbio.kernels.sparse import SparseRows

_MAX_STEPS = 200
_LINE_STEPS = 2
_TOLERANCE = 1e-4
_PRECONDITIONER_RANK = 64
_TINY = 1e-30
# On a GPU a check is a synchronization. The result does not depend on their number.
_GPU_STEPS_PER_CHECK = 4
# A CPU sums and multiplies whole SIMD vectors of problems up to three times as fast.
_SIMD_WIDTH = 8
_MIN_ENTRIES_PER_THREAD = 250_000


@dataclass(frozen=True, eq=False)
class CenteredFeatures:
    """Dense or sparse ``rows[n, features]``, which act as if each column were centred."""

    rows: Tensor | SparseRows
    columns: Tensor | SparseRows
    means: Tensor
    executor: BlockExecutor = ONE_THREAD

    @classmethod
    def from_rows(cls, rows: Tensor) -> "CenteredFeatures":
        return cls(rows, rows.T, rows.mean(0)[:, None])

    @classmethod
    def from_columns(
        cls, columns: SparseRows, executor: BlockExecutor = ONE_THREAD
    ) -> "CenteredFeatures":
        """Build from the transposed matrix ``columns[features, n]``."""
        means = columns.sum_rows()[:, None] / columns.width
        return cls(columns.transposed, columns, means, executor)

    def multiply_dense(self, coefficients: Tensor) -> Tensor:
        """Multiply the centred matrix by ``coefficients[features, problems]``."""
        return self._multiply_in_blocks(self.rows, coefficients).sub_(
            (self.means * coefficients).sum(0)
        )

    def multiply_transposed(self, values: Tensor) -> Tensor:
        """Multiply the transpose of the centred matrix by ``values[n, problems]``."""
        return self._multiply_in_blocks(self.columns, values).addcmul_(
            self.means, values.sum(0), value=-1
        )

    @cached_property
    def low_rank_factors(self) -> tuple[Tensor, Tensor]:
        """An orthonormal ``[n, rank]`` near the leading subspace, and the features in it."""
        rank = min(_PRECONDITIONER_RANK, len(self.rows), len(self.columns))
        start = np.random.default_rng(0).standard_normal((len(self.rows), rank), np.float32)
        projected = self.multiply_transposed(self.means.new_tensor(start))
        basis = torch.linalg.qr(self.multiply_dense(projected)).Q
        return basis, self.multiply_transposed(basis)

    def _multiply_in_blocks(self, matrix: Tensor | SparseRows, dense: Tensor) -> Tensor:
        """Share a large sparse product among the threads, by rows, which rounds alike."""
        if isinstance(matrix, SparseRows):
            count = min(self.executor.workers, len(matrix.values) // _MIN_ENTRIES_PER_THREAD)
            if count > 1:
                products = self.executor.map(lambda rows: rows @ dense, matrix.split_rows(count))
                return torch.cat(list(products))
        return matrix @ dense


def solve_sparse_logistic(
    shared: CenteredFeatures, dense: Tensor, y: Tensor, cost: Tensor, scales: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit ``y[n]`` on the shared features and on ``dense[features, n, problems or 1]``.

    ``cost`` is ``[n, problems]``. A shared coefficient has the penalty ``scales ** -2``, from
    ``[features or 1, problems]``, and any other has 1. Returns the shared and the dense
    coefficients, each ``[features, problems]``, and the intercepts of the uncentred features.
    """
    n_shared, count, y = len(shared.means), cost.shape[1], y[:, None]
    padding = -count % _SIMD_WIDTH if count > 1 else 0
    problems = torch.arange(count + padding, device=y.device).clamp_(max=count - 1)
    cost, scales = cost.index_select(1, problems), scales.index_select(1, problems)
    dense = dense if dense.shape[2] == 1 else dense[:, :, problems]
    dense = pad(dense.permute(2, 0, 1), (0, 0, 0, 1), value=1).contiguous()
    prior = ((cost * y).sum(0) / cost.sum(0)).logit(eps=1e-6)
    logits = prior.expand_as(cost).clone()
    weights = y.new_zeros(n_shared + dense.shape[1], cost.shape[1])
    ridge = pad(torch.ones_like(weights[1:, :1]), (0, 0, 0, 1))  # The intercept has no penalty.
    direction, previous = torch.zeros_like(weights), torch.zeros_like(weights)
    previous_norm = torch.ones_like(prior)
    is_active = previous_norm.bool()
    curvature = cost.mean(0) * prior.sigmoid() * (-prior).sigmoid()
    apply_preconditioner = _build_preconditioner(shared, dense, scales, curvature)
    for step in range(_MAX_STEPS):
        residual = logits.sigmoid().sub_(y).mul_(cost)
        slopes = shared.multiply_transposed(residual).mul_(scales)
        gradient = torch.cat([slopes, _multiply_each(dense.mT, residual)]).addcmul_(weights, ridge)
        is_active &= gradient.square().sum(0) > _TOLERANCE * (1 + weights.square().sum(0))
        if (y.is_cpu or step % _GPU_STEPS_PER_CHECK == 0) and not is_active.any():
            break
        scaled = apply_preconditioner(gradient)
        norm = (scaled * gradient).sum(0)
        beta = (norm - (scaled * previous).sum(0)).div_(previous_norm).clamp_(min=0)
        direction, previous = direction.mul_(beta).sub_(scaled), gradient
        previous_norm = norm.clamp_(min=_TINY)
        change = shared.multiply_dense(direction[:n_shared] * scales)
        change += _multiply_each(dense, direction[n_shared:])
        penalized = direction * ridge
        penalty_terms = (weights * penalized).sum(0), penalized.square_().sum(0).add_(_TINY)
        length = _search_line(logits, change, y, cost, *penalty_terms).mul_(is_active)
        weights.addcmul_(direction, length)
        logits.addcmul_(change, length)
    coefficients = weights[:n_shared] * scales
    intercepts = weights[-1] + prior - (shared.means * coefficients).sum(0)
    return coefficients[:, :count], weights[n_shared:-1, :count], intercepts[:count]


def _build_preconditioner(
    shared: CenteredFeatures, dense: Tensor, scales: Tensor, curvature: Tensor
) -> Callable[[Tensor], Tensor]:
    """Invert a diagonal plus low-rank Hessian by the Woodbury identity.

    ``curvature[problems]`` is the loss's mean second derivative. The diagonal holds the penalty,
    and the part of each of ``dense[problems or 1, features, n]`` outside the shared basis.
    """
    basis, loadings = shared.low_rank_factors
    dense_loadings = dense @ basis
    diagonal = 1 + curvature[:, None] * (dense.square().sum(2) - dense_loadings.square().sum(2))
    weighted = dense_loadings / diagonal[..., None]
    distinct, indices = scales.unique(dim=1, return_inverse=True)
    grams = torch.stack([(loadings * scale[:, None] ** 2).T @ loadings for scale in distinct.T])
    core = (grams[indices] + weighted.mT @ dense_loadings).double()
    core.diagonal(0, 1, 2).add_(1 / curvature[:, None])
    inverse = torch.linalg.inv_ex(core).inverse

    def apply_preconditioner(gradient: Tensor) -> Tensor:
        slopes, dense_slopes = gradient.split([len(loadings), dense.shape[1]])
        projected = loadings.T @ (slopes * scales) + _multiply_each(weighted, dense_slopes)
        solved = _multiply_each(inverse, projected.double()).float()
        dense_part = dense_slopes / diagonal.T - _multiply_each(weighted.mT, solved)
        return torch.cat([slopes.addcmul(loadings @ solved, scales, value=-1), dense_part])

    return apply_preconditioner


def _multiply_each(matrices: Tensor, vectors: Tensor) -> Tensor:
    """Return ``[b, problems]``, from ``matrices[problems or 1, a, b]`` and ``[a, problems]``."""
    if len(matrices) == 1:
        return matrices[0].T @ vectors
    return torch.bmm(vectors.T.contiguous()[:, None], matrices)[:, 0].T


def _search_line(
    logits: Tensor, change: Tensor, y: Tensor, cost: Tensor, slope: Tensor, curvature: Tensor
) -> Tensor:
    """Return Newton step lengths ``[problems]``, given the penalty's ``slope`` and ``curvature``.

    No iteration moves a logit by more than 3.
    """
    weighted, max_step = cost * change, 3 / change.abs().amax(0).clamp_(min=_TINY)
    length = torch.zeros_like(slope)
    for _ in range(_LINE_STEPS):
        p = torch.addcmul(logits, change, length).sigmoid_()
        first = (p - y).mul_(weighted).sum(0).add_(slope).addcmul_(length, curvature)
        second = p.addcmul_(p, p, value=-1).mul_(weighted).mul_(change).sum(0).add_(curvature)
        length -= first.div_(second).clamp_(-max_step, max_step)
    return length
