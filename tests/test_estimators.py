"""The contract of every registered ranker and model."""

import pickle

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import Pipeline
from sklearn.utils import estimator_checks

import tbio
from tbio.data.outcome import ContinuousOutcome
from tbio.models.base import create_classifier
from tbio.rankers.base import create_ranker
from tbio.registry import METHODS, create_method, find_method_name

NAMES = [f"g{number}" for number in range(12)]
CHAIN = pd.DataFrame({"from": NAMES[:-1], "to": NAMES[1:]})
# A network where one is needed, and less work where the defaults are slow.
SETTINGS = {
    # Smaller leaves are pure, and the class-weight check expects weights to flip their class.
    "DecisionTree": {"min_split": 20},
    "MCFS": {"s": 8, "t": 2},
    "MLP": {"hidden_layer_sizes": 16, "learning_rate_init": 0.03, "max_epochs": 30},
    "NetRank": {"network": CHAIN, "damping": 0.1},
    "RandomForest": {"n_estimators": 5},
}


def create_registered_estimators(kind):
    estimators = [create_method(kind, name) for name in METHODS[kind]]
    return [item.set_params(**SETTINGS.get(type(item).__name__, {})) for item in estimators]


SELECTORS = create_registered_estimators("ranker")
CLASSIFIERS = create_registered_estimators("model")
REGRESSORS = [
    clone(item).set_params(outcome="continuous") for item in CLASSIFIERS if hasattr(item, "outcome")
]


def get_estimator_id(estimator):
    return find_method_name("ranker", estimator) or find_method_name("model", estimator)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "estimator",
    [*(clone(item).set_params(k=1) for item in SELECTORS), *CLASSIFIERS, *REGRESSORS],
    ids=get_estimator_id,
)
def test_scikit_learn_estimator_checks_pass(estimator):
    estimator_checks.check_estimator(estimator)
    if not isinstance(estimator, tbio.NetRank):  # whose network lacks that check's column names
        estimator_checks.check_dataframe_column_names_consistency(
            get_estimator_id(estimator), estimator
        )


@pytest.mark.parametrize(
    ("selector", "classifier"),
    [*((item, tbio.SVM()) for item in SELECTORS), *((tbio.Filter(), item) for item in CLASSIFIERS)],
    ids=get_estimator_id,
)
def test_grid_search_over_a_pipeline_keeps_names(make_planted_cohort, selector, classifier):
    x, y = make_planted_cohort(samples=60, features=12, effect=3)
    pipeline = Pipeline([("select", selector), ("classify", classifier)])
    search = GridSearchCV(clone(pipeline).set_output(transform="pandas"), {"select__k": [3]}, cv=2)
    best = pickle.loads(pickle.dumps(search.fit(x, y).best_estimator_))
    assert best["classify"].feature_names_in_.tolist() == ["g0", "g1", "g2"]
    assert best["select"].scores_.shape == best["select"].order_.shape == (12,)
    assert best.score(*make_planted_cohort(features=12, effect=3, seed=1)) > 0.85
    np.testing.assert_allclose(best.predict_proba(x).sum(1), 1)


@pytest.mark.parametrize("classifier", CLASSIFIERS, ids=get_estimator_id)
def test_ifs_curve_scores_each_prefix(make_planted_cohort, classifier):
    x, y = make_planted_cohort(samples=60, features=3, effect=3)
    x["g0"] = np.random.default_rng(1).normal(size=60)
    curve = tbio.ifs_curve(classifier, x, y, cv=3)
    assert curve.index.tolist() == [1, 2, 3]
    assert curve["auroc"][1] < 0.75 < curve["auroc"][3]


@pytest.mark.parametrize("estimator", [*SELECTORS, *CLASSIFIERS], ids=get_estimator_id)
def test_continuous_outcome_is_refused_by_class_only_methods(estimator):
    outcome = ContinuousOutcome(torch.arange(5.0))
    general = ("correlation", "distill", "lasso", "netrank", "netrank_published", "ridge")
    if get_estimator_id(estimator) in general:
        assert estimator.check_outcome(outcome) is None
    else:
        with pytest.raises(tbio.InputError, match="kind classes, but that of `y` is continuous"):
            estimator.check_outcome(outcome)


def test_estimators_are_created_by_name_with_defaults():
    assert create_ranker("chi2", network=CHAIN).get_params() == tbio.Filter("chi2").get_params()
    ranker = create_ranker("netrank", network=CHAIN, max_p=0.5)
    assert (len(ranker.network.genes), ranker.max_p) == (12, 0.01)
    assert create_classifier("svm", np.arange(2), balance=True).class_weight == "balanced"


def test_fit_and_predict_use_full_precision():
    backend, precisions = torch.backends.mkldnn.matmul, []

    class RecordingModel(tbio.NaiveBayes):
        def fit_dataset(self, data, runtime):
            precisions.append(backend.fp32_precision)
            super().fit_dataset(data, runtime)

        def _compute_scores(self, x):
            precisions.append(backend.fp32_precision)
            return super()._compute_scores(x)

    original = backend.fp32_precision
    backend.fp32_precision = "bf16"
    try:
        RecordingModel().fit(np.eye(4), [0, 0, 1, 1]).predict(np.eye(4))
        assert (precisions, backend.fp32_precision) == (["ieee", "ieee"], "bf16")
    finally:
        backend.fp32_precision = original
