"""The drift check, prevalence and rescaling, through Python and ``tbio predict``."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

import tbio
from tbio.cli.predict import run_command
from tbio.io.cohort import load_cohort
from tbio.predictor.drift import DriftReference, fit_drift_reference

FAST_OPTIONS = {"size": 3, "max_features": 3, "random_draws": 1, "published_folds": 3}


@pytest.fixture(scope="module")
def predictor(make_planted_cohort):
    x, y = make_planted_cohort(120, effect=3)
    is_kept = (y == "c0") | (np.arange(120) < 40)
    return tbio.find_signature(x[is_kept], y[is_kept], **FAST_OPTIONS).predictor


@pytest.fixture(scope="module")
def batch(make_planted_cohort):
    return make_planted_cohort(60, effect=3, seed=1)


@pytest.mark.parametrize(("negatives", "positives"), [(30, 30), (30, 0), (0, 30), (3, 30), (0, 1)])
def test_any_class_mix_is_ok(predictor, batch, negatives, positives):
    x, y = batch
    table = predictor.predict_table(pd.concat([x[y == "c0"][:negatives], x[y == "c1"][:positives]]))
    assert set(table.status) == {"ok"}
    assert (table.label == y[table.index]).mean() > 0.9


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x + 1, r"offset by \+1"),
        (lambda x: x * np.log(2), "natural logarithms"),
        (lambda x: (x - x.mean()) / x.std(), "z-scores"),
        (lambda x: 2**x, "not logged"),
        (lambda x: x + np.random.default_rng(0).normal(size=x.shape[1]), "another platform"),
    ],
)
def test_shifted_batch_is_rejected_with_its_cause(predictor, batch, change, cause):
    with pytest.raises(tbio.InputError, match=f"{cause}.*rescale=true.*tbio evaluate"):
        predictor.predict(change(batch[0]))


@pytest.fixture(scope="module")
def abundances():
    """A zero-sum predictor of ten genes, and new log abundances."""
    rng, y = np.random.default_rng(0), np.arange(160) % 2
    values = rng.normal(rng.uniform(4, 12, 120), 0.6, (160, 120))
    values[:, :10] += np.outer(y, np.resize([0.5, -0.5], 10))
    x = pd.DataFrame(values).add_prefix("g")
    options = FAST_OPTIONS | {"size": 10, "max_features": 10, "half_samples": 0}
    predictor = tbio.find_signature(x[:100], y[:100], **options).predictor
    assert predictor.drift.ignores_level
    return predictor, x[100:]


@pytest.mark.parametrize("is_panel_only", [False, True])
@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda x: x * np.log(2), "natural logarithms instead"),
        (lambda x: x * np.log10(2), "base-10"),
        (lambda x: x / np.log(2), "trained on natural logarithms"),
        (lambda x: (x - x.mean()) / x.std(), "z-scores"),
    ],
)
def test_zero_sum_model_rejects_a_transform_together_and_alone(
    abundances, is_panel_only, change, cause
):
    predictor, x = abundances
    changed = change(x[predictor.features] if is_panel_only else x)
    with pytest.raises(tbio.InputError, match=cause):
        predictor.predict(changed)
    values = predictor.encode_samples(changed[:20])[1]
    assert sum(predictor.check_drift(row[None]).statuses[0] == "ok" for row in values) <= 1


@pytest.mark.parametrize("offset", [-8, -2.5, 0, 3.5])
def test_offset_of_a_panel_is_not_taken_for_a_transform(abundances, offset):
    predictor, x = abundances
    assert set(predictor.predict_table(x[predictor.features] + offset).status) == {"ok"}


def test_one_sample_of_natural_logarithms_gets_no_prediction(abundances):
    predictor, x = abundances
    mixed = pd.concat([x[:1] * np.log(2), x[1:]])[predictor.features]
    with pytest.warns(UserWarning, match="out_of_distribution"):
        assert np.flatnonzero(predictor.predict_table(mixed).status != "ok").tolist() == [0]


def test_label_must_hold_under_a_plausible_transform():
    rng = np.random.default_rng(0)
    reference = fit_drift_reference(
        rng.normal(size=(200, 30)), np.arange(200) % 2, 10, np.full((1, 2), 1.6)
    )
    log_ratios = np.log(2) * rng.normal(size=(200, 30))
    log_ratios[:, 10:] = np.nan

    def predict_labels(values):
        return np.nansum(values, 1) > 2

    is_flipped = predict_labels(log_ratios) != predict_labels(log_ratios / np.log(2))
    is_ok = reference.check_samples(log_ratios, predict_labels=predict_labels).statuses == "ok"
    assert is_flipped.sum() > 10
    assert not is_ok[is_flipped].any()
    assert set(reference.check_samples(reference.centroids).statuses) == {"ok"}


def test_model_of_corrected_batches_requires_rescaling(make_planted_cohort):
    x, y = make_planted_cohort(120, effect=3)
    batches = np.arange(120) // 2 % 2
    x += np.outer(batches, np.random.default_rng(0).normal(0, 3, x.shape[1]))
    predictor = tbio.find_signature(x, y, batches=batches, half_samples=0, **FAST_OPTIONS).predictor
    new, truth = make_planted_cohort(60, effect=3, seed=1)
    with pytest.raises(tbio.InputError, match=r"batch-corrected.*rescale=true"):
        predictor.predict(new)
    assert (predictor.predict(new, rescale=True, prevalence=0.5) == truth).mean() > 0.8
    assert tbio.evaluate_predictor(
        predictor, new.add_prefix("new", axis=0), truth.to_numpy()
    ).rescaled
    unshifted = tbio.find_signature(
        new, truth, batches=batches[:60], half_samples=0, **FAST_OPTIONS
    ).predictor
    assert (unshifted.predict(new) == truth).mean() > 0.9


def test_one_unlogged_sample_gets_no_prediction(predictor, batch):
    x = pd.concat([2 ** batch[0][:1], batch[0][1:]])
    with pytest.warns(UserWarning, match="'s000': status out_of_distribution"):
        probabilities, labels = predictor.predict_proba(x), predictor.predict(x)
    assert np.isnan(probabilities[0]).all()
    assert labels[0] is None
    assert_allclose(probabilities[1:], predictor.predict_proba(batch[0][1:]))
    with pytest.warns(UserWarning, match="out_of_distribution"):
        assert predictor.predict(x[:1]).tolist() == [None]


def test_tpm_is_rejected_by_a_model_of_counts(make_planted_cohort):
    x, y = make_planted_cohort(features=200)
    counts = (2**x).round()
    predictor = tbio.find_signature(counts, y, scale="counts", **FAST_OPTIONS).predictor
    rates = counts / np.random.default_rng(0).lognormal(0, 0.8, 200)
    with pytest.raises(tbio.InputError, match="TPM"):
        predictor.predict(1e6 * rates.div(rates.sum(axis=1), axis=0))


def test_rescaling_uses_the_prevalence_and_ignores_an_outlier(predictor, batch):
    x, y = batch
    shifted = pd.concat([2 ** x[:1], x[1:] * 0.5 - 4])
    with pytest.warns(UserWarning, match="'s000': status out_of_distribution"):
        table = predictor.predict_table(shifted, rescale=True, prevalence=0.5)
    assert (table.label == y).mean() > 0.93


def test_rescaling_without_prevalence_only_ranks(predictor, batch):
    x, y = batch
    with pytest.warns(UserWarning, match="set `prevalence`"):
        table = predictor.predict_table(x + 5, rescale=True)
    assert table.columns.tolist() == ["label", "probability", "score", "status"]
    assert table[["label", "probability"]].isna().all(axis=None)
    assert roc_auc_score(y, table.score) > 0.98
    with pytest.warns(UserWarning, match="set `prevalence`"):
        assert np.isnan(predictor.predict_proba(x + 5, rescale=True)).all()


def test_prevalence_follows_bayes_rule_and_keeps_balanced_labels(predictor, batch):
    x = batch[0]
    default, rare = predictor.predict_table(x), predictor.predict_table(x, prevalence=0.01)
    odds = default.probability / (1 - default.probability) * (1 / 99) / (20 / 60)
    assert_allclose(rare.probability, odds / (1 + odds))
    assert rare.label.tolist() == default.label.tolist()
    assert ((default.label == "c1") == (default.probability > 0.25)).all()
    by_name = predictor.predict_table(x, prevalence={"c1": 0.01, "c0": 0.99})
    pd.testing.assert_frame_equal(by_name, rare)


@given(st.integers(0, 1000), st.integers(2, 4))
def test_moments_match_resampled_groups(seed, group_count):
    rng = np.random.default_rng(seed)
    groups = np.arange(12 * group_count) % group_count
    residuals = rng.normal(size=(12, 5)).repeat(group_count, axis=0)
    values = residuals + 3 * rng.normal(size=(group_count, 5))[groups]
    reference = fit_drift_reference(values, groups, 5, np.ones((1, 2)))
    repeats = rng.integers(1, 4, group_count)
    means, deviations = reference.compute_moments(repeats / repeats.sum())
    resampled = values.repeat(repeats[groups], axis=0)
    assert_allclose(means, resampled.mean(0), atol=1e-12)
    bessel_term = values.var(0, ddof=1) - values.var(0)
    assert_allclose(deviations**2, resampled.var(0) + bessel_term)


@given(st.integers(0, 1000), st.floats(0.2, 0.5), st.floats(0, 1))
def test_pooled_reference_separates_class_mix_from_offset(seed, training_fraction, batch_fraction):
    rng, signs = np.random.default_rng(seed), np.resize([1, -1], 40)

    def simulate_values(count, fraction):
        return rng.normal(size=(count, 40)) + np.outer(
            np.arange(count) < fraction * count, 4 * signs
        )

    training = simulate_values(200, training_fraction)
    means, deviations = training.mean(0), training.std(0)
    reference = DriftReference(means[None], deviations, np.ones(1), np.array([40, 0]), np.r_[3, 0])
    assert not reference.check_samples(simulate_values(30, batch_fraction)).is_batch_outside
    shifted = simulate_values(30, training_fraction) + 2 * deviations
    assert reference.check_samples(shifted).is_batch_outside


@pytest.fixture
def run_predict(predictor, tmp_path):
    def run(table, *options, model=predictor):
        tbio.save_predictor(model, tmp_path / "model")
        table.to_csv(source := tmp_path / "input.csv")
        run_command([f"run={tmp_path}", f"input={source}", f"out={tmp_path / 'out.tsv'}", *options])
        return pd.read_csv(tmp_path / "out.tsv", sep="\t", index_col="id")

    return run


def test_command_takes_rescale_and_prevalence(run_predict, predictor, batch):
    table = run_predict(batch[0].T + 5, "rescale=true", "prevalence=c0:0.5,c1:0.5")
    expected = predictor.predict_table(batch[0], rescale=True, prevalence=0.5)
    pd.testing.assert_frame_equal(table, expected)


@pytest.mark.parametrize(
    "option", ["rescale=yes", "prevalence=10%", "prevalence=1", "prevalence=nan", "prevalence=c1:1"]
)
def test_invalid_option_is_named(run_predict, batch, option):
    with pytest.raises(tbio.InputError, match=option.partition("=")[0] + "=.* must "):
        run_predict(batch[0].T, option)


@pytest.mark.parametrize(("text", "count"), [("<LOD", 60), ("<LOD", 50), ("failed", 40)])
def test_sample_of_text_is_named(run_predict, batch, text, count):
    table = batch[0].T.astype(object).rename(columns={"s003": "Jones"})
    table.iloc[:count, 3] = text
    with pytest.raises(tbio.InputError, match=f"'Jones' holds text, such as '{text}'"):
        run_predict(table)


def test_annotation_columns_are_not_samples(run_predict, batch):
    table = batch[0].T.assign(symbol=["44256", *(f"G{n}" for n in range(59))], biotype="coding")
    assert len(run_predict(table)) == 60


def test_simulated_model_warns(run_predict, predictor, batch):
    with pytest.warns(UserWarning, match="simulated data"):
        run_predict(batch[0].T, model=replace(predictor, simulated=True))


def test_default_signature_calls_the_second_colon_cohort(public_expression_directory):
    path = public_expression_directory / "colon_GSE24550"
    cohort = load_cohort(f"{path}.tsv.gz", "sample_type", samples=f"{path}.samples.tsv")
    options = {"random_draws": 1, "published_folds": "none", "half_samples": 0}
    predictor = tbio.find_signature(cohort.values, cohort.labels, **options).predictor
    tumors = tbio.read_expression(public_expression_directory / "colon_GSE24549.tsv.gz")
    for x in (tumors, tumors[predictor.features]):
        values = predictor.encode_samples(x)[1]
        is_ok = [predictor.check_drift(row[None]).statuses[0] == "ok" for row in values]
        is_tumor = predictor.classes[predictor.predict_class_indices(values)] == "tumor"
        assert (is_tumor & is_ok).sum() >= 75
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            assert (predictor.predict(x) == "tumor").sum() >= 75


def test_second_colon_cohort_is_rejected_by_an_svm(public_expression_directory):
    path = public_expression_directory / "colon_GSE24550"
    cohort = load_cohort(f"{path}.tsv.gz", "sample_type", samples=f"{path}.samples.tsv")
    result = tbio.find_signature(
        cohort.values, cohort.labels, "correlation", "svm", random_draws=1, published_folds=3
    )
    tumors = tbio.read_expression(public_expression_directory / "colon_GSE24549.tsv.gz")
    with pytest.raises(tbio.InputError, match="outside the model's training distribution"):
        result.predict(tumors)
    statuses = result.predictor.drift.check_samples(
        result.predictor.encode_samples(tumors)[1]
    ).statuses
    assert (statuses != "ok").mean() > 0.9


@pytest.mark.parametrize("deviation", [0.5, 1])
def test_fresh_batch_passes_a_model_of_centered_data(deviation):
    rng = np.random.default_rng(1)
    x, y = rng.normal(size=(550, 1000)), np.arange(550) % 2
    x[:, :10] += 0.8 * y[:, None]
    x *= deviation
    predictor = tbio.find_signature(x[:50], y[:50], half_samples=0, random_draws=2).predictor
    assert (predictor.predict_table(x[50:])["status"] == "ok").mean() >= 0.98
