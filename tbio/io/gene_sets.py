"""Gene sets from GMT files and GO annotation (GAF) files."""

import re
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pandas as pd
from scipy import sparse

from tbio.data.column_kinds import SYMBOL
from tbio.data.gene_sets import GeneSetCollection, GeneSets, Ontology
from tbio.data.names import require_name
from tbio.errors import InputError, format_preview
from tbio.io.dates import restore_date_symbols
from tbio.io.layout import inspect_table
from tbio.io.ontology import read_ontology
from tbio.io.streams import FilePath, InputFile, list_paths, strip_suffixes

_GAF_COLUMNS = 15
_GO_ID = re.compile(r"GO:\d+$")
_NAMESPACES = {"P": "biological_process", "F": "molecular_function", "C": "cellular_component"}
_EVIDENCE_CODES = (
    "EXP IDA IPI IMP IGI IEP HTP HDA HMP HGI HEP IBA IBD IKR IRD ISS ISO ISA ISM IGC RCA TAS NAS "
    "IC ND IEA"
)


GeneSetsLike = Mapping[str, Iterable[str]] | FilePath | Sequence[FilePath]


def as_gene_sets(sets: GeneSetsLike) -> GeneSets:
    """Convert a mapping of terms to genes, or file paths, to `GeneSets`."""
    if isinstance(sets, GeneSets):
        return sets
    if isinstance(sets, Mapping):
        rows = [[str(term), "", *map(str, genes)] for term, genes in sets.items()]
        return GeneSets([_parse_gmt_rows(rows, "the gene sets")])
    return read_gene_sets(sets)


def read_gene_sets(
    path: FilePath | Sequence[FilePath],
    ontology: FilePath | None = None,
    *,
    without_evidence: Sequence[str] = (),
) -> GeneSets:
    r"""Read gene sets from GMT or GO annotation (GAF) files.

    Parameters
    ----------
    path : str, path-like or sequence of them
        One or more GMT or GAF files.
    ontology : str or path-like, default=None
        An OBO file, with which GAF annotations propagate to is_a and part_of ancestors.
    without_evidence : sequence of str, default=()
        The evidence codes of GAF annotations to exclude, such as ``"IEA"``.

    Returns
    -------
    GeneSets
        A read-only mapping from each term to the sorted list of its genes.

    Raises
    ------
    InputError
        If a file holds no gene sets, or an evidence code is unknown.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "pathways.gmt")
    ...     _ = path.write_text("p53\tp53 signaling\tTP53\tMDM2\n")
    ...     dict(tbio.read_gene_sets(path))
    {'p53': ['MDM2', 'TP53']}
    """
    codes = [without_evidence] if isinstance(without_evidence, str) else without_evidence
    message = "GO has no evidence code '{}'."
    excluded_codes = {
        require_name(code, _EVIDENCE_CODES.split(), message.format(code)) for code in codes
    }
    graph = None if ontology is None else read_ontology(ontology)
    collections: list[GeneSetCollection] = []
    for file in list_paths(path):
        collection = _read_collection(file, graph, excluded_codes)
        # A suffix distinguishes terms that occur in two releases of a collection.
        ids, previous = collection.terms.index, list(GeneSets(collections))
        collection.terms.index = ids.where(~ids.isin(previous), ids + f" ({len(collections) + 1})")
        collections.append(collection)
    if not collections:
        raise InputError("No gene sets were given. Give GMT or GAF files as `gene_sets=[F,F]`.")
    return GeneSets(collections, graph)


def _read_collection(
    path: FilePath, ontology: Ontology | None, excluded_codes: set[str]
) -> GeneSetCollection:
    file, title = InputFile(path), Path(path).name
    if re.search(r"(?m)^(\[Term\]|format-version:)", file.head):
        raise InputError(f"{path} is an ontology. Give it as `ontology`, beside a GAF file.")
    layout = inspect_table(file)
    rows = file.iter_rows(layout.separator.replace(" ", "\t"))  # Names may contain spaces.
    rows = (row for row in rows if row[0].strip()[:1] not in "!#")
    if any(row[4:] and _GO_ID.match(row[4]) for row in [layout.header, *layout.first_rows]):
        return _parse_gaf_rows(rows, title, ontology, excluded_codes)
    return _parse_gmt_rows(rows, title)


def _parse_gmt_rows(lines: Iterable[list[str]], title: str) -> GeneSetCollection:
    """GMT: a set's id, its description, and its genes."""
    rows = [row for row in (list(map(str.strip, row)) for row in lines) if any(row[2:])]
    is_long_form = len({row[0] for row in rows}) < 0.6 * len(rows) and len(set(map(len, rows))) == 1
    # Symbols differ in their letters, unlike descriptions such as WP254 and WP49.
    symbols = (row[1] for row in rows if row[1] != row[0] and row[1].isupper())
    stems = {symbol.rstrip("0123456789") for symbol in filter(SYMBOL.fullmatch, symbols)}
    if not rows or is_long_form or len(stems) > max(len(rows) / 3, 1):
        raise InputError(
            f"{title} holds no gene sets in GAF or GMT format. GMT has one line for each set, not "
            "a line for each gene or a column: its name, a description, and then its genes."
        )
    term_of_row, ids = pd.factorize(pd.Index([row[0] for row in rows], dtype="str"))
    names = pd.Series([row[1] for row in rows], dtype="str").groupby(term_of_row).first()
    is_generic = (names.map(names.value_counts()) > max(len(names) / 2, 1)).to_numpy()
    is_unnamed = is_generic | names.str.fullmatch(r"(?i)(|n/?a|https?://.*)").to_numpy()
    source = strip_suffixes(title)
    terms = pd.DataFrame({"name": np.where(is_unnamed, ids, names), "source": source}, index=ids)
    members = [list(filter(None, row[2:])) for row in rows]
    codes, genes = pd.factorize(pd.Index(list(chain.from_iterable(members)), dtype="str"))
    merged, genes = pd.factorize(pd.Index(restore_date_symbols(genes, title), dtype="str"))
    pairs = merged[codes], term_of_row.repeat([len(row) for row in members])
    matrix = sparse.csr_array((codes >= 0, pairs), shape=(len(genes), len(ids)))
    return GeneSetCollection(title, terms.rename_axis("term"), genes, genes, matrix)


def _parse_gaf_rows(
    rows: Iterable[list[str]], title: str, ontology: Ontology | None, excluded_codes: set[str]
) -> GeneSetCollection:
    index_by_gene: dict[tuple[str, str], int] = {}
    index_by_term: dict[tuple[str, str], int] = {}
    gene_indices, term_indices, skipped_count = [], [], 0
    for row in (row for row in rows if any(row[1:])):
        if len(row) < _GAF_COLUMNS:
            raise InputError(
                f"{title}: the row that starts {format_preview(row[:3])} has fewer than a GAF's "
                f"{_GAF_COLUMNS} columns. Download the file again."
            )
        _, accession, symbol, qualifier, term, _, evidence, _, aspect = map(str.strip, row[:9])
        if "NOT" in qualifier.upper().split("|") or evidence in excluded_codes:
            skipped_count += 1
        elif _GO_ID.match(term):
            gene_indices.append(index_by_gene.setdefault((symbol, accession), len(index_by_gene)))
            term_indices.append(index_by_term.setdefault((term, aspect), len(index_by_term)))
    if not gene_indices:
        raise InputError(f"{title} has no annotations but NOT rows and `without_evidence`.")
    genes, accessions = (pd.Index(part, dtype="str") for part in zip(*index_by_gene, strict=True))
    ids, aspects = (pd.Index(part, dtype="str") for part in zip(*index_by_term, strict=True))
    members = sparse.csr_array((np.ones(len(gene_indices), bool), (gene_indices, term_indices)))
    notes = [f"{title}: left out {skipped_count:,} rows for a NOT or their evidence."]
    if ontology is None:
        terms = pd.DataFrame({"name": ids, "source": aspects.map(_NAMESPACES)}, index=ids)
        notes.append("Without `ontology`, genes belong to their own GO terms, not the parents.")
    else:
        is_known = (indices := ontology.find_indices(ids)) >= 0
        if not is_known.any():
            raise InputError(f"The ontology has no term of {title}: {format_preview(ids, 3)}.")
        if not is_known.all():
            notes.append(f"Left out obsolete or unknown terms: {format_preview(ids[~is_known])}.")
        members = members[:, is_known] @ ontology.ancestors[indices[is_known]]
        used = members.sum(0) > 0
        terms = ontology.terms.rename(columns={"namespace": "source"}).loc[used]
        members = members[:, used]
    return GeneSetCollection(title, terms.rename_axis("term"), genes, accessions, members, notes)
