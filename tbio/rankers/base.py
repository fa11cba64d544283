"""The ranker interface, and an adapter that implements it for any scikit-learn estimator."""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from itertools import chain
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import torch
from numpy.typing import ArrayLike, NDArray
from sklearn.base import clone
from sklearn.feature_selection import SelectorMixin
from sklearn.utils.validation import check_is_fitted
from torch import Tensor

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.ranking import Ranking
from tbio.data.training import TrainingBatch, TrainingSet
from tbio.errors import InputError
from tbio.estimator import Estimator, create_nested_executor
from tbio.execution.device import use_full_precision
from tbio.execution.runtime import Runtime
from tbio.rankers.association import DetailedRanking, compute_univariate_association
from tbio.registry import create_method

_DEFAULT_PICKS = 50
_BYTES_PER_VALUE = 64


def count_masks_per_batch(data: Dataset, mask_count: int, runtime: Runtime) -> int:
    """Return how many of ``mask_count`` masks fit a chunk, and leave a batch for each worker."""
    by_memory = runtime.chunk_bytes // (_BYTES_PER_VALUE * data.x.numel())
    return max(1, min(by_memory, -(-mask_count // runtime.workers)))


def map_training_batches[Result](
    function: Callable[[TrainingBatch], Iterable[Result]],
    data: Dataset,
    masks: Tensor,
    runtime: Runtime,
) -> list[Result]:
    """Return the result for each of ``masks``, which ``function`` gives for a batch of them.

    The row counts of a batch have one bit length. That bounds the padding, and kernels derive
    their fixed-point scale from it.
    """
    size = count_masks_per_batch(data, len(masks), runtime)
    bit_lengths = masks.sum(1).float().frexp().exponent
    groups = [(bit_lengths == length).nonzero()[:, 0] for length in bit_lengths.unique()]
    tasks = [indices for group in groups for indices in group.split(size)]
    executor = create_nested_executor(runtime, len(tasks))
    by_task = runtime.map(
        lambda indices: list(function(data.build_training_batch(masks[indices], executor))), tasks
    )
    results = list(chain.from_iterable(by_task))
    return [results[index] for index in torch.cat(tasks).argsort().tolist()]


class Ranker(SelectorMixin, Estimator):
    """Keeps the top ``k`` features. A subclass implements `_score_features` or `rank_batch`.

    After fitting, ``scores_`` holds every feature's score (NaN if over half of its values are
    missing) and ``order_`` the column indices, best first. Correlation breaks ties.
    """

    registry_kind = "ranker"
    k: int | str
    # Features whose univariate p-value is below this precede all others, if the ranker has it.
    max_p: float | None = None
    # Whether a feature's score depends on its neighbours in the parameter ``network``.
    uses_network: ClassVar[bool] = False
    # Whether `rank_batch` accepts an outcome for each mask; see `Dataset.get_fold_outcome`.
    accepts_fold_outcomes: ClassVar[bool] = False

    def fill_defaults(self, **defaults: Any) -> Self:
        """Set those of ``defaults`` that are parameters of this ranker and are None."""
        unset = {name for name, value in self.get_params(deep=False).items() if value is None}
        self.set_params(**{name: defaults[name] for name in unset & defaults.keys()})
        return self

    def list_members(self) -> list["Ranker"]:
        """Return the rankers that this one aggregates, or an empty list."""
        return []

    @classmethod
    def rank_jointly(
        cls, rankers: Sequence[Self], data: Dataset, masks: Tensor, runtime: Runtime
    ) -> list[list[Ranking]]:
        """Return `rank_batch` of each of ``rankers``. A subclass may share work between them."""
        return [ranker.rank_batch(data, masks, runtime) for ranker in rankers]

    def rank_in_detail(
        self, data: Dataset, masks: Tensor, runtime: Runtime
    ) -> list[DetailedRanking]:
        """Return `rank_batch`, with each mask's univariate p-values and rescoring function."""
        return [
            DetailedRanking(
                ranking,
                compute_univariate_association(data.build_training_set(mask)),
                ranking.scores.to(data.x.device, torch.float32),
            )
            for mask, ranking in zip(masks, self.rank_batch(data, masks, runtime), strict=True)
        ]

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        """Rank the features once for each of the row ``masks[batch, rows]``."""
        return map_training_batches(partial(map, self._rank_training_set), data, masks, runtime)

    def select_batch(
        self, data: Dataset, masks: Tensor, size: int, runtime: Runtime
    ) -> list[Tensor]:
        """Return each mask's forced and best usable columns, at most ``size``, on the CPU."""
        rankings = self.rank_batch(data, masks, runtime)
        return [ranking.select_top(size, data.forced_columns) for ranking in rankings]

    def _rank_training_set(self, training: TrainingSet) -> Ranking:
        return training.screening.build_ranking(self._score_features(training))

    def _score_features(self, training: TrainingSet) -> Tensor:
        raise NotImplementedError

    @use_full_precision()
    def fit(self, X: ArrayLike, y: ArrayLike, groups: ArrayLike | None = None) -> Self:
        """Rank the columns of ``X``.

        Parameters
        ----------
        X : array-like of shape (n_samples, n_features)
            Input data, which may contain NaN.
        y : array-like of shape (n_samples,)
            Class labels, or another outcome if the ranker supports it.
        groups : array-like of shape (n_samples,), default=None
            Patient of each row, for permutation tests and inner folds.

        Returns
        -------
        self
            The fitted estimator.
        """
        data, _, runtime = self._prepare(X, y, groups)
        self.fit_dataset(data, runtime)
        return self

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> Ranking:
        """Rank on all rows, keeping the result on the estimator."""
        ranking = self._rank_all_rows(data, runtime).promote_columns(data.forced_columns)
        self.scores_, self.order_ = ranking.scores.numpy(), ranking.order.numpy()
        return ranking

    def _rank_all_rows(self, data: Dataset, runtime: Runtime) -> Ranking:
        return self.rank_batch(data, data.all_rows_mask, runtime)[0]

    def get_feature_details(self) -> dict[str, NDArray[Any]]:
        """Return further per-feature statistics of the fitted ranker, by column name."""
        return {}

    def get_extra_tables(self) -> dict[str, pd.DataFrame]:
        """Return further result tables of the fitted ranker, by name."""
        return {}

    def check_settings(self) -> None:
        self._require_count("k", 0, or_else="all")

    def _get_support_mask(self) -> NDArray[np.bool_]:
        check_is_fitted(self)
        mask = np.zeros(len(self.order_), dtype=bool)
        mask[self.order_[: None if self.k == "all" else int(self.k)]] = True
        return mask


class PickingRanker(Ranker):
    """Adds up to ``picks`` features to a linear model in turn, for any kind of outcome."""

    outcome_kinds: ClassVar[tuple[str, ...]] = ("classes", "continuous", "survival")
    picks: int | None
    zero_sum: bool | str

    def check_settings(self) -> None:
        super().check_settings()
        self._require_count("picks", 1, or_else=None)
        self._require("zero_sum", self.zero_sum in (True, False, "auto"), "true, false or 'auto'")

    def _count_picks(self, data: Dataset) -> int:
        pick_count = self.picks or max(_DEFAULT_PICKS, 0 if self.k == "all" else int(self.k))
        return min(pick_count, data.x.shape[1])


class LoopRanker(Ranker):
    """Refits a scikit-learn estimator for each mask, and reads its feature scores."""

    def __init__(self, estimator: Any, k: int | str = "all", device: str = "auto") -> None:
        self.estimator = estimator
        self.k = k
        self.device = device

    def _score_features(self, training: TrainingSet) -> Tensor:
        fitted = clone(self.estimator).fit(training.x.cpu().numpy(), training.y.cpu().numpy())
        scores = as_tensor(_extract_feature_scores(fitted), training.y.device).double()
        return scores.nan_to_num(nan=-torch.inf)


def _extract_feature_scores(fitted: Any) -> NDArray[Any]:
    for name in ("scores_", "feature_importances_"):
        if hasattr(fitted, name):
            return np.asarray(getattr(fitted, name))
    if hasattr(fitted, "ranking_"):
        return -np.asarray(fitted.ranking_)
    if hasattr(fitted, "coef_"):
        return np.asarray(np.linalg.norm(np.atleast_2d(fitted.coef_), axis=0))
    if hasattr(fitted, "estimator_"):
        return _extract_feature_scores(fitted.estimator_)
    raise InputError(
        f"{type(fitted).__name__} cannot rank features: after fitting it has no scores_, "
        "feature_importances_, ranking_ or coef_."
    )


def create_ranker(estimator: Any, **defaults: Any) -> Ranker:
    """Return an unfitted `Ranker` from a registered name or any estimator that scores features.

    ``defaults``, such as a study's ``network``, go to `Ranker.fill_defaults`.
    """
    if isinstance(estimator, str):
        estimator = create_method("ranker", estimator)
    ranker: Ranker = clone(estimator if isinstance(estimator, Ranker) else LoopRanker(estimator))
    ranker.fill_defaults(**defaults).check_settings()
    return ranker
