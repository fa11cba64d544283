import numpy as np
import pytest
import torch

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.rankers.mcfs import NO_TREES
from tbio.rankers.mcfs_sampling import TreeSampler, count_rows_per_class


@pytest.mark.parametrize("column", ["RI_seed1", "RI_seed2"])
def test_agrees_with_rmcfs_on_golub(golub, read_reference, column):
    fitted, expected = tbio.MCFS().fit(*golub), read_reference("golub.rmcfs")[column]
    assert np.corrcoef(fitted.scores_, expected)[0, 1] >= 0.99
    assert len(set(fitted.order_[:50]) & set(expected.nlargest(50).index)) >= 45
    assert fitted.scores_.sum() == pytest.approx(expected.sum(), rel=0.02)


def test_agrees_with_rmcfs_on_three_classes(wine, read_reference):
    fitted = tbio.MCFS().fit(*wine)
    np.testing.assert_allclose(fitted.scores_, read_reference("wine.rmcfs").RI_seed1, atol=0.05)
    edges = fitted.interdependencies_.merge(read_reference("wine.rmcfs_id"))
    assert edges.weight.corr(edges.weight_seed1) > edges.weight_seed2.corr(edges.weight_seed1)
    assert edges.weight.sum() == pytest.approx(edges.weight_seed1.sum(), rel=0.1)


@pytest.mark.parametrize(("workers", "chunk_bytes"), [(1, 1 << 15), (3, 1 << 18), (7, 1 << 30)])
def test_batch_equals_separate_fits(make_planted_cohort, workers, chunk_bytes):
    x, y = (part.to_numpy() for part in make_planted_cohort())
    masks = torch.arange(40) % 5 != torch.arange(2)[:, None]
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y == "c1").long()))
    ranker = tbio.MCFS(s=100, random_state=3)
    rankings = ranker.rank_batch(data, masks, Runtime(torch.device("cpu"), workers, chunk_bytes))
    for mask, ranking in zip(masks.numpy(), rankings, strict=True):
        np.testing.assert_array_equal(ranking.scores, ranker.fit(x[mask], y[mask]).scores_)


def test_scores_depend_on_random_state(make_planted_cohort):
    first, second = (
        tbio.MCFS(random_state=seed).fit(*make_planted_cohort()).scores_ for seed in (0, 1)
    )
    assert (first != second).any()


def test_falls_back_to_correlation_with_caveat_if_no_tree_splits(make_planted_cohort):
    x, y = make_planted_cohort(samples=6)
    data = Dataset(torch.tensor(x.to_numpy()), ClassOutcome(torch.arange(6) % 2))
    (ranking,) = tbio.MCFS().rank_batch(data, data.all_rows_mask, Runtime.create("cpu"))
    assert ranking.caveat == NO_TREES
    np.testing.assert_array_equal(ranking.order, tbio.Filter().fit(x, y).order_)


@pytest.mark.parametrize(
    ("sizes", "balance", "drawn"),
    [
        ([8, 60], "auto", [8, 16]),
        ([11, 27], "auto", [11, 27]),
        ([8, 60], False, [8, 60]),
        ([11, 27], True, [11, 11]),
        ([300, 3000], "auto", [167, 334]),
        ([1000, 3000], False, [125, 375]),
    ],
)
def test_balancing_applies_at_any_size(sizes, balance, drawn):
    assert count_rows_per_class(np.array(sizes), balance).tolist() == drawn


def test_default_sizes_are_those_of_rmcfs():
    draws = TreeSampler(tbio.MCFS(), np.arange(50) % 2, 2, range(50_984), 0)
    assert (draws.subset_size, draws.n_subsets * 5) == (226, 112_795)


def test_cutoff_controls_family_wise_error_rate(make_planted_cohort):
    def fit_ranker(effect, seed):
        ranker = tbio.MCFS(s=20, t=2, permutations=4, alpha=0.2, random_state=seed)
        return ranker.fit(*make_planted_cohort(samples=24, features=16, effect=effect, seed=seed))

    rankers = [fit_ranker(0, seed) for seed in range(100)]
    assert 0.1 <= np.mean([(ranker.scores_ > ranker.cutoff_).any() for ranker in rankers]) <= 0.3
    for ranker in rankers:
        np.testing.assert_array_equal(ranker.p_values_ <= 0.2, ranker.scores_ > ranker.cutoff_)
    assert (fit_ranker(4, 0).p_values_[:3] <= 0.2).all()


@pytest.mark.parametrize("settings", [{"permutations": 5}, {"t": 0}, {"u": -1}, {"balance": "yes"}])
def test_invalid_parameters_are_rejected(make_planted_cohort, settings):
    with pytest.raises(tbio.InputError, match=f"{next(iter(settings))}="):
        tbio.MCFS(**settings).fit(*make_planted_cohort())
