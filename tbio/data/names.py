"""Matching of names regardless of case, whitespace and formatting suffixes."""

import re
import unicodedata
from collections.abc import Iterable
from difflib import get_close_matches
from itertools import chain

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.errors import InputError, format_preview

MISSING_TOKENS = ("", "na", "n/a", "#n/a", "nan", "null", "<na>", "?", ".", "--", "---", "'--")
_IGNORED_SUFFIX = re.compile(r"^(-?\d+)[.,]0+$|(\w)\.$|^(ens[a-z]+\d{11})\.\d+$")


def normalize_name(name: object) -> str:
    """Fold case and whitespace, and drop a final period, ``.0`` or an Ensembl version."""
    text = " ".join(unicodedata.normalize("NFKC", str(name)).replace("\0", "").split()).casefold()
    return _IGNORED_SUFFIX.sub(r"\1\2\3", text) if "." in text or "," in text else text


def mask_matching_names(names: pd.Index, queries: Iterable[object]) -> NDArray[np.bool_]:
    """Return a mask of the ``names`` that match any of ``queries`` after normalization."""
    keys = set(map(normalize_name, queries))
    if not keys:
        return np.zeros(len(names), dtype=bool)
    return np.array([normalize_name(name) in keys for name in names.tolist()], dtype=bool)


def find_name(query: object, names: Iterable[object]) -> str | None:
    """Return the name equal to ``query``, or else the first that is equal once normalized."""
    texts = [str(name) for name in names]
    if str(query) in texts:
        return str(query)
    key = normalize_name(query)
    return next((text for text in texts if normalize_name(text) == key), None)


def require_name(query: object, names: Iterable[object], message: str) -> str:
    """As `find_name`, but raise `InputError` with ``message`` and the choices if none matches."""
    texts = [str(name) for name in names]
    match = find_name(query, texts)
    if match is None:
        suggestions = get_close_matches(str(query), texts, n=1)
        hint = f"Did you mean '{suggestions[0]}'? " if suggestions else ""
        raise InputError(f"{message} {hint}Choose from {format_preview(texts, 20)}.")
    return match


def find_headings(headings: Iterable[object], patterns: Iterable[str]) -> list[str]:
    """Return the ``headings`` that match a pattern in any case, in the order of ``patterns``."""
    texts = _to_strings(headings)
    matches = (filter(re.compile(pattern, re.IGNORECASE).fullmatch, texts) for pattern in patterns)
    return list(dict.fromkeys(chain.from_iterable(matches)))


def require_unique_headings(headings: pd.Index, source: object) -> None:
    if headings.has_duplicates:
        repeated = format_preview(headings[headings.duplicated()].unique())
        raise InputError(f"{source} has more than one column called {repeated}. Rename one.")


def match_names(queries: Iterable[object], available: Iterable[object]) -> list[int]:
    """Return each query's index in ``available``, or -1. An inexact match must be unique."""
    queries = _to_strings(queries)
    texts = _to_strings(available) if queries else []
    exact = dict(zip(texts, range(len(texts)), strict=True))
    if all(name in exact for name in queries):
        return [exact[name] for name in queries]
    query_set = set(queries)
    normalized: dict[str, int] = {}
    for position, text in enumerate(texts):
        if text not in query_set:
            key = normalize_name(text)
            normalized[key] = -1 if key in normalized else position
    return [
        exact[name] if name in exact else normalized.get(normalize_name(name), -1)
        for name in queries
    ]


def _to_strings(names: Iterable[object]) -> list[str]:
    # Iterating over an index of Arrow strings is ten times as slow.
    return list(map(str, names.tolist() if isinstance(names, pd.Index) else names))


def count_matches(queries: Iterable[object], available: Iterable[object]) -> int:
    return sum(position >= 0 for position in match_names(queries, available))


def unify_spelling(values: "pd.Series[str]") -> "pd.Series[str]":
    """Give values that differ only in form their most common spelling."""
    counts = values.value_counts()
    spelling: dict[str, str] = {}
    for value in sorted(counts.index, key=lambda value: (-counts[value], len(value), value)):
        spelling.setdefault(normalize_name(value), value)
    return values.map(lambda value: spelling[normalize_name(value)], na_action="ignore")
