import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import tbio
from tbio.data.dataset import Dataset
from tbio.data.outcome import ClassOutcome
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.survival import compute_cox_scores

CHAIN = pd.DataFrame({"a": list("ABCD"), "b": list("BCDE")})
GENES = [f"g{number}" for number in range(60)]


@pytest.fixture(scope="module")
def edges():
    """g0 to g49 and two unmeasured genes; g50 to g59 are not in it."""
    rng = np.random.default_rng(0)
    ends = np.array([*GENES[:50], "unmeasured", "absent"])[rng.integers(52, size=(2, 200))]
    table = pd.DataFrame({"from": ends[0], "to": ends[1], "weight": rng.uniform(400, 999, 200)})
    return table[ends[0] < ends[1]]


def solve_netrank(edges, base_scores, damping=0.5, directed=False, weighted=True):
    """Solve NetRank as a dense linear system over the genes of ``base_scores``."""
    w = edges.pivot_table("weight", "from", "to", aggfunc="max")
    w = w.reindex(index=base_scores.index, columns=base_scores.index).fillna(0).to_numpy()
    w = w if directed else np.maximum(w, w.T)
    w = w if weighted else w > 0
    transition = w / np.where(w.sum(1) > 0, w.sum(1), 1)[:, None]
    ranks = np.linalg.solve(np.eye(len(w)) - damping * transition.T, (1 - damping) * base_scores)
    return pd.Series(ranks, base_scores.index)


def compute_correlation(x, y, method="pearson"):
    y = pd.Series(pd.factorize(y)[0] if y.dtype.kind not in "if" else y, x.index)
    return x.corrwith(y, method=method).abs()


@pytest.mark.parametrize("damping", [0.1, 0.5, 0.95])
@pytest.mark.parametrize(("directed", "weighted"), [(False, True), (True, True), (False, False)])
def test_scores_match_direct_solve(
    make_planted_cohort, edges, tmp_path, damping, directed, weighted
):
    x, y = make_planted_cohort()
    edges.to_csv(tmp_path / "edges.csv", index=False)
    network = tbio.read_network(tmp_path / "edges.csv", directed=directed)
    fitted = tbio.NetRank(network, damping=damping, weighted=weighted).fit(x, y)
    expected = solve_netrank(edges, compute_correlation(x, y), damping, directed, weighted)
    np.testing.assert_allclose(fitted.scores_, expected, atol=1e-6, rtol=0)


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("relative", [False, True])
def test_zero_damping_gives_correlation_ranking(make_planted_cohort, edges, classes, relative):
    x, y = make_planted_cohort(samples=12, classes=classes)
    x = x.round()
    fitted = tbio.NetRank(edges, damping=0, relative=relative).fit(x, y)
    np.testing.assert_array_equal(fitted.order_, tbio.Filter().fit(x, y).order_)


@pytest.mark.parametrize("method", ["pearson", "spearman"])
@pytest.mark.parametrize("decimals", [0, 5])
def test_ordinal_and_continuous_outcomes_match_direct_solve(
    make_planted_cohort, edges, method, decimals
):
    x = make_planted_cohort()[0].round(1)
    y = (x.g3 + x.g4).round(decimals)
    grades = (
        pd.Categorical(y, np.arange(y.min(), y.max() + 1), ordered=True) if decimals == 0 else y
    )
    fitted = tbio.NetRank(edges, correlation=method).fit(x, grades)
    np.testing.assert_allclose(
        fitted.scores_, solve_netrank(edges, compute_correlation(x, y, method)), atol=1e-6
    )
    test = stats.pearsonr if method == "pearson" else stats.spearmanr
    np.testing.assert_allclose(fitted.p_values_, [test(x[gene], y).pvalue for gene in x], rtol=1e-6)


def test_survival_gets_a_cox_score_in_either_column_order(make_planted_cohort, edges):
    x, rng = make_planted_cohort()[0], np.random.default_rng(0)
    y = pd.DataFrame(
        {"time": np.exp(-x.g7) * rng.exponential(size=40), "dead": rng.random(40) < 0.7}
    )
    z = (
        compute_cox_scores(*(torch.tensor(part.to_numpy()) for part in (x, y.time, y.dead)))
        .abs()
        .numpy()
    )
    for form in (y, y.to_numpy(float), y[["dead", "time"]].to_records(index=False)):
        fitted = tbio.NetRank(edges).fit(x, form)
        np.testing.assert_allclose(fitted.p_values_, 2 * stats.norm.sf(z))
        expected = solve_netrank(edges, pd.Series(z / 40**0.5, GENES))
        np.testing.assert_allclose(fitted.scores_, expected, atol=1e-6)


def test_relative_ranks_are_independent_of_degree(edges):
    ranker = tbio.NetRank(edges, relative=True)
    np.testing.assert_allclose(
        ranker.rank_scores(dict.fromkeys(GENES, 0.3)).netrank, 0.3, atol=1e-6
    )
    base_scores = pd.Series(np.linspace(0, 1, 60), GENES)
    flat = solve_netrank(edges, base_scores * 0 + 1)
    expected = (solve_netrank(edges, base_scores) / flat).where(flat > 0.5, base_scores / 2 + 0.25)
    np.testing.assert_allclose(ranker.rank_scores(base_scores).netrank[GENES], expected, atol=1e-6)


def test_as_published_caps_drops_and_stops_early():
    star = pd.DataFrame({"a": "hub", "b": GENES[:20]})
    base_scores = pd.Series(0.8, ["hub", *GENES[:21]])
    ranks = tbio.NetRank(star, as_published=True).rank_scores(base_scores).netrank
    assert ranks["hub"] == pytest.approx(0.4 + 1)
    assert ranks["g0"] == pytest.approx(0.4 + 0.5 * 1.4 / 20)
    assert "g20" not in ranks


def test_max_p_demotes_nonsignificant_hub(make_planted_cohort):
    x, y = make_planted_cohort()
    star = pd.DataFrame({"a": "g59", "b": GENES[:59]})
    assert tbio.NetRank(star).fit(x, y).order_[0] == 59
    assert set(tbio.NetRank(star, max_p=1e-4).fit(x, y).order_[:3]) == {0, 1, 2}


def test_columns_match_by_name_in_any_order_and_letter_case(make_planted_cohort, edges):
    x, y = make_planted_cohort()
    expected = tbio.NetRank(edges).fit(x, y).scores_
    reordered = x.iloc[:, ::-1].rename(columns=str.upper)
    np.testing.assert_allclose(tbio.NetRank(edges).fit(reordered, y).scores_[::-1], expected)


def test_signature_study_maps_probes_and_tissues_to_nodes(make_planted_cohort, edges):
    x, y = make_planted_cohort(samples=60)
    y[:] = np.repeat(["a", "b"], 30)
    probes = x.add_prefix("p").assign(weak=0.0)
    genes = {f"p{gene}": f"unknown /// {gene}" for gene in GENES} | {"weak": "g1"}
    tissues = np.tile(["normal", "tumor"], 30)
    result = tbio.find_signature(
        probes,
        y,
        tbio.NetRank(edges),
        groups=np.arange(60) // 2,
        tissues=tissues,
        genes=genes,
        folds=3,
        max_features=3,
        random_draws=1,
    )
    scores = result.ranking.set_index("feature").score
    for tissue in ("normal", "tumor"):
        expected = solve_netrank(
            edges, compute_correlation(x[tissues == tissue], y[tissues == tissue])
        )
        np.testing.assert_allclose(scores[[f"p{g}|{tissue}" for g in GENES]], expected, atol=1e-6)
        assert scores[f"weak|{tissue}"] == 0


def test_coexpression_network_links_nearest_neighbors(make_planted_cohort):
    x, y = make_planted_cohort(features=20)
    correlations = x.corr().abs().mask(np.eye(20, dtype=bool))
    nearest = correlations.where(correlations.rank(axis=1, ascending=False) <= 3).stack().dropna()
    edges = nearest.rename_axis(["from", "to"]).reset_index(name="weight")
    fitted = tbio.NetRank("coexpression", neighbours=3).fit(x, y)
    np.testing.assert_allclose(
        fitted.scores_, solve_netrank(edges, compute_correlation(x, y)), atol=1e-6
    )


def test_inner_folds_select_damping(make_planted_cohort):
    x, y = make_planted_cohort(samples=90, features=600, effect=0)
    x.iloc[:, :15] += 0.45 * (y == "c1").to_numpy()[:, None]
    ring = pd.DataFrame({"a": x.columns[15:], "b": np.roll(x.columns[15:], 1)})
    module = pd.DataFrame([(a, b) for a in GENES[:15] for b in GENES[:15]], columns=["a", "b"])
    stars = pd.DataFrame({"a": np.repeat(x.columns[15:30], 38), "b": x.columns[30:]})
    chosen = [
        tbio.NetRank(network, k=15, damping=[0, 0.9]).fit(x, y).damping_
        for network in (pd.concat([ring, module]), stars)
    ]
    assert chosen == [0.9, 0]


@pytest.mark.parametrize("network", ["given", "coexpression"])
def test_ranking_is_independent_of_masked_rows_and_batch(make_planted_cohort, edges, network):
    x, y = make_planted_cohort(effect=0.5)
    ranker = tbio.NetRank(edges if network == "given" else network, k=5, damping="auto")
    masks = torch.arange(40) // 8 != torch.arange(5)[:, None]
    values, codes = torch.tensor(x.to_numpy()), torch.tensor(pd.factorize(y)[0])

    def rank_masks(masks, workers):
        data = Dataset(values, ClassOutcome(codes), x.columns.to_numpy(object))
        return ranker.rank_batch(data, masks, Runtime.create("cpu", workers))[0]

    expected = rank_masks(masks, 1)
    values[:8], codes[:8] = values[:8] * -5, 1 - codes[:8]
    assert torch.equal(rank_masks(masks[:1], 2).scores, expected.scores)


def test_works_in_grid_search(make_planted_cohort, edges):
    pipeline = make_pipeline(tbio.NetRank(edges, k=3), tbio.SVM())
    search = GridSearchCV(pipeline, {"netrank__damping": [0.99, 0.1]}, cv=3).fit(
        *make_planted_cohort()
    )
    assert search.best_estimator_[0].get_feature_names_out().tolist() == ["g0", "g1", "g2"]


def test_scores_are_read_from_r_csv(edges, write_file):
    base_scores = pd.Series(np.linspace(-0.5, 0.5, 60), GENES)
    rows = [
        f'"{index}","{gene}",{r},{0.001 if r > 0 else 0.5}'
        for index, (gene, r) in enumerate(base_scores.items())
    ]
    path = write_file("r.csv", "\r\n".join(['"GeneName","PearsonCorrelation","p.Standard"', *rows]))
    table = tbio.NetRank(edges, max_p=0.01).rank_scores(path)
    np.testing.assert_allclose(
        table.netrank[GENES], solve_netrank(edges, base_scores.abs()), atol=1e-6
    )
    assert set(table.index[:30]) == set(GENES[30:])
    assert table.netrank[:30].is_monotonic_decreasing


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"network": None}, "needs a network"),
        ({"network": CHAIN}, "Only 0 of the 60 genes"),
        ({"damping": 1}, "damping=1 must be"),
        ({"damping": []}, "damping="),
        ({"damping": "half"}, "damping='half'"),
        ({"correlation": "kendall"}, "pearson or spearman"),
    ],
)
def test_invalid_parameters_are_rejected(make_planted_cohort, edges, settings, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.NetRank(**{"network": edges} | settings).fit(*make_planted_cohort())


def test_published_example_satisfies_netrank_equation_on_string(public_data_directory):
    directory = public_data_directory / "network"
    network = tbio.read_network(directory / "string.v11.5.min700.symbols.links.txt.gz")
    scores = directory / "netrank_example/stdCorrResults_GSE11121_stdcor.csv.gz"
    table = tbio.NetRank(network).rank_scores(scores)
    assert len(table) == 14_207
    table = table.set_axis(network.index.find_indices(table.index)).drop(-1)
    edges = pd.DataFrame({"from": network.edges[0], "to": network.edges[1], "w": network.weights})
    edges = edges[edges["from"].isin(table.index) & edges["to"].isin(table.index)]
    transition = edges.w / edges.groupby("from").w.transform("sum")
    term = (transition * edges["from"].map(table.netrank)).groupby(edges["to"]).sum()
    expected = (table.score.abs() + term.reindex(table.index, fill_value=0)) / 2
    np.testing.assert_allclose(table.netrank, expected, atol=1e-6, rtol=0)
