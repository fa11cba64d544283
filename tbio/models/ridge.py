"""Ridge models for classes, continuous values and survival."""

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.outcome import SurvivalOutcome
from tbio.execution.runtime import Runtime
from tbio.kernels.linear.losses import CoxLoss
from tbio.kernels.linear.ridge import (
    PrefixPenalty,
    fit_cox_prefixes,
    fit_discriminant_prefixes,
    fit_least_squares_prefixes,
    resolve_ridge,
)
from tbio.kernels.statistics.moments import standardize_folds
from tbio.models.base import FoldBatch
from tbio.models.folds import (
    ClassWeight,
    compute_row_weights,
    gather_folds,
    pack_rows,
    partition_folds,
)
from tbio.models.linear import LinearModel

# Keeps collinear covariates, such as the levels of a category, solvable.
_COVARIATE_RIDGE = 1e-6
_AUTO_ALPHAS = {"classes": 2.0, "continuous": 0.5, "survival": 3.0}


class Ridge(LinearModel):
    """Linear discriminant analysis, least squares or Cox regression, with a ridge penalty.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        Ridge that is added to the features' correlation matrix. "auto" is 2 for classes, 0.5 for
        continuous values and 3 for survival, and falls in proportion beyond 500 training rows.
    zero_sum : bool or "auto", default="auto"
        Whether the coefficients of two or more features sum to zero, so that adding a constant to
        a sample leaves its score unchanged. "auto" is true in a study of log abundances.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight.
    outcome : {"classes", "continuous", "survival"}, default="classes"
        What an array ``y`` holds in `fit`. `Survival`, `Continuous` and studies need no setting.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    coef_ : ndarray of shape (1, n_features), (n_classes, n_features) or (n_features,)
        Coefficients of the unscaled features, for two classes, more classes or other outcomes.
    intercept_ : ndarray
        One value for each row of ``coef_``.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X = np.random.default_rng(0).normal(size=(50, 2))
    >>> model = tbio.Ridge(1e-6, outcome="continuous").fit(X, X @ [2, -1])
    >>> model.coef_.round(3).tolist()
    [2.0, -1.0]
    """

    accepts_fold_outcomes = True

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        zero_sum: bool | str = "auto",
        class_weight: ClassWeight = None,
        outcome: str = "classes",
        device: str = "auto",
    ) -> None:
        self.alpha = alpha
        self.zero_sum = zero_sum
        self.class_weight = class_weight
        self.outcome = outcome
        self.device = device

    @property
    def _needs_calibration(self) -> bool:
        return True

    def describe(self) -> str:
        penalty = "" if self.alpha == "auto" else f" of {self.alpha:g}"
        return f"a linear model with a ridge penalty{penalty}"

    def _partition_folds(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[slice]:
        width, row_count = batch.sizes[-1], len(data.x)
        cell_count = (width + len(batch.sizes) * data.n_classes) * (row_count + width) // row_count
        cell_bytes = 64 if data.outcome.kind == "survival" else 16
        return partition_folds(batch, cell_bytes * cell_count, runtime)

    def _fit_prefixes(
        self, data: Dataset, batch: FoldBatch, folds: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Covariates are fitted as leading columns, and then held at their means."""
        outcome, covariates, loss = data.get_fold_outcome(folds), data.adjustment_variables, None
        if isinstance(outcome, SurvivalOutcome):
            is_train, row_count = batch.train[folds].to(data.x.device), batch.train.sum(1).max()
            loss = CoxLoss(outcome.values, outcome.events, data.batches, is_train, int(row_count))
            rows, is_train = loss.rows[:, 0], loss.train[:, 0] > 0
        else:
            rows, is_train = (part.to(data.x.device) for part in pack_rows(batch.train, folds))
        values = torch.cat([covariates[rows].mT, gather_folds(data, batch, folds, rows)], 1)
        x, means, factors = standardize_folds(values.mT, is_train)
        train, genes = is_train[:, None].double(), slice(covariates.shape[1], None)
        y = outcome.values.expand(len(rows), -1).gather(1, rows)
        positions = torch.arange(x.shape[2], device=x.device) - genes.start
        is_gene = positions >= 0
        ridge = resolve_ridge(self.alpha, _AUTO_ALPHAS[outcome.kind], train)
        penalty = PrefixPenalty(
            torch.where(is_gene, ridge, _COVARIATE_RIDGE),
            (positions < positions.new_tensor(batch.sizes)[:, None]).double(),
            factors * is_gene * data.resolve_zero_sum(self.zero_sum),
        )
        if loss is not None:
            coef, intercept = fit_cox_prefixes(x, loss, penalty), x.new_zeros(())
        elif outcome.kind == "continuous":
            coef = fit_least_squares_prefixes(x, y[:, None], train, penalty)
            intercept = (train * y[:, None]).sum(2, keepdim=True) / train.sum(2, keepdim=True)
        else:
            weights = compute_row_weights(y, is_train, self.class_weight, data.n_classes)
            memberships = x.new_zeros(len(x), data.n_classes, x.shape[1])
            memberships.scatter_(1, y[:, None], weights[:, None])
            coef, centroids, log_priors = fit_discriminant_prefixes(x, memberships, penalty)
            intercept = log_priors[:, None] - (coef * centroids[:, None])[..., genes].sum(3) / 2
            coef, intercept = (part - part.mean(2, keepdim=True) for part in (coef, intercept))
        coef, means = (coef * factors[:, None])[..., genes], means[..., genes]
        return coef, intercept - (coef * means[:, None]).sum(3), means
