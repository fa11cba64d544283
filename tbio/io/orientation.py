"""Evidence about which axis of a table holds the samples."""

import re
from collections.abc import Collection, Iterator

import pandas as pd

from tbio.data.names import count_matches
from tbio.data.sample_ids import match_samples
from tbio.errors import InputError, format_preview
from tbio.io import headings
from tbio.io.matrix import Matrix, ReadOptions
from tbio.io.measures import ANY_MEASURE
from tbio.io.text_cells import mask_pattern

_SAMPLE_NAME = r"(?i)(s|sample|patient|subject|gtex|tumou?r|normal|control|case)[-_. ]?\d+\w?"
_MIN_FEATURE_AXIS_LENGTH = 2000


def has_features_in_rows(matrix: Matrix, options: ReadOptions, path: object) -> bool:
    """Infer the orientation from the first evidence that distinguishes the two axes."""
    rows, columns = matrix.values.axes
    shorter, longer = sorted(matrix.values.shape)

    def compare_axes(pattern: str) -> int:
        in_rows, in_columns = (mask_pattern(axis[:2000], pattern).any() for axis in (rows, columns))
        return int(in_rows) - int(in_columns)

    def iter_votes() -> Iterator[int]:
        yield _count_ids(options.feature_ids, rows) - _count_ids(options.feature_ids, columns)
        yield _count_ids(options.sample_ids, columns) - _count_ids(options.sample_ids, rows)
        in_rows, in_text_rows, in_text_columns = (
            _count_ids(options.phenotypes, names)
            for names in (rows, matrix.column_annotations.columns, matrix.row_annotations.columns)
        )
        yield in_rows + in_text_rows - in_text_columns
        yield -compare_axes(f"({headings.SAMPLE_ACCESSION.pattern}).*")
        # A transposed sheet keeps its corner cell, so an extreme aspect ratio takes precedence.
        yield (len(rows) - len(columns)) * (longer > max(_MIN_FEATURE_AXIS_LENGTH, 10 * shorter))
        yield compare_axes(headings.FEATURE_NAME.pattern)
        yield -any(h.match(corner) for h in (headings.SAMPLE_HEADING, headings.PATIENT_HEADING))
        yield bool(headings.FEATURE_HEADING.match(corner))
        yield -compare_axes(_SAMPLE_NAME)
        if (ids := list(options.sample_ids)) and longer < _MIN_FEATURE_AXIS_LENGTH:  # rewritten ids
            yield len(match_samples(list(columns), ids)) - len(match_samples(list(rows), ids))
        measures = [
            n for n in columns if re.fullmatch(ANY_MEASURE, n) or headings.is_statistic_heading(n)
        ]
        yield 2 * len(measures) >= len(columns)
        yield (len(rows) - len(columns)) * (longer >= 2 * shorter)

    corner = str(rows.name)
    if vote := next(filter(None, iter_votes()), 0):
        return vote > 0
    raise InputError(
        f"{path}: either its rows ({format_preview(rows, 3)}) or its columns "
        f"({format_preview(columns, 3)}) could be the samples. Set `orientation=features_in_rows` "
        "or `orientation=samples_in_rows`."
    )


def _count_ids(ids: Collection[str], axis: pd.Index) -> int:
    """Count the matches. Normalizing is slow, and numbers match Entrez ids by chance."""
    exact = set(ids).intersection(axis.tolist()) if len(ids) else set()
    if exact and all(map(str.isdecimal, exact)) and 100 * len(exact) < len(axis):
        return 0
    return len(exact) or count_matches(ids, axis[:_MIN_FEATURE_AXIS_LENGTH])
