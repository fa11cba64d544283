"""A classification tree as R's rpart grows it, with node sizes that adapt to small cohorts."""

from functools import partial

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.estimator import create_nested_executor
from tbio.execution.runtime import Runtime
from tbio.kernels.blocks import BlockExecutor
from tbio.kernels.statistics.metrics import center_on_margin
from tbio.kernels.statistics.moments import compute_column_means
from tbio.kernels.trees.cart import CartGrower, CartLimits
from tbio.kernels.trees.traversal import Nodes, predict_leaf_fractions
from tbio.models.base import Classifier, FoldBatch, build_state
from tbio.models.folds import (
    ClassWeight,
    compute_row_weights,
    pack_rows,
    partition_folds,
    strip_padding,
)

_BYTES_PER_VALUE = 48
_RPART_MIN_SPLIT = 20


class DecisionTree(Classifier):
    """Classification tree with Gini splits and cost-complexity pruning, as in R's rpart.

    Ties go to the first column and the lowest threshold. ``predict_proba`` gives the class
    fractions of the leaf.

    Parameters
    ----------
    min_split : int or "auto", default="auto"
        Minimum number of rows in a node that is split. "auto" is a third of the training rows,
        between 2 and rpart's 20.
    min_bucket : int or "auto", default="auto"
        Minimum number of rows in a leaf. "auto" is a third of ``min_split``.
    cp : float, default=0.01
        Fraction of the root's errors that each split must remove.
    max_depth : int, default=30
        Maximum number of splits above a leaf.
    class_weight : dict, "balanced" or None, default=None
        Weights of the classes. "balanced" gives each class the same total weight.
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
    >>> tbio.DecisionTree().fit(X, y).predict([[2], [17]]).tolist()
    [0, 1]
    """

    def __init__(
        self,
        *,
        min_split: int | str = "auto",
        min_bucket: int | str = "auto",
        cp: float = 0.01,
        max_depth: int = 30,
        class_weight: ClassWeight = None,
        device: str = "auto",
    ) -> None:
        self.min_split = min_split
        self.min_bucket = min_bucket
        self.cp = cp
        self.max_depth = max_depth
        self.class_weight = class_weight
        self.device = device

    def check_settings(self) -> None:
        self._require_count("min_split", 2, or_else="auto")
        self._require_count("min_bucket", 1, or_else="auto")
        self._require_positive("cp", or_else=0)
        self._require_count("max_depth", 1)
        self._require_class_weight()

    def describe(self) -> str:
        return (
            f"a decision tree (as rpart; min_split = {self.min_split}, "
            f"min_bucket = {self.min_bucket}, cp = {self.cp:g}"
            f"{', classes weighted' if self.class_weight else ''})"
        )

    def _resolve_limits(self, row_counts: Tensor) -> CartLimits:
        """Return the limits for trees that train on ``row_counts[folds]`` rows."""
        min_split = (row_counts // 3).clamp(2, _RPART_MIN_SPLIT)
        if not isinstance(self.min_split, str):
            min_split.fill_(self.min_split)
        min_bucket = (min_split / 3).round().long()
        if not isinstance(self.min_bucket, str):
            min_bucket.fill_(self.min_bucket)
        return CartLimits(min_split, min_bucket, self.cp, self.max_depth)

    def score_batch(self, data: Dataset, batch: FoldBatch, runtime: Runtime) -> list[Tensor]:
        tasks = partition_folds(batch, _BYTES_PER_VALUE * batch.sizes[-1], runtime)
        score = partial(self._score_task, data, batch, create_nested_executor(runtime, len(tasks)))
        return strip_padding(runtime.map(score, tasks), batch)

    def _score_task(
        self, data: Dataset, batch: FoldBatch, executor: BlockExecutor, task: slice
    ) -> Tensor:
        x, _, nodes = self._grow_trees(data, batch, executor, task)
        rows = pack_rows(batch.test, task)[0].to(x.device)
        roots = torch.arange(len(rows) * len(batch.sizes), device=x.device).view(len(rows), -1, 1)
        return self._compute_leaf_scores(nodes, x.flatten(1), rows[:, None], roots)

    def _grow_trees(
        self, data: Dataset, batch: FoldBatch, executor: BlockExecutor, task: slice
    ) -> tuple[Tensor, Tensor, Nodes]:
        """The imputed values ``[rows, folds, columns]``, the means that filled them, the trees."""
        train, y = batch.train[task].to(data.x.device), data.y
        # Not centred, so that a value at a midpoint stays exactly there.
        x = data.x[:, batch.columns[task, : batch.sizes[-1]].to(y.device)].double()
        means = compute_column_means(x.masked_fill(~train.T[:, :, None], torch.nan).flatten(1))
        x = torch.where(x.isnan(), means.view(x.shape[1:]), x).contiguous()
        classes = y.expand_as(train)
        row_weights = compute_row_weights(classes, train, self.class_weight, data.n_classes)
        weights = x.new_zeros(len(train), data.n_classes)
        weights.scatter_reduce_(1, classes, row_weights, "amax")
        limits, sizes = self._resolve_limits(batch.train[task].sum(1)), y.new_tensor(batch.sizes)
        grower = CartGrower(x, y, train, weights, sizes, limits, executor)
        return x, means, grower.grow_pruned_trees()

    def _compute_leaf_scores(self, nodes: Nodes, x: Tensor, rows: Tensor, roots: Tensor) -> Tensor:
        return center_on_margin(predict_leaf_fractions(nodes, x, rows, roots, self.max_depth).log())

    def fit_dataset(self, data: Dataset, runtime: Runtime) -> None:
        executor = create_nested_executor(runtime, 1)
        grow = partial(self._grow_trees, data, FoldBatch.from_all_rows(data), executor, slice(1))
        _, means, nodes = executor.run_task(grow)
        self.state_ = build_state(means=means, **nodes._asdict())

    def _compute_scores(self, x: Tensor) -> Tensor:
        state = self._get_device_state(x.device)
        nodes = Nodes(*(state[name] for name in Nodes._fields))
        rows = torch.arange(len(x), device=x.device)
        imputed = torch.where(x.isnan(), state["means"], x).contiguous()
        return self._compute_leaf_scores(nodes, imputed, rows, rows.new_zeros(1))
