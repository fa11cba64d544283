"""Logistic regression with a ridge penalty."""

from collections.abc import Iterator, Sequence
from itertools import batched

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.errors import InputError
from tbio.execution.runtime import Runtime
from tbio.kernels.linear.logistic import compute_logits, solve_logistic
from tbio.kernels.svm.dual import NotConvergedError
from tbio.models.folds import ClassWeight, PackedFolds
from tbio.models.packed import PackedClassifier, State

# Longer runs take more arithmetic, but fewer steps and so fewer launches.
_CPU_SIZES_PER_BATCH, _GPU_SIZES_PER_BATCH = 25, 125
_SECONDS_PER_VALUE = 8e-8


class Logistic(PackedClassifier):
    """Ridge logistic regression, multinomial for more than two classes.

    Parameters
    ----------
    C : float or "auto", default=1.0
        Inverse of the ridge penalty. "auto" is 1 / n_features, which suits many weak features. The
        intercept is not penalised.
    tol : float, default=1e-4
        Largest accepted gradient, in standard errors of the coefficients.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight.
    scale : bool, default=True
        Whether to standardise the features by the training rows. A constant column is then ignored.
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
    >>> tbio.Logistic().fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        C: float | str = 1.0,
        *,
        tol: float = 1e-4,
        class_weight: ClassWeight = None,
        scale: bool = True,
        device: str = "auto",
    ) -> None:
        self.C = C
        self.tol = tol
        self.class_weight = class_weight
        self.scale = scale
        self.device = device

    def check_settings(self) -> None:
        self._require_positive("C", or_else="auto")
        self._require_positive("tol")
        self._require_class_weight()

    def describe(self) -> str:
        weights = ", classes weighted" if self.class_weight else ""
        penalty = "1 / the number of features" if self.C == "auto" else f"{self.C:g}"
        return f"logistic regression (ridge penalty, C = {penalty}{weights})"

    def _estimate_row_cost(self, data: Dataset, sizes: Sequence[int]) -> tuple[int, float]:
        logit_count = data.n_classes * min(len(sizes), _get_sizes_per_batch(data.x))
        seconds = _SECONDS_PER_VALUE * sizes[-1] * len(sizes) ** 0.5
        return 16 * (sizes[-1] + 4 * logit_count), seconds

    def _score_folds(self, folds: PackedFolds, sizes: Sequence[int], chunk_bytes: int) -> Tensor:
        logits = [compute_logits(part, folds.x_test).mT for part in self._solve_path(folds, sizes)]
        # A class's own logit does not rank the rows, as its log probability does.
        return torch.cat(logits, 1).log_softmax(3)

    def _solve_path(self, folds: PackedFolds, sizes: Sequence[int]) -> Iterator[Tensor]:
        """Yield the coefficients of each batch of ``sizes``, warm-started from the previous one."""
        x, y, weights = folds.x_train, folds.y, folds.weights
        solved = x.new_zeros(len(x), 1, folds.n_classes, 1)
        for run in batched(sizes, _get_sizes_per_batch(x)):
            C = [1 / size if self.C == "auto" else float(self.C) for size in run]
            cost, tolerance = weights[:, None] * x.new_tensor(C)[:, None], self.tol * min(C) ** 0.5
            try:
                solved = solve_logistic(x, y, cost, solved[:, -1:], run, tolerance)
            except NotConvergedError:
                raise InputError(
                    "Logistic regression did not converge. Standardise the features, or lower C."
                ) from None
            yield solved

    def _fit_state(self, folds: PackedFolds, runtime: Runtime) -> State:
        solved = next(self._solve_path(folds, [folds.x.shape[2]]))[0, 0]
        return {"weights": solved[:, 1:], "intercepts": solved[:, 0]}

    def _score_rows(self, state: State, x: Tensor) -> Tensor:
        return x @ state["weights"].T + state["intercepts"]


def _get_sizes_per_batch(x: Tensor) -> int:
    return _CPU_SIZES_PER_BATCH if x.is_cpu else _GPU_SIZES_PER_BATCH
