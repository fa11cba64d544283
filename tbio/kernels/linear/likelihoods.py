"""The gradient and diagonal Hessian of mean losses, for proximal Newton steps.

Row ``weights`` are ``[problems, 1, rows]``, 0 in test rows. Linear predictors, gradients and
Hessians are ``[problems, outputs, rows]``.
"""

from collections.abc import Callable

from torch import Tensor

from tbio.kernels.linear.losses import CoxLoss

Derivatives = Callable[[Tensor], tuple[Tensor, Tensor]]


def build_gaussian_derivatives(targets: Tensor, weights: Tensor) -> Derivatives:
    """Return the derivatives of half the mean squared error."""
    weights = weights / weights.sum(2, keepdim=True)
    return lambda predictors: ((predictors - targets) * weights, weights)


def build_logistic_derivatives(indicators: Tensor, weights: Tensor) -> Derivatives:
    """Return the derivatives of the cross-entropy; multinomial for several ``indicators``."""
    weights = weights / weights.sum(2, keepdim=True)
    # Twice the multinomial Hessian's diagonal bounds the whole of it.
    hessian_weights = weights * min(len(indicators), 2)

    def compute_derivatives(logits: Tensor) -> tuple[Tensor, Tensor]:
        probabilities = logits.sigmoid() if len(indicators) == 1 else logits.softmax(1)
        hessian = probabilities * (1 - probabilities) * hessian_weights
        return (probabilities - indicators) * weights, hessian

    return compute_derivatives


def build_cox_derivatives(
    times: Tensor, events: Tensor, strata: Tensor | None, train: Tensor
) -> Derivatives:
    """Return the derivatives of `CoxLoss`. The expected event counts bound its Hessian."""
    loss, row_counts = CoxLoss(times, events, strata, train[:, 0] > 0), train.sum(2, keepdim=True)
    observed = events * train / row_counts

    def compute_derivatives(log_hazards: Tensor) -> tuple[Tensor, Tensor]:
        gradient = loss.compute_residuals(log_hazards).div_(-row_counts)
        return gradient, (observed + gradient).clamp_(min=0)

    return compute_derivatives
