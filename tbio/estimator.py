"""The scikit-learn base class of rankers, models and transformers."""

from dataclasses import replace
from numbers import Integral, Real
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags, check_random_state
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_X_y, validate_data

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome, Outcome
from tbio.data.target_parsing import as_outcome, holds_class_codes
from tbio.data.targets import Continuous, Survival, Target
from tbio.errors import InputError
from tbio.execution.runtime import Runtime
from tbio.kernels.blocks import BlockExecutor
from tbio.registry import METHODS, create_method

RandomState = int | np.random.RandomState | None


class Estimator(BaseEstimator):
    """Validates parameters, and converts ``fit(X, y)`` to a `Dataset` and a `Runtime`."""

    device: str
    # The values of `Outcome.kind` that the estimator can be fitted to.
    outcome_kinds: ClassVar[tuple[str, ...]] = ("classes",)
    # The key of its table in `tbio.registry.METHODS`.
    registry_kind: ClassVar[str] = ""

    def check_settings(self) -> None:
        """Raise `InputError` for an invalid parameter."""

    def supports_outcome(self, kind: str) -> bool:
        """Whether the estimator, with its current parameters, can be fitted to ``kind``."""
        return kind in self.outcome_kinds

    def check_outcome(self, outcome: Outcome, source: str = "`y`") -> None:
        """Raise `InputError` if the kind of ``outcome``, read from ``source``, is unsupported."""
        if self.supports_outcome(outcome.kind):
            return
        alternatives = [
            name
            for name in METHODS.get(self.registry_kind, {})
            if create_method(self.registry_kind, name).supports_outcome(outcome.kind)
        ]
        kinds = filter(self.supports_outcome, self.outcome_kinds)
        raise InputError(
            f"{type(self).__name__} supports outcomes of kind {' or '.join(kinds)}, "
            f"but that of {source} is {outcome.kind}. "
            + (f"Use {' or '.join(alternatives)}." if alternatives else "Give class labels.")
        )

    def describe(self) -> str:
        """Return the method and its parameters, as a phrase for a report."""
        return " ".join(repr(self).split())

    def _prepare(
        self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None
    ) -> tuple[Dataset, NDArray[Any], Runtime]:
        self.check_settings()
        columns = vars(y) if isinstance(y, Survival | Continuous) else {"y": y}
        require_same_order(X, **columns, groups=groups)
        runtime = Runtime.create(self.device)
        outcome = self._parse_outcome(y, runtime.device)
        if outcome is None:
            values, y = self._validate(X, y=y)
            check_classification_targets(y)
            classes, codes = np.unique(y, return_inverse=True)
            if len(classes) < 2:
                raise InputError(f"y holds only one class, '{classes[0]}'; two or more are needed.")
            outcome = ClassOutcome(as_tensor(codes, runtime.device), len(classes))
        else:
            # scikit-learn cannot validate a survival outcome, so it only compares the lengths.
            values, classes = self._validate(X, y=np.zeros(len(outcome)))[0], np.empty(0)
        self.check_outcome(outcome)
        data = Dataset(
            as_tensor(values, runtime.device),
            outcome,
            names=getattr(self, "feature_names_in_", None),
            groups=None if groups is None else pd.factorize(np.asarray(groups), sort=True)[0],
        )
        return data, classes, runtime

    def _parse_outcome(self, y: Target, device: torch.device) -> Outcome | None:
        """Return the outcome that ``y`` holds, or None for class labels."""
        is_classes_only = not any(map(self.supports_outcome, ("continuous", "survival")))
        is_wrapped = isinstance(y, Survival | Continuous)
        is_class_label = not is_wrapped and (is_classes_only or holds_class_codes(y))
        return None if is_class_label else as_outcome(y, device)

    def _validate(self, X: ArrayLike, *, reset: bool = True, **y: ArrayLike) -> Any:
        """Return ``X`` as a float64 array, with ``y`` if that is given."""
        rules = {"dtype": np.float64, "ensure_all_finite": "allow-nan"}
        is_numeric_frame = isinstance(X, pd.DataFrame) and all(
            isinstance(dtype, np.dtype) and dtype.kind in "fiu" for dtype in X.dtypes.unique()
        )
        if not is_numeric_frame:
            return validate_data(self, X, reset=reset, **y, **rules)
        # scikit-learn examines a table column by column, which takes longer than most fits.
        validate_data(self, X, reset=reset, skip_check_array=True, **y)
        check = check_X_y if y else check_array
        return check(np.asarray(X), estimator=self, **y, **rules)

    def _require(self, parameter: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            value = getattr(self, parameter)
            raise InputError(f"{type(self).__name__}: {parameter}={value!r} must be {expected}.")

    def _require_count(self, parameter: str, minimum: int, *, or_else: object = ...) -> None:
        value = getattr(self, parameter)
        is_valid = value == or_else or (isinstance(value, Integral) and int(value) >= minimum)
        self._require(parameter, is_valid, f"a whole number of at least {minimum}")

    def _require_positive(self, parameter: str, *, or_else: object = ...) -> None:
        value = getattr(self, parameter)
        is_valid = value == or_else or (isinstance(value, Real) and 0 < float(value) < np.inf)
        self._require(parameter, is_valid, "a positive number")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.target_tags.required = True
        return tags


def require_same_order(X: ArrayLike, **columns: object) -> None:
    """Reject a pandas object whose index contradicts that of a DataFrame ``X``.

    Reordering it would not be safe: the later steps of a Pipeline receive it unchanged.
    """
    if not isinstance(X, pd.DataFrame):
        return
    for name, column in columns.items():
        if not isinstance(column, pd.Series | pd.DataFrame) or column.index.equals(X.index):
            continue
        is_shared = X.index.isin(column.index)
        # Row numbers overlap by chance, as after reset_index on one side of a split.
        if is_shared.all() or (is_shared.any() and X.index.dtype.kind not in "iu"):
            raise InputError(
                f"The indexes of X and {name} differ, and estimators match rows by position. "
                f"Pass {name}.loc[X.index] to match by id, or {name}.to_numpy() by position."
            )


def draw_seed(random_state: RandomState) -> int:
    """Return one integer from which all tasks of a fit derive their random streams."""
    return int(check_random_state(random_state).randint(2**31 - 1))


def create_nested_executor(runtime: Runtime, task_count: int) -> BlockExecutor:
    """Return an executor with the threads that ``task_count`` parallel tasks leave idle."""
    local = runtime.to_local().to_silent()
    inner = replace(
        local, workers=max(1, local.workers // max(task_count, 1)), checkpoint_store=None
    )
    if inner.workers == 1:
        return BlockExecutor(runtime.chunk_bytes)
    return BlockExecutor(runtime.chunk_bytes, inner.workers, inner.map)
