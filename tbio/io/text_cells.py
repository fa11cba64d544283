"""Trimming of text cells, and their missing values."""

from collections.abc import Iterable
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tbio.data.names import MISSING_TOKENS
from tbio.io.layout import NUMBER

TEXT = pa.large_string()
# Listing each token in every letter case is cheaper than folding every cell.
MISSING_SPELLINGS = [
    "".join(letters)
    for token in MISSING_TOKENS
    for letters in product(*({letter, letter.upper()} for letter in token))
]
_MISSING_CELLS = pa.array(MISSING_SPELLINGS, TEXT)
_GENE_TOKENS = pa.array(["NA", "Na", "na", "NAN", "NaN", "Nan", "nan"], TEXT)
_ROWS_INSPECTED, _MAX_TOKEN_LENGTH = 1000, max(map(len, MISSING_TOKENS))


def trim_column(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    cells = cells if cells.type == TEXT else cells.cast(TEXT)
    # As signed bytes, all whitespace is at most 32. Finding the minimum is faster than trimming.
    texts = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in cells.chunks)
    has_spaces = any(text.min(initial=127) <= ord(" ") for text in texts)
    return pc.utf8_trim_whitespace(cells) if has_spaces else cells


def clean_column(cells: pa.ChunkedArray, has_gene_names: bool = False) -> pa.ChunkedArray:
    """Trim ``cells``, and replace missing tokens with nulls.

    With ``has_gene_names``, NA and nan are missing only among numbers or as the most frequent name.
    """
    cells = trim_column(cells)
    short_cells = cells.filter(pc.less_equal(pc.binary_length(cells), _MAX_TOKEN_LENGTH))
    if not pc.any(pc.is_in(short_cells, _MISSING_CELLS)).as_py():
        return cells
    is_missing = pc.is_in(cells, _MISSING_CELLS)
    if has_gene_names and (count := pc.sum(is_ambiguous := pc.is_in(cells, _GENE_TOKENS)).as_py()):
        names = cells.filter(pc.invert(is_missing)).to_pandas().dropna()
        is_numeric = len(cells) > 1 and mask_pattern(names[:_ROWS_INSPECTED], NUMBER).all()
        if not is_numeric and count <= max([2, *names.value_counts()[:1]]):
            is_missing = pc.and_not(is_missing, is_ambiguous)
    return pc.if_else(is_missing, pa.scalar(None, TEXT), cells)


def build_frame(names: Iterable[object], columns: Iterable[Any], index: Any = None) -> pd.DataFrame:
    frame: pd.DataFrame = pa.table(list(columns), list(map(str, names))).to_pandas()
    return frame if index is None else frame.reindex(range(len(index))).set_axis(index)


def mask_pattern(names: "pd.Index[str] | pd.Series[str]", pattern: str) -> NDArray[np.bool_]:
    """As ``names.str.fullmatch``, which would analyse ``pattern`` in Python on each call."""
    matches = pc.match_substring_regex(pa.array(names, TEXT), f"^(?:{pattern})$")
    return np.array(matches.fill_null(False))


def clean_gene_names(names: "pd.Index[str] | pa.ChunkedArray") -> "pd.Series[str]":
    cells = pa.table([names], ["name"])[0]
    return pd.Series(clean_column(cells, has_gene_names=True), dtype="str")
