import numpy as np
import pytest
import torch

from tbio.kernels.columns import accumulate_columns_, argsort_columns, sort_columns_


@pytest.mark.parametrize("length", [*range(1, 40), 127, 330])
def test_sort_and_running_sum_match_numpy(length):
    values = np.random.default_rng(length).integers(0, 50, (length, 3, 40), dtype=np.int16)
    np.testing.assert_array_equal(sort_columns_(torch.tensor(values)), np.sort(values, 0))
    np.testing.assert_array_equal(accumulate_columns_(torch.tensor(values)), values.cumsum(0))


def test_column_order_is_exact_to_one_ulp():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(37, 4)).round(1)
    values[:, 0] = 1 + rng.integers(9, size=37) * np.finfo(float).eps
    ascending, order = argsort_columns(torch.tensor(values))
    np.testing.assert_array_equal(ascending, np.sort(values, 0))
    np.testing.assert_array_equal(ascending, np.take_along_axis(values, order.numpy(), 0))
    assert (np.arange(37) == np.sort(order, 0).T).all()
