"""Many linear SVMs on every prefix of their features.

Similar sizes form a group, which ADMM solves together from the solution of the group before.
The interior-point method solves the problems that remain.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from tbio.kernels.svm.admm import PrefixGroup, solve_by_admm_
from tbio.kernels.svm.class_pairs import PairGroup
from tbio.kernels.svm.dual import Box, NotConvergedError, Solution
from tbio.kernels.svm.interior_point import solve_interior

# A group's sizes are at most a multiple of its first size plus an offset.
_MAX_GROUP_LENGTH, _GROUP_GROWTH, _GROUP_OFFSET = 48, 3, 14
_WARM_START_INSET, _COLD_START_INSET = 0.05, 0.25


def solve_linear_prefixes(
    x: Tensor,
    lower: Tensor,
    upper: Tensor,
    sizes: Sequence[int],
    tolerance: float,
    pair_groups: Sequence[PairGroup],
) -> tuple[Tensor, Tensor, Tensor]:
    """Fit on the first k features of the centred ``x[folds, n, features]``, for k in ``sizes``.

    ``lower`` and ``upper`` bound the signed weights ``[folds, pairs, n]``. Returns those weights
    for the largest size, and the coefficients and intercepts with the leading axes ``[folds, pairs,
    sizes]``. If only one class is present, it wins by a margin of 1.
    """
    y, weights = (lower + upper).sign(), torch.zeros_like(lower)
    intercepts = y.sum(2, keepdim=True).sign().repeat(1, 1, len(sizes))
    coefficients = x.new_zeros(*intercepts.shape, x.shape[2])
    has_both_classes = (y > 0).any(2) & (y < 0).any(2)
    for group in pair_groups:
        folds, members = has_both_classes[:, group.pairs].nonzero().T
        if not len(folds):
            continue
        pairs = folds.new_tensor(group.pairs)[members]
        rows = group.find_rows(lower[folds, pairs], upper[folds, pairs])
        cells = folds[:, None], pairs[:, None], rows
        features = x[folds[:, None], rows].mT.contiguous()
        bounds = lower[cells][..., None], upper[cells][..., None]
        solved, intercepts[folds, pairs] = _solve_path(features, *bounds, sizes, tolerance)
        weights[cells], coefficients[folds, pairs] = solved[:, -1], solved @ features.mT
    return weights, coefficients.mul_(PrefixGroup(sizes, 0).build_mask(x.mT)), intercepts


def estimate_cells_per_fold(
    n: int, pair_groups: Sequence[PairGroup], sizes: Sequence[int], on_cpu: bool
) -> int:
    """Estimate the peak element count per fold of `solve_linear_prefixes` and its caller."""
    peak = results = 0
    for pairs, width in pair_groups:
        solving = max(group.cell_count for group in _group_sizes(sizes, width))
        per_pair = solving * (1 if on_cpu else 2) + 2 * width * (sizes[-1] + len(sizes))
        peak = max(peak, len(pairs) * per_pair)
        results += len(pairs) * (4 * n + 2 * len(sizes) * sizes[-1])
    return peak + results


def _group_sizes(sizes: Sequence[int], n: int) -> list[PrefixGroup]:
    groups: list[list[int]] = []
    max_size = 0
    for size in sizes:
        if size > max_size or len(groups[-1]) == _MAX_GROUP_LENGTH:
            # Beyond n added features, a new Gram matrix is cheaper than Woodbury's identity.
            max_size = min(_GROUP_GROWTH * size + _GROUP_OFFSET, size + max(n, _MAX_GROUP_LENGTH))
            groups.append([size])
        else:
            groups[-1].append(size)
    return [PrefixGroup(group, n) for group in groups]


def _solve_path(
    x: Tensor, lower: Tensor, upper: Tensor, sizes: Sequence[int], tolerance: float
) -> tuple[Tensor, Tensor]:
    """Return weights ``[problems, sizes, n]`` and intercepts. Bounds are ``[problems, n, 1]``."""
    problem_count, _, n = x.shape
    is_present = (upper > lower).mT.to(x.dtype)
    scales = torch.linalg.vector_norm(x.mul_(is_present), dim=2).square_().cumsum(1)[:, None]
    scales /= is_present.sum(2, keepdim=True)
    state, gram, gram_size, results = x.new_zeros(2, problem_count, 1, n), None, 0, []
    for group in _group_sizes(sizes, n):
        if group.gram_size:
            added, gram_size = x[:, gram_size : group.gram_size], group.gram_size
            gram = added.mT @ added if gram is None else gram.baddbmm_(added.mT, added)
        box = Box.from_bounds(lower, upper, scales[..., [k - 1 for k in group.sizes]], tolerance)
        features = x[:, : group.sizes[-1]]
        state = state[:, :, -1:].nan_to_num(0, 0, 0).repeat(1, 1, len(group.sizes), 1)
        results.append(solve_by_admm_(features, gram, box, group, state))
        _solve_remaining_(features, box, group.build_mask(features), results[-1])
        state[0, :, -1:] = results[-1].weights[:, -1:].clamp(lower.mT, upper.mT)
    weights, intercepts = zip(*((item.weights, item.intercepts) for item in results), strict=True)
    return torch.cat(weights, 1), torch.cat(intercepts, 1)


def _solve_remaining_(x: Tensor, box: Box, mask: Tensor, result: Solution) -> None:
    """Solve the unsolved problems by the interior-point method, retrying in double precision."""
    for dtype, inset in ((x.dtype, _WARM_START_INSET), (torch.float64, _COLD_START_INSET)):
        remaining = (~result.solved).nonzero()
        if not len(remaining):
            return
        for batch in remaining.split(len(x)):
            problems, sizes = cells = tuple(batch.T)
            lower, upper = (bound[problems, :, 0].to(dtype) for bound in (box.lower, box.upper))
            rows = Box.from_bounds(lower, upper, box.scale.mT[cells].to(dtype), box.tolerance)
            features = x.index_select(0, problems).to(dtype).mul_(mask[sizes, :, None])
            start = result.weights[cells].nan_to_num_().clamp(lower, upper)
            solution = solve_interior(features, rows, start, inset)
            result.weights[cells] = solution.weights.to(x.dtype)
            result.intercepts[cells] = solution.intercepts[:, 0].to(x.dtype)
            result.solved[cells] = solution.solved
    if not result.solved.all():
        raise NotConvergedError
