"""Partitioning of SVM fits into tasks, as large as memory allows to amortise call overhead."""

from dataclasses import dataclass, replace
from math import ceil

import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.errors import InputError
from tbio.execution.memory import CHUNKS_PER_TASK, get_used_and_free_bytes
from tbio.execution.runtime import Runtime, partition_range
from tbio.kernels.svm.chains import Chains
from tbio.kernels.svm.class_pairs import PairGroup, group_class_pairs
from tbio.kernels.svm.linear import estimate_cells_per_fold
from tbio.kernels.svm.one_vs_one import estimate_cells_per_chain
from tbio.models.base import FoldBatch
from tbio.models.folds import align_length

# The estimates omit a task's smaller temporaries.
_CHUNKS_PLANNED = CHUNKS_PER_TASK - 3
_MIN_PARALLEL_BYTES = 8 << 20
_BYTES_WHILE_PACKING = 16
_SECONDS_PER_GRAM_CELL, _LINEAR_SPEEDUP = 1e-8, 4


@dataclass(frozen=True)
class SVMWorkload:
    """Folds of up to ``n_train`` and ``n_test`` rows, in numbers of ``itemsize`` bytes."""

    n_folds: int
    n_train: int
    n_test: int
    pair_groups: list[PairGroup]
    sizes: tuple[int, ...]
    itemsize: int

    @classmethod
    def from_batch(cls, data: Dataset, batch: FoldBatch, dtype: torch.dtype) -> "SVMWorkload":
        n_train, n_test = (int(masks.sum(1).max()) for masks in (batch.train, batch.test))
        groups = group_training_pairs(data, batch.train)
        return cls(len(batch.train), n_train, n_test, groups, batch.sizes, dtype.itemsize)

    def partition_linear(self, runtime: Runtime, fold_count: int) -> tuple[Runtime, list[slice]]:
        """Return the runtime, and each task's slice of ``fold_count`` folds.

        They are fewer than ``n_folds`` if each is an ensemble of several SVMs, as in Dagging.
        """
        n, on_cpu = align_length(self.n_train), runtime.device.type == "cpu"
        runtime = runtime.plan_workers(self._estimate_seconds() / _LINEAR_SPEEDUP)
        cells = estimate_cells_per_fold(n, self.pair_groups, self.sizes, on_cpu)
        all_bytes = self.n_folds * self._estimate_fold_bytes(self.itemsize * cells)
        runtime = self._limit_workers(all_bytes // fold_count, runtime)
        return runtime, partition_range(fold_count, _count_tasks(all_bytes, runtime))

    def partition_chains(
        self, runtime: Runtime, chains: Chains
    ) -> tuple[Runtime, list[slice], list[list[slice]]]:
        """Return the runtime, slices of the folds, and runs of rounds. A task has one of each.

        A round is a slice of as many ``chains`` as fit.
        """
        n, runtime = align_length(self.n_train), runtime.plan_workers(self._estimate_seconds())
        matrix = self.itemsize * n * (n + self.n_test)
        per_fold = self._estimate_fold_bytes(matrix * (len(chains) > 1))
        cells = estimate_cells_per_chain(n, self.n_test, self.pair_groups, chains)
        per_chain = matrix * min(len(chains[0]), 2) + self.itemsize * cells
        runtime = self._limit_workers(per_fold + per_chain, runtime)
        n_tasks = _count_tasks(self.n_folds * (per_fold + per_chain * len(chains)), runtime)
        parts = partition_range(self.n_folds, n_tasks)
        free_bytes = _get_task_budget(runtime) // ceil(self.n_folds / len(parts)) - per_fold
        n_runs = ceil(min(n_tasks, runtime.workers) / len(parts))
        n_rounds = n_runs * ceil(len(chains) / (n_runs * max(free_bytes // per_chain, 1)))
        rounds = partition_range(len(chains), n_rounds)
        return runtime, parts, [rounds[run] for run in partition_range(len(rounds), n_runs)]

    def _estimate_seconds(self) -> float:
        cells = sum(len(pairs) * width**2 for pairs, width in self.pair_groups)
        return _SECONDS_PER_GRAM_CELL * self.n_folds * len(self.sizes) * cells

    def _estimate_fold_bytes(self, solving: int) -> int:
        """A fold's peak: while it is packed, or later as two copies and what ``solving`` holds."""
        values = (self.n_train + self.n_test) * self.sizes[-1]
        return max(_BYTES_WHILE_PACKING * values, (8 + self.itemsize) * values + solving)

    def _limit_workers(self, min_bytes: int, runtime: Runtime) -> Runtime:
        """Return a runtime with few enough workers that each can allocate ``min_bytes``."""
        if min_bytes <= _get_task_budget(runtime):
            return runtime
        used_bytes, free = get_used_and_free_bytes(runtime.device)
        budget = runtime.memory_budget or used_bytes + free
        if min_bytes > min(free, budget):
            raise InputError(
                f"An SVM on {self.n_train:,} training rows needs {min_bytes / 2**30:,.1f} GB, "
                f"but {runtime.device} has {min(free, budget) / 2**30:,.1f} GB for it. Allow more "
                "memory, or use fewer rows or logistic regression."
            )
        max_workers = min(free, budget - used_bytes) // min_bytes
        return replace(runtime, workers=max(1, min(runtime.workers, max_workers)))


def group_training_pairs(data: Dataset, train: Tensor) -> list[PairGroup]:
    """Group the pairs of classes by their largest row count in any mask of ``train``."""
    counts = train.new_zeros(len(train), data.n_classes, dtype=torch.int32)
    return group_class_pairs(counts.index_add_(1, data.y.cpu(), train.int()))


def _get_task_budget(runtime: Runtime) -> int:
    return _CHUNKS_PLANNED * runtime.chunk_bytes


def _count_tasks(all_bytes: int, runtime: Runtime) -> int:
    """Return the fewest tasks that fit and keep all workers busy."""
    is_parallel = all_bytes > min(_MIN_PARALLEL_BYTES, runtime.chunk_bytes)
    n_concurrent = runtime.workers if is_parallel else 1
    return n_concurrent * ceil(all_bytes / (_get_task_budget(runtime) * n_concurrent))
