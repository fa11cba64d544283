"""Alignment of a user's labels, patients and other columns with the samples of a matrix."""

from typing import Any, cast
from zlib import crc32

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from pandas.api.types import is_string_dtype

from tbio.data.cells import mask_unknowns
from tbio.data.names import unify_spelling
from tbio.data.patients import INDEPENDENT, infer_patients
from tbio.errors import DataError, format_preview

# The name of the index that stands in for the sample ids of an array, which has none.
_POSITIONAL = "array row"
_UNKNOWN_BATCH = "unknown"


def get_sample_index(X: ArrayLike) -> pd.Index:
    """A DataFrame's index; for an array, row numbers that `align_sample_column` never aligns by."""
    if isinstance(X, pd.DataFrame):
        return X.index
    return pd.RangeIndex(np.shape(X)[0], name=_POSITIONAL)


def align_sample_column(values: ArrayLike, samples: pd.Index, name: str) -> "pd.Series[Any]":
    """A value for each sample, which may be missing: by id if both carry ids, else by position."""
    has_ids, subject = samples.name != _POSITIONAL, f"`{name}`" if name.isidentifier() else name
    if has_ids and isinstance(values, pd.Series) and not values.index.equals(samples):
        is_known = samples.isin(values.index)
        is_numbered = any(isinstance(index, pd.RangeIndex) for index in (samples, values.index))
        if values.index.is_unique and (is_known.all() or (is_known.any() and not is_numbered)):
            values = values.reindex(samples)
        elif not is_numbered:
            problem = "repeats sample ids" if is_known.any() else f"lacks {format_preview(samples)}"
            raise DataError(f"{subject} {problem}. Give it one entry for each id of `X`.")
    if np.shape(values) != samples.shape:
        raise DataError(
            f"{subject} has shape {np.shape(values)}, but `X` has {len(samples)} rows. Samples go "
            "in rows."
        )
    column = pd.Series(cast(Any, values))
    return column.set_axis(samples).rename(str(column.name or name))


def align_required_column(values: ArrayLike, X: ArrayLike, name: str) -> NDArray[Any]:
    """As `align_sample_column`, for what every row of X must have."""
    samples = get_sample_index(X)
    column = align_sample_column(values, samples, name)
    if column.hasnans:
        raise DataError(
            f"`{name}` lacks the samples {format_preview(samples[column.isna()])}. Give them a "
            "value, or leave them out."
        )
    return np.asarray(unify_spelling(column) if is_string_dtype(column) else column)


def align_batches(
    batches: ArrayLike, samples: pd.Index, row_of_sample: NDArray[np.intp]
) -> "pd.Series[str]":
    """Return each row's batch; for a patient's combined tissues, all of their batches."""
    column = mask_unknowns(align_sample_column(batches, samples, "batches")).astype("str")
    by_row = unify_spelling(column).fillna(_UNKNOWN_BATCH).groupby(row_of_sample)
    row_batches = by_row.agg(lambda names: " + ".join(sorted(set(names))))
    if row_batches.nunique() in (1, len(row_batches)):
        problem = "the same batch" if row_batches.nunique() == 1 else "a batch of its own"
        raise DataError(
            f"Column '{column.name}' gives each row {problem} "
            f"({format_preview(row_batches.unique(), 3)}), so batches cannot be compared. Leave "
            "`batches` out, or name another column."
        )
    return row_batches


def align_covariates(covariates: Any, samples: pd.Index) -> pd.DataFrame:
    """Return a table of clinical variables with one row for each of ``samples``."""
    columns = [
        align_sample_column(column, samples, f"covariate '{name}'")
        for name, column in pd.DataFrame(covariates).items()
    ]
    if not columns:
        raise DataError("`covariates` has no columns. Give one for each clinical variable.")
    return pd.concat(columns, axis=1)


def resolve_patients(
    groups: ArrayLike | None, X: ArrayLike
) -> tuple[NDArray[Any] | None, list[str]]:
    """Each row's patient, from ``groups`` or else from barcodes in the index of X; and notes."""
    if groups is None:
        inferred, notes = infer_patients(pd.DataFrame(index=get_sample_index(X)))
        return None if inferred is None else inferred.to_numpy(), notes
    if isinstance(groups, str) and groups == INDEPENDENT:
        return None, []
    return align_required_column(groups, X, "groups"), []


def require_known_labels(labels: NDArray[Any]) -> None:
    """Reject values such as ``[Not Available]``, which would otherwise become a class."""
    unknown = labels[mask_unknowns(pd.Series(labels)).isna().to_numpy()]
    if len(unknown):
        raise DataError(
            f"`y` is {format_preview(pd.unique(unknown))} for {len(unknown):,} samples, which "
            "denotes a missing label. Leave those samples out, or rename the value if it is a "
            "class."
        )


def compute_sample_order(
    samples: pd.Index, values: NDArray[np.float64], labels: NDArray[Any]
) -> NDArray[np.intp]:
    """A permutation that is independent of the row order: by id as text, or else by content."""
    keys: list[Any] = list(map(str, samples.tolist()))
    if len(set(keys)) < len(keys) or set(keys) == set(map(str, range(len(keys)))):
        # Sorting a row makes its first checksum independent of the column order.
        keys = [
            (crc32(np.sort(row).tobytes()), crc32(row.tobytes()), str(label))
            for row, label in zip(values, labels, strict=True)
        ]
    return np.array(sorted(range(len(keys)), key=keys.__getitem__))
