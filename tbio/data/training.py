"""The training rows of one or several masks, which are all that a ranker sees."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from tbio.data.outcome import Outcome
from tbio.data.ranking import BatchScreening, Screening
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.columns import compare_elements, gather_flat

# Sizes blocks to fit the CPU cache, since allocating whole matrices costs page faults.
BYTES_PER_VALUE = 64


def gather_block(x: Tensor, rows: Tensor, columns: slice, means: Tensor | None) -> Tensor:
    """Return a copy of ``x[rows, columns]``, in which ``means`` replace the missing values."""
    values: Tensor = x[:, columns].index_select(0, rows.flatten()).unflatten(0, rows.shape)
    if means is None:
        return values
    missing = compare_elements(torch.ne, values, values)
    return values.nan_to_num_().addcmul_(missing, means[..., columns])


@dataclass(frozen=True)
class TrainingSet:
    """Training rows alone, screened and imputed from themselves."""

    outcome: Outcome
    screening: Screening
    executor: BlockExecutor
    _data: Tensor
    _rows: Tensor
    _means: Tensor | None  # None if no value is missing

    @property
    def y(self) -> Tensor:
        return self.outcome.values

    @cached_property
    def x(self) -> Tensor:
        """The values, with the columns of ``screening``."""
        return self._gather_columns(self._data.dtype, lambda values: values)

    def compute_offsets(self) -> Tensor:
        """Return `x` minus its first row, which is accurate in float32 even for large means."""
        first = gather_block(self._data, self._rows[:1], slice(None), self._means)
        return self._gather_columns(torch.float32, lambda values: values.sub_(first).float())

    def _gather_columns(self, dtype: torch.dtype, convert: Callable[[Tensor], Tensor]) -> Tensor:
        columns = self.screening.columns
        ordered = columns.new_empty(len(self.y), len(columns), dtype=dtype)

        def fill_rows(rows: slice) -> None:
            values = convert(gather_block(self._data, self._rows[rows], slice(None), self._means))
            torch.gather(values, 1, columns.expand(len(values), -1), out=ordered[rows])

        self.executor.map_blocks(
            fill_rows, len(self.y), BYTES_PER_VALUE * self.screening.n_features, step=1
        )
        return ordered


@dataclass(frozen=True)
class TrainingBatch:
    """The `TrainingSet` of each of several masks, padded to the rows of the largest."""

    outcome: Outcome  # of all rows
    screening: BatchScreening
    executor: BlockExecutor
    sizes: list[int]
    _data: Tensor
    _rows: Tensor  # [rows, masks]
    _is_padding: Tensor  # [rows, masks]
    _means: Tensor | None  # [masks, columns]; None if no value is missing

    def __iter__(self) -> Iterator[TrainingSet]:
        for index, size in enumerate(self.sizes):
            columns = self.screening.order[index, : self.screening.usable_counts[index]]
            rows, correlation = self._rows[:size, index], self.screening.correlation[index]
            screening = Screening(columns, gather_flat(correlation, columns), len(correlation))
            means = None if self._means is None else self._means[index]
            yield TrainingSet(self.outcome[rows], screening, self.executor, self._data, rows, means)

    @cached_property
    def y(self) -> Tensor:
        """The classes ``[rows, masks]``. Padding has the class count."""
        return self.outcome.values[self._rows].masked_fill_(self._is_padding, self.n_classes)

    @property
    def n_classes(self) -> int:
        return self.outcome.output_count

    def copy_block(self, columns: slice) -> Tensor:
        """Return the values ``[rows, masks, columns]``. Padding has the largest finite value."""
        values = gather_block(self._data, self._rows, columns, self._means)
        padded, largest = slice(min(self.sizes), None), torch.finfo(values.dtype).max
        values[padded].masked_fill_(self._is_padding[padded, :, None], largest)
        return values

    def map_column_blocks(
        self, function: Callable[[Tensor], Tensor], bytes_per_value: int
    ) -> Tensor:
        """Apply ``function`` to each `copy_block`, and concatenate along the second axis."""
        results = self.executor.map_blocks(
            lambda columns: function(self.copy_block(columns)),
            self._data.shape[1],
            bytes_per_value * self._rows.numel(),
        )
        return torch.cat(results, 1)
