"""The whole engine on survival and continuous outcomes, with a toy batched model."""

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import r2_score

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ContinuousOutcome, SurvivalOutcome
from tbio.data.splits import draw_nested_splits
from tbio.evaluation import baselines, leaderboard
from tbio.evaluation.batches import create_leave_batch_out_splits
from tbio.evaluation.covariates import score_covariates
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.nested import SignaturePipeline, select_nested
from tbio.evaluation.technical import check_technical_signal
from tbio.execution.runtime import Runtime

RUNTIME = Runtime.create("cpu", 1)
ROW_COUNT, SIZES = 100, (1, 2, 3, 10)
each_outcome = pytest.mark.parametrize("kind", ["survival", "continuous"])


class WeightedSum:
    """Sums the features, weighted by their univariate scores in the training rows."""

    def score_batch(self, data, batch, runtime):
        scores = []
        for train, test, columns in zip(batch.train, batch.test, batch.columns, strict=True):
            x = data.x[:, columns]
            sums = (x[test] * data.outcome[train].compute_associations(x[train])).cumsum(1)
            scores.append(sums.T[[size - 1 for size in batch.sizes], :, None])
        return scores


def make_pipeline(metric="auto"):
    return SignaturePipeline(
        tbio.Filter(), WeightedSum(), SIZES, tbio.SizeRule("best", metric), True
    )


def simulate_data(kind, effect=1.0, seed=0):
    """Only the first three of 100 features affect the outcome."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(ROW_COUNT, 100))
    signal = effect * x[:, :3].sum(1)
    if kind == "continuous":
        outcome = ContinuousOutcome(torch.tensor(50 + 10 * (signal + rng.normal(size=ROW_COUNT))))
    else:
        event, censoring = rng.exponential(np.exp(-signal)), rng.exponential(4, ROW_COUNT)
        outcome = SurvivalOutcome(
            torch.tensor(event.clip(max=censoring)), torch.tensor(event < censoring)
        )
    return Dataset(torch.tensor(x), outcome)


def run_nested(data):
    splits = draw_nested_splits(data.outcome, data.patients, 5, 1, 0)
    return select_nested(make_pipeline(), data, splits, RUNTIME)


def compute_headline_metric(outcome, scores):
    if outcome.kind == "continuous":
        return stats.spearmanr(outcome.values, scores).statistic
    is_comparable = outcome.events[:, None] & (outcome.values[:, None] < outcome.values)
    return (scores[:, None] > scores)[is_comparable].double().mean()


@each_outcome
def test_nested_selection_finds_the_planted_features(kind):
    data = simulate_data(kind)
    nested, metric = run_nested(data), data.outcome.headline_metric
    held_out = nested.held_out.predictions
    folds = [held_out.select_rows(held_out.fold == fold) for fold in range(5)]
    expected = np.mean([compute_headline_metric(fold.outcome, fold.scores[:, 0]) for fold in folds])
    assert nested.held_out.summarize_metrics()[metric] == pytest.approx(expected)
    assert expected > 0.7

    (ranking,) = tbio.Filter().rank_batch(data, data.all_rows_mask, RUNTIME)
    selected, curve = nested.select_final(make_pipeline(), ranking)
    assert set(ranking.order[: SIZES[selected.index]].tolist()) == {0, 1, 2}
    assert list(curve) == list(data.outcome.metric_minimums)
    assert curve[metric].idxmax() == 3


@each_outcome
@pytest.mark.parametrize("effect", [0.0, 1.0])
def test_only_a_real_signal_beats_the_baselines(kind, effect):
    data = simulate_data(kind, effect)
    nested, metric = run_nested(data), data.outcome.headline_metric
    bootstrap = Bootstrap(nested.held_out.predictions, nested.fits.patients, 0)
    metrics = nested.held_out.summarize_metrics()
    assert all(low < metrics[name] < high <= 1 for name, (low, high) in bootstrap.intervals.items())
    assert (bootstrap.intervals[metric][0] > data.outcome.chance_level) == bool(effect)

    trivial = baselines.score_trivial_baseline(data, nested.splits)
    assert trivial == pytest.approx(dict.fromkeys(metrics, data.outcome.chance_level))
    random = baselines.score_random_signatures(WeightedSum(), data, nested, 10, 0, RUNTIME)
    covariates = np.random.default_rng(1).normal(size=(ROW_COUNT, 2))
    clinical = score_covariates(covariates, data, nested, True, RUNTIME, WeightedSum())
    technical = check_technical_signal(bootstrap, clinical.alone, covariates)
    differences = [
        bootstrap.compare_with_trivial(),
        bootstrap.compare_with_draws(random),
        technical.difference,
    ]
    assert [difference.beats_baseline for difference in differences] == [bool(effect)] * 3
    for value in (technical.adjusted_value, clinical.with_genes.summarize_metrics()[metric]):
        assert (value > 0.7) == bool(effect)


def test_continuous_predictions_are_calibrated_to_the_outcomes_scale():
    held_out = run_nested(simulate_data("continuous")).held_out
    expected = r2_score(held_out.predictions.y, held_out.probabilities[:, 0])
    assert held_out.summarize_metrics()["r2"] == pytest.approx(expected)
    assert expected > 0.6


def test_screening_matches_pearson_correlation_of_the_training_rows():
    data, mask = simulate_data("continuous"), torch.arange(ROW_COUNT) % 3 > 0
    expected = np.abs(stats.pearsonr(data.x[mask], data.y[mask, None]).statistic)
    screening = data.build_training_set(mask).screening
    np.testing.assert_array_equal(screening.columns, np.argsort(-expected))
    np.testing.assert_allclose(screening.correlation, np.sort(expected)[::-1], atol=1e-6)


@each_outcome
def test_leaderboard_uses_the_headline_metric_on_left_out_batches(kind):
    data = simulate_data(kind)
    splits = create_leave_batch_out_splits(data.outcome, data.patients, data.patients % 4, 0)
    rankings = tbio.Filter().rank_batch(
        data, torch.cat([splits.train, data.all_rows_mask]), RUNTIME
    )
    pipelines = {("filter", "sum"): make_pipeline()}
    (method,) = leaderboard.evaluate_methods(
        pipelines, {"filter": rankings}, data, splits, 5, 0, RUNTIME
    )
    selected = [leaderboard.select_method_within_fold([method], fold) for fold in range(4)]
    row = leaderboard.build_leaderboard([method], method, selected, 0, RUNTIME).iloc[0]
    assert data.outcome.chance_level < row["low"] < row[data.outcome.headline_metric] < row["high"]


def test_metric_of_another_outcome_type_is_rejected():
    data = simulate_data("survival")
    splits = draw_nested_splits(data.outcome, data.patients, 5, 1, 0)
    with pytest.raises(tbio.InputError, match=r"`metric=auroc`.*c_index"):
        select_nested(make_pipeline("auroc"), data, splits, RUNTIME)
