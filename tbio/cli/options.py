"""The ``key=value`` options of the commands that use a saved model, which do not need Hydra."""

import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from textwrap import fill
from typing import Any, get_origin

from tbio.cli.file_names import expand_home_directory, parse_file_list, strip_quotes
from tbio.errors import InputError
from tbio.execution.run_directory import find_model_directory
from tbio.settings.base import Declaration
from tbio.settings.predictor import ModelCommand
from tbio.settings.validation import File, list_alternatives, validate_value

_SOURCE_OPTIONS = ("input", "expression", "samples", "platform", "names")
_DESCRIPTION_COLUMN, _USAGE_WIDTH = 24, 100


def parse_options[Options: ModelCommand](
    command: str, description: str, defaults: Options, arguments: list[str]
) -> Options:
    """Return ``defaults`` updated by ``arguments``, whose keys may omit the ``data.`` prefix.

    ``--help`` prints the usage. The name of a public source is replaced by its file.
    """
    declarations = {
        item.key.removeprefix("data."): item
        for item in defaults.list_declarations()
        if item.name not in defaults.EXCLUDED
    }
    usage = _format_usage(command, description, declarations.values(), defaults.REQUIRED)
    if {"-h", "--help"} & set(arguments):
        print(usage)
        sys.exit()
    values = {}
    for argument in arguments:
        key, _, text = argument.removeprefix("data.").partition("=")
        if key not in declarations or not text:
            raise InputError(f"{command} does not understand '{argument}'.\n{usage}")
        values[declarations[key].name] = _parse_value(declarations[key], text)
    for key in defaults.REQUIRED:
        if key not in values:
            raise InputError(f"{command} needs {declarations[key].key}=.\n{usage}")
    # Invalid options and run directories are rejected before the slow imports and the downloads.
    options = defaults.with_keywords(values)
    find_model_directory(options.run)
    from tbio.io.sources import resolve_sources

    sources = {key: values.get(key) for key in _SOURCE_OPTIONS if key in declarations}
    return options.with_keywords(
        {key: path for key, path in resolve_sources(sources).items() if path and key in sources}
    )


def _parse_value(item: Declaration, text: str) -> Any:
    if get_origin(item.annotation) is Sequence:
        return parse_file_list(text)
    if File in list_alternatives(item.annotation):
        return expand_home_directory(strip_quotes(text))
    for convert in (str, int, float, lambda text: {"true": True, "false": False}[text.lower()]):
        with suppress(ValueError, KeyError, InputError):
            return validate_value(item.key, convert(text), item.annotation)
    return validate_value(item.key, text, item.annotation)


def _format_usage(
    command: str, description: str, declarations: Iterable[Declaration], required: Sequence[str]
) -> str:
    synopsis, lines = [], []
    for item in declarations:
        if item.name in required:
            synopsis.append(f"{item.key}=...")
        default = "" if item.default in (None, ()) else str(item.default).lower()
        key = f"  {item.key}={default}".ljust(_DESCRIPTION_COLUMN)
        lines.append(
            fill(
                item.description, _USAGE_WIDTH, initial_indent=key, subsequent_indent=" " * len(key)
            )
        )
    heading = f"usage: tbio {command} {' '.join(synopsis)} [key=value ...]"
    return "\n".join([heading, "", description, "", *lines])
