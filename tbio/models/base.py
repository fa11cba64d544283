"""The model and classifier interfaces, and an adapter for any scikit-learn classifier."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy.special import softmax
from sklearn.base import ClassifierMixin, clone
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from tbio.data.calibration import Calibration, fit_calibration
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.splits import assign_round_robin, build_fold_masks
from tbio.estimator import Estimator
from tbio.execution.device import use_full_precision
from tbio.execution.runtime import Runtime, resolve_device
from tbio.kernels.statistics.moments import compute_column_means
from tbio.registry import create_method

_MIN_PROBABILITY = 1e-12
_CALIBRATION_FOLDS = 5


@dataclass(frozen=True)
class FoldBatch:
    """Folds to fit and score, each on the first k of its own ``columns`` for k in ``sizes``."""

    train: Tensor  # [folds, rows], bool
    test: Tensor  # [folds, rows], bool
    columns: Tensor  # [folds, features]
    sizes: tuple[int, ...]

    @classmethod
    def from_all_rows(cls, data: Dataset) -> "FoldBatch":
        """Return a single fold that trains on all rows and columns, and has no test rows."""
        n_features = data.x.shape[1]
        columns = torch.arange(n_features, device="cpu")[None]
        return cls(data.all_rows_mask, ~data.all_rows_mask, columns, (n_features,))


class Model(Estimator):
    """The batched interface through which studies fit and score a model of any outcome.

    A subclass declares ``outcome_kinds`` and implements `score_batch`, `fit_dataset` and
    `_compute_scores`. Scores have ``outcome.output_count`` columns, on the scale that the
    `Outcome` class defines. Missing values are imputed with the training mean.
    """

    registry_kind = "model"
    state_: dict[str, Tensor]
    # If False, each size is fitted from scratch, and a study tries fewer sizes by default.
    shares_work_between_sizes = True
    # Whether `score_batch` accepts an outcome for each fold; see `Dataset.get_fold_outcome`.
    accepts_fold_outcomes = False

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        """Return each fold's scores ``[sizes, test rows, outputs]``, on the CPU."""
        raise NotImplementedError

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        """Fit to all rows and columns, and store the fitted tensors in ``state_``."""
        raise NotImplementedError

    @use_full_precision()
    def compute_scores(self, x: Tensor) -> Tensor:
        """Return the fitted model's scores ``[rows, outputs]`` for ``x[rows, features]``."""
        return self._compute_scores(x)

    def _compute_scores(self, x: Tensor) -> Tensor:
        raise NotImplementedError

    def _predict_scores(self, X: ArrayLike) -> NDArray[np.float64]:
        return self.compute_scores(self._validate_rows(X)).double().cpu().numpy()

    def _get_device_state(self, device: torch.device) -> dict[str, Tensor]:
        return {name: tensor.to(device) for name, tensor in self.state_.items()}

    def _validate_rows(self, X: ArrayLike) -> Tensor:
        check_is_fitted(self)
        return as_tensor(self._validate(X, reset=False), resolve_device(self.device))


class Classifier(ClassifierMixin, Model):
    """Base class of models that score each class per row, and predict the highest.

    Scores are on a log-odds scale, calibrated or not. In the `Model` methods, classes, and thus
    the keys of ``class_weight``, are indices from 0.
    """

    classes_: NDArray[Any]

    @property
    def _needs_calibration(self) -> bool:
        """Whether the scores are mere margins, for which ``fit`` must cross-validate a slope."""
        return False

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data. NaN is imputed with the training mean.
        y : array-like of shape (n_samples,)
            Class labels.

        Returns
        -------
        self
            The fitted estimator.
        """
        return self._fit_labels(X, y)

    @use_full_precision()
    def _fit_labels(self, X: ArrayLike, y: ArrayLike, **options: Tensor) -> Self:
        data, self.classes_, runtime = self._prepare(X, y)
        indexed_model = self.clone_with_class_indices(self.classes_)
        indexed_model.fit_dataset(data, runtime, **options)
        self.__dict__.update(item for item in vars(indexed_model).items() if item[0].endswith("_"))
        if self._needs_calibration:
            self.calibration_ = indexed_model._fit_calibration(data, runtime)
        return self

    def _fit_calibration(self, data: Dataset, runtime: Runtime) -> Calibration:
        """Fit a slope and no offsets, so that the likeliest class is the predicted one."""
        y, n_folds = data.y.cpu(), min(_CALIBRATION_FOLDS, len(data.y))
        test = build_fold_masks(assign_round_robin(data.outcome.strata, n_folds, range(len(y))))
        full_batch = FoldBatch.from_all_rows(data)
        batch = replace(
            full_batch, train=~test, test=test, columns=full_batch.columns.expand(n_folds, -1)
        )
        scores = torch.cat(self.score_batch(data, batch, runtime), 1)[0].numpy()
        y_test = y[test.nonzero()[:, 1]].numpy()
        return fit_calibration(scores, y_test, np.ones(len(y)), with_offsets=False)

    def _require_class_weight(self) -> None:
        weights = self.get_params()["class_weight"]
        is_valid = isinstance(weights, Mapping) or weights in (None, "balanced")
        self._require("class_weight", is_valid, "None, 'balanced' or a weight for each class")

    def clone_with_class_indices(self, classes: NDArray[Any]) -> Self:
        """Return an unfitted copy whose ``class_weight`` is keyed by index in ``classes``."""
        copy: Self = clone(self)
        for name, weights in copy.get_params().items():
            if name.endswith("class_weight") and isinstance(weights, Mapping):
                self._require(name, set(weights) <= set(classes), "keyed by the classes of y")
                by_index = {index: weights.get(label, 1.0) for index, label in enumerate(classes)}
                copy.set_params(**{name: by_index})
        return copy

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict class labels.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class with the highest score.
        """
        class_indices = self._predict_scores(X).argmax(1)
        labels: NDArray[Any] = self.classes_[class_indices]
        return labels

    def decision_function(self, X: ArrayLike) -> NDArray[np.float64]:
        """Compute class scores on a log-odds scale.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.

        Returns
        -------
        ndarray of shape (n_samples,) or (n_samples, n_classes)
            For two classes, positive for ``classes_[1]``; otherwise one score per class.
        """
        scores = self._predict_scores(X)
        return scores[:, 1] - scores[:, 0] if scores.shape[1] == 2 else scores

    def predict_proba(self, X: ArrayLike) -> NDArray[np.float64]:
        """Predict class probabilities.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.

        Returns
        -------
        ndarray of shape (n_samples, n_classes)
            One column for each of ``classes_``.
        """
        scores = self._predict_scores(X)
        return self.calibration_(scores) if self._needs_calibration else softmax(scores, axis=1)


def build_state(**tensors: Tensor) -> dict[str, Tensor]:
    """Return contiguous CPU copies of the fitted ``tensors``, which can be saved."""
    return {name: tensor.cpu().contiguous().clone() for name, tensor in tensors.items()}


class LoopClassifier(Classifier):
    """Refits a scikit-learn classifier for each fold and size."""

    def __init__(self, estimator: Any, device: str = "cpu") -> None:
        self.estimator = estimator
        self.device = device

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        return runtime.map(partial(self._score_fold, data, batch), range(len(batch.train)))

    def _score_fold(self, data: Dataset, batch: FoldBatch, fold: int) -> Tensor:
        x, y = data.x[:, batch.columns[fold]].cpu(), data.y.cpu()
        train, test = batch.train[fold], batch.test[fold]
        scores = []
        for size in batch.sizes:
            model = LoopClassifier(self.estimator)
            model._fit_estimator(x[train, :size], y[train], data.n_classes)
            scores.append(model.compute_scores(x[test, :size]))
        return torch.stack(scores)

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        self._fit_estimator(data.x.cpu(), data.y.cpu(), data.n_classes)

    def _fit_estimator(self, x: Tensor, y: Tensor, n_classes: int) -> None:
        self.means_, self.n_classes_ = compute_column_means(x), n_classes
        self.estimator_ = clone(self.estimator).fit(self._impute_missing(x), y.numpy())

    def _impute_missing(self, x: Tensor) -> NDArray[np.float64]:
        return torch.where(x.isnan(), self.means_, x).numpy()

    def _compute_scores(self, x: Tensor) -> Tensor:
        fitted, values = self.estimator_, self._impute_missing(x.cpu())
        if hasattr(fitted, "decision_function"):
            known_scores = fitted.decision_function(values)
            known_scores = (
                np.outer(known_scores, [-0.5, 0.5]) if known_scores.ndim == 1 else known_scores
            )
        elif hasattr(fitted, "predict_proba"):
            known_scores = np.log(fitted.predict_proba(values).clip(min=_MIN_PROBABILITY))
        else:
            known_scores = fitted.predict(values)[:, None] == fitted.classes_
        # A class that the training rows lack is never predicted.
        absent = np.min(known_scores, axis=1, keepdims=True) + np.log(_MIN_PROBABILITY)
        scores = absent.repeat(self.n_classes_, axis=1).astype(np.float64)
        scores[:, fitted.classes_] = known_scores
        return torch.from_numpy(scores)


def create_classifier(
    estimator: Any, classes: NDArray[Any], *, balance: bool = False
) -> Classifier:
    """Return an unfitted `Classifier` for rows labelled by their index in ``classes``.

    ``estimator`` is a registered name or any scikit-learn classifier. With ``balance``, a
    ``class_weight`` of None becomes ``"balanced"``.
    """
    if isinstance(estimator, str):
        estimator = create_method("model", estimator)
    model = estimator if isinstance(estimator, Classifier) else LoopClassifier(estimator)
    model.check_settings()
    model = model.clone_with_class_indices(classes)
    for name, value in model.get_params().items():
        if balance and name.endswith("class_weight") and value is None:
            model.set_params(**{name: "balanced"})
    return model
