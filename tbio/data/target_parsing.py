"""Conversion of the ``y`` that a user gives into an `Outcome`."""

from typing import Any, cast

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray

from tbio.data.cells import mask_unknowns, parse_numbers
from tbio.data.classes import MAX_CLASSES
from tbio.data.dataset import as_tensor
from tbio.data.outcome import ContinuousOutcome, Outcome, SurvivalOutcome
from tbio.data.sample_columns import align_required_column, align_sample_column, get_sample_index
from tbio.data.survival import parse_survival
from tbio.data.targets import Continuous, Survival, Target
from tbio.errors import DataError, InputError, format_preview


def holds_class_codes(y: Target) -> bool:
    """Whether ``y`` is a few repeated whole numbers, which scikit-learn takes for classes."""
    array = np.asarray(y)
    is_ordered = getattr(getattr(y, "dtype", None), "ordered", False)
    if is_ordered or array.dtype.kind not in "iuf" or array.shape[1:] not in ((), (1,)):
        return False
    values = np.unique(array)
    return len(values) <= min(MAX_CLASSES, len(array) / 2) and bool(
        (values == values.round()).all()
    )


def as_outcome(y: Target, device: torch.device) -> Outcome | None:
    """Times with their events, or grades or measurements. None if ``y`` holds classes."""
    target = _wrap_target(y, infer_continuous=True)
    if target is None:
        return None
    first_column = target.time if isinstance(target, Survival) else target.values
    samples = get_sample_index(first_column)
    return _parse_target(target, samples).to(device)


def align_outcome(
    y: Target, X: ArrayLike, *, infer_continuous: bool
) -> tuple[Outcome | None, NDArray[Any]]:
    """Return `as_outcome` in the row order of ``X``, and a label for each row.

    A label is a class name or, for other outcomes, an integer that is equal where they are.
    Without ``infer_continuous``, a single column of numbers holds classes.
    """
    target = _wrap_target(y, infer_continuous)
    if target is None:
        return None, align_required_column(cast(ArrayLike, y), X, "y")
    outcome = _parse_target(target, get_sample_index(X))
    return outcome, outcome.find_distinct_responses()[1]


def list_target_names(y: Target) -> list[str]:
    """Return the heading of each column of ``y``, the time first; empty text if it has none."""
    target = _wrap_target(y, infer_continuous=False)
    columns = [y] if target is None else list(vars(target).values())[:2]
    return [str(getattr(column, "name", None) or "") for column in columns]


def _wrap_target(y: Target, infer_continuous: bool) -> Survival | Continuous | None:
    if isinstance(y, Survival | Continuous):
        return y
    array = np.asarray(y)
    if array.shape[1:] == (2,) or len(array.dtype.names or ()) == 2:
        table = y if isinstance(y, pd.DataFrame) else pd.DataFrame(array)
        time, event = (column for _, column in table.items())
        # scikit-survival puts the event first.
        is_swapped = time.nunique() <= 2 < event.nunique()
        return Survival(event, time) if is_swapped else Survival(time, event)
    if not infer_continuous:
        return None
    if isinstance(dtype := getattr(y, "dtype", None), pd.CategoricalDtype):
        return Continuous(y) if dtype.ordered and pd.Series(array).nunique() > 2 else None
    if array.dtype.kind in "iuf" and array.shape[1:] in ((), (1,)) and len(np.unique(array)) > 2:
        return Continuous(y if array.ndim == 1 else array.ravel())
    return None


def _parse_target(target: Survival | Continuous, samples: pd.Index) -> Outcome:
    cpu = torch.device("cpu")
    if isinstance(target, Continuous):
        values = _parse_measurements(align_sample_column(target.values, samples, "y"))
        return ContinuousOutcome(as_tensor(_require_finite(values), cpu))
    survival = parse_survival(
        align_sample_column(target.time, samples, "time"),
        align_sample_column(target.event, samples, "event"),
        target.event_label,
    )
    events = as_tensor(survival.event.to_numpy() == 1, cpu)
    return SurvivalOutcome(as_tensor(_require_finite(survival.time), cpu), events)


def _parse_measurements(column: "pd.Series[Any]") -> "pd.Series[float]":
    if isinstance(column.dtype, pd.CategoricalDtype) and column.cat.ordered:
        column = column.cat.codes.mask(column.isna()).rename(str(column.name))
    if column.dtype.kind not in "iuf":
        text = mask_unknowns(column)
        column = parse_numbers(text)
        if len(invalid := text[text.notna() & column.isna()].unique()):
            raise DataError(
                f"Column '{text.name}' must hold numbers for a continuous outcome, unlike "
                f"{format_preview(invalid, 3)}. Code ordinal grades as 1, 2, 3 and so on."
            )
    if column.nunique() < 2:
        raise DataError(f"Column '{column.name}' is constant, so there is nothing to predict.")
    return column


def _require_finite(column: "pd.Series[float]") -> NDArray[np.float64]:
    values = np.asarray(column.to_numpy(dtype=np.float64, na_value=np.nan), dtype=np.float64)
    if not np.isfinite(values).all():
        raise InputError(
            f"`y` is NaN or infinity for {np.sum(~np.isfinite(values))} samples. Leave those out."
        )
    return values
