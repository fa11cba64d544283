"""Clinical variables as numbers. Imputation and scaling are left to the model, inside its folds."""

from typing import Any

import pandas as pd

from tbio.data.cells import mask_unknowns, parse_numbers
from tbio.data.names import unify_spelling
from tbio.errors import DataError, format_preview

_MAX_LEVELS = 20


def encode_covariates(table: pd.DataFrame) -> tuple[pd.DataFrame, list[str]]:
    """Return numeric and one-hot columns for ``table``, and a description of each variable."""
    encoded = [_encode_column(mask_unknowns(column)) for _, column in table.items()]
    return pd.concat([part for part, _ in encoded], axis=1), [text for _, text in encoded]


def encode_one_hot(levels: "pd.Series[Any]") -> pd.DataFrame:
    """A 0/1 column for each level, all missing where the level is."""
    return pd.get_dummies(levels, prefix=str(levels.name), dtype=float).mask(levels.isna())


def _encode_column(column: "pd.Series[Any]") -> tuple[pd.DataFrame, str]:
    if column.nunique() < 2:
        raise DataError(
            f"The covariate '{column.name}' does not vary among these samples. Leave it out."
        )
    numbers = parse_numbers(column)
    text = column[column.notna() & ~numbers.abs().lt(float("inf"))]
    missing = f", missing for {column.isna().sum()}" if column.hasnans else ""
    if text.empty and not isinstance(column.dtype, pd.CategoricalDtype):
        return numbers.to_frame(), f"'{column.name}' (a number{missing})"
    levels = unify_spelling(column.astype("str"))
    if levels.nunique() > _MAX_LEVELS:
        raise DataError(
            f"The covariate '{column.name}' has {levels.nunique()} different values, among them "
            f"the text {format_preview(text.unique(), 3)}. Give it numbers only, or at most "
            f"{_MAX_LEVELS} categories."
        )
    return encode_one_hot(levels), f"'{column.name}' ({levels.nunique()} categories{missing})"
