"""Gene symbols for the features of a matrix."""

import re
from pathlib import Path

import pandas as pd

from tbio.data.names import count_matches, find_headings, match_names
from tbio.errors import InputError, format_preview
from tbio.io.dates import restore_date_symbols
from tbio.io.delimited import read_text_table
from tbio.io.layout import inspect_table
from tbio.io.soft import is_soft, read_soft_platforms
from tbio.io.streams import FilePath, InputFile

# In order of preference; GEO's "Gene title" and "GENE_NAME" are descriptions.
_SYMBOL_HEADINGS = (
    *(r"(gene|hgnc|hugo)?.?symbols?", r".*symbol.*", r"(pg.)?genes?"),
    *(r"(external.)?gene.?(short.)?names?", r"gene.assignment", r"feature.name"),
)
# GTEx, NanoString and Olink have symbols under these headings, where others have prose.
_GENERIC_HEADING = r"(?i)^(|description|(probe.)?name|assay)$"
_SYMBOL = r"[A-Za-z][\w.@-]*"
# Firehose's TP53|7157, DepMap's TP53 (7157), and a symbol joined to an Ensembl id.
_COMPOSITE_ID = (
    rf"^(?:({_SYMBOL})(?:\|\d+| \(\d+\)|[|_:]ENS\w+\.?\d*)|ENS[A-Z]+[\d.]+[|_:]({_SYMBOL}))$"
)
_NO_SYMBOL = ("", "-", "---")


def resolve_gene_symbols(
    annotations: pd.DataFrame, platform: FilePath | None
) -> "pd.Series[str] | None":
    """Return the features' symbols from ``platform``, or else from their ``annotations``."""
    # An accession only chooses among the platforms of a GEO family, which has their tables.
    is_accession = re.fullmatch(r"(?i)GPL\d+", str(platform))
    if platform and (not is_accession or Path(platform).exists()):
        return read_gene_symbols(platform, annotations.index)
    if (symbols := _find_symbols(annotations)) is not None:
        return _join_symbols(symbols, "The matrix").reindex(annotations.index)
    if platform:
        raise InputError(f"The matrix has no symbols for {platform}. Give that platform's file.")
    return None


def _find_symbols(annotations: pd.DataFrame) -> "pd.Series[str] | None":
    """Return the symbols under their heading, within composite ids, or under a generic heading."""
    if headings := find_headings(annotations.columns, _SYMBOL_HEADINGS):
        return annotations[headings[:1]].iloc[:, 0]
    ids = annotations.index.to_series()
    if ids.str.fullmatch(_COMPOSITE_ID).mean() > 0.5:
        parts = ids.str.extract(_COMPOSITE_ID)
        return parts[0].fillna(parts[1])
    for _, column in annotations.filter(regex=_GENERIC_HEADING).items():
        cells = column.dropna().astype("str")
        if cells.str.fullmatch(_SYMBOL).mean() > 0.8 and cells.nunique() > len(cells) / 4:
            return column if (column != ids).any() else None
    return None


def read_gene_symbols(path: FilePath, features: pd.Index) -> "pd.Series[str]":
    """The symbols of those ``features`` that a platform table names; several join with ``///``."""
    file = InputFile(path)
    tables = (
        read_soft_platforms(file)
        if is_soft(file)
        else [read_text_table(inspect_table(file), has_gene_names=True)]
    )
    sampled = features[:: max(1, len(features) // 200)].tolist()
    candidates = []
    for table in tables:
        for _, ids in table.items():
            candidates.append((count := count_matches(sampled, ids.dropna().tolist()), table, ids))
            if count > len(sampled) / 2:
                break
    if not candidates:
        raise InputError(f"{path} has no table of probes. Give its full table, with tabs.")
    match_count, table, ids = max(candidates, key=lambda candidate: candidate[0])
    if not match_count:
        raise InputError(
            f"{path} names none of the matrix's features: it has {format_preview(ids[:3])}, "
            f"the matrix with {format_preview(features[:3])}. Give the matrix's own platform."
        )
    others = table.drop(columns=ids.name).set_axis(ids)[ids.notna().to_numpy()]
    headings = find_headings(others.columns, _SYMBOL_HEADINGS if others.shape[1] > 1 else [".*"])
    if not headings:
        raise InputError(
            f"{path} has no column of gene symbols among {format_preview(table.columns, 12)}. "
            "Call that column 'symbol'."
        )
    joined = _join_symbols(others[headings[:1]].iloc[:, 0], path)
    indices = match_names(features, joined.index)
    return joined.reset_index(drop=True).reindex(indices).set_axis(features.tolist()).dropna()


def _join_symbols(cells: "pd.Series[str]", source: object) -> "pd.Series[str]":
    """Each probe's distinct symbols, joined by ``///``."""
    cells = cells.dropna()
    # Affymetrix's gene_assignment has "accession // symbol // title" for each transcript.
    pairs = [
        (probe, symbol)
        for probe, cell in zip(cells.index.tolist(), cells.tolist(), strict=True)
        for part in cell.split("///" if " " in cell or "///" in cell else ";")
        if (symbol := part.split(" // ")[:2][-1].strip()) not in _NO_SYMBOL
    ]
    symbols = restore_date_symbols((symbol for _, symbol in pairs), source)
    symbols_by_probe: dict[str, dict[str, None]] = {}
    for (probe, _), symbol in zip(pairs, symbols, strict=True):
        symbols_by_probe.setdefault(probe, {})[symbol] = None
    joined = {probe: " /// ".join(symbols) for probe, symbols in symbols_by_probe.items()}
    return pd.Series(joined, dtype="str")
