import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.evaluation.covariates import score_covariates
from tbio.evaluation.nested import select_nested
from tbio.execution.runtime import Runtime
from tbio.report.signature import build_signature_verdict

FAST_OPTIONS = {"max_features": 10, "random_draws": 2, "published_folds": 3}


def compute_fold_aurocs(result, model, x, y):
    folds = PredefinedSplit(result.predictions.set_index("id").fold[x.index])
    return cross_val_score(model, x, y, cv=folds, scoring="roc_auc").mean()


def test_fixed_list_is_scored_without_selection_against_random_lists(make_planted_cohort):
    x, y = make_planted_cohort(features=300, effect=1)
    x.iloc[4:, 9] = np.nan
    symbols = {"g0": "TP53", "g1": "OTHER /// TP53", "g2": "MYC"}
    listed = ["tp53", "MYC", "g9", "ABSENT"]
    result = tbio.find_signature(
        x, y, model="svm", genes=symbols, gene_list=listed, published_folds=3
    )
    assert set(result.signature.feature) == {"g0", "g1", "g2", "g9"}
    assert (result.signature.stability == 1).all()
    expected = compute_fold_aurocs(
        result, tbio.SVM(class_weight="balanced"), x[["g0", "g1", "g2", "g9"]], y
    )
    assert result.held_out["auroc"] == pytest.approx(expected)
    verdict = " ".join(build_signature_verdict(result))
    assert "It beats random" in verdict
    assert "Not found: 'ABSENT'" in verdict


def test_lists_ids_do_not_match_numbered_probes(make_planted_cohort):
    x, y = make_planted_cohort(features=6)
    x.columns = list("123456")
    listed = pd.DataFrame({"symbol": ["A /// Z", "ABSENT"], "GeneID": ["900", "5"]})
    result = tbio.find_signature(x, y, genes={"1": "A", "5": "E"}, gene_list=listed, **FAST_OPTIONS)
    assert result.signature.feature.tolist() == ["1"]
    assert len(tbio.find_signature(x, y, gene_list=["2", "5"], **FAST_OPTIONS).signature) == 2


def test_uninformative_list_is_not_improved_by_selection(make_planted_cohort):
    result = tbio.find_signature(
        *make_planted_cohort(), gene_list=["g10", "g11", "g12"], **FAST_OPTIONS
    )
    assert result.held_out_interval["auroc"][0] < 0.5


def test_covariates_match_scikit_learn_and_the_genes_add_to_them(make_planted_cohort):
    x, y = make_planted_cohort(samples=80)
    rng = np.random.default_rng(0)
    age = pd.Series(rng.normal(60, 10, 80) + 6 * (y == "c1"), index=x.index).mask(x.g5 > 9)
    sex = pd.Series(rng.choice(["f", "m"], 80), index=x.index)
    raw_text = pd.DataFrame(
        {"age": age.astype("str").fillna("Unknown"), "sex": sex.mask(x.g6 > 8, sex.str.upper())}
    )
    result = tbio.find_signature(x, y, covariates=raw_text.iloc[::-1], **FAST_OPTIONS)
    model = make_pipeline(
        SimpleImputer(), StandardScaler(), LogisticRegression(class_weight="balanced")
    )
    expected = compute_fold_aurocs(
        result, model, pd.get_dummies(sex, dtype=float).assign(age=age), y
    )
    assert result.baselines["covariates"]["auroc"] == pytest.approx(expected, abs=0.01)
    assert result.covariates.gain_interval["auroc"][0] > 0


def test_noise_adds_nothing_to_a_good_covariate(make_planted_cohort):
    x, y = make_planted_cohort(samples=80, features=2000, effect=0)
    stage = (y == "c1") * 2 + np.random.default_rng(0).normal(size=80)
    check = tbio.find_signature(x, y, covariates=stage, **FAST_OPTIONS).covariates
    assert abs(check.gain["auroc"]) < 0.05
    assert check.gain_interval["auroc"][0] < 0 < check.gain_interval["auroc"][1]


def test_test_labels_do_not_leak_into_combined_model(make_planted_cohort):
    result, runtime = (
        tbio.find_signature(*make_planted_cohort(effect=1), **FAST_OPTIONS),
        Runtime.create("cpu"),
    )
    data, splits = result.cohort.to_dataset("cpu"), result.nested.splits
    covariates, tested = np.random.default_rng(0).normal(size=(40, 2)), splits.test_splits[0].rows
    flipped = data.y.clone()
    flipped[tested] = 1 - flipped[tested]
    scores = []
    for actual in (data, Dataset(data.x, ClassOutcome(flipped))):
        nested = select_nested(result.pipeline, actual, splits, runtime)
        scores.append(score_covariates(covariates, actual, nested, True, runtime).with_genes.scores)
    torch.testing.assert_close(scores[0][: len(tested)], scores[1][: len(tested)])
    assert not torch.allclose(*scores)


@pytest.mark.parametrize(
    ("given_as", "message"),
    [
        ({"batches": ["one"] * 40}, "the same batch"),
        ({"batches": range(40)}, "a batch of its own"),
        ({"covariates": {"age": [*range(39), ">89"]}}, "the text '>89'"),
        ({"covariates": {"sex": ["f"] * 40}}, "does not vary"),
        ({"gene_list": ["TP53"]}, "Only 0 of the 1 listed genes"),
    ],
)
def test_invalid_input_error_names_the_cause(make_planted_cohort, given_as, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.find_signature(*make_planted_cohort(), **given_as)
