"""Logistic regression, the MLP and the random forest."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.base import clone
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeClassifier

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Curve, Runtime
from tbio.kernels.linear.mlp import TrainingSchedule, train_networks
from tbio.models.base import FoldBatch

FAST_MODELS = [
    tbio.Logistic(),
    tbio.MLP(16, learning_rate_init=0.03, max_epochs=30),
    tbio.RandomForest(10),
]
parametrize_models = pytest.mark.parametrize(
    "model", FAST_MODELS, ids=lambda model: type(model).__name__
)


def simulate_data(rows=60, columns=8, classes=2, seed=0):
    rng = np.random.default_rng(seed)
    y = np.r_[np.arange(classes), rng.integers(classes, size=rows - classes)]
    x = rng.normal(size=(rows, columns)) + rng.normal(size=(rows, 1))
    x[:, :2] += y[:, None]
    return x * rng.uniform(0.1, 50, columns), y


def score_folds(model, x, y, sizes, runtime=None, folds=3):
    """Fold f tests the rows whose number leaves f when divided by ``folds``."""
    test = torch.arange(len(y)) % folds == torch.arange(folds)[:, None]
    data = Dataset(torch.tensor(x), ClassOutcome(torch.tensor(y), int(y.max()) + 1))
    batch = FoldBatch(~test, test, torch.arange(x.shape[1]).expand(folds, -1), tuple(sizes))
    return model.score_batch(data, batch, runtime or Runtime.create("cpu"))


@settings(max_examples=15)
@given(
    st.integers(13, 50),
    st.sampled_from([2, 9, 70]),
    st.integers(2, 4),
    st.sampled_from([0.01, 1.0, 100.0]),
    st.sampled_from([None, "balanced"]),
)
def test_logistic_matches_scikit_learn(rows, columns, classes, C, class_weight):
    x, y = simulate_data(rows, columns, classes)
    standard = (x - x.mean(0)) / x.std(0, ddof=1)
    peer = LogisticRegression(C=C, class_weight=class_weight, solver="newton-cg", tol=1e-10)
    actual = tbio.Logistic(C, class_weight=class_weight).fit(x, y).predict_proba(x)
    np.testing.assert_allclose(actual, peer.fit(standard, y).predict_proba(standard), atol=3e-4)


def test_weak_penalty_converges_on_separable_and_inseparable_prefixes(wine):
    x, y = wine[0].to_numpy(), np.unique(wine[1], return_inverse=True)[1]
    scores, test = (
        score_folds(tbio.Logistic(1e4), x, y, range(1, 14))[0],
        np.arange(len(y)) % 3 == 0,
    )
    standard = (x - x[~test].mean(0)) / x[~test].std(0, ddof=1)
    for size in (2, 13):
        peer = LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-12)
        peer.fit(standard[~test, :size], y[~test])
        expected = peer.predict_proba(standard[test, :size])
        np.testing.assert_allclose(scores[size - 1].exp(), expected, atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
@parametrize_models
def test_batch_scores_match_separate_fits(model, classes):
    x, y = simulate_data(30, 60, classes)
    x[::7, 1] = np.nan
    sizes = range(1, 61) if isinstance(model, tbio.Logistic) else (1, 25, 60)
    scores, test = score_folds(model, x, y, sizes)[1], np.arange(30) % 3 == 1
    for size in (1, 25, 60):
        fitted = clone(model).fit(x[~test, :size], y[~test])
        actual = scores[sizes.index(size)].softmax(1)
        np.testing.assert_allclose(actual, fitted.predict_proba(x[test, :size]), atol=1e-3)


@pytest.mark.parametrize("classes", [2, 3])
@parametrize_models
def test_curve_auroc_matches_predict_proba(model, classes):
    x, y = simulate_data(90, 5, classes)
    expected = cross_val_score(model, x, y, cv=KFold(3), scoring="roc_auc_ovr").mean()
    actual = tbio.ifs_curve(model, x, y, KFold(3), sizes=[5])["auroc"].item()
    assert actual == pytest.approx(expected, abs=5e-3)  # rounding breaks the forest's ties


@parametrize_models
def test_scores_are_independent_of_chunking_and_other_test_rows(model):
    x, y = simulate_data(302)
    expected = score_folds(model, x, y, (3, 8))
    chunked_runtime = replace(Runtime.create("cpu", workers=2), chunk_bytes=1)
    for actual, expected_fold in zip(
        score_folds(model, x, y, (3, 8), chunked_runtime), expected, strict=True
    ):
        np.testing.assert_allclose(actual, expected_fold, atol=1e-4)
    y[::3], x[3::3] = 1 - y[::3], 1000 * x[3::3]
    np.testing.assert_allclose(score_folds(model, x, y, (3, 8))[0][:, 0], expected[0][:, 0])


@parametrize_models
def test_class_absent_from_training_is_never_predicted(model):
    x, y = simulate_data()
    y[0] = 2
    assert (score_folds(model, x, y, (8,))[0].argmax(2) < 2).all()


@parametrize_models
def test_models_work_in_a_pipeline_and_a_grid_search(model, make_planted_cohort):
    x, y = make_planted_cohort()
    grid = {f"{type(model).__name__.lower()}__class_weight": [None, {"c0": 1, "c1": 2}]}
    search = GridSearchCV(make_pipeline(tbio.Filter(k=3), model), grid, cv=2, scoring="roc_auc")
    assert search.fit(x, y).best_score_ > 0.9


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("limit", [{"min_samples_leaf": 25}, {"max_depth": 2}])
def test_forest_trees_match_scikit_learn_on_the_same_bootstraps(classes, limit, monkeypatch):
    x, y = simulate_data(400, 9, classes)
    x = (5 * x / x.std(0)).round()  # few enough values for every cut to be tried
    drawn = np.random.default_rng(0).integers(-20, 50, (5, len(y))).clip(min=0)  # no ties
    monkeypatch.setattr(
        "tbio.kernels.trees.forest._draw_bootstrap_counts", lambda *_: torch.tensor(drawn).float()
    )
    trees = [
        DecisionTreeClassifier(random_state=0, **limit).fit(x, y, sample_weight)
        for sample_weight in drawn
    ]
    votes = sum(tree.predict_proba(x + 0.25) for tree in trees) + 0.5
    actual = tbio.RandomForest(5, max_features=None, **limit).fit(x, y).predict_proba(x + 0.25)
    np.testing.assert_allclose(actual, votes / votes.sum(1, keepdims=True), atol=1e-6)


def test_forest_bootstrap_follows_class_weights():
    x, y = np.ones((200, 1)), np.arange(200) < 20
    for weights, fraction in ((None, 0.1), ("balanced", 0.5), ({False: 1, True: 3}, 0.25)):
        actual = tbio.RandomForest(class_weight=weights).fit(x, y).predict_proba(x[:1])
        assert actual[0, 1] == pytest.approx(fraction, abs=0.015)


@pytest.mark.parametrize("kind", ["ring", "rare tail", "mostly constant"])
def test_forest_accuracy_matches_scikit_learn(kind):
    x = np.random.default_rng(0).normal(size=(3000, 4))
    y = x[:, 0] > 2.2 if kind == "rare tail" else np.hypot(x[:, 0], x[:, 1]) < 1.2
    x = np.pad(x, [(0, 0), (0, 60 * (kind == "mostly constant"))])
    actual, expected = (
        forest(20, random_state=0).fit(x[:1500], y[:1500]).score(x[1500:], y[1500:])
        for forest in (tbio.RandomForest, RandomForestClassifier)
    )
    assert actual > expected - 0.005


def test_mlp_training_matches_autograd_and_torch_adam():
    x, y = (torch.tensor(part) for part in simulate_data(classes=3))
    x, weights = x / x.std(0), torch.linspace(0.5, 1.5, len(y), dtype=torch.float64)
    targets = (torch.nn.functional.one_hot(y) * weights[:, None]).T[None]
    schedule = TrainingSchedule((7, 5), 0.3, 0.01, 60, 20, None, 0)
    start, actual = (
        train_networks(x[None], targets, 0, replace(schedule, epochs=n), 0)[0] for n in (0, 20)
    )
    layers = [[part[0].clone().requires_grad_() for part in layer] for layer in start]
    optimiser = torch.optim.Adam([part for layer in layers for part in layer], 0.01, eps=1e-7)
    for _ in range(20):
        hidden = x.T
        for depth, (matrix, bias) in enumerate(layers):
            hidden = matrix @ (hidden.relu() if depth else hidden) + bias
        loss = weights @ torch.nn.functional.cross_entropy(hidden.T, y, reduction="none")
        optimiser.zero_grad()
        ((loss + 0.15 * sum(matrix.square().sum() for matrix, _ in layers)) / 60).backward()
        optimiser.step()
    for (matrix, _), (expected, _) in zip(actual, layers, strict=True):
        np.testing.assert_allclose(matrix[0], expected.detach(), atol=1e-3)


@pytest.mark.filterwarnings("ignore:Stochastic Optimizer")
def test_mlp_matches_scikit_learn_on_xor():
    x = np.random.default_rng(0).normal(size=(1500, 4))
    y = x[:, 0] * x[:, 1] > 0
    actual, peer = (
        roc_auc_score(y[1000:], model.fit(x[:1000], y[:1000]).predict_proba(x[1000:])[:, 1])
        for model in (tbio.MLP(max_epochs=60), MLPClassifier(max_iter=60, random_state=0))
    )
    assert actual > max(peer - 0.01, 0.95)


def test_mlp_early_stopping_restores_best_epoch_and_reports_losses():
    x, y = simulate_data(300, 40)
    model = tbio.MLP(learning_rate_init=0.01, patience=5, tol=0).fit(x, y)
    best = int(np.argmin(model.validation_loss_curve_)) + 1
    assert len(model.loss_curve_) == best + 5
    shorter = clone(model).set_params(max_epochs=best).fit(x, y)
    np.testing.assert_allclose(model.predict_proba(x), shorter.predict_proba(x))
    events = []
    score_folds(model, x, y, (40,), Runtime.create("cpu", listeners=[events.append]))
    curves = [name for event in events if isinstance(event, Curve) for name in event.values]
    assert curves == [f"{kind}_{n}" for n in (1, 2, 3) for kind in ("training", "validation")]


@pytest.mark.parametrize("patience", [1, 4, 25])
def test_mlp_stops_at_the_first_epoch_that_exhausts_its_patience(patience):
    model = tbio.MLP(8, learning_rate_init=0.02, patience=patience).fit(*simulate_data(300, 40))
    stalled, best, counts = 0, np.inf, []
    for loss in model.validation_loss_curve_:
        stalled, best = 0 if loss < best - model.tol else stalled + 1, min(best, loss)
        counts.append(stalled)
    assert counts.index(patience) == len(counts) - 1


def test_study_grid_includes_round_sizes_and_requested_size(make_planted_cohort):
    options = {"size": 7, "folds": 3, "published_folds": 3, "random_draws": 1}
    result = tbio.find_signature(
        *make_planted_cohort(features=22), model=tbio.RandomForest(2), **options
    )
    assert result.ifs.index.tolist() == [1, 2, 3, 4, 5, 6, 7, 8, 10, 15, 20, 22]


@pytest.mark.parametrize(
    "model",
    [
        tbio.Logistic(C=0),
        tbio.MLP((8, 0)),
        tbio.MLP(validation_fraction=1),
        tbio.RandomForest(max_features=1.5),
        tbio.RandomForest(class_weight="even"),
    ],
)
def test_invalid_parameters_are_rejected(model):
    with pytest.raises(tbio.InputError, match="must be"):
        model.fit(*simulate_data())
