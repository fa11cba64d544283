"""Weka's rankers against its outputs, and against one-column versions of its descriptions."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist
from scipy.special import entr
from scipy.stats import chi2_contingency, entropy, gmean
from sklearn.feature_selection import SelectKBest

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.mdl import SCORES, compute_mdl_scores
from tbio.kernels.statistics.one_r import compute_one_r_scores
from tbio.rankers.aggregate import rank_together
from tbio.rankers.filters import METHODS

WEKA_NAMES = {
    "correlation": "Correlation",
    "chi2": "ChiSquared",
    "info_gain": "InfoGain",
    "gain_ratio": "GainRatio",
    "symmetrical_uncertainty": "SymmetricalUncert",
    "one_r": "OneR",
    "relieff": "ReliefF",
}
COHORTS = st.tuples(
    st.integers(8, 70), st.integers(2, 5), st.sampled_from([0, 1, 9]), st.integers(0, 999)
)


def simulate_data(n, n_classes, decimals, seed, columns=5):
    rng = np.random.default_rng(seed)
    y = rng.permutation(np.arange(n) % n_classes)
    return (rng.normal(size=(n, columns)) + 4 * y[:, None] * rng.random(columns)).round(decimals), y


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("name", ["golub", "wine"])
def test_scores_match_weka(request, monkeypatch, read_reference, name, method):
    weka_folds = read_reference(f"{name}.weka_folds")["fold"].to_numpy()
    monkeypatch.setattr("tbio.rankers.filters.assign_folds", lambda *_: weka_folds)
    fitted = tbio.Filter(method).fit(*request.getfixturevalue(name))
    expected = read_reference(f"{name}.weka_scores")[WEKA_NAMES[method]]
    np.testing.assert_allclose(fitted.scores_, expected, rtol=0, atol=1e-6)


def compute_entropy(y):
    return entr(np.bincount(y) / len(y)).sum() / np.log(2)


def compute_mdl_bins(values, y):
    """The classes in each bin, from rows in ascending order."""
    n, cuts = len(y), np.flatnonzero(np.diff(values)) + 1
    if not len(cuts):
        return [y]
    conditional_entropy = np.array(
        [
            (index * compute_entropy(y[:index]) + (n - index) * compute_entropy(y[index:])) / n
            for index in cuts
        ]
    )
    index = cuts[np.argmax(conditional_entropy < conditional_entropy.min() + 1e-12)]
    parent_term, *sides = (
        len(set(part)) * compute_entropy(part) for part in (y, y[:index], y[index:])
    )
    cost = np.log2(len(cuts)) + np.log2(3 ** len(set(y)) - 2) - parent_term + sum(sides)
    if compute_entropy(y) - conditional_entropy.min() <= max(cost / n, 1e-12):
        return [y]
    return compute_mdl_bins(values[:index], y[:index]) + compute_mdl_bins(values[index:], y[index:])


def check_mdl(x, y, n_classes):
    actual = compute_mdl_scores(torch.tensor(x)[:, None], torch.tensor(y)[:, None], n_classes)[0]
    for column, values in enumerate(x.T):
        bins = compute_mdl_bins(np.sort(values), y[values.argsort()])
        table = np.array([np.bincount(part, minlength=n_classes) for part in bins])
        gain = compute_entropy(y) - sum(len(part) * compute_entropy(part) for part in bins) / len(y)
        split_entropy = entropy(table.sum(1), base=2)
        expected = {
            "chi2": chi2_contingency(table, correction=False).statistic,
            "info_gain": gain,
            "gain_ratio": gain / split_entropy if split_entropy else 0,
            "symmetrical_uncertainty": 2 * gain / (split_entropy + compute_entropy(y)),
        }
        assert dict(zip(SCORES, actual[column].tolist(), strict=True)) == pytest.approx(
            expected, abs=1e-9
        )


@given(COHORTS)
def test_mdl_scores_match_reference_recursion(cohort):
    check_mdl(*simulate_data(*cohort, columns=2), cohort[1])


@pytest.mark.parametrize("n", [254, 255])
def test_mdl_scores_match_at_the_limit_of_8_bit_counts(n):
    check_mdl(*simulate_data(n, 2, 1, seed=0, columns=2), 2)


@pytest.mark.parametrize("method", ["chi2", "one_r", "relieff"])
def test_scores_are_invariant_to_offsets_beyond_float32(method):
    x, y = simulate_data(40, 3, 9, seed=0)
    plain, shifted = (tbio.Filter(method).fit(values, y).scores_ for values in (x, x + 1e8))
    np.testing.assert_allclose(shifted, plain, atol=1e-6)


def fit_one_r(values, y, n_classes, min_bucket):
    breaks, buckets, distinct = [], [], np.unique(values)
    for previous, value in zip([None, *distinct], distinct, strict=False):
        counts = np.bincount(y[values == value], minlength=n_classes)
        if buckets and (buckets[-1].max() < min_bucket or buckets[-1].argmax() == counts.argmax()):
            buckets[-1] += counts
        else:
            breaks += [(previous + value) / 2] if buckets else []
            buckets.append(counts)
    return lambda new: np.argmax(buckets, 1)[np.searchsorted(breaks, new, side="right")]


@given(COHORTS, st.integers(1, 6))
def test_one_r_matches_reference_rule(cohort, min_bucket):
    (x, y), n_classes = simulate_data(*cohort, columns=3), cohort[1]
    folds = np.arange(len(y)) % 4
    expected = np.zeros(3)
    for column, values in enumerate(x.T):
        for test in folds == np.arange(4)[:, None]:
            rule = fit_one_r(values[~test], y[~test], n_classes, min_bucket)
            expected[column] += 100 * np.sum(rule(values[test]) == y[test]) / len(y)
    x, y, folds = (torch.tensor(part)[:, None] for part in (x, y, folds))
    (actual,) = compute_one_r_scores(x, y, n_classes, folds, 4, min_bucket)
    np.testing.assert_allclose(actual, expected)


@given(COHORTS, st.integers(1, 12))
def test_relieff_matches_its_formula(cohort, k):
    x, y = simulate_data(*cohort[:2], 9, cohort[3])
    scaled, priors = x / np.ptp(x, axis=0), np.bincount(y) / len(y)
    expected = np.zeros(x.shape[1])
    for row, nearest in enumerate(cdist(scaled, scaled, "cityblock").argsort(1)[:, 1:]):
        for label in np.unique(y[nearest]):
            weight = -1 if label == y[row] else priors[label] / (1 - priors[y[row]])
            neighbours = scaled[nearest[y[nearest] == label][:k]]
            expected += weight * np.abs(neighbours - scaled[row]).mean(0) / len(y)
    actual = tbio.Filter("relieff", n_neighbors=k).fit(x, y).scores_
    np.testing.assert_allclose(actual, expected, atol=1e-6)


def test_features_without_mdl_split_are_ordered_by_correlation(golub):
    binned, correlation = (tbio.Filter(method).fit(*golub) for method in ("chi2", "correlation"))
    unsplit = binned.order_[binned.scores_[binned.order_] == 0]
    assert len(unsplit) == 2411
    assert (np.diff(correlation.scores_[unsplit]) <= 0).all()


def test_aggregate_is_the_geometric_mean_of_the_ranks(make_planted_cohort):
    x, y = make_planted_cohort()
    x.iloc[:30, 5] = np.nan
    ranks = [tbio.Filter(method).fit(x, y).order_.argsort() + 1 for method in METHODS]
    fitted = tbio.RankAggregate().fit(x, y)
    np.testing.assert_allclose(np.delete(fitted.scores_, 5), np.delete(1 / gmean(ranks), 5))
    assert np.isnan(fitted.scores_[5])
    assert fitted.order_[-1] == 5
    mixed = tbio.RankAggregate(["mcfs", SelectKBest(), tbio.Filter("relieff")], k=3).fit(x, y)
    assert mixed.get_feature_names_out().tolist() == ["g0", "g1", "g2"]


def test_chunked_batch_matches_separate_fits(make_planted_cohort):
    x, y = make_planted_cohort(features=150, classes=3)[0].to_numpy().round(1), np.arange(40) % 3
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    masks = np.stack([np.arange(40) % 4 > 0, y < 2, y == 0])
    rankers = [*map(tbio.Filter, METHODS), tbio.RankAggregate()]
    runtime = replace(Runtime.create("cpu", workers=2), chunk_bytes=5000)
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y), 3))
    batches = rank_together(rankers, data, torch.tensor(masks), runtime)
    for ranker, rankings in zip(rankers, batches, strict=True):
        for mask, ranking in zip(masks[:2], rankings, strict=False):
            np.testing.assert_array_equal(ranking.order, ranker.fit(x[mask], y[mask]).order_)
        assert rankings[2].scores.isfinite().all()


@pytest.mark.parametrize(
    "ranker",
    [
        tbio.Filter("chi"),
        tbio.Filter("relieff", n_neighbors=0),
        tbio.RankAggregate([]),
        tbio.RankAggregate("chi2"),
        tbio.RankAggregate(["chi2", "svm"]),
        tbio.RankAggregate([tbio.Filter("chi")]),
    ],
)
def test_invalid_parameters_are_rejected(make_planted_cohort, ranker):
    with pytest.raises(tbio.InputError, match="must be"):
        ranker.fit(*make_planted_cohort())
