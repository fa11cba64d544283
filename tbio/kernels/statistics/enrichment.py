"""Pairwise hypergeometric enrichment between two collections of sets, as -log10 p."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.kernels.sparse import SparseRows, find_cells_above
from tbio.kernels.statistics.hypergeometric import compute_upper_tail_scores

# The number of dense-product cells, or table slots, that cost as much as one overlap.
_CELLS_PER_ENTRY, _SLOTS_PER_ENTRY = 4, 8


def compute_enrichment_scores(
    sets: SparseRows, others: SparseRows, other_sizes: Tensor, floor: float
) -> SparseRows:
    """Return -log10 p of ``sets[a, items]`` against ``others[items, b]``, as sparse ``[a, b]``.

    All entries are 1, and ``sets`` is sorted by size. Scores of 0 or below ``floor`` are omitted.
    Each distinct (size, size, overlap) is scored once, so blocks of similar-sized sets are fastest.
    """
    # An overlap that is no larger than expected has a p of 1/2 or more.
    expected = sets.lengths[0] / sets.width * other_sizes
    overlaps = SparseRows.from_dense(sets.multiply_sparse(others), expected if floor >= 1 else 0)
    sizes, size_of_set = sets.lengths.unique(return_inverse=True)
    other_sizes, size_of_other = other_sizes.int().unique(return_inverse=True)
    # A table with a slot for each overlap, from 1 to the most that a pair of sizes allows.
    spans = torch.minimum(sizes[:, None], other_sizes).flatten()
    ends = spans.cumsum(0, dtype=torch.int32)
    pairs = overlaps.repeat_per_entry(size_of_set.int() * len(other_sizes))
    pairs += size_of_other.int().index_select(0, overlaps.columns)
    slots = (ends - spans - 1).index_select(0, pairs).add_(overlaps.values.int())
    table = overlaps.values.new_empty(int(ends[-1]))
    is_used = torch.zeros_like(table, dtype=torch.bool).index_fill_(0, slots.long(), True)
    used = find_cells_above(is_used, False)
    pair = torch.searchsorted(ends, used.int(), right=True)
    table[used] = compute_upper_tail_scores(
        (used - (ends - spans - 1)[pair]).int(),
        sizes[pair // len(other_sizes)],
        other_sizes[pair % len(other_sizes)],
        sets.width,
    ).to(table.dtype)
    scores = overlaps.with_values(table.index_select(0, slots))
    return scores.filter_entries(scores.values >= floor) if floor else scores


def partition_sets_by_size(
    sets: SparseRows, others: SparseRows, other_sizes: Tensor, entries: int
) -> list[Tensor]:
    """Partition ``sets[a, items]``, sorted by size, into blocks of about ``entries``."""
    n_overlaps = sets.multiply_dense(others.lengths.float()[:, None])[:, 0].clamp_(max=others.width)
    sizes, order = sets.lengths.sort(stable=True)
    # Each new size adds its spans to the table.
    distinct = other_sizes.unique()
    smaller = torch.searchsorted(distinct, sizes.long())
    spans = pad(distinct.cumsum(0), (1, 0))[smaller] + sizes * (len(distinct) - smaller)
    slots = spans * (pad(sizes, (1, 0)).diff() > 0)
    cells = n_overlaps[order].long() + slots // _SLOTS_PER_ENTRY + others.width // _CELLS_PER_ENTRY
    counts = (cells.cumsum(0) // entries).unique_consecutive(return_counts=True)[1]
    return list(order.split(counts.tolist()))
