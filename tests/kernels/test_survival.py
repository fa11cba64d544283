import itertools
from unittest.mock import patch

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from tbio.kernels.statistics.survival import (
    compute_concordance,
    compute_cox_scores,
    compute_log_rank,
    compute_median_times,
    fit_kaplan_meier,
)


@pytest.fixture(scope="module")
def lung(read_reference):
    table = read_reference("lung")
    table["age_high"] = (table.age > 63).astype(int)
    return table, torch.tensor(table.time).double(), torch.tensor(table.status == 2)


def make_group_masks(column):
    return torch.tensor(column.to_numpy() == np.unique(column.dropna())[:, None])


def simulate_follow_up(seed, shape):
    """Few distinct times, so that many are tied."""
    rng = np.random.default_rng(seed)
    return rng, rng.integers(0, 6, shape).astype(float), rng.random(shape) < 0.6


@pytest.mark.parametrize("variable", ["sex", "ph.ecog", "age_high"])
def test_log_rank_and_medians_match_survdiff(lung, read_reference, variable):
    table, time, event = lung
    expected = read_reference("lung.survdiff").query("variable == @variable")
    actual = compute_log_rank(make_group_masks(table[variable]), time, event)
    for values, name in zip(actual, ["observed", "expected", "chisq", "p"], strict=True):
        assert_allclose(values.expand(len(expected)), expected[name], rtol=1e-9)
    medians = compute_median_times(fit_kaplan_meier(make_group_masks(table[variable]), time, event))
    assert medians.tolist() == expected["median"].tolist()


def test_median_is_midpoint_of_plateau_at_one_half():
    time, event = torch.tensor([1.0, 2, 4, 8]), torch.tensor([True, True, True, False])
    members = torch.tensor([[True] * 4, [False, False, False, True]])
    assert_allclose(compute_median_times(fit_kaplan_meier(members, time, event)), [3, np.nan])


def test_log_rank_has_no_p_value_for_one_group(lung):
    _, time, event = lung
    all_samples = torch.ones_like(event)
    assert compute_log_rank(torch.stack([all_samples, ~all_samples]), time, event).p_value.isnan()


def test_curves_match_survfit(lung, read_reference):
    table, time, event = lung
    times, *curves = fit_kaplan_meier(make_group_masks(table.sex), time, event)
    for sex, expected in read_reference("lung.survfit").groupby("sex"):
        index = np.searchsorted(times.numpy(), expected.time)
        names = ["n_risk", "n_event", "n_censor", "surv", "lower", "upper"]
        for curve, name in zip(curves, names, strict=True):
            assert_allclose(curve[sex - 1, index], expected[name], rtol=1e-9)


def test_cox_score_of_two_groups_is_the_log_rank_statistic(lung, read_reference):
    table, time, event = lung
    z = compute_cox_scores(torch.tensor(table[["sex", "age_high"]].to_numpy(float)), time, event)
    expected = read_reference("lung.survdiff").groupby("variable").chisq.first()
    assert_allclose(z * z.abs(), [-expected["sex"], expected["age_high"]], rtol=1e-9)


def compute_reference_cox_score(x, time, event):
    score = variance = 0.0
    for event_time in np.unique(time[event]):
        at_risk, failed = x[time >= event_time], x[(time == event_time) & event]
        draws = [sum(draw) for draw in itertools.combinations(at_risk, len(failed))]
        score, variance = score + failed.sum() - np.mean(draws), variance + np.var(draws)
    return score / np.sqrt(variance) if variance > 1e-12 else 0.0


@given(st.integers(0, 999), st.sampled_from([0, 0.2]))
def test_cox_scores_match_reference_over_masks_and_permutations(seed, missing):
    rng, time, event = simulate_follow_up(seed, (2, 1, 12))
    x, masks = rng.normal(9, 1, (12, 3)), rng.random((2, 12)) < 0.8
    x[masks[0], 0] = 7.1
    x[rng.random(x.shape) < missing] = np.nan
    z = compute_cox_scores(*map(torch.tensor, (x, time, event, masks)))
    for shuffle, mask, gene in np.ndindex(2, 2, 3):
        rows = masks[mask] & ~np.isnan(x[:, gene])
        expected = compute_reference_cox_score(
            x[rows, gene], time[shuffle, 0, rows], event[shuffle, 0, rows]
        )
        assert z[shuffle, mask, gene] == pytest.approx(expected, abs=1e-7)


@given(st.integers(0, 999))
def test_concordance_counts_the_comparable_pairs(seed):
    rng, time, event = simulate_follow_up(seed, 14)
    risk, weights = rng.integers(0, 4, (2, 1, 14)).astype(float), rng.integers(0, 3, (3, 14))
    actual = compute_concordance(*map(torch.tensor, (risk, time, event, weights)))
    for score, draw in np.ndindex(2, 3):
        rows, risks = np.repeat(np.arange(14), weights[draw]), risk[score, 0]
        pairs = [
            (risks[i] > risks[j]) + (risks[i] == risks[j]) / 2
            for i, j in itertools.product(rows[event[rows]], rows)
            if time[i] < time[j] or (time[i] == time[j] and not event[j])
        ]
        assert_allclose(actual[score, draw], np.mean(pairs) if pairs else np.nan)


@given(st.integers(0, 999))
def test_concordance_by_sorting_equals_concordance_by_pairs(seed):
    rng, time, event = simulate_follow_up(seed, 14)
    risk, weights = rng.integers(0, 4, (2, 1, 14)).astype(float), rng.integers(0, 3, (3, 14))
    arguments = [*map(torch.tensor, (risk, time, event, weights, rng.integers(0, 3, 14)))]
    expected = compute_concordance(*arguments)
    with patch("tbio.kernels.statistics.survival.count_block_items", return_value=1):
        assert_allclose(compute_concordance(*arguments), expected)
    with patch("tbio.kernels.statistics.survival._MAX_PAIRWISE_ROWS", 0):
        assert_allclose(compute_concordance(*arguments), expected)
