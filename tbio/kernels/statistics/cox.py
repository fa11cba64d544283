"""Cox regression on a few columns, with Efron's ties, strata and a test of proportional hazards."""

from typing import NamedTuple

import torch
from torch import Tensor

from tbio.kernels.linear.losses import CoxLoss
from tbio.kernels.statistics.survival import compute_survival_before

_MAX_ITERATIONS = 50
_TOLERANCE = 1e-11


class CoxFit(NamedTuple):
    coefficients: Tensor  # [columns]
    standard_errors: Tensor  # [columns]; NaN for a column that the others or the strata determine


def _prepare_columns(
    x: Tensor, time: Tensor, event: Tensor, strata: Tensor | None
) -> tuple[CoxLoss, Tensor, Tensor]:
    """Return the loss, the standardised ``x[1, columns, rows]`` in its order, and the scales."""
    loss = CoxLoss(time, event, strata, torch.ones_like(event)[None])
    scales = x.double().std(0).nan_to_num_()
    scales = scales.masked_fill_(scales == 0, 1.0)
    return loss, ((x - x.double().mean(0)) / scales)[loss.rows[0]].mT, scales


def fit_cox(x: Tensor, time: Tensor, event: Tensor, strata: Tensor | None = None) -> CoxFit:
    """Maximise the partial likelihood of ``x[n, columns]`` by Newton's method with step halving."""
    loss, x, scales = _prepare_columns(x, time, event, strata)
    beta, step, best = torch.zeros_like(scales), torch.zeros_like(scales), -torch.inf
    for _ in range(_MAX_ITERATIONS):
        trial = beta + step
        log_likelihood, score, information = loss.compute_terms(x, trial[None] @ x, loss.train)
        objective = float(log_likelihood)
        if not objective >= best - _TOLERANCE * abs(objective):
            step /= 2
            continue
        beta, best, hessian = trial, objective, information
        covariance = torch.linalg.pinv(hessian, atol=_TOLERANCE * len(time), hermitian=True)
        step = covariance @ score
        if step @ score < _TOLERANCE:
            break
    is_identified = (covariance @ hessian).diagonal() > 1 - _TOLERANCE**0.5
    errors = covariance.diagonal().sqrt().masked_fill(~is_identified, torch.nan)
    return CoxFit((beta + step) / scales, errors / scales)


def compute_proportionality_p_values(
    x: Tensor, time: Tensor, event: Tensor, coefficients: Tensor, strata: Tensor | None = None
) -> Tensor:
    """Return each column's p-value for a coefficient that changes with time, as R's ``cox.zph``.

    It is the score test of Grambsch and Therneau (1994), on the Kaplan-Meier time scale.
    """
    loss, x, scales = _prepare_columns(x, time, event, strata)
    scores = (coefficients * scales)[None] @ x
    elapsed = 1 - compute_survival_before(time, event)
    elapsed -= elapsed[event].mean()
    (_, _, information), (_, score, cross), (_, _, variance) = (
        loss.compute_terms(x, scores, elapsed[loss.rows] ** power) for power in range(3)
    )
    covariance = torch.linalg.pinv(information, atol=_TOLERANCE * len(time), hermitian=True)
    chi_squared = score.square() / (variance - cross @ covariance @ cross).diagonal()
    return torch.erfc((chi_squared / 2).sqrt())
