"""Selection and calibration of one candidate for each outer fold, from its inner folds alone."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from tbio.data.calibration import Calibration, Floats
from tbio.data.splits import NestedSplits
from tbio.evaluation.predictions import FoldPredictions, PredictionsByFit
from tbio.evaluation.size import select_size
from tbio.settings.signature import SizeRule

_BEST = SizeRule("best")


@dataclass(frozen=True)
class SelectedCandidate:
    """The index of the candidate that inner folds selected, and its calibration on them."""

    index: int
    calibration: Calibration

    def calibrate(self, scores: Tensor) -> tuple[Tensor, Tensor]:
        """Return the calibrated outputs and the predictions for ``scores[rows, outputs]``."""
        calibrated = self.calibration(scores.numpy())
        return torch.from_numpy(calibrated), torch.from_numpy(self.calibration.predict(calibrated))


@dataclass(frozen=True)
class HeldOutPredictions:
    """The outer folds' rows, each scored by the candidate that its fold selected."""

    predictions: FoldPredictions
    probabilities: Tensor  # [n, outputs]; the calibrated scores, if the outcome has no classes
    selected_candidates: list[SelectedCandidate]

    def summarize_metrics(self) -> dict[str, float]:
        """Return the metrics of ``predictions`` and those of their calibration."""
        calibration = self.predictions.outcome.compute_calibration_metrics(self.probabilities)
        return self.predictions.summarize_metrics() | calibration


def fit_calibration_parameters(inner: FoldPredictions) -> tuple[Floats, Floats]:
    """Return each candidate's slope and offsets. Repeated folds do not add to the total weight."""
    weights = np.full(len(inner.rows), len(inner.rows.unique()) / len(inner.rows))
    return inner.outcome.fit_calibration_parameters(inner.scores.numpy(), weights)


def select_candidate(
    inner: FoldPredictions,
    balance_classes: bool,
    rule: SizeRule = _BEST,
    sizes: Sequence[int] | None = None,
) -> SelectedCandidate:
    """Select a candidate of ``inner`` by ``rule``, and calibrate it. ``sizes`` default to 1..n."""
    index = select_size(rule, inner, sizes or range(1, len(inner.scores) + 1), balance_classes)
    (slope,), (offsets,) = fit_calibration_parameters(
        inner.select_candidates(slice(index, index + 1))
    )
    calibration = inner.outcome.build_calibration(float(slope), offsets, balance_classes)
    return SelectedCandidate(index, calibration)


def select_within_folds(
    fits: PredictionsByFit,
    splits: NestedSplits,
    balance_classes: bool,
    rule: SizeRule = _BEST,
    *,
    sizes: Sequence[int] | None = None,
    inner: Iterable[FoldPredictions] | None = None,
) -> HeldOutPredictions:
    """Run `select_candidate` for each outer fold, and score its test rows with the result.

    ``inner`` replaces the predictions of each outer fold's inner folds.
    """
    if inner is None:
        inner = (fits.concatenate_splits(fold.inner) for fold in splits.outer)
    selected = [select_candidate(fold, balance_classes, rule, sizes) for fold in inner]
    outer = fits.concatenate_splits(splits.test_splits, [candidate.index for candidate in selected])
    fold_scores = outer.scores.split([len(split.rows) for split in splits.test_splits])
    outputs = map(SelectedCandidate.calibrate, selected, fold_scores)
    calibrated, predicted = map(torch.cat, zip(*outputs, strict=True))
    return HeldOutPredictions(replace(outer, predicted=predicted), calibrated, selected)
