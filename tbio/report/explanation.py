"""The tables, sections and sentences that explain a signature."""

from collections.abc import Iterator
from functools import partial
from textwrap import shorten
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from tbio.report import figures, survival
from tbio.report.page import ReportFragment, Section
from tbio.report.verdict import SIGNIFICANCE
from tbio.report.writer import Report
from tbio.studies.explain.study import ALL_GENES, Explanation
from tbio.studies.explain.subnetwork import CONNECTOR, SIGNATURE, Subnetwork

_TERMS_PER_SOURCE = 3
_MIN_OVERLAP_SHOWN = 2
_MAX_BARS = 36
_MAX_TERM_LENGTH = 52
_MAX_NODES = 70
_MAX_INTERDEPENDENCIES = 30


def build_feature_labels(table: pd.DataFrame) -> "pd.Series[str]":
    """Return each feature's gene, with its tissue if it has one, indexed by feature."""
    labels = table["gene"] + (" (" + table["tissue"] + ")" if "tissue" in table else "")
    return labels.set_axis(pd.Index(table["feature"]))


def build_report(result: Explanation) -> Report:
    """Return the report of `explain_signature` alone, outside a signature's report."""
    return Report("Explanation of a signature", [*build_explanation_fragments(result)], [])


def build_explanation_fragments(result: Explanation) -> Iterator[ReportFragment]:
    yield ReportFragment(caveats=result.caveats)
    if result.enrichment is not None:
        yield _build_enrichment_fragment(result.enrichment, result.n_background)
    if (genes := result.gene_survival) and (score := result.score_survival):
        text = "Each patient's score comes from genes and a model chosen without that patient."
        if not np.isnan(result.label_p_value):
            text += f" For comparison, the true classes give p = {result.label_p_value:.2g}."
        sections = [
            survival.build_score_survival_section(score, "Survival by the held-out score", [text]),
            survival.build_gene_survival_section(genes, build_feature_labels(genes.tests)),
        ]
        curves = pd.concat([score.curves, genes.curves])
        tables = {"survival": genes.tests, "survival_score": score.tests, "survival_curves": curves}
        finding = survival.describe_score_survival(score, "held-out")
        yield ReportFragment([finding], [], sections, tables)
    if result.subnetwork:
        yield _build_subnetwork_fragment(result.subnetwork)


def _build_enrichment_fragment(table: pd.DataFrame, background_size: int) -> ReportFragment:
    significant = table[table["fdr"] < SIGNIFICANCE]
    set_count = significant["term"].nunique()
    finding = "No gene set is over-represented in the signature at a false discovery rate of 0.05."
    if set_count:
        best = significant.sort_values("p_value", kind="stable").iloc[0]
        where = "" if best["tissue"] == ALL_GENES else f" in {best['tissue']}"
        finding = (
            f"{set_count} gene set{'s are' if set_count > 1 else ' is'} over-represented at a "
            f"false discovery rate of 0.05, led by '{best['name']}'{where} "
            f"({best['overlap']} genes, {best['fold_enrichment']:.1f}-fold)."
        )
    terms = table[(table["overlap"] >= _MIN_OVERLAP_SHOWN) | (table["fdr"] < SIGNIFICANCE)]
    terms = terms.drop_duplicates(["tissue", "source", "size", "genes"])
    terms = terms.groupby(["tissue", "source"]).head(_TERMS_PER_SOURCE)
    text = (
        f"The signature's genes are tested against the {background_size:,} measured genes that "
        "could have been chosen, by the hypergeometric test. The false discovery rate (FDR) is "
        "within each source, and allows for co-expression by comparison with the signatures of "
        f"permuted labels. Shown are the best {_TERMS_PER_SOURCE} sets of each source, significant "
        "or not; enrichment.tsv has all that hold a gene of the signature."
    )
    figure = "enrichment", partial(_plot_enrichment, terms)
    content = (figure, _format_terms(terms)) if len(terms) else (None, None)
    section = Section("What the genes do", [finding, text], *content)
    return ReportFragment([finding], [], [section], {"enrichment": table})


def _format_terms(terms: pd.DataFrame) -> pd.DataFrame:
    """Return the columns that fit the page width."""
    ids = (" (" + terms["term"] + ")").where(terms["term"] != terms["name"], "")
    table = terms[["tissue"]].assign(
        set=terms["name"] + ids,
        source=terms["source"].str.replace(r"[_.]", " ", regex=True),
        overlap=terms["overlap"].astype("str") + "/" + terms["size"].astype("str"),
        fold=terms["fold_enrichment"].map("{:.1f}".format),
        p=terms["p_value"],
        FDR=terms["fdr"],
        genes=terms["genes"].map(partial(shorten, width=_MAX_TERM_LENGTH, placeholder=" …")),
    )
    return table.drop(columns="tissue") if (terms["tissue"] == ALL_GENES).all() else table


def _plot_enrichment(terms: pd.DataFrame) -> Figure:
    """Plot a bar for each term's FDR, coloured by ``tissue`` and labelled with its enrichment."""
    colours = figures.assign_colours(terms["tissue"].unique())
    terms = terms.groupby("tissue").head(max(_MAX_BARS // len(colours), 1))
    figure, (axes,) = figures.create_panels(figures.compute_height(len(terms), margin=0.9))
    scores = -np.log10(terms["fdr"].clip(lower=1e-300))
    bars = axes.barh(range(len(terms)), scores, 0.75, color=terms["tissue"].map(colours))
    folds = zip(terms["fold_enrichment"], terms["overlap"], strict=True)
    axes.bar_label(bars, [f"{fold:.1f}-fold, {n}" for fold, n in folds], padding=3, size=7)
    figures.set_row_labels(axes, terms["name"], _MAX_TERM_LENGTH)
    line = axes.axvline(-np.log10(SIGNIFICANCE), label="FDR 0.05", **figures.DOTTED)
    axes.set_xlabel("-log10 FDR, with fold enrichment and genes")
    axes.set_xlim(0, 1.3 * max(scores.max(), 1.5))
    patches = [Patch(color=colour, label=name) for name, colour in colours.items()]
    figures.add_legend(figure, [*patches, line] if len(patches) > 1 else [line])
    return figure


def _plot_graph(*tables: pd.DataFrame, **style: Any) -> Figure:
    from tbio.report.graphs import plot_graph  # NetworkX loads slowly, and few runs need it.

    return plot_graph(*tables, **style)


def _build_subnetwork_fragment(subnetwork: Subnetwork) -> ReportFragment:
    genes, edges = subnetwork.genes, subnetwork.edges
    in_signature, linked = genes["role"] == SIGNATURE, genes["degree"] > 0
    hubs = f"Its hubs are {', '.join(subnetwork.hubs)}." if subnetwork.hubs else "It has no hub."
    text = [
        f"The network holds {in_signature.sum()} of the signature's genes, with "
        f"{subnetwork.links} links among them; measured genes of their degrees would have "
        f"{subnetwork.expected_links:.1f} (Poisson p = {subnetwork.p_value:.2g}, which means "
        f"nothing if the network chose them). {hubs}",
        f"{(~in_signature).sum()} neighbours were added to connect them: those that join "
        "separate parts, and whose links to the signature are least likely for their degree. "
        "Hubs are the up to five signature genes with most links here, and at least three. "
        f"{(~linked).sum()} genes have no link and are not drawn.",
    ]
    kinds = genes["tissue"].fillna(genes["role"]) if "tissue" in genes else genes["role"]
    nodes = genes.assign(label=genes["gene"], kind=kinds).set_index("gene")
    top_nodes = nodes["degree"].nlargest(_MAX_NODES).index
    top_edges = edges[edges["source"].isin(top_nodes) & edges["target"].isin(top_nodes)]
    if len(top_edges) < len(edges):
        text[1] += f" The figure keeps to the {_MAX_NODES} with most links."
    figure = "subnetwork", partial(_plot_graph, nodes, top_edges, plain=CONNECTOR)
    table = genes[linked].sort_values("degree", ascending=False, kind="stable").fillna("")
    table = table.assign(hub=table["hub"].map({True: "yes", False: ""}))
    content = (figure, table) if len(top_edges) else (None, None)
    section = Section("The signature's subnetwork", text, *content)
    return ReportFragment([], [], [section], {"subnetwork": genes, "subnetwork_edges": edges})


def build_dependency_section(edges: pd.DataFrame, ranking: pd.DataFrame, size: int) -> Section:
    """Show the heaviest edges of MCFS's graph, marking the first ``size`` of ``ranking``."""
    heaviest = edges.head(_MAX_INTERDEPENDENCIES).set_axis(["source", "target", "weight"], axis=1)
    kinds = np.where(ranking["rank"] <= size, "in the signature", "other")
    nodes = pd.DataFrame({"label": build_feature_labels(ranking), "kind": kinds, "hub": False})
    text = (
        "An arrow runs from a feature to one that splits the samples well below it in MCFS's "
        f"trees. These are the {len(heaviest)} heaviest edges of interdependencies.tsv. They are "
        "not tested, and need not be biological links."
    )
    figure = partial(_plot_graph, nodes, heaviest, directed=True, plain="other")
    return Section("Interdependencies", [text], ("interdependencies", figure))
