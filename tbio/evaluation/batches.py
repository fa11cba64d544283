"""The association of batch with the outcome's strata, and leave-batch-out splits."""

from math import prod

import numpy as np
import torch
from scipy.stats.contingency import crosstab

from tbio.data.outcome import Outcome
from tbio.data.splits import EvaluationSplit, Indices, NestedSplits, OuterFold, assign_folds
from tbio.settings.common import MIN_FOLDS

_PERMUTATIONS = 999
_MAX_FOLDS = 10


def compute_batch_association(
    outcome: Outcome, patients: Indices, batches: Indices, seed: int
) -> tuple[float, float]:
    """Return Cramér's V of batch and stratum, and its p-value from permuting patients."""
    if not (strata := outcome.strata).any():
        return 0.0, 1.0
    permutations = outcome.draw_permutations(patients, _PERMUTATIONS, np.random.default_rng(seed))
    shape = batches.max() + 1, strata.max() + 1
    counts = np.array(
        [
            np.bincount(batches * shape[1] + strata[rows], minlength=prod(shape)).reshape(shape)
            for rows in (slice(None), *permutations.numpy())
        ]
    )
    expected = counts.sum(1, keepdims=True) * counts.sum(2, keepdims=True) / len(batches)
    chi_squared = ((counts - expected) ** 2 / np.where(expected, expected, 1)).sum((1, 2))
    observed, *null = np.sqrt(chi_squared / len(batches) / (min(shape) - 1))
    extreme_count = sum(value >= observed - 1e-12 for value in null)
    return float(observed), (1 + int(extreme_count)) / (1 + _PERMUTATIONS)


def compute_within_batch_fraction(outcome: Outcome, batches: Indices) -> float:
    """Return the fraction of the variance of the stratum indicators that is within batches."""
    counts = crosstab(batches, outcome.strata).count
    within = len(batches) - ((counts**2).sum(1) / counts.sum(1)).sum()
    total = len(batches) - (counts.sum(0) ** 2).sum() / len(batches)
    return float(within / total) if total > 0 else 1.0


def create_leave_batch_out_splits(
    outcome: Outcome, patients: Indices, batches: Indices, seed: int
) -> NestedSplits | None:
    """Return a fold for each batch without which the inner folds can still be drawn.

    The result is None unless those folds test every stratum. Beyond ten batches, small ones share
    a fold. A tested patient's samples in other batches are excluded from training.
    """
    strata, fold_of_row = outcome.strata, _assign_batch_folds(np.bincount(batches))[batches]
    masks: list[np.ndarray] = []
    outer = []

    def add_split(rows: np.ndarray, train: np.ndarray) -> EvaluationSplit:
        masks.append(train)
        return EvaluationSplit(len(masks) - 1, np.flatnonzero(rows))

    for fold in np.unique(fold_of_row):
        test = fold_of_row == fold
        train = ~np.isin(patients, patients[test])
        training = outcome[torch.from_numpy(train)]
        if training.count_max_folds(patients[train]) < MIN_FOLDS:
            continue
        inner_fold = np.full(len(strata), -1)
        rng = np.random.default_rng([seed, int(fold)])
        inner_fold[train] = assign_folds(training, patients[train], MIN_FOLDS, rng)
        validations = [inner_fold == number for number in np.unique(inner_fold[train])]
        inner = [add_split(rows, train & ~rows) for rows in validations]
        outer.append(OuterFold(0, add_split(test, train), inner))
    tested = {stratum for fold in outer for stratum in strata[fold.test.rows]}
    if tested != set(strata):
        return None
    return NestedSplits(torch.from_numpy(np.stack(masks)), outer, leaves_batches_out=True)


def _assign_batch_folds(sizes: Indices) -> Indices:
    """Assign each batch, largest first, to the fold that has the fewest rows."""
    row_counts, folds = np.zeros(_MAX_FOLDS), np.empty_like(sizes)
    for batch in np.argsort(-sizes, kind="stable"):
        folds[batch] = row_counts.argmin()
        row_counts[folds[batch]] += sizes[batch]
    return folds
