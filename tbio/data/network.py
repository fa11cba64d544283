"""A weighted gene network."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse

from tbio.data.gene_names import GeneIndex, GeneNames


@dataclass(frozen=True, eq=False, repr=False)
class Network:
    """Sorted genes, and ``edges[2, n]`` as source and target indices.

    An undirected network stores each edge in both directions. Weights are divided by their
    maximum.
    """

    genes: pd.Index
    edges: NDArray[np.int64]
    weights: NDArray[np.float64]
    directed: bool
    names: GeneNames
    notes: Sequence[str] = ()

    def __repr__(self) -> str:
        return f"<Network: {len(self.genes):,} genes, {self.n_edges:,} edges>"

    def __deepcopy__(self, memo: object) -> "Network":
        """Return self: it is immutable, and scikit-learn copies parameters for every fit."""
        return self

    @property
    def n_edges(self) -> int:
        return len(self.weights) // (1 if self.directed else 2)

    @cached_property
    def index(self) -> GeneIndex:
        return GeneIndex(self.genes, self.names)

    @cached_property
    def degree(self) -> NDArray[np.intp]:
        """The number of edges at each gene."""
        endpoints = self.edges.ravel() if self.directed else self.edges[0]
        return np.bincount(endpoints, minlength=len(self.genes))

    def undirected(self) -> "Network":
        if not self.directed:
            return self
        edges, weights = normalize_edges(self.edges, self.weights, len(self.genes), directed=False)
        return replace(self, edges=edges, weights=weights, directed=False)

    def to_frame(self) -> pd.DataFrame:
        """The edges as ``source``, ``target`` and ``weight``, each once."""
        keep_mask = self.directed | (self.edges[0] < self.edges[1])
        source, target = (self.genes[endpoints[keep_mask]] for endpoints in self.edges)
        return pd.DataFrame({"source": source, "target": target, "weight": self.weights[keep_mask]})


def normalize_edges(
    edges: NDArray[np.int64], weights: NDArray[np.float64], n_genes: int, *, directed: bool
) -> tuple[NDArray[np.int64], NDArray[np.float64]]:
    """Sort the edges, drop self-loops, and keep the maximum weight of duplicates."""
    weights, shape = np.where(edges[0] == edges[1], 0, weights), (n_genes, n_genes)
    graph = sparse.csr_array((weights, edges.astype(np.int32)), shape)
    if graph.nnz < len(weights):  # SciPy has summed the duplicates, and sorted by these keys.
        keys = edges[0] * n_genes + edges[1]
        graph.data[:] = pd.Series(weights).groupby(keys).max()
    graph.eliminate_zeros()
    pairs = (graph if directed else graph.maximum(graph.T)).tocoo()
    return np.array(pairs.coords, dtype=np.int64), pairs.data
