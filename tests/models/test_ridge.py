"""The ridge models against scikit-learn and direct optimisation."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space
from scipy.optimize import minimize
from sklearn import linear_model
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome, ContinuousOutcome, SurvivalOutcome
from tbio.kernels.linear.losses import CoxLoss
from tbio.models.base import FoldBatch

RUNTIME = tbio.Runtime.create("cpu", workers=1)


def simulate(seed=0, row_count=80, feature_count=5):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count)) * rng.uniform(0.5, 2, feature_count) + 7
    signal = x[:, 0] - x[:, 1] + rng.normal(size=row_count)
    return x, signal, np.ceil(5 * np.exp(-signal / 2)), rng.random(row_count) < 0.7


def compute_efron_loss(scores, times, events, strata):
    loss = -scores[events].sum()
    for stratum, time in set(zip(strata[events], times[events], strict=True)):
        risks = np.exp(scores) * (strata == stratum)
        tied = risks[events & (times == time) & (strata == stratum)]
        fractions = np.arange(len(tied)) / len(tied)
        loss += np.log(risks[times >= time].sum() - fractions * tied.sum()).sum()
    return loss


def test_least_squares_matches_scikit_learn():
    x, y, *_ = simulate()
    model = tbio.Ridge(0.3, outcome="continuous").fit(x, y)
    expected = linear_model.Ridge(0.3 * len(x)).fit(x / x.std(0), y)
    np.testing.assert_allclose(model.coef_, expected.coef_ / x.std(0))
    np.testing.assert_allclose(model.intercept_, expected.intercept_)
    np.testing.assert_allclose(model.predict(x), x @ model.coef_ + model.intercept_)


@pytest.mark.parametrize("class_count", [2, 4])
def test_weak_penalty_matches_linear_discriminant_analysis(class_count):
    x, signal, *_ = simulate()
    y = np.digitize(signal, [-1, 0, 1.5][: class_count - 1])
    model = tbio.Ridge(1e-10).fit(x, y)
    expected = LinearDiscriminantAnalysis(solver="lsqr").fit(x, y).decision_function(x)
    expected = expected - expected.mean(1, keepdims=True) if class_count > 2 else expected
    np.testing.assert_allclose(model.decision_function(x), expected, atol=1e-6)
    np.testing.assert_allclose(
        (x @ model.coef_.T + model.intercept_).squeeze(), expected, atol=1e-6
    )


@pytest.mark.parametrize("zero_sum", [False, True])
def test_cox_model_with_ties_strata_and_covariates_matches_direct_optimisation(zero_sum):
    x, signal, times, events = simulate()
    strata, covariates = np.arange(len(x)) % 3, np.c_[signal + x[:, 2], x[:, 3] > 7]
    basis = null_space(np.ones((1, 5))) if zero_sum else np.eye(5)

    def compute_objective(parameters):
        coef = basis @ parameters[2:]
        loss = compute_efron_loss(x @ coef + covariates @ parameters[:2], times, events, strata)
        return loss + 0.2 * events.sum() * ((coef * x.std(0)) ** 2).sum() / 2

    expected = basis @ minimize(compute_objective, np.zeros(2 + basis.shape[1])).x[2:]
    data = Dataset(
        torch.tensor(x),
        SurvivalOutcome(torch.tensor(times), torch.tensor(events)),
        is_log_abundance=zero_sum,
        covariates=torch.tensor(covariates),
        batches=torch.tensor(strata),
    )
    model = tbio.Ridge(0.2)
    model.fit_dataset(data, RUNTIME)
    np.testing.assert_allclose(model.coef_, expected, atol=1e-4)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_cox_gradient_and_curvature_match_finite_differences(seed):
    rng = np.random.default_rng(seed)
    times, strata = rng.integers(0, 4, 20).astype(float), rng.integers(0, 2, 20)
    events, train = rng.random((2, 20)) < 0.7
    scores, change = rng.normal(size=(2, 20))
    loss = CoxLoss(*map(torch.tensor, (times, events, strata, train[None])))
    residuals = loss.compute_residuals(torch.tensor(scores)[None, None])
    compute_curvature = loss.expand(torch.tensor(scores)[loss.rows])[1]
    low, middle, high = (
        compute_efron_loss(
            (scores + step * change)[train], times[train], events[train], strata[train]
        )
        for step in (-1e-3, 0, 1e-3)
    )
    assert residuals.numpy().ravel() @ change == pytest.approx((low - high) / 2e-3, abs=1e-4)
    curvature = float(compute_curvature(torch.tensor(change)[loss.rows]))
    assert curvature == pytest.approx((low - 2 * middle + high) / 1e-6, abs=1e-4)


@pytest.mark.parametrize("kind", ["classes", "continuous", "survival"])
def test_each_fold_and_prefix_equals_its_own_fit_and_ignores_the_sample_level(kind):
    x, signal, times, events = map(torch.tensor, simulate())
    outcome = {
        "classes": ClassOutcome((signal > 0).long()),
        "continuous": ContinuousOutcome(signal),
        "survival": SurvivalOutcome(times, events),
    }[kind]
    x[::7, 4] = torch.nan
    test = torch.arange(len(x)) % 2 == torch.arange(2)[:, None]
    batch = FoldBatch(~test, test, torch.tensor([[0, 1, 2, 4], [3, 1, 0, 4]]), (1, 3, 4))
    model = tbio.Ridge(zero_sum=True)
    scores = model.score_batch(Dataset(x, outcome), batch, RUNTIME)
    for fold, rows in enumerate(test):
        for size, actual in zip(batch.sizes, scores[fold], strict=True):
            values = x[:, batch.columns[fold, :size]]
            model.fit_dataset(Dataset(values[~rows], outcome[~rows]), RUNTIME)
            torch.testing.assert_close(
                actual, model.compute_scores(values[rows]), atol=1e-4, rtol=0
            )
            # A single feature cannot satisfy the constraint.
            assert (abs(model.coef_.sum()) < 1e-9) == (size > 1)


def test_survival_estimator_scores_by_concordance():
    x, _, times, events = simulate()
    y = tbio.Survival(times, events)
    model = tbio.Ridge().fit(x, y)
    assert model.coef_[0] > 0 > model.coef_[1]
    assert model.score(x, y) > 0.75
    assert not hasattr(model, "predict_proba")
