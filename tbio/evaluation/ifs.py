"""Incremental feature selection: a model's score on every prefix of a ranking."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike
from sklearn.model_selection import StratifiedGroupKFold, check_cv
from sklearn.utils.validation import check_X_y
from torch import Tensor

from tbio.data.classes import encode_classes
from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome
from tbio.data.target_parsing import align_outcome
from tbio.data.targets import Continuous, Survival, Target
from tbio.errors import InputError
from tbio.estimator import require_same_order
from tbio.evaluation.predictions import FoldPredictions
from tbio.execution.runtime import Runtime
from tbio.models.base import Classifier, FoldBatch, create_classifier


def score_prefixes(
    model: Classifier,
    data: Dataset,
    order: Tensor,
    train: Tensor,
    test: Tensor,
    sizes: Sequence[int],
    runtime: Runtime,
) -> FoldPredictions:
    """Cross-validate the prefixes of one feature ``order`` that all folds share."""
    batch = FoldBatch(train, test, order[: sizes[-1]].expand(len(train), -1), tuple(sizes))
    return FoldPredictions.from_masks(model.score_batch(data, batch, runtime), test, data)


def _align_rows(column: Any, X: ArrayLike) -> Any:
    """Reorder a Series that has all the ids of a DataFrame ``X``."""
    if isinstance(X, pd.DataFrame) and isinstance(column, pd.Series):
        is_aligned_by_id = column.index.is_unique and X.index.isin(column.index).all()
        return column.reindex(X.index) if is_aligned_by_id else column
    return column


def ifs_curve(
    model: Any,
    X_ranked: ArrayLike,
    y: Target,
    cv: Any = 5,
    *,
    groups: ArrayLike | None = None,
    sizes: Sequence[int] | None = None,
    positive_label: object = None,
    device: str | None = None,
) -> pd.DataFrame:
    """Cross-validate ``model`` on the first k columns of ``X_ranked``, for all k or ``sizes``.

    If the columns were ranked on the same samples, the curve is optimistic; use `find_signature`.

    Parameters
    ----------
    model : str or estimator
        A registered name, one of tbio's models or any of scikit-learn's classifiers.
    X_ranked : array-like of shape (n_samples, feature_count)
        The features, best first.
    y : array-like of shape (n_samples,)
        Class labels, `Survival` or `Continuous`. A Series is aligned with a DataFrame by its index.
    cv : int or splitter, default=5
        Anything that scikit-learn accepts as ``cv``.
    groups : array-like of shape (n_samples,), default=None
        Rows with equal values share a fold.
    sizes : sequence of int, default=None
        The values of k; by default all.
    positive_label : object, default=None
        The positive class of two; by default as in `find_signature`.
    device : str, default=None
        The device; by default that of ``model``.

    Returns
    -------
    DataFrame
        One column for each metric, indexed by k.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.random.default_rng(0).normal(size=(40, 3)), np.repeat([0, 1], 20)
    >>> X[:, 0] += 8 * y
    >>> tbio.ifs_curve(tbio.SVM(), X, y, sizes=[1, 2])["auroc"].to_dict()
    {1: 1.0, 2: 1.0}
    """
    groups, outcome, classes = _align_rows(groups, X_ranked), None, np.empty(0)
    if isinstance(y, Survival | Continuous):
        outcome = align_outcome(y, X_ranked, infer_continuous=False)[0]
    y = _align_rows(y, X_ranked) if outcome is None else outcome.strata
    require_same_order(X_ranked, y=y, groups=groups)
    values, labels = check_X_y(X_ranked, y, dtype=np.float64, ensure_all_finite="allow-nan")
    if outcome is None:
        classes, codes = encode_classes(labels, positive_label)
        outcome = ClassOutcome(torch.from_numpy(codes), len(classes))
    feature_count = values.shape[1]
    sizes = range(1, feature_count + 1) if sizes is None else sorted({int(size) for size in sizes})
    if not sizes or sizes[0] < 1 or sizes[-1] > feature_count:
        raise InputError(
            f"`sizes` must be between 1 and the {feature_count} columns of `X_ranked`."
        )

    classifier = create_classifier(model, classes)
    classifier.check_outcome(outcome)
    runtime = Runtime.create(device or classifier.device)
    data = Dataset(as_tensor(values, runtime.device), outcome.to(runtime.device))
    patients = None if groups is None else pd.factorize(np.asarray(groups), sort=True)[0]
    if patients is not None and (len(patients) != len(values) or patients.min() < 0):
        raise InputError(
            f"`groups` needs a value for each of the {len(values)} rows of `X_ranked`."
        )
    if patients is not None and (cv is None or isinstance(cv, Integral)):
        cv = StratifiedGroupKFold(5 if cv is None else int(cv))
    splits = check_cv(cv, labels, classifier=True).split(values, labels, groups)
    rows = np.arange(len(values))
    row_counts = np.array(
        [[np.bincount(rows[side], minlength=len(rows)) for side in s] for s in splits]
    )
    if row_counts.max() > 1:
        raise InputError("`cv` repeats a row within one fold, which is not supported.")
    if patients is not None and any(
        np.isin(*(patients[s > 0] for s in u)).any() for u in row_counts
    ):
        raise InputError(
            "`cv` puts rows with equal `groups` on both sides of a split. Give a number of folds, "
            "or a splitter such as StratifiedGroupKFold or LeaveOneGroupOut."
        )
    train, test = torch.from_numpy(row_counts > 0).unbind(1)
    order = torch.arange(feature_count, device="cpu")
    return score_prefixes(classifier, data, order, train, test, sizes, runtime).compute_curve(sizes)
