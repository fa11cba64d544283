"""Relative importance and interdependency for Monte Carlo feature selection.

Sums are 64-bit fixed point, so they do not depend on how the trees were batched.
"""

import torch
from torch import Tensor

from tbio.kernels.trees.growth import Level

FIXED_POINT = 2.0**32
_ANCESTOR_LEVELS = 5


def add_importances_(
    sums: Tensor, levels: list[Level], kept_splits: list[Tensor], tree_weights: Tensor, v: float
) -> None:
    """Add ``tree_weights[trees] * gain ratio * (node's row fraction)^v`` to ``sums[features]``."""
    root_sizes = levels[0].train_counts.sum(1).double()
    for level, is_kept in zip(levels, kept_splits, strict=True):
        tree = level.tree[level.inner]
        fraction = level.train_counts[level.inner].sum(1) / root_sizes[tree]
        terms = tree_weights[tree] * level.splits.score * fraction**v * is_kept
        sums.index_add_(0, level.splits.feature, (terms * FIXED_POINT).round().long())


def sum_interdependencies(
    levels: list[Level], kept_splits: list[Tensor], n_features: int
) -> Tensor:
    """Return the edges from each split's ancestors to it, and their weights, as ``[2, edges]``.

    An edge is encoded as ``ancestor * n_features + feature``.
    """
    by_level = []
    lineage = levels[0].tree.new_empty(len(levels[0].tree), 0, 2)  # (feature, rows), nearest first
    for level, is_kept in zip(levels, kept_splits, strict=True):
        lineage, size = lineage[level.inner], level.train_counts[level.inner].sum(1, keepdim=True)
        feature, (ancestor, ancestor_size) = level.splits.feature[:, None], lineage.unbind(2)
        weights = level.splits.score[:, None].double() * size / ancestor_size
        parts = ancestor * n_features + feature, weights, is_kept[:, None] & (ancestor != feature)
        by_level.append([part.flatten() for part in parts])
        current = torch.stack([feature, size], 2)
        lineage = torch.cat([current, lineage[:, : _ANCESTOR_LEVELS - 1]], 1).repeat(2, 1, 1)
    edges, weights, is_counted = map(torch.cat, zip(*by_level, strict=True))
    return merge_edges(edges[is_counted], (weights[is_counted] * FIXED_POINT).round().long())


def merge_edges(edges: Tensor, weights: Tensor) -> Tensor:
    """Return the distinct ``edges[n]`` and the sum of ``weights[n]`` for each, in two rows."""
    distinct, position = edges.unique(return_inverse=True)
    return torch.stack([distinct, torch.zeros_like(distinct).index_add_(0, position, weights)])
