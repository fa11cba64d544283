"""Models of covariates on the outer folds, alone and with the signature's score."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.dataset import Dataset, as_tensor
from tbio.evaluation.nested import NestedSelection
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier, FoldBatch
from tbio.models.logistic import Logistic
from tbio.models.ridge import Ridge


@dataclass(frozen=True)
class CovariateScores:
    alone: FoldPredictions
    with_genes: FoldPredictions


def score_covariates(
    covariates: NDArray[np.float64],
    data: Dataset,
    nested: NestedSelection,
    balance_classes: bool,
    runtime: Runtime,
    model: Classifier | None = None,
) -> CovariateScores:
    """Fit ``model`` on ``covariates[rows, columns]``, then also on the signature's score.

    The default model is logistic, Cox or linear regression, according to the outcome.
    """
    splits, covariate_count = nested.splits, covariates.shape[1]
    scores = [_collect_out_of_fold_scores(nested, fold) for fold in range(len(splits.outer))]
    values = np.hstack([covariates, *(part.numpy() for part in scores)])
    score_columns = np.arange(covariate_count, values.shape[1]).reshape(len(scores), -1)
    columns = np.hstack([np.tile(np.arange(covariate_count), (len(scores), 1)), score_columns])
    train = splits.train[[split.fit_index for split in splits.test_splits]]
    batch = FoldBatch(
        train, splits.test_masks, torch.from_numpy(columns), (covariate_count, columns.shape[1])
    )
    if model is None and data.outcome.kind == "classes":
        model = Logistic(class_weight="balanced" if balance_classes else None)
    # A ridge with the weight of one row keeps one-hot columns and levels without events finite.
    model = Ridge(1 / len(values)) if model is None else model
    stacked = Dataset(as_tensor(values, data.x.device), data.outcome, batches=data.batches)
    predictions = FoldPredictions.from_masks(
        model.score_batch(stacked, batch, runtime), batch.test, data
    )
    return CovariateScores(predictions.select_candidates(0), predictions.select_candidates(1))


def _collect_out_of_fold_scores(nested: NestedSelection, fold: int) -> Tensor:
    """Return each row's scores from a fit that trained on neither it nor the test rows.

    In-sample scores would be optimistic, and the covariates would then get no weight.
    """
    outer, size = nested.splits.outer[fold], nested.held_out.selected_candidates[fold].index
    fold_splits = [outer.test, *outer.inner]
    scores = torch.cat([nested.fits.get_split_scores(split)[size] for split in fold_splits])
    rows = torch.from_numpy(np.concatenate([split.rows for split in fold_splits]))
    # Rows that the fold neither trains nor tests on keep a score of 0.
    scores = scores.new_zeros(len(nested.fits.outcome), scores.shape[1]).index_copy_(
        0, rows, scores
    )
    # Several centred scores sum to 0, so the first is redundant.
    return nested.fits.outcome.center_scores(scores)[:, int(scores.shape[1] > 1) :]
