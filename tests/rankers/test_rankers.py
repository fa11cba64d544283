from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.stats import pearsonr
from sklearn.feature_selection import SelectKBest, f_classif
from sklearn.pipeline import make_pipeline

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.rankers.base import create_ranker
from tbio.rankers.filters import METHODS


def test_correlation_weighs_each_class_by_its_size(wine):
    x, y = wine
    expected = sum(
        np.mean(y == c)
        * np.abs(pearsonr(x.to_numpy(), (y == c).to_numpy(float)[:, None]).statistic)
        for c in y.unique()
    )
    np.testing.assert_allclose(tbio.Filter().fit(x + 1e6, y).scores_, expected, atol=1e-6)


def test_missing_values_are_mean_imputed(wine):
    x, y = (
        wine[0].mask(np.random.default_rng(0).random(wine[0].shape) < 0.3),
        wine[1] == wine[1].max(),
    )
    expected = np.abs(pearsonr(x.fillna(x.mean()).to_numpy(), y.to_numpy(float)[:, None]).statistic)
    np.testing.assert_allclose(tbio.Filter().fit(x + 1e6, y).scores_, expected, atol=1e-6)


@pytest.mark.parametrize("ranker", [tbio.RankAggregate(), tbio.MRMR(1, picks=5), tbio.MCFS(s=60)])
def test_ranking_is_independent_of_thread_count(make_planted_cohort, ranker):
    x = make_planted_cohort(samples=16, features=2100)[0]
    x = x.round(2).mask(np.random.default_rng(0).random(x.shape) < 0.05)
    data = Dataset(torch.tensor(x.to_numpy()), ClassOutcome(torch.arange(16) % 2))
    runtimes = Runtime.create("cpu", 1), replace(Runtime.create("cpu", 3), chunk_bytes=1 << 19)
    serial, parallel = (ranker.fit_dataset(data, runtime) for runtime in runtimes)
    np.testing.assert_array_equal(parallel.scores, serial.scores)
    np.testing.assert_array_equal(parallel.order, serial.order)


def test_constant_features_score_zero_and_mostly_missing_ones_come_last(make_planted_cohort):
    x, y = make_planted_cohort(features=6)
    x["g4"] = 0.1
    x.iloc[:21, 0] = np.nan
    fitted = tbio.Filter().fit(x, y)
    assert fitted.order_[-2:].tolist() == [4, 0]
    assert fitted.scores_[4] == 0
    assert np.isnan(fitted.scores_[0])


@pytest.mark.parametrize(
    "ranker", [*map(tbio.Filter, METHODS), tbio.RankAggregate(), tbio.MCFS(s=40)]
)
def test_ranking_is_independent_of_column_order(make_planted_cohort, ranker):
    x, y = make_planted_cohort(samples=12)
    x = x.round().assign(twin=lambda table: table.g1)
    orders = [
        t.columns[ranker.fit(t, y).order_] for t in (x, x.sample(frac=1, axis=1, random_state=0))
    ]
    assert orders[0].equals(orders[1])


def test_scikit_learn_selector_is_adapted_as_ranker(make_planted_cohort):
    x, y = make_planted_cohort()
    np.testing.assert_allclose(create_ranker(SelectKBest()).fit(x, y).scores_, f_classif(x, y)[0])


def test_selector_keeps_names_in_a_pipeline(make_planted_cohort):
    pipeline = make_pipeline(tbio.MCFS(k=3), tbio.SVM()).fit(*make_planted_cohort())
    assert pipeline[0].get_feature_names_out().tolist() == ["g0", "g1", "g2"]
    assert pipeline.score(*make_planted_cohort(seed=1)) > 0.85
