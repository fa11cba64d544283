import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats.contingency import association, crosstab
from sklearn.metrics import mutual_info_score

import tbio
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.statistics.information import DiscreteVariables, MutualInformation
from tbio.kernels.statistics.mrmr import rank_by_mrmr


def discretize_values(x, threshold):
    x = np.asarray(x)
    if threshold == "none":
        return np.trunc(x).astype(int)
    z = (x - x.mean(0)) / x.std(0, ddof=1)
    return (z > float(threshold)).astype(int) - (z < -float(threshold))


def compute_mutual_information(states, other):
    """The mutual information of every column with ``other``, by the definition."""
    total = np.zeros(states.shape[1])
    for a in np.unique(states):
        for b in np.unique(other):
            joint = (states[other == b] == a).sum(0) / len(other)
            marginal_product = (states == a).mean(0) * np.mean(other == b)
            total += joint * np.log2(
                np.divide(joint, marginal_product, out=1 + 0 * joint, where=joint > 0)
            )
    return total


def assert_each_pick_is_best(states, y, order, scores, criterion, pool):
    relevance, redundancy = (
        compute_mutual_information(states, np.asarray(y)),
        np.zeros(states.shape[1]),
    )
    is_candidate = np.isin(np.arange(states.shape[1]), pool)
    for step, (pick, score) in enumerate(zip(order, scores, strict=True)):
        mean = redundancy / max(step, 1)
        value = relevance / (mean + 1e-4) if criterion == "MIQ" and step else relevance - mean
        assert [score, value[pick]] == pytest.approx(
            [value[is_candidate].max()] * 2, rel=1e-5, abs=1e-7
        )
        is_candidate[pick] = False
        redundancy += compute_mutual_information(states, states[:, pick])


@pytest.mark.parametrize("name", ["golub", "wine"])
def test_rankings_match_peng_mrmr(name, request, read_reference):
    (x, y), table = request.getfixturevalue(name), read_reference(f"{name}.peng_mrmr")
    for (threshold, criterion), expected in table.astype({"threshold": str}).groupby(
        ["threshold", "list"]
    ):
        binning = {"binning": "integer"} if threshold == "none" else {"threshold": float(threshold)}
        kind = "MID" if criterion == "MaxRel" else criterion
        fitted = tbio.MRMR(len(expected), criterion=kind, pool=500, picks=1, **binning).fit(x, y)
        if criterion == "MaxRel":
            best = fitted.relevance_[fitted.relevance_order_[: len(expected)]]
            np.testing.assert_allclose(best, expected.score, rtol=1e-5)
            continue
        order, pool = fitted.order_[: len(expected)], fitted.relevance_order_[:500]
        assert_each_pick_is_best(
            discretize_values(x, threshold), y, order, fitted.scores_[order], kind, pool
        )
        # Where the lists first differ, the two features tie, or the pools differ at a tied edge.
        common_prefix_length = np.r_[order == expected["index"] - 1, False].argmin()
        assert name == "golub" or common_prefix_length == len(order)
        np.testing.assert_allclose(
            fitted.scores_[order][: common_prefix_length + 1],
            expected.score[: common_prefix_length + 1],
            rtol=1e-4,
            atol=1e-9,
        )


def test_ranking_matches_praznik_with_full_pool(golub, read_reference):
    expected, fitted = read_reference("golub.praznik"), tbio.MRMR(picks=50).fit(*golub)
    order = fitted.order_[:50]
    assert (order[:28] + 1).tolist() == expected["index"][:28].tolist()
    assert set(order + 1) == set(expected["index"])
    np.testing.assert_allclose(
        fitted.scores_[order[:29]] * np.log(2), expected.score[:29], rtol=1e-6
    )
    assert_each_pick_is_best(
        discretize_values(golub[0], 1), golub[1], order, fitted.scores_[order], "MID", range(3051)
    )


@given(st.integers(0, 99), st.sampled_from([1, 2, 3, 12]), st.sampled_from([3, 40, 700]))
def test_information_matches_scikit_learn(seed, n_states, n):
    states = np.random.default_rng(seed).integers(n_states, size=(4, n))
    states[0], states[1, : n // 2] = 0, 0
    variables = DiscreteVariables.from_states(
        torch.from_numpy(states), torch.arange(n) % 2, BlockExecutor()
    )
    expected = [[mutual_info_score(a, b) / np.log(2) for b in states[::3]] for a in states]
    actual = MutualInformation(variables, torch.arange(4), BlockExecutor())(torch.tensor([0, 3])).T
    np.testing.assert_allclose(actual, expected, atol=1e-7)


@pytest.mark.parametrize("criterion", ["MID", "MIQ"])
def test_speculative_picks_match_greedy_selection(criterion):
    rng = np.random.default_rng(0)
    states = discretize_values(rng.normal(size=(900, 6)) @ rng.normal(size=(6, 40)), 0.5) + 1
    y = (states[:, :5].sum(1) + rng.normal(size=900) > 5).astype(int)
    variables = DiscreteVariables.from_states(
        torch.from_numpy(states.T.copy()), torch.from_numpy(y), BlockExecutor()
    )
    lists = rank_by_mrmr(variables, BlockExecutor(), 40, criterion.lower())
    order = lists.order.numpy()
    assert_each_pick_is_best(states, y, order, lists.scores[order].tolist(), criterion, range(40))


def test_mixed_cardinality_ranking_is_independent_of_chunking():
    rng = np.random.default_rng(0)
    states = rng.poisson(rng.exponential(1.5, 150), size=(60, 150))
    y = (states[:, :5].sum(1) > np.median(states[:, :5].sum(1))).astype(int)
    variables = DiscreteVariables.from_states(
        torch.from_numpy(states.T.copy()), torch.from_numpy(y), BlockExecutor(999)
    )
    unchunked, chunked = (
        rank_by_mrmr(variables, executor, 150, "mid")
        for executor in (BlockExecutor(), BlockExecutor(999, 2))
    )
    assert unchunked.scores.equal(chunked.scores)
    order = unchunked.order.numpy()
    assert_each_pick_is_best(states, y, order, unchunked.scores[order].tolist(), "MID", range(150))


def test_cramers_v_filter_matches_scipy(wine):
    x, y = wine
    fitted = tbio.MRMR(binning="width", bins=4, min_cramers_v=0.5).fit(x, y)
    bins = x.apply(lambda column: pd.cut(column, 4, right=False, labels=False))
    expected = np.array([association(crosstab(bins[name], y).count) for name in x])
    np.testing.assert_allclose(fitted.cramers_v_, expected, atol=0.01)
    passed = expected >= 0.5
    assert 0 < passed.sum() < len(passed)
    assert set(fitted.order_[: passed.sum()]) == set(np.flatnonzero(passed))
