import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.metrics import r2_score

from tbio.data.outcome import ClassOutcome, ContinuousOutcome, SurvivalOutcome

SEEDS = st.integers(0, 10_000)


@given(SEEDS)
def test_weighted_continuous_metrics_equal_those_of_repeated_rows(seed):
    rng = np.random.default_rng(seed)
    values, scores = rng.integers(0, 9, size=(2, 30)).astype(float)
    repeats = rng.integers(0, 4, size=30)
    outcome, weights = ContinuousOutcome(torch.tensor(values)), torch.tensor(repeats).double()
    metrics = outcome.compute_pooled_metrics(torch.tensor(scores), weights)
    metrics |= outcome.compute_ranking_metrics(torch.tensor(scores)[:, None], weights)
    repeated = values.repeat(repeats), scores.repeat(repeats)
    assert metrics["r2"] == pytest.approx(r2_score(*repeated))
    assert metrics["spearman"] == pytest.approx(stats.spearmanr(*repeated).statistic)


@given(SEEDS)
def test_survival_loss_equals_breslow_partial_likelihood(seed):
    rng = np.random.default_rng(seed)
    times, events, risks = rng.integers(1, 6, size=15), rng.random(15) < 0.6, rng.normal(size=15)
    outcome = SurvivalOutcome(torch.tensor(times).double(), torch.tensor(events))
    expected = [
        event * (np.log(np.exp(risks[times >= time]).sum()) - risk)
        for time, event, risk in zip(times, events, risks, strict=True)
    ]
    np.testing.assert_allclose(
        outcome.compute_losses(torch.tensor(risks)[:, None]), expected, atol=1e-12
    )


@given(SEEDS)
def test_permutation_keeps_times_with_events_and_patients_together(seed):
    times = torch.arange(10).repeat_interleave(2).double()
    outcome = SurvivalOutcome(times, times % 3 == 0)
    permuted = outcome.permute_rows(np.arange(20) // 2, np.random.default_rng(seed))
    assert permuted.values.sort().values.equal(times)
    assert permuted.values[::2].equal(permuted.values[1::2])
    assert permuted.events.equal(permuted.values % 3 == 0)


def test_several_classes_have_one_contrast_each():
    contrasts = ClassOutcome(torch.tensor([0, 1, 2, 2]), 3).list_contrasts()
    assert [contrast.values.tolist() for contrast in contrasts] == [
        [1, 0, 0, 0],
        [0, 1, 0, 0],
        [0, 0, 1, 1],
    ]
