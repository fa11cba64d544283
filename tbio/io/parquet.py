"""Parquet tables, with a pandas index as their first columns."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow.parquet import ParquetFile

from tbio.io import limits
from tbio.io.streams import FilePath, translate_read_errors


def read_parquet(path: FilePath) -> pa.Table:
    """Read each column as numbers or as text."""
    with translate_read_errors(path) as file, ParquetFile(file, pre_buffer=False) as source:
        info = source.metadata
        limits.check_limit(path, info.num_rows, limits.MAX_LINES, "rows")
        limits.check_limit(path, info.num_rows * info.num_columns, limits.MAX_CELLS, "cells")
        size = sum(info.row_group(index).total_byte_size for index in range(info.num_row_groups))
        limits.check_decompressed_size(path, file.stat().st_size, size)
        table = source.read()
        columns = list(zip(table.column_names, map(_simplify_type, table.columns), strict=True))
        index_columns = (table.schema.pandas_metadata or {}).get("index_columns", [])
    columns.sort(key=lambda column: column[0] not in index_columns)
    # pandas stores evenly spaced ids, such as 1, 2, 3, as a RangeIndex and not as a column.
    for index in index_columns:
        if isinstance(index, dict) and index["name"]:
            ids = index["start"] + index["step"] * np.arange(len(table))
            columns.insert(0, (str(index["name"]), ids))
    names = ["" if name.startswith("__index_level_") else name.strip() for name, _ in columns]
    return pa.table([cells for _, cells in columns], names)


def _simplify_type(column: pa.ChunkedArray) -> pa.ChunkedArray:
    if pa.types.is_floating(column.type) or pa.types.is_integer(column.type):
        return column
    if pa.types.is_list(column.type) or pa.types.is_large_list(column.type):
        return pc.binary_join(column.cast(pa.list_(pa.string())), "|")
    return column.cast(pa.string())
