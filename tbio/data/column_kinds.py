"""Evidence about which columns of a gene list, edge list or sample sheet hold identifiers."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property
from itertools import chain, combinations, permutations

import numpy as np
import pandas as pd

from tbio.data.names import MISSING_TOKENS

SYMBOL = re.compile(r"[A-Z][A-Za-z\d-]{1,9}")
_ROWS_INSPECTED, _MAX_CLASS_COUNT, _MAX_PAIRED_COLUMNS = 100, 5, 30
# As R, readr, pandas and spreadsheet users head their row numbers.
_ROW_NUMBER_HEADING = re.compile(
    r"|X(\.\d)?|\.\.\.\d|Unnamed: \d(\.\d)?|#|(?i:index|row.?(names?|id|number)?|(s\.?)?no\.?|nr)"
)
_DEFAULT_HEADING = re.compile(r"x|V[12]|Var[12]")  # of R's vectors and matrices
_QUANTITY_HEADING = re.compile(
    r"(?i)(.*[\W_])?(score|weight|confidence|count|rank|value|degree|start|end|pos(ition)?|length"
    r"|age|days?|months?|years?|time|pmid|pubmed|tax(on)?|chr(om(osome)?)?)s?([\W_].*)?"
)
_CLASS_HEADING = re.compile(
    r"(?i).*(class|type|category|panel|role|interaction|evidence|database|method|organism).?.?"
)
ENDPOINT_HEADING = re.compile(
    r"(?i).*(gene|protein|node|symbol|interactor|participant|entity).*[a1]"
    r"|(source|target|from|bait)\w*|a"
)
_SOURCE_MARKER = re.compile(r"source|from|bait|^tf$|regulator|(?<!^v)(?<!^var)(?<!column )[a1]$")
_TARGET_MARKERS = {"from": "to", "bait": "prey", "a": "b", "1": "2"}
_INTEGER = re.compile(r"(?!0\d)\d+([.,]0|[.)])?")
_NUMBER = re.compile(r"[-+]?(\d*[.,\uff0e]\d+|(?!0\d)\d+)([eE][-+]?\d+)?%?")
_DATE = re.compile(r"(\d{4}([-/])\d\d?\2\d\d?|\d\d?([./])\d\d?\3\d{4})([ T][\d:]+)?")
_CHROMOSOME = re.compile(r"(?i)chr(\d\d?|[XYM]|MT|Un)([_:].*)?|[12]?\d([pq][\d.]+)?|[XY]|MT")
_WORD = re.compile(r"[^\dA-Z]+|[A-Z][^\dA-Z]{4,}|.*\w \w.*|[+-]|UP|DOWN|TRUE|FALSE")
_ENSEMBL_ID = re.compile(r"(\d+\.)?ENS[A-Z]*\d{11}(\.\d+)?")
_ACCESSION = re.compile(r"\S*\d{6}(\.\d+)?|(\w+:)?[A-Z]\d[A-Z\d]{3}\d(\w{4}|-\d+)?")


class ColumnKind(Enum):
    NAME = auto()  # symbols and accessions
    INTEGER = auto()  # possibly Entrez or patient ids
    WORD = auto()  # classes and descriptions, or lower-case symbols
    ROW_NUMBER = auto()
    QUANTITY = auto()  # also dates
    CHROMOSOME = auto()


@dataclass(frozen=True)
class ColumnProfile:
    """A column's heading, and a sample of its non-missing ``cells`` in their order."""

    heading: str
    cells: Sequence[str]

    @cached_property
    def kind(self) -> ColumnKind:
        if self.cells and self.matches_all(_INTEGER):
            if _ROW_NUMBER_HEADING.fullmatch(self.heading):
                return ColumnKind.ROW_NUMBER
            if not _QUANTITY_HEADING.fullmatch(self.heading):
                return ColumnKind.INTEGER
        if any(map(self.matches_all, (_INTEGER, _NUMBER, _DATE))):
            return ColumnKind.QUANTITY
        if self.matches_all(_CHROMOSOME) and not set(self.cells) <= set("XYxy"):
            return ColumnKind.CHROMOSOME
        return ColumnKind.WORD if self.matches_all(_WORD) else ColumnKind.NAME

    def matches_all(self, pattern: re.Pattern[str]) -> bool:
        return all(map(pattern.fullmatch, self.cells))

    @property
    def can_hold_genes(self) -> bool:
        return self.kind not in (ColumnKind.QUANTITY, ColumnKind.CHROMOSOME)

    @property
    def is_mostly_unique(self) -> bool:
        return 2 * len(set(self.cells)) > len(self.cells)

    @property
    def is_categorical(self) -> bool:
        return not self.is_mostly_unique and len(set(self.cells)) <= _MAX_CLASS_COUNT

    @property
    def is_row_sequence(self) -> bool:
        """Whether the cells count up from 0 or 1."""
        head = list(self.cells[:_ROWS_INSPECTED])
        return head in ([str(n + start) for n in range(len(head))] for start in (0, 1))


def profile_column(heading: str, column: "pd.Series[str]") -> ColumnProfile:
    """Sample the start and the middle of ``column``, since a sorted file starts with few genes."""
    cells = column.dropna().array if column.hasnans else column.array
    middle = max(len(cells) // 2, _ROWS_INSPECTED)
    slices = (cells[start : start + _ROWS_INSPECTED].to_numpy() for start in (0, middle))
    return ColumnProfile(heading, list(map(str, chain(*slices))))


def profile_table(table: pd.DataFrame) -> list[ColumnProfile]:
    return [profile_column(str(heading), column) for heading, column in table.items()]


def has_header_row(first_row: list[str], body: list[list[str]]) -> bool:
    """Whether the cells of ``first_row`` differ in kind from the columns beneath them."""
    is_default = first_row == list(map(str, range(len(first_row))))
    if not first_row[0] or is_default or any(map(_DEFAULT_HEADING.fullmatch, first_row)):
        return True
    columns = zip(first_row, *(row for row in body if len(row) >= len(first_row)), strict=False)
    pairs = [
        (name, ColumnProfile("column", filled))
        for name, *cells in columns
        if (filled := [cell for cell in cells if cell.lower() not in MISSING_TOKENS])
    ]
    has_heading_of_numbers = any(_is_heading_of_numbers(*pair) for pair in pairs)
    if has_heading_of_numbers or len(pairs) < 2:
        return has_heading_of_numbers and (len(pairs) > 1 or not first_row[0].isupper())
    is_word = [
        bool(re.fullmatch(r"[A-Za-z][a-z]+\D*", name))
        for name, column in pairs
        if column.kind is ColumnKind.NAME and np.mean(list(map(str.isupper, column.cells))) > 0.9
    ]
    return any(is_word) and all(is_word)


def _is_heading_of_numbers(cell: str, column: ColumnProfile) -> bool:
    if column.kind in (ColumnKind.NAME, ColumnKind.WORD) or cell.lower() in MISSING_TOKENS:
        return False
    is_chromosome = column.kind is ColumnKind.CHROMOSOME or not column.is_mostly_unique
    patterns = [_INTEGER, _NUMBER, _DATE] + [_CHROMOSOME] * is_chromosome
    return not any(pattern.fullmatch(cell) for pattern in patterns)


def find_gene_column(table: pd.DataFrame) -> ColumnProfile | None:
    """The column most like gene identifiers, or None if none is, or several hold symbols."""
    candidates = [
        column
        for column in profile_table(table)
        if column.can_hold_genes
        and not (column.is_row_sequence or _CLASS_HEADING.fullmatch(column.heading))
    ]
    names = [c for c in candidates if c.kind is ColumnKind.NAME and not c.is_categorical]
    symbols = [c for c in names if c.matches_all(SYMBOL) and not c.matches_all(_ACCESSION)]
    if sum(column.is_mostly_unique for column in symbols) > 1 and symbols[0].heading not in (
        "",
        "column 1",
    ):
        return None
    candidates.sort(key=lambda c: (c.kind is not ColumnKind.NAME, not c.is_mostly_unique))
    unnumbered = (column for column in candidates if column.kind is not ColumnKind.ROW_NUMBER)
    return next(chain(names, unnumbered, candidates), None)


def find_endpoint_columns(columns: list[ColumnProfile]) -> tuple[ColumnProfile, ...] | None:
    """The source and target of edges, by paired headings (``gene1``, ``gene2``) or by content."""
    columns = [column for column in columns[:_MAX_PAIRED_COLUMNS] if column.can_hold_genes]
    headed = [pair for pair in permutations(columns, 2) if _has_paired_headings(*pair)]
    if headed:
        headed.sort(key=lambda pair: pair[0].is_categorical)  # 'source' may name a database.
        return max(headed, key=lambda pair: bool(re.search("(?i)symbol|prefer", pair[0].heading)))
    columns = [column for column in columns if column.kind is not ColumnKind.ROW_NUMBER]
    # The first column of a star holds one hub, whose symbol may look like a word.
    if [column.kind for column in columns] == [ColumnKind.WORD, ColumnKind.NAME] and (
        len(set(columns[0].cells)) == 1 and not _CLASS_HEADING.fullmatch(columns[0].heading)
    ):
        return tuple(columns)

    def rank_pair(pair: tuple[ColumnProfile, ...]) -> tuple[bool, ...]:
        first, second = pair
        return (
            first.is_categorical and second.is_categorical,
            first.kind is not ColumnKind.NAME,
            first.matches_all(_ACCESSION) != second.matches_all(_ACCESSION),
            any(_CLASS_HEADING.fullmatch(column.heading) for column in pair),
            second.is_categorical,  # a relation, where the first column may be a few hubs
            first.kind is not ColumnKind.INTEGER and set(first.cells).isdisjoint(second.cells),
        )

    pairs = [
        (first, second)
        for first, second in combinations(columns, 2)
        if first.kind is second.kind
        and first.matches_all(_ENSEMBL_ID) == second.matches_all(_ENSEMBL_ID)
        and first.cells != second.cells
        # Integers beside a first column of names are counts, or an adjacency matrix.
        and not (first.kind is ColumnKind.INTEGER and columns[0].kind is ColumnKind.NAME)
    ]
    return min(pairs, key=rank_pair, default=None)


def _has_paired_headings(source: ColumnProfile, target: ColumnProfile) -> bool:
    name = source.heading.lower()
    expected = _SOURCE_MARKER.sub(lambda match: _TARGET_MARKERS.get(match[0], "target"), name)
    is_paired = name != expected == target.heading.lower() and not _CLASS_HEADING.fullmatch(name)
    is_named = any(ENDPOINT_HEADING.fullmatch(column.heading) for column in (source, target))
    return is_paired and (is_named or source.kind is target.kind is ColumnKind.NAME)
