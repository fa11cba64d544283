"""The key-term analysis's part of a prioritisation report."""

from collections.abc import Iterator
from functools import partial

from tbio.evaluation.metric_names import METRIC_NAMES
from tbio.report import term_figures
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import describe_optimism, is_published_optimistic
from tbio.studies.prioritize.key_terms import INTEGER
from tbio.studies.prioritize.study import PrioritizationResult
from tbio.studies.prioritize.term_analysis import KeyTermResult

MAX_SHOWN_ROWS = 100
_TABLES = ("terms", "partitions", "ranking", "ifs", "go_branches", "go_graph")
_PAPER = "the tumour-suppressor study (PLoS ONE 2014, doi:10.1371/journal.pone.0107202)"


def build_key_term_fragment(
    result: PrioritizationResult, key_terms: KeyTermResult
) -> ReportFragment:
    mcc = result.published_protocol["mcc"]
    verdict = (
        f"{len(key_terms.terms):,} key terms mark the {len(result.known):,} known genes. Selecting "
        f"them before cross-validation, as the paper does, gives a peak MCC of {mcc:.2f} on a "
        "sample of the other genes. "
    ) + describe_optimism(is_published_optimistic(result, "mcc"))
    sections = [*_build_term_sections(key_terms), *_build_ontology_sections(key_terms)]
    return ReportFragment(
        verdict=[verdict],
        sections=[*sections, _build_count_section(result)],
        tables={name: table for name in _TABLES if (table := getattr(key_terms, name)) is not None},
        summary={"n_terms": key_terms.term_count, "n_key_terms": len(key_terms.terms)},
    )


def describe_key_term_method(result: KeyTermResult, gene_count: int) -> str:
    selection, states = result.selection, "cut to whole numbers"
    if selection.binning != INTEGER:
        states = "cut at p = " + " and ".join(f"{p_value:g}" for p_value in selection.binning)
    prefixes = f"prefixes a factor of {selection.size_growth:g} apart,"
    if selection.size_growth == 1:
        prefixes = "every prefix"
    pool = f", among the {selection.pool} most relevant" if selection.pool else ""
    return (
        f"Following {_PAPER}, each of {gene_count:,} genes was scored on {result.term_count:,} "
        "terms by -log10 of the hypergeometric p of its neighbours' overlap with the term. In each "
        f"of {len(result.partitions)} partitions the scores were {states}, kept at a Cramér's V of "
        f"{selection.min_cramers_v:g} or more, and ranked by mRMR "
        f"({selection.criterion.upper()}{pool}). {result.model_description} was cross-validated in "
        f"{selection.folds} folds on {prefixes} of up to {selection.max_features} terms. The key "
        "terms are the union of the prefixes with the best MCC."
    )


def _build_term_sections(result: KeyTermResult) -> Iterator[Section]:
    peaks, terms = result.partitions, result.terms
    text = (
        "Each partition holds all the known genes and some of the others. Its terms are filtered "
        "and ranked on the same genes that then score them, so the curves are optimistic. On "
        "TSGene 1 and the data of 2014, the paper's six partitions peaked at an MCC of 0.39 to "
        "0.55."
    )
    figure = ("ifs", partial(term_figures.plot_partition_curves, result.ifs, peaks))
    table = peaks.drop(columns=["auroc", "auprc"]).rename(columns=METRIC_NAMES)
    yield Section("How many terms", [text], figure if len(result.ifs) else None, table)
    groups = {"Key GO terms": result.is_go, "Key pathways and other sets": ~result.is_go}
    for heading, mask in groups.items():
        if len(part := terms[mask]):
            text = (
                f"All {len(part):,}, as in terms.tsv, ordered by the partitions whose optimal set "
                "holds them and then by their mutual information with the list (score, in bits)."
            )
            yield Section(heading, [text], table=part.drop(columns=["best_rank", "cramers_v"]))


def _build_ontology_sections(result: KeyTermResult) -> Iterator[Section]:
    if result.go_branches is None or result.go_graph is None or result.go_graph.empty:
        return
    for number, (root, branches) in enumerate(result.go_branches.groupby("namespace"), 1):
        if branches["frequency"].any():
            # A file's name must not come from the user's text.
            name = f"go_branches_{number}"
            text = "A term counts under each child of the root that it descends from."
            figure = (name, partial(term_figures.plot_ontology_branches, branches))
            yield Section(f"Key terms by {str(root).replace('_', ' ')}", [text], figure)
    text = "The best key terms (blue) below their ancestors. go_graph.tsv holds the whole graph."
    graph = partial(term_figures.plot_term_graph, result.go_graph, result.terms["term"].tolist())
    yield Section("The key terms in the ontology", [text], ("go_graph", graph))


def _build_count_section(result: PrioritizationResult) -> Section:
    table = result.candidates.sort_values("key_terms", ascending=False, kind="stable")
    text = (
        "The top of the paper's list: candidates by the number of key terms in which their "
        "neighbours are enriched at p < 0.05. Rank is the gene's position in the list above."
    )
    columns = ["gene", "key_terms", "degree", "annotations", "rank"]
    return Section("Candidates by key terms", [text], table=table[columns].head(MAX_SHOWN_ROWS))
