"""Gene networks: STRING's links, SIF, or any list of edges."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from tbio.data.cells import parse_numeric_cells, reject_dotted_counts
from tbio.data.column_kinds import (
    ENDPOINT_HEADING,
    ColumnKind,
    find_endpoint_columns,
    profile_table,
)
from tbio.data.gene_names import GeneNames, normalize_gene_names
from tbio.data.names import find_headings
from tbio.data.network import Network, normalize_edges
from tbio.data.string_scores import recombine_scores
from tbio.errors import InputError, format_preview
from tbio.io.dates import restore_date_symbols
from tbio.io.delimited import RaggedRowError, read_gene_columns
from tbio.io.gene_names import Names, read_gene_names
from tbio.io.layout import inspect_table
from tbio.io.streams import FilePath, InputFile, prefix_errors

_MAX_UNNAMED_FRACTION = 0.2
_WEIGHT_HEADINGS = (r"combined.score", r"weights?", r"score|confidence")
# Citations, and numbers that are lowest for the best edge.
_NON_WEIGHT_HEADING = r"(?i)pmid|pubmed|year|id$|^chr|[pq].?val|^[pq]$|adj|fdr|dist|rank"
_STRING_ID = re.compile(r"\d+\.ENS[A-Z]*P\d+")
_SIF_RELATION = re.compile(r"[a-z][a-z_ -]+")

NetworkLike = Network | pd.DataFrame | FilePath


def as_network(network: NetworkLike) -> Network:
    """Convert a table or a file of edges to a `Network`."""
    if isinstance(network, pd.DataFrame):
        return _build_network(network.rename(columns=str), "The network", GeneNames())
    return network if isinstance(network, Network) else read_network(network)


def read_network(
    path: FilePath,
    names: Names = None,
    *,
    min_score: float | None = None,
    without: Sequence[str] = (),
    directed: bool = False,
) -> Network:
    r"""Read a gene network from STRING's links or any edge list.

    Parameters
    ----------
    path : str or path-like
        A table with two genes and an optional score in each row. The header is optional.
    names : str, path-like or sequence of them, default=None
        Tables that map ids and aliases to gene symbols, such as STRING's protein.info.
    min_score : float, default=None
        The minimum score of an edge, on the file's own scale.
    without : sequence of str, default=()
        STRING evidence channels to exclude from the score, such as ``"textmining"``.
    directed : bool, default=False
        Whether each edge runs only from its first gene to its second.

    Returns
    -------
    Network
        The sorted ``genes`` and their edges, with weights divided by the maximum.
        ``to_frame()`` returns the edge list.

    Raises
    ------
    InputError
        If the file is not an edge list, a score is invalid, or no edge remains.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "edges.csv")
    ...     _ = path.write_text("gene1,gene2,score\nTP53,MDM2,900\nTP53,EGFR,300\n")
    ...     tbio.read_network(path, min_score=400)
    <Network: 2 genes, 1 edges>
    """
    layout = inspect_table(file := InputFile(path))
    # STRING's files are the largest, and their other columns are all scores.
    floats = range(2, len(layout.header)) if layout.header[:2] == ["protein1", "protein2"] else ()
    rows = [layout.header, *layout.first_rows]
    has_relations = all(_SIF_RELATION.fullmatch(row[1]) for row in rows if row[1:])
    is_sif = has_relations and len(layout.header) > 3 and ".sif" in Path(path).suffixes
    try:
        table = (
            _read_sif(file, layout.separator)
            if is_sif
            else read_gene_columns(layout, ENDPOINT_HEADING, floats)
        )
    except RaggedRowError:
        if not has_relations:
            raise
        table = _read_sif(file, layout.separator)
    if layout.header[2:-1] == ["{'weight':"]:  # as networkx.write_edgelist writes it
        table = table.iloc[:, :2].assign(weight=table.iloc[:, -1].str.rstrip("}"))
    return _build_network(table, str(path), read_gene_names(names), min_score, without, directed)


def _read_sif(file: InputFile, separator: str) -> pd.DataFrame:
    """Read rows of a source, a relation and any number of targets."""
    rows = (row for row in file.iter_rows(separator) if not row[0].startswith("#"))
    pairs = [(row[0].strip(), gene) for row in rows for gene in map(str.strip, row[2:]) if gene]
    return pd.DataFrame(pairs, columns=["source", "target"], dtype="str")


def _build_network(
    table: pd.DataFrame,
    source: str,
    names: GeneNames,
    min_score: float | None = None,
    without: Sequence[str] = (),
    directed: bool = False,
) -> Network:
    endpoints, weights = _select_edge_columns(table, source)
    kind = ("directed" if directed else "undirected") + ", weighted" * (weights is not None)
    if weights is None and min_score is not None:
        raise InputError(f"{source} has no column of scores, so min_score cannot be applied.")
    weights = np.ones(len(table)) if weights is None else weights
    is_kept = np.logical_and(*(np.array(c.notna() & c.ne("-")) for _, c in endpoints.items()))
    notes = [f"Left out {(~is_kept).sum():,} rows that lack a gene."] * (not is_kept.all())
    if without:
        channels = [without] if isinstance(without, str) else without
        min_score = np.nanmin(weights) if min_score is None else min_score
        weights = recombine_scores(table, weights, channels, source)
        notes.append(f"Recombined the scores without {format_preview(channels)}.")
    is_kept = is_kept & (weights > 0) & (weights >= (min_score or 0))
    if min_score is not None:
        notes += [f"Kept {is_kept.sum():,} of {len(table):,} rows, scoring {min_score:g} or more."]

    pairs = (endpoints if is_kept.all() else endpoints[is_kept]).astype("str")
    codes, nodes = pd.factorize(pd.concat([pairs[name] for name in pairs], ignore_index=True))
    labels = names.get_labels(restore_date_symbols(nodes.tolist(), source))
    # Many proteins without a symbol would count as unannotated genes.
    unnamed = list(filter(_STRING_ID.fullmatch, labels))
    if _MAX_UNNAMED_FRACTION * len(labels) < len(unnamed) < len(labels):
        raise InputError(
            f"{source}: the names tables lack {len(unnamed):,} of its {len(labels):,} proteins, "
            f"such as {format_preview(unnamed, 2)}. Give the protein.info of the links' version."
        )
    if len(set(keys := normalize_gene_names(labels))) < len(keys):
        first_spellings = dict(sorted(zip(keys, labels, strict=True), reverse=True))
        labels = [first_spellings[key] for key in keys]
    gene_of_node, genes = pd.factorize(pd.Index(labels, dtype="str"), sort=True)
    edges = gene_of_node[codes].reshape(2, -1)
    if not (edges[0] != edges[1]).any():
        reason = f" with a score of at least {min_score:g}" if min_score else ""
        reason += f". Its scores reach {np.nanmax(weights, initial=0):g}"
        raise InputError(f"{source} has no edge between two genes{reason}.")
    edges, weights = normalize_edges(edges, weights[is_kept], len(genes), directed=directed)
    edge_count = len(weights) if directed else len(weights) // 2
    notes.insert(0, f"The network has {len(genes):,} genes and {edge_count:,} {kind} edges.")
    return Network(genes, edges, weights / weights.max(), directed, names, notes)


def _select_edge_columns(
    table: pd.DataFrame, source: str
) -> tuple[pd.DataFrame, np.ndarray | None]:
    """Return the two columns of genes, and the scores if the table has them."""
    columns = [] if table.empty or table.columns.has_duplicates else profile_table(table)
    if not (pair := find_endpoint_columns(columns)):
        raise InputError(
            f"{source} is no list of edges: it lacks two columns of genes among "
            f"{format_preview(table.columns)}. Give two genes on each row, and perhaps a score. "
            "The headings 'source' and 'target' mark the genes."
        )
    endpoints = table[[column.heading for column in pair]]
    if columns[0].kind in (ColumnKind.ROW_NUMBER, ColumnKind.INTEGER):  # the ids of the edges
        del columns[0]
    others = {column.heading: column.cells for column in columns if column not in pair}
    if len(others) > 1 and all(re.fullmatch(r"column \d+", heading) for heading in others):
        others = {c.heading: c.cells for c in columns if c.kind is ColumnKind.QUANTITY}
    is_sole = len(others) == 1 and not re.search(_NON_WEIGHT_HEADING, next(iter(others)))
    if not (headings := list(others) if is_sole else find_headings(others, _WEIGHT_HEADINGS)):
        return endpoints, None
    with prefix_errors(source):
        values, _ = parse_numeric_cells(cells := table[headings[0]])
        reject_dotted_counts([others[headings[0]]], min_count=1)
    if np.isnan(values).mean() > 0.5:  # BioGRID scores few edges, and on no common scale.
        return endpoints, None
    invalid = np.flatnonzero(~(np.isfinite(values) & (values >= 0)))
    for row in invalid[endpoints.iloc[invalid].notna().all(axis=1)][:1]:
        raise InputError(
            f"{source}: edge {row + 1:,} has the score '{cells.iloc[row]}'. Give every edge a "
            "number that is not negative, or fetch the file again if it was cut."
        )
    return endpoints, values
