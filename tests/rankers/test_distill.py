"""Distillation against brute force."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.linalg import null_space

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome, ContinuousOutcome, SurvivalOutcome

RUNTIME = tbio.Runtime.create("cpu", workers=1)


def pick_by_brute_force(x, y, pick_count, ridge, zero_sum):
    x = np.nan_to_num(x - np.nanmean(x, 0))
    x = x - x.mean(1, keepdims=True) if zero_sum else x
    z, y, picks = x / x.std(0), y - y.mean(), []
    weighted = z * np.abs(y @ z) / np.linalg.norm(y @ z)
    gram = weighted @ weighted.T
    target = gram @ np.linalg.solve(gram + 4 * np.eye(len(x)), y)

    def compute_loss(columns):
        is_constrained = zero_sum and len(columns) > 1
        basis = null_space(1 / x.std(0)[None, columns]) if is_constrained else np.eye(len(columns))
        design = z[:, columns] @ basis
        hessian = design.T @ design + ridge * len(x) * np.eye(basis.shape[1])
        return -target @ design @ np.linalg.solve(hessian, design.T @ target)

    for _ in range(pick_count):
        candidates = sorted(set(range(x.shape[1])) - set(picks))
        picks.append(min(candidates, key=lambda column: compute_loss([*picks, column])))
    return picks


@settings(max_examples=8, deadline=None, derandomize=True)
@given(st.integers(0, 1000), st.booleans(), st.sampled_from([15, 60]))
def test_picks_of_each_fold_match_brute_force(seed, zero_sum, row_count):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(row_count, 25)) * rng.uniform(0.5, 2, 25) + rng.normal(size=(row_count, 1))
    y = x[:, :4] @ [1, -1, 0.5, 0.5] + rng.normal(size=row_count)
    x[rng.random(x.shape) < 0.03] = np.nan
    masks = torch.arange(row_count) % 4 != torch.arange(2)[:, None]
    data = Dataset(torch.tensor(x), ContinuousOutcome(torch.tensor(y)))
    rankings = tbio.Distill(alpha=0.5, dense_alpha=4, zero_sum=zero_sum).rank_batch(
        data, masks, RUNTIME
    )
    for mask, ranking in zip(masks.numpy(), rankings, strict=True):
        assert ranking.order[:5].tolist() == pick_by_brute_force(x[mask], y[mask], 5, 0.5, zero_sum)


def simulate_survival():
    """Feature 0 restates a strong covariate, feature 1 a batch, and feature 2 adds to both."""
    rng = np.random.default_rng(0)
    x, age, batches = rng.normal(size=(300, 40)), rng.normal(size=300), np.arange(300) % 2
    x[:, 0], x[:, 1] = age + 0.2 * x[:, 0], batches + 0.1 * x[:, 1]
    times = rng.exponential(np.exp(-1.2 * age - 2.4 * batches - 0.5 * x[:, 2]))
    outcome = SurvivalOutcome(torch.tensor(times), torch.tensor(rng.random(300) < 0.8))
    return Dataset(torch.tensor(x), outcome), torch.tensor(age[:, None]), torch.tensor(batches)


def test_survival_picks_add_to_covariates_and_strata():
    data, age, batches = simulate_survival()
    assert set(tbio.Distill().fit_dataset(data, RUNTIME).order[:2].tolist()) == {0, 1}
    adjusted = replace(data, covariates=age, batches=batches)
    assert tbio.Distill().fit_dataset(adjusted, RUNTIME).order[0] == 2


def test_test_rows_do_not_affect_the_ranking():
    data, age, batches = simulate_survival()
    data = replace(data, covariates=age, batches=batches, is_log_abundance=True)
    train = torch.arange(300) < 200
    corrupted = replace(
        data,
        x=torch.where(train[:, None], data.x, 1e6),
        covariates=torch.where(train[:, None], age, -1e6),
        outcome=replace(data.outcome, events=data.outcome.events == train),
    )
    expected, actual = (
        tbio.Distill().rank_batch(item, train[None], RUNTIME)[0] for item in (data, corrupted)
    )
    assert actual.order.tolist() == expected.order.tolist()


def test_each_class_gets_a_marker_and_constant_features_come_last():
    y = np.arange(120) % 4
    x = np.random.default_rng(0).normal(size=(120, 30))
    x[:, :4] += 3 * np.eye(4)[y]
    x[:, 9] = 0.1
    order = tbio.Distill().fit(x, y).order_
    assert set(order[:4]) == {0, 1, 2, 3}
    assert order[-1] == 9


def test_zero_sum_picks_ignore_each_samples_level():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(60, 100)), np.arange(60) % 2
    expected, actual = (
        tbio.Distill(zero_sum=True).fit(values, y).order_[:20] for values in (x, x + 3 * y[:, None])
    )
    assert actual.tolist() == expected.tolist()


def test_invalid_parameters_are_named():
    with pytest.raises(tbio.InputError, match="picks=0"):
        tbio.Distill(picks=0).fit(np.eye(4), [0, 0, 1, 1])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(1, 12), st.booleans(), st.booleans())
def test_select_batch_equals_prefix_of_full_ranking(seed, size, has_missing, has_counts):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(24, 12))
    x[:, :2] = 1.0
    x[has_missing & (rng.random(x.shape) < np.linspace(0, 0.6, 12))] = np.nan
    data = Dataset(
        torch.tensor(x),
        ContinuousOutcome(torch.tensor(rng.normal(size=24))),
        names=rng.permutation(list("abcdefghijkl")).astype(object),
        detected=torch.tensor(rng.random(x.shape) < 0.6) if has_counts else None,
        forced_columns=(5,) * (seed % 2),
    )
    ranker, masks = tbio.Distill(picks=size), torch.tensor(rng.random((3, 24)) < 0.7)
    rankings = ranker.rank_batch(data, masks, RUNTIME)
    for actual, ranking in zip(
        ranker.select_batch(data, masks, size, RUNTIME), rankings, strict=True
    ):
        assert actual.tolist() == ranking.select_top(size, data.forced_columns).tolist()


def test_second_screening_round_finds_a_signal_beside_a_large_module():
    rng = np.random.default_rng(0)
    x, module = rng.normal(size=(300, 700)), rng.normal(size=300)
    x[:, :400] = module[:, None] + 0.3 * x[:, :400]
    y = module + 0.5 * x[:, 555] + 0.1 * rng.normal(size=300)
    assert 555 in tbio.Distill().fit(x, y).order_[:15]


@settings(max_examples=5, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 4))
def test_screened_ranking_ignores_test_rows_and_column_order(seed, class_count):
    rng = np.random.default_rng(seed)
    x, y = rng.normal(8, 1, (40, 600)), torch.arange(40) % class_count
    x[rng.random(x.shape) < 0.02] = np.nan
    names, shuffle = np.char.mod("g%d", range(600)).astype(object), rng.permutation(600)
    outcome, masks = ClassOutcome(y, class_count), torch.arange(40) < torch.tensor([[28], [36]])
    data = Dataset(torch.tensor(x), outcome, names, is_log_abundance=True, forced_columns=(7,))
    alone = replace(
        data,
        x=data.x[:28, shuffle],
        outcome=outcome[:28],
        names=names[shuffle],
        forced_columns=(shuffle.tolist().index(7),),
    )
    actual = tbio.Distill(picks=8).rank_batch(data, masks, RUNTIME)[0].order[:8]
    expected = shuffle[tbio.Distill(picks=8).fit_dataset(alone, RUNTIME).order[:8]]
    assert actual.tolist() == expected.tolist()
    assert actual[0] == 7
