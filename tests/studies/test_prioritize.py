import json
import pickle
from dataclasses import replace
from unittest.mock import patch

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats.contingency import association, crosstab
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score

import tbio
from experiments.genome import load_public_genome
from tbio.evaluation.matched import assign_strata, compute_matched_auroc
from tbio.execution.runtime import Runtime
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.linear import sparse_logistic
from tbio.kernels.linear.sparse_logistic import CenteredFeatures, solve_sparse_logistic
from tbio.kernels.sparse import SparseRows
from tbio.preprocessing.genes import RandomWalkProximity
from tbio.settings.common import CrossValidation
from tbio.settings.prioritize import PrioritizeSettings
from tbio.studies.prioritize.annotated_network import AnnotatedNetwork
from tbio.studies.prioritize.inputs import InputMatcher
from tbio.studies.prioritize.key_terms import TermSelector, partition_genes
from tbio.studies.prioritize.methods import METHODS
from tbio.studies.prioritize.problem import PrioritizationProblem
from tbio.studies.prioritize.simulation import simulate_genome
from tests.command import read_tsv, run_tbio

FAST_OPTIONS = {
    "selection": tbio.TermSelection(max_features=8, folds=3),
    "folds": 3,
    "cache": False,
}


@pytest.fixture(scope="module")
def simulation():
    return simulate_genome(600)


@pytest.fixture(scope="module")
def result(simulation):
    inputs = (
        simulation.network,
        simulation.gene_sets,
        [*simulation.positives, "ABSENT"],
        ["planted0", "GENE7"],
    )
    return tbio.prioritize_genes(*inputs, **FAST_OPTIONS)


@pytest.fixture(scope="module")
def problem(simulation):
    network, runtime = simulation.network.undirected(), Runtime.create("cpu")
    annotation = simulation.gene_sets.annotate_genes(network.index, "the network")
    selection, y = FAST_OPTIONS["selection"], network.genes.isin(simulation.positives).astype(int)
    options = PrioritizeSettings(selection=selection, cache=False)
    annotated = AnnotatedNetwork.from_gene_sets(network, annotation, options, runtime)
    selector = TermSelector(annotated, y, selection, tbio.Dagging(), 0)
    splits = InputMatcher(network).build_splits(y, None, CrossValidation(folds=3), 0)
    known = torch.from_numpy(np.flatnonzero(y))
    proximity = RandomWalkProximity.from_seeds(annotated.graph, known, runtime)
    return PrioritizationProblem(annotated, y, splits, proximity, selector, 0)


def test_report_is_written_from_a_result_without_tensors(result, tmp_path):
    assert b"torch" not in pickle.dumps(result)
    tbio.write_report(result, tmp_path)
    summary = json.loads((tmp_path / "summary.json").read_text())
    assert (summary["n_genes"], summary["n_terms"]) == (600, 72)
    assert read_tsv(tmp_path / "terms.tsv").term.tolist() == result.terms.term.tolist()


def test_planted_genes_and_terms_rank_first(simulation, result):
    assert result.candidates.gene[:10].str.startswith("PLANTED").mean() >= 0.8
    assert result.terms.term[:3].str.startswith("PLANTED").all()
    assert result.held_out["auprc"] > 2 * result.baselines["degree"]["auprc"]
    assert set(result.candidates.gene) == set(simulation.network.genes) - {
        *simulation.positives,
        "PLANTED0",
        "GENE7",
    }
    assert result.unmatched.to_numpy().tolist() == [["positives", "ABSENT"]]
    folds = result.predictions.groupby("fold")
    precisions = [average_precision_score(f.truth == "known", f.probability) for _, f in folds]
    assert result.held_out["auprc"] == pytest.approx(np.mean(precisions))


def test_candidate_evidence_matches_inputs(simulation, result):
    graph = nx.from_pandas_edgelist(simulation.network.to_frame())
    scores = tbio.NeighborEnrichment(simulation.network, simulation.gene_sets).set_output(
        transform="pandas"
    )
    top = result.candidates.head(20)
    significant = scores.fit_transform(top.gene) > -np.log10(0.05)
    assert top.key_terms.tolist() == significant[result.terms.term].sum(axis=1).tolist()
    for index, row in top.iterrows():
        known = set(graph[row.gene]) & set(simulation.positives)
        assert row.n_known_neighbors == len(known)
        assert set(filter(None, row.known_neighbors.split(", "))) <= known
        assert all(row.gene in simulation.gene_sets[t] for t in row.own_terms.split("; ") if t)
        assert all(significant.loc[index, t] for t in row.neighbor_terms.split("; ") if t)
    assert top.neighbor_terms.str.contains("PLANTED").mean() > 0.7


def test_published_protocol_tables_match_its_steps(simulation, problem, result):
    peaks = result.partitions
    assert peaks.other_genes.sum() == 600 - len(simulation.positives)
    assert np.ptp(peaks.other_genes) <= 1
    assert peaks.mcc.tolist() == result.ifs.groupby("partition").mcc.max().tolist()
    assert set(result.terms.term) == set(result.ranking.term[result.ranking.optimal])
    genes = partition_genes(problem.selector.settings, problem.y, 0)[0]
    encoder = tbio.NeighborEnrichment(simulation.network, simulation.gene_sets)
    scores = encoder.fit_transform(simulation.network.genes[genes]).T
    terms = torch.arange(len(scores)).flip(0)
    repeated = problem.annotated_network.compute_enrichment_scores(
        terms, torch.from_numpy(genes), Runtime.create("cpu")
    )
    np.testing.assert_allclose(repeated.T, scores[terms], rtol=1e-6, atol=1e-9)
    states = pd.DataFrame(
        np.digitize(scores, -np.log10([0.05, 0.001])), problem.annotated_network.terms.index
    )
    states = states[states.nunique(axis=1) > 1]
    expected = states.apply(lambda row: association(crosstab(row, problem.y[genes]).count), axis=1)
    first = result.ranking[result.ranking.partition == 1].set_index("term").cramers_v
    assert first.to_dict() == pytest.approx(expected[expected >= 0.1].to_dict())
    branch = result.terms.term.str.extract(r":(\d+)")[0].astype(int) % 12
    counted = result.go_branches.set_index("term").frequency
    assert counted[counted > 0].to_dict() == branch.value_counts().add_prefix("BRANCH:").to_dict()
    assert set(result.go_graph.term[result.go_graph.is_key]) == set(result.terms.term)


def relabel_problem(problem, y):
    proximity = RandomWalkProximity.from_seeds(
        problem.annotated_network.graph, torch.from_numpy(np.flatnonzero(y)), Runtime.create("cpu")
    )
    return replace(problem, y=y, proximity=proximity, selector=replace(problem.selector, y=y))


@pytest.mark.parametrize("method", METHODS)
def test_fold_scores_do_not_depend_on_test_labels(problem, method):
    tested, y = problem.splits.test_splits[0].rows, problem.y.copy()
    y[tested] = np.roll(y[tested], 7)
    before, after = (
        METHODS[method](case, Runtime.create("cpu", 1)).held_out.probabilities[:, 1].numpy()
        for case in (problem, relabel_problem(problem, y))
    )
    np.testing.assert_allclose(after[: len(tested)], before[: len(tested)], atol=2e-3)
    assert np.abs(after - before).max() > 0.05


def test_training_label_does_not_leak_into_own_features(problem):
    y = problem.y.copy()
    gene = np.flatnonzero(y)[0]
    y[gene] = 0
    before, after = (
        t.proximity.compute_features(problem.train) for t in (problem, relabel_problem(problem, y))
    )
    np.testing.assert_allclose(after[:, gene], before[:, gene], atol=1e-5)
    assert (after - before).abs().max() > 0.1


def test_random_walk_matches_networkx_pagerank(simulation, problem):
    genes = simulation.network.genes
    seeds = genes[(problem.y == 1) & problem.splits.train[0].numpy()]
    graph = nx.from_pandas_edgelist(simulation.network.to_frame(), edge_attr="weight")
    expected = pd.Series(nx.pagerank(graph, 0.5, dict.fromkeys(seeds, 1), tol=1e-12)).drop(seeds)
    actual = pd.Series(
        problem.proximity.compute_visits(problem.train)[:, 0].numpy() / len(seeds), genes
    )
    np.testing.assert_allclose(actual[expected.index], expected, atol=1e-5)


@given(st.integers(0, 999), st.sampled_from([3, 40, 100]), st.sampled_from([1, 3]))
@settings(max_examples=10)
def test_sparse_regression_matches_scikit_learn(seed, feature_count, problem_count):
    rng, shape = np.random.default_rng(seed), (300, feature_count)
    x, dense = rng.random(shape) * (rng.random(shape) < 0.2), rng.normal(size=(300, problem_count))
    y = x[:, :6].sum(1) + dense[:, 0] + rng.normal(size=300) > 1
    train = rng.random(dense.shape) < 0.8
    scales = rng.choice([0, 2], (feature_count, problem_count))
    shared = CenteredFeatures.from_columns(SparseRows.from_dense(torch.tensor(x.T).float()))
    arguments = (torch.tensor(part).float() for part in (dense[None], y, train, scales))
    weights, slopes, intercepts = map(np.asarray, solve_sparse_logistic(shared, *arguments))
    logits = x @ weights + dense * slopes + intercepts
    for actual, covariate, rows, scale in zip(logits.T, dense.T, train.T, scales.T, strict=True):
        design = np.c_[x * scale, covariate]
        oracle = LogisticRegression(tol=1e-8, max_iter=1000).fit(design[rows], y[rows])
        np.testing.assert_allclose(actual, oracle.decision_function(design), atol=0.1)


@given(st.integers(0, 999), st.integers(2, 9))
def test_sparse_products_are_independent_of_the_thread_count(seed, workers):
    generator = torch.Generator().manual_seed(seed)
    x, values = (torch.randn(shape, generator=generator) for shape in [(7, 12), (12, 3)])
    matrix = SparseRows.from_dense(x, 1)
    with patch.object(sparse_logistic, "_MIN_ENTRIES_PER_THREAD", 1):
        serial, threaded = (
            CenteredFeatures.from_columns(matrix, BlockExecutor(workers=count))
            for count in (1, workers)
        )
        assert torch.equal(threaded.multiply_transposed(values), serial.multiply_transposed(values))
    dense = matrix.to_dense()
    assert torch.equal(matrix.drop_empty_rows().to_dense(), dense[dense.any(1)])


def test_matched_auroc_compares_within_strata(problem):
    predictions = problem.score_baselines()["random_walk"]
    stratum = assign_strata([problem.annotated_network.network.degree])
    score, group = (
        predictions.scores[:, 1].numpy(),
        100 * predictions.fold.numpy() + stratum[predictions.rows],
    )
    y = predictions.y.numpy()
    competitors = [
        (score[index], score[(group == group[index]) & (y == 0)]) for index in np.flatnonzero(y)
    ]
    expected = np.mean(
        [np.mean((actual > others) + (actual == others) / 2) for actual, others in competitors]
    )
    assert compute_matched_auroc(predictions, stratum) == pytest.approx(expected)


def test_result_is_independent_of_cache_and_threads(simulation, result, tmp_path):
    def run_study(sets, workers):
        options = FAST_OPTIONS | {
            "cache": tmp_path,
            "runtime": Runtime.create("cpu", workers),
        }
        return tbio.prioritize_genes(simulation.network, sets, simulation.positives, **options)

    for workers in (1, 2):
        pd.testing.assert_frame_equal(run_study(simulation.gene_sets, workers).known, result.known)
    assert len(list(tmp_path.iterdir())) == 1
    assert not run_study({**simulation.gene_sets, "TERM:5": simulation.positives}, 1).known.equals(
        result.known
    )
    assert len(list(tmp_path.iterdir())) == 2


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"positives": ["TP53", "RB1"]}, "Only 0 of the 2 known genes"),
        ({"positives": ["GENE7", "GENE8"]}, "needs at least 10"),
        ({"gene_sets": {"set": ["1", "2"]}}, "`names`"),
        ({"method": "forest"}, "logistic, gnn or count"),
    ],
)
def test_invalid_input_is_rejected(simulation, change, message):
    with pytest.raises(tbio.InputError, match=message):
        tbio.prioritize_genes(**vars(simulation) | change)


def test_empty_term_selection_is_not_an_error(simulation):
    strict = FAST_OPTIONS | {"selection": tbio.TermSelection(min_cramers_v=1)}
    actual = tbio.prioritize_genes(**vars(simulation), method="count", **strict)
    assert actual.terms.empty
    assert (actual.published_protocol["mcc"], actual.held_out["auroc"]) == (0, 0.5)


def test_paper_preset_runs_from_files(simulation, tmp_path):
    simulation.network.to_frame().to_csv(tmp_path / "my edges (1).csv", index=False)
    lines = [[term, f"=<b>{term}", *genes] for term, genes in simulation.gene_sets.items()]
    for name, part in (("a b.gmt", lines[::2]), ("c.gmt", lines[1::2])):
        (tmp_path / name).write_text("\n".join(map("\t".join, part)))
    (tmp_path / "known.txt").write_text("\n".join(simulation.positives))
    data = ["data.network=my edges (1).csv", "data.gene_sets=[a b.gmt, c.gmt]"]
    quick = ["ifs.max_features=5", "cv.folds=3", "terms.partitions=2", "cache=false", "out=run"]
    assert (
        "data.positives=FILE"
        in run_tbio(tmp_path, "experiment=paper/tsg", *data, succeeds=False).stderr
    )
    run_tbio(tmp_path, "experiment=paper/tsg", *data, "data.positives=known.txt", *quick)
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["held_out"] == summary["methods"]["count"]
    assert read_tsv(tmp_path / "run/ifs.tsv").k.tolist() == [1, 2, 3, 4, 5] * 2
    assert set(summary["baselines"]) == {"majority", "degree", "annotation_count", "random_walk"}
    assert read_tsv(tmp_path / "run/candidates.tsv").columns[:3].tolist() == [
        "rank",
        "gene",
        "score",
    ]
    assert read_tsv(tmp_path / "run/terms.tsv").name[0].startswith("'=<b>PLANTED")
    assert "<b>" not in (tmp_path / "run/report.html").read_text()


@pytest.mark.usefixtures("public_data_directory")
def test_tumour_suppressors_are_found_in_the_public_data():
    selection = tbio.TermSelection(max_features=1, max_partitions=1)
    actual = tbio.prioritize_genes(*load_public_genome(), selection=selection, folds=3, cache=False)
    sizes = len(actual.predictions), actual.key_terms.term_count, len(actual.known)
    assert sizes == (16_973, 22_402, 991)
    assert actual.held_out["auprc"] > actual.baselines["random_walk"]["auprc"] + 0.06
    assert actual.matched_auroc["degree"] == pytest.approx(0.5, abs=0.04)
