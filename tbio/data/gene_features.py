"""Measurements of a network's genes, some of which may be missing."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import torch
from torch import Tensor

_COMPONENT_COUNT = 8
_TEST_IMPUTATION_COUNT = 16


@dataclass(frozen=True, eq=False)
class GeneFeatures:
    """``table[genes, columns]``, in network order, and its encodings as tensors on the host.

    A gene's presence in a table often depends on its label, and a model could detect a constant
    fill value. So each fold draws the missing values of its training genes from its other training
    genes (hot-deck imputation). No draw uses a label.
    """

    table: pd.DataFrame
    seed: int

    @cached_property
    def is_missing(self) -> Tensor:
        return torch.from_numpy(self.table.isna().to_numpy(copy=True))

    @cached_property
    def values(self) -> Tensor:
        """``[genes, 2 * columns]``: compressed z-scores, then ranks; centred, and 0 if missing."""
        z_scores, ranks = ((t - t.mean()) / t.std() for t in (self.table, self.table.rank()))
        values = np.hstack([np.arcsinh(z_scores), ranks])
        return torch.from_numpy(np.nan_to_num(values - np.nanmean(values, 0))).float().contiguous()

    def draw_imputations(self, is_training: Tensor, genes: Tensor, count: int = 1) -> Tensor:
        """Return the `values` of ``genes`` as ``[count, genes, 2 * columns]``.

        Each missing value is from a random gene of the mask ``is_training``, or 0 if none has one.
        """
        values = self.values[genes].repeat(count, 1, 1).unflatten(2, (2, -1))
        # One draw per gene, so that columns with the same missing genes keep their correlation.
        quantiles = np.random.default_rng(self.seed).random((count, len(self.table)))
        for column, is_missing in enumerate(self.is_missing.T):
            donors = self.values[:, column :: self.table.shape[1]][is_training & ~is_missing]
            if len(donors) and len(rows := is_missing[genes].nonzero()[:, 0]):
                indices = (quantiles[:, genes[rows].numpy()] * len(donors)).astype(int)
                values[..., column][:, rows] = donors[torch.from_numpy(indices)]
        return torch.flatten(values, 2)

    def draw_test_imputations(self, is_training: Tensor) -> tuple[Tensor, Tensor]:
        """Return the genes outside training that lack a value, and `draw_imputations` of them."""
        genes = (self.is_missing.any(1) & ~is_training).nonzero()[:, 0]
        return genes, self.draw_imputations(is_training, genes, _TEST_IMPUTATION_COUNT)

    def impute_values(self, is_training: Tensor) -> Tensor:
        """Return `values` with a draw for a training gene, and the training mean for any other."""
        is_missing, rows = self.is_missing.repeat(1, 2), is_training.nonzero()[:, 0]
        means = self.values[rows].sum(0) / (~is_missing[rows]).sum(0).clamp(min=1)
        values = means.where(is_missing, self.values)
        return values.index_copy_(0, rows, self.draw_imputations(is_training, rows)[0])

    def summarize_values(self, values: Tensor) -> Tensor:
        """Return the principal components of each row of ``values``, and its mean and maximum."""
        z_scores = values.chunk(2, -1)[0]
        extremes = z_scores.mean(-1, keepdim=True), z_scores.amax(-1, keepdim=True)
        return torch.cat([z_scores @ self._principal_axes, *extremes], -1)

    @cached_property
    def _principal_axes(self) -> Tensor:
        z_scores = self.values.chunk(2, 1)[0].double()
        axes: Tensor = torch.linalg.eigh(z_scores.T @ z_scores)[1].flip(1)[:, :_COMPONENT_COUNT]
        # An eigenvector's sign depends on the library.
        return (axes * axes.gather(0, axes.abs().argmax(0, keepdim=True)).sign()).float()
