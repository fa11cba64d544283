"""Annotations that constrain a setting, and validation of values against them."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from math import inf
from numbers import Integral, Real
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from tbio.errors import InputError


@dataclass(frozen=True)
class Range:
    """The bounds of a number, which are excluded if ``strict``."""

    minimum: float
    maximum: float = inf
    strict: bool = False

    def __contains__(self, value: float) -> bool:
        inside = self.minimum < value < self.maximum
        return inside or (not self.strict and value in (self.minimum, self.maximum))

    def __str__(self) -> str:
        if self.maximum < inf:
            return f"between {self.minimum:g} and {self.maximum:g}"
        return f"{'above' if self.strict else 'of at least'} {self.minimum:g}"


PATH = "path"
File = Annotated[str, PATH]
Count = Annotated[int, Range(1)]
NonNegativeInt = Annotated[int, Range(0)]
PositiveFloat = Annotated[float, Range(0, strict=True)]
Fraction = Annotated[float, Range(0, 1)]
Probability = Annotated[float, Range(0, 1, strict=True)]

_NUMBER_TYPES = {int: Integral, float: Real}
_TYPE_NAMES = {int: "a whole number", float: "a number", bool: "true or false", str: "text"}


def list_alternatives(annotation: Any) -> list[Any]:
    """Return the members of a union, or ``annotation`` alone."""
    is_union = get_origin(annotation) in (Union, UnionType)
    return list(get_args(annotation)) if is_union else [annotation]


def split_annotation(annotation: Any) -> tuple[Any, tuple[Any, ...]]:
    """Return the type and the metadata of a possibly ``Annotated`` type."""
    if get_origin(annotation) is not Annotated:
        return annotation, ()
    return get_args(annotation)[0], get_args(annotation)[1:]


def validate_value(name: str, value: Any, annotation: Any) -> Any:
    """Return ``value`` in canonical form, or raise `InputError` for the setting ``name``.

    A single value or None becomes a tuple where ``annotation`` is a sequence.
    """
    for alternative in list_alternatives(annotation):
        try:
            return _convert_value(value, alternative)
        except TypeError:
            continue
    raise InputError(f"`{name}={value}` must be {describe_annotation(annotation)}.")


def _convert_value(value: Any, annotation: Any) -> Any:
    base, metadata = split_annotation(annotation)
    if get_origin(base) is Sequence:
        is_collection = isinstance(value, Iterable) and not isinstance(value, str | Mapping)
        items = value if is_collection else [] if value is None else [value]
        return tuple(_convert_value(item, get_args(base)[0]) for item in items)
    if get_origin(base) is Literal:
        if isinstance(value, str) and value.lower() in get_args(base):
            return value.lower()
    elif base in _NUMBER_TYPES:
        if isinstance(value, _NUMBER_TYPES[base]) and all(value in bounds for bounds in metadata):
            return base(value)
    elif base is bool:
        if value in (True, False):
            return bool(value)
    elif base is Any or isinstance(value, get_origin(base) or base):
        return value
    elif base is str and isinstance(value, Real):
        return str(value)
    raise TypeError(value)


def describe_annotation(annotation: Any) -> str:
    """Return the values that ``annotation`` allows, as a phrase."""
    phrases: list[str] = []
    for base, metadata in map(split_annotation, list_alternatives(annotation)):
        if get_origin(base) is Literal:
            phrases[:0] = get_args(base)
        elif get_origin(base) is Sequence:
            phrases.append(f"a list, each {describe_annotation(get_args(base)[0])}")
        elif base is not NoneType:
            bounds = [str(item) for item in metadata if isinstance(item, Range)]
            phrases.append(" ".join([_TYPE_NAMES.get(base, f"a {base.__name__}"), *bounds]))
    return " or ".join(filter(None, [", ".join(phrases[:-1]), phrases[-1]]))


def format_type(annotation: Any) -> str:
    """Return ``annotation`` as a numpydoc type."""
    names = []
    for base, _ in map(split_annotation, list_alternatives(annotation)):
        if get_origin(base) is Literal:
            names.append("{" + ", ".join(map(repr, get_args(base))) + "}")
        elif get_origin(base) is Sequence:
            names.append(f"list of {format_type(get_args(base)[0])}")
        elif base is not NoneType:
            names.append("object" if base is Any else base.__name__)
    return " or ".join(names)
