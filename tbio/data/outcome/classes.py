"""An outcome of two or more classes."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

import numpy as np
import torch
from torch import Tensor

from tbio.data.calibration import (
    Calibration,
    Floats,
    compute_calibration_slope,
    fit_platt_parameters,
)
from tbio.data.outcome.base import ColumnStatistics, Indices, Outcome
from tbio.kernels.statistics.metrics import (
    compute_brier_score,
    compute_confusion_metrics,
    compute_cross_entropy,
    compute_ranking_metrics,
)
from tbio.kernels.statistics.moments import build_class_statistics

# One confidently wrong row, which may be mislabelled, should not decide among candidates.
_MAX_CROSS_ENTROPY = 4.0


@dataclass(frozen=True, eq=False)
class ClassOutcome(Outcome):
    """``values`` are class indices. Of two classes, 1 is the positive one; scores are log odds."""

    kind = "classes"
    headline_metric = "auroc"
    prediction_metric = "accuracy"
    metric_minimums: ClassVar[Mapping[str, float]] = {
        "accuracy": 0.0,
        "sensitivity": 0.0,
        "specificity": 0.0,
        "mcc": -1.0,
        "auroc": 0.0,
        "auprc": 0.0,
    }

    class_count: int = 2

    @property
    def output_count(self) -> int:
        return self.class_count

    @property
    def strata(self) -> Indices:
        return self.values.cpu().numpy()

    def count_max_folds(self, patients: Indices) -> int:
        strata = self.strata
        return min(len(np.unique(patients[strata == label])) for label in range(self.class_count))

    def list_contrasts(self) -> list[Outcome]:
        labels = range(1 if self.class_count == 2 else 0, self.class_count)
        return [ClassOutcome((self.values == label).long()) for label in labels]

    def compute_null_residuals(self) -> Tensor:
        indicators = torch.nn.functional.one_hot(self.values.long(), self.class_count).T.double()
        means = indicators.mean(1, keepdim=True)
        return (indicators - means) / (means * len(self)).clamp(min=1).sqrt()

    def compute_concordance(self, scores: Tensor) -> Tensor:
        class_scores = torch.stack([-scores.T, scores.T], dim=-1)
        weights = torch.ones_like(self.values, dtype=torch.float64)
        return self.compute_ranking_metrics(class_scores, weights)["auroc"]

    def predict(self, scores: Tensor) -> Tensor:
        return scores.argmax(-1)

    def predict_trivially(self) -> Tensor:
        return self.values.bincount().argmax().expand_as(self.values)

    def compute_pooled_metrics(self, predicted: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return compute_confusion_metrics(predicted, self.values, weights, self.class_count)

    def compute_ranking_metrics(self, scores: Tensor, weights: Tensor) -> dict[str, Tensor]:
        return compute_ranking_metrics(scores, self.values, weights.double())

    def compute_losses(self, scores: Tensor) -> Tensor:
        return compute_cross_entropy(scores, self.values)

    def _count_classes(self) -> Tensor:
        return self.values.bincount(minlength=self.class_count).double()

    def compute_row_weights(self, balance_classes: bool) -> Tensor:
        """Return weights of mean 1; with ``balance_classes``, each class has the same total."""
        if not balance_classes:
            return torch.ones_like(self.values, dtype=torch.float64)
        counts = self._count_classes()
        return counts.sum() / (counts > 0).sum() / counts[self.values]

    def compute_mean_loss(self, scores: Tensor, balance_classes: bool) -> Tensor:
        losses = self.compute_losses(scores).clamp(max=_MAX_CROSS_ENTROPY)
        return (losses * self.compute_row_weights(balance_classes)).mean(-1)

    def compute_calibrated_loss(self, calibrated: Tensor, balance_classes: bool) -> Tensor:
        if balance_classes:
            # The class-weighted loss is a proper score only at equal class frequencies.
            calibrated = calibrated / self._count_classes().clamp(min=1)
        return self.compute_mean_loss(calibrated.clamp(min=1e-12).log(), balance_classes)

    def build_column_statistics(
        self, rows: Tensor, is_padding: Tensor, sizes: list[int], dtype: torch.dtype
    ) -> ColumnStatistics:
        y = self.values[rows].masked_fill_(is_padding, self.class_count)
        return build_class_statistics(y, sizes, self.class_count, dtype)

    @property
    def min_group_size(self) -> int:
        return int(self.values.unique(return_counts=True)[1].min())

    def count_effective_patients(self, patients: Tensor) -> dict[str, float]:
        counts = [len(patients[self.values == label].unique()) for label in self.values.unique()]
        total = len(patients.unique())
        balanced = min(len(counts) ** 2 / sum(1 / count for count in counts), total)
        negative, positive = counts if len(counts) == 2 else (total, balanced)
        by_metric = {"accuracy": total, "sensitivity": positive, "specificity": negative}
        return dict.fromkeys(self.metric_minimums, balanced) | by_metric

    def center_scores(self, scores: Tensor) -> Tensor:
        return scores - scores.mean(-1, keepdim=True)

    def fit_calibration_parameters(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        return fit_platt_parameters(scores, self.values.numpy(), weights)

    def build_calibration(self, slope: float, offsets: Floats, balanced: bool) -> Calibration:
        # A class without rows counts as one row, since the threshold divides by its prevalence.
        counts = self._count_classes().clamp(min=1)
        prevalence = tuple((counts / counts.sum()).tolist())
        return Calibration(slope, tuple(offsets.tolist()), prevalence, balanced)

    def fit_constant(self) -> Tensor:
        return self._count_classes() / len(self)

    def compute_scoring_rules(self, calibrated: Tensor) -> dict[str, float]:
        return {"brier": float(compute_brier_score(calibrated, self.values))}

    def compute_calibration_metrics(self, calibrated: Tensor) -> dict[str, float]:
        slope = compute_calibration_slope(calibrated.numpy(), self.values.numpy())
        return self.compute_scoring_rules(calibrated) | {"calibration_slope": slope}
