import json

import networkx as nx
import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import average_precision_score, roc_auc_score

import tbio
from tbio.data.gene_features import GeneFeatures
from tbio.data.network_union import merge_networks
from tbio.io.gene_tables import as_gene_table, read_gene_table
from tbio.io.network import as_network
from tbio.kernels.graph.embedding import average_neighbors, smooth_symmetrically
from tbio.rankers.node_map import build_network_graph
from tbio.studies.prioritize.simulation import simulate_genome
from tests.command import read_tsv, run_tbio

SELECTION = tbio.TermSelection(max_features=3, folds=3, max_partitions=1)


@pytest.fixture(scope="module")
def genome():
    return simulate_genome(500)


@pytest.fixture(scope="module")
def inputs(genome):
    """120 known and 240 negative genes, which only the feature `mutation` distinguishes."""
    rng = np.random.default_rng(0)
    genes = pd.Index(rng.permutation(genome.network.genes))
    features = pd.DataFrame(rng.normal(size=(500, 3)), genes, ["noise", "mutation", "other"])
    features.iloc[:120, 1] += 2
    features.iloc[-10:, 1] += 4
    folds = {"first": np.arange(360) % 3, "second": np.arange(360) // 7 % 3}
    return {
        "network": genome.network,
        "positives": genes[:120],
        "negatives": genes[120:360],
        "features": features,
        "test_folds": pd.DataFrame(folds, genes[:360]) + 1,
    }


@pytest.fixture(scope="module")
def result(inputs):
    return tbio.prioritize_genes(**inputs)


def compute_mean_metric(predictions, metric):
    folds = predictions.groupby(["repeat", "fold"])
    return np.mean([metric(fold.truth == "known", fold.probability) for _, fold in folds])


def test_labelled_genes_are_scored_on_the_given_folds(inputs, result):
    folds = result.predictions.pivot(index="id", columns="repeat", values="fold")
    np.testing.assert_array_equal(folds, inputs["test_folds"].sort_index())
    expected = compute_mean_metric(result.predictions, average_precision_score)
    assert result.held_out["auprc"] == pytest.approx(expected)
    assert result.held_out["auroc"] > 0.85
    assert (result.terms, result.published_protocol, result.caveats) == (None, {}, [])


def test_unlabelled_genes_are_ranked_with_their_features(inputs, result):
    genes, top = inputs["features"].index, result.candidates.head(10)
    assert set(result.candidates.gene) == set(genes[360:])
    assert top.gene.isin(genes[-10:]).sum() >= 7
    values = inputs["features"].mutation[top.gene]
    assert top.features.str.split("; ").str[0].tolist() == [f"mutation = {v:.3g}" for v in values]


def test_only_the_informative_source_adds_evidence(result):
    evidence = result.evidence.set_index("source")
    assert evidence.index[evidence.low > 0].tolist() == ["features"]
    first_repeat = result.predictions[result.predictions.repeat == 1]
    expected = compute_mean_metric(first_repeat, average_precision_score)
    np.testing.assert_allclose(evidence.auprc, expected)


def test_poorly_studied_genes_match_a_direct_computation(genome, result):
    degree = pd.Series(genome.network.degree, genome.network.genes)
    genes = degree.index[degree <= degree.sort_values().iloc[499 // 3]]
    expected = compute_mean_metric(
        result.predictions[result.predictions.id.isin(genes)], roc_auc_score
    )
    assert result.poorly_studied.metrics["ensemble"]["auroc"] == pytest.approx(expected)
    candidates = result.candidates.gene
    assert list(result.poorly_studied_candidates.gene) == list(candidates[candidates.isin(genes)])


@pytest.mark.parametrize("method", ["ensemble", "logistic", "gnn"])
def test_changing_test_labels_changes_nothing_learned_for_their_fold(genome, inputs, method):
    folds = inputs["test_folds"][["first"]]
    tested = folds.index[folds["first"] == 3]
    options = inputs | {
        "gene_sets": genome.gene_sets,
        "features": inputs["features"].iloc[30:],
        "test_folds": folds,
        "method": method,
        "selection": SELECTION,
        "cache": False,
    }
    flipped = {
        name: inputs[name].symmetric_difference(tested[::4]) for name in ("positives", "negatives")
    }
    before, after = (
        tbio.prioritize_genes(**options | labels).predictions.set_index("id")
        for labels in ({}, flipped)
    )
    assert (before.truth != after.truth).sum() == len(tested[::4])
    change = (before.probability - after.probability).abs()
    assert change[tested].max() == 0
    assert change.max() > 0.05
    assert roc_auc_score(before.truth == "known", before.probability) > 0.6


def test_table_coverage_is_reported_and_not_learned(inputs):
    covered = inputs["positives"].append(inputs["negatives"][:60])
    changes = {
        "features": inputs["features"].loc[covered, ["noise", "other"]],
        "test_folds": inputs["test_folds"][["first"]],
    }
    actual = tbio.prioritize_genes(**inputs | changes)
    assert (
        "Merely having a row in `features` predicts the label, with AUROC 0.88" in actual.caveats[0]
    )
    assert actual.held_out["auroc"] == pytest.approx(0.5, abs=0.12)


def test_each_network_is_a_source_of_evidence(genome, inputs):
    known = inputs["positives"]
    ring = pd.DataFrame({"source": known.str.lower(), "target": np.roll(known, 1)})
    ring.loc[len(ring)] = "NEW", known[0]
    actual = tbio.prioritize_genes(
        [genome.network, ring], positives=known, negatives=inputs["negatives"], folds=3
    )
    evidence = actual.evidence.set_index("source")
    assert evidence.index[evidence.low > 0].tolist() == ["network_2"]
    assert actual.gene_count == 501
    assert actual.candidates.score.notna().all()


def test_network_union_matches_networkx():
    tables = [
        pd.DataFrame({"source": list(sources), "target": list(targets), "weight": weights})
        for sources, targets, weights in [("BBD", "CDE", [1, 0.2, 1]), ("DAB", "BEC", [1, 1, 0.5])]
    ]
    union, parts = merge_networks([as_network(table) for table in tables])
    for network, table in zip([union, *parts], [pd.concat(tables), *tables], strict=True):
        actual, expected = (
            nx.from_pandas_edgelist(edges.sort_values("weight"), edge_attr="weight")
            for edges in (network.to_frame(), table)
        )
        assert nx.utils.graphs_equal(actual, expected)
        assert list(network.genes) == list("ABCDE")


def test_propagation_matches_dense_products(genome):
    network = genome.network
    adjacency = np.zeros((500, 500))
    adjacency[tuple(network.edges)] = network.weights
    strength, values = adjacency.sum(1, keepdims=True), torch.linspace(0, 1, 1000).view(500, 2)
    graph = build_network_graph(network, True, torch.device("cpu"))
    for kernel, matrix in [
        (average_neighbors, adjacency / strength),
        (smooth_symmetrically, adjacency / np.sqrt(strength * strength.T)),
    ]:
        np.testing.assert_allclose(kernel(graph, values), matrix @ values.numpy(), rtol=1e-4)


@settings(max_examples=20, derandomize=True, deadline=None)
@given(st.integers(0, 1000), st.floats(0, 0.9))
def test_imputation_uses_only_training_genes(seed, missing_fraction):
    rng = np.random.default_rng(seed)
    is_missing = (rng.random((40, 3)) < missing_fraction) & (np.arange(40) > 1)[:, None]
    features = GeneFeatures(pd.DataFrame(rng.lognormal(size=(40, 3))).mask(is_missing), seed)
    is_training = torch.arange(40) % 3 < 2
    imputed = features.impute_values(is_training).T
    draws = features.draw_imputations(is_training, torch.arange(40), 4).permute(2, 1, 0)
    columns = features.values.T, imputed, draws, torch.tensor(is_missing).repeat(1, 2).T
    for values, actual, drawn, missing in zip(*columns, strict=True):
        donors = values[is_training & ~missing]
        assert actual[~missing].equal(values[~missing])
        assert (drawn[~missing] == values[~missing, None]).all()
        assert np.isin(drawn[missing], donors).all()
        assert np.isin(actual[is_training], donors).all()
        np.testing.assert_allclose(actual[missing & ~is_training], donors.mean(), atol=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "gene\trate\tcount\nTP53\t0.5\t3\nSEPT2\tNA\t-1\n",
        '"","rate","count"\n"TP53",0.5,3\n"SEPT2",,-1\n',
        "rate\tcount\nTP53\t0.5\t3\nSEPT2\tNA\t-1\n",
        "\ufeffEntrez;Symbol;rate;note;count\r\n7157;TP53;0,5;a;3\r\n4735;2-Sep;#N/A;b;-1\r\n",
    ],
)
def test_gene_table_is_read_as_users_save_it(tmp_path, text):
    (tmp_path / "table.csv").write_text(text, encoding="utf-8", newline="")
    expected = pd.DataFrame({"rate": [0.5, np.nan], "count": [3.0, -1]}, ["TP53", "SEPT2"])
    for table in (tmp_path / "table.csv", expected, expected.reset_index(names="gene")):
        actual = as_gene_table(table, "features").values
        pd.testing.assert_frame_equal(actual, expected, check_names=False)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gene\trate\nA\t1\nB\t<0.1\nC\t2\n", "gives B the value '<0.1'"),
        ("gene\trate\nA\t1\nB\tInf\n", "finite number"),
        ("gene\tnote\nA\tx\nB\ty\n", "no numeric column"),
        ("A\t0.5\nB\t0.25\nC\t1\n", "Add a header"),
    ],
)
def test_invalid_gene_table_is_rejected(tmp_path, text, message):
    (tmp_path / "table.tsv").write_text(text)
    with pytest.raises(tbio.InputError, match=message):
        read_gene_table(tmp_path / "table.tsv")


def test_inconsistent_inputs_are_rejected(inputs):
    folds, features = inputs["test_folds"], inputs["features"]
    for change, message in [
        ({"negatives": features.index[119:]}, "`positives` and `negatives` share"),
        ({"negatives": None}, "no fold for 140 labelled genes"),
        ({"test_folds": folds % 2}, "at least 3 folds"),
        ({"test_folds": pd.concat([folds, folds[:1] + 1])}, "in several folds"),
        ({"features": features.assign(label=np.arange(500) < 120)}, "restates the label"),
        ({"features": features * 0}, "No column of `features` varies"),
        ({"features": features.add_prefix("X", axis=0)}, "Only 0 of the 500"),
        ({"method": "count"}, "needs `gene_sets`"),
    ]:
        with pytest.raises(tbio.InputError, match=message):
            tbio.prioritize_genes(**inputs | change)


def test_command_line_matches_python(genome, inputs, result, tmp_path):
    genome.network.to_frame().to_csv(tmp_path / "network.csv", index=False)
    inputs["features"][::-1].to_csv(tmp_path / "features.csv")
    inputs["test_folds"].to_csv(tmp_path / "folds.csv")
    for name in ("positives", "negatives"):
        (tmp_path / f"{name}.csv").write_text("\n".join(inputs[name]))
    keys = "network", "features", "folds", "positives", "negatives"
    run_tbio(tmp_path, "experiment=prioritize", *(f"data.{k}={k}.csv" for k in keys), "out=run")
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["held_out"] == pytest.approx(result.held_out, abs=1e-3)
    assert (summary["n_genes"], summary["poorly_studied"]["measure"]) == (500, "degree")
    assert list(read_tsv(tmp_path / "run/evidence.tsv").source) == list(result.evidence.source)
    assert len(read_tsv(tmp_path / "run/poorly_studied.tsv")) == len(
        result.poorly_studied_candidates
    )
    assert "mutation = " in (tmp_path / "run/report.html").read_text()
