"""One-against-one SVMs for many folds and many prefixes of a feature order."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from math import ceil
from typing import NamedTuple

import torch
from torch import Tensor

from tbio.kernels.columns import gather_flat
from tbio.kernels.svm.active_set import solve_active_set
from tbio.kernels.svm.chains import Chains, gather_added_features, get_max_added_features
from tbio.kernels.svm.class_pairs import PairGroup
from tbio.kernels.svm.dual import Box, Gram
from tbio.kernels.svm.kernel_function import Kernel
from tbio.kernels.svm.linear import solve_linear_prefixes
from tbio.kernels.svm.projected_gradient import solve_projected_gradient
from tbio.kernels.svm.smo import solve_smo

# Above these, gradient and Newton steps take less time on a CPU, and fewer launches on a GPU.
MAX_ROWS_FOR_SMO, _MAX_GPU_ROWS_FOR_SMO = 150, 80
_VECTOR_TAIL = 32
_WORK_VECTORS = 24
# From this many pairs, skipping the weights of 0 repays a transposed copy of the test rows' kernel.
_MIN_SPARSE_PAIRS = 15


class PrefixFits(NamedTuple):
    """The SVMs ``[folds, pairs]`` on the largest size, and what those of every size decide."""

    weights: Tensor  # [folds, pairs, training rows]
    intercepts: Tensor
    decisions: Tensor  # [folds, pairs, sizes, other rows]


def fit_linear_prefixes(
    features: Tensor,
    lower: Tensor,
    upper: Tensor,
    sizes: Sequence[int],
    tolerance: float,
    groups: Sequence[PairGroup],
) -> PrefixFits:
    """Fit linear SVMs on prefixes of ``features[folds, rows, features]``; see `fit_prefixes`."""
    x, tested = features.to(lower.dtype).tensor_split([lower.shape[2]], 1)
    weights, slopes, intercepts = solve_linear_prefixes(x, lower, upper, sizes, tolerance, groups)
    # Copies, since a product is rounded by where in memory its operands start.
    margins = [fold.clone() @ rows.clone().T for fold, rows in zip(slopes, tested, strict=True)]
    return PrefixFits(weights, intercepts[..., -1], torch.stack(margins) + intercepts[..., None])


def fit_prefixes(
    features: Tensor,
    lower: Tensor,
    upper: Tensor,
    chains: Chains,
    rounds: Sequence[slice],
    kernel: Kernel,
    tolerance: float,
    groups: Sequence[PairGroup],
) -> PrefixFits:
    """Maximise the SVM dual on each prefix in ``chains`` of ``features[folds, rows, features]``.

    The n training rows come first; ``lower`` and ``upper`` are ``[folds, pairs, n]``. The
    ``rounds`` are consecutive slices of the chains, which reuse the same buffers.
    """
    (n_folds, n_input_rows, n_features), n = features.shape, lower.shape[2]
    n_rows, length = _compute_padded_row_count(n_input_rows, n), len(chains[0])
    x = lower.new_zeros(n_folds, n_features, n_rows)
    x[:, :, :n_input_rows] = features.mT
    all_sizes = torch.tensor(chains, device=x.device)
    all_grams = x.new_empty(max(len(chains[part]) for part in rounds), n_folds, n_rows, n)
    all_sums = all_grams if length == 1 else torch.empty_like(all_grams)
    running = all_sums[0] if len(chains) == 1 else torch.empty_like(all_sums[0])
    # Every task adds the same blocks from the first feature on, and so rounds alike.
    extended = kernel.iterate_sums_(running, x, [chain[0] for chain in chains])
    initial_sums = islice(extended, rounds[0].start, None)
    pair_rows = [_list_pair_rows(group, lower, upper) for group in groups]
    decisions = []
    for part in rounds:
        sizes, by_link = all_sizes[part], []
        gram, sums = all_grams[: len(sizes)], all_sums[: len(sizes)]
        weights = x.new_zeros(len(sizes), *lower.shape)
        intercepts = x.new_empty(*weights.shape[:3], 1)
        for slot, first in zip(sums, initial_sums, strict=False):
            slot.copy_(first)
        for link_index in range(length):
            if link_index:
                block = gather_added_features(x, chains, sizes, link_index)
                kernel.add_features_(sums.flatten(0, 1), block, block[:, :, :n])
            kernel.compute_values(sums, sizes[:, link_index, None, None, None].to(x.dtype), gram)
            for rows in pair_rows:
                _solve_pairs_(gram, rows, weights, intercepts, tolerance, is_warm=link_index > 0)
            margins = _compute_margins(gram[:, :, n:].flatten(0, 1).mT, weights.flatten(0, 1))
            by_link.append(margins.view(*weights.shape[:3], -1) + intercepts)
        decisions.append(torch.stack(by_link, 3).movedim(0, 2)[..., : n_input_rows - n])
    return PrefixFits(weights[-1], intercepts[-1, :, :, 0], torch.cat(decisions, 2).flatten(2, 3))


def _compute_margins(kernels: Tensor, weights: Tensor) -> Tensor:
    """Return ``weights[batch, pairs, n] @ kernels[batch, n, rows]``, flattened to two axes.

    One product of two matrices would be rounded by the size of the batch.
    """
    if weights.shape[1] >= _MIN_SPARSE_PAIRS:
        return Gram.from_batch(kernels, weights.shape[1]).multiply_weights(weights.flatten(0, 1))
    return torch.cat([pair.contiguous() @ kernels for pair in weights.split(1, 1)], 1).flatten(0, 1)


def estimate_cells_per_chain(
    n: int, n_test: int, groups: Sequence[PairGroup], chains: Chains
) -> int:
    """Estimate the element count per chain and fold of `fit_prefixes`, besides its Gram matrix."""
    # A pair's own Gram matrix has an index of the same size while it is gathered.
    solving = max(
        len(pairs) * width * (_WORK_VECTORS + 2 * width)
        if _has_own_gram(width, n)
        else len(pairs) * n * _WORK_VECTORS
        for pairs, width in groups
    )
    pair_count = sum(len(pairs) for pairs, _ in groups)
    results = pair_count * (n + 2 * n_test * len(chains[0]))
    copied = n_test * (pair_count >= _MIN_SPARSE_PAIRS) + 4 * get_max_added_features(chains)
    return solving + results + n * copied


class _PairRows(NamedTuple):
    """The training ``rows[folds, pairs, width]`` of some ``pairs``, and their bounds."""

    pairs: Tensor
    rows: Tensor
    lower: Tensor
    upper: Tensor


def _has_own_gram(width: int, n: int) -> bool:
    """Pairs that hold over half of the rows keep them all, and so share one Gram matrix."""
    return 2 * width <= n


def _list_pair_rows(group: PairGroup, lower: Tensor, upper: Tensor) -> _PairRows:
    pairs, n = torch.tensor(group.pairs, device=lower.device), lower.shape[2]
    lower, upper = lower[:, pairs], upper[:, pairs]
    rows = torch.arange(n, device=lower.device).expand_as(lower)
    rows = group.find_rows(lower, upper) if _has_own_gram(group.width, n) else rows
    return _PairRows(pairs, rows, lower.gather(2, rows), upper.gather(2, rows))


def _solve_pairs_(
    gram: Tensor,
    pair_rows: _PairRows,
    weights: Tensor,
    intercepts: Tensor,
    tolerance: float,
    *,
    is_warm: bool,
) -> None:
    """Update ``weights[chains, folds, pairs, n]`` and ``intercepts`` for some pairs.

    ``gram[chains, folds, rows, n]`` holds the training rows first.
    """
    pairs, (n, width) = pair_rows.pairs, (gram.shape[3], pair_rows.rows.shape[2])
    rows, lower, upper = (part.repeat(len(gram), 1, 1).flatten(0, 1) for part in pair_rows[1:])
    matrices = Gram.from_batch(gram, len(pairs))
    if width < n:
        matrices = Gram.from_batch(matrices.gather_submatrices(rows), 1)
    box = Box.from_bounds(lower, upper, matrices.get_diagonals().mean(1, keepdim=True), tolerance)
    problems = torch.arange(intercepts.numel(), device=rows.device).view_as(intercepts)
    problems = problems[:, :, pairs].view(-1, 1)
    cells = rows.add(problems, alpha=n)
    start = gather_flat(weights.view(-1), cells) if is_warm else None
    weights.view(-1)[cells], intercepts.view(-1)[problems] = _solve_duals(matrices, box, start)


def _solve_duals(gram: Gram, box: Box, start: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the weights and the intercepts ``[problems, 1]``, from ``start[problems, n]`` or 0."""
    if box.y.shape[1] <= (MAX_ROWS_FOR_SMO if box.y.is_cpu else _MAX_GPU_ROWS_FOR_SMO):
        weights = solve_smo(gram, box, start)
    else:
        weights = solve_active_set(gram, box, solve_projected_gradient(gram, box, start))
    # The gradient is recomputed, so that accumulated rounding error cannot pass the test.
    check_optimality = replace(box, tolerance=2 * box.tolerance).check_optimality
    solved, intercepts = check_optimality(weights, box.y - gram.multiply_weights(weights))
    if len(remaining := (~solved).nonzero()[:, 0]):
        exact_box = box.select_problems(remaining, torch.float64)
        weights[remaining] = solve_smo(gram.select_problems(remaining), exact_box, None).to(weights)
        intercepts = check_optimality(weights, box.y - gram.multiply_weights(weights))[1]
    # If a class is absent, the intercept is unbounded, and the other class wins by a margin of 1.
    is_unbounded = intercepts.abs() > torch.finfo(weights.dtype).max / 4
    return weights, torch.where(is_unbounded, intercepts.sign(), intercepts)


def _compute_padded_row_count(rows: int, columns: int) -> int:
    """Add spare rows, so that a matrix is rounded alike wherever in a batch it lies.

    CPU libraries round differently in the last few values of a tensor, and in a matrix that does
    not start on a 16-byte boundary.
    """
    rows += ceil(_VECTOR_TAIL / columns)
    return rows + -rows % 4
