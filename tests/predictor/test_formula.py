import html
import json
import re
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit, softmax
from sklearn.metrics import roc_auc_score

import tbio
from tbio.predictor.formula import LinearScorer
from tbio.report.formula import build_formula_fragment

OPTIONS = {"ranker": "distill", "model": "ridge", "size": 6, "max_features": 6}
OPTIONS |= {"folds": 3, "published_folds": 3, "random_draws": 1}
TRANSFORMS = {"log": lambda x: x, "linear": lambda x: 2**x, "counts": lambda x: (2**x).round()}


def simulate_cohort(seed=0, sample_count=90):
    """Return log values with a level for each sample, and the latent score of genes 0 to 3."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(sample_count, 60))
    values = noise + np.linspace(6, 11, 60) + rng.normal(0, 0.3, (sample_count, 1))
    ids = [f"s{seed}_{index:03}" for index in range(sample_count)]
    return pd.DataFrame(values, ids).add_prefix("g"), noise[:, :4] @ [1, -1, 1, -1]


def evaluate_equations(lines, x):
    """Apply the printed equations to ``x``, as a spreadsheet would."""
    equations = dict(line.split(" = ", 1) for line in lines if re.match(r"\w+ = .* \* x\[", line))
    return pd.DataFrame(
        {
            name: x.eval(re.sub(r"x\[(\w+)\]", r"\1", equation))
            for name, equation in equations.items()
        }
    )


@pytest.fixture(scope="module", params=TRANSFORMS)
def trained(request):
    x, latent = simulate_cohort()
    transform, y = TRANSFORMS[request.param], np.where(latent > 1, "tumour", "normal")
    result = tbio.find_signature(transform(x), y, scale=request.param, **OPTIONS)
    return result, transform(simulate_cohort(1)[0])


def test_printed_equation_reproduces_probabilities_and_labels(trained):
    result, new = trained
    (section,) = build_formula_fragment(result.predictor).sections
    table = section.table.set_index("feature")
    x = new[table.index]
    if result.predictor.scale == "counts":
        x = x.div((x / table.reference_count.astype(float)).mean(axis=1), axis=0)
    x = x if result.predictor.scale == "log" else np.log2(x + 1)
    score = evaluate_equations(section.text, x).score
    threshold = float(re.search(r"threshold (\S+),", " ".join(section.text))[1])
    expected = result.predictor.predict_table(new).query("status == 'ok'")
    assert len(expected) > 85
    assert_allclose(expit(score[expected.index]), expected.probability, atol=1e-5)
    assert (score[expected.index] > threshold).tolist() == (expected.label == "tumour").tolist()
    assert threshold == pytest.approx(np.log(np.divide(*np.bincount(result.cohort.y)[::-1])))


def test_run_directory_holds_the_formula(tmp_path):
    x, latent = simulate_cohort()
    result = tbio.find_signature(x, np.where(latent > 1, "tumour", "normal"), **OPTIONS)
    page = html.unescape(tbio.write_report(result, tmp_path).read_text())
    signature = pd.read_csv(tmp_path / "signature.tsv", sep="\t", index_col="feature")
    summary = json.loads((tmp_path / "summary.json").read_text())
    score = x[signature.index] @ signature.coefficient + summary["intercept"]
    assert signature.coefficient.sum() == pytest.approx(0, abs=1e-7)
    assert_allclose(expit(score), result.predict_proba(x)[:, 1], atol=1e-6)
    assert ((score > summary["threshold"]) == (result.predict(x) == "tumour")).all()
    assert_allclose(evaluate_equations(re.findall("<p>(.*?)</p>", page), x).score, score, atol=1e-4)


def test_each_of_several_classes_has_an_equation():
    x, latent = simulate_cohort()
    result = tbio.find_signature(x, np.array([*"abc"])[np.digitize(latent, [-1.5, 0])], **OPTIONS)
    fragment = build_formula_fragment(result.predictor)
    scores = evaluate_equations(fragment.sections[0].text, x).set_axis([*"abc"], axis=1)
    assert_allclose(softmax(scores, axis=1), result.predict_proba(x), atol=1e-5)
    labels = (scores - pd.Series(fragment.summary["threshold"])).idxmax(axis=1)
    assert labels.tolist() == result.predict(x).tolist()
    assert {"coefficient_a", "coefficient_b", "coefficient_c"} <= set(result.signature)


def test_panel_alone_gives_the_predictions_of_the_whole_matrix(trained, tmp_path):
    result, new = trained
    tbio.save_predictor(result.predictor, tmp_path)
    actual = tbio.load_predictor(tmp_path).predict_table(new[result.predictor.features])
    pd.testing.assert_frame_equal(actual, result.predictor.predict_table(new))


def test_sample_level_changes_no_prediction(trained):
    result, new = trained
    shifts, scale = np.linspace(1, 4, len(new))[:, None], result.predictor.scale
    shifted = new + shifts if scale == "log" else new * (2**shifts).round()
    # log2(value + 1) is only approximately a logarithm.
    tolerance = 0.05 if scale == "linear" else 1e-9
    assert_allclose(result.predict_proba(shifted), result.predict_proba(new), atol=tolerance)


def test_evaluation_scores_as_predict_does_and_recognises_training_samples(trained):
    result, new = trained
    training = TRANSFORMS[result.predictor.scale](simulate_cohort()[0]).add_prefix("copy", axis=0)
    latent = np.r_[simulate_cohort(1)[1], simulate_cohort()[1][:10]]
    x, y = pd.concat([new, training[:10]]), np.where(latent > 1, "tumour", "normal")
    actual = tbio.evaluate_predictor(result, x, y).predictions.query("status == 'ok'")
    assert set(actual.id) <= set(new.index)
    assert_allclose(actual.probability, result.predict_proba(new.loc[actual.id])[:, 1])


def test_depth_of_new_panel_counts_does_not_predict_the_label():
    rng = np.random.default_rng(0)
    means, y = rng.lognormal(np.log(50), 1.5, 200), np.arange(460) % 2
    rates = rng.gamma(10, np.where(y, 5, 1)[:, None] * means / 10)
    counts = pd.DataFrame(rng.poisson(rates)).add_prefix("g")
    predictor = tbio.find_signature(counts[:60], y[:60], **OPTIONS).predictor
    table = predictor.predict_table(counts[60:][predictor.features]).assign(y=y[60:]).dropna()
    assert len(table) > 390
    assert roc_auc_score(table.y, table.probability) == pytest.approx(0.5, abs=0.08)


@settings(max_examples=25, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.integers(2, 12), st.floats(-20, 20))
def test_zero_sum_imputation_follows_the_sample_level(seed, feature_count, shift):
    rng = np.random.default_rng(seed)
    coefficients, means = rng.normal(size=(2, feature_count))
    scorer = LinearScorer((coefficients - coefficients.mean())[None], np.ones(1), means)
    values = rng.normal(size=(1, feature_count))
    values[0, 0] = means[0] + (values[0, 1:] - means[1:]).mean()
    incomplete = np.where(np.arange(feature_count) > 0, values + shift, np.nan)
    assert_allclose(scorer.compute_scores(incomplete), values @ scorer.coefficients.T + 1)


def test_predict_command_imports_no_heavy_library_for_a_linear_model(tmp_path):
    x, latent = simulate_cohort()
    tbio.save_predictor(tbio.find_signature(x, latent > 0, **OPTIONS).predictor, tmp_path)
    x[:1].T.to_csv(tmp_path / "sample.tsv", sep="\t", index_label="gene")
    arguments = ["predict", f"run={tmp_path}", f"input={tmp_path / 'sample.tsv'}"]
    command = [sys.executable, "-X", "importtime", "-m", "tbio", *arguments]
    process = subprocess.run(command, capture_output=True, text=True, check=True)
    assert process.stdout.endswith("\tok\n")
    assert not re.findall(r"\| +(torch|sklearn|scipy|hydra|matplotlib)$", process.stderr, re.M)
