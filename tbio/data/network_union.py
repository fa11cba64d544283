"""Several networks on one list of genes."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from tbio.data.gene_names import GeneIndex, require_matches
from tbio.data.network import Network, normalize_edges


def merge_networks(networks: Sequence[Network]) -> tuple[Network, list[Network]]:
    """Return the union of undirected ``networks``, and each one on the union's genes.

    An edge that several networks share keeps its highest weight.
    """
    first, *others = networks
    if not others:
        return first, [first]
    genes, indices = first.genes, [np.arange(len(first.genes))]
    for number, network in enumerate(others, 2):
        index = GeneIndex(genes, first.names)
        matches = index.find_indices(network.genes)
        description = f"genes of network {number}"
        require_matches(network.genes, matches, index, description, "the networks before it")
        is_new = matches < 0
        matches[is_new] = len(genes) + np.arange(is_new.sum())
        genes = genes.append(network.genes[is_new])
        indices.append(matches)
    sorted_indices, genes = pd.factorize(genes, sort=True)

    def build_network(parts: Sequence[tuple[Network, np.ndarray]]) -> Network:
        edges = np.hstack([sorted_indices[matches][part.edges] for part, matches in parts])
        weights = np.concatenate([part.weights for part, _ in parts])
        edges, weights = normalize_edges(edges, weights, len(genes), directed=False)
        return Network(genes, edges, weights, False, first.names)

    parts = list(zip(networks, indices, strict=True))
    union = build_network(parts)
    notes = [
        f"Network {number}: {note}"
        for number, network in enumerate(networks, 1)
        for note in network.notes
    ]
    notes.append(f"Together the networks have {len(genes):,} genes and {union.n_edges:,} edges.")
    return replace(union, notes=notes), [build_network([part]) for part in parts]
