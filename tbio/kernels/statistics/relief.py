"""ReliefF (Kononenko 1994) with every row as a reference and equal weights for its neighbours."""

from collections.abc import Sequence
from functools import partial, reduce

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, one_hot, pad

from tbio.kernels.blocks import BlockExecutor

# Single-precision sums are kept this short, so that rounding seldom changes a neighbour.
_TERMS_PER_SUM = 1024
_BYTES_PER_DIFFERENCE, _BYTES_PER_DISTANCE = 24, 16
_NOT_IN_CLASS = torch.iinfo(torch.int64).max


def compute_relieff_scores_(
    values: list[Tensor], y: Tensor, n_classes: int, n_neighbours: int, executor: BlockExecutor
) -> list[Tensor]:
    """Return each fold's ReliefF weights ``[columns]``: mean near-miss minus near-hit difference.

    Scales each fold's float32 ``values[n, columns]`` in place to a range of 1. ``y[rows, folds]``
    is padded with ``n_classes``.
    """
    scores: list[Tensor] = []
    size = max(1, executor.chunk_bytes // (_BYTES_PER_DISTANCE * len(y) ** 2))
    for start in range(0, len(values), size):
        group, classes = values[start : start + size], y.T[start : start + size]
        distances = y.new_full((len(group), len(y), len(y)), torch.inf, dtype=torch.float64)
        for x, matrix in zip(group, distances, strict=True):
            _fill_distances_(matrix, x, executor)
        pairs, weights = _find_neighbour_pairs(distances, classes, n_classes, n_neighbours)
        scores += map(partial(_sum_differences, executor), group, pairs, weights)
    return scores


def _fill_distances_(distances: Tensor, x: Tensor, executor: BlockExecutor) -> None:
    """Scale ``x``, and write the Manhattan distances of its rows off the diagonal."""
    rows, columns = torch.triu_indices(len(x), len(x), 1, dtype=torch.int32, device=x.device)

    def sum_blocks(part: Tensor) -> Tensor:
        total = distances.new_zeros(len(rows))
        part *= (part.amax(0) - part.amin(0)).reciprocal_().nan_to_num_(posinf=0.0)
        for block in part.split(_TERMS_PER_SUM, 1):
            total += torch.pdist(block, 1)
        return total

    # Each part needs a sum for every pair of rows, so there is one part per thread.
    blocks_per_part = x.shape[1] // (_TERMS_PER_SUM * executor.workers) + 1
    sums = executor.map(sum_blocks, x.split(blocks_per_part * _TERMS_PER_SUM, 1))
    distances[rows, columns] = distances[columns, rows] = reduce(Tensor.add_, sums)


def _find_neighbour_pairs(
    distances: Tensor, y: Tensor, n_classes: int, n_neighbours: int
) -> tuple[Sequence[Tensor], Sequence[Tensor]]:
    """Return each fold's ``[pairs, 2]`` of neighbouring rows, and their weights ``[pairs]``."""
    n, is_train = y.shape[1], (y < n_classes)[..., None]
    rows, sizes = torch.arange(n, device=y.device), is_train.sum(1, keepdim=True)
    # With the row in the last bits, the first of equally near rows is the nearest.
    keys = distances.view(torch.int64).bitwise_and_(-1 << n.bit_length()).bitwise_or_(rows)
    class_sizes = one_hot(y, n_classes + 1).sum(1)[..., None]
    other_counts = (sizes - class_sizes.gather(1, y[..., None])).clamp(min=1).double()
    by_class = []
    for label in range(n_classes):
        class_keys = keys.masked_fill((y != label)[:, None], _NOT_IN_CLASS)
        nearest_keys, nearest = class_keys.topk(min(n_neighbours, n), largest=False)
        is_neighbour = (nearest_keys < _NOT_IN_CLASS) & is_train
        counted = is_neighbour & (nearest != rows[:, None])
        weight = torch.where(y[..., None] == label, -1, class_sizes[:, label, None] / other_counts)
        weight = counted * weight / counted.sum(2, keepdim=True).clamp(min=1)
        cells = nearest.minimum(rows[:, None]) * n + nearest.maximum(rows[:, None])
        by_class.append((is_neighbour, cells, weight))
    is_neighbour, cells, weights = (torch.cat(part, 2) for part in zip(*by_class, strict=True))
    indices = is_neighbour.nonzero(as_tuple=True)
    distinct, pair = (cells[indices] + indices[0] * n**2).unique(return_inverse=True)
    summed = weights.new_zeros(len(distinct)).index_add_(0, pair, weights[indices])
    fold, pairs = distinct // n**2, torch.stack([distinct // n % n, distinct % n], 1)
    counts = fold.bincount().tolist()
    return pairs.split(counts), (summed / sizes.flatten()[fold]).float().split(counts)


def _sum_differences(executor: BlockExecutor, x: Tensor, pairs: Tensor, weights: Tensor) -> Tensor:
    """Return ``weights[pairs] @ abs(x[pairs[:, 0]] - x[pairs[:, 1]])``."""
    signs = pad(x.new_ones(len(pairs), 1), (0, 1), value=-1)
    runs = list(zip(*(part.split(_TERMS_PER_SUM) for part in (pairs, signs, weights)), strict=True))

    def score_columns(columns: slice) -> Tensor:
        block = x[:, columns].contiguous()
        total = block.new_zeros(block.shape[1], dtype=torch.float64)
        for rows, sign, weight in runs:
            # A bag of two rows gathers and subtracts them in one pass.
            total += weight @ embedding_bag(rows, block, mode="sum", per_sample_weights=sign).abs_()
        return total

    column_bytes = _BYTES_PER_DIFFERENCE * max(len(x), min(len(pairs), _TERMS_PER_SUM))
    return torch.cat(executor.map_blocks(score_columns, x.shape[1], column_bytes))
