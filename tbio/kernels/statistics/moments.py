"""Column statistics of training rows in which values may be missing (NaN)."""

from collections.abc import Callable

import torch
from torch import Tensor

from tbio.kernels.columns import compare_elements

# A CPU is fastest on blocks that fit its cache, a GPU on blocks that hide its launch latency.
_CPU_BLOCK_CELLS, _GPU_BLOCK_CELLS = 1 << 19, 1 << 23


def count_block_items(x: Tensor, item_cells: int) -> int:
    """Return how many items of ``item_cells`` make a block on the device of ``x``.

    The rounding of a matrix product depends on its shape, so blocks do not follow the chunk size.
    """
    return max((_CPU_BLOCK_CELLS if x.is_cpu else _GPU_BLOCK_CELLS) // max(item_cells, 1), 1)


def multiply_blocks(
    weights: Tensor, x: Tensor, transform: Callable[[Tensor], Tensor] = Tensor.double
) -> Tensor:
    """Return ``weights[..., rows] @ transform(x)``, without transforming all of ``x`` at once."""
    # Small results that outlived each block would fragment the heap, by the size of ``x``.
    products = weights.new_empty(*weights.shape[:-1], x.shape[1])
    width = count_block_items(x, len(x))
    for target, block in zip(products.split(width, -1), x.split(width, 1), strict=True):
        target.copy_(weights @ transform(block))
    return products


def gather_cells(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """Return ``x[rows, columns]`` for broadcast indices, several times as fast on a CPU."""
    if not x.is_contiguous():
        return x[rows, columns]
    indices = rows * x.shape[1] + columns
    return x.view(-1).index_select(0, indices.flatten()).view(indices.shape)


def compute_column_means(x: Tensor) -> Tensor:
    """Return the means ``[..., 1, columns]`` of ``x[..., rows, columns]``; 0 if all are NaN.

    A constant column gets exactly its value, so that centring leaves no rounding noise.
    """
    low, high = x.amin(-2, keepdim=True), x.amax(-2, keepdim=True)
    present: Tensor | int = x.shape[-2]
    if not x.is_cpu or high.isnan().any():  # On a GPU the test would cost more than it saves.
        low = x.nan_to_num(nan=torch.inf).amin(-2, keepdim=True)
        high = x.nan_to_num(nan=-torch.inf).amax(-2, keepdim=True)
        present = compare_elements(torch.eq, x, x).sum(-2, keepdim=True)
    return (x.nansum(-2, keepdim=True) / present).clamp_(low, high).nan_to_num_()


def center_columns(x: Tensor, means: Tensor) -> Tensor:
    """Subtract ``means`` from ``x[..., rows, columns]``. Missing values become 0."""
    return (x - means).nan_to_num_()


def compute_inverse_deviations(centred: Tensor, n_rows: Tensor | int) -> Tensor:
    """Return 1 / sample standard deviation of ``centred[..., rows, columns]``, 0 if constant."""
    variance = centred.square().sum(-2, keepdim=True) / (n_rows - 1)
    return variance.rsqrt_().nan_to_num_(nan=0.0, posinf=0.0)


def standardize_folds(x: Tensor, is_train: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Scale ``x[folds, rows, columns]`` to unit mean square in ``is_train[folds, rows]``.

    Returns it, with 0 for test rows and missing values, and its means and scale factors.
    """
    masked = x.masked_fill(~is_train[:, :, None], torch.nan)
    means = compute_column_means(masked)
    centred = center_columns(masked, means)
    factors = compute_inverse_deviations(centred, is_train.sum(1)[:, None, None] + 1)
    return centred.mul_(factors), means, factors


def build_class_statistics(
    y: Tensor, sizes: list[int], n_classes: int, dtype: torch.dtype
) -> Callable[[Tensor], tuple[Tensor, ...]]:
    """Return a function from ``values[rows, folds, columns]`` to four ``[folds, columns]``.

    They are the missing count, the mean, the mean absolute Pearson r with the class indicators
    weighted by class size, and a checksum that distinguishes columns with equal r. It overwrites
    ``values``. After a fold's ``sizes`` rows, ``y[rows, folds]`` is padded with ``n_classes``.
    """
    indicators = (torch.arange(n_classes, device=y.device)[:, None, None] == y.T).to(dtype)
    projection = torch.arange(1, len(y) + 1, dtype=dtype, device=y.device).sin()
    weights = torch.cat([indicators, projection * indicators.sum(0, keepdim=True)])
    totals = weights.sum(2, keepdim=True)
    row_counts = totals[:-1].sum(0)
    fractions = totals[:-1] / row_counts
    class_weights = (fractions / (totals[:-1] * (1 - fractions)).sqrt()).nan_to_num_(posinf=0.0)

    # Each sum leaves the padding out, so that its rounding does not depend on the other folds.
    def sum_weighted(values: Tensor) -> Tensor:
        products = [weights[:, fold, :n] @ values[:n, fold] for fold, n in enumerate(sizes)]
        return torch.stack(products, 1)

    def compute_statistics(values: Tensor) -> tuple[Tensor, ...]:
        # Shifting by one of its values makes a constant column exactly 0, and avoids cancellation.
        if values.sum().isnan():
            origin = values.nan_to_num(nan=-torch.inf).amax(0)
            counts = sum_weighted(compare_elements(torch.eq, values, values))
            values.sub_(origin).nan_to_num_()
        else:
            origin, counts = values[0].clone(), totals
            values.sub_(origin)
        sums, present = sum_weighted(values), counts[:-1].sum(0)
        total = sums[:-1].sum(0)
        mean = total / present
        values.square_()
        squares = torch.stack([values[:n, fold].sum(0) for fold, n in enumerate(sizes)])
        inverse_norm = squares.addcmul_(total, mean, value=-1).rsqrt_()
        sums.addcmul_(counts, mean, value=-1)
        correlation = sums[:-1].abs_().mul_(class_weights).sum(0).mul_(inverse_norm)
        return (
            (row_counts - present).expand_as(mean),
            mean.add_(origin).nan_to_num_(),
            correlation.nan_to_num_(posinf=0.0).float(),
            sums[-1].float(),
        )

    return compute_statistics
