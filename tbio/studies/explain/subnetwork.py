"""The part of a network that joins some genes."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.stats import poisson

from tbio.data.network import Network
from tbio.kernels.statistics.hypergeometric import compute_upper_tail_scores

SIGNATURE, CONNECTOR = "signature", "connector"
_MAX_HUBS = 5
_MIN_HUB_DEGREE = 3


@dataclass(frozen=True)
class Subnetwork:
    """``genes`` and their ``edges``; and the signature's own ``links``, against those expected."""

    genes: pd.DataFrame
    edges: pd.DataFrame
    links: int
    expected_links: float
    p_value: float

    @property
    def hubs(self) -> list[str]:
        return self.genes["gene"][self.genes["hub"]].tolist()


def connect_genes(
    network: Network, nodes: NDArray[np.intp], measured: NDArray[np.intp], max_connectors: int
) -> Subnetwork:
    """Join distinct ``nodes``, chosen among the ``measured`` ones, through neighbours."""
    network = network.undirected()
    shape = (len(network.genes),) * 2
    weights = sparse.csr_array((network.weights, tuple(network.edges)), shape=shape)
    adjacency = (weights > 0).astype(np.int64)
    included = np.r_[nodes, _select_connectors(adjacency, nodes, max_connectors)]
    induced = adjacency[included][:, included]
    component = connected_components(induced, directed=False)[1]
    sizes = np.bincount(component)
    genes = pd.DataFrame(
        {
            "gene": network.genes[included],
            "role": np.where(np.arange(len(included)) < len(nodes), SIGNATURE, CONNECTOR),
            "degree": induced.sum(1),
            "network_degree": network.degree[included],
            "cluster": np.argsort(-sizes, kind="stable").argsort()[component] + 1,
        }
    )
    candidates = genes.head(len(nodes)).query(f"degree >= {_MIN_HUB_DEGREE}")
    hubs = candidates.sort_values(["degree", "network_degree"], ascending=[False, True]).index
    genes["hub"] = genes.index.isin(hubs[:_MAX_HUBS])
    upper, names = sparse.triu(weights[included][:, included]).tocoo(), network.genes[included]
    edges = {"source": names[upper.row], "target": names[upper.col], "weight": upper.data}
    # Measured genes link among themselves more than the network's average, so count only those.
    degrees = adjacency[:, measured].sum(1).astype(float)
    pair_products = (degrees[nodes].sum() ** 2 - degrees[nodes] @ degrees[nodes]) / 2
    expected = float(pair_products / max(degrees[measured].sum(), 1))
    links = adjacency[nodes][:, nodes].nnz // 2
    p_value = float(poisson.sf(links - 1, expected))
    return Subnetwork(genes, pd.DataFrame(edges), links, expected, p_value)


def _select_connectors(
    adjacency: sparse.csr_array, nodes: NDArray[np.intp], max_count: int
) -> NDArray[np.intp]:
    """Select neighbours that join separate components, by hypergeometric p-value of their links.

    Ranking by link count would select the same network hubs for any ``nodes``.
    """
    to_nodes = adjacency[:, nodes]
    links = to_nodes.sum(1)
    candidates = np.setdiff1d(np.flatnonzero(links >= 2), nodes)
    counts = links[candidates], len(nodes), adjacency.sum(1)[candidates]
    overlap, draw_count, degree = (torch.tensor(count, device="cpu") for count in counts)
    tail_scores = compute_upper_tail_scores(overlap, draw_count, degree, adjacency.shape[0] - 1)
    component = connected_components(to_nodes[nodes], directed=False)[1]
    selected: list[int] = []
    for candidate in candidates[np.argsort(-tail_scores.numpy(), kind="stable")]:
        if len(selected) == max_count:
            break
        reached = component[to_nodes.indices[slice(*to_nodes.indptr[candidate : candidate + 2])]]
        if len(set(reached)) > 1:
            selected.append(candidate)
            component[np.isin(component, reached)] = reached[0]
    return np.array(selected, dtype=np.intp)
