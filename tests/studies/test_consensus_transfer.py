from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.decomposition import PCA
from sklearn.impute import SimpleImputer
from sklearn.metrics import roc_auc_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from tbio.data.outcome import ClassOutcome, ContinuousOutcome
from tbio.data.splits import draw_holdout_mask, draw_repeated_folds
from tbio.evaluation import degree_matched
from tbio.execution.runtime import Runtime
from tbio.studies.consensus import transfer

RUNTIME = Runtime.create("cpu")
SIGNATURES = [np.arange(6), np.array([9, -1, 2, 7])]


def make_pca_pipeline():
    return make_pipeline(SimpleImputer(), StandardScaler(), PCA())


@pytest.fixture
def cohort(make_planted_cohort):
    x = make_planted_cohort(effect=1)[0].to_numpy().copy()
    x[::7, 2] = np.nan
    return x, np.arange(40) % 2


@pytest.mark.parametrize("kind", ["binary", "numeric"])
@pytest.mark.parametrize("chunk_bytes", [1, 1 << 25])
def test_held_out_performance_matches_scikit_learn_loop(cohort, kind, chunk_bytes):
    x, y = cohort
    y = y + x[:, 0] if kind == "numeric" else y
    outcome = (ClassOutcome if kind == "binary" else ContinuousOutcome)(torch.tensor(y))
    tests = draw_repeated_folds(outcome, np.arange(40), 4, 2, np.random.default_rng(0))
    runtime = replace(RUNTIME, chunk_bytes=chunk_bytes)
    gathered = transfer.gather_signatures(x, SIGNATURES)
    actual = transfer.compute_held_out_performance(gathered, outcome, tests, 4, runtime)
    for signature, value in zip(SIGNATURES, actual, strict=True):
        fold_scores, values = [], x[:, signature[signature >= 0]]
        for test in tests.numpy():
            scores = make_pca_pipeline().fit(values[~test]).transform(values)[:, :4]
            r = stats.pearsonr(scores[~test], y[~test, None]).statistic
            best = (scores * np.sign(r))[test, np.abs(r).argmax()]
            spearman = (1 + stats.spearmanr(best, y[test]).statistic) / 2
            fold_scores.append(roc_auc_score(y[test], best) if kind == "binary" else spearman)
        assert value == pytest.approx(np.mean(fold_scores))


def test_published_protocol_selects_component_on_test_rows(cohort):
    x, y = cohort
    outcome = ClassOutcome(torch.tensor(y))
    test = draw_holdout_mask(outcome, np.arange(40), 0.3, np.random.default_rng(0))
    assert np.bincount(y[test]).tolist() == [6, 6]
    aurocs = np.array(
        [roc_auc_score(y[test], c) for c in make_pca_pipeline().fit_transform(x[test, :6]).T]
    )
    actual = transfer.compute_published_performance(
        transfer.gather_signatures(x, SIGNATURES), outcome, test
    )
    assert actual[0] == pytest.approx(np.maximum(aurocs, 1 - aurocs).max())


def test_test_labels_do_not_affect_component_or_sign(cohort):
    x, y = transfer.gather_signatures(cohort[0], SIGNATURES), torch.tensor(cohort[1])
    test = torch.arange(40) < 12
    original, flipped = (
        transfer.compute_held_out_performance(x, ClassOutcome(z), test[None], 10, RUNTIME)
        for z in (y, y ^ test)
    )
    torch.testing.assert_close(flipped, 1 - original)


def test_patient_samples_share_a_fold():
    outcome, patients = ClassOutcome(torch.arange(14) % 2), np.arange(14) // 2
    rng = np.random.default_rng(0)
    tests = draw_repeated_folds(outcome, patients, 5, 3, rng)
    tests = torch.cat([tests, draw_holdout_mask(outcome, patients, 0.3, rng)[None]])
    assert tests.any(1).all()
    assert torch.equal(tests[:, ::2], tests[:, 1::2])


def test_clustered_interval_matches_t_interval_and_ignores_duplicates():
    values = np.random.default_rng(0).normal(size=9)
    expected = stats.ttest_1samp(values, 0).confidence_interval()
    for copies in (1, 3):
        actual = transfer.compute_clustered_interval(
            values.repeat(copies), np.arange(9).repeat(copies)
        )
        np.testing.assert_allclose(actual, expected)


@given(st.lists(st.integers(0, 30), min_size=1, max_size=300))
def test_permutations_stay_within_degree_strata(degree):
    degree = np.array(degree)
    permutations = degree_matched.draw_degree_matched_permutations(
        degree, 3, np.random.default_rng(0)
    )
    assert (np.sort(permutations) == np.arange(len(degree))).all()
    for genes in degree_matched.assign_degree_strata(degree):
        within = (degree >= degree[genes].min()) & (degree <= degree[genes].max())
        assert set(permutations[:, genes].ravel()) == set(np.flatnonzero(within))
