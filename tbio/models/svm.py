"""A support vector classifier with the defaults of R's e1071."""

from itertools import batched, product

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.utils.metaestimators import available_if
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.errors import InputError
from tbio.execution.device import use_full_precision
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.moments import center_columns
from tbio.kernels.svm.chains import Chains, partition_into_chains
from tbio.kernels.svm.class_pairs import compute_class_scores, compute_pair_bounds
from tbio.kernels.svm.dual import NotConvergedError
from tbio.kernels.svm.kernel_function import KERNELS, Kernel
from tbio.kernels.svm.one_vs_one import (
    MAX_ROWS_FOR_SMO,
    PrefixFits,
    fit_linear_prefixes,
    fit_prefixes,
)
from tbio.models.base import Classifier, FoldBatch, build_state
from tbio.models.folds import ClassWeight, PackedFolds, pack_folds, strip_padding
from tbio.models.svm_tasks import SVMWorkload, group_training_pairs

# A cold start costs three times a warm start for a large problem, and twice for a small one.
_CHAIN_LENGTH, _LARGE_CHAIN_LENGTH = 5, 9
_PREDICTION_BLOCK_CELLS, _MIN_PREDICTION_ROWS = 1 << 22, 512


class SVM(Classifier):
    """Soft-margin support vector classifier, one-against-one for more than two classes.

    Parameters
    ----------
    kernel : {"rbf", "linear", "poly"}, default="rbf"
        Kernel function, as LIBSVM defines it.
    C : float, default=1.0
        Cost of a margin violation.
    gamma : float or "auto", default="auto"
        Coefficient of the rbf and poly kernels. "auto" is 1 / n_features.
    degree : int, default=3
        Degree of the poly kernel.
    coef0 : float, default=0.0
        Constant term of the poly kernel.
    tol : float, default=1e-3
        Largest accepted violation of the optimality conditions.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight.
    scale : bool, default=True
        Whether to standardise the features by the training rows. A constant column is then ignored.
    probability : bool, default=True
        Whether ``fit`` calibrates ``predict_proba`` by five-fold cross-validation.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    classes_ : ndarray of shape (n_classes,)
        Class labels.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.arange(20.0).reshape(-1, 1), np.repeat([0, 1], 10)
    >>> tbio.SVM(kernel="linear").fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        kernel: str = "rbf",
        *,
        C: float = 1.0,
        gamma: float | str = "auto",
        degree: int = 3,
        coef0: float = 0.0,
        tol: float = 1e-3,
        class_weight: ClassWeight = None,
        scale: bool = True,
        probability: bool = True,
        device: str = "auto",
    ) -> None:
        self.kernel = kernel
        self.C = C
        self.gamma = gamma
        self.degree = degree
        self.coef0 = coef0
        self.tol = tol
        self.class_weight = class_weight
        self.scale = scale
        self.probability = probability
        self.device = device

    def check_settings(self) -> None:
        self._require("kernel", self.kernel in KERNELS, f"one of {', '.join(KERNELS)}")
        self._require_positive("C")
        self._require_positive("gamma", or_else="auto")
        self._require_count("degree", 1)
        self._require_positive("coef0", or_else=0)
        self._require_positive("tol")
        self._require_class_weight()

    def describe(self) -> str:
        gamma = (
            ""
            if self.kernel == "linear"
            else f", gamma = {'1 / k' if self.gamma == 'auto' else self.gamma}"
        )
        weights = ", classes weighted" if self.class_weight else ""
        return f"a support vector machine ({self.kernel} kernel, C = {self.C:g}{gamma}{weights})"

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        def score_task(task: tuple[slice, list[slice]]) -> Tensor:
            decisions = self._solve_folds(data, batch, *task, self._dtype)[1].decisions
            scores = compute_class_scores(decisions.permute(0, 2, 3, 1), data.n_classes)
            return scores.double().cpu()

        runtime, parts, runs = self._plan_tasks(data, batch, runtime, self._dtype)
        by_part = batched(runtime.map(score_task, list(product(parts, runs))), len(runs))
        return strip_padding((torch.cat(part, 1)[:, : len(batch.sizes)] for part in by_part), batch)

    def _plan_tasks(
        self, data: Dataset, batch: FoldBatch, runtime: Runtime, dtype: torch.dtype
    ) -> tuple[Runtime, list[slice], list[list[slice]]]:
        workload = SVMWorkload.from_batch(data, batch, dtype)
        if self.kernel == "linear":
            return *workload.partition_linear(runtime, len(batch.train)), [[]]
        return workload.partition_chains(runtime, _build_chains(data, batch))

    def _solve_folds(
        self, data: Dataset, batch: FoldBatch, part: slice, rounds: list[slice], dtype: torch.dtype
    ) -> tuple[PackedFolds, PrefixFits]:
        for_gram = self.kernel == "linear" or _is_large(batch)
        folds = pack_folds(
            data, batch, part, self.class_weight, scale=self.scale, for_gram=for_gram
        )
        bounds = compute_pair_bounds(folds.y, (self.C * folds.weights).to(dtype), data.n_classes)
        x = folds.x.add_(self._compute_origin(folds.means))
        groups = group_training_pairs(data, batch.train)
        try:
            if self.kernel == "linear":
                return folds, fit_linear_prefixes(x, *bounds, batch.sizes, self.tol, groups)
            chains = _build_chains(data, batch)
            return folds, fit_prefixes(x, *bounds, chains, rounds, self._kernel, self.tol, groups)
        except NotConvergedError:
            raise InputError(
                "The SVM did not converge. Standardise the features, lower C or raise tol."
            ) from None

    def _compute_origin(self, means: Tensor) -> Tensor:
        """Centring only helps precision, except under a polynomial kernel, which it changes."""
        return means * (self.kernel == "poly" and not self.scale)

    @property
    def _kernel(self) -> Kernel:
        gamma = None if self.gamma == "auto" else float(self.gamma)
        return Kernel(self.kernel, gamma, self.degree, self.coef0)

    @property
    def _dtype(self) -> torch.dtype:
        """Single precision is enough while the margins' terms are far coarser than ``tol``."""
        bounded = self.kernel == "rbf" and self.gamma == "auto"
        min_tolerance = (1e-4 if bounded else 1e-3) * max(self.C, 1)
        is_sufficient = (
            self.scale and (bounded or self.kernel == "linear") and self.tol >= min_tolerance
        )
        return torch.float32 if is_sufficient else torch.float64

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        batch = FoldBatch.from_all_rows(data)
        _, (part,), (rounds,) = self._plan_tasks(data, batch, runtime, torch.float64)
        folds, fits = self._solve_folds(data, batch, part, rounds, torch.float64)
        support = fits.weights[0].any(0)
        vectors, weights = folds.x[0, support], fits.weights[0][:, support]
        means, factors = folds.means[0], folds.factors[0]
        del folds  # as large as the data, like the vectors and their copy in the state
        self.state_ = build_state(
            means=means,
            factors=factors,
            support_vectors=vectors,
            weights=weights,
            # Stored as the intercepts that go with half squared distances in feature space.
            intercepts=fits.intercepts[0] + weights @ self._kernel.compute_diagonal(vectors) / 2,
            n_classes=data.y.new_tensor(data.n_classes),
        )

    @property
    def _needs_calibration(self) -> bool:
        return self.probability

    def _compute_pair_decisions(self, x: Tensor) -> Tensor:
        state = self._get_device_state(x.device)
        support, weights = state["support_vectors"], state["weights"]
        block_rows = max(_PREDICTION_BLOCK_CELLS // max(support.shape), _MIN_PREDICTION_ROWS)
        origin, kernel = self._compute_origin(state["means"]), self._kernel
        parts = (
            center_columns(part, state["means"]).mul_(state["factors"]).add_(origin)
            for part in x.split(block_rows)
        )
        margins = torch.cat([kernel.compute_expansion(part, support, weights) for part in parts])
        return margins + (state["intercepts"] - weights @ kernel.compute_diagonal(support) / 2)

    def _compute_scores(self, x: Tensor) -> Tensor:
        return compute_class_scores(self._compute_pair_decisions(x), int(self.state_["n_classes"]))

    @use_full_precision()
    def pair_decisions(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute the decision value of each one-against-one SVM.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.

        Returns
        -------
        ndarray of shape (n_samples, n_class_pairs)
            Pairs are ordered 0-1, 0-2, 1-2, ...; a positive value favours the later class.
        """
        return self._compute_pair_decisions(self._validate_rows(X)).cpu().numpy()

    @available_if(lambda self: self.probability)
    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        return super().predict_proba(X)


def _is_large(batch: FoldBatch) -> bool:
    return int(batch.train.sum(1).max()) > MAX_ROWS_FOR_SMO


def _build_chains(data: Dataset, batch: FoldBatch) -> Chains:
    """Warm starts save arithmetic but are sequential, so a GPU solves all sizes at once."""
    cpu_length = _LARGE_CHAIN_LENGTH if _is_large(batch) else _CHAIN_LENGTH
    return partition_into_chains(batch.sizes, cpu_length if data.x.is_cpu else 1)
