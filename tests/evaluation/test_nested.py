import numpy as np
import pytest
import torch

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.data.splits import draw_nested_splits
from tbio.evaluation.intervals import compute_confidence_intervals
from tbio.evaluation.nested import SignaturePipeline, select_nested
from tbio.evaluation.predictions import FoldPredictions
from tbio.evaluation.size import select_size
from tbio.execution.runtime import Runtime
from tbio.settings.signature import SizeRule


def make_pipeline(ranker, sizes=20):
    return SignaturePipeline(
        ranker,
        tbio.SVM(class_weight="balanced"),
        tuple(range(1, sizes + 1)),
        SizeRule("best"),
        True,
    )


@pytest.mark.parametrize(
    ("ranker", "folds"), [(tbio.Filter(), 5), (tbio.MCFS(s=30), 4), (tbio.Filter(), "loo")]
)
@pytest.mark.parametrize("changed", ["values", "labels"])
def test_test_fold_does_not_leak_into_training(make_planted_cohort, ranker, folds, changed):
    rng = np.random.default_rng(0)
    x, y = make_planted_cohort(samples=30, effect=1)[0].to_numpy().copy(), np.arange(30) % 2
    x[rng.random(x.shape) < np.linspace(0, 0.7, 60)] = np.nan
    splits = draw_nested_splits(ClassOutcome(torch.as_tensor(y)), np.arange(30), folds, 1, 0)
    fold = splits.outer[2]

    def run_selection():
        data = Dataset(
            torch.tensor(x), ClassOutcome(torch.tensor(y)), detected=torch.tensor(x > 8.3)
        )
        return select_nested(make_pipeline(ranker), data, splits, Runtime.create("cpu"))

    before = run_selection()
    if changed == "values":
        x[fold.test.rows] = rng.normal(50, 30, (len(fold.test.rows), 60))
    else:
        y[fold.test.rows] ^= 1
    after = run_selection()

    for split in (fold.test, *fold.inner):
        np.testing.assert_array_equal(
            before.rankings[split.fit_index].scores, after.rankings[split.fit_index].scores
        )
    assert torch.equal(
        before.fits.concatenate_splits(fold.inner).scores,
        after.fits.concatenate_splits(fold.inner).scores,
    )
    assert torch.equal(before.signatures[2], after.signatures[2])
    assert before.held_out.selected_candidates[2] == after.held_out.selected_candidates[2]
    assert before.held_out.selected_candidates[0] != after.held_out.selected_candidates[0]
    assert torch.equal(
        before.fits.get_split_scores(fold.test), after.fits.get_split_scores(fold.test)
    ) == (changed == "labels")


def test_auroc_on_noise_is_unbiased_and_interval_covers_chance():
    y, estimates = np.arange(50) % 2, []
    for seed in range(200):
        data = Dataset(
            torch.tensor(np.random.default_rng(seed).normal(size=(50, 200))),
            ClassOutcome(torch.tensor(y)),
        )
        splits = draw_nested_splits(data.outcome, data.patients, 5, 1, seed)
        predictions = select_nested(
            make_pipeline(tbio.Filter(), 10), data, splits, Runtime.create("cpu", 1)
        ).held_out.predictions
        estimates.append(
            (
                predictions.summarize_metrics()["auroc"],
                *compute_confidence_intervals(predictions, torch.arange(50), seed)["auroc"],
            )
        )
    auroc, low, high = np.transpose(estimates)
    assert auroc.mean() == pytest.approx(0.5, abs=0.02)
    assert np.mean((low <= 0.5) & (high >= 0.5)) >= 0.92
    assert np.mean(high - low) < 0.5


def make_margin_predictions(margins, y):
    """Five folds, in which each row's score for class 1 is its margin."""
    scores = torch.stack([torch.zeros_like(margins), margins], -1)
    rows = torch.arange(len(y))
    return FoldPredictions.from_folds(scores.chunk(5, -2), rows.chunk(5), ClassOutcome(y), rows)


def test_perfect_score_interval_depends_on_patient_count():
    def compute_lower_bound(n, samples_each):
        y = torch.arange(n) // samples_each % 2
        return compute_confidence_intervals(
            make_margin_predictions(y - 0.5, y), torch.arange(n) // samples_each, 0
        )["auroc"][0]

    assert compute_lower_bound(10, 1) < 0.8 < 0.95 < compute_lower_bound(200, 1)
    assert compute_lower_bound(200, 20) == pytest.approx(compute_lower_bound(10, 1))


@pytest.mark.parametrize(
    ("rule", "size"),
    [
        (SizeRule("best", "accuracy"), 175),
        (SizeRule("near_best", "accuracy"), 26),
        (SizeRule("near_best", "accuracy", 0.0), 100),
        (SizeRule("auto", "accuracy", target=80), 100),
        (SizeRule("auto", "accuracy", target=500), 175),
        (SizeRule(5), 5),
    ],
)
def test_size_rules_select_expected_sizes(rule, size):
    sizes, errors, confidence = [5, 26, 100, 175, 500], [10, 3, 2, 2, 6], [1, 1, 1, 2, 1]
    y = torch.arange(50) % 2
    is_error = torch.arange(50) < torch.tensor(errors)[:, None]
    margins = (2.0 * y - 1) * (1 - 2 * is_error) * torch.tensor(confidence)[:, None]
    assert sizes[select_size(rule, make_margin_predictions(margins, y), sizes, True)] == size
