"""Detection of a table's separator, header and first data row."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from itertools import accumulate

import pyarrow as pa

from tbio.data.names import MISSING_TOKENS, normalize_name
from tbio.errors import InputError
from tbio.io import limits
from tbio.io.parquet import read_parquet
from tbio.io.streams import PARQUET, FilePath, InputFile, split_line, translate_read_errors

NUMBER = "[-+\u2212]?[0-9.,]*[0-9]([eE][+-]?[0-9]+)?"
# A comment, unlike a name, has a prefix character, a colon or three words.
COMMENT = r"^\s*([#!*†`]|\S[^/]*:(\s|$)|[^\s/]+\s+[^\s/]+\s+[^\s/])"
_SEPARATORS = "\t;,| "
_MIN_LINES_INSPECTED, _MAX_LINES_INSPECTED, _BYTES_INSPECTED = 8, 40, 1 << 16
# A quoted cell may span lines, but not into one of GEO's, which start with an exclamation mark.
_QUOTED_CELL = rb'(?<![^\t;,\r\n])"(?:[^"\r\n]++|""|[\r\n](?!!))*+"(?![^\s;,])'
LINE = re.compile(rb'(?:#[^\r\n]*|(?:[^"\r\n]++|%b|")*+)(?:\r\n?|\n|\Z)' % _QUOTED_CELL)
_NUMBERED_ID = re.compile(r'"?#\d')  # below a header, an id and not a comment
_GCT_VERSION = re.compile(r'[\s"]*#1\.[23]\b')
_SECTION_START = re.compile(
    rb'(?im)^"?(\[((\w+_)?data|results|(sample|group) \w+ profile)\]|<Code_Summary>)[\s",;]*\n'
    rb"|^(?-i:(?=FEATURES\tFeatureNum))"
)
_SECTION_END = re.compile(rb'\n"?(\[[\w ]+\]|</\w+>)[\t\r",;]*(\n|\Z)')


@dataclass(frozen=True)
class Layout:
    """The rows above a table, its header and its first rows, with the file's content.

    ``content`` is UTF-8 text, or the cells of a workbook or a Parquet file. ``offsets`` locate the
    header and each of ``first_rows`` in it, in bytes or in rows.
    """

    path: FilePath
    preamble: list[list[str]]
    separator: str
    header: list[str]
    first_rows: list[list[str]]
    offsets: list[int]
    content: bytes | pa.Table = field(repr=False)
    gct_shape: Sequence[int] = ()  # rows, samples, annotation columns and annotation rows

    def skip_rows(self, count: int) -> "Layout":
        return replace(self, first_rows=self.first_rows[count:], offsets=self.offsets[count:])

    def prepend_header(self, header: list[str]) -> "Layout":
        """Return the layout of a headerless table, whose first line is a data row."""
        rows, offsets = [self.header, *self.first_rows], [0, *self.offsets]
        return replace(self, header=header, first_rows=rows, offsets=offsets)


def inspect_table(source: FilePath | InputFile, expected: Sequence[str] = ()) -> Layout:
    """Read a file and find its header, which holds ``expected`` names if any line does."""
    file = source if isinstance(source, InputFile) else InputFile(source)
    if file.container == PARQUET:
        table = read_parquet(file.path)
        head = table[: _MAX_LINES_INSPECTED if table.num_columns < 1000 else _MIN_LINES_INSPECTED]
        columns = (cells.cast(pa.string()).fill_null("").to_pylist() for cells in head.columns)
        body = list(map(list, zip(*columns, strict=True)))
        return Layout(file.path, [], "", table.column_names, body, [0, *range(len(body))], table)
    with translate_read_errors(file.path):
        if isinstance(content := file.content, bytes):
            content = _select_section(content)
            stream = (match[0].decode() for match in LINE.finditer(content))
            lines, indices, shape = _read_first_lines(file, stream)
            separator = _detect_separator([lines[index] for index in indices])
            rows = [_trim_cells(split_line(line, separator)) for line in lines]
            offsets = [0, *accumulate(len(line.encode()) for line in lines)]
        else:
            lines, indices, shape = _read_first_lines(file, map("\t".join, content))
            rows, separator, offsets = content[: len(lines)], "\t", list(range(len(lines)))
            arrays = list(map(pa.array, zip(*content, strict=True)))
            content = pa.table(arrays, list(map(str, range(len(arrays)))))
    width = _get_mode(len(rows[index]) for index in indices)
    limits.check_limit(file.path, width, limits.MAX_COLUMNS, "columns")

    stop = indices[0] - lines[indices[0] - 1].startswith("#q2:")  # QIIME's row of types
    if _has_commented_header(lines[:stop], rows[:stop], separator, width):
        indices.insert(0, stop - 1)
        rows[stop - 1][0] = rows[stop - 1][0][1:].strip()
    start = indices[0] if shape else _find_header_row({i: rows[i] for i in indices}, expected)
    indices = [index for index in indices if index > start]
    indices = [index for index in indices if shape or not is_comment_row(rows[index])] or indices
    header, body = rows[start], [rows[index] for index in indices]
    widths = list(map(len, body))
    width = len(header) if len(header) in widths or not body else _get_mode(widths)
    if len(header) == width - 1:
        # Either every row ends in a separator, or this is R's header without a first cell.
        trailing = len(body) > 1 and not any(row[-1] for row in body if len(row) == width)
        header = [*header, ""] if trailing else ["", *header]
    elif not any(header[width:]):
        header = header[:width]
    offsets = [offsets[index] for index in (start, *indices)]
    return Layout(file.path, rows[:start], separator, header, body, offsets, content, shape)


def _select_section(text: bytes) -> bytes:
    """Return the table of an Illumina, NanoString or Agilent file with several sections."""
    if not (start := _SECTION_START.search(text, 0, _BYTES_INSPECTED)):
        return text
    end = _SECTION_END.search(text, start.end())
    return text[start.end() : end.start() if end else None]


def _trim_cells(cells: list[str]) -> list[str]:
    if "".join(cells).isprintable():
        return list(map(str.strip, cells))
    return [" ".join(cell.split()) for cell in cells]


def is_content_line(line: str) -> bool:
    """Whether ``line`` is neither blank nor marked as a comment."""
    return bool(re.match(rf'(?![" ]*([#!^]|```|sep=))[\s"{_SEPARATORS}]*+.', line))


def is_comment_row(cells: Sequence[str]) -> bool:
    """Whether a row is a title, a footer or a comment: one cell of prose."""
    return _count_filled(cells) == 1 and bool(re.match(COMMENT, max(cells)))


def _count_filled(cells: Sequence[str]) -> int:
    return len(cells) - cells.count("")


def _get_mode(values: Iterable[int]) -> int:
    """Return the most common of ``values``, and the last in a tie."""
    return Counter(reversed(list(values))).most_common(1)[0][0]


def _read_first_lines(
    file: InputFile, stream: Iterable[str]
) -> tuple[list[str], list[int], list[int]]:
    """Return the first lines, the indices of those in the table, and the shape of a GCT."""
    lines: list[str] = []
    indices: list[int] = []
    shape: list[int] = []
    size, previous, limit = 0, "", limits.MAX_LINES_ABOVE_HEADER
    for line in stream:
        if is_content_line(line) and _GCT_VERSION.match(previous):
            indices, shape = [], list(map(int, re.findall(r"\d+", line[:100])))
        elif is_content_line(line) or (indices and _NUMBERED_ID.match(line)):
            indices.append(len(lines))
            size += len(line)
        lines.append(line)
        previous = line.strip() or previous
        limits.check_limit(file.path, 0 if indices else len(lines), limit, "lines above the header")
        count = _MIN_LINES_INSPECTED if size > _BYTES_INSPECTED else _MAX_LINES_INSPECTED
        if len(indices) >= count + sum(shape[3:]) or len(lines) > 2 * limit:
            break
    if not indices:
        raise InputError(f"{file.path} holds no table. Give a header and rows of values.")
    return lines, indices, shape


def _detect_separator(lines: list[str]) -> str:
    """Return the separator that cuts the most lines into equally many cells.

    The first of `_SEPARATORS` wins unless a later one fits more lines, as commas do in a file
    whose cells hold ``a;b``.
    """
    best, best_line_count = "\t", 0
    lines = [re.sub(r'"[^"]*"', "", line) for line in lines]
    for separator in _SEPARATORS:
        counts = [line.count(separator) for line in lines]
        if (mode := _get_mode(counts)) and counts.count(mode) > best_line_count:
            best, best_line_count = separator, counts.count(mode)
        if best_line_count and separator != ";":
            break
    return best


def _has_commented_header(
    lines: list[str], rows: list[list[str]], separator: str, width: int
) -> bool:
    """``#gene,s1,s2`` is a header; ``# made by us, today`` and cBioPortal's four lines are not."""
    if not lines or not lines[-1].startswith("#") or len(rows[-1]) != width:
        return False
    if width > 1 and list(map(_count_filled, rows[-2:])) == [width, width]:
        return False
    cells = [rows[-1][0][1:], *rows[-1][1:]]
    is_tabbed = separator == "\t" and _count_filled(cells) > 1
    return is_tabbed or not (lines[-1][1:2] == " " or is_comment_row(cells))


def _find_header_row(rows: dict[int, list[str]], expected: Sequence[str]) -> int:
    """Skip titles, which fill fewer cells than the rows beneath them."""
    rows = {index: cells for index, cells in rows.items() if not is_comment_row(cells)} or rows
    counts = {index: _count_filled(cells) for index, cells in rows.items()}
    mode = max(_get_mode(counts.values()), 1)
    # A header may leave any number of id columns unnamed.
    indented = [i for i, count in counts.items() if count > 1 and all(rows[i][-count:])]
    candidates = [i for i in rows if (len(rows[i]) if i in indented else counts[i]) >= mode - 1]
    keys = set(map(normalize_name, expected))
    for index in candidates[:5] if keys else ():
        cells = list(filter(None, rows[index]))
        is_data = len(set(cells)) < len(cells) or any(map(re.compile(NUMBER).fullmatch, cells))
        if keys & set(map(normalize_name, cells)) and (index == candidates[0] or not is_data):
            return index
    non_titles = (n for n in candidates if mode == 1 or counts[n] > 1 or not rows[n][0])
    start = next(non_titles, candidates[0])
    # A row with gaps may only name groups of the columns that the next row names.
    below = [index for index in rows if index > start][:2]
    if len(below) < 2 or len(rows[below[0]]) != len(rows[start]) or all(rows[start][1:]):
        return start
    has_numbers = [any(map(re.compile(NUMBER).fullmatch, rows[index])) for index in below]
    is_complete = set(MISSING_TOKENS).isdisjoint(map(normalize_name, rows[below[0]]))
    return below[0] if is_complete and has_numbers == [False, True] else start
