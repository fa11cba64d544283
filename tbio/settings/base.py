"""The base class of all groups of settings."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache, reduce
from inspect import cleandoc
from textwrap import fill, indent
from typing import Any, Self, dataclass_transform

from tbio.settings.validation import format_type, validate_value

_DOCSTRING_WIDTH = 96


def declare(default: Any, description: str = "", *, key: str | None = None) -> Any:
    """Declare a setting, or a group if ``default`` is a `Settings`.

    ``key`` is the full configuration key, where that is not the group's key and the field's name.
    """
    return field(default=default, metadata={"description": description, "key": key})


@dataclass(frozen=True)
class Declaration:
    """One setting, with its attribute ``path`` in Python and its configuration ``key``."""

    path: tuple[str, ...]
    key: str
    annotation: Any
    default: Any
    description: str

    @property
    def name(self) -> str:
        return self.path[-1]

    def get_value(self, settings: "Settings") -> Any:
        return reduce(getattr, self.path, settings)


@dataclass_transform(frozen_default=True)
class Settings:
    """An immutable group of validated settings. Subclasses are dataclasses."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True, repr=False)(cls)
        cls.__doc__ = insert_parameters(cls.__doc__ or "", "Parameters", cls)

    def __post_init__(self) -> None:
        for item in fields(self):  # type: ignore[arg-type]
            value = validate_value(item.name, getattr(self, item.name), item.type)
            object.__setattr__(self, item.name, value)

    def __repr__(self) -> str:
        changed = [
            item for item in self.list_declarations() if item.get_value(self) != item.default
        ]
        arguments = ", ".join(f"{item.name}={item.get_value(self)!r}" for item in changed)
        return f"{type(self).__name__}({arguments})"

    @classmethod
    @cache
    def list_declarations(cls) -> tuple[Declaration, ...]:
        """Return the settings of this class and of its groups."""
        return tuple(_iterate_declarations(cls, (), ""))

    def get_keywords(self) -> dict[str, Any]:
        """Return each setting's value by name. Of settings with one name, the first counts."""
        return {item.name: item.get_value(self) for item in self.list_declarations()[::-1]}

    def with_keywords(self, keywords: Mapping[str, Any]) -> Self:
        """Return a copy with new values for whole groups, and for single settings at any depth."""
        paths = {item.name: item.path for item in self.list_declarations()[::-1]}
        paths |= {name: (name,) for name in vars(self)}
        for name in keywords.keys() - paths.keys():
            matches = get_close_matches(name, paths, 1)
            hint = f" Did you mean {matches[0]!r}?" if matches else ""
            raise TypeError(f"Unexpected keyword argument {name!r}.{hint}")
        updated = self
        for name in sorted(keywords, key=lambda name: len(paths[name])):
            updated = updated.with_value(paths[name], keywords[name])
        return updated

    def with_value(self, path: tuple[str, ...], value: Any) -> Self:
        """Return a copy with ``value`` at the attribute ``path``."""
        name, *rest = path
        value = getattr(self, name).with_value(tuple(rest), value) if rest else value
        return replace(self, **{name: value})  # type: ignore[type-var]


def _iterate_declarations(group: Any, path: tuple[str, ...], prefix: str) -> Iterator[Declaration]:
    """Yield the settings of ``group``: a class, or the instance that holds a group's defaults."""
    for item in fields(group):
        default = getattr(group, item.name)
        key = prefix + item.name if item.metadata["key"] is None else item.metadata["key"]
        if isinstance(default, Settings):
            yield from _iterate_declarations(default, (*path, item.name), key and f"{key}.")
        else:
            description = item.metadata["description"]
            yield Declaration((*path, item.name), key, item.type, default, description)


def insert_parameters(
    docstring: str, heading: str, settings_class: type[Settings], *extra_entries: str
) -> str:
    """Return ``docstring`` with a numpydoc section that lists the settings, before any examples."""
    entries: dict[str, str] = {}
    for item in settings_class.list_declarations():
        description = indent(fill(item.description, _DOCSTRING_WIDTH - 4), "    ")
        signature = f"{item.name} : {format_type(item.annotation)}, default={item.default!r}"
        entries.setdefault(item.name, f"{signature}\n{description}")
    section = "\n".join([heading, "-" * len(heading), *entries.values(), *extra_entries])
    head, marker, tail = cleandoc(docstring).partition("\n\nExamples\n")
    return f"{head}\n\n{section}{marker}{tail}"
