import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.feature_selection import SelectKBest
from sklearn.linear_model import RidgeClassifier
from sklearn.metrics import roc_auc_score

import tbio
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import draw_nested_splits
from tbio.evaluation import leaderboard
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.predictions import FoldPredictions
from tbio.kernels.statistics.intersection import compute_intersection_score
from tbio.settings.common import METRICS
from tbio.studies.compare import study
from tests.command import read_tsv, run_tbio

CPU = torch.device("cpu")
FAST_OPTIONS = {"max_features": 8, "random_draws": 2, "published_folds": 3}
RANKERS = [tbio.Filter("chi2"), tbio.Filter("relieff"), SelectKBest(), tbio.RankAggregate()]


@pytest.fixture(scope="module")
def comparison(make_planted_cohort):
    x, y = make_planted_cohort(effect=1)
    return x, y, tbio.compare_methods(x, y, RANKERS, [tbio.SVM(), tbio.KNN()], **FAST_OPTIONS)


def test_overlaps_match_superexacttest(read_reference):
    for row in read_reference("superexacttest").itertuples():
        sizes = [int(size) for size in row.sizes.split(",")]
        actual = 10 ** -compute_intersection_score(row.overlap, sizes, row.population, CPU)
        assert actual == pytest.approx(row.p, rel=1e-4, abs=0)


def test_overlaps_equal_an_enumeration_and_never_underflow():
    sizes = (5, 3, 5)
    draws = product(*(map(set, combinations(range(6), size)) for size in sizes))
    shared = np.array([len(set.intersection(*sets)) for sets in draws])
    for overlap in range(4):
        assert 10 ** -compute_intersection_score(overlap, sizes, 6, CPU) == pytest.approx(
            np.mean(shared >= overlap)
        )
    once = compute_intersection_score(100, [100] * 2, 50_000, CPU)
    assert compute_intersection_score(100, [100] * 5, 50_000, CPU) == pytest.approx(4 * once)
    assert 308 < once < np.inf


def test_league_row_equals_standalone_study(comparison):
    x, y, result = comparison
    separate = tbio.find_signature(
        x, y, tbio.RankAggregate(RANKERS[:3]), tbio.KNN(), **FAST_OPTIONS
    )
    row = result.league.set_index(["ranker", "model"]).loc["aggregate", "knn"]
    assert row[list(METRICS)].to_dict() == {name: separate.held_out[name] for name in METRICS}
    assert (row["low"], row["high"]) == separate.held_out_interval["auroc"]
    assert row["size"] == len(separate.signature)
    assert row["published_accuracy"] == separate.published_protocol["accuracy"]
    curves = result.curves.query("ranker == 'aggregate' and model == 'knn'").set_index("k")
    np.testing.assert_array_equal(curves[separate.ifs.columns], separate.ifs)


def test_forced_features_lead_every_signature(make_planted_cohort):
    x, y = make_planted_cohort()
    result = tbio.compare_methods(
        x, y, RANKERS[:2], ["knn"], force_features=["g40"], **FAST_OPTIONS
    )
    assert result.signature["feature"][0] == result.cross_ranks["feature"][0] == "g40"


def test_tables_agree_with_separate_rankings(comparison):
    x, y, result = comparison
    assert result.league["auroc"].round(9).is_monotonic_decreasing
    assert result.league["picked"].sum() == 5
    ranks = dict(zip(x.columns, tbio.Filter("relieff").fit(x, y).order_.argsort() + 1, strict=True))
    assert result.cross_ranks["chi2"].tolist() == list(range(1, result.reference.size + 1))
    assert (
        result.cross_ranks["relieff"].tolist() == result.cross_ranks["feature"].map(ranks).tolist()
    )
    assert result.ranking["rank_relieff"].tolist() == result.ranking["feature"].map(ranks).tolist()
    size = result.league.query("ranker == 'relieff' and model == 'svm'")["size"].item()
    pair = result.overlaps.set_index("rankers").loc["chi2 & relieff"]
    assert pair["overlap"] == (result.cross_ranks["relieff"] <= size).sum()
    assert result.overlaps["n_sets"].tolist() == [2, 2, 2, 3]
    by_fold = result.predictions.groupby("fold")
    aurocs = [roc_auc_score(rows["truth"], rows["probability"]) for _, rows in by_fold]
    assert result.held_out["auroc"] == pytest.approx(np.mean(aurocs))


def test_test_labels_do_not_affect_selection_or_predictions(make_planted_cohort, monkeypatch):
    x, y = make_planted_cohort(effect=0.7)[0], np.arange(40) % 2
    splits = draw_nested_splits(ClassOutcome(torch.as_tensor(y)), np.arange(40), 4, 1, 0)
    monkeypatch.setattr(study, "draw_nested_splits", lambda *_: splits)
    flipped = y ^ np.isin(np.arange(40), splits.test_splits[0].rows)
    before, after = (
        tbio.compare_methods(x, labels, max_features=4, random_draws=1, published_folds=3)
        .predictions.drop(columns="truth")
        .set_index("fold")
        for labels in (y, flipped)
    )
    assert before.loc[1].equals(after.loc[1])
    assert not before.loc[2].equals(after.loc[2])


def test_best_league_score_is_biased_on_noise_and_nested_score_is_not(make_planted_cohort):
    rankers = [tbio.Filter(), tbio.Filter("relieff"), tbio.Filter("one_r")]
    leaders, held_out_scores = [], []
    for seed in range(12):
        x, y = make_planted_cohort(features=100, effect=0, seed=seed)
        result = tbio.compare_methods(
            x, y, rankers, [tbio.KNN(), tbio.NaiveBayes()], **FAST_OPTIONS
        )
        leaders.append(result.league["auroc"][0])
        held_out_scores.append(result.held_out["auroc"])
    assert np.mean(held_out_scores) == pytest.approx(0.5, abs=0.07)
    assert np.mean(leaders) > np.mean(held_out_scores) + 0.07


def test_find_signature_reuses_its_rankings_in_the_comparison(make_planted_cohort, monkeypatch):
    x, y = make_planted_cohort()
    options = FAST_OPTIONS | {"max_features": 2}
    ranker, models = tbio.MCFS(s=10), [RidgeClassifier(), "knn"]
    expected = tbio.compare_methods(x, y, [ranker], models, **options)
    mask_counts, rank_batch = [], tbio.MCFS.rank_batch

    def count_masks(self, data, masks, runtime):
        mask_counts.append(len(masks))
        return rank_batch(self, data, masks, runtime)

    monkeypatch.setattr(tbio.MCFS, "rank_batch", count_masks)
    result = tbio.find_signature(x, y, ranker, models[0], models=models[1:], **options)
    pd.testing.assert_frame_equal(result.comparison.league, expected.league)
    assert sum(mask_counts) <= len(result.nested.splits.train) + 1


def test_alternative_may_repeat_the_reference_by_name_only(make_planted_cohort):
    x, y = make_planted_cohort()
    assert tbio.find_signature(x, y, models=["ridge"], **FAST_OPTIONS).comparison is None
    with pytest.raises(tbio.InputError, match=r"ridge.* more than once"):
        tbio.find_signature(x, y, models=[tbio.Ridge(10)])


def test_stability_ranges_from_chance_to_one():
    rng = np.random.default_rng(0)
    random = [torch.tensor(rng.permutation(200)[:size]) for size in [20, 60] * 25]
    assert leaderboard.compute_selection_stability(random, 200) == pytest.approx(0, abs=0.02)
    assert leaderboard.compute_selection_stability([torch.arange(7)] * 5, 200) == 1


def test_paired_interval_is_narrower_and_has_positive_width():
    y, rows = torch.arange(100) % 2, torch.arange(100)
    noise = torch.tensor(np.random.default_rng(0).normal(size=(2, 100, 2))) + torch.eye(2)[y]
    first, second = (
        FoldPredictions.from_folds([scores], [rows], ClassOutcome(y), rows) for scores in noise
    )
    same, unrelated = (
        Bootstrap(one, rows, 0).compute_paired_intervals(first)["auroc"] for one in (first, second)
    )
    assert same[0] < 0 < same[1]
    assert np.ptp(unrelated) > 4 * np.ptp(same)


@pytest.mark.parametrize("rankers", [[], [3], [tbio.MCFS(), tbio.MCFS(t=2)]])
def test_invalid_method_lists_are_rejected(make_planted_cohort, rankers):
    with pytest.raises(tbio.InputError, match="rankers"):
        tbio.compare_methods(*make_planted_cohort(), rankers)


def test_command_writes_a_league_of_the_named_methods(tmp_path):
    methods = ["rankers=[ReliefF,mrmr,aggregate]", "models=[tree,knn,naive_bayes]"]
    settings = ["+settings.knn.n_neighbors=3", "ifs.max_features=12", "out=run"]
    process = run_tbio(tmp_path, "experiment=compare", *methods, *settings)
    summary = json.loads((tmp_path / "run" / "summary.json").read_text())
    actual = read_tsv(tmp_path / "run" / "league.tsv")
    assert "the best of 9 methods" in process.stdout
    assert actual.iloc[0][["ranker", "model"]].to_dict() == summary["winner"]
    assert summary["held_out"]["auroc"] > summary["baselines"]["random"]["auroc"]
    assert read_tsv(tmp_path / "run" / "cross_ranks.tsv")["gene"][0].startswith("PLANTED")
    assert len(read_tsv(tmp_path / "run" / "method_curves.tsv")) == 9 * 12
    page = (tmp_path / "run" / "report.html").read_text()
    assert "3-nearest-neighbour" in page
    assert "under relieff, MRMR" in page


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("rankers=[chi2,releif]", "Did you mean 'relieff'"),
        ("+settings.knn.k=3", "settings.knn: Key 'k'"),
        ("+settings.mlp.epochs=3", "not among rankers or models"),
    ],
)
def test_cli_reports_unknown_method(tmp_path, setting, message):
    assert message in run_tbio(tmp_path, "experiment=compare", setting, succeeds=False).stderr


@pytest.mark.parametrize("missing", [False, True])
def test_rankers_and_models_do_not_mutate_input(make_planted_cohort, missing):
    x, y = make_planted_cohort(24, 6)
    values = np.array(x, order="C")
    values[0, 0] = np.nan if missing else 1
    before = values.copy()
    rankers = [*map(tbio.Filter, ("chi2", "one_r", "relieff")), tbio.MCFS(s=5), tbio.MRMR()]
    models = [tbio.SVM(), tbio.Dagging(), tbio.DecisionTree(), tbio.KNN(), tbio.NaiveBayes()]
    models += [tbio.Logistic(), tbio.MLP(max_epochs=2), tbio.RandomForest(n_estimators=2)]
    frame = pd.DataFrame(values, x.index, x.columns, copy=False)
    options = {"folds": 3, "published_folds": 3, "random_draws": 1, "grid": "round"}
    tbio.compare_methods(frame, y, rankers, models[:1], **options)
    tbio.compare_methods(frame, y, rankers[:1], models, **options)
    for estimator in (*rankers, *models):
        estimator.fit(values, y)
    np.testing.assert_array_equal(values, before)
