"""The sampling of MCFS: the features and rows of each tree.

Trees are drawn in rounds. A round partitions all features into subsets and draws ``t`` train/test
splits, so every feature is in equally many subsets, with a new split in each of its trees. A round
depends only on the seed and its index, so it is independent of worker and batch.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from math import ceil
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from tbio.data.dataset import as_tensor
from tbio.data.splits import Indices
from tbio.data.training import TrainingBatch
from tbio.execution.runtime import partition_range
from tbio.kernels.trees.c45 import MIN_LEAF
from tbio.kernels.trees.growth import TreePlan

if TYPE_CHECKING:
    from tbio.rankers.mcfs import MCFS

_TRAIN_FRACTION = 0.66
_MAX_ROWS = 500
_AUTO_BALANCE_BELOW = 0.2
_MAX_SUBSET = 1000
_SUBSETS_PER_FEATURE = 100
_BYTES_PER_KEY, _BYTES_PER_TREE_ROW = 2, 16


def count_rows_per_class(class_sizes: Indices, balance: bool | str) -> Indices:
    """How many rows of each class a split draws, to train and test on together."""
    smallest = class_sizes[class_sizes > 0].min()
    if balance is True:
        class_sizes = np.minimum(class_sizes, smallest)
    elif balance == "auto" and smallest < _AUTO_BALANCE_BELOW * class_sizes.max():
        class_sizes = np.minimum(class_sizes, 2 * smallest)
    fraction = min(1.0, _MAX_ROWS / class_sizes.sum())
    return np.ceil(class_sizes * fraction).astype(np.intp)


class TreeSampler:
    """The draws of ``ranker`` for one mask. ``y[rows]`` may be padded with ``n_classes``."""

    def __init__(
        self, ranker: "MCFS", y: Indices, n_classes: int, features: range, seed: int
    ) -> None:
        self._features, self._t, self._seed = features, ranker.t, seed
        self._class_rows = [np.flatnonzero(y == label) for label in range(n_classes)]
        drawn = count_rows_per_class(np.array(list(map(len, self._class_rows))), ranker.balance)
        trained = (drawn * _TRAIN_FRACTION + 1e-9).astype(np.intp)
        self.row_counts = np.stack([trained, drawn - trained])  # [train or test, classes]
        self.n_train = int(trained.sum())
        default_size = min(round(len(features) ** 0.5), _MAX_SUBSET)
        self.subset_size = size = min(ranker.m or default_size, len(features))
        self.n_subsets = self.n_rounds = 0
        if features and self.n_train - trained.max() >= MIN_LEAF:
            self.n_subsets = ranker.s or round(_SUBSETS_PER_FEATURE * len(features) / size)
            self.n_rounds = ceil(self.n_subsets / (len(features) // size))

    def draw_round(self, index: int, slot_counts: Indices) -> tuple[Indices, Indices, Indices]:
        """Return the subsets, and each split's rows and tie-breaking priorities.

        The rows fill ``slot_counts[train or test, classes]``, with -1 in the unused slots.
        """
        rng, size = np.random.default_rng([self._seed, index]), self.subset_size
        per_round = len(self._features) // size
        partition = rng.permutation(len(self._features))[: per_round * size].reshape(-1, size)
        subsets = partition[: self.n_subsets - index * per_round] + self._features.start
        rows, ends = np.full((self._t, slot_counts.sum()), -1), slot_counts.cumsum().reshape(2, -1)
        for label, (n_train, n_test) in enumerate(self.row_counts.T):
            shuffled = rng.permuted(np.tile(self._class_rows[label], (self._t, 1)), axis=1)
            train_end, test_end = ends[:, label]
            rows[:, train_end - n_train : train_end] = shuffled[:, :n_train]
            rows[:, test_end - n_test : test_end] = shuffled[:, n_train : n_train + n_test]
        return subsets, rows, rng.permuted(np.tile(np.arange(1, size + 1), (self._t, 1)), axis=1)


def iterate_plans(
    ranker: "MCFS", batch: TrainingBatch, seed: int, part: slice, chunk_bytes: int
) -> Iterator[tuple[TreePlan, Tensor]]:
    """Yield `draw_plan` for ``part`` of each mask's rounds, in chunks that are grown together."""
    y, width = batch.y.cpu().numpy(), batch.screening.order.shape[1]
    # Trees that are grown together need one subset size, and one fixed-point scale.
    groups: dict[tuple[int, int], list[tuple[TreeSampler, int]]] = defaultdict(list)
    for index, usable_count in enumerate(batch.screening.usable_counts):
        features = range(index * width, index * width + usable_count)
        sampler = TreeSampler(ranker, y[:, index], batch.n_classes, features, seed)
        for round_index in range(sampler.n_rounds)[part]:
            groups[sampler.subset_size, sampler.n_train.bit_length()] += [(sampler, round_index)]
    for (subset_size, _), rounds in groups.items():
        value_bytes = _BYTES_PER_KEY + _BYTES_PER_TREE_ROW * ranker.t / subset_size
        chunk_count = ceil(len(rounds) * len(y) * width * value_bytes / chunk_bytes)
        for chunk in partition_range(len(rounds), chunk_count):
            yield draw_plan(rounds[chunk], batch.y.device)


def draw_plan(
    rounds: Sequence[tuple[TreeSampler, int]], device: torch.device
) -> tuple[TreePlan, Tensor]:
    """Return the trees of some ``rounds`` with equal subset sizes, and their priorities."""
    slot_counts = np.max([sampler.row_counts for sampler, _ in rounds], 0)
    drawn = [sampler.draw_round(index, slot_counts) for sampler, index in rounds]
    arrays = map(np.vstack, zip(*drawn, strict=True))
    subsets, rows, priority = (as_tensor(array, device) for array in arrays)
    t, n_train = len(rows) // len(rounds), int(slot_counts[0].sum())
    first_draws = np.repeat(np.arange(len(rounds)) * t, [len(part[0]) for part in drawn])
    draw_of_tree = as_tensor(np.add.outer(first_draws, range(t)).ravel(), device)
    one_hot = np.tile(np.eye(slot_counts.shape[1], dtype=np.float32), (2, 1))
    return TreePlan(
        subsets=subsets,
        # An unused slot repeats a training row, which changes no threshold.
        draws=rows.where(rows >= 0, rows[:, :n_train].amax(1, keepdim=True)),
        slot_classes=as_tensor(one_hot.repeat(slot_counts.ravel(), 0), device),
        n_train=n_train,
        subset_of_tree=torch.arange(len(draw_of_tree), device=device) // t,
        draw_of_tree=draw_of_tree,
        members=(rows >= 0)[draw_of_tree],
    ), priority
