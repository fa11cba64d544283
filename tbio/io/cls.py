"""CLS files, which label a matrix's samples in its own order."""

import re

import pandas as pd

from tbio.errors import InputError, format_preview
from tbio.io.streams import FilePath, InputFile

_HEADER = re.compile(r'(?i)\d+[ \t,;]+\d+[ \t,;]+1[\s,;]*\n[\s"]*#|#numeric[\s,;]*\n')
_TOKEN = re.compile(r'[^\s,;"]+')


def is_cls(source: FilePath | InputFile) -> bool:
    file = source if isinstance(source, InputFile) else InputFile(source)
    return bool(_HEADER.match(file.head))


def read_cls(file: InputFile) -> pd.DataFrame:
    """Read the column ``class``, or each profile of a numeric file, indexed by position."""
    header, *lines = filter(None, (" ".join(row).strip(' ,;"') for row in file.iter_rows()))
    blocks: dict[str, list[str]] = {}
    for line in lines:
        if line.startswith("#"):
            labels = blocks.setdefault(line.lstrip('#" \t,;'), [])
        elif blocks:
            labels += _TOKEN.findall(line)
    if len(set(map(len, blocks.values()))) != 1:
        raise InputError(f"{file.path} is no whole CLS file. Give one value for each sample.")
    if header.startswith("#"):
        return pd.DataFrame(blocks, dtype="str")
    class_line, labels = next(iter(blocks.items()))
    if len(labels) != int(declared_count := _TOKEN.findall(header)[0]):
        raise InputError(
            f"{file.path} promises {declared_count} samples, but has {len(labels):,} labels. Give "
            "one label, without spaces, for each sample."
        )
    names, codes = _TOKEN.findall(class_line), list(dict.fromkeys(labels))
    if all(map(str.isdecimal, codes)) and not set(codes) <= set(names):
        # GSEA names the classes in order of appearance, and GenePattern by number.
        if len(codes) != len(names) or codes != sorted(codes, key=int):
            raise InputError(
                f"{file.path}: it is unclear which of the classes {format_preview(names)} the "
                f"labels {format_preview(codes)} stand for. Write the names instead of the numbers."
            )
        labels = [names[codes.index(label)] for label in labels]
    return pd.DataFrame({"class": labels}, dtype="str")
