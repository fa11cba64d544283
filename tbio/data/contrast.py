"""The classes to compare, from a column of labels and the settings that name classes."""

from collections.abc import Sequence

import pandas as pd

from tbio.data.cells import mask_unknowns
from tbio.data.names import mask_matching_names, require_name
from tbio.errors import InputError, format_preview

_REST_LABEL = "other"


def mask_unknown_labels(
    labels: "pd.Series[str]", named_classes: Sequence[str | None], notes: list[str]
) -> "pd.Series[str]":
    """Make values such as ``[Not Available]`` missing, unless a setting names them as a class."""
    is_unknown = labels.notna() & mask_unknowns(labels).isna()
    is_unknown &= ~mask_matching_names(pd.Index(labels), filter(None, named_classes))
    if is_unknown.any():
        notes.append(
            f"Read {format_preview(labels[is_unknown].unique())} in '{labels.name}' as missing."
        )
    return labels.mask(is_unknown)


def apply_contrast(
    labels: "pd.Series[str]", positive: str | None, negative: str | None, path: object
) -> tuple["pd.Series[str]", str | None]:
    """Keep the two named classes, or one against the rest, or all. Returns the positive class."""
    classes = sorted(labels.dropna().unique())
    location = f"{path}: column '{labels.name}'"
    if len(classes) < 2:
        description = f"only one class, '{classes[0]}'," if classes else "no values"
        raise InputError(
            f"{location} has {description} for the matrix's samples. Set `label` to a column with "
            "two or more."
        )
    positive, negative = (
        None
        if value is None
        else require_name(value, classes, f"{location} has no value '{value}' for `{key}`.")
        for value, key in ((positive, "positive_label"), (negative, "negative_label"))
    )
    if positive is None and negative is None:
        return labels, None
    if positive == negative:
        raise InputError(
            f"`positive_label` and `negative_label` are both '{positive}'. Change one."
        )
    if positive is not None and negative is not None:
        return labels.where(labels.isin([positive, negative])), positive
    selected_class = positive or negative
    other_classes = [name for name in classes if name != selected_class]
    rest_label = f"not {selected_class}" if selected_class == _REST_LABEL else _REST_LABEL
    if len(other_classes) == 1:
        rest_label = other_classes[0]
    return labels.mask(labels.isin(other_classes), rest_label), positive or rest_label
