"""Tables of genes by numeric columns, such as measurements, fold numbers or precomputed scores."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from tbio.data.cells import parse_numeric_cells, reject_dotted_counts
from tbio.data.gene_names import GeneIndex, MatchedGenes
from tbio.data.names import find_headings, require_name, require_unique_headings
from tbio.errors import InputError, format_preview
from tbio.io.delimited import SUMMARY_NAME, read_text_table
from tbio.io.gene_lists import as_gene_list, match_genes, restore_gene_index, stack_gene_lists
from tbio.io.layout import inspect_table
from tbio.io.matrix import read_matrix
from tbio.io.streams import FilePath, prefix_errors

_SCORE_HEADING = r".*(cor|score|statistic).*|r|rho|t|z|stat"
_P_VALUE_HEADING = r"p([\W_]?val(ue)?|[\W_]standard)?"


@dataclass(frozen=True)
class GeneTable:
    """Numeric ``values`` indexed by gene, and the columns of other ``ids`` of the same rows."""

    source: str
    values: pd.DataFrame
    ids: pd.DataFrame
    notes: list[str]

    def match_rows(self, index: GeneIndex) -> MatchedGenes:
        return match_genes(self.ids, index, f"genes of {self.source}")


GeneTableLike = GeneTable | pd.DataFrame | FilePath


def as_gene_table(table: "GeneTableLike | pd.Series[float]", parameter: str) -> GeneTable:
    """Convert the argument ``parameter``, a file or a DataFrame with genes as index or column."""
    if isinstance(table, GeneTable):
        return table
    if isinstance(table, pd.Series):
        table = table.to_frame()
    if not isinstance(table, pd.DataFrame):
        return read_gene_table(table)
    if not pd.api.types.is_integer_dtype(table.index) or table.index.name is not None:
        table = table.set_axis(pd.Index(table.index, dtype="str", name="gene"))
    return _parse_table(table.rename(columns=str), f"`{parameter}`", ",")


def read_gene_table(path: FilePath) -> GeneTable:
    """Read a table with a header, a column of genes and numeric columns."""
    table = read_text_table(layout := inspect_table(path), has_gene_names=True)
    if table.columns.str.fullmatch(r"[-+]?\d*[.,]\d+(e[-+]?\d+)?").any():
        raise InputError(f"{path} starts with a row of numbers. Add a header with column names.")
    with prefix_errors(path):
        reject_dotted_counts(list(zip(*layout.first_rows, strict=False))[1:], min_count=5)
    return _parse_table(table, str(path), layout.separator)


def _parse_table(table: pd.DataFrame, source: str, separator: str) -> GeneTable:
    require_unique_headings(table.columns, source)
    table = restore_gene_index(as_gene_list(table), source)
    ids = stack_gene_lists([table])
    values = _parse_numeric_columns(table := table.drop(columns=ids.columns), source, separator)
    if values.columns.empty:
        raise InputError(f"{source} has no numeric column. Give one row for each gene.")
    skipped = format_preview(table.columns.drop(values.columns))
    notes = [f"{source}: left out the text columns {skipped}."] if skipped else []
    return GeneTable(source, values, ids, notes)


def _parse_numeric_columns(table: pd.DataFrame, source: str, separator: str = "") -> pd.DataFrame:
    """Convert the columns that mostly hold numbers, of which each must be finite or missing."""
    columns = {}
    for name, cells in table.items():
        with prefix_errors(source):
            values, is_text = parse_numeric_cells(cells, separator)
        if is_text.sum() <= np.isfinite(values).sum():
            for gene, cell in cells[is_text | np.isinf(values)].items():
                message = f"{source}: column '{name}' gives {gene} the value '{cell}'."
                raise InputError(f"{message} Give a finite number, or NA.")
            columns[name] = values
    return pd.DataFrame(columns, table.index)


def as_gene_scores(
    scores: "pd.Series[float] | Mapping[str, float] | pd.DataFrame | FilePath", column: str | None
) -> pd.DataFrame:
    """A table indexed by gene, with ``score`` and, if the source has one, ``p_value``."""
    if isinstance(scores, pd.Series | Mapping):
        scores = pd.Series(scores).to_frame("score")
    if isinstance(scores, pd.DataFrame) and scores.select_dtypes(exclude="number").columns.empty:
        scores = scores.rename_axis("gene")
    table = _parse_numeric_columns(as_gene_list(scores).rename(columns=str), "`scores`")
    names = [column] if column else find_headings(table, [_SCORE_HEADING]) or list(table.columns)
    if len(names) != 1:
        raise InputError(
            f"It is unclear which of the numeric columns {format_preview(table.columns)} holds the "
            "scores. Name it with column=."
        )
    score = require_name(names[0], table.columns, f"There is no numeric column '{column}'.")
    p_values = find_headings(table, [_P_VALUE_HEADING])[:1]
    return table[[score, *p_values]].set_axis(["score", "p_value"][: 1 + len(p_values)], axis=1)


def read_scores(
    paths: Sequence[FilePath], low: Sequence[str] = ()
) -> dict[str, "pd.Series[float]"]:
    """Each column of numbers by the ids in its table's first column, negated if named in ``low``.

    A column goes by its heading, with its file's name if another file has that heading too.
    """
    tables = {path: read_matrix(inspect_table(path)).values for path in paths}
    headings = [heading for table in tables.values() for heading in table.columns]
    message = "`low_scores`: no table of scores has a column '{}'."
    negated = {require_name(name, headings, message.format(name)) for name in low}
    scores = {}
    for path, table in tables.items():
        table = table[~table.index.str.fullmatch(SUMMARY_NAME)]
        require_unique_headings(table.columns, path)
        if repeated := format_preview(table.index[table.index.duplicated()].unique()):
            raise InputError(f"{path} repeats the ids {repeated}. Give one row for each sequence.")
        for heading in table.columns:
            name = f"{Path(path).stem} {heading}" if headings.count(heading) > 1 else heading
            name = f"{path} {heading}" if name in scores else name
            scores[name] = -table[heading] if heading in negated else table[heading]
    return scores
