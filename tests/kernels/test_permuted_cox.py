import numpy as np
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tbio.kernels.statistics.permuted_cox import compute_permuted_cox_scores
from tbio.kernels.statistics.survival import compute_cox_scores


@settings(max_examples=25)
@given(st.integers(3, 60), st.integers(1, 40), st.sampled_from([1, 1 << 20]))
def test_permuted_scores_match_the_sorting_kernel(row_count, distinct_times, chunk_bytes):
    rng = np.random.default_rng(row_count)
    x = torch.tensor(rng.normal(8, 1, (row_count, 5)), dtype=torch.float32)
    x[:, 0] = 3
    time = torch.tensor(rng.integers(distinct_times, size=row_count), dtype=torch.float64)
    event = torch.tensor(np.r_[True, rng.random(row_count - 1) < 0.6])
    orders = torch.tensor(rng.random((4, row_count)).argsort())
    actual = compute_permuted_cox_scores(x, time, event, orders, chunk_bytes)
    expected = compute_cox_scores(x, time[orders], event[orders])
    np.testing.assert_allclose(actual, expected, atol=1e-3)
