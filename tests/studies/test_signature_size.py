"""The size rule of linear models, zero-sum coefficients, and forced and excluded features."""

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine

import tbio
from tbio.data.abundance import is_log_abundance

OPTIONS = {"random_draws": 1, "published_folds": 3}


def simulate_abundances(row_count=60, feature_count=200):
    rng = np.random.default_rng(0)
    y = np.arange(row_count) % 2
    x = rng.uniform(3, 12, feature_count) + rng.normal(size=(row_count, feature_count))
    x[:, :6] += 1.5 * y[:, None]
    return pd.DataFrame(x).add_prefix("p"), y


def test_log_abundances_are_told_from_other_matrices():
    x = simulate_abundances()[0].to_numpy()
    assert is_log_abundance(x)
    others = {
        "z-scores": (x - x.mean(0)) / x.std(0),
        "log ratios": x - x[0],
        "mutations": (x > 11) * 1.0,
        "grades": (x / 3).round(),
        "fractions": x / x.max(),
        "wine": np.log2(load_wine().data + 1),
        "morphology": np.log2(load_breast_cancer().data + 1),
    }
    assert [name for name, values in others.items() if is_log_abundance(values)] == []


def test_linear_signature_is_short_and_stable_and_sums_to_zero():
    x, y = simulate_abundances()
    for seed in range(3):
        result = tbio.find_signature(x, y, "distill", "ridge", random_state=seed, **OPTIONS)
        assert len(result.signature) == 10
        assert result.pipeline.sizes == tuple(range(2, 31))
        assert result.pipeline.model.coef_.sum() == pytest.approx(0, abs=1e-9)


def test_other_models_keep_the_long_size_rule():
    x, y = simulate_abundances(feature_count=60)
    x.iloc[:, 6:] += y[:, None]
    result = tbio.find_signature(x, y, "correlation", "svm", **OPTIONS)
    assert (len(result.signature), result.pipeline.sizes) == (40, tuple(range(1, 61)))


@pytest.mark.parametrize("ranker", ["distill", "correlation"])
def test_features_are_forced_and_excluded_by_name_or_symbol(ranker):
    x, y = simulate_abundances()
    genes = {"p0": "TP53", "p1": "TP53 /// WRAP53", "p100": "ACTB", "p101": "ACTB"}
    result = tbio.find_signature(
        x, y, ranker, "ridge", genes=genes, max_features=5,
        force_features=["actb", "p150"], exclude_features=["TP53", "p2"], **OPTIONS,
    )  # fmt: skip
    assert result.pipeline.sizes == (3, 4, 5)
    for columns in result.nested.signatures:
        assert {100, 101, 150} <= set(columns.tolist()) <= set(range(3, 200))
    assert set(result.predictor.features[:3]) == {"p100", "p101", "p150"}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"force_features": ["p1x"]}, "no feature or gene 'p1x' for `force_features`"),
        ({"force_features": ["p1"], "exclude_features": ["p1"]}, "'p1', which is excluded"),
        ({"force_features": ["p1", "p2"], "size": 1}, "2 features, more than `size=1`"),
    ],
)
def test_contradictory_settings_are_refused(options, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.find_signature(*simulate_abundances(), **options)


def test_well_expressed_copy_of_a_marker_is_preferred():
    x, y = simulate_abundances()
    x["p0"] += 1 - x["p0"].mean() + 3 * y
    x["p199"] = x["p0"] + 8
    result = tbio.find_signature(x, y, "distill", "ridge", size=2, **OPTIONS)
    assert result.predictor.features[0] == "p199"
