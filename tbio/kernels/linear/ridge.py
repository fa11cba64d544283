"""Ridge models on every prefix of the columns, from one Cholesky factor for each fold.

The factor of a prefix is a leading block of the whole factor. In the coordinates that it whitens,
a prefix is a mask and a linear constraint is an orthogonal projection. Throughout,
``x[folds, rows, columns]`` is centred and standardised, and is 0 in test rows.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from tbio.kernels.linear.conjugate_gradient import minimize_penalized_loss
from tbio.kernels.linear.losses import CoxLoss

_MIN_PRIOR = 1e-12
# The automatic ridge is constant up to this many rows, and inversely proportional beyond.
_CONSTANT_RIDGE_ROWS = 500


@dataclass(frozen=True)
class PrefixPenalty:
    """The ridge on each column, the prefixes to fit, and a constraint on their coefficients."""

    ridge: Tensor  # [folds, 1, columns], added to the diagonal of the correlation matrix
    masks: Tensor  # [sizes, columns]: 1 within the prefix
    # [folds, 1, columns]: coefficients are orthogonal to it in prefixes with two non-zero entries.
    constraint: Tensor


class _Whitening:
    """Coordinates in which ``covariance[folds, columns, columns]`` plus the ridge is identity."""

    def __init__(self, covariance: Tensor, penalty: PrefixPenalty) -> None:
        factor = torch.linalg.cholesky_ex(covariance + penalty.ridge[:, 0].diag_embed()).L
        identity = torch.eye(factor.shape[1], dtype=factor.dtype, device=factor.device)
        self.inverse = torch.linalg.solve_triangular(factor, identity, upper=False)
        self._masks = penalty.masks
        is_constrained = ((penalty.constraint != 0) * self._masks).sum(2, keepdim=True) > 1
        normals = penalty.constraint @ self.inverse.mT * self._masks
        self._normals = torch.where(is_constrained, normals / normals.norm(dim=2, keepdim=True), 0)

    def project(self, vectors: Tensor) -> Tensor:
        """Project ``vectors[..., folds, sizes, columns]`` on each prefix's feasible subspace."""
        overlaps = (vectors * self._normals).sum(-1, keepdim=True)
        return vectors * self._masks - overlaps * self._normals

    def solve(self, targets: Tensor) -> Tensor:
        """Map ``targets[folds, outputs, columns]`` to ``[folds, sizes, outputs, columns]``."""
        whitened = (targets @ self.inverse.mT).transpose(0, 1)[:, :, None]
        solved = self.project(whitened).permute(1, 2, 0, 3)
        return torch.matmul(solved.flatten(1, 2), self.inverse).view(solved.shape)


def fit_least_squares_prefixes(
    x: Tensor, y: Tensor, train: Tensor, penalty: PrefixPenalty
) -> Tensor:
    """Return ``[folds, sizes, 1, columns]`` for ``y`` and ``train[folds, 1, rows]``."""
    row_counts = train.sum(2, keepdim=True)
    return _Whitening(x.mT @ x / row_counts, penalty).solve(y * train @ x / row_counts)


def fit_discriminant_prefixes(
    x: Tensor, memberships: Tensor, penalty: PrefixPenalty
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the coefficients of linear discriminant analysis, class means and log priors.

    ``memberships[folds, classes, rows]`` holds each training row's weight under its class. For two
    classes, the direction is that of ridge regression on the class indicator.
    """
    memberships = memberships / memberships.sum((1, 2), keepdim=True)
    priors = memberships.sum(2, keepdim=True).clamp(min=_MIN_PRIOR)
    means = memberships @ x / priors
    within = (x.mT * memberships.sum(1, keepdim=True)) @ x - (means * priors).mT @ means
    return _Whitening(within, penalty).solve(means), means, priors[:, :, 0].log()


def fit_cox_prefixes(x: Tensor, loss: CoxLoss, penalty: PrefixPenalty) -> Tensor:
    """Return ``[folds, sizes, 1, columns]``. The ridge is multiplied by the number of events."""
    whitening = _Whitening(x.mT @ x / loss.train.sum(2, keepdim=True), penalty)
    inverse = whitening.inverse
    whitened = x @ inverse.mT
    ridge = (inverse * penalty.ridge * loss.event_counts) @ inverse.mT
    weights, _ = minimize_penalized_loss(
        loss,
        lambda weights: weights @ whitened.mT,
        lambda residuals: whitening.project(residuals @ whitened),
        lambda weights: whitening.project(weights @ ridge),
        x.new_zeros(len(x), 1, x.shape[1]),
        tolerance=1e-5,
        max_iterations=200,
    )
    return torch.matmul(weights, inverse)[:, :, None]


def resolve_ridge(alpha: float | str, auto_alpha: float, train: Tensor) -> Tensor:
    """Return the ridge ``[folds, 1, 1]`` on the correlation matrix of ``train[folds, 1, rows]``."""
    row_counts = train.sum(2, keepdim=True)
    if not isinstance(alpha, str):
        return torch.full_like(row_counts, alpha)
    return auto_alpha * (_CONSTANT_RIDGE_ROWS / row_counts).clamp(max=1)
