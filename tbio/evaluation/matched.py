"""AUROC within strata of a confounder."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from tbio.evaluation.predictions import FoldPredictions

_MAX_BINS = 10
_ROWS_PER_STRATUM = 100


def assign_strata(traits: Sequence[NDArray[Any]]) -> NDArray[np.intp]:
    """Stratify the rows by their quantile in each trait: deciles, or coarser with few rows."""
    bins = int(np.clip((len(traits[0]) / _ROWS_PER_STRATUM) ** (1 / len(traits)), 2, _MAX_BINS))
    stratum = np.zeros(len(traits[0]), dtype=np.intp)
    for trait in traits:
        quantiles = np.quantile(trait, np.arange(1, bins) / bins)
        stratum = stratum * bins + np.searchsorted(quantiles, trait)
    return stratum


def compute_matched_auroc(predictions: FoldPredictions, stratum: NDArray[np.intp]) -> float:
    """Return the mean fraction of negatives in its fold and stratum that a positive outranks."""
    keys = [predictions.fold.numpy(), stratum[predictions.rows.numpy()]]
    y, scores = pd.Series(predictions.y.numpy()), pd.Series(predictions.scores[:, 1].numpy())
    below = scores.groupby(keys).rank() - scores.groupby([*keys, y]).rank()
    negatives = (1 - y).groupby(keys).transform("sum")
    fractions = (below / negatives)[(y == 1) & (negatives > 0)]
    return float(fractions.mean()) if len(fractions) else 0.5
