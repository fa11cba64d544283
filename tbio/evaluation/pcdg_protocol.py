"""The three tests of PCDG-Pred, whose splits take no account of similar sequences."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.outcome import Outcome
from tbio.data.splits import assign_folds, build_fold_masks, draw_holdout_mask
from tbio.evaluation.ifs import score_prefixes
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier

SELF_CONSISTENCY, INDEPENDENT, TEN_FOLD = "self_consistency", "independent", "ten_fold"
_SPLIT_COUNT, _TEST_FRACTION = 10, 0.3


def _draw_masks(outcome: Outcome, seed: int) -> dict[str, tuple[Tensor, Tensor]]:
    """Return the training and test masks of each test."""
    rows = np.arange(len(outcome))
    rng = np.random.default_rng([seed, 1])
    holdouts = torch.stack(
        [draw_holdout_mask(outcome, rows, _TEST_FRACTION, rng) for _ in range(_SPLIT_COUNT)]
    )
    folds = build_fold_masks(assign_folds(outcome, rows, _SPLIT_COUNT, np.random.default_rng(seed)))
    all_rows = torch.ones_like(folds[:1])
    return {
        SELF_CONSISTENCY: (all_rows, all_rows),
        INDEPENDENT: (~holdouts, holdouts),
        TEN_FOLD: (~folds, folds),
    }


def run_pcdg_tests(
    name: str, model: Classifier, data: Dataset, seed: int, runtime: Runtime
) -> dict[str, FoldPredictions]:
    """Score the training rows themselves, ten random 70/30 splits, and ten folds."""
    data, feature_count, predictions = replace(data, groups=None), data.x.shape[1], {}
    columns = torch.arange(feature_count, device="cpu")
    for test, masks in _draw_masks(data.outcome, seed).items():
        with runtime.enter_stage(f"published {name} {test}") as stage:
            predictions[test] = score_prefixes(
                model, data, columns, *masks, [feature_count], stage
            ).select_candidates(0)
    return predictions
