"""File names as users type them: with ``~``, and in lists whose names may hold commas."""

import os
import re
from pathlib import Path

from tbio.filesystem import is_file

_ITEM = re.compile(r"""\s*('[^']*'|"[^"]*")\s*(?=,|\Z)|[^,]*""")


def expand_home_directory(name: str) -> str:
    """``~/x`` is in the home directory, but ``~x.csv`` is a file in the current one."""
    if not name.startswith("~"):
        return name
    expanded = os.path.expanduser(name)  # noqa: PTH111 (never raises)
    return str(Path.cwd() / name) if expanded.startswith("~") else expanded


def is_bracketed(value: str) -> bool:
    return value[:1] + value[-1:] == "[]" and not is_file(value)


def strip_quotes(value: str) -> str:
    """Remove the quotes that Hydra's own documentation asks for."""
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    return value[1:-1] if quoted and not is_file(value) else value


def split_file_names(text: str) -> list[str]:
    """Split at commas, except those within quotes or within the name of a file that exists."""
    names, start = [], 0
    while start < len(text):
        ends = [
            index for index in range(len(text), start, -1) if text[index : index + 1] in ("", ",")
        ]
        end = next((index for index in ends if is_file(text[start:index].strip())), None)
        if end is None:
            end = next(_ITEM.finditer(text, start)).end()
        names.append(text[start:end].strip())
        start = end + 1
    return [name for name in names if name]


def parse_file_list(value: str) -> list[str]:
    """Parse one file name, or several as ``a,b`` or ``[a,b]``."""
    names = split_file_names(value[1:-1] if is_bracketed(value) else value)
    return [expand_home_directory(strip_quotes(name)) for name in names]
