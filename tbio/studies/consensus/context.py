"""Annotation of the universal genes by the network, gene sets and the user's lists."""

from dataclasses import replace
from functools import partial

import numpy as np
import pandas as pd
import torch
from scipy import sparse

from tbio.data.dataset import as_tensor
from tbio.data.gene_names import GeneIndex, require_matches
from tbio.data.gene_sets import Annotation
from tbio.data.network import Network
from tbio.data.splits import Indices
from tbio.evaluation.degree_matched import compute_degree_matched_probabilities
from tbio.evaluation.overrepresentation import compute_overrepresentation, mark_genes
from tbio.execution.runtime import Runtime
from tbio.io.gene_lists import GeneLists, match_genes, read_named_gene_lists
from tbio.io.gene_sets import GeneSetsLike, as_gene_sets
from tbio.kernels.graph.betweenness import compute_betweenness
from tbio.rankers.node_map import build_network_graph
from tbio.studies.consensus.collection import CohortCollection

BETWEENNESS_SOURCES = 512
_MAX_DETAILED_SETS = 20
_BACKGROUND = "the cohorts"


class GeneContext:
    """Gene sets and lists, indexed by the genes of a collection."""

    def __init__(
        self, collection: CohortCollection, sets: GeneSetsLike | None, lists: GeneLists | None
    ) -> None:
        index = GeneIndex(collection.genes, collection.network.names)
        self.collection, self.lists = collection, {}
        for name, genes in read_named_gene_lists(lists).items():
            match = self.lists[name] = match_genes(genes, index, f"genes of {name}")
            require_matches(
                match.rows.index, match.positions, index, match.description, _BACKGROUND
            )
        self.sets = as_gene_sets(sets).annotate_genes(index, _BACKGROUND) if sets else None
        list_notes = [match.note for match in self.lists.values()]
        self.notes = [*self.sets.notes, *list_notes] if self.sets else list_notes

    def build_list_columns(self, selected: Indices) -> pd.DataFrame:
        """Return each list's membership flag and columns, with a gene's rows joined."""
        columns = {}
        for name, matched in self.lists.items():
            columns[f"in {name}"] = pd.Series(np.isin(selected, matched.matched_indices), selected)
            rows = matched.rows.set_axis(matched.positions)[np.isin(matched.positions, selected)]
            for heading, cells in rows.items():
                joined = {gene: _join_cells(group) for gene, group in cells.groupby(level=0)}
                columns[f"{name}: {heading}"] = pd.Series(joined, dtype=object)
        return pd.DataFrame(columns, index=selected).reset_index(drop=True)

    def build_tables(
        self, selected: Indices, null_lists: sparse.csr_array | None, seed: int, runtime: Runtime
    ) -> dict[str, pd.DataFrame]:
        tables = {}
        if self.sets is not None:
            overlaps = tables["set_overlaps"] = self._test_overlaps(selected, self.sets, null_lists)
            if terms := overlaps["term"][overlaps["overlap"] > 0].head(_MAX_DETAILED_SETS).tolist():
                # Their subgraphs are too small for a GPU.
                on_cpu = replace(runtime, device=torch.device("cpu"))
                members = partial(self._describe_members, self.sets, selected, seed, on_cpu)
                tables["set_members"] = pd.concat(runtime.map(members, terms), ignore_index=True)
        if self.lists:
            genes = [each.matched_indices for each in self.lists.values()]
            members = mark_genes(genes, len(self.collection.genes)).T.tocsr()
            metadata = {"name": list(self.lists), "source": "lists", "size": members.sum(0)}
            lists = Annotation(pd.DataFrame(metadata, list(self.lists)), members, {}, [])
            overlaps = self._test_overlaps(selected, lists, null_lists)
            tables["list_overlaps"] = overlaps.drop(columns=["term", "source"])
        return tables

    def _test_overlaps(
        self, selected: Indices, sets: Annotation, null_lists: sparse.csr_array | None
    ) -> pd.DataFrame:
        symbols, degree = pd.Index(self.collection.symbols), self.collection.degree
        table = compute_overrepresentation(selected, sets, symbols, 1, null_lists)
        if null_lists is None:
            # The hypergeometric FDR alone assumes independent genes, and is too small.
            table["fdr"] = np.nan
        expected = compute_degree_matched_probabilities(selected, degree) @ sets.members
        expected = expected[sets.terms.index.get_indexer(pd.Index(table["term"]))]
        table.insert(list(table).index("expected") + 1, "expected_at_like_degree", expected)
        return table

    def _describe_members(
        self, sets: Annotation, selected: Indices, seed: int, runtime: Runtime, term: str
    ) -> pd.DataFrame:
        """Return the selected genes' degree and betweenness in the subgraph of ``term``."""
        members = sets.members[:, [sets.terms.index.get_loc(term)]].nonzero()[0]
        genes, nodes = selected[np.isin(selected, members)], self.collection.nodes
        subset = np.setdiff1d(nodes[members], -1)
        table = compute_centralities(self.collection.network, subset, nodes[genes], seed, runtime)
        return pd.DataFrame({"term": term, "gene": self.collection.symbols[genes]}).join(table)


def compute_centralities(
    network: Network, subset: Indices | None, nodes: Indices, seed: int, runtime: Runtime
) -> pd.DataFrame:
    """Return the degree and betweenness of ``nodes`` in ``network``, or in its nodes ``subset``.

    Both are 0 for a node of -1.
    """
    graph = build_network_graph(network, True, runtime.device)
    if subset is not None:
        graph = graph.extract_subgraph(as_tensor(subset, runtime.device))
    sources = np.random.default_rng(seed).permutation(graph.n_nodes)[:BETWEENNESS_SOURCES]
    degree = graph.incoming.lengths + graph.directed * graph.reversed.incoming.lengths
    centrality = compute_betweenness(graph, as_tensor(sources, runtime.device), runtime.chunk_bytes)
    columns = {"degree": degree.long().cpu().numpy(), "betweenness": centrality.cpu().numpy()}
    return pd.DataFrame(columns, subset).reindex(nodes, fill_value=0).reset_index(drop=True)


def _join_cells(cells: "pd.Series[str]") -> object:
    if cells.nunique(dropna=False) == 1:
        return cells.iloc[0]
    return "; ".join(cells.astype("str").fillna("NA"))
