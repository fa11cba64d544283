"""Naming and instantiating the rankers and models of a comparison."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from tbio.data.network import Network
from tbio.errors import InputError, format_preview
from tbio.rankers.base import Ranker, create_ranker
from tbio.registry import find_method_name
from tbio.settings.signature import SelectionSettings

Methods = Mapping[str, Any] | Sequence[Any] | None
NamedMethods = tuple[dict[str, Ranker], dict[str, Any]]


def resolve_methods(
    rankers: Methods, models: Methods, settings: SelectionSettings, network: Network | None = None
) -> NamedMethods:
    """Return the rankers and the models by name. An empty aggregate takes the other rankers."""
    named = _resolve_kind("ranker", _list_named_methods("ranker", rankers), settings)
    copies = {name: create_ranker(ranker, network=network) for name, ranker in named.items()}
    members = [ranker for ranker in copies.values() if not ranker.list_members()]
    if len(members) > 1:
        for ranker in copies.values():
            ranker.fill_defaults(rankers=members)
    return copies, _resolve_kind("model", _list_named_methods("model", models), settings)


def resolve_alternatives(
    ranker: Any,
    model: Any,
    rankers: Methods,
    models: Methods,
    settings: SelectionSettings,
    network: Network | None,
) -> NamedMethods | None:
    """Return ``ranker`` and ``model`` followed by their alternatives, or None if there are none."""
    by_kind = []
    for kind, reference, alternatives in ("ranker", ranker, rankers), ("model", model, models):
        first = _list_named_methods(kind, [settings.resolve_method(kind, reference)])
        others = _list_named_methods(kind, [] if alternatives is None else alternatives)
        # A list may repeat the reference's name, as it does on the command line.
        others = [item for item in others if item != (first[0][0],) * 2]
        by_kind.append(_resolve_kind(kind, [*first, *others], settings))
    if all(len(methods) == 1 for methods in by_kind):
        return None
    return resolve_methods(by_kind[0], by_kind[1], settings, network)


def _list_named_methods(kind: str, methods: Methods) -> list[tuple[str, Any]]:
    if isinstance(methods, Mapping):
        return [(str(name), method) for name, method in methods.items()]
    items = methods if isinstance(methods, list | tuple) else [methods]
    return [(_get_method_name(kind, method), method) for method in items]


def _get_method_name(kind: str, method: Any) -> str:
    """Return the registered name of ``method``, or else its class name in snake case."""
    if isinstance(method, str):
        return method
    class_name = type(method).__name__
    return find_method_name(kind, method) or re.sub(r"(?<=[a-z])(?=[A-Z])", "_", class_name).lower()


def _resolve_kind(
    kind: str, named: list[tuple[str, Any]], settings: SelectionSettings
) -> dict[str, Any]:
    names = pd.Index([name for name, _ in named])
    if names.has_duplicates:
        raise InputError(
            f"`{kind}s` holds {format_preview(names[names.duplicated()].unique())} more than once. "
            "Give a dictionary with a distinct name for each."
        )
    if not named or not all(isinstance(item, str) or hasattr(item, "fit") for _, item in named):
        raise InputError(
            f"`{kind}s` must hold one or more estimators or names, such as tbio.SVM() or 'svm'."
        )
    return {name: settings.resolve_method(kind, method) for name, method in named}
