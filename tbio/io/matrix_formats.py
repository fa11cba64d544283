"""Dispatch among the formats of a matrix: AnnData, SOFT, GEO series, GCT and plain tables."""

import re
from dataclasses import replace
from itertools import compress

from tbio.data.cells import NUMERIC_NULL_TOKENS
from tbio.data.names import count_matches
from tbio.errors import InputError
from tbio.io import geo
from tbio.io.h5ad import read_h5ad
from tbio.io.headings import FEATURE_ANNOTATION, FEATURE_NAME, ID_HEADING, UNASSIGNED
from tbio.io.layout import Layout, inspect_table
from tbio.io.long_form import pivot_long_form
from tbio.io.matrix import NUMBER_LIKE, Matrix, ReadOptions, count_text_rows, read_matrix
from tbio.io.soft import is_soft, read_soft
from tbio.io.streams import HDF5, InputFile

TABLE, ANNDATA = "table", "matrix in AnnData format"
_STAR_HEADER = "gene", "unstranded", "stranded_first", "stranded_second"


def read_matrix_file(file: InputFile, options: ReadOptions) -> tuple[str, Matrix]:
    """Return the format's name and the matrix. Only `TABLE` and `ANNDATA` have samples in rows."""
    if file.container == HDF5:
        matrix = read_h5ad(file.path, options.layer).transpose()
        return ANNDATA, matrix.index_by(options.feature_column, file.path).transpose()
    if options.layer:
        raise InputError(f"`layer={options.layer}` needs an AnnData file, not {file.path}.")
    if is_soft(file):
        file_format, matrix = read_soft(file, options)
        return file_format, matrix.index_by(options.feature_column, file.path)
    geo.require_whole_series(file)
    if geo.is_series_matrix(layout := inspect_table(file)):
        return "GEO series matrix", geo.read_series_matrix(layout, options)
    if layout.gct_shape:
        return "GCT file", _read_gct(layout, options)
    layout = _merge_header_rows(_add_header(layout, options))
    matrix = read_matrix(layout, options, options.phenotypes)
    pivoted = pivot_long_form(matrix, options, file.path)
    return ("table in long form", pivoted) if pivoted else (TABLE, matrix)


def _add_header(layout: Layout, options: ReadOptions) -> Layout:
    """Add the header that one sample's file lacks, if the first line names a gene and a value."""
    corner, *cells = layout.header
    if corner == "N_unmapped" and len(cells) >= 3 and not any(cells[3:]):
        return layout.prepend_header([*_STAR_HEADER, *cells[3:]])
    is_heading = ID_HEADING.fullmatch(corner) or FEATURE_ANNOTATION.fullmatch(corner)
    is_value = [bool(NUMBER_LIKE.fullmatch(c)) for row in layout.first_rows[:1] for c in row[1:]]
    values = list(compress(cells, is_value))
    is_data = all(NUMBER_LIKE.fullmatch(c) or c.lower() in NUMERIC_NULL_TOKENS for c in values)
    if is_heading or re.search(r"(?i)^$|[_ .]id$", corner) or not (values and is_data):
        return layout
    has_counters = isinstance(layout.content, bytes) and b"no_feature" in layout.content[-5000:]
    is_gene = has_counters or FEATURE_NAME.fullmatch(corner) or re.fullmatch(UNASSIGNED, corner)
    if values[1:] and (is_gene or corner == layout.first_rows[0][0]):
        raise InputError(
            f"{layout.path} lacks a header above its row '{corner}', as the output of HTSeq and "
            "STAR does. Give it one first line, with 'gene' and a name for each column."
        )
    is_known = is_gene or count_matches(options.feature_ids, [corner])
    if values[1:] or not (is_known or re.search(r"\d|^[A-Z-]+$", corner) or "." in values[0]):
        return layout
    return layout.prepend_header(["gene", *("value" if flag else "" for flag in is_value)])


def _merge_header_rows(layout: Layout) -> Layout:
    """Resolve a header of several rows, whose first repeats its names."""
    header, names = layout.header, list(filter(None, layout.header[1:]))
    if len(set(names)) == len(names) or not (count := count_text_rows(layout)):
        return layout
    rows = [[header[0] or "group", *header[1:]], *layout.first_rows]
    for index in range(count, 0, -1):  # groups above ids
        if len(set(ids := list(filter(None, rows[index])))) == len(ids):
            return replace(layout, header=rows.pop(index), first_rows=rows)
    # Firehose repeats each sample's id above the names of its measures.
    joined = [rows[1][0], *map(" ".join, zip(header[1:], rows[1][1:], strict=False))]
    is_joined = len(set(joined)) == len(header) and len(set(names)) <= len(names) / 2
    return replace(layout.skip_rows(1), header=joined) if is_joined else layout


def _read_gct(layout: Layout, options: ReadOptions) -> Matrix:
    """Version 1.2 has one column of descriptions; 1.3 declares its annotation columns and rows."""
    column_count, row_count = layout.gct_shape[2:] if len(layout.gct_shape) == 4 else (1, 0)
    matrix = read_matrix(layout, options, layout.header[: 1 + column_count], row_count)
    sizes = zip(layout.gct_shape, matrix.values.shape, ("rows", "samples"), strict=False)
    for declared, actual, unit in sizes:
        if actual < declared:
            raise InputError(
                f"{layout.path}: its second line promises {declared:,} {unit}, but it has "
                f"{actual:,}. Fetch it again if it is cut short, or correct that line if you "
                f"removed {unit}. Each row starts with a name and a description."
            )
    return matrix
