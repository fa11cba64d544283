"""95% intervals of held-out metrics and of paired differences, by resampling patients."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import torch
from scipy.special import ndtr, ndtri
from torch import Tensor

from tbio.data.calibration import Floats
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.predictions import FoldPredictions

_Z = 1.959964
# Resampling predictions misses that the folds' models share their training rows, which adds most
# variance near chance. And a gene that the folds just miss may be found with all rows, so the final
# model can be much better than theirs. Both constants are set for 95% coverage in simulations.
_EXTRA_VARIANCE = 0.9
_LEARNING_EXPONENT = 4
_RESAMPLES = 1000
_CELLS_PER_BATCH = 1 << 21

Intervals = dict[str, tuple[float, float]]


@dataclass(frozen=True)
class Bootstrap:
    """One set of resamples of the patients of ``predictions``, for all intervals and differences.

    ``patients`` holds each data row's patient. A baseline must score the same patients.
    """

    predictions: FoldPredictions
    patients: Tensor
    seed: int

    def with_predictions(self, predictions: FoldPredictions) -> "Bootstrap":
        """Return a bootstrap of other ``predictions`` of the same rows, with the same resamples."""
        other = replace(self, predictions=predictions)
        vars(other)["_draw_counts"] = self._draw_counts
        return other

    @cached_property
    def _draw_counts(self) -> list[Tensor]:
        """How often each patient is drawn, in batches ``[resamples, patients]``."""
        rng, rows = np.random.default_rng(self.seed), self.predictions.rows
        patient_count = len(self.patients[rows].unique())
        probabilities = np.full(patient_count, 1 / patient_count)
        # Ranking metrics take each class against the rest.
        contrast_count = len(self.predictions.outcome.list_contrasts())
        step = max(1, _CELLS_PER_BATCH // (len(rows) * contrast_count))
        return [
            torch.from_numpy(
                rng.multinomial(patient_count, probabilities, min(step, _RESAMPLES - start))
            ).byte()
            for start in range(0, _RESAMPLES, step)
        ]

    def _resample_metrics(self, predictions: FoldPredictions) -> dict[str, Floats]:
        indices = self.patients[predictions.rows].unique(return_inverse=True)[1]
        batches = [predictions.compute_metrics(counts.T[indices].T) for counts in self._draw_counts]
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    @cached_property
    def _resampled(self) -> dict[str, Floats]:
        return self._resample_metrics(self.predictions)

    @cached_property
    def _estimates(self) -> dict[str, float]:
        return self.predictions.summarize_metrics()

    @cached_property
    def _patient_counts(self) -> dict[str, float]:
        rows = self.predictions.rows
        return self.predictions.outcome.count_effective_patients(self.patients[rows])

    @property
    def intervals(self) -> Intervals:
        """Wilson intervals whose effective sample size comes from the bootstrap variance.

        That size is capped at the metric's patient count, so that a perfect score, whose bootstrap
        variance is 0, gets a wide interval in a small cohort. The upper bound allows for the final
        model's larger training set. A single fold is a single model, which needs neither that
        correction nor the one for shared training rows.
        """
        fold, rows = self.predictions.fold, self.predictions.rows
        is_refitted = bool(fold.any())
        test_fraction = is_refitted * float(fold.bincount().double().mean()) / len(rows.unique())
        intervals = {}
        for name, estimate in self._estimates.items():
            minimum = self.predictions.outcome.metric_minimums[name]
            fraction = float(np.clip(_scale_to_fraction(estimate, minimum), 0, 1))
            binomial = fraction * (1 - fraction)
            variance = float(np.nanvar(_scale_to_fraction(self._resampled[name], minimum)))
            variance *= 1 + 4 * binomial * is_refitted * _EXTRA_VARIANCE
            size = binomial / variance if min(binomial, variance) > 1e-12 else np.inf
            size = min(size, self._patient_counts[name])
            low, high = _compute_wilson_interval(fraction, size)
            final = ndtr(ndtri(fraction) / (1 - test_fraction) ** _LEARNING_EXPONENT)
            final = float(np.clip(final, fraction, max(high, fraction)))
            high = _compute_wilson_interval(final, size)[1]
            low, high = (_scale_to_metric(bound, minimum) for bound in (low, high))
            intervals[name] = (min(low, estimate), max(high, estimate))
        return intervals

    def compute_paired_intervals(self, baseline: "FoldPredictions | Bootstrap") -> Intervals:
        """Return the interval of each metric's difference from ``baseline``.

        The variance is inflated as in `intervals` at chance, and by the effect of one patient, so
        that methods that agree on a few patients are not declared equal. A `Bootstrap` with the
        same patients and seed is not resampled again.
        """
        if isinstance(baseline, Bootstrap):
            resampled, baseline = baseline._resampled, baseline.predictions
        else:
            resampled = self._resample_metrics(baseline)
        intervals = {}
        for name, baseline_value in baseline.summarize_metrics().items():
            differences = self._resampled[name] - resampled[name]
            # A baseline with constant scores, such as the majority class, shares no training rows.
            fitted = differences if baseline.scores.any() else self._resampled[name]
            variance = np.nanvar(differences) + _EXTRA_VARIANCE * np.nanvar(fitted)
            margin = _Z * float(np.sqrt(variance + 1 / self._patient_counts[name] ** 2))
            difference = self._estimates[name] - baseline_value
            intervals[name] = (difference - margin, difference + margin)
        return intervals

    def compare(
        self, baseline: "FoldPredictions | Bootstrap", metric: str | None = None
    ) -> PairedDifference:
        """Return the difference from ``baseline`` in ``metric``, by default the headline metric."""
        metric = metric or self.predictions.outcome.headline_metric
        interval = self.compute_paired_intervals(baseline)[metric]
        baseline = baseline.predictions if isinstance(baseline, Bootstrap) else baseline
        baseline_value = baseline.summarize_metrics()[metric]
        return PairedDifference(self._estimates[metric], baseline_value, *interval)

    def compare_with_trivial(self) -> PairedDifference:
        """Return the difference from the best constant prediction; for classes, in accuracy."""
        trivial = self.predictions.predict_trivially()
        return self.compare(trivial, trivial.outcome.prediction_metric)

    def compare_with_draws(self, draws: FoldPredictions) -> PairedDifference:
        """Return the difference from the mean of ``draws``, which has a candidate for each draw.

        The interval is as wide as that against the single draw nearest to the mean. That is wider
        than a bootstrap of the mean would give, and its cost does not grow with the draw count.
        """
        values = draws.compute_metrics()[draws.outcome.headline_metric]
        mean = float(values.mean())
        paired = self.compare(draws.select_candidates(int((values - mean).abs().argmin())))
        offset = paired.baseline_value - mean
        return PairedDifference(paired.value, mean, paired.low + offset, paired.high + offset)


def compute_confidence_intervals(
    predictions: FoldPredictions, patients: Tensor, seed: int
) -> Intervals:
    """Return `Bootstrap.intervals`, where no baseline is compared."""
    return Bootstrap(predictions, patients, seed).intervals


def _scale_to_fraction(values: float | Floats, minimum: float) -> float | Floats:
    """Map a metric onto [0, 1]. If it is unbounded below, as R² is, 0 maps to 0.5."""
    return 1 / (2 - values) if np.isinf(minimum) else (values - minimum) / (1 - minimum)


def _scale_to_metric(fraction: float, minimum: float) -> float:
    if np.isinf(minimum):
        return 2 - 1 / fraction if fraction else minimum
    return minimum + (1 - minimum) * fraction


def _compute_wilson_interval(fraction: float, sample_size: float) -> tuple[float, float]:
    shrinkage = _Z**2 / sample_size
    center = (fraction + shrinkage / 2) / (1 + shrinkage)
    margin = (shrinkage * fraction * (1 - fraction) + shrinkage**2 / 4) ** 0.5 / (1 + shrinkage)
    return max(center - margin, 0.0), min(center + margin, 1.0)
