import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import draw_nested_splits
from tbio.evaluation.baselines import score_random_signatures, score_trivial_baseline
from tbio.evaluation.covariates import score_covariates
from tbio.evaluation.nested import SignaturePipeline, select_nested
from tbio.execution.runtime import Runtime
from tbio.settings.signature import SizeRule


@given(st.lists(st.integers(3, 8), min_size=2, max_size=3), st.integers(1, 2), st.integers(0, 99))
def test_training_class_counts_do_not_depend_on_the_test_label(counts, replicates, seed):
    y = np.repeat(np.arange(len(counts)), np.multiply(counts, replicates))
    splits = draw_nested_splits(
        ClassOutcome(torch.as_tensor(y)), np.arange(len(y)) // replicates, "loo", 1, seed
    )
    outer_counts = np.subtract(counts, 1) * replicates
    for fold in splits.outer:
        assert (np.bincount(y[splits.train[fold.test.fit_index]]) == outer_counts).all()
        for split in fold.inner:
            assert not (splits.train[split.fit_index] & ~splits.train[fold.test.fit_index]).any()
            if sum(counts) <= 10:
                assert (
                    np.bincount(y[splits.train[split.fit_index]]) == outer_counts - replicates
                ).all()


def test_paired_patients_need_no_rebalancing():
    splits = draw_nested_splits(
        ClassOutcome(torch.as_tensor(np.arange(24) % 2)), np.arange(24) // 2, "loo", 1, 0
    )
    assert torch.equal(
        splits.train[[split.fit_index for split in splits.test_splits]], ~splits.test_masks
    )


def test_pooled_auroc_averages_one_half_on_noise():
    y, runtime, aurocs = np.arange(16) % 2, Runtime.create("cpu", 1), []
    pipeline = SignaturePipeline(tbio.Filter(), tbio.Logistic(C=0.01), (3,), SizeRule(3), False)
    for seed in range(40):
        rng = np.random.default_rng(seed)
        data = Dataset(torch.tensor(rng.normal(size=(16, 30))), ClassOutcome(torch.tensor(y)))
        splits = draw_nested_splits(data.outcome, data.patients, "loo", 1, seed)
        nested = select_nested(pipeline, data, splits, runtime)
        baselines = (
            score_random_signatures(pipeline.model, data, nested, 1, seed, runtime),
            score_covariates(rng.normal(size=(16, 1)), data, nested, False, runtime).alone,
        )
        aurocs.append(
            [one.summarize_metrics()["auroc"] for one in (nested.held_out.predictions, *baselines)]
        )
    np.testing.assert_allclose(np.mean(aurocs, axis=0), 0.5, atol=0.09)


@pytest.mark.parametrize("folds", [5, "loo"])
@pytest.mark.parametrize("counts", [(6, 6), (7, 6), (5, 15), (5, 6, 6)])
def test_majority_baseline_scores_the_largest_class_frequency(counts, folds):
    y = np.repeat(np.arange(len(counts)), counts)
    data = Dataset(torch.zeros(len(y), 1), ClassOutcome(torch.tensor(y), len(counts)))
    actual = score_trivial_baseline(
        data, draw_nested_splits(data.outcome, data.patients, folds, 1, 0)
    )
    assert actual["accuracy"] == pytest.approx(max(counts) / len(y))
    assert (actual["mcc"], actual["auroc"]) == (0, 0.5)
