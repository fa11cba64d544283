"""Gene identifiers: symbols, aliases, and Entrez, Ensembl, UniProt and STRING ids."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.errors import InputError, format_preview

_MIN_MATCHED_FRACTION = 0.1
# An id's optional database or species prefix, and its version suffix.
_AFFIXED_ID = re.compile(
    r"(?:ENSEMBL:|\d+\.)?(ENS[A-Z]*\d+)(?:\.\d+)?|(.*\d)\.0"
    r"|(?:UNIPROTKB|ENTREZ GENE/LOCUSLINK):(\w+)(?:-\w+)?"
)


def normalize_gene_names(names: Iterable[object]) -> list[str]:
    """Return lookup keys for ``names``: upper-case, stripped and without Ensembl versions."""
    keys = [str(name).strip().upper() for name in names]
    return [
        match[1] or match[2] or match[3]
        if ("." in key or ":" in key) and (match := _AFFIXED_ID.fullmatch(key))
        else key
        for key in keys
    ]


@dataclass(frozen=True)
class GeneNames:
    """Mappings from ids and aliases to symbols, all keyed by `normalize_gene_names`."""

    symbol_of_id: dict[str, str] = field(default_factory=dict)
    official: dict[str, str] = field(default_factory=dict)
    meanings_of_alias: dict[str, list[str]] = field(default_factory=dict)

    def __repr__(self) -> str:
        return f"<GeneNames: {len(self.symbol_of_id):,} ids, {len(self.official):,} symbols>"

    def __deepcopy__(self, memo: object) -> "GeneNames":
        return self

    def get_labels(self, names: Sequence[str]) -> list[str]:
        """Return the symbol of each id in ``names``; other names are unchanged."""
        if not self.symbol_of_id:
            return list(names)
        pairs = zip(normalize_gene_names(names), names, strict=True)
        return [self.symbol_of_id.get(key, name) for key, name in pairs]

    def get_candidate_symbols(self, names: Sequence[str]) -> list[list[str]]:
        """Return the possible current symbols of each name; an unknown name maps to itself."""
        labels = self.get_labels(names)
        return [
            [self.official[key]]
            if key in self.official
            else self.meanings_of_alias.get(key, [label])
            for key, label in zip(normalize_gene_names(labels), labels, strict=True)
        ]

    def get_current_symbols(self, names: Sequence[str]) -> list[str]:
        """The current symbol of each name. An alias of several genes stays as it is."""
        pairs = zip(self.get_candidate_symbols(names), self.get_labels(names), strict=True)
        return [candidates[0] if len(candidates) == 1 else label for candidates, label in pairs]


@dataclass(frozen=True)
class GeneIndex:
    """A list of genes that can be searched by symbol, alias or id."""

    genes: pd.Index
    names: GeneNames

    def find_indices(
        self, queries: Iterable[object], *fallbacks: Iterable[object]
    ) -> NDArray[np.intp]:
        """The position of each gene, or -1. ``fallbacks`` hold other ids of the same genes."""
        query_list = queries if isinstance(queries, pd.Index | pd.Series) else list(queries)
        codes, distinct = pd.factorize(pd.Index(query_list, dtype="str"), use_na_sentinel=False)
        texts, known = list(map(str, distinct.tolist())), self._index_by_name
        matches = {text: known[text] for text in texts if text in known}
        for translate in (list, self.names.get_current_symbols):
            unresolved = [text for text in texts if text not in matches]
            pairs = zip(unresolved, normalize_gene_names(translate(unresolved)), strict=True)
            matches |= {text: known[key] for text, key in pairs if key in known}
        indices = np.array([matches.get(text, -1) for text in texts], np.intp)[codes]
        if fallbacks:
            return np.where(indices < 0, self.find_indices(*fallbacks), indices)
        return indices

    @cached_property
    def _index_by_name(self) -> dict[str, int]:
        genes: list[str] = self.genes.tolist()
        index_by_key = {key: index for index, key in enumerate(normalize_gene_names(genes))}
        renamed: dict[str, int] = {}
        meanings = self.names.get_candidate_symbols(genes) if self.names != GeneNames() else []
        for index, keys in enumerate(map(normalize_gene_names, meanings)):
            # An old symbol of several genes is the one of them that the list does not yet have.
            unused_keys = [key for key in keys if key not in index_by_key]
            if len(unused_keys) == 1:
                renamed[unused_keys[0]] = -1 if unused_keys[0] in renamed else index
        return renamed | index_by_key | {gene: index for index, gene in enumerate(genes)}


@dataclass(frozen=True)
class MatchedGenes:
    """The rows of a gene list, and their ``positions`` in a `GeneIndex` (-1 if absent)."""

    rows: pd.DataFrame
    positions: NDArray[np.intp]
    description: str

    @property
    def matched_indices(self) -> NDArray[np.intp]:
        return np.unique(self.positions[self.positions >= 0])

    @property
    def missing(self) -> list[str]:
        return self.rows.index[self.positions < 0].unique().tolist()

    @property
    def note(self) -> str:
        total, missing = self.rows.index.nunique(), self.missing
        suffix = f" Not found: {format_preview(missing)}." if missing else ""
        return f"Matched {total - len(missing):,} of the {total:,} {self.description}.{suffix}"


def require_matches(
    names: pd.Index,
    positions: NDArray[np.intp],
    index: GeneIndex,
    description: str,
    target_name: str,
) -> None:
    """Raise `InputError` if almost no ``names`` matched, which indicates different id types."""
    match_count = len(np.unique(positions[positions >= 0]))
    if match_count < max(_MIN_MATCHED_FRACTION * min(names.nunique(), len(index.genes)), 1):
        raise InputError(
            f"Only {match_count:,} of the {names.nunique():,} {description} are in {target_name}: "
            f"they look like {format_preview(names.unique()[:3])}, its genes like "
            f"{format_preview(index.genes[:3])}. Give tables that link the two as `names` "
            "(STRING's protein.info of the same version, NCBI's genes), and check that the "
            "species agree."
        )
