"""An outcome of measurements or ordinal grades."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tbio.data.calibration import (
    Floats,
    fit_least_squares_parameters,
)
from tbio.data.outcome.base import Indices, Outcome
from tbio.kernels.statistics.correlation import compute_correlations

_CONTINUOUS_STRATA = 3
_VARIANCE_TOLERANCE = 1e-12


@dataclass(frozen=True, eq=False)
class ContinuousOutcome(Outcome):
    """``values`` are measurements or grades, and a score is a prediction of one."""

    kind = "continuous"
    headline_metric = "spearman"
    chance_level = 0.0
    prediction_metric = "r2"
    metric_minimums: ClassVar[Mapping[str, float]] = {"r2": -np.inf, "spearman": -1.0}

    @property
    def strata(self) -> Indices:
        ranks = self.values.cpu().numpy().argsort(kind="stable").argsort()
        return np.asarray(
            np.unique(ranks * _CONTINUOUS_STRATA // len(ranks), return_inverse=True)[1]
        )

    def count_max_folds(self, patients: Indices) -> int:
        return len(np.unique(patients)) // _CONTINUOUS_STRATA

    def compute_concordance(self, scores: Tensor) -> Tensor:
        spearman = compute_correlations(scores.double(), self.values, ranked=True)
        is_constant = self.values.amin() == self.values.amax()
        return ((1 + spearman) / 2).masked_fill_(is_constant, torch.nan)

    def predict_trivially(self) -> Tensor:
        return self.values.mean().expand_as(self.values)

    def compute_pooled_metrics(self, predicted: Tensor, weights: Tensor) -> dict[str, Tensor]:
        mean = (weights * self.values).sum(-1, keepdim=True) / weights.sum(-1, keepdim=True)
        residual, total = (
            (weights * (self.values - fit) ** 2).sum(-1) for fit in (predicted, mean)
        )
        # A bootstrap resample of a few grades may be constant.
        is_constant = total <= _VARIANCE_TOLERANCE * self.values.var(correction=0)
        return {"r2": torch.where(is_constant, torch.nan, 1 - residual / total)}

    def compute_ranking_metrics(self, scores: Tensor, weights: Tensor) -> dict[str, Tensor]:
        weights = weights.double()
        first, second = (_center_ranks(values, weights) for values in (scores[..., 0], self.values))
        scale = ((weights * first**2).sum(-1) * (weights * second**2).sum(-1)).sqrt()
        return {"spearman": torch.where(scale > 0, (weights * first * second).sum(-1) / scale, 0.0)}

    def compute_losses(self, scores: Tensor) -> Tensor:
        return (scores[..., 0] - self.values).square() / self.values.var()

    def fit_calibration_parameters(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return fit_least_squares_parameters(scores, self.values.numpy())


def _center_ranks(values: Tensor, weights: Tensor) -> Tensor:
    """Return the centred mid-ranks of ``values[..., n]``, each repeated by its weight."""
    ascending, order = values.sort(-1)
    first, last = (
        torch.searchsorted(ascending, values.contiguous(), right=right) for right in (False, True)
    )
    weights, order, first, last = torch.broadcast_tensors(weights, order, first, last)
    totals = torch.nn.functional.pad(weights.gather(-1, order).cumsum(-1), (1, 0))
    return (totals.gather(-1, first) + totals.gather(-1, last) - totals[..., -1:]) / 2
