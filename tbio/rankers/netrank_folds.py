"""NetRank for many row masks at once, with the damping selected within each mask."""

from dataclasses import dataclass
from functools import partial
from itertools import groupby
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from tbio.data.dataset import Dataset
from tbio.data.splits import assign_round_robin, build_fold_masks, expand_masks
from tbio.execution.runtime import partition_range
from tbio.kernels.statistics.moments import (
    center_columns,
    compute_column_means,
    compute_inverse_deviations,
)
from tbio.rankers.association import (
    DetailedRanking,
    UnivariateAssociation,
    compute_univariate_association,
)
from tbio.rankers.node_map import FeatureNodeMap

if TYPE_CHECKING:
    from tbio.rankers.netrank import NetRank

_INNER_FOLDS = 3
_VALIDATION_SIZE = 50
_PERMUTATION_TOLERANCE = 1e-3


@dataclass(frozen=True)
class FoldRanker:
    """Ranks one data set. Without a ``node_map``, each mask gets a co-expression graph."""

    ranker: "NetRank"
    data: Dataset
    node_map: FeatureNodeMap | None
    seed: int
    chunk_bytes: int

    def rank_masks(self, masks: Tensor) -> list[DetailedRanking]:
        dampings = [[self._select_damping(mask)] for mask in masks]
        return [ranking for (ranking,) in self._rank_with_dampings(masks, dampings)]

    def _select_damping(self, mask: Tensor) -> float:
        """Return the damping whose top genes predict best in the inner folds of ``mask``."""
        dampings, k = self.ranker.dampings, self.ranker.k
        if len(dampings) == 1 or len(set(self.data.patients[mask.numpy()])) < 2:
            return dampings[0]
        size = _VALIDATION_SIZE if k == "all" else int(k)
        inner_masks, totals = self._draw_inner_masks(mask), np.zeros(len(dampings))
        by_fold = self._rank_with_dampings(inner_masks, [dampings] * len(inner_masks))
        for train, candidates in zip(inner_masks, by_fold, strict=True):
            for index, candidate in enumerate(candidates):
                columns = candidate.ranking.order[: min(size, candidate.ranking.n_usable)]
                totals[index] += self._score_signature(columns.sort().values, train, mask & ~train)
        return dampings[int(totals.round(9).argmax())]

    def _draw_inner_masks(self, mask: Tensor) -> Tensor:
        """Return stratified training masks ``[folds, rows]`` in ``mask``, grouped by patient."""
        _, first_rows, patients = np.unique(
            self.data.patients[mask.numpy()], return_index=True, return_inverse=True
        )
        sort_keys = np.random.default_rng(self.seed).random(len(first_rows))
        strata = self.data.outcome[mask].strata[first_rows]
        fold_of_row = assign_round_robin(strata, _INNER_FOLDS, sort_keys)[patients]
        return expand_masks(~build_fold_masks(fold_of_row), mask)

    def _score_signature(self, columns: Tensor, train: Tensor, test: Tensor) -> float:
        """Return the association in ``test`` between the outcome and a signed sum of ``columns``.

        The signs and the standardisation come from the rows ``train``.
        """
        if not len(columns):
            return 0.0
        x = self.data.x.index_select(1, columns.to(self.data.x.device))
        x = center_columns(x, compute_column_means(x[train]))
        x *= compute_inverse_deviations(x[train], int(train.sum()))
        total = 0.0
        for contrast in self.data.outcome.list_contrasts():
            signs = contrast[train].compute_associations(x[train]).sign()
            total += float(contrast[test].compute_associations(x[test] @ signs[:, None]))
        return total

    def _rank_with_dampings(
        self, masks: Tensor, dampings: list[list[float]]
    ) -> list[list[DetailedRanking]]:
        """Return a ranking for each mask and each of its ``dampings``."""
        tasks = [
            (*prepared, damping)
            for prepared, options in zip(map(self._prepare_mask, masks), dampings, strict=True)
            for damping in options
        ]
        ranker, rankings = self.ranker, []
        for node_map, group in groupby(tasks, key=lambda task: task[0]):
            _, associations, group_dampings = zip(*group, strict=True)
            propagate = node_map.propagate_scores
            ranks = propagate(torch.stack([item.scores for item in associations]), group_dampings)
            rankings += [
                DetailedRanking(
                    association.build_ranking(scores, ranker.max_p),
                    association,
                    association.scores.float(),
                    partial(propagate, dampings=[damping], tolerance=_PERMUTATION_TOLERANCE),
                    {"damping": float(damping)} if len(ranker.dampings) > 1 else {},
                )
                for association, scores, damping in zip(
                    associations, ranks, group_dampings, strict=True
                )
            ]
        return [rankings[part] for part in partition_range(len(rankings), len(masks))]

    def _prepare_mask(self, mask: Tensor) -> tuple[FeatureNodeMap, UnivariateAssociation]:
        training, ranker = self.data.build_training_set(mask), self.ranker
        ranked = ranker.correlation == "spearman"
        node_map = self.node_map or FeatureNodeMap.from_coexpression(
            training, ranker, self.chunk_bytes
        )
        return node_map, compute_univariate_association(training, ranked=ranked)
