"""Tidy tables, with one row for each pair of a sample and a feature."""

import pandas as pd

from tbio.data.names import count_matches, find_headings, find_name
from tbio.errors import InputError, format_preview
from tbio.io import headings
from tbio.io.matrix import Matrix, ReadOptions

_OTHER_VALUE_HEADINGS = "c[tq]", ".*(expr|value|count|tpm|quantity|intensit).*"
_MAX_NUMERIC_COLUMNS = 100


def pivot_long_form(matrix: Matrix, options: ReadOptions, path: object) -> Matrix | None:
    """Return a table in long form with features in rows, or None if it is not in long form."""
    if len(columns := matrix.values.columns) > _MAX_NUMERIC_COLUMNS:
        return None
    value_names = find_headings(columns, [*headings.VALUE_MEASURES, *_OTHER_VALUE_HEADINGS])
    value_names = [name for name in value_names if not headings.is_annotation_heading(name)]
    if len(columns) > 1 and not value_names:
        return None
    keys = matrix.row_annotations.reset_index(allow_duplicates=True)
    keys = keys.loc[:, ~keys.columns.duplicated()]
    names = [str(name) for name, cells in keys.items() if 1 <= cells.nunique() <= len(keys) / 2]

    def score_sample_column(name: str) -> tuple[int, ...]:
        match_count = count_matches(options.sample_ids, keys[name].dropna().unique().tolist())
        patterns = headings.SAMPLE_HEADING, headings.PATIENT_HEADING
        return match_count, *(bool(pattern.search(name)) for pattern in patterns)

    def holds_features(name: str) -> bool:
        is_name = headings.FEATURE_NAME.fullmatch(keys[name].dropna().iloc[0])
        return bool(is_name or headings.FEATURE_HEADING.search(name))

    def is_key(feature: str, other: str) -> bool:
        return other != feature and not keys[[feature, other]].dropna().duplicated().any()

    chosen = find_name(options.feature_column, keys)
    features = [chosen] if chosen else list(filter(holds_features, names))
    sample = max((n for n in names if n not in features), key=score_sample_column, default=None)
    if sample is None:
        return None
    has_sample_evidence = any(score_sample_column(sample))
    if features and not has_sample_evidence:  # as in melt's 'variable' and pivot_longer's 'name'
        sample = next((name for name in names if is_key(features[0], name)), sample)
    feature = next((name for name in features or names if is_key(name, sample)), None)
    # Rows with ids of their own, such as wells, are in long form only on full evidence.
    has_ids = keys.iloc[:, 0].is_unique and not keys.iloc[:, 0].str.isdecimal().all()
    is_key_found, is_labelled = feature is not None, bool(features) and has_sample_evidence
    is_long = is_labelled or (is_key_found and len(columns) < 20)
    if len(names) < 2 or not (is_labelled and is_key_found if has_ids else is_long):
        return None
    if feature is None or not (features or has_sample_evidence):
        raise InputError(
            f"{path} is in long form, but its columns {format_preview(names)} do not identify one "
            "value for each sample and feature. Name the features' column with "
            "`feature_column=NAME`, and keep one row for each pair."
        )
    pairs = keys[[feature, sample]].dropna()
    values = matrix.values[(value_names or columns)[:1]].to_numpy()[pairs.index, 0]
    table = pd.Series(values, pd.MultiIndex.from_frame(pairs)).unstack()
    table = table.reindex(index=pairs[feature].unique(), columns=pairs[sample].unique())

    def collect_annotations(key: str) -> pd.DataFrame:
        groups = (
            keys.loc[pairs.index].drop(columns=pairs.columns.drop(key)).groupby(key, sort=False)
        )
        return groups.first().loc[:, groups.nunique().max() <= 1]

    return Matrix(table, collect_annotations(feature), collect_annotations(sample))
