"""A ranker by the order of entry along the lasso's path."""

from functools import partial

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.lasso_folds import LassoFolds, count_folds_per_task
from tbio.data.ranking import Ranking
from tbio.execution.runtime import Runtime
from tbio.kernels.linear.lasso import trace_entry_penalties
from tbio.rankers.base import PickingRanker

_TOLERANCE = 1e-3


class LassoRanker(PickingRanker):
    """Rank features by the penalty at which they enter the lasso or the elastic net.

    The model is logistic, multinomial, least-squares or Cox regression, by the outcome, on
    standardised features. The path ends at a hundredth of the largest penalty.

    Parameters
    ----------
    k : int or "all", default=10
        Number of features to keep.
    l1_ratio : float, default=1.0
        Fraction of the penalty that is L1: 1 is the lasso, and less an elastic net.
    picks : int or None, default=None
        The path ends once this many features have entered; the rest follow by their gradient
        there. None is the larger of ``k`` and 50.
    zero_sum : bool or "auto", default="auto"
        Whether the coefficients sum to zero. "auto" is true in a study of log abundances.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        The penalty at entry, interpolated along the path, as a fraction of the largest.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X = np.random.default_rng(0).normal(size=(100, 20))
    >>> tbio.LassoRanker().fit(X, 2 * X[:, 7] - X[:, 3]).order_[:2].tolist()
    [7, 3]
    """

    def __init__(
        self,
        k: int | str = 10,
        *,
        l1_ratio: float = 1.0,
        picks: int | None = None,
        zero_sum: bool | str = "auto",
        device: str = "auto",
    ) -> None:
        self.k = k
        self.l1_ratio = l1_ratio
        self.picks = picks
        self.zero_sum = zero_sum
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        self._require_positive("l1_ratio")
        self._require("l1_ratio", self.l1_ratio <= 1, "at most 1")

    def describe(self) -> str:
        name = "lasso" if self.l1_ratio == 1 else f"elastic net (L1 ratio {self.l1_ratio:g})"
        return f"the order of entry into the {name}"

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        tasks = masks.split(count_folds_per_task(*data.x.shape))
        results = runtime.map(partial(self._rank_task, data), tasks)
        return [ranking for result in results for ranking in result]

    def _rank_task(self, data: Dataset, masks: Tensor) -> list[Ranking]:
        screenings = [training.screening for training in data.build_training_batch(masks)]
        # A half-sample is solved on its own rows.
        data, masks = data.select_rows(masks.any(0)), masks[:, masks.any(0)]
        # In the order of screening, rounding does not depend on the order of the input's columns.
        values = data.x.new_zeros(len(masks), *data.x.shape)
        for fold_values, screening in zip(values, screenings, strict=True):
            columns = screening.columns.expand(len(data.x), -1)
            torch.gather(data.x, 1, columns, out=fold_values[:, : len(screening.columns)])
        folds = LassoFolds.from_dataset(data, values, masks.to(data.x.device, torch.float64))
        del values
        solver = folds.create_solver(
            data.x.shape[1], self.l1_ratio, data.resolve_zero_sum(self.zero_sum), _TOLERANCE
        )
        scores = trace_entry_penalties(solver, self._count_picks(data))
        caveat = "The lasso did not converge at some penalties, so its order is approximate."
        return [
            screening.build_ranking(row[: len(screening.columns)], None if converged else caveat)
            for row, screening, converged in zip(
                scores, screenings, solver.converged.tolist(), strict=True
            )
        ]
