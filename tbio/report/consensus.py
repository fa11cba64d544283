"""The consensus study's report."""

from collections.abc import Iterator, Mapping
from functools import partial
from textwrap import shorten

import pandas as pd

from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.report.axes import COHORT_LABELS
from tbio.report.consensus_figures import plot_cohorts, plot_membership, plot_overlaps
from tbio.report.consensus_verdict import build_consensus_verdict, describe_consensus_methods
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import LEAKY, format_difference, format_interval, mark_optimistic
from tbio.report.writer import Report
from tbio.studies.consensus.study import SUCCESS_THRESHOLD, ConsensusResult

_MAX_TABLE_SETS = 20
_MAX_CELL_LENGTH = 40
_TABLES = ("signature", "ranking", "performance", "cohort_signatures", "type_signatures")
_PUBLISHED_LABELS = {
    "published_universal": "Universal signature",
    "published_ranker": "Cohort's own signature",
    "published_correlation": "Cohort's own, by correlation",
}


def build_report(result: ConsensusResult) -> Report:
    pairs = [
        table.melt(var_name="second", value_name="shared", ignore_index=False).assign(among=among)
        for among, table in result.overlaps.items()
    ]
    tables = {name: getattr(result, name) for name in _TABLES} | result.comparisons
    tables["signature_overlaps"] = pd.concat(pairs).reset_index(names="first")
    summary = {
        "paired_gain": {
            name: {"mean": gain.difference, "low": gain.low, "high": gain.high, **gain.counts}
            for name, gain in result.gains.items()
        },
        f"share_above_{SUCCESS_THRESHOLD}": result.fraction_above,
        "union_sizes": result.union_sizes,
        "signature_size": len(result.signature),
        "n_cohorts": len(result.performance),
        "n_cancer_types": result.performance["cancer_type"].nunique(),
        "n_samples": int(result.performance["samples"].sum()),
        "skipped_cohorts": result.skipped,
    }
    sections = [*_build_performance_sections(result), *_build_gene_sections(result)]
    fragment = ReportFragment(build_consensus_verdict(result), [], sections, tables, summary)
    return Report("Consensus signature", [fragment], describe_consensus_methods(result))


def _build_performance_sections(result: ConsensusResult) -> Iterator[Section]:
    intervals = "; ".join(
        f"{METRIC_NAMES[metric]} {format_interval(*bounds)}"
        for metric, bounds in result.held_out_interval.items()
    )
    text = (
        f"Each cohort is scored with a signature built without its {result.held_out_unit}. The "
        f"table gives means over cohorts; the held-out 95% interval is {intervals}."
    )
    table = _build_mean_table(result, COHORT_LABELS)
    gains = {name: format_difference(gain, "+.3f") for name, gain in result.gains.items()}
    table["Paired gain over it"] = [gains.get(name, "") for name in COHORT_LABELS]
    yield Section("Held-out performance", [text], table=table)

    text = "A platform measures only some of the signature's genes, and is scored on those."
    description = ["cohort", "cancer_type", "samples", "genes_measured"]
    table = result.performance[[*description, "metric", "held_out", "random", "gain"]].round(3)
    figure = "performance", partial(plot_cohorts, result, COHORT_LABELS)
    yield Section("Cohort by cohort", [text], figure, table)

    text = (
        "The best of many components, picked on the samples that it is scored on, scores high even "
        "with permuted phenotypes. These figures only serve to compare with the paper."
    )
    table = _build_mean_table(result, _PUBLISHED_LABELS)
    figure = "published_protocol", partial(plot_cohorts, result, _PUBLISHED_LABELS)
    yield Section(mark_optimistic(LEAKY, result, *result.held_out), [text], figure, table)


def _build_mean_table(result: ConsensusResult, labels: Mapping[str, str]) -> pd.DataFrame:
    """Return a row for each column that ``labels`` names, with its means over the cohorts."""
    table = result.performance.groupby("metric")[[*labels]].mean().T.rename(columns=METRIC_NAMES)
    fractions = [f"{result.fraction_above[name]:.0%}" for name in labels]
    table[f"Cohorts above {SUCCESS_THRESHOLD}"] = fractions
    return table.rename(index=labels).reset_index(names="")


def _build_gene_sections(result: ConsensusResult) -> Iterator[Section]:
    signature, overlaps, unions = result.signature, result.overlaps, result.union_sizes
    text = (
        "All cohorts vote on this one. The score is the number of cancer types whose own signature "
        "holds the gene, as the figure shows. The p-value allows for the gene's degree."
    )
    columns = ["rank", "gene", "score", "cohort_votes", "degree", "betweenness", "p_value", "fdr"]
    plot = partial(plot_membership, signature["gene"], result.type_signatures, "cancer_type")
    yield Section("The universal signature", [text], ("signature", plot), signature[columns])

    text = (
        f"Together, the cohorts' correlation signatures hold {unions['correlation']:,} genes, and "
        f"their {result.ranker_name} signatures {unions['ranker']:,}. A network draws all cohorts "
        "to the same hubs, so overlap alone is no evidence of shared biology."
    )
    panels = {"Correlation": overlaps["correlation"], result.ranker_name: overlaps["ranker"]}
    figure = "cohort_overlap", partial(plot_overlaps, panels)
    yield Section("Overlap between cohorts", [text], figure)
    figure = "type_overlap", partial(plot_overlaps, {"": overlaps["cancer_types"]})
    yield Section("Overlap between cancer types", figure=figure)
    if (sets := result.comparisons.get("set_overlaps")) is not None:
        yield _build_gene_set_section(signature, sets, result.comparisons.get("set_members"))
    if (lists := result.comparisons.get("list_overlaps")) is not None:
        yield from _build_gene_list_sections(signature, lists)


def _build_gene_set_section(
    signature: pd.DataFrame, overlaps: pd.DataFrame, members: pd.DataFrame | None
) -> Section:
    annotated = {gene for genes in overlaps["genes"] for gene in genes.split()}
    text = (
        f"{len(annotated)} of the {len(signature)} universal genes are in at least one set. "
        "Hubs are well studied and belong to many sets, so compare an overlap with that of "
        "degree-matched genes. The p-value is hypergeometric, over all measured genes; the FDR "
        "comes from permuted labels. Each gene's degree and betweenness in a set's subnetwork are "
        "in set_members.tsv."
    )
    figure = None
    if members is not None:
        named = members.assign(term=members["term"].map(overlaps.set_index("term")["name"]))
        figure = "gene_sets", partial(plot_membership, signature["gene"], named, "term")
    return Section("Gene sets", [text], figure, _format_overlaps(overlaps))


def _build_gene_list_sections(signature: pd.DataFrame, overlaps: pd.DataFrame) -> Iterator[Section]:
    text = "Sizes count the genes that some cohort measures. Whole cells are in signature.tsv."
    yield Section("Your gene lists", [text], table=_format_overlaps(overlaps))
    for name in overlaps["name"][overlaps["overlap"] > 0]:
        rows = signature[signature[f"in {name}"]].set_index("gene")
        table = rows.loc[:, rows.columns.str.startswith(f"{name}: ")].map(_shorten_cell)
        table.columns = table.columns.str.removeprefix(f"{name}: ")
        heading = f"Universal genes in {name}"
        if table.empty:
            yield Section(heading, [", ".join(table.index)])
        else:
            yield Section(heading, table=table.reset_index(allow_duplicates=True))


def _shorten_cell(value: object) -> str:
    return "" if pd.isna(value) else shorten(str(value), _MAX_CELL_LENGTH, placeholder=" …")


def _format_overlaps(overlaps: pd.DataFrame) -> pd.DataFrame:
    columns = ["name", "size", "overlap", "expected", "expected_at_like_degree", "p_value", "fdr"]
    return overlaps[columns].head(_MAX_TABLE_SETS)
