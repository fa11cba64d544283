import json

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.evaluation.batches import create_leave_batch_out_splits
from tbio.evaluation.corrected_folds import CorrectedDataset
from tbio.evaluation.nested import select_nested
from tbio.kernels.statistics.batch_correction import correct_batches
from tbio.report.batches import build_batch_fragment
from tbio.studies.signature.batches import has_batch_shift

FAST_OPTIONS = {
    "max_features": 10,
    "random_draws": 2,
    "published_folds": 3,
    "half_samples": 0,
    "ranker": "correlation",
    "model": "svm",
}


def shift_batches(x, batch, deviation=3):
    return x + np.random.default_rng(1).normal(0, deviation, (batch.max() + 1, x.shape[1]))[batch]


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 999), st.integers(2, 9))
def test_corrected_training_rows_do_not_depend_on_test_rows(seed, batch_count):
    rng = np.random.default_rng(seed)
    batches = torch.from_numpy(rng.integers(batch_count, size=50))
    train = torch.from_numpy(rng.random(50) < 0.8) & (batches > 0)
    x = torch.from_numpy(np.where(rng.random((50, 20)) < 0.1, np.nan, rng.normal(size=(50, 20))))
    changed = torch.where(train[:, None], x, x.flip(1) * 5 + 3)
    expected, actual = (correct_batches(values, batches, train)[train] for values in (x, changed))
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def test_left_out_batch_gets_the_training_location_and_scale():
    rng, batches = np.random.default_rng(0), torch.arange(600) // 200
    x = torch.from_numpy(rng.normal(8, rng.uniform(0.5, 2, 30), (600, 30)))
    x[:, 0] = 0.1
    shifted = torch.where(batches[:, None] == 2, x * 3 + torch.arange(30), x)
    corrected = correct_batches(shifted, batches, batches < 2)
    torch.testing.assert_close(corrected[400:].mean(0), x[:400].mean(0))
    torch.testing.assert_close(corrected[400:].std(0), x[:400].std(0), rtol=0.03, atol=1e-12)
    assert (corrected[:, 0] == 0.1).all()


@pytest.mark.parametrize("deviation", [0, 10])
def test_tiny_batch_is_moved_only_as_far_as_it_is_offset(deviation):
    batches = np.r_[np.zeros(100, dtype=int), 1, 1]
    x = np.random.default_rng(0).normal(size=(102, 500))
    shifted = x + batches[:, None] * np.random.default_rng(1).normal(0, deviation, 500)
    corrected = correct_batches(*map(torch.from_numpy, (shifted, batches, batches == 0)))
    assert (corrected.numpy() - x)[100:].std() < (0.8 if deviation else 0.15)


def test_headline_leaves_out_corrected_batches(make_planted_cohort, tmp_path):
    (x, y), batch = make_planted_cohort(80), np.arange(80) // 40
    x = shift_batches(x, batch, 10)
    result = tbio.find_signature(x, y, batches=batch, rankers=["chi2"], **FAST_OPTIONS)
    uncorrected = tbio.find_signature(x, y, batches=batch, correct_batches=False, **FAST_OPTIONS)
    assert result.held_out["accuracy"] > 0.9 > uncorrected.held_out["accuracy"]
    assert result.held_out == result.batch.left_out
    assert result.held_out_interval == result.batch.left_out_interval
    folds = result.predictions.set_index("id").fold[x.index]
    assert pd.crosstab(folds, batch).gt(0).sum().tolist() == [1, 1]
    assert has_batch_shift(result.cohort, np.arange(4))
    assert not build_batch_fragment(result.batch, "auroc").caveats
    tbio.write_report(result, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert summary["within_batch"]["auroc"] > 0.9
    assert (summary["batch"]["corrected"], summary["batch"]["held_out"]) == (
        True,
        "leave_batch_out",
    )


def test_fold_selection_ignores_the_values_and_labels_of_test_rows(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(60, effect=1), **FAST_OPTIONS)
    data, splits = result.cohort.to_dataset("cpu"), result.nested.splits
    test, runtime = splits.test_masks[0], tbio.Runtime.create("cpu")
    changed = Dataset(
        torch.where(test[:, None], data.x.flip(1) * 2, data.x),
        ClassOutcome(torch.where(test, 1 - data.y, data.y)),
    )
    expected, actual = (
        select_nested(
            result.pipeline, CorrectedDataset.from_dataset(each, np.arange(60) % 3), splits, runtime
        )
        for each in (Dataset(data.x, data.outcome), changed)
    )
    fit = splits.test_splits[0].fit_index
    torch.testing.assert_close(actual.rankings[fit].scores, expected.rankings[fit].scores)
    assert actual.held_out.selected_candidates[0] == expected.held_out.selected_candidates[0]


def test_confounded_batch_effect_is_not_reported_as_signal(make_planted_cohort):
    x, y = make_planted_cohort(samples=96, features=100, effect=0)
    batch = (np.arange(96) + (np.arange(96) < 16)) % 8
    x = shift_batches(x, batch, 2)
    uncorrected = tbio.find_signature(x, y, batches=batch, correct_batches=False, **FAST_OPTIONS)
    result = tbio.find_signature(x, y, batches=batch, **FAST_OPTIONS)
    assert uncorrected.batch.within["auroc"] > 0.7 > result.batch.within["auroc"]
    assert result.batch.cramers_v == pytest.approx(2 / 3)
    assert result.held_out_interval["auroc"][0] < 0.5
    assert not (result.ranking.q_value <= 0.1).any()
    assert "confounded" in build_batch_fragment(result.batch, "auroc").caveats[0]


def test_batch_that_determines_the_class_is_not_corrected_or_left_out(make_planted_cohort):
    x, y = make_planted_cohort()
    result = tbio.find_signature(x, y, batches=y, **FAST_OPTIONS)
    assert (result.batch.is_corrected, result.batch.left_out) == (False, {})
    assert result.ranking.q_value.isna().all()
    caveats = " ".join(build_batch_fragment(result.batch, "auroc").caveats)
    assert "cannot tell" in caveats
    assert "were not corrected" in caveats


def test_tiny_second_batch_does_not_supply_the_headline(make_planted_cohort):
    x, y = make_planted_cohort(60)
    result = tbio.find_signature(x, y, batches=np.arange(60) < 4, **FAST_OPTIONS)
    assert (len(result.predictions), result.batch.small) == (60, ["True"])
    assert result.held_out == result.batch.within
    assert "too unequal" in build_batch_fragment(result.batch, "auroc").caveats[0]


@given(st.integers(0, 999), st.integers(3, 14))
def test_no_fit_trains_on_a_tested_batch_or_patient(seed, batch_count):
    rng, y = np.random.default_rng(seed), np.arange(90) % 2
    patients, batches = rng.permutation(90) % 70, rng.permutation(90) % batch_count
    splits = create_leave_batch_out_splits(ClassOutcome(torch.tensor(y)), patients, batches, seed)
    assert sorted(np.concatenate([split.rows for split in splits.test_splits])) == [*range(90)]
    for fold in splits.outer:
        for split in (fold.test, *fold.inner):
            train = splits.train[split.fit_index].numpy()
            assert not set(batches[train]) & set(batches[fold.test.rows])
            assert not set(patients[train]) & set(patients[np.r_[fold.test.rows, split.rows]])


@pytest.mark.parametrize("kind", ["survival", "continuous"])
def test_other_outcomes_leave_out_corrected_batches(make_planted_cohort, kind, tmp_path):
    x, batch = make_planted_cohort(90, features=40, effect=0)[0], np.arange(90) % 3
    values = np.exp(x.g0 - 8 + np.random.default_rng(0).normal(0, 0.3, 90))
    y = (
        tbio.Survival(values, np.arange(90) % 5 > 0)
        if kind == "survival"
        else tbio.Continuous(values)
    )
    result = tbio.find_signature(
        shift_batches(x, batch),
        y,
        batches=batch,
        covariates=x.g9 * 2 + x.g8,
        size=2,
        **FAST_OPTIONS | {"half_samples": 10, "ranker": "distill", "model": "ridge"},
    )
    assert (result.batch.is_corrected, result.batch.tested) == (True, ["0", "1", "2"])
    assert result.held_out[result.headline_metric] > 0.7
    assert result.batch.counts.samples.tolist() == [30, 30, 30]
    tbio.write_report(result, tmp_path)
    assert json.loads((tmp_path / "summary.json").read_text())["reliable_features"] == ["g0"]
