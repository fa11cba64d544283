"""Node features from an undirected graph: neighbourhood means and a spectral embedding."""

import numpy as np
import torch
from torch import Tensor

from tbio.kernels.graph.adjacency import Graph

_ORTHOGONALIZATIONS, _STEPS_PER_ORTHOGONALIZATION = 3, 4


def average_neighbors(graph: Graph, values: Tensor) -> Tensor:
    """Return the weighted mean of ``values[nodes, batch]`` over each node's neighbours, or 0."""
    return graph.sum_incoming(values) * _compute_inverse_strength(graph)


def smooth_symmetrically(graph: Graph, values: Tensor) -> Tensor:
    """Multiply ``values[nodes, batch]`` by the normalised adjacency ``D^-1/2 A D^-1/2``."""
    scaling = _compute_inverse_strength(graph).sqrt_()
    return graph.sum_incoming(values * scaling).mul_(scaling)


def compute_spectral_embedding(graph: Graph, size: int, seed: int) -> Tensor:
    """Return unit rows ``[nodes, size]`` from the leading subspace of the normalised adjacency.

    The subspace iteration runs on the matrix plus the identity, which has no negative eigenvalue.
    """
    shape = graph.n_nodes, min(size, graph.n_nodes)
    start = np.random.default_rng(seed).standard_normal(shape, np.float32)
    basis = torch.as_tensor(start, device=graph.incoming.values.device)
    for _ in range(_ORTHOGONALIZATIONS):
        for _ in range(_STEPS_PER_ORTHOGONALIZATION):
            basis = basis + smooth_symmetrically(graph, basis)
        basis = torch.linalg.qr(basis).Q
    return torch.nn.functional.normalize(smooth_symmetrically(graph, basis))


def _compute_inverse_strength(graph: Graph) -> Tensor:
    return graph.incoming_float32.sum_rows()[:, None].reciprocal_().nan_to_num_(posinf=0.0)
