"""From a file to a saved model's predictions: the one path of ``tbio predict`` and the web page."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from tbio.errors import InputError, format_preview
from tbio.filesystem import is_file
from tbio.io.cohort import get_phenotype_column, load_annotated_expression
from tbio.io.expression import Expression, ReadOptions
from tbio.io.fasta import read_sequences
from tbio.io.headings import FEATURE_ANNOTATION
from tbio.io.streams import FilePath, InputFile
from tbio.predictor.base import Predictor
from tbio.predictor.predictions import Prevalence
from tbio.predictor.signature import SignaturePredictor

_CENSORED_VALUE = r"(?i)[<>]=?\s*(l?lo[dq]|[\d.,]+)|(below )?(l?lo[dq]|bdl|blq)|n\.d\.|undetermined"
_NUMBER = r"(?i)[+-]?[\d.,]*\d(e[+-]?\d+)?"
_MIN_NUMERIC_FRACTION = 0.1


class TooManyRowsError(InputError):
    """More sequences or samples than the caller allows."""


def score_file(
    predictor: Predictor,
    source: FilePath,
    sheet: FilePath | None = None,
    columns: Mapping[str, str] | None = None,
    max_rows: int | None = None,
    *,
    rescale: bool = False,
    prevalence: Prevalence = None,
    times: Sequence[float] = (),
    read_options: ReadOptions | None = None,
) -> pd.DataFrame:
    """Return the ``id`` and the columns of `Predictor.predict_table` for each record in ``source``.

    ``sheet`` describes the samples, and ``columns`` renames its ``patient`` and ``tissue``.
    """
    options: dict[str, Any] = {}
    for name, value, kind in (("prevalence", prevalence, "classes"), ("times", times, "survival")):
        if predictor.outcome_kind == kind:
            options[name] = value
        elif value is not None and np.size(np.asarray(value)):
            raise InputError(
                f"`{name}` needs a model of {kind}, but this one predicts {predictor.target}."
            )
    if not isinstance(predictor, SignaturePredictor):
        if sheet or columns or rescale:
            raise InputError(
                "A model of sequences takes no samples=, patient=, tissue= or rescale=."
            )
        if max_rows is not None:
            rows = InputFile(source).iter_rows()
            record_count = sum(row[0].lstrip().startswith(">") for row in rows)
            _check_row_count(source, record_count, max_rows, "sequences")
        return predictor.predict_table(read_sequences(source), **options).reset_index()

    if is_file(Path(source)) and InputFile(source).head.startswith(">"):
        raise InputError(f"{source} is FASTA, but this model takes an expression table.")
    layout = {}
    if predictor.tissues is not None:
        column_names = {**predictor.columns, **(columns or {})}
        layout = {key: column_names.get(key, key) for key in ("patient", "tissue")}
    expression = load_annotated_expression(
        source, sheet, list(layout.values()), predictor.measured, options=read_options
    )
    _reject_text_samples(expression, source)
    _check_row_count(source, len(expression.values), max_rows, "samples")
    if sheet is None and expression.samples.columns.empty:
        layout = {}
    sample_columns = [
        get_phenotype_column(expression.samples, name, key, sheet or source)
        for key, name in layout.items()
    ]
    try:
        return predictor.predict_table(
            expression.values, *sample_columns, rescale=rescale, **options
        ).reset_index()
    except InputError as error:
        raise InputError(f"{source}: {error}") from None


def parse_times(text: str | None) -> list[float]:
    """Parse the ``times`` option, such as ``1,3,5`` or ``[1,3,5]``."""
    try:
        return [float(part) for part in text.strip("[]").split(",")] if text else []
    except ValueError:
        raise InputError(f"`times={text}` must be numbers separated by commas.") from None


def _reject_text_samples(expression: Expression, source: FilePath) -> None:
    """The reader takes a column of mostly text for feature annotation, which drops a sample."""
    id_patterns = {re.sub(r"\d+", "0", str(name)) for name in expression.values.index}
    for name, column in expression.features.items():
        cells = column.dropna().astype("str")
        is_number = cells.str.fullmatch(_NUMBER)
        if FEATURE_ANNOTATION.fullmatch(str(name)) or is_number.all():
            continue
        if (
            re.sub(r"\d+", "0", str(name)) in id_patterns
            or is_number.mean() >= _MIN_NUMERIC_FRACTION
            or cells.str.fullmatch(_CENSORED_VALUE).mean() > 0.5
        ):
            raise InputError(
                f"{source}: sample '{name}' holds text, such as "
                f"{format_preview(cells[~is_number][:1])}. Replace it with numbers, or NA if "
                "missing. If this is feature annotation, delete it."
            )


def _check_row_count(source: FilePath, count: int, limit: int | None, noun: str) -> None:
    if limit is not None and count > limit:
        raise TooManyRowsError(
            f"{source} has {count:,} {noun}, and the limit is {limit:,}. Split it, or use tbio "
            "predict."
        )
