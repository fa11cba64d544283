"""The interface that every kind of outcome implements."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import special
from torch import Tensor

from tbio.data.calibration import (
    Calibration,
    Floats,
    LinearCalibration,
)
from tbio.errors import InputError
from tbio.kernels.statistics.correlation import compute_correlations
from tbio.kernels.statistics.moments import build_class_statistics, count_block_items

Indices = NDArray[np.intp]
ColumnStatistics = Callable[[Tensor], tuple[Tensor, ...]]


@dataclass(frozen=True, eq=False)
class Outcome(ABC):
    """One outcome for each row. Models score it with ``scores[..., rows, output_count]``."""

    kind: ClassVar[str]
    # The metric that a verdict quotes, and its value by chance.
    headline_metric: ClassVar[str]
    chance_level: ClassVar[float] = 0.5
    # The metric in which a method is compared with `predict_trivially`.
    prediction_metric: ClassVar[str]
    # The heading of a table's column of `predict`.
    prediction_name: ClassVar[str] = "prediction"
    # The lower bound of each metric. The upper bound, 1, is the best value.
    metric_minimums: ClassVar[Mapping[str, float]]

    values: Tensor

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        rows = rows.to(self.values.device) if isinstance(rows, Tensor) else rows
        return self._map_tensors(lambda tensor: tensor[rows])

    def to(self, device: torch.device | str) -> Self:
        return self._map_tensors(lambda tensor: tensor.to(device))

    def _map_tensors(self, function: Callable[[Tensor], Tensor]) -> Self:
        tensors = {name: function(value) for name, value in self._get_tensors().items()}
        return replace(self, **tensors)

    def _get_tensors(self) -> dict[str, Tensor]:
        return {name: value for name, value in vars(self).items() if isinstance(value, Tensor)}

    @property
    def output_count(self) -> int:
        return 1

    @property
    @abstractmethod
    def strata(self) -> Indices:
        """The stratum of each row, numbered from 0. Folds keep the strata in proportion."""

    @abstractmethod
    def count_max_folds(self, patients: Indices) -> int:
        """Return the most folds for which every test fold can be scored."""

    def permute_rows(self, patients: Indices, rng: np.random.Generator) -> Self:
        """Return the outcome in the order of one of `draw_permutations`."""
        return self.reorder_rows(self.draw_permutations(patients, 1, rng)[0])

    def reorder_rows(self, rows: Tensor) -> Self:
        """Give each row the outcome of ``rows[..., n]``. A row stays in its batch."""
        return self.map_responses(lambda part: part[rows])

    def map_responses(self, function: Callable[[Tensor], Tensor]) -> Self:
        """Apply ``function`` to each tensor that is predicted, which the batches are not."""
        return replace(self, **{key: function(part) for key, part in self._get_responses().items()})

    def _get_responses(self) -> dict[str, Tensor]:
        return {name: part for name, part in self._get_tensors().items() if name != "batches"}

    def find_distinct_responses(self) -> tuple[Indices, Indices]:
        """Return the first row of each distinct response, and each row's index among those."""
        columns = np.column_stack([tensor.cpu() for tensor in self._get_responses().values()])
        return np.unique(columns, return_index=True, return_inverse=True, axis=0)[1:]

    def to_columns(self, classes: NDArray[Any]) -> dict[str, NDArray[Any]]:
        """Return the observed outcome as columns of a table. ``classes`` names class indices."""
        values = self.values.numpy()
        return {"truth": classes[values] if len(classes) else values}

    def draw_permutations(self, patients: Indices, count: int, rng: np.random.Generator) -> Tensor:
        """Return row indices ``[count, rows]`` that permute the outcome.

        They permute within patients who have several values, and among all other patients.
        """
        first_row, codes = self.find_distinct_responses()
        code_of_patient = np.empty(patients.max() + 1, dtype=codes.dtype)
        code_of_patient[patients] = codes
        mixed = np.unique(patients[code_of_patient[patients] != codes])
        uniform = np.setdiff1d(patients, mixed)
        uniform_codes = code_of_patient[uniform]
        mixed_rows = [np.flatnonzero(patients == patient) for patient in mixed]
        permutations = np.empty((count, len(patients)), dtype=codes.dtype)
        for permuted in permutations:
            code_of_patient[uniform] = rng.permutation(uniform_codes)
            permuted[:] = code_of_patient[patients]
            for rows in mixed_rows:
                permuted[rows] = rng.permutation(codes[rows])
        return torch.from_numpy(first_row[permutations])

    def list_contrasts(self) -> list["Outcome"]:
        """Return the one-dimensional outcomes that together make up this one."""
        return [self]

    def compute_associations(self, x: Tensor, *, ranked: bool = False) -> Tensor:
        """Return the signed univariate score of each column of ``x[rows, columns]``.

        It is on the scale of a correlation, and is defined for each of `list_contrasts`.
        For ``outcome[draw_permutations(...)]`` the result is ``[count, columns]``.
        """
        blocks = x.split(count_block_items(x, len(x)), dim=1)
        return torch.cat([self._associate_block(block, ranked) for block in blocks], -1)

    def _associate_block(self, x: Tensor, ranked: bool) -> Tensor:
        return compute_correlations(x, self.values.double(), ranked=ranked)

    def compute_null_residuals(self) -> Tensor:
        """Return ``[contrasts, rows]``, whose products with a column are its score statistics."""
        return (self.values - self.values.mean())[None]

    def build_column_statistics(
        self, rows: Tensor, is_padding: Tensor, sizes: list[int], dtype: torch.dtype
    ) -> ColumnStatistics:
        """Return the function that screens a block ``x[rows]``, which it may overwrite.

        Each column of ``rows[n, folds]`` holds a fold's ``sizes`` rows, and then padding. For each
        fold and column it gives the missing count, mean, unsigned univariate score and a hash.
        """
        summarize = build_class_statistics(is_padding.long(), sizes, 1, dtype)
        outcomes = [self[rows[:size, fold]] for fold, size in enumerate(sizes)]

        def compute_statistics(x: Tensor) -> tuple[Tensor, ...]:
            associations = [
                outcome.compute_associations(x[: len(outcome), fold].contiguous())
                for fold, outcome in enumerate(outcomes)
            ]
            missing_counts, means, _, fingerprints = summarize(x)
            return missing_counts, means, torch.stack(associations).abs_().float(), fingerprints

        return compute_statistics

    @property
    def min_group_size(self) -> int:
        """The size of the smallest group of rows to which a marker may be specific."""
        return len(self)

    def compute_p_values(self, associations: Tensor) -> Tensor:
        """Return the two-sided p-value of each of `compute_associations`."""
        p_values = self._compute_tail(associations.double().abs().cpu().numpy())
        return torch.from_numpy(p_values).to(associations.device)

    def _compute_tail(self, magnitudes: NDArray[np.float64]) -> NDArray[np.float64]:
        half_dof = max(len(self) - 2, 1e-9) / 2
        return np.asarray(special.betainc(half_dof, 0.5, 1 - magnitudes.clip(max=1) ** 2))

    @abstractmethod
    def compute_concordance(self, scores: Tensor) -> Tensor:
        """Return AUROC, the C-index or (1 + Spearman's r) / 2 of each of ``scores[rows, columns]``.

        All are 0.5 by chance and 1 at best, and NaN if no two rows differ in their outcome.
        """

    @property
    def is_comparable(self) -> bool:
        """Whether any two rows differ in their outcome, which ranking metrics need."""
        return len(self.values.unique()) > 1

    def predict(self, scores: Tensor) -> Tensor:
        """Return the uncalibrated prediction ``[..., rows]`` for ``scores``."""
        return scores[..., 0]

    def predict_trivially(self) -> Tensor:
        """Return the best constant prediction ``[rows]``."""
        return torch.zeros_like(self.values, dtype=torch.float64)

    def compute_pooled_metrics(self, predicted: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Return the metrics of ``predicted[..., rows]`` that may be pooled over folds."""
        return {}

    @abstractmethod
    def compute_ranking_metrics(self, scores: Tensor, weights: Tensor) -> dict[str, Tensor]:
        """Return the metrics that compare ``scores`` between rows, and so need one model's."""

    @abstractmethod
    def compute_losses(self, scores: Tensor) -> Tensor:
        """Return each row's loss ``[..., rows]``."""

    def compute_mean_loss(self, scores: Tensor, balance_classes: bool) -> Tensor:
        """Return each candidate's loss, which breaks the ties of a metric on small folds."""
        return self.compute_losses(scores).mean(-1)

    def compute_calibrated_loss(self, calibrated: Tensor, balance_classes: bool) -> Tensor:
        """Return `compute_mean_loss` for the output of a calibration."""
        return self.compute_mean_loss(calibrated, balance_classes)

    def resolve_metric(self, metric: str) -> str:
        """Return ``metric``, or the headline metric for ``"auto"``."""
        if metric != "auto" and metric not in self.metric_minimums:
            raise InputError(
                f"`metric={metric}` does not apply to this outcome ({self.kind}). "
                f"Use one of {', '.join(self.metric_minimums)}."
            )
        return self.headline_metric if metric == "auto" else metric

    def count_effective_patients(self, patients: Tensor) -> dict[str, float]:
        """Return each metric's maximum effective sample size, given each row's patient."""
        return dict.fromkeys(self.metric_minimums, len(patients.unique()))

    def center_scores(self, scores: Tensor) -> Tensor:
        """Remove from ``scores`` any shift within a row that does not affect its prediction."""
        return scores

    def fit_calibration_parameters(self, scores: Floats, weights: Floats) -> tuple[Floats, Floats]:
        """Return the slopes and offsets for ``scores[candidates, rows, outputs]``.

        The default is the identity, which suits scores that only rank the rows.
        """
        return np.ones(len(scores)), np.zeros((len(scores), 1))

    def build_calibration(self, slope: float, offsets: Floats, balanced: bool) -> Calibration:
        """Return the calibration for one candidate of `fit_calibration_parameters`."""
        return LinearCalibration(slope, tuple(offsets.tolist()))

    def fit_constant(self) -> Tensor:
        """Return the best constant calibrated output ``[outputs]``."""
        return self.predict_trivially()[:1]

    def compute_scoring_rules(self, calibrated: Tensor) -> dict[str, float]:
        """Return the metrics that need ``calibrated[rows, outputs]``, such as the Brier score."""
        return {}

    def compute_calibration_metrics(self, calibrated: Tensor) -> dict[str, float]:
        """Return `compute_scoring_rules`, and any measure of miscalibration."""
        return self.compute_scoring_rules(calibrated)
