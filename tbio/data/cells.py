"""Placeholders and numbers in text cells, in spreadsheet and locale-specific formats."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tbio.data.names import MISSING_TOKENS
from tbio.errors import DataError

NUMBER_PATTERN = r"(?i)^[+-]?((\d+\.?\d*|\.\d+)(e[+-]?\d+)?|inf|infinity)$"
# What spreadsheets show for a failed formula, and what C prints for one.
NUMERIC_NULL_TOKENS = (
    *MISSING_TOKENS,
    *("-", "'--", "#div/0!", "#value!", "#num!", "#ref!", "#nv", "none"),
    *("-nan", "+nan", "nan(ind)", "-nan(ind)"),
)
_DECIMAL_COMMA = r"(?i)^[+-]?\d*,\d+(e[+-]?\d+)?$"
_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?$"
_DOTTED_THOUSANDS = r"^[+-]?[1-9]\d{0,2}(\.\d{3})+,\d+$"
_SPACED_THOUSANDS = "^[+-]?\\d{1,3}([ \xa0\u202f'\u2019]\\d{3})+([.,]\\d*)?$"
_DOTTED_COUNT = re.compile(r"[1-9]\d{0,2}(\.\d{3})+")
_UNKNOWN = (
    r"\W*(unknown|unk|missing|unspecified|unavailable|undetermined|discrepancy|pending|no.?data|"
    r"n[./]a|not.?(available|applicable|reported|known|evaluated|assessed|determined|specified|"
    r"tested|performed|done|collected|provided|recorded|allowed.to.collect))\W*"
    r"|NA|'?---?|\?|\s*"
)
PLACEHOLDER = re.compile(f"{_UNKNOWN}|#.*|none", re.IGNORECASE)


def mask_unknowns(column: "pd.Series[Any]") -> "pd.Series[Any]":
    """Replace clinical placeholders, such as ``[Not Available]``, with missing values."""
    return column.mask(column.astype("str").str.fullmatch(_UNKNOWN, case=False))


def parse_numbers(column: "pd.Series[Any]") -> "pd.Series[float]":
    """A column's numbers, written with a decimal point or comma; NaN for anything else."""
    texts = column.astype("str").fillna("").str.strip()
    try:
        reject_dotted_counts([texts.unique().tolist()], min_count=1)
        values, _ = parse_numeric_cells(texts)
    except DataError as error:
        raise DataError(f"In column '{column.name}', {error}") from None
    return pd.Series(values, column.index, name=column.name)


def parse_numeric_cells(
    cells: "pa.ChunkedArray | pd.Series[Any]", separator: str = ""
) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
    """Return each cell's number or NaN, and a mask of the cells that hold non-null text.

    ``separator`` is the file's field separator, which decides if a comma has two readings.
    """
    if isinstance(cells, pd.Series):
        cells = pa.table([cells.astype("str") if cells.dtype.kind == "O" else cells], [""])[0]
    with suppress(pa.ArrowInvalid):
        cells[:1].cast(pa.float64())  # A cast that fails is slow for a long column.
        return cells.cast(pa.float64()).to_numpy(), np.zeros(len(cells), bool)
    cells = pc.utf8_trim_whitespace(cells.cast(pa.string())).fill_null("")
    is_number = pc.match_substring_regex(cells, NUMBER_PATTERN)
    if pc.any(
        pc.match_substring_regex(cells.filter(pc.invert(is_number)), r"^[^a-df-zA-DF-Z]*\p{Nd}")
    ).as_py():
        cells = _normalize_commas(_normalize_typography(cells), separator)
        is_number = pc.match_substring_regex(cells, NUMBER_PATTERN)
    values = pc.if_else(is_number, cells, "nan").cast(pa.float64()).to_numpy()
    is_text = ~is_number.to_numpy()
    tokens = pc.utf8_lower(cells.filter(is_text))
    is_text[is_text] = ~pc.is_in(tokens, pa.array(NUMERIC_NULL_TOKENS)).to_numpy()
    return values, is_text


def reject_dotted_counts(columns: Collection[Collection[str]], min_count: int) -> None:
    """Raise `DataError` for counts such as 812 and 7914 that a locale shows as 812 and 7.914.

    At least ``min_count`` cells must hold a point, unless other cells have a decimal comma.
    """
    dotted = [cell for cells in columns for cell in cells if "." in cell]
    if not dotted or not all(map(_DOTTED_COUNT.fullmatch, dotted)):
        return
    has_comma = any(re.fullmatch(r"-?\d+,\d\d?", cell) for cells in columns for cell in cells)
    beside_dotted = (cell for cells in columns if "." in "".join(cells) for cell in cells)
    has_counts = any(re.fullmatch(r"\d{2,3}", cell) for cell in beside_dotted)
    if has_comma or (has_counts and len(dotted) >= min_count):
        raise _create_ambiguity_error(dotted[0])


def _create_ambiguity_error(cell: object) -> DataError:
    return DataError(
        f"the mark in '{cell}' may set off decimals or thousands. Save the numbers with a decimal "
        "point and without a thousands separator, or with more decimals."
    )


def _normalize_typography(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    """Convert U+2212 and full-width numbers, and remove thousands separators but commas."""
    is_full_width = pc.match_substring_regex(cells, "^[-.\\d\uff0b-\uff19]+$")
    cells = pc.if_else(is_full_width, pc.utf8_normalize(cells, "NFKC"), cells)
    cells = pc.replace_substring(cells, "\u2212", "-")
    for pattern, separators in ((_SPACED_THOUSANDS, r"[^-+.,\d]"), (_DOTTED_THOUSANDS, r"\.")):
        grouped = pc.match_substring_regex(cells, pattern)
        if pc.any(grouped).as_py():
            cells = pc.if_else(grouped, pc.replace_substring_regex(cells, separators, ""), cells)
    return cells


def _normalize_commas(cells: pa.ChunkedArray, separator: str) -> pa.ChunkedArray:
    """Read commas in numbers as decimal marks or as thousands, if the cells allow just one."""
    decimal, grouped, dotted = (
        pc.match_substring_regex(cells, pattern).to_numpy()
        for pattern in (_DECIMAL_COMMA, _THOUSANDS, r"^[+-]?\d+\.\d+$")
    )
    if not (decimal | grouped).any():
        return cells
    only_decimal, only_grouped = (decimal & ~grouped).sum(), (grouped & ~decimal).sum()
    if only_decimal == only_grouped == 0 and separator not in (",", ";") and not dotted.any():
        raise _create_ambiguity_error(cells[int(decimal.argmax())])
    is_decimal = separator == ";" if only_decimal == only_grouped else only_decimal > only_grouped
    changed, replacement = (decimal, ".") if is_decimal else (grouped, "")
    return pc.if_else(changed, pc.replace_substring(cells, ",", replacement), cells)
