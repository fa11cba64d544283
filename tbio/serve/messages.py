"""The library's messages, reworded for a visitor who has neither the files nor the command line."""

import re
from pathlib import Path

_OPTION = re.compile(r"`[a-z_.]+(=[^`]*)?`|\b[a-z_.]+=[A-Z]{4}|\btbio (predict|evaluate)\b")
_CLAUSE_BOUNDARY = re.compile(r"[.:;] |, or ")
_TIMES_OPTION = re.compile(r"`times(?:=([^`]*))?`")


def remove_option_advice(message: str) -> str:
    """Cut ``message`` before the first clause that names an option or a command."""
    if option := _OPTION.search(message):
        boundaries = list(_CLAUSE_BOUNDARY.finditer(message, 0, option.start()))
        if boundaries:
            message = message[: boundaries[-1].start()] + "."
    return message.replace("`", "")


def format_upload_message(message: str, upload_path: Path) -> str:
    """Return an error or warning about the file at ``upload_path``, without paths or options."""
    message = message.removeprefix(f"{upload_path}: ").replace(f". {upload_path}", ". The input")
    message = message.replace(str(upload_path), "the input")
    # `times` is a field of the page, so advice about it applies.
    message = _TIMES_OPTION.sub(lambda match: f"the times {match[1] or ''}".strip(), message)
    message = remove_option_advice(message)
    return message[:1].upper() + message[1:]
