import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from tbio.data.expression import (
    TissueLayout,
    average_probes,
    compute_sorted_quantiles,
    detect_scale,
    to_log_scale,
)

rng = np.random.default_rng(0)
LEVELS = rng.normal(7, 2, (10, 500))


@pytest.mark.parametrize(
    ("values", "scale"),
    [
        (LEVELS, "log"),
        (LEVELS - 7, "log"),
        (2**LEVELS, "linear"),
        ((2**LEVELS - 50).round(), "linear"),
        (rng.poisson(2**LEVELS / 20).astype(float), "counts"),
    ],
)
def test_scale_is_detected(values, scale):
    assert detect_scale(values) == scale


def test_counts_do_not_depend_on_depth_and_linear_values_stay_finite():
    np.testing.assert_allclose(
        to_log_scale(np.array([[1.0, 3], [10, 30]]), "counts"), np.log2([[250_001, 750_001]] * 2)
    )
    np.testing.assert_array_equal(
        to_log_scale(np.array([[-9, 0, 7, np.nan]]), "linear"), [[0, 0, 3, np.nan]]
    )


def test_tissues_are_concatenated_and_replicates_averaged():
    layout = TissueLayout.from_samples(
        np.array(["q", "p", "p", "p"]), np.array(["t", "t", "n", "t"])
    )
    combined = layout.combine_samples(np.array([[1, 2], [3, 4], [5, 6], [7, 8]]))
    np.testing.assert_array_equal(combined, [[5, 6, 5, 6], [np.nan, np.nan, 1, 2]])


def test_missing_probe_does_not_move_the_mean_of_its_gene():
    values = np.array([[1, 11, 5], [3, 13, np.nan], [2, np.nan, 7]])
    expected = [[6, np.nan, 5], [8, np.nan, np.nan], [7, np.nan, 7]]
    np.testing.assert_allclose(average_probes(values, np.array([0, 0, 2]), 3), expected)


@given(arrays(float, (4, 7), elements=st.floats(-9, 9) | st.just(np.nan)))
@settings(max_examples=20, deadline=None, derandomize=True)
def test_sorted_quantiles_match_pandas(values):
    expected = pd.DataFrame(values.T).quantile([0.25, 0.95])
    np.testing.assert_allclose(
        compute_sorted_quantiles(np.sort(values), [0.25, 0.95]), expected, atol=1e-9
    )
