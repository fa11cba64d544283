"""Nonlinear conjugate gradients for a batch of linear models with a quadratic penalty."""

from collections.abc import Callable

import torch
from torch import Tensor

from tbio.kernels.linear.losses import Loss

LinearMap = Callable[[Tensor], Tensor]

# On a GPU, testing for convergence synchronises with the host.
_GPU_ITERATIONS_PER_TEST = 3


def minimize_penalized_loss(
    loss: Loss,
    multiply: LinearMap,
    multiply_transposed: LinearMap,
    penalize: LinearMap,
    offsets: Tensor,
    *,
    tolerance: float,
    max_iterations: int,
) -> tuple[Tensor, Tensor]:
    """Minimise ``loss(offsets + multiply(w)) + w . penalize(w) / 2``, starting from ``w = 0``.

    Returns ``w[folds, problems, coefficients]`` and ``multiply(w)``. Directions are
    Polak-Ribiere's, with one Newton step along each. A problem stops when its gradient falls to
    ``tolerance`` times the first, regardless of the rest of the batch.
    """
    residuals, compute_curvature = loss.expand(offsets)
    descent = direction = multiply_transposed(residuals)
    weights, scores = torch.zeros_like(descent), offsets.expand(*descent.shape[:2], -1).clone()
    squared_norm = _dot(descent, descent)
    threshold, is_active = squared_norm * tolerance**2, squared_norm > 0
    for iteration in range(1, max_iterations + 1):
        change = multiply(direction)
        curvature = compute_curvature(change) + _dot(direction, penalize(direction))
        limit = loss.max_step / change.abs().amax(-1, keepdim=True)
        step = (_dot(descent, direction) / curvature).clamp(-limit, limit)
        step = torch.where(is_active & (curvature > 0), step, 0.0)
        weights.addcmul_(step, direction)
        scores.addcmul_(step, change)

        residuals, compute_curvature = loss.expand(scores)
        previous, descent = descent, multiply_transposed(residuals) - penalize(weights)
        momentum = (_dot(descent, descent - previous) / squared_norm).clamp_(min=0)
        squared_norm = _dot(descent, descent)
        is_active &= squared_norm > threshold
        direction = descent + torch.where(is_active, momentum, 0.0) * direction
        if (offsets.is_cpu or iteration % _GPU_ITERATIONS_PER_TEST == 0) and not is_active.any():
            break
    return weights, scores - offsets


def _dot(first: Tensor, second: Tensor) -> Tensor:
    return (first * second).sum(-1, keepdim=True)
