"""Monte Carlo feature selection (Draminski et al. 2008), as the R package rmcfs computes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from math import ceil
from threading import Lock
from typing import Any

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.ranking import BatchScreening, Ranking
from tbio.data.training import TrainingBatch
from tbio.estimator import RandomState, create_nested_executor, draw_seed
from tbio.execution.runtime import Progress, Runtime
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.trees.c45 import C45Grower, prune_trees
from tbio.kernels.trees.growth import RankedFeatures, rank_features
from tbio.kernels.trees.importance import (
    FIXED_POINT,
    add_importances_,
    merge_edges,
    sum_interdependencies,
)
from tbio.rankers.base import Ranker, count_masks_per_batch
from tbio.rankers.mcfs_sampling import iterate_plans

NO_TREES = "MCFS had too few samples to grow a tree, so correlation alone set the order"
_BYTES_PER_CELL = 16
_VALUES_PER_TASK = 1 << 21
_MAX_TASKS_PER_RANKING = 20
_SECONDS_PER_VALUE = 2.5e-6  # at the default ``s``, ``m`` and ``t``


@dataclass(frozen=True)
class _ImportanceTotals:
    """Sums over some rounds of trees, by mask and by position in the order of ``screening``."""

    screening: BatchScreening
    sums: Tensor  # [2, masks * columns]: the importance and the number of trees
    edges: list[Tensor]  # each [2, edges]; see `sum_interdependencies`


class _SortedBatches:
    """The sorted features of each batch of masks, cached for consecutive tasks."""

    def __init__(self, data: Dataset, batches: Sequence[Tensor], executor: BlockExecutor) -> None:
        self.data, self._batches, self.executor = data, batches, executor
        self._locks = [Lock() for _ in batches]
        self._latest: dict[int, tuple[TrainingBatch, RankedFeatures]] = {}

    def __reduce__(self) -> tuple[Any, ...]:
        return _SortedBatches, (self.data, self._batches, BlockExecutor(self.executor.chunk_bytes))

    def __getitem__(self, index: int) -> tuple[TrainingBatch, RankedFeatures]:
        with self._locks[index]:
            result = self._latest.get(index)
            if result is None:
                self._latest = {}
                batch = self.data.build_training_batch(self._batches[index], self.executor)
                order, n_classes = batch.screening.order, batch.n_classes
                features = rank_features(batch.copy_block, order, batch.y, n_classes, self.executor)
                self._latest = {index: (result := (batch, features))}
            return result


class MCFS(Ranker):
    """Monte Carlo feature selection: rank by relative importance in ``s * t`` C4.5 trees.

    Parameters
    ----------
    k : int or "all", default=50
        Number of features that ``transform`` keeps.
    m : int or None, default=None
        Number of features per subset. None is the square root of the feature count, at most 1000.
    s : int or None, default=None
        Number of feature subsets. None puts each feature in about 100.
    t : int, default=5
        Number of train/test splits, and thus trees, per subset.
    u : float, default=1.0
        Exponent of a tree's balanced accuracy.
    v : float, default=1.0
        Exponent of a node's fraction of the rows.
    balance : bool or "auto", default="auto"
        Whether to draw classes of equal size. "auto" draws at most twice the smallest class from
        each class if the smallest is under a fifth of the largest.
    permutations : int, default=0
        Number of reruns on permuted labels, for the cut-off and the p-values.
    alpha : float, default=0.05
        Family-wise error rate of the permutation cut-off.
    random_state : int, RandomState or None, default=0
        Seed of the subsets, splits and permutations.
    device : str, default="auto"
        PyTorch device, such as "cpu" or "cuda". "auto" uses a GPU if one is available.

    Attributes
    ----------
    scores_ : ndarray of shape (n_features,)
        Relative importance.
    order_ : ndarray of shape (n_features,)
        Column indices, best first.
    interdependencies_ : DataFrame
        Columns ``parent``, ``child`` and ``weight``, by descending weight.
    cutoff_ : float
        Importance that a significant feature exceeds. Set only with ``permutations``.
    p_values_ : ndarray of shape (n_features,)
        Family-wise p-values. Set only with ``permutations``.

    Examples
    --------
    >>> import numpy as np
    >>> import tbio
    >>> X, y = np.random.default_rng(0).normal(size=(40, 5)), np.repeat([0, 1], 20)
    >>> X[:, 3] += 5 * y
    >>> ranker = tbio.MCFS(k=1, s=20).fit(X, y)
    >>> ranker.get_support(indices=True).tolist()
    [3]
    """

    def __init__(
        self,
        k: int | str = 50,
        *,
        m: int | None = None,
        s: int | None = None,
        t: int = 5,
        u: float = 1.0,
        v: float = 1.0,
        balance: bool | str = "auto",
        permutations: int = 0,
        alpha: float = 0.05,
        random_state: RandomState = 0,
        device: str = "auto",
    ) -> None:
        self.k = k
        self.m = m
        self.s = s
        self.t = t
        self.u = u
        self.v = v
        self.balance = balance
        self.permutations = permutations
        self.alpha = alpha
        self.random_state = random_state
        self.device = device

    def check_settings(self) -> None:
        super().check_settings()
        self._require_count("m", 1, or_else=None)
        self._require_count("s", 1, or_else=None)
        self._require_count("t", 1)
        self._require_positive("u", or_else=0)
        self._require_positive("v", or_else=0)
        self._require("balance", self.balance in ("auto", True, False), "auto, true or false")
        self._require("alpha", 0 < self.alpha < 1, "between 0 and 1")
        self._require_count("permutations", ceil(1 / self.alpha - 1 - 1e-9), or_else=0)

    def rank_batch(self, data: Dataset, masks: Tensor, runtime: Runtime) -> list[Ranking]:
        by_batch = self._accumulate_importances(data, masks, runtime, with_edges=False)
        return [ranking for parts in by_batch for ranking in _build_rankings(parts)]

    def _rank_all_rows(self, data: Dataset, runtime: Runtime) -> Ranking:
        (parts,) = self._accumulate_importances(data, data.all_rows_mask, runtime, with_edges=True)
        (ranking,) = _build_rankings(parts)
        self.interdependencies_ = _build_edge_table(parts, data.names)
        if self.permutations:
            self._test_by_permutation(data, ranking.scores.numpy(), runtime)
        return ranking

    def _test_by_permutation(
        self, data: Dataset, scores: NDArray[np.float64], runtime: Runtime
    ) -> None:
        """Compare each score with the largest of every rerun (Westfall and Young's max test)."""
        rng = np.random.default_rng(draw_seed(self.random_state))
        maxima = np.empty(self.permutations)
        for permutation in range(self.permutations):
            shuffled = data.permute_labels(rng)
            (ranking,) = self.rank_batch(shuffled, data.all_rows_mask, runtime.to_silent())
            maxima[permutation] = ranking.scores.nan_to_num().max()
            runtime.emit(Progress("MCFS permutations", permutation + 1, self.permutations))
        maxima.sort()
        n_at_least = self.permutations - np.searchsorted(maxima, np.nan_to_num(scores))
        self.p_values_ = (1 + n_at_least) / (1 + self.permutations)
        self.cutoff_ = float(maxima[-int(self.alpha * (self.permutations + 1) + 1e-9)])

    def describe(self) -> str:
        settings = ", ".join(f"{name} = {getattr(self, name)}" for name in ("t", "u", "v"))
        phrase = (
            "Monte Carlo feature selection (Draminski et al. 2008; "
            f"m = {self.m or 'sqrt(d)'}, s = {self.s or '100 d / m'}, {settings})"
        )
        if hasattr(self, "cutoff_"):
            phrase += (
                f", under which {np.sum(self.scores_ > self.cutoff_)} features pass the cut-off "
                f"of {self.cutoff_:.3g} from {self.permutations} permutations (family-wise error "
                f"{self.alpha:g})"
            )
        return phrase

    def get_feature_details(self) -> dict[str, NDArray[Any]]:
        if not self.permutations:
            return {}
        return {"p_familywise": self.p_values_, "above_cutoff": self.scores_ > self.cutoff_}

    def get_extra_tables(self) -> dict[str, pd.DataFrame]:
        return {"interdependencies": self.interdependencies_}

    def _accumulate_importances(
        self, data: Dataset, masks: Tensor, runtime: Runtime, *, with_edges: bool
    ) -> list[list[_ImportanceTotals]]:
        runtime = runtime.plan_workers(_SECONDS_PER_VALUE * data.x.numel() * len(masks))
        batches = masks.split(count_masks_per_batch(data, len(masks), runtime))
        by_size = min(data.x.numel() // _VALUES_PER_TASK, _MAX_TASKS_PER_RANKING)
        parts = max(ceil(runtime.workers / len(batches)), by_size if data.x.is_cpu else 1)
        executor = create_nested_executor(runtime, ceil(runtime.workers / parts))
        ranked, seed = _SortedBatches(data, batches, executor), draw_seed(self.random_state)
        grow = partial(self._grow_rounds, ranked, seed, parts, with_edges)
        task_totals = runtime.map(grow, range(len(batches) * parts))
        return [task_totals[start : start + parts] for start in range(0, len(task_totals), parts)]

    def _grow_rounds(
        self, ranked: _SortedBatches, seed: int, parts: int, with_edges: bool, task: int
    ) -> _ImportanceTotals:
        (batch, features), part = ranked[task // parts], task % parts
        order, chunk_bytes = batch.screening.order, ranked.executor.chunk_bytes
        importance, n_trees = sums = order.new_zeros(2, order.numel())
        totals = _ImportanceTotals(batch.screening, sums, [order.new_zeros(2, 0)])
        plans = iterate_plans(self, batch, seed, slice(part, None, parts), chunk_bytes)
        for plan, priority in plans:
            grower = C45Grower(features, plan, priority, chunk_bytes // _BYTES_PER_CELL)
            levels, subsets = grower.grow_levels(), plan.subsets.flatten()
            kept_splits, accuracy = prune_trees(levels)
            add_importances_(importance, levels, kept_splits, accuracy**self.u, self.v)
            n_trees.index_add_(0, subsets, torch.full_like(subsets, self.t))
            if with_edges:
                totals.edges.append(sum_interdependencies(levels, kept_splits, order.numel()))
        return totals


def _build_rankings(parts: list[_ImportanceTotals]) -> list[Ranking]:
    screening = parts[0].screening
    importance, n_trees = torch.stack([part.sums for part in parts]).sum(0)
    means = (importance.double() / FIXED_POINT / n_trees.clamp(min=1)).view_as(screening.order)
    rankings = screening.build_rankings(screening.scatter_to_columns(means))
    return [each if each.scores.nansum() else replace(each, caveat=NO_TREES) for each in rankings]


def _build_edge_table(
    parts: list[_ImportanceTotals], names: NDArray[np.object_] | None
) -> pd.DataFrame:
    edges, weights = merge_edges(*torch.cat([edges for part in parts for edges in part.edges], 1))
    weights, order = weights.sort(descending=True, stable=True)
    columns = parts[0].screening.order[0].cpu().numpy()
    features = columns if names is None else names[columns]
    parent, child = np.divmod(edges[order].cpu().numpy(), len(columns))
    weight = weights.cpu().numpy() / FIXED_POINT
    return pd.DataFrame({"parent": features[parent], "child": features[child], "weight": weight})
