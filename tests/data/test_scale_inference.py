import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.datasets import load_breast_cancer, load_digits, load_wine

import tbio
from experiments.artefacts import SCENARIOS
from tbio.data.expression import choose_target_depth, find_detected, to_log_scale
from tbio.data.scale_inference import infer_scale
from tbio.errors import DataError

SHAPE = 40, 600
DEPTHS = np.tile([1.0, 4.0], SHAPE[0] // 2)[:, None]


def simulate_matrices(seed):
    rng = np.random.default_rng(seed)
    logs = rng.normal(7, 2, SHAPE[1]) + rng.normal(0, 0.4, SHAPE)
    counts = rng.poisson(2 ** (1.5 * logs - 5) * DEPTHS).astype(float)
    per_kilobase = counts / rng.lognormal(0.7, 0.6, SHAPE[1])
    jitter = rng.lognormal(0, 0.05, SHAPE)
    shallow = rng.poisson(2**logs / 800 * DEPTHS).astype(float)
    return {
        "log": {
            "array": logs,
            "z-scores": rng.normal(size=SHAPE),
            "log counts": np.log2(counts + 1),
            "log shallow counts": np.log2(shallow + 1).round(3),
            "mutations": rng.binomial(1, 0.1, SHAPE),
            "genotypes": rng.binomial(2, 0.2, SHAPE),
            "grades": rng.integers(0, 5, SHAPE),
            "rounded logs": logs.round(),
        },
        "linear": {
            "intensities": 2**logs,
            "intensities of unequal brightness": 2**logs * DEPTHS,
            "rounded intensities": (2**logs).round(),
            "clipped intensities": (2**logs + rng.normal(-60, 40, SHAPE)).round().clip(0),
            "proteomics": (2 ** (logs + 16) * DEPTHS).round(-2) * (rng.random(SHAPE) > 0.2),
            "TPM": (per_kilobase / per_kilobase.sum(1, keepdims=True) * 3e4).round(2),
            "FPKM": per_kilobase / counts.sum(1, keepdims=True) * 5e4,
        },
        "counts": {
            "reads": counts,
            "equal depths": rng.poisson(2 ** (1.5 * logs - 5)),
            "partly fractional": np.where(rng.random(SHAPE) < 0.6, counts * jitter, counts),
            "fractional": counts * jitter,
            "UMI": shallow,
        },
    }


@pytest.mark.parametrize("seed", range(5))
def test_simulated_matrices_get_their_scale(seed):
    for expected, matrices in simulate_matrices(seed).items():
        actual = {name: infer_scale(values.astype(float)) for name, values in matrices.items()}
        assert actual == dict.fromkeys(matrices, expected)


@pytest.mark.parametrize("scenario", ["fivefold depth", "fractional counts", "shallow UMI counts"])
def test_overdispersed_counts_are_recognised(scenario):
    scales = {infer_scale(SCENARIOS[scenario](np.random.default_rng(seed))) for seed in range(50)}
    assert scales == {"counts"}


def test_fractional_counts_with_equal_totals_are_linear():
    counts = SCENARIOS["fractional counts"](np.random.default_rng(0))
    assert infer_scale(counts / counts.mean(1, keepdims=True) * counts.mean()) == "linear"


@pytest.mark.parametrize(
    ("load", "expected"),
    [(load_wine, "linear"), (load_breast_cancer, "linear"), (load_digits, "log")],
)
def test_tables_of_other_measurements_are_not_counts(load, expected):
    assert infer_scale(load().data) == expected


@pytest.mark.parametrize("block", [np.s_[:, :20], np.s_[:, :300], np.s_[:1], np.s_[:25]])
def test_mixed_scales_raise_an_error_that_names_the_setting(block):
    values = simulate_matrices(0)["log"]["array"]
    values[block] = 2 ** values[block]
    with pytest.raises(DataError, match=r"mixes scales.*`scale=log`"):
        infer_scale(values)


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.floats(0.5, 300), st.floats(0.01, 1))
def test_downsampling_is_unbiased_and_independent_of_other_samples(count, fraction):
    counts, target_depth = np.full((2, 5000), count), 5000 * count * fraction
    counts[0, 0] = np.nan
    values = to_log_scale(counts, "counts", target_depth)
    np.testing.assert_array_equal(values[1:], to_log_scale(counts[1:], "counts", target_depth))
    assert np.isnan(values).sum() == 1
    retained = 2 ** values[1] * target_depth / 1e6 - 1
    assert abs(retained.sum() - target_depth) < 5 * target_depth**0.5


@pytest.mark.parametrize("mean_count", [0.2, 5])
def test_fivefold_depth_does_not_predict_the_label(mean_count):
    rng, y = np.random.default_rng(0), np.arange(100) % 2
    depths = np.where(y, 5, 1) * rng.lognormal(0, 0.2, len(y))
    counts = rng.poisson(mean_count * rng.lognormal(0, 1.2, 600) * depths[:, None])
    result = tbio.find_signature(counts, y, max_features=20, random_draws=2, published_folds=3)
    assert result.cohort.scale == "counts"
    assert result.held_out["auroc"] < 0.68


def test_failed_library_does_not_set_the_target_depth():
    counts = np.r_[5.0, np.arange(1000, 1030)][:, None]
    assert choose_target_depth(counts, "counts") == 1000


def test_detection_threshold_follows_shallow_libraries():
    assert find_detected(np.array([[0.0, 1, 2, 2, 9]])).tolist() == [[0, 0, 1, 1, 1]]
    assert find_detected(np.array([[0.0, 9, 10, 50, 90]])).tolist() == [[0, 0, 1, 1, 1]]
