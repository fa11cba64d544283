from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from sklearn.calibration import calibration_curve
from sklearn.svm import SVC

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.kernels.svm.class_pairs import group_class_pairs
from tbio.models.base import FoldBatch

KERNELS = [("rbf", "radial_tol1e6"), ("linear", "linear_tol1e6")]


def score_folds(model, x, y, test, sizes, runtime=None):
    classes, codes = np.unique(y, return_inverse=True)
    data = Dataset(torch.tensor(np.asarray(x)), ClassOutcome(torch.tensor(codes), len(classes)))
    batch = FoldBatch(~test, test, torch.arange(x.shape[1]).expand(len(test), -1), tuple(sizes))
    return model.score_batch(data, batch, runtime or Runtime.create("cpu"))


@pytest.mark.parametrize("order", ["fileorder", "ranked"])
@pytest.mark.parametrize(("kernel", "column"), KERNELS)
@pytest.mark.parametrize(("tol", "within"), [(1e-6, 1e-4), (1e-3, 2e-2)])
def test_prefixes_match_e1071_on_golub(golub, read_reference, order, kernel, column, tol, within):
    x, y = golub
    x = x[read_reference("golub.ranking").gene] if order == "ranked" else x
    expected = read_reference(f"golub.e1071_svm_loocv.{order}").pivot(
        index="sample", columns="k", values=column
    )
    scores = score_folds(tbio.SVM(kernel, tol=tol), x, y, torch.eye(38).bool(), expected.columns)
    np.testing.assert_allclose(torch.stack(scores).diff()[:, :, 0, 0], expected, atol=within)


@pytest.mark.parametrize(("kernel", "column"), KERNELS)
def test_class_pairs_match_e1071_on_wine(wine, read_reference, kernel, column):
    x, y = wine
    expected = read_reference("wine.e1071_svm_loocv").set_index(["k", "sample"]).sort_index()
    for size, row in zip([1, 2, 5, 10, 13] * 3, range(3, 178, 12), strict=True):
        model = tbio.SVM(kernel, tol=1e-6, probability=False)
        model.fit(x.iloc[:, :size].drop(row), y.drop(row))
        pairs = expected.loc[(size, f"w{row + 1:03}")].sort_values(["neg", "pos"])
        np.testing.assert_allclose(
            model.pair_decisions(x.iloc[[row], :size])[0], pairs[column], atol=1e-3
        )


@given(
    st.sampled_from(["rbf", "linear", "poly"]),
    st.sampled_from([0.3, 1, 3]),
    st.sampled_from([None, "balanced", {"a": 3.0}]),
    st.booleans(),
    st.integers(2, 4),
    st.integers(0, 999),
)
def test_decisions_match_libsvm(kernel, cost, class_weight, scale, n_classes, seed):
    rng = np.random.default_rng(seed)
    y = np.array(list("abcd"))[np.r_[np.arange(n_classes), rng.integers(n_classes, size=26)]]
    x, new = rng.normal(0.5, 1, size=(len(y), 4)), rng.normal(size=(5, 4))
    settings = {
        "kernel": kernel,
        "C": cost,
        "class_weight": class_weight,
        "coef0": 1.0,
        "tol": 1e-7,
    }
    model = tbio.SVM(**settings, scale=scale, probability=False).fit(x, y)
    centre, scale_factor = (x.mean(0), x.std(0, ddof=1)) if scale else (0, 1)
    peer = SVC(**settings, gamma="auto", decision_function_shape="ovo").fit(
        (x - centre) / scale_factor, y
    )
    expected = peer.decision_function((new - centre) / scale_factor)
    expected = expected[:, None] if n_classes == 2 else -expected
    errors = model.pair_decisions(new) - expected
    # If every weight is 0 or its class's cost, any intercept in an interval is optimal. With
    # unequal costs, rounding decides whether LIBSVM returns its middle or one end.
    has_free_weight = [len(pair.round(decimals=6).unique()) > 3 for pair in model.state_["weights"]]
    is_ambiguous = ~np.array(has_free_weight) & (class_weight is not None)
    np.testing.assert_allclose(errors - is_ambiguous * errors.mean(0), 0, atol=2e-3)


def test_uneven_folds_with_missing_values_match_separate_fits(make_planted_cohort):
    x, y = (
        part.to_numpy().copy() for part in make_planted_cohort(samples=31, features=7, classes=3)
    )
    x[np.random.default_rng(0).random(x.shape) < 0.1] = np.nan
    test = torch.arange(31) ** 2 % 5 == torch.tensor([[0], [1], [4]])
    model = tbio.SVM(tol=1e-7, class_weight="balanced")
    for rows, scores in zip(test.numpy(), score_folds(model, x, y, test, range(1, 8)), strict=True):
        for size in range(1, 8):
            expected = model.fit(x[~rows, :size], y[~rows]).decision_function(x[rows, :size])
            np.testing.assert_allclose(scores[size - 1], expected, atol=1e-4)


@pytest.mark.parametrize(
    ("model", "rows", "classes"),
    [
        (tbio.SVM(), 40, 2),
        (tbio.SVM(), 40, 3),
        (tbio.SVM(), 260, 3),
        (tbio.SVM(), 140, 6),
        (tbio.SVM("linear"), 40, 2),
        (tbio.SVM("linear"), 150, 3),
        (tbio.SVM("linear"), 280, 4),
        (tbio.Dagging(2), 310, 2),
        (tbio.Dagging(3), 150, 4),
    ],
)
def test_scores_are_independent_of_chunks_and_threads(make_planted_cohort, model, rows, classes):
    test = torch.arange(rows) % 7 == torch.arange(3)[:, None]
    job = (
        model,
        *make_planted_cohort(rows, 60, classes, effect=1),
        test,
        [1, 2, 3, 9, 10, *range(42, 60)],
    )
    unchunked = torch.cat(score_folds(*job, Runtime(torch.device("cpu"), 1, 1 << 30)), 1)
    for workers, chunk_bytes in (1, 1 << 10), (4, 1 << 18):
        chunked = score_folds(*job, Runtime(torch.device("cpu"), workers, chunk_bytes))
        assert torch.equal(torch.cat(chunked, 1), unchunked)


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"C": 30, "class_weight": "balanced"},
        {"C": 1e-4, "tol": 1e-6},
        {"kernel": "poly", "coef0": 1.0, "tol": 1e-5},
        {"kernel": "linear", "C": 0.1, "tol": 1e-5},
    ],
)
@pytest.mark.parametrize("newton_steps", [40, 1])
def test_many_rows_match_libsvm(make_planted_cohort, monkeypatch, settings, newton_steps):
    # With one Newton step, problems go to SMO.
    monkeypatch.setattr("tbio.kernels.svm.active_set._MAX_STEPS", newton_steps)
    x, y = (part.to_numpy() for part in make_planted_cohort(300, 60, effect=0.7))
    x, y = (x + x[:, -1:])[np.argsort(y)], np.sort(y)
    test, sizes = np.arange(300) % 6 == 0, [2, 3, 10, 50, 51, 52, 60]
    (scores,) = score_folds(tbio.SVM(**settings), x, y, torch.tensor(test)[None], sizes)
    x = (x - x[~test].mean(0)) / x[~test].std(0, ddof=1)
    for size, actual in zip(sizes, scores.diff()[:, :, 0], strict=True):
        peer = SVC(**settings | {"tol": 1e-6}, gamma="auto").fit(x[~test, :size], y[~test])
        np.testing.assert_allclose(actual, peer.decision_function(x[test, :size]), atol=1e-2)


@pytest.mark.parametrize("counts", [(30, 70, 45, 85, 60, 15), (260, 10, 20)])
@pytest.mark.parametrize("kernel", ["linear", "rbf"])
def test_unequal_class_pairs_match_libsvm(counts, kernel):
    rng, n_classes = np.random.default_rng(0), len(counts)
    y = rng.permutation(np.repeat(np.arange(n_classes), counts))
    x = rng.normal(size=(len(y), 90)) + 0.3 * rng.normal(size=(n_classes, 90))[y]
    tests, sizes = np.arange(len(y)) % 9 < np.array([[1], [3]]), [10, 50, 51, 60, 90]
    curves = score_folds(tbio.SVM(kernel), x, y, torch.tensor(tests), sizes)
    for test, scores in zip(tests, curves, strict=True):
        z = (x - x[~test].mean(0)) / x[~test].std(0, ddof=1)
        for size, actual in zip(sizes, scores, strict=True):
            peer = SVC(kernel=kernel, gamma="auto", tol=1e-4).fit(z[~test, :size], y[~test])
            error = actual.numpy() - peer.decision_function(z[test, :size])
            # A whole vote may change sides where a margin is about 0.
            assert np.abs(error - error.round()).max() < 5e-3
            assert np.mean(error.round() != 0) < 0.02


@given(st.lists(st.integers(0, 400), min_size=2, max_size=25))
def test_pair_groups_hold_each_pair_once_with_all_its_rows(counts):
    pair_counts = [first + second for first, second in combinations(counts, 2)]
    groups = group_class_pairs(torch.tensor([counts]))
    assert sorted(pair for group in groups for pair in group.pairs) == [*range(len(pair_counts))]
    for pairs, width in groups:
        assert all(width / 2 - 16 < pair_counts[pair] <= width for pair in pairs)


def test_intercept_without_free_weights_is_the_middle_of_its_interval():
    y = np.arange(30) < 10
    x = np.random.default_rng(0).normal(size=(30, 3)) + y[:, None]
    model = tbio.SVM(C=0.01, class_weight="balanced", tol=1e-6, probability=False).fit(x, y)
    decisions = model.decision_function(x)
    assert decisions[y].max() == pytest.approx(-decisions[~y].min(), abs=1e-5)


def test_chunked_prediction_matches_libsvm(make_planted_cohort, monkeypatch):
    monkeypatch.setattr("tbio.models.svm._PREDICTION_BLOCK_CELLS", 1)
    (x, y), (new, _) = make_planted_cohort(200, 600), make_planted_cohort(1100, 600, seed=1)
    actual = tbio.SVM(probability=False).fit(x, y).decision_function(new)
    x, new = ((part - x.mean()) / x.std() for part in (x, new))
    np.testing.assert_allclose(
        actual, SVC(gamma="auto").fit(x, y).decision_function(new), atol=5e-3
    )


def test_rows_exceeding_memory_are_rejected():
    x = np.random.default_rng(0).normal(size=(1_000_000, 1))
    with pytest.raises(tbio.InputError, match=r"1,000,000 training rows needs 7,45\d\.\d GB"):
        tbio.SVM().fit(x, x[:, 0] > 0)


def test_constant_column_does_not_affect_scaling(make_planted_cohort):
    x, y = make_planted_cohort(features=4)
    with_constant = tbio.SVM(gamma=0.2).fit(x.assign(flat=0.1), y)
    expected = tbio.SVM(gamma=0.2).fit(x, y).decision_function(x)
    np.testing.assert_allclose(
        with_constant.decision_function(x.assign(flat=9)), expected, atol=1e-9
    )


@pytest.mark.parametrize(("kernel", "rows"), [("rbf", 40), ("rbf", 300), ("linear", 40)])
def test_class_absent_from_training_is_never_predicted(make_planted_cohort, kernel, rows):
    x, y = make_planted_cohort(rows, classes=3)
    (scores,) = score_folds(tbio.SVM(kernel), x, y, torch.tensor((y == "c2").to_numpy())[None], [3])
    assert scores.isfinite().all()
    assert (scores.argmax(-1) != 2).all()


def test_probabilities_are_calibrated(make_planted_cohort):
    model = tbio.SVM().fit(*make_planted_cohort(samples=400, features=5, effect=1))
    new, truth = make_planted_cohort(samples=5000, features=5, effect=1, seed=1)
    observed, predicted = calibration_curve(
        truth == "c1", model.predict_proba(new)[:, 1], n_bins=5, strategy="quantile"
    )
    np.testing.assert_allclose(observed, predicted, atol=0.07)
