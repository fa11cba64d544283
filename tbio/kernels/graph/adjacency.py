"""A sparse graph that multiplies many vectors at once."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tbio.kernels.sparse import SparseRows

_BYTES_PER_VALUE = 48
_BATCH_MULTIPLE = 32


@dataclass(frozen=True, eq=False)
class Graph:
    """The weights of each node's incoming edges. An undirected edge is stored twice."""

    incoming: SparseRows
    directed: bool

    @classmethod
    def from_edges(cls, edges: Tensor, weights: Tensor, n_nodes: int, *, directed: bool) -> "Graph":
        """Build from (source, target) ``edges[2, n]``, sorted by source, and ``weights[n]``."""
        outgoing = SparseRows.from_sorted(edges[0], edges[1], weights.double(), (n_nodes, n_nodes))
        return cls(outgoing, directed).reversed

    @property
    def n_nodes(self) -> int:
        return len(self.incoming)

    @cached_property
    def reversed(self) -> "Graph":
        """The graph with every edge reversed."""
        return Graph(self.incoming.transposed, directed=True) if self.directed else self

    @cached_property
    def incoming_float32(self) -> SparseRows:
        """``incoming`` in single precision."""
        return self.incoming.with_values(self.incoming.values.float())

    def to_unweighted(self) -> "Graph":
        """Return the graph with every positive edge weight set to 1."""
        return Graph(self.incoming.with_values(self.incoming.values.sign()), self.directed)

    def sum_incoming(self, values: Tensor) -> Tensor:
        """Return the weighted sum of ``values[nodes, batch]`` over the edges into each node."""
        edges = self.incoming if values.dtype == torch.float64 else self.incoming_float32
        return edges.multiply_dense(values)

    def extract_subgraph(self, nodes: Tensor) -> "Graph":
        """Return the subgraph induced by the ascending ``nodes``, renumbered in that order."""
        return Graph(self.incoming.select_rows(nodes).select_columns(nodes), self.directed)

    def get_vectors_per_chunk(self, chunk_bytes: int) -> int:
        """Return the batch size for which a product fits in ``chunk_bytes``."""
        max_vectors = chunk_bytes // (_BYTES_PER_VALUE * max(self.n_nodes, 1))
        return max(max_vectors // _BATCH_MULTIPLE, 1) * _BATCH_MULTIPLE
