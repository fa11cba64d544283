"""Compressed sparse rows, with the few operations that PyTorch's own layout lacks."""

import warnings
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

# MKL's double-precision product is slower per column on wider blocks.
_FLOAT64_BLOCK_WIDTH = 16

# PyTorch warns once per process that CSR is in beta. Consume that here, without a global filter.
with warnings.catch_warnings(action="ignore"):
    _starts = torch.zeros(1, dtype=torch.int32, device="cpu")
    torch.sparse_csr_tensor(_starts, _starts[:0], _starts[:0].float(), (0, 0), device="cpu")


@dataclass(frozen=True, eq=False)
class SparseRows:
    """Row r holds ``values`` at ``columns``, from ``starts[r]`` to ``starts[r + 1]``."""

    starts: Tensor  # int32, as are the columns
    columns: Tensor
    values: Tensor
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    @classmethod
    def from_dense(cls, matrix: Tensor, above: Tensor | float = 0) -> "SparseRows":
        """Keep the entries of ``matrix[rows, width]`` over ``above``, a scalar or ``[width]``."""
        height, width = matrix.shape
        cells = find_cells_above(matrix, above)
        first_cells = torch.arange(height + 1, device=matrix.device) * width
        starts = torch.searchsorted(cells, first_cells, out_int32=True)
        values = matrix.flatten().index_select(0, cells)
        cells -= first_cells[:-1].repeat_interleave(starts.diff(), output_size=len(cells))
        return cls(starts, cells.int(), values, width)

    @classmethod
    def from_sorted(
        cls, rows: Tensor, columns: Tensor, values: Tensor, shape: tuple[int, int]
    ) -> "SparseRows":
        """Build from coordinate entries that are sorted by ``rows``."""
        starts = _compute_row_starts(rows.bincount(minlength=shape[0]))
        return cls(starts, columns.int(), values, shape[1])

    @classmethod
    def stack_rows(cls, blocks: list["SparseRows"]) -> "SparseRows":
        """Concatenate the rows of ``blocks``, which have the same width."""
        lengths = torch.cat([block.lengths for block in blocks])
        columns = torch.cat([block.columns for block in blocks])
        values = torch.cat([block.values for block in blocks])
        return cls(_compute_row_starts(lengths), columns, values, blocks[0].width)

    @cached_property
    def lengths(self) -> Tensor:
        return self.starts.diff()

    @property
    def tensor(self) -> Tensor:
        parts, shape = (self.starts, self.columns, self.values), (len(self), self.width)
        return torch.sparse_csr_tensor(*parts, shape, device=self.values.device)

    def repeat_per_entry(self, per_row: Tensor) -> Tensor:
        """Repeat each row's value for each of its entries."""
        return per_row.repeat_interleave(self.lengths, output_size=len(self.values))

    def with_values(self, values: Tensor) -> "SparseRows":
        """Return the same sparsity pattern with other ``values[entries]``."""
        return SparseRows(self.starts, self.columns, values, self.width)

    def to(self, device: torch.device) -> "SparseRows":
        starts, columns, values = (p.to(device) for p in (self.starts, self.columns, self.values))
        return SparseRows(starts, columns, values, self.width)

    def select_rows(self, rows: Tensor) -> "SparseRows":
        """Return the rows with the indices ``rows``, in that order."""
        lengths = self.lengths[rows]
        starts = _compute_row_starts(lengths)
        shifts = (self.starts[rows] - starts[:-1]).repeat_interleave(lengths)
        entries = shifts.add_(torch.arange(len(shifts), dtype=torch.int32, device=rows.device))
        columns, values = (part.index_select(0, entries) for part in (self.columns, self.values))
        return SparseRows(starts, columns, values, self.width)

    def drop_empty_rows(self) -> "SparseRows":
        return SparseRows(self.starts.unique_consecutive(), self.columns, self.values, self.width)

    def split_rows(self, count: int) -> list["SparseRows"]:
        """Return ``count`` views of consecutive rows, with about equally many entries."""
        targets = self.starts.new_tensor([len(self.values) * k // count for k in range(1, count)])
        blocks = []
        for first, last in pairwise([0, *torch.searchsorted(self.starts, targets), len(self)]):
            starts = self.starts[first : last + 1]
            columns, values = (part[starts[0] : starts[-1]] for part in (self.columns, self.values))
            blocks.append(SparseRows(starts - starts[0], columns, values, self.width))
        return blocks

    def select_columns(self, columns: Tensor) -> "SparseRows":
        """Return only the distinct ``columns``, renumbered in their order."""
        numbers = torch.arange(len(columns), dtype=torch.int32, device=columns.device)
        numbers = numbers.new_full((self.width,), -1).index_copy_(0, columns, numbers)
        renumbered = numbers.index_select(0, self.columns)
        matrix = SparseRows(self.starts, renumbered, self.values, len(columns))
        return matrix.filter_entries(renumbered >= 0)

    def filter_entries(self, entries: Tensor) -> "SparseRows":
        """Return only the entries that the mask ``entries`` selects."""
        kept = find_cells_above(entries, False).int()
        starts = torch.searchsorted(kept, self.starts, out_int32=True)
        columns, values = (part.index_select(0, kept) for part in (self.columns, self.values))
        return SparseRows(starts, columns, values, self.width)

    @cached_property
    def transposed(self) -> "SparseRows":
        columns, order = self.columns.sort(stable=True)
        rows = self.repeat_per_entry(torch.arange(len(self), device=order.device).int())
        rows, values = (part.index_select(0, order) for part in (rows, self.values))
        return SparseRows.from_sorted(columns, rows, values, (self.width, len(self)))

    def sum_rows(self) -> Tensor:
        """Return the sum of each row, as ``[rows]``."""
        return self.multiply_dense(self.values.new_ones(self.width, 1))[:, 0]

    def compute_row_maxima(self) -> Tensor:
        """Return each row's maximum as float32 ``[rows]``, which is -inf for an empty row."""
        return torch.segment_reduce(self.values.float(), "max", offsets=self.starts, unsafe=True)

    def find_top_columns(self, count: int) -> Tensor:
        """Return the columns ``[rows, count]`` of each row's top values, stably; padded with -1."""
        remaining, result = self.with_values(self.values.float().clone()), []
        for _ in range(count):
            is_top = remaining.values == remaining.repeat_per_entry(remaining.compute_row_maxima())
            tops = (is_top & (remaining.values > -torch.inf)).nonzero()[:, 0].int()
            first = torch.searchsorted(tops, self.starts)
            rows = (first.diff() > 0).nonzero()[:, 0]
            entries = tops[first[rows]]
            result.append(self.starts.new_full((len(self),), -1))
            result[-1][rows], remaining.values[entries] = self.columns[entries], -torch.inf
        return torch.stack(result, 1)

    def to_dense(self) -> Tensor:
        """Return the dense matrix ``[rows, width]``."""
        first_cells = torch.arange(len(self), device=self.values.device) * self.width
        cells = self.repeat_per_entry(first_cells).add_(self.columns)
        flat = self.values.new_zeros(len(self) * self.width).index_copy_(0, cells, self.values)
        return flat.view(len(self), self.width)

    def multiply_dense(self, dense: Tensor) -> Tensor:
        """Return the product ``[rows, n]`` with ``dense[width, n]``."""
        if dense.dtype == torch.float64 and dense.is_cpu:
            return torch.cat([self.tensor @ b for b in dense.split(_FLOAT64_BLOCK_WIDTH, 1)], 1)
        # This takes 40% of that time in single precision, and unlike cuSPARSE is deterministic.
        # On a CPU, up to 32 columns cost about as much as one.
        bags, weights = (self.columns, dense.contiguous(), self.starts), self.values
        return embedding_bag(
            *bags, mode="sum", per_sample_weights=weights, include_last_offset=True
        )

    __matmul__ = multiply_dense

    def multiply_sparse(self, other: "SparseRows") -> Tensor:
        """Return the dense product ``[rows, other.width]``. PyTorch leaks MKL's sparse results."""
        if self.values.device.type == "cpu" and torch.backends.mkl.is_available():
            product = self.values.new_empty(len(self), other.width)
            return torch.addmm(product, self.tensor, other.tensor, beta=0, out=product)
        return other.transposed.multiply_dense(self.to_dense().T).T.contiguous()


def find_cells_above(values: Tensor, threshold: Tensor | float) -> Tensor:
    """Return the flat indices at which ``values`` exceed ``threshold``, which broadcasts."""
    if values.is_cpu:  # NumPy vectorises both steps, and is four times as fast.
        array = values.numpy()
        return torch.from_numpy(np.flatnonzero(array > np.asarray(threshold, array.dtype)))
    return (values > threshold).flatten().nonzero()[:, 0]


def _compute_row_starts(lengths: Tensor) -> Tensor:
    """Return the row offsets ``[rows + 1]`` for ``lengths[rows]``."""
    return pad(lengths.cumsum(0, dtype=torch.int32), (1, 0))
