"""Gene symbols that a spreadsheet converted to dates."""

import re
import warnings
from collections.abc import Iterable

from tbio.errors import format_preview

_MONTHS = {"mar": 3, "mrz": 3, "mär": 3, "sep": 9, "oct": 10, "okt": 10, "dec": 12, "dez": 12}
_MONTH = rf"(?P<month>{'|'.join(_MONTHS)})[a-z]?\.?"
_DATE_PATTERNS = (
    rf"(?i)(?P<day>\d\d?)(-|\. ?){_MONTH}(-(\d\d){{1,2}})?",
    rf"(?i){_MONTH}[- ](?P<day>\d\d)",
    r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)( 00:00:00)?",
    r"(?P<day>\d\d?)(?P<mark>[./])(?P<month>\d\d?)(?P=mark)(?P<year>\d{4})",
)
_POSSIBLE_DATE = re.compile(r"\d\d?[-./]|\d{4}-|\D{3,5}[- ]\d\d$")
_SYMBOLS_BY_DATE = {
    **{(3, number): [f"MARCH{number}"] for number in range(3, 12)},
    **{(3, number): [f"MARCH{number}", f"MARC{number}"] for number in (1, 2)},
    **{(9, number): [f"SEPT{number}"] for number in range(1, 15)},
    (9, 15): ["SEP15"],
    **{(10, number): [f"OCT{number}"] for number in range(1, 12)},
    **{(12, number): [f"DEC{number}"] for number in (1, 2)},
}


def find_date_symbols(names: Iterable[str]) -> dict[str, list[str]]:
    """Map each name that is a date, such as ``2-Sep``, to its candidate gene symbols."""
    dates = sorted(set(filter(_POSSIBLE_DATE.match, names)))
    return {name: symbols for name in dates if (symbols := _list_candidate_symbols(name))}


def restore_date_symbols(
    names: Iterable[object], source: object, notes: list[str] | None = None
) -> list[str]:
    """Convert dates in ``names`` back to symbols. Ambiguous dates are kept, with a warning."""
    texts, notes = list(map(str, names)), [] if notes is None else notes
    dates = find_date_symbols(texts).items()
    if ambiguous := [f"{name} ({' or '.join(symbols)})" for name, symbols in dates if symbols[1:]]:
        notes.append(
            "A spreadsheet made dates of some symbols, which cannot be restored: "
            f"{format_preview(ambiguous)}. Type those again, as text."
        )
        warnings.warn(f"{source}: {notes[-1]}", stacklevel=2)
    if restored := {name: symbols[0] for name, symbols in dates if len(symbols) == 1}:
        preview = format_preview(restored.values())
        notes.append(f"Restored symbols that had become dates: {preview}.")
    return list(map(restored.get, texts, texts))


def _list_candidate_symbols(name: str) -> list[str]:
    if not (match := next(filter(None, (re.fullmatch(p, name) for p in _DATE_PATTERNS)), None)):
        return []
    parts = match.groupdict()
    month, day = _MONTHS.get(parts["month"].lower()) or int(parts["month"]), int(parts["day"])
    dates = [(month, day), (day, month)] if parts.get("mark") == "/" else [(month, day)]
    # Some locales read SEPT2 as the first of September 2002.
    dates += [(first, int(parts.get("year", 0)) - 2000) for first, second in dates if second == 1]
    return [symbol for date in dict.fromkeys(dates) for symbol in _SYMBOLS_BY_DATE.get(date, ())]
