"""Classification trees as R's rpart grows and prunes them, for many folds and prefixes at once.

One column more seldom changes a node's best split, so the trees of neighbouring prefixes have
most nodes in common. Each such node is searched once, in all columns, and a running maximum over
the columns then gives its split for every prefix.
"""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.columns import accumulate_columns_, compare_elements, sort_columns_
from tbio.kernels.trees.growth import Splits, TreeGrower, TreePlan, rank_features
from tbio.kernels.trees.traversal import Nodes

# Gains within this relative tolerance are ties, which rounding error must not break.
_TIE_TOLERANCE = 1e-11
_BYTES_PER_CELL = 64
# Splitting a tile by columns repeats all its calls, so only much wider tiles are split.
_BYTES_PER_WIDE_CELL = 24


@dataclass(frozen=True)
class CartLimits:
    min_split: Tensor  # [folds], on the host
    min_bucket: Tensor  # [folds], on the host
    cp: float
    max_depth: int


class CartGrower(TreeGrower):
    """Grows and prunes a Gini tree on each prefix of ``x[rows, folds, columns]``.

    ``train[folds, rows]`` is the training mask, and ``class_weights[folds, classes]`` weights the
    rows. Trees are ordered by fold, then by prefix length in ``sizes``.
    """

    def __init__(
        self,
        x: Tensor,
        y: Tensor,
        train: Tensor,
        class_weights: Tensor,
        sizes: Tensor,
        limits: CartLimits,
        executor: BlockExecutor,
    ) -> None:
        (n_rows, n_folds, width), n_classes = x.shape, class_weights.shape[1]
        fold = torch.arange(n_folds, device=x.device).repeat_interleave(len(sizes))
        plan = TreePlan(
            subsets=torch.arange(n_folds * width, device=x.device).view(n_folds, width),
            draws=torch.arange(n_rows, device=x.device)[None],
            slot_classes=one_hot(y, n_classes).float(),
            n_train=n_rows,
            subset_of_tree=fold,
            draw_of_tree=torch.zeros_like(fold),
            members=train[fold],
        )
        order = plan.subsets[:1].expand(n_folds, -1)
        features = rank_features(lambda part: x[..., part], order, y[:, None], n_classes, executor)
        super().__init__(features, plan, executor.workers * executor.chunk_bytes // _BYTES_PER_CELL)
        self._executor, self._limits = executor, limits
        # These are indexed by tree.
        min_size = limits.min_split.maximum(2 * limits.min_bucket)
        self._min_size, self._min_bucket = torch.stack([min_size, limits.min_bucket]).to(x.device)[
            :, fold
        ]
        self._weights, self._last_column = class_weights[fold], sizes.repeat(n_folds) - 1
        root_counts = (train.double() @ plan.slot_classes.double())[fold]
        self._min_saving = _compute_risk(root_counts * self._weights) * (limits.cp + _TIE_TOLERANCE)

    def grow_pruned_trees(self) -> Nodes:
        """Keep a subtree only if its mean risk reduction per split exceeds the minimum saving.

        The roots come first. Features index the flattened folds and columns.
        """
        levels, parts = self.grow_levels(), []
        end, below = sum(len(level.tree) for level in levels), self._weights.new_zeros(4, 0)
        for level in reversed(levels):
            weighted, inner = level.train_counts * self._weights[level.tree], level.inner
            # Each node's risk as a leaf, and its subtree's risk, splits and saving per split.
            summary = pad(_compute_risk(weighted).expand(2, -1), (0, 0, 0, 2))
            merged = _merge_subtrees(summary[0, inner], *below.view(4, 2, -1))
            keep = merged[2] > self._min_saving[level.tree[inner]]
            summary[1:, inner] = torch.where(keep, merged, summary[1:, inner])

            node = torch.arange(end - len(weighted), end + 2 * len(inner), device=inner.device)
            node, next_level = node[: len(weighted)], node[len(weighted) :].view(2, -1).T
            children = node[:, None].repeat(1, 2)
            children[inner] = torch.where(keep[:, None], next_level, children[inner])
            features = torch.zeros_like(node).index_copy_(0, inner, level.splits.feature)
            # The midpoint goes right.
            low, _, midpoint = self.features.compute_midpoints(level.splits)
            thresholds = low.new_zeros(len(node)).index_copy_(0, inner, midpoint.nextafter(low))
            fractions = (weighted / weighted.sum(1, keepdim=True)).nan_to_num_()
            parts.append((features, thresholds, children, fractions))
            below, end = summary, end - len(node)
        return Nodes(*map(torch.cat, zip(*reversed(parts), strict=True)))

    def _can_split(self, tree: Tensor, class_counts: Tensor, depth: int) -> Tensor:
        is_large: Tensor = class_counts.sum(1) >= self._min_size[tree]
        is_impure = _compute_risk(class_counts * self._weights[tree]) > self._min_saving[tree]
        return is_large & is_impure & (depth < self._limits.max_depth)

    def _split_nodes(self, tree: Tensor, members: Tensor, class_counts: Tensor) -> Splits:
        """Return the best Gini split of each node, in its tree's prefix."""
        # Copies of a node are adjacent, since all sorting of the nodes is stable.
        fold = self.plan.subset_of_tree[tree]
        differs = (members[1:] != members[:-1]).any(1) | (fold[1:] != fold[:-1])
        is_new = pad(differs, (1, 0), value=True)
        searched, copy_of = is_new.nonzero()[:, 0], is_new.cumsum(0) - 1
        counts, trees = class_counts[searched], tree[searched]
        tiles = self._iterate_tiles(trees, members[searched], counts)
        by_tile = [self._search_tile(keys, counts[tile], trees[tile]) for tile, keys in tiles]
        gain, *sides = map(torch.cat, zip(*by_tile, strict=True))

        is_record = gain > pad(gain.cummax(1).values[:, :-1], (1, 0)) * (1 + _TIE_TOLERANCE)
        records = is_record * torch.arange(gain.shape[1], device=gain.device)
        column = records.cummax(1).values[copy_of, self._last_column[tree]]
        ranks = (side[copy_of, column].long() >> self.features.class_bits for side in sides)
        score = gain[copy_of, column]
        return Splits(column, score * (score > _TIE_TOLERANCE**2), *ranks)

    def _search_tile(self, keys: Tensor, class_counts: Tensor, tree: Tensor) -> list[Tensor]:
        """Return `_find_best_cuts` of ``keys[rows, nodes, columns]``, from blocks of columns."""
        blocks = self._executor.map_blocks(
            lambda columns: self._find_best_cuts(
                keys[..., columns].contiguous(), class_counts, tree
            ),
            keys.shape[2],
            _BYTES_PER_WIDE_CELL * keys[..., 0].numel(),
        )
        return [torch.cat(parts, 1) for parts in zip(*blocks, strict=True)]

    def _find_best_cuts(self, keys: Tensor, class_counts: Tensor, tree: Tensor) -> list[Tensor]:
        """Return the largest Gini decrease ``[nodes, columns]``, and the keys around its cut."""
        margin, sizes = int(self._limits.min_bucket.min()), class_counts.sum(1, keepdim=True)
        cuts, weights = slice(margin - 1, len(keys) - margin), self._weights[tree]
        left_size = torch.arange(1, len(keys) + 1, device=keys.device)[cuts, None, None]
        head = sort_columns_(keys)[: cuts.stop + 1]
        classes, allowed = self._find_allowed_cuts(head, sizes, self._min_bucket[tree, None])
        allowed = allowed[cuts]

        # With weights that sum to 1 in the node, the fall is the variance between the two sides.
        weights = weights / (class_counts * weights).sum(1, keepdim=True)
        left = []
        for label, weight in enumerate(weights.T):
            in_class = compare_elements(torch.eq, classes, label)
            left.append(accumulate_columns_(in_class)[cuts].double().mul_(weight[:, None]))
        left_weight = reduce(torch.add, left)
        for part, fraction in zip(left, (class_counts * weights).T, strict=True):
            part.addcmul_(left_weight, fraction[:, None], value=-1).square_()
        denominator = left_weight.addcmul_(left_weight, left_weight, value=-1)
        denominator.clamp_(min=_TIE_TOLERANCE)
        gain = reduce(Tensor.add_, left).div_(denominator).mul_(denominator.copy_(allowed))

        best = gain.amax(0)
        is_best = allowed.copy_(torch.ge(gain, best * (1 - _TIE_TOLERANCE), out=gain))
        # The lowest of equal cuts has the most rows to its right.
        right_size = is_best.mul_((len(keys) - left_size).to(keys.dtype)).amax(0, keepdim=True)
        first_right = len(keys) - right_size.long()
        return [best, *keys.gather(0, torch.cat([first_right - 1, first_right]))]


def _compute_risk(weighted_counts: Tensor) -> Tensor:
    """Return the misclassified weight ``[nodes]`` from ``weighted_counts[nodes, classes]``."""
    return weighted_counts.sum(1) - weighted_counts.amax(1)


def _merge_subtrees(
    node_risk: Tensor, leaf_risk: Tensor, risk: Tensor, n_splits: Tensor, saving_per_split: Tensor
) -> Tensor:
    """Return each node's risk, split count and saving per split, from children ``[2, nodes]``.

    As in rpart, a child that saves less per split than its parent counts as a leaf, the weaker
    child first.
    """

    def compute_saving() -> Tensor:
        return (node_risk - risk.sum(0)) / (n_splits.sum(0) + 1)

    for limit in (saving_per_split.amin(0), saving_per_split.amax(0)):
        collapses = (saving_per_split <= limit) & (saving_per_split < compute_saving())
        risk, n_splits = torch.where(collapses, leaf_risk, risk), n_splits * ~collapses
    return torch.stack([risk.sum(0), n_splits.sum(0) + 1, compute_saving()])
