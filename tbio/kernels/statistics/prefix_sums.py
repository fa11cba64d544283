"""Nearest neighbours and naive Bayes, which both add one term for each further feature."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, reduce
from itertools import groupby, pairwise

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from tbio.kernels.columns import compare_elements
from tbio.kernels.statistics.metrics import center_on_margin

# As in R, rows this close to the last neighbour's squared distance vote too.
_TIED_DISTANCE = 1e-4
# Distances from matrix products have this rounding error, relative to a row's squared norm.
_ROUNDING_TOLERANCE = 1e-13
# Puts votes roughly on a scale of log odds.
_SCORE_PER_VOTE = 8
_CONSTANT_FEATURE_STD = 1e-3
_MIN_WIDE_STEP = 3
_COLUMNS_PER_SUM = 128
_MIN_CELLS_PER_CALL = 4096


def _accumulate_prefixes(
    terms: Callable[[slice], Tensor],
    summed: Callable[[slice], Tensor],
    start: Tensor,
    sizes: Sequence[int],
    width: int,
) -> Iterator[Tensor]:
    """``start`` plus the sums of the terms, as ``[folds, sizes, ...]`` for a few sizes at a time.

    Terms come ``width`` columns at a time, or already ``summed`` where sizes lie far apart.
    """
    carried, requested = start, set(sizes)
    for wide, run in groupby(pairwise([0, *sizes]), lambda s: s[1] - s[0] >= _MIN_WIDE_STEP):
        steps = list(run)
        if wide:
            for first, size in steps:
                carried = summed(slice(first, size)).add_(carried)
                yield carried[:, None]
            continue
        columns = range(steps[0][0], steps[-1][1])
        for batch in (columns[offset : offset + width] for offset in range(0, len(columns), width)):
            block = terms(slice(batch.start, batch.stop))
            # A CPU's running sum is not vectorised, so there whole slices are added if they pay.
            if not block.is_cpu or block[:, 0].numel() < _MIN_CELLS_PER_CALL:
                block[:, 0] += carried
                carried = block.cumsum_(1)[:, -1]
            else:
                for term in block.unbind(1):
                    carried = term.add_(carried)
            ends = [offset for offset, column in enumerate(batch) if column + 1 in requested]
            if len(ends) == len(batch):
                yield block
            elif ends:
                yield block[:, ends]


def _map_test_blocks(
    score_rows: Callable[[Tensor, int], Tensor], x_test: Tensor, cells_per_row: int, cells: int
) -> Tensor:
    """Concatenate ``score_rows(block, width)`` over ``x_test``, about ``cells`` terms at once."""
    parts = x_test.split(max(1, cells // cells_per_row), 1)
    width = max(1, cells // (cells_per_row * max(parts[0].shape[1], 1)))
    return torch.cat([score_rows(part, width) for part in parts], 2)


def compute_knn_scores(
    x_train: Tensor,
    y: Tensor,
    is_train: Tensor,
    n_classes: int,
    x_test: Tensor,
    n_neighbours: int,
    sizes: Sequence[int],
    cells: int,
) -> Tensor:
    """Scores ``[folds, sizes, tested rows, classes]`` from rows ``[folds, rows, features]``.

    The class with most votes scores highest. A class's first vote is replaced by the nearness of
    its nearest row, which settles tied votes and lets one neighbour give a graded score.
    """
    # Rows are grouped by class, and each class is padded with rows that are infinitely far.
    in_class = one_hot(y, n_classes).mT * is_train[:, None]
    lengths = in_class.sum(2).amax(0).clamp(min=1).tolist()
    present, rows = (
        torch.cat([part[:, label, :length] for label, length in enumerate(lengths)], 1)
        for part in in_class.sort(dim=2, descending=True, stable=True)
    )
    rows = rows + torch.arange(len(y), device=y.device)[:, None] * y.shape[1]
    grouped = x_train.flatten(0, 1).index_select(0, rows.flatten()).view(*rows.shape, -1)
    padding = present[:, None].to(x_train.dtype).log().neg_()

    @cache
    def get_squared_norms(start: int, stop: int) -> Tensor:
        return torch.square(grouped[:, :, start:stop].norm(dim=2))[:, None]

    def score_rows(batch: Tensor, width: int) -> Tensor:
        tolerance = batch.new_zeros(len(batch), 1, batch.shape[1], 1)

        def compute_differences(columns: slice) -> Tensor:
            query, others = (part[:, :, columns].mT.contiguous() for part in (batch, grouped))
            return (query[..., None] - others[:, :, None]).square_()

        def compute_distances(columns: slice) -> Tensor:
            query = torch.square(batch[:, :, columns].norm(dim=2, keepdim=True))
            tolerance.add_(query[:, None], alpha=_ROUNDING_TOLERANCE)
            both = query + get_squared_norms(columns.start, columns.stop)
            return both.baddbmm_(batch[:, :, columns], grouped[:, :, columns].mT, alpha=-2)

        runs = _accumulate_prefixes(compute_differences, compute_distances, padding, sizes, width)
        return torch.cat([_count_votes(run, tolerance, lengths, n_neighbours) for run in runs], 1)

    votes = _map_test_blocks(score_rows, x_test, rows.numel(), cells)
    return center_on_margin(votes * _SCORE_PER_VOTE)


def _count_votes(
    distances: Tensor, tolerance: Tensor, lengths: list[int], n_neighbours: int
) -> Tensor:
    """From squared ``distances[..., rows]``, which have ``lengths`` rows of each class in turn."""
    nearest = torch.stack([part.amin(3) for part in distances.split(lengths, 3)], 3)
    nearest *= nearest > tolerance
    last = closest = nearest.amin(3, keepdim=True)
    if n_neighbours > 1:
        smallest = distances.topk(min(n_neighbours, sum(lengths)), largest=False, sorted=False)
        last = smallest.values.nan_to_num_(posinf=0.0).amax(3, keepdim=True).clamp_(min=0)
    near = compare_elements(torch.le, distances, last * (1 + _TIED_DISTANCE) + tolerance)
    votes = torch.stack([part.sum(3) for part in near.split(lengths, 3)], 3)
    proximity = (closest / nearest).nan_to_num_(nan=1.0)
    return votes.sub_(1).clamp_(min=0).add_(proximity, alpha=0.5)


def fit_class_gaussians(
    x_train: Tensor, y: Tensor, weights: Tensor, n_classes: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The log priors ``[folds, classes]``, and each class's means and n - 1 standard deviations.

    ``weights[folds, rows]`` set the priors alone, and are 0 for padding.
    """
    in_class = (one_hot(y, n_classes) * (weights > 0)[:, :, None]).to(x_train.dtype)
    counts = in_class.sum(1)[:, :, None].clamp(min=1)
    # Shifting by one of its values gives a constant class a variance of exactly 0.
    origins = x_train.gather(1, in_class.argmax(1)[:, :, None].expand(-1, -1, x_train.shape[2]))
    offsets = x_train.baddbmm(in_class, origins, alpha=-1)
    sums = in_class.mT @ offsets
    squares = (in_class.mT @ offsets.square_()).sub_(sums.square().div_(counts)).clamp_(min=0)
    deviations = squares.div_((counts - 1).clamp(min=1)).sqrt_()
    priors = weights.new_zeros(len(y), n_classes).scatter_add_(1, y, weights)
    return (
        priors.log(),
        origins.addcdiv_(sums, counts),
        deviations.masked_fill_(deviations == 0, _CONSTANT_FEATURE_STD),
    )


def compute_bayes_scores(
    gaussians: Sequence[Tensor], x_test: Tensor, sizes: Sequence[int], cells: int
) -> Tensor:
    """Log posteriors ``[folds, sizes, tested rows, classes]``, each row's up to a constant.

    ``gaussians`` are from `fit_class_gaussians`.
    """
    log_priors, means, deviations = gaussians
    log_deviations = deviations.log()

    def score_rows(rows: Tensor, width: int) -> Tensor:
        def compute_terms(columns: slice) -> Tensor:
            offsets = rows[:, :, None, columns] - means[:, None, :, columns]
            terms = offsets.div_(deviations[:, None, :, columns]).square_().mul_(0.5)
            terms += log_deviations[:, None, :, columns]
            # A feature that is constant in training can add a vast amount to every class alike.
            return terms.sub_(terms.amin(2, keepdim=True)).permute(0, 3, 1, 2)

        def sum_terms(columns: slice) -> Tensor:
            ends = [*range(columns.start, columns.stop, _COLUMNS_PER_SUM), columns.stop]
            return reduce(
                Tensor.add_, (compute_terms(slice(*batch)).sum(1) for batch in pairwise(ends))
            )

        sums = _accumulate_prefixes(
            compute_terms, sum_terms, rows.new_zeros(()), sizes, width * _COLUMNS_PER_SUM
        )
        return torch.cat(list(sums), 1)

    cells_per_row = log_priors.numel() * _COLUMNS_PER_SUM
    losses = _map_test_blocks(score_rows, x_test, cells_per_row, cells)
    return center_on_margin(log_priors[:, None, None] - losses)
