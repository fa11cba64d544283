"""Quoting arguments for Hydra, whose grammar rejects ordinary file names and retypes labels."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any, get_args, get_origin

from tbio.cli.file_names import expand_home_directory, is_bracketed, split_file_names, strip_quotes
from tbio.cli.schemas import list_all_declarations
from tbio.filesystem import is_file
from tbio.settings.validation import PATH, list_alternatives, split_annotation

_OVERRIDE = re.compile(r"(\+{0,2})([\w.]+)=(.*)", re.DOTALL)
_SWITCH = re.compile(r"\+*cache=(true|false|,)+", re.IGNORECASE)


@dataclass(frozen=True)
class _TextKey:
    is_path: bool
    is_list: bool = False


@cache
def _find_text_keys() -> dict[str, _TextKey]:
    """Return the keys whose values are paths, columns or labels."""
    keys = {}
    for item in list_all_declarations():
        for alternative in list_alternatives(item.annotation):
            is_list = get_origin(alternative) is Sequence
            base, metadata = split_annotation(get_args(alternative)[0] if is_list else alternative)
            if PATH in metadata or (base in (str, Any) and item.key.startswith("data.")):
                keys[item.key] = _TextKey(PATH in metadata, is_list)
    return keys


def quote_overrides(arguments: Sequence[str]) -> list[str]:
    """Quote the values that are files or labels, and let ``out`` replace Hydra's directory."""
    is_sweep = bool({"-m", "--multirun"} & set(arguments))
    quoted = []
    for argument in arguments:
        match = _OVERRIDE.fullmatch(argument)
        prefix, key, value = match.groups() if match else ("", "", "")
        kind = _find_text_keys().get("data.network" if key.endswith(".network") else key)
        if kind is None or value == "null" or _SWITCH.fullmatch(argument):
            quoted.append(argument)
            continue
        # A label or a column may itself be called "[x]".
        if is_bracketed(value) and (kind.is_list or (kind.is_path and "." in key)):
            lists = value[1:-1].split("],[") if is_sweep else [value[1:-1]]
            text = ",".join(f"[{_quote_items(kind, items)}]" for items in lists)
        elif is_sweep and key != "out":
            text = _quote_items(kind, value)
        elif kind.is_list and kind.is_path and len(split_file_names(value)) > 1:
            text = f"[{_quote_items(kind, value)}]"
        else:
            text = _quote_value(kind, value)
        quoted.append(f"{prefix}{key}={text}")
        if key == "out":
            quoted += ["hydra.run.dir=.", f"hydra.sweep.dir={text}"]
    return quoted


def _quote_items(kind: _TextKey, items: str) -> str:
    return ",".join(_quote_value(kind, item) for item in split_file_names(items))


def _quote_value(kind: _TextKey, value: str) -> str:
    if strip_quotes(value) != value and "\\" in value:
        return value  # The user has escaped it.
    value = expand_home_directory(strip_quotes(value)) if kind.is_path else strip_quotes(value)
    if is_file(value):
        value = value.replace("${", "\\${")
    # Backslashes escape only before a quote, so only those are doubled.
    escaped = re.sub(r"(\\*)('|\Z)", lambda match: 2 * match[1] + (match[2] and "\\'"), value)
    return f"'{escaped}'"
