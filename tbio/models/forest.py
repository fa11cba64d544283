"""A random forest that grows the trees of all folds together."""

from collections.abc import Sequence
from functools import partial
from math import inf, isqrt, log2
from numbers import Integral, Real
from typing import Any

import torch
from sklearn.utils import check_random_state
from torch import Tensor

from tbio.data.dataset import Dataset, as_tensor
from tbio.estimator import RandomState
from tbio.execution.memory import CPU_CHUNK_BYTES
from tbio.execution.runtime import Runtime, partition_range
from tbio.kernels.statistics.moments import compute_column_means
from tbio.kernels.trees.forest import ForestLimits, ForestRows, grow_forest
from tbio.kernels.trees.traversal import Nodes, predict_leaf_fractions
from tbio.models.base import Classifier, FoldBatch, build_state
from tbio.models.folds import (
    ClassWeight,
    compute_row_weights,
    gather_folds,
    pack_rows,
    strip_padding,
)
from tbio.models.packed import map_folds

_FLOAT32_MAX = torch.finfo(torch.float32).max
_BYTES_PER_TRIED_VALUE, _BYTES_PER_VOTE = 16, 64
_SECONDS_PER_TRIED_VALUE = 1e-7
_NODE_ARRAYS = ("features", "thresholds", "children", "values")


class RandomForest(Classifier):
    """Breiman's random forest: Gini trees on bootstrap samples.

    A feature with over 64 distinct values is split only at 64 quantiles, which differ between
    trees. Each class gets half a vote as a pseudocount, so that no probability is 0.

    Parameters
    ----------
    n_estimators : int, default=100
        Number of trees.
    max_features : {"sqrt", "log2"}, int, float or None, default="sqrt"
        Number or fraction of the features tried at each node. None tries all.
    max_depth : int or None, default=None
        Maximum depth of a tree. None is unlimited.
    min_samples_leaf : int, default=1
        Minimum number of distinct training rows in a leaf.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight. They set the
        bootstrap's sampling probabilities.
    random_state : int, RandomState or None, default=0
        Seed of the bootstrap samples and feature subsets.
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
    >>> tbio.RandomForest(n_estimators=20).fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    shares_work_between_sizes = False

    def __init__(
        self,
        n_estimators: int = 100,
        *,
        max_features: str | float | None = "sqrt",
        max_depth: int | None = None,
        min_samples_leaf: int = 1,
        class_weight: ClassWeight = None,
        random_state: RandomState = 0,
        device: str = "auto",
    ) -> None:
        self.n_estimators = n_estimators
        self.max_features = max_features
        self.max_depth = max_depth
        self.min_samples_leaf = min_samples_leaf
        self.class_weight = class_weight
        self.random_state = random_state
        self.device = device

    def check_settings(self) -> None:
        self._require_count("n_estimators", 1)
        self._require_count("max_depth", 1, or_else=None)
        self._require_count("min_samples_leaf", 1)
        max_features: Any = self.max_features
        is_count = isinstance(max_features, Integral) and int(max_features) > 0
        is_fraction = isinstance(max_features, Real) and 0 < float(max_features) <= 1
        is_valid = is_count or is_fraction or max_features in ("sqrt", "log2", None)
        self._require("max_features", is_valid, "sqrt, log2, None, a count or a fraction")
        self._require_class_weight()

    def describe(self) -> str:
        details = [
            f"{self.n_estimators} trees",
            *[f"leaves of {self.min_samples_leaf} rows or more"] * (self.min_samples_leaf > 1),
            *["classes weighted"] * bool(self.class_weight),
        ]
        return f"a random forest ({'; '.join(details)})"

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        tried_counts = [self.n_estimators * self._resolve_max_features(k) for k in batch.sizes]
        row_bytes = _BYTES_PER_TRIED_VALUE * tried_counts[-1] + 8 * batch.sizes[-1]
        seconds = _SECONDS_PER_TRIED_VALUE * sum(tried_counts)
        seeds = self._draw_tree_seeds(data.x.device)
        score = partial(self._score_task, data, batch, seeds, runtime.chunk_bytes)
        return strip_padding(map_folds(score, batch, row_bytes, seconds, runtime), batch)

    def _score_task(
        self, data: Dataset, batch: FoldBatch, seeds: Tensor, chunk_bytes: int, task: slice
    ) -> Tensor:
        rows, means = self._prepare_training_rows(data, batch, task)
        test_rows = pack_rows(batch.test, task)[0].to(seeds.device)
        x, scores = _impute_as_float32(gather_folds(data, batch, task, test_rows).mT, means), []
        for size in batch.sizes:
            votes = means.new_zeros(*test_rows.shape, data.n_classes)
            for seed_batch in self._partition_seeds(seeds, rows, size, chunk_bytes):
                nodes, depth = self._grow_trees(rows, size, seed_batch)
                roots = torch.arange(len(x) * len(seed_batch), device=x.device).view(len(x), -1)
                votes += _sum_votes(nodes, x, roots, depth, chunk_bytes)
            scores.append(_compute_log_fractions(votes, len(seeds)))
        return torch.stack(scores, 1)

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        rows, means = self._prepare_training_rows(data, FoldBatch.from_all_rows(data), slice(1))
        size, seeds = data.x.shape[1], self._draw_tree_seeds(data.x.device)
        batches = self._partition_seeds(seeds, rows, size, runtime.chunk_bytes)
        grown = runtime.map(partial(self._grow_trees, rows, size), batches)
        parts, roots, first = [], [], 0
        for seed_batch, (nodes, _) in zip(batches, grown, strict=True):
            parts.append(nodes._replace(children=nodes.children + first))
            roots.append(torch.arange(first, first + len(seed_batch), device="cpu"))
            first += len(nodes.features)
        arrays = dict(zip(_NODE_ARRAYS, map(torch.cat, zip(*parts, strict=True)), strict=True))
        depth = torch.tensor(max(depth for _, depth in grown), device="cpu")
        self.state_ = build_state(means=means[0], roots=torch.cat(roots), depth=depth, **arrays)

    def _compute_scores(self, x: Tensor) -> Tensor:
        state = self._get_device_state(x.device)
        nodes, roots = Nodes(*(state[name] for name in _NODE_ARRAYS)), state["roots"]
        depth = min(int(self.state_["depth"]), len(nodes.features))
        imputed = _impute_as_float32(x, state["means"])
        votes = _sum_votes(nodes, imputed[None], roots[None], depth, CPU_CHUNK_BYTES)
        return _compute_log_fractions(votes[0], len(roots))

    def _draw_tree_seeds(self, device: torch.device) -> Tensor:
        draws = check_random_state(self.random_state).randint(2**31 - 1, size=self.n_estimators)
        return as_tensor(draws, device).long()

    def _resolve_max_features(self, size: int) -> int:
        max_features: Any = self.max_features
        if isinstance(max_features, Real):
            count = int(float(max_features) * (1 if isinstance(max_features, Integral) else size))
        else:
            count = {"sqrt": isqrt(size), "log2": int(log2(size)), None: size}[max_features]
        return min(max(count, 1), size)

    def _prepare_training_rows(
        self, data: Dataset, batch: FoldBatch, task: slice
    ) -> tuple[ForestRows, Tensor]:
        """Some folds' rows, and the means that fill their missing values."""
        rows, is_train = (part.to(data.x.device) for part in pack_rows(batch.train, task))
        x, padding = gather_folds(data, batch, task, rows).mT.contiguous(), ~is_train[:, :, None]
        means = compute_column_means(x.masked_fill_(padding, torch.nan))
        x, y = _impute_as_float32(x, means), data.y[rows]
        sampling_weights = compute_row_weights(y, is_train, self.class_weight, data.n_classes)
        x = torch.where(padding, x[:, :1], x)
        return ForestRows.from_features(x, y, is_train, sampling_weights, data.n_classes), means

    def _partition_seeds(
        self, seeds: Tensor, rows: ForestRows, size: int, chunk_bytes: int
    ) -> Sequence[Tensor]:
        value_bytes = max(_BYTES_PER_TRIED_VALUE, 2 * rows.n_classes)
        tree_bytes = value_bytes * rows.y.numel() * self._resolve_max_features(size)
        parts = partition_range(len(seeds), len(seeds) * tree_bytes // chunk_bytes + 1)
        return [seeds[part] for part in parts]

    def _grow_trees(self, rows: ForestRows, size: int, seeds: Tensor) -> tuple[Nodes, int]:
        tried_count, max_depth = self._resolve_max_features(size), self.max_depth or inf
        limits = ForestLimits(tried_count, max_depth, self.min_samples_leaf)
        return grow_forest(rows, size, seeds, limits)


def _impute_as_float32(x: Tensor, means: Tensor) -> Tensor:
    """Impute, and round to the single precision in which the trees compare."""
    return torch.where(x.isnan(), means, x).clamp_(-_FLOAT32_MAX, _FLOAT32_MAX).float().contiguous()


def _sum_votes(nodes: Nodes, x: Tensor, roots: Tensor, depth: int, chunk_bytes: int) -> Tensor:
    """Sum the leaf class fractions over each fold's trees, for ``x[folds, rows, columns]``."""
    rows = torch.arange(x.shape[0] * x.shape[1], device=x.device).view(*x.shape[:2], 1)
    blocks = rows.split(chunk_bytes // (_BYTES_PER_VOTE * roots.numel()) + 1, 1)
    values, roots = x.flatten(0, 1), roots[:, None]
    leaves = (predict_leaf_fractions(nodes, values, block, roots, depth) for block in blocks)
    return torch.cat([fractions.sum(2) for fractions in leaves], 1)


def _compute_log_fractions(votes: Tensor, n_trees: int) -> Tensor:
    return ((votes + 0.5) / (n_trees + votes.shape[-1] / 2)).log()
