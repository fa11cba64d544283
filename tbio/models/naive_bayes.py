"""Gaussian naive Bayes with the defaults of R's e1071."""

from collections.abc import Sequence

from torch import Tensor

from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.prefix_sums import compute_bayes_scores, fit_class_gaussians
from tbio.models.folds import ClassWeight, PackedFolds
from tbio.models.packed import PackedClassifier, State

_BYTES_PER_CELL = 32
_PREDICTION_BLOCK_CELLS = 1 << 20
_GAUSSIAN_STATE_KEYS = ("log_priors", "class_means", "class_deviations")


class NaiveBayes(PackedClassifier):
    """Gaussian naive Bayes: an independent normal distribution per class and feature.

    Standard deviations divide by n - 1, and one of 0 is replaced by 0.001.

    Parameters
    ----------
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight. They scale the
        class priors.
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
    >>> tbio.NaiveBayes().fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    scale = False

    def __init__(self, *, class_weight: ClassWeight = None, device: str = "auto") -> None:
        self.class_weight = class_weight
        self.device = device

    def check_settings(self) -> None:
        self._require_class_weight()

    def describe(self) -> str:
        return f"Gaussian naive Bayes{' (classes weighted)' if self.class_weight else ''}"

    def _score_folds(self, folds: PackedFolds, sizes: Sequence[int], chunk_bytes: int) -> Tensor:
        gaussians = fit_class_gaussians(folds.x_train, folds.y, folds.weights, folds.n_classes)
        return compute_bayes_scores(gaussians, folds.x_test, sizes, chunk_bytes // _BYTES_PER_CELL)

    def _fit_state(self, folds: PackedFolds, runtime: Runtime) -> State:
        gaussians = fit_class_gaussians(folds.x_train, folds.y, folds.weights, folds.n_classes)
        return dict(zip(_GAUSSIAN_STATE_KEYS, gaussians, strict=True))

    def _score_rows(self, state: State, x: Tensor) -> Tensor:
        gaussians = [state[name] for name in _GAUSSIAN_STATE_KEYS]
        return compute_bayes_scores(gaussians, x[None], [x.shape[1]], _PREDICTION_BLOCK_CELLS)[0, 0]
