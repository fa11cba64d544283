"""Classes from censored follow-up: each sample's status at a fixed time."""

import pandas as pd

from tbio.data.survival import ParsedSurvival
from tbio.errors import DataError


def label_at_horizon(survival: ParsedSurvival, horizon: float) -> tuple["pd.Series[str]", str, str]:
    """Labels (missing if censored before ``horizon``), the positive class, and a note."""
    time, positive = survival.time, f"event by {horizon:g}"
    has_event = (survival.event == 1) & (time <= horizon)
    is_event_free = ~has_event & (time >= horizon)
    if not (has_event.any() and is_event_free.any()):
        raise DataError(
            f"`horizon={horizon:g}` gives {has_event.sum():,} samples with an event and "
            f"{is_event_free.sum():,} without. Choose a time within the range of '{time.name}', "
            f"{time.min():g} to {time.max():g}."
        )
    is_known = has_event | is_event_free
    labels = has_event.map({True: positive, False: f"no {positive}"}).where(is_known)
    note = (
        f"Labelled by status at {time.name} = {horizon:g}: {has_event.sum():,} samples with an "
        f"event and {is_event_free.sum():,} without. Left out {(time.notna() & ~is_known).sum():,} "
        f"censored earlier, and {time.isna().sum():,} without follow-up."
    )
    return labels.rename(f"{survival.event.name} at {horizon:g}"), positive, note
