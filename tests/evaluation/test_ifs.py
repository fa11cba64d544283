import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.metrics import accuracy_score, matthews_corrcoef, r2_score, roc_auc_score
from sklearn.model_selection import (
    GroupKFold,
    KFold,
    LeaveOneOut,
    ShuffleSplit,
    StratifiedKFold,
    cross_val_predict,
)
from sklearn.neighbors import KNeighborsClassifier
from sklearn.svm import SVC

import tbio


@pytest.mark.parametrize(
    "cv",
    [
        LeaveOneOut(),
        StratifiedKFold(4),
        GroupKFold(3),
        ShuffleSplit(3, test_size=10, train_size=14, random_state=0),
    ],
)
@pytest.mark.parametrize(
    ("model", "peer"),
    [
        (tbio.SVM(scale=False, tol=1e-6), SVC(gamma="auto", tol=1e-6)),
        (LogisticRegression(), LogisticRegression()),
    ],
)
def test_curve_matches_scikit_learn_loop(make_planted_cohort, cv, model, peer):
    x, labels = make_planted_cohort(samples=30, features=4, effect=0.8)
    y = (labels == "c1").to_numpy()
    groups = np.arange(30) // 5 if isinstance(cv, GroupKFold) else None
    curve = tbio.ifs_curve(model, x, labels, cv, groups=groups)
    assert curve.index.tolist() == [1, 2, 3, 4]
    for size, actual in curve.iterrows():
        values = x.to_numpy()[:, :size]
        folds = [
            (y[test], peer.fit(values[train], y[train]).decision_function(values[test]))
            for train, test in cv.split(x, y, groups)
        ]
        truth, scores = np.hstack(folds)
        within = [(truth, scores)] if isinstance(cv, LeaveOneOut) else folds
        assert actual.accuracy == pytest.approx(accuracy_score(truth, scores > 0))
        assert actual.mcc == pytest.approx(matthews_corrcoef(truth, scores > 0))
        assert actual.auroc == pytest.approx(np.mean([roc_auc_score(*fold) for fold in within]))


def test_curve_supports_probability_only_models_and_explicit_sizes(make_planted_cohort):
    curve = tbio.ifs_curve(
        KNeighborsClassifier(), *make_planted_cohort(classes=3, effect=4), sizes=[3, 60]
    )
    assert curve.accuracy[3] == 1
    assert curve.index.tolist() == [3, 60]


def test_sizes_above_column_count_are_rejected(make_planted_cohort):
    with pytest.raises(tbio.InputError, match="60 columns"):
        tbio.ifs_curve(tbio.SVM(), *make_planted_cohort(), sizes=[61])


def test_curve_of_a_continuous_outcome_matches_least_squares():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40, 3))
    y, cv = x @ [1, 0.5, 0] + rng.normal(size=40), KFold(4)
    curve = tbio.ifs_curve(tbio.Ridge(1e-9), x, tbio.Continuous(y), cv)
    fits = (cross_val_predict(LinearRegression(), x[:, :size], y, cv=cv) for size in (1, 2, 3))
    assert curve["r2"].tolist() == pytest.approx([r2_score(y, fit) for fit in fits])


def test_curve_of_survival_needs_a_model_that_supports_it():
    x = np.random.default_rng(0).normal(size=(40, 2))
    y = tbio.Survival(np.exp(-x[:, 0]), np.arange(40) % 4 > 0)
    assert tbio.ifs_curve("ridge", x, y)["c_index"][1] == 1
    with pytest.raises(tbio.InputError, match="survival"):
        tbio.ifs_curve("svm", x, y)
