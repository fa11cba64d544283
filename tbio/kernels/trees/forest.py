"""Random forests for many folds at once, grown a level at a time from histograms.

A column is cut between its distinct training values if it has at most `BINS`, and otherwise at
that many quantiles of them, which each tree shifts by an amount of its own. Every draw is a hash
of the tree's seed and of the node that uses it, so a tree is the same in any batch.
"""

from dataclasses import dataclass
from functools import reduce
from math import pi
from typing import Self

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.columns import accumulate_columns_, gather_flat
from tbio.kernels.trees.traversal import Nodes

BINS = 64
_FINE_BITS = 8  # of a position, below those of its bin
_HASH_RANGE = 1 << 32


@dataclass(frozen=True)
class ForestLimits:
    n_tried: int  # columns at each node
    max_depth: float
    min_leaf: int  # distinct rows


@dataclass(frozen=True)
class ForestRows:
    """Each fold's training rows, padded with copies that have a sampling weight of 0."""

    values: Tensor  # [folds, columns, rows]
    positions: Tensor  # the same, as ranks scaled to the bins
    y: Tensor  # [folds, rows]
    is_train: Tensor  # [folds, rows]
    sampling_weights: Tensor  # [folds, rows], unnormalised
    n_classes: int
    n_bins: int

    @classmethod
    def from_features(
        cls, x: Tensor, y: Tensor, is_train: Tensor, sampling_weights: Tensor, n_classes: int
    ) -> Self:
        """Bin ``x[folds, rows, columns]``. The other tensors are ``[folds, rows]``."""
        values = x.mT.contiguous()
        ordered, order = values.sort()
        ranks = pad(ordered[..., 1:] > ordered[..., :-1], (1, 0)).cumsum(2)
        top = ranks[..., -1:]
        # A rare class often lies at a column's end, so the bins are narrower there.
        squeezed = (ranks / top.double()).sqrt_().asin_().mul_((BINS - 1) * 2 / pi)
        scaled = torch.where(top < BINS, ranks, squeezed).mul_(1 << _FINE_BITS).round_().short()
        positions = torch.empty_like(scaled).scatter_(2, order, scaled)
        n_bins = min(int(top.max()) + 1, BINS)
        return cls(values, positions, y, is_train, sampling_weights, n_classes, n_bins)


def grow_forest(
    rows: ForestRows, n_columns: int, seeds: Tensor, limits: ForestLimits
) -> tuple[Nodes, int]:
    """Grow a Gini tree on the first ``n_columns`` for each fold and each of ``seeds[trees]``.

    Returns the nodes, with the roots first in fold order, and the depth. A node tries a run of its
    tree's shuffled columns. If none can split it, its rows pass to a child that tries the next run.
    """
    n_folds, width, n_rows = rows.values.shape
    drawn = _draw_bootstrap_counts(rows, _hash_integers(seeds)).flatten()
    sample = drawn.nonzero()[:, 0]
    tree = torch.arange(n_folds * len(seeds), device=seeds.device)
    node, row = sample // n_rows, sample % n_rows
    fold = node // len(seeds)
    # For each row of each tree: where its first value lies, its class, and its weight.
    cell, label, weight = fold * width * n_rows + row, rows.y[fold, row], drawn[sample]

    streams = _draw_random_streams(_hash_integers(seeds + 1), n_columns)
    shuffled = streams.argsort(stable=True).repeat(n_folds, 1)
    shifts = (_hash_integers(seeds + 2) % (1 << _FINE_BITS)).short().repeat(n_folds)
    run = torch.arange(limits.n_tried, device=seeds.device)[:, None]
    key, depth, tried = seeds.repeat(n_folds), torch.zeros_like(tree), torch.zeros_like(tree)
    levels, n_nodes = [], 0
    while True:
        counts = weight.new_zeros(len(tree) * rows.n_classes)
        counts = counts.index_add_(0, label.add(node, alpha=rows.n_classes), weight)
        counts = counts.view(len(tree), -1)
        is_open = (counts.amax(1) < counts.sum(1)) & (depth < limits.max_depth)
        inner = (is_open & (tried < n_columns)).nonzero()[:, 0]
        levels.append(level := _build_leaves(counts, n_nodes))
        n_nodes += len(tree)
        if not len(inner):
            return Nodes(*map(torch.cat, zip(*levels, strict=True))), len(levels) - 1
        number = torch.arange(len(inner), device=inner.device)
        node = gather_flat(node.new_full(tree.shape, -1).index_copy_(0, inner, number), node)
        kept = (node >= 0).nonzero()[:, 0]
        node, cell, label, weight = (
            gather_flat(part, kept) for part in (node, cell, label, weight)
        )
        tree, key, depth, tried = (gather_flat(part, inner) for part in (tree, key, depth, tried))

        columns = gather_flat(shuffled, tree * n_columns + (key + tried + run) % n_columns)
        cells = (columns * n_rows).gather(1, node.expand(len(run), -1)).add_(cell)
        bins = gather_flat(rows.positions, cells).add_(gather_flat(shifts[tree], node))
        bins >>= _FINE_BITS
        # Reuse the buffer: allocating it would cost as much as the counting.
        left = _compute_cumulative_histogram(
            cells.copy_(bins), node, label, weight, len(inner), rows, limits.min_leaf
        )
        best, last_left, is_split = _find_best_cuts(left, rows.n_classes, limits.min_leaf)
        column = columns.gather(0, best[None])[0]
        values = gather_flat(rows.values, gather_flat(column * n_rows, node).add_(cell))
        goes_right = bins.gather(0, gather_flat(best, node)[None])[0] > gather_flat(last_left, node)
        node = node.mul_(2).add_(goes_right)

        level.features[inner] = column
        level.thresholds[inner] = _compute_midpoints(values, node, goes_right, len(inner))
        level.children[inner] = torch.stack([2 * number, 2 * number + 1], 1) + n_nodes
        keys = torch.where(is_split[:, None], _draw_random_streams(key, 2), key[:, None])
        state = tree, depth + is_split, (tried + len(run)) * ~is_split
        key, (tree, depth, tried) = keys.flatten(), (part.repeat_interleave(2) for part in state)


def _hash_integers(numbers: Tensor) -> Tensor:
    """Hash integers elementwise to values below `_HASH_RANGE`."""
    for factor in (0x2C1B3C6D, 0x297A2D39):
        numbers = (numbers ^ numbers >> 15) * factor & _HASH_RANGE - 1
    return numbers ^ numbers >> 15


def _draw_random_streams(keys: Tensor, length: int) -> Tensor:
    """Random numbers ``[keys, length]``."""
    counters = torch.arange(1, length + 1, device=keys.device)
    return _hash_integers(keys[:, None] ^ _hash_integers(counters))


def _draw_bootstrap_counts(rows: ForestRows, keys: Tensor) -> Tensor:
    """How often each row is drawn, ``[folds, keys, rows]``, in as many draws as a fold has rows."""
    ends = rows.sampling_weights.cumsum(1)
    draws = (_draw_random_streams(keys, ends.shape[1]).double() + 0.5) / _HASH_RANGE
    drawn = torch.searchsorted(ends, draws.flatten() * ends[:, -1:]).unflatten(1, draws.shape)
    counted = rows.is_train.float()[:, None].expand_as(drawn)
    return torch.zeros_like(drawn, dtype=torch.float32).scatter_add_(2, drawn, counted)


def _build_leaves(counts: Tensor, first: int) -> Nodes:
    """Return leaves numbered from ``first``, with the fractions of ``counts[nodes, classes]``."""
    nodes = torch.arange(first, first + len(counts), device=counts.device)
    # Single-precision fractions sum exactly in double precision, in any order.
    fractions = (counts / counts.sum(1, keepdim=True).clamp_(min=1)).double()
    features, thresholds = torch.zeros_like(nodes), fractions.new_zeros(len(nodes))
    return Nodes(features, thresholds, nodes[:, None].repeat(1, 2), fractions)


def _compute_cumulative_histogram(
    bins: Tensor,
    node: Tensor,
    label: Tensor,
    weight: Tensor,
    n_nodes: int,
    rows: ForestRows,
    min_leaf: int,
) -> Tensor:
    """Each class's weight up to each bin, ``[bins, classes, tried, nodes]``.

    If leaves must hold several rows, their number follows as one class more. Overwrites ``bins``.
    """
    n_bins, n_counts = rows.n_bins, rows.n_classes + (min_leaf > 1)
    counts = weight.new_zeros(len(bins), n_bins * n_counts * n_nodes)
    indices = torch.add(node.add(label, alpha=n_nodes), bins, alpha=n_counts * n_nodes, out=bins)
    counts.scatter_add_(1, indices, weight.expand_as(indices))
    if min_leaf > 1:
        indices += (rows.n_classes - label) * n_nodes
        counts.scatter_add_(1, indices, weight.sign().expand_as(indices))
    return accumulate_columns_(counts.view(len(bins), n_bins, n_counts, -1).permute(1, 2, 0, 3))


def _find_best_cuts(left: Tensor, n_classes: int, min_leaf: int) -> tuple[Tensor, Tensor, Tensor]:
    """Minimise the Gini impurity over the histogram ``left[bins, classes, tried, nodes]``.

    Returns each node's best tried column, its last left bin, and whether a valid cut exists.
    """
    classes = left.unbind(1)[:n_classes]
    size = reduce(torch.add, classes)
    # Both of two classes give the same. The last bin, and any before the first row, give 0 / 0.
    excess = (
        (counts * size[-1]).sub_(size * counts[-1]).square_()
        for counts in classes[int(n_classes == 2) :]
    )
    gain = reduce(Tensor.add_, excess).div_((size[-1] - size).mul_(size)).nan_to_num_(nan=-1.0)
    if min_leaf > 1:
        gain.masked_fill_(left[:, -1].minimum(left[-1, -1] - left[:, -1]) < min_leaf, -1.0)
    highest, best = gain.amax(0).max(0)
    last_left = gain.gather(1, best.expand(len(gain), 1, -1))[:, 0].argmax(0)
    return best, last_left.masked_fill_(highest < 0, BINS).short(), highest >= 0


def _compute_midpoints(values: Tensor, child: Tensor, goes_right: Tensor, n_nodes: int) -> Tensor:
    """Return thresholds ``[nodes]`` midway between the sides, or huge if no row goes right."""
    # The values on the left are negated, so that the least of each side is the nearest.
    nearest = values.new_full((2 * n_nodes,), torch.inf)
    nearest.scatter_reduce_(0, child, values * (2 * goes_right.float() - 1), "amin")
    return nearest.double().view(-1, 2).diff()[:, 0].div_(2).nan_to_num_()
