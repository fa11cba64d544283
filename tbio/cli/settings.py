"""Conversion between Hydra's configuration keys and the library's settings."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Any, cast

from omegaconf import DictConfig, OmegaConf

from tbio.cli.schemas import STUDIES
from tbio.errors import DataError, InputError
from tbio.settings.validation import validate_value

if TYPE_CHECKING:
    from tbio.studies.result import StudyResult

# The keys that supply the library's data arguments.
_DATA_KEYS = {
    "X": "data.expression",
    "y": "data.label",
    "groups": "data.patient",
    "tissues": "data.tissue",
    "batches": "data.batch",
}
_PARAMETER = re.compile(r"`(\w+)([^`]*)`")


def resolve_config(config: DictConfig) -> dict[str, Any]:
    return cast(dict[str, Any], OmegaConf.to_container(config, resolve=True))


def build_settings(config: DictConfig) -> Any:
    """Validate a configuration, and return it as its study's command settings."""
    values, settings = resolve_config(config), STUDIES[config.study]()
    for item in settings.list_declarations():
        value = reduce(getitem, item.key.split("."), values)
        settings = settings.with_value(item.path, validate_value(item.key, value, item.annotation))
    return settings


def map_parameter_keys(study: str) -> dict[str, str]:
    """Return the configuration key for each Python parameter of ``study``."""
    return _DATA_KEYS | {item.name: item.key for item in STUDIES[study].list_declarations()[::-1]}


def translate_parameters(message: str, keys: Mapping[str, str]) -> str:
    """Replace each `` `parameter` `` or `` `parameter=value` `` in a library message by its key."""
    return _PARAMETER.sub(lambda match: keys.get(match[1], match[1]) + match[2], message)


def translate_result[Result: "StudyResult"](result: Result, keys: Mapping[str, str]) -> Result:
    """Return a study's result with `translate_parameters` applied to its notes and caveats."""
    notes, caveats = (
        [translate_parameters(message, keys) for message in messages]
        for messages in (result.notes, result.caveats)
    )
    return replace(result, notes=notes, caveats=caveats)


def describe_data_settings(settings: Any) -> list[str]:
    """Return the ``data.`` settings that differ from their defaults, as lines for a report."""
    return [
        f"{item.key} = {list(value) if isinstance(value, tuple) else value}"
        for item in settings.list_declarations()
        if item.key.startswith("data.") and (value := item.get_value(settings)) != item.default
    ]


@contextmanager
def prefix_file_names(*paths: str | None) -> Iterator[None]:
    """Add the input files to a `DataError`, since a study does not know them."""
    try:
        yield
    except DataError as error:
        names = " with ".join(filter(None, paths))
        raise InputError(f"{names}: {error}" if names else error) from None
