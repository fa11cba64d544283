"""The lasso problems of a dataset's folds, which the ranker and the model both solve."""

from dataclasses import dataclass

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.outcome import SurvivalOutcome
from tbio.kernels.linear.lasso import LassoSolver
from tbio.kernels.linear.likelihoods import (
    Derivatives,
    build_cox_derivatives,
    build_gaussian_derivatives,
    build_logistic_derivatives,
)
from tbio.kernels.statistics.moments import count_block_items, standardize_folds

# The rounding of a matrix product depends on its shape, so tasks do not follow the chunk size.
_MAX_FOLDS_PER_TASK, _MAX_CELLS_PER_TASK = 8, 1 << 22


def count_folds_per_task(row_count: int, feature_count: int) -> int:
    return min(max(_MAX_CELLS_PER_TASK // (row_count * feature_count), 1), _MAX_FOLDS_PER_TASK)


@dataclass(frozen=True)
class LassoFolds:
    """Each fold's likelihood, with features and continuous values standardised as in glmnet."""

    x: Tensor  # [folds, rows, features]; 0 in test rows
    means: Tensor  # [folds, 1, features]
    factors: Tensor  # [folds, 1, features]: what the centred values were multiplied by
    unpenalized: Tensor  # [folds, rows, columns], starting with the intercept
    compute_derivatives: Derivatives
    output_count: int  # 1 for two classes
    target_scales: Tensor  # [folds]: the standard deviation of a continuous outcome, or else 1

    @classmethod
    def from_dataset(cls, data: Dataset, values: Tensor, weights: Tensor) -> "LassoFolds":
        """``values`` are ``[folds, rows, features]``; ``weights[folds, rows]`` are 0 if tested."""
        is_train, outcome = weights > 0, data.outcome
        blocks = values.split(count_block_items(values, 4 * is_train.numel()), 2)
        parts = [standardize_folds(block.double(), is_train) for block in blocks]
        x, means, factors = (torch.cat(part, 2) for part in zip(*parts, strict=True))
        weights, scales, output_count = weights[:, None], x.new_ones(len(x)), 1
        variables = data.adjustment_variables
        if isinstance(outcome, SurvivalOutcome):
            derivatives = build_cox_derivatives(data.y, outcome.events, data.batches, weights)
            if data.batches is not None:
                # The likelihood ignores each stratum's level, but its diagonal Hessian does not.
                indicators = data.batches[:, None] == data.batches.unique()[1:]
                variables = torch.cat([variables, indicators.double()], 1)
        elif outcome.kind == "continuous":
            targets = data.y[:, None].expand(len(x), -1, -1)
            inverse_scales = standardize_folds(targets, is_train)[2]
            inverse_scales = inverse_scales.where(inverse_scales > 0, 1)
            derivatives = build_gaussian_derivatives(targets.mT * inverse_scales, weights)
            scales = 1 / inverse_scales.flatten()
        else:
            indicators = torch.stack([part.values.double() for part in outcome.list_contrasts()])
            derivatives = build_logistic_derivatives(indicators, weights)
            output_count = len(indicators)
        columns = [is_train[:, :, None].double()]
        if variables.numel():
            columns.append(standardize_folds(variables.expand(len(x), -1, -1), is_train)[0])
        return cls(x, means, factors, torch.cat(columns, 2), derivatives, output_count, scales)

    def create_solver(
        self, feature_count: int, l1_ratio: float, zero_sum: bool, tolerance: float
    ) -> LassoSolver:
        """Return a solver for the first ``feature_count`` features. One alone is unconstrained."""
        return LassoSolver(
            self.x[:, :, :feature_count],
            self.unpenalized,
            self.compute_derivatives,
            self.output_count,
            l1_ratio=l1_ratio,
            constraint=self.factors[:, 0, :feature_count]
            if zero_sum and feature_count > 1
            else None,
            tolerance=tolerance,
        )
