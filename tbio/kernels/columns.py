"""Sorts and running sums down the first axis of short, very wide tensors.

``torch.sort`` and ``torch.cumsum`` walk one column at a time. Operations on whole rows
vectorise across the columns instead, which is tens of times faster for 8- and 16-bit keys.
"""

from collections.abc import Callable
from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad


@cache
def _list_comparator_blocks(length: int) -> list[tuple[int, int, int, int, int]]:
    """Return Batcher's sorting network as strided blocks of comparators.

    Each is (first row, count of runs, rows in a run, period of the runs, distance compared).
    """
    widths, blocks = [1 << level for level in reversed(range((length - 1).bit_length()))], []
    for width in widths:
        merges = [(width, span - width) for span in widths if span > width]
        for first, distance in [(0, width), *merges]:
            period, available = 2 * width, max(length - distance - first, 0)
            n_full = (available + width) // period
            if n_full:
                blocks.append((first, n_full, width, period, distance))
            if (remainder := available - n_full * period) > 0:
                blocks.append((first + n_full * period, 1, remainder, period, distance))
    return blocks


def sort_columns_(keys: Tensor) -> Tensor:
    """Sort the contiguous ``keys[rows, ...]`` in place along its rows, by a sorting network."""
    row = keys[0].numel()
    start = int(keys.storage_offset())
    scratch = keys.new_empty(len(keys) // 2 * row)
    for first, count, rows, period, distance in _list_comparator_blocks(len(keys)):
        shape, strides = (count, rows * row), (period * row, 1)
        low = keys.as_strided(shape, strides, start + first * row)
        high = keys.as_strided(shape, strides, start + (first + distance) * row)
        smaller = torch.minimum(low, high, out=scratch.as_strided(shape, (rows * row, 1)))
        torch.maximum(low, high, out=high)
        low.copy_(smaller)
    return keys


def argsort_columns(x: Tensor) -> tuple[Tensor, Tensor]:
    """Return ``x[rows, columns]`` sorted by column, and the source row of each value."""
    row_mask = (1 << len(x).bit_length()) - 1
    # The row replaces the last bits of the value.
    keys = x.double().contiguous().view(torch.int64) & ~row_mask
    keys |= torch.arange(len(x), device=x.device)[:, None]
    sort_columns_(keys.view(torch.float64))
    order = keys.int().bitwise_and_(row_mask)
    ascending = gather_rows(x, order)
    too_close = (ascending.diff(dim=0, prepend=ascending[:1]).amin(0) < 0).nonzero()[:, 0]
    if len(too_close):
        ascending[:, too_close], rows = x[:, too_close].sort(0)
        order[:, too_close] = rows.int()
    return ascending, order


def accumulate_columns_(
    counts: Tensor, add_: Callable[[Tensor, Tensor], Tensor] = Tensor.add_
) -> Tensor:
    """Replace ``counts[rows, ...]`` by its prefix scan over rows under ``add_``."""
    length = len(counts)
    steps = [1 << level for level in range(length.bit_length() - 1)]
    for step in steps:
        add_(counts[2 * step - 1 :: 2 * step], counts[step - 1 : length - step : 2 * step])
    for step in reversed(steps):
        add_(counts[3 * step - 1 :: 2 * step], counts[2 * step - 1 : length - step : 2 * step])
    return counts


def find_run_starts(changes: Tensor) -> Tensor:
    """Return the first row of each row's run. ``changes[rows - 1, columns]`` is 1 between runs."""
    rows = torch.arange(len(changes) + 1, dtype=changes.dtype, device=changes.device)
    return accumulate_columns_(pad(changes, (0, 0, 1, 0)).mul_(rows[:, None]), Tensor.clamp_min_)


def compare_elements(relation: Callable[..., Tensor], left: Tensor, right: Tensor | int) -> Tensor:
    """Return ``relation(left, right)`` as 0/1 in the dtype of ``left``, which is vectorised."""
    return relation(left, right, out=left.new_empty(0))


def get_smallest_int_dtype(largest: int) -> torch.dtype:
    """Return the narrowest integer dtype that holds 0 to ``largest``."""
    types = (torch.uint8, torch.int16, torch.int32)
    return next(dtype for dtype in types if largest <= torch.iinfo(dtype).max)


def gather_flat(table: Tensor, index: Tensor) -> Tensor:
    """Return the entries ``index`` of the flattened ``table``, in the shape of ``index``."""
    # A flat index_select is three times as fast as indexing, gather or take.
    return table.flatten().index_select(0, index.flatten()).view(index.shape)


def gather_rows(table: Tensor, rows: Tensor) -> Tensor:
    """Return ``table[n, columns].gather(0, rows)``, for ``rows`` of any integer dtype."""
    dtype = torch.int32 if table.numel() < 2**31 else torch.int64
    columns = torch.arange(table.shape[1], dtype=dtype, device=table.device)
    return gather_flat(table, columns.add(rows.to(dtype), alpha=len(columns)))
