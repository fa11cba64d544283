"""The standardised training matrices of many folds, as products with one shared matrix.

No fold's whole matrix is materialised: imputation, centring and scaling are applied to the vectors
on either side of the product. Test rows are multiplied by an exact 0.
"""

import torch
from torch import Tensor

from tbio.kernels.statistics.moments import count_block_items, gather_cells, multiply_blocks

# Below this fraction of its mean square, a column's variance is rounding error.
_MIN_RELATIVE_VARIANCE = 1e-13


class FoldDesign:
    """Each fold's columns, centred and scaled to unit variance in its training rows.

    Parameters
    ----------
    values : Tensor
        ``[rows, columns]`` in float64, contiguous, with 0 for missing values.
    missing : Tensor or None
        The mask of missing values, which are imputed with the training mean.
    rows, train : Tensor
        Each fold's distinct rows ``[folds, 1, k]``, and 1 where they train or 0 where they pad.
    usable : Tensor
        The mask ``[folds, 1, columns]``.
    center_rows : bool
        Whether to subtract from each row its mean over the usable columns.
    """

    def __init__(
        self,
        values: Tensor,
        missing: Tensor | None,
        rows: Tensor,
        train: Tensor,
        usable: Tensor,
        *,
        center_rows: bool,
    ) -> None:
        self._values, self._missing, self._rows, self._train = values, missing, rows, train
        train = train.new_zeros(len(train), 1, len(values)).scatter_(2, rows, train)
        weights = train / train.sum(2, keepdim=True)
        self.means = totals = weights @ values
        if missing is not None:
            self.means = (totals / (1 - multiply_blocks(weights, missing))).where(usable, 0)
        squares = multiply_blocks(weights, values, torch.square)
        variances = torch.addcmul(squares, totals, self.means, value=-1)
        noise = squares.mul_(_MIN_RELATIVE_VARIANCE)
        usable = usable & (variances > noise)

        self._levels = torch.zeros_like(train)
        if center_rows:
            fractions = usable.double()
            fractions /= fractions.sum(2, keepdim=True).clamp(min=1)
            shifts = fractions * self.means
            levels = fractions @ values.T - shifts.sum(2, keepdim=True)
            if missing is not None:
                levels += multiply_blocks(shifts, missing.T)
            levels *= train
            variances.add_(self._correlate_centered(levels * weights), alpha=-2)
            variances += (levels.square() * weights).sum(2, keepdim=True)
            self._levels = levels
        self.usable = usable & (variances > noise)
        self.factors = torch.where(self.usable, variances.rsqrt_(), 0.0)

    def correlate_columns(self, residuals: Tensor) -> Tensor:
        """Map ``[folds, outputs, k]`` to ``[folds, outputs, columns]``, in float32."""
        expanded = residuals.new_zeros(*residuals.shape[:2], len(self._values))
        expanded.scatter_(2, self._rows.expand_as(residuals), residuals)
        level_products = (expanded * self._levels).sum(2, keepdim=True)
        return self._correlate_centered(expanded).sub_(level_products).mul_(self.factors).float()

    def copy_columns(self, columns: Tensor, out: Tensor) -> None:
        """Write ``columns[folds, 1, width]`` to ``out[folds, k, width]``. Padding rows are 0."""
        means, factors = self.means.gather(2, columns), self.factors.gather(2, columns)
        by_row = self._rows, self._levels.gather(2, self._rows), self._train
        step = count_block_items(out, columns.numel())
        for target, rows, levels, train in zip(
            out.split(step, 1), *(part.mT.split(step, 1) for part in by_row), strict=True
        ):
            block = gather_cells(self._values, rows, columns).sub_(means)
            if self._missing is not None:
                block.masked_fill_(gather_cells(self._missing, rows, columns), 0)
            target.copy_(block.sub_(levels).mul_(train).mul_(factors))

    def _correlate_centered(self, residuals: Tensor) -> Tensor:
        totals = residuals.sum(2, keepdim=True)
        if self._missing is not None:
            totals = totals - multiply_blocks(residuals, self._missing)
        return (residuals @ self._values).addcmul_(totals, self.means, value=-1)
