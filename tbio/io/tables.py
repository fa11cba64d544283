"""Writing tables that a spreadsheet opens as data, never as formulas."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import IO

import numpy as np
import pandas as pd

# A lone sign or a signed number is no formula, and may well be a label.
_FORMULA = r"^(?![+-]+$|[+-]\d+(\.\d+)?$)(?=\s*[=+\-@]|[\t\r])"


def write_tables(tables: Mapping[str, pd.DataFrame | None], directory: Path) -> None:
    """Write each table that is not None as ``NAME.tsv``."""
    for name, table in tables.items():
        if table is not None:
            write_table(table, directory / f"{name}.tsv")


def write_table(table: pd.DataFrame, target: Path | IO[str]) -> None:
    """Write without the index: comma-separated for a ``.csv`` path, otherwise tab-separated."""
    guarded = table.rename(columns=lambda name: re.sub(_FORMULA, "'", str(name)))
    for index, (_, column) in enumerate(table.items()):
        if pd.api.types.is_float_dtype(column):
            # Twice as fast as pandas' float_format.
            numbers = column.to_numpy(float, na_value=np.nan).tolist()
            texts = [f"{number:.9g}" if number == number else "NA" for number in numbers]
            guarded.isetitem(index, np.array(texts, dtype=object))
        elif column.dtype.kind == "O" and column.astype("str").str.contains(r"^\W").any():
            cells = column.astype("string[python]")  # Arrow's regular expressions lack lookahead.
            guarded.isetitem(index, cells.str.replace(_FORMULA, "'", regex=True).array)
    separator = "," if isinstance(target, Path) and ".csv" in target.suffixes else "\t"
    guarded.to_csv(target, sep=separator, index=False, na_rep="NA", lineterminator="\n")
