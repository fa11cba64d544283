"""Correlations of columns with a phenotype, and with each other."""

import torch
from torch import Tensor

from tbio.kernels.graph.adjacency import Graph
from tbio.kernels.statistics.moments import center_columns, compute_column_means


def normalize_columns(x: Tensor) -> Tensor:
    """Centre ``x[n, columns]`` and scale each column to norm 1, or to 0 if it is constant."""
    centred = center_columns(x, compute_column_means(x))
    return centred.mul_(centred.square().sum(0).rsqrt_().nan_to_num_(posinf=0.0))


def rank_columns(x: Tensor) -> Tensor:
    """The ranks, from 1, within each column of ``x[n, columns]``. Ties share their mean rank."""
    values = x.T.contiguous()
    ordered = values.sort(-1).values
    below, through = (torch.searchsorted(ordered, values, right=side) for side in (False, True))
    return (below + through + 1).T.to(x.dtype) / 2


def compute_correlations(x: Tensor, y: Tensor, *, ranked: bool) -> Tensor:
    """Return Pearson's r (Spearman's if ``ranked``) of ``x[n, columns]`` with ``y[..., n]``."""
    targets = y.reshape(-1, len(x)).T
    x, targets = (rank_columns(x), rank_columns(targets)) if ranked else (x, targets)
    correlations = normalize_columns(targets).to(x.dtype).T @ normalize_columns(x)
    return correlations.clamp_(-1, 1).view(*y.shape[:-1], x.shape[1])


def build_coexpression_graph(x: Tensor, n_neighbours: int, chunk_bytes: int) -> Graph:
    """Link each column of ``x[n, columns]`` to its ``n_neighbours`` nearest, weighted by abs(r)."""
    normalized, n_nodes = normalize_columns(x).float(), x.shape[1]
    nodes = torch.arange(n_nodes, device=x.device)
    nearest, count = [], max(min(n_neighbours, n_nodes - 1), 0)
    for block in nodes.split(max(chunk_bytes // (4 * max(n_nodes, 1)), 1)):
        similarity = (normalized[:, block].T @ normalized).abs_().scatter_(1, block[:, None], -1.0)
        nearest.append(similarity.topk(count, sorted=False).indices)
    source, target = nodes[:, None], torch.cat(nearest)
    pairs = torch.cat([source * n_nodes + target, target * n_nodes + source]).unique()
    edges = torch.stack([pairs // n_nodes, pairs % n_nodes])
    rows = normalized.T.contiguous()
    parts = edges.split(max(chunk_bytes // (12 * len(x)), 1), dim=1)
    weights = torch.cat([(rows[first] * rows[second]).sum(1).abs_() for first, second in parts])
    return Graph.from_edges(edges, weights.double(), n_nodes, directed=False)
