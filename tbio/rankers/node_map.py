"""The mapping of matrix columns to network nodes, and score propagation through it."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.gene_names import require_matches
from tbio.data.network import Network
from tbio.data.training import TrainingSet
from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.graph.propagation import propagate_capped, propagate_scores
from tbio.kernels.statistics.correlation import build_coexpression_graph

if TYPE_CHECKING:
    from tbio.rankers.netrank import NetRank

Solver = Callable[[Graph, Tensor, Tensor, Tensor], Tensor]

_TOLERANCE = 1e-7
_MAX_COEXPRESSED = 5000
# Platforms list the genes of a probe as ``A /// B``.
GENE_SEPARATOR = re.compile(r"\s*(?:///|\||;)\s*")


@lru_cache(maxsize=2)
def build_network_graph(network: Network, weighted: bool, device: torch.device) -> Graph:
    edges = as_tensor(network.edges, device), as_tensor(network.weights, device)
    graph = Graph.from_edges(*edges, len(network.genes), directed=network.directed)
    return graph if weighted else graph.to_unweighted()


def locate_probes(network: Network, cells: list[str]) -> NDArray[np.intp]:
    """Return the node index of each probe's first gene that is in the network, or -1."""
    names = pd.Index(cells, dtype="str")
    node_indices = network.genes.get_indexer(names)
    unknown = pd.Series(names)[node_indices < 0].fillna("").str.split(GENE_SEPARATOR).explode()
    indices = pd.Series(network.index.find_indices(unknown), index=unknown.index)
    first = indices[indices >= 0].groupby(level=0).first()
    node_indices[first.index.to_numpy()] = first
    require_matches(names, node_indices, network.index, "genes to be ranked", "the network")
    return node_indices


def assign_tissue_layers(names: NDArray[np.object_] | None, n_columns: int) -> NDArray[np.intp]:
    """Number the tissues, if the columns repeat the same features as ``feature|tissue``."""
    if names is not None and all("|" in name for name in names):
        features, _, tissues = zip(*(name.rpartition("|") for name in names), strict=True)
        if len(set(features)) * len(set(tissues)) == n_columns:
            return np.unique(tissues, return_inverse=True)[1]
    return np.zeros(n_columns, dtype=np.intp)


@dataclass(frozen=True, eq=False)
class FeatureNodeMap:
    """Each column's ``cell``: its node in its tissue's copy of the graph, or else a spare cell."""

    graph: Graph
    cells: Tensor
    n_layers: int
    relative: bool
    as_published: bool

    @classmethod
    def from_nodes(
        cls, graph: Graph, nodes: NDArray[np.intp], layers: NDArray[np.intp], ranker: "NetRank"
    ) -> Self:
        n_layers, device = int(layers.max(initial=0)) + 1, graph.incoming.values.device
        cells = np.where(nodes < 0, n_layers * graph.n_nodes, nodes * n_layers + layers)
        return cls(graph, as_tensor(cells, device), n_layers, ranker.relative, ranker.as_published)

    @classmethod
    def from_coexpression(cls, training: TrainingSet, ranker: "NetRank", chunk_bytes: int) -> Self:
        """Build a graph of the most variable columns, from the training rows alone."""
        x, screening = training.x, training.screening
        variation = (x - x.mean(0)).square_().sum(0)
        most_variable = variation.argsort(descending=True, stable=True)[:_MAX_COEXPRESSED]
        nodes = x[:, most_variable] if len(most_variable) else x.new_zeros(len(x), 1)
        cells = most_variable.new_full((screening.n_features,), nodes.shape[1])
        cells[screening.columns[most_variable]] = torch.arange(len(most_variable), device=x.device)
        graph = build_coexpression_graph(nodes, ranker.neighbours, chunk_bytes)
        graph = graph if ranker.weighted else graph.to_unweighted()
        return cls(graph, cells, 1, ranker.relative, ranker.as_published)

    def get_rows_per_chunk(self, chunk_bytes: int) -> int:
        return max(self.graph.get_vectors_per_chunk(chunk_bytes) // self.n_layers, 1)

    def propagate_scores(
        self, scores: Tensor, dampings: Sequence[float], tolerance: float = _TOLERANCE
    ) -> Tensor:
        """Return NetRank of ``scores[batch, columns]``, with one damping or one for each row.

        Scores are NaN for excluded columns.

        A gene has the score of its best probe, which alone gets the network term in return, so
        that the many probes of one hub cannot fill a signature. If ``relative``, a gene's rank is
        divided by what it would be if all scores were 1, and the rest get average neighbours.
        """
        solve: Solver = partial(propagate_scores, tolerance=tolerance)
        if self.as_published:
            scores = scores.masked_fill(~self._find_linked_columns(scores), torch.nan)
            solve = propagate_capped
        # With the batch on the last axis, looking up a cell copies one short row.
        column_scores = scores.T.contiguous()
        best = self._compute_cell_maxima(column_scores)
        start = self._reshape_by_node(best)
        present = start >= 0
        if len(set(dampings)) > 1:
            damping = scores.new_tensor(dampings)
            by_vector = damping.repeat(self.n_layers)
        else:
            damping = by_vector = scores.new_full((1,), dampings[0])
            # One column then serves all. On a GPU the test would cost more than it saves.
            if present.is_cpu and torch.equal(present, present[:, :1].expand_as(present)):
                present = present[:, :1]
        is_best_probe = column_scores == best.index_select(0, self.cells)
        ranks = solve(self.graph, start.clamp_(min=0).T, by_vector, present.T).T
        unpropagated = column_scores * (1 - damping)
        if self.relative:
            ranks /= solve(self.graph, present.T.to(column_scores.dtype), by_vector, present.T).T
            is_best_probe &= self._find_linked_columns(scores).T
            unpropagated += damping * scores.nanmean(1)
        return torch.where(
            is_best_probe, self._gather_by_column(ranks), unpropagated, out=unpropagated
        ).T

    def _find_linked_columns(self, scores: Tensor) -> Tensor:
        """Return ``[batch, columns]``: whether a column's gene has a neighbour with a score."""
        best = self._compute_cell_maxima(scores.T.contiguous())
        present = (self._reshape_by_node(best) >= 0).float()
        weight = self.graph.sum_incoming(present)
        if self.graph.directed:
            weight += self.graph.reversed.sum_incoming(present)
        return self._gather_by_column(weight).T > 0

    def _compute_cell_maxima(self, column_scores: Tensor) -> Tensor:
        """Return the top score ``[cells, batch]``, or -1 for an empty or the spare cell."""
        cell_count = self.n_layers * self.graph.n_nodes + 1
        best = column_scores.new_full((cell_count, column_scores.shape[1]), -1)
        cells = self.cells[:, None].expand_as(column_scores)
        best.scatter_reduce_(0, cells, column_scores.nan_to_num(-1), "amax")
        best[-1] = -1
        return best

    def _reshape_by_node(self, cells: Tensor) -> Tensor:
        return cells[:-1].view(self.graph.n_nodes, self.n_layers * cells.shape[1])

    def _gather_by_column(self, nodes: Tensor) -> Tensor:
        cells = nodes.reshape(self.n_layers * self.graph.n_nodes, nodes.shape[1] // self.n_layers)
        return torch.nn.functional.pad(cells, (0, 0, 0, 1)).index_select(0, self.cells)
