import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import CensoredData, hypergeom, logrank

import tbio
from tbio.io.network import as_network
from tbio.studies.explain.subnetwork import connect_genes
from tbio.studies.simulations import simulate_paired_cohort, with_simulated_context

FAST_OPTIONS = {"max_features": 10, "random_draws": 2, "published_folds": 3}


@pytest.fixture(scope="module")
def paired_study():
    cohort = with_simulated_context(simulate_paired_cohort(200))
    result = tbio.find_signature(
        cohort.values,
        cohort.labels,
        groups=cohort.patients,
        tissues=cohort.tissues,
        positive_label="invasion",
        size=10,
        **FAST_OPTIONS,
    )
    return cohort, result


def compute_scipy_log_rank(values, time, censored):
    high = values > values.median()
    halves = (values.notna() & ~high, high)
    return logrank(*(CensoredData.right_censored(time[h], censored[h]) for h in halves)).pvalue


def test_each_tissue_finds_its_planted_set(paired_study):
    cohort, result = paired_study
    table = tbio.explain_signature(result, gene_sets=cohort.gene_sets).enrichment
    best = table.groupby("tissue").first()
    assert best.term[["adjacent", "tumor"]].tolist() == ["PLANTED_adjacent", "PLANTED_tumor"]
    assert (best.fdr < 0.01).tolist() == [True, False, True]
    assert_allclose(
        table.p_value, hypergeom.sf(table.overlap - 1, 200, table["size"], table.list_size)
    )


def test_enrichment_background_is_the_selectable_genes(make_planted_cohort):
    x, y = make_planted_cohort(features=30)
    x.iloc[2:, 20:25] = np.nan
    symbols = {f"g{n}": f"G{n}" for n in range(25)} | {"g1": "G0", "g2": "G2 /// FAMILY"}
    result = tbio.find_signature(x, y, genes=symbols, size=3, **FAST_OPTIONS)
    sets = {"set": ["g0", "G2", "FAMILY", "G7", "G21", "UNMEASURED"]}
    actual = tbio.explain_signature(result, gene_sets=sets)
    assert actual.n_background == 19
    assert actual.enrichment[["size", "overlap", "list_size"]].to_numpy().tolist() == [[3, 2, 2]]
    with pytest.raises(tbio.InputError, match="`platform`"):
        tbio.explain_signature(result, gene_sets={"set": ["TP53", "MYC"]})


def test_survival_is_tested_once_for_each_patient(paired_study):
    cohort, result = paired_study
    on_tumours = cohort.time[cohort.tissues == "tumor"].iloc[::-1]
    actual = tbio.explain_signature(result, time=on_tumours, event=cohort.event)
    time, status = (
        column.groupby(cohort.patients).first() for column in (cohort.time, cohort.event)
    )
    for row in actual.gene_survival.tests.itertuples():
        values = cohort.values[row.gene][cohort.tissues == row.tissue].set_axis(time.index)
        assert row.p_value == pytest.approx(compute_scipy_log_rank(values, time, status == "alive"))
    (score,) = actual.score_survival.tests.itertuples()
    held_out = result.predictions.set_index("id").probability.sort_index()
    assert score.p_value == pytest.approx(compute_scipy_log_rank(held_out, time, status == "alive"))
    assert (score.patients, score.hazard_ratio > 1, score.p_value < 0.05) == (50, True, True)
    assert actual.label_p_value < 0.01
    with pytest.raises(tbio.InputError, match="one time and one event"):
        tbio.explain_signature(result, time=np.arange(100), event=cohort.event)


def test_paired_normals_and_missing_values_are_excluded_from_survival(make_planted_cohort):
    x, y = make_planted_cohort()
    x.iloc[1:8, 0] = np.nan
    patients = pd.Series(np.arange(40) // 2, index=x.index)
    time, event = (patients * 7) % 20 + 1, patients % 3 > 0
    result = tbio.find_signature(x, y, groups=patients, size=3, positive_label="c1", **FAST_OPTIONS)
    tests = tbio.explain_signature(result, time=time, event=event).gene_survival.tests
    first, tumours = tests.set_index("gene").loc["g0"], y == "c1"
    assert first.patients == 16
    assert first.p_value == pytest.approx(
        compute_scipy_log_rank(x.g0[tumours], time[tumours], ~event[tumours])
    )


def test_label_equal_to_event_is_flagged_as_circular(make_planted_cohort):
    x, y = make_planted_cohort()
    result = tbio.find_signature(x, y, size=3, **FAST_OPTIONS)
    events_first = np.arange(40) + 100 * (y == "c0")
    actual = tbio.explain_signature(result, time=events_first, event=y, event_label="c1")
    assert "circular" in actual.caveats[0]
    with pytest.raises(tbio.InputError, match="censored before the last event"):
        tbio.explain_signature(result, time=np.arange(40), event=y, event_label="c1")


def test_find_signature_gives_its_network_to_netrank(make_planted_cohort):
    x, y = make_planted_cohort()
    edges = pd.DataFrame({"source": x.columns[:-1], "target": x.columns[1:]})
    result = tbio.find_signature(x, y, tbio.NetRank(), network=edges, size=3, **FAST_OPTIONS)
    expected = tbio.NetRank(network=edges).fit(x, y).order_
    assert result.ranking["feature"].tolist() == x.columns[expected].tolist()
    assert result.explanation.subnetwork.links == 2


def test_connectors_join_components_in_order_of_specificity():
    edges = [
        ("A", "B"),
        ("A", "C"),
        ("A", "redundant"),
        ("B", "redundant"),
        ("C", "link"),
        ("D", "link"),
    ]
    edges += [("hub", gene) for gene in ["A", "D", "E", *(f"other{n}" for n in range(30))]]
    network = as_network(pd.DataFrame(edges))
    nodes, measured = network.index.find_indices("ABCDE"), np.arange(len(network.genes))
    single, unlimited = (connect_genes(network, nodes, measured, limit) for limit in (1, 10))
    assert single.genes.gene.tolist() == [*"ABCDE", "link"]
    assert single.genes.cluster.tolist() == [1, 1, 1, 1, 2, 1]
    assert unlimited.genes.gene[5:].tolist() == ["link", "hub"]
    assert (unlimited.hubs, unlimited.links, len(unlimited.edges)) == (["A"], 2, 7)


def test_planted_connector_and_hubs_are_found(paired_study):
    cohort, result = paired_study
    part = tbio.explain_signature(result, network=cohort.network).subnetwork
    assert part.genes.query("role == 'connector'").gene.iloc[0] == "GENE10"
    assert "PLANTED_adjacent_1" in part.hubs
    assert part.p_value < 0.01
    planted = part.genes[
        part.genes.gene.str.startswith("PLANTED") & (part.genes.role == "signature")
    ]
    assert (planted.gene.str.split("_").str[1] == planted.tissue).all()
