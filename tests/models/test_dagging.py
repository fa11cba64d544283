import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.svm import SVC

import tbio
from tbio.kernels.svm.class_pairs import PairGroup
from tbio.kernels.svm.linear import solve_linear_prefixes


def test_votes_match_weka_on_the_same_chunks(wine, read_reference):
    (x, y), weka = wine, read_reference("wine.weka_dagging")
    train = (weka.set == "train").to_numpy()
    model = tbio.Dagging(tol=1e-6).fit(x[train], y[train], chunks=weka.chunk[train])
    vote_differences = 30 * np.abs(model.predict_proba(x) - weka.filter(like="p_").to_numpy()).max(
        1
    )
    # Weka stops within 0.007 of the optimum, and breaks one tie by rounding.
    assert weka["sample"][vote_differences > 0.5].tolist() == ["w042", "w145", "w171"]
    assert vote_differences.max() == pytest.approx(1)
    assert weka["sample"][model.predict(x) != weka.predicted].tolist() == ["w097"]


def test_single_chunk_matches_weka_smo(golub, wine, read_reference):
    ranked = golub[0][read_reference("golub.ranking").gene], golub[1]
    for name, (x, y) in (("golub", ranked), ("wine", wine)):
        train = np.arange(1, len(y) + 1) % 3 > 0
        for k, weka in read_reference(f"{name}.weka_smo").groupby("k"):
            model = tbio.Dagging(1, tol=1e-7).fit(x.iloc[train, :k], y[train])
            actual = model.pair_decisions(x.iloc[:, :k]).ravel()
            # With two genes no weight is free, so the intercept is not unique.
            np.testing.assert_allclose(actual, weka.decision_tol1e6, atol=0.011 if k == 2 else 1e-4)


@pytest.mark.filterwarnings("ignore:Solver terminated early")
@settings(max_examples=25)
@given(
    seed=st.integers(0, 99),
    n=st.sampled_from([4, 25, 90, 200]),
    kind=st.sampled_from(["normal", "sparse", "copies"]),
    cost=st.sampled_from([0.05, 1.0, 5.0]),
    dtype=st.sampled_from([torch.float32, torch.float64]),
)
def test_every_prefix_reaches_libsvms_optimum(seed, n, kind, cost, dtype):
    rng, sizes = np.random.default_rng(seed), [1, 2, 6, *range(34, 39), 78, 79, 80]
    y = np.where(np.arange(n) % 4 == 0, 1.0, -1.0)
    x = rng.random((n, 80)) + 0.1 * y[:, None]
    if kind == "sparse":
        x *= rng.random(x.shape) < 0.1
    elif kind == "copies":
        x = x[np.ix_(rng.integers(n, size=n), rng.integers(5, size=80))]
    x -= x.mean(0)
    padded = torch.tensor(np.r_[x, np.ones((2, 80))][None], dtype=dtype)
    bounds = torch.tensor(np.r_[cost * y, 0, 0][None, None], dtype=dtype)
    solved = solve_linear_prefixes(
        padded, bounds.clamp(max=0), bounds.clamp(min=0), sizes, 1e-3, [PairGroup([0], n + 2)]
    )

    def compute_objective(w, b):
        return w @ w / 2 + cost * (1 - y * (x[:, : len(w)] @ w + b)).clip(0).sum()

    for size, w, b in zip(
        sizes, *(part[0, 0].double().numpy() for part in solved[1:]), strict=True
    ):
        oracle = SVC(kernel="linear", C=cost, max_iter=20_000, tol=1e-4).fit(x[:, :size], y)
        assert not w[size:].any()
        assert (
            compute_objective(w, b)
            <= compute_objective(oracle.coef_[0], oracle.intercept_[0]) + 1e-3 * n * cost
        )


def test_admm_alone_matches_libsvm_on_sparse_unit_range_features(monkeypatch):
    monkeypatch.delattr("tbio.kernels.svm.linear.solve_interior")
    rng, sizes = np.random.default_rng(0), [8, 9, 20, 45, 46, 70, 200]
    y = np.where(np.arange(80) % 3 == 0, 1.0, -1.0)
    x = rng.random((80, 200)) * (rng.random((80, 200)) < 0.2 + 0.1 * y[:, None])
    x -= x.mean(0)
    bounds = torch.tensor(y[None, None]).float()
    problem = torch.tensor(x[None]).float(), bounds.clamp(max=0), bounds.clamp(min=0)
    _, slopes, _ = solve_linear_prefixes(*problem, sizes, 1e-3, [PairGroup([0], 80)])
    for size, actual in zip(sizes, slopes[0, 0], strict=True):
        expected = SVC(kernel="linear", tol=1e-6).fit(x[:, :size], y).coef_[0]
        np.testing.assert_allclose(actual[:size], expected, atol=0.01)


@pytest.mark.parametrize("rows", [120, 630])
def test_curve_matches_separate_fits(make_planted_cohort, rows):
    x, y = make_planted_cohort(rows, 25, classes=3, effect=1.0)
    x = x.mask(np.random.default_rng(0).random(x.shape) < 0.03)
    model, folds = tbio.Dagging(4, tol=1e-6, class_weight={"c1": 3}), StratifiedKFold(3)
    curve = tbio.ifs_curve(model, x, y, folds)
    for k in (1, 4, 25):
        expected = np.mean(cross_val_predict(model, x.iloc[:, :k], y, cv=folds) == y)
        assert curve.accuracy[k] == pytest.approx(expected)


def test_mrmr_dagging_signature_round_trips_through_storage(make_planted_cohort, tmp_path):
    x, y = make_planted_cohort()
    result = tbio.find_signature(x, y, tbio.MRMR(), tbio.Dagging(), max_features=10, random_draws=2)
    assert result.held_out["auroc"] > 0.85
    assert set(result.ranking.feature[:3]) == {"g0", "g1", "g2"}
    tbio.save_predictor(result.predictor, tmp_path)
    np.testing.assert_array_equal(
        tbio.load_predictor(tmp_path).predict_proba(x), result.predict_proba(x)
    )
