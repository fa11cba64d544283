"""Losses of linear scores ``[folds, problems, rows]``, each over its fold's training rows."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.statistics.moments import standardize_folds

# Maps a change of the scores to the loss's second derivative along it, ``[folds, problems, 1]``.
Curvature = Callable[[Tensor], Tensor]


class Loss(Protocol):
    # The largest change of a score over which the quadratic expansion is trusted.
    max_step: float
    # The data's row that each score belongs to, and 0 where it only pads the fold or else 1.
    rows: Tensor  # [folds, 1, rows]
    train: Tensor

    def expand(self, scores: Tensor) -> tuple[Tensor, Curvature]:
        """Return the negative gradient at ``scores``, which is 0 in padding, and the Hessian."""


class SquaredLoss:
    """Half the squared error against ``targets[..., outputs, rows]``, standardised by fold."""

    max_step = torch.inf

    def __init__(self, targets: Tensor, is_train: Tensor, row_count: int) -> None:
        packed = is_train[:, None].double().sort(descending=True, stable=True)
        self.train, self.rows = (part[..., :row_count].contiguous() for part in packed)
        packed_targets = _take(targets.expand(len(is_train), -1, -1), self.rows)
        self._targets = standardize_folds(packed_targets.mT, self.train[:, 0] > 0)[0].mT

    def expand(self, scores: Tensor) -> tuple[Tensor, Curvature]:
        return (self._targets - scores) * self.train, self._compute_curvature

    def _compute_curvature(self, change: Tensor) -> Tensor:
        return (change.square() * self.train).sum(-1, keepdim=True)


class CoxLoss:
    """The negative log partial likelihood, with Efron's ties and a baseline for each stratum.

    Scores follow ``rows[folds, 1, row_count]``: each fold's training rows by stratum and descending
    time, with censored rows before tied events, and then padding, where ``train`` is 0. Every sum
    over a risk set is then a difference of cumulative sums, so the cost is linear in the rows.
    """

    max_step = 4.0

    def __init__(
        self,
        times: Tensor,
        events: Tensor,
        strata: Tensor | None,
        is_train: Tensor,
        row_count: int | None = None,
    ) -> None:
        """The tensors broadcast to ``[folds, rows]``. No fold trains on over ``row_count`` rows."""
        stratum_size, padding_key = 2 * times.shape[-1], torch.iinfo(torch.long).max - 1
        keys = 2 * torch.searchsorted((-times).sort().values, -times) + events
        keys = keys if strata is None else keys + stratum_size * strata
        packed = keys.where(is_train, padding_key)[:, None].sort(stable=True)
        keys, self.rows = (part[..., :row_count].contiguous() for part in packed)
        self.train, self._events = (keys < padding_key).double(), (keys & 1).double()
        self._ties, self._log_train = _find_runs(keys), self.train.log()
        self._strata = None if strata is None else _find_runs(keys // stratum_size)
        counts = _accumulate(self._events)
        before, after = (_take(counts, bound) for bound in self._ties)
        # The fraction of its tied events that Efron's method removes from an event's risk set.
        self._fractions = (counts[..., :-1] - before) / (after - before).clamp(min=1)
        self.event_counts = counts[..., -1:]

    def expand(self, scores: Tensor) -> tuple[Tensor, Curvature]:
        risks, totals = self._compute_risks(scores)
        increments = self._events / totals
        expected = self._sum_hazards(increments).mul_(risks)

        def compute_curvature(change: Tensor) -> Tensor:
            means = self._sum_risk_sets(risks * change).mul_(increments).square_()
            return -means.addcmul_(expected * change, change, value=-1).sum(-1, keepdim=True)

        return self._events - expected, compute_curvature

    def compute_residuals(self, scores: Tensor) -> Tensor:
        """Return the negative gradient, with ``scores`` and the result in the data's row order."""
        residuals = self.expand(_take(scores, self.rows))[0]
        return torch.zeros_like(scores).scatter_(-1, self.rows.expand_as(residuals), residuals)

    def compute_terms(self, x: Tensor, scores: Tensor, weights: Tensor) -> tuple[Tensor, ...]:
        """Return one fold's log partial likelihood, and its score and information.

        ``x[1, columns, rows]`` gives the ``scores``. ``weights`` multiply the terms of the events.
        """
        (risks, totals), weights = self._compute_risks(scores), weights * self._events
        means = self._sum_risk_sets(risks * x) / totals
        expected = self._sum_hazards(weights / totals) * risks
        information = (x * expected) @ x.mT - (means * weights) @ means.mT
        log_likelihood = torch.xlogy(self._events, risks / totals).sum()
        return log_likelihood, ((x - means) * weights).sum(2)[0], information[0]

    def _compute_risks(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's relative hazard, and the sum of those in its risk set."""
        risks = scores + self._log_train
        risks.sub_(risks.amax(-1, keepdim=True)).exp_()
        return risks, self._sum_risk_sets(risks).clamp_(min=1e-100)

    def _sum_hazards(self, increments: Tensor) -> Tensor:
        """Return for each row the sum of ``increments`` over the risk sets that it is in."""
        total, removed = _accumulate(increments), _accumulate(increments * self._fractions)
        last = total[..., -1:] if self._strata is None else _take(total, self._strata[1])
        hazards = _take(removed - total, self._ties[0]).sub_(_take(removed, self._ties[1]))
        return hazards.add_(last)

    def _sum_risk_sets(self, values: Tensor) -> Tensor:
        sums, (start, end) = _accumulate(values), self._ties
        totals = _take(sums, end).lerp_(_take(sums, start), self._fractions)
        return totals if self._strata is None else totals.sub_(_take(sums, self._strata[0]))


def _find_runs(keys: Tensor) -> tuple[Tensor, Tensor]:
    """Return the start and the exclusive end of each ascending key's run of equal keys."""
    return torch.searchsorted(keys, keys), torch.searchsorted(keys, keys, right=True)


def _accumulate(values: Tensor) -> Tensor:
    return pad(values, (1, 0)).cumsum_(-1)


def _take(values: Tensor, indices: Tensor) -> Tensor:
    return values.gather(-1, indices.expand(*values.shape[:-1], -1))
