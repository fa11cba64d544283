import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize
from scipy.special import log_softmax, logit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import brier_score_loss

import tbio
from tbio.data.calibration import fit_platt_parameters
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import draw_nested_splits
from tbio.evaluation.baselines import score_trivial_baseline
from tbio.evaluation.nested import SignaturePipeline, select_nested
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.metrics import compute_brier_score
from tbio.settings.signature import SizeRule


def run_nested(size=5, balance_classes=True):
    """Run on 160 samples at a prevalence of 0.25, with a weak signal."""
    y = (np.arange(160) % 4 == 0).astype(np.intp)
    x = np.random.default_rng(0).normal(size=(160, 30))
    x[:, :4] += 0.8 * y[:, None]
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y)))
    model = tbio.SVM(class_weight="balanced")
    pipeline = SignaturePipeline(tbio.Filter(), model, (1, 5, 20), SizeRule(size), balance_classes)
    splits = draw_nested_splits(data.outcome, data.patients, 5, 1, 0)
    return data, select_nested(pipeline, data, splits, Runtime.create("cpu", 1))


def test_probabilities_match_the_prevalence_and_beat_its_brier_score():
    data, nested = run_nested()
    assert nested.held_out.probabilities[:, 1].mean() == pytest.approx(0.25, abs=0.03)
    baseline = score_trivial_baseline(data, nested.splits)["brier"]
    assert nested.held_out.summarize_metrics()["brier"] < baseline == pytest.approx(0.25 * 0.75)


@pytest.mark.parametrize(("balance_classes", "threshold"), [(True, 0.25), (False, 0.5)])
def test_labels_use_the_prevalence_as_threshold_if_balanced(balance_classes, threshold):
    held_out = run_nested(balance_classes=balance_classes)[1].held_out
    assert torch.equal(
        held_out.predictions.predicted, (held_out.probabilities[:, 1] > threshold).long()
    )
    assert held_out.selected_candidates[0].calibration.prevalence == (0.75, 0.25)


def test_calibration_slope_matches_logistic_regression():
    held_out = run_nested()[1].held_out
    log_odds = logit(held_out.probabilities[:, 1:].numpy())
    expected = (
        LogisticRegression(alpha=0, tol=1e-8).fit(log_odds, held_out.predictions.y).coef_.item()
    )
    assert held_out.summarize_metrics()["calibration_slope"] == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("size", [1, 5, 20])
@pytest.mark.parametrize("balance_classes", [True, False])
def test_curve_at_a_fixed_size_equals_the_held_out_metrics(size, balance_classes):
    nested = run_nested(size, balance_classes)[1]
    actual = nested.compute_curve((1, 5, 20)).loc[size].to_dict()
    assert actual == pytest.approx(nested.held_out.predictions.summarize_metrics())


@pytest.mark.parametrize("class_count", [2, 4])
def test_brier_score_matches_scikit_learn(class_count):
    probabilities = np.random.default_rng(0).dirichlet(np.ones(class_count), 30)
    y = np.arange(30) % class_count
    actual = compute_brier_score(torch.tensor(probabilities), torch.tensor(y))
    assert actual == pytest.approx(brier_score_loss(y, probabilities))


@given(st.integers(2, 4), st.floats(0, 100), st.booleans(), st.integers(0, 99))
def test_platt_parameters_reach_the_loss_of_scipy(class_count, scale, with_offsets, seed):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(class_count), rng.binomial(class_count - 1, 0.2, 25)]
    is_label, weights = np.eye(class_count)[y], rng.uniform(0.5, 1, len(y))
    effects = np.array([-2, 0, 1, 20])[:, None, None]
    scores = scale * (rng.normal(size=(4, *is_label.shape)) + effects * is_label)
    smoothing = 1 / (np.bincount(y)[y, None] + 2)
    targets = np.where(is_label, 1 - smoothing, smoothing / (class_count - 1))
    bounds = [(0.05, None), *[(None, None) if with_offsets else (0, 0)] * class_count]

    def compute_loss(parameters, x):
        entropy = -(targets * log_softmax(parameters[0] * x + parameters[1:], axis=1)).sum(1)
        return entropy @ weights + 1e-3 * parameters @ parameters / 2

    fitted = fit_platt_parameters(scores, y, weights, with_offsets=with_offsets)
    for candidate, slope, offsets in zip(scores, *fitted, strict=True):
        centred = candidate - candidate.mean(1, keepdims=True)
        deviation = max(centred.std(), 1)
        x, actual = centred / deviation, np.r_[slope * deviation, offsets]
        expected = minimize(compute_loss, np.r_[1.0, np.zeros(class_count)], (x,), bounds=bounds)
        assert actual[0] >= 0.05 - 1e-12
        assert with_offsets or not offsets.any()
        assert compute_loss(actual, x) <= expected.fun + 1e-8
