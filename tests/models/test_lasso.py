"""The lasso model and ranker, against glmnet, scikit-learn and the optimality conditions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import rankdata
from sklearn.linear_model import lars_path
from sklearn.preprocessing import scale

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome, ContinuousOutcome, SurvivalOutcome
from tbio.execution.runtime import Runtime
from tbio.models.base import FoldBatch

KINDS = ["binomial", "multinomial", "gaussian", "cox"]
RUNTIME = Runtime.create("cpu")


def simulate_dataset(kind, seed=0, row_count=60, feature_count=40):
    """Correlated features of unequal scale; survival has ties, two strata and a covariate."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, feature_count)) + rng.normal(size=(row_count, 1))
    signal = x[:, 0] - x[:, 1] + rng.normal(size=row_count)
    x = torch.from_numpy(8 + x * rng.uniform(0.5, 2, feature_count))
    ranks = torch.from_numpy(signal.argsort().argsort())
    if kind == "gaussian":
        return Dataset(x, ContinuousOutcome(torch.from_numpy(100 + 5 * signal)))
    if kind == "cox":
        return Dataset(
            x,
            SurvivalOutcome((ranks // 3).double(), torch.from_numpy(rng.random(row_count) < 0.7)),
            covariates=torch.from_numpy(signal + 3 * rng.normal(size=row_count))[:, None],
            batches=torch.arange(row_count) % 2,
        )
    class_count = 2 if kind == "binomial" else 3
    return Dataset(x, ClassOutcome(ranks * class_count // row_count, class_count))


def compute_efron_loss(scores, data):
    loss, times, events = 0, data.y, data.outcome.events
    for stratum in data.batches.unique():
        is_member = data.batches == stratum
        for time in times[is_member & events].unique():
            tied = scores[is_member & events & (times == time)]
            at_risk = scores[is_member & (times >= time)].exp().sum()
            fractions = torch.arange(len(tied), dtype=torch.float64) / len(tied)
            loss = loss + (at_risk - fractions * tied.exp().sum()).log().sum() - tied.sum()
    return loss / len(scores)


def compute_mean_loss(scores, data):
    """The likelihood by its definition; for survival, at the covariate's best coefficient."""
    if data.outcome.kind == "classes":
        return torch.nn.functional.cross_entropy(scores, data.y)
    if data.outcome.kind == "continuous":
        return (scores[:, 0] - data.y).square().mean() / 2
    weight = torch.zeros((), dtype=torch.float64, requires_grad=True)
    for _ in range(5):
        loss = compute_efron_loss(scores[:, 0].detach() + weight * data.covariates[:, 0], data)
        (slope,) = torch.autograd.grad(loss, weight, create_graph=True)
        weight = (weight - slope / torch.autograd.grad(slope, weight)[0]).detach().requires_grad_()
    return compute_efron_loss(scores[:, 0] + weight.detach() * data.covariates[:, 0], data)


@pytest.mark.parametrize("family", KINDS)
def test_coefficients_match_glmnet(golub, wine, read_reference, family):
    x, target = golub[0].to_numpy()[:, :200], golub[0].to_numpy()[:, 200]
    x, y = {
        "binomial": (x, golub[1]),
        "multinomial": wine,
        "gaussian": (x, tbio.Continuous(target)),
        "cox": (x, tbio.Survival(rankdata(target, "ordinal"), np.arange(len(x)) % 4 != 0)),
    }[family]
    fits = read_reference("glmnet").query("family == @family").groupby(["alpha", "lambda"])
    assert len(fits) == 4
    for (l1_ratio, alpha), rows in fits:
        expected = np.zeros((rows["output"].max(), x.shape[1] + 1))
        expected[rows["output"] - 1, rows["index"]] = rows["coefficient"]
        model = tbio.Lasso(alpha, l1_ratio=l1_ratio, tol=1e-7).fit(x, y)
        coefficients = np.atleast_2d(model.coef_)
        np.testing.assert_array_equal(coefficients != 0, expected[:, 1:] != 0)
        np.testing.assert_allclose(coefficients, expected[:, 1:], atol=1e-5)
        if family != "cox":
            np.testing.assert_allclose(np.atleast_1d(model.intercept_), expected[:, 0], atol=1e-4)


@pytest.mark.parametrize("kind", KINDS)
@settings(max_examples=3, deadline=None, derandomize=True)
@given(seed=st.integers(0, 1000), alpha=st.floats(0.02, 0.1), zero_sum=st.booleans())
def test_solution_meets_the_optimality_conditions(kind, seed, alpha, zero_sum):
    data = replace(simulate_dataset(kind, seed), is_log_abundance=zero_sum)
    model = tbio.Lasso(alpha, tol=1e-6)
    model.fit_dataset(data, RUNTIME)
    scores = model.compute_scores(data.x).requires_grad_()
    compute_mean_loss(scores, data).backward()
    coefficients = np.atleast_2d(model.coef_)
    gradients = (scores.grad.T @ data.x).numpy()[-len(coefficients) :]
    bounds = alpha * data.x.numpy().std(0)
    assert coefficients.any()
    for coefficient, gradient in zip(coefficients, gradients, strict=True):
        # The constraint's multiplier must lie in every feature's interval; without it, 0 must.
        lower = np.where(coefficient > 0, bounds, -bounds) + gradient
        upper = np.where(coefficient < 0, -bounds, bounds) + gradient
        if zero_sum:
            assert abs(coefficient.sum()) < 1e-12
            assert lower.max() < upper.min() + 1e-5
        else:
            assert lower.max() - 1e-5 < 0 < upper.min() + 1e-5


@pytest.mark.parametrize("kind", KINDS)
def test_batched_scores_equal_separate_fits_on_training_rows(kind):
    data = replace(simulate_dataset(kind, feature_count=8), is_log_abundance=True)
    data.x[::7, 1] = torch.nan
    test = torch.arange(60) % 3 == torch.arange(3)[:, None]
    batch = FoldBatch(~test, test, torch.stack([torch.arange(8).roll(i) for i in range(3)]), (1, 8))
    model = tbio.Lasso(l1_ratio=0.7, tol=1e-7, class_weight="balanced")
    for scores, rows, columns in zip(
        model.score_batch(data, batch, RUNTIME), test, batch.columns, strict=True
    ):
        by_row = {"x": data.x, "outcome": data.outcome}
        by_row |= {"covariates": data.covariates, "batches": data.batches} if kind == "cox" else {}
        training = replace(data, **{name: value[~rows] for name, value in by_row.items()})
        for actual, size in zip(scores, batch.sizes, strict=True):
            model.fit_dataset(training.select_columns(columns[:size]), RUNTIME)
            expected = model.compute_scores(data.x[rows][:, columns[:size]])
            expected = expected.log_softmax(1) if kind == "multinomial" else expected
            assert expected.std() > 0
            torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


def test_ranker_scores_are_the_knots_of_the_exact_path():
    data = simulate_dataset("gaussian", row_count=200)
    x, y = data.x.numpy(), data.y.numpy()
    knots, _, path = lars_path(scale(x), y - y.mean(), method="lasso")
    entry_indices = (path != 0).argmax(1) - 1
    expected_order = entry_indices.argsort()[:10]
    ranker = tbio.LassoRanker().fit(x, y)
    assert ranker.order_[:5].tolist() == expected_order[:5].tolist()
    expected_scores = knots[entry_indices[expected_order]] / knots[0]
    np.testing.assert_allclose(ranker.scores_[expected_order], expected_scores, rtol=0.05)


@pytest.mark.parametrize("kind", KINDS)
def test_ranking_depends_on_its_own_training_rows_only(kind):
    data = replace(simulate_dataset(kind), is_log_abundance=True)
    masks = torch.arange(60) % 3 != torch.arange(3)[:, None]
    ranker = tbio.LassoRanker(picks=8)
    batched = ranker.rank_batch(data, masks, RUNTIME)[1]
    corrupted = replace(data, x=data.x.where(masks[1, :, None], -data.x))
    (alone,) = ranker.rank_batch(corrupted, masks[1:2], RUNTIME)
    torch.testing.assert_close(alone.scores, batched.scores)
    assert batched.caveat is None
    assert {0, 1} & set(batched.order[:2].tolist())


def test_constant_and_duplicated_features_are_harmless():
    data = simulate_dataset("binomial", feature_count=4)
    x, y = data.x.numpy(), data.y.numpy()
    padded = np.column_stack([x, x[:, 0], np.ones(len(x))])
    expected = tbio.Lasso(0.05).fit(x, y).decision_function(x)
    model = tbio.Lasso(0.05).fit(padded, y)
    np.testing.assert_allclose(model.decision_function(padded), expected, atol=1e-3)
    assert model.coef_[0, -1] == 0
    assert tbio.LassoRanker().fit(padded, y).order_[-1] == 5


@pytest.mark.parametrize("estimator_class", [tbio.Lasso, tbio.LassoRanker])
@pytest.mark.parametrize("l1_ratio", [0, 1.5, "half"])
def test_invalid_l1_ratio_is_refused(estimator_class, l1_ratio):
    with pytest.raises(tbio.InputError, match="l1_ratio"):
        estimator_class(l1_ratio=l1_ratio).fit(np.eye(4), [0, 0, 1, 1])
