import numpy as np
import pandas as pd
import pytest
import torch
from scipy.stats import f_oneway

import tbio
from experiments.enrichment_null import simulate_null_rejections
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.studies.explain.permutations import select_null_signatures


def test_coexpressed_sets_are_rarely_significant_under_null_labels():
    rates = simulate_null_rejections(run_count=24)
    assert rates["hypergeometric"] > 0.5
    assert rates["permutation"] <= 0.125


@pytest.mark.parametrize("class_count", [2, 3])
def test_null_signatures_are_the_best_columns_by_anova(class_count):
    x, y = np.random.default_rng(0).normal(size=(30, 80)), np.arange(30) ** 2 % 7 % class_count
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y), class_count))
    actual = select_null_signatures(data, tbio.Filter(), 5, 1, Runtime.create("cpu"))
    rng = np.random.default_rng(1)
    for columns in actual[:10]:
        labels = data.permute_labels(rng).y.numpy()
        statistics = f_oneway(*(x[labels == label] for label in range(class_count))).statistic
        assert columns.tolist() == np.argsort(-statistics)[:5].tolist()


def test_clique_that_netrank_favours_is_not_significant():
    genes = [f"G{index}" for index in range(80)]
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(30, 80)), columns=genes)
    hubs = genes[:6]
    edges = pd.DataFrame([(hub, gene) for hub in hubs for gene in genes if gene > hub])
    result = tbio.find_signature(
        x, np.arange(30) % 2, tbio.NetRank(edges), size=6, max_features=6, random_draws=2
    )
    (row,) = tbio.explain_signature(result, gene_sets={"hubs": hubs}).enrichment.itertuples()
    assert row.p_value < 0.001
    assert row.fdr > 0.05
