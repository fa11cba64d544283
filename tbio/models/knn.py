"""Nearest neighbours with the defaults of R's class::knn."""

from collections.abc import Sequence

from torch import Tensor

from tbio.execution.runtime import Runtime
from tbio.kernels.statistics.prefix_sums import compute_knn_scores
from tbio.models.folds import PackedFolds
from tbio.models.packed import PackedClassifier, State

_BYTES_PER_DISTANCE = 128
_PREDICTION_BLOCK_CELLS = 1 << 20


class KNN(PackedClassifier):
    """Majority vote of the nearest training rows, by Euclidean distance.

    Rows that tie with the last neighbour vote too, and a tied vote goes to the nearer class. Scores
    are graded by distance, and ``fit`` calibrates ``predict_proba`` by cross-validation.

    Parameters
    ----------
    n_neighbors : int, default=1
        Number of neighbours that vote.
    scale : bool, default=False
        Whether to standardise the features by the training rows. R's class::knn does not.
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
    >>> tbio.KNN(n_neighbors=3).fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    def __init__(self, n_neighbors: int = 1, *, scale: bool = False, device: str = "auto") -> None:
        self.n_neighbors = n_neighbors
        self.scale = scale
        self.device = device

    def check_settings(self) -> None:
        self._require_count("n_neighbors", 1)

    def describe(self) -> str:
        scaled = "standardised" if self.scale else "unscaled"
        return f"a {self.n_neighbors}-nearest-neighbour classifier (Euclidean, {scaled})"

    @property
    def _needs_calibration(self) -> bool:
        return True

    def _score_folds(self, folds: PackedFolds, sizes: Sequence[int], chunk_bytes: int) -> Tensor:
        training = folds.x_train, folds.y, folds.is_train, folds.n_classes
        cells = chunk_bytes // _BYTES_PER_DISTANCE
        return compute_knn_scores(*training, folds.x_test, self.n_neighbors, sizes, cells)

    def _fit_state(self, folds: PackedFolds, runtime: Runtime) -> State:
        n_classes = folds.y.new_tensor(folds.n_classes)
        return {"rows": folds.x_train[0], "classes": folds.y[0], "n_classes": n_classes}

    def _score_rows(self, state: State, x: Tensor) -> Tensor:
        y, sizes, cells = state["classes"][None], [x.shape[1]], _PREDICTION_BLOCK_CELLS
        training = state["rows"][None], y, y >= 0, int(state["n_classes"])
        return compute_knn_scores(*training, x[None], self.n_neighbors, sizes, cells)[0, 0]
