"""A mask's ranking is that of its rows alone, whichever masks share its batch."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome, ContinuousOutcome
from tbio.execution.runtime import Runtime

RUNTIME = Runtime(torch.device("cpu"), 1, 32 << 20)
RANKERS = {
    **{name: tbio.Filter(name) for name in ("correlation", "chi2", "one_r", "relieff")},
    "mcfs": tbio.MCFS(s=10, t=2),
    "mrmr": tbio.MRMR(k=5, picks=5),
}


def simulate_masked_data(n_classes, decimals, missing_fraction, seed):
    """Return values, classes and masks of 12 to 31 rows, which need different padding."""
    rng = np.random.default_rng(seed)
    y = np.arange(36) % n_classes
    x = (rng.normal(size=(36, 12)) + 3 * y[:, None] * rng.random(12)).round(decimals)
    x[rng.random(x.shape) < missing_fraction] = np.nan
    return x, y, torch.tensor(np.stack([rng.permutation(36) < size for size in (31, 12, 17, 24)]))


def assert_batch_matches_separate_rows(ranker, x, outcome, masks):
    rankings = ranker.rank_batch(Dataset(torch.tensor(x), outcome), masks, RUNTIME)
    for mask, actual in zip(masks, rankings, strict=True):
        rows = Dataset(torch.tensor(x)[mask], outcome[mask])
        (expected,) = ranker.rank_batch(rows, rows.all_rows_mask, RUNTIME)
        np.testing.assert_array_equal(actual.scores, expected.scores)
        np.testing.assert_array_equal(actual.order, expected.order)
        assert (actual.n_usable, actual.caveat) == (expected.n_usable, expected.caveat)


@pytest.mark.parametrize("name", RANKERS)
@settings(max_examples=8)
@given(
    st.integers(2, 4), st.sampled_from([0, 1, 9]), st.sampled_from([0, 0.45]), st.integers(0, 999)
)
def test_padded_batch_matches_separate_rows(name, n_classes, decimals, missing_fraction, seed):
    x, y, masks = simulate_masked_data(n_classes, decimals, missing_fraction, seed)
    outcome = ClassOutcome(torch.tensor(y), n_classes)
    assert_batch_matches_separate_rows(RANKERS[name], x, outcome, masks)


def test_padded_batch_matches_separate_rows_for_a_continuous_outcome():
    x, y, masks = simulate_masked_data(9, 3, 0.45, seed=0)
    outcome = ContinuousOutcome(torch.tensor(y).double())
    assert_batch_matches_separate_rows(tbio.Filter(), x, outcome, masks)


@pytest.mark.parametrize("name", RANKERS)
def test_mask_without_usable_columns_shares_a_batch(name):
    x, y, masks = simulate_masked_data(2, 3, 0, seed=0)
    x[masks[2].nonzero()[:9, 0]] = np.nan
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y)))
    rankings = RANKERS[name].rank_batch(data, masks, RUNTIME)
    assert (rankings[0].n_usable, rankings[2].n_usable) == (12, 0)
    assert rankings[2].order.tolist() == list(range(12))
