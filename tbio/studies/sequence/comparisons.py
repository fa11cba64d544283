"""Comparisons of a sequence model with length, overall and by source, and with other predictors."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray

from tbio.data.names import match_names
from tbio.errors import DataError, format_preview
from tbio.evaluation.difference import PairedDifference
from tbio.evaluation.intervals import Bootstrap
from tbio.evaluation.predictions import FoldPredictions
from tbio.studies.sequence.preparation import PreparedSequences

_MIN_ROWS_PER_CLASS = 10


def compare_auroc(
    bootstrap: Bootstrap, other: FoldPredictions, mask: NDArray[np.bool_] | None = None
) -> PairedDifference:
    """Return the difference in AUROC from ``other``, with the count of sequences in each class.

    With a ``mask`` of sequences, their families alone are resampled.
    """
    if mask is not None:
        bootstrap = replace(bootstrap, predictions=_select_sequences(bootstrap.predictions, mask))
        other = _select_sequences(other, mask)
    negatives, positives = (len(other.rows[other.y == label].unique()) for label in (0, 1))
    counts = {"positives": positives, "negatives": negatives}
    return replace(bootstrap.compare(other), counts=counts)


def _select_sequences(predictions: FoldPredictions, mask: NDArray[np.bool_]) -> FoldPredictions:
    return predictions.select_rows(torch.from_numpy(mask[predictions.rows.numpy()]))


def compute_differences_by_source(
    bootstrap: Bootstrap, length: FoldPredictions, sequences: PreparedSequences
) -> dict[str, PairedDifference]:
    """Return the gain over length within each source that has enough of both classes."""
    source = sequences.rows["source"]
    counts = pd.crosstab(source, sequences.rows["y"]).reindex(columns=[0, 1], fill_value=0)
    sizes = counts.sum(axis=1)[counts.min(axis=1) >= _MIN_ROWS_PER_CLASS]
    return {
        str(name): compare_auroc(bootstrap, length, (source == name).to_numpy())
        for name in sizes[sizes < len(source)].sort_values(ascending=False).index
    }


def collect_source_warnings(sequences: PreparedSequences) -> list[str]:
    """Warn if the total variation distance between the classes' sources is 0.2 or more."""
    rows = sequences.rows
    fractions = pd.crosstab(rows["source"].fillna("none given"), rows["y"], normalize="columns")
    differences = (fractions[0] - fractions[1]).abs()
    if differences.sum() / 2 < 0.2:
        return []
    name = differences.idxmax()
    negative, positive = fractions.to_numpy()[differences.argmax()]
    return [
        f"The classes come from different sources: {positive:.0%} of '{sequences.classes[1]}' and "
        f"{negative:.0%} of '{sequences.classes[0]}' are from '{name}'. The model never sees "
        "headers, but sources can differ in their sequences, so weigh the gain within one source."
    ]


def collect_direction_warnings(gains: Mapping[str, PairedDifference], negative: str) -> list[str]:
    """Warn of other predictors whose AUROC is below 0.5."""
    return [
        f"The scores '{name}' rank '{negative}' higher. If they are ranks or p-values, negate "
        "them, or name their column in `low_scores` on the command line."
        for name, gain in gains.items()
        if gain.baseline_value < 0.5
    ]


def align_scores(
    scores: "Mapping[str, pd.Series[float]] | pd.DataFrame", sequences: PreparedSequences
) -> dict[str, NDArray[np.float64]]:
    """Return each predictor's rank for each row, or NaN if the id is absent or not unique."""
    ids, aligned = sequences.rows["id"], {}
    for name, column in scores.items():
        indices = np.where(ids.duplicated(keep=False), -1, match_names(ids, column.index))
        values = np.append(column.rank().to_numpy(dtype=float, na_value=np.nan), np.nan)[indices]
        if len(np.unique(sequences.y[~np.isnan(values)])) < 2:
            raise DataError(
                f"The scores '{name}' do not cover both classes. Their ids "
                f"({format_preview(column.index, 3)}) must be the first words of the headers "
                f"({format_preview(ids, 3)})."
            )
        aligned[str(name)] = values
    return aligned


def score_on_same_folds(values: NDArray[np.float64], held_out: FoldPredictions) -> FoldPredictions:
    """Return another predictor's scores on the same folds, for the rows that it covers."""
    score = torch.from_numpy(values)[held_out.rows]
    predictions = replace(held_out, scores=torch.stack([-score, score], 1))
    return _select_sequences(predictions, ~np.isnan(values))
