"""One figure for any small graph of genes."""

from functools import partial
from textwrap import fill

import networkx as nx
import numpy as np
import pandas as pd
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.transforms import offset_copy

from tbio.data.calibration import Floats
from tbio.report import figures

_NODE_AREA = 170
_LABEL_WIDTH = 14
_PLAIN_COLOUR, _EDGE_COLOUR, _HUB_COLOUR = "#dddddd", "#b8b8b8", "#b2182b"
_GAP, _MIN_WIDTH = 1.0, 7.0  # in lengths of an edge


def plot_graph(
    nodes: pd.DataFrame, edges: pd.DataFrame, *, plain: str, directed: bool = False
) -> Figure:
    """Draw ``edges`` (``source``, ``target``, ``weight``) between the ``nodes`` of an index.

    Nodes have a ``label``, a ``kind`` that sets their colour, and ``hub`` for a red ring. The kind
    named by ``plain`` is grey. Nodes without an edge are left out.
    """
    graph = nx.from_pandas_edgelist(edges, create_using=nx.DiGraph if directed else nx.Graph)
    positions = _compute_layout(nx.Graph(graph))
    nodes = nodes.loc[list(positions)]
    kinds = sorted(set(nodes["kind"]), key=lambda kind: (kind == plain, kind))
    colours = {
        kind: _PLAIN_COLOUR if kind == plain else 0.35 + 0.65 * np.array(to_rgb(colour))
        for kind, colour in figures.assign_colours(kinds).items()
    }
    x, y = np.array(list(positions.values())).T
    width, height = max(np.ptp(x), _MIN_WIDTH) + _GAP, np.ptp(y) + _GAP
    figure, (axes,) = figures.create_panels(0.4 + figures.FIGURE_WIDTH * min(height / width, 1.3))
    nx.draw_networkx_edges(
        graph,
        positions,
        list(zip(edges["source"], edges["target"], strict=True)),
        width=(0.3 + 1.1 * edges["weight"] / edges["weight"].max()).tolist(),
        edge_color=_EDGE_COLOUR,
        node_size=_NODE_AREA,
        ax=axes,
        **({"connectionstyle": "arc3,rad=0.12"} if directed else {}),
    )
    rings = np.where(nodes["hub"], _HUB_COLOUR, "white").tolist()
    fills = [colours[kind] for kind in nodes["kind"]]
    axes.scatter(x, y, _NODE_AREA, facecolors=fills, edgecolors=rings, linewidths=1.5, zorder=2)
    below = offset_copy(axes.transData, figure, y=-7, units="points")
    for label, node_x, node_y in zip(nodes["label"], x, y, strict=True):
        text = fill(figures.truncate_label(label), _LABEL_WIDTH)
        axes.text(node_x, node_y, text, transform=below, ha="center", va="top", size=6.5)
    middle = (x.min() + x.max()) / 2
    axes.set_xlim(middle - width / 2, middle + width / 2)
    axes.set_ylim(y.min() - _GAP / 2, y.max() + _GAP / 2)
    axes.set_axis_off()
    entries = [(figures.truncate_label(kind), colour, "white") for kind, colour in colours.items()]
    entries += [("hub", "white", _HUB_COLOUR)] if nodes["hub"].any() else []
    marker = partial(Line2D, [], [], ls="", marker="o", ms=9)
    handles = [marker(label=label, mfc=face, mec=ring) for label, face, ring in entries]
    figures.add_legend(figure, handles)
    return figure


def _compute_layout(graph: nx.Graph) -> dict[object, Floats]:
    """Lay out each component with edges about 1 long, and pack them in rows by size."""
    components = sorted(nx.connected_components(graph), key=len, reverse=True)
    # A set's order varies between processes.
    members = [[node for node in graph if node in component] for component in components]
    layouts = [_lay_out_component(graph, nodes) for nodes in members]
    extents = np.array([points.max(0) + _GAP for points in layouts])
    width = max(extents[:, 0].max(), np.sqrt(1.5 * extents.prod(1).sum()), _MIN_WIDTH)
    positions: dict[object, Floats] = {}
    left, top, height = 0.0, 0.0, 0.0
    for nodes, points, extent in zip(members, layouts, extents, strict=True):
        if left + extent[0] > width + _GAP / 2 and left:
            left, top, height = 0.0, top + height, 0.0
        positions |= dict(zip(nodes, (points + np.array([left, top])) * [1, -1], strict=True))
        left, height = left + extent[0], max(height, extent[1])
    return positions


def _lay_out_component(graph: nx.Graph, nodes: list[object]) -> Floats:
    component = nx.empty_graph(nodes)
    component.add_edges_from(graph.edges(nodes))
    points = np.array(list(nx.kamada_kawai_layout(component).values()))
    # Rotate the principal axis to horizontal, and scale to a median neighbour distance of 1.
    points = points @ np.linalg.svd(points, full_matrices=False)[2].T
    distances = np.linalg.norm(points[:, None] - points, axis=-1)
    return np.asarray((points - points.min(0)) / np.median(np.sort(distances, axis=1)[:, 1]))
