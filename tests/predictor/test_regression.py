import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr
from sklearn.metrics import r2_score

import tbio
from tbio.cli import evaluate, predict
from tbio.predictor.regression import fit_baseline_hazard

OPTIONS = {"ranker": "distill", "model": "ridge", "size": 4, "max_features": 4}
OPTIONS |= {"folds": 3, "published_folds": 3, "random_draws": 1}
SYMBOLS = {f"g{index}": f"GENE{index}" for index in range(40)}


def simulate_cohort(seed, sample_count=200, effect=0.5):
    """Return log values, and a sheet whose exponential times have the log hazard ``latent``."""
    rng = np.random.default_rng(seed)
    noise = rng.normal(size=(sample_count, 40))
    latent = effect * noise[:, :4] @ [1, -1, 1, -1]
    times, censoring = rng.exponential(5 * np.exp(-latent)), rng.uniform(2, 20, sample_count)
    ids = pd.Index([f"s{seed}_{index:03}" for index in range(sample_count)], name="id")
    sheet = {"time": np.minimum(times, censoring), "event": (times < censoring).astype(int)}
    sheet |= {"latent": latent, "value": 50 + 10 * latent + rng.normal(0, 5, sample_count)}
    return pd.DataFrame(noise + np.linspace(6, 11, 40), ids).add_prefix("g"), pd.DataFrame(
        sheet, ids
    )


def get_target(kind, sheet):
    if kind == "survival":
        return tbio.Survival(sheet.time, sheet.event)
    return tbio.Continuous(sheet.value)


@pytest.fixture(scope="module")
def predictors(tmp_path_factory):
    x, sheet = simulate_cohort(0)
    directory, loaded = tmp_path_factory.mktemp("models"), {}
    for kind in ("survival", "continuous"):
        result = tbio.find_signature(x, get_target(kind, sheet), genes=SYMBOLS, **OPTIONS)
        tbio.save_predictor(result.predictor, directory / kind)
        loaded[kind] = tbio.load_predictor(directory / kind)
        assert_allclose(loaded[kind].predict(x), result.predict(x))
    return loaded | {"directory": directory}


def compute_c_index(scores, sheet):
    time, scores = sheet.time.to_numpy(), np.asarray(scores)
    is_comparable = (time[:, None] < time) & (sheet.event.to_numpy()[:, None] == 1)
    return (scores[:, None] > scores)[is_comparable].mean()


def test_baseline_hazard_matches_breslow_by_brute_force():
    rng = np.random.default_rng(0)
    scores, times, events = rng.normal(size=40), rng.integers(1, 9, 40), rng.random(40) < 0.6
    horizons = np.array([0, 1, 2.5, 8])
    increments = events / np.array([np.exp(scores[times >= time]).sum() for time in times])
    hazards = [increments[times <= horizon].sum() for horizon in horizons]
    actual = fit_baseline_hazard(scores, times, events).compute_survival(scores, horizons)
    assert_allclose(actual, np.exp(-np.outer(np.exp(scores), hazards)))


def test_survival_probabilities_approach_the_true_ones(predictors):
    x, sheet = simulate_cohort(1, 150)
    table = predictors["survival"].predict_table(x, times=[1, 3, 5])
    assert [*table] == ["risk_score", "risk_group", *(f"survival_{t}" for t in (1, 3, 5)), "status"]
    assert (table.survival_3 - np.exp(-3 / 5 * np.exp(sheet.latent))).abs().mean() < 0.06
    assert ((table.risk_group == "high") == (table.risk_score > 0)).all()
    with pytest.raises(tbio.InputError, match="longest follow-up"):
        predictors["survival"].predict_table(x, times=[365])


def test_signature_of_noise_predicts_almost_equal_survival():
    x, sheet = simulate_cohort(2, effect=0)
    predictor = tbio.find_signature(x, get_target("survival", sheet), **OPTIONS).predictor
    assert predictor.predict_table(x, times=[3]).survival_3.std() < 0.05


@pytest.mark.parametrize("kind", ["survival", "continuous"])
def test_drift_check_applies_to_every_outcome(predictors, kind):
    x, sheet = simulate_cohort(1, 150)
    predictor = predictors[kind]
    assert (predictor.predict_table(x[sheet.latent > 0.5]).status == "ok").all()
    with pytest.raises(tbio.InputError, match="z-scores"):
        predictor.predict((x - x.mean()) / x.std())
    with pytest.warns(UserWarning, match="ranking score"):
        assert [*predictor.predict_table(x * 2, rescale=True)] == ["score", "status"]
    x.iloc[0] *= 5
    with pytest.warns(UserWarning, match="out_of_distribution"):
        assert predictor.predict_table(x).iloc[0, :-1].isna().all()


@pytest.mark.parametrize("kind", ["survival", "continuous"])
def test_formula_reproduces_the_predictions(predictors, kind):
    x, predictor = simulate_cohort(1, 150)[0], predictors[kind]
    expected = x[predictor.features] @ predictor.formula.coefficients[0]
    assert_allclose(predictor.predict(x), expected + predictor.formula.intercepts[0], atol=1e-9)


def test_evaluation_metrics_match_their_definitions(predictors):
    x, sheet = simulate_cohort(1, 150)
    survival, continuous = (
        tbio.evaluate_predictor(predictors[kind], x, get_target(kind, sheet))
        for kind in ("survival", "continuous")
    )
    expected = compute_c_index(predictors["survival"].predict(x), sheet)
    assert survival.held_out == pytest.approx({"c_index": expected})
    low, high = survival.held_out_interval["c_index"]
    assert 0.6 < low < expected < high
    predicted = predictors["continuous"].predict(x)
    assert continuous.held_out == pytest.approx(
        {"r2": r2_score(sheet.value, predicted), "spearman": spearmanr(sheet.value, predicted)[0]}
    )
    assert continuous.held_out["r2"] > 0.7


@pytest.mark.parametrize(("kind", "metric"), [("survival", "c_index"), ("continuous", "spearman")])
def test_another_platform_is_matched_by_gene(predictors, kind, metric):
    x, sheet = simulate_cohort(1, 150)
    expected = tbio.evaluate_predictor(predictors[kind], x, get_target(kind, sheet))
    probes = (0.7 * x + np.arange(40) % 5).add_prefix("probe_")
    symbols = {f"probe_{name}": gene for name, gene in SYMBOLS.items()}
    actual = tbio.evaluate_predictor(
        predictors[kind], probes, get_target(kind, sheet), genes=symbols
    )
    assert actual.rescaled
    assert actual.held_out == pytest.approx({metric: expected.held_out[metric]}, abs=0.02)
    assert actual.genes.highest_in.equals(actual.genes.highest_in_training)


def test_training_samples_and_other_outcomes_are_recognised(predictors):
    x, sheet = simulate_cohort(0)
    target = get_target("survival", sheet)
    assert not tbio.evaluate_predictor(predictors["survival"], x, target).independent
    with pytest.raises(tbio.InputError, match="outcome is continuous"):
        tbio.evaluate_predictor(predictors["continuous"], x, target)


def test_commands_predict_and_evaluate(predictors, tmp_path, capsys):
    (x, sheet), matrix = simulate_cohort(1, 60), tmp_path / "matrix.tsv"
    x.T.to_csv(matrix, sep="\t", index_label="gene")
    sheet.to_csv(tmp_path / "sheet.csv")
    runs = {kind: f"run={predictors['directory'] / kind}" for kind in ("survival", "continuous")}
    predict.run_command([runs["survival"], f"input={matrix}", "times=1,2.5"])
    assert "risk_score\trisk_group\tsurvival_1\tsurvival_2.5\tstatus" in capsys.readouterr().out
    with pytest.raises(tbio.InputError, match="needs a model of survival"):
        predict.run_command([runs["continuous"], f"input={matrix}", "times=1"])
    files = [f"data.expression={matrix}", f"data.samples={tmp_path / 'sheet.csv'}"]
    for kind, columns, metric in (
        ("survival", ["data.time=time", "data.event=event"], "C-index"),
        ("continuous", ["data.target=value"], "R²"),
    ):
        evaluate.run_command([runs[kind], *files, *columns, f"out={tmp_path / kind}"])
        finding = capsys.readouterr().out.splitlines()[0]
        assert finding.startswith("In external validation")
        assert metric in finding
