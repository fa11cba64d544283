"""Out-of-fold scores, and the one set of rules that turns them into metrics."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import pandas as pd
import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.outcome import Outcome
from tbio.data.splits import EvaluationSplit


@dataclass(frozen=True)
class FoldPredictions:
    """The test rows of several folds, one after another. A row recurs if folds were repeated."""

    scores: Tensor  # [..., n, outputs]; leading axes are candidates, such as signature sizes
    predicted: Tensor  # [..., n]
    rows: Tensor  # [n]
    outcome: Outcome  # [n]
    fold: Tensor  # [n], ascending
    leave_one_out: bool

    @classmethod
    def from_folds(
        cls, scores: Sequence[Tensor], rows: Sequence[Tensor], outcome: Outcome, patients: Tensor
    ) -> "FoldPredictions":
        """Concatenate each fold's ``scores[..., rows, outputs]``, without calibration."""
        joined, all_rows = torch.cat(list(scores), -2), torch.cat(list(rows))
        fold = torch.cat([torch.full_like(part, number) for number, part in enumerate(rows)])
        leave_one_out = all(len(patients[part].unique()) == 1 for part in rows)
        return cls(
            joined, outcome.predict(joined), all_rows, outcome[all_rows], fold, leave_one_out
        )

    @classmethod
    def from_masks(cls, scores: Sequence[Tensor], test: Tensor, data: Dataset) -> "FoldPredictions":
        """Run `from_folds` for the rows ``test[folds, rows]`` of ``data``."""
        rows = [mask.nonzero()[:, 0] for mask in test]
        return cls.from_folds(scores, rows, data.outcome.to("cpu"), torch.from_numpy(data.patients))

    @property
    def y(self) -> Tensor:
        return self.outcome.values

    def select_candidates(self, index: int | slice) -> "FoldPredictions":
        return replace(self, scores=self.scores[index], predicted=self.predicted[index])

    def select_rows(self, mask: Tensor) -> "FoldPredictions":
        """Return the entries for which ``mask[n]`` is true."""
        scores, predicted = self.scores[..., mask, :], self.predicted[..., mask]
        rows, outcome, fold = self.rows[mask], self.outcome[mask], self.fold[mask]
        return FoldPredictions(scores, predicted, rows, outcome, fold, self.leave_one_out)

    def predict_trivially(self) -> "FoldPredictions":
        """Return the trivial baseline on these rows, such as the majority class.

        Its prediction is the same in every fold. That of a fold's training rows is anticorrelated
        with its test rows: it has accuracy 0 under leave-one-out on balanced classes.
        """
        scores = self.scores.new_zeros(self.scores.shape[-2:])
        return replace(self, scores=scores, predicted=self.outcome.predict_trivially())

    @cached_property
    def ranking_groups(self) -> list[slice]:
        """The slices within which scores are compared.

        Scores of different models are not comparable, so those are the folds. They are pooled
        only in leave-one-out, or where the outcome is constant within most folds.
        """
        ends = self.fold.bincount().cumsum(0).tolist()
        folds = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
        comparable = [fold for fold in folds if self.outcome[fold].is_comparable]
        return (
            [slice(None)] if self.leave_one_out or 2 * len(comparable) <= len(folds) else comparable
        )

    def compute_metrics(self, weights: Tensor | None = None) -> dict[str, Tensor]:
        """Return pooled metrics, and ranking metrics averaged over `ranking_groups`."""
        if weights is None:
            return dict(self._unweighted_metrics)
        metrics = self.outcome.compute_pooled_metrics(self.predicted, weights.double())
        by_group = [
            self.outcome[group].compute_ranking_metrics(
                self.scores[..., group, :], weights[..., group]
            )
            for group in self.ranking_groups
        ]
        for name in by_group[0]:
            metrics[name] = torch.stack([group[name] for group in by_group]).nanmean(0)
        return metrics

    @cached_property
    def _unweighted_metrics(self) -> dict[str, Tensor]:
        return self.compute_metrics(torch.ones_like(self.y, dtype=torch.uint8))

    def summarize_metrics(self) -> dict[str, float]:
        """The metrics as numbers, averaged over any candidates."""
        return {name: float(values.mean()) for name, values in self.compute_metrics().items()}

    def compute_curve(self, sizes: Sequence[int]) -> pd.DataFrame:
        """The metrics of one candidate per size, indexed by k."""
        metrics = self.compute_metrics()
        columns = {name: metrics[name].numpy() for name in self.outcome.metric_minimums}
        return pd.DataFrame(columns, index=pd.Index(sizes, name="k"))


@dataclass(frozen=True)
class PredictionsByFit:
    """For each training mask, the scores ``[candidates, rows left out, outputs]`` of its fit."""

    scores: Sequence[Tensor]
    train: Tensor
    outcome: Outcome
    patients: Tensor

    def get_split_scores(self, split: EvaluationSplit) -> Tensor:
        position = (~self.train[split.fit_index]).cumsum(0) - 1
        return self.scores[split.fit_index][:, position[split.rows]]

    def concatenate_splits(
        self, splits: Sequence[EvaluationSplit], indices: Sequence[int] | None = None
    ) -> FoldPredictions:
        """Return ``splits`` as folds, with all candidates or one of ``indices`` for each."""
        scores = [self.get_split_scores(split) for split in splits]
        if indices is not None:
            scores = [part[index] for part, index in zip(scores, indices, strict=True)]
        rows = [torch.from_numpy(split.rows) for split in splits]
        return FoldPredictions.from_folds(scores, rows, self.outcome, self.patients)
