"""Location and scale correction of batches, without the outcome.

Each batch is mapped to the mean and the pooled within-batch variance of the training rows. As in
ComBat (Johnson, Li and Rabinovic 2007), a batch's estimates borrow strength across columns.
"""

import torch
from torch import Tensor

from tbio.kernels.columns import compare_elements
from tbio.kernels.statistics.moments import compute_column_means, count_block_items

# A smaller batch keeps its scale, and its offsets are shrunk towards 0.
MIN_BATCH_SIZE = 6
# The weight, in rows, of a batch's median variance ratio in each column's ratio.
_PRIOR_DOF = 10
_MIN_VARIANCE_RATIO = 1e-4


def _compute_moments(x: Tensor, rows: Tensor) -> Tensor:
    """Return ``[3, columns]``: the count of values in ``rows``, their mean and sum of squares."""
    moments = x.new_empty(3, x.shape[1])
    width = count_block_items(x, 4 * len(rows))
    for block, (counts, means, squares) in zip(
        x.split(width, 1), moments.split(width, 1), strict=True
    ):
        values = block.index_select(0, rows)
        torch.sum(compare_elements(torch.eq, values, values), 0, out=counts)
        means.copy_(compute_column_means(values)[0])
        torch.nansum(values.sub_(means).square_(), 0, out=squares)
    return moments


def correct_batches(
    x: Tensor, batches: Tensor, train: Tensor, columns: Tensor | slice = slice(None)
) -> Tensor:
    """Return a corrected copy of ``x[:, columns]``. ``batches`` and ``train`` are on the CPU.

    A batch is estimated from its rows in the mask ``train``, or if it has none, from its other
    rows. The corrected training rows thus depend on training rows alone. A value is NaN if its
    column is missing in all the rows that estimate its batch.
    """
    distinct, codes = batches.unique(return_inverse=True)
    members = [batches == batch for batch in distinct]
    is_trained = [bool((member & train).any()) for member in members]
    sources = [
        (member & train if trained else member).nonzero()[:, 0].to(x.device)
        for member, trained in zip(members, is_trained, strict=True)
    ]
    moments = [_compute_moments(x, rows) for rows in sources]
    training = [part for part, trained in zip(moments, is_trained, strict=True) if trained]
    counts, means, squares = torch.stack(training, 1)
    # Averaging differences from one batch leaves a constant column exactly constant.
    origin = means.gather(0, counts.argmax(0, keepdim=True))[0]
    target = origin + ((means - origin) * counts).sum(0) / counts.sum(0)
    variances = squares.sum(0) / (counts - 1).clamp(min=0).sum(0)
    variances = variances.masked_fill(variances == 0, torch.nan)

    # For each batch, the correction is ``(x - shift) * factor + level``.
    parameters = x.new_empty(3, len(sources), x.shape[1])
    for index, (source, (count, mean, square)) in enumerate(zip(sources, moments, strict=True)):
        (shift, factor, level), mean = parameters[:, index], mean.masked_fill(count == 0, torch.nan)
        if len(source) < MIN_BATCH_SIZE:
            shift[:], factor[:], level[:] = _shrink_offsets(mean - target, variances, count), 1, 0
        else:
            shift[:], level[:] = mean, target
            factor[:] = _compute_scale_factors(square, variances, count)
    x, parameters = x[:, columns], parameters[..., columns]
    corrected, height = x.new_empty(x.shape), count_block_items(x, 4 * x.shape[1])
    for block, target, block_codes in zip(
        *(part.split(height) for part in (x, corrected, codes.to(x.device))), strict=True
    ):
        shifts, factors, levels = parameters.index_select(1, block_codes)
        torch.sub(block, shifts, out=target).mul_(factors).add_(levels)
    return corrected


def _shrink_offsets(offsets: Tensor, variances: Tensor, counts: Tensor) -> Tensor:
    """Keep the fraction of ``offsets`` that sampling error does not explain, over all columns."""
    excess = (offsets.square() / variances - 1 / counts).nanmean().nan_to_num().clamp(min=0)
    return offsets * excess / (excess + 1 / counts)


def _compute_scale_factors(squares: Tensor, variances: Tensor, counts: Tensor) -> Tensor:
    dof, relative = (counts - 1).clamp(min=0), squares / variances
    prior = (relative / dof).masked_fill_(squares == 0, torch.nan).nanmedian()
    ratios = (_PRIOR_DOF * prior + relative) / (_PRIOR_DOF + dof)
    return ratios.nan_to_num_(nan=1.0).clamp_(min=_MIN_VARIANCE_RATIO).rsqrt_()
