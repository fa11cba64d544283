"""The base class of linear models, for classes, continuous values and survival."""

from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.metrics import r2_score
from sklearn.utils import RegressorTags, Tags
from sklearn.utils.metaestimators import available_if
from sklearn.utils.validation import check_array, column_or_1d
from torch import Tensor

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ContinuousOutcome, Outcome
from tbio.data.target_parsing import as_outcome
from tbio.data.targets import Continuous, Survival, Target
from tbio.errors import InputError
from tbio.execution.device import use_full_precision
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier, FoldBatch, build_state
from tbio.models.folds import gather_folds, pack_rows, strip_padding


def _predicts_classes(model: "LinearModel") -> bool:
    is_fitted = hasattr(model, "state_")
    return len(model.state_["coef"]) > 1 if is_fitted else model.outcome == "classes"


class LinearModel(Classifier):
    """A model whose scores are ``x @ coef.T + intercept``, on the values as given.

    ``state_`` holds ``coef[outputs, features]``, ``intercept[outputs]`` and the training
    ``means[features]``, which replace missing values. Two classes have two outputs.

    The batched methods take the kind of outcome from the data. For `fit` and the methods after it,
    a subclass's parameter ``outcome`` declares it, since scikit-learn must know before fitting
    whether an estimator is a classifier. `Survival` and `Continuous` need no declaration.
    """

    outcome_kinds: ClassVar[tuple[str, ...]] = ("classes", "continuous", "survival")
    outcome: str = "classes"
    # Whether the coefficients sum to zero, where the data are log abundances.
    zero_sum: bool | str = "auto"

    def check_settings(self) -> None:
        self._require_positive("alpha", or_else="auto")
        self._require("zero_sum", self.zero_sum in (True, False, "auto"), "true, false or 'auto'")
        self._require_class_weight()

    def _partition_folds(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[slice]:
        """Return the folds of each task."""
        raise NotImplementedError

    def _fit_prefixes(
        self, data: Dataset, batch: FoldBatch, folds: slice
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return ``coef[folds, sizes, outputs, features]``, the intercepts and the means."""
        raise NotImplementedError

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        tasks = self._partition_folds(data, batch, runtime)
        return strip_padding(runtime.map(partial(self._score_task, data, batch), tasks), batch)

    def _score_task(self, data: Dataset, batch: FoldBatch, folds: slice) -> Tensor:
        coef, intercept, means = self._fit_prefixes(data, batch, folds)
        x = gather_folds(data, batch, folds, pack_rows(batch.test, folds)[0])
        scores: Tensor = coef.flatten(1, 2) @ torch.where(x.isnan(), means.mT, x)
        scores = (scores.unflatten(1, coef.shape[1:3]) + intercept[..., None]).mT
        # A class's own logit does not rank the rows, as its log probability does.
        return (scores.log_softmax(3) if data.n_classes > 2 else scores).cpu()

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        coef, intercept, means = self._fit_prefixes(data, FoldBatch.from_all_rows(data), slice(1))
        self.state_ = build_state(coef=coef[0, 0], intercept=intercept[0, 0], means=means[0, 0])

    @property
    def coef_(self) -> NDArray[np.float64]:
        """One row per class, or one for two classes; a vector for other outcomes."""
        return self._to_public_shape("coef")

    @property
    def intercept_(self) -> NDArray[np.float64]:
        """One value for each row of ``coef_``."""
        return self._to_public_shape("intercept")

    def _to_public_shape(self, name: str) -> NDArray[np.float64]:
        values = self.state_[name].numpy()
        if len(values) == 2:
            return np.asarray(values[1:] - values[:1])
        return np.asarray(values[0] if len(values) == 1 else values)

    def _compute_scores(self, x: Tensor) -> Tensor:
        state = self._get_device_state(x.device)
        return torch.where(x.isnan(), state["means"], x) @ state["coef"].T + state["intercept"]

    def _parse_outcome(self, y: Target, device: torch.device) -> Outcome | None:
        self._require("outcome", self.outcome in self.outcome_kinds, f"in {self.outcome_kinds}")
        if y is None or (self.outcome == "classes" and not isinstance(y, Survival | Continuous)):
            return None
        if self.outcome == "continuous" and not isinstance(y, Survival | Continuous):
            values = column_or_1d(check_array(y, dtype=np.float64, ensure_2d=False), warn=True)
            return ContinuousOutcome(as_tensor(values, device))
        outcome = as_outcome(y, device)
        if outcome is None or self.outcome not in ("classes", outcome.kind):
            raise InputError(f"`outcome={self.outcome}` does not describe `y`.")
        return outcome

    @use_full_precision()
    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Fit the model.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Training data. NaN is imputed with the training mean.
        y : array-like
            Class labels, values or survival, as ``outcome`` declares.

        Returns
        -------
        self
            The fitted estimator.
        """
        if self.outcome == "classes" and not isinstance(y, Survival | Continuous):
            return super().fit(X, y)
        data, _, runtime = self._prepare(X, y)
        self.fit_dataset(data, runtime)
        return self

    def predict(self, X: ArrayLike) -> NDArray[Any]:
        """Predict the outcome.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.

        Returns
        -------
        ndarray of shape (n_samples,)
            The class, the value, or the log relative hazard.
        """
        return super().predict(X) if _predicts_classes(self) else self._predict_scores(X)[:, 0]

    decision_function = available_if(_predicts_classes)(Classifier.decision_function)
    predict_proba = available_if(_predicts_classes)(Classifier.predict_proba)

    def score(self, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None) -> float:
        """Score the predictions.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.
        y : array-like
            The true outcome.
        sample_weight : array-like of shape (n_samples,), default=None
            Weights of the samples.

        Returns
        -------
        float
            Accuracy, R2 or Harrell's C.
        """
        if _predicts_classes(self):
            return float(super().score(X, y, sample_weight))
        outcome = self._parse_outcome(y, torch.device("cpu"))
        if outcome is None or outcome.kind == "continuous":
            values = y if outcome is None else outcome.values.numpy()
            return float(r2_score(values, self.predict(X), sample_weight=sample_weight))
        weights = np.ones(len(outcome)) if sample_weight is None else np.array(sample_weight, float)
        scores = torch.from_numpy(self._predict_scores(X))
        return float(outcome.compute_ranking_metrics(scores, torch.from_numpy(weights))["c_index"])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        if not _predicts_classes(self):
            tags.estimator_type, tags.classifier_tags = "regressor", None
            tags.regressor_tags = RegressorTags()
        return tags
