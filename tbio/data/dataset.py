"""A cohort on the compute device, as rankers and models receive it."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from tbio.data.outcome import Outcome
from tbio.data.ranking import BatchScreening, build_descending_keys, sort_columns_by_keys
from tbio.data.training import BYTES_PER_VALUE, TrainingBatch, TrainingSet, gather_block
from tbio.kernels.blocks import ONE_THREAD, BlockExecutor
from tbio.kernels.statistics.moments import multiply_blocks

MAX_MISSING_FRACTION = 0.5


def as_tensor(values: NDArray[Any], device: torch.device) -> Tensor:
    """Move an array to the device, sharing its memory where PyTorch can."""
    return torch.as_tensor(np.require(values, requirements=["C", "W"]), device=device)


@dataclass(frozen=True)
class Dataset:
    """Samples in rows, NaN where a value is missing, and their outcome.

    ``groups`` numbers each row's patient. ``detected`` marks counts that are high enough to trust.
    ``genes`` holds each column's gene symbol, or several as ``A /// B``.

    Linear methods use the rest. ``is_log_abundance`` says that a constant added to a row carries no
    information. ``covariates[rows, variables]``, in float64 with NaN where missing, give the
    `adjustment_variables`. ``batches[rows]`` numbers the strata of a baseline hazard from 0.
    ``forced_columns`` lead every ranking.
    """

    x: Tensor
    outcome: Outcome
    names: NDArray[np.object_] | None = None
    groups: NDArray[np.intp] | None = None
    detected: Tensor | None = None
    genes: NDArray[np.object_] | None = None
    is_log_abundance: bool = False
    covariates: Tensor | None = None
    batches: Tensor | None = None
    forced_columns: tuple[int, ...] = ()

    @property
    def y(self) -> Tensor:
        return self.outcome.values

    @property
    def n_classes(self) -> int:
        return self.outcome.output_count

    @property
    def patients(self) -> NDArray[np.intp]:
        return np.arange(len(self.x)) if self.groups is None else self.groups

    @property
    def all_rows_mask(self) -> Tensor:
        """The mask ``[1, rows]`` that selects every row."""
        return torch.ones(1, len(self.y), dtype=torch.bool, device="cpu")

    @cached_property
    def columns_by_name(self) -> Tensor:
        if self.names is None:
            return torch.arange(self.x.shape[1], device=self.x.device)
        # Python sorts strings twice as fast as NumPy sorts an object array.
        names = self.names.tolist()
        return as_tensor(np.array(sorted(range(len(names)), key=names.__getitem__)), self.x.device)

    @property
    def adjustment_variables(self) -> Tensor:
        """The covariates ``[rows, variables]`` that a linear method fits beside the features.

        A risk score is relative, so it can be what the features add. A class or a value must be
        predicted from the features alone, so there are no such variables.
        """
        if self.covariates is None or self.outcome.kind != "survival":
            return self.x[:, :0].double()
        return self.covariates

    def get_fold_outcome(self, folds: slice | int) -> Outcome:
        """Return the outcome of ``folds``: ``[folds, rows]`` in a batch of permutations."""
        if self.y.ndim == 1:
            return self.outcome
        return self.outcome.map_responses(lambda part: part[folds])

    def resolve_zero_sum(self, zero_sum: bool | str) -> bool:
        """Return a method's parameter ``zero_sum``, or for ``"auto"`` whether it suits the data."""
        return self.is_log_abundance if zero_sum == "auto" else bool(zero_sum)

    def select_columns(self, columns: Tensor) -> "Dataset":
        """Return these columns, to fit a model on. Whatever is stored by row is kept."""
        x = self.x[:, columns.to(self.x.device)]
        return replace(self, x=x, names=None, detected=None, genes=None, forced_columns=())

    def select_rows(self, mask: Tensor) -> "Dataset":
        """Return the rows of ``mask[rows]``, which is on the CPU."""
        rows, names = mask.to(self.x.device), ("x", "outcome", "detected", "covariates", "batches")
        parts = {name: part[rows] for name in names if (part := getattr(self, name)) is not None}
        groups = None if self.groups is None else self.groups[mask.numpy()]
        return replace(self, groups=groups, **parts)

    def find_usable_columns(self, masks: Tensor, missing_counts: Tensor) -> Tensor:
        """Return which columns pass screening, given their NaNs in each of the row ``masks``."""
        train = masks.to(self.x.device, torch.float32)
        usable = missing_counts <= MAX_MISSING_FRACTION * train.sum(1, keepdim=True)
        if self.detected is not None:
            # A gene that only the smallest class expresses must survive.
            on_host = replace(self, outcome=self.outcome.to("cpu"))
            outcomes = (on_host.get_fold_outcome(fold)[mask] for fold, mask in enumerate(masks))
            limits = train.new_tensor([[outcome.min_group_size / 2] for outcome in outcomes])
            usable = usable & (multiply_blocks(train, self.detected, Tensor.float) >= limits)
        return usable

    def build_training_set(self, mask: Tensor, executor: BlockExecutor = ONE_THREAD) -> TrainingSet:
        """Screen and order the features from the rows of ``mask`` alone."""
        (training,) = self.build_training_batch(mask[None], executor)
        return training

    def build_training_batch(
        self, masks: Tensor, executor: BlockExecutor = ONE_THREAD
    ) -> TrainingBatch:
        """Screen and order the features for each of ``masks[masks, rows]``, from its rows alone."""
        sizes, feature_count = masks.sum(1).tolist(), self.x.shape[1]
        rows = pad_sequence([mask.nonzero()[:, 0] for mask in masks], padding_value=-1)
        rows = rows.to(self.x.device)
        # Padding repeats a mask's first row, so that no other row is read.
        is_padding, rows = rows < 0, rows.maximum(rows[:1])
        summarize = self.outcome.build_column_statistics(rows, is_padding, sizes, self.x.dtype)
        blocks = executor.map_blocks(
            lambda columns: summarize(gather_block(self.x, rows, columns, None)),
            feature_count,
            BYTES_PER_VALUE * rows.numel(),
        )
        statistics = (torch.cat(parts, 1) for parts in zip(*blocks, strict=True))
        missing, means, correlation, fingerprint = statistics
        # Ties are broken by a hash of the values and then by name, never by column index.
        keys = build_descending_keys(correlation).long() << 32
        keys += build_descending_keys(fingerprint)
        usable_counts, max_missing = [feature_count] * len(masks), int(missing.max())
        if max_missing > MAX_MISSING_FRACTION * min(sizes) or self.detected is not None:
            usable = self.find_usable_columns(masks, missing)
            keys = keys.where(usable, torch.arange(feature_count, device=keys.device) + (1 << 32))
            correlation.masked_fill_(~usable, torch.nan)
            usable_counts = usable.sum(1).tolist()
        by_name = self.columns_by_name
        order = sort_columns_by_keys(by_name, keys.gather(1, by_name.expand_as(keys)))
        screening = BatchScreening(order, correlation, usable_counts)
        fill_values = means if max_missing else None
        return TrainingBatch(
            self.outcome, screening, executor, sizes, self.x, rows, is_padding, fill_values
        )

    def permute_labels(self, rng: np.random.Generator) -> "Dataset":
        """Return a copy with a permuted outcome; see `Outcome.permute_rows`."""
        return replace(self, outcome=self.outcome.permute_rows(self.patients, rng))
