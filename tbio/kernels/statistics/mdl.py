"""Fayyad and Irani's MDL discretisation of all columns at once, and the scores of its bins.

An interval of a column's sorted rows is represented by the cumulative class counts at its ends.
Every score is a sum over the accepted cuts, so the bins are never materialised.
"""

from collections.abc import Sequence
from math import log

import torch
from torch import Tensor
from torch.nn.functional import one_hot, pad

from tbio.kernels.columns import (
    accumulate_columns_,
    compare_elements,
    gather_flat,
    get_smallest_int_dtype,
    sort_columns_,
)

SCORES = ("chi2", "info_gain", "gain_ratio", "symmetrical_uncertainty")
BYTES_PER_VALUE = 12
_INT_DTYPE_BY_FLOAT = {torch.float32: torch.int32, torch.float64: torch.int64}
_BLOCKS = 8
# Equal tables must tie, whichever cut came first.
_DECIMALS = 11


def compute_mdl_scores(x: Tensor, y: Tensor, n_classes: int) -> Tensor:
    """Return the `SCORES` of ``x[rows, folds, columns]`` against ``y[rows, folds]``.

    The result is ``[folds, columns, 4]``. A fold's last rows may be padding, with the class
    ``n_classes`` and the largest finite value.
    """
    totals = one_hot(y, n_classes + 1).sum(0).T[:-1, :, None].double()
    cuts = _CutFinder(len(x), x.device)(*_sort_classes(x, y, n_classes), totals)
    column, left, right = (torch.cat(part, -1) for part in zip(*cuts, strict=True))
    cut_totals = totals[:, None, column // x.shape[2], 0]
    sides = torch.stack([left, right, left + right], 1)
    # Each bin's term of chi-squared / rows + 1.
    chi2 = (sides.square() / cut_totals.clamp(min=1)).sum(0) / sides.sum(0)
    bits, split_bits = _compute_total_entropy(sides), _compute_total_entropy(sides.sum(0)[:2])
    terms = [chi2[0] + chi2[1] - chi2[2], bits[2] - (bits[0] + bits[1]), split_bits]
    # Unlike ``index_add_``, this adds in a fixed order on CUDA.
    sums = totals.new_zeros(x[0].numel(), 3).index_put_((column,), torch.stack(terms, 1), True)
    (chi2_term, gain, split_bits), sizes = sums.view(*x.shape[1:], 3).unbind(2), totals.sum(0)
    uncertainty = 2 * gain / (split_bits + _compute_total_entropy(totals))
    scores = torch.stack([chi2_term * sizes, gain / sizes, gain / split_bits, uncertainty], 2)
    return scores.nan_to_num_().round_(decimals=_DECIMALS)


def _compute_total_entropy(counts: Tensor) -> Tensor:
    """The entropy of ``counts[classes, ...]``, times their sum."""
    sizes = counts.sum(0)
    return (sizes.xlogy(sizes) - counts.xlogy(counts).sum(0)) / log(2)


def _sort_classes(x: Tensor, y: Tensor, n_classes: int) -> tuple[Tensor, Tensor]:
    """Return ``y`` in each column's order, in the shape of ``x``, and 1 where values increase."""
    class_bits = (n_classes - 1).bit_length()
    dtype = get_smallest_int_dtype(max(len(x) + 1, n_classes))
    is_train, y = (y < n_classes).to(dtype)[:-1, :, None], (y % n_classes)[..., None]

    def sort_keys(values: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        # The class replaces the last bits of the value. Adding 0 turns -0 into 0.
        keys = values.nan_to_num_().add_(0).view(_INT_DTYPE_BY_FLOAT[values.dtype])
        keys.bitwise_and_(-1 << class_bits).bitwise_or_(labels.to(keys.dtype))
        sort_columns_(values)
        classes = keys.to(dtype).bitwise_and_((1 << class_bits) - 1)
        keys >>= class_bits
        return classes, compare_elements(torch.ne, keys[1:], keys[:-1]).to(dtype)

    # Single precision sorts three times as fast, and is exact wherever it shows no tie.
    classes, increases = sort_keys(x.to(torch.float32, copy=True).contiguous(), y)
    fold, column = compare_elements(torch.lt, increases, is_train).sum(0, dtype=dtype).nonzero().T
    if 2 * len(fold) > x[0].numel():
        return sort_keys(x.clone(memory_format=torch.contiguous_format), y)
    if len(fold):
        tied = sort_keys(x[:, fold, column].contiguous(), y[:, fold, 0])
        classes[:, fold, column], increases[:, fold, column] = tied
    return classes, increases


class _CutFinder:
    """Cuts all intervals of one depth together.

    Entropies are integers in double precision, so their sums are exact, and the low bits
    carry the position: one minimum then finds the best cut, the lowest on ties.
    """

    def __init__(self, n_rows: int, device: torch.device) -> None:
        self._counts = torch.arange(n_rows + 1, device=device)
        self._positions = 1 << n_rows.bit_length()
        counts = self._counts.double()
        fixed_point_scale = 2**48 // self._positions**2
        self._n_log_n = counts.xlogy(counts).mul_(fixed_point_scale).round_().mul_(self._positions)

    def __call__(
        self, classes: Tensor, increases: Tensor, totals: Tensor
    ) -> Sequence[tuple[Tensor, ...]]:
        """Return each depth's cuts, given the class counts ``totals[classes, folds, 1]``.

        They are the flat column ``[cuts]``, and the counts ``[classes, cuts]`` on each side.
        """
        labels = torch.arange(len(totals), dtype=classes.dtype, device=classes.device)
        in_class = compare_elements(torch.eq, classes[:-1, None], labels[:, None, None])
        below = accumulate_columns_(in_class)
        column = torch.arange(classes[0].numel(), device=classes.device)
        # At depth 0 a fold's columns share their counts. Later the last axes are [intervals, 1].
        end = totals.to(classes.dtype)
        start, levels = torch.zeros_like(end), []
        while len(column):
            is_accepted, middle = self._find_best_cuts(below, increases, start, end)
            accepted = is_accepted.flatten().nonzero()[:, 0]
            start, middle, end = (
                side.expand_as(middle).flatten(1)[:, accepted] for side in (start, middle, end)
            )
            levels.append((column[accepted], (middle - start).double(), (end - middle).double()))
            start, end = torch.cat([start, middle], 1), torch.cat([middle, end], 1)
            mixed = ((end > start).sum(0) > 1).nonzero()
            start, end, parent = start[:, mixed], end[:, mixed], accepted.repeat(2)[mixed]
            below, increases = (part.flatten(-2)[..., parent] for part in (below, increases))
            column = column[parent[:, 0]]
        return levels

    def _find_best_cuts(
        self, below: Tensor, increases: Tensor, start: Tensor, end: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return whether each best cut meets the MDL criterion, and the counts below it."""
        position = self._counts[1:-1, None, None].to(increases.dtype)
        first, last = (side.sum(0, dtype=increases.dtype) for side in (start, end))
        allowed = increases * ((position > first) & (position < last))
        table, rows = self._build_entropy_table(torch.cat([(last - first)[None], end - start]))
        sides = gather_flat(table, rows[0] + (position.clamp(first, last) - first + 1))
        sides += position
        cells = (below.maximum(start).clamp_max_(end) - start).add_(1).mul_(allowed[:, None])
        minimum = sides.new_full(increases.shape[1:], torch.inf)
        # A few cuts at a time, so that their wide copies stay in the cache.
        for entropy, by_class in zip(sides.chunk(_BLOCKS), cells.chunk(_BLOCKS), strict=True):
            for row, cell in zip(rows[1:], by_class.unbind(1), strict=True):
                term = gather_flat(table, cell.to(torch.int32, copy=True).add_(row))
                entropy = torch.sub(entropy, term, out=term)
            torch.minimum(minimum, entropy.amin(0), out=minimum)
        best = minimum.nan_to_num_(posinf=1).long() & (self._positions - 1)
        middle = below.gather(0, (best - 1).expand(1, len(start), -1, -1))[0]

        left, right = middle.double() - start, end.double() - middle
        both = (end - start).double()
        present, sizes = both.sign().sum(0), both.sum(0)
        gain = _compute_total_entropy(both)
        cost = allowed.sum(0, dtype=allowed.dtype).double().log2_() + (3**present - 2).log2()
        cost -= present * gain / sizes
        for side in (left, right):
            bits = _compute_total_entropy(side)
            gain = gain - bits
            cost += side.sign().sum(0) * bits / side.sum(0)
        return (gain > cost.clamp_(min=1e-9)) & (allowed.amax(0) > 0), middle

    def _build_entropy_table(self, totals: Tensor) -> tuple[Tensor, Tensor]:
        """A flat table, and where each total's row starts.

        Cell 1 + n of a row is n log n plus the same of the rest. Cell 0 forbids a cut.
        """
        distinct, row = totals.unique(return_inverse=True)
        table = self._n_log_n + gather_flat(self._n_log_n, (distinct[:, None] - self._counts).abs())
        table = pad(table, (1, 0), value=-torch.inf)
        return table.flatten(), row.int() * table.shape[1]
