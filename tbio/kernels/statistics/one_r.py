"""Holte's OneR, cross-validated for all columns and folds in one walk up the sorted values."""

from collections.abc import Iterator

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.columns import (
    argsort_columns,
    compare_elements,
    find_run_starts,
    gather_flat,
    gather_rows,
    get_smallest_int_dtype,
)

BYTES_PER_VALUE = 24


def compute_one_r_scores(
    x: Tensor, y: Tensor, n_classes: int, fold_of_row: Tensor, n_folds: int, min_bucket: int
) -> Tensor:
    """Return the cross-validated OneR accuracy ``[batch, columns]`` in percent.

    ``x`` is ``[rows, batch, columns]``, and ``y`` and ``fold_of_row`` are ``[rows, batch]``. The
    last rows may be padding, in fold 0, with the class ``n_classes`` and the largest finite value.
    """
    dtype = get_smallest_int_dtype(max(len(x) + 1, n_classes))
    values, order = argsort_columns(x.flatten(1))
    first_cells = torch.arange(0, y.numel(), len(y), dtype=order.dtype, device=y.device)
    order.view_as(x).add_(first_cells[:, None])
    classes, folds = (gather_flat(part.T.to(dtype), order) for part in (y, fold_of_row))
    increases = compare_elements(torch.gt, values[1:], values[:-1]).to(dtype)
    bucket_classes = _assign_bucket_classes(
        classes, folds, increases, n_classes, n_folds, min_bucket
    )

    # A row goes with the nearer of the training rows around it, the upper one from the midpoint on.
    changes = compare_elements(torch.ne, folds[1:], folds[:-1])
    before, after = find_run_starts(changes), _find_run_ends(changes) + 2
    padded = torch.cat([values[:1] - torch.inf, values, values[:1] + torch.inf])
    midpoint = gather_rows(padded, before).add_(gather_rows(padded, after)).div_(2)
    upper = torch.ge(values, midpoint, out=midpoint).to(dtype)
    nearest = before.addcmul_(upper, after - before).sub_(1)
    position = gather_rows(_find_run_ends(increases), nearest).int().mul_(n_folds).add_(folds.int())
    predicted = gather_rows(bucket_classes.flatten(0, 1), position).to(dtype)
    correct_counts = compare_elements(torch.eq, predicted, classes).sum(0, dtype=dtype)
    return correct_counts.view(x.shape[1:]).double() * 100 / (y < n_classes).sum(0)[:, None]


def _find_run_ends(changes: Tensor) -> Tensor:
    """Return the last row of each row's run, given ``changes[rows - 1, columns]`` between rows."""
    return len(changes) - find_run_starts(changes.flip(0)).flip(0)


def _assign_bucket_classes(
    classes: Tensor, folds: Tensor, increases: Tensor, n_classes: int, n_folds: int, min_bucket: int
) -> Tensor:
    """The class ``[rows, folds, columns]`` of the bucket that holds each value's last row."""
    n_rows, n_columns = classes.shape
    # Counts go up in steps, above low bits by which one maximum finds the first largest class.
    step = 1 << (n_classes - 1).bit_length()
    dtype = get_smallest_int_dtype((n_rows + 1) * step)
    precedence = step - 1 - torch.arange(n_classes, dtype=dtype, device=folds.device)[:, None, None]
    full, sentinel = min(min_bucket, n_rows) * step, torch.iinfo(dtype).max
    last = pad(increases, (0, 0, 0, 1), value=1)
    classes, folds, last = (part.to(dtype)[:, None] for part in (classes, folds, last))
    bucket = precedence.new_zeros(n_classes, n_folds, n_columns)
    top, top_class = bucket.new_zeros(2, n_folds, n_columns)
    blocks = []
    for values in _count_values(classes, folds, last, n_classes, n_folds, step):
        leaders = (values + precedence).amax(1)
        # A value that a fold's training rows lack opens no bucket.
        needed = compare_elements(torch.lt, leaders, step).mul_(sentinel - full).add_(full)
        leaders &= step - 1
        # In place, `leaders` becomes the bucket's class and `needed` whether the row joins it.
        for value, leader, joins in zip(values, leaders, needed, strict=True):
            torch.lt(top, joins, out=joins).bitwise_or_(torch.eq(leader, top_class, out=leader))
            bucket = value.addcmul_(bucket, joins)
            top = (bucket + precedence).amax(0)
            top_class = torch.bitwise_and(top, step - 1, out=leader)
        blocks.append([part.to(get_smallest_int_dtype(step)) for part in (leaders, needed)])
    majority, joined = map(torch.cat, zip(*blocks, strict=True))
    majority ^= step - 1
    majority[:-1].addcmul_(majority[:-1], joined[1:], value=-1)
    rows = majority.unbind()
    for row, above, joins in zip(rows[-2::-1], rows[::-1], joined.unbind()[::-1], strict=False):
        row.addcmul_(above, joins)
    return majority


def _count_values(
    classes: Tensor, folds: Tensor, last_of_value: Tensor, n_classes: int, n_folds: int, step: int
) -> Iterator[Tensor]:
    """Each value's training rows ``[rows, classes, folds, columns]``, a few rows at a time.

    They stand at the value's last row, and count ``step`` each.
    """
    numbers = torch.arange(max(n_classes, n_folds), dtype=folds.dtype, device=folds.device)[:, None]
    carried = folds.new_zeros(())
    tied = not last_of_value.all()
    parts = (part.chunk(n_classes * n_folds) for part in (classes, folds, last_of_value))
    for labels, held_out, last in zip(*parts, strict=True):
        in_class = compare_elements(torch.eq, labels, numbers[:n_classes]).mul_(step)
        is_train = compare_elements(torch.ne, held_out, numbers[:n_folds])
        counts = in_class[:, :, None] * is_train[:, None]
        if tied:
            continues = 1 - last
            counts[0] += carried
            for row, below, same in zip(counts[1:], counts, continues, strict=False):
                row.addcmul_(below, same)
            carried = counts[-1] * continues[-1]
            counts *= last[:, None]
        yield counts
