import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_selection import SelectKBest
from sklearn.metrics import matthews_corrcoef, roc_auc_score
from sklearn.naive_bayes import GaussianNB

import tbio
from tbio.execution.runtime import Runtime
from tbio.report.signature import build_signature_verdict
from tbio.studies.simulations import simulate_paired_cohort


def test_planted_genes_are_recovered_and_metrics_match_predictions(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(features=300, effect=1.8), repeats=2)
    assert set(result.signature.feature[:3]) == {"g0", "g1", "g2"}
    assert (result.signature.stability[:3] >= 0.8).all()
    table = result.predictions
    by_fold = [
        roc_auc_score(part.truth, part.probability) for _, part in table.groupby(["repeat", "fold"])
    ]
    assert len(by_fold) == 10
    assert result.held_out["auroc"] == pytest.approx(np.mean(by_fold))
    assert result.held_out["mcc"] == pytest.approx(matthews_corrcoef(table.truth, table.label))
    assert result.baselines["random"]["auroc"] < 0.6
    assert result.baselines["majority"]["accuracy"] == 0.5
    new, truth = make_planted_cohort(samples=200, features=300, effect=1.8, seed=1)
    assert np.mean(result.predict(new) == truth) > 0.85
    assert "It beats random signatures" in build_signature_verdict(result)[2]


def test_only_published_protocol_is_biased_on_noise(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(features=3000, effect=0), max_features=50)
    assert result.published_protocol["accuracy"] > 0.95
    assert "do not show" in build_signature_verdict(result)[0]


def test_patient_replicates_share_a_fold(make_planted_cohort):
    x, y = (
        part.to_numpy().repeat(3, axis=0)
        for part in make_planted_cohort(samples=30, features=300, effect=0)
    )
    replicates = x + np.random.default_rng(0).normal(0, 0.1, x.shape)
    leaky, grouped, copied = (
        tbio.find_signature(values, y, groups=groups, size=30, max_features=30)
        for values, groups in ((replicates, None), (replicates, np.arange(90) // 3), (x, None))
    )
    assert copied.held_out_interval["auroc"][0] < 0.5
    assert leaky.held_out_interval["auroc"][0] > 0.7
    assert grouped.held_out_interval["auroc"][0] < 0.5


def test_result_is_independent_of_column_order_label_order_and_threads(make_planted_cohort):
    x, y = make_planted_cohort(effect=1)
    first = tbio.find_signature(x, y, tbio.MCFS(s=50), runtime=Runtime.create("cpu", 1))
    second = tbio.find_signature(
        x.iloc[:, ::-1], y[::-1], tbio.MCFS(s=50), runtime=Runtime.create("cpu", 3)
    )
    pd.testing.assert_frame_equal(first.ranking, second.ranking)
    pd.testing.assert_frame_equal(first.predictions, second.predictions)
    assert first.baselines == second.baselines


@pytest.mark.parametrize(("effect", "significant"), [(2, True), (0, False)])
def test_permutation_p_value_is_computed(make_planted_cohort, effect, significant):
    result = tbio.find_signature(
        *make_planted_cohort(effect=effect), max_features=5, permutations=19
    )
    assert (result.p_value == 0.05) == significant


@pytest.mark.parametrize(
    ("ranker", "model"),
    [
        (SelectKBest(), GaussianNB()),
        (RandomForestClassifier(30, random_state=0), tbio.SVM("linear")),
    ],
)
def test_scikit_learn_estimators_and_three_classes_are_supported(
    make_planted_cohort, ranker, model
):
    x, y = make_planted_cohort(samples=45, classes=3, effect=3)
    result = tbio.find_signature(x, y, ranker, model, max_features=4, random_draws=2)
    assert result.held_out["accuracy"] > 0.85
    np.testing.assert_allclose(result.predict_proba(x).sum(1), 1)
    assert not hasattr(ranker, "n_features_in_")


@pytest.mark.parametrize(
    ("names", "stated", "positive"),
    [("ab", None, "b"), ("ab", "A", "a"), (("case", "control"), None, "case"), ((0, 1), 0, 0)],
)
def test_positive_class_is_resolved(make_planted_cohort, names, stated, positive):
    x, y = make_planted_cohort(features=4, effect=4)
    y = y.map({"c0": names[0], "c1": names[1]})
    table = tbio.find_signature(x, y, positive_label=stated).predictor.predict_table(x)
    assert ((table.probability > 0.5) == (y == positive)).all()
    assert (table.label == y).all()


def test_tissues_combine_into_one_row_per_patient():
    cohort = simulate_paired_cohort(100)
    layout = {"groups": cohort.patients, "tissues": cohort.tissues}
    result = tbio.find_signature(cohort.values, cohort.labels, **layout, size=8)
    assert (len(result.predictions), len(result.ranking)) == (50, 200)
    assert (result.signature.gene.str.split("_").str[1] == result.signature.tissue).all()
    truth = cohort.labels.groupby(cohort.patients).first()
    assert (
        np.mean(
            result.predict(cohort.values[::-1], **{k: v[::-1] for k, v in layout.items()}) == truth
        )
        > 0.9
    )


def test_six_pairs_run_and_report_folds_without_trees(make_planted_cohort):
    result = tbio.find_signature(
        *make_planted_cohort(samples=12, effect=5), tbio.MCFS(), groups=np.arange(12) // 2
    )
    assert result.held_out["auroc"] == 1
    assert "too few samples to grow a tree" in result.caveats[0]


def test_counts_ignore_depth_and_rare_genes():
    rng, y = np.random.default_rng(0), np.arange(30) % 2
    rates = np.r_[2, rng.uniform(100, 2000, 99)] * np.where(y, 3, 1)[:, None]
    result = tbio.find_signature(rng.poisson(rates * np.r_[0.3, np.ones(99)]), y, max_features=10)
    assert result.cohort.scale == "counts"
    assert result.ranking.feature.iloc[-1] == "x0"
    assert result.ranking.log2_difference.median() < 0.05


def test_sparse_grid_gives_the_same_curve_at_fewer_sizes(make_planted_cohort):
    x, y = make_planted_cohort(features=200, effect=1)
    dense, sparse = (
        tbio.find_signature(x, y, model=tbio.SVM(tol=1e-6), grid=grid, size=101)
        for grid in ("all", "sparse")
    )
    assert len(sparse.ifs) < 100
    assert (sparse.ifs.index[-1], len(sparse.signature)) == (200, 101)
    pd.testing.assert_frame_equal(sparse.ifs, dense.ifs.loc[sparse.ifs.index])


def test_max_features_is_capped_at_feature_count(make_planted_cohort):
    result = tbio.find_signature(*make_planted_cohort(features=4), size=26)
    assert len(result.signature) == 4
    assert "only 4" in result.caveats[-1]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: (x[:8], y[:8]), "has 4 samples. Use `folds=4`"),
        (lambda x, y: (x, y.str[0]), "only one class"),
        (lambda x, y: (x, x.g0), "40 different values"),
        (lambda x, y: (x.assign(site="A"), y), "numbers only.*'site'"),
        (lambda x, y: (x, y.drop("s003")), "lacks the samples 's003'"),
        (lambda x, y: (x.to_numpy().T, y), "Samples go in rows"),
        (lambda x, y: (x * 0, y), "No feature can be used"),
    ],
)
def test_invalid_input_error_names_the_cause(make_planted_cohort, change, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.find_signature(*change(*make_planted_cohort()))
