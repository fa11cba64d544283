"""The tree, nearest neighbours and naive Bayes against R, scikit-learn and their own fits."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import norm
from sklearn.base import clone
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.models.base import FoldBatch

MODELS = {"tree": tbio.DecisionTree(), "knn": tbio.KNN(), "naive_bayes": tbio.NaiveBayes()}


def score_folds(model, x, y, test, columns, sizes, runtime=None):
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y), y.max() + 1))
    batch = FoldBatch(torch.tensor(~test), torch.tensor(test), torch.tensor(columns), sizes)
    return model.score_batch(data, batch, runtime or Runtime.create("cpu"))


@pytest.fixture(scope="module", params=["golub.fileorder", "golub.ranked", "wine"])
def r_reference(request, read_reference):
    """R's leave-one-out table, and a function that gives a model's classes and scores for it."""
    name, dot, order = request.param.partition(".")
    x, y = request.getfixturevalue(name)
    x = x[read_reference("golub.ranking")["gene"]] if order == "ranked" else x
    table = read_reference(f"{name}.rpart_knn_nb_loocv{dot}{order}")
    classes, codes = np.unique(y, return_inverse=True)
    sizes = tuple(table["k"].unique().tolist())
    test, columns = np.eye(len(y), dtype=bool), np.tile(np.arange(sizes[-1]), (len(y), 1))

    def predict_leave_one_out(model):
        folds = score_folds(model, x.to_numpy(), codes, test, columns, sizes)
        scores = torch.cat(folds, 1).flatten(0, 1).numpy()
        return classes[scores.argmax(1)], softmax(scores, axis=1)

    return table.assign(source=request.param), predict_leave_one_out


def test_trees_match_rpart(r_reference):
    table, predict_leave_one_out = r_reference
    predicted, probabilities = predict_leave_one_out(tbio.DecisionTree(min_split=20, min_bucket=7))
    # There, columns 56 and 96 split the root exactly as well, and R's rounding prefers the later.
    is_untied = ~table.eval("source == 'golub.fileorder' and k == 100 and sample == 's29'")
    assert (predicted == table["rpart"])[is_untied].all()
    np.testing.assert_allclose(
        probabilities[is_untied], table.filter(like="rpart_p_")[is_untied], atol=1e-8
    )


@pytest.mark.parametrize("row_count", [4, 7, 12, 19])
def test_default_tree_splits_small_cohorts(row_count):
    y = np.arange(row_count) % 2
    x = np.random.default_rng(0).normal(size=(row_count, 3)) + 10 * y[:, None]
    assert tbio.DecisionTree().fit(x, y).score(x, y) == 1


def test_automatic_tree_limits_follow_the_training_rows_of_each_fold():
    x, y = np.random.default_rng(0).normal(size=(70, 4)), np.arange(70) % 2
    test = np.arange(70) >= np.array([12, 66, 30, 13])[:, None]
    folds = score_folds(tbio.DecisionTree(), x, y, test, np.tile(np.arange(4), (4, 1)), (4,))
    for actual, rows, limits in zip(folds, test, [(4, 1), (20, 7), (10, 3), (4, 1)], strict=True):
        tree = tbio.DecisionTree(min_split=limits[0], min_bucket=limits[1]).fit(x[~rows], y[~rows])
        np.testing.assert_allclose(softmax(actual[0].numpy(), 1), tree.predict_proba(x[rows]))


def test_knn_matches_r_without_ties(r_reference):
    table, predict_leave_one_out = r_reference
    assert (predict_leave_one_out(tbio.KNN())[0] == table["knn1"])[
        table["knn1_vote_share"] > 0.5
    ].all()


def test_posteriors_match_e1071(r_reference):
    table, predict_leave_one_out = r_reference
    predicted, posteriors = predict_leave_one_out(tbio.NaiveBayes())
    assert (predicted == table["nb"]).all()
    np.testing.assert_allclose(posteriors, table.filter(like="nb_p_"), rtol=1e-8, atol=1e-300)


def simulate_data(n, n_classes, seed, columns=6):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(4 * n_classes) % n_classes, rng.integers(n_classes, size=n)]
    return rng.normal(size=(len(y), columns)) + y[:, None] * rng.random(columns), y


@given(st.integers(30, 140), st.integers(2, 4), st.integers(0, 999))
def test_weighted_splits_match_scikit_learn(n, n_classes, seed):
    x, y = simulate_data(n, n_classes, seed)
    # Weights that are no simple fractions leave no ties between different tables.
    weights = dict(enumerate(np.random.default_rng(seed).uniform(1, 3, n_classes)))
    model = tbio.DecisionTree(min_bucket=7, cp=0, max_depth=1, class_weight=weights).fit(
        x[:, :1], y
    )
    peer = DecisionTreeClassifier(max_depth=1, min_samples_leaf=7, class_weight=weights)
    peer.fit(x[:, :1], y)
    assert model.predict(x[:, :1]).tolist() == peer.predict(x[:, :1]).tolist()


@given(st.integers(10, 60), st.sampled_from([1, 3, 7]), st.integers(0, 999))
def test_knn_votes_match_scikit_learn(n, k, seed):
    (x, y), new = simulate_data(n, 2, seed), simulate_data(70, 2, seed + 1)[0]
    peer = KNeighborsClassifier(k).fit(x, y)
    distances = peer.kneighbors(new, k + 1)[0]
    is_untied = distances[:, -1] > 1.001 * distances[:, -2]
    assert (tbio.KNN(k).fit(x, y).predict(new) == peer.predict(new))[is_untied].all()


def test_duplicate_rows_all_vote_despite_rounding():
    x, y = simulate_data(30, 2, seed=0, columns=40)
    fitted = tbio.KNN().fit(np.tile(1e4 * x, (3, 1)), np.r_[1 - y, y, y])
    # Two duplicates outvote one, all at distance 0.
    np.testing.assert_allclose(fitted.decision_function(1e4 * x), 8 * (2 * y - 1))


def test_large_inputs_match_scikit_learn_neighbors_and_scipy_densities():
    x, y = simulate_data(200, 3, seed=0, columns=300)
    test, sizes = np.arange(len(y)) % 3 == 0, (1, 3, 4, 290, 291, 300)
    job = x, y, test[None], np.arange(300)[None], sizes
    (votes,), (posteriors,) = (
        score_folds(model, *job) for model in (tbio.KNN(), tbio.NaiveBayes())
    )
    classes = [x[~test & (y == label)] for label in range(3)]
    terms = [norm.logpdf(x[test], rows.mean(0), rows.std(0, ddof=1)) for rows in classes]
    expected = np.cumsum(terms, 2).T + np.log(np.bincount(y[~test]))
    for index, size in enumerate(sizes):
        peer = KNeighborsClassifier(1).fit(x[~test, :size], y[~test])
        assert votes[index].argmax(1).tolist() == peer.predict(x[test, :size]).tolist()
        np.testing.assert_allclose(
            posteriors[index].softmax(1), softmax(expected[size - 1], 1), atol=1e-9
        )


@pytest.mark.parametrize(
    "model",
    [
        tbio.DecisionTree(min_split=6, min_bucket=2, class_weight="balanced"),
        tbio.KNN(3, scale=True),
        tbio.NaiveBayes(class_weight="balanced"),
    ],
)
@pytest.mark.parametrize("chunk_bytes", [3000, 1 << 25])
def test_batch_matches_separate_fits_on_training_rows(model, chunk_bytes):
    rng = np.random.default_rng(0)
    x, y = simulate_data(40, 3, seed=0, columns=12)
    x = np.where(rng.random(x.shape) < 0.1, np.nan, x.round(1))
    test = rng.random((3, len(y))) < np.array([[0.1], [0.3], [0.4]])
    columns, sizes = rng.permuted(np.tile(np.arange(12), (3, 1)), axis=1), (1, 2, 3, 7, 12)
    runtime = replace(Runtime.create("cpu", workers=2), chunk_bytes=chunk_bytes)
    folds = score_folds(model, x, y, test, columns, sizes, runtime)
    for fold, rows, order in zip(folds, test, columns, strict=True):
        for scores, size in zip(fold, sizes, strict=True):
            values = x[:, order[:size]]
            fitted = clone(model).fit(values[~rows], y[~rows])
            np.testing.assert_allclose(scores, fitted.decision_function(values[rows]), atol=1e-8)


@pytest.mark.parametrize("model", MODELS.values())
def test_class_absent_from_training_is_never_predicted(model):
    x, y = simulate_data(40, 3, seed=0)
    x[:, 0] = 1.5
    (scores,) = score_folds(model, x, y, (y == 0)[None], np.arange(6)[None], (1, 6))
    assert scores.isfinite().all()
    assert (scores.argmax(-1) > 0).all()


def test_log_odds_are_monotonic_far_from_the_mean():
    model = tbio.NaiveBayes().fit([[0.0], [0.1], [-0.1], [5], [7], [9]], list("aaabbb"))
    assert (np.diff(model.decision_function([[3], [30], [300]])) > 0).all()


@pytest.mark.parametrize("name", MODELS)
def test_stored_models_reproduce_their_probabilities(wine, name, tmp_path):
    directory = Path(__file__).parents[1] / "predictor" / "format1_kinds" / name
    expected = pd.read_csv(directory / "predictions.tsv", sep="\t", index_col=0)
    tbio.save_predictor(tbio.load_predictor(directory), tmp_path)
    actual = tbio.load_predictor(tmp_path).predict_table(wine[0].iloc[expected.index])
    pd.testing.assert_frame_equal(actual, expected.assign(status="ok"))
