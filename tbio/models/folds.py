"""Folds of different sizes as one padded tensor, prepared from their own training rows."""

from collections.abc import Iterable, Mapping
from math import ceil, log2
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.data.dataset import Dataset
from tbio.execution.runtime import Runtime, partition_range
from tbio.kernels.statistics.moments import (
    compute_column_means,
    compute_inverse_deviations,
    count_block_items,
    gather_cells,
)
from tbio.models.base import FoldBatch

ClassWeight = str | Mapping[object, float] | None

_LENGTH_ALIGNMENT = 16
_MIN_BLOCK_CELLS, _MAX_BLOCKS, _TEMPORARY_COUNT = 1 << 15, 8, 4
_GOLDEN_RATIO = (5**0.5 - 1) / 2


class PackedFolds(NamedTuple):
    """Each fold's training rows, padding, test rows and padding, imputed and centred."""

    x: Tensor  # [folds, train + test, features]
    y: Tensor  # [folds, train]
    weights: Tensor  # [folds, train]; 0 for padding
    is_train: Tensor  # [folds, train]; False for padding
    n_classes: int
    means: Tensor  # [folds, 1, features]
    factors: Tensor  # [folds, 1, features]: what the centred values were multiplied by

    @property
    def x_train(self) -> Tensor:
        return self.x[:, : self.y.shape[1]]

    @property
    def x_test(self) -> Tensor:
        return self.x[:, self.y.shape[1] :]


def compute_row_weights(
    y: Tensor, is_train: Tensor, class_weight: ClassWeight, n_classes: int
) -> Tensor:
    """The weight of each row of ``y[folds, rows]``, 0 where it does not train.

    A mapping ``class_weight`` is keyed by class index.
    """
    present = is_train.double()
    if class_weight is None:
        return present
    if isinstance(class_weight, Mapping):
        return present * present.new_tensor([class_weight[c] for c in range(n_classes)])[y]
    # Each class gets the same total, and the mean is 1.
    counts = present.new_zeros(*y.shape[:-1], n_classes).scatter_add_(-1, y, present)
    per_class = counts.sum(-1, keepdim=True) / (counts > 0).sum(-1, keepdim=True)
    return present * per_class / counts.gather(-1, y).clamp(min=1)


def pack_folds(
    data: Dataset,
    batch: FoldBatch,
    folds: slice,
    class_weight: ClassWeight,
    *,
    scale: bool,
    for_gram: bool = False,
) -> PackedFolds:
    """Pack some folds of a batch, to a length that does not depend on which.

    ``for_gram`` pads the training rows with `align_length` and interleaves them: products are then
    faster, and partial sums stay small and precise even if the rows came sorted by class.
    """
    device, trained_rows = data.x.device, list(pack_rows(batch.train, folds))
    if for_gram:
        n = trained_rows[0].shape[1]
        order = (torch.arange(align_length(n), device="cpu") * _GOLDEN_RATIO).frac().argsort()
        trained_rows = [pad(part, (0, len(order) - n))[:, order] for part in trained_rows]
    train_rows, is_train = (part.to(device) for part in trained_rows)
    test_rows = pack_rows(batch.test, folds)[0].to(device)
    rows = torch.cat([train_rows, test_rows], 1)
    columns = batch.columns[folds, : batch.sizes[-1]].to(device)
    x = torch.empty(*rows.shape, columns.shape[1], dtype=torch.float64, device=device)
    means, factors = x.new_ones(2, len(x), 1, x.shape[2])
    # Blocks of columns keep the temporaries small relative to the folds, and within a CPU's cache.
    width = ceil(max(_MIN_BLOCK_CELLS / x.shape[1], x.shape[2] / _MAX_BLOCKS))
    width = align_length(min(width, count_block_items(x, _TEMPORARY_COUNT * x.shape[1])))
    is_padding, row_counts = ~is_train[:, :, None], is_train.sum(1)[:, None, None]
    for block in (slice(start, start + width) for start in range(0, x.shape[2], width)):
        values = gather_cells(data.x, rows[:, :, None], columns[:, None, block]).double()
        trained = values[:, : is_train.shape[1]].masked_fill_(is_padding, torch.nan)
        means[:, :, block] = compute_column_means(trained)
        values.sub_(means[:, :, block]).nan_to_num_()
        if scale:
            factors[:, :, block] = compute_inverse_deviations(trained, row_counts)
        torch.mul(values, factors[:, :, block], out=x[:, :, block])
    y = data.y[train_rows]
    weights = compute_row_weights(y, is_train, class_weight, data.n_classes)
    return PackedFolds(x, y, weights, is_train, data.n_classes, means, factors)


def gather_folds(data: Dataset, batch: FoldBatch, folds: slice, rows: Tensor) -> Tensor:
    """Return ``[folds, features, rows]`` in float64, a layout with fast reductions over rows."""
    columns = batch.columns[folds, : batch.sizes[-1], None].to(data.x.device)
    return gather_cells(data.x, rows[:, None].to(data.x.device), columns).double()


def align_length(n: int) -> int:
    return n + -n % _LENGTH_ALIGNMENT


def pack_rows(masks: Tensor, folds: slice) -> tuple[Tensor, Tensor]:
    """Return the row indices of ``masks[folds]``, padded to the longest, and a validity mask."""
    longest = int(masks.sum(1).max())
    present, rows = masks[folds].sort(dim=1, descending=True, stable=True)
    return rows[:, :longest], present[:, :longest]


def strip_padding(task_scores: Iterable[Tensor], batch: FoldBatch) -> list[Tensor]:
    """Return each fold's scores, from the tasks' ``[folds, sizes, padded test rows, classes]``."""
    folds = (fold for task in task_scores for fold in task.cpu())
    return [fold[:, :n] for fold, n in zip(folds, batch.test.sum(1).tolist(), strict=True)]


def partition_folds(batch: FoldBatch, row_bytes: int, runtime: Runtime) -> list[slice]:
    """Return slices of the folds that fit a chunk: a power of two of them, or one per process."""
    chunks = ceil(batch.train.numel() * row_bytes / runtime.chunk_bytes)
    task_count = max(2 ** ceil(log2(chunks)), runtime.workers * runtime.use_processes)
    return partition_range(len(batch.train), task_count)
