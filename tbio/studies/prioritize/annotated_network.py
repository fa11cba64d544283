"""The label-independent features of a network's genes."""

from dataclasses import dataclass
from functools import cached_property
from math import log10
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import sparse
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.gene_sets import Annotation
from tbio.data.network import Network
from tbio.execution.cache import load_or_compute
from tbio.execution.runtime import Runtime
from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.sparse import SparseRows
from tbio.preprocessing.enrichment import build_indicator_rows, compute_enrichment_matrix
from tbio.preprocessing.genes import (
    SIGNIFICANCE_THRESHOLD,
    build_neighbor_features,
    build_term_features,
)
from tbio.rankers.node_map import build_network_graph
from tbio.settings.prioritize import PrioritizeSettings


@dataclass(frozen=True, eq=False)
class AnnotatedNetwork:
    network: Network
    terms: pd.DataFrame
    graph: Graph
    members: SparseRows  # [terms, genes]
    enrichment: SparseRows  # [terms, genes]: only scores above a floor, to bound memory

    @classmethod
    def from_gene_sets(
        cls,
        network: Network,
        sets: Annotation | None,
        settings: PrioritizeSettings,
        runtime: Runtime,
    ) -> Self:
        """Keep the enrichment scores that are significant, or above the lowest bin."""
        binning, device = settings.selection.binning, runtime.device
        floor = 1.0 if isinstance(binning, str) else -log10(max(binning))
        floor = min(floor, SIGNIFICANCE_THRESHOLD)
        graph = build_network_graph(network, True, device)
        if sets is None:
            empty = build_indicator_rows(sparse.csr_array((0, len(network.genes))), device)
            return cls(network, pd.DataFrame({"name": []}), graph, empty, empty)
        members = build_indicator_rows(sets.members.T, device)

        def compute_tensors() -> dict[str, Tensor]:
            edges = graph.to_unweighted().incoming_float32
            scores = compute_enrichment_matrix(members, edges, runtime, floor)
            return {"starts": scores.starts, "columns": scores.columns, "values": scores.values}

        inputs = [network.edges, sets.members.indptr, sets.members.indices, np.array(floor)]
        tensors = load_or_compute(settings.cache, "enrichment", inputs, compute_tensors)
        enrichment = SparseRows(**tensors, width=len(network.genes))
        return cls(network, sets.terms, graph, members, enrichment.to(device))

    @cached_property
    def annotation_counts(self) -> NDArray[np.intp]:
        return self.members.columns.bincount(minlength=self.members.width).cpu().numpy()

    @property
    def study_bias_measures(self) -> dict[str, NDArray[np.intp]]:
        """The counts that grow as a gene is studied; the last is the most direct."""
        measures = {"degree": self.network.degree}
        return measures if self.terms.empty else measures | {"annotations": self.annotation_counts}

    @cached_property
    def term_features(self) -> tuple[SparseRows, SparseRows]:
        """Each gene's own terms and its neighbours' terms, both ``[terms, genes]``."""
        return build_term_features(self.members, self.enrichment)

    @cached_property
    def features(self) -> SparseRows:
        """The rows of `term_features`, and then one for each neighbour."""
        neighbors = build_neighbor_features(self.graph.incoming_float32)
        return SparseRows.stack_rows([*self.term_features, neighbors])

    def compute_enrichment_scores(self, terms: Tensor, genes: Tensor, runtime: Runtime) -> Tensor:
        """Return the enrichment scores without a floor: ``[genes, terms]``."""
        edges = self.graph.incoming_float32.select_columns(genes)
        edges.values.sign_()
        scores = compute_enrichment_matrix(self.members.select_rows(terms), edges, runtime)
        return scores.to_dense().T.contiguous()

    def count_enriched_terms(self, terms: NDArray[np.intp]) -> Tensor:
        """Count, for each gene, the ``terms`` in which its neighbours are enriched at p < 0.05."""
        scores = self.enrichment.select_rows(as_tensor(terms, self.enrichment.values.device))
        genes = scores.columns[scores.values > SIGNIFICANCE_THRESHOLD]
        return genes.bincount(minlength=scores.width).cpu()
