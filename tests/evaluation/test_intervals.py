"""Each correction of the intervals, against SciPy's Wilson interval or a closed form."""

import numpy as np
import pytest
import torch
from scipy.stats import binomtest, norm

from tbio.data.outcome import ClassOutcome
from tbio.evaluation.intervals import Bootstrap, compute_confidence_intervals
from tbio.evaluation.predictions import FoldPredictions


def build_predictions(is_correct, fold_count, y=None):
    rows = torch.arange(len(is_correct))
    y = rows % 2 if y is None else y
    predicted = torch.where(torch.as_tensor(is_correct), y, 1 - y)
    scores = torch.eye(2, dtype=torch.float64)[predicted]
    return FoldPredictions.from_folds(
        scores.chunk(fold_count), rows.chunk(fold_count), ClassOutcome(y), rows
    )


def compute_accuracy_interval(correct_count, row_count, fold_count):
    predictions = build_predictions(np.arange(row_count) < correct_count, fold_count)
    return compute_confidence_intervals(predictions, predictions.rows, 0)["accuracy"]


def compute_wilson_interval(successes, trials):
    return tuple(binomtest(successes, trials).proportion_ci(method="wilson"))


def test_single_model_gets_the_wilson_interval():
    expected = compute_wilson_interval(70, 100)
    assert compute_accuracy_interval(70, 100, 1) == pytest.approx(expected, abs=0.005)


def test_shared_training_rows_reduce_the_effective_sample_size_at_chance():
    expected = compute_wilson_interval(50, 100)
    assert compute_accuracy_interval(95, 190, 5) == pytest.approx(expected, abs=0.005)


def test_upper_bound_allows_for_the_final_models_larger_training_set():
    """The lower bound gives the effective sample size, and thus the uncorrected upper bound."""
    low, high = compute_accuracy_interval(140, 200, 5)
    trials = norm.ppf(0.975) ** 2 * low * (1 - low) / (0.7 - low) ** 2
    uncorrected = compute_wilson_interval(round(0.7 * trials), round(trials))[1]
    assert high > uncorrected + 0.04


@pytest.mark.parametrize(
    ("metric", "trials"), [("accuracy", 25), ("sensitivity", 5), ("specificity", 20), ("auroc", 16)]
)
def test_effective_sample_size_is_capped_at_the_patient_count(metric, trials):
    patients = torch.arange(100) // 4
    predictions = build_predictions(np.ones(100, dtype=bool), 5, (patients % 5 == 0).long())
    expected = compute_wilson_interval(trials, trials)
    assert compute_confidence_intervals(predictions, patients, 0)[metric] == pytest.approx(expected)


def test_paired_interval_exceeds_the_independent_rows_interval():
    rng = np.random.default_rng(0)
    first, second = rng.random((2, 400)) < 0.6
    predictions = build_predictions(first, 5)
    low, high = Bootstrap(predictions, predictions.rows, 0).compute_paired_intervals(
        build_predictions(second, 5)
    )["accuracy"]
    differences = first.astype(float) - second
    assert (low + high) / 2 == pytest.approx(differences.mean())
    variance_ratio = ((high - low) / 2 / norm.ppf(0.975)) ** 2 / (differences.var() / 400)
    assert variance_ratio == pytest.approx(1.9, abs=0.25)


def test_majority_baseline_adds_no_variance_for_shared_training_rows():
    y = (torch.arange(400) % 3 == 0).long()
    predictions = build_predictions(np.ones(400, dtype=bool), 5, y)
    low, high = Bootstrap(predictions, predictions.rows, 0).compute_paired_intervals(
        predictions.predict_trivially()
    )["accuracy"]
    assert (high - low) / 2 == pytest.approx(norm.ppf(0.975) * y.numpy().std() / 20, rel=0.1)


def test_identical_predictions_are_not_declared_equal():
    predictions = build_predictions(np.arange(20) < 15, 5)
    low, high = Bootstrap(predictions, predictions.rows, 0).compute_paired_intervals(predictions)[
        "accuracy"
    ]
    assert -low == high == pytest.approx(norm.ppf(0.975) / 20)


def test_differences_are_antisymmetric_and_independent_of_cached_resamples():
    first, second = (
        build_predictions(row, 5) for row in np.random.default_rng(0).random((2, 60)) < 0.7
    )
    bootstrap, other = (Bootstrap(method, method.rows, 0) for method in (first, second))
    forward, backward = bootstrap.compare(second), other.compare(first)
    assert bootstrap.compare(other) == forward
    assert (forward.low, forward.high) == pytest.approx((-backward.high, -backward.low))
