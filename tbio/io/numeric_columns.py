"""A table's cells as one array of floats and the columns that are left as text."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tbio.data.cells import parse_numeric_cells
from tbio.io.delimited import check_ragged_row, read_cells
from tbio.io.layout import LINE, Layout, is_comment_row, is_content_line
from tbio.io.streams import split_line
from tbio.io.text_cells import TEXT

# Arrow's reader takes about 20 kB and 40 microseconds for each column.
MAX_COLUMNAR_WIDTH = 10_000

Mask = NDArray[np.bool_]
Columns = tuple[NDArray[np.float64], dict[int, pa.ChunkedArray]]


def read_columns(layout: Layout, is_text: Mask, is_float: Mask) -> Columns:
    """Return the numeric columns, and the others by index. ``is_float`` is only a prediction."""
    if isinstance(layout.content, bytes) and len(is_text) > MAX_COLUMNAR_WIDTH:
        return _read_by_row(layout, is_float & ~is_text)
    types = dict.fromkeys(np.flatnonzero(is_float).tolist(), pa.float64())
    table = read_cells(layout, types | dict.fromkeys(np.flatnonzero(is_text).tolist(), TEXT))
    is_number = [pa.types.is_floating(t) or pa.types.is_integer(t) for t in table.schema.types]
    numeric = table.select(np.flatnonzero(is_number & ~is_text).tolist())
    # The longer axis, usually the features, is contiguous in memory.
    is_wide, start = numeric.num_columns > len(table), 0
    values = np.empty((len(table), numeric.num_columns), order="C" if is_wide else "F")
    for batch in numeric.to_batches() if numeric.num_columns else ():
        tensor = batch.to_tensor(null_to_nan=True, row_major=is_wide)
        values[start : (start := start + len(batch))] = tensor.to_numpy()
    indices = np.flatnonzero(~np.array(is_number) | is_text).tolist()
    # Arrow compiles a pattern anew for each chunk.
    texts = table.select(indices).combine_chunks().columns
    return values, {index: cells.cast(TEXT) for index, cells in zip(indices, texts, strict=True)}


def _read_by_row(layout: Layout, is_float: Mask) -> Columns:
    separator, rows, texts, has_word = layout.separator, [], [], np.zeros(len(is_float), bool)
    for match in LINE.finditer(layout.content, layout.offsets[1]):
        if not is_content_line(line := match[0].decode().rstrip("\r\n")):
            continue
        row = [split_line(line, separator)] if '"' in line else pc.split_pattern([line], separator)
        if len(cells := pa.chunked_array([pc.list_flatten(row)])) != len(is_float):
            check_ragged_row(layout, line, len(cells))
        elif pc.sum(pc.not_equal(cells, "")).as_py() > 1 or not is_comment_row(cells.to_pylist()):
            numbers, is_word = parse_numeric_cells(cells.filter(is_float), separator)
            has_word[is_float] |= is_word
            rows.append(numbers)
            texts.append(cells.filter(~is_float).to_pylist())
    if has_word.any():
        return _read_by_row(layout, is_float & ~has_word)
    columns = (pa.chunked_array([cells], TEXT) for cells in zip(*texts, strict=True))
    return np.array(rows), dict(zip(np.flatnonzero(~is_float).tolist(), columns, strict=True))
