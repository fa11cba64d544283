import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.metrics import brier_score_loss, matthews_corrcoef, recall_score, roc_auc_score

import tbio
from tbio.io.cohort import load_cohort
from tbio.report.validate import build_verdict
from tbio.studies.simulations import simulate_paired_cohort

FAST_OPTIONS = {"max_features": 40, "random_draws": 2, "published_folds": 3}
SYMBOLS = {f"g{number}": f"GENE{number}" for number in range(60)}


@pytest.fixture(scope="module")
def trained(make_planted_cohort):
    return tbio.find_signature(
        *make_planted_cohort(effect=1.5), genes=SYMBOLS, size=3, **FAST_OPTIONS
    )


@pytest.fixture(scope="module")
def validation_cohort(make_planted_cohort):
    return [
        part.add_prefix("new_", axis=0)
        for part in make_planted_cohort(samples=60, effect=1.5, seed=1)
    ]


def test_same_platform_scores_match_predict(trained, validation_cohort):
    x, y = validation_cohort
    actual, expected = tbio.evaluate_predictor(trained, x, y), trained.predict_proba(x)[:, 1]
    assert (actual.rescaled, actual.caveats) == (False, [])
    assert_allclose(actual.predictions.probability, expected)
    assert actual.held_out["auroc"] == pytest.approx(roc_auc_score(y, expected))
    assert actual.held_out["mcc"] == pytest.approx(matthews_corrcoef(y, trained.predict(x)))
    assert 0.5 < actual.held_out_interval["auroc"][0] < actual.held_out["auroc"]
    assert tbio.evaluate_predictor(trained, x + 5, y).rescaled


def test_another_platform_is_matched_by_gene_and_rescaled(trained, validation_cohort, write_file):
    x, y = validation_cohort
    x = x.drop(columns="g2")
    assert not tbio.evaluate_predictor(trained, x, y).rescaled
    expected = tbio.evaluate_predictor(trained, x, y, rescale=True, positive_share=0.5)
    probes = (2 ** (x * 0.7 + np.arange(59) % 5)).add_prefix("probe_")
    probes["twin"] = probes.probe_g0 * 4
    symbols = {f"probe_{name}": gene for name, gene in SYMBOLS.items()}
    symbols |= {"twin": "X /// gene0", "probe_g1": "RENAMED"}
    names = write_file("names.tsv", "symbol\taliases\nRENAMED\tGENE1\nTP53\tP53\n")
    actual = tbio.evaluate_predictor(
        trained, probes, y, genes=symbols, names=names, positive_share=0.5
    )
    assert (actual.rescaled, actual.missing_genes) == (True, ["GENE2"])
    assert actual.genes.set_index("gene").matched_to["GENE0"] == "probe_g0, twin"
    assert_allclose(actual.predictions.probability, expected.predictions.probability, atol=0.02)
    assert actual.held_out["accuracy"] > 0.75


def test_numeric_probe_ids_do_not_match_across_platforms(make_planted_cohort, validation_cohort):
    x, y = make_planted_cohort()
    numbered = {str(number): f"GENE{number}" for number in range(60)}
    result = tbio.find_signature(
        x.set_axis([*numbered], axis=1), y, genes=numbered, size=3, **FAST_OPTIONS
    )
    other = dict(zip(reversed(numbered), numbered.values(), strict=True))
    actual = tbio.evaluate_predictor(
        result, validation_cohort[0].set_axis([*other], axis=1), validation_cohort[1], genes=other
    )
    assert set(actual.genes.matched_to) == {"59", "58", "57"}


def test_known_prevalence_corrects_predicted_labels(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(100, effect=3), size=3, **FAST_OPTIONS)
    x, y = (part.add_prefix("new", axis=0) for part in make_planted_cohort(400, effect=3, seed=1))
    retained = (y == "c0") | (np.arange(400) < 44)
    assumed, known = (
        tbio.evaluate_predictor(result, 2 * x[retained], y, positive_share=fraction)
        for fraction in (None, 0.1)
    )
    assert set(assumed.held_out) == set(assumed.held_out_interval) == {"auroc", "auprc"}
    assert assumed.predictions[["label", "probability"]].isna().all(axis=None)
    assert assumed.held_out["auroc"] == pytest.approx(
        roc_auc_score(y[retained], assumed.predictions.score)
    )
    assert "only ranking metrics" in " ".join(build_verdict(assumed))
    assert_allclose(
        known.predictions.probability,
        tbio.evaluate_predictor(result, x[retained], y).predictions.probability,
        atol=0.25,
    )
    assert known.held_out["accuracy"] > 0.97


def test_validation_labels_do_not_affect_predictions(trained, validation_cohort):
    x, y = validation_cohort
    first, flipped = (
        tbio.evaluate_predictor(trained, x + 9, actual) for actual in (y, y[::-1].to_numpy())
    )
    pd.testing.assert_series_equal(first.predictions.score, flipped.predictions.score)
    assert first.held_out["auroc"] == pytest.approx(1 - flipped.held_out["auroc"])


@pytest.mark.parametrize(
    ("names", "positive"),
    [(("C0", "c1 "), None), (("z", "c1"), None), (("z", "a"), "A"), ((1, 0), 0)],
)
def test_renamed_classes_are_mapped(trained, validation_cohort, names, positive):
    x, y = validation_cohort
    renamed = y.map({"c0": names[0], "c1": names[1]})
    actual = tbio.evaluate_predictor(trained, x, renamed, positive_label=positive)
    assert actual.predictions.truth.tolist() == y.tolist()


def test_training_samples_are_excluded_or_reported(trained, make_planted_cohort, validation_cohort):
    actual_values = make_planted_cohort(effect=1.5)
    mixed = [
        pd.concat([old[:10], new])
        for old, new in zip(actual_values, validation_cohort, strict=True)
    ]
    actual = tbio.evaluate_predictor(trained, *mixed)
    assert actual.predictions.id.tolist() == validation_cohort[1].index.tolist()
    assert "10 samples" in actual.caveats[0]
    assert not tbio.evaluate_predictor(trained, *actual_values).independent
    same_ids = tbio.evaluate_predictor(trained, *make_planted_cohort(effect=1.5, seed=2))
    assert (same_ids.independent, len(same_ids.predictions)) == (True, 40)


def test_renamed_and_rounded_training_samples_are_recognized(
    trained, make_planted_cohort, validation_cohort
):
    x, y = (part.add_prefix("renamed_", axis=0) for part in make_planted_cohort(effect=1.5))
    assert not tbio.evaluate_predictor(trained, x.round(1) + 3, y).independent
    mixed = pd.concat([x[:10], validation_cohort[0]]), pd.concat([y[:10], validation_cohort[1]])
    assert tbio.evaluate_predictor(trained, *mixed).predictions.id.tolist() == [
        *validation_cohort[1].index
    ]


def test_verdict_gives_sensitivity_and_specificity(trained, validation_cohort):
    x, y = validation_cohort
    validation, labels = tbio.evaluate_predictor(trained, x, y), trained.predict(x)
    verdict = " ".join(build_verdict(validation))
    assert f"sensitivity {recall_score(y, labels, pos_label='c1'):.0%}" in verdict
    assert f"specificity {recall_score(y, labels, pos_label='c0'):.0%}" in verdict
    expected = brier_score_loss(y == "c1", trained.predict_proba(x)[:, 1])
    assert validation.held_out["brier"] == pytest.approx(expected)


@pytest.mark.parametrize(("label", "metric"), [("c0", "specificity"), ("c1", "sensitivity")])
def test_cohort_of_one_class_is_scored(trained, validation_cohort, tmp_path, label, metric):
    x, y = (part[validation_cohort[1] == label] for part in validation_cohort)
    validation = tbio.evaluate_predictor(trained, x, y)
    expected = np.mean(trained.predict(x) == label)
    assert validation.held_out == pytest.approx({"accuracy": expected, metric: expected})
    assert (validation.independent, validation.shifted) == (True, False)
    tbio.write_report(validation, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert f"only {metric}" in json.dumps(summary, allow_nan=False)
    shifted = tbio.evaluate_predictor(trained, x + 5, y)
    assert (shifted.shifted, shifted.rescaled) == (True, False)
    assert "ok" not in set(shifted.predictions.status)


def test_simulated_model_has_a_caveat(trained, validation_cohort):
    validation = tbio.evaluate_predictor(
        replace(trained.predictor, simulated=True), *validation_cohort
    )
    assert "simulated data" in validation.caveats[0]


def test_paired_tissue_model_is_evaluated():
    first, other = (simulate_paired_cohort(50, seed) for seed in (0, 1))
    layout = {"groups": first.patients, "tissues": first.tissues}
    result = tbio.find_signature(first.values, first.labels, **layout, size=8, **FAST_OPTIONS)
    assert (
        tbio.evaluate_predictor(result, other.values, other.labels, **layout).held_out["auroc"]
        > 0.9
    )
    actual = tbio.evaluate_predictor(result, first.values, first.labels, **layout)
    assert_allclose(
        actual.predictions.probability, result.predict_proba(first.values, **layout)[:, 1]
    )


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"X": x.add_prefix("p"), "y": y}, "None of the signature's genes"),
        (lambda x, y: {"X": x, "y": y + "x"}, "say which is 'c1'"),
        (lambda x, y: {"X": x, "y": y, "positive_label": "c0"}, "its other class"),
        (lambda x, y: {"X": x[:4] + 9, "y": y}, "needs 6 samples"),
        (lambda x, y: {"X": x * 0, "y": y}, "empty or constant"),
    ],
)
def test_invalid_input_error_names_the_cause(trained, validation_cohort, change, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.evaluate_predictor(trained, **change(*validation_cohort))


def test_bladder_cohorts_validate_each_other(public_expression_directory):
    cohorts = [
        load_cohort(
            public_expression_directory / f"{name}.tsv.gz",
            "summarystage",
            samples=public_expression_directory / f"{name}.samples.tsv",
        )
        for name in ("bladder_GSE1827", "bladder_GSE89")
    ]
    for first, other in (cohorts, cohorts[::-1]):
        result = tbio.find_signature(first.values, first.labels, **FAST_OPTIONS)
        actual = tbio.evaluate_predictor(result, other.values, other.labels)
        assert actual.rescaled
        assert actual.missing_genes
        assert not set(actual.missing_genes) & set(other.values.dropna(axis=1, how="all"))
        assert actual.held_out_interval["auroc"][0] > 0.6
