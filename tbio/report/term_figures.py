"""The figures of the prioritisation study."""

from math import ceil
from textwrap import fill

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from tbio.report.axes import draw_precision_curves
from tbio.report.figures import create_panels, plot_paired_bars
from tbio.report.page import COLOURS

_MAX_PANEL_COLUMNS = 3
_MAX_BRANCHES = 20
_MAX_NODES = 36
_ORDERING_SWEEPS = 4
_MAX_ROW_SIZE = 7
_LABEL_WIDTH, _LABEL_LINES = 15, 4  # characters and lines that fit a node of a full row


def plot_precision_recall(precisions: pd.DataFrame, prevalence: float) -> Figure:
    """One curve for each column of ``precisions``, which is indexed by recall."""
    figure, (axes,) = create_panels(3.4)
    draw_precision_curves(axes, precisions, prevalence)
    return figure


def plot_partition_curves(ifs: pd.DataFrame, peaks: pd.DataFrame) -> Figure:
    """MCC against the number of terms, a panel for each partition."""
    height = 0.4 + 2.0 * ceil(len(peaks) / _MAX_PANEL_COLUMNS)
    figure, panels = create_panels(height, len(peaks), _MAX_PANEL_COLUMNS, sharex=True, sharey=True)
    for axes, peak in zip(panels, peaks.to_dict("records"), strict=False):
        curve = ifs[ifs["partition"] == peak["partition"]]
        axes.plot(curve["k"], curve["mcc"], color=COLOURS[0], lw=0.9)
        axes.plot(peak["optimal_terms"], peak["mcc"], "o", color=COLOURS[1], ms=4)
        axes.set_title(
            f"Partition {peak['partition']}: {peak['mcc']:.3f} at {peak['optimal_terms']}"
        )
    figure.supxlabel("Number of terms")
    figure.supylabel("MCC")
    return figure


def plot_ontology_branches(branches: pd.DataFrame) -> Figure:
    """The frequency and the ratio of key terms under the children of one root."""
    shown = branches[branches["frequency"] > 0].head(_MAX_BRANCHES)
    panels = {
        "Key terms (frequency)": shown["frequency"],
        "Fraction of the branch's terms, % (ratio)": 100 * shown["ratio"],
    }
    figure = plot_paired_bars(shown["name"].tolist(), panels)
    figure.axes[0].locator_params(axis="x", integer=True)
    return figure


def plot_term_graph(edges: pd.DataFrame, ranked_terms: list[str]) -> Figure:
    """As many of the best terms as fit with all their ancestors, from the roots downwards."""
    full_graph = nx.from_pandas_edgelist(edges, "parent", "term", create_using=nx.DiGraph)
    shown: set[str] = set()
    for term in filter(full_graph.has_node, ranked_terms):
        extended = shown | {term} | nx.ancestors(full_graph, term)
        if len(extended) <= _MAX_NODES or not shown:
            shown = extended
    graph = full_graph.subgraph(shown)
    levels = [sorted(level) for level in nx.topological_generations(graph)]
    positions = _compute_positions(graph, levels)
    row_count = 1 + max(row for _, row in positions.values())
    names = dict(zip(edges["parent"], edges["parent_name"], strict=True))
    names |= dict(zip(edges["term"], edges["name"], strict=True))

    (figure, (axes,)), key_ids = create_panels(0.3 + 0.72 * row_count), set(ranked_terms)
    for ends in sorted(graph.edges):
        axes.plot(*zip(*(positions[end] for end in ends), strict=True), color="#b8b8b8", lw=0.7)
    for term, position in positions.items():
        box = {"boxstyle": "round", "fc": "#bfe0f5" if term in key_ids else "#f2f2f2", "ec": "none"}
        name = names[term].replace("_", " ")
        label = fill(name, _LABEL_WIDTH, max_lines=_LABEL_LINES, placeholder="…")
        axes.text(*position, label, ha="center", va="center", size=6, bbox=box)
    axes.set(xlim=(0, 1), ylim=(row_count - 0.5, -0.5))
    axes.set_axis_off()
    return figure


def _compute_positions(graph: nx.DiGraph, levels: list[list[str]]) -> dict[str, tuple[float, int]]:
    """Space each level evenly, ordered by the barycentre of each term's neighbours.

    A level of more than `_MAX_ROW_SIZE` terms is staggered over several rows.
    """
    x = {term: (i + 0.5) / len(level) for level in levels for i, term in enumerate(level)}
    for level in levels * _ORDERING_SWEEPS:
        level.sort(key=lambda term: np.mean([x[n] for n in sorted(nx.all_neighbors(graph, term))]))
        x |= {term: (i + 0.5) / len(level) for i, term in enumerate(level)}
    positions, first_row = {}, 0
    for level in levels:
        row_count = ceil(len(level) / _MAX_ROW_SIZE)
        # The margin keeps the outer labels of a staggered level inside the axes.
        margin = (row_count - 1) / 2
        for index, term in enumerate(level):
            center = (index + 0.5 + margin) / (len(level) + 2 * margin)
            positions[term] = center, first_row + index % row_count
        first_row += row_count
    return positions
