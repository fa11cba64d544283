"""The tables and curves that reviewers ask for, against scikit-learn, SciPy and brute force."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from matplotlib.figure import Figure
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from sklearn import metrics
from sklearn.calibration import calibration_curve
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer

import tbio
from tbio.errors import InputError
from tbio.evaluation.risks import RiskPredictions
from tbio.io.cohort import load_cohort
from tbio.report.axes import draw_calibration, draw_roc
from tbio.report.performance import build_confusion_table
from tbio.report.sample_quality import compute_leading_components
from tbio.report.scored import build_risk_predictions
from tbio.report.writer import build_report

FAST_OPTIONS = {"max_features": 4, "random_draws": 2, "published_folds": 3}


def simulate_cohort(seed, sample_count=80):
    rng = np.random.default_rng(seed)
    ids = [f"s{seed}_{index}" for index in rng.permutation(sample_count)]
    X = pd.DataFrame(rng.normal(8, 1, (sample_count, 12)), ids).add_prefix("g")
    signal = X.g0 - X.g1
    time = rng.exponential(10 * np.exp(-signal))
    censoring = rng.exponential(20, sample_count)
    clinical = {
        "label": np.where(signal + rng.normal(size=sample_count) > 0, "tumor", "normal"),
        "age": np.r_[np.nan, rng.normal(60, 10, sample_count - 1)],
        "sex": rng.choice(["F", "M"], sample_count),
        "time": np.minimum(time, censoring),
        "event": (time < censoring).astype(int),
    }
    return X, pd.DataFrame(clinical, ids)


def get_sections(result):
    fragments = build_report(result).fragments
    return {section.heading: section for part in fragments for section in part.sections}


def get_table(result, heading):
    table = get_sections(result)[heading].table
    return table.set_index(table.columns[0])


def estimate_risk(times, events, horizon):
    data = stats.CensoredData.right_censored(times, ~events)
    return stats.ecdf(data).cdf.evaluate(horizon)


@pytest.fixture(scope="module")
def training_run():
    X, clinical = simulate_cohort(0)
    covariates = clinical[["age", "sex"]]
    return tbio.find_signature(X, clinical.label, covariates=covariates, **FAST_OPTIONS), clinical


@settings(derandomize=True, deadline=None, max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2)), min_size=1, max_size=20))
def test_confusion_table_matches_scikit_learn(pairs):
    y, predicted = np.array(pairs).T
    table = build_confusion_table(y, predicted, np.array([*"abc"]))
    expected = metrics.confusion_matrix(y, predicted, labels=[0, 1, 2])
    assert_array_equal(table.filter(like="Predicted"), expected)
    for label, row in table.iterrows():
        expected = [
            score(y == label, predicted == label, pos_label=side, zero_division=np.nan)
            for score in (metrics.recall_score, metrics.precision_score)
            for side in (True, False)
        ]
        assert_allclose([row.Sensitivity, row.Specificity, row.PPV, row.NPV], expected)


def test_class_curves_match_scikit_learn_and_counts(training_run):
    table = training_run[0].predictions
    y, probability = (table.truth == "tumor").to_numpy(), table.probability.to_numpy()
    (risks,) = build_risk_predictions(training_run[0]).values()
    curve = risks.compute_calibration_curve()
    expected = calibration_curve(y, probability, n_bins=4, strategy="quantile")
    assert_allclose([curve.observed, curve.predicted], expected, atol=1e-6)
    for threshold, row in risks.compute_net_benefit(np.array([0.1, 0.5, 0.9999])).iterrows():
        gains = np.where(y, 1, -threshold / (1 - threshold))
        assert_allclose(row, [(gains * (probability >= threshold)).mean(), gains.mean()], atol=1e-9)


def test_censored_curves_match_scipy():
    rng = np.random.default_rng(0)
    risks, times, events = rng.random(60), rng.integers(1, 12, 60) * 1.0, rng.random(60) < 0.7
    predictions = RiskPredictions(risks, times, events, 5, 60)
    groups = risks.argsort().reshape(3, -1)
    expected = [estimate_risk(times[rows], events[rows], 5) for rows in groups]
    assert_allclose(predictions.compute_calibration_curve().observed, expected)
    is_treated = risks >= 0.2
    risk = estimate_risk(times[is_treated], events[is_treated], 5)
    benefit = predictions.compute_net_benefit(np.array([0.2])).model
    assert_allclose(benefit, is_treated.mean() * (risk - (1 - risk) / 4))


def test_principal_components_match_scikit_learn():
    rng = np.random.default_rng(0)
    values = rng.normal(size=(20, 2)) * [3, 2] @ rng.normal(size=(2, 1100))
    values += rng.normal(size=values.shape)
    values[rng.random(values.shape) < 0.02] = np.nan
    imputed = SimpleImputer().fit_transform(values)
    pca = PCA(2, svd_solver="full")
    expected = pca.fit_transform(imputed[:, imputed.var(0).argsort()[-1000:]])
    components, fractions = compute_leading_components(values)
    assert_allclose(np.abs(components), np.abs(expected), atol=1e-6)
    assert_allclose(fractions, pca.explained_variance_ratio_)
    assert compute_leading_components(values[:, :1])[1].tolist() == pytest.approx([1, 0])


def test_characteristics_and_subgroups_match_pandas(training_run):
    result, clinical = training_run
    table, tumors = get_table(result, "Patient characteristics"), clinical.query("label == 'tumor'")
    assert table.tumor["Patients"] == str(len(tumors))
    assert table.tumor["sex: F"] == f"{sum(tumors.sex == 'F')} ({np.mean(tumors.sex == 'F'):.0%})"
    assert table.tumor["age"].startswith(f"{tumors.age.median():.4g} (")
    assert table.All["age: missing"] == "1 (1%)"
    subgroups = get_table(result, "Accuracy by subgroup")
    women = result.predictions[result.predictions.id.map(clinical.sex) == "F"]
    folds = [fold for _, fold in women.groupby("fold") if fold.truth.nunique() == 2]
    auroc = np.mean([metrics.roc_auc_score(fold.truth, fold.probability) for fold in folds])
    assert subgroups.AUROC["sex: F"].startswith(f"{auroc:.2f} (")
    assert subgroups.Accuracy["sex: F"].startswith(f"{np.mean(women.truth == women.label):.2f} (")
    assert subgroups.Patients.sum() == 160
    assert subgroups.Accuracy["age: missing"] == ""


def test_leaky_protocol_is_named_and_absent_from_the_roc_curve(training_run):
    result = training_run[0]
    assert get_table(result, "Internal cross-validation").index[-1].startswith("Leaky")
    draw_roc(axes := Figure().subplots(), result)
    assert axes.get_legend_handles_labels()[1] == [f"tumor: {result.held_out['auroc']:.2f}"]
    manuscript = get_sections(result)["Methods for a manuscript"]
    assert "80 samples" in manuscript.text[0]
    assert "test fold [2, 3]" in manuscript.text[0]
    assert manuscript.items[1].startswith("[2] Ambroise")


def test_validation_leaves_training_samples_out_of_every_table(training_run):
    cohorts = simulate_cohort(1), [part[:7] for part in simulate_cohort(0)]
    X, clinical = (pd.concat(parts[::-1]) for parts in zip(*cohorts, strict=True))
    result = tbio.evaluate_predictor(
        training_run[0], X, clinical.label, covariates=clinical[["sex"]]
    )
    assert get_table(result, "Flow of samples").Count.tolist() == [87, 7, 80, 80]
    assert "External validation" in get_sections(result)
    women = result.predictions[result.predictions.id.map(clinical.sex) == "F"]
    auroc = metrics.roc_auc_score(women.truth, women.probability)
    assert get_table(result, "Accuracy by subgroup").AUROC["sex: F"].startswith(f"{auroc:.2f} (")
    assert get_table(result, "Patient characteristics").All["sex: F"].startswith(f"{len(women)} (")


def test_rescaled_validation_has_no_risks_or_labels(training_run):
    X, clinical = simulate_cohort(1)
    result = tbio.evaluate_predictor(training_run[0], X, clinical.label, rescale=True)
    sections = get_sections(result)
    assert "ROC curve" in sections
    assert "Confusion matrix" not in sections
    with pytest.raises(InputError, match="rescaled"):
        draw_calibration(Figure().subplots(), result)


def test_held_out_survival_risks_are_calibrated():
    X, clinical = simulate_cohort(0, 300)
    result = tbio.find_signature(X, tbio.Survival(clinical.time, clinical.event), **FAST_OPTIONS)
    (risks,) = build_risk_predictions(result).values()
    curve = risks.compute_calibration_curve()
    assert (curve.predicted - curve.observed).abs().mean() < 0.08
    assert np.ptp(curve.predicted) > 0.5
    follow_up = stats.ecdf(stats.CensoredData.right_censored(clinical.time, clinical.event == 1)).sf
    median = follow_up.quantiles[follow_up.probabilities <= 0.5][0]
    assert get_table(result, "Patient characteristics").All["Median follow-up"] == f"{median:.4g}"


def test_flow_accounts_for_every_sample_of_the_matrix(training_run, tmp_path):
    X, clinical = simulate_cohort(0)
    X.iloc[0] = np.nan
    clinical.iloc[1:3, 0], clinical.iloc[3:6, 0] = None, "polyp"
    X.T.to_csv(tmp_path / "matrix.csv")
    clinical[:-4].to_csv(tmp_path / "sheet.csv")
    inputs = load_cohort(
        tmp_path / "matrix.csv", "label", samples=tmp_path / "sheet.csv",
        positive_label="tumor", negative_label="normal",
    )  # fmt: skip
    assert {reason: len(ids) for reason, ids in inputs.exclusions.items()} == {
        "not in the sample sheet": 4,
        "outcome missing": 2,
        "class outside the contrast": 3,
        "no measured values": 1,
    }
    excluded_ids = np.concatenate(list(inputs.exclusions.values()))
    assert sorted([*inputs.values.index, *excluded_ids]) == sorted(X.index)
    result = replace(training_run[0], exclusions=inputs.exclusions)
    assert get_table(result, "Flow of samples").Count.tolist() == [90, 4, 2, 3, 1, 80, 80]
