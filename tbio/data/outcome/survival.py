"""An outcome of right-censored survival times."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from tbio.data.outcome.base import Indices, Outcome
from tbio.kernels.statistics.survival import (
    compute_concordance,
    compute_cox_scores,
    compute_null_residuals,
    split_strata,
)


@dataclass(frozen=True, eq=False)
class SurvivalOutcome(Outcome):
    """``values`` are times that end in ``events`` or in censoring. Scores are log hazards.

    Each of ``batches`` has its own baseline hazard, so rows are compared within batches only.
    """

    kind = "survival"
    headline_metric = prediction_metric = "c_index"
    prediction_name = "risk_score"
    metric_minimums: ClassVar[Mapping[str, float]] = {"c_index": 0.0}

    events: Tensor
    batches: Tensor | None = None

    def compute_null_residuals(self) -> Tensor:
        residuals = torch.empty_like(self.values, dtype=torch.float64)
        for rows in split_strata(self.values, self.batches):
            residuals[rows] = compute_null_residuals(self.values[rows], self.events[rows])
        return residuals[None]

    @property
    def strata(self) -> Indices:
        return np.unique(self.events.cpu().numpy(), return_inverse=True)[1]

    def to_columns(self, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        return {"time": self.values.numpy(), "event": self.events.long().numpy()}

    def count_max_folds(self, patients: Indices) -> int:
        return len(np.unique(patients[self.events.cpu().numpy()])) // 2

    def _associate_block(self, x: Tensor, ranked: bool) -> Tensor:
        # The Cox score z over the root of the row count has the scale of a correlation.
        scores = compute_cox_scores(x, self.values, self.events, strata=self.batches)
        return scores.div_(len(x) ** 0.5).to(x.dtype)

    def _compute_tail(self, magnitudes: NDArray[np.float64]) -> NDArray[np.float64]:
        return np.asarray(2 * special.ndtr(-magnitudes * len(self) ** 0.5))

    def compute_concordance(self, scores: Tensor) -> Tensor:
        return compute_concordance(scores.T, self.values, self.events, strata=self.batches)

    @property
    def is_comparable(self) -> bool:
        return bool(self.events.any()) and len(self) > 1

    def compute_ranking_metrics(self, scores: Tensor, weights: Tensor) -> dict[str, Tensor]:
        risk = scores[..., 0]
        return {
            "c_index": compute_concordance(risk, self.values, self.events, weights, self.batches)
        }

    def count_effective_patients(self, patients: Tensor) -> dict[str, float]:
        # Each comparable pair contains an event.
        event_count = max(len(patients[self.events].unique()), 1)
        return {"c_index": min(2 * event_count, len(patients.unique()))}

    def compute_losses(self, scores: Tensor) -> Tensor:
        """Return each row's term of Breslow's negative log partial likelihood."""
        log_risk_sets = torch.empty_like(scores[..., 0])
        for rows in split_strata(self.values, self.batches):
            negated_times, order = (-self.values[rows]).sort()
            last_at_risk = torch.searchsorted(negated_times, -self.values[rows], right=True) - 1
            log_sums = scores[..., rows[order], 0].logcumsumexp(-1)
            log_risk_sets[..., rows] = log_sums[..., last_at_risk]
        return (log_risk_sets - scores[..., 0]) * self.events
