"""Sample sheets: one row of phenotypes for each sample."""

import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from tbio.data.cells import PLACEHOLDER, mask_unknowns, parse_numeric_cells, reject_dotted_counts
from tbio.data.names import count_matches, require_unique_headings
from tbio.data.sample_sheet import index_by_sample
from tbio.errors import DataError, InputError
from tbio.io.cls import is_cls, read_cls
from tbio.io.delimited import read_text_table
from tbio.io.geo import is_series_matrix, parse_series_samples
from tbio.io.h5ad import read_h5ad
from tbio.io.layout import inspect_table
from tbio.io.soft import is_soft, read_soft_samples
from tbio.io.streams import HDF5, FilePath, InputFile
from tbio.io.text_cells import mask_pattern

_FRACTION = re.compile(r"-?(0\.|[1-9]\d*\.(?!\d{3}$))\d+")  # Three decimals may be thousands.
_NUMERIC_ID = r"(-?0\d|\+|-?\d{16}|-?[iI]nf).*"
_LAST_HEADER_ROW = re.compile("CDE_ID:|Composite Element REF")  # of TCGA's biotab and Firehose
_SAMPLE_ACCESSION = re.compile(r"(?i)(tcga|target)[-.]\w\w[-.]|gsm\d")
_REPEATABLE_SDRF_HEADING = re.compile(r"(?i).* REF$|Term Accession|Performer|(Comment|Unit) ?\[")


def read_samples(path: FilePath) -> pd.DataFrame:
    r"""Read the phenotypes of samples.

    A column of plain numbers becomes numeric; ids such as ``035`` stay text.

    Parameters
    ----------
    path : str or path-like
        A sample sheet, or a GEO, AnnData or CLS file.

    Returns
    -------
    pandas.DataFrame
        One row per sample, indexed by the column of ids. Rows that share an id are merged. A CLS
        file has no ids, and is indexed by position.

    Raises
    ------
    InputError
        If the file describes no samples, has no ids, or has mostly conflicting rows for one id.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "samples.csv")
    ...     _ = path.write_text("sample,stage,age\ns1,early,61\ns2,late,54\n")
    ...     tbio.read_samples(path)["age"].to_dict()
    {'s1': 61, 's2': 54}
    """
    file = InputFile(path)
    sheet = read_cls(file) if is_cls(file) else index_by_sample(read_sheet(file, floats=True), path)
    for name, dtype in sheet.dtypes.items():
        if dtype.kind != "f" and (numbers := _convert_numbers(sheet[name])) is not None:
            sheet[name] = numbers
    return sheet


def _convert_numbers(column: "pd.Series[str]") -> np.ndarray | None:
    """Return ``column`` as numbers, or None if any cell is a word or has leading zeros."""
    texts = (cell.as_py() for cell in pa.array(column.array) if cell.is_valid)
    first = next((text for text in texts if not PLACEHOLDER.fullmatch(text)), "0")
    if first[0].isalpha():
        return None
    with suppress(DataError):
        numbers, is_text = parse_numeric_cells(column)
        if is_text.any() and mask_unknowns(column[is_text]).count():
            return None
        if (numbers > np.floor(numbers)).any():
            reject_dotted_counts([column.dropna().head(200).tolist()], min_count=1)
        elif mask_pattern(column, _NUMERIC_ID).any():
            return None
        elif first.lstrip("-").isdecimal() and not np.isnan(numbers).any():
            return numbers.astype(int)
        return numbers.copy()
    return None


def read_sheet(file: InputFile, expected: Sequence[str] = (), floats: bool = False) -> pd.DataFrame:
    """Read a sheet, its ids still among the columns, as text or with fractions as ``floats``."""
    if file.container == HDF5:
        sheet = read_h5ad(file.path).row_annotations.reset_index(names="obs_names")
    elif is_soft(file):
        sheet = read_soft_samples(file).reset_index(allow_duplicates=True)
    elif is_series_matrix(layout := inspect_table(file, expected)):
        sheet = parse_series_samples(layout).reset_index(allow_duplicates=True)
    else:
        is_header = [bool(_LAST_HEADER_ROW.match(row[0])) for row in layout.first_rows[:2]]
        layout = layout.skip_rows(is_header.index(True) + 1 if any(is_header) else 0)
        cells = enumerate(layout.first_rows[0] if floats and layout.first_rows else ())
        indices = [index for index, cell in cells if _FRACTION.fullmatch(cell)]
        sheet = read_text_table(layout, float_indices=indices)
    if sheet.empty:
        raise InputError(f"{file.path} describes no samples. Give it one row for each.")
    headings = sheet.columns.tolist()
    has_sample_columns = len(headings) > 2 and all(map(_SAMPLE_ACCESSION.match, headings[1:]))
    if expected and not count_matches(expected, headings):
        has_sample_columns |= count_matches(expected, sheet.iloc[:, 0].tolist()) == len(expected)
    if has_sample_columns:
        headings = ["sample", *sheet.iloc[:, 0].fillna("")]
        sheet = sheet.iloc[:, 1:].astype("str").T.reset_index()
    sheet.columns = pd.Index([name or f"column {n}" for n, name in enumerate(headings, 1)])
    if sheet.columns.has_duplicates:
        is_repeatable = sheet.columns.map(_REPEATABLE_SDRF_HEADING.match).notna()
        sheet = sheet.loc[:, ~(sheet.columns.duplicated() & is_repeatable)]
        require_unique_headings(sheet.columns, file.path)
    return sheet
