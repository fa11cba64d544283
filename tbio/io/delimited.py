"""Reading the cells of a delimited text file, a workbook or a Parquet file."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from tbio.data.column_kinds import has_header_row
from tbio.errors import InputError, format_preview
from tbio.io import limits
from tbio.io.layout import COMMENT, Layout, inspect_table, is_content_line
from tbio.io.streams import FilePath as FilePath
from tbio.io.streams import count_line_ends, split_line, translate_read_errors
from tbio.io.text_cells import MISSING_SPELLINGS, TEXT, clean_column, trim_column

SUMMARY_NAME = (
    r"(?i:(grand |sub)?totals?( reads| counts?| \(.*\))?|sum|mean|average"
    r"|n ?= ?\d+|\d+ (genes|samples|rows)):?"
)
_CONVERSION = {"null_values": MISSING_SPELLINGS, "true_values": [], "false_values": []}
# Arrow has an overhead for each column of each block, so a wide table needs large blocks.
_BLOCK_BYTES_PER_COLUMN, _MIN_BLOCK_BYTES, _MAX_BLOCK_BYTES = 1 << 13, 1 << 19, 1 << 28
_MAX_TITLE_ROWS = _MAX_SUMMARY_ROWS = 5


class RaggedRowError(InputError):
    """A data row has more or fewer cells than the header."""


def read_cells(layout: Layout, types: dict[int, Any], mask_text: bool = False) -> pa.Table:
    """Read the data rows, without comments. Arrow infers the columns that ``types`` lacks.

    With ``mask_text``, the parser converts missing tokens to nulls in text columns too.
    """
    if not isinstance(layout.content, bytes):
        table = layout.content[layout.offsets[1] :].select(range(len(layout.header)))
    else:
        with translate_read_errors(layout.path):
            table = _parse_csv(layout.content, layout, types, mask_text)
    # A spreadsheet pads comments and footers to the table's width.
    first, rows = find_first_column(layout), np.arange(len(table))
    for index in dict.fromkeys([table.num_columns - 1, *range(table.num_columns)]):
        cells = table[index].take(rows) if len(rows) < len(table) else table[index]
        if index == first:
            is_comment = pc.match_substring_regex(cells.cast(TEXT), COMMENT).fill_null(False)
        elif pa.types.is_primitive(cells.type) or cells.null_count == len(cells):
            is_comment = cells.is_null()
        else:
            is_comment = pc.equal(trim_column(cells), "").fill_null(True)
        if not len(rows := rows[np.asarray(is_comment)]):
            return table
    is_data = np.isin(np.arange(len(table)), rows, invert=True)
    return table.filter(is_data) if is_data.any() else table


def find_first_column(layout: Layout) -> int:
    """Return the first column with a heading or a first cell. The table must have rows."""
    if not layout.first_rows:
        raise InputError(
            f"{layout.path} has a header ({format_preview(layout.header)}) but no rows. "
            "Give a table with values in it."
        )
    pairs = zip(layout.header, layout.first_rows[0], strict=False)
    return next((index for index, pair in enumerate(pairs) if any(pair)), 0)


def _parse_csv(data: bytes, layout: Layout, types: dict[int, Any], mask_text: bool) -> pa.Table:
    names, separator = list(map(str, range(len(layout.header)))), layout.separator
    if len(data) > limits.MAX_CELLS:
        count = count_line_ends(data) * len(names)
        limits.check_limit(layout.path, count, limits.MAX_CELLS, "cells")
    errors = []

    def handle_invalid_row(row: Any) -> str:
        try:
            check_ragged_row(layout, row.text, row.actual_columns)
        except InputError as error:  # Arrow does not propagate exceptions from a handler.
            errors.append(error)
        return "error" if errors else "skip"

    block_size = min(max(len(names) * _BLOCK_BYTES_PER_COLUMN, _MIN_BLOCK_BYTES), _MAX_BLOCK_BYTES)
    column_types = {names[index]: dtype for index, dtype in types.items()}
    reading = arrow_csv.ReadOptions(column_names=names, block_size=block_size)
    reading.use_threads = pa.cpu_count() > 1
    parsing = arrow_csv.ParseOptions(delimiter=separator, invalid_row_handler=handle_invalid_row)
    parsing.newlines_in_values = has_quotes = b'"' in data
    parsing.quote_char = has_quotes and '"'
    converting = arrow_csv.ConvertOptions(column_types=column_types, **_CONVERSION)
    converting.strings_can_be_null, converting.check_utf8 = mask_text, False
    try:
        body = pa.BufferReader(pa.py_buffer(data)[layout.offsets[1] :])
        table = arrow_csv.read_csv(body, reading, parsing, converting)
    except pa.ArrowInvalid:
        if errors:
            raise errors[0] from None
        text_types = {index: dtype for index, dtype in types.items() if dtype == TEXT}
        if text_types == types:
            raise
        return _parse_csv(data, layout, text_types, mask_text)  # Text stands among numbers.
    for column in table.columns if has_quotes and len(names) > 1 else ():
        if column.type in (TEXT, pa.string()):
            for cell in column.filter(pc.match_substring_regex(column, "[\r\n]")).to_pylist():
                is_prose = separator != "\t" and separator + " " in cell
                if cell.count(separator) >= len(names) - 1 and not is_prose:
                    raise InputError(
                        f"{layout.path}: the quote before '{cell[:40]}' is not closed in its row, "
                        "and swallows the next. Close or remove it."
                    )
    return table


def check_ragged_row(layout: Layout, line: str, cell_count: int) -> None:
    """Raise `InputError` unless a line of another width than the header is a comment or footer."""
    separator = layout.separator
    first, *rest = map(str.strip, split_line(re.split("[\r\n]", line[:200])[0], separator))
    # Commas in a footer split it into cells that start with a space.
    is_prose = re.match(COMMENT, first) and line.count(separator) == line.count(separator + " ")
    is_footer = re.fullmatch(SUMMARY_NAME, first) or (is_prose if any(rest) else " " in first)
    if is_content_line(line) and not is_footer:
        raise RaggedRowError(
            f"{layout.path}: the row that starts '{line[:40]}' has {cell_count} cells, but the "
            f"header has {len(layout.header)}. Give every row one cell per column (NA for a "
            "missing value), or fetch the file again if it was cut short."
        )


def read_text_table(
    source: FilePath | Layout,
    expected: Sequence[str] = (),
    *,
    has_gene_names: bool = False,
    float_indices: Collection[int] = (),
) -> pd.DataFrame:
    """Read a table as text, without empty rows and columns, repeated headers and final totals.

    The columns at ``float_indices`` are floats instead, if all of their cells are numbers.
    """
    layout = source if isinstance(source, Layout) else inspect_table(source, expected)
    header, first = layout.header, find_first_column(layout)
    floats = set(float_indices) - {first}
    types = {index: pa.float64() if index in floats else TEXT for index in range(len(header))}
    is_masked = isinstance(layout.content, bytes) and not has_gene_names
    columns = read_cells(layout, types, is_masked).columns
    for index, cells in enumerate(columns):
        is_clean = cells.type != TEXT or (is_masked and trim_column(cells) is cells)
        if cells.type != types[index] or not is_clean:
            columns[index] = clean_column(cells, has_gene_names)
    table, labels = pa.table(columns, header), columns[first]
    dropped = [
        row
        for row in np.flatnonzero(pc.equal(labels, header[first]).fill_null(True)).tolist()
        if (cells := [column[row].as_py() or "" for column in columns]) == header or not any(cells)
    ]
    # A name that repeats, such as 'total' RNA, is a category.
    for row in range(1, len(table))[-_MAX_SUMMARY_ROWS:]:
        name = labels[row].as_py() or ""
        if re.fullmatch(SUMMARY_NAME, name) and pc.sum(pc.equal(labels, name)).as_py() == 1:
            dropped.append(row)
    is_used = [c.null_count < len(c) or h != "" for h, c in zip(header, columns, strict=True)]
    frame: pd.DataFrame = table.select(np.flatnonzero(is_used).tolist()).to_pandas()
    return frame.drop(index=dropped).reset_index(drop=True) if dropped else frame


def read_gene_columns(
    layout: Layout, heading: re.Pattern[str], float_indices: Collection[int] = ()
) -> pd.DataFrame:
    """Read a table of genes. Without a ``heading`` or other evidence, its first row is data."""
    read_table = partial(read_text_table, has_gene_names=True, float_indices=float_indices)
    rows = [layout.header, *layout.first_rows]
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if set(filter(heading.fullmatch, row)).difference(*(r for r in rows[index:] if r != row)):
            return read_table(replace(layout.skip_rows(index), header=row))
    if not layout.separator or has_header_row(layout.header, layout.first_rows):
        return read_table(layout)
    table = read_table(layout.prepend_header([""] * len(layout.header)))
    return table.set_axis([f"column {index + 1}" for index in range(table.shape[1])], axis=1)
