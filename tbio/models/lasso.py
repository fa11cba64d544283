"""The lasso and the elastic net, for classes, continuous values and survival."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from tbio.data.dataset import Dataset
from tbio.data.lasso_folds import LassoFolds, count_folds_per_task
from tbio.errors import InputError
from tbio.execution.runtime import Runtime
from tbio.models.base import FoldBatch
from tbio.models.folds import ClassWeight, compute_row_weights
from tbio.models.linear import LinearModel

_AUTO_PENALTY_FRACTION = 0.1


class Lasso(LinearModel):
    """Logistic, multinomial, least-squares or Cox regression with an L1 or elastic-net penalty.

    The objective is glmnet's: the mean loss plus ``alpha`` times the penalty on the coefficients
    of standardised features. Tied event times follow Efron's method.

    Parameters
    ----------
    alpha : float or "auto", default="auto"
        Strength of the penalty, glmnet's lambda. "auto" is a tenth of the strength that sets
        every coefficient to zero.
    l1_ratio : float, default=1.0
        Fraction of the penalty that is L1, glmnet's alpha: 1 is the lasso.
    tol : float, default=1e-4
        Largest accepted violation of the optimality conditions, relative to the L1 penalty.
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
    >>> X = np.random.default_rng(0).normal(size=(200, 4))
    >>> model = tbio.Lasso(0.01, outcome="continuous").fit(X, X @ [2, 0, 0, -1])
    >>> model.coef_.round(1).tolist()
    [2.0, 0.0, 0.0, -1.0]
    """

    shares_work_between_sizes = False

    def __init__(
        self,
        alpha: float | str = "auto",
        *,
        l1_ratio: float = 1.0,
        tol: float = 1e-4,
        zero_sum: bool | str = "auto",
        class_weight: ClassWeight = None,
        outcome: str = "classes",
        device: str = "auto",
    ) -> None:
        self.alpha = alpha
        self.l1_ratio = l1_ratio
        self.tol = tol
        self.zero_sum = zero_sum
        self.class_weight = class_weight
        self.outcome = outcome
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        self._require_positive("l1_ratio")
        self._require("l1_ratio", self.l1_ratio <= 1, "at most 1")
        self._require_positive("tol")

    def describe(self) -> str:
        name = "a lasso" if self.l1_ratio == 1 else "an elastic-net"
        penalty = "" if self.alpha == "auto" else f" of {self.alpha:g}"
        return f"a linear model with {name} penalty{penalty}"

    def _partition_folds(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[slice]:
        step = count_folds_per_task(len(data.y), batch.sizes[-1])
        return [slice(start, start + step) for start in range(0, len(batch.train), step)]

    def _fit_prefixes(
        self, data: Dataset, batch: FoldBatch, folds: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        is_train = batch.train[folds].to(data.x.device)
        values = data.x.T[batch.columns[folds, : batch.sizes[-1]].to(data.x.device)].mT
        class_weight = self.class_weight if data.outcome.kind == "classes" else None
        labels = data.y.expand_as(is_train)
        weights = compute_row_weights(labels, is_train, class_weight, data.n_classes)
        problems = LassoFolds.from_dataset(data, values, weights)
        fits = [self._fit_prefix(data, problems, size) for size in batch.sizes]
        coef, intercept = (torch.stack(parts, 1) for parts in zip(*fits, strict=True))
        return coef, intercept, problems.means

    def _fit_prefix(self, data: Dataset, folds: LassoFolds, size: int) -> tuple[Tensor, Tensor]:
        """Return ``coef[folds, outputs, features]``, which is 0 beyond ``size``, and intercepts."""
        zero_sum, scales = data.resolve_zero_sum(self.zero_sum), folds.target_scales[:, None]
        solver = folds.create_solver(size, self.l1_ratio, zero_sum, self.tol)
        if self.alpha == "auto":
            solver.solve(_AUTO_PENALTY_FRACTION * solver.max_penalties)
        else:
            solver.solve(float(self.alpha) / folds.target_scales)
        if not solver.converged.all():
            raise InputError("The lasso did not converge. Raise `alpha` or `tol`.")
        coef = solver.compute_feasible_coefficients() * folds.factors[:, :, :size]
        intercept = solver.unpenalized_coefficients[:, :, 0] * (data.outcome.kind != "survival")
        intercept = intercept - (coef * folds.means[:, :, :size]).sum(2)
        if data.n_classes == 2:
            coef, intercept = (torch.cat([-part, part], 1) / 2 for part in (coef, intercept))
        elif data.n_classes > 2:
            intercept = intercept - intercept.mean(1, keepdim=True)
        return pad(coef * scales[:, :, None], (0, folds.x.shape[2] - size)), intercept * scales
