"""Lists of genes: plain lines, or a table such as TSGene's."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from os import PathLike

import pandas as pd

from tbio.data.column_kinds import (
    SYMBOL,
    ColumnKind,
    find_gene_column,
    has_header_row,
    profile_column,
)
from tbio.data.gene_names import GeneIndex, MatchedGenes
from tbio.data.names import find_headings
from tbio.errors import InputError, format_preview
from tbio.io.dates import restore_date_symbols
from tbio.io.delimited import read_gene_columns
from tbio.io.layout import Layout, inspect_table, is_content_line
from tbio.io.streams import FilePath, InputFile, list_paths, strip_suffixes

_SYMBOL_HEADINGS = (r"(?!prev|alias|old).*symbols?", r"\w*gene.?names?", "genes?", "feature|name")
_ID_HEADING = (  # BID and IDS are genes.
    r"(\w*gene|protein|string\w*|ncbi|uniprot).?ids?|(entrez|ensembl).*|entry|id|(?-i:[iI][dD]s)"
)
_HEADING = re.compile("|".join([*_SYMBOL_HEADINGS, _ID_HEADING]), re.IGNORECASE)
_WORDS = re.compile(r"\w\s+\w")

GeneList = FilePath | pd.DataFrame | Iterable[str]
GeneLists = Mapping[str, GeneList] | FilePath | Sequence[FilePath]


def read_gene_list(path: FilePath) -> pd.DataFrame:
    r"""Read a list of genes.

    Symbols that a spreadsheet converted to dates are restored.

    Parameters
    ----------
    path : str or path-like
        A file with one gene per line, or a table with a column of symbols or ids.

    Returns
    -------
    pandas.DataFrame
        The file's other columns as text, indexed by gene.

    Raises
    ------
    InputError
        If the file cannot be read or lists no genes.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "genes.txt")
    ...     _ = path.write_text("TP53\nPTEN\n2-Sep\n")
    ...     tbio.read_gene_list(path).index.tolist()
    ['TP53', 'PTEN', 'SEPT2']
    """
    layout = inspect_table(file := InputFile(path))
    if _is_wrapped_list(layout):
        rows = islice(file.iter_rows(layout.separator), len(layout.preamble), None)
        cells = (cell for row in rows if is_content_line(" ".join(row)) for cell in row)
        genes = as_gene_list(filter(None, (cell.strip().strip("[]'") for cell in cells)))
    else:
        table = read_gene_columns(layout, _HEADING)
        if table.columns.tolist() == ["column 1"]:  # Titles stand among the genes.
            table = table[~table["column 1"].str.contains(_WORDS)].set_axis(["gene"], axis=1)
        genes = _index_by_gene(table, path)
    return restore_gene_index(genes, path)


def _is_wrapped_list(layout: Layout) -> bool:
    """Whether each line holds several genes, and nothing else."""
    cells = [cell for row in [layout.header, *layout.first_rows] for cell in row if cell]
    if not layout.separator or any(map(_HEADING.fullmatch, cells)):
        return False
    return not layout.first_rows or (
        len(layout.header) > 2
        and len(set(filter(SYMBOL.fullmatch, cells))) == len(cells)
        and not has_header_row(layout.header, layout.first_rows)
    )


def restore_gene_index(table: pd.DataFrame, source: object) -> pd.DataFrame:
    genes = restore_date_symbols(table.index.tolist(), source)
    return table.set_axis(pd.Index(genes, dtype="str", name="gene"))


def as_gene_list(genes: GeneList) -> pd.DataFrame:
    """Convert ``genes`` to the table that `read_gene_list` returns."""
    if isinstance(genes, str | PathLike):
        return read_gene_list(genes)
    if not isinstance(genes, pd.DataFrame):
        return pd.DataFrame(index=pd.Index([str(g) for g in genes], dtype="str", name="gene"))
    return genes if genes.index.name == "gene" else _index_by_gene(genes, "The gene list")


def read_named_gene_lists(lists: GeneLists | None) -> dict[str, pd.DataFrame]:
    """Read gene lists from a mapping, or from files, named by file name without suffixes."""
    if isinstance(lists, Mapping):
        return {str(name): as_gene_list(genes) for name, genes in lists.items()}
    paths: dict[str, FilePath] = {}
    for path in list_paths(lists):
        if paths.setdefault(name := strip_suffixes(path), path) != path:
            raise InputError(f"{path} and {paths[name]} would both be called {name}. Rename one.")
    return read_named_gene_lists(paths)


def _index_by_gene(table: pd.DataFrame, source: object) -> pd.DataFrame:
    """Index ``table`` by its column of genes, and drop row numbers, which resemble Entrez ids."""
    table = table.loc[:, ~table.columns.duplicated()].rename(columns=str)
    first = profile_column(table.columns[0], table.iloc[:, 0])
    is_counter = first.is_row_sequence and first.heading.lower() == "id"
    others = table.iloc[:, 1:] if is_counter or first.kind is ColumnKind.ROW_NUMBER else table
    headings = find_headings(others, [*_SYMBOL_HEADINGS, _ID_HEADING])
    columns = [profile_column(name, table[name]) for name in headings]
    columns = [column for column in columns if column.can_hold_genes]
    # 'Gene Name' may head descriptions, or a symbol with its synonyms.
    columns.sort(key=lambda c: 5 * len(list(filter(_WORDS.search, c.cells))) > len(c.cells))
    if (column := next(iter(columns), None) or find_gene_column(table)) is None:
        raise InputError(
            f"{source} has no genes, or several columns of them, among "
            f"{format_preview(table.columns)}. Head one column 'gene'."
        )
    genes = table[column.heading].astype("str")
    for name in find_headings(others, [_ID_HEADING]):  # Some genes have no symbol.
        genes = genes.fillna(table[name].astype("str"))
    others = others.drop(columns=column.heading, errors="ignore").set_axis(genes.rename("gene"))
    return others[others.index.notna() & (others.index != "-")]


def stack_gene_lists(lists: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate gene lists, keeping the id columns that `match_genes` uses."""
    return pd.concat([genes[find_headings(genes, [_ID_HEADING])] for genes in lists])


def match_genes(genes: GeneList, index: GeneIndex, description: str) -> MatchedGenes:
    """Find a list's genes by name, or else by its columns of ids."""
    rows = as_gene_list(genes)
    ids = (rows[name] for name in find_headings(rows, [_ID_HEADING]))
    return MatchedGenes(rows, index.find_indices(rows.index, *ids), description)
