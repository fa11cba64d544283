"""Batched traversal of fitted trees."""

from typing import NamedTuple

import torch
from torch import Tensor

from tbio.kernels.columns import gather_flat

# Each termination check synchronises with the device.
_LEVELS_PER_CHECK = 3


class Nodes(NamedTuple):
    """The nodes of all trees. A leaf is its own child."""

    features: Tensor  # [nodes]
    thresholds: Tensor  # [nodes]: larger values go to the second child
    children: Tensor  # [nodes, 2]
    shares: Tensor  # [nodes, classes]


def predict_leaf_fractions(
    nodes: Nodes, x: Tensor, row: Tensor, root: Tensor, depth: int
) -> Tensor:
    """Return the class fractions ``[..., classes]`` of the leaves that rows of ``x`` reach.

    ``x`` is ``[rows, features]``. The indices ``row`` and ``root`` broadcast.
    """
    start, node = torch.broadcast_tensors(row * x.shape[1], root)
    flat = x.flatten()
    for level in range(depth):
        values = gather_flat(flat, start + gather_flat(nodes.features, node))
        higher = values > gather_flat(nodes.thresholds, node)
        previous, node = node, gather_flat(nodes.children, 2 * node + higher)
        if level % _LEVELS_PER_CHECK == 1 and node.equal(previous):
            break
    return nodes.shares[node]
