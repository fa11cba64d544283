import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import tbio
from experiments.benchmarks.inputs import write_cohorts
from tbio.execution.runtime import Runtime
from tbio.io.cohort_table import read_cohort_table
from tbio.io.network import as_network
from tbio.report.consensus_verdict import build_consensus_verdict
from tbio.studies.cohort_simulation import simulate_cohorts
from tbio.studies.consensus.collection import build_cohort_collection
from tbio.studies.consensus.votes import select_universal_signature
from tests.command import read_tsv, run_tbio

FAST_OPTIONS = {"size": 20, "repeats": 1, "random_draws": 4, "permutations": 32}


@pytest.fixture(scope="module")
def simulation():
    return simulate_cohorts(6, 3, 60, 600)


@pytest.fixture(scope="module")
def network(simulation):
    return as_network(simulation.edges)


@pytest.fixture(scope="module")
def result(simulation, network):
    annotations = {"gene_sets": simulation.gene_sets, "gene_lists": simulation.gene_lists}
    return tbio.find_consensus(simulation.cohorts, network, **annotations, **FAST_OPTIONS)


def test_planted_genes_are_recovered_and_transfer(result):
    assert result.signature.gene.head(10).str.startswith("PLANTED").all()
    assert result.gains["random"].low > 0
    assert result.gains["hubs"].difference > 0.1
    assert set(result.held_out) == {"auroc", "c_index", "spearman"}
    assert min(result.held_out["auroc"], result.held_out["c_index"]) > 0.7
    assert (result.signature.fdr.head(10) < 0.05).all()


def test_output_tables_are_consistent(result):
    actual = result.cohort_signatures.query("method == 'ranker'")
    sets = actual.groupby("cohort").gene.agg(set)
    assert (actual.p_value < 0.01).all()
    assert result.union_sizes["ranker"] == actual.gene.nunique()
    for first, second in result.overlaps["ranker"].stack().index:
        assert result.overlaps["ranker"].loc[first, second] == len(sets[first] & sets[second])
    votes = result.type_signatures.gene.value_counts()
    assert result.signature.score.tolist() == votes[result.signature.gene].tolist()
    assert result.signature.score.tolist() == votes.head(20).tolist()


def test_cohort_signature_matches_netrank(simulation, network, result):
    cohort = simulation.cohorts[0]
    fitted = tbio.NetRank(network, max_p=0.01).fit(cohort.values, cohort.phenotype)
    actual = result.cohort_signatures.query("method == 'ranker' and cohort == @cohort.name")
    assert actual.gene.tolist() == cohort.values.columns[fitted.order_[: len(actual)]].tolist()


def test_gene_sets_and_lists_add_their_columns(simulation, result):
    signature, drivers = (
        result.signature.set_index("gene"),
        simulation.gene_lists["simulated drivers"],
    )
    expected = drivers.set_index("gene")["mutation frequency"].reindex(signature.index)
    actual = signature["simulated drivers: mutation frequency"].astype(float)
    np.testing.assert_array_equal(actual, expected)
    assert result.comparisons["list_overlaps"].overlap[0] == expected.count() > 0
    assert result.comparisons["set_overlaps"].term[0] == "planted set"
    inside = simulation.edges[
        simulation.edges.iloc[:, :2].isin(simulation.gene_sets["planted set"]).all(axis=1)
    ]
    pairs = {frozenset(pair) for pair in inside.iloc[:, :2].to_numpy() if pair[0] != pair[1]}
    for row in result.comparisons["set_members"].query("term == 'planted set'").itertuples():
        assert row.degree == sum(row.gene in pair for pair in pairs)


def simulate_coexpressed_noise(seed):
    """Three cohorts whose 20 gene sets are co-expression modules, unrelated to the labels."""
    rng = np.random.default_rng(seed)
    genes = np.array([f"G{index}" for index in range(200)])
    cohorts = {}
    for name in "abc":
        values = rng.normal(size=(30, 20)).repeat(10, 1) + rng.normal(0, 0.4, (30, 200))
        cohorts[name] = pd.DataFrame(values, columns=genes), np.arange(30) % 2, name
    edges = pd.DataFrame({"first": genes, "second": rng.permutation(genes)})
    sets = {f"module {index}": list(row) for index, row in enumerate(genes.reshape(20, 10))}
    return cohorts, edges, sets


def test_set_fdr_is_controlled_for_coexpressed_genes():
    options = FAST_OPTIONS | {"random_draws": 1, "folds": 3, "permutations": 40}
    discoveries = []
    for seed in range(12):
        cohorts, edges, sets = simulate_coexpressed_noise(seed)
        ranker = tbio.NetRank(damping=0.1, max_p=0.2)
        result = tbio.find_consensus(cohorts, edges, ranker, gene_sets=sets, **options)
        table = result.comparisons["set_overlaps"]
        discoveries.append([table.fdr.min() < 0.05, table.p_value.min() < 0.05 / len(table)])
    by_permutation, by_bonferroni = np.sum(discoveries, 0)
    assert by_permutation <= 2
    assert by_bonferroni >= 6


def test_planted_set_is_significant_and_fdr_needs_permutations(simulation, network, result):
    assert result.comparisons["set_overlaps"].fdr[0] < 0.05
    options = FAST_OPTIONS | {"permutations": 0, "gene_sets": simulation.gene_sets}
    actual = tbio.find_consensus(simulation.cohorts, network, **options)
    assert actual.comparisons["set_overlaps"].fdr.isna().all()


@pytest.mark.parametrize("all_samples", [True, False])
def test_null_consensus_equals_the_study_for_the_identity_permutation(
    simulation, network, monkeypatch, all_samples
):
    monkeypatch.setattr(
        "tbio.data.outcome.Outcome.draw_permutations",
        lambda outcome, _, count, rng: torch.arange(len(outcome)).expand(count, -1),
    )
    options = FAST_OPTIONS | {"permutations": 3, "all_samples": all_samples}
    actual = tbio.find_consensus(
        simulation.cohorts, network, gene_sets=simulation.gene_sets, **options
    )
    assert (actual.comparisons["set_overlaps"].fdr == 1).all()


def test_report_is_written_from_python(result, tmp_path):
    tbio.write_report(result, tmp_path / "run")
    assert json.loads((tmp_path / "run/summary.json").read_text())["held_out"] == result.held_out
    assert read_tsv(tmp_path / "run/signature.tsv").gene.tolist() == result.signature.gene.tolist()


def test_held_out_cancer_type_does_not_leak_into_its_signature(simulation, network, result):
    first, sibling = simulation.cohorts[0], simulation.cohorts[3]
    assert first.cancer_type == sibling.cancer_type
    permuted = replace(
        sibling, values=sibling.values.set_axis(sibling.values.columns[::-1], axis=1)
    )
    cohorts = [permuted if cohort is sibling else cohort for cohort in simulation.cohorts]
    before, after = (
        each.performance.set_index("cohort").held_out
        for each in (result, tbio.find_consensus(cohorts, network, **FAST_OPTIONS))
    )
    assert after[first.name] == before[first.name]
    assert after["cohort 02"] != before["cohort 02"]


def test_samples_shared_across_types_do_not_leak(simulation, network, result):
    repeated = replace(simulation.cohorts[0], name="again", cancer_type="other")
    actual = tbio.find_consensus([*simulation.cohorts, repeated], network, **FAST_OPTIONS)
    assert (
        actual.performance.set_index("cohort").held_out["cohort 01"]
        == result.performance.held_out[0]
    )
    assert "share samples" in actual.caveats[0]
    with pytest.raises(tbio.InputError, match="nothing is left"):
        tbio.find_consensus([simulation.cohorts[0], repeated], network)


def test_shuffled_labels_give_chance_unless_scored_as_published():
    simulation = simulate_cohorts(16, 8, 60, 600)
    actual = tbio.find_consensus(
        simulation.cohorts, simulation.edges, shuffle_labels=True, **FAST_OPTIONS
    )
    assert actual.held_out["auroc"] == pytest.approx(0.5, abs=0.05)
    assert actual.published_protocol["auroc"] > 0.7
    assert actual.gains["random"].low < 0
    hubs = actual.ranking.nlargest(100, "degree")
    assert hubs.p_value.mean() == pytest.approx(0.5, abs=0.1)
    assert (actual.ranking.p_value < 0.05).mean() == pytest.approx(0.05, abs=0.03)


def test_result_is_independent_of_order_workers_and_chunks(simulation, network, result):
    cohorts = [replace(c, values=c.values.iloc[::-1, ::-1]) for c in simulation.cohorts[::-1]]
    runtime = replace(Runtime.create("cpu", 2), chunk_bytes=1)
    actual = tbio.find_consensus(cohorts, network, runtime=runtime, **FAST_OPTIONS)
    pd.testing.assert_frame_equal(actual.performance, result.performance)
    pd.testing.assert_frame_equal(actual.ranking, result.ranking)


@pytest.mark.parametrize("typed_count", [0, 2])
def test_verdict_claims_no_unseen_cancer_type_without_types(
    simulation, network, result, typed_count
):
    cohorts = {
        cohort.name: (cohort.values, cohort.phenotype, cohort.name if index < typed_count else None)
        for index, cohort in enumerate(simulation.cohorts[:3])
    }
    untyped = tbio.find_consensus(cohorts, network, **FAST_OPTIONS)
    assert build_consensus_verdict(untyped)[0].startswith("In a cohort that it has not seen")
    assert "No cancer_type was given" in untyped.caveats[0]
    assert build_consensus_verdict(result)[0].startswith("In a cancer type that it has not seen")


def test_other_rankers_and_single_cancer_type_are_supported(simulation, network):
    cohorts = {
        cohort.name: (cohort.values, cohort.phenotype, "one") for cohort in simulation.cohorts[:3]
    }
    actual = tbio.find_consensus(cohorts, network, tbio.Filter(), **FAST_OPTIONS)
    assert actual.gains["correlation"].difference == 0
    assert actual.held_out["auroc"] > 0.7
    assert actual.held_out_unit == "cohort"
    with pytest.raises(tbio.InputError, match=r"Filter supports .* Use .*netrank"):
        tbio.find_consensus(simulation.cohorts, network, tbio.Filter("chi2"))


def test_probes_aliases_orthologs_and_scales_are_harmonized(simulation, write_file):
    cohort = simulation.cohorts[0]
    names = [
        write_file("aliases.csv", "symbol,aliases\nPLANTED1,OLD1\n"),
        write_file("orthologs.csv", "mouse,human symbol\nTrp2,PLANTED2\n"),
    ]
    network = tbio.read_network(
        write_file("edges.csv", simulation.edges.to_csv(index=False)), names
    )
    x = cohort.values.iloc[:, :80].astype(float)
    assert x.columns[:3].tolist() == ["PLANTED1", "PLANTED2", "PLANTED3"]
    probes = pd.concat([x - 1, x + 1, x.iloc[:, :2] * 0.3], axis=1).set_axis(range(162), axis=1)
    mouse = ["OLD1", "Trp2", *x.columns[2:].str.title()]
    genes = pd.Series([*x.columns, *mouse, "PLANTED3 /// PLANTED1", None])
    other = replace(cohort, name="probes", values=2**probes - 1, genes=genes)
    collection = build_cohort_collection(
        [replace(cohort, values=x), other], network, Runtime.create("cpu")
    )
    by_gene, by_probe = (member.cohort for member in collection.members)
    assert by_probe.features.index.equals(by_gene.features.index)
    np.testing.assert_allclose(by_probe.values, by_gene.values, rtol=1e-6)


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda c: {"values": c.values.add_suffix("_at")}, "Only 0 of the .* in the network"),
        (lambda c: {"labels": ["a"] * 58 + ["b"] * 2}, "3 patients in each class"),
        (lambda c: {"labels": list("abc") * 20}, "3 classes"),
        (lambda c: {"patients": c.phenotype}, "too few samples"),
        (lambda c: {"scale": "beta"}, "scale 'beta'"),
        (lambda c: {"values": c.values * 0}, "values that vary"),
    ],
)
def test_unusable_cohort_is_reported_with_reason(simulation, network, change, reason):
    cohorts = [
        simulation.cohorts[0],
        replace(simulation.cohorts[1], **change(simulation.cohorts[1])),
    ]
    with pytest.raises(tbio.InputError, match=f"not 1.\ncohort 02: .*{reason}"):
        tbio.find_consensus(cohorts, network)


def test_copy_of_the_phenotype_can_be_excluded(simulation, network, result):
    def add_phenotype_copy(cohort):
        codes = (
            cohort.phenotype
            if cohort.events is not None
            else pd.to_numeric(cohort.phenotype, errors="coerce")
        )
        codes = codes.fillna(pd.Series(pd.factorize(cohort.phenotype)[0], codes.index))
        values = cohort.values.assign(STATUS=codes)
        return replace(cohort, values=values, exclude_features=["STATUS"])

    actual = tbio.find_consensus(
        list(map(add_phenotype_copy, simulation.cohorts)), network, **FAST_OPTIONS
    )
    assert "STATUS" not in set(actual.ranking.gene)
    assert actual.held_out == pytest.approx(result.held_out)


def test_mapping_with_events_equals_the_list_of_cohorts(simulation, network, result):
    cohorts = {c.name: (c.values, c.phenotype, c.cancer_type, c.events) for c in simulation.cohorts}
    actual = tbio.find_consensus(cohorts, network, **FAST_OPTIONS | {"permutations": 0})
    pd.testing.assert_frame_equal(actual.performance, result.performance)


def test_mapping_accepts_survival_and_continuous(simulation, network, result):
    *others, graded, censored = simulation.cohorts
    grades = graded.phenotype.map({1: "low", 2: "middle", 3: "high"})
    grades = grades.astype(pd.CategoricalDtype(["low", "middle", "high"], ordered=True))
    events = np.where(censored.events, "left", "stayed")
    targets = [cohort.phenotype for cohort in others]
    targets += [tbio.Continuous(grades), tbio.Survival(censored.phenotype, events, "left")]
    cohorts = {
        cohort.name: (cohort.values, target, cohort.cancer_type)
        for cohort, target in zip(simulation.cohorts, targets, strict=True)
    }
    actual = tbio.find_consensus(cohorts, network, **FAST_OPTIONS | {"permutations": 0})
    pd.testing.assert_frame_equal(actual.performance, result.performance)


def test_cohorts_of_wrong_type_are_rejected(simulation, network):
    cohort = simulation.cohorts[0]
    for cohorts in ([(cohort.values, cohort.phenotype)], {"a": cohort.values}):
        with pytest.raises(tbio.InputError, match="mapping from names"):
            tbio.find_consensus(cohorts, network)


ballots = st.tuples(st.lists(st.integers(0, 11), max_size=4, unique=True), st.integers(0, 2))


@given(st.lists(ballots, min_size=1, max_size=8))
def test_votes_follow_the_stated_rule(cohorts):
    def rank_totals(counts_by_gene):
        total = {}
        for gene, counts in counts_by_gene:
            total[gene] = total.get(gene, 0) + np.array(counts)
        return sorted(total.items(), key=lambda item: (*-item[1], item[0]))[:4]

    by_type = [
        rank_totals(
            (g, (1, 4 - index))
            for genes, cohort_type in cohorts
            if cohort_type == kind
            for index, g in enumerate(genes)
        )
        for kind in range(3)
    ]
    expected = [gene for gene, _ in rank_totals((g, (1, *n)) for each in by_type for g, n in each)]
    signatures, types = zip(*cohorts, strict=True)
    actual = select_universal_signature(
        [np.array(s, dtype=int) for s in signatures], np.array(types), 4
    )
    assert actual.tolist() == expected


def test_paper_preset_runs_from_files(tmp_path):
    cohorts = write_cohorts(tmp_path, 4, 2, 50, 400)
    cohorts.loc[0, "name"] = "=<b>first</b>"
    cohorts.loc[4] = cohorts.loc[1].copy()
    cohorts.loc[4, ["name", "file"]] = "lost", "nowhere.csv"
    cohorts.to_csv(tmp_path / "my cohorts.csv", index=False)
    (tmp_path / "panel.txt").write_text(
        "gene\tdrug\n" + "".join(f"planted{n}\t=x\n" for n in range(9))
    )
    (tmp_path / "sets.gmt").write_text("some\tna\tPLANTED1\tPLANTED2\tPLANTED3\tGENE99\n")
    data = {"cohorts": "my cohorts.csv", "network": "network.csv"}
    data |= {"gene_lists": "panel.txt", "gene_sets": "sets.gmt"}
    settings = [f"data.{key}={value}" for key, value in data.items()]
    process = run_tbio(
        tmp_path, "experiment=paper/netrank", *settings, "ranker.damping=[0.3,0.5]", "out=run"
    )
    assert process.stderr.index("Left out lost: nowhere.csv: no such") < process.stderr.index(
        "ranking"
    )
    summary = json.loads((tmp_path / "run/summary.json").read_text())
    assert summary["held_out"]["auroc"] > summary["baselines"]["random"]["auroc"]
    assert list(summary["skipped_cohorts"]) == ["lost"]
    signature = read_tsv(tmp_path / "run/signature.tsv")
    assert set(signature["panel: drug"].dropna()) == {"'=x"}
    assert set(read_tsv(tmp_path / "run/performance.tsv").damping) <= {0.3, 0.5}
    page = (tmp_path / "run/report.html").read_text()
    assert "<b>first" not in page
    assert page.count("<img") == 6


def test_public_cohorts_in_four_formats_run(public_data_directory):
    names = ("leukemia_armstrong2002", "bladder_GSE1827", "breast_GSE133998", "headneck_GDS2520")
    entries = [
        e
        for e in read_cohort_table(public_data_directory / "expression/cohorts.tsv")
        if e.name in names
    ]
    network = public_data_directory / "network/string.v11.5.min700.symbols.links.txt.gz"
    actual = tbio.find_consensus(entries, network, prefer_survival=True, permutations=0, repeats=1)
    assert actual.performance.samples.tolist() == [80, 12, 44, 48]
    assert actual.performance.metric.tolist() == ["c_index", "auroc", "auroc", "auroc"]
    assert actual.held_out["auroc"] > 0.8
    assert actual.signature.degree.median() > 5 * actual.network_degree
