"""The feature names of a matrix: invalid, missing and repeated ones."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from tbio.data.names import find_headings
from tbio.errors import InputError, format_preview
from tbio.io.dates import find_date_symbols, restore_date_symbols
from tbio.io.delimited import SUMMARY_NAME
from tbio.io.headings import ROW_NUMBER_HEADING, UNASSIGNED, is_annotation_heading
from tbio.io.id_column import is_row_numbers
from tbio.io.matrix import Matrix
from tbio.io.text_cells import clean_gene_names, mask_pattern

_NON_FEATURE = rf"-|{UNASSIGNED}|{SUMMARY_NAME}|Median|StdDev"
_DATE_OR_NULL = r"\d+[-./].*|\D{3,5}[- ]\d\d|(?i:nan?)"


def clean_features(
    matrix: Matrix, path: object, notes: list[str], has_inferred_ids: bool
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return the values with one column for each named feature, and the features' annotations."""
    values, table, ids = matrix.values, matrix.column_annotations, matrix.values.columns
    names = clean_gene_names(ids)
    is_kept = np.array(names.notna())
    if (mask := mask_pattern(names, f"{_NON_FEATURE}|{_DATE_OR_NULL}")).any():
        names[mask] = restored = np.array(restore_date_symbols(names[mask], path, notes), object)
        # Two rows called 1-Mar or NA are two genes, which must not be averaged.
        repeated = [name for name, count in Counter(restored).items() if count > 1]
        dropped = {*find_date_symbols(repeated), *find_headings(repeated, ["nan?"])}
        is_kept[mask] = [n not in dropped and not re.fullmatch(_NON_FEATURE, n) for n in restored]
    if not is_kept.any():
        raise InputError(f"{path} has no named features. Give their names in the first column.")
    if count := np.count_nonzero(~is_kept):
        preview = format_preview(ids[~is_kept].unique())
        notes.append(f"Left out {count:,} totals or features without a name: {preview}.")
        values, table, names = values.loc[:, is_kept], table[is_kept], names[is_kept]
    feature_count = len(names.unique())
    if has_inferred_ids and (problem := _find_id_problem(ids, len(names), feature_count)):
        raise InputError(
            f"{path}: column '{ids.name}' ({format_preview(ids.unique(), 3)}) {problem}. Add a "
            "column of feature ids or choose one with `feature_column=NAME`; repeated ids are then "
            "averaged."
        )
    values = values.set_axis(pd.Index(names, name="feature"), axis=1).rename_axis("sample")
    if count := np.count_nonzero(is_infinite := np.isinf(values.to_numpy())):
        notes.append(f"Took {count:,} infinite values for missing.")
        values = values.mask(is_infinite)
    if feature_count < len(names):
        # Any numbering of the copies would depend on their order, which new samples need not share.
        is_repeated = names.duplicated().to_numpy()
        values, table = values.T.groupby(level=0, sort=False).mean().T, table[~is_repeated]
        preview = format_preview(names[is_repeated].unique(), 3)
        notes.append(
            f"Averaged the features that share a name ({preview}), leaving {len(table):,}."
        )
    table = table.loc[:, [not is_annotation_heading(str(name)) for name in table]]
    return values, table.set_axis(values.columns.rename(None))


def _find_id_problem(ids: pd.Index, row_count: int, feature_count: int) -> str | None:
    """Describe row numbers, or a category whose averaging would merge many rows into few."""
    is_numbered = ROW_NUMBER_HEADING.fullmatch(str(ids.name)) and is_row_numbers(str(ids.name), ids)
    if is_numbered and max(map(int, ids)) <= 2 * feature_count:
        return "only numbers the rows"
    is_category = row_count > feature_count * (2 if feature_count < 100 else 10)
    return (
        f"would merge {row_count:,} rows into {feature_count:,} features" if is_category else None
    )
