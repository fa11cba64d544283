"""Old and new symbols, Entrez, Ensembl, UniProt and STRING ids, joined by tables of names."""

import re
from collections.abc import Sequence

import pandas as pd

from tbio.data.gene_names import GeneNames, normalize_gene_names
from tbio.data.names import find_headings
from tbio.errors import InputError, format_preview
from tbio.io.dates import restore_date_symbols
from tbio.io.delimited import read_text_table
from tbio.io.streams import FilePath, list_paths

_SYMBOL_HEADINGS = (
    r"preferred.name|human.*(symbol|name|gene)|(approved|current|new).symbol",
    r"(gene|hgnc|hugo)?.?symbol",
    r"(external.)?gene.?name|gene",
)
# The integer ids of species, papers, diseases and gene groups would collide with Entrez ids.
_ID_HEADING = re.compile(
    r"(?!.*(tax|pubmed|pmid|mim|group|family)).*(ids?\b|entrez|ensembl|uniprot|xrefs|mouse|ortholog)"
)
_ALIAS_HEADING = re.compile(r"(?!.*name).*(alias|synonym|prev|old|symbol)")


Names = GeneNames | FilePath | Sequence[FilePath] | None


def read_gene_names(tables: Names) -> GeneNames:
    """Read STRING's info and aliases, NCBI's or HGNC's genes, or any table of ids and symbols."""
    if isinstance(tables, GeneNames):
        return tables
    names, aliases, protein_aliases = GeneNames(), [], []
    for path in list_paths(tables):
        table = read_text_table(path, has_gene_names=True)
        table.columns = table.columns.str.lower()
        if {"string_protein_id", "alias"} <= set(table.columns):
            protein_aliases += _list_name_pairs(table["alias"], table["string_protein_id"])
        else:
            aliases += _add_table(names, table, path)
    if protein_aliases and not names.symbol_of_id:
        raise InputError("STRING's aliases name no symbols. Add its protein.info to `names`.")
    for name, symbol in dict.fromkeys(aliases):
        names.meanings_of_alias.setdefault(name, []).append(symbol)
    symbols = set(normalize_gene_names(names.symbol_of_id.values())) if protein_aliases else set()
    targets = names.get_current_symbols([protein for _, protein in protein_aliases])
    for (name, _), symbol in zip(protein_aliases, targets, strict=True):
        if name not in symbols and symbol not in names.meanings_of_alias.setdefault(name, []):
            names.meanings_of_alias[name].append(symbol)
    return names


def _add_table(names: GeneNames, table: pd.DataFrame, path: FilePath) -> list[tuple[str, str]]:
    """Add a table's ids and symbols, and return its aliases."""
    headings = find_headings(table.columns, _SYMBOL_HEADINGS)
    if not headings or table.shape[1] < 2 or table.columns.has_duplicates:
        raise InputError(
            f"{path} is no table of gene names: its columns are {format_preview(table.columns)}. "
            "Give it one headed 'symbol', beside columns of ids or aliases."
        )
    symbols, aliases = table.pop(headings[0]), []
    symbols[symbols.notna()] = restore_date_symbols(symbols.dropna().tolist(), path)
    for heading in table.columns:
        is_id = _ID_HEADING.match(heading)
        if not is_id and _ALIAS_HEADING.match(heading):
            aliases += _list_name_pairs(table[heading], symbols)
        elif is_id or table.shape[1] == 1:
            links = _list_name_pairs(table[heading], symbols)
            symbol_of = dict(links)
            ambiguous_keys = {key for key, symbol in links if symbol_of[key] != symbol}
            for key in symbol_of.keys() - ambiguous_keys - names.symbol_of_id.keys():
                names.symbol_of_id[key] = symbol_of[key]
    if aliases:
        # A table with aliases defines the current symbols; the last one takes precedence.
        current = symbols.dropna().tolist()
        for name, _ in aliases:
            names.official.pop(name, None)
        names.official.update(zip(normalize_gene_names(current), current, strict=True))
    return aliases


def _list_name_pairs(cells: "pd.Series[str]", symbols: "pd.Series[str]") -> list[tuple[str, str]]:
    """Return (name key, symbol) pairs; each of the ``cells`` may list several names."""
    parts = cells[symbols.notna()].dropna().str.replace(", ", "|").str.split("|").explode()
    parts = parts[parts != "-"]
    keys = normalize_gene_names(parts.tolist())
    return list(zip(keys, symbols[parts.index].tolist(), strict=True))
