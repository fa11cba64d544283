"""DNA and RNA sequences, as FASTA files and as text."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice

import pandas as pd

from tbio.errors import DataError, InputError, format_preview
from tbio.io import limits
from tbio.io.layout import inspect_table
from tbio.io.streams import FilePath, InputFile, prefix_errors

_AMBIGUOUS = b"RYKMSWBDHV"
_BASES = b"ACGTNX" + _AMBIGUOUS
_PROTEIN_ONLY_LETTERS = set("EFILPQJOZ")
# The numbering of a GenBank listing, and the gaps of an alignment.
_IGNORED = b"0123456789-. \t\r\n"
_INVALID_MARKER = b"?"
_TRANSLATION_TABLE = bytes(
    letter if letter in _BASES else _INVALID_MARKER[0]
    for letter in bytes(range(256)).upper().replace(b"U", b"T")
)
_BASES_ONLY = re.compile(r"[ACGTUN\s\d]+", re.IGNORECASE)
_SEQUENCE_CELL = re.compile(r"(?i)[ACGTUNRYKMSWBDHV]{9,}")
_MIN_LINE_WIDTH, _MAX_LINE_WIDTH = 30, 120


def clean_sequence(text: object, name: object) -> bytes:
    """Return ``text`` as upper-case bases and ambiguity codes, with U replaced by T."""
    if not isinstance(text, str):
        problem = f"is {type(text).__name__}, not text."
    elif not (bases := _translate_bases(text)):
        problem = "is empty. Give its bases, or remove it."
    elif _INVALID_MARKER not in bases and not _is_peptide(bases):
        return bases
    else:
        letters = set("".join(text.upper().split())) - set((_BASES + _IGNORED + b"U").decode())
        problem = f"looks like a protein: '{text[:20]}'. Give its DNA or RNA instead."
        if letters - _PROTEIN_ONLY_LETTERS - {"*"} or letters == {"*"}:
            problem = (
                f"holds {format_preview(sorted(letters - _PROTEIN_ONLY_LETTERS))}, which is no "
                "base. Give DNA or RNA, with each header on a line that starts with >."
            )
    raise DataError(f"Sequence {format_preview([name])} {problem}")


def _translate_bases(text: str) -> bytes:
    text = text if text.isascii() else "".join(text.split())
    return text.encode("ascii", "replace").translate(_TRANSLATION_TABLE, _IGNORED)


def _is_peptide(bases: bytes) -> bool:
    """Detect a short protein that consists only of letters that are also nucleotide codes."""
    return bases[:1] == b"M" and 2 * len(bases.translate(None, _AMBIGUOUS)) < len(bases) - 2


def read_sequences(path: FilePath) -> "pd.Series[str]":
    r"""Read a FASTA file as upper-case DNA sequences.

    Parameters
    ----------
    path : str or path-like
        A FASTA file of DNA or RNA, optionally compressed. U is read as T.

    Returns
    -------
    pandas.Series of str
        The sequences, indexed by the first word of each header, or by the whole header where
        that word is not unique.

    Raises
    ------
    InputError
        If the file is not FASTA, or a sequence is empty or is not DNA or RNA.

    Examples
    --------
    >>> import pathlib, tempfile, tbio
    >>> with tempfile.TemporaryDirectory() as directory:
    ...     path = pathlib.Path(directory, "genes.fasta")
    ...     _ = path.write_text(">TP53 exon 2\nauggag\n>EGFR\nATGCGA\n")
    ...     tbio.read_sequences(path).to_dict()
    {'TP53': 'ATGGAG', 'EGFR': 'ATGCGA'}
    """
    return read_records(path)["sequence"]


def read_records(path: FilePath) -> pd.DataFrame:
    """Each record's ``header`` and ``sequence``, by id."""
    file = InputFile(path)
    is_table = file.head and not file.head.startswith(">")
    records = (_parse_named_sequences(file) if is_table else None) or _parse_records(file)
    limits.check_limit(path, len(records), limits.MAX_SEQUENCES, "sequences")
    headers = [header.strip() or f"sequence_{n}" for n, (header, _) in enumerate(records, 1)]
    words = pd.Index([header.split(maxsplit=1)[0] for header in headers], name="id")
    ids = words.where(~words.duplicated(keep=False), pd.Index(headers))
    with prefix_errors(path):
        bases = map(clean_sequence, (text for _, text in records), ids.tolist())
        return pd.DataFrame({"header": headers, "sequence": list(map(bytes.decode, bases))}, ids)


def iter_fasta_records(lines: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each record's header and sequence, without validation."""
    from Bio.SeqIO.FastaIO import SimpleFastaParser  # slow to load, and most runs read no FASTA

    yield from SimpleFastaParser(lines)


def _parse_named_sequences(file: InputFile) -> list[tuple[str, str]]:
    """Return the rows of a name and a sequence, or none if the file has any other but a header."""
    separator, records = inspect_table(file).separator, []
    rows = (list(filter(None, map(str.strip, row))) for row in file.iter_rows(separator))
    for index, (name, *cells) in enumerate(row for row in rows if row and row[0][0] not in ";#"):
        is_listing = separator == " " and _BASES_ONLY.fullmatch(name)  # as GenBank's
        if len(cells) == 1 and _SEQUENCE_CELL.fullmatch(cells[0]) and not is_listing:
            records.append((name, cells[0]))
        elif index:
            return []
    return records


def _parse_records(file: InputFile) -> list[tuple[str, str]]:
    """Skip a title, but never bases. Without a header, the lines are one wrapped sequence."""
    stripped = (line.strip().strip('"') for line in file.iter_lines())
    stream, path = (line for line in stripped if line and line[0] not in ";#"), file.path
    lines: list[str] = []
    for line in stream:
        if line.startswith(">"):
            if any(_BASES_ONLY.fullmatch(text) and len(text) > 10 for text in lines):
                raise InputError(f"{path} has bases above its first header. Add a line >NAME.")
            return list(islice(iter_fasta_records(chain([line], stream)), limits.MAX_SEQUENCES + 1))
        lines.append(line)
        limits.check_limit(path, len(lines), limits.MAX_SEQUENCES, "lines without a >NAME")
    is_bare = all(map(_BASES_ONLY.fullmatch, lines)) or (
        all(map(str.isalpha, lines)) and (len(lines) == 1 or len(lines[0]) >= _MIN_LINE_WIDTH)
    )
    widths = {len(line) for line in lines[:-1]}
    is_wrapped = len(lines) == 1 or not (
        all(line.upper().startswith(("ATG", "AUG")) for line in lines)
        or (len(widths) > 1 and max(widths) > _MAX_LINE_WIDTH)
    )
    if is_bare and is_wrapped:
        return [("", "".join(lines))]
    problem = "seems to have a sequence on each line" if is_bare else "is not FASTA"
    hint = "Give each sequence beneath a line such as >NAME."
    raise InputError(f"{path} {problem if lines else 'is empty'}. {hint}")


def extract_header_values(headers: "pd.Series[str]", key: str) -> "pd.Series[str]":
    """The value of ``key=value`` in each header, or a missing value."""
    pattern = rf"(?i)(?:^|[\s\[|;]){re.escape(key)}=([^\s\]|;]+)"
    return headers.str.extract(pattern)[0]
