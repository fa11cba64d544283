"""The signature and comparison studies on survival and continuous outcomes."""

import json

import numpy as np
import pandas as pd
import pytest
import torch

import tbio
from tbio.data.cohort import prepare_cohort
from tbio.report.survival import plot_risk_groups
from tbio.report.writer import build_report
from tests.command import read_tsv, run_tbio

OPTIONS = {"max_features": 6, "random_draws": 5, "published_folds": 3, "device": "cpu"}
PLANTED = ["G0", "G1", "G2"]


def find_signature(X, y, **options):
    return tbio.find_signature(X, y, "distill", "ridge", **OPTIONS | options)


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(150, 40))).add_prefix("G").add_prefix("S", axis=0)
    sheet = pd.DataFrame({"age": rng.normal(60, 10, len(X))}, index=X.index)
    signal = 0.7 * X[PLANTED].sum(axis=1)
    event_time = rng.exponential(np.exp(-signal - (sheet["age"] - 60) / 15))
    censoring = rng.exponential(3, len(X))
    return X, sheet.assign(
        years=event_time.clip(max=censoring),
        status=np.where(event_time < censoring, "dead", "alive"),
        stage=rng.choice(["I", "II", "III"], len(X), p=[0.2, 0.6, 0.2]),
        response=signal + rng.normal(size=len(X)),
    )


@pytest.fixture(scope="module")
def survival_result(cohort):
    X, sheet = cohort
    y, covariates = tbio.Survival(sheet["years"], sheet["status"]), sheet[["age", "stage"]]
    gene_sets = {"planted": [*PLANTED, "G3", "G4"], "other": list(X.columns[20:30])}
    return find_signature(X, y, covariates=covariates, gene_sets=gene_sets)


def test_survival_signature_finds_the_planted_genes(survival_result):
    result = survival_result
    assert set(result.signature["gene"][:3]) == set(PLANTED)
    assert result.held_out_interval["c_index"][0] > 0.6
    assert 0.55 < result.baselines["covariates"]["c_index"] < result.held_out["c_index"]
    assert result.covariates.gain_interval["c_index"][0] > 0
    assert (result.survival.time_dependent_auc["auc"] > 0.7).all()
    assert result.explanation.enrichment.iloc[0]["overlap"] >= 3
    ratios = result.survival.hazard_ratios.set_index(["model", "variable"])
    assert (
        ratios.loc[("adjusted", "age"), "low"]
        < np.exp(1 / 15)
        < ratios.loc[("adjusted", "age"), "high"]
    )
    assert ("adjusted", "stage: III against II") in ratios.index
    assert ratios.loc[("alone", "high against low risk"), "low"] > 1.5


def test_survival_report_has_no_class_wording(survival_result, tmp_path):
    page = tbio.write_report(survival_result, tmp_path / "run").read_text()
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    assert "predicts survival better than chance: held-out C-index" in summary["verdict"][0]
    assert summary["hazard_ratio"]["adjusted"]["low"] > 1
    for word in ("AUROC", "accuracy", "Majority", "Logistic regression", "logistic regression"):
        assert word not in page


def test_numbers_at_risk_count_the_held_out_groups(survival_result):
    table = survival_result.predictions
    texts = plot_risk_groups(survival_result.survival.curves, "years").axes[1].texts
    assert len(texts) > 6
    for text in texts:
        time, row = text.get_position()
        in_group = table["risk_group"] == ("low", "high")[row]
        assert int(text.get_text()) == (table["time"][in_group] >= time).sum()


def test_risk_groups_do_not_depend_on_other_test_rows(cohort):
    X, sheet = cohort
    y = tbio.Survival(sheet["years"], sheet["status"])
    before = find_signature(X, y).predictions.set_index("id")
    fold = before.index[before["fold"] == before["fold"].iloc[0]]
    shifted = X.copy()
    shifted.loc[fold[10:], PLANTED] += 2
    after = find_signature(shifted, y).predictions.set_index("id")
    assert after.loc[fold[:10], "risk_group"].equals(before.loc[fold[:10], "risk_group"])
    assert (after.loc[fold[10:], "risk_group"] == "high").all()


def test_batch_hazards_do_not_count_as_signal():
    rng = np.random.default_rng(1)
    batches = np.arange(160) % 2
    X = rng.normal(size=(160, 30)) + 3 * batches[:, None] * rng.normal(size=30)
    y = tbio.Survival(rng.exponential(np.exp(-3 * batches)), rng.random(160) < 0.8)
    assert find_signature(X, y).held_out["c_index"] > 0.68
    result = find_signature(X, y, batches=batches)
    assert result.held_out["c_index"] == pytest.approx(0.5, abs=0.08)
    assert "do not show" in build_report(result).fragments[0].verdict[0]


def test_survival_input_forms_give_the_same_outcome(cohort):
    X, sheet = cohort
    is_dead = sheet["status"] == "dead"
    structured = np.rec.fromarrays([is_dead, sheet["years"]], names="event,time")
    forms = structured, tbio.Survival(sheet["years"][::-1], 1 + is_dead.sort_values())
    first, second = (prepare_cohort(X, y).outcome for y in forms)
    assert torch.equal(first.events, second.events)
    assert torch.allclose(first.values, second.values)
    assert first.events.sum() == is_dead.sum()


def test_ordinal_outcome_is_compared_with_its_default_methods(cohort):
    X, sheet = cohort
    grades = pd.qcut(sheet["response"], 4, labels=["none", "low", "medium", "high"])
    result = tbio.compare_methods(X, tbio.Continuous(grades), metric="r2", **OPTIONS)
    assert set(result.predictions["truth"]) == {0, 1, 2, 3}
    assert {"distill", "correlation"} <= set(result.league["ranker"])
    assert result.held_out_interval["spearman"][0] > 0.4
    assert "beats always predicting the mean" in build_report(result).fragments[0].verdict[1]


@pytest.mark.parametrize(
    ("ranker", "model", "alternative"),
    [("chi2", "ridge", "correlation"), ("distill", "svm", "ridge")],
)
def test_unsupported_method_names_an_alternative(cohort, ranker, model, alternative):
    X, sheet = cohort
    with pytest.raises(tbio.InputError, match=f"is continuous. Use .*{alternative}"):
        tbio.find_signature(X, tbio.Continuous(sheet["response"]), ranker, model)


def test_text_grades_are_rejected(cohort):
    X, sheet = cohort
    with pytest.raises(tbio.InputError, match="'stage' must hold numbers"):
        find_signature(X, tbio.Continuous(sheet["stage"]))


@pytest.mark.parametrize(
    ("arguments", "metric", "figure"),
    [
        ("experiment=compare data.time=years data.event=status", "c_index", "league"),
        ("data.target=response ranker=correlation model=ridge", "r2", "predicted_observed"),
    ],
)
def test_command_line_leaves_out_unknown_outcomes(cohort, tmp_path, arguments, metric, figure):
    X, sheet = cohort
    X.T.to_csv(tmp_path / "x.tsv", sep="\t", index_label="gene")
    sheet = sheet.astype(object)
    sheet.loc["S7", ["years", "response"]] = "[Not Available]"
    sheet.to_csv(tmp_path / "s.tsv", sep="\t", index_label="sample")
    run_tbio(
        tmp_path, *arguments.split(), "data.expression=x.tsv", "data.samples=s.tsv", "out=run",
        f"ifs.metric={metric}", "ifs.max_features=6", "cv.published_folds=3", "data.scale=log",
    )  # fmt: skip
    assert set(read_tsv(tmp_path / "run/predictions.tsv")["id"]) == set(X.index) - {"S7"}
    assert set(read_tsv(tmp_path / "run/signature.tsv")["gene"][:3]) == set(PLANTED)
    assert (tmp_path / "run/figures" / f"{figure}.png").exists()


def test_rare_grade_has_finite_intervals(cohort):
    X, _ = cohort
    grades = (X["G0"].rank(ascending=False) <= 4) * 0.3
    paired = find_signature(X, tbio.Continuous(grades)).differences["majority"]
    assert -np.inf < paired.low < paired.high < np.inf
