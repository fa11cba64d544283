"""Rankers that score features by a formula: the seven attribute evaluators of Weka."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Self

import numpy as np
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tbio.data.dataset import Dataset, as_tensor
from tbio.data.outcome import ClassOutcome
from tbio.data.ranking import Ranking
from tbio.data.splits import assign_folds
from tbio.data.training import TrainingBatch
from tbio.estimator import RandomState, draw_seed
from tbio.execution.runtime import Runtime
from tbio.kernels.statistics import mdl, one_r
from tbio.kernels.statistics.relief import compute_relieff_scores_
from tbio.rankers.base import Ranker, map_training_batches

METHODS = {
    "correlation": "their univariate association with the outcome",
    "chi2": "the chi-squared statistic of their MDL bins",
    "info_gain": "the information gain of their MDL bins",
    "gain_ratio": "the gain ratio of their MDL bins",
    "symmetrical_uncertainty": "the symmetrical uncertainty of their MDL bins",
    "one_r": "the cross-validated accuracy of OneR (buckets of at least {min_bucket})",
    "relieff": "ReliefF ({n_neighbors} neighbours in each class)",
}
_ONE_R_FOLDS = 10


class Filter(Ranker):
    """Select the features with the best score under one of Weka's attribute evaluators.

    Features with equal scores, such as those that MDL does not split, are ordered by correlation.

    Parameters
    ----------
    method : str, default="correlation"
        Scoring method. "correlation" is the absolute Pearson correlation with the class, which for
        two classes ranks as Student's t-test does. It alone also handles a continuous outcome, and
        survival (by the Cox score test). "chi2", "info_gain", "gain_ratio" and
        "symmetrical_uncertainty" score the bins of an MDL discretisation. "one_r" is the 10-fold
        accuracy of a one-feature rule, in percent. "relieff" is ReliefF.
    k : int or "all", default=50
        Number of features that ``transform`` keeps.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.
    n_neighbors : int, default=10
        Number of ReliefF neighbours in each class.
    min_bucket : int, default=6
        Minimum bucket size of OneR.
    random_state : int, RandomState or None, default=1
        Seed of OneR's folds.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Score of each feature; NaN if over half of its values are missing.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.random.default_rng(0).normal(size=(40, 5)), np.repeat([0, 1], 20)
    >>> X[:, 3] += 5 * y
    >>> ranker = tbio.Filter("info_gain", k=1).fit(X, y)
    >>> ranker.get_support(indices=True).tolist()
    [3]
    """

    outcome_kinds = ("classes", "continuous", "survival")

    def __init__(
        self,
        method: str = "correlation",
        k: int | str = 50,
        device: str = "auto",
        *,
        n_neighbors: int = 10,
        min_bucket: int = 6,
        random_state: RandomState = 1,
    ) -> None:
        self.method = method
        self.k = k
        self.device = device
        self.n_neighbors = n_neighbors
        self.min_bucket = min_bucket
        self.random_state = random_state

    def check_settings(self) -> None:
        super().check_settings()
        self._require("method", self.method in tuple(METHODS), f"one of {', '.join(METHODS)}")
        self._require_count("n_neighbors", 1)
        self._require_count("min_bucket", 1)

    def supports_outcome(self, kind: str) -> bool:
        return kind == "classes" or self.method == "correlation"

    def describe(self) -> str:
        return METHODS[self.method].format(**self.get_params())

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        return self.rank_jointly([self], data, masks, runtime)[0]

    @classmethod
    def rank_jointly(
        cls, rankers: Sequence[Self], data: Dataset, masks: Tensor, runtime: Runtime
    ) -> list[list[Ranking]]:
        """Rank with all ``rankers``, which share each mask's screening and discretisation."""
        seeds = [draw_seed(ranker.random_state) for ranker in rankers]

        def rank_masks(batch: TrainingBatch) -> Iterable[tuple[Ranking, ...]]:
            get_mdl_scores = cache(partial(_compute_mdl_scores, batch))
            by_ranker = [
                batch.screening.build_rankings(ranker._apply_method(batch, seed, get_mdl_scores))
                for ranker, seed in zip(rankers, seeds, strict=True)
            ]
            return zip(*by_ranker, strict=True)

        by_mask = map_training_batches(rank_masks, data, masks, runtime)
        return list(map(list, zip(*by_mask, strict=True)))

    def _apply_method(
        self, batch: TrainingBatch, seed: int, get_mdl_scores: Callable[[], Tensor]
    ) -> Tensor:
        """Return the scores ``[masks, columns]``."""
        if self.method == "correlation":
            return batch.screening.correlation
        if self.method == "relieff":
            return _compute_relieff_scores(batch, self.n_neighbors)
        if self.method == "one_r":
            return _compute_one_r_scores(batch, self.min_bucket, seed)
        return get_mdl_scores()[..., mdl.SCORES.index(self.method)]


def _compute_mdl_scores(batch: TrainingBatch) -> Tensor:
    score = partial(mdl.compute_mdl_scores, y=batch.y, n_classes=batch.n_classes)
    return batch.map_column_blocks(score, mdl.BYTES_PER_VALUE)


def _compute_relieff_scores(batch: TrainingBatch, n_neighbors: int) -> Tensor:
    # In the order of screening, rounding does not depend on the order of the input's columns.
    values = [training.compute_offsets() for training in batch]
    by_mask = compute_relieff_scores_(values, batch.y, batch.n_classes, n_neighbors, batch.executor)
    return batch.screening.scatter_to_columns(pad_sequence(by_mask, batch_first=True))


def _compute_one_r_scores(batch: TrainingBatch, min_bucket: int, seed: int) -> Tensor:
    y, folds = batch.y.cpu(), np.zeros(batch.y.shape, np.intp)
    for index, size in enumerate(batch.sizes):
        outcome, rng = ClassOutcome(y[:size, index], batch.n_classes), np.random.default_rng(seed)
        folds[:size, index] = assign_folds(outcome, np.arange(size), _ONE_R_FOLDS, rng)
    settings = batch.n_classes, as_tensor(folds, batch.y.device), int(folds.max()) + 1, min_bucket
    return batch.map_column_blocks(
        lambda x: one_r.compute_one_r_scores(x, batch.y, *settings), one_r.BYTES_PER_VALUE
    )
