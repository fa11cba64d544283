"""Baselines on the outer folds: a constant, and random signatures."""

from itertools import batched

import numpy as np
import torch

from tbio.data.dataset import Dataset
from tbio.data.splits import NestedSplits
from tbio.evaluation.corrected_folds import score_folds
from tbio.evaluation.nested import NestedSelection
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier, FoldBatch


def score_trivial_baseline(data: Dataset, splits: NestedSplits) -> dict[str, float]:
    """Return the metrics of `FoldPredictions.predict_trivially` on the outer folds.

    Scoring rules, such as ``brier``, are those of a constant fitted on each fold's training rows.
    """
    outcome, tests = data.outcome.to("cpu"), splits.test_splits
    constants = [
        outcome[splits.train[split.fit_index]].fit_constant().expand(len(split.rows), -1)
        for split in tests
    ]
    outer = FoldPredictions.from_masks(constants, splits.test_masks, data)
    scoring_rules = outer.outcome.compute_scoring_rules(outer.scores)
    return outer.predict_trivially().summarize_metrics() | scoring_rules


def score_random_signatures(
    model: Classifier,
    data: Dataset,
    nested: NestedSelection,
    draws: int,
    seed: int,
    runtime: Runtime,
) -> FoldPredictions:
    """Fit as many random features as each fold selected, with one candidate for each draw."""
    by_name = data.columns_by_name.cpu().numpy()
    fits = [split.fit_index for split in nested.splits.test_splits]
    sizes = [len(signature) for signature in nested.signatures]
    unusable = [
        nested.rankings[fit].order[max(nested.rankings[fit].n_usable, size) :].numpy()
        for fit, size in zip(fits, sizes, strict=True)
    ]
    prefix_length = max(sizes) + max(map(len, unusable))
    # A draw is one order of all features, so that its signature is nearly equal in every fold.
    rngs = (np.random.default_rng([seed, draw]) for draw in range(draws))
    orders = np.stack([by_name[rng.permutation(len(by_name))[:prefix_length]] for rng in rngs])
    train, test = nested.splits.train[fits], nested.splits.test_masks
    scores: dict[int, torch.Tensor] = {}
    for size in sorted(set(sizes)):
        folds = [fold for fold, fold_size in enumerate(sizes) if fold_size == size]
        is_usable = np.stack([np.isin(orders, unusable[fold], invert=True) for fold in folds])
        is_drawn = is_usable & (is_usable.cumsum(2) <= size)
        columns = np.broadcast_to(orders, is_drawn.shape)[is_drawn].reshape(-1, size)
        fold_of_fit = torch.tensor(folds).repeat_interleave(draws)
        batch = FoldBatch(train[fold_of_fit], test[fold_of_fit], torch.from_numpy(columns), (size,))
        results = batched(score_folds(model, data, batch, runtime), draws)
        scores |= dict(zip(folds, map(torch.cat, results), strict=True))
    return FoldPredictions.from_masks([scores[fold] for fold in sorted(scores)], test, data)
