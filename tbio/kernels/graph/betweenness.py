"""Brandes's betweenness, as sparse products that search from many sources at once."""

import torch
from torch import Tensor

from tbio.kernels.graph.adjacency import Graph


def compute_betweenness(graph: Graph, sources: Tensor, chunk_bytes: int) -> Tensor:
    """Return each node's mean fraction of the unweighted shortest paths, as ``[nodes]``.

    The result is exact if ``sources`` lists every node, and unbiased if it is a random sample.
    """
    unweighted, n = graph.to_unweighted(), graph.n_nodes
    total = torch.zeros(n, dtype=torch.float64, device=sources.device)
    for chunk in sources.split(graph.get_vectors_per_chunk(chunk_bytes)):
        total += _accumulate_dependencies(unweighted, chunk).double().sum(1)
    return total * n / max(len(sources) * (n - 1) * (n - 2), 1)


def _accumulate_dependencies(graph: Graph, sources: Tensor) -> Tensor:
    """Return Brandes's dependency of each source on each node, as ``[nodes, sources]``."""
    frontier = (torch.arange(graph.n_nodes, device=sources.device)[:, None] == sources).float()
    paths, depth, max_depth = frontier.clone(), torch.zeros_like(frontier), 0
    while (frontier := graph.sum_incoming(frontier).mul_(1 - paths.sign())).any():
        max_depth += 1
        paths += frontier
        depth.add_(frontier.sign(), alpha=max_depth)
    dependency, per_path = torch.zeros_like(paths), paths.clamp(min=1).reciprocal_()
    for level in range(max_depth, 1, -1):
        contribution = (dependency + 1).mul_(per_path).mul_(depth == level)
        dependency += graph.reversed.sum_incoming(contribution).mul_(paths).mul_(depth == level - 1)
    return dependency
