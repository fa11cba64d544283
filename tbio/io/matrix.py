"""A numeric table in the file's orientation, with text rows and columns as annotations."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress, takewhile

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from tbio.data.cells import NUMERIC_NULL_TOKENS, parse_numeric_cells, reject_dotted_counts
from tbio.data.names import mask_matching_names, require_name
from tbio.errors import InputError, format_preview
from tbio.io.delimited import find_first_column
from tbio.io.headings import (
    FEATURE_ANNOTATION,
    ID_HEADING,
    ROW_NUMBER_HEADING,
    is_annotation_heading,
)
from tbio.io.id_column import find_id_column, holds_values
from tbio.io.layout import NUMBER, Layout
from tbio.io.numeric_columns import read_columns
from tbio.io.streams import prefix_errors
from tbio.io.text_cells import TEXT, build_frame, clean_column, mask_pattern, trim_column

_NUMBER = re.compile(NUMBER)
NUMBER_LIKE = re.compile(r"(?i)[-+\u2212<>]?([\d.,'\s]+(e[+-]?\d+)?|inf(inity)?)")
_UNNAMED_HINT = "looks like a value. Samples and features are matched by name, so add their names."


@dataclass(frozen=True)
class ReadOptions:
    """The parameters of `read_expression`, and the names that other inputs expect in a matrix."""

    orientation: str = "auto"
    feature_column: str | None = None
    layer: str | None = None
    platform: str | None = None
    sample_ids: Collection[str] = ()
    feature_ids: Collection[str] = ()
    phenotypes: Sequence[str] = ()


@dataclass(frozen=True)
class Matrix:
    """Numbers, and the text columns and text rows that describe their rows and columns."""

    values: pd.DataFrame
    row_annotations: pd.DataFrame
    column_annotations: pd.DataFrame

    def transpose(self) -> "Matrix":
        return Matrix(self.values.T, self.column_annotations, self.row_annotations)

    def select_rows(self, mask: NDArray[np.bool_]) -> "Matrix":
        if mask.all():
            return self
        return replace(self, values=self.values[mask], row_annotations=self.row_annotations[mask])

    def index_by(self, feature_column: str | None, path: object) -> "Matrix":
        """Name the rows after their annotation ``feature_column``, if that is given."""
        if not feature_column:
            return self
        annotations = self.row_annotations.reset_index(allow_duplicates=True)
        ids = annotations.pop(_require_column(feature_column, annotations.columns, path)).fillna("")
        return Matrix(self.values.set_axis(ids), annotations.set_axis(ids), self.column_annotations)

    def move_to_annotations(self, names: Sequence[str]) -> "Matrix":
        """Move numeric columns that are not measurements, such as a label, to the annotations."""
        if not (mask := mask_matching_names(self.values.columns, names)).any():
            return self
        texts = self.values.loc[:, mask].map("{:.15g}".format, na_action="ignore").astype("str")
        annotations = pd.concat([self.row_annotations, texts], axis=1)
        return Matrix(self.values.loc[:, ~mask], annotations, self.column_annotations[~mask])


def read_matrix(
    layout: Layout,
    options: ReadOptions | None = None,
    text_columns: Sequence[str] = (),
    annotation_row_count: int | None = None,
) -> Matrix:
    """Read a table of numbers. ``text_columns`` and the first annotation rows are never values."""
    path, options, id_column = layout.path, options or ReadOptions(), None
    if name := options.feature_column:
        id_column = layout.header.index(_require_column(name, layout.header, path))
    row_count = count_text_rows(layout) if annotation_row_count is None else annotation_row_count
    text_rows, layout = layout.first_rows[:row_count], layout.skip_rows(row_count)
    header, first = pd.Index(layout.header, dtype="str"), find_first_column(layout)
    names = list(filter(None, layout.header[first + 1 :]))
    if all(map(_NUMBER.fullmatch, names)) and not all(map(str.isdigit, names)):
        raise InputError(f"{path} lacks a header: '{names[0]}' {_UNNAMED_HINT}")

    # Ids keep their leading zeros. A last column such as 'sample' holds the values of one sample.
    is_text = mask_pattern(header, FEATURE_ANNOTATION.pattern)
    is_text |= mask_matching_names(header, text_columns)
    is_text[:-1] |= mask_pattern(header[:-1], ID_HEADING.pattern)
    is_text[id_column or 0] |= id_column is not None
    rows = [row for row in layout.first_rows if len(row) == len(header)]
    last_row = pd.Index(rows[-1] if rows else layout.header, dtype="str")
    is_float = mask_pattern(last_row, r"-?[\d.]+(e-?\d+)?|NA|NaN|") & (header != "")
    # Each round trip through R or pandas adds a column of row numbers before the ids.
    count = int(mask_pattern(header[:9], ROW_NUMBER_HEADING.pattern).argmin())
    is_text[:count] |= not is_float[count]
    is_first = np.arange(len(header)) == first
    with prefix_errors(path):
        values, texts = read_columns(layout, is_text | is_first, is_float)
        unparsed = np.intersect1d(np.flatnonzero(~is_text), list(texts))
        chunks = [chunk for index in unparsed.tolist() for chunk in texts[index].chunks]
        indices = np.flatnonzero(~is_text & ~is_first)[:50].tolist()
        reject_dotted_counts([[row[index] for row in rows] for index in indices], min_count=5)
        cells = parse_numeric_cells(pa.chunked_array(chunks, TEXT), layout.separator)
    numbers, is_word = (array.reshape(len(unparsed), len(values)) for array in cells)
    # Text is annotation where it fills a column or a row; anywhere else it is an error.
    number_counts = (numbers == numbers).sum(1)
    is_text[unparsed] = is_word.sum(1) > number_counts
    for index in unparsed[is_word.any(1)][:1000].tolist():
        is_text[index] |= is_annotation_heading(header[index])

    if id_column is None:
        indices = sorted({first, *np.flatnonzero(is_text).tolist()})
        columns = {index: texts[index] for index in indices}
        id_column = find_id_column(layout.header, columns, options.sample_ids, options.feature_ids)
        if id_column is None:
            example = format_preview(layout.first_rows[0][first : first + 1])
            raise InputError(f"{path} lacks a first column of names: {example} {_UNNAMED_HINT}")
        # Integers before the ids are row numbers or a chromosome, unless the heading is a sample's.
        is_text[first] |= not holds_values(layout.header, first, texts[first])
    is_text[id_column] = True
    ids = pd.Index(trim_column(texts[id_column]).fill_null("").to_pandas(), name=header[id_column])
    is_value = ~is_text
    is_value[unparsed] &= (header[unparsed] != "") | (number_counts > 0)
    is_kept = is_value[unparsed]
    unparsed, numbers, is_word = unparsed[is_kept], numbers[is_kept], is_word[is_kept]

    if len(unparsed):
        parsed_counts = is_value.cumsum()[unparsed] - np.arange(len(unparsed)) - 1
        values = np.insert(values, parsed_counts, numbers.T, axis=1)
    has_number = ~np.isnan(values[:, :1]).all(1)
    has_number[~has_number] = ~np.isnan(values[~has_number]).all(1)
    is_text_row = is_word.any(0) & ~has_number & (is_value.sum() > 2)
    for column, row in np.argwhere(is_word & ~is_text_row)[:1].tolist():
        index = int(unparsed[column])
        raise InputError(
            f"{path}: the text '{texts[index][row]}' stands among the numbers, in row '{ids[row]}' "
            f"and column '{header[index]}'. Replace it with a number, or NA if it is missing."
        )
    if not has_number.any():
        raise InputError(
            f"{path} holds no numbers. Give a table of expression values, with a header, a first "
            "column of names, and tabs, commas or semicolons between the cells."
        )

    for row in np.flatnonzero(is_text_row).tolist():
        cells_by_index = {index: column[row].as_py() for index, column in texts.items()}
        text_rows.append([cells_by_index.get(index) or "" for index in range(len(header))])
    text_rows = [row + [""] * (len(header) - len(row)) for row in text_rows]
    labels = [row[id_column] or row[first] for row in text_rows]
    cells_by_row = (pa.chunked_array([list(compress(row, is_value))]) for row in text_rows)
    column_annotations = build_frame(labels, map(clean_column, cells_by_row), header[is_value])
    is_text[first] &= header[first] != ""
    indices = [index for index in np.flatnonzero(is_text).tolist() if index != id_column]
    row_annotations = build_frame(header[indices], (clean_column(texts[i]) for i in indices), ids)
    frame = pd.DataFrame(values, ids, header[is_value], copy=False)
    matrix = Matrix(frame, row_annotations, column_annotations)
    # pandas writes the name of the index as an empty row below a header of several rows.
    has_number[~has_number] = ~mask_pattern(ids[~has_number], f"(?i)|!.*|{ID_HEADING.pattern}")
    return matrix.select_rows(~is_text_row & has_number)


def _require_column(name: str, names: Collection[str], path: object) -> str:
    return require_name(name, names, f"{path} has no column '{name}' for `feature_column`.")


def count_text_rows(layout: Layout) -> int:
    """Count the rows below the header that hold words and no number, such as a row of labels."""

    def is_text_row(row: list[str]) -> bool:
        cells = list(compress(row[1:], has_number))
        if len(row) != len(last_row) or any(map(NUMBER_LIKE.fullmatch, cells)):
            return False
        return sum(cell.lower() not in NUMERIC_NULL_TOKENS for cell in cells) > 1

    rows = layout.first_rows
    last_row = next((row for row in reversed(rows) if any(map(_NUMBER.fullmatch, row[1:]))), [])
    has_number = list(map(_NUMBER.fullmatch, last_row[1:]))
    return len(list(takewhile(is_text_row, rows)))
