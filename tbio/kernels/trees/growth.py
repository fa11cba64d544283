"""Trees that are grown together, one level at a time, on features that are sorted once.

A value and its class are packed into one small integer key, ``rank << class_bits | class``.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.columns import (
    argsort_columns,
    compare_elements,
    find_run_starts,
    gather_flat,
    get_smallest_int_dtype,
)

_BYTES_PER_VALUE = 64


@dataclass(frozen=True)
class RankedFeatures:
    """Features sorted once, for all the trees that are grown on them."""

    ascending: Tensor  # [features, rows]: the value of each rank
    keys: Tensor  # [features, rows + 1]; the extra row pads a node and sorts last
    class_bits: int

    def get_values(self, feature: Tensor, rank: Tensor) -> Tensor:
        """Return the value of each ``rank`` of each ``feature``; the two indices broadcast."""
        return gather_flat(self.ascending, feature * self.ascending.shape[1] + rank)

    def compute_midpoints(self, splits: "Splits") -> tuple[Tensor, Tensor, Tensor]:
        """Return the value below each split, that above, and their mean."""
        below, above = (self.get_values(splits.feature, rank) for rank in splits[2:])
        return below, above, (below + above) / 2


def rank_features(
    get_block: Callable[[slice], Tensor],
    columns: Tensor,
    y: Tensor,
    n_classes: int,
    executor: BlockExecutor,
) -> RankedFeatures:
    """Encode the blocks ``get_block(slice)[rows, folds, slice]`` and ``y[rows, folds]`` as keys.

    ``columns[folds, width]`` is each fold's permutation of its columns: feature
    ``fold * width + i`` is ``columns[fold, i]``. Equal values share a rank.
    """
    n_rows, class_bits = len(y), (n_classes - 1).bit_length()
    dtype = get_smallest_int_dtype(n_rows << class_bits)
    ascending = get_block(slice(0)).new_empty(columns.numel(), n_rows)
    keys = y.new_full((columns.numel(), n_rows + 1), torch.iinfo(dtype).max, dtype=dtype)
    features = torch.arange(columns.numel(), device=y.device).view_as(columns)
    features = torch.empty_like(features).scatter_(1, columns, features)

    def fill_block(block: slice) -> None:
        x, targets = get_block(block), features[:, block].flatten()
        values, order = argsort_columns(x.flatten(1).contiguous())
        increases = compare_elements(torch.gt, values[1:], values[:-1]).to(dtype)
        ranks = find_run_starts(increases) << class_bits
        by_row = torch.empty_like(ranks).scatter_(0, order.long(), ranks)
        by_row.view_as(x).bitwise_or_((y % n_classes).to(dtype)[..., None])
        keys[:, :-1].index_copy_(0, targets, by_row.T)
        ascending.index_copy_(0, targets, values.T)

    executor.map_blocks(fill_block, columns.shape[1], _BYTES_PER_VALUE * n_rows * len(columns))
    return RankedFeatures(ascending, keys, class_bits)


@dataclass(frozen=True)
class TreePlan:
    """What each tree of a batch sees. Rows in the same slot of any draw have the same class."""

    subsets: Tensor  # [subsets, columns]: features
    draws: Tensor  # [draws, slots]: rows, the training rows first
    slot_classes: Tensor  # [slots, classes], one-hot
    n_train: int
    subset_of_tree: Tensor
    draw_of_tree: Tensor
    members: Tensor  # [trees, slots]: those that each tree uses


class Splits(NamedTuple):
    """The split of each node. A score (for C4.5, the gain ratio) of 0 means that it has none."""

    feature: Tensor
    score: Tensor
    rank_below: Tensor
    rank_above: Tensor


@dataclass(frozen=True)
class Level:
    """The nodes at one depth. The next level holds all left children, then all right ones."""

    tree: Tensor  # [nodes]
    train_counts: Tensor  # [nodes, classes]
    test_counts: Tensor  # [nodes, classes]
    inner: Tensor  # [splits]: the nodes that have children
    splits: Splits


class TreeGrower:
    """Grows the trees of ``plan``, in tiles of ``tile_cells`` keys. A subclass splits nodes."""

    def __init__(self, features: RankedFeatures, plan: TreePlan, tile_cells: int) -> None:
        self.features, self.plan, self._tile_cells = features, plan, tile_cells
        keys = features.keys.index_select(0, plan.subsets.flatten())
        self._keys = keys.view(*plan.subsets.shape, -1).mT.flatten(0, 1)

    def _can_split(self, tree: Tensor, class_counts: Tensor, depth: int) -> Tensor:
        """Return which nodes can be split, from ``class_counts[nodes, classes]``."""
        raise NotImplementedError

    def _split_nodes(self, tree: Tensor, members: Tensor, class_counts: Tensor) -> Splits:
        """Split the nodes ``members[nodes, slots]``, which are sorted by descending size.

        Each ``feature`` of the result is a column of its tree's subset.
        """
        raise NotImplementedError

    def _find_last_left_ranks(self, splits: Splits, train_ranks: Tensor) -> Tensor:
        """Return the largest rank that goes left, given ``train_ranks[splits, slots]``."""
        return splits.rank_below.to(train_ranks.dtype)

    def grow_levels(self) -> list[Level]:
        """Grow all trees breadth-first, and return one `Level` per depth."""
        features, plan, n_train = self.features, self.plan, self.plan.n_train
        tree, members = torch.arange(len(plan.members), device=plan.members.device), plan.members
        levels: list[Level] = []
        while len(tree):
            train_counts, test_counts = (
                (members[:, part].float() @ plan.slot_classes[part]).long()
                for part in (slice(n_train), slice(n_train, None))
            )
            nodes = self._can_split(tree, train_counts, len(levels)).nonzero()[:, 0]
            if not len(nodes):
                no_splits = Splits(nodes, nodes.float(), nodes, nodes)
                return [*levels, Level(tree, train_counts, test_counts, nodes, no_splits)]
            # Among nodes of one size, those with equal class counts are adjacent.
            order_keys = train_counts.sum(1) * n_train + train_counts[:, 0]
            nodes = nodes[order_keys[nodes].argsort(descending=True, stable=True)]
            splits = self._split_nodes(tree[nodes], members[nodes, :n_train], train_counts[nodes])
            is_split = splits.score.nonzero()[:, 0]
            inner, (column, *fields) = nodes[is_split], (field[is_split] for field in splits)
            splits = Splits(plan.subsets[plan.subset_of_tree[tree[inner]], column], *fields)
            levels.append(Level(tree, train_counts, test_counts, inner, splits))

            tree, members = tree[inner], members.index_select(0, inner)
            rows = plan.draws.index_select(0, plan.draw_of_tree[tree])
            keys = features.keys.index_select(0, splits.feature).gather(1, rows)
            ranks = keys >> features.class_bits
            last_left = self._find_last_left_ranks(splits, ranks[:, :n_train])
            left = compare_elements(torch.le, ranks, last_left[:, None]).bool()
            tree, members = tree.repeat(2), torch.cat([members & left, members & ~left])
        return levels

    def _iterate_tiles(
        self, tree: Tensor, members: Tensor, class_counts: Tensor
    ) -> Iterator[tuple[slice, Tensor]]:
        """Yield runs of similar-sized nodes, with their keys ``[rows, nodes, columns]``."""
        plan, n_rows, n_columns = self.plan, self.features.keys.shape[1], self._keys.shape[1]
        packed = tree.new_full((len(tree), plan.n_train + 1), n_rows - 1)
        rows = plan.draws[:, : plan.n_train].index_select(0, plan.draw_of_tree[tree])
        packed.scatter_(1, members.cumsum(1).mul_(members), rows)
        packed += plan.subset_of_tree[tree, None] * n_rows
        sizes, start = class_counts.sum(1).cpu(), 0
        while start < len(sizes):
            length = int(sizes[start])
            capacity = max(1, self._tile_cells // (length * n_columns))
            n_similar = int((sizes[start : start + capacity] * 4 > length * 3).sum())
            tile = slice(start, start + max(n_similar, capacity // 8))
            keys = self._keys.index_select(0, packed[tile, 1 : length + 1].T.flatten())
            yield tile, keys.view(length, -1, n_columns)
            start = tile.stop

    def _find_allowed_cuts(
        self, keys: Tensor, sizes: Tensor, min_leaf: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the class of each row of the sorted ``keys[rows, nodes, columns]`` but the last.

        The second result is 1 if the next row has a larger value, and a cut between them leaves
        ``min_leaf`` of the node's ``sizes[nodes, 1]`` rows on each side.
        """
        class_mask = (1 << self.features.class_bits) - 1
        left = torch.arange(1, len(keys), device=keys.device)[:, None, None]
        is_large_enough = (left.minimum(sizes - left) >= min_leaf).to(keys.dtype)
        return keys[:-1] & class_mask, (keys[:-1] ^ keys[1:]).gt_(class_mask).mul_(is_large_enough)
