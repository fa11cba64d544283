"""Nested cross-validation: a ranking and a signature size for each outer fold."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.ranking import Ranking
from tbio.data.splits import EvaluationSplit, NestedSplits
from tbio.evaluation.corrected_folds import rank_folds, score_folds
from tbio.evaluation.predictions import FoldPredictions, PredictionsByFit
from tbio.evaluation.selection import (
    HeldOutPredictions,
    SelectedCandidate,
    fit_calibration_parameters,
    select_candidate,
    select_within_folds,
)
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier, FoldBatch
from tbio.rankers.base import Ranker
from tbio.settings.signature import SizeRule


@dataclass(frozen=True)
class SignaturePipeline:
    """A ranker, a model that is fitted on each prefix of the ranking, and a rule for the size."""

    ranker: Ranker
    model: Classifier
    sizes: tuple[int, ...]
    size_rule: SizeRule
    balance_classes: bool

    def limit_sizes(self, predictions: FoldPredictions, usable_count: int) -> FoldPredictions:
        """Drop the sizes above ``usable_count``, the number of features that passed screening."""
        size_count = max(1, int(np.searchsorted(self.sizes, usable_count, side="right")))
        return predictions.select_candidates(slice(size_count))

    def select_candidate(self, inner: FoldPredictions, usable_count: int) -> SelectedCandidate:
        """Select and calibrate a size of at most ``usable_count``."""
        inner = self.limit_sizes(inner, usable_count)
        return select_candidate(inner, self.balance_classes, self.size_rule, self.sizes)


@dataclass(frozen=True)
class NestedSelection:
    """A `SignaturePipeline` run on every training mask of ``splits``."""

    splits: NestedSplits
    rankings: list[Ranking]
    fits: PredictionsByFit
    held_out: HeldOutPredictions
    signatures: list[Tensor]  # the features of each outer fold

    def compute_curve(self, sizes: Sequence[int]) -> pd.DataFrame:
        """Return the held-out metrics of each size.

        Each size is calibrated on each fold's inner folds, as if that fold had selected it.
        """
        predicted = []
        for fold, selected in zip(
            self.splits.outer, self.held_out.selected_candidates, strict=True
        ):
            slopes, offsets = fit_calibration_parameters(self.fits.concatenate_splits(fold.inner))
            scores = self.fits.get_split_scores(fold.test).numpy()
            logits = slopes[:, None, None] * scores + offsets[:, None]
            predicted.append(selected.calibration.predict(selected.calibration.apply_link(logits)))
        outer = self.fits.concatenate_splits(self.splits.test_splits)
        return replace(outer, predicted=torch.from_numpy(np.hstack(predicted))).compute_curve(sizes)

    def select_final(
        self, pipeline: SignaturePipeline, ranking: Ranking
    ) -> tuple[SelectedCandidate, pd.DataFrame]:
        """Return the size for the ``ranking`` of all rows, and the curve of the usable sizes.

        The outer folds serve as the inner folds of the final model.
        """
        tests = self.splits.test_splits
        usable_count = min(ranking.n_usable, count_min_usable_features(self.rankings, tests))
        selected = pipeline.select_candidate(self.fits.concatenate_splits(tests), usable_count)
        return selected, self.compute_curve(pipeline.sizes).loc[: max(usable_count, 1)]


def select_nested(
    pipeline: SignaturePipeline, data: Dataset, splits: NestedSplits, runtime: Runtime
) -> NestedSelection:
    """Rank, fit and select a size within each outer fold of ``splits``."""
    with runtime.enter_stage("ranking within folds") as stage:
        rankings = rank_folds(pipeline.ranker, data, splits.train, stage)
    with runtime.enter_stage("models within folds") as stage:
        batch = build_fold_batch(pipeline, data, splits, rankings)
        scores = score_folds(pipeline.model, data, batch, stage)
        return select_scored(pipeline, data, splits, rankings, scores)


def build_fold_batch(
    pipeline: SignaturePipeline, data: Dataset, splits: NestedSplits, rankings: list[Ranking]
) -> FoldBatch:
    """Return the fits of `select_nested`, given the ranking of each training mask."""
    promoted = (ranking.promote_columns(data.forced_columns) for ranking in rankings)
    columns = torch.stack([ranking.order[: pipeline.sizes[-1]] for ranking in promoted])
    return FoldBatch(splits.train, ~splits.train, columns, pipeline.sizes)


def select_scored(
    pipeline: SignaturePipeline,
    data: Dataset,
    splits: NestedSplits,
    rankings: list[Ranking],
    scores: list[Tensor],
) -> NestedSelection:
    """Finish `select_nested`, given the model's ``scores`` for `build_fold_batch`."""
    sizes = pipeline.sizes
    rankings = [ranking.promote_columns(data.forced_columns) for ranking in rankings]
    fits = PredictionsByFit(
        scores, splits.train, data.outcome.to("cpu"), torch.from_numpy(data.patients)
    )
    inner = (
        pipeline.limit_sizes(
            fits.concatenate_splits(fold.inner),
            count_min_usable_features(rankings, [fold.test, *fold.inner]),
        )
        for fold in splits.outer
    )
    held_out = select_within_folds(
        fits, splits, pipeline.balance_classes, pipeline.size_rule, sizes=sizes, inner=inner
    )
    signatures = [
        rankings[split.fit_index].order[: sizes[selected.index]]
        for split, selected in zip(splits.test_splits, held_out.selected_candidates, strict=True)
    ]
    return NestedSelection(splits, rankings, fits, held_out, signatures)


def count_min_usable_features(
    rankings: Sequence[Ranking], splits: Sequence[EvaluationSplit]
) -> int:
    return min(rankings[split.fit_index].n_usable for split in splits)
