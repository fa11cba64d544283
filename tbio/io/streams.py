"""Opening of input files: containers, decompression, decoding to UTF-8 and size limits."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from charset_normalizer import from_bytes
from xopen import xopen

from tbio.errors import DataError, InputError
from tbio.io import limits
from tbio.io.workbook import read_worksheet

FilePath = str | os.PathLike[str]

WORKBOOK, PARQUET, HDF5 = "a workbook", "a Parquet file", "an HDF5 file"
_MAGIC_NUMBERS = {
    WORKBOOK: (b"PK\3\4", b"\xd0\xcf\x11\xe0"),
    PARQUET: (b"PAR1\x15",),  # PAR1 alone is a gene.
    HDF5: (b"\x89HDF",),
    "a picture": (b"\x89PNG", b"\xff\xd8\xff", b"GIF89a", b"II*\0", b"MM\0*"),
    "a PDF document": (b"%PDF-",),
    "a web page": (b"<!DOCTYP", b"<!doctyp", b"<html"),
    "a JSON document": (b'{"', b"{\n", b"{\r"),
}
# Tables are not prose, so a high threshold makes validity the only criterion.
_DECODING: dict[str, Any] = {"steps": 1, "chunk_size": 1, "threshold": 9}
_DECODING["cp_isolation"] = ["utf_8", "utf_16", "cp1252", "latin_1"]
_MIN_CHUNK_BYTES, _MAX_CHUNK_BYTES = 1 << 18, 1 << 25


class InputFile:
    """A file whose ``container`` is detected from its first bytes. Its content is read once."""

    def __init__(self, path: FilePath) -> None:
        with translate_read_errors(path) as file, file.open("rb") as stream:
            start = stream.read(8)
        containers = (name for name, magic in _MAGIC_NUMBERS.items() if start.startswith(magic))
        self.path, self.container = path, next(containers, None)

    @cached_property
    def content(self) -> bytes | list[list[str]]:
        """The text as UTF-8, or the rows of a workbook."""
        if self.container not in (None, WORKBOOK):
            raise InputError(f"{self.path} is {self.container}, which cannot be used here.")
        with translate_read_errors(self.path) as file:
            if self.container == WORKBOOK:
                return read_worksheet(file)
            data = b"".join(iter_chunks(file))
            match = from_bytes(data, preemptive_behaviour=False, **_DECODING).best()
            if match is not None and (match.encoding != "utf_8" or match.bom):
                data = match.output()
            if match is None or b"\0" in data:
                raise InputError(f"{self.path} is not text. Export it as CSV, TSV or a workbook.")
            return data

    @cached_property
    def head(self) -> str:
        """The first two lines that are not blank, which identify a format."""
        if self.container in (PARQUET, HDF5):
            return ""
        lines = (
            ("\t".join(r) + "\n" for r in self.iter_rows()) if self.container else self.iter_lines()
        )
        return "".join(islice(filter(str.strip, lines), 2)).lstrip(' \t"')

    def iter_lines(self) -> Iterator[str]:
        if not isinstance(self.content, bytes):
            raise InputError(
                f"{self.path} is a workbook, but this format is text. Give the original file."
            )
        return io.TextIOWrapper(io.BytesIO(self.content), encoding="utf-8")

    def iter_rows(self, separator: str = "\t") -> Iterator[list[str]]:
        """Yield the untrimmed cells of each line, for formats whose rows differ in length."""
        if isinstance(self.content, bytes):
            return (split_line(line, separator) for line in self.iter_lines())
        return iter(self.content)


def split_line(line: str, separator: str) -> list[str]:
    if '"' not in line:
        return line.rstrip("\r\n").split(separator)
    return next(csv.reader([line], delimiter=separator, skipinitialspace=separator != " "))


def expand_path(path: FilePath) -> Path:
    """Expand ``~/x`` to the home directory, and leave ``~x.csv`` as a relative path."""
    return Path(os.path.expanduser(path))  # noqa: PTH111 (never raises)


def list_paths(paths: FilePath | Sequence[FilePath] | None) -> Sequence[FilePath]:
    return [paths] if isinstance(paths, str | os.PathLike) else paths or []


def strip_suffixes(path: FilePath) -> str:
    return re.sub(r"(?i)(\.(gmt|txt|[tc]sv|xlsx|parquet|gz|bz2|xz|zst))+$", "", Path(path).name)


@contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Convert a `DataError` to an `InputError` that names its ``source``."""
    try:
        yield
    except DataError as error:
        raise InputError(f"{source}: {error}") from None


@contextmanager
def translate_read_errors(path: FilePath) -> Iterator[Path]:
    """Yield the expanded ``path``, and convert errors in reading it to `InputError`."""
    try:
        (file := expand_path(path)).stat()
        if not file.is_file():
            reason = "Is a directory" if file.is_dir() else "Is a pipe or a device"
            raise PermissionError(None, reason)
        with prefix_errors(path):
            yield file
    except (FileNotFoundError, NotADirectoryError):
        raise InputError(f"{path}: no such file. Check the path and its spelling.") from None
    except PermissionError as error:
        raise InputError(f"{path}: {error.strerror}. Give a file that you can read.") from None
    except MemoryError:
        raise InputError(f"{path} does not fit in this computer's memory.") from None
    except (OSError, csv.Error, pa.ArrowException) as error:
        raise InputError(
            f"{path} is damaged or cut short ({str(error)[:200]}). Download or export it again."
        ) from None


def iter_chunks(path: Path) -> Iterator[bytes]:
    """Yield the decompressed bytes until they exceed a limit. Corrupt data raise `OSError`."""
    file_size, size, line_count, line_bytes = path.stat().st_size, 0, 0, 0
    limits.check_decompressed_size(path, file_size, file_size)
    with path.open("rb") as compressed:
        # xopen would prefer the name's suffix to the content.
        compressed.raw.name = ""  # type: ignore[attr-defined]
        try:
            with xopen(compressed, "rb", threads=0) as source:
                while chunk := source.read(min(max(file_size, _MIN_CHUNK_BYTES), _MAX_CHUNK_BYTES)):
                    size += len(chunk)
                    if not size <= file_size <= limits.MAX_LINES:  # else too few bytes
                        line_count += count_line_ends(chunk)
                    line_bytes = 0 if b"\n" in chunk or b"\r" in chunk else line_bytes + len(chunk)
                    limits.check_decompressed_size(path, compressed.tell(), size)
                    limits.check_limit(path, line_bytes, limits.MAX_LINE_BYTES, "bytes in a line")
                    limits.check_limit(path, line_count, limits.MAX_LINES, "lines")
                    yield chunk
        except (InputError, MemoryError):
            raise
        except Exception as error:  # xopen's decompressors have no exception type in common
            raise OSError(error) from None


def count_line_ends(chunk: bytes) -> int:
    """Several times faster than ``bytes.count``."""
    return int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
