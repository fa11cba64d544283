"""Parsing of follow-up times, and of events coded as 0/1, 1/2 or text."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from tbio.data.cells import mask_unknowns, parse_numbers
from tbio.data.names import normalize_name, require_name
from tbio.data.sample_columns import align_sample_column
from tbio.errors import DataError, InputError, format_preview

_NO_EVENT = re.compile(
    r"\b((no|not|non|without) ?(\w+ of )?(recur|relaps|progress|metasta|event|disease|dead)\w*"
    r"|(disease|event|recurrence|relapse|progression|tumou?r) ?free"
    r"|alive|living|censor(ed)?|ned|awd|lost( to follow ?up)?)\b"
)
_EVENT = re.compile(
    r"\b(dead|deceased|died|death|expired|dod|event|recur\w+|relapsed?|progress\w+|metasta\w+)\b"
)
_BOOLEAN_CODES = {"yes": 1, "y": 1, "true": 1, "no": 0, "n": 0, "false": 0}
# Under such a heading, 1 or yes may mean either.
_CENSORING_HEADING = re.compile(r"(?i)(?!.*(dead|death|deceased|event)).*(censor|alive|living)")


@dataclass(frozen=True)
class ParsedSurvival:
    """Each sample's ``time`` and ``event`` (1.0, or 0.0 if censored); NaN in both if unknown."""

    time: "pd.Series[float]"
    event: "pd.Series[float]"
    note: str

    def group_by_patient(self, patients: ArrayLike) -> pd.DataFrame:
        """One ``time`` and ``event`` for each patient who has them on any sample."""
        table = pd.DataFrame({"time": self.time, "event": self.event})
        table = table.assign(patient=np.asarray(patients)).dropna().drop_duplicates()
        differing = table["patient"][table["patient"].duplicated()].unique()
        if len(differing):
            raise DataError(
                f"The samples of {format_preview(differing, 3)} differ in '{self.time.name}' or "
                f"'{self.event.name}'. Give each patient one time and one event."
            )
        return table.set_index("patient")


def parse_survival(
    time: "pd.Series[Any]", event: "pd.Series[Any]", event_label: object = None
) -> ParsedSurvival:
    """Read two columns of the same samples. ``event_label`` names the value that is the event."""
    time, event = time.rename(str(time.name or "time")), event.rename(str(event.name or "event"))
    times, (events, event_values) = _parse_times(time), _parse_events(event, event_label)
    is_known = times.notna() & events.notna()
    if not events[is_known].any():
        raise DataError(
            f"No sample has both a time in '{time.name}' and an event in '{event.name}'. Check "
            "those columns."
        )
    if events[is_known].all() and (events == 0).sum() > 1:
        raise DataError(
            f"Column '{time.name}' is empty for everyone without an event, so only those who "
            "failed would count. Fill it with their last follow-up."
        )
    note = (
        f"Survival is known for {is_known.sum():,} of {len(is_known):,} samples, with "
        f"{events[is_known].sum():,.0f} events ('{event.name}' is {event_values})."
    )
    return ParsedSurvival(times.where(is_known), events.where(is_known), note)


def align_survival(
    time: ArrayLike | None,
    event: ArrayLike | None,
    event_label: object,
    samples: pd.Index,
    labels: ArrayLike | None = None,
) -> ParsedSurvival | None:
    """Return the follow-up of ``samples``, whose ``labels`` must not be a censored event flag."""
    if time is None and event is None:
        return None
    if time is None or event is None:
        raise InputError("Survival needs both `time` and `event`.")
    time, event = (
        align_sample_column(time, samples, "time"),
        align_sample_column(event, samples, "event"),
    )
    survival = parse_survival(time, event, event_label)
    if labels is not None:
        require_uncensored_labels(
            align_sample_column(labels, samples, "y"),
            survival,
            "Give tbio.Survival(time, event) as `y` for a survival signature, or label each sample "
            "by its status at a fixed time and leave out those censored earlier",
        )
    return survival


def is_event_flag(labels: "pd.Series[str]", survival: ParsedSurvival) -> bool:
    """Whether ``labels`` are the event indicator of ``survival``, in any coding."""
    known = pd.DataFrame({"label": labels, "event": survival.event}).dropna()
    return bool((known.nunique() == 2).all()) and len(known.drop_duplicates()) == 2


def require_uncensored_labels(
    labels: "pd.Series[str]", survival: ParsedSurvival, remedy: str
) -> None:
    """Reject an event flag as the label if follow-up ended before the last event for any sample."""
    if not is_event_flag(labels, survival):
        return
    time, event = survival.time[labels.notna()], survival.event[labels.notna()]
    event_times = time[event == 1]
    if censored_count := int((time[event == 0] < event_times.max()).sum()):
        raise DataError(
            f"The label '{labels.name}' is the event flag, but {censored_count:,} samples without "
            f"an event were censored before the last event, so their class is unknown. {remedy} "
            f"(the median event time is {event_times.median():g}, in the units of '{time.name}')."
        )


def _parse_times(column: "pd.Series[Any]") -> "pd.Series[float]":
    column = mask_unknowns(column)
    times = parse_numbers(column)
    invalid = column.notna() & ~times.between(0, float("inf"), inclusive="left")
    if invalid.any():
        raise DataError(
            f"Column '{column.name}' must hold follow-up times, as numbers of at least 0, unlike "
            f"{format_preview(column[invalid].unique(), 3)}. Correct those, or write NA."
        )
    return times


def _parse_events(column: "pd.Series[Any]", label: object) -> tuple["pd.Series[float]", str]:
    """1.0 for an event, and the values that were taken for one."""
    texts = mask_unknowns(column).astype("str")
    values = sorted(texts.dropna().unique())
    if label is None:
        event_codes = _infer_event_codes(values, str(column.name))
    else:
        message = f"Column '{column.name}' has no value '{label}' for `event_label`."
        key = normalize_name(require_name(label, values, message))
        event_codes = {value: int(normalize_name(value) == key) for value in values}
    events = format_preview(value for value in values if event_codes[value])
    return texts.map(event_codes).astype(float), events


def _infer_event_codes(values: list[str], heading: str) -> dict[str, int]:
    keys = {value: normalize_name(value) for value in values}
    codes = {"1": 0, "2": 1} if {"2"} <= set(keys.values()) <= {"1", "2"} else {"0": 0, "1": 1}
    codes = {} if _CENSORING_HEADING.match(heading) else codes | _BOOLEAN_CODES
    event_codes = {}
    for value, key in keys.items():
        remainder, negation_count = _NO_EVENT.subn(" ", " ".join(re.findall(r"[^\W_]+", key)))
        if key in codes or bool(negation_count) != bool(_EVENT.search(remainder)):
            event_codes[value] = codes.get(key, int(not negation_count))
    if len(event_codes) < len(values):
        raise DataError(
            f"Column '{heading}' holds {format_preview(values)}, and it is unclear which are "
            "events. Code an event column as 0 and 1, or name the event with `event_label=VALUE`."
        )
    return event_codes
