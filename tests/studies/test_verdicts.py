import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.stats import iqr
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tbio
from experiments import artefacts
from experiments.cohorts import load_public_cohort
from tbio.data.technical import compute_technical_statistics
from tbio.evaluation.difference import PairedDifference
from tbio.report.signature import build_signature_verdict
from tbio.report.verdict import describe_comparison

FAST_OPTIONS = {"max_features": 20, "grid": "round", "random_draws": 5, "published_folds": 3}
LABELS = artefacts.LABELS


@settings(max_examples=40, derandomize=True, deadline=None)
@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=7),
        elements=st.sampled_from([0.0, np.nan]) | st.floats(-1e4, 1e4),
    )
)
def test_technical_statistics_match_numpy_and_scipy(values):
    for row, actual in zip(values, compute_technical_statistics(values), strict=True):
        observed = row[~np.isnan(row)]
        assert actual[3] == pytest.approx(np.mean(np.isnan(row) | (row == 0)))
        if len(observed):
            expected = [observed.sum() / len(row), np.median(observed), iqr(observed)]
            assert np.sinh(actual[:3]) == pytest.approx(expected, abs=1e-6)


def test_technical_baseline_matches_scikit_learn_on_the_same_folds():
    values = artefacts.simulate_shift(np.random.default_rng(0), 0.5)
    X = pd.DataFrame(values).add_prefix("gene")
    result = tbio.find_signature(X, LABELS, **FAST_OPTIONS)
    statistics, aurocs = compute_technical_statistics(values), []
    for _, fold in result.predictions.groupby("fold"):
        test = X.index.isin(fold["id"])
        model = make_pipeline(StandardScaler(), LogisticRegression(class_weight="balanced"))
        model.fit(statistics[~test], LABELS[~test])
        aurocs.append(roc_auc_score(LABELS[test], model.decision_function(statistics[test])))
    assert result.baselines["technical"]["auroc"] == pytest.approx(np.mean(aurocs))
    paired = result.differences["technical"]
    assert paired.difference == pytest.approx(result.held_out["auroc"] - np.mean(aurocs))
    assert (paired.low + paired.high) / 2 == pytest.approx(paired.difference)


@pytest.mark.parametrize("scenario", artefacts.SCENARIOS)
def test_artefact_gives_no_unqualified_success(scenario):
    assert "unqualified" not in {artefacts.classify_verdict(scenario, seed) for seed in range(2)}


def test_array_wide_shift_is_named_in_first_sentence_and_caveats(tmp_path):
    X = artefacts.simulate_shift(np.random.default_rng(0), 2)
    result = tbio.find_signature(X, LABELS, "correlation", "svm", **FAST_OPTIONS)
    assert result.held_out_interval["auroc"][0] > 0.5
    assert "may be an artefact" in build_signature_verdict(result)[0]
    assert "may be an artefact" in result.caveats[0]
    comparison = tbio.compare_methods(X, LABELS, [tbio.Filter()], [tbio.KNN()], **FAST_OPTIONS)
    tbio.write_report(comparison, tmp_path / "run")
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert summary["possible_artefact"]
    assert "may be an artefact" in summary["verdict"][0]
    assert "may be an artefact" in comparison.caveats[0]
    assert summary["baselines"]["technical"] == pytest.approx(result.baselines["technical"])


def test_real_signal_beside_a_technical_one_still_predicts_when_adjusted():
    X = artefacts.simulate_shift(np.random.default_rng(1), 0.9)
    X[:, :20] += 3 * LABELS[:, None] * np.resize([1, -1], 20)
    result = tbio.find_signature(X, LABELS, **FAST_OPTIONS)
    assert "may be an artefact" in build_signature_verdict(result)[0]
    assert "its score still predicts" in build_signature_verdict(result)[3]


def test_golub_is_not_an_artefact(golub):
    result = tbio.find_signature(*golub, **FAST_OPTIONS)
    assert result.differences["technical"].beats_baseline
    assert result.differences["majority"].value == result.held_out["accuracy"] > 0.85
    assert result.differences["random"].baseline_value == result.baselines["random"]["auroc"]
    assert result.differences["majority"].baseline_value == pytest.approx(27 / 38)
    assert not result.caveats


@pytest.mark.usefixtures("public_expression_directory")
@pytest.mark.parametrize(
    ("task", "expected"),
    [
        (("bladder_GSE89", "summarystage", "invasive", "superficial"), False),
        (("colon_GSE24550", "sample_type", "tumor", "adjacentnormal"), True),
    ],
)
def test_colon_cohort_is_a_possible_artefact_and_bladder_is_not(task, expected):
    cohort = load_public_cohort(*task)
    result = tbio.find_signature(
        cohort.values, cohort.labels, groups=cohort.patients, **FAST_OPTIONS
    )
    assert ("may be an artefact" in build_signature_verdict(result)[0]) == expected


@pytest.mark.parametrize(
    ("value", "low", "expected"),
    [(0.9, 0.01, "beats"), (0.9, 0.0, "does not clearly beat"), (0.7, -0.1, "does not beat")],
)
def test_beats_requires_an_interval_above_zero(value, low, expected):
    assert describe_comparison(PairedDifference(value, 0.7, low, 0.4)) == expected


def test_published_protocol_is_optimistic_only_if_higher(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(effect=0), **FAST_OPTIONS)
    for offset in (-0.1, 0, 0.1):
        published = {"accuracy": result.held_out["accuracy"] + offset}
        verdict = build_signature_verdict(replace(result, published_protocol=published))
        assert ("optimistic" in " ".join(verdict)) == (offset > 0)
